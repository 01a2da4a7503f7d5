//! The entries of a host's routing tables, and the rules that choose a table.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Interface, IpNet};

/// An entry of a routing table. It refers to an interface by an index into
/// [`Host::interfaces`](super::Host::interfaces), or in a capture by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route<I = usize> {
    /// The destinations that it covers.
    pub to: IpNet,
    /// The gateway, unless they are on the link. An IPv4 route may have an IPv6 gateway.
    pub via: Option<IpAddr>,
    /// The outgoing interface. A unicast route without one is unreachable.
    pub interface: Option<I>,
    /// The preferred source address.
    pub source: Option<IpAddr>,
    /// The lowest wins among routes of one prefix length.
    pub metric: u32,
    /// What it does with a packet.
    #[serde(default)]
    pub kind: RouteKind,
    /// The table that holds it.
    #[serde(default)]
    pub table: Table,
    /// The next hops of a multipath route, after the one that `via` and `interface` name.
    #[serde(default = "Vec::new")]
    pub other_hops: Vec<NextHop<I>>,
    /// The sources that an IPv6 route is limited to.
    #[serde(default)]
    pub from: Option<IpNet>,
    /// A limit on packets that is below the interface's MTU.
    #[serde(default)]
    pub mtu: Option<u32>,
}

impl<I> Route<I> {
    /// A route of the main table, with metric 0 and no preferred source. Without an interface it
    /// is [`RouteKind::Unreachable`].
    pub fn new(to: IpNet, via: Option<IpAddr>, interface: Option<I>) -> Self {
        let kind = if interface.is_some() { RouteKind::Unicast } else { RouteKind::Unreachable };
        Self {
            to,
            via,
            interface,
            source: None,
            metric: 0,
            kind,
            table: Table::MAIN,
            other_hops: Vec::new(),
            from: None,
            mtu: None,
        }
    }

    /// Replaces all its next hops.
    pub fn set_next_hops(&mut self, hops: impl IntoIterator<Item = NextHop<I>>) {
        let mut hops = hops.into_iter();
        let first = hops.next();
        self.via = first.as_ref().and_then(|hop| hop.via);
        self.interface = first.map(|hop| hop.interface);
        self.other_hops = hops.collect();
    }

    /// The same route with its interfaces referred to in another way.
    pub fn try_map_interfaces<J, E>(self, map: impl Fn(I) -> Result<J, E>) -> Result<Route<J>, E> {
        let Self { to, via, interface, source, metric, kind, table, other_hops, from, mtu } = self;
        let interface = interface.map(&map).transpose()?;
        let hop = |hop: NextHop<I>| Ok(NextHop::new(hop.via, map(hop.interface)?));
        let other_hops = other_hops.into_iter().map(hop).collect::<Result<_, E>>()?;
        Ok(Route { to, via, interface, source, metric, kind, table, other_hops, from, mtu })
    }
}

impl Route {
    /// The on-link routes that Linux adds for the addresses of some interfaces.
    pub fn implied_by(interfaces: &[Interface]) -> Vec<Self> {
        let mut routes = Vec::new();
        for (index, interface) in interfaces.iter().enumerate().filter(|(_, it)| it.up) {
            for net in interface.nets() {
                if !net.addr().is_loopback() && net.prefix_len() < net.max_prefix_len() {
                    let source = net.addr().is_ipv4().then_some(net.addr());
                    routes.push(Self { source, ..Self::new(net.trunc(), None, Some(index)) });
                }
            }
        }
        // A job may have a million hosts.
        routes.shrink_to_fit();
        routes
    }

    /// The same route of a host with these interfaces, as a capture holds it.
    pub fn with_names(self, interfaces: &[Interface]) -> Route<String> {
        let Ok(named) =
            self.try_map_interfaces(|at| Ok::<_, Infallible>(interfaces[at].name.clone()));
        named
    }

    /// All its next hops.
    pub fn next_hops(&self) -> impl Iterator<Item = NextHop> + Clone + '_ {
        let first = self.interface.map(|interface| NextHop::new(self.via, interface));
        first.into_iter().chain(self.other_hops.iter().copied())
    }
}

