//! Adding up what several files say of one host, and making a machine of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wireup_protocol::Shared;
use wireup_protocol::host::capture::{Capture, Link};
use wireup_protocol::host::{
    DeviceKind, Host, Interface, IpNet, NextHop, Route, RouteKind, Rule, RuleAction, Table,
    is_link_local,
};
use wireup_protocol::text::suggest;

use super::beside::Identity;
use super::route::Object;
use super::{Reading, Source, firewall};
use crate::format::error::{Result, ScenarioError, at_most, fail};
use crate::format::hosts::{MAX_ADDRESSES_PER_HOST, check_mtu, check_name};
use crate::model::fabric::firewall::Firewall;
use crate::model::fabric::{Cable, Limits, Machine};
use crate::model::interface_kind::{InterfaceKind, usual_device};

/// A host, and how much is known of it.
#[derive(Debug)]
pub(crate) struct Captured {
    pub(crate) capture: Capture,
    /// What showed its interfaces.
    pub(crate) source: Source,
    /// Whether its name is only the number of a task of `srun -l`.
    pub(crate) is_unnamed: bool,
    pub(crate) has_routes: bool,
    pub(crate) firewall: Option<Arc<Firewall>>,
    /// Why `wireup collect` could not read all of it, if no other file makes up for that.
    pub(crate) unread_firewall: Option<String>,
    /// Whether only an empty file says that it has no firewall.
    pub(crate) has_empty_firewall_file: bool,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) identity: Identity,
}

/// Something that the captures show to exist, and do not show enough of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    /// A route of another table than the main one, with no rules for its family.
    Rules { to: IpNet },
    /// Rules, or `wireup collect`, tell of tables that were not listed.
    Tables,
    /// A route names only the id of its next hop.
    NextHop { to: IpNet },
    /// A routing rule with a word that is not understood.
    OddRule(String),
    /// An interface with addresses belongs to a VRF.
    Vrf(String),
}

/// The routes and rules of all of a host's files.
#[derive(Default)]
pub(super) struct Routing {
    pub(super) routes: Vec<Route<String>>,
    pub(super) rules: Vec<Rule>,
    /// The ids of next hops that were not listed, each with its route's destination.
    pub(super) unresolved: Vec<(u32, IpNet)>,
    has_all_tables: bool,
}

impl Routing {
    pub(super) fn of(readings: &mut dyn Iterator<Item = &mut Reading>) -> Result<Self> {
        let mut all = Self::default();
        let mut objects = BTreeMap::new();
        // The first release's `collect` knew one next hop and one kind of refusal, so it comes last.
        let mut listings = Vec::new();
        let mut outdated = Vec::new();
        for reading in readings {
            objects.append(&mut reading.routing.next_hops);
            all.has_all_tables |= reading.routing.has_all_tables;
            all.add_rules(std::mem::take(&mut reading.rules))?;
            listings.push(std::mem::take(&mut reading.routing.routes));
            let Some(collected) = &mut reading.collected else { continue };
            let routes = std::mem::take(&mut collected.routes).into_iter().map(|it| (it, None));
            match collected.rules.take() {
                Some(rules) => {
                    all.has_all_tables = true;
                    all.add_rules(rules)?;
                    listings.push(routes.collect());
                }
                None => outdated.push(routes.collect()),
            }
        }
        let current = listings.len();
        // Each destination's first route, and the listing that has it.
        let mut known: FxHashMap<_, (usize, usize)> = FxHashMap::default();
        for (listing, routes) in listings.into_iter().chain(outdated).enumerate() {
            for (mut route, id) in routes {
                if let Some(id) = id.filter(|&id| !resolve(&mut route, id, &objects)) {
                    all.unresolved.push((id, route.to));
                    continue;
                }
                let key = (route.table, route.to, route.from, route.metric);
                let (first, from) = *known.entry(key).or_insert((all.routes.len(), listing));
                if from == listing {
                    all.routes.push(route);
                } else if listing < current && !is_link_local(route.to.addr()) {
                    let same = all.routes[first..].iter_mut().find(|it| {
                        (it.to, it.via, &it.interface) == (route.to, route.via, &route.interface)
                    });
                    let Some(same) = same else {
                        let problem = format!("two listings disagree on the route to {}", route.to);
                        return fail(problem, "keep the newer one");
                    };
                    // `route -n` shows less.
                    if route.source.is_some() || !route.other_hops.is_empty() {
                        *same = route;
                    }
                }
            }
        }
        all.rules.sort_by_key(|rule| (rule.ipv6, rule.priority));
        Ok(all)
    }

