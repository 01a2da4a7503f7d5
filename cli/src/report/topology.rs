//! The hosts, their cabling and the rails that the ranks chose. Hosts that fared alike share a row.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;
use wireup_protocol::host::Interface;
use wireup_protocol::job::RunResult;
use wireup_protocol::text::{count, list};
use wireup_protocol::{Rank, Transport};

use super::cluster::{Cluster, Machine, Nic, subnet};
use super::pair::Pair;
use super::rails::{History, Rails};
use super::sequence::moment;
use super::survey::Survey;

/// Up to this many hosts are drawn one by one.
const FEW_HOSTS: usize = 4;
const MOST_GROUPS: usize = 16;
const MOST_INTERFACES: usize = 16;
const MOST_SEGMENTS: usize = 10;
const MOST_RAILS: usize = 24;
const MOST_ADDRESSES: usize = 3;

#[derive(Serialize)]
pub(super) struct Topology<'a> {
    groups: Vec<Group<'a>>,
    /// Each is named after a subnet on it.
    segments: Vec<String>,
    rails: Vec<Rail<'a>>,
    left_out: Vec<String>,
}

impl Topology<'_> {
    /// The pairs whose lost links it points to.
    pub(super) fn losers(&self) -> impl Iterator<Item = Pair> {
        self.rails.iter().filter_map(|rail| Some(rail.lost.as_ref()?.1))
    }
}

#[derive(Serialize)]
struct Group<'a> {
    name: String,
    about: String,
    /// Set only for a host that stands out by it.
    troubled_pairs: usize,
    interfaces: Vec<Port<'a>>,
}

#[derive(Serialize)]
struct Port<'a> {
    name: &'a str,
    /// The first host's.
    addresses: String,
    remarks: String,
    /// An index into the segments that are drawn.
    segment: Option<usize>,
    plugged: bool,
    usage: Usage,
    /// How many ends of links it carries, over the whole group.
    links: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Usage {
    #[default]
    Idle,
    Linked,
    /// Ranks tried it, and it never carried a link.
    Tried,
    /// Its links were closed in good order.
    Closed,
    Lost,
}

impl Usage {
    fn of(history: Option<&History>, has_links: bool) -> Self {
        match history {
            _ if has_links => Self::Linked,
            None => Self::Idle,
            Some(History { had_link: false, .. }) => Self::Tried,
            Some(history) if history.closed && history.loss(false).is_none() => Self::Closed,
            Some(_) => Self::Lost,
        }
    }
}

#[derive(Default, Serialize)]
struct Rail<'a> {
    interfaces: [&'a str; 2],
    transports: BTreeSet<Transport>,
    /// Dials and datagrams.
    tries: u64,
    links: u64,
    usage: Usage,
    /// When it first lost a link, and whose.
    lost: Option<(String, Pair)>,
}

struct Builder<'a, 'b> {
    cluster: &'b Cluster<'a>,
    rails: &'b Rails<'a>,
    odd: &'b BTreeMap<usize, usize>,
    links: FxHashMap<Nic, u64>,
    segments: Vec<(u32, String)>,
    hidden_interfaces: usize,
    hidden_segments: BTreeSet<u32>,
}

impl<'a> Topology<'a> {
    pub(super) fn new(
        cluster: &Cluster<'a>,
        survey: &Survey<'a>,
        odd: &BTreeMap<usize, usize>,
        result: &RunResult,
    ) -> Self {
        let histories = &survey.rails.by_name;
        let mut rails: BTreeMap<_, _> = histories.keys().map(|&it| (it, Rail::default())).collect();
        let mut links: FxHashMap<Nic, u64> = FxHashMap::default();
        for link in &result.links {
            let nics = [cluster.nic(link.a, link.a_addr), cluster.nic(link.b, link.b_addr)];
            nics.iter().flatten().for_each(|nic| *links.entry(*nic).or_default() += 1);
            let rail = rails.entry(cluster.rail(nics)).or_default();
            rail.transports.insert(link.transport);
            rail.links += 1;
        }
        let complete = |(interfaces, rail): (_, Rail)| {
            let history = histories.get(&interfaces);
            let tries = history.map_or(0, |it| it.tries);
            let lost = history.and_then(|it| it.loss(rail.links > 0));
            let lost = lost.map(|(at, pair)| (moment(at - survey.began), pair));
            let Rail { transports, links, .. } = rail;
            Rail {
                interfaces,
                transports,
                tries,
                links,
                usage: Usage::of(history, links > 0),
                lost,
            }
        };
        let mut rails: Vec<_> = rails.into_iter().map(complete).collect();
        rails.sort_by_key(|rail| std::cmp::Reverse(rail.links));

        let mut builder = Builder {
            cluster,
            rails: &survey.rails,
            odd,
            links,
            segments: Vec::new(),
            hidden_interfaces: 0,
            hidden_segments: BTreeSet::new(),
        };
        let (shown, hidden_hosts) = builder.alike();
        let groups = shown.iter().map(|machines| builder.group(machines)).collect();
        let left_out = [
            (hidden_hosts, "host"),
            (builder.hidden_interfaces, "interface"),
            (builder.hidden_segments.len(), "segment"),
            (rails.len().saturating_sub(MOST_RAILS), "rail"),
        ];
        rails.truncate(MOST_RAILS);
        Self {
            groups,
            segments: builder.segments.into_iter().map(|(_, name)| name).collect(),
            rails,
            left_out: (left_out.into_iter().filter(|(number, _)| *number > 0))
                .map(|(number, noun)| count(number, noun))
                .collect(),
        }
    }
}

