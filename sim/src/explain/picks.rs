//! The pairs that two hosts pick, and where the packets of each really go.

use std::collections::BTreeSet;
use std::net::IpAddr;

use wireup_protocol::host::is_link_local;
use wireup_protocol::job::RunResult;
use wireup_protocol::pairing::{Modules, Pair};

use super::cluster::Cluster;
use super::trial::{Setup, Trial};
use super::{Pick, some_of};
use crate::fabric::{Fabric, Nic, Obstacle, PacketKind};

/// What both hosts of a trial make of each other.
pub(super) struct Picks<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) trial: &'a Trial,
    fabric: Fabric<'a>,
    /// By end, or why TCP is turned off there.
    pub(super) modules: [Result<Modules, String>; 2],
    pairs: [Vec<Pair>; 2],
}

/// A pick, followed through the network.
pub(super) struct Followed {
    pub(super) end: usize,
    pub(super) pick: Pick,
    /// The holders of its two addresses.
    pub(super) nics: [Option<Nic>; 2],
}

/// A link by the interfaces that hold its addresses and those that carry it, each by end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rail {
    pub(super) carriers: [Nic; 2],
    pub(super) holders: [Nic; 2],
}

/// The distinct rails of a run's links.
pub(super) fn rails(trial: &Trial, result: &RunResult) -> BTreeSet<Rail> {
    let (fabric, topology) = (trial.fabric(), trial.topology());
    let rail = |by_rank: [IpAddr; 2]| {
        let ips = [0, 1].map(|end| by_rank[trial.rank_at(end)]);
        let holder = |end: usize| topology.holder_on(trial.hosts[end], ips[end]);
        let holders = [holder(0)?, holder(1)?];
        let leaves_by = |end: usize| {
            let trail = fabric.route(trial.hosts[end], ips[end], ips[1 - end], PacketKind::Reply);
            trail
                .ok()
                .filter(|trail| !trail.is_local())
                .map_or(holders[end], |trail| trail.ends()[0])
        };
        Some(Rail { carriers: [0, 1].map(leaves_by), holders })
    };
    result.links.iter().filter_map(|link| rail([link.a_addr, link.b_addr])).collect()
}

impl<'a> Picks<'a> {
    pub(super) fn new(cluster: &'a Cluster, trial: &'a Trial, setup: &Setup) -> Self {
        let modules = [0, 1]
            .map(|end| Modules::new(setup.version.scheme, trial.host(end), &setup.settings.mca));
        let pairs = [0, 1].map(|end| {
            let (Ok(own), Ok(peer)) = (&modules[end], &modules[1 - end]) else {
                return Vec::new();
            };
            let same_host = trial.hosts[0] == trial.hosts[1];
            let mut pairs: Vec<Pair> = own
                .pair(peer.published(), same_host, trial.rank_at(end) == 1)
                .into_iter()
                .flatten()
                .collect();
            pairs.dedup();
            pairs
        });
        Self { cluster, trial, fabric: trial.fabric(), modules, pairs }
    }

    pub(super) fn followed(&self) -> Vec<Followed> {
        (0..2)
            .flat_map(|end| self.pairs[end].iter().map(move |&pair| self.follow(end, pair)))
            .collect()
    }

    /// The interfaces that have a module.
    pub(super) fn in_use(&self, end: usize) -> BTreeSet<Nic> {
        let published = self.modules[end].iter().flat_map(Modules::published);
        published
            .map(|address| Nic { host: self.trial.hosts[end], index: address.interface as u32 })
            .collect()
    }

    fn follow(&self, end: usize, pair: Pair) -> Followed {
        let (topology, hosts) = (self.trial.topology(), self.trial.hosts);
        let (own, peer) = (self.trial.host(end), self.trial.host(1 - end));
        let source = pair.from.or_else(|| own.source_for(pair.to));
        let from = source.and_then(|source| topology.holder_on(hosts[end], source));
        let to = topology.holder_on(hosts[1 - end], pair.to);
        let mut pick = Pick {
            from: from.map_or(own.name.clone(), |nic| topology.name(nic)),
            from_addr: source,
            to: to.map_or(peer.name.clone(), |nic| topology.name(nic)),
            to_addr: pair.to,
            carried_by: None,
            problem: None,
        };
        pick.problem = self.send(end, pair, &mut pick).err();
        Followed { end, pick, nics: [from, to] }
    }

    /// Follows a dial there and back, and fails with what stops it.
    fn send(&self, end: usize, pair: Pair, pick: &mut Pick) -> Result<(), String> {
        let (topology, to) = (self.trial.topology(), pair.to);
        let (own, peer) = (self.trial.hosts[end], self.trial.hosts[1 - end]);
        let name = |end: usize| &self.trial.host(end).name;
        if own != peer && topology.holder_on(own, to).is_some() {
            return Err(format!("it never leaves {}", name(end)));
        }
        if is_link_local(to) {
            return Err("a link-local address means nothing without an interface".to_owned());
        }
        let source = pick.from_addr.ok_or_else(|| format!("{} has no route to {to}", name(end)))?;
        if source.is_loopback() && own != peer {
            return Err("a loopback source cannot leave its host".to_owned());
        }
        let stopped = |obstacle: Obstacle| {
            self.clash(end, source)
                .or_else(|| self.clash(1 - end, to))
                .unwrap_or_else(|| obstacle.describe(topology))
        };
        let trail = self.fabric.route(own, source, to, PacketKind::Opening).map_err(stopped)?;
        if trail.host != peer {
            return Err(format!(
                "it reaches {}, which has that address too",
                topology.machine(trail.host).host.name
            ));
        }
        pick.carried_by = Some(trail.ends().map(|nic| topology.name(nic)));
        if trail.source == source {
            let back = self.fabric.route(peer, to, source, PacketKind::Reply);
            back.map_err(|obstacle| format!("the answer cannot get back: {}", stopped(obstacle)))?;
        }
        let expected: Vec<IpAddr> = self.pairs[1 - end].iter().map(|pair| pair.to).collect();
        if !expected.contains(&trail.source) {
            let expected =
                if expected.is_empty() { "no address".to_owned() } else { some_of(expected) };
            return Err(format!(
                "{} drops the connection, because it comes from {} and {} is expected at {expected}",
                name(1 - end),
                trail.source,
                name(end)
            ));
        }
        let black_hole = self.fabric.black_hole(&trail, self.fabric.mtu_of_ends(&trail));
        black_hole.map_or(Ok(()), |obstacle| Err(obstacle.describe(topology)))
    }

    /// Tells of a real interface whose address another host has too.
    fn clash(&self, end: usize, ip: IpAddr) -> Option<String> {
        let nic = self.trial.topology().holder_on(self.trial.hosts[end], ip)?;
        let holders = self.cluster.shared.get(&ip).filter(|_| !self.is_host_only(nic))?;
        Some(format!(
            "several hosts have {ip}: {}",
            some_of(holders.iter().map(|&host| self.cluster.name(host)))
        ))
    }

    pub(super) fn is_host_only(&self, nic: Nic) -> bool {
        self.trial.topology().machine(nic.host).sockets[nic.index()].host_only
    }

    pub(super) fn segment(&self, nic: Nic) -> Option<u32> {
        self.trial.topology().machine(nic.host).sockets[nic.index()].segment
    }
}
