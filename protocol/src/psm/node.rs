//! A rank that speaks PSM: its socket, its peers' addresses, and the messages to them.
//! [`calls`] is what its application asks of the library.

mod calls;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::calls::Call;
use super::flow::Flow;
use super::packet::{Body, Packet};
use super::{Action, AddressVector, BatchId, Caller, Control, Endpoint, Identity, Status};
use crate::builtin::{Settings, Timer};
use crate::cts::devices;
use crate::host::RdmaKind;
use crate::pairing::Allowed;
use crate::text::duration;
use crate::{
    Boot, Bytes, DatagramAddr, Input, Link, Message, Out, Rank, Reason, Shared, SocketId, Transport,
};

/// The job's UUID is what the job key makes of these words.
const UUID_FROM: &[u8] = b"wireup psm uuid";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Card {
    host: String,
    address: DatagramAddr,
    version: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Psm {
    caller: Caller,
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    me: Identity,
    socket: SocketId,
    endpoint: Endpoint,
    vector: Option<AddressVector>,
    peers: BTreeMap<Rank, Peer>,
    /// `psm_ep_connect` blocks, so but for `robust` only one call is in progress at a time.
    waiting: VecDeque<Call>,
    in_progress: BTreeMap<BatchId, Call>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    card: Option<Card>,
    /// Where it was last heard from, else what its card says.
    address: Option<DatagramAddr>,
    looking_up: bool,
    /// For want of an address.
    unsent: Vec<Body>,
    incarnation: Option<u32>,
    /// Whether the application has been told that it is connected.
    usable: bool,
    connecting: bool,
    /// Whether to disconnect once everything has been acknowledged.
    leaving: bool,
    link: Option<DatagramAddr>,
    flow: Flow,
    watching: bool,
    ack_due: bool,
}

impl Psm {
    pub(crate) const MARKS: &[&str] = &["datagram sent again", "request sent again"];

    /// It uses the first device that has unreliable datagrams, and failing that UDP.
    pub(crate) fn start(
        caller: Caller,
        settings: &Shared<Settings>,
        boot: &Boot,
        out: &mut Out<Timer>,
    ) -> Self {
        let device = devices(&boot.host, &settings.mca)
            .into_iter()
            .find(|device| device.fabric != RdmaKind::Iwarp);
        let any = || {
            Allowed::on(&boot.host, &settings.mca)
                .iter()
                .map(|allowed| allowed.net.addr())
                .min_by_key(|ip| ip.is_ipv6())
        };
        let socket = match device.as_ref().map(|device| device.net.addr()).or_else(any) {
            Some(ip) => {
                out.sign(0, UUID_FROM);
                out.bind(ip, device.is_some())
            }
            None => {
                out.fail(
                    None,
                    Reason::Unreachable,
                    "the host has no interface to send datagrams from",
                );
                SocketId(0)
            }
        };
        let me = identity(boot.rank, boot);
        let mut vector = caller
            .address_vector()
            .map(|version| AddressVector::new(version, settings.psm.address_vector));
        vector.iter_mut().for_each(AddressVector::bind_event_queue);
        Self {
            caller,
            boot: Shared::new(boot.clone()),
            settings: settings.clone(),
            me,
            socket,
            endpoint: Endpoint::new(me, caller.library(), settings.psm.window, 0),
            vector,
            peers: BTreeMap::new(),
            waiting: VecDeque::new(),
            in_progress: BTreeMap::new(),
        }
    }

    pub(crate) fn foreign_hello(from: Rank, target: &Boot) -> Bytes {
        let body = Body::Control(Control::Request { epoch: 1 });
        Packet {
            from: Identity { incarnation: 9, ..identity(from, target) },
            to: target.rank,
            to_incarnation: 0,
            body,
        }
        .encode()
    }

    pub(crate) fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Signed { mac, .. } => {
                self.me.uuid.copy_from_slice(&mac[..16]);
                self.endpoint = Endpoint::new(
                    self.me,
                    self.caller.library(),
                    self.settings.psm.window,
                    self.boot.seed as u32,
                );
            }
            Input::DatagramBound { address: Ok(address), .. } => {
                let card =
                    Card { host: self.boot.host.name.clone(), address, version: self.me.version };
                out.put(postcard::to_stdvec(&card).expect("a card is plain data"));
                out.fence();
            }
            Input::DatagramBound { address: Err(error), .. } => {
                out.fail(None, error.into(), format!("cannot open a socket: {error}"))
            }
            Input::Fenced => out.ready(),
            Input::Got { rank, card } => self.looked_up(rank, &card, out),
            Input::Connect { peers, .. } => self.connect(peers, out),
            Input::Disconnect { peers } => {
                for peer in peers {
                    self.peer(peer).leaving = true;
                    self.pump(peer, out);
                }
            }
            Input::Send { peer, message } => self.send(peer, message, out),
            Input::Datagram { from, bytes, .. } => {
                if let Some(packet) = Packet::decode(bytes)
                    .ok()
                    .filter(|p| p.to == self.me.rank && p.from.rank.0 < self.boot.size)
                {
                    self.receive(from, packet, out);
                }
            }
            Input::Fired(Timer::Psm(timer)) => {
                if let super::EndpointTimer::Resend(peer) = timer {
                    out.mark("request sent again");
                    self.refresh(peer, out);
                }
                self.with_endpoint(out, |endpoint, actions| endpoint.fired(timer, actions));
            }
            Input::Fired(Timer::Acknowledge(peer)) => {
                self.peer(peer).ack_due = false;
                let ack = self.peer(peer).flow.ack(false);
                self.transmit(peer, ack, out);
            }
            Input::Fired(Timer::Retry(peer)) => self.timed_out(peer, out),
            Input::Audit { hung: true } => self.diagnose(out),
            _ => {}
        }
    }

    fn is_robust(&self) -> bool {
        self.caller == Caller::Robust
    }

    fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.entry(rank).or_default()
    }

    fn look_up(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if !std::mem::replace(&mut self.peer(rank).looking_up, true) {
            out.get(rank);
        }
    }

    /// A silent peer may have restarted at another address.
    fn refresh(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if self.is_robust() {
            self.look_up(rank, out);
        }
    }

    fn looked_up(&mut self, rank: Rank, card: &[u8], out: &mut Out<Timer>) {
        let Ok(card) = postcard::from_bytes::<Card>(card) else {
            return out.fail(
                rank,
                Reason::Protocol,
                format!("rank {rank} published no readable address"),
            );
        };
        if self.caller == Caller::Pscom && card.version != self.me.version {
            return out.fail(
                rank,
                Reason::Protocol,
                format!("protocol error: version {} is not {}", card.version, self.me.version),
            );
        }
        let peer = self.peer(rank);
        (peer.looking_up, peer.address) = (false, Some(card.address));
        peer.card = Some(card);
        std::mem::take(&mut peer.unsent)
            .into_iter()
            .for_each(|body| self.transmit(rank, body, out));
    }

    fn transmit(&mut self, rank: Rank, body: Body, out: &mut Out<Timer>) {
        let (from, socket, peer) = (self.me, self.socket, self.peer(rank));
        let Some(address) = peer.address else {
            peer.unsent.push(body);
            return self.look_up(rank, out);
        };
        out.send_to(
            socket,
            address,
            Packet { from, to: rank, to_incarnation: peer.incarnation.unwrap_or(0), body }.encode(),
        );
    }

    fn receive(
        &mut self,
        source: DatagramAddr,
        Packet { from, to_incarnation, body, .. }: Packet,
        out: &mut Out<Timer>,
    ) {
        let rank = from.rank;
        // A refusal bears the asker's own key, so that the asker believes it and no key is given away.
        if let Body::Control(Control::Request { epoch }) = body
            && self.endpoint.check(&from) != Status::Ok
        {
            let body = Body::Control(Control::Reply { epoch, status: self.endpoint.check(&from) });
            let refusal = Packet {
                from: Identity { uuid: from.uuid, ..self.me },
                to: rank,
                to_incarnation: from.incarnation,
                body,
            };
            return out.send_to(self.socket, source, refusal.encode());
        }
        if from.uuid != self.me.uuid || !self.meet(rank, from.incarnation, out) {
            return;
        }
        self.peer(rank).address = Some(source);
        let is_for_me = to_incarnation == self.me.incarnation;
        match body {
            Body::Control(message) if is_for_me || matches!(message, Control::Request { .. }) => {
                self.with_endpoint(out, |endpoint, actions| {
                    endpoint.receive(&from, message, actions)
                });
            }
            // Any datagram shows the peer that this rank has restarted.
            _ if !is_for_me && self.is_robust() => self.acknowledge_soon(rank, out),
            Body::Data { .. } if !self.endpoint.knows(rank) => {}
            body if is_for_me => {
                if !matches!(body, Body::Ack { wants_answer: false, .. }) {
                    self.acknowledge_soon(rank, out);
                }
                let peer = self.peer(rank);
                peer.watching &= !peer.flow.receive(body, |message| out.deliver(rank, message));
                self.pump(rank, out);
            }
            _ => {}
        }
    }

    /// Notes a peer's incarnation, and says whether to listen to it. PSM drops what a restarted peer sends.
    fn meet(&mut self, rank: Rank, incarnation: u32, out: &mut Out<Timer>) -> bool {
        let known = *self.peer(rank).incarnation.get_or_insert(incarnation);
        if incarnation <= known || !self.is_robust() {
            return incarnation == known;
        }
        out.mark("peer restarted");
        self.endpoint.peer_restarted(rank);
        self.forget(rank, out);
        self.unlink(rank, out);
        let peer = self.peer(rank);
        (peer.incarnation, peer.flow) = (Some(incarnation), Flow::default());
        out.peer_restarted(rank);
        true
    }

    fn acknowledge_soon(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if !std::mem::replace(&mut self.peer(rank).ack_due, true) {
            out.set_timer(Timer::Acknowledge(rank), Duration::ZERO);
        }
    }

    fn send(&mut self, rank: Rank, message: Message, out: &mut Out<Timer>) {
        if rank == self.me.rank {
            return out.deliver(rank, message);
        }
        self.peer(rank).flow.queue(message);
        self.pump(rank, out);
    }

    /// Moves a peer's messages on as far as they can go, connecting first if need be.
    fn pump(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let is_blocked =
            !self.is_robust() && (!self.in_progress.is_empty() || !self.waiting.is_empty());
        let is_connected = self.endpoint.is_connected(rank);
        let peer = self.peer(rank);
        match (peer.flow.has_unacknowledged(), peer.usable) {
            _ if is_blocked => {}
            (true, false) => self.connect_lazily(rank, out),
            (true, true) if !is_connected => {
                out.violation(
                    "null-dereference",
                    format!("a send uses the address of rank {rank}, which the connect left null"),
                );
                return out.fail(
                    rank,
                    Reason::Crashed,
                    "the process crashed on its first send to a peer that is not connected",
                );
            }
            (true, true) => {
                peer.flow.fresh().into_iter().for_each(|body| self.transmit(rank, body, out))
            }
            (false, true) if peer.leaving => {
                self.forget(rank, out);
                self.with_endpoint(out, |endpoint, actions| endpoint.disconnect(rank, actions));
            }
            (false, _) => {}
        }
        // While a connect is under way, its own time-out stands guard.
        let peer = self.peer(rank);
        let should_watch = peer.flow.is_busy() && !peer.connecting;
        match (std::mem::replace(&mut peer.watching, should_watch), should_watch) {
            (false, true) => out.set_timer(Timer::Retry(rank), peer.flow.wait()),
            (_, false) => out.cancel_timer(Timer::Retry(rank)),
            (true, true) => {}
        }
    }

    fn timed_out(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let (deadline, is_robust) = (self.settings.deadline, self.is_robust());
        let peer = self.peer(rank);
        peer.watching = false;
        let again = peer.flow.timed_out();
        if is_robust && peer.flow.waited + peer.flow.wait() > deadline {
            return out.fail(
                rank,
                Reason::Stalled,
                format!("a transfer with rank {rank} made no progress for {}", duration(deadline)),
            );
        }
        out.mark("datagram sent again");
        self.refresh(rank, out);
        again.into_iter().for_each(|body| self.transmit(rank, body, out));
        self.pump(rank, out);
    }

    fn with_endpoint<R>(
        &mut self,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Endpoint, &mut Vec<Action>) -> R,
    ) -> R {
        let mut actions = Vec::new();
        let result = step(&mut self.endpoint, &mut actions);
        self.carry_out(actions, out);
        result
    }

    fn carry_out(&mut self, actions: Vec<Action>, out: &mut Out<Timer>) {
        for action in actions {
            match action {
                Action::Send(rank, message) => self.transmit(rank, Body::Control(message), out),
                Action::Timer(timer, Some(after)) => out.set_timer(Timer::Psm(timer), after),
                Action::Timer(timer, None) => out.cancel_timer(Timer::Psm(timer)),
                // It does not hold a peer back for the sake of the rest of its batch.
                Action::Connected(rank) if self.is_robust() => self.make_usable(rank, out),
                Action::Connected(_) => {}
                Action::Accepted(rank) => self.link(rank, out),
                Action::Forgotten(rank) => self.unlink(rank, out),
                Action::Finished(finished) => self.finished(&finished, out),
                Action::Abort(why) => {
                    out.violation("assertion", why);
                    out.fail(None, Reason::Crashed, "the PSM library aborted the process");
                }
            }
        }
    }

    fn make_usable(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let peer = self.peer(rank);
        (peer.usable, peer.connecting) = (true, false);
        self.link(rank, out);
        self.pump(rank, out);
    }

    /// The next send to the peer connects again.
    fn forget(&mut self, rank: Rank, out: &mut Out<Timer>) {
        self.vector.iter_mut().for_each(|vector| vector.remove(rank));
        let peer = self.peer(rank);
        (peer.usable, peer.watching) = (false, false);
        out.cancel_timer(Timer::Retry(rank));
    }

    fn link(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let (socket, peer) = (self.socket, self.peer(rank));
        if let (None, Some(to)) = (peer.link, peer.address) {
            peer.link = Some(to);
            out.link_up(rank, Link::Datagram { socket, to }, Transport::Psm);
        }
    }

    fn unlink(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if let Some(to) = self.peer(rank).link.take() {
            out.link_down(Link::Datagram { socket: self.socket, to });
        }
    }

    fn diagnose(&self, out: &mut Out<Timer>) {
        for (rank, asked) in self.endpoint.awaited() {
            let why = if asked {
                "has no reply, and the connect goes on waiting"
            } else {
                "was never sent, because silent peers fill the window"
            };
            out.warn(rank, format!("the request to rank {rank} {why}"));
        }
        for (&rank, peer) in
            self.peers.iter().filter(|(_, peer)| peer.flow.has_unacknowledged() && !peer.connecting)
        {
            let why = if peer.flow.waited.is_zero() || !self.in_progress.is_empty() {
                "waits for a connect call to return"
            } else {
                "is never acknowledged"
            };
            out.warn(rank, format!("a message to rank {rank} {why}"));
        }
    }
}

fn identity(rank: Rank, boot: &Boot) -> Identity {
    let host = &boot.host;
    Identity {
        incarnation: boot.incarnation,
        version: host.version,
        pkey: host.partition_key,
        big_endian: host.big_endian,
        ..Identity::new(rank, [0; 16])
    }
}
