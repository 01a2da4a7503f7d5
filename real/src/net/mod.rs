//! The sockets that a driver runs on.

mod system;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use tokio::io::{AsyncRead, AsyncWrite};
use wireup_protocol::NetError;

pub(crate) use self::system::{Reservation, System, listen_on};

/// It gives the stream and its own address.
pub(crate) type Dialling<S> = LocalBoxFuture<'static, io::Result<(S, SocketAddr)>>;

pub(crate) struct Listener<S> {
    pub(crate) port: u16,
    /// Each with its own address and its source.
    pub(crate) incoming: LocalBoxStream<'static, io::Result<(S, SocketAddr, SocketAddr)>>,
}

type SendTo = dyn Fn(&[u8], SocketAddr);

pub(crate) struct Datagrams {
    pub(crate) port: u16,
    /// What cannot be sent at once is lost, as it could be anywhere on its way.
    pub(crate) send: Box<SendTo>,
    pub(crate) incoming: LocalBoxStream<'static, (Bytes, SocketAddr)>,
}

pub(crate) trait Net {
    type Stream: AsyncRead + AsyncWrite + Unpin;

    /// With port 0 the system picks. With no address it listens on all.
    fn listen(
        &self,
        ip: Option<IpAddr>,
        port: u16,
        backlog: u32,
    ) -> io::Result<Listener<Self::Stream>>;

    /// Fails at once only where `connect` does.
    fn dial(&self, to: SocketAddr, from: Option<IpAddr>) -> io::Result<Dialling<Self::Stream>>;

    fn bind(&self, ip: IpAddr, port: u16) -> io::Result<Datagrams>;
}

pub(crate) fn net_error(error: &io::Error) -> NetError {
    use rustix::io::Errno;
    match error.kind() {
        ErrorKind::ConnectionRefused => NetError::Refused,
        ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => NetError::NoRoute,
        ErrorKind::HostUnreachable => NetError::HostUnreachable,
        ErrorKind::TimedOut => NetError::TimedOut,
        ErrorKind::ConnectionReset
        | ErrorKind::ConnectionAborted
        | ErrorKind::BrokenPipe
        | ErrorKind::NotConnected => NetError::Reset,
        ErrorKind::AddrInUse => NetError::AddressInUse,
        ErrorKind::AddrNotAvailable => NetError::AddressNotAvailable,
        ErrorKind::PermissionDenied => NetError::PermissionDenied,
        ErrorKind::InvalidInput => NetError::InvalidArgument,
        _ if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) => {
            NetError::TooManyOpenFiles
        }
        _ => NetError::Other,
    }
}
