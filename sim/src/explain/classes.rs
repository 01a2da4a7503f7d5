//! Which hosts are alike, and so which pairs of hosts stand for all the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use wireup_protocol::host::{Interface, IpNet};
use wireup_protocol::text::{count, list};

use super::Class;
use super::cluster::{Cluster, addresses, is_global};
use crate::fabric::{HostId, Nic};
use crate::scenario::faults::{Condition, Effect};
use crate::scenario::hosts::is_host_only_name;

/// With no more hosts than this, every pair is simulated.
const FEW_HOSTS: usize = 6;
/// With no more classes than this, each meets every other.
const FEW_CLASSES: usize = 16;
const WITH_MTU: &str = " with MTU ";

/// What Open MPI or the network can tell of a host, without the host's own numbers.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Traits {
    /// In words that follow "has".
    shown: BTreeSet<String>,
    order: Vec<String>,
    /// Differences that matter to the simulation, and would tell a person nothing.
    hidden: Vec<String>,
}

/// The hosts to simulate.
pub(super) struct Sample {
    /// In each, the first host's name sorts first. The first pair is a typical one.
    pub(super) pairs: Vec<[HostId; 2]>,
    /// Those that stand for no other.
    pub(super) loners: BTreeSet<HostId>,
}

pub(super) fn sort(cluster: &Cluster, assumptions: &mut Vec<String>) -> (Vec<Class>, Sample) {
    let prefixes = Prefixes::new(cluster);
    let mut by_traits: BTreeMap<Traits, Vec<usize>> = BTreeMap::new();
    for (at, &host) in cluster.hosts.iter().enumerate() {
        by_traits.entry(traits(cluster, host, &prefixes)).or_default().push(at);
    }
    let mut classes: Vec<&[usize]> = by_traits.values().map(Vec::as_slice).collect();
    classes.sort_by_key(|hosts| (Reverse(hosts.len()), hosts[0]));
    let id = |at: usize| cluster.hosts[at];
    let alone = classes.iter().filter(|hosts| hosts.len() == 1 || cluster.hosts.len() <= FEW_HOSTS);
    let sample = Sample {
        pairs: pairs(cluster, &classes, assumptions).into_iter().map(|pair| pair.map(id)).collect(),
        loners: alone.flat_map(|hosts| hosts.iter().copied().map(id)).collect(),
    };
    (shown(cluster, &by_traits), sample)
}

/// Hosts are counted in `cluster.hosts`.
fn pairs(
    cluster: &Cluster,
    classes: &[&[usize]],
    assumptions: &mut Vec<String>,
) -> Vec<[usize; 2]> {
    let hosts = cluster.hosts.len();
    if hosts == 1 {
        return vec![[0, 0]];
    }
    if hosts <= FEW_HOSTS {
        return (0..hosts).flat_map(|a| (a + 1..hosts).map(move |b| [a, b])).collect();
    }
    let mut pairs = Vec::new();
    let mut first_to_hold: BTreeMap<IpAddr, usize> = BTreeMap::new();
    for (at, class) in classes.iter().enumerate() {
        pairs.extend(class.get(1).map(|&second| [class[0], second]));
        let met = if classes.len() <= FEW_CLASSES { at } else { at.min(1) };
        pairs.extend(classes[..met].iter().map(|other| [other[0], class[0]]));
        let own = addresses(&cluster.machine(cluster.hosts[class[0]]).host);
        for ip in own.filter(|ip| cluster.shared.contains_key(ip)) {
            pairs.push([*first_to_hold.entry(ip).or_insert(class[0]), class[0]]);
        }
    }
    let mut seen = BTreeSet::new();
    pairs.iter_mut().for_each(|pair| pair.sort_unstable());
    pairs.retain(|&pair| pair[0] != pair[1] && seen.insert(pair));
    let simulated = count(pairs.len(), "pair");
    assumptions.push(if classes.len() <= FEW_CLASSES {
        format!("Hosts that are alike behave alike, so {simulated} of hosts stood for all.")
    } else {
        format!(
            "The hosts are of {} kinds. Each kind was tried with itself, the commonest kind and those that share an address with it ({simulated}), and other pairs behave alike.",
            classes.len()
        )
    });
    pairs
}

