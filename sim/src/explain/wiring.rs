//! The cabling and the gateways that the routes imply, beyond one segment for each subnet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use petgraph::unionfind::UnionFind;
use wireup_protocol::host::{IpNet, Route};

use super::cluster::is_global;
use super::some_of;
use crate::Scenario;
use crate::fabric::{HostId, Nic, Topology};
use crate::scenario::error::Result;
use crate::scenario::hosts::{address, counted_up, is_host_only_name};
use crate::scenario::spec::{HostSpec, InterfaceSpec, RouteSpec, Spec};

const MOST_LONE_SEGMENTS: usize = 64;

/// Adds the segments and a router for the gateways that were not captured, where routes need them.
pub(super) fn complete(scenario: Scenario, assumptions: &mut Vec<String>) -> Result<Scenario> {
    let mut wiring = Wiring::new(&scenario.topology);
    let mut forwarders = BTreeSet::new();
    let mut unseen: BTreeMap<IpAddr, usize> = BTreeMap::new();
    let mut changed = false;
    for (at, route) in wiring.routes() {
        match route.via.map(|via| (via, wiring.holders.get(&via).copied())) {
            None => changed |= wiring.join_on_link(at, route.to),
            Some((_, Some(holder))) if wiring.nics[holder].host == wiring.nics[at].host => {}
            Some((_, Some(holder))) => {
                forwarders.insert(wiring.nics[holder].host);
                wiring.segments.union(at, holder);
            }
            Some((via, None)) => _ = wiring.segments.union(at, *unseen.entry(via).or_insert(at)),
        }
    }
    if !changed && forwarders.is_empty() && unseen.is_empty() {
        return Ok(scenario);
    }

    let mut spec = Spec::clone(&scenario.spec);
    forwarders.iter().for_each(|host| spec.hosts[host.index()].forwards = true);
    if !forwarders.is_empty() {
        let names = some_of(forwarders.iter().map(|host| &spec.hosts[host.index()].name));
        assumptions.push(format!("A host that is another's gateway forwards packets ({names})."));
    }
    let (members, places) = wiring.members();
    let name_of = |segment: usize| format!("net{segment}");
    let mut router = None;
    if !unseen.is_empty() {
        assumptions.push(format!(
            "A gateway that was not captured ({}) forwards to any subnet but a host-only bridge's.",
            some_of(unseen.keys())
        ));
        let mut name = "gateway".to_owned();
        while spec.hosts.iter().any(|host| host.name == name) {
            name.push('_');
        }
        let mut host = HostSpec {
            name,
            ranks: Some(0),
            forwards: true,
            implied_routes: Some(false),
            ..HostSpec::default()
        };
        for (segment, nics) in members.iter().enumerate() {
            let gateways = unseen.iter().filter(|(_, at)| places[**at] == segment);
            wiring.attach(&mut host, name_of(segment), nics, gateways.map(|(via, _)| *via));
        }
        router = Some(host.name.clone());
        spec.hosts.push(host);
    }
    let listed = members.into_iter().enumerate().map(|(segment, nics)| {
        let own = router.iter().map(|router| format!("{router}/{}", name_of(segment)));
        (
            name_of(segment),
            nics.into_iter().map(|nic| scenario.topology.name(nic)).chain(own).collect(),
        )
    });
    spec.network.segments = Some(listed.collect());
    scenario.respecified(spec)
}

/// A second host that is set up as `host` is.
pub(super) fn twin(host: &HostSpec) -> HostSpec {
    let mut twin = HostSpec { name: format!("{}-peer", host.name), ..host.clone() };
    let held = host.interfaces.iter().flat_map(|interface| &interface.addrs);
    let mut taken: BTreeSet<IpAddr> =
        held.filter_map(|text| Some(address(text, 0).ok()?.net.addr())).collect();
    taken.extend(host.routes.iter().filter_map(|route| route.via));
    let is_cabled =
        |it: &&mut InterfaceSpec| !it.bridge.unwrap_or_else(|| is_host_only_name(&it.name));
    for text in twin.interfaces.iter_mut().filter(is_cabled).flat_map(|it| &mut it.addrs) {
        let Some(net) =
            address(text, 0).ok().map(|it| it.net).filter(|net| !net.addr().is_loopback())
        else {
            continue;
        };
        let is_point = net.prefix_len() == net.max_prefix_len();
        let next = counted_up(net.addr(), 1)
            .filter(|ip| is_point || (net.contains(ip) && *ip != net.broadcast()));
        let Some(own) = next.into_iter().chain(net.hosts()).find(|&ip| taken.insert(ip)) else {
            continue;
        };
        *text = text.replacen(&net.addr().to_string(), &own.to_string(), 1);
        twin.routes
            .iter_mut()
            .filter(|route| route.src == Some(net.addr()))
            .for_each(|route| route.src = Some(own));
    }
    twin
}

