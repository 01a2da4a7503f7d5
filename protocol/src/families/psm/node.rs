//! A rank that speaks PSM: its socket, its peers' addresses, and the messages to them.
//! [`calls`] is what its application asks of the library.

mod calls;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::calls::Call;
use super::card::Card;
use super::flow::Flow;
use super::options::{self, Options};
use super::packet::{Body, Packet};
use super::paths::{Path, Paths, Socket};
use super::profiles::{
    self, ACKNOWLEDGE, DEADLINE, Quirks, RESEND, RETRY, Settings, Timer, timer_of,
};
use super::{Action, AddressVector, BatchId, Control, Endpoint, EndpointTimer, Identity, Status};
use crate::cts::devices;
use crate::family::{Family, Row};
use crate::host::{IpNet, RdmaKind};
use crate::pairing::Allowed;
use crate::settings::{Common, SettingError, Table, Value};
use crate::text::duration;
use crate::{
    Boot, Bytes, DatagramAddr, Input, Message, NetError, Node, Out, Rank, Reason, Shared, SocketId,
    Transport,
};

/// The job's UUID is what the job key makes of these words.
const UUID_FROM: &[u8] = b"wireup psm uuid";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Psm {
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    me: Identity,
    sockets: Vec<Socket>,
    endpoint: Endpoint,
    vector: Option<AddressVector>,
    peers: BTreeMap<Rank, Peer>,
    /// `psm_ep_connect` blocks, so where calls do too, only one call is in progress at a time.
    waiting: VecDeque<Call>,
    in_progress: BTreeMap<BatchId, Call>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    card: Option<Card>,
    paths: Paths,
    looking_up: bool,
    /// For want of an address.
    unsent: Vec<Body>,
    incarnation: Option<u32>,
    /// Whether the application has been told that it is connected.
    usable: bool,
    connecting: bool,
    /// Whether to disconnect once everything has been acknowledged.
    leaving: bool,
    link: Option<Path>,
    flow: Flow,
    watching: bool,
    ack_due: bool,
}

impl Family for Psm {
    type Quirks = Quirks;
    type Options = Options;

    const PROFILES: &[Row<Quirks>] = profiles::PROFILES;
    const TABLE: Option<Table> = Some(options::TABLE);

    fn set(
        options: &mut Options,
        _: &mut Common,
        key: &str,
        value: Value,
    ) -> Result<(), SettingError> {
        options.set(key, value)
    }
}

impl Node for Psm {
    type Config = Shared<Settings>;
    type Timer = Timer;

    /// It uses the first device that has unreliable datagrams, and failing that UDP.
    fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let mut devices = devices(&boot.host, &settings.devices);
        devices.retain(|device| device.fabric != RdmaKind::Iwarp);
        let mut nets: Vec<IpNet> =
            devices.iter().flat_map(|device| device.nets(&boot.host)).collect();
        if devices.is_empty() {
            nets.extend(
                Allowed::on(&boot.host, &settings.interfaces).iter().map(|allowed| allowed.net),
            );
            nets.sort_by_key(|net| net.addr().is_ipv6());
        }
        if !settings.quirks.uses_every_address {
            nets.truncate(1);
        }
        if nets.is_empty() {
            out.cause("no-interface").fail(
                None,
                Reason::Unreachable,
                "the host has no interface to send datagrams from",
            );
        } else {
            out.sign(0, UUID_FROM);
        }
        let open = |net: IpNet| Socket {
            id: out.bind(net.addr(), !devices.is_empty()),
            net,
            address: None,
        };
        let sockets = nets.into_iter().map(open).collect();
        let me = identity(boot.rank, boot);
        let mut vector = settings
            .quirks
            .address_vector
            .map(|version| AddressVector::new(version, settings.options.address_vector));
        vector.iter_mut().for_each(AddressVector::bind_event_queue);
        Self {
            boot: Shared::new(boot.clone()),
            settings: settings.clone(),
            me,
            sockets,
            endpoint: Endpoint::new(me, settings.quirks.library, settings.options.window, 0),
            vector,
            peers: BTreeMap::new(),
            waiting: VecDeque::new(),
            in_progress: BTreeMap::new(),
        }
    }

    fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
        let mut marks = vec!["datagram sent again", "request sent again"];
        marks.extend(settings.quirks.survives_restarts.then_some("peer restarted"));
        marks
    }

    fn foreign_hello(_: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
        let body = Body::Control(Control::Request { epoch: 1 });
        Packet {
            from: Identity { incarnation: 9, ..identity(from, target) },
            to: target.rank,
            to_incarnation: 0,
            body,
        }
        .encode()
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Signed { mac, .. } => {
                self.me.uuid.copy_from_slice(&mac[..16]);
                self.endpoint = Endpoint::new(
                    self.me,
                    self.settings.quirks.library,
                    self.settings.options.window,
                    self.boot.seed as u32,
                );
            }
            Input::DatagramBound { socket, address } => self.bound(socket, address, out),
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
            Input::Datagram { socket, from, bytes } => {
                if let Some(packet) = Packet::decode(bytes)
                    .ok()
                    .filter(|p| p.to == self.me.rank && p.from.rank.0 < self.boot.size)
                {
                    self.receive(Path { socket, to: from }, packet, out);
                }
            }
            Input::Fired(timer @ Timer { kind: RESEND | DEADLINE, .. }) => {
                let timer = match timer.kind {
                    RESEND => EndpointTimer::Resend(timer.rank()),
                    _ => EndpointTimer::Deadline(BatchId(timer.key as u32)),
                };
                let mut actions = Vec::new();
                self.endpoint.fired(timer, &mut actions);
                if let EndpointTimer::Resend(peer) = timer {
                    out.mark("request sent again");
                    self.refresh(peer, out);
                    if let Some(&Action::Send(to, message)) = actions.first()
                        && to == peer
                    {
                        self.try_other_paths(peer, &Body::Control(message), out);
                    }
                }
                self.carry_out(actions, out);
            }
            Input::Fired(timer @ Timer { kind: ACKNOWLEDGE, .. }) => {
                let peer = timer.rank();
                self.peer(peer).ack_due = false;
                let ack = self.peer(peer).flow.ack(false);
                self.transmit(peer, ack, out);
            }
            Input::Fired(timer @ Timer { kind: RETRY, .. }) => self.timed_out(timer.rank(), out),
            Input::Audit { hung: true } => self.diagnose(out),
            _ => {}
        }
    }
}

