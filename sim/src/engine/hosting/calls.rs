//! The socket calls of Linux, none of which blocks.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::Bytes;
use wireup_protocol::host::is_link_local;
use wireup_protocol::job::hosted::Connection;
use wireup_protocol::{NetError, Rank};

use super::Due;
use super::hosts::Hosts;
use super::stream::{Phase, Stream};
use super::table::{Options, Socket, SocketId, State, Table};
use super::udp::{Udp, datagram_address, socket_address};
use crate::engine::alarms::Alarm;
use crate::engine::site::Site;
use crate::kernel::{Datagram, End, FastPipe, Fd, Kernel, ProcessId, Side};
use crate::model::fabric::{self, HostId, Packet, Protocol};
use crate::model::faults::Milestone;

/// Linux's default `somaxconn`.
const LONGEST_BACKLOG: u32 = 4096;

/// Why a call did not succeed. Each is an `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SocketError {
    Net(NetError),
    WouldBlock,
    InProgress,
    Already,
    IsConnected,
    NotConnected,
    Aborted,
    BrokenPipe,
    NoDestination,
    TooLong,
    NotSupported,
}

impl From<NetError> for SocketError {
    fn from(error: NetError) -> Self {
        Self::Net(error)
    }
}

type Result<T> = std::result::Result<T, SocketError>;

/// What `poll` says of a socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Readiness {
    pub read: bool,
    pub write: bool,
    pub error: bool,
    pub peer_has_finished: bool,
    pub hang_up: bool,
}

/// What a receive gives.
#[derive(Default)]
pub struct Delivery {
    /// None at the end of a stream. A datagram comes whole.
    pub bytes: Vec<u8>,
    /// A datagram's source, and the address that it came to.
    pub from: Option<(SocketAddr, IpAddr)>,
}

/// The sockets, and the account of their connections.
pub(super) struct Sockets {
    pub(super) table: Table,
    pub(super) connections: Vec<Connection>,
    /// By the dialler's end, until it is accepted.
    unaccepted: BTreeMap<End, usize>,
}

impl Sockets {
    pub(super) fn new(table: Table) -> Self {
        Self { table, connections: Vec::new(), unaccepted: BTreeMap::new() }
    }
}

/// The sockets of a [`Cluster`](super::Cluster). An IPv4 address is never given in its IPv6 form.
pub struct SocketCalls<'c, 'a> {
    pub(super) own: &'c mut Sockets,
    pub(super) site: &'c mut Site<'a, 'static, Due, FastPipe>,
    pub(super) hosts: &'c Hosts<'a>,
}

impl SocketCalls<'_, '_> {
    /// `socket`.
    pub fn open(&mut self, host: usize, ipv6: bool, is_udp: bool) -> SocketId {
        let state = if is_udp { State::Udp(Udp::default()) } else { State::Fresh };
        self.own.table.insert(Socket::new(HostId(host as u32), ipv6, state))
    }

    /// `setsockopt`.
    pub fn set_options(&mut self, id: SocketId, set: impl FnOnce(&mut Options)) {
        set(&mut self.own.table[id].options);
        self.plan_probe(id);
    }

    /// `bind`.
    pub fn bind(&mut self, id: SocketId, address: SocketAddr) -> Result<()> {
        let socket = &self.own.table[id];
        let ip = address.ip();
        if !ip.is_unspecified() && self.hosts.host(socket.host).holder_of(ip).is_none() {
            return Err(NetError::AddressNotAvailable.into());
        }
        if socket.local.port() != 0 || (ip.is_ipv4() && socket.options.ipv6_only) {
            return Err(NetError::InvalidArgument.into());
        }
        self.take_port(id, address)?;
        self.own.table[id].bound = address;
        Ok(())
    }