impl<'a> Builder<'a, '_> {
    fn usage(&self, nic: Nic) -> Usage {
        Usage::of(self.rails.by_nic.get(&nic), self.links.contains_key(&nic))
    }

    /// The groups of machines to draw, and how many machines that leaves out. Trouble has first claim.
    fn alike(&self) -> (Vec<Vec<usize>>, usize) {
        let machines = &self.cluster.machines;
        let mut by_likeness: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (machine, Machine { host, ranks, segments }) in machines.iter().enumerate() {
            let ports: Vec<_> = (host.interfaces.iter().zip(segments).enumerate())
                .map(|(index, (interface, segment))| {
                    (&interface.name, segment, remarks(interface), self.usage((machine, index)))
                })
                .collect();
            let is_odd = self.odd.contains_key(&machine);
            let fine = !is_odd
                && ports.iter().all(|(.., usage)| !matches!(usage, Usage::Tried | Usage::Lost));
            let apart = (is_odd || machines.len() <= FEW_HOSTS).then_some(machine);
            by_likeness.entry((fine, apart, ranks.is_empty(), ports)).or_default().push(machine);
        }
        let mut groups: Vec<_> = by_likeness.into_values().collect();
        let hidden = groups.drain(MOST_GROUPS.min(groups.len())..).map(|group| group.len()).sum();
        groups.sort();
        (groups, hidden)
    }

    fn group(&mut self, members: &[usize]) -> Group<'a> {
        let machines = &self.cluster.machines;
        let (first, host) = (members[0], machines[members[0]].host);
        let mut shown: Vec<usize> = (0..host.interfaces.len())
            .filter(|&i| !host.interfaces[i].is_loopback() || self.usage((first, i)) != Usage::Idle)
            .collect();
        shown.sort_by_key(|&index| self.usage((first, index)) == Usage::Idle);
        self.hidden_interfaces += shown.drain(MOST_INTERFACES.min(shown.len())..).count();
        shown.sort_unstable();

        let names = ranges(members, |machine| machines[machine].host.name.clone());
        let mut ranks: Vec<usize> =
            members.iter().flat_map(|&m| &machines[m].ranks).copied().map(Rank::index).collect();
        ranks.sort_unstable();
        let ranks = match *ranks {
            [] => "no ranks".to_owned(),
            [only] => format!("rank {only}"),
            _ => format!("ranks {}", ranges(&ranks, |rank| rank.to_string())),
        };
        let about =
            if members.len() == 1 { ranks } else { format!("{} hosts, {ranks}", members.len()) };
        let interfaces = shown.into_iter().map(|index| self.port(members, index)).collect();
        let troubled_pairs = self.odd.get(&first).copied().unwrap_or(0);
        Group { name: names, about, troubled_pairs, interfaces }
    }

    fn port(&mut self, members: &[usize], index: usize) -> Port<'a> {
        let machine = &self.cluster.machines[members[0]];
        let (interface, cable) = (&machine.host.interfaces[index], machine.segments[index]);
        let differ = |&other: &usize| {
            self.cluster.machines[other].host.interfaces[index].addresses != interface.addresses
        };
        let more = interface.addresses.len() > MOST_ADDRESSES || members.iter().any(differ);
        Port {
            name: &interface.name,
            addresses: list(interface.nets().take(MOST_ADDRESSES))
                + if more { ", …" } else { "" },
            remarks: remarks(interface),
            segment: cable.and_then(|segment| self.lane(segment, interface)),
            plugged: cable.is_some(),
            usage: self.usage((members[0], index)),
            links: members.iter().filter_map(|&machine| self.links.get(&(machine, index))).sum(),
        }
    }

    fn lane(&mut self, segment: u32, interface: &Interface) -> Option<usize> {
        let known = self.segments.iter().position(|(known, _)| *known == segment);
        if known.is_some() {
            return known;
        } else if self.segments.len() == MOST_SEGMENTS {
            self.hidden_segments.insert(segment);
            return None;
        }
        let name = subnet(interface).map_or(interface.name.clone(), |net| net.to_string());
        self.segments.push((segment, name));
        Some(self.segments.len() - 1)
    }
}

fn remarks(interface: &Interface) -> String {
    const USUAL_MTU: u32 = 1500;
    let odd_mtu = interface.mtu != USUAL_MTU && !interface.is_loopback();
    let remarks = [
        (!interface.up).then(|| "down".to_owned()),
        (interface.up && !interface.carrier).then(|| "no carrier".to_owned()),
        interface.rdma.as_ref().map(|rdma| rdma.kind.to_string()),
        odd_mtu.then(|| format!("MTU {}", interface.mtu)),
    ];
    list(remarks.into_iter().flatten())
}

/// Ascending numbers as a few runs, such as `0 – 3, 7`.
fn ranges(numbers: &[usize], name: impl Fn(usize) -> String) -> String {
    const MOST_RUNS: usize = 3;
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match *run {
        [first, .., last] => format!("{} – {}", name(first), name(last)),
        _ => name(run[0]),
    });
    list(runs.by_ref().take(MOST_RUNS)) + if runs.next().is_some() { ", …" } else { "" }
}
