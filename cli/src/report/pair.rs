//! Two ranks, in no order.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use wireup_protocol::Rank;

use crate::exit::Failure;

/// The lower rank comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct Pair(pub(super) Rank, pub(super) Rank);

impl Pair {
    pub(super) fn new(a: Rank, b: Rank) -> Self {
        Self(a.min(b), a.max(b))
    }

    /// Whether they are two ranks of a job of this size. A node may name any.
    pub(super) fn is_within(self, size: u32) -> bool {
        self.0 != self.1 && self.1.0 < size
    }

    pub(crate) fn check(self, size: u32) -> Result<(), Failure> {
        if self.is_within(size) {
            return Ok(());
        }
        let last = size.saturating_sub(1);
        Err(Failure::bad_input(format!("there is no pair {self}: the ranks are 0 to {last}")))
    }

    pub(super) fn other(self, rank: Rank) -> Rank {
        if rank == self.0 { self.1 } else { self.0 }
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.0, self.1)
    }
}

impl FromStr for Pair {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rank = |text: &str| text.trim().parse().ok().map(Rank);
        match text.split_once(',').and_then(|(a, b)| rank(a).zip(rank(b))) {
            Some((a, b)) if a != b => Ok(Self::new(a, b)),
            _ => Err("write two different ranks, such as 0,1"),
        }
    }
}
