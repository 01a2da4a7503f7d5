//! What a node has been told of each of its handles, and so what it may do with them.
//!
//! ```text
//! stream:      Free -dial-> Dialling -connected-> Open -end, broken-> Ended
//!                |             '-dial failed-> Refused
//!                '-accepted-> Open
//! queue pair:  Free -connect-> Dialling -established-> Open -any failure-> Ended
//!                '-request-> Offered -accept-> Open
//! ```
//!
//! Closing makes any handle `Free` again.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::costs::Meter;
use crate::{
    Carrier, Completion, Input, Link, ListenerId, QpId, Rank, SocketId, StreamId, Transport,
};

/// The deepest receive queue of a usual device.
const MOST_RECEIVES: u32 = 1 << 15;

/// Where a stream or a queue pair stands, as far as its node knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The number is not in use.
    #[default]
    Free,
    /// The node has dialled, and waits for the answer.
    Dialling,
    /// A request for a queue pair waits for the node's answer.
    Offered,
    /// It is connected.
    Open,
    /// The dial has failed.
    Refused,
    /// Nothing more will come.
    Ended,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
struct Stream {
    stage: Stage,
    link: Option<(Rank, Transport)>,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
struct QueuePair {
    stage: Stage,
    link: Option<(Rank, Transport)>,
    posted: u32,
    room: u32,
}

/// How a node has misused a handle.
#[derive(Clone, Copy, Debug)]
pub(super) enum Misuse {
    NotOpen(&'static str, u32),
    NotReady(&'static str, u32),
    InUse(&'static str, u32),
    Odd(&'static str, u32),
    TooHigh(&'static str, u32),
    TooManyReceives(QpId, u32),
    NoSuchRank(Rank),
    TakenName(&'static str),
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotOpen(kind, number) => write!(f, "it used {kind} {number}, which is not open"),
            Self::NotReady(kind, number) => {
                write!(f, "it used {kind} {number}, which is not ready for that")
            }
            Self::InUse(kind, number) => {
                write!(f, "it opened {kind} {number}, which has not been closed")
            }
            Self::Odd(kind, number) => {
                write!(f, "it opened {kind} {number}, but odd numbers are for what is accepted")
            }
            Self::TooHigh(kind, number) => {
                write!(f, "it opened {kind} {number}, which is too high")
            }
            Self::TooManyReceives(qp, room) => write!(
                f,
                "it posted more than {room} receives on queue pair {}, which has no room for more",
                qp.0
            ),
            Self::NoSuchRank(rank) => write!(f, "it named rank {rank}, and there is no such rank"),
            Self::TakenName(name) => write!(f, "it counted `{name}`, which wireup counts itself"),
        }
    }
}

pub(super) type Checked<T = ()> = Result<T, Misuse>;

/// Entries by handle. The default stands for a number that is not in use.
#[derive(Clone, Default)]
struct Table<V>(Vec<V>);

impl<V: Copy + Default + PartialEq> Table<V> {
    #[inline]
    fn get(&self, handle: u32) -> V {
        self.0.get(handle as usize).copied().unwrap_or_default()
    }

    #[inline]
    fn set(&mut self, handle: u32, value: V) {
        let index = handle as usize;
        if self.0.len() <= index {
            self.0.resize((index + 1).next_multiple_of(16), V::default());
        }
        self.0[index] = value;
    }

    #[inline]
    fn open(&mut self, kind: &'static str, handle: u32) -> Checked<&mut V> {
        let entry = self.0.get_mut(handle as usize).filter(|entry| **entry != V::default());
        entry.ok_or(Misuse::NotOpen(kind, handle))
    }

    fn in_use(&self) -> impl Iterator<Item = (u32, V)> + '_ {
        (0..).zip(self.0.iter().copied()).filter(|(_, entry)| *entry != V::default())
    }
}

/// Two tables with the same entries hash alike, however far each has grown.
impl<V: Copy + Default + PartialEq + Hash> Hash for Table<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.in_use().for_each(|entry| entry.hash(state));
        state.write_u32(u32::MAX);
    }
}

const STREAM: &str = "stream";
const QP: &str = "queue pair";
const LISTENER: &str = "listener";
const SOCKET: &str = "datagram socket";

#[derive(Clone, Hash)]
pub(super) struct Handles {
    /// Drivers keep tables that are indexed by handle, so a node's own numbers stay below this.
    limit: u32,
    streams: Table<Stream>,
    queue_pairs: Table<QueuePair>,
    listeners: Table<Option<Carrier>>,
    sockets: Table<bool>,
    pub(super) meter: Meter,
}

impl Handles {
    pub(super) fn new(size: u32) -> Self {
        Self {
            limit: size.saturating_mul(32).max(1 << 20),
            streams: Table::default(),
            queue_pairs: Table::default(),
            listeners: Table::default(),
            sockets: Table::default(),
            meter: Meter::default(),
        }
    }

