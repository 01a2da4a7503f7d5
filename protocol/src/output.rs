//! What a node asks for and reports.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::as_hex;
use crate::{
    Bytes, DatagramAddr, Link, ListenerId, Mac, Message, QpId, QpParams, Rank, Reason, SocketId,
    StreamId, Transport,
};

/// How a listener's port is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Port {
    /// The system picks.
    Any,
    /// This port or none.
    Exactly(u16),
    /// The first free port from this one upward.
    FirstFreeFrom(u16),
}

/// A request or report from a node, made through the method of [`Out`](crate::Out) of like name.
/// Drivers carry them out in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
// A plain tag is quicker to read than one that hides in a field.
#[repr(u8)]
pub enum Output<T> {
    /// Listen for streams on every address of the host.
    Listen {
        /// The new handle.
        listener: ListenerId,
        /// Which port.
        port: Port,
        /// How many connections may wait to be accepted.
        backlog: u32,
    },
    /// Stop listening.
    CloseListener {
        /// The listener.
        listener: ListenerId,
    },
    /// Open a stream.
    Dial {
        /// The new handle.
        stream: StreamId,
        /// The rank that the node hopes to reach. It serves only to explain failures.
        peer: Rank,
        /// The destination.
        to: SocketAddr,
        /// The address to bind first, or none to let the kernel choose.
        from: Option<IpAddr>,
    },
    /// Send bytes on a connected stream. The driver queues what the kernel cannot take yet.
    Write {
        /// The stream.
        stream: StreamId,
        /// The bytes.
        #[serde(with = "as_hex")]
        bytes: Bytes,
    },
    /// Tell the node once when the kernel has taken everything written so far.
    WatchWritable {
        /// The stream.
        stream: StreamId,
    },
    /// Send no more, but go on reading.
    Shutdown {
        /// The stream.
        stream: StreamId,
    },
    /// Give up the stream, and the link on it if there is one. Bytes already written are still
    /// sent, unless unread bytes turn the close into a reset.
    Close {
        /// The stream.
        stream: StreamId,
    },
    /// Open a socket for unreliable datagrams, which lasts as long as the process.
    Bind {
        /// The new handle.
        socket: SocketId,
        /// An address of this host.
        ip: IpAddr,
        /// Whether to use the RDMA device behind that address, and not UDP.
        rdma: bool,
    },
    /// Send a datagram. One larger than the path allows is lost.
    SendTo {
        /// The socket.
        socket: SocketId,
        /// The destination.
        to: DatagramAddr,
        /// The content.
        #[serde(with = "as_hex")]
        bytes: Bytes,
    },
    /// Listen for queue pairs on every RDMA device of the host. These ports are apart from TCP's.
    CmListen {
        /// The new handle.
        listener: ListenerId,
        /// Which port.
        port: Port,
    },
    /// Ask for a queue pair. Receives that are posted for the same input are in place before the
    /// request goes out.
    CmConnect {
        /// The new handle.
        qp: QpId,
        /// The rank that the node hopes to reach. It serves only to explain failures.
        peer: Rank,
        /// The destination.
        to: SocketAddr,
        /// The address of the device to use.
        from: IpAddr,
        /// Up to 56 bytes for the other end.
        #[serde(with = "as_hex")]
        private: Bytes,
        /// Retries and time-outs.
        params: QpParams,
    },
    /// Accept a request.
    CmAccept {
        /// The queue pair.
        qp: QpId,
        /// Up to 196 bytes for the other end.
        #[serde(with = "as_hex")]
        private: Bytes,
        /// Retries and time-outs.
        params: QpParams,
    },
    /// Reject a request, which also closes its handle.
    CmReject {
        /// The queue pair.
        qp: QpId,
        /// Up to 148 bytes for the other end.
        #[serde(with = "as_hex")]
        private: Bytes,
    },
    /// Post buffers for the other end's sends.
    PostReceives {
        /// The queue pair.
        qp: QpId,
        /// How many.
        count: u32,
        /// The size of each, in bytes.
        size: u32,
    },
    /// Send a message, which needs a posted receive at the other end.
    PostSend {
        /// The queue pair.
        qp: QpId,
        /// The message.
        #[serde(with = "as_hex")]
        bytes: Bytes,
    },
    /// Disconnect and destroy a queue pair. Sends that have not completed may be lost.
    CloseQp {
        /// The queue pair.
        qp: QpId,
    },
    /// Publish this rank's addresses, replacing what it published before.
    Put {
        /// Whatever peers need in order to reach this rank.
        #[serde(with = "as_hex")]
        card: Bytes,
    },
    /// Wait until every rank has entered as many fences as this one. A restarted rank passes at once
    /// those that the job has passed.
    Fence,
    /// Look up what a rank published. The rank does nothing else until it has the answer.
    Get {
        /// The rank.
        rank: Rank,
    },
    /// Make a nonce.
    Nonce {
        /// Comes back with the answer.
        token: u64,
    },
    /// Sign with the job key.
    Sign {
        /// Comes back with the answer.
        token: u64,
        /// What to sign.
        #[serde(with = "as_hex")]
        data: Bytes,
    },
    /// Check a tag against the job key.
    Verify {
        /// Comes back with the answer.
        token: u64,
        /// What was signed.
        #[serde(with = "as_hex")]
        data: Bytes,
        /// The tag.
        #[serde(with = "as_hex")]
        mac: Mac,
    },
    /// Start a timer, replacing a running one of the same name.
    SetTimer {
        /// Its name.
        timer: T,
        /// How long it runs.
        after: Duration,
    },
    /// Stop a timer, if it is running.
    CancelTimer {
        /// Its name.
        timer: T,
    },
    /// The application may start.
    Ready,
    /// This end now counts a connection as a link to the peer.
    LinkUp {
        /// Who the node believes is at the other end.
        peer: Rank,
        /// The connection.
        link: Link,
        /// Its kind.
        transport: Transport,
    },
    /// This end no longer counts a connection as a link, though it keeps the handle.
    LinkDown {
        /// The connection.
        link: Link,
    },
    /// The peer has restarted, and messages on their way to its earlier self are lost.
    PeerRestarted {
        /// The peer.
        peer: Rank,
    },
    /// The node gives up, which ends the job.
    Failed {
        /// The peer that it gives up on, if the failure concerns one.
        peer: Option<Rank>,
        /// The kind of failure.
        reason: Reason,
        /// A sentence for a person.
        detail: String,
    },
    /// Hand a message to the application.
    Deliver {
        /// The sender.
        peer: Rank,
        /// The message.
        message: Message,
    },
    /// Something went wrong that does not end the job.
    Warn {
        /// The peer concerned, if known.
        peer: Option<Rank>,
        /// A sentence for a person.
        detail: String,
    },
    /// One of the protocol's own invariants is broken.
    Violation {
        /// A short fixed name.
        name: Cow<'static, str>,
        /// A sentence for a person.
        detail: String,
    },
    /// This end's count of credits, in answer to [`Input::Audit`](crate::Input::Audit). On a link at
    /// rest, each end must hold what the other has granted, and none may be starved.
    Credits {
        /// The link.
        link: Link,
        /// How many messages this end may send.
        held: u32,
        /// How many it believes that the other may send.
        granted: u32,
        /// Whether it has messages that wait for credits.
        starved: bool,
    },
    /// Names the kind of the `Failed`, `Warn` or `Violation` that follows. Sweeps tell failures apart
    /// by such names, and never by their sentences.
    Cause {
        /// A short fixed name, with no rank, host or address in it.
        name: Cow<'static, str>,
    },
    /// A rare branch ran.
    Mark {
        /// A short fixed name.
        name: Cow<'static, str>,
    },
    /// Listen for streams on one address of the host.
    ListenAt {
        /// The new handle.
        listener: ListenerId,
        /// The address.
        ip: IpAddr,
        /// Which port.
        port: Port,
        /// How many connections may wait to be accepted.
        backlog: u32,
    },
    /// Publish a value under a key of this rank's, replacing what was there.
    PutKey {
        /// The key.
        key: String,
        /// The value.
        #[serde(with = "as_hex")]
        value: Bytes,
    },
    /// Ask for a rank's key. The answer waits until that rank has put it, and needs no fence.
    GetKey {
        /// The rank.
        rank: Rank,
        /// The key.
        key: String,
    },
    /// This rank reaches the peer through other ranks, and needs no link to it. Unless a chain of
    /// links joins the two at some time, that is the violation `false-success`.
    Relay {
        /// The peer.
        peer: Rank,
    },
    /// Add to a cost of the node's own, which results sum over the ranks.
    Count {
        /// A short fixed name, which is none of [`COSTS`](crate::job::COSTS).
        name: Cow<'static, str>,
        /// How much.
        by: u64,
    },
    /// Says what the `Write`, `SendTo` or `PostSend` that follows is, for diagrams and counterexamples.
    Label {
        /// A few words.
        text: Cow<'static, str>,
    },
}

impl<T> Output<T> {
    /// Whether it belongs in a short log: a dial, a change of links, or trouble.
    pub fn is_notable(&self) -> bool {
        matches!(
            self,
            Self::Dial { .. }
                | Self::CmConnect { .. }
                | Self::LinkUp { .. }
                | Self::LinkDown { .. }
                | Self::PeerRestarted { .. }
                | Self::Failed { .. }
                | Self::Warn { .. }
                | Self::Violation { .. }
                | Self::Mark { .. }
        )
    }
}
