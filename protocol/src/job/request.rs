//! What a driver must do for its rank.
//!
//! These enums are closed on purpose: a new variant stops every driver from compiling until it
//! carries that variant out. Their fields are those of the [`Output`](crate::Output) of like name.
#![expect(missing_docs, reason = "each is documented as an output")]

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::{
    Bytes, DatagramAddr, Link, ListenerId, Mac, Port, QpId, QpParams, Rank, SocketId, StreamId,
};

/// An output that has passed the checks of its [`RankHost`](super::RankHost).
#[derive(Debug)]
// A plain tag lets the compiler go straight from an output to its request's arm in a driver.
#[repr(u8)]
pub enum Request<T> {
    Stream(StreamRequest),
    Datagram(DatagramRequest),
    QueuePair(QpRequest),
    Exchange(ExchangeRequest),
    Secret(SecretRequest),
    SetTimer {
        timer: T,
        after: Duration,
    },
    CancelTimer {
        timer: T,
    },
    /// The node counts a connection as a link to `peer`, or with none, no longer does.
    Link {
        link: Link,
        peer: Option<(Rank, crate::Transport)>,
    },
}

#[derive(Debug)]
#[repr(u8)]
pub enum StreamRequest {
    Listen { listener: ListenerId, ip: Option<IpAddr>, port: Port, backlog: u32 },
    CloseListener { listener: ListenerId },
    Dial { stream: StreamId, peer: Rank, to: SocketAddr, from: Option<IpAddr> },
    Write { stream: StreamId, bytes: Bytes },
    WatchWritable { stream: StreamId },
    Shutdown { stream: StreamId },
    Close { stream: StreamId },
}

#[derive(Debug)]
pub enum DatagramRequest {
    Bind { socket: SocketId, ip: IpAddr, rdma: bool },
    SendTo { socket: SocketId, to: DatagramAddr, bytes: Bytes },
}

#[derive(Debug)]
pub enum QpRequest {
    Listen { listener: ListenerId, port: Port },
    CloseListener { listener: ListenerId },
    Connect { qp: QpId, peer: Rank, to: SocketAddr, from: IpAddr, private: Bytes, params: QpParams },
    Accept { qp: QpId, private: Bytes, params: QpParams },
    Reject { qp: QpId, private: Bytes },
    PostReceives { qp: QpId, count: u32, size: u32 },
    PostSend { qp: QpId, bytes: Bytes },
    Close { qp: QpId },
}

#[derive(Debug)]
pub enum ExchangeRequest {
    Put { card: Bytes },
    Fence,
    Get { rank: Rank },
    PutKey { key: String, value: Bytes },
    GetKey { rank: Rank, key: String },
}

#[derive(Debug)]
pub enum SecretRequest {
    Nonce { token: u64 },
    Sign { token: u64, data: Bytes },
    Verify { token: u64, data: Bytes, mac: Mac },
}
