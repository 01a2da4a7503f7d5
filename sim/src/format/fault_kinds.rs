//! What each kind of fault does, and which keys it takes.

use serde::Serialize;
use strum::{VariantArray, VariantNames};
use wireup_protocol::Carrier;

use crate::model::faults::FaultName;

/// A `kind` of `[[faults]]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FaultKind {
    /// As a scenario writes it.
    pub name: &'static str,
    /// The keys that it takes, besides `kind`, `after`, `at` and `optional`.
    pub keys: &'static [&'static str],
    /// What it does, in a line.
    pub summary: &'static str,
}

impl FaultKind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        let kinds = <FaultName as VariantArray>::VARIANTS.iter();
        kinds.zip(<FaultName as VariantNames>::VARIANTS).map(|(kind, name)| Self {
            name,
            keys: kind.keys(),
            summary: kind.summary(),
        })
    }
}

impl FaultName {
    /// The keys that the kind takes, besides `kind`, `after`, `at` and `optional`.
    pub(super) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::LinkDown => &["on", "until"],
            Self::Firewall => &["on", "action", "until"],
            Self::Partition => &["between", "one_way", "until"],
            Self::Loss | Self::Duplicate | Self::Reorder => &["rate", "on", "until"],
            Self::Delay => &["by", "on", "until"],
            Self::Reset => &["ranks"],
            Self::Nat => &["on", "source", "until"],
            Self::LateStart => &["rank", "by"],
            Self::Pause => &["rank", "until"],
            Self::Crash => &["rank", "restart_after", "silent"],
            Self::Stranger => &["rank", "sends", "count", "until"],
            Self::SlowStore => &["by", "until"],
            Self::StoreDown => &["until"],
        }
    }

    pub(super) fn acts_on_the_store(self) -> bool {
        matches!(self, Self::SlowStore | Self::StoreDown)
    }

    pub(super) fn acts_on_any(self, carriers: &[Carrier]) -> bool {
        carriers.iter().any(|&carrier| match self {
            Self::Firewall | Self::Nat => carrier == Carrier::Streams,
            Self::Reset => carrier != Carrier::Datagrams,
            Self::Duplicate => carrier != Carrier::QueuePairs,
            _ => true,
        })
    }

    fn summary(self) -> &'static str {
        match self {
            Self::LinkDown => "an interface passes nothing",
            Self::Firewall => "inbound connections are dropped or rejected",
            Self::Partition => "groups of hosts cannot reach each other",
            Self::Loss => "a share of packets is lost",
            Self::Duplicate => "a share of packets arrives twice",
            Self::Reorder => "a share of packets is overtaken",
            Self::Delay => "packets take longer",
            Self::Reset => "established connections are reset",
            Self::Nat => "connections leave with another source",
            Self::LateStart => "a rank starts late",
            Self::Pause => "a rank stops, and its kernel goes on",
            Self::Crash => "a rank dies, and may restart",
            Self::Stranger => "outsiders dial a rank",
            Self::SlowStore => "fences and keys take longer",
            Self::StoreDown => "fences wait, and keys cannot be got",
        }
    }
}
