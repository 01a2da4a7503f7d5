//! A dial, from its first SYN to one of its four fates: queued, refused, unreachable or unanswered.

use wireup_protocol::NetError;

use super::Tcp;
use super::connection::Connection;
use super::end::{Holder, State};
use crate::kernel::pipe::{Kind, Pipe, Segment};
use crate::kernel::{Context, End, Event, Finding, ProcessId, Side};
use crate::model::fabric::{self, HostId, Mishaps, Obstacle};
use crate::model::time::{Micros, SECOND};

/// The seconds at which Linux 6.5 and later sends a SYN; at the last it gives up.
const SYN_TIMES: [Micros; 12] = [0, 1, 2, 3, 4, 5, 7, 11, 19, 35, 67, 131];
/// They are a second apart.
const ARP_REQUESTS: u8 = 3;
/// The kernel forgets a half-open connection after five SYN-ACKs.
const HALF_OPEN_LIFETIME: Micros = 63 * SECOND;

impl<P: Pipe> Tcp<P> {
    pub(in crate::kernel) fn send_syn(&mut self, cx: &mut Context, end: End) {
        let connection = self.connections.of_mut(end);
        if connection.ends[0].state != State::SynSent {
            return;
        }
        if usize::from(connection.syns_sent) + 1 == SYN_TIMES.len() {
            return self.fail(cx, end, NetError::TimedOut);
        }
        connection.syns_sent += 1;
        // Only a direct dial knows its path back before its first SYN has arrived.
        let acceptor = &connection.ends[1];
        let is_fresh = connection.syns_sent == 1 && acceptor.out.epoch == cx.fabric.epoch();
        let (target, metrics) = match acceptor.out.metrics.filter(|_| is_fresh) {
            Some(metrics) => (acceptor.host, cx.fabric[metrics]),
            None if connection.is_from_outside() => (acceptor.host, cx.fabric.base_metrics()),
            None => match route_syn(cx, connection) {
                Ok(routed) => routed,
                Err(obstacle) => return syn_stopped(cx, connection, end, obstacle),
            },
        };
        let (time, mishaps) = metrics.trip(&mut connection.ends[0].dice);
        let fault = cx.befell(mishaps, |cx| connection.path_of_syn(&cx.fabric).ok());
        if mishaps.lost {
            return repeat_syn(cx, connection, end, Finding::Lost(fault));
        }
        cx.timeline.schedule(time, Event::SynArrives(end, target));
    }

    pub(in crate::kernel) fn lose_syn(&mut self, cx: &mut Context, end: End) {
        let connection = self.connections.of(end);
        let fault = cx.befell(Mishaps::LOST, |cx| connection.path_of_syn(&cx.fabric).ok());
        repeat_syn(cx, connection, end, Finding::Lost(fault));
    }

    pub(in crate::kernel) fn syn_arrives(&mut self, cx: &mut Context, end: End, host: HostId) {
        let connection = self.connections.of_mut(end);
        if connection.ends[0].state != State::SynSent {
            return;
        }
        let acceptor = &mut connection.ends[1];
        if std::mem::replace(&mut acceptor.host, host) != host || connection.syns_sent > 1 {
            acceptor.out.epoch = 0;
        }
        // A half-open connection is invisible, so a lost answer is as good as a lost SYN.
        let Some(back) = connection.metrics(&mut cx.fabric, Side::Acceptor) else {
            let obstacle = connection.obstacle(&cx.fabric, Side::Acceptor);
            let obstacle = obstacle.expect("a path that has no metrics is blocked");
            return repeat_syn(cx, connection, end, Finding::NoWayBack(obstacle));
        };
        let (time_back, mishaps) = cx.fabric[back].trip(&mut connection.ends[1].dice);
        let fault = cx.befell(mishaps, |cx| connection.path(&cx.fabric, Side::Acceptor).ok());
        if mishaps.lost {
            return repeat_syn(cx, connection, end, Finding::Lost(fault));
        }
        let port = connection.to.port;
        let Some(listener) =
            self.listeners.on_port(host, connection.to.into(), connection.from.port)
        else {
            let finding = misdelivery(cx, connection, None);
            cx.found(connection.flow(), finding.unwrap_or(Finding::NoListener(host, port)));
            return cx.timeline.schedule(time_back, Event::DialFails(end, NetError::Refused));
        };
        if let Some(finding) = self.listeners.why_deaf(listener) {
            return repeat_syn(cx, connection, end, finding);
        }
        let (owner, _) = self.listeners.owner(listener);
        match misdelivery(cx, connection, Some(owner)) {
            Some(finding) => cx.found(connection.flow(), finding),
            None => cx.cleared(|| connection.flow()),
        }
        connection.listener = listener;
        connection.ends[1].state = State::SynReceived;
        connection.ends[1].process = Some(owner);
        let Some((_, Segment { body: Some(syn), .. })) = self.segments.pop(&mut connection.syn)
        else {
            unreachable!("a dial keeps its SYN until that is answered")
        };
        self.pipe.deliver(end.other(), owner.index(), Kind::Syn, syn);
    }

