//! `futex`.

use libc::{
    FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
};
use nix::errno::Errno;

use super::call::{Call, Reply, not_simulated};
use super::clock::Unit;
use crate::linux::error::{Restart, Result};
use crate::linux::host::{EPOCH, UPTIME};
use crate::linux::process::{Effort, FutexKey, On};

pub(super) fn futex(call: &mut Call) -> Result<Reply> {
    let [address, flags, value, fourth, other, last] = call.args;
    if address % 4 != 0 {
        return Err(Errno::EINVAL.into());
    }
    let woken = match flags as i32 & libc::FUTEX_CMD_MASK {
        FUTEX_WAIT => {
            let until = Unit::Nanoseconds.read(call, fourth)?;
            let until = call.deadline(until);
            return wait(call, until, u32::MAX);
        }
        FUTEX_WAIT_BITSET => {
            let start = if flags as i32 & libc::FUTEX_CLOCK_REALTIME != 0 { EPOCH } else { UPTIME };
            let until =
                Unit::Nanoseconds.read(call, fourth)?.map(|time| time.saturating_sub(start));
            return wait(call, until, last as u32);
        }
        // Linux wakes one even when asked for none.
        FUTEX_WAKE => wake(call, u32::MAX, (value as i32).max(1)),
        FUTEX_WAKE_BITSET => wake(call, last as u32, (value as i32).max(1)),
        FUTEX_CMP_REQUEUE if call.memory.read::<u32>(address)? != last as u32 => {
            return Err(Errno::EAGAIN.into());
        }
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            let woken = wake(call, u32::MAX, value as i32);
            let (from, to) = (key(call, address), key(call, other));
            let moved = call.system.futexes.take(&from, u32::MAX, fourth as u32 as usize);
            moved.iter().for_each(|&tid| call.system.futexes.join(tid, to.clone(), u32::MAX, None));
            woken + moved.len()
        }
        operation => {
            return Err(not_simulated(&format!(
                "futex operation {operation}, as of a lock with priority inheritance,"
            )));
        }
    };
    Ok(Reply::Return(woken as i64))
}

fn is_private(call: &Call) -> bool {
    call.args[1] as i32 & libc::FUTEX_PRIVATE_FLAG != 0
}

fn key(call: &Call, address: u64) -> FutexKey {
    FutexKey::of(call.pid(), call.memory, address, is_private(call))
}

fn wait(call: &mut Call, until: Option<u64>, bits: u32) -> Result<Reply> {
    let [address, _, expected, ..] = call.args;
    let tid = call.tid();
    call.system.futexes.leave(tid);
    if call.pending().was_woken {
        call.effort = Effort::Progress;
        return Ok(Reply::Return(0));
    }
    let has_timed_out = until.is_some_and(|until| call.now() >= until);
    if !(has_timed_out && call.pending().has_waited)
        && call.memory.read::<u32>(address)? != expected as u32
    {
        return Err(Errno::EAGAIN.into());
    } else if has_timed_out {
        call.effort = Effort::Nap;
        return Err(Errno::ETIMEDOUT.into());
    }
    let reply = call.wait(
        On::Futex,
        until,
        if until.is_some() { Restart::Unhandled } else { Restart::IfAsked },
    )?;
    let (key, watched) =
        (key(call, address), (!is_private(call)).then_some((address, expected as u32)));
    call.system.futexes.join(tid, key, bits, watched);
    Ok(reply)
}

fn wake(call: &mut Call, bits: u32, most: i32) -> usize {
    let (key, now) = (key(call, call.args[0]), call.now());
    let woken = call.system.futexes.take(&key, bits, most.max(0) as usize);
    for &tid in &woken {
        call.effort = Effort::Progress;
        call.system.threads.wake_from_futex(tid, now);
    }
    woken.len()
}
