//! The live processes, and the account of all that there have been.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use wireup_protocol::job::hosted::Process as Record;

use crate::linux::Micros;
use crate::linux::error::{OrStop, Result};
use crate::linux::sys;

/// A process that the supervisor itself starts.
pub(crate) struct Origin {
    pub(crate) host: usize,
    /// The listed program that it is, or comes of.
    pub(crate) program: usize,
    /// The `ssh` that asks for it.
    pub(crate) client: Option<Pid>,
}

pub(crate) struct Process {
    pub(crate) host: usize,
    /// The listed program that it is, or comes of.
    pub(crate) program: usize,
    /// Its place in [`Processes::records`].
    pub(crate) record: usize,
    pub(crate) threads: BTreeSet<Pid>,
    /// Whether it has yet run a program, and is no longer a copy of its parent.
    pub(crate) has_executed: bool,
    /// By a signal.
    pub(crate) is_stopped: bool,
    /// Its processor time.
    pub(crate) busy: Micros,
    /// For an `ssh`, the host and the record of the process that it has started.
    pub(crate) session: Option<(usize, usize)>,
    is_listed: bool,
    /// The process that forked it.
    parent: Option<Pid>,
    handle: OwnedFd,
}

impl Process {
    /// The listed program that it is itself.
    pub(crate) fn listed(&self) -> Option<usize> {
        self.is_listed.then_some(self.program)
    }
}

#[derive(Default)]
pub(crate) struct Processes {
    live: BTreeMap<Pid, Process>,
    pub(crate) records: Vec<Record>,
}

impl Processes {
    pub(crate) fn start(
        &mut self,
        pid: Pid,
        origin: &Origin,
        host: &str,
        command: &[String],
        now: Micros,
    ) -> Result<()> {
        let mut record = Record::default();
        record.host = host.to_owned();
        record.pid = pid.as_raw();
        record.parent = origin.client.map(Pid::as_raw);
        record.command = command.to_vec();
        record.started_at_ns = now * 1000;
        let process = Process {
            host: origin.host,
            program: origin.program,
            record: self.records.len(),
            threads: [pid].into(),
            has_executed: false,
            is_stopped: false,
            busy: 0,
            session: None,
            is_listed: origin.client.is_none(),
            parent: None,
            handle: sys::pidfd_open(pid, false).or_stop("open a process")?,
        };
        self.records.push(record);
        self.live.insert(pid, process);
        Ok(())
    }

    pub(crate) fn fork(&mut self, parent: Pid, child: Pid, now: Micros) -> Result<()> {
        let origin =
            Origin { host: self[parent].host, program: self[parent].program, client: Some(parent) };
        let Record { host, command, .. } = self.record(parent).clone();
        self.start(child, &origin, &host, &command, now)?;
        self[child].parent = Some(parent);
        Ok(())
    }

    /// Takes a raw status. Returns the listed program that it was, and the status as a shell gives it.
    pub(crate) fn end(&mut self, pid: Pid, status: i32, now: Micros) -> (Option<usize>, i32) {
        let process = self.live.remove(&pid).expect("a process ends once");
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        let status = signal.map_or(libc::WEXITSTATUS(status), |signal| 128 + signal);
        let name =
            |signal| Signal::try_from(signal).map_or(format!("SIG{signal}"), |it| it.to_string());
        let record = &mut self.records[process.record];
        record.ended_at_ns = Some(now * 1000);
        record.status = Some(status);
        record.signal = signal.map(name);
        (process.listed(), status)
    }

    pub(crate) fn record(&self, pid: Pid) -> &Record {
        &self.records[self[pid].record]
    }

    pub(crate) fn is_alive(&self, pid: Pid) -> bool {
        self.live.contains_key(&pid)
    }

    pub(crate) fn all(&self) -> Vec<Pid> {
        self.live.keys().copied().collect()
    }

    /// The process of a thread.
    pub(crate) fn of_thread(&self, tid: Pid) -> Option<Pid> {
        let owner =
            || self.live.iter().find(|(_, it)| it.threads.contains(&tid)).map(|(&pid, _)| pid);
        self.is_alive(tid).then_some(tid).or_else(owner)
    }

    /// All of a host's, or those of one name.
    pub(crate) fn on_host(&self, host: usize, name: Option<&str>) -> Vec<Pid> {
        let is_meant = |&pid: &Pid| {
            self[pid].host == host && name.is_none_or(|it| self.record(pid).name() == it)
        };
        self.live.keys().copied().filter(is_meant).collect()
    }

    /// Those that Linux may signal when a process ends: its parent and its children. An orphan may
    /// have been adopted by any process of its host.
    pub(crate) fn relatives(&self, pid: Pid) -> Vec<Pid> {
        let own = &self[pid];
        let is_orphan = own.parent.is_some_and(|parent| !self.is_alive(parent));
        let related = self.live.iter().filter(|&(&other, it)| {
            own.parent == Some(other)
                || it.parent == Some(pid)
                || (is_orphan && it.host == own.host)
        });
        related.map(|(&other, _)| other).collect()
    }

    /// A descriptor of ours for one of a thread's.
    pub(crate) fn borrow_file(&self, pid: Pid, tid: Pid, fd: i32) -> Result<OwnedFd> {
        let process = &self[pid];
        let file = if process.threads.contains(&pid) {
            sys::pidfd_getfd(process.handle.as_fd(), fd)
        } else {
            let doing = "follow a process whose main thread has ended, before Linux 6.9";
            sys::pidfd_getfd(sys::pidfd_open(tid, true).or_stop(doing)?.as_fd(), fd)
        };
        match file {
            Err(Errno::EBADF) => Err(Errno::EBADF.into()),
            other => other.or_stop("borrow a descriptor"),
        }
    }
}

impl Index<Pid> for Processes {
    type Output = Process;

    fn index(&self, pid: Pid) -> &Process {
        &self.live[&pid]
    }
}

impl IndexMut<Pid> for Processes {
    fn index_mut(&mut self, pid: Pid) -> &mut Process {
        self.live.get_mut(&pid).expect("the process is alive")
    }
}
