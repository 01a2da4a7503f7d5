//! Storage for things with two ends. A slot is reused under a new generation, so stale events miss.

use std::collections::VecDeque;

use crate::sockets::{End, Side};

pub(super) struct Slab<T> {
    slots: Vec<(u16, Option<T>)>,
    /// Oldest first, so that a generation takes long to come round.
    free: VecDeque<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: VecDeque::new() }
    }
}

impl<T> Slab<T> {
    /// Returns the dialler's end.
    pub(super) fn insert(&mut self, value: T) -> End {
        let slot = self.free.pop_front().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, place) = &mut self.slots[slot as usize];
        *place = Some(value);
        End { slot, generation: *generation, side: Side::Dialler }
    }

    pub(super) fn remove(&mut self, end: End) {
        let (generation, place) = &mut self.slots[end.slot as usize];
        *place = None;
        // A slot whose generations are used up is retired.
        *generation += 1;
        if *generation < u16::MAX {
            self.free.push_back(end.slot);
        }
    }

    pub(super) fn exists(&self, end: End) -> bool {
        self.slots[end.slot as usize].0 == end.generation
    }

    pub(super) fn of(&self, end: End) -> &T {
        self.slots[end.slot as usize].1.as_ref().expect("callers check that it exists")
    }

    pub(super) fn of_mut(&mut self, end: End) -> &mut T {
        self.slots[end.slot as usize].1.as_mut().expect("callers check that it exists")
    }

    /// Each with its dialler's end.
    pub(super) fn all(&self) -> impl Iterator<Item = (End, &T)> {
        (0..).zip(&self.slots).filter_map(|(slot, (generation, value))| {
            Some((End { slot, generation: *generation, side: Side::Dialler }, value.as_ref()?))
        })
    }
}