fn shown(cluster: &Cluster, by_traits: &BTreeMap<Traits, Vec<usize>>) -> Vec<Class> {
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (traits, hosts) in by_traits {
        groups.entry((&traits.shown, &traits.order)).or_default().extend(hosts);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.iter_mut().for_each(|(_, hosts)| hosts.sort_unstable());
    groups.sort_by_key(|(_, hosts)| (Reverse(hosts.len()), hosts[0]));
    let (usual, usual_order) = groups[0].0;
    let class = |((own, order), hosts): &((&BTreeSet<String>, &Vec<String>), Vec<usize>)| {
        let mut differences: Vec<String> =
            own.difference(usual).map(|it| format!("has {it}")).collect();
        differences.extend(usual.difference(own).filter_map(|it| lack(it, own, order)));
        // A route mostly comes and goes with an interface, which says more.
        if differences.iter().any(|it| !it.contains(" a route ")) {
            differences.retain(|it| !it.contains(" a route "));
        }
        if differences.is_empty() && *order != usual_order {
            differences.push(format!("has its interfaces in the order {}", list(*order)));
        }
        Class {
            hosts: hosts.iter().map(|&at| cluster.name(cluster.hosts[at]).to_owned()).collect(),
            differences,
        }
    };
    groups.iter().map(class).collect()
}

/// How to say that a host lacks a usual trait. No trait stands for the default MTU.
fn lack(usual: &str, own: &BTreeSet<String>, interfaces: &[String]) -> Option<String> {
    let is_present = |(name, _): &(&str, &str)| interfaces.iter().any(|it| it == name);
    let Some((name, mtu)) = usual.split_once(WITH_MTU).filter(is_present) else {
        return Some(format!("lacks {usual}"));
    };
    let with_mtu = format!("{name}{WITH_MTU}");
    let is_said = own.iter().any(|it| it.starts_with(&with_mtu));
    (!is_said).then(|| format!("has {with_mtu}1500 and not {mtu}"))
}

/// Docker names the bridge of each of its networks at random.
pub(super) fn common_name(interface: &Interface) -> &str {
    if interface.name.starts_with("br-") && is_host_only_name(&interface.name) {
        "br-"
    } else {
        &interface.name
    }
}

fn traits(cluster: &Cluster, id: HostId, prefixes: &Prefixes) -> Traits {
    let (machine, mut traits) = (cluster.machine(id), Traits::default());
    let host = &machine.host;
    for (index, interface) in (0..).zip(&host.interfaces) {
        let (name, socket) = (common_name(interface), machine.sockets[index as usize]);
        let addresses = interface.addresses.iter().filter(|address| is_global(address.net.addr()));
        if addresses.clone().next().is_none() {
            continue;
        }
        traits.order.push(name.to_owned());
        for address in addresses {
            let (net, name) = (address.net, address.label.as_deref().unwrap_or(name));
            let is_shared = cluster.shared.contains_key(&net.addr());
            let place = if is_shared {
                format!("at {net}")
            } else {
                format!("on {}", prefixes.name(net.trunc()))
            };
            traits.shown.insert(format!("{name} {place}"));
            traits.hidden.push(format!("{place} {:?}", prefixes.zone(net.addr())));
        }
        let states = [
            (!interface.up, "set down".to_owned()),
            (!interface.carrier && !socket.host_only, "without carrier".to_owned()),
            (interface.mtu != 1500, format!("with MTU {}", interface.mtu)),
            (
                interface.speed != Interface::DEFAULT_SPEED && !socket.host_only,
                format!("at {} Mb/s", interface.speed),
            ),
        ];
        traits.shown.extend(
            states.into_iter().filter(|state| state.0).map(|state| format!("{name} {}", state.1)),
        );
        let segment = socket.segment.filter(|segment| prefixes.crowded_segments.contains(segment));
        let faults = faults_on(cluster, Nic { host: id, index });
        traits.hidden.push(format!(
            "{segment:?} {} {} {} {faults:?}",
            socket.host_only, interface.speed, interface.bond_member
        ));
    }
    let mut routes: BTreeMap<String, usize> = BTreeMap::new();
    let mut table: Vec<_> = host.routes.iter().filter(|route| is_global(route.to.addr())).collect();
    table.sort_by_key(|route| route.metric);
    let mut taken = BTreeSet::new();
    for route in table {
        let dev = route.interface.map_or("nowhere", |index| common_name(&host.interfaces[index]));
        let via = match route.via {
            Some(via)
                if prefixes.is_private_to_a_host(route.to) || prefixes.is_near_one_host(via) =>
            {
                " via a gateway".to_owned()
            }
            Some(via) => format!(" via {via}"),
            None => String::new(),
        };
        *routes
            .entry(format!("a route to {}{via} by {dev}", prefixes.name(route.to)))
            .or_default() += 1;
        // Of two routes to one place the metric picks one, and else the order does.
        if !taken.insert(route.to) {
            traits.hidden.push(format!("{dev} loses"));
        }
    }
    traits.hidden.push(format!("{:?} {}", routes.values().collect::<Vec<_>>(), host.big_endian));
    traits.shown.extend(routes.into_keys());
    traits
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
    let faults = cluster.scenario.faults.iter().enumerate();
    faults.filter_map(|(at, fault)| Some((at, side(&fault.effect)?))).collect()
}

/// Every subnet and route destination in the cluster, and who is in it.
struct Prefixes {
    uses: FxHashMap<IpNet, Use>,
    lengths: BTreeSet<u8>,
    hosts: usize,
    /// Those with several interfaces.
    crowded_segments: BTreeSet<u32>,
}

#[derive(Default)]
struct Use {
    resident: Option<HostId>,
    crowded: bool,
    routes: usize,
}

impl Prefixes {
    fn new(cluster: &Cluster) -> Self {
        let mut uses: FxHashMap<IpNet, Use> = FxHashMap::default();
        let (mut lengths, mut segments, mut crowded_segments) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for machine in cluster.hosts.iter().map(|&host| cluster.machine(host)) {
            let nets = machine
                .host
                .interfaces
                .iter()
                .flat_map(Interface::nets)
                .map(|net| (net.trunc(), 0));
            for (prefix, routes) in
                nets.chain(machine.host.routes.iter().map(|route| (route.to, 1)))
            {
                uses.entry(prefix).or_default().routes += routes;
                lengths.insert(prefix.prefix_len());
            }
            let cabled = machine.sockets.iter().filter_map(|socket| socket.segment);
            crowded_segments.extend(cabled.filter(|&segment| !segments.insert(segment)));
        }
        for &host in &cluster.hosts {
            for prefix in addresses(&cluster.machine(host).host).flat_map(|ip| around(&lengths, ip))
            {
                uses.entry(prefix)
                    .and_modify(|it| it.crowded |= *it.resident.get_or_insert(host) != host);
            }
        }
        Self { uses, lengths, hosts: cluster.hosts.len(), crowded_segments }
    }

    /// Whether one host is in it and the others treat it alike, as with a subnet for its containers.
    /// Such a prefix differs from host to host, and yet sets none apart.
    fn is_private_to_a_host(&self, prefix: IpNet) -> bool {
        let is_private = |it: &Use| {
            it.resident.is_some() && !it.crowded && (it.routes <= 1 || it.routes * 2 > self.hosts)
        };
        self.hosts > FEW_HOSTS && self.uses.get(&prefix).is_some_and(is_private)
    }

    fn is_near_one_host(&self, ip: IpAddr) -> bool {
        around(&self.lengths, ip).any(|prefix| self.is_private_to_a_host(prefix))
    }

    fn name(&self, prefix: IpNet) -> String {
        if self.is_private_to_a_host(prefix) {
            format!("a /{} of one host", prefix.prefix_len())
        } else {
            prefix.to_string()
        }
    }

    /// The narrowest prefix around an address that can set hosts apart, as a wrong netmask does.
    fn zone(&self, ip: IpAddr) -> Option<IpNet> {
        around(&self.lengths, ip)
            .find(|&prefix| self.uses.contains_key(&prefix) && !self.is_private_to_a_host(prefix))
    }
}

/// Narrowest first.
fn around(lengths: &BTreeSet<u8>, ip: IpAddr) -> impl Iterator<Item = IpNet> {
    lengths.iter().rev().filter_map(move |&length| Some(IpNet::new(ip, length).ok()?.trunc()))
}
