//! What a rank can learn about its own host: interfaces, addresses and routes.

use std::net::IpAddr;

pub use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// A host as its own processes see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// The host name.
    pub name: String,
    /// In the kernel's order.
    pub interfaces: Vec<Interface>,
    /// The main routing table, on-link routes included. The first listed wins a tie.
    pub routes: Vec<Route>,
    /// The processor's byte order.
    pub big_endian: bool,
    /// The version of the protocol's software that is installed. The usual one is 1.
    pub version: u16,
    /// The partition key of its RDMA ports.
    pub partition_key: u16,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// In the order of `ip addr`.
    pub addresses: Vec<Address>,
    /// The largest IP packet, in bytes.
    pub mtu: u32,
    /// Whether it is administratively up.
    pub up: bool,
    /// Whether a cable is live.
    pub carrier: bool,
    /// In Mb/s.
    pub speed: u32,
    /// Whether it is a member of a bond.
    pub bond_member: bool,
    /// The RDMA device behind it.
    pub rdma: Option<Rdma>,
}

/// An RDMA device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rdma {
    /// Its fabric.
    pub kind: RdmaKind,
    /// Its name, such as `mlx5_0`.
    pub device: String,
}

/// A kind of RDMA fabric. Devices of different kinds cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RdmaKind {
    /// InfiniBand.
    Infiniband,
    /// InfiniBand's transport over Ethernet.
    Roce,
    /// RDMA over TCP. It has no datagrams, and no retry for a send that finds no receive.
    Iwarp,
}

impl Rdma {
    /// A device of a kind and a name.
    pub fn new(kind: RdmaKind, device: impl Into<String>) -> Self {
        Self { kind, device: device.into() }
    }
}

/// An address of an interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// The address and its prefix length.
    pub net: IpNet,
    /// Its own name, such as `eth0:1`, if it has one.
    pub label: Option<String>,
}

/// An entry of the routing table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The destinations that it covers.
    pub to: IpNet,
    /// The gateway, unless they are on the link.
    pub via: Option<IpAddr>,
    /// The outgoing interface, as an index into [`Host::interfaces`]; none for a route that
    /// refuses traffic.
    pub interface: Option<usize>,
    /// The preferred source address.
    pub source: Option<IpAddr>,
    /// The lowest wins among routes of one prefix length.
    pub metric: u32,
}

impl Host {
    /// A little-endian host with the routes that its addresses imply.
    pub fn new(name: impl Into<String>, interfaces: Vec<Interface>) -> Self {
        let mut routes = Vec::new();
        for (index, interface) in interfaces.iter().enumerate() {
            for net in interface.addresses.iter().map(|address| address.net) {
                if interface.up
                    && !net.addr().is_loopback()
                    && net.prefix_len() < net.max_prefix_len()
                {
                    let source = net.addr().is_ipv4().then_some(net.addr());
                    routes.push(Route { source, ..Route::new(net.trunc(), None, Some(index)) });
                }
            }
        }
        Self {
            name: name.into(),
            interfaces,
            routes,
            big_endian: false,
            version: 1,
            partition_key: 0xffff,
        }
    }

    /// The index of the interface that holds `ip`. Traffic to such an address never leaves the host.
    #[inline]
    pub fn holder_of(&self, ip: IpAddr) -> Option<usize> {
        self.interfaces.iter().position(|interface| interface.holds(ip))
    }

    /// The route that Linux takes to an address that is not local.
    #[inline]
    pub fn route_to(&self, ip: IpAddr) -> Option<&Route> {
        let usable = |route: &&Route| {
            route.interface.is_none_or(|index| self.interfaces.get(index).is_some_and(|i| i.up))
        };
        self.routes
            .iter()
            .filter(|route| covers(&route.to, ip))
            .filter(usable)
            .min_by_key(|route| (std::cmp::Reverse(route.to.prefix_len()), route.metric))
            .filter(|route| route.interface.is_some())
    }

    /// The source address that Linux gives an unbound socket that dials `ip`.
    pub fn source_for(&self, ip: IpAddr) -> Option<IpAddr> {
        if self.holder_of(ip).is_some() {
            return Some(ip);
        }
        let route = self.route_to(ip)?;
        let usable = |net: &IpNet| {
            let own = net.addr();
            own.is_ipv4() == ip.is_ipv4() && !own.is_loopback() && !is_link_local(own)
        };
        let outgoing =
            || self.interfaces[route.interface.unwrap_or_default()].nets().filter(usable);
        let on_subnet = || outgoing().find(|net| net.contains(&route.via.unwrap_or(ip)));
        let anywhere = || self.interfaces.iter().flat_map(Interface::nets).find(usable);
        let chosen = || on_subnet().or_else(|| outgoing().next()).or_else(anywhere);
        route.source.or_else(|| chosen().map(|net| net.addr()))
    }
}

