//! Why a packet did not arrive, and how to say so.

use std::net::IpAddr;

use super::{HostId, Nic, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    NoRoute {
        host: HostId,
        to: IpAddr,
    },
    /// Nothing answers ARP or neighbour discovery.
    Unanswered {
        nic: Nic,
        next_hop: IpAddr,
        why: Silence,
    },
    Dropped(Silence),
    Firewall {
        nic: Nic,
        rejects: bool,
    },
    NotForwarding {
        host: HostId,
    },
    Loop {
        host: HostId,
    },
    Partition {
        from: HostId,
        to: HostId,
    },
    TooLarge {
        nic: Nic,
        frame: u32,
        limit: u32,
    },
    NoDevice(Nic),
    OtherPartition {
        from: HostId,
        to: HostId,
    },
    /// The packet reaches another host that holds the same address.
    Diverted {
        host: HostId,
    },
}

/// Why an interface sends or takes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Silence {
    Down(Nic),
    NoCarrier(Nic),
    Unplugged(Nic),
    Elsewhere(Nic),
    Nobody,
    Martian(HostId, IpAddr),
    ReversePath(Nic, IpAddr),
}

impl Obstacle {
    pub(crate) fn describe(self, topology: &Topology) -> String {
        let name = |host| &topology.machine(host).host.name;
        match self {
            Self::NoRoute { host, to } => format!("{} has no route to {to}", name(host)),
            Self::Unanswered {
                nic,
                why: why @ (Silence::Down(own) | Silence::NoCarrier(own) | Silence::Unplugged(own)),
                ..
            } if own == nic => why.describe(topology),
            Self::Unanswered { nic, next_hop, why } => {
                let request = if next_hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
                format!(
                    "nothing answers {request} for {next_hop} on {}, because {}",
                    topology.name(nic),
                    why.describe(topology)
                )
            }
            Self::Dropped(why) => why.describe(topology),
            Self::Firewall { nic, rejects } => {
                format!(
                    "a firewall on {} {} new connections",
                    topology.name(nic),
                    if rejects { "rejects" } else { "drops" }
                )
            }
            Self::NotForwarding { host } => {
                format!("the gateway {} does not forward packets", name(host))
            }
            Self::Loop { host } => format!("the routes form a loop through {}", name(host)),
            Self::Partition { from, to } => {
                format!("a partition cuts {} off from {}", name(from), name(to))
            }
            Self::TooLarge { nic, frame, limit } => {
                format!(
                    "{} sends frames of {frame} bytes on a path that passes only {limit} (an MTU black hole)",
                    topology.name(nic)
                )
            }
            Self::NoDevice(nic) => format!(
                "the way leads through {}, which is not the RDMA device at either end",
                topology.name(nic)
            ),
            Self::OtherPartition { from, to } => {
                format!("{} and {} have different partition keys", name(from), name(to))
            }
            Self::Diverted { host } => {
                format!("the packets go to {}, which holds the address too", name(host))
            }
        }
    }
}

impl Silence {
    fn describe(self, topology: &Topology) -> String {
        match self {
            Self::Down(nic) => format!("{} is down", topology.name(nic)),
            Self::NoCarrier(nic) => format!("{} has no carrier", topology.name(nic)),
            Self::Unplugged(nic) => {
                format!("{} is not cabled to any other host", topology.name(nic))
            }
            Self::Elsewhere(nic) => {
                format!("{}, which holds it, is not on that segment", topology.name(nic))
            }
            Self::Nobody => "no other host holds that address".to_owned(),
            Self::Martian(host, source) => {
                format!(
                    "{} holds {source} too, and drops what claims to come from it",
                    topology.machine(host).host.name
                )
            }
            Self::ReversePath(nic, source) => {
                format!("rp_filter on {} drops what comes from {source}", topology.name(nic))
            }
        }
    }
}
