//! Forking, starting a program, ending, and waiting for a child.

use rand::Rng;
use syscalls::Sysno;

use super::call::{Call, Reply, checked, not_simulated};
use super::ssh;
use crate::linux::error::{Restart, Result, Stop};
use crate::linux::process::{Effort, Memory, On, Processor, Ran, Thread, Tracee, Wait};
use crate::linux::sys::Plain;

/// A child with any of these would escape the supervisor, or its host.
const ESCAPES: i32 =
    libc::CLONE_UNTRACED | libc::CLONE_NEWPID | libc::CLONE_NEWUSER | libc::CLONE_NEWNET;

pub(super) fn fork(call: &mut Call, number: Sysno) -> Result<Reply> {
    let flags = match number {
        Sysno::clone => call.args[0] as i32,
        Sysno::vfork => libc::CLONE_VFORK,
        _ => 0,
    };
    if flags & ESCAPES != 0 {
        return Err(not_simulated("a clone into new namespaces"));
    }
    call.effort = Effort::Progress;
    let (pid, now) = (call.pid(), call.now());
    let Call { system, thread, args, .. } = call;
    if !thread.call.as_ref().is_some_and(|pending| pending.has_waited) {
        let tid = match thread.tracee.start(number, *args, pid, &mut system.reaper)? {
            Ran::Forked(tid) => tid,
            Ran::Returned(result) => return checked(result).map(Reply::Return),
            Ran::Replaced => unreachable!("a fork starts no program"),
        };
        let is_a_thread = flags & libc::CLONE_THREAD != 0;
        let mut child = Thread::new(
            Tracee::adopt(tid, &mut system.reaper)?,
            if is_a_thread { pid } else { tid },
        );
        child.cores.clone_from(&thread.cores);
        if is_a_thread {
            system.processes[pid].threads.insert(tid);
        } else {
            system.processes.fork(pid, tid, now)?;
        }
        system.threads.put_back(child, now);
        if flags & libc::CLONE_VFORK != 0 {
            return Ok(Reply::Wait(Wait { on: On::Vfork(tid), until: None }));
        }
    }
    thread.tracee.finish(&mut system.reaper).map(Reply::Return)
}

pub(super) fn execute(call: &mut Call, number: Sysno) -> Result<Reply> {
    let first = usize::from(number == Sysno::execveat);
    let (path, command) =
        (call.memory.string(call.args[first])?, call.memory.strings(call.args[first + 1])?);
    let (pid, old_tid, now) = (call.pid(), call.tid(), call.now());
    let Call { system, thread, args, .. } = call;
    if let Ran::Returned(result) = thread.tracee.start(number, *args, pid, &mut system.reaper)? {
        return checked(result).map(Reply::Return);
    }
    // The other threads are gone, and this one has become the main one.
    for tid in std::mem::replace(&mut system.processes[pid].threads, [pid].into()) {
        if tid != pid && tid != old_tid {
            system.reaper.death_of(tid)?;
        }
        system.forget_thread(tid);
    }
    system.processes[pid].has_executed = true;
    let record = system.processes[pid].record;
    system.processes.records[record].command = command;
    system.timers.forget(pid, false);
    system.threads.wake_all(now, |on| matches!(on, On::Vfork(child) if *child == pid));
    if !thread.tracee.is_64_bit() {
        return Err(not_simulated("a 32-bit program"));
    }
    let mut random = [0; 16];
    system.random.fill_bytes(&mut random);
    hide_real_things(Memory(pid), thread.tracee.stack_pointer(), random)?;
    if !Processor::trap_cpuid(&mut thread.tracee, &mut system.reaper)? {
        let risk = "this processor cannot hide `rdrand` or a core's number, so a program that uses \
            them will not repeat";
        system.journal.deny(risk.to_owned());
    }
    if path.rsplit('/').next() == Some("ssh") {
        ssh::take_over(&thread.tracee)?;
    }
    call.effort = Effort::Progress;
    Ok(Reply::Answered)
}

/// On a new program's stack are its arguments, its environment, and then pairs from Linux. One leads
/// to code that reads the clock without a call, and one to random bytes.
fn hide_real_things(memory: Memory, stack: u64, random: [u8; 16]) -> Result<()> {
    let mut place = stack + 8 * (memory.read::<u64>(stack)? + 2);
    while memory.read::<u64>(place)? != 0 {
        place += 8;
    }
    for place in (place + 8..).step_by(16) {
        match memory.read::<[u64; 2]>(place)? {
            [libc::AT_NULL, _] => break,
            [libc::AT_SYSINFO_EHDR, _] => memory.write(place, libc::AT_IGNORE)?,
            [libc::AT_RANDOM, address] => memory.write(address, random)?,
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn exit(call: &mut Call, number: Sysno) -> Result<Reply> {
    let (pid, tid) = (call.pid(), call.tid());
    let Call { system, thread, .. } = call;
    thread.tracee.let_exit()?;
    if number == Sysno::exit_group || system.processes[pid].threads.len() == 1 {
        system.end_process(pid)?;
        return Err(Stop::Gone);
    } else if tid == pid {
        thread.tracee.await_zombie();
    } else {
        system.reaper.death_of(tid)?;
    }
    system.record([pid, tid], "exit", None, None);
    system.processes[pid].threads.remove(&tid);
    system.forget_thread(tid);
    system.signalled.extend(system.processes.relatives(pid));
    system.after_a_death(pid);
    Err(Stop::Gone)
}

pub(super) fn wait(call: &mut Call, number: Sysno) -> Result<Reply> {
    /// Where a `siginfo_t` has the child's id.
    const CHILD: u64 = 16;
    let (flags_at, usage_at) = if number == Sysno::wait4 { (2, 3) } else { (3, 4) };
    let mut args = call.args;
    args[flags_at] |= libc::WNOHANG as u64;
    let usage = std::mem::take(&mut args[usage_at]);
    if number == Sysno::waitid && args[2] == 0 {
        args[2] = call.scratch();
    }
    let result = call.run_with(args)?;
    let child =
        if number == Sysno::wait4 { result as i32 } else { call.memory.read(args[2] + CHILD)? };
    if child != 0 {
        call.effort = Effort::Progress;
        call.memory.write_optional(usage, libc::rusage::zeroed())?;
    } else if call.args[flags_at] as i32 & libc::WNOHANG == 0 {
        return call.wait(On::Child, None, Restart::IfAsked);
    } else {
        call.effort = Effort::Poll;
    }
    Ok(Reply::Return(result))
}
