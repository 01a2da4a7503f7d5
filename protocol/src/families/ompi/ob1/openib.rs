//! Open MPI's `openib` transport with the `rdmacm` connection manager.
//!
//! One end of each pair of ports initiates. The other end, if it wants to send
//! first, dials only to be rejected, which prompts the initiator to dial.
//!
//! ```text
//! Closed ─┬─ send, as the initiator ───────────────────────────────► Open (CTS, then credits)
//!         ├─ send, as the other end ─► Prompting ─ rejected ─► Waiting ─┐   │ any error
//!         └─ the initiator's request ───────────┴───────────────────────┴─► Failed
//! ```

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::fragment::Fragment;
use super::tcp_wire::{header, read_fragment};
use super::{Card, Event, Path};
use crate::cts::{self, Channel, Device, Queue, Style, devices};
use crate::families::ompi::mca::Btl;
use crate::families::ompi::profiles::{Settings, Timer};
use crate::host::RdmaKind;
use crate::selection::Figures;
use crate::wire::{Unread, pieces};
use crate::{
    Boot, Bytes, Completion, Input, Link, ListenerId, Out, Port, QpId, QpParams, Rank, Reason,
    Shared, Transport,
};

/// What Open MPI's device table gives the adapters that need `rdmacm`.
const DEFAULT_QUEUE: Queue = Queue { size: 65536, num: 256, low: 192, window: 128, reserve: 4 };
/// The first byte of a rejection's private data.
const WRONG_DIRECTION: u8 = 1;
const UNWANTED: u8 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct OpenibCard {
    port: u16,
    /// Each with its GID prefix.
    devices: Vec<(Device, Ipv6Addr)>,
}

