//! A call that is being answered, and what its handler can do.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use syscalls::Sysno;
use wireup_sim::hosting::{HostView, Readiness};

use crate::linux::Micros;
use crate::linux::error::{OrStop, Restart, Result, Stop};
use crate::linux::files::{Key, Object, Socket};
use crate::linux::host::{Link, links};
use crate::linux::process::{Effort, Memory, On, Pending, Signals, Thread, TimerId, Wait, Watched};
use crate::linux::system::System;

pub(super) enum Reply {
    Return(i64),
    /// Linux is to run the call as it is. It must not be one that a signal can cut short.
    Pass,
    /// The thread's registers are as they should be.
    Answered,
    Wait(Wait),
}

pub(super) struct Call<'c, 'a> {
    pub(super) system: &'c mut System<'a>,
    pub(super) thread: &'c mut Thread,
    pub(super) memory: Memory,
    pub(super) args: [u64; 6],
    pub(super) effort: Effort,
    /// For the trace.
    pub(super) fd: Option<i32>,
}

/// The supervisor's own descriptor for a program's file.
pub(super) struct File {
    pub(super) fd: OwnedFd,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Simulated(Key),
    UnixSocket,
    /// A pipe, an `eventfd` or anything else that may have to be waited for.
    Stream,
    Plain,
    Proc,
    Random,
    Device,
}

pub(super) fn not_simulated(what: &str) -> Stop {
    Stop::Fatal(format!("{what} is not simulated"))
}

pub(super) fn kind_of(system: &System, file: &OwnedFd) -> Result<Kind> {
    let stat = fstat(file).or_stop("look at a file")?;
    let is_random = [8, 9].map(|minor| libc::makedev(1, minor)).contains(&stat.st_rdev);
    Ok(match stat.st_mode & libc::S_IFMT {
        libc::S_IFSOCK => {
            system.placeholders.of_inode(stat.st_ino).map_or(Kind::UnixSocket, Kind::Simulated)
        }
        libc::S_IFREG if stat.st_dev == system.hosts.procfs => Kind::Proc,
        libc::S_IFREG | libc::S_IFDIR => Kind::Plain,
        libc::S_IFCHR if is_random => Kind::Random,
        libc::S_IFCHR => Kind::Device,
        _ => Kind::Stream,
    })
}

impl File {
    pub(super) fn blocks(&self) -> bool {
        fcntl(&self.fd, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
    }

    /// No other thread runs, so none can see the flag.
    pub(super) fn without_blocking<T>(&self, act: impl FnOnce() -> T) -> T {
        let flags = OFlag::from_bits_retain(fcntl(&self.fd, FcntlArg::F_GETFL).unwrap_or(0));
        if flags.contains(OFlag::O_NONBLOCK) {
            return act();
        }
        let _ = fcntl(&self.fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK));
        let result = act();
        let _ = fcntl(&self.fd, FcntlArg::F_SETFL(flags));
        result
    }
}

impl<'c, 'a> Call<'c, 'a> {
    pub(super) fn new(system: &'c mut System<'a>, thread: &'c mut Thread) -> Self {
        let (memory, args) = (Memory(thread.tracee.tid), thread.tracee.arguments());
        Self { system, thread, memory, args, effort: Effort::Look, fd: None }
    }

    pub(super) fn pid(&self) -> Pid {
        self.thread.pid
    }

    pub(super) fn tid(&self) -> Pid {
        self.thread.tracee.tid
    }

    pub(super) fn now(&self) -> Micros {
        self.system.now()
    }

    pub(super) fn pending(&mut self) -> &mut Pending {
        self.thread.call.as_mut().expect("it is in its call")
    }

    /// When a wait of this length, from the start of the call, is over.
    pub(super) fn deadline(&mut self, timeout: Option<Micros>) -> Option<Micros> {
        timeout.map(|timeout| self.pending().began + timeout)
    }

    pub(super) fn host(&self) -> usize {
        self.system.processes[self.pid()].host
    }

