//! What a program asks about its machine: chance, memory and cores.

use nix::errno::Errno;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::call::{Call, Reply};
use super::transfer;
use crate::linux::error::Result;
use crate::linux::host::{MEMORY, UPTIME, cores};
use crate::linux::process::{Buffers, Effort, Thread};
use crate::linux::sys::Plain;

pub(super) fn random(call: &mut Call) -> Result<Reply> {
    transfer::fill(call, &Buffers::new(call.memory, vec![(call.args[0], call.args[1] as usize)]))
}

pub(super) fn info(call: &mut Call) -> Result<Reply> {
    let mut info = libc::sysinfo::zeroed();
    info.uptime = ((UPTIME + call.now()) / 1_000_000) as i64;
    (info.totalram, info.freeram, info.mem_unit, info.procs) = (MEMORY, MEMORY, 1, 1);
    call.memory.write(call.args[0], info).map(|()| Reply::Return(0))
}

/// Linux would count real processor time.
pub(super) fn limit_time(call: &mut Call, number: Sysno) -> Result<Reply> {
    let limits = call.args[if number == Sysno::setrlimit { 1 } else { 2 }];
    if call.memory.read_optional::<u64>(limits)?.is_some_and(|soft| soft != libc::RLIM_INFINITY) {
        return Err(call.deny("a limit on processor time", Errno::EPERM));
    }
    Ok(Reply::Pass)
}

pub(super) fn shared_memory(call: &mut Call) -> Result<Reply> {
    let reply = call.run()?;
    if call.args[1] as i32 & 0xff == libc::IPC_STAT {
        call.memory.edit(call.args[2], |it: &mut libc::shmid_ds| {
            (it.shm_atime, it.shm_dtime, it.shm_ctime) = (0, 0, 0);
        })?;
    }
    Ok(reply)
}

/// Only the seed decides who runs. A thread is told what it has asked for, or what is usual.
pub(super) fn scheduling(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [first, second, third, ..] = call.args;
    let count = cores(call.view()) as usize;
    let len = count.div_ceil(64) * 8;
    let all: Vec<u8> =
        (0..len).map(|byte| ((1u16 << count.saturating_sub(8 * byte).min(8)) - 1) as u8).collect();
    let memory = call.memory;
    match number {
        Sysno::sched_yield => call.effort = Effort::Poll,
        Sysno::getcpu => {
            let mask = call.thread.cores.as_ref().unwrap_or(&all);
            let core = (0..count).find(|core| mask[core / 8] >> (core % 8) & 1 != 0).unwrap_or(0);
            memory.write_optional(first, core as u32)?;
            memory.write_optional(second, 0u32)?;
        }
        Sysno::sched_getaffinity if (second as u32 as usize) < len => {
            return Err(Errno::EINVAL.into());
        }
        Sysno::sched_getaffinity => {
            memory.write_many(third, thread(call, first)?.cores.as_ref().unwrap_or(&all))?;
            return Ok(Reply::Return(len as i64));
        }
        Sysno::sched_setaffinity => {
            let mut mask = memory.read_many::<u8>(third, len.min(second as u32 as usize))?;
            mask.resize(len, 0);
            mask.iter_mut().zip(all).for_each(|(asked, present)| *asked &= present);
            if mask.iter().all(|&byte| byte == 0) {
                return Err(Errno::EINVAL.into());
            }
            thread(call, first)?.cores = Some(mask);
        }
        // Linux returns 20 less the niceness.
        Sysno::getpriority => return Ok(Reply::Return(20)),
        Sysno::sched_getparam => memory.write(second, 0i32)?,
        _ => {}
    }
    Ok(Reply::Return(0))
}

fn thread<'t>(call: &'t mut Call, tid: u64) -> Result<&'t mut Thread> {
    let tid = Pid::from_raw(tid as i32);
    if tid.as_raw() == 0 || tid == call.tid() {
        return Ok(call.thread);
    }
    call.system.threads.get_mut(tid).ok_or(Errno::ESRCH.into())
}
