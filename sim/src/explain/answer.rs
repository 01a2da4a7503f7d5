//! What `wireup explain` found. These types are the JSON that it prints.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Serialize;
use wireup_protocol::advisor::{self, Stage};
use wireup_protocol::job::{LinkInfo, Outcome};

use super::{Confirmation, Logged, Severity};
use crate::Scenario;

/// What the files of a question allow to be said.
#[derive(Clone, Debug)]
pub enum Answer {
    /// There are captures or a scenario.
    Explained(Box<Explanation>),
    /// There is nothing to simulate.
    LogsAlone(LogsAlone),
}

/// What a job's logs say, without a prediction.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogsAlone {
    /// The version of this layout.
    pub format: u32,
    /// Such as `Open MPI`.
    pub software: &'static str,
    /// Whether every rank says that it has finished its wire-up, and no message says otherwise.
    pub passed: bool,
    /// The messages.
    pub logs: Vec<Logged>,
    /// What was passed over.
    pub warnings: Vec<String>,
}

impl LogsAlone {
    /// `usual` is the software to name if no message is known.
    pub(super) fn new(usual: &'static str, logs: Vec<Logged>, warnings: Vec<String>) -> Self {
        let software = logs.iter().min_by_key(|it| it.severity).map_or(usual, |it| it.software);
        let passed = super::logs::shows_success(&logs);
        Self { format: Explanation::FORMAT, software, passed, logs, warnings }
    }

    /// Whether a message says that the job could not connect.
    pub fn shows_failure(&self) -> bool {
        self.logs.iter().any(|logged| logged.severity == Severity::Failure)
    }
}

/// Whether a job connects under each version of its software, and if not, why and what to set.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The version of this layout.
    pub format: u32,
    /// That of the first profile that fails, or else of the first, such as `Open MPI`.
    pub software: &'static str,
    /// The program that starts its jobs, such as `mpirun`.
    pub launcher: &'static str,
    /// Whether the job connects under every profile asked about, whichever host sends first.
    pub passed: bool,
    /// By profile.
    pub profiles: BTreeMap<String, Verdict>,
    /// What the installed software did, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmation: Option<Confirmation>,
    /// Why it could not be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_confirmed: Option<String>,
    /// The messages in the job's logs.
    pub logs: Vec<Logged>,
    /// What may well make the verdicts wrong.
    pub caveats: Vec<String>,
    /// The hosts, by likeness. The largest class is first.
    pub classes: Vec<Class>,
    /// The parameters and variables that were applied.
    pub settings: Vec<Setting>,
    /// What the input does not show, and what was taken instead.
    pub assumptions: Vec<String>,
    /// What works now and might not later, and what was passed over.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) scenario: Scenario,
    #[serde(skip)]
    pub(super) files: Vec<PathBuf>,
    #[serde(skip)]
    pub(super) has_real_names: bool,
}

impl Explanation {
    /// The version of the layout that this release writes.
    pub const FORMAT: u32 = 1;

    /// The cluster as it was inferred, with the given settings and the first profile that fails.
    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    /// The files that were read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether the two hosts that the scenario's profile is about go by names that they really have.
    pub fn has_real_names(&self) -> bool {
        self.has_real_names
    }

    /// Whether no profile is known to fail, and for some it cannot be told.
    pub fn is_unknown(&self) -> bool {
        let is_open = |it: &Verdict| matches!(it.kind, None | Some(FailureKind::Unknown));
        let really_fails = self.confirmation.as_ref().is_some_and(|it| !it.as_given.connects());
        !self.passed && !really_fails && self.profiles.values().all(is_open)
    }
}

/// What one version of the software does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Such as `Open MPI`.
    pub software: &'static str,
    /// The version, in words.
    pub version: String,
    /// When, of two hosts, the one whose name sorts first sends first.
    pub outcome: Outcome,
    /// When the other does.
    pub reverse_outcome: Outcome,
    /// How the failure looks.
    pub kind: Option<FailureKind>,
    /// How far the job gets.
    pub stage: Option<Stage>,
    /// Whether the job goes on after its stall.
    pub recovers: bool,
    /// If the launch only stalls and the ranks then fail, their two outcomes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_stall: Option<[Outcome; 2]>,
    /// How long its stall lasts, where that is not one time-out of a SYN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_seconds: Option<u64>,
    /// Whether it connects on some runs all the same.
    pub by_chance: bool,
    /// For a stack, the interface that each host's ranks are known by, if they find one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub chosen: BTreeMap<String, Option<String>>,
    /// What the ranks must send to meet it.
    pub when: Option<Onset>,
    /// Why it fails, or why that cannot be told.
    pub cause: Option<String>,
    /// If it cannot be told, the command whose output would settle it.
    pub settled_by: Option<String>,
    /// The interfaces at fault, as `host/interface`.
    pub guilty: Vec<String>,
    /// The one host without which the others would connect, if there is one.
    pub odd_host: Option<String>,
    /// The two hosts that the cause is about, or else two typical ones.
    pub between: [String; 2],
    /// What those two pick to reach each other.
    pub pairs: Vec<Pick>,
    /// The links at the end of the runs that gave `outcome`. Hosts are ranks in order of name,
    /// or as a scenario numbers them.
    pub links: Vec<LinkInfo>,
    /// The complete settings to use instead of the given ones. None if none are needed or none help.
    /// For a stack, the variables to set on every host.
    pub fix: Option<BTreeMap<String, String>>,
    /// What the fix takes and gives.
    pub remedy: Option<Remedy>,
}

