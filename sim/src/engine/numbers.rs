//! The handles of what a rank accepts. They are odd, since a node numbers its own dials evenly.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Default)]
pub(super) struct OddNumbers {
    /// Those that have been used and are free again.
    free: BinaryHeap<Reverse<u32>>,
    used: u32,
}

impl OddNumbers {
    /// The lowest free one of every `lanes`-th. With one lane that is found at once, however many
    /// are in use.
    #[inline]
    pub(super) fn take(&mut self, (lane, lanes): (u32, u32), is_free: impl Fn(u32) -> bool) -> u32 {
        if lanes > 1 {
            self.free.clear();
            let mut lane = (2 * lane + 1..).step_by(2 * lanes as usize);
            return lane.find(|&number| is_free(number)).expect("a lane has no end");
        }
        self.free.pop().map(|lowest| lowest.0).unwrap_or_else(|| {
            self.used += 1;
            self.used * 2 - 1
        })
    }

    /// For any handle that is closed.
    #[inline]
    pub(super) fn give_back(&mut self, number: u32) {
        if number % 2 == 1 {
            self.free.push(Reverse(number));
        }
    }
}
