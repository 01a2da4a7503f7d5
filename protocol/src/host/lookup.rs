//! Which route Linux takes: the rules choose a table, and the table the longest prefix.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::{
    Host, Interface, IpNet, NextHop, Route, RouteKind, Rule, RuleAction, Table, covers,
    is_link_local,
};
use crate::NetError;

/// What a route is looked up for, as with `ip route get`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// The destination.
    pub to: IpAddr,
    /// The source, unless it is still to be chosen.
    pub from: Option<IpAddr>,
    /// The interface by which a packet to forward came in.
    pub arrived_on: Option<usize>,
    /// The IP protocol's number, or 0.
    pub protocol: u8,
    /// The source port, or 0.
    pub source_port: u16,
    /// The destination port, or 0.
    pub destination_port: u16,
}

impl Query {
    /// For a packet of the host's own, from a socket that is not bound.
    pub fn to(to: IpAddr) -> Self {
        Self { to, from: None, arrived_on: None, protocol: 0, source_port: 0, destination_port: 0 }
    }

    /// The same from a source address.
    pub fn from(self, from: IpAddr) -> Self {
        Self { from: Some(from), ..self }
    }
}

/// Where a host sends a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routed<'a> {
    /// To itself.
    Local,
    /// Out of an interface.
    Out {
        /// The route that won.
        route: &'a Route,
        /// The next hop of that route that this flow takes.
        hop: NextHop,
    },
}

impl Routed<'_> {
    /// The next hop, unless the packet stays on the host.
    pub fn hop(self) -> Option<NextHop> {
        match self {
            Self::Local => None,
            Self::Out { hop, .. } => Some(hop),
        }
    }
}

/// Why a host sends a packet nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Refusal {
    /// No route covers the destination.
    NoRoute,
    /// A route of this kind, for these destinations.
    Route(RouteKind, IpNet),
    /// A rule of this priority, which refuses as the kind of route of the same name.
    Rule(RouteKind, u32),
}

impl From<Refusal> for NetError {
    fn from(refusal: Refusal) -> Self {
        use Refusal::{Route, Rule};
        match refusal {
            Route(RouteKind::Unreachable, _) => Self::HostUnreachable,
            Route(RouteKind::Blackhole, _) | Rule(RouteKind::Blackhole, _) => Self::InvalidArgument,
            Route(RouteKind::Prohibit, _) | Rule(RouteKind::Prohibit, _) => Self::PermissionDenied,
            _ => Self::NoRoute,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoute => f.write_str("the lack of a route"),
            Self::Route(kind, to) => write!(f, "the route `{kind} {to}`"),
            Self::Rule(kind, priority) => write!(f, "the `{kind}` rule of priority {priority}"),
        }
    }
}

type Lookup<'a> = Result<Routed<'a>, Refusal>;