    /// `listen`. A second call does not change the backlog.
    pub fn listen(&mut self, id: SocketId, backlog: u32) -> Result<()> {
        match self.own.table[id].state {
            State::Fresh => {}
            State::Listening(_) => return Ok(()),
            State::Udp(_) => return Err(SocketError::NotSupported),
            State::Stream(_) | State::Dead => return Err(NetError::InvalidArgument.into()),
        }
        self.take_port(id, self.own.table[id].local)?;
        let socket = &self.own.table[id];
        let (handle, address) = (self.handle(id), (socket.scope(), socket.local.port()));
        let kernel = &mut self.site.kernel;
        let backlog = backlog.min(LONGEST_BACKLOG);
        let index = kernel.tcp.listen_at(&mut kernel.cx, handle, address, backlog)?;
        let socket = &mut self.own.table[id];
        socket.state = State::Listening(index);
        self.site.release_waiting_faults(self.hosts.first_rank(socket.host));
        Ok(())
    }

    /// `accept`, by the process `pid`.
    pub fn accept(&mut self, id: SocketId, pid: i32) -> Result<SocketId> {
        let listener = &self.own.table[id];
        let index = match listener.state {
            State::Listening(index) => index,
            State::Udp(_) => return Err(SocketError::NotSupported),
            _ => return Err(NetError::InvalidArgument.into()),
        };
        let kernel = &mut self.site.kernel;
        let fd = self.own.table.next_id().fd();
        let accepted = kernel.tcp.accept(&mut kernel.cx, index, |_, _| fd);
        let accepted = accepted.ok_or(SocketError::WouldBlock)??;
        let record = self.own.unaccepted.remove(&accepted.end.other());
        let mut stream = Stream::new(accepted.end, accepted.remote, Phase::Open, record);
        stream.is_remote = kernel.tcp.peer(accepted.end) != Some(self.hosts.process(listener.host));
        stream.vigil.hear(kernel.cx.timeline.now());
        let mut socket = Socket::new(listener.host, listener.ipv6, State::Stream(stream));
        socket.options = listener.options;
        socket.local = accepted.local;
        let id = self.own.table.insert(socket);
        record.inspect(|&record| self.own.connections[record].to_pid = Some(pid));
        self.count(id, Milestone::Accept);
        self.catch_up(id);
        Ok(id)
    }

    /// `connect`, by the process `pid`. `scope` is the interface of a link-local address.
    pub fn connect(
        &mut self,
        id: SocketId,
        to: SocketAddr,
        scope: Option<usize>,
        pid: i32,
    ) -> Result<()> {
        let socket = &mut self.own.table[id];
        let stream = match &mut socket.state {
            State::Stream(stream) => stream,
            State::Fresh => return self.dial(id, itself_if_unspecified(to), scope, pid),
            State::Udp(_) => return self.aim(id, itself_if_unspecified(to), scope),
            State::Listening(_) | State::Dead => return Err(SocketError::IsConnected),
        };
        match stream.phase {
            Phase::Dialling => Err(SocketError::Already),
            Phase::JustOpened => {
                stream.phase = Phase::Open;
                Ok(())
            }
            Phase::Open | Phase::Broken => Err(SocketError::IsConnected),
            Phase::DialFailed => {
                let error = socket.error.take();
                self.disconnect(id);
                Err(error.map_or(SocketError::Aborted, SocketError::Net))
            }
        }
    }

    /// `connect` to `AF_UNSPEC`: a TCP socket is as new again, and a UDP socket loses its peer.
    pub fn disconnect(&mut self, id: SocketId) {
        let Socket { state, local, bound, .. } = &mut self.own.table[id];
        if let State::Udp(udp) = state {
            udp.remote = None;
            return local.set_ip(bound.ip());
        }
        let bound = *bound;
        self.let_go(id, true);
        self.own.table[id].state = State::Fresh;
        self.own.table.move_to(id, bound);
    }

