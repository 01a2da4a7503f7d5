//! NCCL over sockets, under PyTorch.
//!
//! ```text
//! Joining the store ─► Binding ─► Asking it for rank 0's id ─► Ringing ─► Ready
//!
//! Ringing:  report to the root ─► the root dials back with the next rank's address ─► dial that rank
//!           ─► pass all addresses round the ring
//! Ready:    offer a peer the data listeners ─► it dials each, and makes its own offer
//! ```

mod advisor;
mod dials;
mod interfaces;
mod log;
mod profiles;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::dials::{Dial, Dials, Lost};
use self::profiles::Quirks;
use crate::advisor::Stack;
use crate::endpoint::{Endpoint, drawn_port, usable_host};
use crate::family::{Config, Family, Row, Timer};
use crate::host::Host;
use crate::settings::{Common, SettingError, Table, Value};
use crate::store::{self, Store};
use crate::stripes::Stripes;
use crate::tables::{ByHandle, ByRank};
use crate::wire::{Unread, encode, note};
use crate::{
    Boot, Bytes, Input, Link, ListenerId, Message, NetError, Node, Out, Port, Rank, Reason, Shared,
    StreamId, Transport,
};

/// PyTorch's for this backend. It bounds only the waits at the store.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const BACKLOG: u32 = 16384;
/// Stands for the id's number where that is fixed, and on every socket of the transport.
const FIXED_MAGIC: u64 = 0x564a_b9f2_fc4b_9d6c;
/// A shorter message takes one socket.
const LEAST_STRIPED: usize = 64 << 10;

/// What a dialler says after the id's number. It expects no reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Hello {
    /// To the root: a rank and its listener.
    Report(Rank, Endpoint),
    /// From the root: the next rank's listener.
    Next(Endpoint),
    /// To the next rank. The listeners of all ranks follow.
    Ring,
    /// A rank's data listeners, for the peer to dial.
    Offer(Rank, Vec<Endpoint>),
    /// A rank's messages follow.
    Data(Rank),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Nccl {
    rank: Rank,
    size: u32,
    config: Shared<Config<Quirks, store::Options>>,
    host: Shared<Host>,
    port: Port,
    /// The number in rank 0's id.
    magic: u64,
    store: Store,
    phase: Phase,
    /// The bootstrap's, then those for data, and on rank 0 the root's.
    listeners: Vec<(ListenerId, Endpoint)>,
    unbound: usize,
    /// At the root, the ranks that have reported.
    reports: BTreeMap<Rank, Endpoint>,
    /// The ranks' listeners: its own, the previous rank's, and so on back.
    ring: Vec<Endpoint>,
    next: Option<StreamId>,
    has_previous: bool,
    dials: Dials,
    sockets: ByHandle<Socket>,
    peers: ByRank<Peer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Joining,
    Binding,
    Asking,
    Ringing { is_called_back: bool },
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Socket {
    role: Role,
    unread: Unread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Unidentified,
    Ring(Rank),
    Data(Rank),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    has_offered: bool,
    /// Its data listeners, once it has offered them.
    offer: Option<Vec<Endpoint>>,
    outbound: Vec<StreamId>,
    queued: Vec<Message>,
    stripes: Stripes,
}

impl Family for Nccl {
    type Quirks = Quirks;
    type Options = store::Options;

    const PROFILES: &[Row<Quirks>] = profiles::PROFILES;
    const TABLE: Option<Table> = Some(store::TABLE);
    const STACK: Option<&dyn Stack> = Some(&advisor::NcclAdvisor);

    fn set(
        own: &mut store::Options,
        _: &mut Common,
        key: &str,
        value: Value,
    ) -> Result<(), SettingError> {
        own.set(key, value)
    }
}

impl Node for Nccl {
    type Config = Shared<Config<Quirks, store::Options>>;
    type Timer = Timer;

    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let host = usable_host(config, boot);
        let mut node = Self {
            rank: boot.rank,
            size: boot.size,
            config: config.clone(),
            port: drawn_port(config, boot),
            magic: interfaces::setting(&host, interfaces::ROOT).map_or(boot.seed, |_| FIXED_MAGIC),
            store: Store::start(boot, &host, config.options.timeout.unwrap_or(TIMEOUT), out),
            phase: Phase::Joining,
            listeners: Vec::new(),
            unbound: 0,
            reports: BTreeMap::new(),
            ring: Vec::new(),
            next: None,
            has_previous: false,
            dials: Dials::new(host.clone(), config.quirks),
            host,
            sockets: ByHandle::default(),
            peers: ByRank::default(),
        };
        node.advance(out);
        node
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match self.store.handle(input, out) {
            Some(Input::Audit { hung: true }) => return self.diagnose(out),
            Some(Input::Bound { listener, port }) => self.bound(listener, port, out),
            Some(Input::Connected { stream, .. }) => self.connected(stream, out),
            Some(Input::DialFailed { stream, error, .. }) => {
                report(self.dials.failed(stream, error, out), out)
            }
            Some(Input::Fired(timer)) => report(self.dials.fired(timer, out), out),
            Some(Input::Accepted { stream, .. }) => self.track(stream, Role::Unidentified),
            Some(Input::Read { stream, bytes }) => self.read(stream, bytes, out),
            Some(Input::End { stream } | Input::Broken { stream, .. }) => self.ended(stream, out),
            Some(Input::Connect { peers, .. }) => {
                peers.into_iter().for_each(|it| self.offer(it, out))
            }
            Some(Input::Send { peer, message }) if peer == self.rank => out.deliver(peer, message),
            Some(Input::Send { peer, message }) => {
                self.peers.or_default(peer).queued.push(message);
                self.offer(peer, out);
                self.flush(peer, out);
            }
            _ => {}
        }
        self.advance(out);
    }

    fn marks(_: &Self::Config) -> Vec<&'static str> {
        vec!["store dialled again", "dialled again", "wrong number dropped"]
    }

    /// Each direction has its own sockets.
    fn links_per_rail(_: &Self::Config) -> Option<u32> {
        Some(2)
    }

    fn names(config: &Self::Config, host: &Host) -> Vec<String> {
        if config.one_machine { Vec::new() } else { advisor::NcclAdvisor.names(host) }
    }

    fn foreign_hello(_: &Self::Config, from: Rank, target: &Boot) -> Bytes {
        note(&(!target.seed, Hello::Offer(from, Vec::new())))
    }
}