    fn add_rules(&mut self, rules: Vec<Rule>) -> Result<()> {
        for ipv6 in [false, true] {
            let of_family = |rules: &[Rule]| -> Vec<Rule> {
                rules.iter().filter(|rule| rule.ipv6 == ipv6).cloned().collect()
            };
            let (known, new) = (of_family(&self.rules), of_family(&rules));
            // One may call a table by its name, and the other by its number.
            let outline = |rules: &[Rule]| -> Vec<_> {
                rules.iter().map(|rule| (rule.priority, rule.from, rule.to)).collect()
            };
            if known.is_empty() {
                self.rules.extend(new);
            } else if !new.is_empty() && outline(&known) != outline(&new) {
                return fail("two listings of the routing rules disagree", "keep the newer one");
            }
        }
        Ok(())
    }

    fn gaps(&self, has_other_tables: bool) -> Vec<Gap> {
        let mut gaps: Vec<Gap> =
            self.unresolved.iter().map(|&(_, to)| Gap::NextHop { to }).collect();
        let is_usual = |table| [Table::LOCAL, Table::MAIN, Table::DEFAULT].contains(&table);
        let has_rules = |ipv6| self.rules.iter().any(|rule| rule.ipv6 == ipv6);
        let others = || self.routes.iter().filter(|route| !is_usual(route.table));
        let unruled = others().filter(|route| !has_rules(route.to.addr().is_ipv6()));
        gaps.extend(unruled.map(|route| Gap::Rules { to: route.to }));
        let listed: BTreeSet<Table> = others().map(|route| route.table).collect();
        let is_missed = |rule: &Rule| match rule.action {
            RuleAction::Lookup { table, .. } => {
                rule.tagged_only == rule.not && !is_usual(table) && !listed.contains(&table)
            }
            _ => false,
        };
        let is_missing =
            self.rules.iter().any(is_missed) || (has_other_tables && listed.is_empty());
        gaps.extend((is_missing && !self.has_all_tables).then_some(Gap::Tables));
        gaps
    }
}

/// Gives a route the next hops of an id, if they were listed.
fn resolve(route: &mut Route<String>, id: u32, objects: &BTreeMap<u32, Object>) -> bool {
    let members = match objects.get(&id) {
        Some(Object::Group(members)) => &members[..],
        _ => &[id],
    };
    let mut hops = Vec::new();
    for member in members {
        match objects.get(member) {
            Some(Object::One(hop)) => hops.push(NextHop::clone(hop)),
            Some(Object::Blackhole) => route.kind = RouteKind::Blackhole,
            Some(Object::Group(_)) | None => return false,
        }
    }
    route.set_next_hops(hops);
    true
}

/// A captured main table is the whole truth for its family. A family that was not captured still
/// has its on-link routes.
pub(super) fn imply_missing_family<'a>(
    routes: &mut Vec<Route<String>>,
    addresses: impl Iterator<Item = (&'a str, IpNet)>,
) {
    let is_captured = [false, true].map(|ipv6| {
        routes.iter().any(|route| route.table == Table::MAIN && route.to.addr().is_ipv6() == ipv6)
    });
    let has_only_other_tables = !routes.is_empty() && is_captured == [false; 2];
    for (name, net) in addresses.filter(|(_, net)| !net.addr().is_loopback()) {
        let is_point = net.prefix_len() == net.max_prefix_len();
        let is_routed_elsewhere = is_point && has_only_other_tables;
        if !is_captured[usize::from(net.addr().is_ipv6())] && !is_routed_elsewhere {
            routes.push(Route::new(net.trunc(), None, Some(name.to_owned())));
        }
    }
}

