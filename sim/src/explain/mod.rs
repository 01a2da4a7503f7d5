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
// dials. `verdict` sums that up, `blame` words it, and `fix` searches for better settings. Software that
// is set through the environment takes another way, in `stack`, and `asked` says which is meant.

mod answer;
mod asked;
mod assumed;
mod bench;
mod blame;
mod classes;
mod cluster;
mod confirm;
mod dial;
mod differences;
mod fix;
mod ground;
mod input;
mod launch;
mod limits;
mod logs;
mod notes;
mod picks;
mod placement;
mod stack;
mod survey;
mod verdict;
mod warnings;
mod wiring;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use wireup_protocol::advisor::{Given, Stack, Version};

pub use wireup_protocol::advisor::{Severity, Stage};

pub use self::answer::{
    Admit, Answer, Class, Environment, Explanation, FailureKind, LogsAlone, Onset, OpenPorts, Pick,
    Remedy, Setting, Traffic, Verdict,
};
use self::bench::Bench;
use self::classes::Shapes;
pub use self::confirm::{Confirmation, Observed};
use self::ground::Ground;
use self::input::Input;
pub use self::logs::{Agreement, Logged};
use self::notes::Notes;
use crate::format::error::{Result, fail};
pub use crate::format::logs::Named;
use crate::{Engine, Protocols, Scenario};

