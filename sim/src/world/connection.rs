//! What the world knows of each TCP connection.

use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

use wireup_protocol::{NetError, Rank, StreamId, Transport};

use super::slab::Slab;
use crate::clock::Micros;
use crate::dice::Dice;
use crate::fabric::{HostId, WayId};
use crate::pool::Fifo;
use crate::sockets::{End, Side};

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    /// The source that the acceptor sees.
    pub(super) seen_from: IpAddr,
    pub(super) origin: Origin,
    /// Kept until it is answered, to be sent again.
    pub(super) syn: Fifo,
    pub(super) dialled_at: Micros,
    pub(super) syns_sent: u8,
    pub(super) unanswered_arps: u8,
    /// Whether the dialler bound its source, and so holds its port for all destinations.
    pub(super) bound: bool,
    /// The listener that answered the SYN.
    pub(super) listener: usize,
    pub(super) ends: [Endpoint; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    /// A rank dialled, hoping for this peer.
    Rank { peer: Rank },
    /// This fault did.
    Stranger { fault: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// No socket yet.
    Absent,
    Handshaking,
    Established,
    /// Its owner has closed it, and its kernel sends what is left.
    Lingering,
    /// Reset, timed out or lost with its host. A segment that comes is answered with a reset.
    Dead,
}

/// What an end's owner has been told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Told {
    Nothing,
    Open,
    End,
    Failure,
}

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) stage: Stage,
    pub(super) host: HostId,
    /// None for a stranger.
    pub(super) owner: Option<Rank>,
    /// The owner's handle, from the dial or the accept until the close.
    pub(super) stream: Option<StreamId>,
    pub(super) in_accept_queue: bool,
    pub(super) told: Told,
    pub(super) error: Option<NetError>,
    /// Whether the handshake completed, even if the connection has died since.
    pub(super) was_established: bool,
    pub(super) unread: usize,
    pub(super) fin_arrived: bool,
    pub(super) shut_down: bool,
    pub(super) poll_pending: bool,
    pub(super) wants_writable: bool,
    pub(super) link: Option<(Rank, Transport)>,
    pub(super) flow: Flow,
}

/// The segments that an end has sent and the other has not got. Only the first is on its way.
#[derive(Clone)]
pub(super) struct Flow {
    /// In the pool of segments.
    pub(super) queue: Fifo,
    /// Whether an arrival or a retransmission is scheduled.
    pub(super) busy: bool,
    pub(super) retransmissions: u8,
    /// Written, and not yet arrived.
    pub(super) backlog: usize,
    /// None if it was blocked in that epoch of the fabric.
    pub(super) way: Option<WayId>,
    pub(super) epoch: u32,
    pub(super) dice: Dice,
}

impl Endpoint {
    pub(super) fn new(stage: Stage, host: HostId, owner: Option<Rank>, dice: Dice) -> Self {
        Self {
            stage,
            host,
            owner,
            stream: None,
            in_accept_queue: false,
            told: Told::Nothing,
            error: None,
            was_established: false,
            unread: 0,
            fin_arrived: false,
            shut_down: false,
            poll_pending: false,
            wants_writable: false,
            link: None,
            flow: Flow {
                queue: Fifo::default(),
                busy: false,
                retransmissions: 0,
                backlog: 0,
                way: None,
                epoch: 0,
                dice,
            },
        }
    }

    /// Whether a process can still learn anything through this end.
    pub(super) fn is_held(&self) -> bool {
        self.stream.is_some() || self.in_accept_queue
    }
}

impl Connection {
    pub(super) fn address(&self, side: Side) -> IpAddr {
        if side == Side::Dialler { self.from.ip() } else { self.to.ip() }
    }
}

pub(super) type Connections = Slab<Connection>;

impl Index<End> for Connections {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, end: End) -> &Endpoint {
        &self.of(end).ends[end.side as usize]
    }
}

impl IndexMut<End> for Connections {
    #[inline(always)]
    fn index_mut(&mut self, end: End) -> &mut Endpoint {
        &mut self.of_mut(end).ends[end.side as usize]
    }
}
