//! Making, naming and joining sockets. Unix sockets are real, and all others are simulated or refused.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::UnixAddr;
use rand::Rng;
use syscalls::Sysno;
use wireup_protocol::host::is_link_local;
use wireup_sim::hosting::SocketError;

use super::call::{Call, File, Kind, Reply};
use super::{addresses, transfer};
use crate::linux::error::{Restart, Result, Stop};
use crate::linux::files::{Object, Socket};
use crate::linux::host::Netlink;
use crate::linux::process::{Effort, On};

/// How soon a dial to a Unix socket with a full queue is tried again.
const RETRY: u64 = 1000;

pub(super) fn open(call: &mut Call) -> Result<Reply> {
    let [family, flags, protocol, ..] = call.args;
    let ipv6 = family as i32 == libc::AF_INET6;
    let is_udp = match (family as i32, flags as i32 & 0xf, protocol as i32) {
        (libc::AF_UNIX, ..) => return Ok(Reply::Pass),
        (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => {
            let netlink = Netlink { port: call.tid().as_raw() as u32, answers: VecDeque::new() };
            return call.open(flags, |_| Object::Netlink(netlink)).map(|(fd, _)| Reply::Return(fd));
        }
        // Libraries look for devices this way, and find none.
        (libc::AF_NETLINK, ..) => return Err(Errno::EPROTONOSUPPORT.into()),
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => false,
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => true,
        (libc::AF_INET | libc::AF_INET6, kind, protocol) => {
            let what = format!("a socket of type {kind} and protocol {protocol}");
            return Err(call.deny(&what, Errno::EPROTONOSUPPORT));
        }
        (family, ..) => {
            return Err(call.deny(&format!("a socket of family {family}"), Errno::EAFNOSUPPORT));
        }
    };
    let host = call.host();
    let opened = call.open(flags, |call| {
        let id = call.system.cluster.sockets().open(host, ipv6, is_udp);
        Object::Socket(Socket { id, ipv6, is_udp, options: BTreeMap::new() })
    });
    opened.map(|(fd, _)| Reply::Return(fd))
}

/// The file of the first argument, and its socket if that is TCP or UDP.
fn first(call: &mut Call) -> Result<(File, Option<Socket>)> {
    let file = call.file(call.args[0])?;
    match call.object(&file) {
        Some(Object::Socket(socket)) => {
            let socket = socket.clone();
            Ok((file, Some(socket)))
        }
        Some(Object::Netlink(_)) => Ok((file, None)),
        _ if file.kind == Kind::UnixSocket => Ok((file, None)),
        _ => Err(Errno::ENOTSOCK.into()),
    }
}

fn done<T>(
    call: &mut Call,
    file: &File,
    result: std::result::Result<T, SocketError>,
) -> Result<Reply> {
    call.refresh(file);
    result.map(|_| Reply::Return(0)).map_err(Stop::from)
}

pub(super) fn bind(call: &mut Call) -> Result<Reply> {
    let [_, address, len, ..] = call.args;
    let (file, socket) = first(call)?;
    if let Some(socket) = socket {
        let any = SocketAddr::new(IpAddr::from([0; 4]), 0);
        let (local, scope) =
            addresses::read(call, socket.ipv6, address, len)?.unwrap_or((any, None));
        if local.is_ipv6() && is_link_local(local.ip()) && scope.is_none() {
            return Err(Errno::EINVAL.into());
        }
        let result = call.system.cluster.sockets().bind(socket.id, local);
        return done(call, &file, result);
    }
    let memory = call.memory;
    if let Some(Object::Netlink(netlink)) = call.object(&file) {
        let [_, asked] = memory.read::<[u32; 2]>(address)?;
        netlink.port = if asked == 0 { netlink.port } else { asked };
        return Ok(Reply::Return(0));
    } else if len as u32 != 2 {
        return call.run();
    }
    // Asked for any name, Linux would pick one by real chance.
    loop {
        let name = format!("{:05x}", call.system.random.next_u32() >> 12);
        match nix::sys::socket::bind(file.fd.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)
        {
            Err(Errno::EADDRINUSE) => {}
            result => return Ok(result.map(|()| Reply::Return(0))?),
        }
    }
}

pub(super) fn listen(call: &mut Call) -> Result<Reply> {
    let (file, Some(socket)) = first(call)? else { return call.run() };
    let result = call.system.cluster.sockets().listen(socket.id, call.args[1] as u32);
    done(call, &file, result)
}

pub(super) fn accept(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [_, address, len_at, flags, ..] = call.args;
    let (file, socket) = first(call)?;
    let accepted = match socket {
        Some(socket) => accept_simulated(
            call,
            socket,
            if number == Sysno::accept4 { flags } else { 0 },
            [address, len_at],
        ),
        None => file.without_blocking(|| call.run_with(call.args)),
    };
    call.refresh(&file);
    match accepted {
        Err(Stop::Errno(Errno::EAGAIN)) => {
            transfer::wait(call, file, 0, libc::POLLIN)?.ok_or(Errno::EAGAIN.into())
        }
        result => {
            call.effort = if result.is_ok() { Effort::Progress } else { Effort::Poll };
            result.map(Reply::Return)
        }
    }
}

fn accept_simulated(
    call: &mut Call,
    listener: Socket,
    flags: u64,
    [address, len_at]: [u64; 2],
) -> Result<i64> {
    let (pid, sockets) = (call.pid().as_raw(), &mut call.system.cluster.sockets());
    if !(sockets.is_listening(listener.id) && sockets.readiness(listener.id).read) {
        return Err(sockets.accept(listener.id, pid).expect_err("nothing waits").into());
    }
    // The descriptor comes first: without one, the connection stays in the queue.
    let mut id = listener.id;
    let (fd, _) = call.open(flags, |call| {
        id = call.system.cluster.sockets().accept(id, pid).expect("one waits");
        Object::Socket(Socket { id, ..listener })
    })?;
    let sockets = call.system.cluster.sockets();
    let (remote, own) = (sockets.dialler(id), sockets.local(id).ip());
    addresses::write(call, &addresses::encode(call, listener.ipv6, remote, own), address, len_at)?;
    Ok(fd)
}

pub(super) fn connect(call: &mut Call) -> Result<Reply> {
    let [_, address, len, ..] = call.args;
    let (file, socket) = first(call)?;
    let Some(socket) = socket else { return connect_unix(call, &file) };
    let Some((to, scope)) = addresses::read(call, socket.ipv6, address, len)? else {
        call.system.cluster.sockets().disconnect(socket.id);
        return done(call, &file, Ok(()));
    };
    let pid = call.pid().as_raw();
    let result = call.system.cluster.sockets().connect(socket.id, to, scope, pid);
    call.refresh(&file);
    call.effort = if result.is_ok() { Effort::Progress } else { Effort::Poll };
    match result {
        Err(error @ (SocketError::InProgress | SocketError::Already)) => {
            let error = if call.pending().has_waited { SocketError::InProgress } else { error };
            transfer::wait(call, file, 0, libc::POLLOUT)?.ok_or(error.into())
        }
        result => done(call, &file, result),
    }
}

fn connect_unix(call: &mut Call, file: &File) -> Result<Reply> {
    if file.kind != Kind::UnixSocket {
        return Ok(Reply::Return(0));
    }
    match file.without_blocking(|| call.run()) {
        Err(Stop::Errno(Errno::EAGAIN)) if file.blocks() => {
            call.wait(On::Lock, Some(call.now() + RETRY), Restart::IfAsked)
        }
        reply => reply,
    }
}

pub(super) fn shutdown(call: &mut Call) -> Result<Reply> {
    let (file, socket) = first(call)?;
    let Some(socket) = socket else {
        return if file.kind == Kind::UnixSocket {
            call.run()
        } else {
            Err(Errno::EOPNOTSUPP.into())
        };
    };
    let (reading, writing) = match call.args[1] as i32 {
        libc::SHUT_RD => (true, false),
        libc::SHUT_WR => (false, true),
        libc::SHUT_RDWR => (true, true),
        _ => return Err(Errno::EINVAL.into()),
    };
    let result = call.system.cluster.sockets().shutdown(socket.id, reading, writing);
    done(call, &file, result)
}

pub(super) fn name(call: &mut Call, number: Sysno) -> Result<Reply> {
    let is_own = number == Sysno::getsockname;
    let (file, socket) = first(call)?;
    let name = match (socket, call.object(&file)) {
        (None, Some(Object::Netlink(netlink))) => {
            addresses::of_netlink(if is_own { netlink.port } else { 0 })
        }
        (None, _) => return Ok(Reply::Pass),
        (Some(socket), _) => {
            let sockets = call.system.cluster.sockets();
            let address =
                if is_own { sockets.local(socket.id) } else { sockets.remote(socket.id)? };
            let own = sockets.local(socket.id).ip();
            addresses::encode(call, socket.ipv6, address, own)
        }
    };
    addresses::write(call, &name, call.args[1], call.args[2]).map(|()| Reply::Return(0))
}
