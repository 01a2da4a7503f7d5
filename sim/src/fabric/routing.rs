//! Where a packet goes, by Linux's rules and its default settings.

use std::net::IpAddr;

use smallvec::SmallVec;
use wireup_protocol::host::is_link_local;

use super::obstacle::{Obstacle, Silence};
use super::{Fabric, HostId, Nic};
use crate::scenario::faults::Condition;
use crate::scenario::spec::FirewallAction;

const MAX_HOPS: usize = 32;

/// A packet's way across one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop {
    pub(crate) from: Nic,
    pub(crate) to: Nic,
}

/// The way that a packet took.
#[derive(Clone, Debug)]
pub(crate) struct Trail {
    /// A packet that stays on its host makes one hop, from loopback to loopback.
    pub(super) hops: SmallVec<[Hop; 1]>,
    /// Where it arrived.
    pub(crate) host: HostId,
    /// Its source address on arrival, after any NAT.
    pub(crate) source: IpAddr,
}

impl Trail {
    pub(crate) fn is_local(&self) -> bool {
        self.hops.iter().all(|hop| hop.from == hop.to)
    }

    /// The interfaces by which it left and arrived.
    pub(crate) fn ends(&self) -> [Nic; 2] {
        [self.hops[0].from, self.hops[self.hops.len() - 1].to]
    }

    /// The way back through a stateful NAT.
    pub(crate) fn reversed(&self) -> Self {
        let hops: SmallVec<_> =
            self.hops.iter().rev().map(|hop| Hop { from: hop.to, to: hop.from }).collect();
        Self {
            host: self.hops.first().map_or(self.host, |hop| hop.from.host),
            hops,
            source: self.source,
        }
    }
}

