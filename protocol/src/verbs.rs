//! The terms of reliable queue pairs and of datagrams.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Bytes;
use crate::wire::as_hex;

/// How one end sets a queue pair up. iWARP ignores all of it, since TCP does its retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpParams {
    /// How often the *other* end repeats a send that finds no receive here; 7 means for ever.
    pub rnr_retry: u8,
    /// How long it waits before each of those.
    pub rnr_timer: Duration,
    /// How often this end repeats a send that is not acknowledged, up to 7.
    pub retry_count: u8,
    /// How long it waits before each of those.
    pub ack_timeout: Duration,
}

impl Default for QpParams {
    /// What openib gives a per-peer queue.
    fn default() -> Self {
        Self {
            rnr_retry: 0,
            rnr_timer: Duration::from_micros(61_440),
            retry_count: 7,
            ack_timeout: Duration::from_nanos(4096 << 20),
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
