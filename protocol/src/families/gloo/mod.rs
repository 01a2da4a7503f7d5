//! Gloo under PyTorch: the ranks meet at the store, and then make a full mesh for each device.
//!
//! ```text
//! Joining ─► Binding ─► Pairing(device, peer) ─► ... ─► Ready
//!
//! Pairing:  Asking the store ─┬─ own address is higher: Dialling, up to 4 times; write own number
//!                             └─ otherwise: Waiting for a connection that brings the peer's number
//! ```

mod advisor;
mod devices;
mod log;

use std::time::Duration;

use self::devices::{Device, Origin};
use crate::advisor::Stack;
use crate::endpoint::{Endpoint, drawn_port, usable_host};
use crate::family::{Config, Family, Row, Timer, TimerKind};
use crate::host::Host;
use crate::settings::{Common, SettingError, Table, Value};
use crate::store::{self, Store};
use crate::stripes::Stripes;
use crate::tables::{ByHandle, ByRank};
use crate::text::duration;
use crate::wire::{Unread, encode};
use crate::{
    Boot, Bytes, Carrier, Input, Link, ListenerId, Message, NetError, Node, Out, Port, Rank,
    Reason, Shared, StreamId, Transport,
};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A pair may take this many timeouts.
const PAIR_TIMEOUTS: u32 = 5;
const PAIR: TimerKind = TimerKind("pair-timeout");
const TRIES: u8 = 4;
/// It asks for as much as Linux allows.
const BACKLOG: u32 = u16::MAX as u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gloo {
    rank: Rank,
    size: u32,
    config: Shared<Config<(), store::Options>>,
    host: Shared<Host>,
    port: Port,
    store: Store,
    phase: Phase,
    devices: Vec<(ListenerId, Device)>,
    sockets: ByHandle<Socket>,
    peers: ByRank<Peer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Joining,
    Binding,
    Pairing { device: usize, peer: Rank, step: Step },
    Ready,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Asking,
    Dialling { to: Endpoint, tries: u8 },
    Waiting,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Socket {
    device: usize,
    /// None until its number has come.
    peer: Option<Rank>,
    unread: Unread,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    /// One for each device.
    streams: Vec<Option<StreamId>>,
    stripes: Stripes,
}

impl Family for Gloo {
    type Quirks = ();
    type Options = store::Options;

    const PROFILES: &[Row<()>] = &[Row {
        protocol: "tcp",
        name: "gloo",
        summary: "Gloo under PyTorch: the store, then a mesh on the host name's address",
        carriers: &[Carrier::Streams],
        quirks: (),
    }];
    const TABLE: Option<Table> = Some(store::TABLE);
    const STACK: Option<&dyn Stack> = Some(&advisor::GlooAdvisor);

    fn set(
        own: &mut store::Options,
        _: &mut Common,
        key: &str,
        value: Value,
    ) -> Result<(), SettingError> {
        own.set(key, value)
    }
}

impl Node for Gloo {
    type Config = Shared<Config<(), store::Options>>;
    type Timer = Timer;

    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let host = usable_host(config, boot);
        let mut node = Self {
            rank: boot.rank,
            size: boot.size,
            config: config.clone(),
            port: drawn_port(config, boot),
            store: Store::start(boot, &host, config.options.timeout.unwrap_or(TIMEOUT), out),
            host,
            phase: Phase::Joining,
            devices: Vec::new(),
            sockets: ByHandle::default(),
            peers: ByRank::default(),
        };
        node.advance(out);
        node
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match self.store.handle(input, out) {
            Some(Input::Audit { hung }) => {
                if let Some((peer, what)) = self.awaited().filter(|_| hung) {
                    out.cause("pair-awaited").warn(peer, what);
                }
                return;
            }
            Some(Input::Bound { listener, port }) => self.bound(listener, port, out),
            Some(Input::Connected { stream, .. }) => self.connected(stream, out),
            Some(Input::DialFailed { stream, error, at_once }) => {
                out.close(stream);
                self.dial_failed(error, at_once, out);
            }
            Some(Input::Accepted { listener, stream, .. }) => {
                let device = self.devices.iter().position(|(own, _)| *own == listener);
                let device = device.expect("the store takes its own");
                self.sockets
                    .insert(stream.0, Socket { device, peer: None, unread: Unread::default() });
            }
            Some(Input::Read { stream, bytes }) => self.read(stream, bytes, out),
            Some(Input::End { stream } | Input::Broken { stream, .. }) => self.ended(stream, out),
            Some(Input::Fired(_)) => {
                if let Some((peer, what)) = self.awaited() {
                    let detail = format!("after {}, {what}", duration(self.pair_timeout()));
                    self.fail(Some(peer), "pair-timeout", Reason::TimedOut, detail, out);
                }
            }
            Some(Input::Send { peer, message }) => self.send(peer, message, out),
            _ => {}
        }
        self.advance(out);
    }

    fn marks(_: &Self::Config) -> Vec<&'static str> {
        vec!["store dialled again", "pair dialled again"]
    }

    /// Several devices may be routed over one rail.
    fn links_per_rail(_: &Self::Config) -> Option<u32> {
        Some(u32::MAX)
    }

    fn names(config: &Self::Config, host: &Host) -> Vec<String> {
        if config.one_machine { Vec::new() } else { advisor::GlooAdvisor.names(host) }
    }

    fn foreign_hello(_: &Self::Config, from: Rank, _: &Boot) -> Bytes {
        hello(from)
    }
}

