//! The cabling and the gateways that the routes imply, beyond one segment for each subnet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use petgraph::unionfind::UnionFind;
use wireup_protocol::Shared;
use wireup_protocol::host::{Host, Interface, IpNet, Route, is_link_local};
use wireup_protocol::text::some_of;

use super::cluster::{addresses, is_global};
use super::notes::Notes;
use crate::format::hosts::counted_up;
use crate::model::fabric::{Cable, HostId, Limits, Machine, Nic};

const MOST_LONE_SEGMENTS: usize = 64;

/// Joins the segments that routes need, and adds one router for the gateways that were not captured.
pub(super) fn complete(machines: &mut Vec<Machine>, notes: &mut Notes) -> Option<HostId> {
    let mut wiring = Wiring::new(machines);
    let mut forwarders = BTreeSet::new();
    // A link-local gateway may be another box on each link, so it joins none.
    let mut unseen: BTreeMap<(IpAddr, Option<usize>), usize> = BTreeMap::new();
    for (at, to, via) in wiring.next_hops() {
        match via.map(|via| (via, wiring.holders.get(&via).copied())) {
            None => wiring.join_on_link(at, to),
            Some((_, Some(holder))) if wiring.nics[holder].host == wiring.nics[at].host => {}
            Some((_, Some(holder))) => {
                forwarders.insert(wiring.nics[holder].host);
                wiring.segments.union(at, holder);
            }
            Some((via, None)) => {
                let first = *unseen.entry((via, is_link_local(via).then_some(at))).or_insert(at);
                wiring.segments.union(at, first);
            }
        }
    }
    let (members, places) = wiring.members();
    let router = (!unseen.is_empty()).then(|| {
        let mut gateways = vec![BTreeSet::new(); members.len()];
        unseen.iter().for_each(|(&(via, _), &at)| _ = gateways[places[at]].insert(via));
        wiring.router(&members, &gateways)
    });
    for (segment, nics) in (0..).zip(&members) {
        for nic in nics {
            machines[nic.host.index()].cables[nic.index()].segment = Some(segment);
        }
    }
    forwarders.iter().for_each(|host| machines[host.index()].forwards = true);
    if !forwarders.is_empty() {
        let names = some_of(forwarders.iter().map(|host| &machines[host.index()].host.name));
        notes.assume(format!("A host that is another's gateway forwards packets ({names})."));
    }
    machines.push(router?);
    notes.assume(format!(
        "A gateway that was not captured ({}) forwards to any subnet but a host-only bridge's.",
        some_of(unseen.keys().map(|(via, _)| via).collect::<BTreeSet<_>>())
    ));
    Some(HostId(machines.len() as u32 - 1))
}

/// A second host that is set up as `machine` is.
pub(super) fn twin(machine: &Machine) -> Machine {
    let mut twin = Host::clone(&machine.host);
    twin.name += "-peer";
    let held = twin.interfaces.iter().flat_map(Interface::nets).map(|net| net.addr());
    let gateways = twin.routes.iter().flat_map(Route::next_hops).filter_map(|hop| hop.via);
    let mut taken: BTreeSet<IpAddr> = held.chain(gateways).collect();
    let cabled = twin.interfaces.iter_mut().zip(&machine.cables).filter(|(_, it)| !it.host_only);
    for address in cabled.flat_map(|(interface, _)| &mut interface.addresses) {
        let net = address.net;
        let is_point = net.prefix_len() == net.max_prefix_len();
        let next = counted_up(net.addr(), 1)
            .filter(|ip| is_point || (net.contains(ip) && *ip != net.broadcast()));
        let free = next.into_iter().chain(net.hosts()).find(|&ip| taken.insert(ip));
        let Some(own) = free.filter(|_| !net.addr().is_loopback()) else { continue };
        address.net = IpNet::new(own, net.prefix_len()).expect("the family is the same");
        for route in twin.routes.iter_mut().filter(|route| route.source == Some(net.addr())) {
            route.source = Some(own);
        }
        for rule in twin.rules.iter_mut().filter(|rule| rule.from == Some(net.addr().into())) {
            rule.from = Some(own.into());
        }
    }
    Machine { host: Shared::new(twin), ..machine.clone() }
}

struct Wiring<'a> {
    machines: &'a [Machine],
    /// The interfaces that can have a cable, in order.
    nics: Vec<Nic>,
    /// These and `segments` count in `nics`.
    holders: BTreeMap<IpAddr, usize>,
    /// The addresses that have no subnet to be cabled by, such as a /32.
    points: BTreeMap<IpAddr, usize>,
    segments: UnionFind<usize>,
}

impl<'a> Wiring<'a> {
    fn new(machines: &'a [Machine]) -> Self {
        let mut nics = Vec::new();
        let mut holders = BTreeMap::new();
        let mut points = BTreeMap::new();
        let mut first_on = BTreeMap::new();
        let mut joins = Vec::new();
        for (host, machine) in (0..).map(HostId).zip(machines) {
            for (index, (cable, interface)) in
                (0..).zip(machine.cables.iter().zip(&machine.host.interfaces))
            {
                // An uplink may have no address of its own, and only be a route's next hop.
                let is_unnumbered =
                    !cable.host_only && interface.nets().all(|it| is_link_local(it.addr()));
                if cable.segment.is_none() && !(is_unnumbered && is_next_hop(machine, index)) {
                    continue;
                }
                let at = nics.len();
                joins.extend(cable.segment.map(|it| (at, *first_on.entry(it).or_insert(at))));
                for net in interface.nets().filter(|net| !net.addr().is_loopback()) {
                    holders.insert(net.addr(), at);
                    points.extend(
                        (net.prefix_len() == net.max_prefix_len()).then_some((net.addr(), at)),
                    );
                }
                nics.push(Nic { host, index });
            }
        }
        let mut segments = UnionFind::new(nics.len());
        joins.into_iter().for_each(|(a, b)| _ = segments.union(a, b));
        Self { machines, nics, holders, points, segments }
    }

