//! Which hosts the network cannot tell apart, whatever their own names and numbers.
//!
//! Two hosts of one shape meet the same fate with any third, if the software does the same on both.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use wireup_protocol::host::{Host, Interface, IpNet, Route, RouteKind, Table};
use xxhash_rust::xxh3::Xxh3;

use super::cluster::{Cluster, addresses, has_address, is_global};
use crate::format::hosts::counted_up;
use crate::model::fabric::firewall::{Firewall, Test};
use crate::model::fabric::{Cable, HostId, Nic};
use crate::model::faults::{Condition, Effect};

/// With no more hosts than this, each is a class of its own.
pub(super) const FEW_HOSTS: usize = 6;

pub(super) struct Shapes {
    /// A digest of each machine's shape. It is 0 for those without ranks.
    by_host: Vec<u128>,
    /// A figure matters only if there is a choice: if some host's interfaces differ in it.
    mtu_matters: bool,
    pub(super) speed_matters: bool,
    pub(super) prefixes: Prefixes,
    /// The ports at which some rule begins or ceases to apply.
    pub(super) port_edges: BTreeSet<u16>,
}

/// A subnet or a route's destination, as far as it tells hosts apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Prefix {
    Common(IpNet),
    /// One host is in it and the others treat it alike, as with a subnet for its containers. It
    /// differs from host to host, and yet sets none apart.
    OfOneHost {
        length: u8,
        others: Option<Treatment>,
    },
}

/// What a route does, without names or addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Treatment {
    kind: RouteKind,
    table: Table,
    has_gateway: bool,
    place: Option<usize>,
    mtu: Option<u32>,
}

/// An interface's place among those with addresses, which unlike its index is the same on hosts
/// that have other numbers of containers.
pub(super) fn place_of(host: &Host, interface: usize) -> usize {
    host.interfaces[..interface].iter().filter(|it| has_address(it)).count()
}

impl Treatment {
    fn of(route: &Route, host: &Host) -> Self {
        Self {
            kind: route.kind,
            table: route.table,
            has_gateway: route.via.is_some(),
            place: route.interface.map(|index| place_of(host, index)),
            mtu: route.mtu,
        }
    }
}

impl Shapes {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let mut edges = Edges::default();
        for machine in &cluster.topology.machines {
            edges.add(&machine.host, &machine.firewall);
        }
        let address_edges: Vec<IpAddr> = edges.addresses.into_iter().collect();
        let machines = &cluster.topology.machines;
        let varies = |figure: fn(&Interface, &Cable) -> Option<u32>| {
            machines.iter().filter(|machine| machine.ranks > 0).any(|machine| {
                let all = machine
                    .host
                    .interfaces
                    .iter()
                    .zip(&machine.cables)
                    .filter(|it| has_address(it.0));
                all.filter_map(|(it, cable)| figure(it, cable)).collect::<BTreeSet<_>>().len() > 1
            })
        };
        // A switch or a real router may pass less than the hosts send.
        let has_bottleneck = cluster.topology.network.switch_mtu.is_some()
            || (0..)
                .map(HostId)
                .zip(machines)
                .any(|(id, it)| it.forwards && Some(id) != cluster.gateway);
        let mut shapes = Self {
            mtu_matters: has_bottleneck || varies(|it, cable| (!cable.host_only).then_some(it.mtu)),
            speed_matters: varies(|it, _| Some(it.speed)),
            by_host: vec![0; cluster.topology.machines.len()],
            prefixes: Prefixes::new(cluster),
            port_edges: edges.ports,
        };
        for &host in &cluster.hosts {
            let mut digest = Xxh3::new();
            (cluster.hosts.len() <= FEW_HOSTS).then_some(host).hash(&mut digest);
            shapes.hash_interfaces(cluster, host, &address_edges, &mut digest);
            shapes.hash_routing(&cluster.machine(host).host, &mut digest);
            hash_firewall(
                &cluster.machine(host).firewall,
                &cluster.machine(host).host,
                &mut digest,
            );
            shapes.by_host[host.index()] = digest.digest128();
        }
        shapes
    }

    pub(super) fn of(&self, host: HostId) -> u128 {
        self.by_host[host.index()]
    }

    fn hash_interfaces(&self, cluster: &Cluster, id: HostId, edges: &[IpAddr], digest: &mut Xxh3) {
        let machine = cluster.machine(id);
        (machine.host.big_endian, machine.forwards, cluster.ranks_on(id)).hash(digest);
        let interfaces = (0..).zip(&machine.host.interfaces).zip(&machine.cables);
        for ((index, interface), cable) in interfaces.filter(|((_, it), _)| has_address(it)) {
            for address in interface.addresses.iter().filter(|it| is_global(it.net.addr())) {
                let ip = address.net.addr();
                cluster.shared.contains_key(&ip).then_some(ip).hash(digest);
                (self.prefixes.name(address.net.trunc()), self.prefixes.zone(ip)).hash(digest);
                (edges.partition_point(|&edge| edge <= ip), address.dad_failed).hash(digest);
                // Software may well treat public addresses in another way.
                (matches!(ip, IpAddr::V4(ip) if ip.is_private()), address.label.is_some())
                    .hash(digest);
            }
            let Interface { mtu, up, carrier, speed, bond_member, rp_filter, .. } = interface;
            (self.mtu_matters.then_some(mtu), self.speed_matters.then_some(speed)).hash(digest);
            (up, carrier, bond_member, rp_filter, cable.host_only).hash(digest);
            interface.index.is_some_and(|index| index > u16::MAX.into()).hash(digest);
            cable.segment.map(|it| self.prefixes.crowded_segments.get(&it)).hash(digest);
            faults_on(cluster, Nic { host: id, index }).hash(digest);
        }
    }

    fn hash_routing(&self, host: &Host, digest: &mut Xxh3) {
        let mut table: Vec<&Route> = self.prefixes.routes_that_matter(host).collect();
        table.sort_by_key(|route| route.metric);
        let own_place = |ip: IpAddr| addresses(host).position(|own| own == ip);
        let mut taken = BTreeSet::new();
        let mut routes: BTreeMap<_, usize> = BTreeMap::new();
        for route in table {
            // Of two routes to one place the metric picks one, and else the order does.
            let wins = taken.insert((route.table, route.to));
            let hops = route.next_hops().map(|hop| {
                (place_of(host, hop.interface), self.prefixes.gateway(route.to, hop.via))
            });
            let what = (self.prefixes.name(route.to), Treatment::of(route, host), wins);
            let source = (route.source.map(own_place), route.from);
            *routes.entry((what, hops.collect::<Vec<_>>(), source)).or_default() += 1;
        }
        routes.hash(digest);
        for rule in &host.rules {
            let mut rule = rule.clone();
            let from = rule.from.take();
            from.map(|net| self.prefixes.name(net.trunc())).hash(digest);
            addresses(host).for_each(|own| from.map(|net| net.contains(&own)).hash(digest));
            rule.hash(digest);
        }
    }
}

