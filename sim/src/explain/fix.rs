//! The search for the simplest settings that connect.
//!
//! Candidates are tried on a few pairs of hosts. The best is then tried on all, and a pair on which
//! it fails joins the few for another round.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use wireup_protocol::host::{Interface, IpNet};
use wireup_protocol::job::RunResult;
use wireup_protocol::pairing::Scheme;

use super::classes::common_name;
use super::cluster::is_global;
use super::picks::{Picks, rails};
use super::settings::{DISABLE_FAMILY, EXCLUDE, Given, INCLUDE, Values, Wish, modelled};
use super::trial::{Bench, Opening, Trial, connected};
use super::version::Version;
use super::{Remedy, Setting};

/// With no more trials than this, every candidate meets them all.
const FEW_TRIALS: usize = 6;
/// How many networks or names a list is chosen from.
const MOST_ITEMS: usize = 24;
/// The seeds on which a fix must connect, since crossing dials are a race.
const SEEDS: u64 = 4;

/// How VPNs and the overlays of containers are named.
const TUNNEL_PREFIXES: [&str; 10] =
    ["tun", "wg", "tailscale", "zt", "ppp", "flannel", "vxlan", "cilium", "weave", "genev"];

/// Less is better, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// The least wanted interface in use.
    wish: Wish,
    /// Whether it works only by luck, or only if `rp_filter` is as lax as was assumed.
    fragile: bool,
    /// A tunnel runs over another rail, so it adds nothing.
    tunnelled: bool,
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

/// Something that a filter can name.
struct Item {
    text: String,
    wish: Wish,
}

pub(super) fn find(
    bench: &Bench,
    version: Version,
    given: &Given,
    witness: usize,
) -> Option<(Values, Remedy)> {
    let all = bench.trials.len();
    let mut few: Vec<usize> =
        (0..if all <= FEW_TRIALS { all } else { 1 }).filter(|&at| at != witness).collect();
    few.insert(0, witness);
    'round: loop {
        let trials = few.iter().map(|&at| &bench.trials[at]).collect();
        let mut search =
            Search { bench, version, given, trials, tried: BTreeMap::new(), working: Vec::new() };
        search.run();
        search.working.sort_by_key(|(cost, _)| *cost);
        for (_, values) in &search.working {
            let setup = bench.setup(version, values).ok()?;
            let is_steady = |trial: &&Trial| {
                (0..SEEDS).all(|seed| {
                    bench.connects(trial, &setup, seed)
                        && bench.survives_crossing(trial, &setup, seed)
                })
            };
            if !search.trials.iter().all(is_steady) {
                continue;
            }
            // The rarest classes come last, and are the likeliest to fail.
            if let Some(at) = (0..all)
                .rfind(|at| !few.contains(at) && !bench.connects(&bench.trials[*at], &setup, 0))
            {
                few.push(at);
                continue 'round;
            }
            if bench.run_as_written(&setup).is_none_or(|result| connected(&result)) {
                let result = bench.run(search.trials[0], &setup, Opening::Forward, 0);
                return Some((values.clone(), remedy(given, values, search.trials[0], &result)?));
            }
        }
        return None;
    }
}

fn remedy(given: &Given, values: &Values, trial: &Trial, result: &RunResult) -> Option<Remedy> {
    let standing: BTreeMap<_, _> = given
        .all
        .iter()
        .filter(|it| given.is_standing(it))
        .map(|it| (&it.key, &it.value))
        .collect();
    let flags = values.iter().filter(|(key, value)| standing.get(key) != Some(value));
    let (topology, rails) = (trial.topology(), rails(trial, result));
    let carriers: BTreeSet<_> = rails.iter().map(|rail| rail.carriers).collect();
    let unwanted = rails.iter().flat_map(|rail| rail.holders).map(|nic| topology.interface(nic));
    let adds: BTreeSet<_> =
        unwanted.filter(|it| given.wish(it) != Wish::Wanted).map(|it| it.name.clone()).collect();
    Some(Remedy {
        flags: flags
            .map(|(key, value)| Some(format!("--mca {} {}", quoted(key)?, quoted(value)?)))
            .collect::<Option<Vec<_>>>()?
            .join(" "),
        remove: removals(given, values).cloned().collect(),
        rails: carriers.into_iter().map(|nics| nics.map(|nic| topology.name(nic))).collect(),
        adds: adds.into_iter().collect(),
    })
}

/// Commas need no quotes outside braces, and people would wonder at them.
fn quoted(word: &str) -> Option<String> {
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || ",./:_-".contains(c));
    if is_plain { Some(word.to_owned()) } else { shlex::try_quote(word).ok().map(Into::into) }
}

fn removals<'a>(given: &'a Given, values: &Values) -> impl Iterator<Item = &'a Setting> {
    given.all.iter().filter(|it| given.is_standing(it) && !values.contains_key(&it.key))
}

