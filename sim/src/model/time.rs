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