/// The higher address initiates, and on a tie the lower port. Open MPI compares both as they lie in
/// memory, in network order, so on a little-endian host the last byte counts most.
fn initiates(own: SocketAddr, other: SocketAddr, big_endian: bool) -> bool {
    let as_read = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if !big_endian => {
            let swapped = IpAddr::V4(ip.to_bits().swap_bytes().into());
            (swapped, Reverse(address.port().swap_bytes()))
        }
        ip => (ip, Reverse(address.port())),
    };
    as_read(own) > as_read(other)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OpenibBtl {
    style: Style,
    queue: Queue,
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    devices: Shared<Vec<Device>>,
    pub(super) listener: ListenerId,
    pub(super) port: Option<u16>,
    /// By peer and then by device.
    endpoints: BTreeMap<Rank, BTreeMap<usize, Endpoint>>,
    owners: BTreeMap<QpId, (Rank, usize)>,
    /// Requests from peers that are being looked up.
    requests: Vec<(QpId, Rank, IpAddr)>,
    /// Completions wait here until the layer above polls.
    unpolled: Option<VecDeque<(QpId, Completion)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Endpoint {
    to: SocketAddr,
    initiator: bool,
    state: State,
    queued: Vec<Bytes>,
    unread: Unread,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State {
    Closed,
    /// A dial that expects to be rejected is out, or has been.
    Waiting,
    Open(Box<Channel>),
    Failed,
}

impl OpenibBtl {
    pub(super) fn start(
        style: Style,
        settings: &Shared<Settings>,
        boot: &Shared<Boot>,
        out: &mut Out<Timer>,
    ) -> Result<Self, String> {
        let filter = &settings.options.devices;
        if !filter.include.is_empty() && !filter.exclude.is_empty() {
            return Err("btl_openib_if_include and btl_openib_if_exclude are both set".to_owned());
        }
        let devices = devices(&boot.host, filter);
        if devices.is_empty() {
            return Err("the host has no usable RDMA device".to_owned());
        }
        let queue = settings.options.receive_queue.per_peer(DEFAULT_QUEUE);
        let queue = queue.ok_or(
            "the first of btl_openib_receive_queues is not a per-peer queue, which rdmacm needs",
        )?;
        Ok(Self {
            style,
            queue,
            boot: boot.clone(),
            settings: settings.clone(),
            devices: Shared::new(devices),
            listener: out.cm_listen(Port::Any),
            port: None,
            endpoints: BTreeMap::new(),
            owners: BTreeMap::new(),
            requests: Vec::new(),
            unpolled: Some(VecDeque::new()),
        })
    }

    pub(super) fn figures(&self) -> impl Iterator<Item = Figures> {
        self.devices.iter().map(|device| {
            let interface = &self.boot.host.interfaces[device.interface];
            Figures { rdma: true, ..self.settings.options.figures(Btl::Openib, interface) }
        })
    }

    pub(super) fn card(&self) -> Option<OpenibCard> {
        let devices = self.devices.iter().map(|device| (device.clone(), self.gid_prefix(device)));
        Some(OpenibCard { port: self.port?, devices: devices.collect() })
    }

    fn gid_prefix(&self, device: &Device) -> Ipv6Addr {
        let port = self.boot.host.interfaces[device.interface].rdma.as_ref();
        port.expect("a device's interface has an RDMA port").gid_prefix
    }

    fn params(&self, module: usize) -> QpParams {
        QpParams::of_linux(self.devices[module].fabric).with_room_for(self.queue.most_receives())
    }

    pub(super) fn reaches_own_host(&self) -> bool {
        self.devices.iter().any(|device| self.reaches_own_host_over(device))
    }

    fn reaches_own_host_over(&self, device: &Device) -> bool {
        device.fabric != RdmaKind::Iwarp || self.settings.one_machine
    }

    /// Gives each device the first free one of the peer's on its subnet, and returns those that got one.
    /// On InfiniBand a subnet is a GID prefix, whatever the IP addresses are.
    pub(super) fn add_peer(&mut self, peer: Rank, card: &Card, out: &mut Out<Timer>) -> Vec<usize> {
        let (port, mut theirs) =
            card.openib.as_ref().map_or((0, Vec::new()), |card| (card.port, card.devices.clone()));
        let mut endpoints = BTreeMap::new();
        for (module, own) in self.devices.iter().enumerate() {
            let fits = |(other, gid_prefix): &(Device, Ipv6Addr)| match own.fabric {
                fabric if fabric != other.fabric => false,
                RdmaKind::Infiniband => *gid_prefix == self.gid_prefix(own),
                RdmaKind::Roce | RdmaKind::Iwarp => own.net.contains(&other.net.addr()),
            };
            let declined = card.host == self.boot.host.name && !self.reaches_own_host_over(own);
            if let Some(at) = theirs.iter().position(fits).filter(|_| !declined) {
                let to = SocketAddr::new(theirs.remove(at).0.net.addr(), port);
                let from = SocketAddr::new(own.net.addr(), self.port.unwrap_or_default());
                let initiator = initiates(from, to, self.boot.host.big_endian);
                endpoints.insert(
                    module,
                    Endpoint {
                        to,
                        initiator,
                        state: State::Closed,
                        queued: Vec::new(),
                        unread: Unread::default(),
                    },
                );
            }
        }
        let reached = endpoints.keys().copied().collect();
        self.endpoints.insert(peer, endpoints);
        for (qp, _, local) in
            self.requests.extract_if(.., |(_, from, _)| *from == peer).collect::<Vec<_>>()
        {
            self.requested(qp, peer, local, out);
        }
        reached
    }

    pub(super) fn connect(&mut self, peer: Rank, module: usize, out: &mut Out<Timer>) {
        let (from, hello) =
            (self.devices[module].net.addr(), self.boot.rank.0.to_be_bytes().to_vec());
        let params = self.params(module);
        let Some(endpoint) =
            self.endpoint(peer, module).filter(|endpoint| endpoint.state == State::Closed)
        else {
            return;
        };
        let qp = out.cm_connect(peer, endpoint.to, from, hello, params);
        endpoint.state = State::Waiting;
        if endpoint.initiator {
            self.open(qp, peer, module, out);
        }
        self.owners.insert(qp, (peer, module));
    }

    pub(super) fn send(
        &mut self,
        peer: Rank,
        module: usize,
        fragment: Fragment,
        out: &mut Out<Timer>,
    ) {
        let Some(endpoint) = self.endpoint(peer, module) else { return };
        let (inner, payload) = fragment.encode();
        let pieces = pieces([header(inner.len() + payload.len(), true), inner].concat(), payload);
        if let State::Open(channel) = &mut endpoint.state {
            pieces.for_each(|piece| channel.write(piece, out));
        } else {
            endpoint.queued.extend(pieces);
            self.connect(peer, module, out);
        }
    }

    pub(super) fn start_polling(&mut self, events: &mut Vec<Event>, out: &mut Out<Timer>) {
        for (qp, completion) in self.unpolled.take().into_iter().flatten() {
            self.on_channel(qp, events, out, |channel, out| channel.completed(completion, out));
        }
    }

    pub(super) fn handle(
        &mut self,
        input: Input<Timer>,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        match input {
            Input::CmRequest { qp, local, private, .. } => {
                let named = private.first_chunk().map(|&rank| Rank(u32::from_be_bytes(rank)));
                match named.filter(|&peer| peer.0 < self.boot.size && peer != self.boot.rank) {
                    None => out.cm_reject(qp, vec![UNWANTED]),
                    Some(peer) if self.endpoints.contains_key(&peer) => {
                        self.requested(qp, peer, local.ip(), out)
                    }
                    Some(peer) => {
                        self.requests.push((qp, peer, local.ip()));
                        events.push(Event::NeedsPeer(peer));
                    }
                }
            }
            Input::CmEstablished { qp, .. } => {
                self.on_channel(qp, events, out, Channel::established)
            }
            Input::Completion { qp, completion } => match &mut self.unpolled {
                Some(unpolled) => unpolled.push_back((qp, completion)),
                None => self
                    .on_channel(qp, events, out, |channel, out| channel.completed(completion, out)),
            },
            Input::CmRejected { qp, private } if private.first() == Some(&WRONG_DIRECTION) => {
                self.close(qp, out)
            }
            Input::CmRejected { qp, .. } => {
                self.fail(qp, Reason::Refused, "was rejected", events, out)
            }
            Input::CmFailed { qp, error } => {
                self.fail(qp, error.into(), &format!("could not be set up ({error})"), events, out)
            }
            Input::CmDisconnected { qp } => {
                self.fail(qp, Reason::Reset, "was disconnected", events, out)
            }
            _ => {}
        }
    }

    pub(super) fn audit(&self, hung: bool, out: &mut Out<Timer>) {
        for (&peer, endpoint) in
            self.endpoints.iter().flat_map(|(peer, all)| all.values().map(move |one| (peer, one)))
        {
            let stuck = match &endpoint.state {
                State::Waiting => Some("it asked the initiator to dial, and no dial has come"),
                State::Open(channel) => {
                    channel.audit(out);
                    match &self.unpolled {
                        Some(waiting) if !waiting.is_empty() => Some(
                            "completions are waiting, but r2 never polls a transport that it has not chosen for a peer",
                        ),
                        _ if !channel.is_connected() => Some(
                            "the peer's clear-to-send has not come, and openib has no time-out for it",
                        ),
                        _ => channel.is_starved().then_some("sends are waiting for credits"),
                    }
                }
                State::Closed | State::Failed => None,
            };
            if let Some(stuck) = stuck.filter(|_| hung) {
                out.cause("queue-pair-stuck").warn(peer, stuck);
            }
        }
    }

    fn endpoint(&mut self, peer: Rank, module: usize) -> Option<&mut Endpoint> {
        self.endpoints.get_mut(&peer)?.get_mut(&module)
    }

    fn requested(&mut self, qp: QpId, peer: Rank, local: IpAddr, out: &mut Out<Timer>) {
        let module =
            self.devices.iter().position(|device| device.net.addr() == local).unwrap_or(usize::MAX);
        match self.endpoint(peer, module) {
            Some(Endpoint { initiator: true, .. }) => {
                out.mark("dial in the wrong direction");
                out.cm_reject(qp, vec![WRONG_DIRECTION]);
                self.connect(peer, module, out);
            }
            Some(Endpoint { state: State::Closed | State::Waiting, .. }) => {
                self.open(qp, peer, module, out);
                self.owners.insert(qp, (peer, module));
                out.cm_accept(qp, Bytes::new(), self.params(module));
            }
            _ => out.cm_reject(qp, vec![UNWANTED]),
        }
    }

    fn open(&mut self, qp: QpId, peer: Rank, module: usize, out: &mut Out<Timer>) {
        let (style, queue, fabric) = (self.style, self.queue, self.devices[module].fabric);
        if let Some(endpoint) = self.endpoint(peer, module) {
            let mut channel = Channel::new(qp, style, queue, fabric, endpoint.initiator, out);
            endpoint.queued.drain(..).for_each(|piece| channel.write(piece, out));
            endpoint.state = State::Open(channel.into());
        }
    }

    fn on_channel(
        &mut self,
        qp: QpId,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Channel, &mut Out<Timer>) -> cts::Event,
    ) {
        let Some(&(peer, module)) = self.owners.get(&qp) else { return };
        let limit = self.settings.options.largest_fragment();
        let Some(Endpoint { state: State::Open(channel), unread, .. }) =
            self.endpoint(peer, module)
        else {
            return;
        };
        let (reason, what) = match step(channel, out) {
            cts::Event::None => return,
            cts::Event::Connected => return out.link_up(peer, Link::QueuePair(qp), Transport::Cts),
            cts::Event::Failed(error) => (error.into(), format!("failed ({error})")),
            cts::Event::Malformed(what) => (Reason::Protocol, format!("carried {what}")),
            cts::Event::Read(bytes) => {
                unread.push(bytes);
                loop {
                    match read_fragment(unread, true, limit) {
                        Ok(Some(fragment)) => events.push(Event::Received {
                            peer,
                            path: Path::Openib(module),
                            fragment,
                        }),
                        Ok(None) => return,
                        Err(error) => break (Reason::Protocol, format!("carried {error}")),
                    }
                }
            }
        };
        self.fail(qp, reason, &what, events, out);
    }

    /// An endpoint that has failed is never connected again.
    fn fail(
        &mut self,
        qp: QpId,
        reason: Reason,
        what: &str,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        if let Some(&(peer, module)) = self.owners.get(&qp)
            && let Some(endpoint) = self.endpoint(peer, module)
        {
            let is_leftover_prompt =
                matches!(&endpoint.state, State::Open(channel) if channel.qp() != qp);
            if !is_leftover_prompt {
                let detail = format!("the queue pair to {} {what}", endpoint.to.ip());
                if let State::Open(_) | State::Waiting =
                    std::mem::replace(&mut endpoint.state, State::Failed)
                {
                    events.push(Event::Lost { peer, path: Path::Openib(module), reason, detail });
                }
            }
        }
        self.close(qp, out);
    }

    fn close(&mut self, qp: QpId, out: &mut Out<Timer>) {
        self.owners.remove(&qp);
        self.requests.retain(|(waiting, ..)| *waiting != qp);
        self.unpolled.iter_mut().for_each(|unpolled| unpolled.retain(|(of, _)| *of != qp));
        out.close_qp(qp);
    }
}
