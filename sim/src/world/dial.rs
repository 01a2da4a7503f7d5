//! A dial, from `connect` to one of its four fates: accepted, refused, unreachable or unanswered.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustc_hash::FxHashMap;
use wireup_protocol::host::is_link_local;
use wireup_protocol::{Input, NetError, Node, Rank, StreamId};

use super::connection::{Connection, Endpoint, Origin, Stage, Told};
use super::notes::Finding;
use super::{Event, World, listen};
use crate::clock::{Micros, SECOND};
use crate::dice::Dice;
use crate::fabric::{HostId, Obstacle, PacketKind};
use crate::pool::Fifo;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Kind, Segment, Sockets};
use crate::trace::Digest;

/// The seconds at which Linux 6.5 and later sends a SYN; at the last it gives up.
const SYN_TIMES: [Micros; 12] = [0, 1, 2, 3, 4, 5, 7, 11, 19, 35, 67, 131];
/// They are a second apart.
pub(super) const ARP_REQUESTS: u8 = 3;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const EPHEMERAL_PORTS: u32 = 28232;
/// Strangers come from outside the job's network, and meet none of its faults.
pub(super) const STRANGER_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 66));

/// A bound socket holds its port for its source address; an unbound one only for one destination.
type PortPool = (HostId, IpAddr, Option<SocketAddr>);

#[derive(Clone)]
pub(super) struct Ports {
    /// Counted only on hosts with a limit.
    in_use: FxHashMap<PortPool, u32>,
    /// How often each rank has dialled each pair of addresses, which keys a dial's dice.
    dials: FxHashMap<u64, u32>,
}

impl Ports {
    pub(super) fn with_room(dials: usize) -> Self {
        Self {
            in_use: FxHashMap::default(),
            dials: FxHashMap::with_capacity_and_hasher(dials, Default::default()),
        }
    }
}

impl Connection {
    fn pool(&self) -> PortPool {
        (self.ends[0].host, self.from.ip(), (!self.bound).then_some(self.to))
    }
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn dial(
        &mut self,
        rank: Rank,
        stream: StreamId,
        peer: Rank,
        to: SocketAddr,
        from: Option<IpAddr>,
    ) {
        let host = self.processes[rank.index()].host;
        self.milestone(rank, Milestone::Dial);
        let direct = self.fabric.direct(host, from, to.ip());
        let source = direct
            .map_or_else(|| self.choose_source(host, to.ip(), from), |direct| Ok(direct.source));
        let unspecified = || {
            if to.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                std::net::Ipv6Addr::UNSPECIFIED.into()
            }
        };
        let address = source.ok().or(from).unwrap_or_else(unspecified);
        let end = self.open_connection(Some(rank), host, address, to, Origin::Rank { peer });
        let connection = self.connections.of_mut(end);
        (connection.bound, connection.ends[0].stream) = (from.is_some(), Some(stream));
        if let Some(direct) = direct {
            let way = Some(self.fabric.keep(direct.way));
            connection.ends[1].host = direct.host;
            for Endpoint { flow, .. } in &mut connection.ends {
                (flow.way, flow.epoch) = (way, self.fabric.epoch());
            }
        }
        self.processes[rank.index()].streams.insert(stream.0, end);

