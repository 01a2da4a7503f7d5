//! Moving bytes to and from any file. The supervisor does it itself wherever it may have to wait.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags};
use nix::sys::uio::pread;
use nix::unistd::{self, Whence, lseek};
use rand::Rng;
use syscalls::Sysno;
use wireup_sim::hosting::Delivery;

use super::addresses::Destination;
use super::call::{Call, File, Kind, Reply, readiness};
use super::{options, signals};
use crate::linux::error::{OrStop, Restart, Result, Stop};
use crate::linux::files::Object;
use crate::linux::host::{ProcFile, Reader, proc_file};
use crate::linux::process::{Buffers, Effort, On, TimerId};
use crate::linux::sys;

/// No real pipe or Unix socket of the usual size takes more at once.
const PIECE: usize = 1 << 20;
const PEEK_ALL: i32 = libc::MSG_PEEK | libc::MSG_WAITALL;
const WOULD_BLOCK: Stop = Stop::Errno(Errno::EAGAIN);

/// How a receive has ended.
pub(super) enum Received {
    /// So many bytes were copied, of one delivery that had `whole`.
    Bytes {
        copied: usize,
        whole: usize,
        from: Option<(SocketAddr, IpAddr)>,
    },
    Waits(Reply),
}

fn buffers(call: &Call, is_listed: bool) -> Result<Buffers> {
    let [_, address, len, ..] = call.args;
    if is_listed {
        Buffers::listed(call.memory, address, len)
    } else {
        Ok(Buffers::new(call.memory, vec![(address, len as usize)]))
    }
}

pub(super) fn read(call: &mut Call, number: Sysno) -> Result<Reply> {
    let file = call.file(call.args[0])?;
    let is_plain = matches!(number, Sysno::read | Sysno::readv)
        || (number == Sysno::preadv2 && call.args[3] == u64::MAX);
    let offset = (!is_plain).then_some(call.args[3]);
    let buffers = |call: &Call| buffers(call, !matches!(number, Sysno::read | Sysno::pread64));
    call.effort = Effort::Progress;
    match file.kind {
        Kind::Plain => Ok(Reply::Pass),
        Kind::Device => call.run(),
        Kind::Random => fill(call, &buffers(call)?),
        Kind::Proc => read_proc(call, &file, &buffers(call)?, offset),
        _ if offset.is_some() => Err(Errno::ESPIPE.into()),
        _ => match buffers(call)? {
            buffers if buffers.len() == 0 => Ok(Reply::Return(0)),
            buffers => Ok(match receive(call, file, &buffers, 0)? {
                Received::Bytes { copied, .. } => Reply::Return(copied as i64),
                Received::Waits(reply) => reply,
            }),
        },
    }
}

pub(super) fn write(call: &mut Call, number: Sysno) -> Result<Reply> {
    let file = call.file(call.args[0])?;
    call.effort = Effort::Progress;
    match file.kind {
        Kind::Plain => {
            let (stat, now) = (nix::sys::stat::fstat(&file.fd)?, call.now());
            call.system.identities.note_write((stat.st_dev, stat.st_ino), now);
            Ok(Reply::Pass)
        }
        Kind::Device | Kind::Random | Kind::Proc => call.run(),
        _ if number == Sysno::pwritev2 && call.args[3] != u64::MAX => Err(Errno::ESPIPE.into()),
        _ => {
            let buffers = buffers(call, number != Sysno::write)?;
            send(call, file, buffers.len(), 0, None, |skip, len| buffers.gather(skip, len))
        }
    }
}

pub(super) fn send_file(call: &mut Call) -> Result<Reply> {
    let [to, from, place, most, ..] = call.args;
    let (from, to) = (call.file(from)?, call.file(to)?);
    if from.kind != Kind::Plain {
        return Err(Errno::EINVAL.into());
    } else if matches!(to.kind, Kind::Plain | Kind::Device | Kind::Random | Kind::Proc) {
        return call.run();
    }
    let offset = call
        .memory
        .read_optional(place)?
        .map_or_else(|| lseek(&from.fd, 0, Whence::SeekCur), Ok)?;
    let size = nix::sys::stat::fstat(&from.fd)?.st_size;
    let read = |skip: usize, len| {
        let mut bytes = vec![0; len];
        pread(&from.fd, &mut bytes, offset + skip as i64).map(|_| bytes).map_err(Stop::from)
    };
    let reply =
        send(call, to, (most as usize).min((size - offset).max(0) as usize), 0, None, read)?;
    match reply {
        Reply::Return(sent) if place == 0 => _ = lseek(&from.fd, sent, Whence::SeekCur)?,
        Reply::Return(sent) => call.memory.write(place, offset + sent)?,
        _ => {}
    }
    Ok(reply)
}

