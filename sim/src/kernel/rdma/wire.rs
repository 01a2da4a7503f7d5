//! What passes between the two ends of a queue pair: set-up, sends, their retries, and failure.

use bytes::Bytes;
use wireup_protocol::{Completion, NetError, WorkError};

use super::QueuePairs;
use super::pair::{Channel, Packet, QpEvent, RETRY_FOR_EVER, State};
use crate::kernel::tcp::{RETRANSMISSIONS, retransmission_timeout};
use crate::kernel::{Context, End, Event, Finding, Misuse, Side, Source};
use crate::model::fabric::{Mishaps, Obstacle};
use crate::model::time::{Micros, SECOND, micros};

/// Linux's connection manager waits 4.096 us × 2^20 for an answer, and asks 15 more times.
const CM_TIMEOUT: Micros = 4_294_967;
const CM_WAITS: u8 = 16;
/// Resolving an address fails only when the caller's time is up, and the real driver allows this.
const SECONDS_TO_RESOLVE: u8 = 5;
/// The connection manager's events pass through the kernel, and may be this many trips late.
const SLOWEST_EVENT: Micros = 3;

impl QueuePairs {
    pub(super) fn post(&mut self, cx: &mut Context, end: End, packet: Packet) {
        let own = &self.pairs[end];
        if own.retries > 0 && matches!(own.outbox.front(), Some((_, Packet::ReadyToUse))) {
            // It was lost, and the first send does its job.
            self.clear_outbox(cx, end);
        }
        let outbox = &mut self.pairs[end].outbox;
        outbox.push_back((cx.timeline.now(), packet));
        if outbox.len() == 1 {
            self.launch(cx, end);
        }
    }

    pub(in crate::kernel) fn is_current_attempt(&self, end: End, attempt: u32) -> bool {
        self.pairs.exists(end) && self.pairs[end].attempt == attempt
    }

    pub(in crate::kernel) fn retry_packet(&mut self, cx: &mut Context, end: End) {
        let now = cx.timeline.now();
        self.pairs[end].outbox.iter_mut().for_each(|(posted_at, _)| *posted_at = now);
        self.launch(cx, end);
    }

    pub(in crate::kernel) fn packet_arrives(&mut self, cx: &mut Context, from: End) {
        let (_, packet) = self.pairs[from].outbox.front().cloned().expect("the attempt is current");
        let to = from.other();
        let receiver = &self.pairs[to];
        if let Some(dark) = receiver.process.filter(|&process| !cx.processes.has_power(process)) {
            return self.unanswered(cx, from, Finding::PoweredOff(dark));
        }
        let is_iwarp = self.pairs.of(to).is_iwarp();
        // On iWARP a dialler that gives up only resets its TCP connection.
        let given_up = if is_iwarp {
            QpEvent::Failed(NetError::Reset)
        } else {
            QpEvent::Rejected(Bytes::new())
        };
        match (packet, receiver.state) {
            (Packet::Request(private), _) => return self.request_arrives(cx, from, private),
            (Packet::Send(bytes), _) => return self.send_arrives(cx, from, bytes),
            (Packet::Reply(private), State::Connecting) => {
                self.establish(cx, to, private);
                if !is_iwarp {
                    self.post(cx, to, Packet::ReadyToUse);
                }
            }
            (Packet::Reply(_), _) => return self.fail(cx, from, Some(given_up)),
            (Packet::ReadyToUse, State::Accepted) => self.establish(cx, to, Bytes::new()),
            (Packet::Reject(private), State::Connecting) if to.side == Side::Dialler => {
                self.fail(cx, to, Some(QpEvent::Rejected(private)))
            }
            // Linux reports nothing about a request until it is accepted, which then fails.
            (Packet::Reject(_), State::Connecting) => self.fail(cx, to, None),
            (Packet::Reject(_), State::Accepted) => self.fail(cx, to, Some(given_up)),
            (Packet::Disconnect, State::Connecting) => {
                self.fail(cx, to, Some(QpEvent::Failed(NetError::Reset)))
            }
            (Packet::Reject(private), State::Established) if !is_iwarp => {
                self.fail(cx, to, Some(QpEvent::Rejected(private)))
            }
            (Packet::Reject(_) | Packet::Disconnect, State::Accepted | State::Established) => {
                self.fail(cx, to, Some(QpEvent::Disconnected))
            }
            (Packet::ReadyToUse | Packet::Reject(_) | Packet::Disconnect, _) => {}
        }
        self.packet_done(cx, from);
    }

