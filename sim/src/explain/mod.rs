//! From captures of a cluster to whether Open MPI's TCP transport connects there, and what fixes it.
//!
//! ```
//! let mut question = wireup_sim::explain::Question::default();
//! question.paths.push("../scenarios/recordings/docker0-same-address".into());
//! question.mca.push(("btl_tcp_if_exclude".into(), "lo,mgmt0".into()));
//! let verdict = &question.explain()?.profiles["ompi-4"];
//! assert_eq!(verdict.guilty, ["node0/docker0", "node1/docker0"]);
//! assert_eq!(verdict.fix.as_ref().unwrap()["btl_tcp_if_include"], "10.1.0.0/24");
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

mod answer;
mod blame;
mod classes;
mod cluster;
mod fix;
mod limits;
mod picks;
mod settings;
mod trial;
mod verdict;
mod version;
mod warnings;
mod wiring;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use wireup_protocol::text::some_of;

pub use self::answer::{Class, Explanation, FailureKind, Onset, Pick, Remedy, Setting, Verdict};
use self::cluster::Cluster;
use self::settings::Given;
use self::trial::Bench;
use self::version::Version;
use self::warnings::Warnings;
use crate::Engine;
use crate::scenario::error::{Result, fail};

/// What to explain. Only `paths` is needed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Question {
    /// Folders and files of captures, or one scenario. A `.conf` file holds MCA parameters.
    pub paths: Vec<PathBuf>,
    /// As given to `mpirun --mca`. These override all others.
    pub mca: Vec<(String, String)>,
    /// Environment variables. Those named `OMPI_MCA_*` override the files.
    pub environment: Vec<(String, String)>,
    /// Files in the form of `mca-params.conf`. A later one overrides an earlier one.
    pub mca_files: Vec<PathBuf>,
    /// The home folder in which to look for `.openmpi/mca-params.conf`.
    pub home: Option<PathBuf>,
    /// Open MPI profiles, or `all`. With none, those of 4.1 and 5.0.
    pub profiles: Vec<String>,
    /// By default the fast one.
    pub engine: Option<Engine>,
    /// The size of the job, if it has more hosts than were captured.
    pub ranks: Option<NonZeroU32>,
    /// By default 1, or what a scenario says.
    pub ranks_per_host: Option<NonZeroU32>,
}

impl Question {
    /// Reads the files and simulates the job.
    pub fn explain(&self) -> Result<Explanation> {
        let versions = Version::named(&self.profiles)?;
        let (mut assumptions, mut notes) = (Vec::new(), Vec::new());
        let cluster = self.cluster(&mut assumptions, &mut notes)?;
        let given = Given::gather(self, &cluster, &mut assumptions, &mut notes)?;
        let (classes, sample) = classes::sort(&cluster, &mut assumptions);
        let bench =
            Bench::new(&cluster, sample, self.engine.unwrap_or(Engine::Fast), &mut assumptions);

        let mut warnings = Warnings::default();
        let mut profiles = BTreeMap::new();
        for &version in &versions {
            let (verdict, survey) = verdict::judge(&bench, version, &given)?;
            warnings.review(&bench, version, &given, &verdict, &survey)?;
            profiles.insert(version.profile.to_owned(), verdict);
        }
        notes.extend(warnings.into_sentences(versions.len()));
        notes.extend(limits::exhausted(self, &cluster, &profiles, &mut assumptions));

        let failing = profiles.iter().find(|(_, verdict)| !verdict.connects());
        let profile = failing.map_or(versions[0].profile, |(name, _)| name);
        Ok(Explanation {
            format: Explanation::FORMAT,
            passed: failing.is_none(),
            scenario: cluster.scenario_under(profile, &settings::modelled(&given.values))?,
            caveats: caveats(&cluster, &given, &profiles),
            profiles,
            classes,
            settings: given.in_force(),
            assumptions,
            warnings: notes,
        })
    }

    fn cluster(
        &self,
        assumptions: &mut Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Cluster> {
        let paths: Vec<&Path> = self
            .paths
            .iter()
            .map(PathBuf::as_path)
            .filter(|path| !has_extension(path, "conf"))
            .collect();
        let cluster = match *paths {
            [] => {
                fail("there is no capture to explain", "name a folder that `wireup collect` filled")
            }
            [path] if has_extension(path, "toml") => Cluster::from_scenario(path, assumptions),
            _ if paths.iter().any(|path| has_extension(path, "toml")) => fail(
                "a scenario cannot be explained together with other files",
                "give the scenario alone, or only the captures",
            ),
            _ => Cluster::from_captures(&paths, assumptions, warnings),
        }?;
        warnings.extend(cluster.oddities());
        Ok(cluster)
    }
}

fn caveats(cluster: &Cluster, given: &Given, profiles: &BTreeMap<String, Verdict>) -> Vec<String> {
    let pml = given.other_pml.as_ref().map(|pml| {
        format!(
            "With pml set to {pml}, Open MPI does not use the TCP transport that is simulated here."
        )
    });
    let is_hopeless = profiles.values().any(|verdict| !verdict.connects() && verdict.fix.is_none());
    let routes = (is_hopeless && !cluster.knows_routes).then(|| "Routes are missing from the captures, and could change this. Save each host's `ip route` too.".to_owned());
    pml.into_iter().chain(routes).collect()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension)) && !path.is_dir()
}