impl Fabric<'_> {
    /// Follows a packet from `origin` to the host that holds `to`.
    pub(crate) fn route(
        &self,
        origin: HostId,
        source: IpAddr,
        to: IpAddr,
        kind: PacketKind,
    ) -> Result<Trail, Obstacle> {
        let trail = self.route_ignoring_partitions(origin, source, to, kind)?;
        self.check_partitions(origin, &trail).map(|()| trail)
    }

    pub(crate) fn route_ignoring_partitions(
        &self,
        origin: HostId,
        source: IpAddr,
        to: IpAddr,
        kind: PacketKind,
    ) -> Result<Trail, Obstacle> {
        let mut trail = Trail { hops: SmallVec::new(), host: origin, source };
        let has_arrived = |host| self.topology.holder_on(host, to).is_some();
        if has_arrived(origin) {
            let interfaces = &self.topology.machine(origin).host.interfaces;
            let index =
                interfaces.iter().position(|interface| interface.name == "lo").unwrap_or(0) as u32;
            let nic = Nic { host: origin, index };
            self.check_link(nic).map_err(|why| Obstacle::Unanswered { nic, next_hop: to, why })?;
            self.check_firewall(nic, kind)?;
            trail.hops.push(Hop { from: nic, to: nic });
            return Ok(trail);
        }
        while trail.hops.len() < MAX_HOPS {
            let (from, next_hop) = self.way_out(trail.host, source, to)?;
            let nat = self.translation(from, to).filter(|_| kind != PacketKind::Reply);
            // A request for the next hop's hardware address names a source that this host holds.
            let own = (trail.host == origin && nat.is_none()).then_some(source);
            let asker = own.or_else(|| self.topology.machine(trail.host).host.source_for(next_hop));
            let next = self
                .neighbour(from, next_hop, asker)
                .map_err(|why| Obstacle::Unanswered { nic: from, next_hop, why })?;
            trail.source = nat.unwrap_or(trail.source);
            if trail.source == source {
                self.check_source(next, source).map_err(Obstacle::Dropped)?;
            }
            self.check_firewall(next, kind)?;
            trail.hops.push(Hop { from, to: next });
            trail.host = next.host;
            if has_arrived(next.host) {
                return Ok(trail);
            }
            if !self.topology.machine(next.host).forwards {
                return Err(Obstacle::NotForwarding { host: next.host });
            }
        }
        Err(Obstacle::Loop { host: trail.host })
    }

    /// Follows a packet between two RDMA devices. It passes neither host's firewall or NAT, but
    /// it must leave by the device that sends it and arrive at the one that holds `to`.
    pub(crate) fn route_rdma(
        &self,
        origin: HostId,
        source: IpAddr,
        to: IpAddr,
    ) -> Result<Trail, Obstacle> {
        let topology = self.topology;
        let from =
            topology.holder_on(origin, source).ok_or(Obstacle::NoRoute { host: origin, to })?;
        let silent = |why| Obstacle::Unanswered { nic: from, next_hop: to, why };
        let on_link = topology.interface(from).nets().any(|net| net.contains(&to));
        let trail = match topology.holder_on(origin, to) {
            Some(own) => Trail { hops: [Hop { from, to: own }].into(), host: origin, source },
            None if on_link => {
                let next = self.neighbour(from, to, None).map_err(silent)?;
                Trail { hops: [Hop { from, to: next }].into(), host: next.host, source }
            }
            None => self.route_ignoring_partitions(origin, source, to, PacketKind::Reply)?,
        };
        self.check_partitions(origin, &trail)?;
        let (first, last) = (trail.hops[0].from, trail.hops[trail.hops.len() - 1].to);
        self.check_link(from).map_err(silent)?;
        let owner = topology.holder_on(trail.host, to).unwrap_or(last);
        if owner != last {
            return Err(silent(self.check_link(owner).err().unwrap_or(Silence::Elsewhere(owner))));
        }
        let kind = topology.device_at(origin, source);
        if first != from || topology.device_at(trail.host, to) != kind {
            Err(Obstacle::NoDevice(if first == from { last } else { first }))
        } else {
            Ok(trail)
        }
    }

    /// Binding a source does not choose the interface. Only a link-local source does, as the scope.
    fn way_out(&self, host: HostId, source: IpAddr, to: IpAddr) -> Result<(Nic, IpAddr), Obstacle> {
        let way = if is_link_local(to) {
            self.topology.holder_on(host, source).map(|nic| (nic, to))
        } else {
            let route = self.topology.machine(host).host.route_to(to);
            route.and_then(|route| {
                Some((Nic { host, index: route.interface? as u32 }, route.via.unwrap_or(to)))
            })
        };
        way.ok_or(Obstacle::NoRoute { host, to })
    }

    /// Who answers for `next_hop` on the segment of `from`. A host answers ARP on any interface for
    /// any of its IPv4 addresses; neighbour discovery is answered only by the interface itself.
    fn neighbour(
        &self,
        from: Nic,
        next_hop: IpAddr,
        asker: Option<IpAddr>,
    ) -> Result<Nic, Silence> {
        self.check_link(from)?;
        let segment = self.topology.segment(from).ok_or(Silence::Unplugged(from))?;
        let mut silence = None;
        for &host in self.topology.holders(next_hop).iter().filter(|&&host| host != from.host) {
            let owner = self.topology.holder_on(host, next_hop);
            let others = if next_hop.is_ipv4() {
                self.topology.machine(host).sockets.len() as u32
            } else {
                0
            };
            for nic in owner.into_iter().chain((0..others).map(|index| Nic { host, index })) {
                if self.topology.segment(nic) == Some(segment) {
                    match self
                        .check_link(nic)
                        .and_then(|()| asker.map_or(Ok(()), |asker| self.check_source(nic, asker)))
                    {
                        Ok(()) => return Ok(nic),
                        Err(why) => silence = silence.or(Some(why)),
                    }
                }
            }
            silence = silence.or(owner
                .map(|owner| self.check_link(owner).err().unwrap_or(Silence::Elsewhere(owner))));
        }
        Err(silence.unwrap_or(Silence::Nobody))
    }

    fn check_link(&self, nic: Nic) -> Result<(), Silence> {
        let interface = self.topology.interface(nic);
        let cut = self
            .conditions()
            .any(|condition| matches!(condition, Condition::LinkDown(on) if on.contains(nic)));
        if !interface.up || cut {
            Err(Silence::Down(nic))
        } else if !interface.carrier {
            Err(Silence::NoCarrier(nic))
        } else {
            Ok(())
        }
    }

    /// IPv4's check of the source of whatever comes in, ARP requests included.
    fn check_source(&self, nic: Nic, source: IpAddr) -> Result<(), Silence> {
        let host = &self.topology.machine(nic.host).host;
        let way_back = || host.route_to(source).and_then(|route| route.interface);
        match self.topology.rp_filter {
            _ if source.is_ipv6() => Ok(()),
            _ if host.holder_of(source).is_some() => Err(Silence::Martian(nic.host, source)),
            1 if way_back() != Some(nic.index()) => Err(Silence::ReversePath(nic, source)),
            2 if way_back().is_none() => Err(Silence::ReversePath(nic, source)),
            _ => Ok(()),
        }
    }

    fn check_firewall(&self, nic: Nic, kind: PacketKind) -> Result<(), Obstacle> {
        let mut rules = self.conditions().filter(|_| kind == PacketKind::Opening);
        let rule = rules.find_map(|condition| match condition {
            Condition::Firewall(on, action) if on.contains(nic) => Some(*action),
            _ => None,
        });
        rule.map_or(Ok(()), |action| {
            Err(Obstacle::Firewall { nic, rejects: action == FirewallAction::Reject })
        })
    }

    fn translation(&self, nic: Nic, to: IpAddr) -> Option<IpAddr> {
        self.conditions().find_map(|condition| match condition {
            Condition::Nat(on, source) if on.contains(nic) && source.is_ipv4() == to.is_ipv4() => {
                Some(*source)
            }
            _ => None,
        })
    }

    /// A partition parts a packet's two ends, and also any two hosts that it passes between.
    pub(crate) fn check_partitions(&self, origin: HostId, trail: &Trail) -> Result<(), Obstacle> {
        for condition in self.conditions() {
            let Condition::Partition { groups, one_way } = condition else { continue };
            let side = |host| groups.iter().position(|group| group.binary_search(&host).is_ok());
            let steps = trail.hops.iter().map(|hop| (hop.from.host, hop.to.host));
            for (from, to) in steps.chain([(origin, trail.host)]) {
                if side(from).zip(side(to)).is_some_and(|(a, b)| a < b || (a > b && !one_way)) {
                    return Err(Obstacle::Partition { from, to });
                }
            }
        }
        Ok(())
    }
}

/// What a packet is to stateful filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PacketKind {
    /// It opens a connection, so it meets firewalls and NAT.
    Opening,
    /// It follows one that did, and meets only NAT.
    Following,
    /// It goes the other way, and meets neither.
    Reply,
}