    #[inline]
    pub(super) fn learn<T>(&mut self, input: &Input<T>) {
        match *input {
            Input::Accepted { stream, .. } => {
                self.meter.opened();
                self.streams.set(stream.0, Stream { stage: Stage::Open, link: None })
            }
            Input::Connected { stream, .. } => self.move_stream(stream, Stage::Open),
            Input::DialFailed { stream, .. } => self.move_stream(stream, Stage::Refused),
            Input::End { stream } | Input::Broken { stream, .. } => {
                self.move_stream(stream, Stage::Ended)
            }
            Input::DatagramBound { socket, address: Err(_) } => {
                if let Ok(is_open) = self.sockets.open(SOCKET, socket.0) {
                    *is_open = false;
                    self.meter.closed();
                }
            }
            Input::CmRequest { qp, .. } => {
                let offered =
                    QueuePair { stage: Stage::Offered, room: MOST_RECEIVES, ..Default::default() };
                self.queue_pairs.set(qp.0, offered);
            }
            Input::CmEstablished { qp, .. } => self.hear_from(qp, 0),
            Input::Completion { qp, ref completion } => {
                let was_a_receive =
                    matches!(completion, Completion::Received(_) | Completion::ReceiveFailed(_));
                self.hear_from(qp, was_a_receive.into());
                if was_a_receive {
                    self.meter.received(qp);
                }
            }
            Input::CmRejected { qp, .. }
            | Input::CmFailed { qp, .. }
            | Input::CmDisconnected { qp } => {
                if let Ok(entry) = self.queue_pairs.open(QP, qp.0) {
                    entry.stage = Stage::Ended;
                }
            }
            _ => {}
        }
    }

    fn move_stream(&mut self, stream: StreamId, stage: Stage) {
        if let Ok(entry) = self.streams.open(STREAM, stream.0) {
            entry.stage = stage;
        }
    }

    /// A completion may come before the news that its queue pair is established.
    fn hear_from(&mut self, qp: QpId, receives_used: u32) {
        if let Ok(entry) = self.queue_pairs.open(QP, qp.0) {
            entry.posted = entry.posted.saturating_sub(receives_used);
            if entry.stage == Stage::Dialling {
                entry.stage = Stage::Open;
            }
        }
    }

    fn may_open(&self, kind: &'static str, handle: u32, is_free: bool) -> Checked {
        if handle >= self.limit {
            Err(Misuse::TooHigh(kind, handle))
        } else if handle % 2 == 1 && [STREAM, QP].contains(&kind) {
            Err(Misuse::Odd(kind, handle))
        } else if !is_free {
            Err(Misuse::InUse(kind, handle))
        } else {
            Ok(())
        }
    }

    pub(super) fn listen(&mut self, listener: ListenerId, carrier: Carrier) -> Checked {
        self.may_open(LISTENER, listener.0, self.listeners.get(listener.0).is_none())?;
        self.listeners.set(listener.0, Some(carrier));
        self.meter.opened();
        Ok(())
    }

    pub(super) fn close_listener(&mut self, listener: ListenerId) -> Checked<Option<Carrier>> {
        self.listeners.open(LISTENER, listener.0).map(Option::take).inspect(|_| self.meter.closed())
    }

    #[inline]
    pub(super) fn dial(&mut self, stream: StreamId) -> Checked {
        self.may_open(STREAM, stream.0, self.stream(stream) == Stage::Free)?;
        self.streams.set(stream.0, Stream { stage: Stage::Dialling, link: None });
        self.meter.spent.dials += 1;
        self.meter.opened();
        Ok(())
    }

    #[inline]
    pub(super) fn stream(&self, stream: StreamId) -> Stage {
        self.streams.get(stream.0).stage
    }

    pub(super) fn queue_pair(&self, qp: QpId) -> Stage {
        self.queue_pairs.get(qp.0).stage
    }

    /// A stream that has ended may still be written to, since its node cannot know that sooner.
    #[inline]
    pub(super) fn use_stream(&self, stream: StreamId) -> Checked {
        match self.stream(stream) {
            Stage::Open | Stage::Ended => Ok(()),
            Stage::Free => Err(Misuse::NotOpen(STREAM, stream.0)),
            _ => Err(Misuse::NotReady(STREAM, stream.0)),
        }
    }

