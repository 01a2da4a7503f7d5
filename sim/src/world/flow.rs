//! Segments on their way. TCP hides loss, so a lost segment is held and comes after a time-out,
//! with all that was sent behind it.

use wireup_protocol::{NetError, Node};

use super::connection::{Connection, Origin, Stage};
use super::notes::Finding;
use super::{Event, World};
use crate::clock::{Micros, SECOND};
use crate::fabric::{Obstacle, PacketKind, Trail, WayId};
use crate::sockets::{End, Kind, Segment, Side, Sockets};

const FIRST_TIMEOUT: Micros = SECOND / 5;
const LONGEST_TIMEOUT: Micros = 120 * SECOND;
/// Linux's `tcp_retries2`, which makes about a quarter of an hour.
pub(super) const RETRANSMISSIONS: u8 = 15;

pub(super) fn retransmission_timeout(retransmissions: u8) -> Micros {
    (FIRST_TIMEOUT << retransmissions).min(LONGEST_TIMEOUT)
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    /// The socket layer's number for whoever owns an end.
    pub(super) fn kernel(&self, end: End) -> usize {
        self.connections[end].owner.map_or(self.processes.len(), |rank| rank.index())
    }

    /// Puts on the wire what the sockets have sent in this instant.
    #[inline(always)]
    pub(super) fn transmit_egress(&mut self) {
        self.sockets.egress(&mut self.sent);
        if !self.sent.is_empty() {
            self.transmit_sent();
        }
    }

    fn transmit_sent(&mut self) {
        let mut sent = std::mem::take(&mut self.sent);
        for (end, segment) in sent.drain(..) {
            match segment.kind {
                _ if !self.connections.exists(end)
                    || self.connections[end].stage == Stage::Dead => {}
                Kind::Syn => {
                    self.segments.push(&mut self.connections.of_mut(end).syn, (0, segment));
                    self.send_syn(end);
                }
                Kind::Reset => self.send_reset(end),
                _ => self.transmit(end, segment),
            }
        }
        self.sent = sent;
    }

    /// Kills an end and tells the other. What it has on the wire still arrives first.
    pub(super) fn send_reset(&mut self, end: End) {
        self.sockets.abort(end);
        let endpoint = &mut self.connections[end];
        endpoint.stage = Stage::Dead;
        if endpoint.flow.retransmissions > 0 {
            self.segments.clear(&mut endpoint.flow.queue);
        }
        if self.segments.back(endpoint.flow.queue).is_none_or(|(_, last)| last.kind != Kind::Reset)
        {
            self.transmit(end, Segment { kind: Kind::Reset, body: None });
        }
    }

    /// Kills an end without a word to the other, and lets its owner know why.
    pub(super) fn fail_end(&mut self, end: End, error: NetError) {
        self.sockets.abort(end);
        let endpoint = &mut self.connections[end];
        if endpoint.stage != Stage::Dead {
            (endpoint.stage, endpoint.error, endpoint.unread) = (Stage::Dead, Some(error), 0);
            self.segments.clear(&mut endpoint.flow.queue);
            self.notify(end);
        }
        self.reap(end);
    }

    /// Forgets a connection once no process can learn anything more from it.
    pub(super) fn reap(&mut self, end: End) {
        if !self.connections.exists(end) {
            return;
        }
        let [dialler, acceptor] = &self.connections.of(end).ends;
        let will_be_accepted =
            acceptor.stage == Stage::Handshaking && dialler.stage == Stage::Lingering;
        if !(dialler.is_held() || acceptor.is_held() || will_be_accepted) {
            self.sockets.abort(end);
            self.sockets.abort(end.other());
            let Connection { syn, ends: [dialler, acceptor], .. } = self.connections.of_mut(end);
            for queue in [syn, &mut dialler.flow.queue, &mut acceptor.flow.queue] {
                self.segments.clear(queue);
            }
            self.connections.remove(end);
        }
    }

    pub(super) fn retransmit(&mut self, end: End) {
        let now = self.clock.now();
        self.segments.update(self.connections[end].flow.queue, |(sent_at, _)| *sent_at = now);
        self.launch(end);
    }

    pub(super) fn arrive(&mut self, from: End) {
        let to = from.other();
        if self.connections[from].flow.queue.is_empty() {
            return self.launch(from);
        }
        if let Some(finding) = self.why_deaf(to) {
            return self.hold(from, finding);
        }
        let flow = &mut self.connections[from].flow;
        let Some((_, Segment { kind, body })) = self.segments.pop(&mut flow.queue) else { return };
        let way = flow.way.filter(|_| flow.epoch == self.fabric.epoch());
        let duplicated = way.is_some_and(|way| self.fabric[way].duplicates(flow.dice));
        if let Kind::Data(len) = kind {
            flow.backlog = flow.backlog.saturating_sub(len as usize);
        }
        if std::mem::take(&mut flow.retransmissions) > 0 {
            self.clear_note(from);
        }
        self.launch(from);
        if self.connections[from].wants_writable {
            self.notify(from);
        }
        match (self.connections[to].stage, kind, body) {
            (_, Kind::Reset, _) | (_, _, None) => self.fail_end(to, NetError::Reset),
            (Stage::Absent | Stage::Dead, ..) | (Stage::Lingering, Kind::Data(_), _) => {
                self.send_reset(to)
            }
            (_, _, Some(body)) => {
                if duplicated && matches!(kind, Kind::Data(_)) {
                    self.sockets.deliver_twice(to, self.kernel(to), &body);
                }
                self.sockets.deliver(to, self.kernel(to), kind, body);
                self.received(to, kind);
            }
        }
    }

    /// The way of an end's segments, or none while they cannot get through.
    #[inline(always)]
    pub(super) fn way(&mut self, end: End) -> Option<WayId> {
        let flow = &self.connections[end].flow;
        if flow.epoch == self.fabric.epoch() { flow.way } else { self.find_way(end) }
    }

    fn find_way(&mut self, end: End) -> Option<WayId> {
        let way = match self.connections.of(end).origin {
            Origin::Stranger { .. } => Some(self.fabric.clear_way()),
            Origin::Rank { .. } => {
                self.trail(end).ok().map(|trail| self.fabric.way(&trail, self.peer_mtu(end)))
            }
        };
        let flow = &mut self.connections[end].flow;
        (flow.way, flow.epoch) = (way.map(|way| self.fabric.keep(way)), self.fabric.epoch());
        flow.way
    }

    /// What stops an end's segments, or its large ones.
    pub(super) fn obstacle(&self, end: End) -> Option<Obstacle> {
        self.trail(end)
            .map_or_else(Some, |trail| self.fabric.black_hole(&trail, self.peer_mtu(end)))
    }

    fn trail(&self, end: End) -> Result<Trail, Obstacle> {
        let connection = self.connections.of(end);
        let (dialler, from, to) =
            (connection.ends[0].host, connection.from.ip(), connection.to.ip());
        let own = self.connections[end].host;
        let translated = connection.seen_from != from;
        // A connection made before a NAT was set up is left alone by it.
        let onward = if translated { PacketKind::Following } else { PacketKind::Reply };
        let trail = match end.side {
            Side::Dialler => self.fabric.route(dialler, from, to, onward)?,
            Side::Acceptor if translated => {
                let back =
                    self.fabric.route_ignoring_partitions(dialler, from, to, onward)?.reversed();
                self.fabric.check_partitions(own, &back).map(|()| back)?
            }
            Side::Acceptor => self.fabric.route(own, to, from, PacketKind::Reply)?,
        };
        if trail.host == self.connections[end.other()].host {
            Ok(trail)
        } else {
            Err(Obstacle::Diverted { host: trail.host })
        }
    }

    fn peer_mtu(&self, end: End) -> u32 {
        self.fabric.mtu_towards(
            self.connections[end.other()].host,
            self.connections.of(end).address(end.side),
        )
    }

    #[inline(always)]
    fn transmit(&mut self, end: End, segment: Segment<S::Body>) {
        let flow = &mut self.connections[end].flow;
        self.segments.push(&mut flow.queue, (self.clock.now(), segment));
        if !flow.busy {
            self.launch(end);
        }
    }

    /// Sends the first segment of a flow on its way, or holds it.
    #[inline(always)]
    fn launch(&mut self, end: End) {
        let flow = &mut self.connections[end].flow;
        flow.busy = !flow.queue.is_empty();
        if let Some(&(sent_at, Segment { kind, .. })) = self.segments.front(flow.queue) {
            self.launch_segment(end, sent_at, kind);
        }
    }

    fn launch_segment(&mut self, end: End, sent_at: Micros, kind: Kind) {
        let len = if let Kind::Data(len) = kind { len as usize } else { 0 };
        let Some(way) = self.way(end).filter(|&way| !self.fabric[way].swallows(len)) else {
            return self.stall(end);
        };
        let way = &self.fabric[way];
        let (time, lost) = way.trip(&mut self.connections[end].flow.dice);
        // A later ACK makes up for a lost one, and the SYN-ACK had its chance when the SYN came.
        if lost && !matches!(kind, Kind::Ack | Kind::Window(_) | Kind::SynAck) {
            return self.hold(end, Finding::Lost);
        }
        let after = (sent_at + time).saturating_sub(self.clock.now()) + way.time_to_send(len);
        self.schedule(after, Event::Arrive(end));
    }

    #[cold]
    fn stall(&mut self, end: End) {
        let finding = self.obstacle(end).map(|obstacle| Finding::Stalled(end.side, obstacle));
        self.hold(end, finding.unwrap_or(Finding::Lost));
    }

    #[cold]
    pub(super) fn hold(&mut self, end: End, why: Finding) {
        let flow = &mut self.connections[end].flow;
        // A reset is never sent again, and nothing follows it.
        if self.segments.back(flow.queue).is_some_and(|(_, last)| last.kind == Kind::Reset) {
            self.segments.clear(&mut flow.queue);
            (flow.busy, flow.retransmissions) = (false, 0);
            return;
        }
        if flow.retransmissions > RETRANSMISSIONS {
            (flow.busy, flow.retransmissions) = (false, 0);
            return self.fail_end(end, NetError::TimedOut);
        }
        let timeout = retransmission_timeout(flow.retransmissions);
        flow.retransmissions += 1;
        self.note(end, why);
        self.schedule(timeout, Event::Retransmit(end));
    }

    /// Why an end drops what reaches it, if it does.
    fn why_deaf(&mut self, end: End) -> Option<Finding> {
        let endpoint = &self.connections[end];
        let owner = endpoint.owner?;
        if self.is_powered_off(owner) {
            Some(Finding::PoweredOff(owner))
        } else if endpoint.stage == Stage::Handshaking && end.side == Side::Acceptor {
            self.why_not_queued(end)
        } else {
            None
        }
    }

    fn received(&mut self, end: End, kind: Kind) {
        let endpoint = &mut self.connections[end];
        match kind {
            Kind::Data(len) => endpoint.unread += len as usize,
            Kind::Fin => endpoint.fin_arrived = true,
            _ if endpoint.stage == Stage::Handshaking => {
                (endpoint.stage, endpoint.was_established) = (Stage::Established, true);
                if end.side == Side::Acceptor {
                    return self.enqueue(end);
                }
            }
            _ => return,
        }
        self.notify(end);
    }
}
