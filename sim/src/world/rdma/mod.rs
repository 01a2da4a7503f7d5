//! Reliable queue pairs, modelled once on the fabric for every engine.
//!
//! [`verbs`] is what a process does to one and hears of it, and [`wire`] what passes between the
//! two ends.

mod verbs;
mod wire;

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use bytes::Bytes;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::{
    Completion, ListenerId, NetError, QpId, QpParams, Rank, Transport, WorkError,
};

use super::connection::Origin;
use super::slab::Slab;
use crate::clock::Micros;
use crate::dice::Dice;
use crate::fabric::{HostId, Way};
use crate::sockets::End;

pub(super) type QueuePairs = Slab<QueuePair>;

#[derive(Clone)]
pub(super) struct QueuePair {
    fabric: RdmaKind,
    from: SocketAddr,
    to: SocketAddr,
    pub(super) origin: Origin,
    pub(super) ends: [QpEnd; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// The acceptor, before the request.
    Absent,
    /// The dialler before the reply, or the acceptor before it has answered.
    Connecting,
    /// The acceptor, until it hears from the dialler again.
    Accepted,
    Established,
    /// Work requests are flushed, and what arrives is ignored.
    Failed,
    Destroyed,
}

#[derive(Clone, Debug, Hash)]
enum Packet {
    Request(Bytes),
    Reply(Bytes),
    ReadyToUse,
    /// A rejection or a disconnect, by the state of the end that gets it.
    Goodbye(Bytes),
    Send(Bytes),
}

/// What a process has yet to be told.
#[derive(Clone, Debug, Hash)]
enum News {
    Request(ListenerId, Bytes),
    Established(Bytes),
    Rejected(Bytes),
    Failed(NetError),
    Disconnected,
    Completion(Completion),
}

/// A process reads these apart, so news on one may overtake news on the other.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Channel {
    ConnectionManager,
    Completions,
}

#[derive(Clone)]
pub(super) struct QpEnd {
    state: State,
    host: HostId,
    /// None for a stranger.
    pub(super) owner: Option<Rank>,
    handle: Option<QpId>,
    params: QpParams,
    /// Runs of buffers of one size, as (count, size).
    receives: VecDeque<(u32, u32)>,
    /// Each with the time it was posted. Only the first is on its way.
    outbox: VecDeque<(Micros, Packet)>,
    /// Numbers the first packet's tries, so that an event for an earlier one misses.
    attempt: u32,
    retries: u8,
    not_ready_retries: u8,
    /// Whether the first packet has arrived and only its acknowledgement was lost.
    delivered: bool,
    has_received: bool,
    /// Whether its owner has been told of a failure.
    told_of_end: bool,
    news: [VecDeque<News>; 2],
    way: (u32, Option<Way>),
    pub(super) link: Option<(Rank, Transport)>,
    pub(super) credits: Option<(u32, u32, bool)>,
    dice: Dice,
}

impl QpEnd {
    fn new(state: State, host: HostId, owner: Option<Rank>, dice: Dice) -> Self {
        Self {
            state,
            host,
            owner,
            handle: None,
            params: QpParams::default(),
            receives: VecDeque::new(),
            outbox: VecDeque::new(),
            attempt: 0,
            retries: 0,
            not_ready_retries: 0,
            delivered: false,
            has_received: false,
            told_of_end: false,
            news: Default::default(),
            way: (0, None),
            link: None,
            credits: None,
            dice,
        }
    }

    pub(super) fn is_held(&self) -> bool {
        !matches!(self.state, State::Absent | State::Destroyed)
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Failed | State::Destroyed)
    }

    pub(super) fn is_usable(&self) -> bool {
        matches!(self.state, State::Accepted | State::Established)
    }

    pub(super) fn has_news(&self, channel: Channel) -> bool {
        !self.news[channel as usize].is_empty()
    }

    /// Whether the next completion is that of a work request that was flushed.
    pub(super) fn is_flushing(&self) -> bool {
        use Completion::{ReceiveFailed, SendFailed};
        matches!(
            self.news[Channel::Completions as usize].front(),
            Some(News::Completion(
                SendFailed(WorkError::Flushed) | ReceiveFailed(WorkError::Flushed)
            ))
        )
    }

    /// Whether the packet on its way asks for the queue pair.
    pub(super) fn is_requesting(&self) -> bool {
        matches!(self.outbox.front(), Some((_, Packet::Request(_))))
    }

    /// Whether the packet on its way is a send, and `other` has a receive for every send posted.
    pub(super) fn sends_with_room(&self, other: &Self) -> bool {
        let posted: usize = other.receives.iter().map(|&(count, _)| count as usize).sum();
        matches!(self.outbox.front(), Some((_, Packet::Send(_)))) && self.outbox.len() <= posted
    }

    pub(super) fn last_way(&self) -> Option<Way> {
        self.way.1
    }

    fn is_at_rest(&self) -> bool {
        self.state == State::Established
            && self.outbox.is_empty()
            && self.news.iter().all(VecDeque::is_empty)
    }
}

/// It leaves out times, dice and counts that change nothing.
impl Hash for QueuePair {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.fabric, self.from.ip(), self.to, self.origin).hash(hasher);
        for end in &self.ends {
            let QpEnd {
                state,
                host: _,
                owner,
                handle,
                params,
                receives,
                outbox,
                attempt: _,
                retries,
                not_ready_retries,
                delivered,
                has_received,
                told_of_end,
                news,
                way: _,
                link,
                credits: _,
                dice: _,
            } = end;
            (state, owner, retries, not_ready_retries.min(&wire::RETRY_FOR_EVER), delivered)
                .hash(hasher);
            outbox.iter().for_each(|(_, packet)| packet.hash(hasher));
            if end.is_held() {
                (handle, params, receives, has_received, told_of_end, news, link).hash(hasher);
            }
        }
    }
}

impl Index<End> for QueuePairs {
    type Output = QpEnd;

    fn index(&self, end: End) -> &QpEnd {
        &self.of(end).ends[end.side as usize]
    }
}

impl IndexMut<End> for QueuePairs {
    fn index_mut(&mut self, end: End) -> &mut QpEnd {
        &mut self.of_mut(end).ends[end.side as usize]
    }
}