fn with(base: &Values, key: &str, items: &[&str]) -> Values {
    let mut values = base.clone();
    values.insert(key.to_owned(), items.join(","));
    values
}

struct Search<'a> {
    bench: &'a Bench<'a>,
    version: Version,
    given: &'a Given,
    trials: Vec<&'a Trial>,
    tried: BTreeMap<Values, Option<Cost>>,
    /// In the order tried, which breaks ties.
    working: Vec<(Cost, Values)>,
}

impl Search<'_> {
    fn run(&mut self) {
        let (subnets, names, bases) = (self.subnets(), self.names(), self.bases());
        for wish in [Wish::Wanted, Wish::NotIncluded, Wish::Excluded] {
            for base in &bases {
                self.grow(&subnets, wish, &|kept| with(base, INCLUDE, kept));
                self.grow(&names, wish, &|kept| with(base, INCLUDE, kept));
                self.exclude(base, &names, wish);
                // The given filters may be sound, or needless.
                self.cost(base.clone());
                for key in [INCLUDE, EXCLUDE] {
                    let items: Vec<&str> = self.given.items(key).collect();
                    if !items.is_empty() {
                        self.cost(with(base, key, &items));
                    }
                }
            }
            if self.working.iter().any(|(cost, _)| cost.wish <= wish) {
                return;
            }
        }
        if self.bench.cluster.hosts.len() == 1 {
            self.cost(with(&bases[0], INCLUDE, &["lo"]));
        }
    }

    /// The given settings without their filters, with each choice of address family worth trying.
    fn bases(&self) -> Vec<Values> {
        let mut base = self.given.values.clone();
        base.retain(|key, _| key != INCLUDE && key != EXCLUDE);
        let lacks_tcp = |list: &String| {
            !list.is_empty()
                && list.trim_start_matches('^').split(',').any(|it| it == "tcp")
                    == list.starts_with('^')
        };
        if modelled(&base).get("btl").is_some_and(lacks_tcp) {
            base.insert("btl".to_owned(), "tcp,self,vader".to_owned());
        }
        let mut bases = vec![base.clone()];
        let sees = |net: IpNet| {
            net.addr().is_ipv6() && (is_global(net.addr()) || self.version.scheme == Scheme::Ompi1)
        };
        if base.contains_key(DISABLE_FAMILY)
            || self.bench.cluster.interfaces().flat_map(Interface::nets).any(sees)
        {
            bases.extend(["6", "0", "4"].map(|family| with(&base, DISABLE_FAMILY, &[family])));
        }
        bases
    }

    /// The subnets that most hosts are on.
    fn subnets(&self) -> Vec<Item> {
        let hosts = self.bench.cluster.hosts.len();
        let texts = |interface: &Interface| {
            let nets = interface.nets().filter(|net| net.addr().is_ipv4() && net.prefix_len() < 32);
            nets.map(|net| net.trunc().to_string()).collect()
        };
        self.items(&texts, if hosts <= 3 { 1 } else { hosts / 2 + 1 })
    }

    fn names(&self) -> Vec<Item> {
        let has_address = |interface: &Interface| interface.nets().any(|net| is_global(net.addr()));
        self.items(
            &|interface| {
                has_address(interface).then(|| interface.name.clone()).into_iter().collect()
            },
            1,
        )
    }

    /// The commonest first, and then the fastest.
    fn items(&self, texts: &dyn Fn(&Interface) -> Vec<String>, least_holders: usize) -> Vec<Item> {
        let mut found: BTreeMap<String, (usize, u32, Wish)> = BTreeMap::new();
        for machine in self.bench.cluster.hosts.iter().map(|&host| self.bench.cluster.machine(host))
        {
            let interfaces = machine.host.interfaces.iter().zip(&machine.sockets);
            for (interface, _) in interfaces.filter(|(it, socket)| {
                it.up && it.carrier && socket.segment.is_some() && !socket.host_only
            }) {
                for text in texts(interface) {
                    let entry = found.entry(text).or_insert((0, 0, Wish::Wanted));
                    *entry = (
                        entry.0 + 1,
                        entry.1.max(interface.speed),
                        entry.2.max(self.given.wish(interface)),
                    );
                }
            }
        }
        let mut found: Vec<_> = found.into_iter().filter(|(_, it)| it.0 >= least_holders).collect();
        found.sort_by_key(|&(_, (holders, speed, wish))| (wish, Reverse((holders, speed))));
        found.into_iter().take(MOST_ITEMS).map(|(text, (.., wish))| Item { text, wish }).collect()
    }

    /// Tries the items together and alone, and adds one at a time for as long as that gains a rail. The order
    /// of an include list decides who is paired with whom, so each is tried at both ends.
    fn grow(&mut self, items: &[Item], wish: Wish, settings: &dyn Fn(&[&str]) -> Values) {
        let items: Vec<&str> =
            items.iter().filter(|item| item.wish <= wish).map(|item| &*item.text).collect();
        if items.is_empty() {
            return;
        }
        self.cost(settings(&items));
        let (mut kept, mut rails) = (Vec::new(), Reverse(0));
        for item in items {
            self.cost(settings(&[item]));
            for longer in [[&kept[..], &[item]].concat(), [&[item], &kept[..]].concat()] {
                if let Some(cost) = self.cost(settings(&longer)).filter(|cost| {
                    cost.wish <= wish && !cost.fragile && !cost.tunnelled && cost.rails < rails
                }) {
                    (kept, rails) = (longer, cost.rails);
                    break;
                }
            }
        }
    }

    /// Lengthens the exclude list: by whatever is found guilty, and by all but some names.
    fn exclude(&mut self, base: &Values, names: &[Item], wish: Wish) {
        let cluster = self.bench.cluster;
        let mut start: Vec<&str> =
            self.given.items(EXCLUDE).filter(|_| wish != Wish::Excluded).collect();
        // Setting the list replaces the default, which holds loopback.
        if !start.iter().any(|item| *item == "lo" || item.starts_with("127.")) {
            start.insert(0, "lo");
        }
        let mut list = start.clone();
        while list.len() < start.len() + MOST_ITEMS
            && self.cost(with(base, EXCLUDE, &list)).is_none()
        {
            let Ok(setup) = self.bench.setup(self.version, &with(base, EXCLUDE, &list)) else {
                break;
            };
            let guilty = self.trials.iter().find_map(|trial| {
                let blames = Picks::new(cluster, trial, &setup).blames();
                let nics = blames.into_iter().flat_map(|(_, blame)| blame.guilty);
                nics.map(|nic| common_name(trial.topology().interface(nic)))
                    .find(|name| !list.contains(name))
            });
            let Some(guilty) = guilty else { break };
            list.push(guilty);
        }
        let addressed =
            cluster.interfaces().filter(|it| it.nets().any(|net| is_global(net.addr())));
        let mut others: BTreeSet<&str> = addressed.map(common_name).collect();
        others.retain(|name| !start.iter().any(|item| name.starts_with(item)));
        if others.len() <= MOST_ITEMS {
            self.grow(names, wish, &|kept| {
                let dropped = others.iter().filter(|name| !kept.contains(name));
                with(base, EXCLUDE, &start.iter().chain(dropped).copied().collect::<Vec<_>>())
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
        let filters =
            || [INCLUDE, EXCLUDE].into_iter().filter_map(|key| Some((key, values.get(key)?)));
        // An interface's name may be one that no list can hold.
        let usable = modelled(values);
        if filters().any(|(key, _)| !usable.contains_key(key)) {
            return None;
        }
        let setup = self.bench.setup(self.version, values).ok()?;
        let (mut wish, mut count, mut detours, mut tunnelled) = (Wish::Wanted, 0, 0, false);
        for trial in &self.trials {
            if !self.bench.connects(trial, &setup, 0) {
                return None;
            }
            let rails = rails(trial, &self.bench.run(trial, &setup, Opening::Forward, 0));
            let distinct = |end: usize| {
                rails.iter().map(|rail| rail.carriers[end]).collect::<BTreeSet<_>>().len()
            };
            count += distinct(0).min(distinct(1));
            detours += rails.iter().filter(|rail| rail.carriers != rail.holders).count();
            let in_use = rails
                .iter()
                .flat_map(|rail| rail.holders)
                .map(|nic| trial.topology().interface(nic));
            for interface in in_use {
                wish = wish.max(self.given.wish(interface));
                tunnelled |=
                    TUNNEL_PREFIXES.iter().any(|prefix| interface.name.starts_with(prefix));
            }
        }
        let is_side_effect = |&(key, value): &(&String, &String)| {
            key != INCLUDE && key != EXCLUDE && self.given.values.get(key) != Some(value)
        };
        let is_fragile = |trial: &&Trial| {
            !Picks::new(self.bench.cluster, trial, &setup).blames().is_empty()
                || (!self.bench.cluster.knows_rp_filter
                    && self.bench.needs_lax_filter(trial, &setup))
        };
        Some(Cost {
            wish,
            fragile: self.trials.iter().any(is_fragile),
            tunnelled,
            rails: Reverse(count),
            detours,
            side_effects: values.iter().filter(is_side_effect).count(),
            removals: removals(self.given, values).count(),
            // An empty set would leave the user with nothing to paste.
            settings: if values.is_empty() { usize::MAX } else { values.len() },
            items: filters().map(|(_, list)| list.split(',').count()).sum(),
        })
    }
}