/// A name of an interface counts only by which of the host's interfaces have it.
fn hash_firewall(firewall: &Firewall, host: &Host, digest: &mut Xxh3) {
    fn hash_test(test: &Test, host: &Host, digest: &mut Xxh3) {
        std::mem::discriminant(test).hash(digest);
        match test {
            Test::Not(test) => hash_test(test, host, digest),
            Test::All(tests) | Test::Any(tests) => {
                digest.write_usize(tests.len());
                tests.iter().for_each(|test| hash_test(test, host, digest));
            }
            Test::InInterface(names) | Test::OutInterface(names) => {
                let matter = host.interfaces.iter().filter(|it| it.nets().next().is_some());
                matter.for_each(|it| Test::is_named(names, &it.name).hash(digest));
            }
            test => test.hash(digest),
        }
    }
    for chain in firewall.chains() {
        (chain.base, chain.rules.len()).hash(digest);
        for rule in &chain.rules {
            (rule.action, rule.tests.len()).hash(digest);
            rule.tests.iter().for_each(|test| hash_test(test, host, digest));
        }
    }
}

/// The addresses and ports at which a rule of some host begins or ceases to apply.
#[derive(Default)]
struct Edges {
    addresses: BTreeSet<IpAddr>,
    ports: BTreeSet<u16>,
}

impl Edges {
    fn add(&mut self, host: &Host, firewall: &Firewall) {
        let rules = firewall.chains().iter().flat_map(|chain| &chain.rules);
        rules.flat_map(|rule| &rule.tests).for_each(|test| self.add_test(test));
        for rule in &host.rules {
            self.add_test(&Test::Destination(rule.to.map(Test::range).into_iter().collect()));
            let ports = rule.source_ports.iter().chain(&rule.destination_ports);
            self.add_test(&Test::DestinationPort(ports.cloned().collect()));
        }
    }

    fn add_test(&mut self, test: &Test) {
        match test {
            Test::Not(test) => self.add_test(test),
            Test::All(tests) | Test::Any(tests) => tests.iter().for_each(|it| self.add_test(it)),
            Test::Source(ranges) | Test::Destination(ranges) => {
                let edges =
                    ranges.iter().flat_map(|it| [Some(*it.start()), counted_up(*it.end(), 1)]);
                self.addresses.extend(edges.flatten());
            }
            Test::SourcePort(ranges) | Test::DestinationPort(ranges) => {
                let edges =
                    ranges.iter().flat_map(|it| [Some(*it.start()), it.end().checked_add(1)]);
                self.ports.extend(edges.flatten());
            }
            _ => {}
        }
    }
}

