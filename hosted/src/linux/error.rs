//! Why a call, or a whole run, does not go on.

use std::fmt::Display;

use nix::errno::Errno;
use wireup_protocol::NetError;
use wireup_sim::hosting::SocketError;

#[derive(Debug)]
pub(crate) enum Stop {
    /// The program's call fails with this.
    Errno(Errno),
    /// A signal has interrupted it.
    Interrupted(Restart),
    /// The thread has died.
    Gone,
    /// The run cannot be finished.
    Fatal(String),
}

/// Whether Linux starts an interrupted call again. The values are its own.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Restart {
    /// If the handler was set with `SA_RESTART`.
    IfAsked = 512,
    Always = 513,
    /// Only if no handler runs.
    Unhandled = 514,
}

pub(crate) type Result<T> = std::result::Result<T, Stop>;

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<SocketError> for Stop {
    fn from(error: SocketError) -> Self {
        Self::Errno(errno_of(error))
    }
}

pub(crate) fn errno_of(error: SocketError) -> Errno {
    match error {
        SocketError::Net(NetError::Refused) => Errno::ECONNREFUSED,
        SocketError::Net(NetError::NoRoute) => Errno::ENETUNREACH,
        SocketError::Net(NetError::HostUnreachable) => Errno::EHOSTUNREACH,
        SocketError::Net(NetError::TimedOut) => Errno::ETIMEDOUT,
        SocketError::Net(NetError::Reset) => Errno::ECONNRESET,
        SocketError::Net(NetError::AddressInUse) => Errno::EADDRINUSE,
        SocketError::Net(NetError::AddressNotAvailable) => Errno::EADDRNOTAVAIL,
        SocketError::Net(NetError::TooManyOpenFiles) => Errno::EMFILE,
        SocketError::Net(NetError::InvalidArgument) => Errno::EINVAL,
        SocketError::Net(NetError::PermissionDenied) => Errno::EACCES,
        SocketError::Net(_) => Errno::EIO,
        SocketError::WouldBlock => Errno::EAGAIN,
        SocketError::InProgress => Errno::EINPROGRESS,
        SocketError::Already => Errno::EALREADY,
        SocketError::IsConnected => Errno::EISCONN,
        SocketError::NotConnected => Errno::ENOTCONN,
        SocketError::Aborted => Errno::ECONNABORTED,
        SocketError::BrokenPipe => Errno::EPIPE,
        SocketError::NoDestination => Errno::EDESTADDRREQ,
        SocketError::TooLong => Errno::EMSGSIZE,
        SocketError::NotSupported => Errno::EOPNOTSUPP,
    }
}

/// For the supervisor's own failures. Passed on to a program, they would make its run depend on
/// the machine.
pub(crate) trait OrStop<T> {
    fn or_stop(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> OrStop<T> for std::result::Result<T, E> {
    fn or_stop(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Stop::Fatal(format!("cannot {doing}: {error}")))
    }
}