    /// Takes as many of `len` bytes as there is room for, and gets them from `read`.
    pub fn send<E: From<SocketError>>(
        &mut self,
        id: SocketId,
        len: usize,
        to: Option<(SocketAddr, Option<usize>)>,
        read: impl FnOnce(usize) -> std::result::Result<Vec<u8>, E>,
    ) -> std::result::Result<usize, E> {
        let len = self.room_for(id, len)?;
        let bytes = Bytes::from(read(len)?);
        let (process, fd) = self.handle(id);
        let State::Stream(stream) = &self.own.table[id].state else {
            return Ok(self.send_datagram(id, to, bytes).map(|()| len)?);
        };
        if let Some(record) = stream.record {
            let Connection { bytes_sent, bytes_answered, .. } = &mut self.own.connections[record];
            let count = if stream.end.side == Side::Dialler { bytes_sent } else { bytes_answered };
            *count += len as u64;
        }
        self.site.kernel.tcp.send(process, fd, bytes);
        self.catch_up(id);
        Ok(len)
    }

    /// Up to `most` bytes of a stream, or one datagram.
    pub fn receive(&mut self, id: SocketId, most: usize, peek: bool) -> Result<Delivery> {
        let socket = &mut self.own.table[id];
        let stream = match &mut socket.state {
            State::Stream(stream) => stream,
            State::Udp(_) => return self.receive_datagram(id, peek),
            _ => return Err(SocketError::NotConnected),
        };
        if !stream.unread.is_empty() {
            let bytes = stream.take(most, peek);
            self.count(id, Milestone::Deliver);
            self.catch_up(id);
            return Ok(Delivery { bytes, from: None });
        }
        match socket.error.take_if(|_| !stream.has_had_fin) {
            Some(error) => Err(error.into()),
            None if stream.readiness(&self.site.kernel.tcp).read => Ok(Delivery::default()),
            None => Err(SocketError::WouldBlock),
        }
    }

    /// `shutdown`.
    pub fn shutdown(&mut self, id: SocketId, reading: bool, writing: bool) -> Result<()> {
        let (process, fd) = self.handle(id);
        match &mut self.own.table[id].state {
            State::Stream(stream) if stream.is_open() => {
                stream.is_shut_for_reading |= reading;
                if writing && !std::mem::replace(&mut stream.is_shut_for_writing, true) {
                    self.site.kernel.tcp.shutdown(process, fd);
                }
            }
            State::Stream(stream) if stream.phase == Phase::Dialling => self.disconnect(id),
            State::Listening(_) if reading => self.disconnect(id),
            State::Listening(_) | State::Udp(Udp { remote: Some(_) }) => {}
            _ => return Err(SocketError::NotConnected),
        }
        Ok(())
    }

    /// The last descriptor for it has gone.
    pub fn close(&mut self, id: SocketId) {
        self.let_go(id, self.own.table[id].options.resets_on_close);
        self.own.table.remove(id);
    }

    /// `getsockopt(SO_ERROR)`.
    pub fn take_error(&mut self, id: SocketId) -> Option<SocketError> {
        let socket = &mut self.own.table[id];
        let error = socket.error.take()?;
        // Linux gives a reset that follows a FIN as EPIPE.
        let after_fin = matches!(&socket.state, State::Stream(stream) if stream.has_had_fin);
        Some(if after_fin && error == NetError::Reset {
            SocketError::BrokenPipe
        } else {
            error.into()
        })
    }

    /// `getsockname`.
    pub fn local(&self, id: SocketId) -> SocketAddr {
        self.own.table[id].local
    }

    /// `getpeername`.
    pub fn remote(&self, id: SocketId) -> Result<SocketAddr> {
        match &self.own.table[id].state {
            State::Stream(stream) if stream.is_open() => Ok(stream.remote),
            State::Udp(Udp { remote: Some(remote) }) => Ok(*remote),
            _ => Err(SocketError::NotConnected),
        }
    }

    /// Where an accepted connection came from, even if it has since been reset.
    pub fn dialler(&self, id: SocketId) -> SocketAddr {
        let State::Stream(stream) = &self.own.table[id].state else { panic!("it was accepted") };
        stream.remote
    }

