//! What a run came to. These types are the JSON that `wireup run --json` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Rank, Reason, Transport};

/// How a job ended.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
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
    /// The first [`RunResult::LISTED`] distinct warnings.
    pub warnings: Vec<Warning>,
    /// How often each rare branch ran.
    pub marks: BTreeMap<String, u64>,
    /// The expectations that do not hold, a sentence each.
    pub unmet: Vec<String>,
    /// A digest of every input and output of every node.
    pub trace_hash: String,
}

impl RunResult {
    /// The version of the layout that this release writes.
    pub const FORMAT: u32 = 1;
    /// Where lists that could grow with the square of the job's size are cut.
    pub const LISTED: usize = 100;

    /// The result without its times and digest, a line for each fact. It suits a snapshot test,
    /// since it changes only when the behaviour does.
    pub fn outline(&self) -> String {
        let who = |rank, peer: Option<Rank>| {
            peer.map_or(format!("rank {rank}"), |peer| format!("rank {rank} -> {peer}"))
        };
        let mut lines = vec![self.outcome.to_string()];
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
    /// The rank's own account.
    pub detail: String,
    /// What the network did, which a rank cannot see and a simulation can.
    pub cause: Option<String>,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// A short fixed name.
    pub name: String,
    /// A sentence for a person.
    pub detail: String,
}

impl Violation {
    /// A violation that a driver has found outside any node.
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into() }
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
    /// Why that never came, as far as can be told.
    pub cause: Option<String>,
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
    /// Whether it is the node's own account of a hang, and not of something that happened before.
    pub diagnosis: bool,
}
