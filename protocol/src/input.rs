//! What a node is told.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::wire::as_hex;
use crate::{
    Bytes, Completion, DatagramAddr, ListenerId, NetError, Nonce, QpId, Rank, SocketId, StreamId,
};

/// An application message. A protocol carries the tag and the payload unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    /// The application's label, like an MPI tag.
    pub tag: u64,
    /// The content, which may be empty.
    #[serde(with = "as_hex")]
    pub payload: Bytes,
}

impl Message {
    /// The largest payload. A decoder treats a longer one as a protocol error.
    pub const MAX_LEN: usize = 256 << 20;
}

/// An event for a node. None is ever given for a handle that the node has closed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Input<T> {
    /// A listener of either kind is ready, or could not be opened.
    Bound {
        /// The listener.
        listener: ListenerId,
        /// Its port.
        port: Result<u16, NetError>,
    },
    /// A dial got through. The other end may not have accepted it yet.
    Connected {
        /// The dialled stream.
        stream: StreamId,
        /// The address of this end.
        local: SocketAddr,
    },
    /// A dial failed. The node must still close the stream.
    DialFailed {
        /// The dialled stream.
        stream: StreamId,
        /// Why.
        error: NetError,
        /// Whether the `connect` call itself failed, before anything was sent.
        at_once: bool,
    },
    /// A connection came in.
    Accepted {
        /// Where it came in.
        listener: ListenerId,
        /// Its new handle.
        stream: StreamId,
        /// The address that was dialled.
        local: SocketAddr,
        /// Its source, as this host sees it.
        remote: SocketAddr,
    },
    /// A connection is waiting but cannot be accepted. The driver tries again by itself.
    AcceptFailed {
        /// Where it is waiting.
        listener: ListenerId,
        /// Why.
        error: NetError,
    },
    /// Bytes arrived, split or joined in any way.
    Read {
        /// The stream.
        stream: StreamId,
        /// At least one byte.
        #[serde(with = "as_hex")]
        bytes: Bytes,
    },
    /// Answers [`Output::WatchWritable`](crate::Output::WatchWritable).
    Writable {
        /// The stream.
        stream: StreamId,
    },
    /// The other end will send no more. The node must still close the stream.
    End {
        /// The stream.
        stream: StreamId,
    },
    /// The connection failed. The bytes that had arrived come first. The node must still close the stream.
    Broken {
        /// The stream.
        stream: StreamId,
        /// Why.
        error: NetError,
    },
    /// A datagram socket is ready, or could not be opened.
    DatagramBound {
        /// The socket.
        socket: SocketId,
        /// Its address.
        address: Result<DatagramAddr, NetError>,
    },
    /// A datagram arrived. Others may have been lost, repeated or overtaken.
    Datagram {
        /// The socket.
        socket: SocketId,
        /// The sender.
        from: DatagramAddr,
        /// The content.
        #[serde(with = "as_hex")]
        bytes: Bytes,
    },
    /// Someone asks for a queue pair. The node accepts or rejects it.
    CmRequest {
        /// Where it came in.
        listener: ListenerId,
        /// Its new handle.
        qp: QpId,
        /// The address that was dialled.
        local: SocketAddr,
        /// Its source.
        remote: SocketAddr,
        /// The dialler's private data, which may be padded with zeros.
        #[serde(with = "as_hex")]
        private: Bytes,
    },
    /// A queue pair is connected. Either end may hear it first, and completions may come before it.
    CmEstablished {
        /// The queue pair.
        qp: QpId,
        /// At the dialler, the acceptor's private data, which may be padded with zeros.
        #[serde(with = "as_hex")]
        private: Bytes,
    },
    /// A request was rejected, or its dialler gave up after it was accepted. The node must still close the queue pair.
    CmRejected {
        /// The queue pair.
        qp: QpId,
        /// The rejecter's private data; empty or zeros if nothing was listening.
        #[serde(with = "as_hex")]
        private: Bytes,
    },
    /// A queue pair could not be set up. The node must still close it.
    CmFailed {
        /// The queue pair.
        qp: QpId,
        /// Why.
        error: NetError,
    },
    /// The other end has gone. The node must still close the queue pair.
    CmDisconnected {
        /// The queue pair.
        qp: QpId,
    },
    /// A work request has ended.
    Completion {
        /// The queue pair.
        qp: QpId,
        /// How.
        completion: Completion,
    },
    /// Every rank has entered the fence.
    Fenced,
    /// Answers [`Output::Get`](crate::Output::Get).
    Got {
        /// The rank that was asked about.
        rank: Rank,
        /// What it last published; empty if nothing.
        #[serde(with = "as_hex")]
        card: Bytes,
    },
    /// Answers [`Output::Nonce`](crate::Output::Nonce), before any other event.
    Nonce {
        /// The request's token.
        token: u64,
        /// A fresh random value.
        #[serde(with = "as_hex")]
        nonce: Nonce,
    },
    /// Answers [`Output::Sign`](crate::Output::Sign), before any other event.
    Signed {
        /// The request's token.
        token: u64,
        /// The tag.
        #[serde(with = "as_hex")]
        mac: crate::Mac,
    },
    /// Answers [`Output::Verify`](crate::Output::Verify), before any other event.
    Verified {
        /// The request's token.
        token: u64,
        /// Whether a holder of the job key made the tag.
        valid: bool,
    },
    /// A timer ran out.
    Fired(T),
    /// The application wants these peers. Each must end in a link or a reported failure.
    Connect {
        /// The peers, with any repeats that the workload has.
        peers: Vec<Rank>,
        /// Whether a message for each follows at once, so that a protocol that dials on the first
        /// send has nothing to do.
        sends_follow: bool,
    },
    /// The application has finished with these peers, though it goes on answering them.
    Disconnect {
        /// The peers.
        peers: Vec<Rank>,
    },
    /// The job has ended, and this is the last event. The node may report its
    /// [`Output::Credits`](crate::Output::Credits), an [`Output::Violation`](crate::Output::Violation),
    /// and with [`Output::Warn`](crate::Output::Warn) what it is stuck on. Nothing else that it asks is done.
    Audit {
        /// Whether work was still pending.
        hung: bool,
    },
    /// The application sends a message. It must arrive once, whole and in order.
    Send {
        /// The receiver.
        peer: Rank,
        /// The message.
        message: Message,
    },
    /// Answers [`Output::GetKey`](crate::Output::GetKey).
    GotKey {
        /// The rank that was asked about.
        rank: Rank,
        /// The key.
        key: String,
        /// What the rank has put there.
        #[serde(with = "as_hex")]
        value: Bytes,
    },
    /// Answers it when the store is down. The node may ask again.
    GetKeyFailed {
        /// The rank that was asked about.
        rank: Rank,
        /// The key.
        key: String,
    },
}

impl<T> Input<T> {
    /// Whether it belongs in a short log: a connection has failed.
    pub fn is_notable(&self) -> bool {
        matches!(
            self,
            Self::DialFailed { .. }
                | Self::Broken { .. }
                | Self::AcceptFailed { .. }
                | Self::CmFailed { .. }
                | Self::CmDisconnected { .. }
                | Self::GetKeyFailed { .. }
        )
    }

    /// The stream that the event is about, if any.
    pub fn stream(&self) -> Option<StreamId> {
        match self {
            Self::Connected { stream, .. }
            | Self::DialFailed { stream, .. }
            | Self::Accepted { stream, .. }
            | Self::Read { stream, .. }
            | Self::Writable { stream }
            | Self::End { stream }
            | Self::Broken { stream, .. } => Some(*stream),
            _ => None,
        }
    }
}
