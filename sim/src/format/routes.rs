//! A host's `routes` and `rules`, as they are written and as the model holds them.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wireup_protocol::host::{Host, IpNet, NextHop, Route, RouteKind, Rule, RuleAction, Table};
use wireup_protocol::text::suggest;

use super::any_case;
use super::error::{Result, ScenarioError, Under, fail};
use super::firewall::Ports;
use super::hosts::counted_up;
use super::schema::Named;
use super::spec::{HostSpec, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteSpec {
    /// `default`, a subnet or an address.
    pub(crate) to: String,
    /// The gateway, if any.
    pub(crate) via: Option<IpAddr>,
    /// The interface. It can be left out if `via` is on one of the host's subnets.
    pub(crate) dev: Option<String>,
    /// Further next hops. An IPv4 flow takes the one whose interface has its source, and any other
    /// goes by a hash of its addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) also: Vec<NextHopSpec>,
    /// The source for dials that are not bound to one.
    pub(crate) src: Option<IpAddr>,
    /// The lowest wins among routes of one prefix length; 0 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) metric: u32,
    /// Short for `kind = "unreachable"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unreachable: bool,
    /// `unicast` by default.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<RouteKind>>")]
    pub(crate) kind: Option<RouteKind>,
    /// 254, the main table, by default.
    pub(crate) table: Option<u32>,
    /// The sources that an IPv6 route is limited to.
    #[schemars(with = "Option<String>")]
    pub(crate) from: Option<IpNet>,
    /// An MTU below the interface's.
    pub(crate) mtu: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NextHopSpec {
    /// The gateway, if any.
    pub(crate) via: Option<IpAddr>,
    /// The interface.
    pub(crate) dev: Option<String>,
}

/// A line of `ip rule`. It has one of `table`, `goto` and `action`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleSpec {
    /// By default, rules are tried in the order written, before the main table.
    pub(crate) priority: Option<u32>,
    /// Needed only if neither `from` nor `to` shows the family.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ipv6: bool,
    /// Inverts the rule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) not: bool,
    /// An address or a subnet. With `count`, the host's own address is counted up.
    pub(crate) from: Option<String>,
    /// An address or a subnet.
    pub(crate) to: Option<String>,
    /// The incoming interface, which is `lo` for the host's own packets.
    pub(crate) iif: Option<String>,
    /// The IP protocol's number.
    pub(crate) ipproto: Option<u8>,
    /// A source port or a range.
    pub(crate) sport: Option<Ports>,
    /// A destination port or a range.
    pub(crate) dport: Option<Ports>,
    /// It asks for a mark, a type of service or a bound device, which no packet of a job has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) marked: bool,
    /// The table to look in.
    pub(crate) table: Option<u32>,
    /// The longest prefix to ignore in that table.
    pub(crate) suppress_prefixlength: Option<u8>,
    /// The priority at which to go on.
    pub(crate) goto: Option<u32>,
    /// What is done in place of a look-up.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<RuleActionName>>")]
    pub(crate) action: Option<RuleActionName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum RuleActionName {
    Nop,
    Unreachable,
    Blackhole,
    Prohibit,
}

/// Gives the `nth` host of a table its routes and rules.
pub(super) fn add(spec: &HostSpec, host: &mut Host, nth: u32) -> Result<()> {
    if spec.implied_routes == Some(false) {
        host.routes.clear();
    }
    for (index, written) in spec.routes.iter().enumerate() {
        let route = route(written, host, nth).under(index).under("routes")?;
        host.routes.push(route);
    }
    for (index, written) in spec.rules.iter().enumerate() {
        let rule = rule(written, index, host, nth).under(index).under("rules")?;
        host.rules.push(rule);
    }
    for ipv6 in [false, true] {
        if spec.implied_rules != Some(false) && host.rules.iter().any(|rule| rule.ipv6 == ipv6) {
            host.rules.splice(..0, Rule::defaults(ipv6));
        }
    }
    host.rules.sort_by_key(|rule| rule.priority);
    Ok(())
}

pub(crate) fn destination(to: &str, ipv6: bool) -> Result<IpNet> {
    let lower = to.trim().to_ascii_lowercase();
    let text = match &*lower {
        "default" if ipv6 => "::/0",
        "default" => "0.0.0.0/0",
        text => text,
    };
    let net = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    net.map(|net| net.trunc()).ok_or_else(|| {
        ScenarioError::new(
            format!("`{to}` is not a destination"),
            "write \"default\" or a subnet, as in \"10.2.0.0/24\"",
        )
    })
}

/// The host's own address that stands for `ip`, which is the first host's in a table with a count.
fn own_address(ip: IpAddr, host: &Host, nth: u32) -> Option<IpAddr> {
    [counted_up(ip, nth), Some(ip)].into_iter().flatten().find(|&ip| host.holder_of(ip).is_some())
}

fn route(spec: &RouteSpec, host: &Host, nth: u32) -> Result<Route> {
    let to = destination(&spec.to, spec.via.is_some_and(|via| via.is_ipv6())).under("to")?;
    let kind = match spec.kind {
        Some(kind) if spec.unreachable && kind != RouteKind::Unreachable => {
            let problem = format!("a route cannot be both {kind} and unreachable");
            return fail(problem, "remove `unreachable`").under("kind");
        }
        None if spec.unreachable => RouteKind::Unreachable,
        kind => kind.unwrap_or_default(),
    };
    let mut route = Route::new(to, spec.via, None);
    if kind == RouteKind::Unicast {
        route.interface = Some(interface(spec.dev.as_deref(), spec.via, host)?);
        for (index, hop) in spec.also.iter().enumerate() {
            let interface = interface(hop.dev.as_deref(), hop.via, host);
            route.other_hops.push(NextHop::new(hop.via, interface.under(index).under("also")?));
        }
    }
    spec.mtu.map_or(Ok(()), super::hosts::check_mtu).under("mtu")?;
    route.kind = kind;
    route.metric = spec.metric;
    route.table = spec.table.map_or(Table::MAIN, Table);
    route.from = spec.from;
    route.mtu = spec.mtu;
    if let Some(source) = spec.src {
        route.source = own_address(source, host, nth);
        if route.source.is_none() {
            let help = "check that the routes and the addresses come from the same host";
            return fail(
                format!("a route prefers the source {source}, which {} does not hold", host.name),
                help,
            )
            .under("src");
        }
    }
    Ok(route)
}

fn interface(dev: Option<&str>, via: Option<IpAddr>, host: &Host) -> Result<usize> {
    let mut interfaces = host.interfaces.iter();
    let Some(dev) = dev else {
        let is_near = |net: IpNet| via.is_some_and(|via| net.contains(&via));
        return interfaces.position(|interface| interface.nets().any(is_near)).ok_or_else(|| {
            ScenarioError::new(
                "the route has no interface",
                "add `dev`, or a `via` that is on one of the host's subnets",
            )
        });
    };
    interfaces.position(|interface| interface.name == dev).ok_or_else(|| {
        let help = suggest(dev, host.interfaces.iter().map(|interface| &interface.name));
        let problem = format!("a route uses `{dev}`, but {} has no such interface", host.name);
        ScenarioError::new(problem, help).under("dev")
    })
}

fn rule(spec: &RuleSpec, index: usize, host: &Host, nth: u32) -> Result<Rule> {
    let action = match (spec.table, spec.goto, spec.action) {
        (Some(table), None, None) => RuleAction::Lookup {
            table: Table(table),
            suppress_prefix_length: spec.suppress_prefixlength,
        },
        (None, Some(priority), None) => RuleAction::Goto(priority),
        (None, None, Some(RuleActionName::Nop)) => RuleAction::Nop,
        (None, None, Some(RuleActionName::Unreachable)) => RuleAction::Unreachable,
        (None, None, Some(RuleActionName::Blackhole)) => RuleAction::Blackhole,
        (None, None, Some(RuleActionName::Prohibit)) => RuleAction::Prohibit,
        _ => return fail("a rule does one thing", "give it one of `table`, `goto` and `action`"),
    };
    let net =
        |text: &Option<String>| text.as_deref().map(|it| destination(it, spec.ipv6)).transpose();
    let from = net(&spec.from).under("from")?;
    let to = net(&spec.to).under("to")?;
    let ipv6 = from.or(to).map_or(spec.ipv6, |net| net.addr().is_ipv6());
    if to.is_some_and(|to| to.addr().is_ipv6() != ipv6) {
        return fail("`from` and `to` are of different families", "write a rule for each");
    }
    let mut rule = Rule::new(spec.priority.unwrap_or(index as u32 + 1), ipv6, action);
    rule.from = from.map(|net| {
        let is_address = net.prefix_len() == net.max_prefix_len();
        own_address(net.addr(), host, nth).filter(|_| is_address).map_or(net, IpNet::from)
    });
    rule.to = to;
    rule.not = spec.not;
    rule.iif.clone_from(&spec.iif);
    rule.protocol = spec.ipproto;
    rule.source_ports = spec.sport.clone().map(|ports| ports.0);
    rule.destination_ports = spec.dport.clone().map(|ports| ports.0);
    rule.tagged_only = spec.marked;
    Ok(rule)
}

impl From<Route<String>> for RouteSpec {
    fn from(route: Route<String>) -> Self {
        let hop = |hop: NextHop<String>| NextHopSpec { via: hop.via, dev: Some(hop.interface) };
        Self {
            to: route.to.to_string(),
            via: route.via,
            dev: route.interface,
            also: route.other_hops.into_iter().map(hop).collect(),
            src: route.source,
            metric: route.metric,
            unreachable: false,
            kind: Some(route.kind).filter(|&kind| kind != RouteKind::Unicast),
            table: Some(route.table.0).filter(|&table| table != Table::MAIN.0),
            from: route.from,
            mtu: route.mtu,
        }
    }
}

impl From<&Rule> for RuleSpec {
    fn from(rule: &Rule) -> Self {
        let mut spec = Self {
            priority: Some(rule.priority),
            ipv6: rule.ipv6,
            not: rule.not,
            from: rule.from.map(|net| net.to_string()),
            to: rule.to.map(|net| net.to_string()),
            iif: rule.iif.clone(),
            ipproto: rule.protocol,
            sport: rule.source_ports.clone().map(Ports),
            dport: rule.destination_ports.clone().map(Ports),
            marked: rule.tagged_only,
            ..Self::default()
        };
        match rule.action {
            RuleAction::Lookup { table, suppress_prefix_length } => {
                spec.table = Some(table.0);
                spec.suppress_prefixlength = suppress_prefix_length;
            }
            RuleAction::Goto(priority) => spec.goto = Some(priority),
            RuleAction::Nop => spec.action = Some(RuleActionName::Nop),
            RuleAction::Unreachable => spec.action = Some(RuleActionName::Unreachable),
            RuleAction::Blackhole => spec.action = Some(RuleActionName::Blackhole),
            RuleAction::Prohibit => spec.action = Some(RuleActionName::Prohibit),
        }
        spec
    }
}