pub(super) fn fill(call: &mut Call, buffers: &Buffers) -> Result<Reply> {
    for skip in (0..buffers.len()).step_by(PIECE) {
        let mut bytes = vec![0; PIECE.min(buffers.len() - skip)];
        call.system.random.fill_bytes(&mut bytes);
        buffers.scatter(skip, &bytes)?;
    }
    Ok(Reply::Return(buffers.len() as i64))
}

fn read_proc(
    call: &mut Call,
    file: &File,
    buffers: &Buffers,
    offset: Option<u64>,
) -> Result<Reply> {
    let path =
        fs::read_link(format!("/proc/self/fd/{}", file.fd.as_raw_fd())).or_stop("name a file")?;
    let path = path.to_string_lossy();
    let path = path.split_once("/proc/").map_or(&*path, |(_, rest)| rest);
    let reader = Reader { view: call.view(), host: call.host(), now: call.now() };
    let text = match proc_file(path, &reader) {
        ProcFile::Steady => return call.run(),
        ProcFile::Denied => return Err(call.deny(&format!("/proc/{path}"), Errno::EACCES)),
        ProcFile::Text(text) => text,
        ProcFile::Uuid => {
            let [a, b, c] = [(); 3].map(|()| call.system.random.next_u64());
            let (version, variant) = (b >> 16 & 0xfff | 0x4000, b >> 32 & 0x3fff | 0x8000);
            format!(
                "{:08x}-{:04x}-{version:04x}-{variant:04x}-{:012x}\n",
                a as u32,
                b as u16,
                c >> 16
            )
        }
    };
    // The real file keeps the position.
    let start =
        offset.map_or_else(|| lseek(&file.fd, 0, Whence::SeekCur), |offset| Ok(offset as i64))?;
    let rest = text.as_bytes().get(start as usize..).unwrap_or_default();
    let bytes = &rest[..rest.len().min(buffers.len())];
    buffers.scatter(0, bytes)?;
    if offset.is_none() {
        lseek(&file.fd, start + bytes.len() as i64, Whence::SeekSet)?;
    }
    Ok(Reply::Return(bytes.len() as i64))
}

/// Waits if the file and the flags say so. Returns none if the call is to end.
pub(super) fn wait(call: &mut Call, file: File, flags: i32, events: i16) -> Result<Option<Reply>> {
    if flags & libc::MSG_DONTWAIT != 0 || !file.blocks() {
        call.effort = if call.pending().done > 0 { Effort::Progress } else { Effort::Poll };
        return Ok(None);
    }
    let timeout = options::timeout(call, &file, events);
    let until = call.deadline(timeout);
    if until.is_some_and(|until| call.now() >= until) {
        call.effort = Effort::Nap;
        return Ok(None);
    }
    match call.wait_for(file, events, until) {
        Err(Stop::Interrupted(_)) if call.pending().done > 0 => Ok(None),
        reply => reply.map(Some),
    }
}

pub(super) fn receive(
    call: &mut Call,
    file: File,
    buffers: &Buffers,
    flags: i32,
) -> Result<Received> {
    let is_udp = call.socket(&file).is_some_and(|socket| socket.is_udp);
    let wants_all = flags & PEEK_ALL == libc::MSG_WAITALL && !is_udp;
    let ended = |copied| Ok(Received::Bytes { copied, whole: copied, from: None });
    loop {
        let done = call.pending().done;
        let taken = take(call, &file, buffers.len() - done, flags);
        call.refresh(&file);
        let Delivery { bytes, from } = match taken {
            Ok(delivery) => delivery,
            Err(Stop::Errno(Errno::EAGAIN)) => {
                return match wait(call, file, flags, libc::POLLIN)? {
                    Some(reply) => Ok(Received::Waits(reply)),
                    None if done > 0 => ended(done),
                    None => Err(WOULD_BLOCK),
                };
            }
            Err(Stop::Errno(_)) if done > 0 => return ended(done),
            Err(stop) => {
                call.effort = Effort::Poll;
                return Err(stop);
            }
        };
        // The file is readable all along, so this looks again by the clock.
        let peeks_at_all = flags & (PEEK_ALL | libc::MSG_DONTWAIT) == PEEK_ALL && !is_udp;
        if peeks_at_all && bytes.len() < buffers.len() && file.blocks() && !has_ended(call, &file) {
            let waited = call.now() - call.pending().began;
            let until = call.now() + 10 + waited / 16;
            return call.wait(On::Time, Some(until), Restart::IfAsked).map(Received::Waits);
        }
        let copied = bytes.len().min(buffers.len() - done);
        buffers.scatter(done, &bytes[..copied])?;
        call.pending().done += copied;
        let is_idle = done + copied == 0 || flags & libc::MSG_PEEK != 0;
        call.effort = if is_idle { Effort::Poll } else { Effort::Progress };
        if !wants_all || copied == 0 || done + copied == buffers.len() {
            return Ok(Received::Bytes { copied: done + copied, whole: done + bytes.len(), from });
        }
    }
}

