//! Signals. They are Linux's own, and stay pending while their thread is stopped. The supervisor
//! picks the thread that takes one, and interrupts its wait.

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};
use syscalls::Sysno;

use super::call::{Call, Reply, readiness};
use super::clock::Unit;
use crate::linux::error::{Restart, Result, Stop};
use crate::linux::files::Object;
use crate::linux::process::{Effort, On, Signals, bit};
use crate::linux::sys::SignalInfo;
use crate::linux::system::System;

/// The size of a `signalfd_siginfo`.
const RECORD: usize = 128;

/// Looks at a process that may have been sent a signal.
pub(crate) fn review(system: &mut System, pid: Pid) -> Result<()> {
    if !system.processes.is_alive(pid) {
        return Ok(());
    }
    let now = system.now();
    let mut is_taken = false;
    // As on Linux, the main thread has the first claim.
    for tid in system.processes[pid].threads.clone() {
        let thread = system.threads.get(tid).expect("no thread is running");
        let on = thread.wait.as_ref().map(|wait| &wait.on);
        let is_alive = |it: &Signals| {
            (it.is_held || matches!(on, Some(On::Fifo))) && it.pending() & bit(libc::SIGKILL) == 0
        };
        let Some(mut signals) = Signals::read(tid).filter(is_alive) else {
            return system.kill(pid);
        };
        if signals.pending() & bit(libc::SIGCONT) != 0 {
            system.processes[pid].is_stopped = false;
        }
        let awaits_any = matches!(on, Some(On::Signal | On::Resume)) && signals.pending() != 0;
        signals.shared = if is_taken { 0 } else { signals.shared };
        if signals.interrupts(thread.call.as_ref().and_then(|pending| pending.mask)) {
            is_taken = true;
            system.threads.wake_for_signal(tid, now);
        }
        if awaits_any {
            system.threads.wake(tid, now);
        }
    }
    if !system.processes[pid].is_stopped {
        let threads = &system.processes[pid].threads;
        let is_held = |tid: &&Pid| {
            system
                .threads
                .get(**tid)
                .and_then(|it| it.wait.as_ref())
                .is_some_and(|it| matches!(it.on, On::Resume))
        };
        for tid in threads.iter().filter(is_held).copied().collect::<Vec<_>>() {
            system.threads.wake(tid, now);
        }
    }
    for key in system.placeholders.signal_files() {
        if matches!(system.placeholders[key], Object::Signals { pid: owner, .. } if owner == pid) {
            let readiness = readiness(system, key);
            system.placeholders.show(key, readiness, true, None);
        }
    }
    Ok(())
}

pub(super) fn send(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [first, second, third, ..] = call.args.map(|argument| argument as i32);
    let signal =
        if matches!(number, Sysno::tgkill | Sysno::rt_tgsigqueueinfo) { third } else { second };
    let processes = &call.system.processes;
    let targets: Vec<Pid> = match (number, first) {
        (Sysno::pidfd_send_signal, _) => processes.all(),
        // Only the caller's own host is meant.
        (Sysno::kill, -1) => processes
            .on_host(call.host(), None)
            .into_iter()
            .filter(|&it| it != call.pid())
            .collect(),
        (Sysno::kill, ..=0) => {
            let group = if first == 0 {
                getpgid(Some(call.pid()))?
            } else {
                Pid::from_raw(first.wrapping_neg())
            };
            processes.all().into_iter().filter(|&pid| getpgid(Some(pid)) == Ok(group)).collect()
        }
        _ => processes.of_thread(Pid::from_raw(first)).into_iter().collect(),
    };
    if signal == 0 {
        call.effort = Effort::Poll;
        return call.run();
    }
    call.effort = Effort::Progress;
    call.system.signalled.extend(&targets);
    if number == Sysno::pidfd_send_signal || targets.is_empty() && first != -1 {
        return call.run();
    } else if signal == libc::SIGKILL {
        // Several that died at once would close their files in any order.
        targets.iter().try_for_each(|&pid| call.system.kill(pid))?;
        return if targets.contains(&call.pid()) { Err(Stop::Gone) } else { Ok(Reply::Return(0)) };
    } else if signal == libc::SIGCONT {
        targets.iter().for_each(|&pid| call.system.processes[pid].is_stopped = false);
    }
    if first != -1 {
        return call.run();
    }
    for pid in targets {
        call.run_with([pid.as_raw() as u64, signal as u64, 0, 0, 0, 0])?;
    }
    Ok(Reply::Return(0))
}

pub(super) fn suspend(call: &mut Call, number: Sysno) -> Result<Reply> {
    if number == Sysno::rt_sigsuspend {
        call.pending().mask = Some(call.memory.read(call.args[0])?);
    }
    call.wait(On::Signal, None, Restart::Unhandled)
}

/// Takes a pending signal of a set, if there is one.
fn take(call: &mut Call, set: u64) -> Result<SignalInfo> {
    let scratch = call.scratch();
    call.memory.write(scratch, [set, 0, 0])?;
    call.run_other(Sysno::rt_sigtimedwait, [scratch, scratch + 24, scratch + 8, 8, 0, 0])?;
    let mut info: SignalInfo = call.memory.read(scratch + 24)?;
    if info[0] == libc::SIGCHLD {
        info[8..12].fill(0);
        call.memory.write(scratch + 24, info)?;
    }
    Ok(info)
}

pub(super) fn wait(call: &mut Call) -> Result<Reply> {
    let [set, place, timeout, ..] = call.args;
    let timeout = Unit::Nanoseconds.read(call, timeout)?;
    let until = call.deadline(timeout);
    match take(call, call.memory.read(set)?) {
        Ok(info) => {
            call.effort = Effort::Progress;
            call.memory.write_optional(place, info).map(|()| Reply::Return(info[0].into()))
        }
        Err(Stop::Errno(Errno::EAGAIN)) if until.is_none_or(|until| call.now() < until) => {
            call.wait(On::Signal, until, Restart::Unhandled)
        }
        Err(stop) => {
            call.effort = if call.pending().has_waited { Effort::Nap } else { Effort::Poll };
            Err(stop)
        }
    }
}

/// A real one would tell the supervisor of its own signals, and not of the program's.
pub(super) fn open_file(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [fd, set, _, flags, ..] = call.args;
    let (pid, set) = (call.pid(), call.memory.read(set)?);
    if fd as i32 == -1 {
        let flags = if number == Sysno::signalfd4 { flags } else { 0 };
        return call
            .open(flags, |_| Object::Signals { pid, mask: set })
            .map(|(fd, _)| Reply::Return(fd));
    }
    let file = call.file(fd)?;
    let Some(Object::Signals { mask, .. }) = call.object(&file) else {
        return Err(Errno::EINVAL.into());
    };
    *mask = set;
    call.refresh(&file);
    Ok(Reply::Return((fd as i32).into()))
}

/// One `signalfd_siginfo`.
pub(super) fn read_file(call: &mut Call, mask: u64, room: usize) -> Result<Vec<u8>> {
    if room < RECORD {
        return Err(Errno::EINVAL.into());
    }
    let [signal, errno, code, _, sender, user, low, high, ..] = take(call, mask)?;
    let mut words = [0; RECORD / 4];
    words[..5].copy_from_slice(&[signal, errno, code, sender, user]);
    if signal == libc::SIGCHLD {
        words[10] = low;
    } else {
        words[11..14].copy_from_slice(&[low, low, high]);
    }
    Ok(words.map(i32::to_le_bytes).concat())
}