impl Psm {
    /// It does without a socket that cannot be opened, unless that is the last.
    fn bound(
        &mut self,
        id: SocketId,
        address: Result<DatagramAddr, NetError>,
        out: &mut Out<Timer>,
    ) {
        let Some(at) = self.sockets.iter().position(|socket| socket.id == id) else { return };
        match address {
            Ok(address) => self.sockets[at].address = Some(address),
            Err(error) if self.sockets.len() == 1 => {
                return out.cause("cannot-bind").fail(
                    None,
                    error.into(),
                    format!("cannot open a socket: {error}"),
                );
            }
            Err(error) => {
                let ip = self.sockets.remove(at).net.addr();
                out.cause("cannot-bind")
                    .warn(None, format!("cannot open a socket on {ip}: {error}"));
            }
        }
        let addresses: Option<Vec<_>> = self.sockets.iter().map(|socket| socket.address).collect();
        if let Some([address, more @ ..]) = addresses.as_deref() {
            let host = self.boot.host.name.clone();
            out.put(Card { host, address: *address, version: self.me.version }.encode(more));
            out.fence();
        }
    }

    fn quirks(&self) -> &Quirks {
        &self.settings.quirks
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
        if self.quirks().survives_restarts {
            self.look_up(rank, out);
        }
    }

    fn looked_up(&mut self, rank: Rank, card: &[u8], out: &mut Out<Timer>) {
        let Ok((card, addresses)) = Card::decode(card) else {
            return out.cause("unreadable-address").fail(
                rank,
                Reason::Protocol,
                format!("rank {rank} published no readable address"),
            );
        };
        if self.quirks().checks_version_first && card.version != self.me.version {
            return out.cause("other-version").fail(
                rank,
                Reason::Protocol,
                format!("protocol error: version {} is not {}", card.version, self.me.version),
            );
        }
        let peer = self.peers.entry(rank).or_default();
        peer.looking_up = false;
        peer.paths.update(&self.sockets, &addresses, self.me.rank < rank);
        peer.card = Some(card);
        std::mem::take(&mut peer.unsent)
            .into_iter()
            .for_each(|body| self.transmit(rank, body, out));
    }

    fn transmit(&mut self, rank: Rank, body: Body, out: &mut Out<Timer>) {
        let peer = self.peer(rank);
        match peer.paths.current() {
            Some(path) => self.transmit_by(path, rank, body, out),
            None => {
                peer.unsent.push(body);
                self.look_up(rank, out);
            }
        }
    }

    fn transmit_by(&mut self, path: Path, to: Rank, body: Body, out: &mut Out<Timer>) {
        let to_incarnation = self.peer(to).incarnation.unwrap_or(0);
        let packet = Packet { from: self.me, to, to_incarnation, body };
        out.send_to(path.socket, path.to, packet.encode());
    }

    /// Call it before the repeat goes the usual way, so that where both work the usual one is heard last.
    fn try_other_paths(&mut self, rank: Rank, repeat: &Body, out: &mut Out<Timer>) {
        for path in self.peer(rank).paths.next_turn() {
            self.transmit_by(path, rank, repeat.clone(), out);
        }
    }