        let Err((error, finding)) = source.and_then(|_| self.take_resources(rank, end)) else {
            self.connections[end].stage = Stage::Handshaking;
            return self.sockets.dial(end, rank.index());
        };
        self.note(end, finding);
        self.connections[end].told = Told::Failure;
        self.inputs.push_back(Input::DialFailed { stream, error, at_once: true });
    }

    pub(super) fn dial_as_stranger(&mut self, fault: usize, host: HostId, port: u16) {
        let interfaces = &self.fabric.topology.machine(host).host.interfaces;
        let outer = interfaces
            .iter()
            .flat_map(|interface| interface.nets())
            .find(|net| net.addr().is_ipv4() && !net.addr().is_loopback());
        let to = SocketAddr::new(outer.map_or(Ipv4Addr::LOCALHOST.into(), |net| net.addr()), port);
        let end =
            self.open_connection(None, host, STRANGER_ADDRESS, to, Origin::Stranger { fault });
        (self.connections[end].stage, self.connections[end].stream) =
            (Stage::Handshaking, Some(StreamId(0)));
        self.sockets.dial(end, self.kernel(end));
    }

    /// Gives back what a dial that got under way was holding.
    pub(super) fn release_port(&mut self, end: End) {
        if !self.ports.in_use.is_empty() {
            self.ports
                .in_use
                .entry(self.connections.of(end).pool())
                .and_modify(|in_use| *in_use -= 1);
        }
    }

    pub(super) fn send_syn(&mut self, end: End) {
        if self.connections[end].stage != Stage::Handshaking {
            return;
        }
        let connection = self.connections.of_mut(end);
        if usize::from(connection.syns_sent) + 1 == SYN_TIMES.len() {
            return self.fail_end(end, NetError::TimedOut);
        }
        connection.syns_sent += 1;
        let (host, from, to) = (connection.ends[0].host, connection.from.ip(), connection.to.ip());
        // Only a direct dial knows its way back before its first SYN has arrived.
        let acceptor = &connection.ends[1];
        let direct = acceptor
            .flow
            .way
            .filter(|_| connection.syns_sent == 1 && acceptor.flow.epoch == self.fabric.epoch());
        let (target, way) = match (connection.origin, direct) {
            (Origin::Stranger { .. }, _) => (host, self.fabric.clear_way()),
            (_, Some(way)) => (acceptor.host, self.fabric[way]),
            (Origin::Rank { .. }, None) => {
                match self.fabric.route(host, from, to, PacketKind::Opening) {
                    Ok(trail) => {
                        (connection.seen_from, connection.unanswered_arps) = (trail.source, 0);
                        // What follows the SYN goes the same way, so that is kept.
                        let way =
                            self.fabric.way(&trail, self.fabric.mtu_towards(trail.host, from));
                        let flow = &mut connection.ends[0].flow;
                        (flow.way, flow.epoch) = (Some(self.fabric.keep(way)), self.fabric.epoch());
                        (trail.host, way)
                    }
                    Err(obstacle) => return self.syn_stopped(end, obstacle),
                }
            }
        };
        match way.trip(&mut connection.ends[0].flow.dice) {
            (time, false) => self.schedule(time, Event::SynArrives(end, target)),
            (_, true) => self.repeat_syn(end, Finding::Lost),
        }
    }

    pub(super) fn syn_arrives(&mut self, end: End, host: HostId) {
        if self.connections[end].stage != Stage::Handshaking {
            return;
        }
        let acceptor = end.other();
        let connection = self.connections.of_mut(end);
        if std::mem::replace(&mut connection.ends[1].host, host) != host || connection.syns_sent > 1
        {
            connection.ends[1].flow.epoch = 0;
        }
        // A half-open connection is invisible, so a lost answer is as good as a lost SYN.
        let Some(way_back) = self.way(acceptor).map(|id| self.fabric[id]) else {
            let finding = self.obstacle(acceptor).map_or(Finding::Lost, Finding::NoWayBack);
            return self.repeat_syn(end, finding);
        };
        let (time_back, lost) = way_back.trip(&mut self.connections[acceptor].flow.dice);
        if lost {
            return self.repeat_syn(end, Finding::Lost);
        }
        let port = self.connections.of(end).to.port();
        let Some((index, listener)) = self.listeners.find(host, listen::Kind::Streams, port) else {
            self.note(end, self.misdelivery(end, None).unwrap_or(Finding::NoListener(host, port)));
            return self.schedule(time_back, Event::DialFails(end, NetError::Refused));
        };
        let owner = listener.owner;
        if let Some(finding) = listener.why_deaf() {
            return self.repeat_syn(end, finding);
        }
        match self.misdelivery(end, Some(owner)) {
            Some(finding) => self.note(end, finding),
            None => self.clear_note(end),
        }
        let connection = self.connections.of_mut(end);
        connection.listener = index;
        (connection.ends[1].stage, connection.ends[1].owner) = (Stage::Handshaking, Some(owner));
        if let Some((_, Segment { body: Some(syn), .. })) = self.segments.pop(&mut connection.syn) {
            self.sockets.deliver(acceptor, owner.index(), Kind::Syn, syn);
        }
    }

    /// A new connection's dice, and its source port.
    pub(super) fn dice_for_dial(
        &mut self,
        owner: Option<Rank>,
        origin: Origin,
        from: IpAddr,
        to: IpAddr,
    ) -> (Dice, u16) {
        // Not the port: it changes with a restart and with the order in which ranks start.
        let mut name = Digest::default();
        let peer = if let Origin::Rank { peer } = origin { Some(peer) } else { None };
        (owner, peer, from, to).hash(&mut name);
        // Step by step there is no chance, and a count would make every dial a new state.
        let nth = match self.agenda {
            Some(_) => &mut 0,
            None => self.ports.dials.entry(name.finish()).or_default(),
        };
        *nth += 1;
        let mut dice = self.keys.flows.split(name.finish()).split((*nth).into());
        let port = FIRST_EPHEMERAL_PORT + dice.up_to((EPHEMERAL_PORTS - 1).into()) as u16;
        (dice, port)
    }

    #[inline]
    fn open_connection(
        &mut self,
        owner: Option<Rank>,
        host: HostId,
        from: IpAddr,
        to: SocketAddr,
        origin: Origin,
    ) -> End {
        let (dice, port) = self.dice_for_dial(owner, origin, from, to.ip());
        self.connections.insert(Connection {
            from: SocketAddr::new(from, port),
            to,
            seen_from: from,
            origin,
            syn: Fifo::default(),
            dialled_at: self.clock.now(),
            syns_sent: 0,
            unanswered_arps: 0,
            bound: false,
            listener: 0,
            ends: [
                Endpoint::new(Stage::Absent, host, owner, dice.split(0)),
                Endpoint::new(Stage::Absent, host, None, dice.split(1)),
            ],
        })
    }

    /// The checks that make `bind` or `connect` fail before anything is sent.
    fn choose_source(
        &self,
        host: HostId,
        to: IpAddr,
        from: Option<IpAddr>,
    ) -> Result<IpAddr, (NetError, Finding)> {
        let own = &self.fabric.topology.machine(host).host;
        let stays = || own.holder_of(to).is_some();
        let no_route = (NetError::NoRoute, Finding::Stopped(Obstacle::NoRoute { host, to }));
        let invalid = |why| Err((NetError::InvalidArgument, Finding::Invalid(why)));
        match from {
            Some(from) if own.holder_of(from).is_none() => Err((
                NetError::AddressNotAvailable,
                Finding::Invalid("the host does not hold the source address"),
            )),
            Some(from) if from.is_ipv4() != to.is_ipv4() => {
                invalid("the two addresses are of different families")
            }
            Some(from) if is_link_local(to) && is_link_local(from) => Ok(from),
            _ if is_link_local(to) => {
                invalid("a link-local address means nothing without an interface")
            }
            Some(_) if !stays() && own.route_to(to).is_none() => Err(no_route),
            Some(from) if !stays() && from.is_loopback() => {
                invalid("a loopback source cannot leave its host")
            }
            Some(from) => Ok(from),
            None => own.source_for(to).ok_or(no_route),
        }
    }

    fn take_resources(&mut self, rank: Rank, end: End) -> Result<(), (NetError, Finding)> {
        let limits = self.fabric.topology.machine(self.connections[end].host).limits;
        let connection = self.connections.of(end);
        let pool = || connection.pool();
        if limits
            .ephemeral_ports
            .is_some_and(|limit| self.ports.in_use.get(&pool()).copied().unwrap_or(0) >= limit)
        {
            let error = if connection.bound {
                NetError::AddressInUse
            } else {
                NetError::AddressNotAvailable
            };
            return Err((error, Finding::NoPort(pool().0)));
        }
        if !self.open_file(rank) {
            return Err((NetError::TooManyOpenFiles, Finding::NoDescriptor(rank)));
        }
        if limits.ephemeral_ports.is_some() {
            *self.ports.in_use.entry(self.connections.of(end).pool()).or_default() += 1;
        }
        Ok(())
    }

    /// Some obstacles are reported to the dialler, if the report can get back. The rest are silent.
    fn syn_stopped(&mut self, end: End, obstacle: Obstacle) {
        let connection = self.connections.of_mut(end);
        let (host, from, to) = (connection.ends[0].host, connection.from.ip(), connection.to.ip());
        connection.unanswered_arps = if matches!(obstacle, Obstacle::Unanswered { .. }) {
            connection.unanswered_arps + 1
        } else {
            0
        };
        let round_trip = 2 * self.fabric.clear_way().trip(&mut connection.ends[0].flow.dice).0;
        let report = match obstacle {
            Obstacle::Unanswered { nic, .. } if connection.unanswered_arps >= ARP_REQUESTS => {
                Some((nic.host, NetError::HostUnreachable, SECOND))
            }
            Obstacle::NoRoute { host, .. } => Some((host, NetError::NoRoute, round_trip)),
            Obstacle::Loop { host } => Some((host, NetError::HostUnreachable, round_trip)),
            Obstacle::Firewall { nic, rejects: true } => {
                Some((nic.host, NetError::Refused, round_trip))
            }
            _ => None,
        };
        let gets_back = |reporter: HostId| {
            let own = &self.fabric.topology.machine(reporter).host;
            let source = own.holder_of(to).map(|_| to).or_else(|| own.source_for(from));
            let trail = source.and_then(|source| {
                self.fabric.route(reporter, source, from, PacketKind::Reply).ok()
            });
            reporter == host || trail.is_some_and(|trail| trail.host == host)
        };
        match report.filter(|&(reporter, ..)| gets_back(reporter)) {
            Some((_, error, after)) => {
                self.note(end, Finding::Stopped(obstacle));
                self.schedule(after, Event::DialFails(end, error));
            }
            None => self.repeat_syn(end, Finding::Stopped(obstacle)),
        }
    }

    pub(super) fn repeat_syn(&mut self, end: End, why: Finding) {
        self.note(end, why);
        let connection = self.connections.of(end);
        let due = connection.dialled_at + SYN_TIMES[usize::from(connection.syns_sent)] * SECOND;
        self.schedule(due.saturating_sub(self.clock.now()), Event::SendSyn(end));
    }

    /// What is odd about where a SYN arrived, if anything.
    fn misdelivery(&self, end: End, reached: Option<Rank>) -> Option<Finding> {
        let connection = self.connections.of(end);
        let Origin::Rank { peer } = connection.origin else { return None };
        let (own, arrived) = (connection.ends[0].host, connection.ends[1].host);
        let wanted = self.processes.get(peer.index())?.host;
        if arrived != wanted {
            let holder = self.fabric.topology.holder_on(arrived, connection.to.ip())?;
            Some(Finding::WrongHost { holder, stayed_home: arrived == own, reached })
        } else if connection.seen_from != connection.from.ip() && reached.is_some() {
            Some(Finding::Translated(connection.seen_from))
        } else {
            None
        }
    }
}
