//! An obstacle as a [`Cause`], with its hosts and interfaces by name.

use wireup_protocol::job::{Cause, CauseKind};

use super::obstacle::Silence;
use super::{HostId, Nic, Obstacle, Topology};

impl Topology {
    pub(crate) fn on_hosts(&self, cause: Cause, hosts: &[HostId]) -> Cause {
        hosts.iter().fold(cause, |cause, &host| cause.with_host(&self.machine(host).host.name))
    }

    pub(crate) fn on_nic(&self, cause: Cause, nic: Nic) -> Cause {
        cause.with_interface(&self.machine(nic.host).host.name, &self.interface(nic).name)
    }
}

impl Obstacle {
    pub(crate) fn cause(self, topology: &Topology) -> Cause {
        let cause = |kind| Cause::new(kind, self.describe(topology)).with_fault(self.fault());
        let on_hosts = |kind, hosts: &[HostId]| topology.on_hosts(cause(kind), hosts);
        let on_nic = |kind, nic| topology.on_nic(cause(kind), nic);
        match self {
            Self::NoRoute { host, to, .. } => {
                on_hosts(CauseKind::NoRoute, &[host]).with_addresses([to])
            }
            Self::Unanswered { nic, next_hop, why } => on_nic(CauseKind::NoNeighbour, nic)
                .with_addresses([next_hop])
                .because(why.cause(topology)),
            Self::Dropped(why) => why.cause(topology),
            Self::Firewall { nic, rejection: None, .. } => on_nic(CauseKind::FirewallDrop, nic),
            Self::Firewall { nic, .. } => on_nic(CauseKind::FirewallReject, nic),
            Self::NotForwarding { host } => on_hosts(CauseKind::NotForwarding, &[host]),
            Self::Loop { host } => on_hosts(CauseKind::RoutingLoop, &[host]),
            Self::Partition { from, to, .. } => on_hosts(CauseKind::Partition, &[from, to]),
            Self::TooLarge { nic, .. } => on_nic(CauseKind::MtuBlackHole, nic),
            Self::NoDevice(nic) => on_nic(CauseKind::NoDevice, nic),
            Self::OtherPartition { from, to } | Self::NoFullMember { from, to } => {
                on_hosts(CauseKind::PartitionKey, &[from, to])
            }
            Self::Diverted { host } => on_hosts(CauseKind::Diverted, &[host]),
        }
    }
}

impl Silence {
    fn cause(self, topology: &Topology) -> Cause {
        let cause = |kind| Cause::new(kind, self.describe(topology));
        let on_nic = |kind, nic| topology.on_nic(cause(kind), nic);
        match self {
            Self::Down { nic, fault } => on_nic(CauseKind::LinkDown, nic).with_fault(fault),
            Self::NoCarrier(nic) => on_nic(CauseKind::NoCarrier, nic),
            Self::Unplugged(nic) => on_nic(CauseKind::Unplugged, nic),
            Self::Elsewhere(nic) => on_nic(CauseKind::OtherSegment, nic),
            Self::Nobody => cause(CauseKind::NoHolder),
            Self::Martian(host, source) => {
                topology.on_hosts(cause(CauseKind::Martian), &[host]).with_addresses([source])
            }
            Self::ReversePath(nic, source) => {
                on_nic(CauseKind::ReversePath, nic).with_addresses([source])
            }
        }
    }
}