/// The sequence number that a listener has for this rank, which is all that a dialler sends.
fn hello(rank: Rank) -> Bytes {
    Bytes::copy_from_slice(&u64::from(rank.0).to_le_bytes())
}

impl Gloo {
    fn pair_timeout(&self) -> Duration {
        self.config.options.timeout.unwrap_or(TIMEOUT).saturating_mul(PAIR_TIMEOUTS)
    }

    fn fail(
        &mut self,
        peer: Option<Rank>,
        name: &'static str,
        reason: Reason,
        detail: String,
        out: &mut Out<Timer>,
    ) {
        self.phase = Phase::Failed;
        out.cause(name).fail(peer, reason, detail);
    }

    /// Takes every step of `init_process_group` that need not wait.
    fn advance(&mut self, out: &mut Out<Timer>) {
        if self.phase == Phase::Joining && self.store.has_joined() {
            self.listen(out);
        }
        while let Phase::Pairing { device, peer, step } = self.phase {
            match step {
                _ if peer == self.rank => self.pair_after(device, peer, out),
                Step::Asking => {
                    let Some(card) = self.store.card(peer, device as u16, out) else { return };
                    self.meet(device, peer, &card, out);
                }
                Step::Waiting if self.stream(peer, device).is_some() => {
                    out.cancel_timer(PAIR.only());
                    self.pair_after(device, peer, out);
                }
                Step::Waiting | Step::Dialling { .. } => return,
            }
        }
    }

    fn listen(&mut self, out: &mut Out<Timer>) {
        let host = self.host.clone();
        let (devices, origin) = match devices::choose(&host) {
            Ok(chosen) => chosen,
            Err(name) => {
                let detail = format!("no interface named {name:?} has an address");
                return self.fail(None, "no-such-interface", Reason::Settings, detail, out);
            }
        };
        if origin == Origin::Fallback {
            let detail = format!(
                "{} resolves to no address of its host, so it takes 127.0.0.1",
                host.own_name()
            );
            out.cause("name-not-local").warn(None, detail);
        }
        let backlog = self.config.backlog.unwrap_or(BACKLOG);
        let listen =
            |device: Device| (out.listen_at(device.endpoint.ip(), self.port, backlog), device);
        self.devices = devices.into_iter().map(listen).collect();
        self.phase = Phase::Binding;
    }

    fn bound(&mut self, listener: ListenerId, port: Result<u16, NetError>, out: &mut Out<Timer>) {
        let Some((_, device)) = self.devices.iter_mut().find(|(own, _)| *own == listener) else {
            return;
        };
        match port {
            Ok(port) => device.endpoint.address.set_port(port),
            Err(error) => {
                let detail = format!("it cannot listen on {}: {error}", device.endpoint.ip());
                return self.fail(None, "listen-failed", error.into(), detail, out);
            }
        }
        if self.devices.iter().all(|(_, device)| device.endpoint.address.port() != 0) {
            self.store
                .publish(self.devices.iter().map(|(_, it)| encode(&it.endpoint)).collect(), out);
            self.phase = Phase::Pairing { device: 0, peer: Rank(0), step: Step::Asking };
        }
    }

    fn pair_after(&mut self, device: usize, peer: Rank, out: &mut Out<Timer>) {
        let (device, peer) =
            if peer.0 + 1 < self.size { (device, peer.0 + 1) } else { (device + 1, 0) };
        if device < self.devices.len() {
            self.phase = Phase::Pairing { device, peer: Rank(peer), step: Step::Asking };
            return;
        }
        self.phase = Phase::Ready;
        out.ready();
        // Peers that were ready sooner may have sent already.
        let streams =
            self.peers.iter().flat_map(|(_, peer)| peer.streams.iter().flatten().copied());
        streams.collect::<Vec<_>>().into_iter().for_each(|it| self.read(it, Bytes::new(), out));
    }

