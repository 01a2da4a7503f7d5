//! What passes between the two ends of a queue pair: set-up, sends, and their retries.

use bytes::Bytes;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::{Completion, NetError, Node, WorkError};

use super::{News, Packet, State};
use crate::clock::{Micros, SECOND, micros};
use crate::fabric::{Obstacle, Trail, Way};
use crate::scenario::faults::Effect;
use crate::scenario::spec::StrangerSends;
use crate::sockets::{End, Side, Sockets};
use crate::world::connection::Origin;
use crate::world::dial::ARP_REQUESTS;
use crate::world::flow::{RETRANSMISSIONS, retransmission_timeout};
use crate::world::listen::Kind;
use crate::world::notes::Finding;
use crate::world::{Event, World};

/// Linux's connection manager waits 4.096 us × 2^20 for an answer, and asks 15 more times.
const CM_TIMEOUT: Micros = 4_294_967;
const CM_RETRIES: u8 = 15;
pub(super) const RETRY_FOR_EVER: u8 = 7;
/// What RoCE adds to a packet's payload, at most.
const ROCE_HEADERS: u32 = 88;

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn post(&mut self, end: End, packet: Packet) {
        let outbox = &mut self.queue_pairs[end].outbox;
        outbox.push_back((self.clock.now(), packet));
        if outbox.len() == 1 {
            self.launch_packet(end);
        }
    }

    pub(super) fn clear_outbox(&mut self, end: End) {
        self.queue_pairs[end].outbox.clear();
        self.next_packet(end);
    }

    pub(in crate::world) fn is_current_attempt(&self, end: End, attempt: u32) -> bool {
        self.queue_pairs.exists(end) && self.queue_pairs[end].attempt == attempt
    }

    pub(in crate::world) fn retry_packet(&mut self, end: End) {
        let now = self.clock.now();
        self.queue_pairs[end].outbox.iter_mut().for_each(|(posted_at, _)| *posted_at = now);
        self.launch_packet(end);
    }

    pub(in crate::world) fn packet_arrives(&mut self, from: End) {
        let Some((_, packet)) = self.queue_pairs[from].outbox.front().cloned() else { return };
        let to = from.other();
        let receiver = &self.queue_pairs[to];
        if let Some(owner) = receiver.owner.filter(|&owner| self.is_powered_off(owner)) {
            return self.unanswered(from, Finding::PoweredOff(owner));
        }
        match (packet, receiver.state) {
            (Packet::Request(private), _) => return self.request_arrives(from, private),
            (Packet::Send(bytes), _) => return self.send_arrives(from, bytes),
            (Packet::Reply(private), State::Connecting) => {
                self.establish(to, private);
                if self.queue_pairs.of(to).fabric != RdmaKind::Iwarp {
                    self.post(to, Packet::ReadyToUse);
                }
            }
            (Packet::Reply(_), _) => {
                return self.fail_qp(from, Some(News::Failed(NetError::Reset)));
            }
            (Packet::ReadyToUse, State::Accepted) => self.establish(to, Bytes::new()),
            (Packet::Goodbye(private), State::Connecting) if to.side == Side::Dialler => {
                self.fail_qp(to, Some(News::Rejected(private)))
            }
            (Packet::Goodbye(_), State::Connecting | State::Accepted) => {
                self.fail_qp(to, Some(News::Failed(NetError::Reset)))
            }
            (Packet::Goodbye(_), State::Established) => self.fail_qp(to, Some(News::Disconnected)),
            (Packet::ReadyToUse | Packet::Goodbye(_), _) => {}
        }
        if self.queue_pairs.exists(from) {
            self.packet_done(from);
            self.stranger_leaves_if_asked(to);
        }
    }

    pub(in crate::world) fn qp_way(&mut self, end: End) -> Option<Way> {
        if self.queue_pairs[end].way.0 != self.fabric.epoch() {
            let way = match self.queue_pairs.of(end).origin {
                Origin::Stranger { .. } => Some(self.fabric.clear_way()),
                Origin::Rank { .. } => self
                    .qp_trail(end)
                    .ok()
                    .map(|trail| self.fabric.way(&trail, self.frame(end, &trail))),
            };
            self.queue_pairs[end].way = (self.fabric.epoch(), way);
        }
        self.queue_pairs[end].way.1
    }

    pub(in crate::world) fn note_qp(&mut self, end: End, finding: Option<Finding>) {
        let pair = self.queue_pairs.of(end);
        if let (Origin::Rank { peer }, Some(rank)) = (pair.origin, pair.ends[0].owner) {
            self.notes.set(peer, (rank, pair.from.ip(), pair.to.ip()), finding);
        }
    }

    fn qp_trail(&self, end: End) -> Result<Trail, Obstacle> {
        let pair = self.queue_pairs.of(end);
        let (from, to) =
            if end.side == Side::Dialler { (pair.from, pair.to) } else { (pair.to, pair.from) };
        let own = self.queue_pairs[end].host;
        let trail = self.fabric.route_rdma(own, from.ip(), to.ip())?;
        // The top bit of a partition key only says whether a port is a full member.
        let partition = |host| self.fabric.topology.machine(host).host.partition_key & 0x7fff;
        if pair.fabric != RdmaKind::Iwarp && partition(own) != partition(trail.host) {
            return Err(Obstacle::OtherPartition { from: own, to: trail.host });
        }
        Ok(trail)
    }

    /// The largest frame that the two ends agree on. They know nothing of the switches between
    /// them, except on InfiniBand, whose subnet manager does.
    fn frame(&self, end: End, trail: &Trail) -> u32 {
        let mtu = self.fabric.mtu_of_ends(trail);
        match self.queue_pairs.of(end).fabric {
            RdmaKind::Infiniband => 0,
            RdmaKind::Roce => {
                (1 << mtu.saturating_sub(ROCE_HEADERS).clamp(256, 4096).ilog2()) + ROCE_HEADERS
            }
            _ => mtu,
        }
    }

    fn launch_packet(&mut self, end: End) {
        let Some((posted_at, packet)) = self.queue_pairs[end].outbox.front() else { return };
        let (posted_at, len) =
            (*posted_at, if let Packet::Send(bytes) = packet { bytes.len() } else { 0 });
        let Some(way) = self.qp_way(end) else {
            let is_request = self.queue_pairs[end.other()].state == State::Absent;
            let finding = |obstacle| {
                if is_request {
                    Finding::Stopped(obstacle)
                } else {
                    Finding::Stalled(end.side, obstacle)
                }
            };
            return self.unanswered(end, self.qp_trail(end).err().map_or(Finding::Lost, finding));
        };
        if way.swallows(len)
            && let Ok(trail) = self.qp_trail(end)
            && let Some(hole) = self.fabric.black_hole(&trail, self.frame(end, &trail))
        {
            return self.unanswered(end, Finding::Stalled(end.side, hole));
        }
        match way.trip(&mut self.queue_pairs[end].dice) {
            (_, true) => self.unanswered(end, Finding::Lost),
            (time, false) => {
                let after =
                    (posted_at + time).saturating_sub(self.clock.now()) + way.time_to_send(len);
                self.schedule(after, Event::PacketArrives(end, self.queue_pairs[end].attempt));
            }
        }
    }

    fn packet_done(&mut self, end: End) {
        if self.queue_pairs[end].retries > 0 {
            self.note_qp(end, None);
        }
        self.queue_pairs[end].outbox.pop_front();
        self.next_packet(end);
    }

    fn next_packet(&mut self, end: End) {
        let own = &mut self.queue_pairs[end];
        (own.attempt, own.retries, own.not_ready_retries, own.delivered) =
            (own.attempt.wrapping_add(1), 0, 0, false);
        self.launch_packet(end);
    }

    /// Waits to send the first packet again, or gives up.
    pub(in crate::world) fn unanswered(&mut self, end: End, why: Finding) {
        self.note_qp(end, Some(why));
        let is_iwarp = self.queue_pairs.of(end).fabric == RdmaKind::Iwarp;
        let own = &mut self.queue_pairs[end];
        let Some((_, packet)) = own.outbox.front() else { return };
        let (wait, most, error) = match (packet, why) {
            // The first send does its job.
            (Packet::ReadyToUse, _) if own.outbox.len() > 1 || own.retries > 0 => {
                (0, 0, NetError::TimedOut)
            }
            (Packet::ReadyToUse, _) => {
                (micros(own.params.ack_timeout).min(CM_TIMEOUT), 1, NetError::TimedOut)
            }
            (
                Packet::Request(_),
                Finding::Stopped(Obstacle::NoRoute { .. } | Obstacle::NoDevice(_)),
            ) => (0, 0, NetError::NoRoute),
            (Packet::Request(_), Finding::Stopped(Obstacle::Unanswered { .. })) => {
                (SECOND, ARP_REQUESTS, NetError::HostUnreachable)
            }
            _ if is_iwarp => {
                (retransmission_timeout(own.retries), RETRANSMISSIONS, NetError::TimedOut)
            }
            (Packet::Send(_), _) => (
                micros(own.params.ack_timeout),
                own.params.retry_count.min(7) + 1,
                NetError::TimedOut,
            ),
            _ => (CM_TIMEOUT, CM_RETRIES, NetError::TimedOut),
        };
        if own.retries < most {
            own.retries += 1;
            let attempt = own.attempt;
            return self.schedule(wait, Event::RetryPacket(end, attempt));
        }
        match packet {
            Packet::Send(_) if is_iwarp => self.fail_qp(end, Some(News::Disconnected)),
            Packet::Send(_) => self.fail_send(end, WorkError::RetryExceeded),
            Packet::Request(_) | Packet::Reply(_) => self.fail_qp(end, Some(News::Failed(error))),
            Packet::ReadyToUse | Packet::Goodbye(_) => {
                own.outbox.pop_front();
                self.next_packet(end);
            }
        }
    }

    fn fail_send(&mut self, end: End, error: WorkError) {
        self.queue_pairs[end].outbox.pop_front();
        self.tell(end, News::Completion(Completion::SendFailed(error)));
        self.fail_qp(end, None);
    }

    fn request_arrives(&mut self, from: End, private: Bytes) {
        let (to, port) = (from.other(), self.queue_pairs.of(from).to.port());
        let host = match self.queue_pairs.of(from).origin {
            Origin::Stranger { .. } => self.queue_pairs[from].host,
            Origin::Rank { .. } => match self.qp_trail(from) {
                Ok(trail) => trail.host,
                Err(obstacle) => return self.unanswered(from, Finding::Stopped(obstacle)),
            },
        };
        let listener =
            self.listeners.find(host, Kind::QueuePairs, port).map(|(_, listener)| listener);
        if let Some(finding) = listener.and_then(|listener| listener.why_deaf()) {
            return self.unanswered(from, finding);
        }
        let listener = listener.map(|listener| (listener.owner, listener.id));
        self.packet_done(from);
        self.queue_pairs[to].host = host;
        match listener {
            Some((owner, id)) => {
                (self.queue_pairs[to].state, self.queue_pairs[to].owner) =
                    (State::Connecting, Some(owner));
                self.tell(to, News::Request(id, private));
            }
            None => {
                self.note_qp(from, Some(Finding::NoListener(host, port)));
                self.destroy(to, Some(Bytes::new()));
            }
        }
    }

    fn send_arrives(&mut self, from: End, bytes: Bytes) {
        let (to, is_iwarp) = (from.other(), self.queue_pairs.of(from).fabric == RdmaKind::Iwarp);
        match self.queue_pairs[to].state {
            _ if self.queue_pairs[from].delivered => {}
            State::Accepted | State::Established => {
                if self.queue_pairs[to].state == State::Accepted {
                    self.establish(to, Bytes::new());
                }
                if !self.receive(from, bytes) {
                    return;
                }
            }
            _ if is_iwarp => return self.tear_down(from),
            _ => return self.unanswered(from, Finding::NoQueuePair),
        }
        // The message is there, but the sender learns that only if the acknowledgement gets back.
        self.queue_pairs[from].delivered = true;
        match self.qp_way(to).map(|way| way.trip(&mut self.queue_pairs[to].dice)) {
            Some((_, false)) => {
                self.tell(from, News::Completion(Completion::Sent));
                self.packet_done(from);
            }
            _ => self.unanswered(
                from,
                self.qp_trail(to)
                    .err()
                    .map_or(Finding::Lost, |obstacle| Finding::Stalled(to.side, obstacle)),
            ),
        }
    }

    /// Puts a message into the oldest posted receive, and says whether it could.
    fn receive(&mut self, from: End, bytes: Bytes) -> bool {
        let (to, is_iwarp) = (from.other(), self.queue_pairs.of(from).fabric == RdmaKind::Iwarp);
        let (sender, receiver) = (self.queue_pairs[from].owner, &mut self.queue_pairs[to]);
        let (params, peer) = (
            receiver.params,
            receiver.owner.map_or("a stranger".to_owned(), |rank| format!("rank {rank}")),
        );
        let Some((count, size)) = receiver.receives.front_mut() else {
            let own = &mut self.queue_pairs[from];
            if !is_iwarp
                && (params.rnr_retry >= RETRY_FOR_EVER || own.not_ready_retries < params.rnr_retry)
            {
                own.not_ready_retries = own.not_ready_retries.saturating_add(1);
                let attempt = own.attempt;
                self.note_qp(from, Some(Finding::NoReceive));
                self.schedule(micros(params.rnr_timer).max(1), Event::RetryPacket(from, attempt));
                return false;
            }
            self.note_qp(from, Some(Finding::NoReceive));
            if let Some(sender) = sender.filter(|_| self.queue_pairs[to].owner.is_some()) {
                self.violation(
                    sender,
                    "no-posted-receive",
                    format!("it sent to {peer}, which had no receive posted"),
                );
            }
            if is_iwarp {
                // TCP has taken the bytes, so the send itself succeeds.
                self.queue_pairs[from].outbox.pop_front();
                self.tell(from, News::Completion(Completion::Sent));
                self.tear_down(from)
            } else {
                self.fail_send(from, WorkError::ReceiverNotReady)
            }
            return false;
        };
        let fits = bytes.len() <= *size as usize;
        *count -= 1;
        if *count == 0 {
            receiver.receives.pop_front();
        }
        receiver.has_received = true;
        if fits {
            self.tell(to, News::Completion(Completion::Received(bytes)));
        } else {
            sender.into_iter().for_each(|sender| {
                self.violation(
                    sender,
                    "receive-too-small",
                    format!("it sent {} bytes to {peer}, whose buffer is smaller", bytes.len()),
                )
            });
            self.tell(to, News::Completion(Completion::ReceiveFailed(WorkError::TooLong)));
            self.fail_qp(to, None);
            self.fail_send(from, WorkError::TooLong);
        }
        fits
    }

    fn stranger_leaves_if_asked(&mut self, end: End) {
        if let Origin::Stranger { fault } = self.queue_pairs.of(end).origin
            && let Effect::Stranger { sends: StrangerSends::Close, .. } = self.faults[fault].effect
            && end.side == Side::Dialler
            && self.queue_pairs[end].is_held()
        {
            self.destroy(end, Some(Bytes::new()));
        }
    }
}
