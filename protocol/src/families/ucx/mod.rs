//! UCX's TCP transport under an MPI library that makes every endpoint as it starts.
//!
//! ```text
//! Binding ─► Fencing ─► Dialling each lane of each rank, one at a time ─► Ready
//!
//! a dial:    connect ─► write the greeting ─► read the acknowledgement: link
//! Ready:     read a greeting ─┬─ own dial on that lane, from the lower address: leave it unanswered
//!                             └─ otherwise: acknowledge, close own dial, link
//! ```

mod advisor;
mod devices;
mod lanes;
mod log;
mod profiles;
mod settings;

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use self::devices::Device;
use self::lanes::Lane;
use self::profiles::Quirks;
use self::settings::Settings;
use crate::advisor::Stack;
use crate::endpoint::{drawn_port, usable_host};
use crate::family::{Config, Family, Row, Timer};
use crate::host::Host;
use crate::stripes::Stripes;
use crate::tables::{ByHandle, ByRank};
use crate::wire::{Unread, encode, note};
use crate::{
    Boot, Bytes, Input, Link, ListenerId, Message, NetError, Node, Out, Port, Rank, Reason, Shared,
    StreamId, Transport,
};

/// It names no job.
const MAGIC: u64 = 0xcafe_babe_1234_5678;
const ACKNOWLEDGED: &[u8] = b"A";
/// It asks for as much as Linux allows.
const BACKLOG: u32 = u16::MAX as u32;
/// A shorter message takes the first lane.
const LEAST_BULK: usize = 8 << 10;
/// A stream over loopback stands in for shared memory.
const SHARED_MEMORY: Lane = (usize::MAX, usize::MAX);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Card {
    host: String,
    devices: Vec<Device>,
    /// The port that stands in for its shared memory.
    local_port: Option<u16>,
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    magic: u64,
    rank: Rank,
    /// The dialler's device.
    device: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ucx {
    rank: Rank,
    size: u32,
    host: Shared<Host>,
    /// None if UCX refuses them.
    settings: Option<Shared<Settings>>,
    card: Card,
    /// One for each device, and then the one for shared memory.
    listeners: Vec<ListenerId>,
    unbound: usize,
    /// The dials that are still to be made. The first is under way.
    due: VecDeque<(Rank, Lane)>,
    is_ready: bool,
    /// The streams that it accepted before it was ready, since it reads nothing until then.
    unheard: Vec<StreamId>,
    sockets: ByHandle<Socket>,
    peers: ByRank<Peer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Socket {
    role: Role,
    unread: Unread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Dial {
        peer: Rank,
        lane: Lane,
        tries: u32,
    },
    Unidentified {
        device: usize,
    },
    /// The loser of two crossed dials, which its dialler will close.
    Unanswered,
    Link(Rank, Lane),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    card: Card,
    lanes: lanes::Lanes,
    dials: BTreeMap<Lane, StreamId>,
    links: BTreeMap<Lane, StreamId>,
    queued: Vec<Message>,
    stripes: Stripes,
}

impl Family for Ucx {
    type Quirks = Quirks;
    type Options = ();

    const PROFILES: &[Row<Quirks>] = profiles::PROFILES;
    const STACK: Option<&dyn Stack> = Some(&advisor::UcxAdvisor);
}

impl Node for Ucx {
    type Config = Shared<Config<Quirks, ()>>;
    type Timer = Timer;

    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let host = usable_host(config, boot);
        let settings = Settings::of(&host, config.quirks);
        let settings =
            settings.map_err(|why| out.cause("bad-setting").fail(None, Reason::Settings, why)).ok();
        let mut card = Card { host: host.name.clone(), ..Card::default() };
        let mut listeners = Vec::new();
        if let Some(settings) = &settings {
            card.devices = devices::find(&host, settings, boot.seed);
            let (drawn, backlog) = (drawn_port(config, boot), config.backlog.unwrap_or(BACKLOG));
            let port = settings.ports.as_ref().map_or(drawn, |ports| {
                let (first, count) = (*ports.start(), ports.len() as u64);
                let chosen = config.drawn_port.filter(|port| ports.contains(port));
                // Half of the range is left for the host's other ranks.
                Port::FirstFreeFrom(
                    chosen.unwrap_or(first + (boot.seed % count.div_ceil(2)) as u16),
                )
            });
            listeners.extend(
                card.devices.iter().map(|it| out.listen_at(it.address.ip(), port, backlog)),
            );
            listeners.extend(
                settings
                    .shares_memory()
                    .then(|| out.listen_at(Ipv4Addr::LOCALHOST.into(), drawn, backlog)),
            );
            if listeners.is_empty() {
                out.put(encode(&card));
                out.fence();
            }
        }
        Self {
            rank: boot.rank,
            size: boot.size,
            host,
            settings: settings.map(Shared::new),
            card,
            unbound: listeners.len(),
            listeners,
            due: VecDeque::new(),
            is_ready: false,
            unheard: Vec::new(),
            sockets: ByHandle::default(),
            peers: ByRank::default(),
        }
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        let Some(settings) = self.settings.clone() else { return };
        match input {
            Input::Bound { listener, port } => self.bound(&settings, listener, port, out),
            Input::Fenced => out.get(Rank(0)),
            Input::Got { rank, card } => self.make_endpoint(&settings, rank, &card, out),
            Input::Connected { stream, .. } => self.connected(&settings, stream, out),
            Input::DialFailed { stream, error, .. } => {
                if let Some(Role::Dial { peer, lane, .. }) = self.close(stream, out) {
                    let detail = format!("the dial to {} failed: {error}", self.target(peer, lane));
                    out.cause("dial-failed").fail(peer, error.into(), detail);
                }
            }
            Input::Accepted { listener, stream, .. } => {
                let place = self.listeners.iter().position(|&own| own == listener);
                let device =
                    place.filter(|&at| at < self.card.devices.len()).unwrap_or(SHARED_MEMORY.0);
                self.track(stream, Role::Unidentified { device });
                self.unheard.extend((!self.is_ready).then_some(stream));
            }
            Input::Read { stream, bytes } => self.read(stream, bytes, out),
            Input::End { stream } | Input::Broken { stream, .. } => {
                self.ended(&settings, stream, out)
            }
            Input::Send { peer, message } if peer == self.rank => out.deliver(peer, message),
            Input::Send { peer, message } => {
                self.peers.or_default(peer).queued.push(message);
                self.flush(peer, out);
            }
            Input::Audit { hung: true } => {
                if let Some(&(peer, lane)) = self.due.front() {
                    let detail =
                        format!("it is blocked in its dial to {}", self.target(peer, lane));
                    out.cause("blocked-in-dial").warn(peer, detail);
                }
            }
            _ => {}
        }
    }

    fn marks(_: &Self::Config) -> Vec<&'static str> {
        vec!["crossed dial refused", "crossed dial yielded", "greeting repeated"]
    }

    /// A dial that is not bound may take another lane's rail.
    fn links_per_rail(_: &Self::Config) -> Option<u32> {
        Some(u32::MAX)
    }

    fn foreign_hello(_: &Self::Config, from: Rank, _: &Boot) -> Bytes {
        // The original knows a peer by its address, which another job's rank does not have.
        note(&Greeting { magic: MAGIC, rank: Rank(!from.0), device: 0 })
    }
}

