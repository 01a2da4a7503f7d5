//! Time stamps that can be compared between ranks.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Nanoseconds on the coordinator's clock.
pub(crate) type Stamp = u64;

/// A steady clock that has been set to the coordinator's.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    origin: Instant,
    at_origin: Stamp,
}

impl Clock {
    pub(crate) fn starting_at(now: Stamp) -> Self {
        Self { origin: Instant::now(), at_origin: now }
    }

    pub(crate) fn system() -> Self {
        Self::starting_at(nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }

    /// `theirs` was read between `asked` and now. This host's own clock is kept if it fits that, as
    /// it does on the coordinator's host, and is otherwise right to within half the round trip.
    pub(crate) fn set_by(self, asked: Stamp, theirs: Stamp) -> Self {
        let now = self.now();
        if (asked..=now).contains(&theirs) {
            self
        } else {
            Self::starting_at(theirs.saturating_add((now - asked) / 2))
        }
    }

    pub(crate) fn now(self) -> Stamp {
        self.at_origin.saturating_add(nanos(self.origin.elapsed()))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
