//! What a thread's calls cost in virtual time when it gets nowhere.
//!
//! A rank never blocks: it polls. At a microsecond for each call, ten minutes of that would take
//! hours. So the calls of a thread that makes no progress cost more and more. A thousand polls in a
//! row add 60 ms, and 100,000 add ten minutes. Reading the clock 2 million times does the same.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::memory::Memory;
use crate::linux::Micros;

/// The sum of the weights, divided by this, is the microseconds that each call costs.
const PER_MICROSECOND: u64 = 4096;
/// A progress loop reads the clock many times for each poll. So many reads count as part of it.
const LOOKS_PER_POLL: u64 = 1024;
/// Shared memory is first looked at when a call costs this much, and then each time that doubles.
const FIRST_CHECK: Micros = 64;
const BYTES_CHECKED: u64 = 8 << 20;

/// What a call says of its thread, with its weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    /// It moved bytes, or made or woke something.
    Progress = 0,
    /// It read the clock, or did anything else that a working program also does often.
    Look = 1,
    /// It waited, and nothing came.
    Nap = 16,
    /// It asked whether there is anything to do.
    Poll = 512,
}

#[derive(Default)]
pub(crate) struct Idleness {
    streak: Streak,
    /// What the thread has slept of its own accord, which counts towards the cost of its next calls.
    credit: Micros,
    /// A digest of its shared memory.
    shared: u64,
}

/// The calls since the last progress.
#[derive(Default)]
struct Streak {
    weight: u64,
    /// The weightiest kind of call among them, and its latest name.
    call: Option<(Effort, &'static str)>,
    looks_since_poll: Option<u64>,
    checks: u32,
}

impl Idleness {
    pub(crate) fn has_slept(&mut self, time: Micros) {
        self.credit = time;
    }

    /// How much longer than usual a call takes.
    pub(crate) fn cost_of(&mut self, effort: Effort, call: &'static str, memory: Memory) -> Micros {
        self.streak.add(effort, call);
        if self.streak.cost() >= FIRST_CHECK << self.streak.checks {
            self.streak.checks += 1;
            // Ranks of one host talk without any call.
            let shared = digest_of_shared(memory);
            if std::mem::replace(&mut self.shared, shared) != shared {
                self.streak = Streak::default();
            }
        }
        let paid = self.streak.cost().min(self.credit);
        self.credit -= paid;
        self.streak.cost() - paid
    }

    /// The call that it makes over and over, and whether that is a poll.
    pub(crate) fn spins_on(&self) -> Option<(&'static str, bool)> {
        let (effort, call) = self.streak.call.filter(|_| self.streak.cost() >= FIRST_CHECK / 2)?;
        Some((call, effort == Effort::Poll))
    }
}

impl Streak {
    fn cost(&self) -> Micros {
        self.weight / PER_MICROSECOND
    }

    fn add(&mut self, effort: Effort, call: &'static str) {
        self.weight += match (effort, &mut self.looks_since_poll) {
            // It was no progress loop after all.
            (Effort::Progress, _) | (Effort::Look, Some(LOOKS_PER_POLL)) => {
                return *self = Self::default();
            }
            (Effort::Look, Some(looks)) => {
                *looks += 1;
                Effort::Poll
            }
            (Effort::Poll, looks) => {
                *looks = Some(0);
                effort
            }
            _ => effort,
        } as u64;
        if self.call.is_none_or(|(weightiest, _)| effort >= weightiest) {
            self.call = Some((effort, call));
        }
    }
}

/// Of large mappings, the starts. That is where their queues are.
fn digest_of_shared(memory: Memory) -> u64 {
    let mut mappings = memory.mappings();
    mappings.retain(|mapping| mapping.is_shared && mapping.is_writable);
    let each = BYTES_CHECKED / mappings.len().max(1) as u64;
    mappings.iter().fold(0, |digest, mapping| {
        let bytes = memory.read_many(mapping.start, each.min(mapping.end - mapping.start) as usize);
        xxh3_64_with_seed(&bytes.unwrap_or_default(), digest)
    })
}
