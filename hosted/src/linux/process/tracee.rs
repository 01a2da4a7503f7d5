//! One thread under `ptrace`. It is stopped, except while one of these methods runs it.

use std::fs;

use libc::{PTRACE_CONT, PTRACE_SYSCALL, user_regs_struct as Registers};
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::memory::Memory;
use super::reaper::Reaper;
use super::spin::{self, Footprint, Probe};
use crate::linux::error::{Restart, Result, Stop};
use crate::linux::sys;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const NO_CALL: u64 = u64::MAX;
const IN_OR_OUT_OF_A_CALL: i32 = libc::SIGTRAP | 0x80;
/// A thread is first examined for a spin after this many ticks, and then ever more rarely.
const FIRST_PROBE: u32 = 2;

/// Why a thread has stopped.
pub(crate) enum Event {
    Call,
    /// It is about to get this, and does only if that is [passed on](Tracee::pass_on).
    Signal(i32),
    /// Its process has been stopped by a signal.
    Stopped,
    /// It is in a loop that only a change to this memory can end.
    Spinning(Footprint),
    /// It has not stopped: it sleeps in Linux until the other end is opened, and stops then.
    OpeningFifo,
}

/// How far a call has got in Linux.
pub(crate) enum Ran {
    Returned(i64),
    /// The call has yet to [finish](Tracee::finish).
    Forked(Pid),
    Replaced,
}

pub(crate) struct Tracee {
    pub(crate) tid: Pid,
    /// As they were when it made its call.
    registers: Registers,
    /// Whether Linux has already run a call since then.
    is_past_call: bool,
    signal: i32,
}

pub(super) fn traced<T>(result: nix::Result<T>) -> Result<T> {
    result.map_err(|errno| match errno {
        Errno::ESRCH => Stop::Gone,
        other => Stop::Fatal(format!("cannot trace a thread: {other}")),
    })
}

