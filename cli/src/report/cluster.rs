//! The hosts of a run, simulated or recorded.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use wireup_protocol::Rank;
use wireup_protocol::host::{Host, Interface, IpNet, is_link_local};
use wireup_real::RealResult;
use wireup_sim::Scenario;

pub(super) struct Machine<'a> {
    pub(super) host: &'a Host,
    pub(super) ranks: Vec<Rank>,
    /// For each interface, what it is plugged into.
    pub(super) segments: Vec<Option<u32>>,
}

/// An interface: the index of its machine, and its own there.
pub(super) type Nic = (usize, usize);

#[derive(Default)]
pub(super) struct Cluster<'a> {
    pub(super) machines: Vec<Machine<'a>>,
    /// None for a rank that left no log.
    machine_of: Vec<Option<usize>>,
    holders: FxHashMap<IpAddr, usize>,
}

impl<'a> Cluster<'a> {
    pub(super) fn simulated(scenario: &'a Scenario) -> Self {
        let mut cluster = Self::default();
        for (host, ranks, segments) in scenario.cabling() {
            let machine = cluster.add(host, segments);
            (0..ranks).for_each(|_| cluster.place_next_rank(Some(machine)));
        }
        cluster
    }

    /// A recording knows no cables, so each subnet is taken for a segment.
    pub(super) fn recorded(result: &'a RealResult) -> Self {
        let (mut cluster, mut known, mut subnets) =
            (Self::default(), FxHashMap::default(), BTreeMap::new());
        let mut segment = |interface: &Interface| {
            let next = subnets.len() as u32;
            Some(*subnets.entry(subnet(interface)?).or_insert(next))
        };
        for host in &result.hosts {
            let machine = host.as_deref().map(|host| {
                *known.entry(host).or_insert_with(|| {
                    cluster.add(host, host.interfaces.iter().map(&mut segment).collect())
                })
            });
            cluster.place_next_rank(machine);
        }
        cluster
    }

    pub(super) fn size(&self) -> u32 {
        self.machine_of.len() as u32
    }

    pub(super) fn machine_of(&self, rank: Rank) -> Option<usize> {
        *self.machine_of.get(rank.index())?
    }

    pub(super) fn host_of(&self, rank: Rank) -> Option<&'a Host> {
        Some(self.machines[self.machine_of(rank)?].host)
    }

    /// The names of a rail's interfaces, in order.
    pub(super) fn rail(&self, nics: [Option<Nic>; 2]) -> [&'a str; 2] {
        let name = |(machine, index): Nic| &*self.machines[machine].host.interfaces[index].name;
        let [a, b] = nics.map(|nic| nic.map_or("?", name));
        [a.min(b), a.max(b)]
    }

    /// The interface of a rank's own host that holds an address.
    pub(super) fn nic(&self, rank: Rank, ip: IpAddr) -> Option<Nic> {
        Some((self.machine_of(rank)?, self.host_of(rank)?.holder_of(ip)?))
    }

    /// Where a rank's packets to an address end up, which is at home if its own host holds it.
    pub(super) fn destination(&self, rank: Rank, ip: IpAddr) -> Option<Nic> {
        self.nic(rank, ip).or_else(|| {
            let machine = *self.holders.get(&ip)?;
            Some((machine, self.machines[machine].host.holder_of(ip)?))
        })
    }

    fn add(&mut self, host: &'a Host, segments: Vec<Option<u32>>) -> usize {
        let index = self.machines.len();
        for net in host.interfaces.iter().flat_map(Interface::nets) {
            self.holders.entry(net.addr()).or_insert(index);
        }
        self.machines.push(Machine { host, ranks: Vec::new(), segments });
        index
    }

    fn place_next_rank(&mut self, machine: Option<usize>) {
        if let Some(machine) = machine {
            let rank = Rank(self.size());
            self.machines[machine].ranks.push(rank);
        }
        self.machine_of.push(machine);
    }
}

/// The subnet by which an interface is best known.
pub(super) fn subnet(interface: &Interface) -> Option<IpNet> {
    let outer = |net: &IpNet| !net.addr().is_loopback() && !is_link_local(net.addr());
    interface.nets().find(outer).map(|net| net.trunc())
}