/// The interfaces of one reading. `routes` are the host's, as far as they were captured.
pub(super) fn links(reading: &Reading, routes: &[Route<String>]) -> Result<(Vec<Link>, Source)> {
    let (links, source) = match (&reading.collected, &*reading.links) {
        (Some(collected), _) => (collected.interfaces.clone(), Source::Collect),
        (None, shown) => {
            let links = shown.iter().map(|link| link.captured(routes));
            (links.collect::<Result<_>>()?, shown[0].source)
        }
    };
    super::link::check_names(links.iter().map(|link| &*link.name))?;
    let addresses = links.iter().map(|link| link.addresses.len() as u64).sum();
    at_most(addresses, MAX_ADDRESSES_PER_HOST, "addresses on one host")?;
    links.iter().filter(|link| link.mtu != 0).try_for_each(|link| check_mtu(link.mtu))?;
    Ok((links, source))
}

/// Each as the model has it, and whether it leads nowhere but to its own host.
pub(super) fn interfaces(links: &[Link], source: Source) -> Vec<(Interface, bool)> {
    let convert = |link: &Link| {
        let host_only = is_host_only_bridge(link, links) || leads_to_bmc(link);
        let mut interface =
            if link.name == "lo" { Interface::loopback() } else { Interface::new(&link.name, []) };
        if !link.addresses.is_empty() {
            interface.addresses.clone_from(&link.addresses);
        }
        // Some tunnels report 0.
        interface.mtu = if link.mtu == 0 { interface.mtu } else { link.mtu };
        let reports_none = source == Source::Collect || (host_only && !link.carrier);
        let usual = if reports_none { Interface::UNKNOWN_SPEED } else { interface.speed };
        interface.speed = link.speed.filter(|&speed| speed > 0).unwrap_or(usual);
        interface.up = link.up;
        interface.carrier = link.carrier || !link.up;
        interface.bond_member = link.bond_member;
        interface.rdma.clone_from(&link.rdma);
        interface.index = link.index;
        interface.kind = device_kind(link, links, source);
        interface.rp_filter = link.rp_filter.map(|value| value.min(2));
        (interface, host_only || link.name == "lo")
    };
    links.iter().map(convert).collect()
}

/// Only `wireup collect` is sure of it. Elsewhere a bridge shows by its ports, or by its name.
fn device_kind(link: &Link, all: &[Link], source: Source) -> DeviceKind {
    let is_port = |it: &Link| it.master.as_ref() == Some(&link.name) && !it.bond_member;
    match link.kind.as_deref() {
        Some("bridge") => DeviceKind::Bridge,
        Some("tun" | "wireguard") if !link.name.starts_with("tap") => DeviceKind::Tun,
        None if source != Source::Collect => {
            usual_device(&link.name, link.name != "ovs-system" && all.iter().any(is_port))
        }
        _ => DeviceKind::Plain,
    }
}

/// `ip addr` does not name a link's kind, so this goes by its ports, and failing that by its name.
fn is_host_only_bridge(link: &Link, all: &[Link]) -> bool {
    let is_guests = |port: &Link| {
        matches!(
            InterfaceKind::of(&port.name),
            InterfaceKind::GuestPort | InterfaceKind::GuestBridge
        )
    };
    let mut ports = all.iter().filter(|port| port.master.as_ref() == Some(&link.name)).peekable();
    if ports.peek().is_some() {
        return ports.all(is_guests);
    }
    link.kind.as_deref() == Some("bridge")
        || InterfaceKind::of(&link.name) == InterfaceKind::GuestBridge
}

