//! The pairs of addresses that two hosts pick, and where the packets of each really go.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use wireup_protocol::host::Host;
use wireup_protocol::job::RunResult;
use wireup_protocol::pairing::Published;
use xxhash_rust::xxh3::Xxh3;

use super::bench::{Bench, Meeting, SetUp, Setup, Trial};
use super::dial::{Dial, EPHEMERAL_PORTS, Problem, holder};
use crate::model::fabric::{Cable, DoubtfulRule, Nic, Packet, State, Topology};

/// What both hosts of a meeting make of each other. An end is 0 or 1, as in [`Meeting::hosts`].
pub(super) struct Picks<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) setup: &'a Setup,
    pub(super) meeting: Meeting,
    pub(super) ends: [Rc<SetUp>; 2],
    /// Each with the end that dials.
    pub(super) dials: Vec<(usize, Dial)>,
}

/// A link by the interfaces that hold its addresses and those that carry it, each by end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rail {
    pub(super) carriers: [Nic; 2],
    pub(super) holders: [Nic; 2],
}

impl<'a> Picks<'a> {
    pub(super) fn new(bench: &'a Bench<'a>, setup: &'a Setup, meeting: Meeting) -> Self {
        let Meeting { hosts, kernels } = meeting;
        let ends = hosts.map(|host| bench.endpoints(setup, kernels, host));
        let pairs = [0, 1].map(|end| match (&*ends[end], &*ends[1 - end]) {
            (Ok(own), Ok(peer)) => {
                own.picks(peer.published(), meeting.is_local(), meeting.rank_at(end) == 1)
            }
            _ => Vec::new(),
        });
        let topology = bench.topology_with(kernels);
        let fabric = bench.fabric(&topology);
        let mut dials = Vec::new();
        for end in 0..2 {
            let hosts = [hosts[end], hosts[1 - end]];
            let ports =
                setup.plan.ports(bench.cluster.ranks_on(hosts[1])).unwrap_or(EPHEMERAL_PORTS);
            for &pair in &pairs[end] {
                let mut dial =
                    Dial::to_any_of(&fabric, hosts, pair, &ports, &bench.shapes.port_edges);
                let seen = dial.there.as_ref().map(|path| path.source).filter(|_| dial.opens());
                let is_unexpected = |&seen: &IpAddr| pairs[1 - end].iter().all(|it| it.to != seen);
                if let Some(seen) =
                    seen.filter(|seen| setup.plan.checks_source() && is_unexpected(seen))
                {
                    dial.problem = Some(Problem::Unexpected { seen });
                }
                dials.push((end, dial));
            }
        }
        Self { bench, setup, meeting, ends, dials }
    }

    /// The run that shows the worst of it: on a port that is closed, if the ranks' range has one.
    pub(super) fn trial(&self) -> Trial {
        let closed = self.dials.iter().filter(|(_, dial)| !dial.opens());
        let first = *self.setup.plan.ports(1).unwrap_or(EPHEMERAL_PORTS).start();
        Trial {
            meeting: self.meeting,
            port: closed.map(|(_, it)| it.to.port()).max().unwrap_or(first),
        }
    }

    /// A digest of all that a run's outcome depends on, with no name or address in it.
    pub(super) fn likeness(&self) -> u128 {
        let mut digest = Xxh3::new();
        (self.meeting.is_local(), self.meeting.rank_at(0), self.doubt().is_some())
            .hash(&mut digest);
        for end in 0..2 {
            (self.ends[end].is_ok(), self.host(end).big_endian, self.published(end).len())
                .hash(&mut digest);
            self.published(end)
                .iter()
                .for_each(|it| (it.bandwidth, it.ip.is_ipv6()).hash(&mut digest));
        }
        for (end, dial) in &self.dials {
            let place =
                |end: usize, ip| self.published(end).iter().position(|it| Some(it.ip) == ip);
            (end, place(*end, dial.source), place(1 - end, Some(dial.to.ip()))).hash(&mut digest);
            (dial.problem.as_ref().map(std::mem::discriminant), dial.error).hash(&mut digest);
            let ends = dial.there.as_ref().map(|path| path.ends());
            ends.map(|ends| ends.map(Some) == self.holders(*end, dial)).hash(&mut digest);
        }
        digest.digest128()
    }

    /// Interfaces and names are the same whatever the kernels are like.
    pub(super) fn topology(&self) -> &'a Topology {
        &self.bench.topology
    }

    pub(super) fn host(&self, end: usize) -> &'a Host {
        &self.topology().machine(self.meeting.hosts[end]).host
    }

    pub(super) fn cable(&self, nic: Nic) -> Cable {
        self.topology().machine(nic.host).cables[nic.index()]
    }

    pub(super) fn published(&self, end: usize) -> &[Published] {
        self.ends[end].as_ref().as_ref().map_or(&[], |it| it.published())
    }

    /// The interfaces that an end uses.
    pub(super) fn in_use(&self, end: usize) -> BTreeSet<Nic> {
        let host = self.meeting.hosts[end];
        self.published(end).iter().map(|it| Nic { host, index: it.interface as u32 }).collect()
    }

    /// The interfaces that hold a dial's source and its target.
    pub(super) fn holders(&self, end: usize, dial: &Dial) -> [Option<Nic>; 2] {
        let on = |end: usize, ip| holder(self.topology(), self.meeting.hosts[end], ip);
        [dial.source.and_then(|source| on(end, source)), on(1 - end, dial.to.ip())]
    }

    pub(super) fn has_broken_pair(&self) -> bool {
        self.dials.iter().any(|(_, dial)| dial.problem.is_some())
    }

    pub(super) fn doubt(&self) -> Option<(DoubtfulRule, usize, &Dial)> {
        self.dials.iter().find_map(|(end, dial)| Some((dial.doubt()?, *end, dial)))
    }

    /// The distinct rails of a run's links.
    pub(super) fn rails(&self, result: &RunResult) -> BTreeSet<Rail> {
        let topology = self.bench.topology_with(self.meeting.kernels);
        let fabric = self.bench.fabric(&topology);
        let port = self.trial().port;
        let rail = |by_rank: [IpAddr; 2]| {
            let ips = [0, 1].map(|end| by_rank[self.meeting.rank_at(end)]);
            let holder = |end: usize| holder(&topology, self.meeting.hosts[end], ips[end]);
            let holders = [holder(0)?, holder(1)?];
            let leaves_by = |end: usize| {
                let [from, to] = [end, 1 - end].map(|end| SocketAddr::new(ips[end], port));
                let path = fabric
                    .route(self.meeting.hosts[end], &Packet::tcp(from, to, State::Established));
                path.ok()
                    .filter(|path| !path.is_local())
                    .map_or(holders[end], |path| path.ends()[0])
            };
            Some(Rail { carriers: [0, 1].map(leaves_by), holders })
        };
        result.links.iter().filter_map(|link| rail([link.a_addr, link.b_addr])).collect()
    }
}
