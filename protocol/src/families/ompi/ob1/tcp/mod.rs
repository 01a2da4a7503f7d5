//! Open MPI's TCP transport: an endpoint for each module and peer, connected by the first send.
//!
//! ```text
//!            send                connected              peer's hello
//! Closed ──────────► Connecting ──────────► ConnectAck ──────────────► Connected
//!   ▲ │                   │                     │                        ▲  │
//!   │ └───────────────────┴─────────────────────┴── inbound dial kept ───┘  │
//!   └───────── any failure: sends stay queued, and only a new send dials ───┘
//! ```

mod inbound;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::fragment::Fragment;
use super::tcp_wire::{Name, header, read_fragment};
use super::{Card, Event, Path};
use crate::families::ompi::mca::Mca;
use crate::families::ompi::pairing::{Modules, Scheme, TcpQuirks};
use crate::families::ompi::profiles::{ARBITRATE, Settings, Timer};
use crate::host::Interface;
use crate::pairing::{Pair, Published};
use crate::selection::Figures;
use crate::wire::{Unread, pieces};
use crate::{
    Boot, Bytes, Input, Link, ListenerId, NetError, Out, Port, Rank, Reason, Shared, StreamId,
    Transport,
};

/// `SOMAXCONN` in today's C headers. A build with older ones has 128, which `backlog` can set.
const BACKLOG: u32 = 4096;

