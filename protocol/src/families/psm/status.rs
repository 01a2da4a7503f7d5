//! How connecting to one endpoint ended.

use crate::Reason;

/// PSM's result codes, ordered so that the greatest is the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Status {
    /// Connected.
    #[error("connected")]
    Ok,
    /// Connected before this call, which is harmless.
    #[error("already connected")]
    AlreadyConnected,
    /// No device reaches it.
    #[error("endpoint could not be reached")]
    Unreachable,
    /// It never answered.
    #[error("timed out")]
    Timeout,
    /// It belongs to another job.
    #[error("the job key differs")]
    InvalidUuidKey,
    /// It speaks another version.
    #[error("the version differs")]
    InvalidVersion,
    /// It is in another partition.
    #[error("the partition key differs")]
    InvalidPkey,
    /// Its word size or byte order differs.
    #[error("the byte order differs")]
    InvalidNode,
}

/// Each status with PSM's number for it, and the `errno` that libfabric makes of that.
const CODES: [(Status, u8, i32); 8] = [
    (Status::Ok, 0, 0),
    (Status::Timeout, 11, 110),
    (Status::Unreachable, 41, 101),
    (Status::InvalidNode, 43, 22),
    (Status::InvalidUuidKey, 45, 22),
    (Status::InvalidVersion, 46, 22),
    (Status::AlreadyConnected, 48, 106),
    (Status::InvalidPkey, 50, 22),
];

impl Status {
    /// Whether the endpoint can be used.
    pub fn is_connected(self) -> bool {
        self <= Self::AlreadyConnected
    }

    /// The result of a whole call: the worst error, if there is one.
    pub fn worst(statuses: impl IntoIterator<Item = Self>) -> Self {
        statuses.into_iter().filter(|status| !status.is_connected()).max().unwrap_or(Self::Ok)
    }

    /// PSM's number for it.
    pub fn code(self) -> u8 {
        self.entry().1
    }

    /// The positive Linux `errno` that libfabric reports for it.
    pub fn errno(self) -> i32 {
        self.entry().2
    }

    pub(super) fn from_code(code: u8) -> Option<Self> {
        CODES.iter().find(|entry| entry.1 == code).map(|entry| entry.0)
    }

    fn entry(self) -> (Self, u8, i32) {
        CODES.into_iter().find(|entry| entry.0 == self).expect("every status is listed")
    }
}

impl From<Status> for Reason {
    fn from(status: Status) -> Self {
        match status {
            Status::Timeout => Self::TimedOut,
            Status::Unreachable => Self::HostUnreachable,
            Status::InvalidUuidKey => Self::WrongPeer,
            Status::InvalidPkey => Self::Refused,
            _ => Self::Protocol,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn the_worst_error_is_the_calls_result() {
        assert_eq!(Status::worst([Ok, AlreadyConnected]), Ok);
        assert_eq!(Status::worst([Timeout, InvalidUuidKey, Ok]), InvalidUuidKey);
        assert_eq!(Status::worst([InvalidUuidKey, InvalidPkey, InvalidVersion]), InvalidPkey);
        assert_eq!(Status::worst([InvalidPkey, InvalidNode]), InvalidNode);
    }
}
