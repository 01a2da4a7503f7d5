//! TCP. This file has the socket calls, [`handshake`] takes a dial to its fate, [`transfer`] moves
//! the segments, and [`search`] shows the table to a search.

mod connection;
mod end;
mod handshake;
mod search;
mod source;
mod transfer;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::Bytes;
use wireup_protocol::{NetError, Port};

use self::connection::{Address, Connection};
pub(crate) use self::end::Interest;
use self::end::{Holder, State, TcpEnd};
use self::source::Ports;
pub(crate) use self::transfer::Reply;
pub(super) use self::transfer::{RETRANSMISSIONS, retransmission_timeout};
use super::descriptors::Descriptors;
use super::listeners::{Listeners, Scope};
use super::pipe::{Pipe, Read, Segment};
use super::pool::{Fifo, Pool};
use super::processes::OUTSIDE_ADDRESS;
use super::slab::Slab;
use super::{Choices, Context, End, EndInfo, Event, Fd, Finding, ProcessId, Side, Source};
use crate::dice::Dice;
use crate::held::Held;
use crate::model::fabric::{HostId, Limits};
use crate::model::time::Micros;

const FIRST_EPHEMERAL_PORT: u16 = 32768;
const LARGEST_READ: u32 = 256 << 10;

pub(super) fn ephemeral_port(dice: &mut Dice) -> u16 {
    FIRST_EPHEMERAL_PORT + dice.up_to((Limits::DEFAULT_EPHEMERAL_PORTS - 1).into()) as u16
}

fn allowed_backlog(cx: &Context, process: ProcessId, backlog: u32) -> u32 {
    let limits = cx.fabric.topology.machine(cx.processes.host(process)).limits;
    backlog.min(limits.somaxconn.unwrap_or(u32::MAX))
}

/// What `recv` returns.
pub(crate) enum Received {
    Bytes(Bytes),
    End,
    /// [`Tcp::error`] says why.
    Failed,
    WouldBlock,
}

/// What `accept` returns.
pub(crate) struct Accepted {
    pub(crate) fd: Fd,
    /// For [`Tcp::rearm`].
    pub(crate) end: End,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
}

#[derive(Clone)]
pub(crate) struct Tcp<P: Pipe> {
    pipe: P,
    connections: Slab<Connection>,
    /// What the connections have sent, each with the time at which it was sent.
    segments: Pool<(Micros, Segment<P::Body>)>,
    descriptors: Held<Descriptors>,
    listeners: Held<Listeners>,
    ports: Ports,
    /// What was unread when a connection failed. Linux returns that first, and then the error.
    last_bytes: BTreeMap<End, Bytes>,
    /// Empty between calls, and kept for its memory.
    sent: Vec<(End, Segment<P::Body>)>,
}

impl<P: Pipe> Tcp<P> {
    pub(super) fn new(processes: usize, choices: &Choices) -> Self {
        // Enough that a small run never grows its tables.
        let room = processes.min(17).pow(2);
        Self {
            pipe: P::new(processes, room, choices.receive_window().is_some()),
            connections: Slab::with_room(room),
            segments: Pool::with_capacity(2 * room),
            descriptors: Held::new(Descriptors::with_room(processes)),
            listeners: Held::new(Listeners::with_room(processes)),
            ports: Ports::default(),
            last_bytes: BTreeMap::new(),
            sent: Vec::new(),
        }
    }

    /// Listens on every address of the host, and returns the port.
    pub(crate) fn listen(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        (ip, port): (Option<IpAddr>, Port),
        backlog: u32,
    ) -> Result<u16, NetError> {
        let scope = ip.map_or(Scope::All, Scope::Only);
        self.listeners.open(cx, socket, (scope, port), allowed_backlog(cx, socket.0, backlog))
    }

    /// For a client that hands out ports itself. Returns the listener's index.
    pub(crate) fn listen_at(
        &mut self,
        cx: &mut Context,
        socket: (ProcessId, Fd),
        address: (Scope, u16),
        backlog: u32,
    ) -> Result<u32, NetError> {
        self.listeners.open_at(cx, socket, address, allowed_backlog(cx, socket.0, backlog))
    }