    /// `SO_ACCEPTCONN`.
    pub fn is_listening(&self, id: SocketId) -> bool {
        matches!(self.own.table[id].state, State::Listening(_))
    }

    /// `FIONREAD` and `SIOCOUTQ`.
    pub fn queued(&self, id: SocketId) -> [usize; 2] {
        let (process, fd) = self.handle(id);
        let kernel = &self.site.kernel;
        match &self.own.table[id].state {
            State::Stream(stream) => [stream.unread.len(), kernel.tcp.unsent(stream.end)],
            State::Udp(_) => [kernel.datagrams.peek(process, fd).map_or(0, |it| it.bytes.len()), 0],
            _ => [0, 0],
        }
    }

    /// `poll`.
    pub fn readiness(&self, id: SocketId) -> Readiness {
        let (socket, kernel) = (&self.own.table[id], &self.site.kernel);
        let nothing = Readiness::default();
        let (process, fd) = self.handle(id);
        let readiness = match &socket.state {
            State::Fresh | State::Dead => Readiness { write: true, hang_up: true, ..nothing },
            State::Listening(index) => {
                Readiness { read: kernel.tcp.has_one_to_accept(*index), ..nothing }
            }
            State::Stream(stream) => stream.readiness(&kernel.tcp),
            State::Udp(_) => Readiness {
                read: kernel.datagrams.peek(process, fd).is_some(),
                write: true,
                ..nothing
            },
        };
        Readiness { error: socket.error.is_some(), ..readiness }
    }

    /// Such as `the connection from 10.0.0.1:40112 to 10.0.0.2:1024`.
    pub fn describe(&self, id: SocketId) -> String {
        let Socket { local, state, .. } = &self.own.table[id];
        match state {
            State::Fresh | State::Dead => "a socket that is not connected".to_owned(),
            State::Listening(_) => format!("the listener at {local}"),
            State::Udp(_) => format!("the UDP socket at {local}"),
            State::Stream(Stream { phase: Phase::Dialling, remote, .. }) => {
                format!("the dial from {local} to {remote}")
            }
            State::Stream(Stream { remote, .. }) => {
                format!("the connection from {local} to {remote}")
            }
        }
    }

    /// Takes in what the kernel has for a stream, and says whether that gives more to read.
    pub(super) fn catch_up(&mut self, id: SocketId) -> bool {
        let socket = &mut self.own.table[id];
        let State::Stream(stream) = &mut socket.state else { return true };
        let kernel = &mut self.site.kernel;
        let change = stream.catch_up(&mut kernel.tcp, &mut kernel.cx);
        socket.error = change.failed.or(socket.error);
        if let Some(record) = stream.record.map(|record| &mut self.own.connections[record]) {
            let now = kernel.cx.timeline.now() * 1000;
            if change.opened {
                record.opened = true;
                record.opened_at_ns = Some(now);
            }
            if change.failed.is_some() && record.ended_at_ns.is_none() {
                record.error = change.failed;
                record.ended_at_ns = Some(now);
            }
        }
        if change.opened {
            self.count(id, Milestone::Connect);
        }
        self.plan_probe(id);
        change.has_more_to_read || change.failed.is_some()
    }

    /// The time for a stream's probe has come.
    pub(super) fn probe(&mut self, id: SocketId) {
        let Socket { state: State::Stream(stream), options, .. } = &mut self.own.table[id] else {
            unreachable!("a probe is cancelled with its stream")
        };
        stream.alarm = None;
        let Kernel { tcp, cx, .. } = &mut self.site.kernel;
        if stream.is_open() && tcp.error(stream.end).is_none() {
            let (reply, has_unsent) = (tcp.probe(cx, stream.end), tcp.unsent(stream.end) > 0);
            match stream.vigil.probe(reply, options, has_unsent, cx.timeline.now()) {
                Some(error) => tcp.fail(cx, stream.end, error),
                None => self.plan_probe(id),
            }
        }
    }

