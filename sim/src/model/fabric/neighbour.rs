//! One segment: who answers for an address on it, and what an interface takes from it.

use std::net::IpAddr;

use wireup_protocol::host::{Query, Routed};

use super::obstacle::Silence;
use super::{Fabric, Nic};
use crate::model::faults::Condition;

impl Fabric<'_> {
    /// Who answers for `next_hop` on the segment of `from`. A host answers ARP on any interface for
    /// any of its IPv4 addresses; neighbour discovery is answered only by the interface itself.
    pub(super) fn neighbour(
        &self,
        from: Nic,
        next_hop: IpAddr,
        asker: Option<IpAddr>,
    ) -> Result<Nic, Silence> {
        self.check_link(from)?;
        let segment = self.topology.segment(from).ok_or(Silence::Unplugged(from))?;
        let asker = asker.filter(|_| next_hop.is_ipv4());
        let mut silence = None;
        for &host in self.topology.holders(next_hop).iter().filter(|&&host| host != from.host) {
            let owner = self.topology.holder_on(host, next_hop);
            let interfaces = (0..).zip(&self.topology.machine(host).host.interfaces);
            // A link-local address may be on several interfaces.
            let others = interfaces.filter(|(_, it)| next_hop.is_ipv4() || it.holds(next_hop));
            for nic in owner.into_iter().chain(others.map(|(index, _)| Nic { host, index })) {
                if self.topology.segment(nic) == Some(segment) {
                    let takes = |asker| self.check_source(nic, asker, next_hop);
                    match self.check_link(nic).and_then(|()| asker.map_or(Ok(()), takes)) {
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

    pub(super) fn check_link(&self, nic: Nic) -> Result<(), Silence> {
        let interface = self.topology.interface(nic);
        let fault = self.conditions.iter().find_map(|&(fault, condition)| {
            matches!(condition, Condition::LinkDown(on) if on.contains(nic)).then_some(fault)
        });
        if !interface.up || fault.is_some() {
            Err(Silence::Down { nic, fault })
        } else if !interface.carrier {
            Err(Silence::NoCarrier(nic))
        } else {
            Ok(())
        }
    }

    /// IPv4's check of the source of whatever comes in, ARP requests included. It asks for the
    /// route of an answer, so rules on the source address count.
    pub(super) fn check_source(&self, nic: Nic, source: IpAddr, to: IpAddr) -> Result<(), Silence> {
        let host = &self.topology.machine(nic.host).host;
        if source.is_ipv6() {
            return Ok(());
        } else if host.holder_of(source).is_some() {
            return Err(Silence::Martian(nic.host, source));
        }
        let rp_filter =
            self.topology.interface(nic).rp_filter.unwrap_or(self.topology.network.rp_filter);
        if rp_filter == 0 {
            return Ok(());
        }
        match host.route(&Query::to(source).from(to)) {
            Ok(Routed::Out { route, .. })
                if rp_filter == 2 || route.next_hops().any(|hop| hop.interface == nic.index()) =>
            {
                Ok(())
            }
            _ => Err(Silence::ReversePath(nic, source)),
        }
    }
}