/// Whether it is the USB link to the host's own management controller. A self-assigned address
/// alone does not show that, since directly cabled hosts have them too.
fn leads_to_bmc(link: &Link) -> bool {
    let ipv4 = link.addresses.iter().filter_map(|address| match address.net.addr() {
        IpAddr::V4(ip) => Some(ip.is_link_local()),
        IpAddr::V6(_) => None,
    });
    InterfaceKind::of(&link.name) == InterfaceKind::Usb && ipv4.min() == Some(true)
}

/// The IPv4 addresses, by which two listings are known to be of one host. IPv6 ones come and go.
fn ipv4_addresses(links: &[Link]) -> BTreeSet<(&str, IpNet)> {
    let all = links.iter().flat_map(|link| link.addresses.iter().map(|it| (&*link.name, it.net)));
    all.filter(|(_, net)| net.addr().is_ipv4() && !net.addr().is_loopback()).collect()
}

impl Captured {
    /// Adds up a host's readings, each with its file.
    pub(super) fn new(name: String, mut readings: Vec<(PathBuf, Reading)>) -> Result<Self> {
        let in_file = |path: &PathBuf, error: ScenarioError| error.in_file(Some(path), "");
        let last = readings[readings.len() - 1].0.clone();
        let mut routing = Routing::of(&mut readings.iter_mut().map(|(_, reading)| reading))
            .map_err(|error| in_file(&last, error))?;
        let mut listings = Vec::new();
        for (path, reading) in readings.iter().filter(|(_, reading)| reading.has_interfaces()) {
            let (links, source) =
                links(reading, &routing.routes).map_err(|it| in_file(path, it))?;
            listings.push((source, links, path));
        }
        listings.sort_by_key(|listing| listing.0);
        let mut listings = listings.into_iter();
        let Some((source, mut links, first)) = listings.next() else {
            let problem = format!("there are routes for {name}, but no addresses");
            let help = format!("save its `ip addr` as {name}.addr.txt");
            return Err(in_file(&last, ScenarioError::new(problem, help)));
        };
        for (other_source, others, path) in listings {
            let (own, theirs) = (ipv4_addresses(&links), ipv4_addresses(&others));
            // `ifconfig` hides the addresses that have no label.
            if own != theirs && !(other_source == Source::Ifconfig && own.is_superset(&theirs)) {
                let files = format!("{} and {}", first.display(), path.display());
                return fail(
                    format!("{files} both hold the interfaces of {name}, with other addresses"),
                    "keep one of them, or if they are of two hosts, name them apart",
                );
            }
            for link in &mut links {
                let Some(other) = others.iter().find(|other| other.name == link.name) else {
                    continue;
                };
                link.index = link.index.or(other.index);
                for address in &mut link.addresses {
                    let mut same = other.addresses.iter().filter(|it| it.net == address.net);
                    address.dad_failed |= same.any(|it| it.dad_failed);
                }
            }
        }
        check_name(&name)?;

        let collected = readings.iter_mut().find_map(|(_, reading)| reading.collected.take());
        let mut capture = collected.unwrap_or_default();
        let mut gaps = routing.gaps(capture.policy_routing);
        gaps.extend(vrf_member(&links).map(Gap::Vrf));
        let is_unnamed = readings.iter().all(|(_, reading)| reading.is_unnamed);
        let mut firewall = firewall::Listing::default();
        for (_, reading) in readings {
            gaps.extend(reading.odd_rules.into_iter().map(Gap::OddRule));
            firewall.append(reading.firewall);
        }
        let unread_firewall = capture.firewall.take().and_then(|it| firewall.add_collected(&it));
        let has_empty_firewall_file = firewall.is_only_an_empty_file();
        let by_priority = |priority| Gap::OddRule(format!("the one of priority {priority}"));
        gaps.extend(capture.odd_rules.iter().map(by_priority));
        // An empty table is more likely a command that failed than a host without routes.
        let has_routes = !routing.routes.is_empty();
        if has_routes {
            let nets =
                links.iter().flat_map(|it| it.addresses.iter().map(|own| (&*it.name, own.net)));
            imply_missing_family(&mut routing.routes, nets);
        }
        capture.host = name;
        capture.interfaces = links;
        capture.routes = routing.routes;
        capture.rules = Some(routing.rules);
        let firewall = firewall.finish().map_err(|error| in_file(&last, error))?.map(Arc::new);
        Ok(Self {
            capture,
            source,
            is_unnamed,
            has_routes,
            firewall,
            unread_firewall,
            has_empty_firewall_file,
            gaps,
            identity: Identity::default(),
        })
    }