/// The root's thread only warns and quits, so the ranks wait on.
fn report(lost: Option<Lost>, out: &mut Out<Timer>) {
    let Some((Dial { peer, to, hello, .. }, error)) = lost else { return };
    if let Hello::Next(_) = hello {
        let detail = format!("the root gave up its dial to {to} ({error}), and tells nobody");
        out.cause("root-gave-up").warn(peer, detail);
    } else {
        out.cause("dial-failed").fail(
            peer,
            error.into(),
            format!("the dial to {to} failed: {error}"),
        );
    }
}

impl Nccl {
    fn neighbour(&self, ahead: u32) -> Rank {
        Rank((self.rank.0 + ahead) % self.size)
    }

    fn track(&mut self, stream: StreamId, role: Role) {
        self.sockets.insert(stream.0, Socket { role, unread: Unread::default() });
    }

    fn close(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        self.sockets.remove(stream.0);
        out.close(stream);
    }

    fn dial(&mut self, peer: Rank, to: Endpoint, hello: Hello, out: &mut Out<Timer>) {
        report(self.dials.start(peer, to, hello, out), out);
    }

    /// Takes every step of the bootstrap that need not wait.
    fn advance(&mut self, out: &mut Out<Timer>) {
        match self.phase {
            Phase::Joining if self.store.has_joined() => self.listen(out),
            Phase::Asking => {
                let Some(id) = self.store.card(Rank(0), 0, out) else { return };
                let Ok((magic, root)) = postcard::from_bytes(&id) else {
                    return out.cause("bad-card").fail(
                        Rank(0),
                        Reason::Protocol,
                        "the store holds no id",
                    );
                };
                let named =
                    interfaces::choose(&self.host, self.config.quirks).ok().and_then(|it| it.root);
                (self.magic, self.phase) = (magic, Phase::Ringing { is_called_back: false });
                let report = Hello::Report(self.rank, self.ring[0]);
                self.dial(Rank(0), named.map_or(root, Endpoint::at), report, out);
            }
            Phase::Ringing { .. }
                if self.next.is_some()
                    && self.has_previous
                    && self.ring.len() == self.size as usize =>
            {
                self.phase = Phase::Ready;
                out.ready();
                let early = self.peers.iter().map(|(peer, _)| peer).collect::<Vec<_>>();
                early.into_iter().for_each(|peer| self.take_offer(peer, out));
            }
            _ => {}
        }
    }

