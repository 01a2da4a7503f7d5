//! What `wireup explain` needs to know of a piece of software, besides how its ranks behave.
//!
//! A family registers an [`Advisor`] as its `ADVISOR`. The advisor
//! reads the software's settings, says what they make it do on a host, and spells changes to them.
//! `explain` owns the network, the simulation and the search for a fix. Every sentence that an
//! advisor returns is only ever shown.
//!
//! Software that each host sets for itself, through environment variables, registers a [`Stack`].

mod input;
pub mod launchers;
mod log;
mod plan;
mod stack;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Serialize;

pub use self::input::{Command, Files, Given, Origin, Problem, Setting, Sources};
pub use self::log::{Fact, LogPattern, LogPatterns, Severity, odd_address};
pub use self::plan::{Endpoints, Off, Plan};
pub use self::stack::{Call, Calls, Edit, Layout, Seat, Stack, Wanted};
use crate::host::IpNet;
use crate::job::Outcome;

/// Settings under the software's own names.
pub type Values = BTreeMap<String, String>;

/// A piece of software that `explain` knows.
pub trait Software: Sync {
    /// Such as `Open MPI`.
    fn software(&self) -> &'static str;

    /// Oldest first.
    fn versions(&self) -> &'static [Version];

    /// The release that is installed. `run` gives what a command prints, if it succeeds.
    fn installed(&self, run: &dyn Fn(&[&str]) -> Option<String>) -> Option<String>;

    /// The version that stands for a release, if any does.
    fn version_of(&self, release: &str) -> Option<&'static Version>;

    /// What it prints when a job cannot connect.
    fn log_patterns(&self) -> LogPatterns;
}

/// Software with a launcher of its own, and one set of settings for the whole job.
pub trait Advisor: Software {
    /// The program that starts its jobs, such as `mpirun`.
    fn launcher(&self) -> &'static str;

    /// If the settings leave the ranks' traffic to other software, the name that they give it,
    /// and what else follows.
    fn hands_over<'a>(&self, values: &'a Values) -> Option<(&'a str, Vec<Finding>)>;

    /// Whether a file of this name is one that the software reads its settings from.
    fn is_settings_file(&self, name: &str) -> bool;

    /// Whether a line of some other file sets something that could change a verdict.
    fn holds_setting(&self, line: &str) -> bool;

    /// Whether these words run its launcher.
    fn is_command(&self, words: &[String]) -> bool;

    /// Reads a command that [`Advisor::is_command`].
    fn read_command(&self, words: &[String], files: &dyn Files) -> Result<Command, Problem>;

    /// The settings that a version would run with.
    fn read_settings(&self, version: &Version, sources: &Sources) -> Result<Given, Problem>;

    /// What a version does with some settings. It fails for a value that it cannot use.
    fn plan(&self, version: &Version, values: &Values, job: &Job)
    -> Result<Box<dyn Plan>, Problem>;

    /// The settings with all mended that is wrong on any network, and then variants worth trying.
    fn repairs(&self, version: &Version, values: &Values, job: &Job) -> Vec<Values>;

    /// The settings after a change.
    fn changed(&self, values: &Values, change: Change) -> Values;

    /// The launcher's words for some settings.
    fn flags(&self, values: &Values) -> Vec<String>;

    /// A command that runs a small job with some settings, on the software that is installed.
    fn trial(&self, values: &Values, trial: &Trial) -> Vec<String>;

    /// A command with these flags in place of its own settings.
    fn with_flags(&self, command: &[String], flags: Vec<String>) -> Vec<String>;
}

/// A version of the software, and the profile that behaves as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// The profile's protocol.
    pub protocol: &'static str,
    /// The profile's name.
    pub profile: &'static str,
    /// Such as `4.1`.
    pub label: &'static str,
    /// Whether it is asked about when no profile is named.
    pub is_default: bool,
    /// The profiles that a site could move on to.
    pub upgrades: &'static [&'static str],
}

/// What an advisor needs to know of a job as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Job {
    /// Whether it has ranks on several hosts.
    pub spans_hosts: bool,
    /// The most ranks that one host has.
    pub ranks_per_host: u32,
    /// Whether the software's own launcher starts it.
    pub is_launched: bool,
    /// Whether a host has an IPv6 address beyond its links.
    pub has_ipv6: bool,
    /// Whether a host or a router filters packets.
    pub has_firewall: bool,
    /// Whether a host is known to have an RDMA device.
    pub has_rdma: bool,
}

/// A job whose first and last ranks exchange a small message and then large ones. It may write in
/// the folder in which it starts, which all hosts share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    /// By name, each with its ranks.
    pub hosts: Vec<(String, u32)>,
    /// Whether the last rank sends first.
    pub last_sends_first: bool,
}

impl Trial {
    /// The status with which its command ends if its program cannot be built.
    pub const CANNOT_BUILD: i32 = 77;
}

/// How far a job gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stage {
    /// The launcher starts its daemons, and they call back.
    Launch,
    /// The ranks meet at a server that one of them runs.
    Rendezvous,
    /// The ranks set the library up, as in `MPI_Init`.
    Init,
    /// The ranks connect to each other.
    Messages,
}

/// Something that follows from the input without a simulation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The job ends with an error.
    Failure {
        /// Where.
        stage: Stage,
        /// As a run would report it.
        outcome: Outcome,
        /// Why.
        cause: String,
    },
    /// No verdict can be trusted.
    Doubt(Doubt),
    /// What may well make a verdict wrong.
    Caveat(String),
    /// What is taken for granted.
    Assumption(String),
    /// What is worth knowing, and changes no verdict.
    Warning(String),
}

/// Why it cannot be told whether a job connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    /// In sentences.
    pub reason: String,
    /// The command whose output would settle it.
    pub command: String,
    /// Whether the job might also connect where the simulation fails.
    pub cuts_both_ways: bool,
}

/// What a filter on interfaces can name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// An interface, or the label of an address.
    Name(String),
    /// The interfaces with an address in it.
    Subnet(IpNet),
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Subnet(subnet) => subnet.fmt(f),
        }
    }
}

/// A change to settings, in no software's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// The ranks have no filter on interfaces.
    NoFilter,
    /// The ranks use these interfaces alone.
    Include(&'a [Item]),
    /// The ranks use all interfaces but these and loopback.
    Exclude(&'a [Item]),
    /// The ranks listen on these ports.
    Ports {
        /// The range.
        ports: RangeInclusive<u16>,
        /// Whether they may listen over IPv6 too.
        ipv6: bool,
    },
    /// The launcher uses these interfaces alone, or with none any.
    LauncherInclude(&'a [Item]),
    /// The launcher listens on these ports.
    LauncherPorts(RangeInclusive<u16>),
    /// The launcher leaves IPv6 alone.
    LauncherIpv4Only,
}
