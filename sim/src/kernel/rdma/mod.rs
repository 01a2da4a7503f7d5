//! Reliable queue pairs. This file has the connection manager's calls and the work requests, and
//! [`wire`] what passes between the two ends.

mod pair;
mod wire;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::{Completion, NetError, Port, QpParams, WorkError};

pub(super) use self::pair::key_mismatch;
pub(crate) use self::pair::{Channel, QpEvent};
use self::pair::{Packet, PrivateData, QpEnd, QueuePair, State};
use super::descriptors::Descriptors;
use super::listeners::Listeners;
use super::notice::Invalid;
use super::processes::OUTSIDE_ADDRESS;
use super::slab::Slab;
use super::tcp::ephemeral_port;
use super::{Context, End, EndInfo, Event, Fd, Finding, Misuse, ProcessId, Roster, Side, Source};
use crate::held::Held;
use crate::model::fabric::{HostId, Nic, PathMetrics};

/// The connection manager drops requests, without an answer, while this many are unread.
const CM_BACKLOG: u32 = 1024;

#[derive(Clone, Default)]
pub(crate) struct QueuePairs {
    pairs: Slab<QueuePair, Held<QueuePair>>,
    descriptors: Held<Descriptors>,
    listeners: Held<Listeners>,
    /// On each device that has a limit, which is known by its first interface.
    in_use: BTreeMap<Nic, u32>,
}

impl QueuePairs {
    /// Listens on every RDMA device of the host, and returns the port.
    pub(crate) fn listen(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        port: Port,
    ) -> Result<u16, NetError> {
        // A listener's queue holds one more than its backlog.
        self.listeners.open(cx, socket, (super::Scope::All, port), CM_BACKLOG - 1)
    }

    /// It does nothing if `listen` had failed.
    pub(super) fn close_listener(&mut self, cx: &mut Context, process: ProcessId, fd: Fd) {
        if let Some(index) = self.listeners.find(process, fd) {
            self.listeners.close(index, false);
            cx.processes.close_file(process);
        }
    }

    /// Asks for a queue pair. Every failure comes as an event.
    pub(crate) fn connect(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        (from, to, peer): (IpAddr, SocketAddr, ProcessId),
        private: Bytes,
        params: QpParams,
    ) {
        let host = cx.processes.host(socket.0);
        let kind = cx.fabric.topology.device_at(host, from);
        let end = self.open(cx, socket, host, (from, to, Some(peer)), kind);
        self.pairs[end].params = params;
        let why_not = match kind {
            None => Invalid::NoDevice,
            Some(kind) if !PrivateData::Request.fits(&private, kind) => Invalid::LongPrivateData,
            Some(_) if !self.create(cx, end, from) => return,
            Some(_) => return self.post(cx, end, Packet::Request(private)),
        };
        self.refuse(cx, end, why_not);
    }

    /// An outsider asks a port of a host's first device, and says whether there is one.
    pub(crate) fn connect_from_outside(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        (host, port): (HostId, u16),
        mut private: Bytes,
    ) -> bool {
        let interfaces = &cx.fabric.topology.machine(host).host.interfaces;
        let device = interfaces
            .iter()
            .find_map(|it| Some((it.rdma.as_ref()?.kind, it.nets().next()?.addr())));
        if let Some((kind, ip)) = device {
            let end =
                self.open(cx, socket, host, (OUTSIDE_ADDRESS, (ip, port).into(), None), Some(kind));
            private.truncate(PrivateData::Request as usize);
            self.post(cx, end, Packet::Request(private));
        }
        device.is_some()
    }

    fn open(
        &mut self,
        cx: &mut Context,
        (process, fd): (ProcessId, Fd),
        host: HostId,
        (from, to, peer): (IpAddr, SocketAddr, Option<ProcessId>),
        kind: Option<RdmaKind>,
    ) -> End {
        let mut dice = cx.choices.dice_of_dial([peer.and(Some(process)), peer], [from, to.ip()]);
        let from = SocketAddr::new(from, ephemeral_port(&mut dice));
        let dialler = QpEnd {
            state: State::Connecting,
            process: Some(process),
            fd: Some(fd),
            ..QpEnd::absent(host, dice.split(0))
        };
        let ends = [dialler, QpEnd::absent(host, dice.split(1))];
        let kind = kind.unwrap_or(RdmaKind::Infiniband);
        let end = self.pairs.insert(QueuePair { kind, from, to, peer, listener: None, ends });
        self.descriptors.insert(process, fd, end);
        end
    }

    /// Takes one of the queue pairs of the device behind an address, or fails the end.
    fn create(&mut self, cx: &mut Context, end: End, ip: IpAddr) -> bool {
        let (topology, host) = (cx.fabric.topology, self.pairs[end].host);
        let Some(limit) = topology.machine(host).limits.queue_pairs else { return true };
        let Some(device) = topology.device_behind(host, ip) else { return true };
        let in_use = self.in_use.entry(device).or_default();
        if *in_use >= limit {
            cx.found(self.pairs.of(end).flow(), Finding::DeviceFull(device));
            self.fail(cx, end, Some(QpEvent::Failed(NetError::OutOfMemory)));
            return false;
        }
        *in_use += 1;
        self.pairs[end].device = Some(device);
        true
    }

