//! What ranks and the coordinator say to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use wireup_protocol::host::Host;
use wireup_protocol::job::{Awaited, Key, LinkEnd, Reach, Report, Spent, Turn};
use wireup_protocol::{NetError, Rank, Shared};

use crate::clock::Stamp;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Up {
    /// The first message.
    Join(Join),
    Put(Bytes),
    Fence,
    Report(Report),
    /// Answers a ping, with how many events the network has given the node so far.
    Pong {
        wave: u64,
        activity: u64,
    },
    Account(Box<Account>),
    /// Asks for `CardsSent`.
    AskForCards,
    /// Its process was told to stop.
    Interrupted,
    PutKey(String, Bytes),
    GetKey(Key),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    pub(crate) incarnation: u32,
    pub(crate) host: Shared<Host>,
    pub(crate) fixed_address: Option<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Down {
    /// Every rank has joined.
    Start {
        job: u32,
        fixed_addresses: Shared<Vec<SocketAddr>>,
    },
    Fenced(Shared<Vec<Bytes>>),
    /// A rank has published again since the fence.
    Card(Rank, Bytes),
    Turn(Turn),
    Ping(u64),
    /// Stop the node, and give an account. Its sockets stay open until the control connection closes.
    End(Ending),
    /// Every card that was published before the question has been passed on.
    CardsSent,
    GotKey(Key, Bytes),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) hung: bool,
    /// Whether the work was done and the network then went quiet.
    pub(crate) settled: bool,
}

/// How things stand at one rank when the job ends.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) links: Vec<LinkEnd>,
    pub(crate) awaited: Vec<(Rank, Awaited)>,
    pub(crate) reached: Vec<(Rank, Reach)>,
    pub(crate) spent: Spent,
    /// What was not worth a message of its own.
    pub(crate) reports: Vec<Report>,
    pub(crate) failed_dials: BTreeMap<Dial, Option<NetError>>,
    pub(crate) udp: UdpAccount,
    /// Whether it dropped a datagram on purpose, and whether it accepted a queue pair.
    pub(crate) dropped_datagram: bool,
    pub(crate) accepted_queue_pair: bool,
    /// From wanting each peer to its first link, in nanoseconds.
    pub(crate) connect_times: Vec<(Rank, u64)>,
    pub(crate) first_dial: Option<Stamp>,
    pub(crate) done: Option<Stamp>,
    pub(crate) last_event: Stamp,
    pub(crate) digest: u64,
}

/// UDP reports no failure, so only both ends together show that nothing got through.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct UdpAccount {
    pub(crate) bound: BTreeSet<SocketAddr>,
    /// Each from this rank's address to another.
    pub(crate) sent: BTreeSet<(SocketAddr, SocketAddr)>,
    /// The sender's port, which a NAT mostly keeps, and this rank's address.
    pub(crate) heard: BTreeSet<(u16, SocketAddr)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Dial {
    pub(crate) peer: Rank,
    pub(crate) from: Option<IpAddr>,
    pub(crate) to: SocketAddr,
}

/// A rank's end of its control connection.
pub(crate) struct Uplink {
    pub(crate) up: UnboundedSender<Up>,
    pub(crate) down: UnboundedReceiver<Down>,
}

/// The other end.
pub(crate) struct Downlink {
    pub(crate) up: UnboundedReceiver<Up>,
    pub(crate) down: UnboundedSender<Down>,
}

pub(crate) fn link() -> (Uplink, Downlink) {
    let ((up, from_rank), (down, from_coordinator)) = (unbounded_channel(), unbounded_channel());
    (Uplink { up, down: from_coordinator }, Downlink { up: from_rank, down })
}

/// What reaches the coordinator.
pub(crate) enum Event {
    /// A rank has proved that it holds the key.
    Admitted(Rank, Downlink),
    /// A rank's process or connection has ended, for this reason.
    Gone(Rank, String),
    Interrupted,
}
