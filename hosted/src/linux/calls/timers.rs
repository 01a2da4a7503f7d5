//! Setting timers, and what they do when they fire.

use nix::errno::Errno;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::call::{Call, Kind, Reply, not_simulated, readiness};
use super::clock::{Unit, start_of};
use crate::linux::Micros;
use crate::linux::error::Result;
use crate::linux::files::Object;
use crate::linux::process::{Notice, Setting, Signals, TimerId, bit};
use crate::linux::sys::{self, Plain, SignalInfo};
use crate::linux::system::System;

/// An `itimerspec` or an `itimerval`: the interval, and then the time that is left.
type Written = [[i64; 2]; 2];

pub(crate) fn fire(system: &mut System) {
    while let Some((id, times)) = system.timers.take_due(system.now()) {
        let timer = system.timers.get(id).expect("it has just fired");
        match (id, timer.notice) {
            (TimerId::Alarm(pid), _) => {
                let _ = sys::send_signal(pid, None, libc::SIGALRM);
                system.signalled.insert(pid);
            }
            (TimerId::Posix(pid, number), Some(Notice { signal, value, thread })) => {
                // A timer has one signal on its way at most, and counts the rest.
                if Signals::read(thread.unwrap_or(pid))
                    .is_some_and(|it| it.pending() & bit(signal) != 0)
                {
                    timer.missed += times;
                    continue;
                }
                timer.missed = times - 1;
                let mut info = SignalInfo::zeroed();
                let fields =
                    [signal, 0, libc::SI_TIMER, 0, number, 0, value as i32, (value >> 32) as i32];
                info[..fields.len()].copy_from_slice(&fields);
                let _ = sys::queue_signal(pid, thread, &info);
                system.signalled.insert(pid);
            }
            (TimerId::Posix(..), None) => {}
            (TimerId::File(key), _) => {
                timer.missed += times;
                let readiness = readiness(system, key);
                system.placeholders.show(key, readiness, true, None);
            }
        }
    }
}

fn written(setting: Setting, unit: Unit, now: Micros) -> Written {
    [setting.interval, setting.due.map_or(0, |due| due.saturating_sub(now).max(1))]
        .map(|it| unit.pair(it))
}

/// Sets a timer from the memory at `new`, and writes to `old` how it was set.
fn set(
    call: &mut Call,
    id: TimerId,
    unit: Unit,
    is_absolute: bool,
    [new, old]: [u64; 2],
) -> Result<Reply> {
    let [interval, value] = call.memory.read_optional::<Written>(new)?.unwrap_or_default();
    let (interval, value, now) = (unit.micros(interval)?, unit.micros(value)?, call.now());
    let timer = call.system.timers.get(id)?;
    timer.missed = 0;
    let due = if is_absolute { value.saturating_sub(start_of(timer.clock)?) } else { now + value };
    let was = call.system.timers.set(id, Setting { due: (value > 0).then_some(due), interval })?;
    call.memory.write_optional(old, written(was, unit, now)).map(|()| Reply::Return(0))
}

fn get(call: &mut Call, id: TimerId, unit: Unit, address: u64) -> Result<Reply> {
    call.memory.write(address, written(call.system.timers.setting(id)?, unit, call.now()))?;
    Ok(Reply::Return(0))
}

pub(super) fn alarm(call: &mut Call, number: Sysno) -> Result<Reply> {
    const SECOND: Micros = 1_000_000;
    let [first, new, old, ..] = call.args;
    let (id, now) = (TimerId::Alarm(call.pid()), call.now());
    call.system.timers.create(id, libc::CLOCK_MONOTONIC, None);
    if number == Sysno::alarm {
        let due = Some(Micros::from(first as u32) * SECOND)
            .filter(|&time| time > 0)
            .map(|time| now + time);
        let was = call.system.timers.set(id, Setting { due, interval: 0 })?;
        let left =
            was.due.map_or(0, |due| ((due.saturating_sub(now) + SECOND / 2) / SECOND).max(1));
        return Ok(Reply::Return(left as i64));
    }
    match (number, first as i32) {
        (Sysno::setitimer, libc::ITIMER_REAL) => {
            set(call, id, Unit::Microseconds, false, [new, old])
        }
        (_, libc::ITIMER_REAL) => get(call, id, Unit::Microseconds, new),
        (Sysno::setitimer, _)
            if call.memory.read_optional::<Written>(new)?.is_some_and(|it| it[1] != [0; 2]) =>
        {
            Err(not_simulated("a timer of processor time"))
        }
        _ => call.run(),
    }
}

pub(super) fn create(call: &mut Call) -> Result<Reply> {
    let [clock, event, place, ..] = call.args;
    start_of(clock as i32)?;
    let number = call.system.timers.unused_number(call.pid());
    let default = [number, 0, libc::SIGALRM, libc::SIGEV_SIGNAL, 0];
    let [low, high, signal, how, tid] =
        call.memory.read_optional::<[i32; 5]>(event)?.unwrap_or(default);
    let value = u64::from(low as u32) | (high as u64) << 32;
    let thread = (how == libc::SIGEV_THREAD_ID).then(|| Pid::from_raw(tid));
    let notice = (how != libc::SIGEV_NONE).then_some(Notice { signal, value, thread });
    if notice.is_some() && !(1..=64).contains(&signal) {
        return Err(Errno::EINVAL.into());
    }
    call.memory.write(place, number)?;
    call.system.timers.create(TimerId::Posix(call.pid(), number), clock as i32, notice);
    Ok(Reply::Return(0))
}

pub(super) fn posix(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [timer, second, new, old, ..] = call.args;
    let id = TimerId::Posix(call.pid(), timer as i32);
    match number {
        Sysno::timer_settime => set(call, id, Unit::Nanoseconds, second & 1 != 0, [new, old]),
        Sysno::timer_gettime => get(call, id, Unit::Nanoseconds, second),
        Sysno::timer_getoverrun => Ok(Reply::Return(call.system.timers.get(id)?.missed as i64)),
        _ => call.system.timers.remove(id).map(|()| Reply::Return(0)),
    }
}

pub(super) fn create_file(call: &mut Call) -> Result<Reply> {
    start_of(call.args[0] as i32)?;
    call.open(call.args[1], |_| Object::Timer).map(|(fd, _)| Reply::Return(fd))
}

pub(super) fn of_file(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [fd, second, new, old, ..] = call.args;
    let file = call.file(fd)?;
    let Kind::Simulated(key) = file.kind else { return Err(Errno::EINVAL.into()) };
    if number == Sysno::timerfd_gettime {
        return get(call, TimerId::File(key), Unit::Nanoseconds, second);
    }
    let reply = set(call, TimerId::File(key), Unit::Nanoseconds, second & 1 != 0, [new, old]);
    call.refresh(&file);
    reply
}