    /// One that is planned earlier stays, and finds that it is not needed.
    fn plan_probe(&mut self, id: SocketId) {
        let Socket { state: State::Stream(stream), options, .. } = &mut self.own.table[id] else {
            return;
        };
        let (now, has_unsent) = (self.site.now(), self.site.kernel.tcp.unsent(stream.end) > 0);
        let wait = stream.vigil.wait(options, has_unsent, now).filter(|_| stream.is_open());
        if let Some(wait) = wait.filter(|wait| stream.alarm.is_none_or(|(_, at)| now + wait < at)) {
            let alarm = self.site.schedule(wait, Alarm::Timer(Rank(0), Due::Probe(id)));
            stream
                .alarm
                .replace((alarm, now + wait))
                .inspect(|&(old, _)| self.site.alarms.cancel(old));
        }
    }

    pub(super) fn dial_reaches(&mut self, end: End, host: HostId) {
        if let Some(&record) = self.own.unaccepted.get(&end) {
            self.own.connections[record].to_host = Some(self.hosts.host(host).name.clone());
        }
    }

    /// Whether a datagram that has reached a host is to be queued. If no socket has its port, a
    /// sender that is connected learns so, and is returned.
    pub(super) fn screen(&mut self, host: HostId, datagram: &Datagram) -> (bool, Option<SocketId>) {
        let table = &mut self.own.table;
        if let Some((_, fd)) = self.site.kernel.datagrams.taker(host, datagram) {
            let taker = &table[SocketId::of(fd)].state;
            return (matches!(taker, State::Udp(udp) if udp.takes_from(datagram.from)), None);
        }
        let processes = &self.site.kernel.cx.processes;
        if !processes.has_power(self.hosts.process(host)) {
            return (false, None);
        }
        let [from, to] = [datagram.to, datagram.from].map(socket_address);
        let report = Packet::udp(from, to, fabric::State::Related);
        if let Err(obstacle) = self.site.kernel.cx.fabric.route(host, &report) {
            obstacle.fault().inspect(|&fault| self.site.strike(fault));
            return (false, None);
        }
        let is_sender = |socket: &Socket| {
            socket.local.port() == socket_address(datagram.from).port()
                && matches!(&socket.state, State::Udp(udp) if udp.remote == Some(socket_address(datagram.to)))
        };
        let sender = table.on_host(processes.host(datagram.sender)).find(|(_, it)| is_sender(it));
        let sender = sender.map(|(id, _)| id);
        sender.inspect(|&id| table[id].error = Some(NetError::Refused));
        (false, sender)
    }

    /// The kernel has already dropped them.
    pub(super) fn lose_power(&mut self, host: HostId) {
        for id in self.own.table.on_host(host).map(|(id, _)| id).collect::<Vec<_>>() {
            self.end_stream(id);
            let nowhere = SocketAddr::new(self.local(id).ip(), 0);
            self.own.table.move_to(id, nowhere);
            self.own.table[id].state = State::Dead;
        }
    }

    fn handle(&self, id: SocketId) -> (ProcessId, Fd) {
        (self.hosts.process(self.own.table[id].host), id.fd())
    }

    fn take_port(&mut self, id: SocketId, address: SocketAddr) -> Result<()> {
        self.own.table.take(id, address)?;
        let (socket, handle) = (&self.own.table[id], self.handle(id));
        if matches!(socket.state, State::Udp(_)) {
            let kernel = &mut self.site.kernel;
            kernel.datagrams.bind_at(&kernel.cx, handle, (socket.scope(), socket.local.port()));
        }
        Ok(())
    }

