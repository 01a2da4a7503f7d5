//! Socket options. A real socket that is never used checks them, and knows their defaults.

use std::os::fd::{AsFd, OwnedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType};

use super::call::{Call, File, Kind, Reply, not_simulated};
use super::clock::Unit;
use crate::linux::Micros;
use crate::linux::error::{OrStop, Result, errno_of};
use crate::linux::files::{Object, Socket};
use crate::linux::sys;

const LONGEST_VALUE: usize = 4096;
/// `tcpi_state`.
const ESTABLISHED: u8 = 1;
const LISTENING: u8 = 10;

/// These would change where packets go or when a program wakes.
const NOT_SIMULATED: [([i32; 2], &str); 7] = [
    ([SOL_SOCKET, libc::SO_BINDTODEVICE], "SO_BINDTODEVICE"),
    ([SOL_SOCKET, libc::SO_BINDTOIFINDEX], "SO_BINDTOIFINDEX"),
    ([SOL_SOCKET, libc::SO_ATTACH_FILTER], "SO_ATTACH_FILTER"),
    ([SOL_SOCKET, libc::SO_RCVLOWAT], "SO_RCVLOWAT"),
    ([IPPROTO_IP, libc::IP_ADD_MEMBERSHIP], "multicast"),
    ([IPPROTO_IP, libc::MCAST_JOIN_GROUP], "multicast"),
    ([IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP], "multicast"),
];

/// Programs do without what these would give them, but the user should know.
const IGNORED: [([i32; 2], &str); 10] = [
    ([SOL_SOCKET, libc::SO_BROADCAST], "SO_BROADCAST"),
    ([SOL_SOCKET, libc::SO_TIMESTAMP], "SO_TIMESTAMP"),
    ([SOL_SOCKET, libc::SO_TIMESTAMPNS], "SO_TIMESTAMPNS"),
    ([SOL_SOCKET, libc::SO_TIMESTAMPING], "SO_TIMESTAMPING"),
    ([IPPROTO_IP, libc::IP_PKTINFO], "IP_PKTINFO"),
    ([IPPROTO_IP, libc::IP_FREEBIND], "IP_FREEBIND"),
    ([IPPROTO_IPV6, libc::IPV6_RECVPKTINFO], "IPV6_RECVPKTINFO"),
    ([IPPROTO_TCP, libc::TCP_SYNCNT], "TCP_SYNCNT"),
    ([IPPROTO_TCP, libc::TCP_DEFER_ACCEPT], "TCP_DEFER_ACCEPT"),
    ([libc::IPPROTO_UDP, libc::UDP_CORK], "UDP_CORK"),
];

fn stand_in(simulated: &Socket) -> Result<OwnedFd> {
    let family = if simulated.ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let kind = if simulated.is_udp { SockType::Datagram } else { SockType::Stream };
    let real =
        socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None).or_stop("make a socket")?;
    for (&option, value) in &simulated.options {
        sys::set_option(real.as_fd(), option, value).or_stop("set an option again")?;
    }
    Ok(real)
}

fn integer(value: &[u8]) -> i32 {
    value.first_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes))
}

