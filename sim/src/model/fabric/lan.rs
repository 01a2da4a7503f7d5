//! A short cut through routing for the commonest case: two hosts on one plain subnet, and no fault
//! that could stop a packet at either.
//!
//! Debug builds hold every answer to that of the full rules.

use std::net::{IpAddr, Ipv4Addr};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wireup_protocol::host::{IpNet, Route, Table};

use super::{Fabric, HostId, Nic, Packet, PathMetrics, State, Topology};
use crate::model::faults::Condition;

/// Addresses that reach each other directly, and whose paths are all alike.
#[derive(Debug, Default)]
pub(super) struct Lans {
    /// Each address's interface and LAN.
    members: FxHashMap<u32, (Nic, u32)>,
    /// Each host's LANs, with the index of its interface and its address on each.
    by_host: Vec<SmallVec<[(u32, u32, Ipv4Addr); 1]>>,
    /// In Mb/s, by LAN.
    speeds: Vec<u32>,
}

/// Where a dial goes that meets nothing on its way, in either direction.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    pub(crate) source: IpAddr,
    pub(crate) host: HostId,
    pub(crate) metrics: PathMetrics,
}

impl Lans {
    pub(super) fn new(topology: &Topology) -> Self {
        let (mut lans, mut numbers) = (Self::default(), FxHashMap::default());
        for (host, machine) in (0..).map(HostId).zip(&topology.machines) {
            let mut own = SmallVec::new();
            let is_simple = machine.firewall.is_empty()
                && machine.host.rules.is_empty()
                && machine.host.routes.iter().all(|route| route.table == Table::MAIN);
            for (index, interface) in (0..).zip(&machine.host.interfaces).filter(|_| is_simple) {
                let nic = Nic { host, index };
                for net in interface.nets().filter(|&net| is_plain(topology, nic, net)) {
                    let IpAddr::V4(address) = net.addr() else { continue };
                    let key = (topology.segment(nic), net.trunc(), interface.speed, interface.mtu);
                    let lan = *numbers.entry(key).or_insert_with(|| {
                        lans.speeds.push(interface.speed);
                        lans.speeds.len() as u32 - 1
                    });
                    lans.members.insert(address.to_bits(), (nic, lan));
                    own.push((lan, index, address));
                }
            }
            lans.by_host.push(own);
        }
        lans
    }
}

/// Whether the host alone holds the address, and sends everything for its subnet straight from it.
fn is_plain(topology: &Topology, nic: Nic, net: IpNet) -> bool {
    let (host, interface) = (&topology.machine(nic.host).host, topology.interface(nic));
    let mut within = host.routes.iter().filter(|route| net.contains(&route.to));
    let mut direct = Route::new(net.trunc(), None, Some(nic.index()));
    direct.source = Some(net.addr());
    within.next().is_some_and(|route| {
        direct.metric = route.metric;
        *route == direct
    }) && within.next().is_none()
        && topology.holders(net.addr()) == [nic.host]
        && topology.segment(nic).is_some()
        && interface.up
        && interface.carrier
        && topology.network.switch_mtu.is_none_or(|mtu| interface.mtu <= mtu)
}

/// A fault on any interface of a host counts, since one interface may answer ARP for another.
fn may_stop(condition: &Condition, hosts: [HostId; 2]) -> bool {
    match condition {
        Condition::LinkDown(nics) | Condition::Firewall(nics, _) | Condition::Nat(nics, _) => {
            hosts.into_iter().any(|host| nics.has_one_of(host))
        }
        Condition::Partition { groups, .. } => {
            let [a, b] =
                hosts.map(|host| groups.iter().position(|it| it.binary_search(&host).is_ok()));
            a.zip(b).is_some_and(|(a, b)| a != b)
        }
        Condition::Impair(..) => false,
    }
}

impl Fabric<'_> {
    /// `from` is the source that the dialler has bound, if any.
    #[inline]
    pub(crate) fn direct(&self, own: HostId, from: Option<IpAddr>, to: IpAddr) -> Option<Direct> {
        let (lans, IpAddr::V4(address)) = (&self.topology.lans, to) else { return None };
        let &(nic, lan) =
            lans.members.get(&address.to_bits()).filter(|(nic, _)| nic.host != own)?;
        let &(_, index, source) = lans.by_host[own.index()]
            .iter()
            .find(|(own, _, source)| *own == lan && from.is_none_or(|from| from == *source))?;
        let (host, mut metrics) = (nic.host, self.base_metrics().at(lans.speeds[lan as usize]));
        if !self.conditions.is_empty() {
            if self.conditions().any(|condition| may_stop(condition, [own, host])) {
                return None;
            }
            let nics = [Nic { host: own, index }, nic];
            self.impair(&mut metrics, |on| {
                on.is_none_or(|on| nics.iter().any(|&it| on.contains(it)))
            });
        }
        let direct = Direct { source: source.into(), host, metrics };
        debug_assert!(self.agrees(own, direct.source, (host, to), direct.metrics));
        debug_assert!(self.agrees(host, to, (own, direct.source), direct.metrics));
        Some(direct)
    }

    fn agrees(
        &self,
        own: HostId,
        from: IpAddr,
        (host, to): (HostId, IpAddr),
        metrics: PathMetrics,
    ) -> bool {
        let syn = Packet::tcp((from, 0).into(), (to, 0).into(), State::New);
        self.topology.machine(own).host.source_for(to) == Some(from)
            && self.route(own, &syn).is_ok_and(|path| {
                path.host == host
                    && self.metrics(&path, self.route_mtu(host, &syn.reply())) == metrics
            })
    }
}
