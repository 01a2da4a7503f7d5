//! A queue pair as its process sees it: the connection manager's calls and events, work requests
//! and their completions.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::job::LinkEnd;
use wireup_protocol::{Completion, Input, NetError, Node, QpId, QpParams, Rank, WorkError};

use super::{Channel, News, Packet, QpEnd, QueuePair, State};
use crate::clock::Micros;
use crate::fabric::HostId;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Side, Sockets};
use crate::world::connection::Origin;
use crate::world::dial::STRANGER_ADDRESS;
use crate::world::listen::Kind;
use crate::world::notes::Finding;
use crate::world::{Wake, World};

/// The connection manager's events pass through the kernel, and may be this many trips late.
const SLOWEST_EVENT: Micros = 3;
/// InfiniBand and RoCE pad private data to this length, and allow no more.
const PRIVATE_DATA: usize = 56;
/// More than any device's queue holds.
const MOST_RECEIVES: u64 = 1 << 20;

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(in crate::world) fn cm_connect(
        &mut self,
        rank: Rank,
        qp: QpId,
        peer: Rank,
        (from, to): (IpAddr, SocketAddr),
        private: Bytes,
        params: QpParams,
    ) {
        self.milestone(rank, Milestone::Dial);
        let host = self.processes[rank.index()].host;
        let end = self.open_queue_pair(Some(rank), host, from, to, Origin::Rank { peer });
        (self.queue_pairs[end].handle, self.queue_pairs[end].params) = (Some(qp), params);
        self.processes[rank.index()].queue_pairs.insert(qp.0, end);
        let why_not = match self.fabric.topology.device_at(host, from) {
            None => "the source address has no RDMA device",
            Some(_) if private.len() > PRIVATE_DATA => "the private data is too long",
            Some(fabric) => {
                self.queue_pairs.of_mut(end).fabric = fabric;
                return self.post(end, Packet::Request(private));
            }
        };
        self.note_qp(end, Some(Finding::Invalid(why_not)));
        self.fail_qp(end, Some(News::Failed(NetError::InvalidArgument)));
    }

    /// A stranger asks for a queue pair, and never sends on it.
    pub(in crate::world) fn cm_connect_as_stranger(
        &mut self,
        fault: usize,
        host: HostId,
        port: u16,
        mut private: Bytes,
    ) {
        let interfaces = &self.fabric.topology.machine(host).host.interfaces;
        let device = interfaces.iter().find_map(|interface| {
            Some((interface.rdma.as_ref()?.kind, interface.nets().next()?.addr()))
        });
        let Some((fabric, ip)) = device else { return };
        let end = self.open_queue_pair(
            None,
            host,
            STRANGER_ADDRESS,
            SocketAddr::new(ip, port),
            Origin::Stranger { fault },
        );
        self.queue_pairs.of_mut(end).fabric = fabric;
        private.truncate(PRIVATE_DATA);
        self.post(end, Packet::Request(private));
    }

    pub(in crate::world) fn cm_accept(
        &mut self,
        rank: Rank,
        qp: QpId,
        private: Bytes,
        params: QpParams,
    ) {
        let Some(end) = self.qp_end(rank, qp, "accepted", |end| !end.is_usable()) else { return };
        if self.queue_pairs[end].state == State::Connecting && end.side == Side::Acceptor {
            (self.queue_pairs[end].state, self.queue_pairs[end].params) = (State::Accepted, params);
            self.post(end, Packet::Reply(private));
            // iWARP has no third message.
            if self.queue_pairs.of(end).fabric == RdmaKind::Iwarp {
                self.establish(end, Bytes::new());
            }
        }
    }

    pub(in crate::world) fn post_receives(&mut self, rank: Rank, qp: QpId, count: u32, size: u32) {
        let Some(end) = self.qp_end(rank, qp, "posted receives on", |_| true).filter(|_| count > 0)
        else {
            return;
        };
        let posted: u64 = self.queue_pairs[end].receives.iter().map(|run| u64::from(run.0)).sum();
        if posted + u64::from(count) > MOST_RECEIVES {
            return self.violation(
                rank,
                "bad-handle",
                format!("it posted more than {MOST_RECEIVES} receives on queue pair {}", qp.0),
            );
        }
        match self.queue_pairs[end].receives.back_mut() {
            Some((earlier, same)) if *same == size => *earlier += count,
            _ => self.queue_pairs[end].receives.push_back((count, size)),
        }
        if self.queue_pairs[end].state == State::Failed {
            self.flush(end);
        }
    }

    pub(in crate::world) fn post_send(&mut self, rank: Rank, qp: QpId, bytes: Bytes) {
        let Some(end) = self.qp_end(rank, qp, "sent on", |end| end.state != State::Connecting)
        else {
            return;
        };
        if self.queue_pairs[end].state == State::Failed {
            return self.tell(end, News::Completion(Completion::SendFailed(WorkError::Flushed)));
        }
        if self.queue_pairs.of(end).fabric == RdmaKind::Iwarp
            && end.side == Side::Acceptor
            && !self.queue_pairs[end].has_received
        {
            self.violation(
                rank,
                "responder-sent-first",
                "it sent on an iWARP connection that it had accepted, before receiving anything"
                    .to_owned(),
            );
            return self.tear_down(end);
        }
        self.post(end, Packet::Send(bytes));
    }

    /// Rejecting is closing, with something to say.
    pub(in crate::world) fn close_qp(&mut self, rank: Rank, qp: QpId, private: Bytes) {
        if let Some(end) = self.qp_end(rank, qp, "closed", |_| true) {
            self.processes[rank.index()].queue_pairs.remove(qp.0);
            self.destroy(end, Some(private));
        }
    }

    /// Takes an end from its owner. Without a goodbye, the power went.
    pub(in crate::world) fn destroy(&mut self, end: End, goodbye: Option<Bytes>) {
        let own = &mut self.queue_pairs[end];
        (own.state, own.handle, own.link) = (State::Destroyed, None, None);
        own.news.iter_mut().for_each(|news| news.clear());
        self.clear_outbox(end);
        if !self.queue_pairs[end.other()].is_held() {
            self.queue_pairs.remove(end);
        } else if let Some(private) = goodbye {
            self.post(end, Packet::Goodbye(private));
        }
    }

    /// Both ends learn that the connection is gone, as when iWARP's TCP connection is reset.
    pub(in crate::world) fn tear_down(&mut self, end: End) {
        for end in [end, end.other()] {
            if self.queue_pairs.exists(end) {
                let news = if self.queue_pairs[end].is_usable() {
                    News::Disconnected
                } else {
                    News::Failed(NetError::Reset)
                };
                self.fail_qp(end, Some(news));
            }
        }
    }

    /// Tells an end's owner one thing.
    pub(in crate::world) fn poll_qp(&mut self, rank: Rank, end: End, channel: Channel) {
        let Some(news) = self
            .queue_pairs
            .exists(end)
            .then(|| self.queue_pairs[end].news[channel as usize].pop_front())
            .flatten()
        else {
            return;
        };
        if !self.queue_pairs[end].news[channel as usize].is_empty() {
            self.wake(rank, 0, Wake::QueuePair(end, channel));
        }
        let QueuePair { fabric, from: remote, to: local, .. } = *self.queue_pairs.of(end);
        let padded = |private: Bytes| match fabric {
            RdmaKind::Iwarp => private,
            _ => private.iter().copied().chain(std::iter::repeat(0)).take(PRIVATE_DATA).collect(),
        };
        let own = &mut self.queue_pairs[end];
        own.told_of_end |= matches!(news, News::Rejected(_) | News::Failed(_) | News::Disconnected);
        let handle = own.handle;
        let qp = handle.unwrap_or_else(|| QpId(self.accepted_handle(rank, end, Kind::QueuePairs)));
        self.queue_pairs[end].handle = Some(qp);
        let input = match news {
            News::Request(listener, private) => {
                self.milestone(rank, Milestone::Accept);
                self.trace.dialled_by(self.clock.now(), || self.queue_pairs[end.other()].owner);
                Input::CmRequest { listener, qp, local, remote, private: padded(private) }
            }
            News::Established(private) => {
                self.milestone(rank, Milestone::Connect);
                Input::CmEstablished { qp, private: padded(private) }
            }
            News::Rejected(private) => Input::CmRejected { qp, private: padded(private) },
            News::Failed(error) => Input::CmFailed { qp, error },
            News::Disconnected => Input::CmDisconnected { qp },
            News::Completion(completion) => Input::Completion { qp, completion },
        };
        self.feed(rank, input);
    }

    /// Lists the ends of links, and the queue pairs that are dead and were never closed.
    pub(in crate::world) fn audit_queue_pairs(
        &mut self,
        links: &mut Vec<LinkEnd>,
        leaks: &mut Vec<(Rank, IpAddr)>,
    ) {
        for dialler in self.queue_pairs.all().map(|(end, _)| end).collect::<Vec<_>>() {
            let is_whole = self.queue_pairs[dialler].link.is_none()
                || (self.qp_way(dialler).is_some() && self.qp_way(dialler.other()).is_some());
            let QueuePair { from, to, ends, .. } = self.queue_pairs.of(dialler);
            for (own, (addr, other)) in
                ends.iter().zip([(from.ip(), to.ip()), (to.ip(), from.ip())])
            {
                let Some(rank) = own.owner.filter(|_| own.handle.is_some()) else { continue };
                if own.told_of_end {
                    leaks.push((rank, other));
                } else if let Some((peer, transport)) =
                    own.link.filter(|_| own.is_usable() && is_whole)
                {
                    let mut link = LinkEnd::new(
                        1 << 62 | u64::from(dialler.slot),
                        rank,
                        peer,
                        transport,
                        addr,
                    );
                    link.interface =
                        self.fabric.topology.holder_on(own.host, addr).map_or(0, |nic| nic.index);
                    (link.at_rest, link.credits) =
                        (ends.iter().all(QpEnd::is_at_rest), own.credits);
                    links.push(link);
                }
            }
        }
    }

    pub(in crate::world) fn qp_end(
        &mut self,
        rank: Rank,
        qp: QpId,
        verb: &str,
        allowed: impl Fn(&QpEnd) -> bool,
    ) -> Option<End> {
        let end = self.processes[rank.index()]
            .queue_pairs
            .get(qp.0)
            .filter(|&end| allowed(&self.queue_pairs[end]));
        if end.is_none() {
            self.violation(
                rank,
                "bad-handle",
                format!("it {verb} queue pair {}, which is not ready for that", qp.0),
            );
        }
        end
    }

    pub(super) fn establish(&mut self, end: End, private: Bytes) {
        self.queue_pairs[end].state = State::Established;
        self.tell(end, News::Established(private));
    }

    /// Moves an end to the error state, where every work request is flushed.
    pub(super) fn fail_qp(&mut self, end: End, news: Option<News>) {
        let own = &mut self.queue_pairs[end];
        if !own.is_held() {
            return;
        } else if own.owner.is_none() {
            return self.destroy(end, None);
        }
        own.state = State::Failed;
        news.into_iter().for_each(|news| self.tell(end, news));
        self.flush(end);
    }

    pub(super) fn tell(&mut self, end: End, news: News) {
        let trip = self.fabric.topology.latency + self.fabric.topology.jitter;
        let own = &mut self.queue_pairs[end];
        let Some(owner) = own.owner else { return };
        let (channel, longest) = match news {
            News::Completion(_) => (Channel::Completions, 1),
            _ => (Channel::ConnectionManager, SLOWEST_EVENT * trip.min(1000)),
        };
        own.news[channel as usize].push_back(news);
        if own.news[channel as usize].len() == 1 {
            let after = own.dice.up_to(longest);
            self.wake(owner, after, Wake::QueuePair(end, channel));
        }
    }

    fn flush(&mut self, end: End) {
        let own = &mut self.queue_pairs[end];
        let sends =
            own.outbox.iter().filter(|(_, packet)| matches!(packet, Packet::Send(_))).count();
        let receives: usize = own.receives.drain(..).map(|(count, _)| count as usize).sum();
        self.clear_outbox(end);
        let flushed = std::iter::repeat_n(Completion::SendFailed(WorkError::Flushed), sends);
        for completion in flushed
            .chain(std::iter::repeat_n(Completion::ReceiveFailed(WorkError::Flushed), receives))
        {
            self.tell(end, News::Completion(completion));
        }
    }

    fn open_queue_pair(
        &mut self,
        owner: Option<Rank>,
        host: HostId,
        from: IpAddr,
        to: SocketAddr,
        origin: Origin,
    ) -> End {
        let (dice, port) = self.dice_for_dial(owner, origin, from, to.ip());
        self.queue_pairs.insert(QueuePair {
            fabric: RdmaKind::Infiniband,
            from: SocketAddr::new(from, port),
            to,
            origin,
            ends: [
                QpEnd::new(State::Connecting, host, owner, dice.split(0)),
                QpEnd::new(State::Absent, host, None, dice.split(1)),
            ],
        })
    }
}