    /// The connections that were waiting are reset. It does nothing if `listen` had failed.
    pub(crate) fn close_listener(&mut self, cx: &mut Context, process: ProcessId, fd: Fd) {
        if let Some(index) = self.listeners.find(process, fd) {
            self.shut_listener(cx, index, false);
            self.close_file(cx, process);
        }
    }

    /// Starts a dial, and wakes the process when it has got through or failed. `peer` serves only
    /// to explain a failure.
    pub(crate) fn connect(
        &mut self,
        cx: &mut Context,
        (process, fd): (ProcessId, Fd),
        bound: Option<IpAddr>,
        to: SocketAddr,
        peer: ProcessId,
    ) -> Result<(), NetError> {
        let host = cx.processes.host(process);
        let direct = cx.fabric.direct(host, bound, to.ip());
        let source = match direct {
            Some(direct) => Ok(direct.source),
            None => source::choose(&cx.fabric, host, bound, to),
        };
        let unspecified =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let from = source.ok().or(bound).unwrap_or(unspecified);
        let end = self.open(cx, host, [Some(process), Some(peer)], from, to);
        let connection = self.connections.of_mut(end);
        connection.is_bound = bound.is_some();
        connection.ends[0].process = Some(process);
        let taken = source.and_then(|_| self.ports.take(&cx.fabric, connection)).and_then(|()| {
            if cx.open_file(process) {
                return Ok(());
            }
            self.ports.release(connection);
            Err((NetError::TooManyOpenFiles, Finding::NoDescriptor(process)))
        });
        if let Err((error, finding)) = taken {
            cx.found(connection.flow(), finding);
            self.connections.remove(end);
            return Err(error);
        }
        if let Some(direct) = direct {
            let metrics = Some(cx.fabric.keep(direct.metrics));
            connection.ends[1].host = direct.host;
            for TcpEnd { out, .. } in &mut connection.ends {
                out.metrics = metrics;
                out.epoch = cx.fabric.epoch();
            }
        }
        self.start_dial(end, process, fd);
        Ok(())
    }

    /// For a client that hands out ports itself, before the SYN has left.
    pub(crate) fn set_source_port(&mut self, end: End, port: u16) {
        self.connections.of_mut(end).from.port = port;
    }

    /// An outsider dials a port of a host, at the host's first IPv4 address.
    pub(crate) fn connect_from_outside(
        &mut self,
        cx: &mut Context,
        (process, fd): (ProcessId, Fd),
        host: HostId,
        port: u16,
    ) {
        let interfaces = &cx.fabric.topology.machine(host).host.interfaces;
        let mut addresses = interfaces.iter().flat_map(|it| it.nets()).map(|net| net.addr());
        let outer = addresses.find(|ip| ip.is_ipv4() && !ip.is_loopback());
        let usual = outer.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let to = match self.listeners.scopes(host, port).min_by_key(|it| !it.covers(usual)) {
            Some(scope @ Scope::Only(ip)) if !scope.covers(usual) => SocketAddr::new(ip, port),
            _ => SocketAddr::new(usual, port),
        };
        let end = self.open(cx, host, [None, None], OUTSIDE_ADDRESS, to);
        self.connections[end].process = Some(process);
        assert!(cx.open_file(process), "an outsider has no limit");
        self.start_dial(end, process, fd);
    }

    #[inline]
    fn open(
        &mut self,
        cx: &mut Context,
        host: HostId,
        parties: [Option<ProcessId>; 2],
        from: IpAddr,
        to: SocketAddr,
    ) -> End {
        let mut dice = cx.choices.dice_of_dial(parties, [from, to.ip()]);
        let port = ephemeral_port(&mut dice);
        self.connections.insert(Connection {
            from: Address { ip: from, port },
            to: Address { ip: to.ip(), port: to.port() },
            seen_from: from,
            peer: parties[1],
            is_bound: false,
            syn: Fifo::default(),
            dialled_at: cx.timeline.now(),
            syns_sent: 0,
            unanswered_arps: 0,
            listener: 0,
            ends: [TcpEnd::absent(host, dice.split(0)), TcpEnd::absent(host, dice.split(1))],
        })
    }

