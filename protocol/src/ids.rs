//! Names for ranks, handles and links.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::DatagramAddr;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);
    };
}

number! {
    /// A process's place in its job, from 0.
    Rank
}
number! {
    /// A node's handle for a byte stream. Like a descriptor, it is reused once closed.
    ///
    /// Dialled streams have even numbers, chosen by the node. Accepted ones have odd numbers,
    /// chosen by the driver.
    StreamId
}
number! {
    /// A node's handle for a listener.
    ListenerId
}
number! {
    /// A node's handle for a reliable queue pair, numbered and reused like a [`StreamId`].
    QpId
}
number! {
    /// A node's handle for a datagram socket.
    SocketId
}

impl Rank {
    /// The rank as an index into a table of ranks.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What carries a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Link {
    /// A byte stream.
    Stream(StreamId),
    /// A reliable queue pair.
    QueuePair(QpId),
    /// An agreement with whoever is at an address.
    Datagram {
        /// The socket at this end.
        socket: SocketId,
        /// The other end.
        to: DatagramAddr,
    },
}

/// The kind of a link, as results name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Transport {
    /// A TCP connection.
    Tcp,
    /// A queue pair, with the clear-to-send handshake and credits.
    Cts,
    /// PSM over datagrams.
    Psm,
    /// A loopback stream between ranks of one host. It stands in for shared memory.
    Local,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a protocol sends its bytes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Carrier {
    /// TCP connections.
    Streams,
    /// Reliable RDMA connections.
    QueuePairs,
    /// UDP, or an RDMA device's unreliable datagrams.
    Datagrams,
}

impl Carrier {
    /// Every one.
    pub const ALL: &[Self] = &[Self::Streams, Self::QueuePairs, Self::Datagrams];
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Streams => "TCP connections",
            Self::QueuePairs => "queue pairs",
            Self::Datagrams => "datagrams",
        })
    }
}