impl Interface {
    /// The speed assumed of an interface that reports one, in Mb/s.
    pub const DEFAULT_SPEED: u32 = 10_000;
    /// The speed assumed of one that reports none, as Open MPI assumes it.
    pub const UNKNOWN_SPEED: u32 = 100;

    /// An Ethernet interface that is up.
    pub fn new(name: impl Into<String>, addresses: impl IntoIterator<Item = IpNet>) -> Self {
        Self {
            name: name.into(),
            addresses: addresses.into_iter().map(|net| Address::new(net, None)).collect(),
            mtu: 1500,
            up: true,
            carrier: true,
            speed: Self::DEFAULT_SPEED,
            bond_member: false,
            rdma: None,
        }
    }

    /// `lo`, as Linux sets it up.
    pub fn loopback() -> Self {
        let nets = ["127.0.0.1/8", "::1/128"].map(|net| net.parse().expect("a valid prefix"));
        Self { mtu: 65536, speed: Self::UNKNOWN_SPEED, ..Self::new("lo", nets) }
    }

    /// Its addresses without their labels.
    pub fn nets(&self) -> impl Iterator<Item = IpNet> + '_ {
        self.addresses.iter().map(|address| address.net)
    }

    /// Whether it is a loopback interface.
    pub fn is_loopback(&self) -> bool {
        self.nets().any(|net| net.addr().is_loopback())
    }

    /// Whether `ip` is one of its addresses. Loopback holds its whole prefix.
    #[inline]
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|Address { net, .. }| match (net, ip) {
            (IpNet::V4(own), IpAddr::V4(v4)) => {
                own.addr() == v4 || (own.addr().is_loopback() && covers(net, ip))
            }
            (IpNet::V6(own), IpAddr::V6(v6)) => {
                own.addr() == v6 || (own.addr().is_loopback() && covers(net, ip))
            }
            _ => false,
        })
    }
}

impl Address {
    /// An address, with or without a label.
    pub fn new(net: IpNet, label: Option<String>) -> Self {
        Self { net, label }
    }
}

impl Route {
    /// A route of metric 0 with no preferred source.
    pub fn new(to: IpNet, via: Option<IpAddr>, interface: Option<usize>) -> Self {
        Self { to, via, interface, source: None, metric: 0 }
    }
}

/// `IpNet::contains`, without working out the ends of the range. The simulator asks this a dozen times for each dial.
#[inline]
fn covers(net: &IpNet, ip: IpAddr) -> bool {
    let common_bits = match (net, ip) {
        (IpNet::V4(net), IpAddr::V4(ip)) => (net.addr().to_bits() ^ ip.to_bits()).leading_zeros(),
        (IpNet::V6(net), IpAddr::V6(ip)) => (net.addr().to_bits() ^ ip.to_bits()).leading_zeros(),
        _ => return false,
    };
    common_bits >= net.prefix_len().into()
}

/// Whether `ip` is in fe80::/10, and so means nothing without an interface.
#[inline]
pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{host, ip};

    #[test]
    fn the_longest_prefix_wins_and_then_the_first_listed() {
        let host = host(&["10.1.0.1/16", "10.1.2.1/24", "10.1.2.9/24"]);
        let leaves_by = |to| {
            host.route_to(ip(to)).map(|route| &*host.interfaces[route.interface.unwrap()].name)
        };
        assert_eq!(leaves_by("10.1.2.5"), Some("eth1"));
        assert_eq!(leaves_by("10.1.3.5"), Some("eth0"));
        assert_eq!(leaves_by("10.2.0.1"), None);
    }

    #[test]
    fn the_source_is_on_the_gateways_subnet() {
        let mut host = host(&["10.1.0.1/24 10.3.0.1/24"]);
        host.routes.push(Route::new("0.0.0.0/0".parse().unwrap(), Some(ip("10.3.0.254")), Some(1)));
        assert_eq!(host.source_for(ip("192.0.2.1")), Some(ip("10.3.0.1")));
        assert_eq!(host.source_for(ip("10.1.0.7")), Some(ip("10.1.0.1")));
    }

    #[test]
    fn a_refusing_route_hides_a_wider_one() {
        let mut host = host(&["10.1.0.1/16"]);
        host.routes.push(Route::new("10.1.2.0/24".parse().unwrap(), None, None));
        assert!(host.route_to(ip("10.1.2.5")).is_none());
    }
}