    #[inline]
    fn start_dial(&mut self, end: End, process: ProcessId, fd: Fd) {
        let own = &mut self.connections[end];
        own.state = State::SynSent;
        own.holder = Holder::Descriptor(fd);
        own.interest = Interest::CONNECT;
        self.descriptors.insert(process, fd, end);
        self.pipe.dial(end, process.index());
    }

    /// The process and descriptor of a listener that has woken its owner, unless it is closed.
    #[inline]
    pub(crate) fn listener(&self, index: u32) -> Option<(ProcessId, Fd)> {
        self.listeners.is_open(index).then(|| self.listeners.owner(index))
    }

    /// Takes a waiting connection, if there is one. `name` gives its descriptor, and is told who
    /// dialled. After an error, the process is woken again once it has closed something.
    #[inline]
    pub(crate) fn accept(
        &mut self,
        cx: &mut Context,
        listener: u32,
        name: impl FnOnce(&Context, ProcessId) -> Fd,
    ) -> Option<Result<Accepted, NetError>> {
        let end = self.listeners.next_to_accept(listener)?;
        let (process, _) = self.listeners.owner(listener);
        let connection = self.connections.of_mut(end);
        if !cx.open_file(process) {
            self.listeners.starve(listener);
            cx.found(connection.flow(), Finding::NoDescriptor(process));
            return Some(Err(NetError::TooManyOpenFiles));
        }
        self.listeners.accepted(cx, listener);
        let fd = name(cx, connection.ends[0].process.expect("somebody dialled"));
        connection.ends[1].holder = Holder::Descriptor(fd);
        connection.ends[1].interest = Interest::READ;
        self.descriptors.insert(process, fd, end);
        let remote = SocketAddr::new(connection.seen_from, connection.from.port);
        Some(Ok(Accepted { fd, end, local: connection.to.into(), remote }))
    }

    /// Queues all the bytes. A process that heeds the send buffer waits until the socket is
    /// writable. Bytes for a socket that can no longer send are dropped.
    #[inline]
    pub(crate) fn send(&mut self, process: ProcessId, fd: Fd, bytes: Bytes) {
        let end = self.descriptors.of(process, fd);
        let own = &mut self.connections[end];
        if own.state.may_send() && !bytes.is_empty() {
            own.out.backlog += bytes.len();
            self.pipe.write(end, bytes);
        }
    }

    /// How many more bytes the send buffer takes. It is 0 unless the socket is writable.
    pub(crate) fn send_room(&self, end: End) -> usize {
        self.connections[end].send_room()
    }

    /// What was written and has not arrived.
    pub(crate) fn unsent(&self, end: End) -> usize {
        self.connections[end].out.backlog
    }

    /// Returns some of the bytes that have arrived, and after the last of them how the stream ended.
    #[inline]
    pub(crate) fn recv(&mut self, cx: &mut Context, end: End) -> Received {
        let own = &mut self.connections[end];
        if let State::Failed { after_fin, .. } = own.state {
            own.unread = 0;
            let ending = if after_fin { Received::End } else { Received::Failed };
            return self.last_bytes.remove(&end).map_or(ending, Received::Bytes);
        }
        if own.unread == 0 && !own.state.has_had_fin() {
            return Received::WouldBlock;
        }
        let most = cx.choices.read_size(&mut own.dice, own.unread.clamp(1, LARGEST_READ) as usize);
        match self.pipe.read(end, most) {
            Read::Bytes(bytes) => {
                own.unread -= bytes.len() as u32;
                self.open_window(cx, end);
                Received::Bytes(bytes)
            }
            Read::End => Received::End,
            Read::Nothing => unreachable!("the pipe was given all that counts as unread"),
        }
    }