    fn meet(&mut self, device: usize, peer: Rank, card: &[u8], out: &mut Out<Timer>) {
        let own = self.devices[device].1.endpoint;
        let Ok(to) = postcard::from_bytes::<Endpoint>(card) else {
            let detail = "the store holds no address under the peer's key".to_owned();
            return self.fail(Some(peer), "bad-card", Reason::Protocol, detail, out);
        };
        let Some(order) = devices::order(own, to) else {
            let detail =
                format!("its address {} and the peer's {} differ in family", own.ip(), to.ip());
            return self.fail(Some(peer), "families-differ", Reason::Unreachable, detail, out);
        };
        out.set_timer(PAIR.only(), self.pair_timeout());
        self.phase = Phase::Pairing { device, peer, step: Step::Waiting };
        if order.then(self.rank.cmp(&peer)).is_gt() {
            self.dial(device, peer, to, 1, out);
        }
    }

    fn dial(&mut self, device: usize, peer: Rank, to: Endpoint, tries: u8, out: &mut Out<Timer>) {
        self.phase = Phase::Pairing { device, peer, step: Step::Dialling { to, tries } };
        if let Err(error) = to.dial(&self.host, peer, out) {
            self.dial_failed(error, true, out);
        }
    }

    fn dial_failed(&mut self, error: NetError, at_once: bool, out: &mut Out<Timer>) {
        let Phase::Pairing { device, peer, step: Step::Dialling { to, tries } } = self.phase else {
            return;
        };
        if !at_once && tries < TRIES && self.host.variable(devices::NO_RETRIES) != Some("1") {
            out.mark("pair dialled again");
            return self.dial(device, peer, to, tries + 1, out);
        }
        self.fail(
            Some(peer),
            "dial-failed",
            error.into(),
            format!("the dial to {to} failed: {error}"),
            out,
        );
    }

    /// No reply is due, so the dialler believes that whoever took the connection is its peer.
    fn connected(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        self.sockets.insert(stream.0, Socket { device: 0, peer: None, unread: Unread::default() });
        let Phase::Pairing { device, peer, step: Step::Dialling { .. } } = self.phase else {
            return;
        };
        out.write(stream, hello(self.rank));
        self.adopt(stream, device, peer, out);
        self.phase = Phase::Pairing { device, peer, step: Step::Waiting };
    }

    fn stream(&self, peer: Rank, device: usize) -> Option<StreamId> {
        *self.peers.get(peer)?.streams.get(device)?
    }

    fn adopt(&mut self, stream: StreamId, device: usize, peer: Rank, out: &mut Out<Timer>) {
        let socket = self.sockets.get_mut(stream.0).expect("it is tracked");
        (socket.device, socket.peer) = (device, Some(peer));
        let streams = &mut self.peers.or_default(peer).streams;
        streams.resize(self.devices.len(), None);
        if let Some(earlier) = streams[device].replace(stream) {
            self.sockets.remove(earlier.0);
            out.close(earlier);
        }
        out.link_up(peer, Link::Stream(stream), Transport::Tcp);
    }

    fn read(&mut self, stream: StreamId, bytes: Bytes, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.get_mut(stream.0) else { return };
        socket.unread.push(bytes);
        match socket.peer {
            Some(peer) if self.phase == Phase::Ready => {
                self.peers.or_default(peer).stripes.receive(peer, &mut socket.unread, out);
            }
            Some(_) => {}
            None => {
                let Some(number) = socket.unread.take_array().map(u64::from_le_bytes) else {
                    return;
                };
                let (device, peer) =
                    (socket.device, Rank(u32::try_from(number).unwrap_or(u32::MAX)));
                // Nothing tells a stranger from the peer whose number it brings.
                if peer.0 < self.size && peer != self.rank && self.stream(peer, device).is_none() {
                    self.adopt(stream, device, peer, out);
                } else {
                    self.sockets.remove(stream.0);
                    out.close(stream);
                }
            }
        }
    }

    fn ended(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        out.close(stream);
        if let Some(Socket { device, peer: Some(peer), .. }) = self.sockets.remove(stream.0) {
            self.peers.or_default(peer).streams[device] = None;
            let detail = "the connection was closed, and Gloo does not dial again".to_owned();
            self.fail(Some(peer), "link-lost", Reason::Reset, detail, out);
        }
    }

    /// The devices take turns.
    fn send(&mut self, peer: Rank, message: Message, out: &mut Out<Timer>) {
        if peer == self.rank {
            return out.deliver(peer, message);
        }
        let Peer { streams, stripes } = self.peers.or_default(peer);
        if let Some(&Some(stream)) = streams.get(stripes.sent() % self.devices.len()) {
            stripes.send(&message, &[stream], out);
        }
    }

    /// The peer whose pair is not made yet, and in words how.
    fn awaited(&self) -> Option<(Rank, String)> {
        let Phase::Pairing { device, peer, step } = self.phase else { return None };
        match step {
            Step::Asking => None,
            Step::Dialling { to, .. } => {
                Some((peer, format!("its dial to {to} has had no answer")))
            }
            Step::Waiting => {
                let own = self.devices[device].1.endpoint;
                Some((peer, format!("rank {peer} has not dialled it at {own}")))
            }
        }
    }
}
