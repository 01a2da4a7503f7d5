//! A queue pair: its two ends, and the path between them.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use bytes::Bytes;
use wireup_protocol::host::{KeyMismatch, RdmaKind, check_partition_keys};
use wireup_protocol::{Completion, NetError, QpParams};

use crate::dice::Dice;
use crate::held::Held;
use crate::kernel::slab::{Parties, Slab};
use crate::kernel::{End, Fd, Flow, ProcessId, Side};
use crate::model::fabric::{Fabric, HostId, Nic, Obstacle, Path, PathMetrics};
use crate::model::time::Micros;

pub(super) const RETRY_FOR_EVER: u8 = 7;
/// What RoCE adds to a packet's payload, at most.
const ROCE_HEADERS: u32 = 88;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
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
pub(super) enum Packet {
    Request(Bytes),
    Reply(Bytes),
    ReadyToUse,
    /// From an end that was closed before it was established.
    Reject(Bytes),
    Disconnect,
    Send(Bytes),
}

/// What a process is told of a queue pair.
#[derive(Clone, Debug, Hash)]
pub(crate) enum QpEvent {
    Request { listener: Fd, private: Bytes },
    Established(Bytes),
    Rejected(Bytes),
    Failed(NetError),
    Disconnected,
    Completion(Completion),
}

/// The most private data that a kind of message holds on InfiniBand and RoCE, which pad it to this.
#[derive(Clone, Copy)]
pub(super) enum PrivateData {
    Request = 56,
    Reject = 148,
    Reply = 196,
}

impl PrivateData {
    pub(super) fn fits(self, private: &[u8], kind: RdmaKind) -> bool {
        // On iWARP only librdmacm limits it, which keeps the length in a byte.
        private.len() <= if kind == RdmaKind::Iwarp { u8::MAX.into() } else { self as usize }
    }

    pub(super) fn pad(self, private: &mut Bytes, kind: RdmaKind) {
        if kind != RdmaKind::Iwarp {
            *private =
                private.iter().copied().chain(std::iter::repeat(0)).take(self as usize).collect();
        }
    }
}

/// A process reads these apart, so an event on one may overtake an event on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Channel {
    ConnectionManager,
    Completions,
}

#[derive(Clone)]
pub(super) struct QpEnd {
    pub(super) state: State,
    pub(super) host: HostId,
    /// None until a listener has taken the request.
    pub(super) process: Option<ProcessId>,
    /// At the acceptor, none until its process has read the request.
    pub(super) fd: Option<Fd>,
    pub(super) params: QpParams,
    /// Runs of buffers of one size, as (count, size).
    pub(super) receives: VecDeque<(u32, u32)>,
    /// Each with the time at which it was posted. Only the first is on its way.
    pub(super) outbox: VecDeque<(Micros, Packet)>,
    /// Numbers the first packet's tries, so that an event for an earlier one misses.
    pub(super) attempt: u32,
    pub(super) retries: u8,
    pub(super) not_ready_retries: u8,
    /// Whether the first packet has arrived and only its acknowledgement was lost.
    pub(super) delivered: bool,
    pub(super) has_received: bool,
    pub(super) was_established: bool,
    /// The device that it counts against, if that has a limit.
    pub(super) device: Option<Nic>,
    /// By channel.
    pub(super) events: [VecDeque<QpEvent>; 2],
    /// With the fabric's epoch in which they were found.
    pub(super) metrics: (u32, Option<PathMetrics>),
    pub(super) dice: Dice,
}

impl QpEnd {
    pub(super) fn absent(host: HostId, dice: Dice) -> Self {
        Self {
            state: State::Absent,
            host,
            process: None,
            fd: None,
            params: QpParams::default(),
            receives: VecDeque::new(),
            outbox: VecDeque::new(),
            attempt: 0,
            retries: 0,
            not_ready_retries: 0,
            delivered: false,
            has_received: false,
            was_established: false,
            device: None,
            events: Default::default(),
            metrics: (0, None),
            dice,
        }
    }

    pub(super) fn is_held(&self) -> bool {
        !matches!(self.state, State::Absent | State::Destroyed)
    }

    pub(super) fn is_usable(&self) -> bool {
        matches!(self.state, State::Accepted | State::Established)
    }

    pub(super) fn posted_receives(&self) -> usize {
        self.receives.iter().map(|&(count, _)| count as usize).sum()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.state == State::Established
            && self.outbox.is_empty()
            && self.events.iter().all(VecDeque::is_empty)
    }
}