    #[inline]
    pub(super) fn close_stream(&mut self, stream: StreamId) -> Checked {
        *self.streams.open(STREAM, stream.0)? = Stream::default();
        self.meter.closed();
        Ok(())
    }

    pub(super) fn bind(&mut self, socket: SocketId) -> Checked {
        self.may_open(SOCKET, socket.0, !self.sockets.get(socket.0))?;
        self.sockets.set(socket.0, true);
        self.meter.opened();
        Ok(())
    }

    pub(super) fn use_socket(&mut self, socket: SocketId) -> Checked {
        self.sockets.open(SOCKET, socket.0).map(drop)
    }

    pub(super) fn connect(&mut self, qp: QpId, room: u32) -> Checked {
        self.may_open(QP, qp.0, self.queue_pair(qp) == Stage::Free)?;
        let room = room.min(MOST_RECEIVES);
        self.queue_pairs
            .set(qp.0, QueuePair { stage: Stage::Dialling, room, ..Default::default() });
        self.meter.spent.dials += 1;
        self.meter.posted(qp, 0, 0);
        Ok(())
    }

    /// Returns whether the request still stands.
    pub(super) fn accept(&mut self, qp: QpId, room: u32) -> Checked<bool> {
        let entry = self.queue_pairs.open(QP, qp.0)?;
        match entry.stage {
            Stage::Ended => Ok(false),
            Stage::Offered if entry.posted > room => Err(Misuse::TooManyReceives(qp, room)),
            Stage::Offered => {
                entry.stage = Stage::Open;
                entry.room = room.min(MOST_RECEIVES);
                self.meter.posted(qp, 0, 0);
                Ok(true)
            }
            _ => Err(Misuse::NotReady(QP, qp.0)),
        }
    }

    pub(super) fn post_receives(&mut self, qp: QpId, count: u32, size: u32) -> Checked {
        let entry = self.queue_pairs.open(QP, qp.0)?;
        if count > entry.room.saturating_sub(entry.posted) {
            return Err(Misuse::TooManyReceives(qp, entry.room));
        }
        entry.posted += count;
        self.meter.posted(qp, count, size);
        Ok(())
    }

    pub(super) fn post_send(&mut self, qp: QpId) -> Checked {
        match self.queue_pairs.open(QP, qp.0)?.stage {
            Stage::Open | Stage::Ended => Ok(()),
            _ => Err(Misuse::NotReady(QP, qp.0)),
        }
    }

    pub(super) fn close_qp(&mut self, qp: QpId) -> Checked {
        *self.queue_pairs.open(QP, qp.0)? = QueuePair::default();
        self.meter.destroyed(qp);
        Ok(())
    }

    #[inline]
    pub(super) fn set_link(&mut self, link: Link, peer: Option<(Rank, Transport)>) -> Checked {
        match link {
            Link::Stream(stream) => {
                self.use_stream(stream)?;
                self.streams.open(STREAM, stream.0)?.link = peer;
            }
            Link::QueuePair(qp) => self.queue_pairs.open(QP, qp.0)?.link = peer,
            Link::Datagram { socket, .. } => self.use_socket(socket)?,
        }
        Ok(())
    }

    /// The streams and queue pairs that count as links.
    pub(super) fn links(&self) -> impl Iterator<Item = (Link, Rank, Transport)> + '_ {
        let streams = self.streams.in_use().map(|(id, it)| (Link::Stream(StreamId(id)), it.link));
        let queue_pairs = self.queue_pairs.in_use().filter(|(_, it)| it.stage != Stage::Ended);
        let queue_pairs = queue_pairs.map(|(id, it)| (Link::QueuePair(QpId(id)), it.link));
        streams.chain(queue_pairs).filter_map(|(link, peer)| Some((link, peer?.0, peer?.1)))
    }

    /// Those that are dead and were never closed. A stream that is still a link is only half closed.
    pub(super) fn leaked(&self) -> impl Iterator<Item = (&'static str, u32)> + '_ {
        let is_dead = |stage| matches!(stage, Stage::Refused | Stage::Ended);
        let streams =
            self.streams.in_use().filter(move |(_, it)| is_dead(it.stage) && it.link.is_none());
        let queue_pairs = self.queue_pairs.in_use().filter(move |(_, it)| is_dead(it.stage));
        streams.map(|(id, _)| (STREAM, id)).chain(queue_pairs.map(|(id, _)| (QP, id)))
    }
}
