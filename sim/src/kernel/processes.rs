//! What the kernel knows of each process.

use std::net::{IpAddr, Ipv4Addr};

use crate::model::fabric::{HostId, Topology};

/// Standard input, output and error.
const INHERITED_FILES: u32 = 3;
/// Where an outsider's packets come from.
pub(super) const OUTSIDE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 66));

/// Counted from 0, in the order in which they were made. A restart keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessId(pub(crate) u32);

impl ProcessId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Hash)]
struct Process {
    /// None for an outsider, which is on no host of the network and meets none of its faults.
    host: Option<HostId>,
    open_files: u32,
    /// False where Linux keeps the process to its limit.
    counts_files: bool,
    has_power: bool,
    is_paused: bool,
}

#[derive(Clone, Hash)]
pub(crate) struct Processes(Vec<Process>);

impl Processes {
    pub(super) fn with_room(processes: usize) -> Self {
        Self(Vec::with_capacity(processes))
    }

    /// With no host, it is an outsider.
    pub(crate) fn spawn(&mut self, host: Option<HostId>) -> ProcessId {
        let open_files = INHERITED_FILES;
        self.0.push(Process {
            host,
            open_files,
            counts_files: true,
            has_power: true,
            is_paused: false,
        });
        ProcessId(self.0.len() as u32 - 1)
    }

    /// One that stands for all the real processes of a host, which share sockets among them.
    pub(crate) fn spawn_for_host(&mut self, host: HostId) -> ProcessId {
        let process = self.spawn(Some(host));
        self.0[process.index()].counts_files = false;
        process
    }

    #[inline]
    pub(crate) fn host(&self, process: ProcessId) -> HostId {
        self.0[process.index()].host.expect("an outsider has calls of its own")
    }

    #[inline]
    pub(crate) fn is_outsider(&self, process: ProcessId) -> bool {
        self.0[process.index()].host.is_none()
    }

    #[inline]
    pub(crate) fn has_power(&self, process: ProcessId) -> bool {
        self.0[process.index()].has_power
    }

    pub(crate) fn set_paused(&mut self, process: ProcessId, is_paused: bool) {
        self.0[process.index()].is_paused = is_paused;
    }

    /// A node reads in no time, and packets from many hosts are not spaced out as a link would space
    /// them. So a burst is held against it only while it is paused.
    pub(super) fn may_fall_behind(&self, process: ProcessId) -> bool {
        self.0[process.index()].is_paused || !self.0[process.index()].counts_files
    }

    #[inline]
    pub(super) fn open_file(&mut self, process: ProcessId, topology: &Topology) -> bool {
        let process = &mut self.0[process.index()];
        let limit = process.host.and_then(|host| topology.machine(host).limits.open_files);
        let is_allowed =
            limit.is_none_or(|limit| process.open_files < limit || !process.counts_files);
        process.open_files += u32::from(is_allowed);
        is_allowed
    }

    #[inline]
    pub(super) fn close_file(&mut self, process: ProcessId) {
        self.0[process.index()].open_files -= 1;
    }

    pub(super) fn exit(&mut self, process: ProcessId, loses_power: bool) {
        let process = &mut self.0[process.index()];
        process.open_files = INHERITED_FILES;
        process.has_power = !loses_power;
    }

    pub(super) fn restart(&mut self, process: ProcessId) {
        self.0[process.index()].has_power = true;
    }
}
