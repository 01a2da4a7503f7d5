//! Why a packet did not arrive, and how to say so.

use std::net::IpAddr;

use wireup_protocol::host::Refusal;

use super::firewall::{Hook, Rejection, RuleId};
use super::{HostId, Nic, Topology};

/// A `fault` is a place in the scenario's list of faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Obstacle {
    NoRoute {
        host: HostId,
        to: IpAddr,
        why: Refusal,
    },
    /// Nothing answers ARP or neighbour discovery.
    Unanswered {
        nic: Nic,
        next_hop: IpAddr,
        why: Silence,
    },
    Dropped(Silence),
    Firewall {
        /// Where the packet came in, or where one of the host's own was to go out.
        nic: Nic,
        hook: Hook,
        by: Blocker,
        /// None for a drop.
        rejection: Option<Rejection>,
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
        fault: usize,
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
    /// Neither end's partition key makes it a full member of a valid partition.
    NoFullMember {
        from: HostId,
        to: HostId,
    },
    /// The packet reaches another host that holds the same address.
    Diverted {
        host: HostId,
    },
}

/// Whose firewall rule stops a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Blocker {
    Fault(usize),
    Rule(RuleId),
}

/// Why an interface sends or takes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Silence {
    Down { nic: Nic, fault: Option<usize> },
    NoCarrier(Nic),
    Unplugged(Nic),
    Elsewhere(Nic),
    Nobody,
    Martian(HostId, IpAddr),
    ReversePath(Nic, IpAddr),
}

impl Obstacle {
    /// Its description without the rule or the reason behind it.
    pub(crate) fn in_brief(self, topology: &Topology) -> String {
        match self {
            Self::Unanswered { nic, next_hop, .. } => {
                format!("nothing answers for {next_hop} on {}", topology.name(nic))
            }
            Self::Firewall { nic, rejection, .. } => {
                let verb = if rejection.is_some() { "rejects" } else { "drops" };
                format!("a firewall {verb} it on {}", topology.name(nic))
            }
            _ => self.describe(topology),
        }
    }

    pub(crate) fn describe(self, topology: &Topology) -> String {
        let name = |host| &topology.machine(host).host.name;
        match self {
            Self::NoRoute { host, to, why: Refusal::NoRoute } => {
                format!("{} has no route to {to}", name(host))
            }
            Self::NoRoute { host, to, why } => format!("{why} on {} refuses {to}", name(host)),
            Self::Unanswered {
                nic,
                why:
                    why @ (Silence::Down { nic: own, .. }
                    | Silence::NoCarrier(own)
                    | Silence::Unplugged(own)),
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
            Self::Firewall { nic, hook, by, rejection } => {
                let verb = if rejection.is_some() { "rejects" } else { "drops" };
                let Blocker::Rule(rule) = by else {
                    return format!("a firewall on {} {verb} new connections", topology.name(nic));
                };
                let what = match hook {
                    Hook::Prerouting | Hook::Input => "comes in on",
                    Hook::Forward => "is to be forwarded from",
                    Hook::Output | Hook::Postrouting => "goes out on",
                };
                format!(
                    "the firewall {verb} what {what} {}, by {}",
                    topology.name(nic),
                    topology.machine(nic.host).firewall.describe(rule)
                )
            }
            Self::NotForwarding { host } => {
                format!("the gateway {} does not forward packets", name(host))
            }
            Self::Loop { host } => format!("the routes form a loop through {}", name(host)),
            Self::Partition { from, to, .. } => {
                format!("a partition cuts {} off from {}", name(from), name(to))
            }
            Self::TooLarge { nic, frame, limit } => {
                format!(
                    "{} sends frames of {frame} bytes on a path that passes only {limit} (an MTU black hole)",
                    topology.name(nic)
                )
            }
            Self::NoDevice(nic) => format!(
                "the path leads through {}, which is not the RDMA device at either end",
                topology.name(nic)
            ),
            Self::OtherPartition { from, to } => {
                format!("{} and {} have different partition keys", name(from), name(to))
            }
            Self::NoFullMember { from, to } => {
                format!("neither {} nor {} is a full member of a partition", name(from), name(to))
            }
            Self::Diverted { host } => {
                format!("the packets go to {}, which holds the address too", name(host))
            }
        }
    }
}

impl Silence {
    pub(super) fn describe(self, topology: &Topology) -> String {
        match self {
            Self::Down { nic, .. } => format!("{} is down", topology.name(nic)),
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
