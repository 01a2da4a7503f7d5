//! Virtual time.

use std::time::Duration;

/// Virtual time, or a span of it, in microseconds.
///
/// turmoil-net's cost grows with the number of distinct instants, so there is no finer grid.
pub(crate) type Micros = u64;

pub(crate) const SECOND: Micros = 1_000_000;

/// Rounds up, so that a short span never becomes none.
pub(crate) fn micros(duration: Duration) -> Micros {
    const A_CENTURY: u128 = 100 * 365 * 24 * 3600 * SECOND as u128;
    duration.as_nanos().div_ceil(1000).min(A_CENTURY) as Micros
}

/// How long the launcher's services and an accept take. `docs/reference/model.md` says what each covers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    pub(crate) fence: Micros,
    pub(crate) fence_skew: Micros,
    pub(crate) lookup: Micros,
    pub(crate) accept: Micros,
}

impl Times {
    /// From `lab/times.py`.
    pub(crate) const MEASURED: Self = Self { fence: 80, fence_skew: 25, lookup: 15, accept: 5 };
    /// For unmodified programs, which take their own time, and for a run that goes by steps.
    pub(crate) const FREE: Self = Self { fence: 0, fence_skew: 0, lookup: 0, accept: 1 };

    /// The least that a fence takes, and the most that a rank leaves it later. A launcher gathers
    /// and spreads along a tree, so both grow with its depth.
    pub(crate) fn of_fence(self, ranks: u32) -> (Micros, Micros) {
        let levels = Micros::from(ranks.next_power_of_two().ilog2());
        (self.fence * levels, self.fence_skew * levels)
    }
}