impl Host {
    /// Where Linux sends a packet. An address that the host holds is local, whatever the rules say.
    #[inline]
    pub fn route(&self, query: &Query) -> Result<Routed<'_>, Refusal> {
        if self.holder_of(query.to).is_some() {
            return Ok(Routed::Local);
        }
        let ipv6 = query.to.is_ipv6();
        let mut failure = Refusal::NoRoute;
        let found = if self.rules.iter().any(|rule| rule.ipv6 == ipv6) {
            self.follow_rules(query, &mut failure)
        } else {
            let tables = &[Table::LOCAL, Table::MAIN, Table::DEFAULT][..if ipv6 { 2 } else { 3 }];
            tables.iter().find_map(|&table| self.look_up(table, query, &mut failure))
        };
        found.unwrap_or(Err(failure))
    }

    /// Whether two packets that differ only in their source may be sent different ways.
    pub(crate) fn routes_by_source(&self) -> bool {
        self.rules.iter().any(|rule| rule.from.is_some())
            || self.routes.iter().any(|route| route.from.is_some() || !route.other_hops.is_empty())
    }

    /// The source address of a packet: the query's own, or else the one that Linux chooses.
    pub fn source(&self, query: &Query) -> Result<IpAddr, Refusal> {
        let routed = self.route(query)?;
        let (Routed::Out { route, hop }, None) = (routed, query.from) else {
            return Ok(query.from.unwrap_or(query.to));
        };
        let usable = |net: &IpNet| {
            let own = net.addr();
            own.is_ipv4() == query.to.is_ipv4() && !own.is_loopback() && !is_link_local(own)
        };
        let outgoing = || self.interfaces[hop.interface].nets().filter(usable);
        let on_subnet = || outgoing().find(|net| net.contains(&hop.via.unwrap_or(query.to)));
        let anywhere = || self.interfaces.iter().flat_map(Interface::nets).find(usable);
        let chosen = || on_subnet().or_else(|| outgoing().next()).or_else(anywhere);
        route.source.or_else(|| chosen().map(|net| net.addr())).ok_or(Refusal::NoRoute)
    }

    /// The source address that Linux gives an unbound socket that dials `ip`.
    pub fn source_for(&self, ip: IpAddr) -> Option<IpAddr> {
        self.source(&Query::to(ip)).ok()
    }

    fn follow_rules(&self, query: &Query, failure: &mut Refusal) -> Option<Lookup<'_>> {
        let rules = || self.rules.iter().filter(|rule| rule.ipv6 == query.to.is_ipv6());
        let mut skip_to = 0;
        for rule in rules() {
            if rule.priority < skip_to || self.fits(rule, query) == rule.not {
                continue;
            }
            let refuse = |kind| Some(Err(Refusal::Rule(kind, rule.priority)));
            match rule.action {
                RuleAction::Lookup { table, suppress_prefix_length } => {
                    let is_suppressed = |found: &Lookup| {
                        matches!((found, suppress_prefix_length), (Ok(Routed::Out { route, .. }), Some(length))
                            if route.to.prefix_len() <= length)
                    };
                    let found =
                        self.look_up(table, query, failure).filter(|found| !is_suppressed(found));
                    if found.is_some() {
                        return found;
                    }
                }
                // Linux passes over a jump to a rule that does not exist.
                RuleAction::Goto(target) if rules().any(|rule| rule.priority == target) => {
                    skip_to = target;
                }
                RuleAction::Goto(_) | RuleAction::Nop => {}
                RuleAction::Unreachable => return refuse(RouteKind::Unreachable),
                RuleAction::Blackhole => return refuse(RouteKind::Blackhole),
                RuleAction::Prohibit => return refuse(RouteKind::Prohibit),
            }
        }
        None
    }

    fn fits(&self, rule: &Rule, query: &Query) -> bool {
        let arrived_on = query.arrived_on.map_or("lo", |index| &self.interfaces[index].name);
        let has = |ports: &Option<RangeInclusive<u16>>, port| {
            ports.as_ref().is_none_or(|ports| ports.contains(&port))
        };
        !rule.tagged_only
            && has_source(rule.from, query)
            && rule.to.is_none_or(|net| covers(&net, query.to))
            && rule.iif.as_ref().is_none_or(|name| name == arrived_on)
            && rule.protocol.is_none_or(|protocol| protocol == query.protocol)
            && has(&rule.source_ports, query.source_port)
            && has(&rule.destination_ports, query.destination_port)
    }

    /// None if the table has no answer, and the next rule is to be tried. A `throw` route is
    /// left in `failure`, as what to blame if no later table answers.
    #[inline]
    fn look_up(&self, table: Table, query: &Query, failure: &mut Refusal) -> Option<Lookup<'_>> {
        let is_live = |hop: &NextHop| self.interfaces.get(hop.interface).is_some_and(|it| it.up);
        let applies = |route: &&Route| {
            route.table == table
                && covers(&route.to, query.to)
                && has_source(route.from, query)
                && (route.interface.is_none() || route.next_hops().any(|hop| is_live(&hop)))
        };
        let route = self.routes.iter().filter(applies).min_by_key(|route| {
            let from = route.from.map_or(0, |from| from.prefix_len());
            (Reverse((route.to.prefix_len(), from)), route.metric)
        })?;
        Some(match route.kind {
            RouteKind::Unicast => {
                let mut live = route.next_hops().filter(is_live);
                let hop = match route.other_hops.len() {
                    0 => live.next(),
                    _ => self.choose(live, query),
                };
                let hop = hop.ok_or(Refusal::Route(RouteKind::Unreachable, route.to));
                hop.map(|hop| Routed::Out { route, hop })
            }
            RouteKind::Local => Ok(Routed::Local),
            RouteKind::Throw => {
                *failure = Refusal::Route(route.kind, route.to);
                return None;
            }
            kind => Err(Refusal::Route(kind, route.to)),
        })
    }

    /// One of a multipath route's next hops.
    fn choose(
        &self,
        mut live: impl Iterator<Item = NextHop> + Clone,
        query: &Query,
    ) -> Option<NextHop> {
        let source = query.from.filter(|from| from.is_ipv4() && !self.multipath_ignores_source);
        let holds_source =
            |hop: &NextHop| source.is_some_and(|it| self.interfaces[hop.interface].holds(it));
        let nth = self.flow_hash(query) % live.clone().count().max(1);
        live.clone().find(holds_source).or_else(|| live.nth(nth))
    }

    /// Like Linux's default, it depends on the two addresses alone. The seed's low byte is added
    /// last, so that counting it up sends a flow by each next hop in turn.
    fn flow_hash(&self, query: &Query) -> usize {
        let low_bits = |ip: IpAddr| match ip {
            IpAddr::V4(ip) => ip.to_bits(),
            IpAddr::V6(ip) => ip.to_bits() as u32,
        };
        let both = low_bits(query.to) ^ query.from.map_or(0, low_bits).rotate_left(16);
        let [salt, turn] = self.multipath_seed.to_be_bytes();
        let mixed = (0..=salt).fold(both, |it, _| it.wrapping_mul(0x9e37_79b9).rotate_left(16));
        (mixed & 0xffff) as usize + usize::from(turn)
    }
}

