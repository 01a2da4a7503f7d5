//! What goes wrong in a run, with its hosts, interfaces and ranks looked up.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use wireup_protocol::Rank;
use wireup_protocol::job::FaultReport;

use super::fabric::firewall::Rule;
use super::fabric::{HostId, Nic};
use super::time::Micros;

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) name: FaultName,
    pub(crate) effect: Effect,
    pub(crate) after: Option<Anchor>,
    /// The name, if it follows a [`Milestone::Mark`].
    pub(crate) mark: Option<String>,
    pub(crate) at: Micros,
    pub(crate) until: Option<Micros>,
    /// Whether a run in which it never strikes has failed.
    pub(crate) required: bool,
    /// The name of the only programs that a crash or a pause acts on.
    pub(crate) process: Option<String>,
}

/// As they stand before any has struck.
pub(crate) fn reports(faults: &[Fault]) -> Vec<FaultReport> {
    let report = |(index, fault): (usize, &Fault)| {
        FaultReport::new(index, fault.name.to_string(), fault.required)
    };
    faults.iter().enumerate().map(report).collect()
}

/// The event from which a fault's times are counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    pub(crate) event: Milestone,
    /// From 1, counted over the whole job or at `rank`.
    pub(crate) nth: u32,
    pub(crate) rank: Option<Rank>,
    /// If it comes later than this, the fault does not happen.
    pub(crate) by: Micros,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Network(Condition),
    Reset(Vec<Rank>),
    LateStart { rank: Rank, by: Micros },
    Pause(Rank),
    Crash { rank: Rank, restart_after: Option<Micros>, silent: bool },
    Stranger { rank: Rank, sends: StrangerSends, count: u32 },
    SlowStore(Micros),
    StoreDown,
}

/// A fault that lasts and acts on packets.
#[derive(Clone, Debug)]
pub(crate) enum Condition {
    LinkDown(Nics),
    /// A rule for what comes in on these interfaces.
    Firewall(Nics, Rule),
    Nat(Nics, IpAddr),
    /// Each group is in order.
    Partition {
        groups: Vec<Vec<HostId>>,
        one_way: bool,
    },
    /// On the given interfaces, or on all traffic between hosts.
    Impair(Option<Nics>, Impairment),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Impairment {
    Loss(f32),
    Duplicate(f32),
    Reorder(f32),
    Delay(Micros),
}

impl Impairment {
    /// A reordered packet is late by up to this many times the usual trip.
    pub(crate) const REORDER_SPREAD: Micros = 8;
}

/// In order.
#[derive(Clone, Debug)]
pub(crate) struct Nics(pub(crate) Vec<Nic>);

impl Nics {
    pub(crate) fn contains(&self, nic: Nic) -> bool {
        self.0.binary_search(&nic).is_ok()
    }

    pub(crate) fn has_one_of(&self, host: HostId) -> bool {
        self.0.binary_search_by_key(&host, |nic| nic.host).is_ok()
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Milestone {
    Dial,
    Connect,
    Accept,
    Link,
    Deliver,
    /// A step of the schedule that names the fault.
    Step,
    #[default]
    Mark,
}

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
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum FaultName {
    #[default]
    LinkDown,
    Firewall,
    Partition,
    Loss,
    Duplicate,
    Reorder,
    Delay,
    Reset,
    Nat,
    LateStart,
    Pause,
    Crash,
    Stranger,
    SlowStore,
    StoreDown,
}

impl fmt::Display for FaultName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum FirewallAction {
    Drop,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum StrangerSends {
    Nothing,
    Close,
    Partial,
    Junk,
    OtherJob,
}