    fn refuse(&mut self, cx: &mut Context, end: End, why: Invalid) {
        cx.found(self.pairs.of(end).flow(), Finding::Invalid(why));
        self.fail(cx, end, Some(QpEvent::Failed(NetError::InvalidArgument)));
    }

    /// The end behind a descriptor.
    pub(crate) fn socket(&self, process: ProcessId, fd: Fd) -> End {
        self.descriptors.of(process, fd)
    }

    pub(crate) fn accept(
        &mut self,
        cx: &mut Context,
        end: End,
        private: Bytes,
        mut params: QpParams,
    ) {
        assert_eq!(end.side, Side::Acceptor, "only a request is accepted");
        if self.has_news(end, Channel::ConnectionManager) {
            // It has failed, and its owner is about to hear of that.
            return;
        }
        let pair = self.pairs.of_mut(end);
        if !PrivateData::Reply.fits(&private, pair.kind) {
            return self.refuse(cx, end, Invalid::LongPrivateData);
        } else if pair.ends[1].state == State::Failed {
            return self.fail(cx, end, Some(QpEvent::Failed(NetError::InvalidArgument)));
        }
        let ip = pair.to.ip();
        if !self.create(cx, end, ip) {
            return;
        }
        let pair = self.pairs.of_mut(end);
        params.retry_count = pair.ends[0].params.retry_count;
        pair.ends[1].state = State::Accepted;
        pair.ends[1].params = params;
        self.post(cx, end, Packet::Reply(private));
        // iWARP has no third message.
        if self.pairs.of(end).is_iwarp() {
            self.establish(cx, end, Bytes::new());
        }
    }

    pub(crate) fn post_receives(&mut self, cx: &mut Context, end: End, count: u32, size: u32) {
        let own = &mut self.pairs[end];
        match own.receives.back_mut() {
            _ if count == 0 => return,
            Some((earlier, same)) if *same == size => *earlier += count,
            _ => own.receives.push_back((count, size)),
        }
        if own.state == State::Failed {
            self.flush(cx, end);
        }
    }

    pub(crate) fn post_send(&mut self, cx: &mut Context, end: End, bytes: Bytes) {
        let own = &self.pairs[end];
        if own.state == State::Failed {
            return self.tell(
                cx,
                end,
                QpEvent::Completion(Completion::SendFailed(WorkError::Flushed)),
            );
        }
        assert!(own.is_usable(), "clients send only once they have connected or accepted");
        if self.pairs.of(end).is_iwarp() && end.side == Side::Acceptor && !own.has_received {
            cx.misused(own.process.expect("it has sent"), Misuse::ResponderSentFirst);
            return self.tear_down(cx, end);
        }
        self.post(cx, end, Packet::Send(bytes));
    }

    /// Disconnects, or rejects with `private`. If that is too long to send, an empty one goes.
    pub(crate) fn close(&mut self, cx: &mut Context, process: ProcessId, fd: Fd, private: Bytes) {
        let end = self.descriptors.remove(process, fd).expect("clients close only what they hold");
        let fits = PrivateData::Reject.fits(&private, self.pairs.of(end).kind);
        self.destroy(cx, end, Some(if fits { private } else { Bytes::new() }));
    }

    /// Answers a wake with one event, and wakes the process again if there are more. `name` gives
    /// the descriptor of a request, and is told who made that.
    pub(crate) fn next_event(
        &mut self,
        cx: &mut Context,
        end: End,
        channel: Channel,
        name: impl FnOnce(&Context, ProcessId) -> Fd,
    ) -> Option<(Fd, QpEvent)> {
        let QueuePair { kind, listener, ends, .. } = self.pairs.of_mut(end);
        let dialler = ends[0].process.expect("somebody dialled");
        let own = &mut ends[end.side as usize];
        let mut event = own.events[channel as usize].pop_front()?;
        if !own.events[channel as usize].is_empty() {
            cx.timeline.schedule(0, Event::Ready(Source::QueuePair(end, channel)));
        }
        match &mut event {
            QpEvent::Request { private, .. } => {
                PrivateData::Request.pad(private, *kind);
                self.listeners.release_request(listener.take().expect("it took the request"), end);
                let fd = *own.fd.insert(name(cx, dialler));
                self.descriptors.insert(own.process.expect("it is told"), fd, end);
            }
            QpEvent::Established(private) if end.side == Side::Dialler => {
                PrivateData::Reply.pad(private, *kind)
            }
            QpEvent::Rejected(private) => PrivateData::Reject.pad(private, *kind),
            _ => {}
        }
        Some((own.fd.expect("the request comes first"), event))
    }