impl Ucx {
    fn track(&mut self, stream: StreamId, role: Role) {
        self.sockets.insert(stream.0, Socket { role, unread: Unread::default() });
    }

    /// Returns what the stream was.
    fn close(&mut self, stream: StreamId, out: &mut Out<Timer>) -> Option<Role> {
        out.close(stream);
        self.unheard.retain(|&other| other != stream);
        let role = self.sockets.remove(stream.0)?.role;
        match role {
            Role::Dial { peer, lane, .. } => _ = self.peers.or_default(peer).dials.remove(&lane),
            Role::Link(peer, lane) => _ = self.peers.or_default(peer).links.remove(&lane),
            Role::Unidentified { .. } | Role::Unanswered => {}
        }
        Some(role)
    }

    fn bound(
        &mut self,
        settings: &Settings,
        listener: ListenerId,
        port: Result<u16, NetError>,
        out: &mut Out<Timer>,
    ) {
        let device = self.listeners.iter().position(|&own| own == listener);
        let device = device.and_then(|at| self.card.devices.get_mut(at));
        let range = settings.ports.as_ref().filter(|_| device.is_some());
        let is_allowed = |port: u16| range.is_none_or(|ports| ports.contains(&port));
        match (
            port.and_then(|port| is_allowed(port).then_some(port).ok_or(NetError::AddressInUse)),
            device,
        ) {
            (Ok(port), Some(device)) => device.address.set_port(port),
            (Ok(port), None) => self.card.local_port = Some(port),
            (Err(error), _) => {
                return out.cause("listen-failed").fail(
                    None,
                    error.into(),
                    format!("it cannot listen: {error}"),
                );
            }
        }
        self.unbound -= 1;
        if self.unbound == 0 {
            out.put(encode(&self.card));
            out.fence();
        }
    }

