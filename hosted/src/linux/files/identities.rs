//! What `stat` says in place of real device numbers, inode numbers and times.

use std::collections::BTreeMap;

use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};

use crate::linux::Micros;
use crate::linux::host::EPOCH;

/// How far ahead of this machine a file server's clock may be.
const SKEW: TimeSpec = TimeSpec::new(600, 0);

pub(crate) struct Identities {
    /// The real time at which the run began.
    began: TimeSpec,
    devices: BTreeMap<u64, u64>,
    inodes: BTreeMap<(u64, u64), u64>,
    written: BTreeMap<(u64, u64), Micros>,
}

fn real_time(clock: ClockId) -> TimeSpec {
    clock_gettime(clock).expect("Linux has this clock")
}

impl Identities {
    pub(crate) fn new() -> Self {
        let began = real_time(ClockId::CLOCK_REALTIME);
        Self { began, devices: BTreeMap::new(), inodes: BTreeMap::new(), written: BTreeMap::new() }
    }

    /// Files are stamped by a coarser clock. Until that has caught up, one that a program writes
    /// could not be told from one that was written just before the run.
    pub(crate) fn await_the_clock(&self) {
        while real_time(ClockId::CLOCK_REALTIME_COARSE) < self.began {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Each gets the next number when it is first seen.
    pub(crate) fn of(&mut self, device: u64, inode: u64) -> (u64, u64) {
        let (devices, inodes) = (self.devices.len() as u64, self.inodes.len() as u64);
        let number = *self.devices.entry(device).or_insert(devices + 1);
        (number, *self.inodes.entry((device, inode)).or_insert(inodes + 1))
    }

    pub(crate) fn note_write(&mut self, file: (u64, u64), now: Micros) {
        self.written.insert(file, now);
    }

    /// A file that has changed in the run has the time of its last `write`, or else that at which
    /// it was first seen. Any other keeps its time, by which Python knows its caches. But a folder
    /// may have changed between two runs, as when it holds the trace of the first.
    pub(crate) fn modified(
        &mut self,
        file: (u64, u64),
        mode: u32,
        real: (i64, i64),
        now: Micros,
    ) -> (i64, i64) {
        let stamp = TimeSpec::new(real.0, real.1);
        let is_older = stamp < self.began;
        let time = if !is_older && stamp <= real_time(ClockId::CLOCK_REALTIME_COARSE) + SKEW {
            EPOCH + *self.written.entry(file).or_insert(now)
        } else if is_older && mode & libc::S_IFMT != libc::S_IFREG {
            EPOCH - 1_000_000
        } else {
            return real;
        };
        ((time / 1_000_000) as i64, (time % 1_000_000 * 1000) as i64)
    }
}