    fn listen(&mut self, out: &mut Out<Timer>) {
        self.phase = Phase::Binding;
        let choice = match interfaces::choose(&self.host, self.config.quirks) {
            Ok(choice) => choice,
            Err(why) => return out.cause("no-interface").fail(None, Reason::Settings, why),
        };
        let own = |listed| (interfaces::endpoint(&self.host, listed), self.port);
        let named = |root: std::net::SocketAddr| (Endpoint::at(root), Port::Exactly(root.port()));
        let root =
            (self.rank == Rank(0)).then(|| choice.root.map_or(own(&choice.bootstrap), named));
        let all = [&choice.bootstrap].into_iter().chain(&choice.data).map(own).chain(root);
        let backlog = self.config.backlog.unwrap_or(BACKLOG);
        self.listeners =
            all.map(|(at, port)| (out.listen_at(at.ip(), port, backlog), at)).collect();
        self.unbound = self.listeners.len();
    }

    fn bound(&mut self, listener: ListenerId, port: Result<u16, NetError>, out: &mut Out<Timer>) {
        let Some((_, at)) = self.listeners.iter_mut().find(|(own, _)| *own == listener) else {
            return;
        };
        match port {
            Ok(port) => at.address.set_port(port),
            Err(error) => {
                let detail = format!("it cannot listen on {}: {error}", at.ip());
                return out.cause("listen-failed").fail(None, error.into(), detail);
            }
        }
        self.unbound -= 1;
        if self.unbound == 0 {
            let root = self.listeners.pop_if(|_| self.rank == Rank(0));
            self.store
                .publish(root.iter().map(|(_, root)| encode(&(self.magic, root))).collect(), out);
            self.ring.push(self.listeners[0].1);
            self.phase = Phase::Asking;
        }
    }

    fn connected(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        let Some(Dial { peer, hello, .. }) = self.dials.connected(stream) else { return };
        out.write(stream, note(&(self.magic_of(&hello), &hello)));
        match hello {
            Hello::Ring => {
                self.track(stream, Role::Ring(peer));
                self.next = Some(stream);
                let passed_on = self.ring.iter().take(self.size as usize - 1);
                passed_on.for_each(|known| out.write(stream, note(known)));
            }
            Hello::Data(_) => {
                self.track(stream, Role::Data(peer));
                out.link_up(peer, Link::Stream(stream), Transport::Tcp);
                self.peers.or_default(peer).outbound.push(stream);
                self.flush(peer, out);
            }
            Hello::Report(..) | Hello::Next(_) | Hello::Offer(..) => out.close(stream),
        }
    }

    fn magic_of(&self, hello: &Hello) -> u64 {
        if matches!(hello, Hello::Data(_)) { FIXED_MAGIC } else { self.magic }
    }

    fn read(&mut self, stream: StreamId, bytes: Bytes, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.get_mut(stream.0) else { return };
        socket.unread.push(bytes);
        match socket.role {
            Role::Unidentified => match socket.unread.take_note::<(u64, Hello)>() {
                Ok(None) => {}
                Ok(Some((magic, hello))) if magic == self.magic_of(&hello) => {
                    self.greeted(stream, hello, out)
                }
                _ => {
                    out.mark("wrong number dropped");
                    self.close(stream, out);
                }
            },
            Role::Ring(_) => {
                while self.ring.len() < self.size as usize
                    && let Ok(Some(known)) = socket.unread.take_note()
                {
                    self.ring.push(known);
                    if let Some(next) = self.next.filter(|_| self.ring.len() < self.size as usize) {
                        out.write(next, note(&known));
                    }
                }
            }
            Role::Data(peer) => {
                self.peers.or_default(peer).stripes.receive(peer, &mut socket.unread, out)
            }
        }
    }

