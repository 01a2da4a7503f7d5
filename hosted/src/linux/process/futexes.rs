//! The threads that wait on futexes.

use std::collections::{BTreeMap, VecDeque};

use nix::unistd::Pid;

use super::memory::Memory;

/// A word of memory, however it is mapped.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FutexKey {
    Private(Pid, u64),
    /// A file, and the offset in it.
    Shared(String, u64),
}

impl FutexKey {
    pub(crate) fn of(pid: Pid, memory: Memory, address: u64, is_private: bool) -> Self {
        let mappings = if is_private { Vec::new() } else { memory.mappings() };
        match mappings.into_iter().find(|it| it.contains(address) && it.is_shared) {
            Some(mapping) => Self::Shared(mapping.file, mapping.offset + address - mapping.start),
            None => Self::Private(pid, address),
        }
    }
}

struct Waiter {
    key: FutexKey,
    bits: u32,
    /// The address and the value that it saw, if Linux itself may change them and wake it: when a
    /// thread that is being joined ends, or the holder of a robust lock dies.
    watched: Option<(u64, u32)>,
}

#[derive(Default)]
pub(crate) struct Futexes {
    waiters: BTreeMap<Pid, Waiter>,
    /// The oldest is first.
    queues: BTreeMap<FutexKey, VecDeque<Pid>>,
}

impl Futexes {
    pub(crate) fn join(&mut self, tid: Pid, key: FutexKey, bits: u32, watched: Option<(u64, u32)>) {
        self.queues.entry(key.clone()).or_default().push_back(tid);
        self.waiters.insert(tid, Waiter { key, bits, watched });
    }

    pub(crate) fn leave(&mut self, tid: Pid) {
        let Some(Waiter { key, .. }) = self.waiters.remove(&tid) else { return };
        let queue = self.queues.get_mut(&key).expect("a waiter is in a queue");
        queue.retain(|&other| other != tid);
        if queue.is_empty() {
            self.queues.remove(&key);
        }
    }

    /// Takes out up to `most` of those that wait for any of `bits`.
    pub(crate) fn take(&mut self, key: &FutexKey, bits: u32, most: usize) -> Vec<Pid> {
        let queue = self.queues.get(key).into_iter().flatten().copied();
        let taken: Vec<Pid> =
            queue.filter(|tid| self.waiters[tid].bits & bits != 0).take(most).collect();
        taken.iter().for_each(|&tid| self.leave(tid));
        taken
    }

    /// Takes out those whose word has changed with no call to wake them.
    pub(crate) fn take_changed(&mut self) -> Vec<Pid> {
        let has_changed =
            |tid, (address, seen)| Memory(tid).read::<u32>(address).is_ok_and(|now| now != seen);
        let changed = self
            .waiters
            .iter()
            .filter(|&(&tid, it)| it.watched.is_some_and(|it| has_changed(tid, it)));
        let taken: Vec<Pid> = changed.map(|(&tid, _)| tid).collect();
        taken.iter().for_each(|&tid| self.leave(tid));
        taken
    }
}
