//! Random choices, keyed so that removing one fault does not re-roll unrelated flows.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// What a stream of random numbers is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Keys,
    Nonces,
    Chaos,
    JobKeys,
    Threads,
}

pub(crate) fn stream(seed: u64, purpose: Purpose) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(purpose as u64);
    rng
}

/// The roots of a run's choices, drawn from ChaCha.
#[derive(Clone, Copy)]
pub(crate) struct Keys {
    pub(crate) job: u32,
    pub(crate) ranks: Dice,
    pub(crate) flows: Dice,
}

impl Keys {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = stream(seed, Purpose::Keys);
        Self { job: rng.next_u32(), ranks: Dice(rng.next_u64()), flows: Dice(rng.next_u64()) }
    }
}

/// One flow's own sequence: SplitMix64, since a ChaCha state for each would be 40 times the size.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dice(u64);

impl Dice {
    /// A sequence that depends on this one's key and on `name`, and on nothing drawn from others.
    pub(crate) fn split(self, name: u64) -> Self {
        Self(Self(self.0 ^ Self(name).roll()).roll())
    }

    pub(crate) fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let value = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ value >> 31
    }

    /// Uniform from 0 to `most`, both included.
    pub(crate) fn up_to(&mut self, most: u64) -> u64 {
        ((u128::from(self.roll()) * (u128::from(most) + 1)) >> 64) as u64
    }

    /// Always rolls, so that later rolls are the same whatever the rate.
    pub(crate) fn chance(&mut self, rate: f32) -> bool {
        ((self.roll() >> 40) as f32) < rate * (1 << 24) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rolls_keep_their_range_and_rate() {
        let mut dice = Keys::new(0).flows;
        let rolls: std::collections::BTreeSet<u64> = (0..200).map(|_| dice.up_to(3)).collect();
        assert_eq!(rolls, [0, 1, 2, 3].into());
        let mut hits = |rate| (0..10_000).filter(|_| dice.chance(rate)).count();
        assert_eq!([hits(0.0), hits(1.0)], [0, 10_000]);
        assert!((2_350..2_650).contains(&hits(0.25)));
    }
}