    fn make_endpoint(
        &mut self,
        settings: &Settings,
        peer: Rank,
        card: &[u8],
        out: &mut Out<Timer>,
    ) {
        let card: Card = postcard::from_bytes(card).unwrap_or_default();
        let ips = |card: &Card| {
            card.devices.iter().map(|it| it.address.ip()).collect::<std::collections::BTreeSet<_>>()
        };
        let same_host = card.host == self.card.host && ips(&card) == ips(&self.card);
        let lanes = if same_host && card.local_port.and(self.card.local_port).is_some() {
            let all = Vec::from_iter((peer != self.rank).then_some(SHARED_MEMORY));
            lanes::Lanes { all, bulk: Vec::new() }
        } else {
            lanes::select(&self.host, settings, &self.card.devices, &card.devices, same_host)
        };
        if lanes.all.is_empty() && peer != self.rank {
            let detail = "none of its devices reaches one of the peer's";
            return out.cause("no-transport").fail(peer, Reason::Unreachable, detail);
        }
        self.due.extend(lanes.all.iter().map(|&lane| (peer, lane)));
        let state = self.peers.or_default(peer);
        (state.card, state.lanes) = (card, lanes);
        self.dial_next(settings, peer, out);
    }

    /// `last` is the rank whose endpoint is being made.
    fn dial_next(&mut self, settings: &Settings, last: Rank, out: &mut Out<Timer>) {
        if let Some(&(peer, lane)) = self.due.front() {
            self.dial(settings, peer, lane, 1, out);
        } else if last.0 + 1 < self.size {
            out.get(Rank(last.0 + 1));
        } else {
            self.is_ready = true;
            out.ready();
            std::mem::take(&mut self.unheard)
                .into_iter()
                .for_each(|it| self.read(it, Bytes::new(), out));
        }
    }

    fn target(&self, peer: Rank, (_, remote): Lane) -> SocketAddr {
        let card = &self.peers.get(peer).expect("it has an endpoint").card;
        let local = || (Ipv4Addr::LOCALHOST, card.local_port.unwrap_or_default()).into();
        card.devices.get(remote).map_or_else(local, |device| device.address)
    }

    fn dial(
        &mut self,
        settings: &Settings,
        peer: Rank,
        lane: Lane,
        tries: u32,
        out: &mut Out<Timer>,
    ) {
        let from = self.card.devices.get(lane.0).filter(|_| settings.binds_source);
        let stream =
            out.dial(peer, self.target(peer, lane), from.map(|device| device.address.ip()));
        self.track(stream, Role::Dial { peer, lane, tries });
        self.peers.or_default(peer).dials.insert(lane, stream);
    }

    fn connected(&mut self, settings: &Settings, stream: StreamId, out: &mut Out<Timer>) {
        let Some(&Socket { role: Role::Dial { peer, lane, .. }, .. }) = self.sockets.get(stream.0)
        else {
            return;
        };
        if peer == self.rank {
            // Nothing is ever sent on it, so only whether it connects matters.
            self.close(stream, out);
        } else {
            out.write(stream, note(&Greeting { magic: MAGIC, rank: self.rank, device: lane.0 }));
        }
        if self.due.front() == Some(&(peer, lane)) {
            self.due.pop_front();
            self.dial_next(settings, peer, out);
        }
    }