fn has_ended(call: &mut Call, file: &File) -> bool {
    if let Kind::Simulated(key) = file.kind {
        let readiness = readiness(call.system, key);
        return readiness.peer_has_finished || readiness.hang_up;
    }
    let mut entry = [libc::pollfd { fd: file.fd.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 }];
    sys::poll_now(&mut entry).is_err() || entry[0].revents != 0
}

/// One try, which does not wait.
fn take(call: &mut Call, file: &File, most: usize, flags: i32) -> Result<Delivery> {
    let peek = flags & libc::MSG_PEEK != 0;
    let Kind::Simulated(key) = file.kind else {
        let mut bytes = vec![0; most.min(PIECE)];
        let len = if file.kind == Kind::UnixSocket {
            let flags = MsgFlags::from_bits_retain(flags & libc::MSG_PEEK | libc::MSG_DONTWAIT);
            socket::recv(file.fd.as_raw_fd(), &mut bytes, flags)?
        } else {
            file.without_blocking(|| unistd::read(&file.fd, &mut bytes))?
        };
        bytes.truncate(len);
        return Ok(Delivery { bytes, from: None });
    };
    let system = &mut *call.system;
    let bytes = match &mut system.placeholders[key] {
        Object::Socket(socket) => {
            return Ok(system.cluster.sockets().receive(socket.id, most, peek)?);
        }
        Object::Netlink(netlink) if peek => netlink.answers.front().cloned(),
        Object::Netlink(netlink) => netlink.answers.pop_front(),
        Object::Timer if most < 8 => return Err(Errno::EINVAL.into()),
        Object::Timer => {
            let times = std::mem::take(&mut system.timers.get(TimerId::File(key))?.missed);
            (times > 0).then(|| times.to_le_bytes().into())
        }
        &mut Object::Signals { mask, .. } => Some(signals::read_file(call, mask, most)?),
    };
    bytes.map(|bytes| Delivery { bytes, from: None }).ok_or(WOULD_BLOCK)
}

/// Sends `len` bytes, which `read` gives from any place on.
pub(super) fn send(
    call: &mut Call,
    file: File,
    len: usize,
    flags: i32,
    to: Option<Destination>,
    read: impl Fn(usize, usize) -> Result<Vec<u8>>,
) -> Result<Reply> {
    call.effort = Effort::Progress;
    loop {
        let done = call.pending().done;
        let given = give(call, &file, len - done, to, |len| read(done, len));
        call.refresh(&file);
        match given {
            Ok(sent) if done + sent == len => return Ok(Reply::Return(len as i64)),
            Ok(sent) => call.pending().done += sent,
            Err(Stop::Errno(Errno::EAGAIN)) => {
                let ended =
                    if done > 0 { Ok(Reply::Return(done as i64)) } else { Err(WOULD_BLOCK) };
                return wait(call, file, flags, libc::POLLOUT)?.map_or(ended, Ok);
            }
            Err(Stop::Errno(_)) if done > 0 => return Ok(Reply::Return(done as i64)),
            Err(stop) => {
                call.effort = Effort::Poll;
                if matches!(stop, Stop::Errno(Errno::EPIPE)) && flags & libc::MSG_NOSIGNAL == 0 {
                    sys::send_signal(call.pid(), Some(call.tid()), libc::SIGPIPE)?;
                }
                return Err(stop);
            }
        }
    }
}

/// One try, which does not wait.
fn give(
    call: &mut Call,
    file: &File,
    len: usize,
    to: Option<Destination>,
    read: impl FnOnce(usize) -> Result<Vec<u8>>,
) -> Result<usize> {
    let Kind::Simulated(key) = file.kind else {
        let bytes = read(len.min(PIECE))?;
        let sent = if file.kind == Kind::UnixSocket {
            socket::send(
                file.fd.as_raw_fd(),
                &bytes,
                MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            )?
        } else {
            file.without_blocking(|| unistd::write(file.fd.as_fd(), &bytes))?
        };
        call.system.journal.sent(&bytes[..sent]);
        return Ok(sent);
    };
    let (view, host) = (call.view(), call.host());
    let system = &mut *call.system;
    match &mut system.placeholders[key] {
        Object::Socket(socket) => {
            let read = |len| read(len).inspect(|bytes| system.journal.sent(bytes));
            system.cluster.sockets().send(socket.id, len, to, read)
        }
        Object::Netlink(netlink) => {
            netlink.ask(&read(len.min(PIECE))?, view.host, &crate::linux::host::links(view, host));
            Ok(len)
        }
        Object::Timer | Object::Signals { .. } => Err(Errno::EINVAL.into()),
    }
}