/// The scenario's faults that touch an interface, each with the side of a partition that it is on.
fn faults_on(cluster: &Cluster, nic: Nic) -> Vec<(usize, usize)> {
    let side = |effect: &Effect| match effect {
        Effect::Network(Condition::Partition { groups, .. }) => {
            groups.iter().position(|group| group.binary_search(&nic.host).is_ok())
        }
        Effect::Network(
            Condition::LinkDown(on)
            | Condition::Firewall(on, _)
            | Condition::Nat(on, _)
            | Condition::Impair(Some(on), _),
        ) => on.contains(nic).then_some(0),
        _ => None,
    };
    let faults = cluster.written.iter().flat_map(|(_, scenario)| scenario.model.faults.iter());
    faults.enumerate().filter_map(|(at, fault)| Some((at, side(&fault.effect)?))).collect()
}

/// Every subnet and route destination that holds some host's address, and who is in it.
pub(super) struct Prefixes {
    uses: FxHashMap<IpNet, Use>,
    lengths: BTreeSet<u8>,
    hosts: usize,
    /// Those with several interfaces.
    crowded_segments: BTreeSet<u32>,
}

#[derive(Default)]
struct Use {
    resident: Option<HostId>,
    is_crowded: bool,
    /// The routes to it of the hosts that are not in it, and what the first of them does.
    routes: usize,
    treatment: Option<Treatment>,
    is_treated_unequally: bool,
}

impl Prefixes {
    fn new(cluster: &Cluster) -> Self {
        let hosts = || cluster.hosts.iter().map(|&id| (id, cluster.machine(id)));
        let mut uses: FxHashMap<IpNet, Use> = FxHashMap::default();
        let mut lengths = BTreeSet::new();
        let mut segments = BTreeSet::new();
        let mut crowded_segments = BTreeSet::new();
        for (_, machine) in hosts() {
            let subnets =
                machine.host.interfaces.iter().flat_map(Interface::nets).map(|it| it.trunc());
            let sources = machine.host.rules.iter().filter_map(|rule| rule.from);
            for prefix in subnets.chain(sources).chain(machine.host.routes.iter().map(|it| it.to)) {
                uses.entry(prefix).or_default();
                lengths.insert(prefix.prefix_len());
            }
            let cabled = machine.cables.iter().filter_map(|cable| cable.segment);
            crowded_segments.extend(cabled.filter(|&segment| !segments.insert(segment)));
        }
        for (id, machine) in hosts() {
            for prefix in addresses(&machine.host).flat_map(|ip| around(&lengths, ip)) {
                uses.entry(prefix)
                    .and_modify(|it| it.is_crowded |= *it.resident.get_or_insert(id) != id);
            }
        }
        uses.retain(|_, it| it.resident.is_some());
        for (id, machine) in hosts() {
            for route in &machine.host.routes {
                if let Some(it) = uses.get_mut(&route.to).filter(|it| it.resident != Some(id)) {
                    let own = Treatment::of(route, &machine.host);
                    it.routes += 1;
                    it.is_treated_unequally |= *it.treatment.get_or_insert(own) != own;
                }
            }
        }
        Self { uses, lengths, hosts: cluster.hosts.len(), crowded_segments }
    }

    /// The others lead to none of the job's hosts.
    pub(super) fn routes_that_matter<'a>(&self, host: &'a Host) -> impl Iterator<Item = &'a Route> {
        host.routes.iter().filter(|route| self.uses.contains_key(&route.to))
    }

    pub(super) fn name(&self, prefix: IpNet) -> Prefix {
        let is_alike = |it: &&Use| {
            !it.is_crowded && !it.is_treated_unequally && [0, self.hosts - 1].contains(&it.routes)
        };
        match self.uses.get(&prefix).filter(|it| self.hosts > FEW_HOSTS && is_alike(it)) {
            Some(it) => Prefix::OfOneHost { length: prefix.prefix_len(), others: it.treatment },
            None => Prefix::Common(prefix),
        }
    }

    fn is_of_one_host(&self, prefix: IpNet) -> bool {
        self.name(prefix) != Prefix::Common(prefix)
    }

    /// A route's gateway, if it has one, and that gateway's address if it tells hosts apart.
    pub(super) fn gateway(&self, to: IpNet, via: Option<IpAddr>) -> Option<Option<IpAddr>> {
        let is_near_one_host = |via| around(&self.lengths, via).any(|it| self.is_of_one_host(it));
        via.map(|via| {
            (is_global(via) && !self.is_of_one_host(to) && !is_near_one_host(via)).then_some(via)
        })
    }

    /// The prefixes around an address. A wrong netmask makes one that sets hosts apart.
    fn zone(&self, ip: IpAddr) -> Vec<Prefix> {
        let known = around(&self.lengths, ip).filter(|prefix| self.uses.contains_key(prefix));
        known.map(|prefix| self.name(prefix)).collect()
    }
}

/// Narrowest first.
fn around(lengths: &BTreeSet<u8>, ip: IpAddr) -> impl Iterator<Item = IpNet> {
    lengths.iter().rev().filter_map(move |&length| Some(IpNet::new(ip, length).ok()?.trunc()))
}
