//! A node's connections, and the bound on those that have not proved who they are.
//!
//! A queue pair under a [`Channel`] is a stream of bytes too, so the rest of the protocol does not
//! tell the two apart.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::handshake::{Handshake, preamble};
use super::profiles::{STRANGER, Timer};
use crate::cts::{Channel, Queue, Style};
use crate::host::RdmaKind;
use crate::wire::Unread;
use crate::{Boot, Bytes, Link, Mac, Out, QpId, QpParams, Rank, StreamId};

/// How long an inbound connection has to prove itself.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for unproved connections, on top of [`DIALS_PER_PEER`] for each rank.
const SPARE_ROOM: usize = 64;
const DIALS_PER_PEER: usize = 4;
/// The age of so few is not kept, so that the order in which peers dial leaves no trace.
const AGELESS: usize = 32;
/// Eight tries find a dead path in half a second, where Linux's own take 4 to 17 s.
const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Handle {
    Stream(StreamId),
    QueuePair(QpId),
}

impl Handle {
    const QUEUE_PAIR: u64 = 1 << 32;

    pub(super) fn from_token(token: u64) -> Self {
        if token & Self::QUEUE_PAIR == 0 {
            Self::Stream(StreamId(token as u32))
        } else {
            Self::QueuePair(QpId(token as u32))
        }
    }

    fn token(self) -> u64 {
        match self {
            Self::Stream(stream) => stream.0.into(),
            Self::QueuePair(qp) => Self::QUEUE_PAIR | u64::from(qp.0),
        }
    }
}

impl From<Handle> for Link {
    fn from(handle: Handle) -> Self {
        match handle {
            Handle::Stream(stream) => Self::Stream(stream),
            Handle::QueuePair(qp) => Self::QueuePair(qp),
        }
    }
}

/// One connection's way to the driver.
pub(super) struct Io<'a> {
    handle: Handle,
    channel: Option<&'a mut Channel>,
    out: &'a mut Out<Timer>,
}

impl Io<'_> {
    pub(super) fn write(&mut self, bytes: impl Into<Bytes>) {
        match (self.handle, &mut self.channel) {
            (_, Some(channel)) => channel.write(bytes.into(), self.out),
            (Handle::Stream(stream), None) => self.out.write(stream, bytes),
            (Handle::QueuePair(_), None) => {}
        }
    }

    pub(super) fn nonce(&mut self) {
        self.out.nonce(self.handle.token());
    }

    pub(super) fn sign(&mut self, data: Bytes) {
        self.out.sign(self.handle.token(), data);
    }

    pub(super) fn verify(&mut self, data: Bytes, mac: Mac) {
        self.out.verify(self.handle.token(), data, mac);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Streams {
    open: BTreeMap<Handle, Stream>,
    /// Inbound and unproved, oldest first.
    unproved: VecDeque<Handle>,
    room: usize,
    queue: Queue,
    version: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub(super) role: Role,
    pub(super) unread: Unread,
    pub(super) channel: Option<Box<Channel>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Handshake(Box<Handshake>),
    Link(Rank),
}

impl Stream {
    pub(super) fn parts<'a>(
        &'a mut self,
        handle: Handle,
        out: &'a mut Out<Timer>,
    ) -> (&'a mut Role, &'a mut Unread, Io<'a>) {
        (&mut self.role, &mut self.unread, Io { handle, channel: self.channel.as_deref_mut(), out })
    }
}

fn params(queue: Queue) -> QpParams {
    QpParams { ack_timeout: ACK_TIMEOUT, ..QpParams::default() }
        .with_room_for(queue.most_receives())
}

impl Streams {
    pub(super) fn new(boot: &Boot, queue: Queue) -> Self {
        // Strangers never get more than half of the descriptors.
        let affordable = boot
            .open_files
            .map_or(usize::MAX, |limit| (limit as usize / 2).saturating_sub(2).max(1));
        let room = (SPARE_ROOM + DIALS_PER_PEER * boot.size as usize).min(affordable);
        Self {
            open: BTreeMap::new(),
            unproved: VecDeque::new(),
            room,
            queue,
            version: boot.host.version,
        }
    }

    pub(super) fn get(&mut self, handle: Handle) -> Option<&mut Stream> {
        self.open.get_mut(&handle)
    }

    pub(super) fn handshake(&self, handle: Handle) -> Option<&Handshake> {
        match &self.open.get(&handle)?.role {
            Role::Handshake(handshake) => Some(handshake),
            Role::Link(_) => None,
        }
    }

