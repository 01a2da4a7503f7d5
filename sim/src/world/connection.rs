//! What the world knows of each TCP connection.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

use wireup_protocol::{NetError, Rank, StreamId, Transport};

use super::slab::Slab;
use crate::clock::Micros;
use crate::dice::Dice;
use crate::fabric::{HostId, Way};
use crate::sockets::{End, Segment, Side};

pub(super) struct Connection<B> {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    /// The source that the acceptor sees.
    pub(super) seen_from: IpAddr,
    pub(super) origin: Origin,
    /// Kept until it is answered, to be sent again.
    pub(super) syn: Option<B>,
    pub(super) dialled_at: Micros,
    pub(super) syns_sent: u8,
    pub(super) unanswered_arps: u8,
    /// Whether the dialler bound its source, and so holds its port for all destinations.
    pub(super) bound: bool,
    /// The listener that answered the SYN.
    pub(super) listener: usize,
    pub(super) ends: [Endpoint<B>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A rank dialled, hoping for this peer.
    Rank { peer: Rank },
    /// This fault did.
    Stranger { fault: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Told {
    Nothing,
    Open,
    End,
    Failure,
}

pub(super) struct Endpoint<B> {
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
    pub(super) flow: Flow<B>,
}

/// The segments that an end has sent and the other has not got. Only the first is on its way.
pub(super) struct Flow<B> {
    /// Each with the time it was sent.
    pub(super) queue: VecDeque<(Micros, Segment<B>)>,
    /// Whether an arrival or a retransmission is scheduled.
    pub(super) busy: bool,
    pub(super) retransmissions: u8,
    /// Written, and not yet arrived.
    pub(super) backlog: usize,
    /// None if it was blocked in that epoch of the fabric.
    pub(super) way: Option<Way>,
    pub(super) epoch: u32,
    pub(super) dice: Dice,
}

impl<B> Endpoint<B> {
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
                queue: VecDeque::new(),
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

impl<B> Connection<B> {
    pub(super) fn address(&self, side: Side) -> IpAddr {
        if side == Side::Dialler { self.from.ip() } else { self.to.ip() }
    }
}

pub(super) type Connections<B> = Slab<Connection<B>>;

impl<B> Index<End> for Connections<B> {
    type Output = Endpoint<B>;

    fn index(&self, end: End) -> &Endpoint<B> {
        &self.of(end).ends[end.side as usize]
    }
}

impl<B> IndexMut<End> for Connections<B> {
    fn index_mut(&mut self, end: End) -> &mut Endpoint<B> {
        &mut self.of_mut(end).ends[end.side as usize]
    }
}
