//! Unreliable datagrams, over UDP or an RDMA device.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::{DatagramAddr, NetError};

use super::notice::Invalid;
use super::processes::OUTSIDE_ADDRESS;
use super::{Context, Event, Fd, Finding, Flow, ProcessId, Scope, Source};
use crate::dice::Dice;
use crate::model::fabric::{HostId, Mishaps, Obstacle, Packet, Path, PathMetrics, State};

const FIRST_PORT: u32 = 5000;
/// How many datagrams may wait unread. Later ones are dropped.
const MOST_WAITING: usize = 1024;
const LARGEST_UDP: usize = 65_507;
/// InfiniBand's largest MTU.
const LARGEST_UD: usize = 4096;

#[derive(Clone, Debug, Hash)]
pub(crate) struct Datagram {
    pub(crate) from: DatagramAddr,
    pub(crate) to: DatagramAddr,
    rdma: bool,
    pub(crate) sender: ProcessId,
    /// Who held the address when it was sent.
    pub(crate) peer: Option<ProcessId>,
    pub(crate) bytes: Bytes,
}

impl Datagram {
    /// Orders those between the same two processes, whenever they were sent.
    pub(crate) fn sorts_before(&self, other: &Self) -> bool {
        (self.sender, self.peer) == (other.sender, other.peer)
            && (&self.bytes, self.from, self.to) < (&other.bytes, other.from, other.to)
    }

    pub(super) fn metrics(&self, cx: &Context) -> Option<PathMetrics> {
        Some(cx.fabric.metrics(&self.path_so_far(cx)?, u32::MAX))
    }

    pub(super) fn lose(&self, cx: &mut Context) {
        cx.befell(Mishaps::LOST, |cx| self.path_so_far(cx));
    }

    fn path_so_far(&self, cx: &Context) -> Option<Path> {
        (!cx.processes.is_outsider(self.sender)).then(|| self.path(cx).ok())?
    }

    fn path(&self, cx: &Context) -> Result<Path, Obstacle> {
        let host = cx.processes.host(self.sender);
        if self.rdma {
            let path = cx.fabric.route_rdma(host, self.from.ip, self.to.ip)?;
            // A datagram from another partition is left for the protocol to refuse, as PSM does.
            return match super::rdma::key_mismatch(&cx.fabric, host, path.host) {
                Some(obstacle @ Obstacle::NoFullMember { .. }) => Err(obstacle),
                _ => Ok(path),
            };
        }
        let [from, to] = [self.from, self.to].map(|end| (end.ip, end.port as u16).into());
        cx.fabric.route(host, &Packet::udp(from, to, State::New))
    }
}

#[derive(Clone, Hash)]
struct Socket {
    host: HostId,
    address: DatagramAddr,
    rdma: bool,
    unread: VecDeque<Datagram>,
}

/// By process, and then in the order of their descriptors.
#[derive(Clone, Default)]
struct Sockets(Vec<Vec<(Fd, Socket)>>);

impl Sockets {
    fn of(&self, process: ProcessId) -> &[(Fd, Socket)] {
        self.0.get(process.index()).map_or(&[], |own| own)
    }

    fn place(&self, (process, fd): (ProcessId, Fd)) -> Result<usize, usize> {
        self.of(process).binary_search_by_key(&fd, |it| it.0)
    }

    fn get(&self, key: (ProcessId, Fd)) -> Option<&Socket> {
        Some(&self.of(key.0)[self.place(key).ok()?].1)
    }

    fn get_mut(&mut self, key: (ProcessId, Fd)) -> Option<&mut Socket> {
        let place = self.place(key).ok()?;
        Some(&mut self.0[key.0.index()][place].1)
    }

    fn insert(&mut self, key: (ProcessId, Fd), socket: Socket) {
        let place =
            self.place(key).expect_err("clients close a descriptor before they name it again");
        self.0.resize_with(self.0.len().max(key.0.index() + 1), || Vec::with_capacity(1));
        self.0[key.0.index()].insert(place, (key.1, socket));
    }

    fn remove(&mut self, key: (ProcessId, Fd)) -> Option<Socket> {
        let place = self.place(key).ok()?;
        Some(self.0[key.0.index()].remove(place).1)
    }
}

type ScopedSocket = (Scope, (ProcessId, Fd));

