//! Reading the time, and sleeping.

use nix::errno::Errno;
use syscalls::Sysno;

use super::call::{Call, Reply, not_simulated};
use crate::linux::Micros;
use crate::linux::error::{Restart, Result};
use crate::linux::host::{EPOCH, UPTIME};
use crate::linux::process::{Effort, On};
use crate::linux::sys::Plain;

const SECOND: Micros = 1_000_000;
/// Linux lets a sleep run over by this much, to wake several sleepers at once.
const SLACK: Micros = 50;
/// Far past any time limit, and far from overflowing.
const FOR_EVER: Micros = 1 << 60;
const PER_CLOCK_TICK: Micros = 10_000;

/// What the second number of a pair counts: a `timespec`'s or a `timeval`'s.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Nanoseconds = 1000,
    Microseconds = 1,
}

impl Unit {
    /// Rounded up, so that no wait is short.
    pub(super) fn micros(self, [seconds, part]: [i64; 2]) -> Result<Micros> {
        if seconds < 0 || !(0..SECOND as i64 * self as i64).contains(&part) {
            return Err(Errno::EINVAL.into());
        }
        Ok((seconds as u64).saturating_mul(SECOND).min(FOR_EVER)
            + (part as u64).div_ceil(self as u64))
    }

    pub(super) fn pair(self, time: Micros) -> [i64; 2] {
        [(time / SECOND) as i64, (time % SECOND * self as u64) as i64]
    }

    /// None for a null pointer.
    pub(super) fn read(self, call: &Call, address: u64) -> Result<Option<Micros>> {
        call.memory.read_optional(address)?.map(|pair| self.micros(pair)).transpose()
    }
}

/// What a clock showed at the start of the run.
pub(super) fn start_of(clock: i32) -> Result<Micros> {
    use libc::*;
    match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => Ok(EPOCH),
        CLOCK_MONOTONIC
        | CLOCK_MONOTONIC_RAW
        | CLOCK_MONOTONIC_COARSE
        | CLOCK_BOOTTIME
        | CLOCK_BOOTTIME_ALARM => Ok(UPTIME),
        ..0 | CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => {
            Err(not_simulated("a wait for processor time"))
        }
        _ => Err(Errno::EINVAL.into()),
    }
}

pub(super) fn read(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [first, second, ..] = call.args;
    let (now, busy) = (call.now(), call.system.processes[call.pid()].busy);
    let memory = call.memory;
    match number {
        Sysno::clock_gettime => {
            memory.write(second, Unit::Nanoseconds.pair(time_on(call, first as i32)?))?
        }
        Sysno::clock_getres => {
            time_on(call, first as i32)?;
            memory.write_optional(second, [0i64, 1])?
        }
        Sysno::gettimeofday => {
            memory.write_optional(first, Unit::Microseconds.pair(EPOCH + now))?;
            memory.write_optional(second, 0u64)?
        }
        Sysno::time => {
            let seconds = ((EPOCH + now) / SECOND) as i64;
            return memory.write_optional(first, seconds).map(|()| Reply::Return(seconds));
        }
        Sysno::times => {
            memory.write_optional(first, [busy / PER_CLOCK_TICK, 0, 0, 0])?;
            return Ok(Reply::Return(((UPTIME + now) / PER_CLOCK_TICK) as i64));
        }
        _ => {
            let used = match first as i32 {
                libc::RUSAGE_SELF => busy,
                libc::RUSAGE_THREAD => call.thread.busy,
                libc::RUSAGE_CHILDREN => 0,
                _ => return Err(Errno::EINVAL.into()),
            };
            let mut usage = libc::rusage::zeroed();
            [usage.ru_utime.tv_sec, usage.ru_utime.tv_usec] = Unit::Microseconds.pair(used);
            memory.write(second, usage)?
        }
    }
    Ok(Reply::Return(0))
}

/// A negative number names the processor time of a process or a thread. It is taken for the caller's.
fn time_on(call: &Call, clock: i32) -> Result<Micros> {
    let is_of_a_thread = clock == libc::CLOCK_THREAD_CPUTIME_ID || (clock < 0 && clock & 4 != 0);
    match clock {
        _ if is_of_a_thread => Ok(call.thread.busy),
        ..0 | libc::CLOCK_PROCESS_CPUTIME_ID => Ok(call.system.processes[call.pid()].busy),
        _ => Ok(start_of(clock)? + call.now()),
    }
}

pub(super) fn sleep(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [clock, flags, asked, left] = match (number, call.args) {
        (Sysno::nanosleep, [asked, left, ..]) => [libc::CLOCK_MONOTONIC as u64, 0, asked, left],
        (_, [clock, flags, asked, left, ..]) => [clock, flags, asked, left],
    };
    let start = start_of(clock as i32)?;
    let asked = Unit::Nanoseconds.micros(call.memory.read(asked)?)?;
    let is_absolute = flags as i32 & libc::TIMER_ABSTIME != 0;
    let until = if is_absolute {
        asked.saturating_sub(start)
    } else {
        call.pending().began + asked + SLACK
    };
    call.effort = Effort::Nap;
    if call.now() >= until {
        return Ok(Reply::Return(0));
    }
    let reply = call.wait(On::Time, Some(until), Restart::Unhandled);
    if reply.is_err() && !is_absolute {
        call.memory.write_optional(left, Unit::Nanoseconds.pair(until - call.now()))?;
    }
    reply
}