    /// The address that was dialled, and the dialler's.
    pub(crate) fn addresses(&self, end: End) -> (SocketAddr, SocketAddr) {
        (self.pairs.of(end).to, self.pairs.of(end).from)
    }

    /// Whose end it is, or was.
    pub(crate) fn process(&self, end: End) -> Option<ProcessId> {
        self.pairs[end].process
    }

    /// Whose end it is, unless it has been closed.
    pub(super) fn holder(&self, end: End) -> Option<ProcessId> {
        (self.pairs.exists(end) && self.pairs[end].is_held()).then(|| self.process(end))?
    }

    /// How an end stands, unless it is dead or no packet can cross its queue pair.
    pub(crate) fn inspect(&mut self, cx: &Context, end: End) -> Option<EndInfo> {
        let pair = self.pairs.of_mut(end);
        let is_usable = pair.ends[end.side as usize].is_usable();
        pair.metrics(&cx.fabric, Side::Dialler).filter(|_| is_usable)?;
        pair.metrics(&cx.fabric, Side::Acceptor)?;
        Some(EndInfo {
            connection: end.slot,
            host: pair.ends[end.side as usize].host,
            address: if end.side == Side::Dialler { pair.from.ip() } else { pair.to.ip() },
            at_rest: pair.ends.iter().all(QpEnd::is_at_rest),
        })
    }

    pub(super) fn exit(&mut self, cx: &mut Context, process: ProcessId, loses_power: bool) {
        for index in self.listeners.of(process) {
            self.listeners.close(index, loses_power);
        }
        // Requests that it has not read have no descriptor yet.
        self.descriptors.remove_all(process);
        let ends = self.pairs.all().flat_map(|(end, _)| [end, end.other()]);
        for end in ends.filter(|&end| self.holder(end) == Some(process)).collect::<Vec<_>>() {
            self.destroy(cx, end, (!loses_power).then(Bytes::new));
        }
    }

    pub(super) fn forget_listeners(&mut self, process: ProcessId) {
        self.listeners.forget(process);
    }

    pub(super) fn reset(
        &mut self,
        cx: &mut Context,
        fault: usize,
        is_doomed: impl Fn([Option<ProcessId>; 2]) -> bool,
    ) {
        let doomed = self.pairs.all().filter(|(_, QueuePair { ends, .. })| {
            is_doomed(ends.each_ref().map(|end| end.process)) && ends.iter().any(QpEnd::is_usable)
        });
        for end in doomed.map(|(end, _)| end).collect::<Vec<_>>() {
            cx.found(self.pairs.of(end).flow(), Finding::Reset(fault));
            self.tear_down(cx, end);
        }
    }
}

/// What a search must see to list its steps and tell states apart.
impl QueuePairs {
    pub(super) fn roster(&self) -> Roster {
        self.pairs.roster(QueuePair::parties)
    }

    pub(crate) fn parties(&self, end: End) -> super::Parties {
        self.pairs.of(end).parties()
    }

    pub(super) fn hash_all(&self, roster: &Roster, state: &mut impl Hasher) {
        let Self { pairs, listeners, descriptors: _, in_use: _ } = self;
        listeners.hash_all(None, state);
        roster.diallers().for_each(|end| pairs.stored(end).hash(state));
    }

    pub(super) fn has_news(&self, end: End, channel: Channel) -> bool {
        !self.pairs[end].events[channel as usize].is_empty()
    }

    pub(super) fn last_metrics(&self, end: End) -> Option<PathMetrics> {
        self.pairs[end].metrics.1
    }

    /// Whether it ignores what arrives.
    pub(crate) fn is_over(&self, end: End) -> bool {
        matches!(self.pairs[end].state, State::Failed | State::Destroyed)
    }

    /// Whether the next completion is that of a work request that was flushed.
    pub(crate) fn is_flushing(&self, end: End) -> bool {
        use Completion::{ReceiveFailed, SendFailed};
        self.pairs.exists(end)
            && matches!(
                self.pairs[end].events[Channel::Completions as usize].front(),
                Some(QpEvent::Completion(
                    SendFailed(WorkError::Flushed) | ReceiveFailed(WorkError::Flushed)
                ))
            )
    }

    /// Whether the packet on its way asks for the queue pair.
    pub(crate) fn is_requesting(&self, from: End) -> bool {
        matches!(self.pairs[from].outbox.front(), Some((_, Packet::Request(_))))
    }

    /// Whether the packet on its way is a send, no completion waits at either end, and there is a
    /// receive for every send that has been posted.
    pub(crate) fn completes_at_once(&self, from: End) -> bool {
        let outbox = &self.pairs[from].outbox;
        matches!(outbox.front(), Some((_, Packet::Send(_))))
            && outbox.len() <= self.pairs[from.other()].posted_receives()
            && !self.has_news(from, Channel::Completions)
            && !self.has_news(from.other(), Channel::Completions)
    }
}
