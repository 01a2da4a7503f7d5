//! The search for the ranks' filter on interfaces.
//!
//! Candidates are tried on a few meetings. The best is then tried on all, and a meeting at which it
//! fails joins the few for another round.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use wireup_protocol::advisor::{Change, Item, Values};
use wireup_protocol::host::Interface;

use super::{Start, Wish, is_sound, removals, wish};
use crate::explain::bench::{Bench, Meeting, Opening, Setup, connected};
use crate::explain::classes::FEW_HOSTS;
use crate::explain::cluster::has_address;
use crate::explain::picks::{Picks, Rail};
use crate::explain::warnings::needs_lax_filter;
use crate::model::interface_kind::{InterfaceKind, common_name};

/// How many networks or names a list is chosen from.
const MOST_ITEMS: usize = 24;
/// The seeds on which a fix must connect, since crossing dials are a race.
const SEEDS: u64 = 4;

/// The subnets and the names that a filter can hold, each with how far it is wanted.
pub(super) type Items = [Vec<(Item, Wish)>; 2];

/// Less is better, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// The least wanted interface in use.
    wish: Wish,
    /// Whether it works only by luck, or only if `rp_filter` is as lax as was assumed.
    fragile: bool,
    /// A tunnel runs over another rail, so it adds nothing.
    tunnelled: bool,
    /// Those without a detour, which may only be slipping past what blocks a rail.
    rails: Reverse<usize>,
    /// Links whose packets leave by another interface than their address's.
    detours: usize,
    /// Changes to anything but the filters.
    side_effects: usize,
    /// Settings to remove from files and the environment.
    removals: usize,
    settings: usize,
    items: usize,
}

pub(super) fn items(bench: &Bench, given: &Setup) -> Items {
    let subnets = |interface: &Interface| {
        let nets = interface.nets().filter(|net| net.addr().is_ipv4() && net.prefix_len() < 32);
        nets.map(|net| Item::Subnet(net.trunc())).collect()
    };
    let names =
        |it: &Interface| Vec::from_iter(has_address(it).then(|| Item::Name(it.name.clone())));
    let hosts = bench.cluster.hosts.len();
    // A subnet must be one that most hosts are on.
    [
        commonest(bench, given, &subnets, if hosts <= 3 { 1 } else { hosts / 2 + 1 }),
        commonest(bench, given, &names, 1),
    ]
}

/// The most wanted first, then the commonest, and then the fastest.
fn commonest(
    bench: &Bench,
    given: &Setup,
    items: &dyn Fn(&Interface) -> Vec<Item>,
    least_holders: usize,
) -> Vec<(Item, Wish)> {
    let mut found: BTreeMap<Item, (usize, u32, Wish)> = BTreeMap::new();
    for machine in bench.cluster.hosts.iter().map(|&host| bench.cluster.machine(host)) {
        for (interface, cable) in machine.host.interfaces.iter().zip(&machine.cables) {
            if interface.up && interface.carrier && cable.segment.is_some() && !cable.host_only {
                for item in items(interface) {
                    let (holders, speed, least) = found.entry(item).or_insert((0, 0, Wish::Wanted));
                    *holders += 1;
                    *speed = interface.speed.max(*speed);
                    *least = wish(given, interface).max(*least);
                }
            }
        }
    }
    let mut found: Vec<_> = found.into_iter().filter(|(_, it)| it.0 >= least_holders).collect();
    found.sort_by_key(|&(_, (holders, speed, wish))| (wish, Reverse((holders, speed))));
    found.into_iter().take(MOST_ITEMS).map(|(item, (.., wish))| (item, wish)).collect()
}

pub(super) struct Search<'a> {
    bench: &'a Bench<'a>,
    start: Start<'a>,
    few: &'a [Meeting],
    tried: BTreeMap<Values, Option<Cost>>,
    /// In the order tried, which breaks ties.
    working: Vec<(Cost, Values)>,
}

