//! From captures of a cluster to whether a job connects there, and what fixes it.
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

// `input` reads the question's files, and `cluster` makes a network of them. A family's advisor
// says what the software does on each host. `survey` traces every kind of pair of hosts through
// the fabric and has `bench` simulate those that differ, and `launch` follows the launcher's own
// dials. `verdict` sums that up, `blame` words it, and `fix` searches for better settings.

mod answer;
mod assumed;
mod bench;
mod blame;
mod classes;
mod cluster;
mod confirm;
mod dial;
mod differences;
mod fix;
mod input;
mod launch;
mod limits;
mod logs;
mod notes;
mod picks;
mod placement;
mod survey;
mod verdict;
mod warnings;
mod wiring;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use wireup_protocol::advisor::{Advisor, Given, Version};
use wireup_protocol::builtin::advisors;
use wireup_protocol::text::suggest;

pub use wireup_protocol::advisor::{Severity, Stage};

pub use self::answer::{
    Admit, Answer, Class, Explanation, FailureKind, LogsAlone, Onset, OpenPorts, Pick, Remedy,
    Setting, Traffic, Verdict,
};
use self::bench::Bench;
use self::classes::Shapes;
pub use self::confirm::{Confirmation, Observed};
use self::input::Input;
pub use self::logs::{Agreement, Logged};
use self::notes::Notes;
use crate::format::error::{Result, fail};
pub use crate::format::logs::Named;
use crate::{Engine, Protocols};

/// What to explain. Only `paths` is needed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Question {
    /// Folders and files of captures, or one scenario. A `.conf` file holds MCA parameters, and a
    /// file may be a job's log.
    pub paths: Vec<PathBuf>,
    /// The words of the job's `mpirun` command, which gives hosts, ranks and settings.
    pub command: Vec<String>,
    /// As given to `mpirun --mca`. These override the environment and the files.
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
    /// Where `mpirun` runs.
    pub launch: Launch,
    /// Also runs the installed software on the captured network, with what
    /// `wireup_hosted::hosting` returns.
    pub confirm: Option<Protocols>,
}

/// How a job is started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launch {
    /// By `mpirun` on the job's first host. A scenario has no launcher.
    #[default]
    FromFirstHost,
    /// By `mpirun` on the host of this name.
    From(String),
    /// By a scheduler, such as `srun`, whose own connections are not looked at.
    Direct,
}

impl Question {
    /// Reads the files and simulates the job.
    pub fn explain(&self) -> Result<Explanation> {
        match self.answer()? {
            Answer::Explained(explanation) => Ok(*explanation),
            Answer::LogsAlone(_) => {
                fail("there is a log, but no capture", "add the hosts' captures")
            }
        }
    }

    /// The same, for files that may also be only logs.
    pub fn answer(&self) -> Result<Answer> {
        let (advisor, versions) = self.advisor()?;
        let mut notes = Notes::default();
        let (input, cluster) = Input::read(self, advisor, &mut notes)?;
        let Some(cluster) = cluster else {
            let alone =
                LogsAlone::new(advisor.software(), logs::alone(&input.logs), notes.warnings(0));
            return Ok(Answer::LogsAlone(alone));
        };
        let settings = |version| input.settings(&cluster, version);
        let given: Vec<Given> = versions.iter().map(settings).collect::<Result<_>>()?;
        let shapes = Shapes::new(&cluster);
        let engine = self.engine.unwrap_or(Engine::Fast);
        let bench = Bench::new(advisor, &cluster, &shapes, cluster.topology.clone(), engine);
        bench.note_what_is_not_run(&mut notes);

        let mut profiles = BTreeMap::new();
        let mut setups = Vec::new();
        for (&version, given) in versions.iter().zip(&given) {
            let setup = bench.setup(version, &given.values)?;
            let verdict = verdict::judge(&bench, &setup, given, &input.command, &mut notes)?;
            profiles.insert(version.profile.to_owned(), verdict);
            setups.push(setup);
        }

        let logs = logs::compare(&input.logs, &cluster, &mut profiles, &mut notes);

        let confirmation = self.confirm.as_ref().map(|protocols| {
            let asked = versions.iter().zip(&given);
            let asked = asked.map(|(&it, given)| (it, &given.values, &profiles[it.profile]));
            confirm::confirm(&bench, protocols, &asked.collect::<Vec<_>>())
        });
        let not_confirmed = confirmation.as_ref().and_then(|tried| tried.clone().err());
        let confirmation = confirmation.and_then(|tried| tried.ok());
        let really_fails = confirmation.as_ref().is_some_and(|it| !it.as_given.connects());

        let first_failing = versions.iter().position(|it| !profiles[it.profile].connects());
        let shown = &setups[first_failing.unwrap_or(0)];
        let between = &profiles[shown.version.profile].between;
        let Notes { caveats, assumptions, .. } = notes.clone();
        let explanation = Explanation {
            format: Explanation::FORMAT,
            software: advisor.software(),
            launcher: advisor.launcher(),
            passed: first_failing.is_none() && !really_fails,
            confirmation,
            not_confirmed,
            scenario: cluster.scenario_under(shown)?,
            files: input.files(),
            has_real_names: !between.iter().any(|name| cluster.made_up.contains(name)),
            profiles,
            logs,
            caveats,
            classes: differences::classes(&cluster, &shapes),
            settings: in_force(&given),
            assumptions,
            warnings: notes.warnings(versions.len()),
        };
        Ok(Answer::Explained(explanation.into()))
    }

    /// The software asked about, and its versions in order. There is at least one.
    fn advisor(&self) -> Result<(&'static dyn Advisor, Vec<Version>)> {
        let means = |name: &String, profile: &str| name.trim().eq_ignore_ascii_case(profile);
        let is_named =
            |version: &Version| self.profiles.iter().any(|it| means(it, version.profile));
        let fits = |advisor: &&dyn Advisor| {
            advisor.versions().iter().any(is_named) || advisor.is_command(&self.command)
        };
        let Some(advisor) = advisors().find(fits).or(advisors().next()) else {
            return fail("this build knows no software to explain", "");
        };
        let known = || advisor.versions().iter().map(|version| version.profile).chain(["all"]);
        if let Some(name) = self.profiles.iter().find(|name| !known().any(|it| means(name, it))) {
            let problem = format!("`{name}` is not a profile of {}", advisor.software());
            return fail(problem, suggest(name, known()));
        }
        let is_asked = |version: &&Version| {
            is_named(version)
                || self.profiles.iter().any(|name| means(name, "all"))
                || (self.profiles.is_empty() && version.is_default)
        };
        Ok((advisor, advisor.versions().iter().filter(is_asked).copied().collect()))
    }
}

/// The settings that any of the versions runs with.
fn in_force(given: &[Given]) -> Vec<Setting> {
    let all = given.iter().rev().flat_map(|given| &given.all);
    let by_key: BTreeMap<_, _> = all.map(|setting| (&setting.key, setting)).collect();
    by_key.into_values().map(Setting::from).collect()
}