    pub(super) fn establish(&mut self, cx: &mut Context, end: End, private: Bytes) {
        self.pairs[end].state = State::Established;
        self.pairs[end].was_established = true;
        self.tell(cx, end, QpEvent::Established(private));
    }

    /// Moves an end to the error state, where every work request is flushed.
    pub(super) fn fail(&mut self, cx: &mut Context, end: End, event: Option<QpEvent>) {
        if !self.pairs[end].is_held() {
            return;
        }
        self.pairs[end].state = State::Failed;
        cx.failed(self.pairs.of(end).flow());
        if let Some(event) = event {
            self.tell(cx, end, event);
        }
        self.flush(cx, end);
    }

    /// Both ends learn that the connection is gone, as when iWARP's TCP connection is reset.
    pub(super) fn tear_down(&mut self, cx: &mut Context, end: End) {
        for end in [end, end.other()] {
            let was_usable = self.pairs[end].is_usable();
            let event =
                if was_usable { QpEvent::Disconnected } else { QpEvent::Failed(NetError::Reset) };
            self.fail(cx, end, Some(event));
        }
    }

    /// Takes an end from its owner. Without a goodbye, the power went.
    pub(super) fn destroy(&mut self, cx: &mut Context, end: End, goodbye: Option<Bytes>) {
        let own = &mut self.pairs[end];
        own.state = State::Destroyed;
        own.fd = None;
        own.events.iter_mut().for_each(|events| events.clear());
        let was_established = own.was_established;
        if let Some(device) = own.device.take() {
            *self.in_use.entry(device).or_default() -= 1;
        }
        self.clear_outbox(cx, end);
        if !self.pairs[end.other()].is_held() {
            self.pairs.remove(end);
        } else if let Some(private) = goodbye {
            self.post(
                cx,
                end,
                if was_established { Packet::Disconnect } else { Packet::Reject(private) },
            );
        }
    }

    pub(super) fn tell(&mut self, cx: &mut Context, end: End, event: QpEvent) {
        let network = &cx.fabric.topology.network;
        let (channel, longest) = match event {
            QpEvent::Completion(_) => (Channel::Completions, 1),
            _ => (
                Channel::ConnectionManager,
                SLOWEST_EVENT * (network.latency + network.jitter).min(1000),
            ),
        };
        let own = &mut self.pairs[end];
        own.events[channel as usize].push_back(event);
        if own.events[channel as usize].len() == 1 {
            cx.timeline
                .schedule(own.dice.up_to(longest), Event::Ready(Source::QueuePair(end, channel)));
        }
    }

    pub(super) fn flush(&mut self, cx: &mut Context, end: End) {
        let own = &mut self.pairs[end];
        let sends =
            own.outbox.iter().filter(|(_, packet)| matches!(packet, Packet::Send(_))).count();
        let receives = own.posted_receives();
        own.receives.clear();
        self.clear_outbox(cx, end);
        let sends = std::iter::repeat_n(Completion::SendFailed(WorkError::Flushed), sends);
        let receives = std::iter::repeat_n(Completion::ReceiveFailed(WorkError::Flushed), receives);
        sends.chain(receives).for_each(|flushed| self.tell(cx, end, QpEvent::Completion(flushed)));
    }

    fn clear_outbox(&mut self, cx: &mut Context, end: End) {
        self.pairs[end].outbox.clear();
        self.next_packet(cx, end);
    }

    /// Sends the first packet of an outbox on its way, if there is one.
    fn launch(&mut self, cx: &mut Context, end: End) {
        let pair = self.pairs.of_mut(end);
        let Some((posted_at, packet)) = pair.ends[end.side as usize].outbox.front() else { return };
        let posted_at = *posted_at;
        let len = if let Packet::Send(bytes) = packet { bytes.len() } else { 0 };
        let is_request = matches!(packet, Packet::Request(_));
        let Some(metrics) = pair.metrics(&cx.fabric, end.side).filter(|it| !it.swallows(len))
        else {
            let finding = match pair.obstacle(&cx.fabric, end.side) {
                Some(obstacle) if is_request => Finding::Stopped(obstacle),
                Some(obstacle) => Finding::Stalled(end.side, obstacle),
                None => Finding::Lost(None),
            };
            return self.unanswered(cx, end, finding);
        };
        let (time, mishaps) = metrics.trip(&mut pair.ends[end.side as usize].dice);
        let fault = cx.befell(mishaps, |cx| pair.path(&cx.fabric, end.side).ok());
        if mishaps.lost {
            return self.unanswered(cx, end, Finding::Lost(fault));
        }
        let after =
            (posted_at + time).saturating_sub(cx.timeline.now()) + metrics.time_to_send(len);
        cx.timeline.schedule(after, Event::PacketArrives(end, self.pairs[end].attempt));
    }