/// The letter that `ps` shows for a thread.
pub(super) fn state(tid: Pid) -> Option<u8> {
    let line = fs::read(format!("/proc/{tid}/stat")).ok()?;
    line.get(line.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

impl Tracee {
    /// Waits for a new thread's first stop.
    pub(crate) fn adopt(tid: Pid, reaper: &mut Reaper) -> Result<Self> {
        reaper.stop_of(tid)?;
        Ok(Self { tid, registers: traced(ptrace::getregs(tid))?, is_past_call: false, signal: 0 })
    }

    pub(crate) fn number(&self) -> u64 {
        self.registers.orig_rax
    }

    pub(crate) fn arguments(&self) -> [u64; 6] {
        let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = self.registers;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.registers.rsp
    }

    pub(crate) fn is_64_bit(&self) -> bool {
        self.registers.cs == 0x33
    }

    /// Runs the thread's own code.
    pub(crate) fn run(&mut self, reaper: &mut Reaper) -> Result<Event> {
        let tid = self.tid;
        traced(sys::resume(PTRACE_CONT, tid, std::mem::take(&mut self.signal)))?;
        let (mut ticks, mut next_probe, mut was_interrupted) = (0, FIRST_PROBE, false);
        loop {
            let Some(mut status) = reaper.stop_or_tick(tid)? else {
                ticks += 1;
                reaper.must_be_patient(ticks, "ran without a call at which others could run")?;
                if ticks == next_probe {
                    next_probe += ticks.min(256);
                    // If it has just died, the wait says so.
                    was_interrupted = ptrace::interrupt(tid).is_ok();
                }
                continue;
            };
            // A real timer only asks the question, and nothing that the thread can see depends on when.
            if std::mem::take(&mut was_interrupted) {
                match self.examine(status, ticks, reaper)? {
                    Probe::Spinning(memory) => return Ok(Event::Spinning(memory)),
                    Probe::Asleep => return Ok(Event::OpeningFifo),
                    Probe::Stopped(other) => status = other,
                    Probe::Busy => {
                        traced(sys::resume(PTRACE_CONT, tid, 0))?;
                        continue;
                    }
                }
            }
            match (status >> 16, libc::WSTOPSIG(status)) {
                (0, signal) => return Ok(Event::Signal(signal)),
                (libc::PTRACE_EVENT_SECCOMP, _) => {
                    self.registers = traced(ptrace::getregs(tid))?;
                    self.is_past_call = false;
                    return Ok(Event::Call);
                }
                (_, libc::SIGTRAP) => traced(sys::resume(PTRACE_CONT, tid, 0))?,
                _ => return Ok(Event::Stopped),
            }
        }
    }

    /// Real processor time is taken out of what a parent is told.
    pub(crate) fn pass_on(&mut self, signal: i32) -> Result<()> {
        self.signal = signal;
        if signal == libc::SIGCHLD {
            traced(sys::edit_signal_info(self.tid, |info| info[8..12].fill(0)))?;
        }
        Ok(())
    }

    /// Ends the thread's call with this result, whether or not Linux has run anything for it.
    pub(crate) fn answer(&mut self, result: i64) -> Result<()> {
        let orig_rax = if self.is_past_call { self.registers.orig_rax } else { NO_CALL };
        traced(ptrace::setregs(
            self.tid,
            Registers { rax: result as u64, orig_rax, ..self.registers },
        ))
    }

    /// Ends it as a signal does. One must be pending, and Linux then picks between `EINTR` and a restart.
    pub(crate) fn interrupt(&mut self, restart: Restart, reaper: &mut Reaper) -> Result<()> {
        if !self.is_past_call {
            self.call(Sysno::getpid, [0; 6], reaper)?;
        }
        self.answer(-(restart as i64))
    }

    /// Has Linux run any call in the thread, which is in a call of its own. It must not block.
    pub(crate) fn call(
        &mut self,
        number: Sysno,
        arguments: [u64; 6],
        reaper: &mut Reaper,
    ) -> Result<i64> {
        match self.start(number, arguments, self.tid, reaper)? {
            Ran::Returned(result) => Ok(result),
            Ran::Forked(_) | Ran::Replaced => {
                unreachable!("those calls have handlers of their own")
            }
        }
    }

    /// As [`Tracee::call`], for a fork or an `execve`. After the latter the thread's id is `pid`.
    pub(crate) fn start(
        &mut self,
        number: Sysno,
        arguments: [u64; 6],
        pid: Pid,
        reaper: &mut Reaper,
    ) -> Result<Ran> {
        if self.is_past_call {
            self.call_again(reaper)?;
        }
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let orig_rax = number.id() as u64;
        if (orig_rax, arguments) != (self.number(), self.arguments()) {
            traced(ptrace::setregs(
                self.tid,
                Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, ..self.registers },
            ))?;
        }
        self.is_past_call = true;
        traced(sys::resume(PTRACE_SYSCALL, self.tid, 0))?;
        let stop = if pid == self.tid {
            reaper.stop_of(pid)
        } else {
            reaper.first_stop_of(&[self.tid, pid])
        };
        match stop? >> 16 {
            0 => self.result().map(Ran::Returned),
            libc::PTRACE_EVENT_EXEC => {
                self.tid = pid;
                self.finish(reaper)?;
                self.registers = traced(ptrace::getregs(pid))?;
                Ok(Ran::Replaced)
            }
            _ => Ok(Ran::Forked(Pid::from_raw(traced(ptrace::getevent(self.tid))? as i32))),
        }
    }

    /// Lets a call that has forked return.
    pub(crate) fn finish(&mut self, reaper: &mut Reaper) -> Result<i64> {
        traced(sys::resume(PTRACE_SYSCALL, self.tid, 0))?;
        reaper.stop_of(self.tid)?;
        self.result()
    }

    /// Lets Linux run a call from which the thread does not come back.
    pub(crate) fn let_exit(&mut self) -> Result<()> {
        traced(sys::resume(PTRACE_CONT, self.tid, 0))
    }

    /// Linux reports the end of a main thread only with that of its process.
    pub(crate) fn await_zombie(&self) {
        while state(self.tid).is_some_and(|state| state != b'Z') {
            std::thread::yield_now();
        }
    }

    /// Runs a call in a program that has yet to run its first instruction. The filter must stop it.
    pub(crate) fn call_before_start(
        &mut self,
        number: Sysno,
        [rdi, rsi]: [u64; 2],
        reaper: &mut Reaper,
    ) -> Result<i64> {
        let fresh = self.registers;
        let first_word = self.patch(u16::from_le_bytes(SYSCALL).into(), 0)?;
        self.registers =
            Registers { rip: fresh.rip + 2, orig_rax: number.id() as u64, rdi, rsi, ..fresh };
        let result = self.call(number, self.arguments(), reaper)?;
        self.registers = fresh;
        self.patch(first_word, 0)?;
        self.answer(0).map(|()| result)
    }

    /// Replaces a word of the code that the thread is about to run, and returns the old one.
    pub(crate) fn patch(&self, word: u64, index: u64) -> Result<u64> {
        let address = (self.registers.rip + 8 * index) as ptrace::AddressType;
        let old = traced(ptrace::read(self.tid, address))?;
        traced(ptrace::write(self.tid, address, word as i64)).map(|()| old as u64)
    }

    /// For one that was [`Event::OpeningFifo`]: whether it has come out, and has stopped.
    pub(super) fn has_opened_fifo(&self, reaper: &mut Reaper) -> Result<bool> {
        let has_woken = state(self.tid) != Some(b'S');
        if has_woken { reaper.stop_of(self.tid).map(|_| true) } else { Ok(false) }
    }

    fn result(&self) -> Result<i64> {
        traced(ptrace::read_user(self.tid, (8 * libc::RAX as usize) as ptrace::AddressType))
    }

    /// Goes back to the start of the call. Signals are held meanwhile, or a handler would run inside it.
    fn call_again(&mut self, reaper: &mut Reaper) -> Result<()> {
        let blocked = traced(sys::swap_blocked(self.tid, |_| u64::MAX))?;
        self.back_up(self.registers)?;
        let mut was_stopped = false;
        loop {
            traced(sys::resume(PTRACE_CONT, self.tid, 0))?;
            match reaper.stop_of(self.tid)? >> 16 {
                libc::PTRACE_EVENT_SECCOMP => break,
                0 => was_stopped = true,
                _ => {}
            }
        }
        // SIGSTOP cannot be held, so it is sent again.
        if was_stopped {
            traced(sys::send_signal(self.tid, None, libc::SIGSTOP))?;
        }
        traced(sys::swap_blocked(self.tid, |_| blocked)).map(drop)
    }

    fn back_up(&self, at_call: Registers) -> Result<()> {
        let rip = at_call.rip - SYSCALL.len() as u64;
        traced(ptrace::setregs(
            self.tid,
            Registers { rip, rax: at_call.orig_rax, orig_rax: NO_CALL, ..at_call },
        ))
    }

    /// Looks at a thread that has stopped after an interrupt, which may or may not be why.
    fn examine(&mut self, status: i32, ticks: u32, reaper: &mut Reaper) -> Result<Probe> {
        let registers = traced(ptrace::getregs(self.tid))?;
        match (status >> 16, libc::WSTOPSIG(status)) {
            // The interrupt may still be pending, and would then cut the call short.
            (libc::PTRACE_EVENT_SECCOMP, _) => self.back_up(registers).map(|()| Probe::Busy),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) if registers.orig_rax as i64 >= 0 => {
                let was_asleep = registers.rax as i64 == -(Restart::IfAsked as i64);
                if was_asleep && self.opens_fifo(&registers) {
                    self.open_again(reaper)
                } else {
                    Ok(Probe::Busy)
                }
            }
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => spin::probe(self.tid, ticks, reaper),
            _ => Ok(Probe::Stopped(status)),
        }
    }

    /// Stopping at every `open` would cost much, and only that of a FIFO waits for another process.
    fn opens_fifo(&self, registers: &Registers) -> bool {
        use std::os::unix::fs::FileTypeExt;
        let (folder, path) = match Sysno::new(registers.orig_rax as usize) {
            Some(Sysno::open | Sysno::creat) => (libc::AT_FDCWD, registers.rdi),
            Some(Sysno::openat | Sysno::openat2) => (registers.rdi as i32, registers.rsi),
            _ => return false,
        };
        let Ok(path) = Memory(self.tid).string(path) else { return false };
        let start = match folder {
            _ if path.starts_with('/') => "root".to_owned(),
            libc::AT_FDCWD => "cwd".to_owned(),
            fd => format!("fd/{fd}"),
        };
        // A path through /proc/self or /dev/fd means nothing from here, and is mostly a pipe.
        let found = fs::metadata(format!("/proc/{}/{start}/{path}", self.tid));
        found.map_or(true, |found| found.file_type().is_fifo())
    }

    fn open_again(&mut self, reaper: &mut Reaper) -> Result<Probe> {
        traced(sys::resume(PTRACE_SYSCALL, self.tid, 0))?;
        let status = reaper.stop_of(self.tid)?;
        if libc::WSTOPSIG(status) != IN_OR_OUT_OF_A_CALL {
            return Ok(Probe::Stopped(status));
        }
        traced(sys::resume(PTRACE_SYSCALL, self.tid, 0))?;
        loop {
            match state(self.tid) {
                Some(b'S') => return Ok(Probe::Asleep),
                Some(b'R' | b'D') => std::thread::yield_now(),
                _ => return reaper.stop_of(self.tid).map(|_| Probe::Busy),
            }
        }
    }
}