#[derive(Clone, Default)]
pub(crate) struct Datagrams {
    sockets: Sockets,
    bound: FxHashMap<(HostId, DatagramAddr, bool), (ProcessId, Fd)>,
    /// The sockets of [`Datagrams::bind_at`], by port.
    scoped: FxHashMap<(HostId, u32), Vec<ScopedSocket>>,
    /// Who last held each address, to explain what became of datagrams to it.
    holders: FxHashMap<DatagramAddr, ProcessId>,
    dice: FxHashMap<(ProcessId, IpAddr, Option<ProcessId>), Dice>,
}

impl Hash for Datagrams {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { sockets, bound: _, scoped: _, holders: _, dice: _ } = self;
        sockets.0.iter().enumerate().filter(|it| !it.1.is_empty()).for_each(|it| it.hash(state));
    }
}

impl Datagrams {
    /// It takes the lowest free port, so a restarted process mostly gets its old address back.
    pub(crate) fn bind(
        &mut self,
        cx: &mut Context,
        (process, fd): (ProcessId, Fd),
        ip: IpAddr,
        rdma: bool,
    ) -> Result<DatagramAddr, NetError> {
        let host = cx.processes.host(process);
        let is_usable = if rdma {
            cx.fabric.topology.device_at(host, ip).is_some_and(|kind| kind != RdmaKind::Iwarp)
        } else {
            cx.fabric.topology.holder_on(host, ip).is_some()
        };
        let free = (FIRST_PORT..)
            .map(|port| DatagramAddr { ip, port })
            .find(|&address| !self.bound.contains_key(&(host, address, rdma)));
        let address = free.filter(|_| is_usable).ok_or(NetError::AddressNotAvailable)?;
        if !cx.open_file(process) {
            return Err(NetError::TooManyOpenFiles);
        }
        self.bound.insert((host, address, rdma), (process, fd));
        self.holders.insert(address, process);
        self.sockets.insert((process, fd), Socket { host, address, rdma, unread: VecDeque::new() });
        Ok(address)
    }

    /// For a client that hands out UDP ports itself, and says with each datagram what its source is.
    /// Such a socket takes all that comes to its port at the addresses of `scope`.
    pub(crate) fn bind_at(
        &mut self,
        cx: &Context,
        (process, fd): (ProcessId, Fd),
        (scope, port): (Scope, u16),
    ) {
        let host = cx.processes.host(process);
        let address = DatagramAddr { ip: Ipv4Addr::UNSPECIFIED.into(), port: port.into() };
        self.scoped.entry((host, address.port)).or_default().push((scope, (process, fd)));
        let socket = Socket { host, address, rdma: false, unread: VecDeque::new() };
        self.sockets.insert((process, fd), socket);
    }

    /// Sends from a socket of [`Datagrams::bind_at`]. `peer` serves only to explain a failure.
    pub(crate) fn send_from(
        &mut self,
        cx: &mut Context,
        [sender, peer]: [ProcessId; 2],
        [from, to]: [DatagramAddr; 2],
        bytes: Bytes,
    ) {
        self.send(cx, Datagram { from, to, rdma: false, sender, peer: Some(peer), bytes });
    }

    /// The socket that takes a datagram on a host.
    pub(crate) fn taker(&self, host: HostId, datagram: &Datagram) -> Option<(ProcessId, Fd)> {
        let DatagramAddr { ip, port } = datagram.to;
        self.bound.get(&(host, datagram.to, datagram.rdma)).copied().or_else(|| {
            let covering = self.scoped.get(&(host, port))?.iter().filter(|it| it.0.covers(ip));
            covering.max_by_key(|it| it.0 == Scope::Only(ip)).map(|it| it.1)
        })
    }

    pub(crate) fn close(&mut self, socket: (ProcessId, Fd)) {
        if let Some(Socket { host, address, rdma, .. }) = self.sockets.remove(socket) {
            self.bound.remove(&(host, address, rdma));
            if let Some(on_port) = self.scoped.get_mut(&(host, address.port)) {
                on_port.retain(|it| it.1 != socket);
            }
        }
    }

    pub(crate) fn is_open(&self, process: ProcessId, fd: Fd) -> bool {
        self.sockets.get((process, fd)).is_some()
    }

    pub(crate) fn send_to(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        to: DatagramAddr,
        bytes: Bytes,
    ) {
        self.send(cx, self.address(socket, to, bytes));
    }