    /// The source that a socket has, or that the interface of a link-local destination gives it.
    fn source(&self, id: SocketId, to: IpAddr, scope: Option<usize>) -> Result<Option<IpAddr>> {
        let socket = &self.own.table[id];
        if to.is_ipv4() && socket.options.ipv6_only {
            return Err(NetError::NoRoute.into());
        }
        let scope = scope.filter(|_| to.is_ipv6() && is_link_local(to));
        let interface = scope.map(|index| &self.hosts.host(socket.host).interfaces[index]);
        let mut addresses = interface.into_iter().flat_map(|it| it.nets()).map(|net| net.addr());
        Ok(socket.source().or_else(|| addresses.find(|&ip| ip.is_ipv6() && is_link_local(ip))))
    }

    fn dial(&mut self, id: SocketId, to: SocketAddr, scope: Option<usize>, pid: i32) -> Result<()> {
        let source = self.source(id, to.ip(), scope)?;
        let Socket { host, local, .. } = self.own.table[id];
        let handle = self.handle(id);
        let cx = &self.site.kernel.cx;
        let routed = cx.fabric.source(host, Protocol::Tcp, source, to).ok();
        let from = SocketAddr::new(routed.unwrap_or(local.ip()), local.port());
        let peer = routed.map_or(handle.0, |_| self.hosts.meant(cx, host, [from, to]));
        let name = &self.hosts.host(host).name;
        let now = self.site.now() * 1000;
        let mut record = Connection::dialled(name, pid, [from.ip(), to.ip()], to.port(), now);
        if local.port() == 0 {
            self.own.table.take(id, from).map_err(|_| NetError::AddressNotAvailable)?;
        }
        let is_remote = peer != handle.0;
        if is_remote {
            self.milestone(host, Milestone::Dial);
        }
        let kernel = &mut self.site.kernel;
        if let Err(error) = kernel.tcp.connect(&mut kernel.cx, handle, source, to, peer) {
            self.own.table.move_to(id, local);
            record.error = Some(error);
            record.ended_at_ns = Some(now);
            self.own.connections.push(record);
            return Err(error.into());
        }
        let end = kernel.tcp.socket(handle.0, handle.1);
        let socket = &mut self.own.table[id];
        socket.local.set_ip(kernel.tcp.source(end).ip());
        kernel.tcp.set_source_port(end, socket.local.port());
        record.from_addr = socket.local.ip();
        let place = self.own.connections.len();
        let stream = Stream::new(end, to, Phase::Dialling, Some(place));
        socket.state = State::Stream(Stream { is_remote, ..stream });
        self.own.unaccepted.insert(end, place);
        self.own.connections.push(record);
        Err(SocketError::InProgress)
    }

    /// `connect` for UDP.
    fn aim(&mut self, id: SocketId, to: SocketAddr, scope: Option<usize>) -> Result<()> {
        let from = self.datagram_source(id, to, scope)?;
        let socket = &mut self.own.table[id];
        socket.local = from;
        socket.state = State::Udp(Udp { remote: Some(to) });
        Ok(())
    }

    fn datagram_source(
        &mut self,
        id: SocketId,
        to: SocketAddr,
        scope: Option<usize>,
    ) -> Result<SocketAddr> {
        let Socket { host, local, .. } = self.own.table[id];
        let bound = self.source(id, to.ip(), scope)?;
        if bound.is_some_and(|from| from.is_ipv4() != to.is_ipv4()) {
            return Err(NetError::NoRoute.into());
        }
        let routed = self.site.kernel.cx.fabric.source(host, Protocol::Udp, bound, to);
        let ip = routed.map_err(|(error, _)| error)?;
        if local.port() == 0 {
            self.take_port(id, local)?;
        }
        Ok(SocketAddr::new(ip, self.local(id).port()))
    }

