//! The operating system's sockets.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::ReadBuf;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use wireup_protocol::Port;
use wireup_protocol::host::is_link_local;

use super::{Datagrams, Dialling, Listener, Net};
use crate::Ports;

/// A connection that cannot be accepted stays ready, so trying again at once would spin.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(10);
const DATAGRAM_BUFFER: usize = 4 << 20;

pub(crate) struct System {
    /// Listen here alone, and not on every address.
    pub(crate) only: Option<IpAddr>,
    /// The kernel's index of the interface that holds each link-local address.
    pub(crate) scopes: BTreeMap<IpAddr, u32>,
}

fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    // Linux can do this in the same call.
    #[cfg(target_os = "linux")]
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    #[cfg(not(target_os = "linux"))]
    let socket = Socket::new(Domain::for_address(address), kind, None)
        .and_then(|s| s.set_nonblocking(true).map(|()| s))?;
    Ok(socket)
}

/// One socket takes both families, where the host has IPv6 at all.
fn bound(only: Option<IpAddr>, port: u16) -> io::Result<Socket> {
    let both = SocketAddr::new(only.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
    let (address, socket) = match socket(both, Type::STREAM) {
        Err(_) if only.is_none() => {
            let ipv4 = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port);
            (ipv4, socket(ipv4, Type::STREAM)?)
        }
        socket => (both, socket?),
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn bound_at(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket(address, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub(crate) fn listen_on(only: Option<IpAddr>, port: u16, backlog: u32) -> io::Result<TcpListener> {
    listening(bound(only, port)?, backlog)
}

fn listening(socket: Socket, backlog: u32) -> io::Result<TcpListener> {
    // Accepted streams inherit it.
    socket.set_tcp_nodelay(true)?;
    socket.listen(backlog.try_into().unwrap_or(i32::MAX))?;
    TcpListener::from_std(socket.into())
}

/// Keeps a port from other programs' dials and other ranks' reservations. A listener can still have it.
pub(crate) struct Reservation {
    pub(crate) port: u16,
    _socket: Socket,
    _lock: Option<Socket>,
}

impl Reservation {
    pub(crate) fn new(only: Option<IpAddr>, ports: Ports) -> io::Result<Self> {
        ports.open(Port::Any, |port| {
            let socket = bound(only, port)?;
            // Sockets that do not listen can share a port that they name. An abstract name has one owner.
            let mut lock = None;
            if cfg!(target_os = "linux") && port != 0 {
                let name = SockAddr::unix(format!("\0wireup-port-{port}"))?;
                lock.insert(Socket::new(Domain::UNIX, Type::STREAM, None)?).bind(&name)?;
            }
            let port = socket.local_addr()?.as_socket().map_or(port, |address| address.port());
            Ok(Self { port, _socket: socket, _lock: lock })
        })
    }
}

/// Without IPv4 mapped into IPv6, and without a scope, which means nothing to another host.
fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// A link-local address gets the scope of this host's interface.
fn scoped(address: SocketAddr, scope: u32) -> SocketAddr {
    match address.ip() {
        IpAddr::V6(ip) if is_link_local(address.ip()) => {
            SocketAddrV6::new(ip, address.port(), 0, scope).into()
        }
        _ => address,
    }
}

impl System {
    fn scope_of(&self, own: Option<IpAddr>) -> u32 {
        own.and_then(|ip| self.scopes.get(&ip).copied()).unwrap_or(0)
    }
}

impl Net for System {
    type Stream = TcpStream;

    fn listen(
        &self,
        ip: Option<IpAddr>,
        port: u16,
        backlog: u32,
    ) -> io::Result<Listener<TcpStream>> {
        let listener = match ip {
            // A job that keeps to loopback must open nothing else.
            Some(ip) if self.only.is_some() && !ip.is_loopback() => {
                Err(io::ErrorKind::AddrNotAvailable.into())
            }
            Some(ip) => {
                listening(bound_at(scoped((ip, port).into(), self.scope_of(Some(ip))))?, backlog)
            }
            None => listen_on(self.only, port, backlog),
        }?;
        let port = listener.local_addr()?.port();
        let incoming = stream::unfold((listener, false), async |(listener, failed)| {
            if failed {
                tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            }
            let accepted = listener.accept().await.and_then(|(stream, remote)| {
                let local = stream.local_addr()?;
                Ok((stream, plain(local), plain(remote)))
            });
            let failed = accepted.is_err();
            Some((accepted, (listener, failed)))
        });
        Ok(Listener { port, incoming: incoming.boxed_local() })
    }

    fn dial(&self, to: SocketAddr, from: Option<IpAddr>) -> io::Result<Dialling<TcpStream>> {
        let (socket, scope) = (socket(to, Type::STREAM)?, self.scope_of(from));
        socket.set_tcp_nodelay(true)?;
        // Dialling one's own address has that source anyway.
        if let Some(from) = from.filter(|&from| from != to.ip()) {
            // The port is then chosen by `connect`, and can serve other destinations too.
            #[cfg(target_os = "linux")]
            nix::sys::socket::setsockopt(
                &socket,
                nix::sys::socket::sockopt::IpBindAddressNoPort,
                &true,
            )?;
            socket.bind(&scoped(SocketAddr::new(from, 0), scope).into())?;
        }
        match socket.connect(&scoped(to, scope).into()) {
            Err(error)
                if rustix::io::Errno::from_io_error(&error)
                    != Some(rustix::io::Errno::INPROGRESS) =>
            {
                return Err(error);
            }
            _ => {}
        }
        let stream = TcpStream::from_std(socket.into())?;
        let connected = async move {
            stream.writable().await?;
            stream.take_error()?.map_or(Ok(()), Err)?;
            let local = stream.local_addr()?;
            Ok((stream, plain(local)))
        };
        Ok(connected.boxed_local())
    }

    fn bind(&self, ip: IpAddr, port: u16) -> io::Result<Datagrams> {
        let (address, scope) = (SocketAddr::new(ip, port), self.scope_of(Some(ip)));
        let socket = socket(address, Type::DGRAM)?;
        // The kernel grants what it will, and less only means more loss.
        let _ = socket.set_recv_buffer_size(DATAGRAM_BUFFER);
        socket.bind(&scoped(address, scope).into())?;
        let socket = Rc::new(UdpSocket::from_std(socket.into())?);
        let (port, sender, mut buffer) =
            (socket.local_addr()?.port(), Rc::clone(&socket), vec![0; 1 << 16]);
        let incoming = stream::poll_fn(move |cx| {
            loop {
                let mut read = ReadBuf::new(&mut buffer);
                // An error here is about some earlier datagram, which is lost either way.
                if let Ok(from) = std::task::ready!(socket.poll_recv_from(cx, &mut read)) {
                    return Poll::Ready(Some((Bytes::copy_from_slice(read.filled()), plain(from))));
                }
            }
        });
        let send = move |bytes: &[u8], to| {
            _ = SockRef::from(&*sender).send_to(bytes, &scoped(to, scope).into())
        };
        Ok(Datagrams { port, send: Box::new(send), incoming: incoming.boxed_local() })
    }
}