    fn send(&mut self, cx: &mut Context, datagram: Datagram) {
        let Datagram { sender, peer, from, to, .. } = datagram;
        let first_dice = || cx.choices.dice_of_datagrams(sender, to.ip, peer);
        let dice = self.dice.entry((sender, to.ip, peer)).or_insert_with(first_dice);
        let dice = Dice::default().split(dice.roll());
        let flow = peer.map(|peer| Flow { dialler: sender, peer, from: from.ip, to: to.ip });
        match launch(cx, datagram, dice) {
            Ok(()) => cx.cleared(|| flow),
            Err(finding) => cx.found(flow, finding),
        }
    }

    /// Whether a datagram from this socket would get there.
    pub(crate) fn reaches(&self, cx: &Context, socket: (ProcessId, Fd), to: DatagramAddr) -> bool {
        self.address(socket, to, Bytes::new()).path(cx).is_ok()
    }

    fn address(&self, socket: (ProcessId, Fd), to: DatagramAddr, bytes: Bytes) -> Datagram {
        let Socket { address: from, rdma, .. } =
            *self.sockets.get(socket).expect("clients use only what they hold");
        Datagram { from, to, rdma, sender: socket.0, peer: self.holders.get(&to).copied(), bytes }
    }

    pub(crate) fn send_from_outside(
        &mut self,
        cx: &mut Context,
        sender: ProcessId,
        target: (ProcessId, Fd),
        bytes: Bytes,
    ) {
        let Socket { host, address: to, rdma, .. } =
            *self.sockets.get(target).expect("a door is open");
        let from = DatagramAddr { ip: OUTSIDE_ADDRESS, port: FIRST_PORT };
        let datagram = Datagram { from, to, rdma, sender, peer: Some(target.0), bytes };
        let after = cx.fabric.topology.network.latency.max(1);
        cx.timeline.schedule(after, Event::DatagramArrives(host, datagram.into()));
    }

    /// A socket of the process on which a datagram waits.
    pub(crate) fn unread(&self, process: ProcessId) -> Option<Source> {
        let (fd, _) = self.sockets.of(process).iter().find(|(_, it)| !it.unread.is_empty())?;
        Some(Source::Datagrams(process, *fd))
    }

    pub(crate) fn peek(&self, process: ProcessId, fd: Fd) -> Option<&Datagram> {
        self.sockets.get((process, fd))?.unread.front()
    }

    /// Takes the oldest datagram, and wakes the process again if there are more.
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context,
        process: ProcessId,
        fd: Fd,
    ) -> Option<Datagram> {
        let unread = &mut self.sockets.get_mut((process, fd))?.unread;
        if unread.len() > 1 {
            cx.timeline.schedule(0, Event::Ready(Source::Datagrams(process, fd)));
        }
        unread.pop_front()
    }

    pub(super) fn arrive(&mut self, cx: &mut Context, host: HostId, datagram: Datagram) {
        let Some((process, fd)) = self.taker(host, &datagram) else {
            return;
        };
        let unread = &mut self.sockets.get_mut((process, fd)).expect("it is bound").unread;
        if unread.is_empty() {
            cx.timeline.schedule(0, Event::Ready(Source::Datagrams(process, fd)));
        }
        if unread.len() < MOST_WAITING || !cx.processes.may_fall_behind(process) {
            unread.push_back(datagram);
        }
    }

    pub(super) fn exit(&mut self, process: ProcessId) {
        while let Some(&(fd, _)) = self.sockets.of(process).last() {
            self.close((process, fd));
        }
    }
}

/// Puts a datagram on its way, unless something other than chance stops it.
fn launch(cx: &mut Context, mut datagram: Datagram, mut dice: Dice) -> Result<(), Finding> {
    let len = datagram.bytes.len();
    if len > if datagram.rdma { LARGEST_UD } else { LARGEST_UDP } {
        return Err(Finding::Invalid(Invalid::LongDatagram));
    }
    let path = datagram.path(cx).map_err(Finding::Dropped)?;
    let metrics = cx.fabric.metrics(&path, u32::MAX);
    if metrics.swallows(len) {
        let hole = cx.fabric.black_hole(&path, u32::MAX).expect("only a black hole swallows");
        return Err(Finding::Dropped(hole));
    }
    datagram.from.ip = path.source;
    let is_duplicated = metrics.duplicates(dice);
    for _ in 0..=u8::from(is_duplicated) {
        let (time, mut mishaps) = metrics.trip(&mut dice);
        mishaps.duplicated |= is_duplicated;
        cx.befell(mishaps, |_| Some(path.clone()));
        if !mishaps.lost {
            let arrival = Event::DatagramArrives(path.host, datagram.clone().into());
            cx.timeline.schedule(time + metrics.time_to_send(len), arrival);
        }
    }
    Ok(())
}