    fn greeted(&mut self, stream: StreamId, hello: Hello, out: &mut Out<Timer>) {
        let is_peer = |rank: Rank| rank.0 < self.size && rank != self.rank;
        let role = match hello {
            Hello::Ring if !self.has_previous && !self.ring.is_empty() => {
                self.has_previous = true;
                Role::Ring(self.neighbour(self.size - 1))
            }
            Hello::Data(peer) if is_peer(peer) => {
                out.link_up(peer, Link::Stream(stream), Transport::Tcp);
                Role::Data(peer)
            }
            Hello::Report(rank, listener) if self.rank == Rank(0) && rank.0 < self.size => {
                self.close(stream, out);
                return self.take_report(rank, listener, out);
            }
            Hello::Next(next) if self.phase == (Phase::Ringing { is_called_back: false }) => {
                self.close(stream, out);
                self.phase = Phase::Ringing { is_called_back: true };
                return self.dial(self.neighbour(1), next, Hello::Ring, out);
            }
            Hello::Offer(peer, listeners)
                if is_peer(peer) && self.peers.get(peer).is_none_or(|it| it.offer.is_none()) =>
            {
                self.close(stream, out);
                self.peers.or_default(peer).offer = Some(listeners);
                return self.take_offer(peer, out);
            }
            _ => return self.close(stream, out),
        };
        self.sockets.get_mut(stream.0).expect("it has just been read").role = role;
        self.read(stream, Bytes::new(), out);
    }

    fn take_report(&mut self, rank: Rank, listener: Endpoint, out: &mut Out<Timer>) {
        if self.reports.insert(rank, listener).is_some() || self.reports.len() < self.size as usize
        {
            return;
        }
        let all: Vec<Endpoint> = self.reports.values().copied().collect();
        for (rank, &own) in all.iter().enumerate() {
            self.dial(Rank(rank as u32), own, Hello::Next(all[(rank + 1) % all.len()]), out);
        }
    }

    fn offer(&mut self, peer: Rank, out: &mut Out<Timer>) {
        if !std::mem::replace(&mut self.peers.or_default(peer).has_offered, true) {
            let to = self.ring[((self.rank.0 + self.size - peer.0) % self.size) as usize];
            let listeners = self.listeners[1..].iter().map(|(_, at)| *at).collect();
            self.dial(peer, to, Hello::Offer(self.rank, listeners), out);
        }
    }

    fn take_offer(&mut self, peer: Rank, out: &mut Out<Timer>) {
        let offer = self.peers.or_default(peer).offer.clone();
        if let Some(listeners) = offer.filter(|_| self.phase == Phase::Ready) {
            listeners.into_iter().for_each(|to| self.dial(peer, to, Hello::Data(self.rank), out));
            self.offer(peer, out);
        }
    }

    /// Nothing is sent until every socket to the peer is there.
    fn flush(&mut self, peer: Rank, out: &mut Out<Timer>) {
        let Peer { offer, outbound, queued, stripes, .. } = self.peers.or_default(peer);
        if !outbound.is_empty() && offer.as_ref().is_some_and(|all| all.len() == outbound.len()) {
            for message in queued.drain(..) {
                let used = if message.payload.len() < LEAST_STRIPED { 1 } else { outbound.len() };
                stripes.send(&message, &outbound[..used], out);
            }
        }
    }

    fn ended(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        let role = self.sockets.get(stream.0).map(|socket| socket.role);
        self.close(stream, out);
        self.next.take_if(|next| *next == stream);
        let peer = match role {
            Some(Role::Data(peer)) => peer,
            Some(Role::Ring(peer)) if self.phase != Phase::Ready => peer,
            _ => return,
        };
        self.peers.or_default(peer).outbound.retain(|&it| it != stream);
        out.cause("link-lost").fail(
            peer,
            Reason::Reset,
            "the connection was closed, and NCCL does not dial again",
        );
    }

    fn diagnose(&self, out: &mut Out<Timer>) {
        for Dial { peer, to, .. } in self.dials.pending() {
            out.cause("dial-pending").warn(*peer, format!("its dial to {to} has not got through"));
        }
        match self.phase {
            _ if self.dials.pending().next().is_some() => {}
            Phase::Ringing { is_called_back: false } => {
                out.cause("root-awaited").warn(Rank(0), "it waits for the root to dial it back");
            }
            Phase::Ringing { is_called_back: true } => {
                let previous = self.neighbour(self.size - 1);
                out.cause("ring-awaited")
                    .warn(previous, "it waits for the previous rank of the ring");
            }
            _ => {}
        }
    }
}