/// Where a route sends a packet next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NextHop<I = usize> {
    /// The gateway, unless the destination is on the link.
    pub via: Option<IpAddr>,
    /// The outgoing interface.
    pub interface: I,
}

impl<I> NextHop<I> {
    /// A next hop on an interface.
    pub fn new(via: Option<IpAddr>, interface: I) -> Self {
        Self { via, interface }
    }
}

/// A route's type, as ip-route(8) names them.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum RouteKind {
    /// Sends to a next hop.
    #[default]
    Unicast,
    /// Delivers to the host itself.
    Local,
    /// Refuses with `EHOSTUNREACH`.
    Unreachable,
    /// Refuses with `EINVAL`. A router drops the packet silently.
    Blackhole,
    /// Refuses with `EACCES`.
    Prohibit,
    /// Ends the lookup in this table, so that the next rule is tried.
    Throw,
}

impl fmt::Display for RouteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The number of a routing table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Table(pub u32);

impl Table {
    /// Looked at last, and for IPv4 only.
    pub const DEFAULT: Self = Self(253);
    /// Holds every route that names no table.
    pub const MAIN: Self = Self(254);
    /// Looked at first.
    pub const LOCAL: Self = Self(255);
}

impl Default for Table {
    fn default() -> Self {
        Self::MAIN
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DEFAULT => f.write_str("default"),
            Self::MAIN => f.write_str("main"),
            Self::LOCAL => f.write_str("local"),
            Self(number) => number.fmt(f),
        }
    }
}

/// A line of `ip rule`. It applies to a packet that fits all its selectors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rule {
    /// The lowest is tried first.
    pub priority: u32,
    /// Each address family has rules of its own.
    pub ipv6: bool,
    /// Whether it applies to the packets that do not fit.
    pub not: bool,
    /// The source address.
    pub from: Option<IpNet>,
    /// The destination address.
    pub to: Option<IpNet>,
    /// The interface that the packet came in by, which is `lo` for the host's own.
    pub iif: Option<String>,
    /// The IP protocol's number.
    pub protocol: Option<u8>,
    /// The source port.
    pub source_ports: Option<RangeInclusive<u16>>,
    /// The destination port.
    pub destination_ports: Option<RangeInclusive<u16>>,
    /// Whether it asks for what an ordinary socket's packets lack: a mark, a type of service, a
    /// tunnel's id, or a socket bound to a device or a VRF.
    pub tagged_only: bool,
    /// What it does.
    pub action: RuleAction,
}

impl Rule {
    /// A rule that applies to all packets of a family.
    pub fn new(priority: u32, ipv6: bool, action: RuleAction) -> Self {
        Self { priority, ipv6, action, ..Self::default() }
    }

    /// The rules that Linux starts with.
    pub fn defaults(ipv6: bool) -> impl Iterator<Item = Self> {
        let tables = [(0, Table::LOCAL), (32766, Table::MAIN), (32767, Table::DEFAULT)];
        let rule = move |(priority, table)| Self::new(priority, ipv6, RuleAction::lookup(table));
        tables.into_iter().take(if ipv6 { 2 } else { 3 }).map(rule)
    }
}

/// What a [`Rule`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RuleAction {
    /// Takes a table's route, if it has one.
    Lookup {
        /// The table.
        table: Table,
        /// Ignores the route found if its prefix is this long or shorter.
        suppress_prefix_length: Option<u8>,
    },
    /// Goes on at the rule of this priority.
    Goto(u32),
    /// Nothing.
    #[default]
    Nop,
    /// Refuses with `ENETUNREACH`.
    Unreachable,
    /// Refuses with `EINVAL`.
    Blackhole,
    /// Refuses with `EACCES`.
    Prohibit,
}

impl RuleAction {
    /// A plain lookup.
    pub fn lookup(table: Table) -> Self {
        Self::Lookup { table, suppress_prefix_length: None }
    }
}