/// What to explain. Only `paths` is needed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Question {
    /// Folders and files of captures, or one scenario. A `.conf` file holds MCA parameters, and a
    /// file may be a job's log.
    pub paths: Vec<PathBuf>,
    /// The words of the job's `mpirun`, `srun` or `torchrun` command, which gives hosts, ranks and settings.
    pub command: Vec<String>,
    /// Changes to the scenario, as `--set` makes them. Captures take none.
    pub changes: Vec<crate::Change>,
    /// As given to `mpirun --mca`. These override the environment and the files.
    pub mca: Vec<(String, String)>,
    /// The caller's environment. Variables named `OMPI_MCA_*` override the files.
    pub environment: Vec<(String, String)>,
    /// Variables for every host, which override all others.
    pub env: Vec<(String, String)>,
    /// Files in the form of `mca-params.conf`. A later one overrides an earlier one.
    pub mca_files: Vec<PathBuf>,
    /// The home folder in which to look for `.openmpi/mca-params.conf`.
    pub home: Option<PathBuf>,
    /// Profiles, or `all`. With none, the usual ones of the software that the input points to.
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
        let advisor = self.advisor()?;
        let mut notes = Notes::default();
        let (input, cluster) = Input::read(self, advisor, &mut notes)?;
        let Some(cluster) = cluster else {
            let alone =
                LogsAlone::new(advisor.software(), logs::alone(&input.logs), notes.warnings(0));
            return Ok(Answer::LogsAlone(alone));
        };
        let shapes = Shapes::new(&cluster);
        let ground = Ground::new(&cluster, &shapes, self.engine.unwrap_or(Engine::Fast));
        ground.note_what_is_not_run(&mut notes);

        let asked::Asked { versions, mut stacks } = asked::choose(self, advisor, &input, &cluster);
        let mut all = Answers::default();
        let bench = Bench::new(advisor, ground.on(cluster.topology.clone()));
        let handed_over = self.ask_advisor(&bench, &input, &versions, &mut all, &mut notes)?;
        for &(_, stack) in &handed_over {
            stacks
                .extend(stacks.iter().all(|it| it.software() != stack.software()).then_some(stack));
        }
        let ask = |&stack| stack::Job::new(stack, self, &input, &ground, &mut notes);
        let jobs: Vec<stack::Job> = stacks.iter().map(ask).collect::<Result<_>>()?;
        for job in &jobs {
            all.settings.extend(
                job.settings()
                    .iter()
                    .filter(|it| !all.settings.contains(it))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            for version in self.versions_of(job.stack) {
                let verdict = job.judge(&ground, version, &mut notes);
                all.add(version, verdict, || job.scenario(&ground, version))?;
            }
        }
        self.note_unread_variables(&versions, &stacks, &mut notes);
        // Whoever names a profile looks for its verdict.
        for (version, stack) in handed_over.into_iter().filter(|(version, _)| self.names(version)) {
            let newest = self.versions_of(stack).pop().expect("it has a version");
            all.profiles.insert(version.profile.to_owned(), all.profiles[newest.profile].clone());
        }

        let logs = logs::compare(&input.logs, &cluster, &mut all.profiles, &mut notes);
        let confirmation =
            self.confirm.as_ref().map(|protocols| confirm::first(&bench, protocols, &jobs, &all));
        let not_confirmed = confirmation.as_ref().and_then(|tried| tried.clone().err());
        let confirmation = confirmation.and_then(|tried| tried.ok());
        let really_fails = confirmation.as_ref().is_some_and(|it| !it.as_given.connects());
        let Answers { profiles, settings, shown, .. } = all;
        let (profile, scenario) = shown.expect("some version was asked about");
        let Notes { caveats, assumptions, .. } = notes.clone();
        let explanation = Explanation {
            format: Explanation::FORMAT,
            software: profiles[profile].software,
            launcher: advisor.launcher(),
            passed: profiles.values().all(Verdict::connects) && !really_fails,
            confirmation,
            not_confirmed,
            scenario,
            files: input.files(),
            has_real_names: !profiles[profile]
                .between
                .iter()
                .any(|name| cluster.made_up.contains(name)),
            logs,
            caveats,
            classes: differences::classes(&cluster, &shapes),
            settings,
            assumptions,
            warnings: notes.warnings(profiles.len()),
            profiles,
        };
        Ok(Answer::Explained(explanation.into()))
    }

    /// Returns the versions whose settings leave the ranks to a stack, and which launch.
    fn ask_advisor(
        &self,
        bench: &Bench,
        input: &Input,
        versions: &[Version],
        all: &mut Answers,
        notes: &mut Notes,
    ) -> Result<Vec<(Version, &'static dyn Stack)>> {
        let (advisor, mut handed_over) = (bench.advisor, Vec::new());
        if versions.is_empty() {
            return Ok(handed_over);
        }
        assumed::of_releases(advisor, &input.captured, notes);
        let unapplied = input.unapplied.iter().find(|it| it.software == advisor.software());
        notes.doubts.splice(..0, unapplied.map(|line| line.doubt("--mca or --mca-file", "mca")));
        for &version in versions {
            let given = input.settings(bench.cluster, &version)?;
            let setup = bench.setup(version, &given.values)?;
            let other = advisor.hands_over(&given.values);
            let verdict =
                match other.and_then(|(name, findings)| Some((asked::stack_of(name)?, findings))) {
                    Some((stack, findings)) => {
                        findings.iter().for_each(|finding| notes.take(version, finding));
                        let failure =
                            verdict::judge_launch(bench, &setup, &given, &input.command, notes);
                        handed_over.extend(failure.is_none().then_some((version, stack)));
                        failure
                    }
                    None => Some(verdict::judge(bench, &setup, &given, &input.command, notes)?),
                };
            if let Some(verdict) = verdict {
                all.add(version, verdict, || bench.cluster.scenario_under(&setup))?;
            }
            all.given.push((version, given));
        }
        all.settings = in_force(all.given.iter().map(|(_, given)| given));
        Ok(handed_over)
    }

    /// A variable that is misspelt, or of other software, would be passed over in silence.
    fn note_unread_variables(
        &self,
        versions: &[Version],
        stacks: &[&dyn Stack],
        notes: &mut Notes,
    ) {
        let is_advisors = |name: &str| {
            !versions.is_empty()
                && self.advisor().is_ok_and(|it| it.holds_setting(&format!("{name}=")))
        };
        let read: Vec<&str> = stacks.iter().flat_map(|stack| stack.variables()).copied().collect();
        for (name, _) in
            self.env.iter().filter(|(name, _)| !read.contains(&&**name) && !is_advisors(name))
        {
            notes.warn(format!("{name} is taken to play no part in how these ranks connect"));
        }
    }
}

/// The verdicts so far.
#[derive(Default)]
struct Answers {
    profiles: BTreeMap<String, Verdict>,
    /// What each of the advisor's versions runs with.
    given: Vec<(Version, Given)>,
    settings: Vec<Setting>,
    /// The first profile that fails, or else the first, and the cluster under it.
    shown: Option<(&'static str, Scenario)>,
}

impl Answers {
    fn add(
        &mut self,
        version: Version,
        verdict: Verdict,
        scenario: impl Fn() -> Result<Scenario>,
    ) -> Result<()> {
        let is_outdone =
            |(profile, _): &(&str, _)| self.profiles[*profile].connects() && !verdict.connects();
        if self.shown.as_ref().is_none_or(is_outdone) {
            self.shown = Some((version.profile, scenario()?));
        }
        self.profiles.insert(version.profile.to_owned(), verdict);
        Ok(())
    }
}

/// The settings that any of the versions runs with.
fn in_force<'a>(given: impl DoubleEndedIterator<Item = &'a Given>) -> Vec<Setting> {
    let all = given.rev().flat_map(|given| &given.all);
    let by_key: BTreeMap<_, _> = all.map(|setting| (&setting.key, setting)).collect();
    by_key.into_values().map(Setting::from).collect()
}
