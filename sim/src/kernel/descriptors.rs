//! From a process's descriptors to the ends of its connections.

use super::{End, ProcessId};

/// A number that a client has chosen. It should be small, since it indexes a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fd(pub(crate) u32);

#[derive(Clone, Default)]
pub(super) struct Descriptors(Vec<Vec<Option<End>>>);

impl Descriptors {
    pub(super) fn with_room(processes: usize) -> Self {
        Self(vec![Vec::new(); processes])
    }

    #[inline(always)]
    pub(super) fn get(&self, process: ProcessId, fd: Fd) -> Option<End> {
        *self.0.get(process.index())?.get(fd.0 as usize)?
    }

    /// For a call that needs an open descriptor.
    #[inline(always)]
    pub(super) fn of(&self, process: ProcessId, fd: Fd) -> End {
        self.get(process, fd).expect("clients use only the descriptors that they hold")
    }

    #[inline]
    pub(super) fn insert(&mut self, process: ProcessId, fd: Fd, end: End) {
        if self.0.len() <= process.index() {
            self.0.resize(process.index() + 1, Vec::new());
        }
        let ends = &mut self.0[process.index()];
        let index = fd.0 as usize;
        if ends.len() <= index {
            ends.resize((index + 1).next_multiple_of(16), None);
        }
        let earlier = ends[index].replace(end);
        assert!(earlier.is_none(), "clients close a descriptor before they name it again");
    }

    #[inline]
    pub(super) fn remove(&mut self, process: ProcessId, fd: Fd) -> Option<End> {
        self.0.get_mut(process.index())?.get_mut(fd.0 as usize)?.take()
    }

    pub(super) fn remove_all(&mut self, process: ProcessId) -> Vec<End> {
        let ends = self.0.get_mut(process.index()).map(std::mem::take).unwrap_or_default();
        ends.into_iter().flatten().collect()
    }
}