    /// Why the last ACK of a handshake is dropped, if it is. The dialler believes it is connected.
    pub(super) fn why_not_queued(&mut self, cx: &Context, end: End) -> Option<Finding> {
        let connection = self.connections.of_mut(end);
        let finding = self.listeners.why_deaf(connection.listener);
        let has_expired =
            finding.is_some() && cx.timeline.now() > connection.dialled_at + HALF_OPEN_LIFETIME;
        if !has_expired && !self.listeners.is_closed(connection.listener) {
            return finding;
        }
        self.pipe.abort(end);
        connection.ends[1].state = State::Gone;
        // What was found explains the coming reset, so this arrival must not count as a recovery.
        connection.ends[0].out.retransmissions = 0;
        None
    }

    #[inline]
    pub(super) fn establish(&mut self, cx: &mut Context, end: End) {
        self.connections[end].state = State::Established;
        if end.side == Side::Dialler {
            return self.rearm(cx, end);
        }
        self.connections[end].holder = Holder::AcceptQueue;
        self.listeners.offer(cx, self.connections.of(end).listener, end);
    }
}

/// Where a SYN goes, and how. What follows it goes the same way, so that is kept.
fn route_syn(
    cx: &mut Context,
    connection: &mut Connection,
) -> Result<(HostId, fabric::PathMetrics), Obstacle> {
    let path = connection.path_of_syn(&cx.fabric)?;
    connection.seen_from = path.source;
    connection.unanswered_arps = 0;
    if path.source != connection.from.ip {
        cx.fabric.translators(&path).into_iter().for_each(|fault| cx.strike(fault));
    }
    let answer = connection.packet(fabric::State::New).reply();
    let metrics = cx.fabric.metrics(&path, cx.fabric.route_mtu(path.host, &answer));
    let out = &mut connection.ends[0].out;
    out.metrics = Some(cx.fabric.keep(metrics));
    out.epoch = cx.fabric.epoch();
    Ok((path.host, metrics))
}

/// Some obstacles are reported to the dialler, if the report can get back. The rest are silent.
fn syn_stopped(cx: &mut Context, connection: &mut Connection, end: End, obstacle: Obstacle) {
    let is_unanswered = matches!(obstacle, Obstacle::Unanswered { .. });
    connection.unanswered_arps = if is_unanswered { connection.unanswered_arps + 1 } else { 0 };
    let round_trip = 2 * cx.fabric.base_metrics().trip(&mut connection.ends[0].dice).0;
    let after = if is_unanswered {
        (connection.unanswered_arps >= ARP_REQUESTS).then_some(SECOND)
    } else {
        Some(round_trip)
    };
    let syn = connection.packet(fabric::State::New);
    match cx.fabric.error_report(connection.ends[0].host, &syn, obstacle).zip(after) {
        Some((error, after)) => {
            cx.found(connection.flow(), Finding::Stopped(obstacle));
            cx.timeline.schedule(after, Event::DialFails(end, error));
        }
        None => repeat_syn(cx, connection, end, Finding::Stopped(obstacle)),
    }
}

fn repeat_syn(cx: &mut Context, connection: &Connection, end: End, why: Finding) {
    cx.found(connection.flow(), why);
    let due = connection.dialled_at + SYN_TIMES[usize::from(connection.syns_sent)] * SECOND;
    cx.timeline.schedule(due.saturating_sub(cx.timeline.now()), Event::SendSyn(end));
}

/// What is odd about where a SYN arrived, if anything.
#[inline]
fn misdelivery(
    cx: &Context,
    connection: &Connection,
    reached: Option<ProcessId>,
) -> Option<Finding> {
    let [own, arrived] = connection.ends.each_ref().map(|end| end.host);
    if arrived != cx.processes.host(connection.peer?) {
        let holder = cx.fabric.topology.holder_on(arrived, connection.to.ip)?;
        Some(Finding::WrongHost { holder, stayed_home: arrived == own, reached })
    } else if connection.seen_from != connection.from.ip && reached.is_some() {
        let path = connection.path_of_syn(&cx.fabric).ok();
        let fault = path.and_then(|path| cx.fabric.translators(&path).first().copied());
        Some(Finding::Translated(connection.seen_from, fault))
    } else {
        None
    }
}