impl Search<'_> {
    /// The best of `bases` with any filter that connects at every meeting.
    pub(super) fn best(
        bench: &Bench,
        start: Start,
        items: &Items,
        bases: &[Values],
    ) -> Option<Setup> {
        let mut few = Vec::from_iter(start.witness);
        let cases = &bench.survey(start.setup).cases;
        let others =
            cases.iter().map(|case| case.trial.meeting).filter(|&it| Some(it) != start.witness);
        few.extend(others.take(if cases.len() <= FEW_HOSTS { FEW_HOSTS } else { 1 }));
        'round: loop {
            let mut search =
                Search { bench, start, few: &few, tried: BTreeMap::new(), working: Vec::new() };
            search.run(items, bases);
            let mut working = search.working;
            working.sort_by_key(|(cost, _)| *cost);
            for (_, values) in &working {
                let setup =
                    bench.setup(start.setup.version, values).expect("it has been simulated");
                if !few.iter().all(|&meeting| is_steady(bench, &setup, meeting)) {
                    continue;
                }
                let survey = bench.survey(&setup);
                let is_bad = |it: &Meeting| {
                    start.shuns_doubt && Picks::new(bench, &setup, *it).doubt().is_some()
                };
                let doubtful = survey.cases.iter().map(|case| case.trial.meeting).find(is_bad);
                // The rarest classes come last, and are the likeliest to fail.
                match survey.failures().next_back().map(|case| case.trial.meeting).or(doubtful) {
                    Some(meeting) => {
                        assert!(!few.contains(&meeting), "the settings connect at those");
                        few.push(meeting);
                        continue 'round;
                    }
                    None if bench.run_as_written(&setup).is_none_or(|it| connected(&it)) => {
                        return Some(setup);
                    }
                    None => {}
                }
            }
            return None;
        }
    }

    fn run(&mut self, [subnets, names]: &Items, bases: &[Values]) {
        let advisor = self.bench.advisor;
        // If the trouble was elsewhere, the given filters stay.
        let is_steady = |values| {
            let setup = self.bench.setup(self.start.setup.version, values);
            setup.is_ok_and(|setup| self.few.iter().all(|&it| is_steady(self.bench, &setup, it)))
        };
        if is_steady(&bases[0]) && self.cost(bases[0].clone()).is_some() {
            return;
        }
        for wish in [Wish::Wanted, Wish::NotIncluded, Wish::Excluded] {
            for base in bases {
                let including = |kept: &[Item]| advisor.changed(base, Change::Include(kept));
                self.grow(subnets, wish, &including);
                self.grow(names, wish, &including);
                self.exclude(base, names, wish);
                // The given filters may be needless, or sound by themselves.
                self.cost(advisor.changed(base, Change::NoFilter));
                let given = &self.start.setup.plan;
                if !given.included().is_empty() {
                    self.cost(including(given.included()));
                }
                self.cost(base.clone());
            }
            if self.working.iter().any(|(cost, _)| cost.wish <= wish) {
                return;
            }
        }
        if !self.bench.cluster.job.spans_hosts {
            self.cost(advisor.changed(&bases[0], Change::Include(&[Item::Name("lo".to_owned())])));
        }
    }

    /// Tries the items together and alone, and adds one at a time for as long as that gains a rail.
    /// The order of an include list decides who is paired with whom, so each is tried at both ends.
    fn grow(&mut self, items: &[(Item, Wish)], wish: Wish, settings: &dyn Fn(&[Item]) -> Values) {
        let items: Vec<Item> =
            items.iter().filter(|it| it.1 <= wish).map(|it| it.0.clone()).collect();
        if items.is_empty() {
            return;
        }
        self.cost(settings(&items));
        let mut kept = Vec::new();
        let mut rails = Reverse(0);
        for item in items.chunks(1) {
            self.cost(settings(item));
            for longer in [[&kept[..], item].concat(), [item, &kept[..]].concat()] {
                let gains =
                    |it: &Cost| it.wish <= wish && !it.fragile && !it.tunnelled && it.rails < rails;
                if let Some(cost) = self.cost(settings(&longer)).filter(gains) {
                    kept = longer;
                    rails = cost.rails;
                    break;
                }
            }
        }
    }

    /// Lengthens the exclude list: by whatever is found guilty, and by all but some names.
    fn exclude(&mut self, base: &Values, names: &[(Item, Wish)], wish: Wish) {
        let bench = self.bench;
        let excluding = |list: &[Item]| bench.advisor.changed(base, Change::Exclude(list));
        let named = |interface: &Interface| Item::Name(common_name(&interface.name).to_owned());
        let repaired =
            bench.setup(self.start.setup.version, base).ok().filter(|_| wish != Wish::Excluded);
        let start = repaired.map_or(Vec::new(), |setup| setup.plan.excluded().to_vec());
        let mut list = start.clone();
        while list.len() < start.len() + MOST_ITEMS && self.cost(excluding(&list)).is_none() {
            let Ok(setup) = bench.setup(self.start.setup.version, &excluding(&list)) else { break };
            let guilty = self.few.iter().find_map(|&meeting| {
                let blames = Picks::new(bench, &setup, meeting).blames();
                let nics = blames.into_iter().flat_map(|(_, blame)| blame.guilty);
                nics.map(|nic| named(bench.topology.interface(nic))).find(|it| !list.contains(it))
            });
            let Some(guilty) = guilty else { break };
            list.push(guilty);
        }
        let is_left = |it: &&Interface| {
            has_address(it)
                && !start
                    .iter()
                    .any(|item| matches!(item, Item::Name(name) if it.name.starts_with(name)))
        };
        let others: BTreeSet<Item> =
            bench.cluster.interfaces().filter(is_left).map(named).collect();
        if others.len() <= MOST_ITEMS {
            self.grow(names, wish, &|kept| {
                let dropped = others.iter().filter(|name| !kept.contains(name));
                excluding(&start.iter().chain(dropped).cloned().collect::<Vec<_>>())
            });
        }
    }

    /// None unless the settings connect.
    fn cost(&mut self, values: Values) -> Option<Cost> {
        if let Some(&known) = self.tried.get(&values) {
            return known;
        }
        let cost = self.simulate(&values);
        self.working.extend(cost.map(|cost| (cost, values.clone())));
        self.tried.insert(values, cost);
        cost
    }

    fn simulate(&self, values: &Values) -> Option<Cost> {
        let bench = self.bench;
        // An interface's name may be one that no list can hold.
        let setup = bench.setup(self.start.setup.version, values).ok().filter(is_sound)?;
        let [own, given] = [values, &self.start.given.values]
            .map(|it| bench.advisor.changed(it, Change::NoFilter));
        let mut cost = Cost {
            wish: Wish::Wanted,
            fragile: false,
            tunnelled: false,
            rails: Reverse(0),
            detours: 0,
            side_effects: own.iter().filter(|(key, value)| given.get(*key) != Some(value)).count(),
            removals: removals(self.start.given, values).count(),
            // An empty set would leave the user with nothing to paste.
            settings: if values.is_empty() { usize::MAX } else { values.len() },
            items: setup.plan.included().len() + setup.plan.excluded().len(),
        };
        let all: Vec<Picks> =
            self.few.iter().map(|&meeting| Picks::new(bench, &setup, meeting)).collect();
        let is_sure = |picks: &Picks| !self.start.shuns_doubt || picks.doubt().is_none();
        if !all.iter().all(|picks| is_sure(picks) && bench.connects(&setup, picks.trial(), 0)) {
            return None;
        }
        for picks in
            all.iter().filter(|picks| picks.meeting.is_local() != bench.cluster.job.spans_hosts)
        {
            let rails = picks.rails(&bench.run(&setup, picks.trial(), Opening::Forward, 0));
            let (direct, detours): (Vec<&Rail>, Vec<&Rail>) =
                rails.iter().partition(|rail| rail.carriers == rail.holders);
            let distinct = |end: usize| {
                direct.iter().map(|it| it.carriers[end]).collect::<BTreeSet<_>>().len()
            };
            cost.rails.0 += distinct(0).min(distinct(1));
            cost.detours += detours.len();
            let in_use =
                rails.iter().flat_map(|rail| rail.holders).map(|nic| bench.topology.interface(nic));
            let mut is_lax_assumed = false;
            for interface in in_use {
                cost.wish = cost.wish.max(wish(self.start.setup, interface));
                cost.tunnelled |= InterfaceKind::of(&interface.name) == InterfaceKind::Tunnel;
                is_lax_assumed |= interface.rp_filter.is_none() && bench.cluster.written.is_none();
            }
            cost.fragile |= picks.has_broken_pair() || (is_lax_assumed && needs_lax_filter(picks));
        }
        Some(cost)
    }
}

/// Whether two hosts connect on several seeds, even if both send at once.
fn is_steady(bench: &Bench, setup: &Setup, meeting: Meeting) -> bool {
    let trial = Picks::new(bench, setup, meeting).trial();
    let crosses = |seed| connected(&bench.run(setup, trial, Opening::Together, seed));
    (0..SEEDS).all(|seed| bench.connects(setup, trial, seed) && crosses(seed))
}
