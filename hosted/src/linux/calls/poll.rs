//! `poll`, `select` and `epoll_wait`. The supervisor asks Linux itself, on the program's own files.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, pollfd};
use nix::errno::Errno;
use nix::sys::stat::fstat;
use syscalls::Sysno;

use super::call::{Call, Reply};
use super::clock::Unit;
use crate::linux::Micros;
use crate::linux::error::{OrStop, Restart, Result, Stop};
use crate::linux::process::{Effort, On, Watched};
use crate::linux::sys::{self, Plain};

const MOST_FILES: u64 = 1 << 20;
/// Linux gives no more events than this at a time here, as it may.
const MOST_EVENTS: usize = 256;
/// For reading, writing and exceptions: what `select` waits for, and what then counts.
const SETS: [(i16, i16); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

fn milliseconds(timeout: u64) -> Option<Micros> {
    u64::try_from(timeout as i32).ok().map(|milliseconds| 1000 * milliseconds)
}

/// Fills in the events, and returns the files that are open.
fn look(call: &Call, asked: &mut [pollfd]) -> Result<Vec<Watched>> {
    let mut watched = Vec::new();
    let mut places = Vec::new();
    for (place, entry) in asked.iter_mut().enumerate() {
        entry.revents = 0;
        match (entry.fd >= 0).then(|| call.borrow(entry.fd as u64)) {
            None => {}
            Some(Ok(file)) => {
                watched.push(Watched { file, events: entry.events });
                places.push(place);
            }
            Some(Err(Stop::Errno(_))) => entry.revents = POLLNVAL,
            Some(Err(other)) => return Err(other),
        }
    }
    let own = |it: &Watched| pollfd { fd: it.file.as_raw_fd(), events: it.events, revents: 0 };
    let mut own: Vec<pollfd> = watched.iter().map(own).collect();
    sys::poll_now(&mut own).or_stop("poll")?;
    let placeholders = &call.system.placeholders;
    for ((place, found), it) in places.into_iter().zip(own).zip(&watched) {
        let stat =
            (found.revents != 0 && placeholders.has_troubled()).then(|| fstat(&it.file).ok());
        let socket = stat.flatten().filter(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFSOCK);
        let mended =
            socket.map(|stat| placeholders.true_events(stat.st_ino, it.events, found.revents));
        asked[place].revents = mended.unwrap_or(found.revents);
    }
    Ok(watched)
}

/// Returns none if the call is over: something is ready, or its time is up.
fn wait(
    call: &mut Call,
    ready: usize,
    watched: Vec<Watched>,
    until: Option<Micros>,
) -> Result<Option<Reply>> {
    call.effort = if call.pending().has_waited { Effort::Nap } else { Effort::Poll };
    if ready > 0 || until.is_some_and(|until| call.now() >= until) {
        return Ok(None);
    }
    call.wait(On::Files(watched), until, Restart::Unhandled).map(Some)
}

/// These calls write back the time that is left.
fn tell_time_left(call: &Call, address: u64, unit: Unit, until: Option<Micros>) -> Result<()> {
    let left = until.unwrap_or(0).saturating_sub(call.now());
    // As on Linux, memory that cannot be written is no error.
    let _ = call.memory.write_optional(address, unit.pair(left));
    Ok(())
}

pub(super) fn poll(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [list, count, timeout, mask, ..] = call.args;
    let is_plain = number == Sysno::poll;
    let wait_for =
        if is_plain { milliseconds(timeout) } else { Unit::Nanoseconds.read(call, timeout)? };
    let until = call.deadline(wait_for);
    call.pending().mask = call.memory.read_optional(if is_plain { 0 } else { mask })?;
    if u64::from(count as u32) > MOST_FILES {
        return Err(Errno::EINVAL.into());
    }
    let mut asked: Vec<pollfd> = call.memory.read_many(list, count as u32 as usize)?;
    let watched = look(call, &mut asked)?;
    let ready = asked.iter().filter(|entry| entry.revents != 0).count();
    let waiting = wait(call, ready, watched, until);
    if let Ok(Some(Reply::Wait(_))) = waiting {
        return waiting.map(|reply| reply.expect("it waits"));
    }
    call.memory.write_many(list, &asked)?;
    tell_time_left(call, if is_plain { 0 } else { timeout }, Unit::Nanoseconds, until)?;
    Ok(waiting?.unwrap_or(Reply::Return(ready as i64)))
}

pub(super) fn select(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [count, reads, writes, exceptions, timeout, mask] = call.args;
    let unit = if number == Sysno::select { Unit::Microseconds } else { Unit::Nanoseconds };
    // Only `select` takes a fraction of over a second.
    let wait_for = match call.memory.read_optional::<[i64; 2]>(timeout)? {
        Some([seconds, part]) if number == Sysno::select => {
            Some(unit.micros([seconds.saturating_add(part / 1_000_000), part % 1_000_000])?)
        }
        pair => pair.map(|pair| unit.micros(pair)).transpose()?,
    };
    let until = call.deadline(wait_for);
    if number == Sysno::pselect6 {
        call.pending().mask =
            call.memory.read_optional(call.memory.read_optional(mask)?.unwrap_or(0))?;
    }
    let count = u64::try_from(count as i32).map_err(|_| Errno::EINVAL)?.min(MOST_FILES) as usize;
    let addresses = [reads, writes, exceptions];
    let mut sets = Vec::new();
    for address in addresses {
        sets.push(
            call.memory
                .read_many::<u64>(address, if address == 0 { 0 } else { count.div_ceil(64) })?,
        );
    }
    let has =
        |set: &[u64], fd: usize| set.get(fd / 64).is_some_and(|word| word >> (fd % 64) & 1 != 0);
    let entry = |fd| {
        let events = sets
            .iter()
            .zip(SETS)
            .filter(|(set, _)| has(set, fd))
            .fold(0, |all, (_, it)| all | it.0);
        (events != 0).then_some(pollfd { fd: fd as i32, events, revents: 0 })
    };
    let mut asked: Vec<pollfd> = (0..count).filter_map(entry).collect();
    let mut watched = look(call, &mut asked)?;
    if watched.len() < asked.len() {
        return Err(Errno::EBADF.into());
    }
    let mut ready = 0;
    for (set, (waited_for, counted)) in sets.iter_mut().zip(SETS) {
        set.fill(0);
        for entry in
            asked.iter().filter(|it| it.events & waited_for != 0 && it.revents & counted != 0)
        {
            set[entry.fd as usize / 64] |= 1 << (entry.fd % 64);
            ready += 1;
        }
    }
    // One that has hung up would wake the thread for ever, for nothing that it has asked.
    let mut entries = asked.iter();
    watched.retain(|_| entries.next().is_some_and(|entry| entry.revents == 0));
    let waiting = wait(call, ready, watched, until);
    if !matches!(waiting, Ok(Some(Reply::Wait(_)))) {
        tell_time_left(call, timeout, unit, until)?;
    }
    if let Some(reply) = waiting? {
        return Ok(reply);
    }
    addresses
        .into_iter()
        .zip(&sets)
        .try_for_each(|(address, set)| call.memory.write_many(address, set))?;
    Ok(Reply::Return(ready as i64))
}

pub(super) fn epoll(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [fd, list, most, timeout, mask, _] = call.args;
    let wait_for = if number == Sysno::epoll_pwait2 {
        Unit::Nanoseconds.read(call, timeout)?
    } else {
        milliseconds(timeout)
    };
    let until = call.deadline(wait_for);
    call.pending().mask =
        call.memory.read_optional(if number == Sysno::epoll_wait { 0 } else { mask })?;
    call.fd = Some(fd as i32);
    let file = call.borrow(fd)?;
    let mut events =
        vec![libc::epoll_event::zeroed(); ((most as i32).max(0) as usize).min(MOST_EVENTS)];
    let ready = sys::epoll_now(file.as_fd(), &mut events)?;
    if ready > 0 {
        mend(call, &file, &mut events[..ready]);
        call.memory.write_many(list, &events[..ready])?;
    }
    let waiting = wait(call, ready, vec![Watched { file, events: POLLIN }], until)?;
    Ok(waiting.unwrap_or(Reply::Return(ready as i64)))
}

/// A file in an `epoll` instance.
pub(super) struct Member {
    pub(super) inode: u64,
    events: u32,
    data: u64,
}

/// In the order of their descriptors.
pub(super) fn members(epoll: &OwnedFd) -> Vec<Member> {
    let text =
        fs::read_to_string(format!("/proc/self/fdinfo/{}", epoll.as_raw_fd())).unwrap_or_default();
    let member = |line: &str| {
        let field = |name| {
            u64::from_str_radix(line.split_once(name)?.1.split_whitespace().next()?, 16).ok()
        };
        let member = Member {
            inode: field("ino:")?,
            events: field("events:")? as u32,
            data: field("data:")?,
        };
        Some((field("tfd:")?, member))
    };
    let mut members: Vec<_> = text.lines().filter_map(member).collect();
    members.sort_by_key(|(fd, _)| *fd);
    members.into_iter().map(|(_, member)| member).collect()
}

/// An event has only the program's own word for its file, and Linux lists which file has which.
fn mend(call: &Call, epoll: &OwnedFd, events: &mut [libc::epoll_event]) {
    let placeholders = &call.system.placeholders;
    if !placeholders.has_troubled() {
        return;
    }
    let members = members(epoll);
    for event in events {
        let data = event.u64;
        for member in members.iter().filter(|member| member.data == data) {
            let mended =
                placeholders.true_events(member.inode, member.events as i16, event.events as i16);
            event.events = (mended as u16).into();
        }
    }
}
