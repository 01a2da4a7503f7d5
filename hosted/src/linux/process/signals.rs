//! A thread's signals, as Linux has them.

use std::fs;

use libc::{
    SIGABRT, SIGBUS, SIGCHLD, SIGCONT, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGURG, SIGWINCH,
};
use nix::unistd::Pid;

pub(crate) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// By default these do nothing. Linux queues them all the same, for a thread that is traced.
const HARMLESS: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
const CRASHES: [i32; 7] = [SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP];

pub(crate) struct Signals {
    /// Pending for this thread alone.
    pub(crate) own: u64,
    /// Pending for any thread of its process.
    pub(crate) shared: u64,
    pub(crate) blocked: u64,
    ignored: u64,
    caught: u64,
    /// Whether it is where the supervisor left it.
    pub(crate) is_held: bool,
}

impl Signals {
    /// None if the thread is gone.
    pub(crate) fn read(tid: Pid) -> Option<Self> {
        let status = fs::read(format!("/proc/{tid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let set = |name| u64::from_str_radix(field(name)?, 16).ok();
        Some(Self {
            own: set("SigPnd:")?,
            shared: set("ShdPnd:")?,
            blocked: set("SigBlk:")?,
            ignored: set("SigIgn:")?,
            caught: set("SigCgt:")?,
            is_held: field("State:")?.starts_with('t'),
        })
    }

    pub(crate) fn pending(&self) -> u64 {
        self.own | self.shared
    }

    /// Whether one would interrupt a call. Some calls wait with a mask of their own.
    pub(crate) fn interrupts(&self, mask: Option<u64>) -> bool {
        let acted_on = !self.ignored & (self.caught | !HARMLESS);
        self.pending() & !mask.unwrap_or(self.blocked) & acted_on != 0
    }

    /// Whether this signal, which is being delivered, ends the process as a bug does.
    pub(crate) fn crashes_on(&self, signal: i32) -> bool {
        CRASHES.contains(&signal) && (self.caught | self.ignored) & bit(signal) == 0
    }
}