impl Verdict {
    /// That of a job that connects, with no links yet.
    pub(super) fn new(software: &'static str, version: &str, between: [String; 2]) -> Self {
        Self {
            software,
            after_stall: None,
            stall_seconds: None,
            by_chance: false,
            chosen: BTreeMap::new(),
            version: version.to_owned(),
            outcome: Outcome::Connected,
            reverse_outcome: Outcome::Connected,
            kind: None,
            stage: None,
            recovers: false,
            when: None,
            cause: None,
            settled_by: None,
            guilty: Vec::new(),
            odd_host: None,
            between,
            pairs: Vec::new(),
            links: Vec::new(),
            fix: None,
            remedy: None,
        }
    }

    /// That of a job that fails before it does what `later` says.
    pub(super) fn of_failure(
        later: &Self,
        kind: FailureKind,
        stage: Stage,
        outcome: Outcome,
        cause: String,
    ) -> Self {
        Self {
            outcome,
            reverse_outcome: outcome,
            kind: Some(kind),
            stage: Some(stage),
            when: (stage == Stage::Messages).then_some(Onset::FirstMessage),
            cause: Some(cause),
            ..Self::new(later.software, &later.version, later.between.clone())
        }
    }

    /// Whether the job is known to connect whichever host sends first.
    pub fn connects(&self) -> bool {
        self.kind.is_none()
    }
}

/// How a failure looks to the one who launched the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureKind {
    /// It ends with an error within seconds.
    Abort,
    /// It is silent for about two minutes, and then ends with an error unless it recovers.
    Stall,
    /// It never ends.
    Hang,
    /// It cannot be told whether it fails.
    Unknown,
}

/// What a job must send to meet a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Onset {
    /// Anything.
    FirstMessage,
    /// A large message, or several small ones.
    LaterMessages,
    /// A large message.
    LargeMessages,
    /// The scenario's own workload, with its faults and limits.
    Scenario,
}

/// A pair of addresses that one host picks to dial another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pick {
    /// The holder of the source address, as `host/interface`. Only the host, if there is no source.
    pub from: String,
    /// The source address. None if it is left to the kernel, and that has no route.
    pub from_addr: Option<IpAddr>,
    /// The peer's interface that holds the address dialled.
    pub to: String,
    /// The address dialled.
    pub to_addr: IpAddr,
    /// The interfaces by which the packets really leave and arrive, if they do arrive.
    pub carried_by: Option<[String; 2]>,
    /// Why the pair does not work.
    pub problem: Option<String>,
    /// The same, short enough for a table.
    #[serde(skip)]
    pub problem_in_brief: Option<String>,
}

/// How to apply a fix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// The flags for `mpirun`, quoted for a shell. They replace the given `--mca` flags.
    pub flags: String,
    /// The job's command with those flags, if it was given.
    pub command: Option<String>,
    /// The settings to take away, since a flag cannot undo them.
    pub remove: Vec<Setting>,
    /// The rails that the two hosts then use, each as the interfaces that carry it.
    pub rails: Vec<[String; 2]>,
    /// The interfaces that it uses though the given settings leave them out.
    pub adds: Vec<String>,
    /// The ports to open first, if no setting gets past the firewalls as they are.
    pub open: Option<OpenPorts>,
    /// What else the firewalls must first let in.
    pub admit: Option<Admit>,
    /// For a stack, what to set in place of flags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
}

/// A fix in environment variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Environment {
    /// Those for every host, as words for a shell.
    pub all: Vec<String>,
    /// Those that differ, likewise, by host.
    pub by_host: BTreeMap<String, Vec<String>>,
    /// The settings that these take the place of.
    pub replaces: Vec<Setting>,
    /// A line for some hosts' `/etc/hosts`. Together they do as well as the stack's own variables.
    pub or_in_etc_hosts: BTreeMap<String, String>,
}

/// Traffic that firewalls must let in, whatever its port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Admit {
    /// Its kinds.
    pub traffic: Vec<Traffic>,
    /// The hosts that have a firewall.
    pub hosts: Vec<String>,
}

/// Traffic that nearly every firewall lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Traffic {
    /// What a host sends to itself.
    Loopback,
    /// The answers on connections that a host has made.
    Replies,
}

/// TCP ports that firewalls must let in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OpenPorts {
    /// The first port.
    pub first: u16,
    /// The last port.
    pub last: u16,
    /// The hosts that have a firewall.
    pub hosts: Vec<String>,
}

/// Hosts that are alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Class {
    /// In order of name.
    pub hosts: Vec<String>,
    /// How they differ from the largest class.
    pub differences: Vec<String>,
}

/// A parameter or a variable, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// Its value.
    pub value: String,
    /// `--mca`, `the environment`, or a file.
    pub source: String,
}

impl From<&advisor::Setting> for Setting {
    fn from(setting: &advisor::Setting) -> Self {
        Self {
            key: setting.key.clone(),
            value: setting.value.clone(),
            source: setting.origin.to_string(),
        }
    }
}
