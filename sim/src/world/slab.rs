//! Storage for things with two ends. A slot is reused under a new generation, so stale events miss.

use std::collections::VecDeque;

use crate::sockets::{End, Side};

#[derive(Clone)]
pub(super) struct Slab<T> {
    /// Each with its generation and the number of its birth.
    slots: Vec<(u16, u32, Option<T>)>,
    births: u32,
    /// Oldest first, so that a generation takes long to come round.
    free: VecDeque<u32>,
}

impl<T> Slab<T> {
    pub(super) fn with_room(values: usize) -> Self {
        Self { births: 0, slots: Vec::with_capacity(values), free: VecDeque::with_capacity(values) }
    }

    /// Returns the dialler's end.
    #[inline(always)]
    pub(super) fn insert(&mut self, value: T) -> End {
        let slot = self.free.pop_front().unwrap_or_else(|| {
            self.slots.push((0, 0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, birth, place) = &mut self.slots[slot as usize];
        (*birth, self.births) = (self.births, self.births.wrapping_add(1));
        *place = Some(value);
        End { slot, generation: *generation, side: Side::Dialler }
    }

    pub(super) fn remove(&mut self, end: End) {
        let (generation, _, place) = &mut self.slots[end.slot as usize];
        *place = None;
        // A slot whose generations are used up is retired.
        *generation += 1;
        if *generation < u16::MAX {
            self.free.push_back(end.slot);
        }
    }

    pub(super) fn birth(&self, end: End) -> u32 {
        self.slots[end.slot as usize].1
    }

    pub(super) fn exists(&self, end: End) -> bool {
        self.slots[end.slot as usize].0 == end.generation
    }

    #[inline(always)]
    pub(super) fn of(&self, end: End) -> &T {
        self.slots[end.slot as usize].2.as_ref().expect("callers check that it exists")
    }

    #[inline(always)]
    pub(super) fn of_mut(&mut self, end: End) -> &mut T {
        self.slots[end.slot as usize].2.as_mut().expect("callers check that it exists")
    }

    /// Each with its dialler's end.
    pub(super) fn all(&self) -> impl Iterator<Item = (End, &T)> {
        (0..).zip(&self.slots).filter_map(|(slot, (generation, _, value))| {
            Some((End { slot, generation: *generation, side: Side::Dialler }, value.as_ref()?))
        })
    }
}
