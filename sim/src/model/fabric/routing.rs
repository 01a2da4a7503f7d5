//! Where a packet goes, by Linux's rules, or what stops it.

use std::net::{IpAddr, SocketAddr};

use smallvec::SmallVec;
use wireup_protocol::NetError;
use wireup_protocol::host::{Query, Refusal, Routed, is_link_local};

use super::filtering::{DoubtfulRule, Transit};
use super::firewall::{Hook, Rejection};
use super::obstacle::{Obstacle, Silence};
use super::{Fabric, HostId, Nic, Packet, Protocol, State};
use crate::model::faults::Condition;

const MAX_HOPS: usize = 32;
/// RoCE v2's UDP port.
const ROCE_PORT: u16 = 4791;

/// A packet's step across one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop {
    pub(crate) from: Nic,
    pub(crate) to: Nic,
}

/// The path that a packet took.
#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// A packet that stays on its host makes one hop, from loopback to loopback.
    pub(super) hops: SmallVec<[Hop; 1]>,
    /// Where it arrived.
    pub(crate) host: HostId,
    /// Its source address on arrival, after any NAT.
    pub(crate) source: IpAddr,
    /// A rule that was taken to let it pass, and may not.
    pub(crate) doubt: Option<DoubtfulRule>,
}

impl Path {
    fn of_one_hop(from: Nic, to: Nic, source: IpAddr) -> Self {
        Self { hops: [Hop { from, to }].into(), host: to.host, source, doubt: None }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.hops.iter().all(|hop| hop.from == hop.to)
    }

    pub(crate) fn passes(&self, host: HostId) -> bool {
        self.hops.iter().any(|hop| hop.to.host == host)
    }

    /// The interfaces by which it left and arrived.
    pub(crate) fn ends(&self) -> [Nic; 2] {
        [self.hops[0].from, self.hops[self.hops.len() - 1].to]
    }
}

