//! Stopping a search before it runs out of memory.

use crate::memory::MemoryLimits;
use crate::model::Model;

/// A step may hold each message several times: in the workload, a node, a segment and a copy.
const COPIES_OF_A_MESSAGE: u64 = 4;

pub(super) struct MemoryBudget {
    limits: MemoryLimits,
    /// What was left at the start, and at the last look.
    first_room: u64,
    room: u64,
    /// The most that may be taken between two looks, as far as is known.
    stride: u64,
}

impl MemoryBudget {
    pub(super) fn new(most_mib: u32, model: &Model) -> Self {
        let mut limits = MemoryLimits::of_this_process();
        limits.resident = limits.resident.min(u64::from(most_mib) << 20);
        let workload = &model.workload;
        let largest = workload.messages().iter().copied().max().unwrap_or(0);
        let room = limits.room();
        let stride = COPIES_OF_A_MESSAGE * workload.pair_count() * largest as u64;
        Self { limits, first_room: room, room, stride }
    }

    /// Looks at what is left, and says whether there is room for `more` and for going on.
    pub(super) fn has_room_for(&mut self, more: usize) -> bool {
        let room = self.limits.room();
        self.stride = self.stride.max(self.room.saturating_sub(room));
        self.room = room;
        room > more as u64 + self.stride + self.first_room / 20
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.room < self.first_room / 2
    }
}
