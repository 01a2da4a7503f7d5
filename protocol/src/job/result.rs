//! What a run came to. These types are the JSON that `wireup run --json` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::hosted::{Hosted, LiveProcess, program_name};
use super::{Cause, CauseKind};
use crate::{Rank, Reason, Transport};

/// How a job ended.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The whole workload finished.
    #[default]
    Connected,
    /// The protocol found no pair of interfaces or transport to try.
    Unreachable,
    /// Any other failure was reported.
    Error,
    /// Work was pending with nothing left to happen, or at the time limit.
    Hang,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The result of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The version of this layout.
    pub format: u32,
    /// The seed.
    pub seed: u64,
    /// What drove the nodes.
    pub engine: String,
    /// The protocol's name.
    pub protocol: String,
    /// The profile's name.
    pub profile: String,
    /// How the job ended.
    pub outcome: Outcome,
    /// Whether the scenario's expectations hold.
    pub passed: bool,
    /// Until the workload was done, the job failed, or nothing more happened.
    pub elapsed_ns: u64,
    /// The length of `links`.
    pub link_count: usize,
    /// The links alive at the end, sorted.
    pub links: Vec<LinkInfo>,
    /// What ended the job.
    pub failures: Vec<Failure>,
    /// Broken invariants; at most [`RunResult::LISTED`] of each name.
    pub violations: Vec<Violation>,
    /// For a hang, how many ranks and pairs had work pending.
    pub stuck_count: usize,
    /// The first [`RunResult::LISTED`] of them.
    pub stuck: Vec<Stuck>,
    /// The rest of them, for a drawing of the whole job.
    #[doc(hidden)]
    #[serde(skip)]
    pub stuck_unlisted: Vec<(Rank, Option<Rank>)>,
    /// The first [`RunResult::LISTED`] distinct warnings.
    pub warnings: Vec<Warning>,
    /// How often each rare branch ran.
    pub marks: BTreeMap<String, u64>,
    /// What the run cost: each of [`COSTS`](super::COSTS) that applies, and what its nodes counted.
    #[serde(default)]
    pub costs: BTreeMap<String, u64>,
    /// The costs that were over the scenario's budget, or that nothing counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub over_budget: Vec<String>,
    /// The faults that the scenario lists and those that the seed drew, and which of them struck.
    #[serde(default)]
    pub faults: Vec<FaultReport>,
    /// Whether the workload has no two ranks talk to each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_pair: bool,
    /// A firewall rule that is not understood and that let a packet through, in a sentence. Such a
    /// run may not be what really happens, so it does not pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// The expectations that do not hold, a sentence each.
    pub unmet: Vec<String>,
    /// The first [`RunResult::LISTED`] steps of the scenario's schedule that could not happen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_steps: Vec<String>,
    /// A digest of every input and output of every node.
    pub trace_hash: String,
    /// For a run of unmodified programs.
    #[serde(flatten)]
    pub hosted: Option<Hosted>,
}

impl RunResult {
    /// The version of the layout that this release writes.
    pub const FORMAT: u32 = 1;
    /// Where lists that could grow with the square of the job's size are cut.
    pub const LISTED: usize = 100;

    /// Fails the run for each listed fault that never struck. A sweep does not ask this of every
    /// seed, but only that each fault strikes on some.
    pub fn require_faults(&mut self) {
        let missed = self.faults.iter().filter(|fault| fault.required && !fault.has_struck());
        if let Some(sentence) = FaultReport::never_struck(missed)
            && self.unfinished().is_none()
        {
            self.passed = false;
            self.unmet.push(sentence);
        }
    }

    /// Sets `elapsed_ns`, which for a job that connected is one of its costs too.
    #[doc(hidden)]
    pub fn set_elapsed(&mut self, nanos: u64) {
        self.elapsed_ns = nanos;
        if self.outcome == Outcome::Connected {
            self.costs.insert(super::CONNECT_NS.to_owned(), nanos);
        }
    }

    /// Whether the job connected and broke no invariant, whatever was expected of it.
    pub fn is_clean(&self) -> bool {
        self.outcome == Outcome::Connected && self.violations.is_empty()
    }

    /// Why the run could not be finished, if so. It has then neither passed nor failed.
    pub fn unfinished(&self) -> Option<&str> {
        let found = self.violations.iter().find(|found| found.name == Violation::UNFINISHED);
        found.map(|violation| &*violation.detail)
    }

    /// The result without its times and digest, a line for each fact. It suits a snapshot test,
    /// since it changes only when the behaviour does.
    pub fn outline(&self) -> String {
        let who = |rank, peer: Option<Rank>| {
            peer.map_or(format!("rank {rank}"), |peer| format!("rank {rank} -> {peer}"))
        };
        let mut lines = vec![self.outcome.to_string()];
        if let Some(hosted) = &self.hosted {
            lines.extend(self.outline_programs(hosted));
            return lines.join("\n");
        }
        lines.extend(self.links.iter().map(|l| {
            format!("link {} - {}: {} {} - {}", l.a, l.b, l.transport, l.a_addr, l.b_addr)
        }));
        lines.extend(
            self.failures.iter().map(|f| format!("failed {}: {}", who(f.rank, f.peer), f.reason)),
        );
        lines.extend(
            self.stuck
                .iter()
                .map(|stuck| format!("stuck {}: {}", who(stuck.rank, stuck.peer), stuck.detail)),
        );
        lines.extend(
            self.violations.iter().map(|violation| format!("violation {}", violation.name)),
        );
        lines.dedup();
        lines.join("\n")
    }

