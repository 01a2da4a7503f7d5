//! The programs' timers: `alarm`, POSIX timers and `timerfd`.

use std::collections::{BTreeMap, BTreeSet};

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::linux::Micros;
use crate::linux::error::Result;
use crate::linux::files::Key;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimerId {
    Alarm(Pid),
    Posix(Pid, i32),
    File(Key),
}

/// The signal of a POSIX timer.
#[derive(Clone, Copy)]
pub(crate) struct Notice {
    pub(crate) signal: i32,
    pub(crate) value: u64,
    pub(crate) thread: Option<Pid>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    pub(crate) due: Option<Micros>,
    /// 0 if it fires once.
    pub(crate) interval: Micros,
}

#[derive(Default)]
pub(crate) struct Timer {
    pub(crate) clock: i32,
    pub(crate) notice: Option<Notice>,
    /// How often it has fired unseen.
    pub(crate) missed: u64,
    setting: Setting,
}

#[derive(Default)]
pub(crate) struct Timers {
    all: BTreeMap<TimerId, Timer>,
    queue: BTreeSet<(Micros, TimerId)>,
}

impl Timers {
    /// It does nothing if there is one.
    pub(crate) fn create(&mut self, id: TimerId, clock: i32, notice: Option<Notice>) {
        self.all.entry(id).or_insert(Timer { clock, notice, ..Timer::default() });
    }

    pub(crate) fn unused_number(&self, pid: Pid) -> i32 {
        (0..)
            .find(|&number| !self.all.contains_key(&TimerId::Posix(pid, number)))
            .expect("there are few")
    }

    pub(crate) fn get(&mut self, id: TimerId) -> Result<&mut Timer> {
        self.all.get_mut(&id).ok_or(Errno::EINVAL.into())
    }

    pub(crate) fn setting(&self, id: TimerId) -> Result<Setting> {
        self.all.get(&id).map(|timer| timer.setting).ok_or(Errno::EINVAL.into())
    }

    /// Returns how it was set.
    pub(crate) fn set(&mut self, id: TimerId, setting: Setting) -> Result<Setting> {
        let old = std::mem::replace(&mut self.get(id)?.setting, setting);
        old.due.map(|due| self.queue.remove(&(due, id)));
        self.queue.extend(setting.due.map(|due| (due, id)));
        Ok(old)
    }

    pub(crate) fn remove(&mut self, id: TimerId) -> Result<()> {
        self.set(id, Setting::default()).map(|_| _ = self.all.remove(&id))
    }

    pub(crate) fn remove_file(&mut self, key: Key) {
        self.remove(TimerId::File(key)).expect("each timerfd has a timer");
    }

    /// An alarm outlasts `execve`, and POSIX timers do not.
    pub(crate) fn forget(&mut self, pid: Pid, alarm_too: bool) {
        let posix = self.all.range(TimerId::Posix(pid, 0)..=TimerId::Posix(pid, i32::MAX));
        let ids: Vec<_> =
            posix.map(|(&id, _)| id).chain(alarm_too.then_some(TimerId::Alarm(pid))).collect();
        ids.into_iter().for_each(|id| _ = self.remove(id));
    }

    pub(crate) fn next(&self) -> Option<Micros> {
        self.queue.first().map(|&(due, _)| due)
    }

    /// A timer that is due, and how often it has fired.
    pub(crate) fn take_due(&mut self, now: Micros) -> Option<(TimerId, u64)> {
        let &(due, id) = self.queue.first().filter(|(due, _)| *due <= now)?;
        let interval = self.all[&id].setting.interval;
        let times = 1 + (now - due).checked_div(interval).unwrap_or(0);
        let due = (interval > 0).then(|| due + times * interval);
        self.set(id, Setting { due, interval }).ok().map(|_| (id, times))
    }
}
