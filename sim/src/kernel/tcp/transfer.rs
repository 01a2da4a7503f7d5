//! Segments on their way. TCP hides loss, so a lost segment is held and comes after a time-out,
//! with all that was sent behind it.

use wireup_protocol::NetError;

use super::Tcp;
use super::connection::Connection;
use super::end::{Activity, State};
use crate::kernel::pipe::{Kind, Pipe, Read, Segment};
use crate::kernel::{Context, End, Event, Finding};
use crate::model::fabric::Mishaps;
use crate::model::time::{Micros, SECOND};

const FIRST_TIMEOUT: Micros = SECOND / 5;
const LONGEST_TIMEOUT: Micros = 120 * SECOND;
/// Linux's `tcp_retries2`, which makes about a quarter of an hour.
pub(in crate::kernel) const RETRANSMISSIONS: u8 = 15;

pub(in crate::kernel) fn retransmission_timeout(retransmissions: u8) -> Micros {
    (FIRST_TIMEOUT << retransmissions).min(LONGEST_TIMEOUT)
}

/// What a probe gets back.
#[derive(Clone, Copy)]
pub(crate) enum Reply {
    Ack,
    Reset,
    Silence,
}

impl<P: Pipe> Tcp<P> {
    /// Puts on the wire what the sockets have sent. A client calls it before time passes.
    #[inline(always)]
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        self.pipe.egress(&mut self.sent);
        if !self.sent.is_empty() {
            self.transmit_sent(cx);
        }
    }

    fn transmit_sent(&mut self, cx: &mut Context) {
        let mut sent = std::mem::take(&mut self.sent);
        for (end, segment) in sent.drain(..) {
            match segment.kind {
                _ if !self.exists(end) || self.connections[end].state.is_dead() => {}
                Kind::Syn => {
                    self.segments.push(&mut self.connections.of_mut(end).syn, (0, segment));
                    self.send_syn(cx, end);
                }
                Kind::Reset => self.send_reset(cx, end),
                _ => self.transmit(cx, end, segment),
            }
        }
        self.sent = sent;
    }

    /// Kills an end that nobody holds, and tells the other. What is on the wire still arrives first.
    pub(super) fn send_reset(&mut self, cx: &mut Context, end: End) {
        self.pipe.abort(end);
        let own = &mut self.connections[end];
        if !own.is_held() {
            own.state = State::Gone;
        }
        if own.out.retransmissions > 0 || own.out.activity == Activity::Blocked {
            self.segments.clear(&mut own.out.queue);
        }
        if self.segments.back(own.out.queue).is_none_or(|(_, last)| last.kind != Kind::Reset) {
            self.transmit(cx, end, Segment { kind: Kind::Reset, body: None });
        }
        self.open_window(cx, end);
    }

    /// Kills an end without a word to the other, and lets its owner know why.
    pub(crate) fn fail(&mut self, cx: &mut Context, end: End, error: NetError) {
        let own = &self.connections[end];
        let was_alive = !own.state.is_dead();
        if !own.is_held() {
            self.connections[end].state = State::Gone;
            self.last_bytes.remove(&end);
        } else if was_alive {
            let after_fin = own.state.has_had_fin();
            self.save_last_bytes(end);
            self.connections[end].state = State::Failed { error, after_fin };
            cx.failed(self.connections.of(end).flow());
        }
        self.pipe.abort(end);
        if was_alive {
            self.segments.clear(&mut self.connections[end].out.queue);
            self.open_window(cx, end);
            self.rearm(cx, end);
        }
        self.reap(end);
    }

    fn save_last_bytes(&mut self, end: End) {
        let unread = self.connections[end].unread as usize;
        let mut arrived = Vec::with_capacity(unread);
        while arrived.len() < unread {
            let Read::Bytes(bytes) = self.pipe.read(end, unread - arrived.len()) else {
                unreachable!("the pipe was given all that counts as unread")
            };
            arrived.extend_from_slice(&bytes);
        }
        if unread > 0 {
            self.last_bytes.insert(end, arrived.into());
        }
    }

    /// Forgets a connection once no process can learn anything more from it.
    pub(super) fn reap(&mut self, end: End) {
        if !self.exists(end) {
            return;
        }
        let Connection { syn, ends: [dialler, acceptor], .. } = self.connections.of_mut(end);
        let will_be_accepted =
            acceptor.state == State::SynReceived && dialler.state == State::Orphaned;
        if dialler.is_held() || acceptor.is_held() || will_be_accepted {
            return;
        }
        for queue in [syn, &mut dialler.out.queue, &mut acceptor.out.queue] {
            self.segments.clear(queue);
        }
        for end in [end, end.other()] {
            self.pipe.abort(end);
            self.last_bytes.remove(&end);
        }
        self.connections.remove(end);
    }

    /// Lets the other end go on, if it was waiting for room at this one.
    #[inline]
    pub(super) fn open_window(&mut self, cx: &mut Context, end: End) {
        if self.exists(end) && self.connections[end.other()].out.activity == Activity::Blocked {
            self.retransmit(cx, end.other());
        }
    }

    pub(in crate::kernel) fn retransmit(&mut self, cx: &mut Context, end: End) {
        let now = cx.timeline.now();
        self.segments.update(self.connections[end].out.queue, |(sent_at, _)| *sent_at = now);
        self.launch(cx, end);
    }

    pub(in crate::kernel) fn arrive(&mut self, cx: &mut Context, from: End) {
        let to = from.other();
        if self.connections[from].out.queue.is_empty() {
            // It was dropped on the way, when its sender died.
            return self.launch(cx, from);
        }
        if let Some(finding) = self.why_deaf(cx, to) {
            return self.hold(cx, from, finding);
        }
        let sender = &mut self.connections[from];
        let out = &mut sender.out;
        let (_, Segment { kind, body }) =
            self.segments.pop(&mut out.queue).expect("it is not empty");
        let metrics = out.metrics.filter(|_| out.epoch == cx.fabric.epoch());
        let is_duplicated = metrics.is_some_and(|it| cx.fabric[it].duplicates(sender.dice));
        if let Kind::Data(len) = kind {
            out.backlog -= len as usize;
        }
        let may_want_to_write = sender.interest.write;
        if std::mem::take(&mut out.retransmissions) > 0 {
            cx.cleared(|| self.connections.of(from).flow());
        }
        self.launch(cx, from);
        if may_want_to_write {
            self.rearm(cx, from);
        }
        let receiver = &self.connections[to];
        match (receiver.state, kind, body) {
            (_, Kind::Reset, _) | (_, _, None) => self.fail(cx, to, NetError::Reset),
            (State::Absent | State::Failed { .. } | State::Gone, ..)
            | (State::Orphaned, Kind::Data(_), _) => self.send_reset(cx, to),
            (_, _, Some(body)) => {
                let owner = receiver.process.expect("a live end has an owner").index();
                if is_duplicated && matches!(kind, Kind::Data(_)) {
                    let connection = self.connections.of(from);
                    cx.befell(Mishaps::DUPLICATED, |cx| {
                        connection.path(&cx.fabric, from.side).ok()
                    });
                    self.pipe.deliver_twice(to, owner, &body);
                }
                self.pipe.deliver(to, owner, kind, body);
                self.received(cx, to, kind);
            }
        }
    }

    #[inline]
    fn received(&mut self, cx: &mut Context, end: End, kind: Kind) {
        let own = &mut self.connections[end];
        match kind {
            Kind::Data(len) => own.unread += len,
            Kind::Fin => own.state = own.state.after_fin(),
            _ if own.state.is_handshaking() => return self.establish(cx, end),
            _ => return,
        }
        self.rearm(cx, end);
    }

    /// What a keep-alive probe from an end would meet now. A silence is noted.
    pub(crate) fn probe(&mut self, cx: &mut Context, end: End) -> Reply {
        let connection = self.connections.of(end);
        let other = &connection.ends[end.other().side as usize];
        let stalled = |side| {
            // A stranger has no route in the scenario, and nothing stands in its way.
            let obstacle = connection.path(&cx.fabric, side).err()?;
            (!connection.is_from_outside()).then_some(Finding::Stalled(side, obstacle))
        };
        let dark = other.process.filter(|&it| !cx.processes.has_power(it)).map(Finding::PoweredOff);
        match stalled(end.side).or(dark).or_else(|| stalled(end.other().side)) {
            Some(finding) => {
                cx.found(connection.flow(), finding);
                Reply::Silence
            }
            None if other.state.is_dead() => Reply::Reset,
            None => Reply::Ack,
        }
    }

    /// Why an end drops what reaches it, if it does.
    #[inline]
    fn why_deaf(&mut self, cx: &Context, end: End) -> Option<Finding> {
        let own = &self.connections[end];
        let process = own.process?;
        if !cx.processes.has_power(process) {
            Some(Finding::PoweredOff(process))
        } else if own.state == State::SynReceived {
            self.why_not_queued(cx, end)
        } else {
            None
        }
    }

    #[inline(always)]
    fn transmit(&mut self, cx: &mut Context, end: End, segment: Segment<P::Body>) {
        let out = &mut self.connections[end].out;
        self.segments.push(&mut out.queue, (cx.timeline.now(), segment));
        if out.activity != Activity::Busy {
            self.launch(cx, end);
        }
    }

    /// Sends the first segment of a flow on its way, or holds it.
    #[inline(always)]
    fn launch(&mut self, cx: &mut Context, end: End) {
        let out = &mut self.connections[end].out;
        let Some(&(sent_at, Segment { kind, .. })) = self.segments.front(out.queue) else {
            out.activity = Activity::Idle;
            return;
        };
        out.activity = Activity::Busy;
        self.launch_segment(cx, end, sent_at, kind);
    }

    fn launch_segment(&mut self, cx: &mut Context, end: End, sent_at: Micros, kind: Kind) {
        let connection = self.connections.of_mut(end);
        let len = if let Kind::Data(len) = kind { len as usize } else { 0 };
        let receiver = &connection.ends[end.other().side as usize];
        let is_full = |window| receiver.unread as usize >= window && receiver.state.is_open();
        if len > 0 && cx.choices.receive_window().is_some_and(is_full) {
            connection.ends[end.side as usize].out.activity = Activity::Blocked;
            return;
        }
        let metrics = connection.metrics(&mut cx.fabric, end.side).map(|it| &cx.fabric[it]);
        let Some(metrics) = metrics.filter(|metrics| !metrics.swallows(len)) else {
            return self.stall(cx, end);
        };
        let (time, mut mishaps) = metrics.trip(&mut connection.ends[end.side as usize].dice);
        let after = (sent_at + time).saturating_sub(cx.timeline.now()) + metrics.time_to_send(len);
        // A later ACK makes up for a lost one, and the SYN-ACK had its chance when the SYN came.
        mishaps.lost &= !matches!(kind, Kind::Ack | Kind::Window(_) | Kind::SynAck);
        let fault = cx.befell(mishaps, |cx| connection.path(&cx.fabric, end.side).ok());
        if mishaps.lost {
            return self.hold(cx, end, Finding::Lost(fault));
        }
        Self::schedule(cx, after, Event::Arrive(end));
    }

    pub(in crate::kernel) fn lose_segment(&mut self, cx: &mut Context, end: End) {
        let connection = self.connections.of(end);
        let fault = cx.befell(Mishaps::LOST, |cx| connection.path(&cx.fabric, end.side).ok());
        self.hold(cx, end, Finding::Lost(fault));
    }

    #[cold]
    fn stall(&mut self, cx: &mut Context, end: End) {
        let obstacle = self.connections.of(end).obstacle(&cx.fabric, end.side);
        self.hold(
            cx,
            end,
            obstacle.map_or(Finding::Lost(None), |it| Finding::Stalled(end.side, it)),
        );
    }

    #[cold]
    fn hold(&mut self, cx: &mut Context, end: End, why: Finding) {
        let flow = self.connections.of(end).flow();
        let out = &mut self.connections[end].out;
        // A reset is never sent again, and nothing follows it.
        let is_reset =
            self.segments.back(out.queue).is_some_and(|(_, last)| last.kind == Kind::Reset);
        if !is_reset && out.retransmissions <= RETRANSMISSIONS {
            cx.found(flow, why);
            cx.timeline
                .schedule(retransmission_timeout(out.retransmissions), Event::Retransmit(end));
            out.retransmissions += 1;
            return;
        }
        out.activity = Activity::Idle;
        out.retransmissions = 0;
        if is_reset {
            self.segments.clear(&mut out.queue);
            cx.found(None, why);
        } else {
            self.fail(cx, end, NetError::TimedOut);
        }
    }
}