    /// The host with one rank, and with no cable plugged in.
    pub(crate) fn machine(&self) -> Result<Machine> {
        let capture = &self.capture;
        let mut all = interfaces(&capture.interfaces, self.source);
        // Where no index was shown, the interface after loopback nearly always has the next.
        if let [(lo, _), (first, _), ..] = &mut *all
            && lo.name == "lo"
            && self.source != Source::Ifconfig
        {
            first.index.get_or_insert(2);
        }
        if all.iter().all(|(interface, _)| interface.name != "lo") {
            all.insert(0, (Interface::loopback(), true));
        }
        let cables = all.iter().map(|&(_, host_only)| Cable { host_only, segment: None }).collect();
        let mut host = Host::new(&capture.host, all.into_iter().map(|it| it.0).collect());
        host.big_endian = capture.big_endian;
        if self.has_routes {
            host.routes =
                capture.routes.iter().map(|it| self.route(it, &host)).collect::<Result<_>>()?;
        }
        for ipv6 in [false, true] {
            let rules = || capture.rules.iter().flatten().filter(|rule| rule.ipv6 == ipv6).cloned();
            if !rules().eq(Rule::defaults(ipv6)) {
                host.rules.extend(rules());
            }
        }
        host.rules.sort_by_key(|rule| rule.priority);
        let limit =
            |limit: Option<u64>| limit.map(|limit| u32::try_from(limit).unwrap_or(u32::MAX));
        Ok(Machine {
            host: Shared::new(host),
            cables,
            firewall: self.firewall.clone().unwrap_or_default(),
            ranks: 1,
            forwards: false,
            limits: Limits {
                somaxconn: limit(capture.limits.somaxconn),
                open_files: limit(capture.limits.open_files),
                ephemeral_ports: limit(capture.limits.ephemeral_ports),
                queue_pairs: None,
            },
            job_key: 0,
        })
    }

    fn route(&self, route: &Route<String>, host: &Host) -> Result<Route> {
        let names = || host.interfaces.iter().map(|interface| &interface.name);
        let mut route = route.clone().try_map_interfaces(|dev| {
            names().position(|name| *name == dev).ok_or_else(|| {
                let problem =
                    format!("a route uses `{dev}`, but {} has no such interface", host.name);
                ScenarioError::new(problem, suggest(&dev, names()))
            })
        })?;
        // `ifconfig` hides the addresses that have no label, which a route may yet prefer.
        if let Some(source) = route.source.take_if(|source| host.holder_of(*source).is_none())
            && self.source != Source::Ifconfig
        {
            return fail(
                format!("a route prefers the source {source}, which {} does not hold", host.name),
                "check that the routes and the addresses come from the same host",
            );
        }
        Ok(route)
    }
}

/// A bridge's or a bond's members have no addresses of their own, and a VRF's do.
fn vrf_member(links: &[Link]) -> Option<String> {
    let is_vrf = |name: &String| {
        links.iter().any(|it| it.name == *name && it.kind.as_deref() == Some("vrf"))
    };
    let has_address = |link: &Link| link.addresses.iter().any(|it| !is_link_local(it.net.addr()));
    let member =
        links.iter().find(|link| link.master.as_ref().is_some_and(is_vrf) && has_address(link));
    member.map(|link| link.name.clone())
}