    fn read(&mut self, stream: StreamId, bytes: Bytes, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.get_mut(stream.0) else { return };
        socket.unread.push(bytes);
        match socket.role {
            Role::Unanswered => socket.unread = Unread::default(),
            Role::Dial { peer, lane, .. } => {
                if socket.unread.take_array::<1>().is_some() {
                    self.peers.or_default(peer).dials.remove(&lane);
                    self.adopt(stream, peer, lane, out);
                }
            }
            _ if !self.is_ready => {
                self.unheard.extend((!self.unheard.contains(&stream)).then_some(stream))
            }
            Role::Unidentified { device } => match socket.unread.take_note() {
                Ok(None) => {}
                Ok(Some(Greeting { magic: MAGIC, rank, device: theirs }))
                    if rank.0 < self.size && rank != self.rank =>
                {
                    self.arbitrate(stream, rank, (device, theirs), out);
                }
                _ => _ = self.close(stream, out),
            },
            Role::Link(peer, _) => {
                self.peers.or_default(peer).stripes.receive(peer, &mut socket.unread, out)
            }
        }
    }

    fn arbitrate(&mut self, stream: StreamId, peer: Rank, lane: Lane, out: &mut Out<Timer>) {
        let own = (self.card.devices.get(lane.0).map(|it| it.address), self.rank);
        let state = self.peers.or_default(peer);
        let theirs = (state.card.devices.get(lane.1).map(|it| it.address), peer);
        let dial = state.dials.get(&lane).copied();
        if state.links.contains_key(&lane) || (dial.is_some() && own < theirs) {
            out.mark("crossed dial refused");
            return self.track(stream, Role::Unanswered);
        } else if let Some(dial) = dial {
            out.mark("crossed dial yielded");
            self.close(dial, out);
        }
        out.write(stream, ACKNOWLEDGED);
        self.adopt(stream, peer, lane, out);
    }

    fn adopt(&mut self, stream: StreamId, peer: Rank, lane: Lane, out: &mut Out<Timer>) {
        let transport = if lane == SHARED_MEMORY { Transport::Local } else { Transport::Tcp };
        out.link_up(peer, Link::Stream(stream), transport);
        self.sockets.get_mut(stream.0).expect("it has just been read").role =
            Role::Link(peer, lane);
        self.peers.or_default(peer).links.insert(lane, stream);
        self.flush(peer, out);
        self.read(stream, Bytes::new(), out);
    }

    /// Messages wait until every lane to the peer is there.
    fn flush(&mut self, peer: Rank, out: &mut Out<Timer>) {
        let Peer { lanes, links, queued, stripes, .. } = self.peers.or_default(peer);
        if queued.is_empty()
            || lanes.all.is_empty()
            || !lanes.all.iter().all(|it| links.contains_key(it))
        {
            return;
        }
        for message in queued.drain(..) {
            let is_bulk = message.payload.len() >= LEAST_BULK && !lanes.bulk.is_empty();
            let used = if is_bulk { &lanes.bulk } else { &lanes.all[..1] };
            stripes.send(&message, &used.iter().map(|lane| links[lane]).collect::<Vec<_>>(), out);
        }
    }

    fn ended(&mut self, settings: &Settings, stream: StreamId, out: &mut Out<Timer>) {
        match self.close(stream, out) {
            Some(Role::Dial { peer, lane, tries }) if tries < settings.tries => {
                out.mark("greeting repeated");
                self.dial(settings, peer, lane, tries + 1, out);
            }
            Some(Role::Dial { peer, lane, tries }) => {
                let detail = format!(
                    "{tries} dials to {} were closed during the greeting",
                    self.target(peer, lane)
                );
                out.cause("retries-used-up").fail(peer, Reason::Reset, detail);
            }
            Some(Role::Link(peer, _)) => {
                out.cause("link-lost").fail(
                    peer,
                    Reason::Reset,
                    "a lane was closed, which ends the endpoint",
                );
            }
            _ => {}
        }
    }
}
