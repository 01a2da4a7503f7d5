//! The terms of reliable queue pairs and of datagrams.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Bytes;
use crate::error::Reason;
use crate::host::RdmaKind;
use crate::wire::as_hex;

/// How one end sets a queue pair up. iWARP ignores the retries, since TCP does them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpParams {
    /// How often the *other* end repeats a send that finds no receive here; 7 means for ever.
    pub rnr_retry: u8,
    /// How long it waits before each of those.
    pub rnr_timer: Duration,
    /// How often this end repeats a send that is not acknowledged, up to 7. The dialler's count
    /// holds for both ends.
    pub retry_count: u8,
    /// How long it waits before each of those.
    pub ack_timeout: Duration,
    /// How many receives may be posted at a time. A device's own limit may be lower.
    #[serde(default = "usual_receives", skip_serializing_if = "is_usual_receives")]
    pub receives: u32,
}

fn usual_receives() -> u32 {
    512
}

fn is_usual_receives(receives: &u32) -> bool {
    *receives == usual_receives()
}

impl QpParams {
    /// With the waits that Linux chooses for a program that sets none.
    ///
    /// It waits twice the path's packet lifetime for an acknowledgement. That lifetime is the
    /// kernel's own on RoCE, and on InfiniBand the subnet manager's, here OpenSM's default.
    pub fn of_linux(fabric: RdmaKind) -> Self {
        let lifetime_exponent = if fabric == RdmaKind::Infiniband { 18 } else { 16 };
        Self {
            rnr_timer: Duration::from_micros(655_360),
            ack_timeout: Duration::from_nanos(2 * (4096 << lifetime_exponent)),
            ..Self::default()
        }
    }

    /// With room for at least so many receives.
    pub fn with_room_for(self, receives: u32) -> Self {
        Self { receives: self.receives.max(receives), ..self }
    }
}

impl Default for QpParams {
    /// A send that finds no receive fails at once, and one on a dead path after 34 s.
    fn default() -> Self {
        Self {
            rnr_retry: 0,
            rnr_timer: Duration::from_micros(61_440),
            retry_count: 7,
            ack_timeout: Duration::from_nanos(4096 << 20),
            receives: usual_receives(),
        }
    }
}

/// The end of a work request. Sends complete in order, and so do receives.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Completion {
    /// The oldest send has been acknowledged.
    Sent,
    /// The oldest receive has been filled.
    Received(#[serde(with = "as_hex")] Bytes),
    /// The oldest send failed, and the queue pair with it.
    SendFailed(WorkError),
    /// The oldest receive failed, and the queue pair with it.
    ReceiveFailed(WorkError),
}

/// Why a work request failed.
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
pub enum WorkError {
    /// Status 5: the queue pair had already failed.
    #[error("work request flushed")]
    Flushed,
    /// Status 12: nothing was acknowledged.
    #[error("retry count exceeded")]
    RetryExceeded,
    /// Status 13: the other end had no receive posted.
    #[error("receiver not ready")]
    ReceiverNotReady,
    /// Status 1 at the receiver and 9 at the sender.
    #[error("message longer than the receive buffer")]
    TooLong,
    /// Any other status.
    #[error("work request failed")]
    Other,
}

/// Where a datagram goes or came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatagramAddr {
    /// The interface's address.
    pub ip: IpAddr,
    /// A UDP port, or on an RDMA device the number of a queue pair.
    pub port: u32,
}

impl fmt::Display for DatagramAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.ip, self.port)
    }
}

impl From<WorkError> for Reason {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::RetryExceeded => Self::TimedOut,
            WorkError::Flushed => Self::Reset,
            WorkError::ReceiverNotReady | WorkError::TooLong => Self::Protocol,
            WorkError::Other => Self::System,
        }
    }
}
