//! Every pair of hosts under one setup, by way of a few runs.
//!
//! Hosts of one shape on which the software does the same are a class. Every pair of classes is
//! traced through the fabric, and one of each likeness is simulated.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use wireup_protocol::job::RunResult;

use super::bench::{Bench, Meeting, OPENINGS, Opening, Setup, Trial, connected};
use super::classes::{FEW_HOSTS, place_of};
use super::ground::Kernels;
use super::picks::Picks;
use crate::model::fabric::HostId;

/// Tracing takes time by the square of this.
pub(super) const MOST_CLASSES: usize = 1_500;

pub(super) struct Survey {
    /// The first is a typical one. There is none if no rank needs the network.
    pub(super) cases: Vec<Case>,
    /// Largest first, each in order of name.
    pub(super) classes: Vec<Vec<HostId>>,
}

/// A trial that stands for some meetings.
pub(super) struct Case {
    pub(super) trial: Trial,
    /// Its own comes first.
    pub(super) meetings: Vec<Meeting>,
    /// With each host sending first.
    pub(super) results: [Rc<RunResult>; 2],
}

impl Case {
    /// The first opening that fails.
    pub(super) fn failure(&self) -> Option<(Opening, &RunResult)> {
        OPENINGS.into_iter().zip(self.results.iter().map(|it| &**it)).find(|it| !connected(it.1))
    }
}

impl Survey {
    pub(super) fn new(bench: &Bench, setup: &Setup) -> Self {
        let classes = classes(bench, setup);
        // A fault that comes and goes does not show in a trace.
        let runs_all = bench.cluster.hosts.len() <= FEW_HOSTS || !bench.faults.is_empty();
        let mut cases: Vec<Case> = Vec::new();
        let mut places = BTreeMap::new();
        for kernels in bench.likely_kernels() {
            for hosts in pairs(bench, setup, &classes) {
                let picks = Picks::new(bench, setup, Meeting { hosts, kernels });
                let likeness = (picks.likeness(), runs_all.then_some(hosts));
                let place = *places.entry(likeness).or_insert(cases.len());
                if place == cases.len() {
                    let trial = picks.trial();
                    let results = OPENINGS.map(|opening| bench.run(setup, trial, opening, 0));
                    cases.push(Case { trial, meetings: Vec::new(), results });
                }
                cases[place].meetings.push(picks.meeting);
            }
        }
        Self { cases, classes }
    }

    pub(super) fn failures(&self) -> impl DoubleEndedIterator<Item = &Case> {
        self.cases.iter().filter(|case| case.failure().is_some())
    }

    /// A host that is a class of its own, and is in every meeting that fails.
    pub(super) fn odd_host(&self) -> Option<HostId> {
        let meetings = || self.cases.iter().flat_map(|case| &case.meetings);
        let failed = || self.failures().flat_map(|case| &case.meetings);
        let is_odd = |host: &HostId| {
            self.classes.iter().any(|class| **class == [*host])
                && meetings().any(|it| !it.hosts.contains(host) && !it.is_local())
                && failed().all(|it| it.hosts.contains(host))
        };
        let odd: BTreeSet<HostId> = failed().next()?.hosts.into_iter().filter(is_odd).collect();
        // If a single pair fails, leaving out either host would do.
        odd.first().copied().filter(|_| odd.len() == 1)
    }
}

fn classes(bench: &Bench, setup: &Setup) -> Vec<Vec<HostId>> {
    let mut places = BTreeMap::new();
    let mut classes: Vec<Vec<HostId>> = Vec::new();
    for &id in &bench.cluster.hosts {
        let host = &bench.topology.machine(id).host;
        let endpoints = bench.endpoints(setup, Kernels::default(), id);
        let published = endpoints.as_ref().as_ref().ok().map(|endpoints| {
            let places = endpoints.published().iter().map(|it| {
                let nth = host.interfaces[it.interface].nets().position(|net| net.addr() == it.ip);
                (
                    place_of(host, it.interface),
                    nth,
                    it.ip.is_loopback(),
                    bench.shapes.speed_matters.then_some(it.bandwidth),
                    it.bandwidth.cmp(&endpoints.published()[0].bandwidth),
                )
            });
            (places.collect::<Vec<_>>(), endpoints.why_filter_is_ignored().is_some())
        });
        let place = *places.entry((bench.shapes.of(id), published)).or_insert(classes.len());
        classes.resize_with(places.len(), Vec::new);
        classes[place].push(id);
    }
    classes.sort_by_key(|class| Reverse(class.len()));
    classes
}

/// The pairs of hosts that stand for all, each in order of name.
fn pairs(bench: &Bench, setup: &Setup, classes: &[Vec<HostId>]) -> Vec<[HostId; 2]> {
    let cluster = bench.cluster;
    let mut by_name = vec![0; bench.topology.machines.len()];
    cluster.hosts.iter().enumerate().for_each(|(at, host)| by_name[host.index()] = at);
    let in_order = |a: HostId, b: HostId| {
        if by_name[a.index()] < by_name[b.index()] { [a, b] } else { [b, a] }
    };
    let mut pairs = Vec::new();
    if cluster.job.spans_hosts {
        // Pairing may depend on which rank is the lower, so each class meets another both ways.
        let ends = |class: &Vec<HostId>| {
            [class.iter().min(), class.iter().max()].map(|it| *it.expect("a class has a host"))
        };
        let ends: Vec<[HostId; 2]> = classes.iter().map(ends).collect();
        for (at, class) in classes.iter().enumerate() {
            pairs.extend(class.get(1).map(|&second| [class[0], second]));
            let met = if classes.len() <= MOST_CLASSES { at } else { at.min(1) };
            let [lowest, highest] = ends[at];
            for &[other_lowest, other_highest] in &ends[..met] {
                pairs.extend((other_lowest < highest).then(|| in_order(other_lowest, highest)));
                pairs.extend((lowest < other_highest).then(|| in_order(lowest, other_highest)));
            }
        }
    }
    let talks_to_itself = |&host: &HostId| match cluster.written {
        // A scenario's ranks have no shared memory, and its own workload is run too.
        Some(_) => !cluster.job.spans_hosts,
        None => cluster.ranks_on(host) > 1 && !setup.plan.shares_memory(),
    };
    pairs
        .extend(classes.iter().map(|class| class[0]).filter(talks_to_itself).map(|host| [host; 2]));
    pairs
}