pub(super) fn set(call: &mut Call) -> Result<Reply> {
    let [fd, level, name, address, len, _] = call.args;
    let (file, option) = (call.file(fd)?, [level as i32, name as i32]);
    let memory = call.memory;
    let socket = match call.object(&file) {
        Some(Object::Socket(socket)) => socket,
        Some(Object::Netlink(_)) => return Ok(Reply::Return(0)),
        Some(_) => return Err(Errno::ENOTSOCK.into()),
        None => return Ok(Reply::Pass),
    };
    let value = memory.read_many::<u8>(address, (len as u32 as usize).min(LONGEST_VALUE))?;
    if let Some((_, what)) = NOT_SIMULATED.iter().find(|(listed, _)| *listed == option) {
        return Err(not_simulated(what));
    }
    // A sender would wait for ever to hear that its buffer is free.
    if option == [SOL_SOCKET, libc::SO_ZEROCOPY] {
        return Err(call.deny("SO_ZEROCOPY", Errno::ENOPROTOOPT));
    }
    sys::set_option(stand_in(socket)?.as_fd(), option, &value)?;
    let (id, number) = (socket.id, integer(&value) as u32);
    let (is_on, seconds) = (number != 0, u64::from(number) * 1_000_000);
    let lingers = integer(value.get(4..).unwrap_or_default()) != 0;
    socket.options.insert(option, value);
    if let Some((_, what)) = IGNORED.iter().find(|(listed, _)| *listed == option && is_on) {
        call.ignore(what);
    }
    call.system.cluster.sockets().set_options(id, |options| match option {
        [SOL_SOCKET, libc::SO_REUSEADDR] => options.reuses_address = is_on,
        [SOL_SOCKET, libc::SO_REUSEPORT] => options.reuses_port = is_on,
        [SOL_SOCKET, libc::SO_LINGER] => options.resets_on_close = is_on && !lingers,
        [SOL_SOCKET, libc::SO_KEEPALIVE] => options.keeps_alive = is_on,
        [IPPROTO_IPV6, libc::IPV6_V6ONLY] => options.ipv6_only = is_on,
        [IPPROTO_TCP, libc::TCP_KEEPIDLE] => options.idle_before_probes = seconds,
        [IPPROTO_TCP, libc::TCP_KEEPINTVL] => options.probe_interval = seconds,
        [IPPROTO_TCP, libc::TCP_KEEPCNT] => options.probes = number,
        [IPPROTO_TCP, libc::TCP_USER_TIMEOUT] => {
            options.user_timeout = is_on.then_some(seconds / 1000)
        }
        _ => {}
    });
    Ok(Reply::Return(0))
}

pub(super) fn get(call: &mut Call) -> Result<Reply> {
    let [fd, level, name, address, len_at, _] = call.args;
    let (file, option) = (call.file(fd)?, [level as i32, name as i32]);
    let Some(socket) = call.socket(&file).cloned() else { return Ok(Reply::Pass) };
    let room = usize::try_from(call.memory.read::<i32>(len_at)?).map_err(|_| Errno::EINVAL)?;
    let mut sockets = call.system.cluster.sockets();
    let mut value = match option {
        [SOL_SOCKET, libc::SO_ERROR] => sockets
            .take_error(socket.id)
            .map_or(0, |error| errno_of(error) as i32)
            .to_le_bytes()
            .into(),
        [SOL_SOCKET, libc::SO_ACCEPTCONN] => {
            i32::from(sockets.is_listening(socket.id)).to_le_bytes().into()
        }
        [SOL_SOCKET, libc::SO_COOKIE | libc::SO_NETNS_COOKIE] => {
            return Err(Errno::ENOPROTOOPT.into());
        }
        _ => sys::get_option(stand_in(&socket)?.as_fd(), option, room.min(LONGEST_VALUE))?,
    };
    // The rest of it counts real time.
    if option == [IPPROTO_TCP, libc::TCP_INFO] && !value.is_empty() {
        value[1..].fill(0);
        if sockets.is_listening(socket.id) {
            value[0] = LISTENING;
        } else if sockets.remote(socket.id).is_ok() {
            value[0] = ESTABLISHED;
        }
    }
    call.refresh(&file);
    value.truncate(room);
    call.memory.write_many(address, &value)?;
    call.memory.write(len_at, value.len() as u32).map(|()| Reply::Return(0))
}

/// `SO_RCVTIMEO` for a wait to read, and `SO_SNDTIMEO` for any other.
pub(super) fn timeout(call: &mut Call, file: &File, events: i16) -> Option<Micros> {
    let option =
        [SOL_SOCKET, if events == libc::POLLIN { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO }];
    let value = if file.kind == Kind::UnixSocket {
        sys::get_option(file.fd.as_fd(), option, 16).ok()?
    } else {
        call.socket(file)?.options.get(&option)?.clone()
    };
    let pair =
        [value.first_chunk()?, value.get(8..)?.first_chunk()?].map(|it| i64::from_le_bytes(*it));
    Unit::Microseconds.micros(pair).ok().filter(|&timeout| timeout > 0)
}