    fn interface(&self, nic: Nic) -> &'a Interface {
        &self.machines[nic.host.index()].host.interfaces[nic.index()]
    }

    /// Each next hop on a cable whose route leads to some host: its interface, the route's
    /// destination and the gateway.
    fn next_hops(&self) -> Vec<(usize, IpNet, Option<IpAddr>)> {
        let held: BTreeSet<IpAddr> =
            self.machines.iter().flat_map(|it| addresses(&it.host)).collect();
        let mut hops = Vec::new();
        for (host, machine) in (0..).map(HostId).zip(self.machines) {
            let matters =
                |it: &&Route| held.range(it.to.network()..=it.to.broadcast()).next().is_some();
            for route in machine.host.routes.iter().filter(matters) {
                for hop in route.next_hops() {
                    let at = self.nics.binary_search(&Nic { host, index: hop.interface as u32 });
                    hops.extend(at.ok().map(|at| (at, route.to, hop.via)));
                }
            }
        }
        hops
    }

    /// A route without a gateway says that its destinations are on the same segment. That is
    /// believed of a single address, and of those in a range that have no subnet of their own.
    fn join_on_link(&mut self, at: usize, to: IpNet) {
        let own = self.nics[at];
        let nets = || self.interface(own).nets().filter(|net| is_global(net.addr()));
        let has_subnet = nets().any(|net| net.prefix_len() < net.max_prefix_len());
        if nets().any(|net| net.trunc() == to) || (to.prefix_len() == 0 && has_subnet) {
            return;
        }
        let on_link =
            if to.prefix_len() == to.max_prefix_len() { &self.holders } else { &self.points };
        for (_, &other) in on_link.range(to.network()..=to.broadcast()) {
            if self.nics[other].host != own.host {
                self.segments.union(at, other);
            }
        }
    }

    /// The interfaces on each segment, and the segment of each. If many are alone, those that come
    /// at the same place in their hosts share one: no route takes them to each other, and the
    /// router then needs few ports for them all.
    fn members(&mut self) -> (Vec<Vec<Nic>>, Vec<usize>) {
        let roots: Vec<usize> = (0..self.nics.len()).map(|at| self.segments.find_mut(at)).collect();
        let mut sizes = vec![0; roots.len()];
        roots.iter().for_each(|&root| sizes[root] += 1);
        let pools = sizes.iter().filter(|&&size| size == 1).count() > MOST_LONE_SEGMENTS;
        let mut numbers = BTreeMap::new();
        let mut members = Vec::new();
        let mut places = Vec::new();
        for (&nic, &root) in self.nics.iter().zip(&roots) {
            let key = if pools && sizes[root] == 1 { Err(nic.index) } else { Ok(root) };
            let segment = *numbers.entry(key).or_insert(members.len());
            members.resize_with(numbers.len(), Vec::new);
            members[segment].push(nic);
            places.push(segment);
        }
        (members, places)
    }

    /// A router with a port on each segment, which holds that segment's `gateways`, and with a
    /// route to each subnet.
    fn router(&self, members: &[Vec<Nic>], gateways: &[BTreeSet<IpAddr>]) -> Machine {
        let mut interfaces = vec![Interface::loopback()];
        let mut cables = vec![Cable { host_only: true, segment: None }];
        let mut routes = Vec::new();
        for (segment, (nics, gateways)) in (0..).zip(members.iter().zip(gateways)) {
            let mut port =
                Interface::new(format!("net{segment}"), gateways.iter().map(|&via| via.into()));
            port.mtu = nics.iter().map(|&nic| self.interface(nic).mtu).max().unwrap_or(port.mtu);
            let subnets: BTreeSet<IpNet> =
                nics.iter().flat_map(|&nic| self.reached_by(nic)).collect();
            routes
                .extend(subnets.into_iter().map(|to| Route::new(to, None, Some(interfaces.len()))));
            interfaces.push(port);
            cables.push(Cable { host_only: false, segment: Some(segment) });
        }
        let mut name = "gateway".to_owned();
        while self.machines.iter().any(|machine| machine.host.name == name) {
            name.push('_');
        }
        let mut host = Host::new(name, interfaces);
        host.routes = routes;
        Machine {
            host: Shared::new(host),
            cables,
            firewall: Default::default(),
            ranks: 0,
            forwards: true,
            limits: Limits::default(),
            job_key: 0,
        }
    }

    /// An interface's subnets. An uplink also leads to the single addresses that its host
    /// announces, which are on loopback or on a dummy interface.
    fn reached_by(&self, nic: Nic) -> impl Iterator<Item = IpNet> {
        let machine = &self.machines[nic.host.index()];
        let is_uplink = is_next_hop(machine, nic.index);
        let is_idle = move |at: &usize| is_uplink && !is_next_hop(machine, *at as u32);
        let idle = (0..machine.host.interfaces.len()).filter(is_idle);
        let announced = idle
            .flat_map(|at| machine.host.interfaces[at].nets())
            .filter(|net| matches!(net, IpNet::V4(net) if net.prefix_len() == 32));
        let nets = self.interface(nic).nets().chain(announced);
        nets.filter(|net| is_global(net.addr())).map(|net| net.trunc())
    }
}

/// Whether some route goes through a gateway on this interface.
fn is_next_hop(machine: &Machine, index: u32) -> bool {
    let mut hops = machine.host.routes.iter().flat_map(Route::next_hops);
    hops.any(|hop| hop.interface == index as usize && hop.via.is_some())
}
