//! How each seed of a sweep ended, which a comparison needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{Outcome, RunResult};

/// The most seeds that two sweeps can be compared on. A longer sweep keeps no endings.
pub const MOST_COMPARED: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub(super) struct Ending {
    pub(super) outcome: Outcome,
    pub(super) has_violation: bool,
    pub(super) failed: bool,
}

/// In the order of their numbers in a shard.
const OUTCOMES: [Outcome; 4] =
    [Outcome::Connected, Outcome::Unreachable, Outcome::Error, Outcome::Hang];

impl From<u8> for Ending {
    fn from(bits: u8) -> Self {
        let outcome = OUTCOMES[usize::from(bits & 3)];
        Self { outcome, has_violation: bits & 4 != 0, failed: bits & 8 != 0 }
    }
}

impl From<Ending> for u8 {
    fn from(Ending { outcome, has_violation, failed }: Ending) -> Self {
        let outcome = OUTCOMES.iter().position(|&it| it == outcome).expect("all are listed");
        outcome as u8 | u8::from(has_violation) << 2 | u8::from(failed) << 3
    }
}

impl Ending {
    const USUAL: Self = Self { outcome: Outcome::Connected, has_violation: false, failed: false };

    fn of(result: &RunResult) -> Self {
        let has_violation = !result.violations.is_empty();
        Self { outcome: result.outcome, has_violation, failed: !result.passed }
    }

    /// A job that says what is wrong is better than one that hangs, and worst is one that seems well.
    pub(super) fn badness(self) -> impl Ord {
        let class = match self.outcome {
            Outcome::Connected if self.has_violation => 3,
            Outcome::Connected => 0,
            Outcome::Hang => 2,
            _ => 1,
        };
        (class, self.has_violation, self.failed)
    }
}

/// Stretches of seeds that ended alike, as first seed, length and ending. They are in order, and
/// leave out the runs that connected and passed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Endings(Vec<(u64, u32, Ending)>);

impl Endings {
    pub(super) fn for_seeds(seeds: &Range<u64>) -> Option<Self> {
        (seeds.end.saturating_sub(seeds.start) <= MOST_COMPARED).then(Self::default)
    }

    /// Seeds come nearly in order, so little has to be moved.
    pub(super) fn add(&mut self, result: &RunResult) {
        let ending = Ending::of(result);
        if ending != Ending::USUAL {
            let at = self.0.partition_point(|&(first, ..)| first < result.seed);
            self.0.insert(at, (result.seed, 1, ending));
            self.join_at(at + 1);
            self.join_at(at);
        }
    }

    /// `later` has only higher seeds.
    pub(super) fn append(mut self, later: &Self) -> Self {
        let seam = self.0.len();
        self.0.extend(&later.0);
        self.join_at(seam);
        self
    }

    fn join_at(&mut self, at: usize) {
        if let Some([(first, len, ending), next]) = self.0.get_mut(at.wrapping_sub(1)..=at)
            && (first.saturating_add((*len).into()), *ending) == (next.0, next.2)
        {
            *len = len.saturating_add(next.1);
            self.0.remove(at);
        }
    }

    pub(super) fn of(&self, seed: u64) -> Ending {
        let before = self.0[..self.0.partition_point(|&(first, ..)| first <= seed)].last();
        let within = before.filter(|&&(first, len, _)| seed.wrapping_sub(first) < len.into());
        within.map_or(Ending::USUAL, |&(.., ending)| ending)
    }
}