    pub(super) fn view(&self) -> HostView<'a> {
        self.system.cluster.host(self.host())
    }

    pub(super) fn links(&self) -> Vec<Link<'a>> {
        links(self.view(), self.host())
    }

    /// Memory of the thread's that it is not using, below the red zone of its stack.
    pub(super) fn scratch(&self) -> u64 {
        (self.thread.tracee.stack_pointer() - 128 - 160) & !15
    }

    /// Has Linux run the call as it is, and passes the result on.
    pub(super) fn run(&mut self) -> Result<Reply> {
        self.run_with(self.args).map(Reply::Return)
    }

    /// The same call with other arguments.
    pub(super) fn run_with(&mut self, args: [u64; 6]) -> Result<i64> {
        let number = Sysno::new(self.thread.tracee.number() as usize).expect("it has a handler");
        self.run_other(number, args)
    }

    pub(super) fn run_other(&mut self, number: Sysno, args: [u64; 6]) -> Result<i64> {
        checked(self.thread.tracee.call(number, args, &mut self.system.reaper)?)
    }

    /// Parks the thread, unless a signal interrupts its call.
    pub(super) fn wait(
        &mut self,
        on: On,
        until: Option<Micros>,
        restart: Restart,
    ) -> Result<Reply> {
        let mask = self.pending().mask;
        let may_be_signalled = self.thread.is_signalled || mask.is_some();
        if !(may_be_signalled && Signals::read(self.tid()).is_some_and(|it| it.interrupts(mask))) {
            self.thread.is_signalled = false;
            return Ok(Reply::Wait(Wait { on, until }));
        }
        self.thread.is_signalled = true;
        let Some(mask) = mask else { return Err(Stop::Interrupted(restart)) };
        // Only Linux can deliver a signal under one mask and then put another back.
        self.memory.write(self.scratch(), mask)?;
        self.run_other(Sysno::rt_sigsuspend, [self.scratch(), 8, 0, 0, 0, 0]).map(Reply::Return)
    }

    pub(super) fn wait_for(
        &mut self,
        file: File,
        events: i16,
        until: Option<Micros>,
    ) -> Result<Reply> {
        self.pending().held = self.fd.zip(Some(file.fd.try_clone().or_stop("hold a file")?));
        let restart = if until.is_some() { Restart::Unhandled } else { Restart::IfAsked };
        self.wait(On::Files(vec![Watched { file: file.fd, events }]), until, restart)
    }

    pub(super) fn borrow(&self, fd: u64) -> Result<OwnedFd> {
        self.system.processes.borrow_file(self.pid(), self.tid(), fd as i32)
    }

    pub(super) fn file(&mut self, fd: u64) -> Result<File> {
        self.fd = Some(fd as i32);
        let held = self.pending().held.take_if(|(number, _)| *number == fd as i32);
        let fd = held.map_or_else(|| self.borrow(fd), |(_, file)| Ok(file))?;
        Ok(File { kind: kind_of(self.system, &fd)?, fd })
    }

    pub(super) fn object(&mut self, file: &File) -> Option<&mut Object> {
        let Kind::Simulated(key) = file.kind else { return None };
        Some(&mut self.system.placeholders[key])
    }

    pub(super) fn socket(&mut self, file: &File) -> Option<&mut Socket> {
        if let Object::Socket(socket) = self.object(file)? { Some(socket) } else { None }
    }

    /// Gives the thread a new descriptor, for the object that `make` returns.
    pub(super) fn open(
        &mut self,
        flags: u64,
        make: impl FnOnce(&mut Self) -> Object,
    ) -> Result<(i64, File)> {
        let kind = libc::SOCK_STREAM as u64 | flags & (libc::O_NONBLOCK | libc::O_CLOEXEC) as u64;
        let number = self.run_other(Sysno::socket, [libc::AF_UNIX as u64, kind, 0, 0, 0, 0])?;
        let fd = self.borrow(number as u64)?;
        let object = make(self);
        let key = self.system.placeholders.add(fd.as_fd(), object)?;
        if matches!(self.system.placeholders[key], Object::Timer) {
            self.system.timers.create(TimerId::File(key), self.args[0] as i32, None);
        }
        let file = File { fd, kind: Kind::Simulated(key) };
        self.refresh(&file);
        Ok((number, file))
    }

    /// After a call that may have changed what a simulated file is ready for.
    pub(super) fn refresh(&mut self, file: &File) {
        if let Kind::Simulated(key) = file.kind {
            let readiness = readiness(self.system, key);
            self.system.placeholders.show(key, readiness, false, Some(file.fd.as_fd()));
        }
    }

    /// For what is accepted, and would do something on Linux.
    pub(super) fn ignore(&mut self, what: &str) {
        let name = self.system.name(self.pid());
        self.system.journal.deny(format!("{name} set {what}, which has no effect here"));
    }

    /// Fails the call, and tells the user of it.
    pub(super) fn deny(&mut self, what: &str, errno: Errno) -> Stop {
        let name = self.system.name(self.pid());
        self.system
            .journal
            .deny(format!("{name} was denied {what}, which is not simulated ({errno:?})"));
        errno.into()
    }
}

/// Codes for a restart are passed on as they are, for Linux to act on.
pub(super) fn checked(result: i64) -> Result<i64> {
    if (-511..0).contains(&result) {
        Err(Errno::from_raw(-result as i32).into())
    } else {
        Ok(result)
    }
}

pub(super) fn readiness(system: &mut System, key: Key) -> Readiness {
    let (read, write) = match system.placeholders[key] {
        Object::Socket(ref socket) => return system.cluster.sockets().readiness(socket.id),
        Object::Netlink(ref netlink) => (!netlink.answers.is_empty(), true),
        Object::Timer => {
            (system.timers.get(TimerId::File(key)).is_ok_and(|it| it.missed > 0), false)
        }
        Object::Signals { pid, mask } => {
            (Signals::read(pid).is_some_and(|it| it.pending() & mask != 0), false)
        }
    };
    Readiness { read, write, ..Readiness::default() }
}