impl Fabric<'_> {
    /// The source address of a socket that connects or sends to `to`: the one that it has bound,
    /// or else its route's. Fails as `connect` does, before anything is sent.
    pub(crate) fn source(
        &self,
        host: HostId,
        protocol: Protocol,
        bound: Option<IpAddr>,
        to: SocketAddr,
    ) -> Result<IpAddr, (NetError, Obstacle)> {
        let own = &self.topology.machine(host).host;
        let mut query = Query::to(to.ip());
        query.from = bound;
        query.protocol = protocol.number(to.is_ipv6());
        query.destination_port = to.port();
        // Linux looks again once it has a source, and a rule on the source may then refuse.
        let source = own.source(&query).and_then(|source| own.source(&query.from(source)));
        source.map_err(|why| (why.into(), Obstacle::NoRoute { host, to: to.ip(), why }))
    }

    /// Follows a packet from `origin` to the host that takes it.
    pub(crate) fn route(&self, origin: HostId, packet: &Packet) -> Result<Path, Obstacle> {
        let path = self.follow(origin, packet, true)?;
        self.check_partitions(origin, &path).map(|()| path)
    }

    /// The path of the answers to a dialler behind a NAT, which retrace that of its own `packet`.
    pub(crate) fn route_back_through_nat(
        &self,
        dialler: HostId,
        packet: &Packet,
    ) -> Result<Path, Obstacle> {
        let out = self.follow(dialler, &Packet { state: State::Translated, ..*packet }, true)?;
        let hops = out.hops.iter().rev().map(|hop| Hop { from: hop.to, to: hop.from }).collect();
        let back = Path { hops, host: dialler, ..out };
        self.check_partitions(out.host, &back).map(|()| back)
    }

    /// The error that the sender of a stopped packet is told of, if one is sent and gets back.
    /// For [`Obstacle::Unanswered`] that happens only when ARP gives up.
    pub(crate) fn error_report(
        &self,
        origin: HostId,
        packet: &Packet,
        obstacle: Obstacle,
    ) -> Option<NetError> {
        let (from, to) = (packet.from.ip(), packet.to.ip());
        let prohibited =
            if to.is_ipv4() { NetError::HostUnreachable } else { NetError::PermissionDenied };
        let (reporter, error) = match obstacle {
            Obstacle::Unanswered { nic, .. } => (nic.host, NetError::HostUnreachable),
            Obstacle::NoRoute { host, why, .. } => match NetError::from(why) {
                error if host == origin => (host, error),
                // A router says nothing of a blackhole, and IPv6 has one report for all that is unreachable.
                NetError::InvalidArgument => return None,
                NetError::PermissionDenied => (host, prohibited),
                _ if to.is_ipv6() => (host, NetError::NoRoute),
                error => (host, error),
            },
            Obstacle::Loop { host } => (host, NetError::HostUnreachable),
            Obstacle::Firewall { nic, rejection, .. } => match rejection? {
                Rejection::TcpReset | Rejection::PortUnreachable => (nic.host, NetError::Refused),
                Rejection::HostUnreachable => (nic.host, NetError::HostUnreachable),
                Rejection::NetUnreachable => (nic.host, NetError::NoRoute),
                Rejection::AdminProhibited => (nic.host, prohibited),
            },
            _ => return None,
        };
        if reporter == origin {
            return Some(error);
        }
        let own = &self.topology.machine(reporter).host;
        let source = own.holder_of(to).map(|_| to).or_else(|| own.source_for(from))?;
        let back = self.route(reporter, &Packet::icmp_error(source, from)).ok()?;
        (back.host == origin).then_some(error)
    }

    /// `by_kernel` is false for what a device sends and takes by itself, which only routers filter.
    fn follow(&self, origin: HostId, packet: &Packet, by_kernel: bool) -> Result<Path, Obstacle> {
        let mut transit = Transit { packet: *packet, doubt: None, is_changed: false };
        let mut hops = SmallVec::<[Hop; 1]>::new();
        let mut came_in: Option<Nic> = None;
        let mut host = origin;
        let hook = |transit: &mut Transit, hook, nic, other| {
            if by_kernel || hook == Hook::Forward {
                self.filter(transit, hook, nic, other)?;
            }
            Ok(())
        };
        while let Some((from, next_hop)) = self.next_hop(host, came_in, &transit.packet)? {
            if hops.len() == MAX_HOPS {
                return Err(Obstacle::Loop { host });
            }
            match came_in {
                Some(nic) => hook(&mut transit, Hook::Forward, nic, Some(from))?,
                None => hook(&mut transit, Hook::Output, from, None)?,
            }
            hook(&mut transit, Hook::Postrouting, from, came_in)?;
            let is_translated = transit.packet.from != packet.from;
            // A request for the next hop's hardware address names a source that this host holds.
            let own = (host == origin && !is_translated).then_some(packet.from.ip());
            let asker = own.or_else(|| self.topology.machine(host).host.source_for(next_hop));
            let to = self.neighbour(from, next_hop, asker).map_err(|why| Obstacle::Unanswered {
                nic: from,
                next_hop,
                why,
            })?;
            if !is_translated {
                self.check_source(to, packet.from.ip(), packet.to.ip())
                    .map_err(Obstacle::Dropped)?;
            }
            hook(&mut transit, Hook::Prerouting, to, None)?;
            hops.push(Hop { from, to });
            came_in = Some(to);
            host = to.host;
        }
        let nic = match came_in {
            Some(nic) => nic,
            None => {
                let nic = self.loopback(origin);
                let silent = |why| Obstacle::Unanswered { nic, next_hop: packet.to.ip(), why };
                self.check_link(nic).map_err(silent)?;
                for passed in [Hook::Output, Hook::Postrouting, Hook::Prerouting] {
                    hook(&mut transit, passed, nic, None)?;
                }
                hops.push(Hop { from: nic, to: nic });
                nic
            }
        };
        hook(&mut transit, Hook::Input, nic, None)?;
        if let Some(rule) = transit.doubt {
            self.doubt.get_or_init(|| rule);
        }
        Ok(Path { hops, host, source: transit.packet.from.ip(), doubt: transit.doubt })
    }

    fn loopback(&self, host: HostId) -> Nic {
        let interfaces = &self.topology.machine(host).host.interfaces;
        let index = interfaces.iter().position(|interface| interface.name == "lo").unwrap_or(0);
        Nic { host, index: index as u32 }
    }

    /// Follows a packet between two RDMA devices. It passes neither host's firewall or NAT, but
    /// it must leave by the device that sends it and arrive at the one that holds `to`.
    pub(crate) fn route_rdma(
        &self,
        origin: HostId,
        source: IpAddr,
        to: IpAddr,
    ) -> Result<Path, Obstacle> {
        let topology = self.topology;
        let no_route = Obstacle::NoRoute { host: origin, to, why: Refusal::NoRoute };
        let from = topology.holder_on(origin, source).ok_or(no_route)?;
        let silent = |why| Obstacle::Unanswered { nic: from, next_hop: to, why };
        let on_link = topology.interface(from).nets().any(|net| net.contains(&to));
        let path = match topology.holder_on(origin, to) {
            Some(own) => Path::of_one_hop(from, own, source),
            None if on_link => {
                Path::of_one_hop(from, self.neighbour(from, to, None).map_err(silent)?, source)
            }
            None => {
                let [source, to] = [source, to].map(|ip| SocketAddr::new(ip, ROCE_PORT));
                self.follow(origin, &Packet::udp(source, to, State::New), false)?
            }
        };
        self.check_partitions(origin, &path)?;
        let [first, last] = path.ends();
        self.check_link(from).map_err(silent)?;
        let owner = topology.holder_on(path.host, to).unwrap_or(last);
        if owner != last {
            return Err(silent(self.check_link(owner).err().unwrap_or(Silence::Elsewhere(owner))));
        }
        let kind = topology.device_at(origin, source);
        if first != from || topology.device_at(path.host, to) != kind {
            Err(Obstacle::NoDevice(if first == from { last } else { first }))
        } else {
            Ok(path)
        }
    }

    /// The interface and the neighbour that a host sends a packet to, or none if it has arrived.
    /// Binding a source does not choose the interface, unless a rule says so or it is link-local.
    fn next_hop(
        &self,
        host: HostId,
        came_in: Option<Nic>,
        packet: &Packet,
    ) -> Result<Option<(Nic, IpAddr)>, Obstacle> {
        let machine = self.topology.machine(host);
        let to = packet.to.ip();
        let no_route = |why| Obstacle::NoRoute { host, to, why };
        let mut query = packet.query();
        query.arrived_on = came_in.map(Nic::index);
        match machine.host.route(&query) {
            Ok(Routed::Local) => Ok(None),
            _ if came_in.is_some() && !machine.forwards => Err(Obstacle::NotForwarding { host }),
            _ if is_link_local(to) => {
                let scope = self.topology.holder_on(host, packet.from.ip());
                Ok(Some((scope.ok_or(no_route(Refusal::NoRoute))?, to)))
            }
            Ok(Routed::Out { hop, .. }) => {
                Ok(Some((Nic { host, index: hop.interface as u32 }, hop.via.unwrap_or(to))))
            }
            Err(why) => Err(no_route(why)),
        }
    }

    /// A partition parts a packet's two ends, and also any two hosts that it passes between.
    fn check_partitions(&self, origin: HostId, path: &Path) -> Result<(), Obstacle> {
        for &(fault, condition) in &self.conditions {
            let Condition::Partition { groups, one_way } = condition else { continue };
            let side = |host| groups.iter().position(|group| group.binary_search(&host).is_ok());
            let steps = path.hops.iter().map(|hop| (hop.from.host, hop.to.host));
            for (from, to) in steps.chain([(origin, path.host)]) {
                if side(from).zip(side(to)).is_some_and(|(a, b)| a < b || (a > b && !one_way)) {
                    return Err(Obstacle::Partition { from, to, fault });
                }
            }
        }
        Ok(())
    }
}
