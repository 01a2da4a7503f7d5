//! Why an operation or a peer failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What the operating system answered, in a form that hashes and serialises.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    thiserror::Error,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NetError {
    /// `ECONNREFUSED`.
    #[error("connection refused")]
    Refused,
    /// `ENETUNREACH`.
    #[error("no route to the network")]
    NoRoute,
    /// `EHOSTUNREACH`.
    #[error("host unreachable")]
    HostUnreachable,
    /// `ETIMEDOUT`.
    #[error("timed out")]
    TimedOut,
    /// `ECONNRESET` or `EPIPE`.
    #[error("connection reset")]
    Reset,
    /// `EADDRINUSE`.
    #[error("no free port")]
    AddressInUse,
    /// `EADDRNOTAVAIL`.
    #[error("source address or port not available")]
    AddressNotAvailable,
    /// `EMFILE` or `ENFILE`.
    #[error("too many open files")]
    TooManyOpenFiles,
    /// `EINVAL`.
    #[error("invalid argument")]
    InvalidArgument,
    /// `EACCES` or `EPERM`.
    #[error("permission denied")]
    PermissionDenied,
    /// Anything else.
    #[error("system error")]
    Other,
    /// `ENOMEM`, as from a device that has no queue pair left.
    #[error("out of memory or queue pairs")]
    OutOfMemory,
}

/// Why a node gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The protocol found no pair of interfaces or transport to try.
    Unreachable,
    /// The dial was refused.
    Refused,
    /// There is no route for the dial.
    NoRoute,
    /// Nothing holds the address.
    HostUnreachable,
    /// Nothing answered in time.
    TimedOut,
    /// A connection was closed or reset.
    Reset,
    /// Someone other than the peer answered.
    WrongPeer,
    /// A transfer made no progress.
    Stalled,
    /// Descriptors, ports or queue pairs ran out.
    Resources,
    /// Memory could not be locked for an RDMA device.
    LockedMemory,
    /// The peer broke the protocol, or speaks another version.
    Protocol,
    /// The settings cannot work.
    Settings,
    /// The process died.
    Crashed,
    /// Any other error of the operating system.
    System,
}

impl From<NetError> for Reason {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Refused => Self::Refused,
            NetError::NoRoute => Self::NoRoute,
            NetError::HostUnreachable => Self::HostUnreachable,
            NetError::TimedOut => Self::TimedOut,
            NetError::Reset => Self::Reset,
            NetError::AddressInUse
            | NetError::AddressNotAvailable
            | NetError::TooManyOpenFiles
            | NetError::OutOfMemory => Self::Resources,
            NetError::InvalidArgument | NetError::PermissionDenied | NetError::Other => {
                Self::System
            }
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