#[derive(Serialize, Deserialize)]
pub(super) struct TcpCard {
    port: u16,
    addresses: Vec<Published>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TcpBtl {
    quirks: TcpQuirks,
    transport: Transport,
    pub(super) listener: ListenerId,
    pub(super) port: Option<u16>,
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    modules: Shared<Modules>,
    peers: BTreeMap<Rank, Peer>,
    sockets: BTreeMap<StreamId, Socket>,
    /// A hello is read with a blocking call, which no time-out ends.
    blocked_on: Option<StreamId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Peer {
    port: u16,
    network_order: bool,
    /// By module.
    endpoints: BTreeMap<usize, Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Endpoint {
    pair: Pair,
    state: State,
    stream: Option<StreamId>,
    queued: Vec<Bytes>,
    /// Whether its dial was closed without a reply, and no connection has come since.
    turned_away: bool,
    has_received: bool,
    /// Whether it closed a dial because it was connected.
    refused_a_second: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Closed,
    Connecting,
    ConnectAck,
    Connected,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Socket {
    role: Role,
    unread: Unread,
    /// An end that came while nothing was reading the socket.
    ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Inbound {
        source: IpAddr,
    },
    /// Its hello has been read, and the peer is being looked up.
    Named {
        source: IpAddr,
        peer: Rank,
    },
    Offered {
        peer: Rank,
        module: usize,
    },
    Endpoint {
        peer: Rank,
        module: usize,
    },
}

impl TcpBtl {
    /// [`Transport::Local`] is one module on loopback, which reaches only this host's ranks.
    pub(super) fn start(
        scheme: Scheme,
        transport: Transport,
        settings: &Shared<Settings>,
        boot: &Shared<Boot>,
        out: &mut Out<Timer>,
    ) -> Result<Self, String> {
        let mut only_loopback = Mca::default();
        only_loopback.keep_to_loopback();
        let modules = Modules::new(
            scheme,
            &boot.host,
            if transport == Transport::Local { &only_loopback } else { &settings.options },
        )
        .map_err(|why| why.to_string())?;
        modules
            .warnings()
            .iter()
            .for_each(|warning| out.cause("interface-setting").warn(None, warning));
        let first_port = settings.options.first_port;
        Ok(Self {
            quirks: scheme.quirks(),
            transport,
            listener: out
                .listen(Port::FirstFreeFrom(first_port), settings.backlog.unwrap_or(BACKLOG)),
            port: None,
            boot: boot.clone(),
            settings: settings.clone(),
            modules: Shared::new(modules),
            peers: BTreeMap::new(),
            sockets: BTreeMap::new(),
            blocked_on: None,
        })
    }

    pub(super) fn figures(&self) -> impl Iterator<Item = Figures> {
        let common = self.settings.options.figures(self.path(0).btl(), &Interface::loopback());
        let common = Figures { rdma: true, heterogeneous_rdma: true, ..common };
        self.modules.all().iter().map(move |module| match self.transport {
            Transport::Local => common,
            _ => Figures { bandwidth: module.bandwidth, latency: module.latency, ..common },
        })
    }

    pub(super) fn card(&self) -> Option<TcpCard> {
        Some(TcpCard { port: self.port?, addresses: self.modules.published().to_vec() })
    }

    pub(super) fn blocked_on(&self) -> Option<StreamId> {
        self.blocked_on
    }

    pub(super) fn owns(&self, input: &Input<Timer>) -> bool {
        match *input {
            Input::Accepted { listener, .. } | Input::AcceptFailed { listener, .. } => {
                listener == self.listener
            }
            Input::Fired(Timer { kind: ARBITRATE, key }) => {
                self.sockets.contains_key(&StreamId(key as u32))
            }
            _ => input.stream().is_some_and(|stream| self.sockets.contains_key(&stream)),
        }
    }

    fn path(&self, module: usize) -> Path {
        if self.transport == Transport::Local { Path::Local } else { Path::Tcp(module) }
    }

    /// Pairs the modules with a peer's addresses, and returns those that got one.
    pub(super) fn add_peer(
        &mut self,
        peer: Rank,
        card: &Card,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) -> Vec<Path> {
        let same_host = card.host == self.boot.host.name;
        let theirs = if self.transport == Transport::Local {
            card.local.as_ref().filter(|_| same_host)
        } else {
            card.tcp.as_ref()
        };
        let (port, addresses) = theirs.map_or((0, &[][..]), |tcp| (tcp.port, &tcp.addresses));
        let pairs = self.modules.pair(addresses, same_host, peer < self.boot.rank);
        let endpoint = |pair| Endpoint {
            pair,
            state: State::Closed,
            stream: None,
            queued: Vec::new(),
            turned_away: false,
            has_received: false,
            refused_a_second: false,
        };
        let paired = pairs
            .into_iter()
            .enumerate()
            .filter_map(|(module, pair)| Some((module, endpoint(pair?))));
        let endpoints: BTreeMap<_, _> = paired.collect();
        let reached = endpoints.keys().map(|&module| self.path(module)).collect();
        let network_order = card.big_endian || self.boot.host.big_endian;
        self.peers.insert(peer, Peer { port, network_order, endpoints });

        let waiting = |(&stream, socket): (&StreamId, &Socket)| match socket.role {
            Role::Named { source, peer: named } if named == peer => Some((stream, source)),
            _ => None,
        };
        for (stream, source) in self.sockets.iter().filter_map(waiting).collect::<Vec<_>>() {
            self.offer(stream, source, peer, events, out);
        }
        reached
    }

    pub(super) fn connect(&mut self, peer: Rank, module: usize, out: &mut Out<Timer>) {
        let Some(port) = self.peers.get(&peer).map(|peer| peer.port) else { return };
        let Some(endpoint) = self.endpoint(peer, module).filter(|e| e.state == State::Closed)
        else {
            return;
        };
        let stream = out.dial(peer, SocketAddr::new(endpoint.pair.to, port), endpoint.pair.from);
        (endpoint.state, endpoint.stream) = (State::Connecting, Some(stream));
        self.track(stream, Role::Endpoint { peer, module });
    }

    pub(super) fn send(
        &mut self,
        peer: Rank,
        module: usize,
        fragment: Fragment,
        out: &mut Out<Timer>,
    ) {
        let Some(network_order) = self.peers.get(&peer).map(|peer| peer.network_order) else {
            return;
        };
        let Some(endpoint) = self.endpoint(peer, module) else { return };
        let (inner, payload) = fragment.encode();
        let pieces =
            pieces([header(inner.len() + payload.len(), network_order), inner].concat(), payload);
        if let (State::Connected, Some(stream)) = (endpoint.state, endpoint.stream) {
            pieces.for_each(|piece| out.write(stream, piece));
        } else {
            endpoint.queued.extend(pieces);
            self.connect(peer, module, out);
        }
    }

    pub(super) fn handle(
        &mut self,
        input: Input<Timer>,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        match input {
            Input::Accepted { stream, remote, .. } => {
                self.track(stream, Role::Inbound { source: remote.ip() })
            }
            Input::AcceptFailed { error, .. } => {
                out.cause("accept-failed").warn(None, format!("accept failed: {error}"))
            }
            Input::Connected { stream, .. } => {
                out.write(stream, self.hello());
                if let Some((_, endpoint)) = self.owner(stream) {
                    endpoint.state = State::ConnectAck;
                }
            }
            Input::DialFailed { stream, error, at_once } => {
                self.dial_failed(stream, error, at_once, out)
            }
            Input::Read { stream, bytes } => {
                if let Some(socket) = self.sockets.get_mut(&stream) {
                    socket.unread.push(bytes);
                    self.read(stream, events, out);
                }
            }
            Input::End { stream } | Input::Broken { stream, .. } => self.ended(stream, out),

            Input::Fired(Timer { kind: ARBITRATE, key }) => {
                self.arbitrate(StreamId(key as u32), events, out)
            }
            _ => {}
        }
    }

    pub(super) fn diagnose(&self, out: &mut Out<Timer>) {
        for (&peer, state) in &self.peers {
            for Endpoint { pair, .. } in
                state.endpoints.values().filter(|endpoint| endpoint.refused_a_second)
            {
                out.cause("dial-closed-as-duplicate").warn(peer, format!("closed a dial from {}, because it already had a connection with that address", pair.to));
            }
            for endpoint in state.endpoints.values().filter(|endpoint| endpoint.turned_away) {
                let connection = describe(endpoint.pair);
                out.cause("closed-without-reply").warn(
                    peer,
                    format!(
                        "{connection} was closed without a reply, and Open MPI does not try again"
                    ),
                );
            }
        }
    }

    fn hello(&self) -> Bytes {
        Name { job: self.boot.job, rank: self.boot.rank }.hello(self.quirks)
    }

    fn track(&mut self, stream: StreamId, role: Role) {
        self.sockets.insert(stream, Socket { role, unread: Unread::default(), ended: false });
    }

    fn set_role(&mut self, stream: StreamId, role: Role) {
        self.sockets.entry(stream).and_modify(|socket| socket.role = role);
    }

    fn endpoint(&mut self, peer: Rank, module: usize) -> Option<&mut Endpoint> {
        self.peers.get_mut(&peer)?.endpoints.get_mut(&module)
    }

    fn owner(&mut self, stream: StreamId) -> Option<(Rank, &mut Endpoint)> {
        let Role::Endpoint { peer, module } = self.sockets.get(&stream)?.role else { return None };
        Some((peer, self.endpoint(peer, module)?))
    }

    fn close(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        if let Some((_, endpoint)) = self.owner(stream) {
            (endpoint.state, endpoint.stream) = (State::Closed, None);
        }
        self.blocked_on.take_if(|blocked_on| *blocked_on == stream);
        self.sockets.remove(&stream);
        out.close(stream);
    }

    /// Closes an endpoint's socket, and tells the layer above or merely warns.
    fn give_up(
        &mut self,
        stream: StreamId,
        fatal: Option<Reason>,
        what: &str,
        out: &mut Out<Timer>,
    ) {
        let Some((peer, &mut Endpoint { pair, .. })) = self.owner(stream) else { return };
        self.close(stream, out);
        let detail = format!("{} {what}", describe(pair));
        match fatal {
            Some(reason) => out.cause("connection-failed").fail(peer, reason, detail),
            None => out
                .cause("connection-abandoned")
                .warn(peer, format!("{detail}, and Open MPI does not try again")),
        }
    }

    fn dial_failed(
        &mut self,
        stream: StreamId,
        error: NetError,
        at_once: bool,
        out: &mut Out<Timer>,
    ) {
        let fatal = (at_once || self.quirks.reports_errors).then_some(error.into());
        self.give_up(stream, fatal, &format!("failed ({error})"), out);
    }

    fn ended(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.get_mut(&stream) else { return };
        match socket.role {
            Role::Inbound { .. } => self.close(stream, out),
            Role::Named { .. } | Role::Offered { .. } => socket.ended = true,
            Role::Endpoint { .. } => {
                if self
                    .owner(stream)
                    .is_some_and(|(_, endpoint)| endpoint.state == State::Connected)
                {
                    self.give_up(
                        stream,
                        self.quirks.reports_errors.then_some(Reason::Reset),
                        "was lost",
                        out,
                    );
                } else {
                    // A lost tie and a rejected address look the same, so it waits to be dialled.
                    if let Some((_, endpoint)) = self.owner(stream) {
                        endpoint.turned_away = true;
                    }
                    self.close(stream, out);
                }
            }
        }
    }

    fn read(&mut self, stream: StreamId, events: &mut Vec<Event>, out: &mut Out<Timer>) {
        let connected =
            self.owner(stream).is_some_and(|(_, endpoint)| endpoint.state == State::Connected);
        let Some(socket) = self.sockets.get_mut(&stream) else { return };
        let role = socket.role;
        match role {
            Role::Named { .. } | Role::Offered { .. } => return,
            Role::Endpoint { peer, module } if connected => {
                return self.read_fragments(stream, peer, module, events, out);
            }
            Role::Inbound { .. } | Role::Endpoint { .. } => {}
        }
        let hello = Name::read(&mut socket.unread, self.quirks);
        self.blocked_on = hello.is_none().then_some(stream);
        match (role, hello) {
            (Role::Inbound { source }, Some(Ok(name))) => {
                self.identified(stream, source, name, events, out)
            }
            (Role::Inbound { .. }, Some(Err(_))) => self.close(stream, out),
            (Role::Endpoint { peer, module }, Some(Ok(name))) => {
                if name == (Name { job: self.boot.job, rank: peer }) {
                    return self.connected(stream, peer, module, events, out);
                }
                let what = format!(
                    "was answered by rank {} (\"unexpected process identifier\")",
                    name.rank
                );
                self.give_up(
                    stream,
                    self.quirks.reports_errors.then_some(Reason::WrongPeer),
                    &what,
                    out,
                );
            }
            (_, Some(Err(error))) => {
                self.give_up(stream, None, &format!("was answered with {error}"), out)
            }
            _ => {}
        }
    }

    fn connected(
        &mut self,
        stream: StreamId,
        peer: Rank,
        module: usize,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        let transport = self.transport;
        let Some(endpoint) = self.endpoint(peer, module) else { return };
        (endpoint.state, endpoint.stream, endpoint.turned_away) =
            (State::Connected, Some(stream), false);
        out.link_up(peer, Link::Stream(stream), transport);
        endpoint.queued.drain(..).for_each(|piece| out.write(stream, piece));
        self.read_fragments(stream, peer, module, events, out);
    }

    fn read_fragments(
        &mut self,
        stream: StreamId,
        peer: Rank,
        module: usize,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        let (path, buffer) = (self.path(module), self.settings.options.largest_fragment());
        let (Some(socket), Some(state)) =
            (self.sockets.get_mut(&stream), self.peers.get_mut(&peer))
        else {
            return;
        };
        loop {
            match read_fragment(&mut socket.unread, state.network_order, buffer) {
                Ok(Some(fragment)) => {
                    state
                        .endpoints
                        .entry(module)
                        .and_modify(|endpoint| endpoint.has_received = true);
                    events.push(Event::Received { peer, path, fragment });
                }
                Ok(None) => return,
                Err(error) => {
                    return self.give_up(
                        stream,
                        Some(Reason::Protocol),
                        &format!("carried {error}"),
                        out,
                    );
                }
            }
        }
    }
}

fn describe(pair: Pair) -> String {
    let from = pair.from.map(|from| format!(" from {from}")).unwrap_or_default();
    format!("the connection{from} to {}", pair.to)
}