    fn receive(
        &mut self,
        source: Path,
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
            return out.send_to(source.socket, source.to, refusal.encode());
        }
        if from.uuid != self.me.uuid || !self.meet(rank, from.incarnation, out) {
            return;
        }
        let follows = self.quirks().uses_every_address;
        let peer = self.peer(rank);
        peer.paths.heard_by(source);
        if let Some(old) = peer.link.filter(|&old| follows && old != source) {
            peer.link = Some(source);
            out.link_up(rank, source.into(), Transport::Psm);
            out.link_down(old.into());
        }
        let is_for_me = to_incarnation == self.me.incarnation;
        match body {
            Body::Control(message) if is_for_me || matches!(message, Control::Request { .. }) => {
                self.with_endpoint(out, |endpoint, actions| {
                    endpoint.receive(&from, message, actions)
                });
            }
            // Any datagram shows the peer that this rank has restarted.
            _ if !is_for_me && self.quirks().survives_restarts => self.acknowledge_soon(rank, out),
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
        if incarnation <= known || !self.quirks().survives_restarts {
            return incarnation == known;
        }
        out.mark("peer restarted");
        self.endpoint.peer_restarted(rank);
        self.forget(rank, out);
        self.unlink(rank, out);
        let peer = self.peer(rank);
        peer.incarnation = Some(incarnation);
        peer.flow.restart();
        out.peer_restarted(rank);
        if self.peer(rank).flow.has_unacknowledged() {
            self.pump(rank, out);
        }
        true
    }

    fn acknowledge_soon(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if !std::mem::replace(&mut self.peer(rank).ack_due, true) {
            out.set_timer(ACKNOWLEDGE.of_rank(rank), Duration::ZERO);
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
            self.quirks().calls_block && (!self.in_progress.is_empty() || !self.waiting.is_empty());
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
                return out.cause("send-to-unconnected").fail(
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
            (false, true) => out.set_timer(RETRY.of_rank(rank), peer.flow.wait()),
            (_, false) => out.cancel_timer(RETRY.of_rank(rank)),
            (true, true) => {}
        }
    }

    fn timed_out(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let (deadline, gives_up) = (self.settings.deadline, self.quirks().gives_transfers_up);
        let peer = self.peer(rank);
        peer.watching = false;
        let again = peer.flow.timed_out();
        if gives_up && peer.flow.waited + peer.flow.wait() > deadline {
            return out.cause("no-progress").fail(
                rank,
                Reason::Stalled,
                format!("a transfer with rank {rank} made no progress for {}", duration(deadline)),
            );
        }
        out.mark("datagram sent again");
        self.refresh(rank, out);
        self.try_other_paths(rank, &again[0], out);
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
                Action::Timer(timer, Some(after)) => out.set_timer(timer_of(timer), after),
                Action::Timer(timer, None) => out.cancel_timer(timer_of(timer)),
                // It does not hold a peer back for the sake of the rest of its batch.
                Action::Connected(rank) if !self.quirks().calls_block => {
                    self.make_usable(rank, out)
                }
                Action::Connected(_) => {}
                Action::Accepted(rank) => self.link(rank, out),
                Action::Forgotten(rank) => self.unlink(rank, out),
                Action::Finished(finished) => self.finished(&finished, out),
                Action::Abort(why) => {
                    out.violation("assertion", why);
                    out.cause("library-aborted").fail(
                        None,
                        Reason::Crashed,
                        "the PSM library aborted the process",
                    );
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
        out.cancel_timer(RETRY.of_rank(rank));
    }

    fn link(&mut self, rank: Rank, out: &mut Out<Timer>) {
        let peer = self.peer(rank);
        if let (None, Some(path)) = (peer.link, peer.paths.current()) {
            peer.link = Some(path);
            out.link_up(rank, path.into(), Transport::Psm);
        }
    }

    fn unlink(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if let Some(path) = self.peer(rank).link.take() {
            out.link_down(path.into());
        }
    }

    fn diagnose(&self, out: &mut Out<Timer>) {
        for (rank, asked) in self.endpoint.awaited() {
            let why = if asked {
                "has no reply, and the connect goes on waiting"
            } else {
                "was never sent, because silent peers fill the window"
            };
            out.cause("request-unanswered").warn(rank, format!("the request to rank {rank} {why}"));
        }
        for (&rank, peer) in
            self.peers.iter().filter(|(_, peer)| peer.flow.has_unacknowledged() && !peer.connecting)
        {
            let why = if peer.flow.waited.is_zero() || !self.in_progress.is_empty() {
                "waits for a connect call to return"
            } else {
                "is never acknowledged"
            };
            out.cause("message-unacknowledged")
                .warn(rank, format!("a message to rank {rank} {why}"));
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
