//! The hosts in groups that look alike to a person, and how each differs from the largest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use wireup_protocol::host::{Interface, IpNet, Table};
use wireup_protocol::text::list;

use super::Class;
use super::classes::{Prefix, Shapes};
use super::cluster::{Cluster, has_address, is_global};
use crate::model::fabric::HostId;
use crate::model::interface_kind::common_name;

const USUAL_MTU: u32 = 1500;

/// Something that a host has. Most name an interface.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trait<'a> {
    SharedAddress(&'a str, IpNet),
    Subnet(&'a str, Prefix),
    Down(&'a str),
    NoCarrier(&'a str),
    Mtu(&'a str, u32),
    Speed(&'a str, u32),
    RoutingRules,
    Firewall { rules: usize },
    Route { to: Prefix, via: Option<Option<IpAddr>>, by: Option<&'a str>, table: Table },
}

/// A host's traits, and its interfaces in order.
type Looks<'a> = (BTreeSet<Trait<'a>>, Vec<&'a str>);

pub(super) fn classes(cluster: &Cluster, shapes: &Shapes) -> Vec<Class> {
    let mut groups: BTreeMap<Looks, Vec<String>> = BTreeMap::new();
    for &host in &cluster.hosts {
        groups.entry(looks(cluster, shapes, host)).or_default().push(cluster.name(host).to_owned());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, hosts)| (Reverse(hosts.len()), hosts[0].clone()));
    let usual = groups[0].0.clone();
    let class = |(own, hosts)| Class { hosts, differences: differences(&own, &usual) };
    groups.into_iter().map(class).collect()
}

fn differences((own, order): &Looks, (usual, usual_order): &Looks) -> Vec<String> {
    let is_route = |it: &&Trait| matches!(it, Trait::Route { .. });
    // A route mostly comes and goes with an interface, which says more.
    let has_only_routes = own.symmetric_difference(usual).all(|it| is_route(&it));
    let is_told = |it: &&Trait| has_only_routes || !is_route(it);
    let lack = |lacked: &Trait| match *lacked {
        Trait::Mtu(name, mtu) if order.contains(&name) => {
            let is_said = own.iter().any(|it| matches!(it, Trait::Mtu(other, _) if *other == name));
            (!is_said).then(|| format!("has {} and not {mtu}", Trait::Mtu(name, USUAL_MTU)))
        }
        _ => Some(format!("lacks {lacked}")),
    };
    let mut told: Vec<String> =
        own.difference(usual).filter(is_told).map(|it| format!("has {it}")).collect();
    told.extend(usual.difference(own).filter(is_told).filter_map(lack));
    if told.is_empty() && order != usual_order {
        told.push(format!("has its interfaces in the order {}", list(order)));
    }
    told
}

fn looks<'a>(cluster: &'a Cluster, shapes: &Shapes, id: HostId) -> Looks<'a> {
    let machine = cluster.machine(id);
    let host = &*machine.host;
    let mut traits = BTreeSet::new();
    let mut order = Vec::new();
    for (interface, cable) in
        host.interfaces.iter().zip(&machine.cables).filter(|it| has_address(it.0))
    {
        let name = common_name(&interface.name);
        order.push(name);
        for address in interface.addresses.iter().filter(|it| is_global(it.net.addr())) {
            let name = address.label.as_deref().unwrap_or(name);
            traits.insert(match cluster.shared.contains_key(&address.net.addr()) {
                true => Trait::SharedAddress(name, address.net),
                false => Trait::Subnet(name, shapes.prefixes.name(address.net.trunc())),
            });
        }
        let has_odd_speed = interface.speed != Interface::DEFAULT_SPEED && !cable.host_only;
        traits.extend((!interface.up).then_some(Trait::Down(name)));
        traits.extend((!interface.carrier && !cable.host_only).then_some(Trait::NoCarrier(name)));
        traits.extend((interface.mtu != USUAL_MTU).then_some(Trait::Mtu(name, interface.mtu)));
        traits.extend(has_odd_speed.then_some(Trait::Speed(name, interface.speed)));
    }
    traits.extend(shapes.prefixes.routes_that_matter(host).map(|route| Trait::Route {
        to: shapes.prefixes.name(route.to),
        via: shapes.prefixes.gateway(route.to, route.via),
        by: route.interface.map(|index| common_name(&host.interfaces[index].name)),
        table: route.table,
    }));
    let rules = machine.firewall.chains().iter().map(|chain| chain.rules.len()).sum();
    traits.extend((!machine.firewall.is_empty()).then_some(Trait::Firewall { rules }));
    traits.extend((!host.rules.is_empty()).then_some(Trait::RoutingRules));
    (traits, order)
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Common(net) => net.fmt(f),
            Self::OfOneHost { length, .. } => write!(f, "a /{length} of one host"),
        }
    }
}

/// In words that follow "has".
impl fmt::Display for Trait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::SharedAddress(name, net) => write!(f, "{name} at {net}"),
            Self::Subnet(name, prefix) => write!(f, "{name} on {prefix}"),
            Self::Down(name) => write!(f, "{name} set down"),
            Self::NoCarrier(name) => write!(f, "{name} without carrier"),
            Self::Mtu(name, mtu) => write!(f, "{name} with MTU {mtu}"),
            Self::Speed(name, speed) => write!(f, "{name} at {speed} Mb/s"),
            Self::RoutingRules => f.write_str("routing rules"),
            Self::Firewall { rules } => write!(f, "a firewall of {rules} rules"),
            Self::Route { to, via, by, table } => {
                write!(f, "a route to {to}")?;
                match via {
                    Some(Some(via)) => write!(f, " via {via}")?,
                    Some(None) => f.write_str(" via a gateway")?,
                    None => {}
                }
                write!(f, " by {}", by.unwrap_or("nowhere"))?;
                if table == Table::MAIN { Ok(()) } else { write!(f, " in table {table}") }
            }
        }
    }
}
