//! The sends and receives that only a socket takes, with their addresses and flags.

use nix::errno::Errno;
use syscalls::Sysno;

use super::addresses;
use super::call::{Call, File, Kind, Reply, not_simulated};
use super::transfer::{self, Received};
use crate::linux::error::{Result, Stop};
use crate::linux::files::Object;
use crate::linux::process::{Buffers, Effort};

/// Places in a `msghdr`, and in the `mmsghdr` that begins with one.
const NAME_LEN: u64 = 8;
const CONTROL_LEN: u64 = 40;
const FLAGS: u64 = 48;
const SENT: u64 = 56;

/// Of several messages, only the first is taken. Their calls allow that.
struct Message {
    buffers: Buffers,
    name: u64,
    /// For a send its length, and for a receive where that is.
    name_len: u64,
    has_control: bool,
    /// Which argument they are.
    flags_at: usize,
    header: Option<u64>,
    is_one_of_many: bool,
}

impl Message {
    fn read(call: &Call, number: Sysno) -> Result<Self> {
        let [_, address, len, _, name, name_len] = call.args;
        if matches!(number, Sysno::sendto | Sysno::recvfrom) {
            let buffers = Buffers::new(call.memory, vec![(address, len as usize)]);
            let (has_control, is_one_of_many) = (false, false);
            return Ok(Self {
                buffers,
                name,
                name_len,
                has_control,
                flags_at: 3,
                header: None,
                is_one_of_many,
            });
        }
        let [name, name_len, list, count, _, control_len] =
            call.memory.read::<[u64; 6]>(address)?;
        let is_one_of_many = matches!(number, Sysno::sendmmsg | Sysno::recvmmsg);
        let is_a_send = matches!(number, Sysno::sendmsg | Sysno::sendmmsg);
        Ok(Self {
            buffers: Buffers::listed(call.memory, list, count)?,
            name,
            name_len: if is_a_send { name_len as u32 as u64 } else { address + NAME_LEN },
            has_control: control_len > 0,
            flags_at: if is_one_of_many { 3 } else { 2 },
            header: Some(address),
            is_one_of_many,
        })
    }

    fn flags(&self, call: &Call) -> i32 {
        call.args[self.flags_at] as i32
    }

    fn reply(&self, call: &Call, len: i64) -> Result<Reply> {
        let Some(header) = self.header.filter(|_| self.is_one_of_many) else {
            return Ok(Reply::Return(len));
        };
        call.memory.write(header + SENT, len as u32).map(|()| Reply::Return(1))
    }
}

/// Returns whether it is a real Unix socket.
fn must_be_socket(call: &mut Call, file: &File, flags: i32) -> Result<bool> {
    match call.object(file) {
        Some(Object::Socket(_)) if flags & libc::MSG_OOB != 0 => {
            Err(not_simulated("urgent data (MSG_OOB)"))
        }
        Some(Object::Socket(socket)) if socket.is_udp && flags & libc::MSG_MORE != 0 => {
            Err(not_simulated("a datagram in pieces (MSG_MORE)"))
        }
        Some(Object::Socket(_)) if flags & libc::MSG_FASTOPEN != 0 => Err(Errno::EOPNOTSUPP.into()),
        Some(Object::Socket(_)) if flags & libc::MSG_ERRQUEUE != 0 => Err(Errno::EAGAIN.into()),
        Some(Object::Socket(_) | Object::Netlink(_)) => Ok(false),
        _ if file.kind == Kind::UnixSocket => Ok(true),
        _ => Err(Errno::ENOTSOCK.into()),
    }
}

/// Descriptors, credentials and paths mean something only in the program itself.
fn leave_to_linux(call: &mut Call, file: File, message: &Message, events: i16) -> Result<Reply> {
    let mut args = call.args;
    args[message.flags_at] |= libc::MSG_DONTWAIT as u64;
    match call.run_with(args) {
        Err(Stop::Errno(Errno::EAGAIN)) => {
            transfer::wait(call, file, message.flags(call), events)?.ok_or(Errno::EAGAIN.into())
        }
        result => {
            call.effort = if matches!(result, Ok(1..)) { Effort::Progress } else { Effort::Poll };
            result.map(Reply::Return)
        }
    }
}

pub(super) fn send(call: &mut Call, number: Sysno) -> Result<Reply> {
    let file = call.file(call.args[0])?;
    let message = Message::read(call, number)?;
    let (flags, has_name) = (message.flags(call), message.name != 0 && message.name_len != 0);
    if must_be_socket(call, &file, flags)? && (has_name || message.has_control) {
        return leave_to_linux(call, file, &message, libc::POLLOUT);
    }
    let to = match call.socket(&file).map(|socket| (socket.is_udp, socket.ipv6)) {
        Some((true, ipv6)) if has_name => {
            addresses::read(call, ipv6, message.name, message.name_len)?
        }
        _ => None,
    };
    let read = |skip, len| message.buffers.gather(skip, len);
    match transfer::send(call, file, message.buffers.len(), flags, to, read)? {
        Reply::Return(len) => message.reply(call, len),
        waiting => Ok(waiting),
    }
}

pub(super) fn receive(call: &mut Call, number: Sysno) -> Result<Reply> {
    let file = call.file(call.args[0])?;
    let message = Message::read(call, number)?;
    let flags = message.flags(call);
    let wants_more_than_bytes =
        message.name != 0 || message.has_control || flags & libc::MSG_TRUNC != 0;
    let is_whole_stream = flags & libc::MSG_WAITALL != 0 && !wants_more_than_bytes;
    if must_be_socket(call, &file, flags)?
        && (wants_more_than_bytes || message.header.is_some())
        && !is_whole_stream
    {
        return leave_to_linux(call, file, &message, libc::POLLIN);
    }
    let is_netlink = matches!(call.object(&file), Some(Object::Netlink(_)));
    let ipv6 = call.socket(&file).is_some_and(|socket| socket.ipv6);
    let (copied, whole, from) = match transfer::receive(call, file, &message.buffers, flags)? {
        Received::Bytes { copied, whole, from } => (copied, whole, from),
        Received::Waits(reply) => return Ok(reply),
    };
    let name = match from {
        Some((from, own)) => addresses::encode(call, ipv6, from, own),
        None if is_netlink => addresses::of_netlink(0),
        None => Vec::new(),
    };
    addresses::write(call, &name, message.name, message.name_len)?;
    if let Some(header) = message.header {
        call.memory.write(header + CONTROL_LEN, 0u64)?;
        call.memory.write(header + FLAGS, if whole > copied { libc::MSG_TRUNC } else { 0 })?;
    }
    message.reply(call, if flags & libc::MSG_TRUNC != 0 { whole } else { copied } as i64)
}
