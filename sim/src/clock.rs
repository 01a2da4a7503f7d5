//! The virtual clock and the events that wait on it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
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

/// Events this close go into buckets, one for each instant. Most are packets, and so this close.
const NEAR: usize = 128;
const NONE: u32 = u32::MAX;

/// A queue of events. Those of one instant come out in the order they went in.
pub(crate) struct Clock<E> {
    now: Micros,
    /// The first and last slot of each bucket, by time modulo [`NEAR`].
    buckets: [(u32, u32); NEAR],
    occupied: u128,
    /// An event and the next slot of its bucket, or of the free list.
    slots: Vec<(Option<E>, u32)>,
    free: u32,
    far: BinaryHeap<Far<E>>,
    far_count: u64,
}

struct Far<E> {
    order: (Micros, u64),
    event: E,
}

impl<E> Clock<E> {
    pub(crate) fn new() -> Self {
        let (slots, far) = (Vec::new(), BinaryHeap::new());
        Self {
            now: 0,
            buckets: [(NONE, NONE); NEAR],
            occupied: 0,
            slots,
            free: NONE,
            far,
            far_count: 0,
        }
    }

    pub(crate) fn now(&self) -> Micros {
        self.now
    }

    pub(crate) fn schedule(&mut self, after: Micros, event: E) {
        if after >= NEAR as Micros {
            self.far_count += 1;
            return self.far.push(Far { order: (self.now + after, self.far_count), event });
        }
        let slot = match self.slots.get_mut(self.free as usize) {
            Some(reused) => {
                let next_free = std::mem::replace(reused, (Some(event), NONE)).1;
                std::mem::replace(&mut self.free, next_free)
            }
            None => {
                self.slots.push((Some(event), NONE));
                self.slots.len() as u32 - 1
            }
        };
        let index = (self.now + after) as usize % NEAR;
        let (first, last) = &mut self.buckets[index];
        if *first == NONE {
            *first = slot;
            self.occupied |= 1 << index;
        } else {
            self.slots[*last as usize].1 = slot;
        }
        *last = slot;
    }

    /// The next event of this instant.
    pub(crate) fn pop_due(&mut self) -> Option<E> {
        let index = self.now as usize % NEAR;
        let slot = self.buckets[index].0;
        let (event, next) =
            std::mem::replace(self.slots.get_mut(slot as usize)?, (None, self.free));
        (self.free, self.buckets[index].0) = (slot, next);
        if next == NONE {
            self.occupied &= !(1 << index);
        }
        event
    }

    /// Jumps to the next instant that has an event, unless that is after `limit`.
    pub(crate) fn advance(&mut self, limit: Micros) -> bool {
        let ahead = self.occupied.rotate_right((self.now % NEAR as Micros) as u32).trailing_zeros();
        let near = (self.occupied != 0).then_some(self.now + Micros::from(ahead));
        let next = near.or(self.far.peek().map(|far| far.order.0));
        let Some(next) = next.filter(|&next| next <= limit) else { return false };
        self.now = next;
        while self.far.peek().is_some_and(|far| far.order.0 - next < NEAR as Micros) {
            if let Some(Far { order: (at, _), event }) = self.far.pop() {
                self.schedule(at - next, event);
            }
        }
        true
    }

    /// Every waiting event, in no particular order.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &E> {
        self.slots
            .iter()
            .filter_map(|(event, _)| event.as_ref())
            .chain(self.far.iter().map(|far| &far.event))
    }
}

impl<E> Ord for Far<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.order.cmp(&self.order)
    }
}

impl<E> PartialOrd for Far<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Far<E> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<E> Eq for Far<E> {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn events_come_out_by_time_and_then_in_order(delays in prop::collection::vec(prop_oneof![0..4u64, 120..135u64, 0..900u64], 0..99)) {
            let mut clock = Clock::new();
            let mut delays = delays.into_iter().enumerate();
            let (mut put_in, mut came_out) = (Vec::new(), Vec::new());
            loop {
                for (number, delay) in delays.by_ref().take(3) {
                    put_in.push((clock.now() + delay, number));
                    clock.schedule(delay, number);
                }
                if !clock.advance(Micros::MAX) {
                    break;
                }
                came_out.extend(clock.pop_due().map(|number| (clock.now(), number)));
            }
            put_in.sort_unstable();
            prop_assert_eq!(came_out, put_in);
        }
    }

    #[test]
    fn idle_time_is_one_jump() {
        let mut clock = Clock::new();
        clock.schedule(600 * SECOND, ());
        assert!(!clock.advance(599 * SECOND));
        assert!(clock.advance(600 * SECOND));
        assert_eq!((clock.now(), clock.pop_due()), (600 * SECOND, Some(())));
    }
}