struct Wiring<'a> {
    topology: &'a Topology,
    /// The interfaces that have a cable, in order.
    nics: Vec<Nic>,
    /// These and `segments` count in `nics`.
    holders: BTreeMap<IpAddr, usize>,
    /// The addresses that have no subnet to be cabled by, such as a /32.
    points: BTreeMap<IpAddr, usize>,
    segments: UnionFind<usize>,
}

impl<'a> Wiring<'a> {
    fn new(topology: &'a Topology) -> Self {
        let (mut nics, mut holders, mut points) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let (mut first_on, mut joins) = (BTreeMap::new(), Vec::new());
        for (host, machine) in (0..).map(HostId).zip(&topology.machines) {
            for (index, socket) in (0..).zip(&machine.sockets) {
                let (nic, at) = (Nic { host, index }, nics.len());
                let Some(segment) = socket.segment else { continue };
                joins.push((at, *first_on.entry(segment).or_insert(at)));
                for net in topology.interface(nic).nets() {
                    holders.insert(net.addr(), at);
                    points.extend(
                        (net.prefix_len() == net.max_prefix_len()).then_some((net.addr(), at)),
                    );
                }
                nics.push(nic);
            }
        }
        let mut segments = UnionFind::new(nics.len());
        joins.into_iter().for_each(|(a, b)| _ = segments.union(a, b));
        Self { topology, nics, holders, points, segments }
    }

    /// Every route that leaves by a cable.
    fn routes(&self) -> Vec<(usize, &'a Route)> {
        let machines = (0..).map(HostId).zip(&self.topology.machines);
        let routes = machines
            .flat_map(|(host, machine)| machine.host.routes.iter().map(move |route| (host, route)));
        let cabled = |(host, route): (HostId, &'a Route)| {
            let nic = Nic { host, index: route.interface? as u32 };
            Some((self.nics.binary_search(&nic).ok()?, route))
        };
        routes.filter_map(cabled).collect()
    }

    /// A route without a gateway says that its destinations are on the same segment. That is
    /// believed of a single address, and of those in a range that have no subnet of their own.
    fn join_on_link(&mut self, at: usize, to: IpNet) -> bool {
        let own = self.nics[at];
        let is_own_subnet = self.topology.interface(own).nets().any(|net| net.trunc() == to);
        let on_link =
            if to.prefix_len() == to.max_prefix_len() { &self.holders } else { &self.points };
        let mut changed = false;
        if to.prefix_len() > 0 && !is_own_subnet {
            for (_, &other) in on_link.range(to.network()..=to.broadcast()) {
                changed |= self.nics[other].host != own.host && self.segments.union(at, other);
            }
        }
        changed
    }

    /// The interfaces on each segment, and the segment of each. If many are alone they share one:
    /// no route takes them to each other, and the router then needs one port for them all.
    fn members(&mut self) -> (Vec<Vec<Nic>>, Vec<usize>) {
        let roots: Vec<usize> = (0..self.nics.len()).map(|at| self.segments.find_mut(at)).collect();
        let mut sizes = vec![0; roots.len()];
        roots.iter().for_each(|&root| sizes[root] += 1);
        let pools = sizes.iter().filter(|&&size| size == 1).count() > MOST_LONE_SEGMENTS;
        let (mut numbers, mut members, mut places) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (&nic, &root) in self.nics.iter().zip(&roots) {
            let key = (!pools || sizes[root] > 1).then_some(root);
            let segment = *numbers.entry(key).or_insert(members.len());
            members.resize_with(numbers.len(), Vec::new);
            members[segment].push(nic);
            places.push(segment);
        }
        (members, places)
    }

    /// Gives the router a port on a segment, and a route to each of its subnets.
    fn attach(
        &self,
        router: &mut HostSpec,
        port: String,
        nics: &[Nic],
        gateways: impl Iterator<Item = IpAddr>,
    ) {
        let interfaces = || nics.iter().map(|&nic| self.topology.interface(nic));
        let nets =
            interfaces().flat_map(|interface| interface.nets()).filter(|net| is_global(net.addr()));
        let subnets: BTreeSet<IpNet> = nets.map(|net| net.trunc()).collect();
        router.routes.extend(subnets.iter().map(|subnet| RouteSpec {
            to: subnet.to_string(),
            dev: Some(port.clone()),
            ..RouteSpec::default()
        }));
        router.interfaces.push(InterfaceSpec {
            name: port,
            addrs: gateways.map(|via| IpNet::from(via).to_string()).collect(),
            mtu: interfaces().map(|interface| interface.mtu).max().filter(|&mtu| mtu != 1500),
            ..InterfaceSpec::default()
        });
    }
}