    pub(super) fn shake<R>(
        &mut self,
        handle: Handle,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Handshake, &mut Io) -> R,
    ) -> Option<R> {
        let (Role::Handshake(handshake), _, mut io) = self.get(handle)?.parts(handle, out) else {
            return None;
        };
        Some(step(handshake, &mut io))
    }

    pub(super) fn write(&mut self, handle: Handle, bytes: Bytes, out: &mut Out<Timer>) {
        if let Some(stream) = self.get(handle) {
            stream.parts(handle, out).2.write(bytes);
        }
    }

    /// Opens a queue pair if the rail has an RDMA fabric, and otherwise a stream.
    pub(super) fn dial(
        &mut self,
        handshake: Handshake,
        from: IpAddr,
        to: SocketAddr,
        fabric: Option<RdmaKind>,
        out: &mut Out<Timer>,
    ) -> Handle {
        let peer = handshake.peer().expect("a dialler knows whom it wants");
        let (handle, channel) = match fabric {
            None => (Handle::Stream(out.dial(peer, to, Some(from))), None),
            Some(fabric) => {
                let qp = out.cm_connect(peer, to, from, preamble(self.version), params(self.queue));
                (
                    Handle::QueuePair(qp),
                    Some(Channel::new(qp, Style::CtsIsFree, self.queue, fabric, true, out)),
                )
            }
        };
        self.track(handshake, handle, channel);
        handle
    }

    pub(super) fn accept_stream(
        &mut self,
        handshake: Handshake,
        stream: StreamId,
        out: &mut Out<Timer>,
    ) {
        self.admit(handshake, Handle::Stream(stream), None, out);
    }

    pub(super) fn accept_queue_pair(
        &mut self,
        handshake: Handshake,
        qp: QpId,
        fabric: RdmaKind,
        out: &mut Out<Timer>,
    ) {
        let channel = Channel::new(qp, Style::CtsIsFree, self.queue, fabric, false, out);
        out.cm_accept(qp, Bytes::new(), params(self.queue));
        self.admit(handshake, Handle::QueuePair(qp), Some(channel), out);
    }

    pub(super) fn promote(&mut self, handle: Handle, peer: Rank, out: &mut Out<Timer>) {
        self.stop_timing(handle, out);
        self.open.entry(handle).and_modify(|state| state.role = Role::Link(peer));
    }

    pub(super) fn close(&mut self, handle: Handle, out: &mut Out<Timer>) {
        self.stop_timing(handle, out);
        match (self.open.remove(&handle), handle) {
            (Some(_), Handle::Stream(stream)) => out.close(stream),
            (Some(_), Handle::QueuePair(qp)) => out.close_qp(qp),
            (None, _) => {}
        }
    }

    pub(super) fn audit(&self, out: &mut Out<Timer>) {
        let links = self.open.values().filter(|stream| matches!(stream.role, Role::Link(_)));
        links.filter_map(|stream| stream.channel.as_ref()).for_each(|channel| channel.audit(out));
    }

    /// Takes an inbound connection. Without room it closes the oldest that has sent no hello, else
    /// the oldest of all; a real peer dials again.
    fn admit(
        &mut self,
        handshake: Handshake,
        handle: Handle,
        channel: Option<Channel>,
        out: &mut Out<Timer>,
    ) {
        if self.unproved.len() >= self.room {
            let mute = |old: &&Handle| {
                self.handshake(**old).is_some_and(|handshake| handshake.hello().is_none())
            };
            if let Some(&old) = self.unproved.iter().find(mute).or(self.unproved.front()) {
                out.mark("stranger evicted");
                self.close(old, out);
            }
        }
        self.track(handshake, handle, channel);
        self.unproved.push_back(handle);
        if self.unproved.len() <= AGELESS && self.room >= 2 * AGELESS {
            self.unproved.make_contiguous().sort_unstable();
        }
        out.set_timer(STRANGER.of(handle.token()), STRANGER_TIMEOUT);
    }

    fn track(&mut self, handshake: Handshake, handle: Handle, channel: Option<Channel>) {
        let role = Role::Handshake(handshake.into());
        self.open.insert(
            handle,
            Stream { role, unread: Unread::default(), channel: channel.map(Box::new) },
        );
    }

    fn stop_timing(&mut self, handle: Handle, out: &mut Out<Timer>) {
        if let Some(at) = self.unproved.iter().position(|&unproved| unproved == handle) {
            self.unproved.remove(at);
            out.cancel_timer(STRANGER.of(handle.token()));
        }
    }
}