/// A source that is still to be chosen fits no selector but `from all`.
#[inline]
fn has_source(selector: Option<IpNet>, query: &Query) -> bool {
    selector
        .is_none_or(|net| net.prefix_len() == 0 || query.from.is_some_and(|ip| covers(&net, ip)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{host, ip};

    fn route(to: &str, via: Option<&str>, interface: Option<usize>) -> Route {
        Route::new(to.parse().unwrap(), via.map(ip), interface)
    }

    fn leaves_by(host: &Host, query: Query) -> Result<&str, Refusal> {
        let hop = host.route(&query)?.hop();
        Ok(hop.map_or("lo", |hop| &host.interfaces[hop.interface].name))
    }

    fn to(address: &str) -> Query {
        Query::to(ip(address))
    }

    /// Two interfaces on one subnet, and a table that sends everything by the second.
    fn with_rules(rules: impl IntoIterator<Item = Rule>) -> Host {
        let mut host = host(&["10.1.0.1/24", "10.1.0.2/24"]);
        host.routes.push(Route { table: Table(7), ..route("0.0.0.0/0", None, Some(2)) });
        host.rules = Rule::defaults(false).chain(rules).collect();
        host.rules.sort_by_key(|rule| rule.priority);
        host
    }

    fn to_table_7(priority: u32) -> Rule {
        Rule::new(priority, false, RuleAction::lookup(Table(7)))
    }

    #[test]
    fn the_longest_prefix_wins_and_then_the_first_listed() {
        let host = host(&["10.1.0.1/16", "10.1.2.1/24", "10.1.2.9/24"]);
        assert_eq!(leaves_by(&host, to("10.1.2.5")), Ok("eth1"));
        assert_eq!(leaves_by(&host, to("10.1.3.5")), Ok("eth0"));
        assert_eq!(leaves_by(&host, to("10.1.2.9")), Ok("lo"));
        assert_eq!(leaves_by(&host, to("10.2.0.1")), Err(Refusal::NoRoute));
    }

    #[test]
    fn the_source_is_on_the_gateways_subnet() {
        let mut host = host(&["10.1.0.1/24 10.3.0.1/24"]);
        host.routes.push(route("0.0.0.0/0", Some("10.3.0.254"), Some(1)));
        assert_eq!(host.source_for(ip("192.0.2.1")), Some(ip("10.3.0.1")));
        assert_eq!(host.source_for(ip("10.1.0.7")), Some(ip("10.1.0.1")));
    }

    #[test]
    fn each_kind_of_route_hides_a_wider_one() {
        for (kind, expected) in [
            (RouteKind::Unreachable, Err(NetError::HostUnreachable)),
            (RouteKind::Blackhole, Err(NetError::InvalidArgument)),
            (RouteKind::Prohibit, Err(NetError::PermissionDenied)),
            (RouteKind::Throw, Err(NetError::NoRoute)),
            (RouteKind::Local, Ok("lo")),
        ] {
            let mut host = host(&["10.1.0.1/16"]);
            host.routes.push(Route { kind, ..route("10.1.2.0/24", None, None) });
            assert_eq!(leaves_by(&host, to("10.1.2.5")).map_err(NetError::from), expected);
        }
    }

    #[test]
    fn a_rule_on_the_source_applies_only_to_a_bound_socket() {
        let host = with_rules([Rule { from: Some(ip("10.1.0.2").into()), ..to_table_7(9) }]);
        assert_eq!(leaves_by(&host, to("10.1.0.9")), Ok("eth0"));
        assert_eq!(leaves_by(&host, to("10.1.0.9").from(ip("10.1.0.1"))), Ok("eth0"));
        assert_eq!(leaves_by(&host, to("10.1.0.9").from(ip("10.1.0.2"))), Ok("eth1"));
    }

    #[test]
    fn wireguards_rules_take_over_the_default_route_alone() {
        let main = RuleAction::Lookup { table: Table::MAIN, suppress_prefix_length: Some(0) };
        let unmarked = Rule { not: true, tagged_only: true, ..to_table_7(9) };
        let mut host = with_rules([Rule::new(8, false, main), unmarked]);
        host.routes.push(route("0.0.0.0/0", Some("10.1.0.254"), Some(1)));
        assert_eq!(leaves_by(&host, to("10.1.0.9")), Ok("eth0"));
        assert_eq!(leaves_by(&host, to("192.0.2.1")), Ok("eth1"));
    }

    #[test]
    fn throw_and_goto_pass_on_to_later_rules() {
        let mut host = with_rules([to_table_7(9)]);
        let throw = Route { kind: RouteKind::Throw, ..route("10.1.0.9/32", None, None) };
        host.routes.push(Route { table: Table(7), ..throw });
        assert_eq!(leaves_by(&host, to("10.1.0.8")), Ok("eth1"));
        assert_eq!(leaves_by(&host, to("10.1.0.9")), Ok("eth0"));
        for (target, expected) in [(32766, "eth0"), (100, "eth1")] {
            let host = with_rules([Rule::new(8, false, RuleAction::Goto(target)), to_table_7(9)]);
            assert_eq!(leaves_by(&host, to("10.1.0.8")), Ok(expected));
        }
    }

    #[test]
    fn the_seed_sends_a_flow_by_each_live_next_hop() {
        let mut host = host(&["10.1.0.1/24", "10.2.0.1/24", "10.3.0.1/24"]);
        let other_hops = vec![NextHop::new(None, 2), NextHop::new(None, 3)];
        host.routes.push(Route { other_hops, ..route("0.0.0.0/0", None, Some(1)) });
        host.interfaces[1].up = false;
        let mut taken = [0, 1].map(|seed| {
            host.multipath_seed = seed;
            leaves_by(&host, to("192.0.2.1")).unwrap().to_owned()
        });
        taken.sort();
        assert_eq!(taken, ["eth1", "eth2"]);
        for seed in 0..2 {
            host.multipath_seed = seed;
            assert_eq!(leaves_by(&host, to("192.0.2.1").from(ip("10.3.0.1"))), Ok("eth2"));
        }
    }
}