/// It leaves out times, dice and counts that change nothing.
impl Hash for QpEnd {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self {
            state,
            host: _,
            process,
            fd,
            params,
            receives,
            outbox,
            attempt: _,
            retries,
            not_ready_retries,
            delivered,
            has_received,
            was_established,
            device,
            events,
            metrics: _,
            dice: _,
        } = self;
        (state, process, retries, not_ready_retries.min(&RETRY_FOR_EVER), delivered).hash(hasher);
        outbox.iter().for_each(|(_, packet)| packet.hash(hasher));
        if self.is_held() {
            (fd, params, receives, has_received, was_established, device.is_some(), events)
                .hash(hasher);
        }
    }
}

#[derive(Clone)]
pub(super) struct QueuePair {
    pub(super) kind: RdmaKind,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    /// Whom the dialler hopes to reach. An outsider has no such hope.
    pub(super) peer: Option<ProcessId>,
    /// The listener that has the request, until its process has read that.
    pub(super) listener: Option<u32>,
    pub(super) ends: [QpEnd; 2],
}

impl Hash for QueuePair {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { kind, from, to, peer, listener: _, ends } = self;
        (kind, from.ip(), to, peer, ends).hash(hasher);
    }
}

impl QueuePair {
    pub(super) fn is_iwarp(&self) -> bool {
        self.kind == RdmaKind::Iwarp
    }

    pub(super) fn parties(&self) -> Parties {
        self.ends[0].process.zip(self.peer)
    }

    pub(super) fn flow(&self) -> Option<Flow> {
        let (dialler, peer) = self.parties()?;
        Some(Flow { dialler, peer, from: self.from.ip(), to: self.to.ip() })
    }

    pub(super) fn path(&self, fabric: &Fabric, side: Side) -> Result<Path, Obstacle> {
        let (from, to) =
            if side == Side::Dialler { (self.from, self.to) } else { (self.to, self.from) };
        let own = self.ends[side as usize].host;
        let path = fabric.route_rdma(own, from.ip(), to.ip())?;
        match key_mismatch(fabric, own, path.host).filter(|_| !self.is_iwarp()) {
            Some(obstacle) => Err(obstacle),
            None => Ok(path),
        }
    }

    /// Those of one side's path, or none while it is blocked. They are kept until a fault comes or goes.
    pub(super) fn metrics(&mut self, fabric: &Fabric, side: Side) -> Option<PathMetrics> {
        if self.ends[side as usize].metrics.0 != fabric.epoch() {
            let of_path = |path| fabric.metrics(&path, self.frame(fabric, &path));
            let metrics = match self.peer {
                None => Some(fabric.base_metrics()),
                Some(_) => self.path(fabric, side).ok().map(of_path),
            };
            self.ends[side as usize].metrics = (fabric.epoch(), metrics);
        }
        self.ends[side as usize].metrics.1
    }

    /// What stops one side's packets, or its large ones.
    pub(super) fn obstacle(&self, fabric: &Fabric, side: Side) -> Option<Obstacle> {
        let black_hole = |path| fabric.black_hole(&path, self.frame(fabric, &path));
        self.path(fabric, side).map_or_else(Some, black_hole)
    }

    /// The largest frame that the two ends agree on. They know nothing of the switches between
    /// them, except on InfiniBand, whose subnet manager does.
    fn frame(&self, fabric: &Fabric, path: &Path) -> u32 {
        let mtu = fabric.mtu_of_ends(path);
        match self.kind {
            RdmaKind::Infiniband => 0,
            RdmaKind::Roce => {
                (1 << mtu.saturating_sub(ROCE_HEADERS).clamp(256, 4096).ilog2()) + ROCE_HEADERS
            }
            _ => mtu,
        }
    }
}

/// What the partition keys of two hosts put between them.
pub(in crate::kernel) fn key_mismatch(
    fabric: &Fabric,
    from: HostId,
    to: HostId,
) -> Option<Obstacle> {
    let key = |host| fabric.topology.machine(host).host.partition_key;
    match check_partition_keys(key(from), key(to)).err()? {
        KeyMismatch::OtherPartition => Some(Obstacle::OtherPartition { from, to }),
        KeyMismatch::NoFullMember => Some(Obstacle::NoFullMember { from, to }),
    }
}

impl Index<End> for Slab<QueuePair, Held<QueuePair>> {
    type Output = QpEnd;

    fn index(&self, end: End) -> &QpEnd {
        &self.of(end).ends[end.side as usize]
    }
}

impl IndexMut<End> for Slab<QueuePair, Held<QueuePair>> {
    fn index_mut(&mut self, end: End) -> &mut QpEnd {
        &mut self.of_mut(end).ends[end.side as usize]
    }
}