    /// As `getsockopt(SO_ERROR)`, but it does not clear the error.
    pub(crate) fn error(&self, end: End) -> Option<NetError> {
        if let State::Failed { error, .. } = self.connections[end].state {
            Some(error)
        } else {
            None
        }
    }

    /// As `getsockname`, for a socket that has dialled.
    #[inline]
    pub(crate) fn source(&self, end: End) -> SocketAddr {
        self.connections.of(end).from.into()
    }

    pub(crate) fn shutdown(&mut self, process: ProcessId, fd: Fd) {
        let end = self.descriptors.of(process, fd);
        let own = &mut self.connections[end];
        own.state = own.state.after_shutdown();
        self.pipe.shutdown(end);
    }

    /// It does nothing if `connect` had failed at once.
    pub(crate) fn close(&mut self, cx: &mut Context, process: ProcessId, fd: Fd) {
        if let Some(end) = self.descriptors.remove(process, fd) {
            self.close_file(cx, process);
            self.release(cx, end, false);
        }
    }

    /// Closes with a reset, as Linux does if bytes are unread or `SO_LINGER` is 0.
    pub(crate) fn abort(&mut self, cx: &mut Context, process: ProcessId, fd: Fd) {
        let end = self.descriptors.of(process, fd);
        if self.connections[end].state.is_open() {
            self.send_reset(cx, end);
            self.connections[end].state = State::Gone;
        }
        self.descriptors.remove(process, fd);
        self.close_file(cx, process);
        if end.side == Side::Dialler {
            self.ports.release(self.connections.of(end));
        }
        self.connections[end].holder = Holder::Nobody;
        if self.connections[end].state == State::Gone {
            self.reap(end);
        } else {
            self.fail(cx, end, NetError::Reset);
        }
    }

    /// The socket behind a descriptor. A wake names it too, as `epoll` names a file.
    #[inline]
    pub(crate) fn socket(&self, process: ProcessId, fd: Fd) -> End {
        self.descriptors.of(process, fd)
    }

    /// The process and descriptor of a socket, unless it has been closed.
    #[inline(always)]
    pub(crate) fn holder(&self, end: End) -> Option<(ProcessId, Fd)> {
        self.exists(end).then(|| self.connections[end].descriptor())?
    }

    /// Who is really at the other end, which a process cannot see.
    #[inline]
    pub(crate) fn peer(&self, end: End) -> Option<ProcessId> {
        self.connections[end.other()].process
    }

    /// What the process waits for. A change takes effect with [`Tcp::rearm`].
    #[inline]
    pub(crate) fn interest(&mut self, end: End) -> &mut Interest {
        &mut self.connections[end].interest
    }

    /// Answers a wake: what the socket is ready for, of what its process waits for.
    #[inline]
    pub(crate) fn poll(&mut self, end: End) -> Interest {
        let own = &mut self.connections[end];
        own.is_woken = false;
        own.news()
    }

    /// Wakes a socket's process, if it is ready for something that the process waits for.
    #[inline]
    pub(crate) fn rearm(&mut self, cx: &mut Context, end: End) {
        if !self.exists(end) {
            return;
        }
        let own = &mut self.connections[end];
        if own.is_woken || own.descriptor().is_none() || own.news().is_empty() {
            return;
        }
        own.is_woken = true;
        let lag = cx.choices.wake_lag(&mut own.dice);
        Self::schedule(cx, lag, Event::Ready(Source::Stream(end)));
    }

    /// How a socket stands, unless it is dead or no packet can cross its connection.
    pub(crate) fn inspect(&mut self, cx: &mut Context, end: End) -> Option<EndInfo> {
        let connection = self.connections.of_mut(end);
        connection.metrics(&mut cx.fabric, Side::Dialler)?;
        connection.metrics(&mut cx.fabric, Side::Acceptor)?;
        let own = &connection.ends[end.side as usize];
        own.state.is_open().then(|| EndInfo {
            connection: end.slot,
            host: own.host,
            address: if end.side == Side::Dialler { connection.from.ip } else { connection.to.ip },
            at_rest: connection.ends.iter().all(TcpEnd::is_at_rest),
        })
    }

