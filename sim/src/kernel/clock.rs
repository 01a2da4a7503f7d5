//! The virtual clock and the events that wait on it.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use crate::model::time::Micros;

/// Events this close go into buckets, one for each instant. Most events are packets, which take less.
const NEAR: usize = 64;
const FIRST_ROOM: usize = 24;

/// A queue of events. Those of one instant come out in the order they went in.
#[derive(Clone)]
pub(crate) struct Clock<E> {
    now: Micros,
    due: VecDeque<E>,
    /// The later instants, by time modulo [`NEAR`]. Those that are empty hold no memory.
    buckets: Vec<Vec<E>>,
    occupied: u64,
    spare: Vec<Vec<E>>,
    far: BinaryHeap<Far<E>>,
    far_count: u64,
}

#[derive(Clone)]
struct Far<E> {
    order: (Micros, u64),
    event: E,
}

impl<E> Clock<E> {
    pub(crate) fn at(now: Micros) -> Self {
        Self {
            now,
            due: VecDeque::new(),
            buckets: Vec::new(),
            occupied: 0,
            spare: Vec::new(),
            far: BinaryHeap::new(),
            far_count: 0,
        }
    }

    pub(crate) fn now(&self) -> Micros {
        self.now
    }

    #[inline(always)]
    pub(crate) fn schedule(&mut self, after: Micros, event: E) {
        if after == 0 {
            return self.due.push_back(event);
        } else if after >= NEAR as Micros {
            return self.schedule_far(after, event);
        }
        let index = (self.now + after) as usize % NEAR;
        if self.occupied & 1 << index == 0 {
            self.open_bucket(index);
        }
        self.buckets[index].push(event);
    }

    /// Goes before the other events of this instant.
    #[inline(always)]
    pub(crate) fn schedule_next(&mut self, event: E) {
        self.due.push_front(event);
    }

    fn open_bucket(&mut self, index: usize) {
        self.buckets.resize_with(NEAR, Vec::new);
        self.buckets[index] = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(FIRST_ROOM));
        self.occupied |= 1 << index;
    }

    #[inline(never)]
    fn schedule_far(&mut self, after: Micros, event: E) {
        self.far_count += 1;
        self.far.push(Far { order: (self.now + after, self.far_count), event });
    }

    /// The next event of this instant.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self) -> Option<E> {
        self.due.pop_front()
    }

    /// The events of this instant, in order.
    #[inline(always)]
    pub(crate) fn due(&self) -> &VecDeque<E> {
        &self.due
    }

    /// Jumps to the next instant that has an event, unless that is after `limit`.
    pub(crate) fn advance(&mut self, limit: Micros) -> bool {
        if !self.due.is_empty() {
            return self.now <= limit;
        }
        let ahead = self.occupied.rotate_right((self.now % NEAR as Micros) as u32).trailing_zeros();
        let near = (self.occupied != 0).then_some(self.now + Micros::from(ahead));
        let next = near.or(self.far.peek().map(|far| far.order.0));
        let Some(next) = next.filter(|&next| next <= limit) else { return false };
        self.now = next;
        if near.is_some() {
            let index = next as usize % NEAR;
            self.occupied &= !(1 << index);
            let drained =
                std::mem::replace(&mut self.due, std::mem::take(&mut self.buckets[index]).into());
            self.spare.push(drained.into());
        }
        while self.far.peek().is_some_and(|far| far.order.0 - next < NEAR as Micros) {
            if let Some(Far { order: (at, _), event }) = self.far.pop() {
                self.schedule(at - next, event);
            }
        }
        true
    }

    /// Every waiting event, in no particular order.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &E> {
        self.due
            .iter()
            .chain(self.buckets.iter().flatten())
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
    use crate::model::time::SECOND;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn events_come_out_by_time_and_then_in_order(delays in prop::collection::vec(prop_oneof![0..4u64, 56..71u64, 0..900u64], 0..99)) {
            let mut clock = Clock::at(0);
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
        let mut clock = Clock::at(0);
        clock.schedule(600 * SECOND, ());
        assert!(!clock.advance(599 * SECOND));
        assert!(clock.advance(600 * SECOND));
        assert_eq!((clock.now(), clock.pop_due()), (600 * SECOND, Some(())));
    }
}