    fn room_for(&mut self, id: SocketId, len: usize) -> Result<usize> {
        if let Some(error) = self.take_error(id) {
            return Err(error);
        }
        match &self.own.table[id].state {
            State::Udp(_) if len > Udp::LARGEST => Err(SocketError::TooLong),
            State::Udp(_) => Ok(len),
            State::Stream(stream) if !stream.has_failed() && !stream.is_shut_for_writing => {
                let room = self.site.kernel.tcp.send_room(stream.end);
                let fits = room > 0 || (len == 0 && stream.is_open());
                if fits { Ok(len.min(room)) } else { Err(SocketError::WouldBlock) }
            }
            _ => Err(SocketError::BrokenPipe),
        }
    }

    fn send_datagram(
        &mut self,
        id: SocketId,
        to: Option<(SocketAddr, Option<usize>)>,
        bytes: Bytes,
    ) -> Result<()> {
        let to = to.or(self.remote(id).ok().map(|remote| (remote, None)));
        let (to, scope) = to.ok_or(SocketError::NoDestination)?;
        let to = itself_if_unspecified(to);
        let from = self.datagram_source(id, to, scope)?;
        let (host, (sender, _)) = (self.own.table[id].host, self.handle(id));
        let peer = self.hosts.meant(&self.site.kernel.cx, host, [from, to]);
        if peer != sender {
            self.milestone(host, Milestone::Dial);
        }
        let kernel = &mut self.site.kernel;
        let addresses = [from, to].map(datagram_address);
        kernel.datagrams.send_from(&mut kernel.cx, [sender, peer], addresses, bytes);
        Ok(())
    }

    fn receive_datagram(&mut self, id: SocketId, peek: bool) -> Result<Delivery> {
        if let Some(error) = self.take_error(id) {
            return Err(error);
        }
        let (process, fd) = self.handle(id);
        let kernel = &mut self.site.kernel;
        let datagram = if peek {
            kernel.datagrams.peek(process, fd).cloned()
        } else {
            kernel.datagrams.receive(&mut kernel.cx, process, fd)
        };
        let datagram = datagram.ok_or(SocketError::WouldBlock)?;
        if datagram.sender != process && !peek {
            self.milestone(self.own.table[id].host, Milestone::Deliver);
        }
        Ok(Delivery {
            bytes: datagram.bytes.into(),
            from: Some((socket_address(datagram.from), datagram.to.ip)),
        })
    }

    /// Gives up what a socket holds in the kernel.
    fn let_go(&mut self, id: SocketId, resets: bool) {
        self.end_stream(id);
        let (process, fd) = self.handle(id);
        let kernel = &mut self.site.kernel;
        match &self.own.table[id].state {
            State::Stream(stream) if resets || !stream.unread.is_empty() => {
                kernel.tcp.abort(&mut kernel.cx, process, fd)
            }
            State::Stream(_) => kernel.tcp.close(&mut kernel.cx, process, fd),
            State::Listening(_) => kernel.tcp.close_listener(&mut kernel.cx, process, fd),
            State::Udp(_) => kernel.datagrams.close((process, fd)),
            State::Fresh | State::Dead => {}
        }
    }

    fn end_stream(&mut self, id: SocketId) {
        if let State::Stream(Stream { alarm: Some((alarm, _)), .. }) = self.own.table[id].state {
            self.site.alarms.cancel(alarm);
        }
        if let State::Stream(Stream { record: Some(record), .. }) = self.own.table[id].state {
            self.own.connections[record].ended_at_ns.get_or_insert(self.site.now() * 1000);
        }
    }

    /// What stays on a host sets off no fault, or a launcher's talk with its ranks would use them up.
    fn count(&mut self, id: SocketId, event: Milestone) {
        let Socket { host, state, .. } = &self.own.table[id];
        if matches!(state, State::Stream(stream) if stream.is_remote) {
            self.milestone(*host, event);
        }
    }

    fn milestone(&mut self, host: HostId, event: Milestone) {
        self.site.milestone(self.hosts.first_rank(host), event);
    }
}

/// Linux takes a destination of all zeros for the host itself.
fn itself_if_unspecified(mut to: SocketAddr) -> SocketAddr {
    if to.ip().is_unspecified() {
        to.set_ip(if to.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    to
}