    pub(in crate::kernel) fn lose_packet(&mut self, cx: &mut Context, end: End) {
        self.lose_on_path_of(cx, end, end.side);
    }

    fn lose_on_path_of(&mut self, cx: &mut Context, end: End, side: Side) {
        let fault = cx.befell(Mishaps::LOST, |cx| self.pairs.of(end).path(&cx.fabric, side).ok());
        self.unanswered(cx, end, Finding::Lost(fault));
    }

    fn packet_done(&mut self, cx: &mut Context, end: End) {
        if self.pairs[end].retries > 0 {
            cx.cleared(|| self.pairs.of(end).flow());
        }
        self.pairs[end].outbox.pop_front();
        self.next_packet(cx, end);
    }

    fn next_packet(&mut self, cx: &mut Context, end: End) {
        let own = &mut self.pairs[end];
        own.attempt = own.attempt.wrapping_add(1);
        own.retries = 0;
        own.not_ready_retries = 0;
        own.delivered = false;
        self.launch(cx, end);
    }

    /// Waits to send the first packet again, or gives up.
    fn unanswered(&mut self, cx: &mut Context, end: End, why: Finding) {
        cx.found(self.pairs.of(end).flow(), why);
        let is_iwarp = self.pairs.of(end).is_iwarp();
        let own = &mut self.pairs[end];
        let (_, packet) = own.outbox.front().expect("something was sent");
        let (wait, most, error) = match (packet, why) {
            // The first send does its job.
            (Packet::ReadyToUse, _) if own.outbox.len() > 1 => (0, 0, NetError::TimedOut),
            (
                Packet::Request(_),
                Finding::Stopped(Obstacle::NoRoute { .. } | Obstacle::NoDevice(_)),
            ) => (0, 0, NetError::NoRoute),
            (Packet::Request(_), Finding::Stopped(Obstacle::Unanswered { .. })) => {
                (SECOND, SECONDS_TO_RESOLVE, NetError::HostUnreachable)
            }
            _ if is_iwarp => {
                (retransmission_timeout(own.retries), RETRANSMISSIONS, NetError::TimedOut)
            }
            (Packet::Send(_), _) => (
                micros(own.params.ack_timeout),
                own.params.retry_count.min(7) + 1,
                NetError::TimedOut,
            ),
            _ => (CM_TIMEOUT, CM_WAITS, NetError::TimedOut),
        };
        if own.retries < most {
            own.retries += 1;
            return cx.timeline.schedule(wait, Event::RetryPacket(end, own.attempt));
        }
        match packet {
            Packet::Send(_) if is_iwarp => self.fail(cx, end, Some(QpEvent::Disconnected)),
            Packet::Send(_) => self.fail_send(cx, end, WorkError::RetryExceeded),
            Packet::Request(_) | Packet::Reply(_) => {
                self.fail(cx, end, Some(QpEvent::Failed(error)))
            }
            Packet::ReadyToUse if own.outbox.len() == 1 => {
                self.clear_outbox(cx, end);
                // The acceptor has been repeating its reply, and gives up.
                if self.pairs[end.other()].state == State::Accepted {
                    self.fail(cx, end.other(), Some(QpEvent::Failed(error)));
                }
            }
            Packet::ReadyToUse | Packet::Reject(_) | Packet::Disconnect => {
                own.outbox.pop_front();
                self.next_packet(cx, end);
            }
        }
    }

    fn fail_send(&mut self, cx: &mut Context, end: End, error: WorkError) {
        self.pairs[end].outbox.pop_front();
        self.tell(cx, end, QpEvent::Completion(Completion::SendFailed(error)));
        self.fail(cx, end, None);
    }

