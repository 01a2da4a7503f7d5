//! A process's table of streams or of queue pairs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::sockets::End;

/// The node numbers what it dials, with even numbers. This gives what is accepted the lowest odd one.
#[derive(Clone, Default)]
pub(super) struct Handles {
    ends: Vec<Option<End>>,
    /// The odd numbers that have been used and are free again.
    free: BinaryHeap<Reverse<u32>>,
    accepted: u32,
}

impl Handles {
    pub(super) fn get(&self, handle: u32) -> Option<End> {
        self.ends.get(handle as usize).copied().flatten()
    }

    pub(super) fn insert(&mut self, handle: u32, end: End) {
        let index = handle as usize;
        if self.ends.len() <= index {
            self.ends.resize((index + 1).next_multiple_of(16), None);
        }
        self.ends[index] = Some(end);
    }

    pub(super) fn insert_accepted(&mut self, end: End) -> u32 {
        let handle = self.free.pop().map(|lowest| lowest.0).unwrap_or_else(|| {
            self.accepted += 1;
            self.accepted * 2 - 1
        });
        self.insert(handle, end);
        handle
    }

    /// Takes the lowest free one of every `lanes`-th odd number.
    pub(super) fn insert_accepted_in_lane(&mut self, end: End, lane: u32, lanes: u32) -> u32 {
        self.free.clear();
        let mut handle = 2 * lane + 1;
        while self.get(handle).is_some() {
            handle += 2 * lanes;
        }
        self.insert(handle, end);
        handle
    }

    pub(super) fn remove(&mut self, handle: u32) -> Option<End> {
        let end = self.ends.get_mut(handle as usize)?.take()?;
        if handle % 2 == 1 {
            self.free.push(Reverse(handle));
        }
        Some(end)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = End> + '_ {
        self.ends.iter().flatten().copied()
    }
}