    /// How many there are.
    pub(crate) fn connections(&self) -> usize {
        self.connections.len()
    }

    #[inline(always)]
    pub(super) fn exists(&self, end: End) -> bool {
        self.connections.exists(end)
    }

    /// Reads from each part of a connection, and returns a number that means nothing.
    #[inline]
    pub(super) fn touch(&self, end: End) -> usize {
        let Some(connection) = self.connections.in_slot_of(end) else { return 0 };
        let of_end = |own: &TcpEnd| {
            let first = self.segments.front(own.out.queue);
            usize::from(own.is_woken) + own.out.backlog + first.map_or(0, |it| it.0 as usize & 1)
        };
        let ends: usize = connection.ends.iter().map(of_end).sum();
        ends + usize::from(connection.to.port)
            + usize::from(connection.syns_sent)
            + self.pipe.touch(end)
    }

    #[inline]
    pub(super) fn is_open(&self, process: ProcessId, fd: Fd) -> bool {
        self.descriptors.get(process, fd).is_some()
    }

    pub(super) fn touch_listener(&self, index: u32) -> usize {
        self.listeners.next_to_accept(index).map_or(0, |end| self.touch(end))
    }

    pub(super) fn retry_starved_accepts(&mut self, cx: &mut Context, process: ProcessId) {
        self.listeners.retry_starved(cx, process);
    }

    pub(super) fn exit(&mut self, cx: &mut Context, process: ProcessId, loses_power: bool) {
        for end in self.descriptors.remove_all(process) {
            self.release(cx, end, loses_power);
        }
        for index in self.listeners.of(process) {
            self.shut_listener(cx, index, loses_power);
        }
    }

    pub(super) fn forget_listeners(&mut self, process: ProcessId) {
        self.listeners.forget(process);
    }

    pub(super) fn reset(
        &mut self,
        cx: &mut Context,
        fault: usize,
        is_doomed: impl Fn([Option<ProcessId>; 2]) -> bool,
    ) {
        let doomed = self.connections.all().filter(|(_, Connection { ends, .. })| {
            is_doomed(ends.each_ref().map(|end| end.process))
                && ends.iter().any(|end| end.state.is_open())
        });
        for end in doomed.map(|(end, _)| end).collect::<Vec<_>>() {
            cx.found(self.connections.of(end).flow(), Finding::Reset(fault));
            self.fail(cx, end, NetError::Reset);
            if self.exists(end) {
                self.fail(cx, end.other(), NetError::Reset);
            }
        }
    }

    #[inline]
    fn close_file(&mut self, cx: &mut Context, process: ProcessId) {
        cx.processes.close_file(process);
        self.listeners.retry_starved(cx, process);
    }

    /// Takes an end from its owner. The kernel closes it properly, unless the power went.
    fn release(&mut self, cx: &mut Context, end: End, loses_power: bool) {
        if end.side == Side::Dialler {
            self.ports.release(self.connections.of(end));
        }
        let own = &mut self.connections[end];
        own.holder = Holder::Nobody;
        if own.state.is_open() && !loses_power {
            own.state = State::Orphaned;
            self.pipe.close(end);
            self.open_window(cx, end);
            self.reap(end);
        } else {
            self.fail(cx, end, NetError::Reset);
        }
    }

    fn shut_listener(&mut self, cx: &mut Context, index: u32, loses_power: bool) {
        for end in self.listeners.close(index, loses_power) {
            self.connections[end].holder = Holder::Nobody;
            if loses_power {
                self.fail(cx, end, NetError::Reset);
            } else {
                self.send_reset(cx, end);
                self.reap(end);
            }
        }
    }

    /// With a prompt pipe, what takes no time on one connection is seen through before the next.
    #[inline(always)]
    fn schedule(cx: &mut Context, after: Micros, event: Event) {
        if P::IS_PROMPT {
            cx.timeline.schedule_first(after, event);
        } else {
            cx.timeline.schedule(after, event);
        }
    }
}