    fn request_arrives(&mut self, cx: &mut Context, from: End, private: Bytes) {
        let to = from.other();
        let pair = self.pairs.of(from);
        let port = pair.to.port();
        let host = match pair.peer.map(|_| pair.path(&cx.fabric, Side::Dialler)) {
            None => pair.ends[0].host,
            Some(Ok(path)) => path.host,
            Some(Err(obstacle)) => return self.unanswered(cx, from, Finding::Stopped(obstacle)),
        };
        let listener = self.listeners.on_port(host, (pair.to.ip(), port).into(), 0);
        if let Some(finding) = listener.and_then(|index| self.listeners.why_deaf(index)) {
            return self.unanswered(cx, from, finding);
        }
        self.packet_done(cx, from);
        let pair = self.pairs.of_mut(from);
        pair.ends[1].host = host;
        let Some(index) = listener else {
            cx.found(pair.flow(), Finding::NoListener(host, port));
            return self.destroy(cx, to, Some(Bytes::new()));
        };
        let (owner, listener) = self.listeners.owner(index);
        self.listeners.hold_request(index, to);
        pair.listener = Some(index);
        pair.ends[1].state = State::Connecting;
        pair.ends[1].process = Some(owner);
        self.tell(cx, to, QpEvent::Request { listener, private });
    }

    fn send_arrives(&mut self, cx: &mut Context, from: End, bytes: Bytes) {
        let to = from.other();
        match self.pairs[to].state {
            _ if self.pairs[from].delivered => {}
            state @ (State::Accepted | State::Established) => {
                if state == State::Accepted {
                    self.establish(cx, to, Bytes::new());
                }
                if !self.receive(cx, from, bytes) {
                    return;
                }
            }
            _ if self.pairs.of(from).is_iwarp() => return self.tear_down(cx, from),
            _ => return self.unanswered(cx, from, Finding::NoQueuePair),
        }
        // The message is there, but the sender learns that only if the acknowledgement gets back.
        self.pairs[from].delivered = true;
        let pair = self.pairs.of_mut(to);
        let Some(back) = pair.metrics(&cx.fabric, to.side) else {
            let obstacle =
                pair.obstacle(&cx.fabric, to.side).expect("a path without metrics is blocked");
            return self.unanswered(cx, from, Finding::Stalled(to.side, obstacle));
        };
        if back.trip(&mut self.pairs[to].dice).1.lost {
            return self.lose_on_path_of(cx, from, to.side);
        }
        self.tell(cx, from, QpEvent::Completion(Completion::Sent));
        self.packet_done(cx, from);
    }

    /// Puts a message into the oldest posted receive, and says whether it could.
    fn receive(&mut self, cx: &mut Context, from: End, bytes: Bytes) -> bool {
        let to = from.other();
        let [sender, receiver] =
            [from, to].map(|end| self.pairs[end].process.expect("both are open"));
        let own = &mut self.pairs[to];
        let Some((count, size)) = own.receives.front_mut() else {
            self.not_ready(cx, from);
            return false;
        };
        let len = bytes.len();
        let fits = len <= *size as usize;
        *count -= 1;
        if *count == 0 {
            own.receives.pop_front();
        }
        own.has_received = true;
        if fits {
            self.tell(cx, to, QpEvent::Completion(Completion::Received(bytes)));
        } else {
            cx.misused(sender, Misuse::ReceiveTooSmall { receiver, len });
            self.tell(cx, to, QpEvent::Completion(Completion::ReceiveFailed(WorkError::TooLong)));
            self.fail(cx, to, None);
            self.fail_send(cx, from, WorkError::TooLong);
        }
        fits
    }

    /// A send has found no receive. The receiver's parameters say how often it is tried again.
    fn not_ready(&mut self, cx: &mut Context, from: End) {
        cx.found(self.pairs.of(from).flow(), Finding::NoReceive);
        let is_iwarp = self.pairs.of(from).is_iwarp();
        let params = self.pairs[from.other()].params;
        let own = &mut self.pairs[from];
        if !is_iwarp
            && (params.rnr_retry >= RETRY_FOR_EVER || own.not_ready_retries < params.rnr_retry)
        {
            own.not_ready_retries = own.not_ready_retries.saturating_add(1);
            let retry = Event::RetryPacket(from, own.attempt);
            return cx.timeline.schedule(micros(params.rnr_timer).max(1), retry);
        }
        let [sender, receiver] =
            [from, from.other()].map(|end| self.pairs[end].process.expect("both are open"));
        if !cx.processes.is_outsider(receiver) {
            cx.misused(sender, Misuse::NoPostedReceive { receiver });
        }
        if is_iwarp {
            // TCP has taken the bytes, so the send itself succeeds.
            self.pairs[from].outbox.pop_front();
            self.tell(cx, from, QpEvent::Completion(Completion::Sent));
            self.tear_down(cx, from);
        } else {
            self.fail_send(cx, from, WorkError::ReceiverNotReady);
        }
    }
}