    fn outline_programs(&self, hosted: &Hosted) -> Vec<String> {
        let mut lines = Vec::new();
        for program in &hosted.programs {
            let status = program.status.map_or("running".to_owned(), |it| format!("status {it}"));
            lines.push(format!("{}: {}: {status}", program.host, program_name(&program.command)));
            let output = program.stdout.lines().chain(program.stderr.lines());
            lines.extend(output.map(|line| format!("  {line}")));
        }
        for process in self.stuck.iter().filter_map(|stuck| stuck.process.as_ref()) {
            lines.push(format!("stuck {}: {}", process.host, program_name(&process.command)));
        }
        lines
    }
}

/// A fault, and whether it struck: whether it stopped, delayed or changed anything in the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultReport {
    /// Its place in the scenario, from 0. Drawn faults follow the listed ones.
    pub index: usize,
    /// Such as `link-down`.
    pub kind: String,
    /// Whether it must strike: the scenario lists it, and not as `optional`.
    pub required: bool,
    /// When it first struck.
    pub struck_at_ns: Option<u64>,
}

impl FaultReport {
    /// A fault that has not struck.
    pub fn new(index: usize, kind: impl Into<String>, required: bool) -> Self {
        Self { index, kind: kind.into(), required, struck_at_ns: None }
    }

    /// Whether it struck.
    pub fn has_struck(&self) -> bool {
        self.struck_at_ns.is_some()
    }

    /// Says that these faults were not tested and what to do about it, if there are any.
    pub fn never_struck<'a>(faults: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let names = crate::text::some_of(faults);
        let help = "change the time or the target, or write optional = true";
        (!names.is_empty()).then(|| format!("{names} never struck ({help})"))
    }
}

/// Counted from 1, in the order of the file.
impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fault {} ({})", self.index + 1, self.kind)
    }
}

/// A connection that both ends count as a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The lower rank.
    pub a: Rank,
    /// The higher rank.
    pub b: Rank,
    /// Its kind.
    pub transport: Transport,
    /// The address of the lower rank's end.
    pub a_addr: IpAddr,
    /// The address of the higher rank's end.
    pub b_addr: IpAddr,
}

/// A failure that a rank reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The rank that gave up.
    pub rank: Rank,
    /// The peer that it gave up on, if any.
    pub peer: Option<Rank>,
    /// The kind of failure.
    pub reason: Reason,
    /// The [name](crate::Output::Cause) that the node gave this kind of failure, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The rank's own account.
    pub detail: String,
    /// The texts of `causes`, as one sentence.
    pub cause: Option<String>,
    /// What the network did, which a rank cannot see and a simulation can.
    #[serde(default)]
    pub causes: Vec<Cause>,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// A short fixed name.
    pub name: String,
    /// A sentence for a person.
    pub detail: String,
    /// What tells it from others of its name, such as the place of a panic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

impl Violation {
    /// The name under which a driver says that it gave up on a run. See [`RunResult::unfinished`].
    pub const UNFINISHED: &str = "unfinished";

    /// A violation that a driver has found outside any node.
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into(), kind: None }
    }
}

/// Work that was pending when a job hung.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stuck {
    /// The rank that waits.
    pub rank: Rank,
    /// The peer that it waits for, if any.
    pub peer: Option<Rank>,
    /// What it waits for.
    pub detail: String,
    /// The texts of `causes`, as one sentence.
    pub cause: Option<String>,
    /// Why that never came, as far as can be told: what the network did, and then what the nodes said.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// In a run of unmodified programs, the process. `rank` is then the first of its host.
    #[serde(flatten)]
    pub process: Option<LiveProcess>,
}

/// Something that went wrong without ending the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// The rank that warned.
    pub rank: Rank,
    /// The peer concerned, if known.
    pub peer: Option<Rank>,
    /// A sentence for a person.
    pub detail: String,
    /// The [name](crate::Output::Cause) that the node gave this kind of warning, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether it is the node's own account of a hang, and not of something that happened before.
    pub diagnosis: bool,
}

impl Warning {
    /// It as a cause of a hang.
    pub fn as_cause(&self) -> Cause {
        let kind = if self.name.is_some() { CauseKind::Protocol } else { CauseKind::Text };
        let mut cause = Cause::new(kind, format!("at rank {}, {}", self.rank, self.detail));
        cause.name.clone_from(&self.name);
        cause.with_ranks([self.rank]).with_ranks(self.peer)
    }
}
