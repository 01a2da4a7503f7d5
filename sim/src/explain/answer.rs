//! What `wireup explain` found. These types are the JSON that it prints.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use wireup_protocol::job::{LinkInfo, Outcome};

use crate::Scenario;

/// Whether a job connects under each version of Open MPI, and if not, why and what to set.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The version of this layout.
    pub format: u32,
    /// Whether the job connects under every profile asked about, whichever host sends first.
    pub passed: bool,
    /// By profile.
    pub profiles: BTreeMap<String, Verdict>,
    /// What may well make the verdicts wrong.
    pub caveats: Vec<String>,
    /// The hosts, by likeness. The largest class is first.
    pub classes: Vec<Class>,
    /// The MCA parameters that were applied.
    pub settings: Vec<Setting>,
    /// What the input does not show, and what was taken instead.
    pub assumptions: Vec<String>,
    /// What works now and might not later, and what was passed over.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) scenario: Scenario,
}

impl Explanation {
    /// The version of the layout that this release writes.
    pub const FORMAT: u32 = 1;

    /// The cluster as it was inferred, with the given settings and the first profile that fails.
    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }
}

/// What one version of Open MPI does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The version, in words.
    pub version: String,
    /// When, of two hosts, the one whose name sorts first sends first.
    pub outcome: Outcome,
    /// When the other does.
    pub reverse_outcome: Outcome,
    /// How the failure looks.
    pub kind: Option<FailureKind>,
    /// When it strikes.
    pub when: Option<Onset>,
    /// Why it fails.
    pub cause: Option<String>,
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
    pub fix: Option<BTreeMap<String, String>>,
    /// What the fix takes and gives.
    pub remedy: Option<Remedy>,
}

impl Verdict {
    /// Whether the job connects whichever host sends first.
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
    /// It is silent for about two minutes, and then ends with an error.
    Stall,
    /// It never ends.
    Hang,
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
}

/// How to apply a fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// The flags for `mpirun`, quoted for a shell. They replace the given `--mca` flags.
    pub flags: String,
    /// The settings to take away, since a flag cannot undo them.
    pub remove: Vec<Setting>,
    /// The rails that the two hosts then use, each as the interfaces that carry it.
    pub rails: Vec<[String; 2]>,
    /// The interfaces that it uses though the given settings leave them out.
    pub adds: Vec<String>,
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

/// An MCA parameter and where it came from.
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
