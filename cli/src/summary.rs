//! A run's result, for a person.

mod programs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use wireup_protocol::Rank;
use wireup_protocol::host::Host;
use wireup_protocol::job::{
    CONNECT_NS, COSTS, Cause, Failure, LinkInfo, Outcome, RunResult, Stuck, Warning,
};
use wireup_protocol::text::{count, duration, list, some_of};
use wireup_real::{PairTime, RealResult, Replay};
use wireup_sim::{JobFile, Scenario};

use crate::output::described;

/// Longer lists are cut; `--json` has more.
const SHOWN: usize = 6;
/// More links than this are counted by rail instead of listed.
const LINKS_SHOWN: usize = 12;

type HostOf<'a> = &'a dyn Fn(Rank) -> Option<&'a Host>;

/// The terminal and the report show the same one.
pub(crate) struct Summary {
    pub(crate) description: Option<String>,
    /// What ran.
    pub(crate) setting: String,
    pub(crate) headline: String,
    pub(crate) sections: Vec<Section>,
    pub(crate) ending: String,
}

pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) subject: Subject,
    /// The first few.
    pub(crate) items: Vec<Item>,
    /// How many follow them.
    pub(crate) more: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// What went wrong.
    Trouble,
    Links,
    Faults,
    Other,
}

#[derive(Default)]
pub(crate) struct Item {
    pub(crate) text: String,
    pub(crate) causes: Vec<Line>,
    /// The pairs of ranks that it is true of.
    pub(crate) pairs: Vec<(Rank, Rank)>,
}

/// A line under an item.
pub(crate) struct Line {
    pub(crate) text: String,
    /// The faults that led to it, by index.
    pub(crate) faults: BTreeSet<usize>,
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { text, faults: BTreeSet::new() }
    }
}

impl From<&Cause> for Line {
    fn from(cause: &Cause) -> Self {
        Self { text: cause.text.clone(), faults: faults_behind([cause]) }
    }
}

fn faults_behind<'a>(causes: impl IntoIterator<Item = &'a Cause>) -> BTreeSet<usize> {
    causes.into_iter().flat_map(Cause::chain).filter_map(|cause| cause.fault).collect()
}

/// The faults that some cause names, by index, each with the pairs that it hit.
pub(crate) fn blamed_faults(result: &RunResult) -> BTreeMap<usize, Vec<(Rank, Rank)>> {
    let mut blamed: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (rank, peer, causes) in troubles(result) {
        for fault in faults_behind(causes) {
            blamed.entry(fault).or_default().extend(peer.map(|peer| (rank, peer)));
        }
    }
    blamed
}

/// Each rank that failed or is stuck, its peer, and why.
pub(crate) fn troubles(result: &RunResult) -> impl Iterator<Item = (Rank, Option<Rank>, &[Cause])> {
    let failed = result.failures.iter().map(|it| (it.rank, it.peer, &*it.causes));
    failed.chain(result.stuck.iter().map(|it| (it.rank, it.peer, &*it.causes)))
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

pub(crate) fn summary(scenario: &Scenario, result: &RunResult) -> Summary {
    let RunResult { protocol, profile, seed, engine, .. } = result;
    let size = count(scenario.size(), "rank");
    let setting = format!("{protocol}, profile {profile}, {size}, seed {seed}, engine {engine}");
    let mut summary = if scenario.has_programs() {
        programs::summary(scenario.description(), result)
    } else {
        Summary::new(scenario.description(), setting, result, &|rank| scenario.host_of(rank))
    };
    if scenario.has_programs() && result.unfinished().is_some() {
        return summary;
    }
    let descriptions = scenario.describe_faults(result.seed);
    // The list is cut, so those that a cause names come first.
    let blamed = blamed_faults(result);
    let mut faults: Vec<_> = result.faults.iter().collect();
    faults.sort_by_key(|fault| !blamed.contains_key(&fault.index));
    let struck = faults.iter().filter_map(|fault| {
        let at = duration(Duration::from_nanos(fault.struck_at_ns?));
        Some(format!("fault {}, at {at}: {}", fault.index + 1, descriptions[fault.index]))
    });
    summary.on(Subject::Faults, |summary| {
        summary.add("Faults that struck", struck.clone().count(), struck);
        summary.add_whole("Faults drawn from the seed", scenario.drawn_faults(result.seed));
    });
    summary
}

/// What `--json` prints of a real run.
#[derive(Serialize)]
pub(crate) struct Printed<'a> {
    #[serde(flatten)]
    pub(crate) result: &'a RealResult,
    pub(crate) not_applied: Vec<String>,
    #[serde(skip)]
    pub(crate) without_faults: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replay: Option<Replay>,
}

impl<'a> Printed<'a> {
    pub(crate) fn new(file: &JobFile, result: &'a RealResult, replay: Option<Replay>) -> Self {
        Self {
            result,
            not_applied: file.simulated_only(),
            without_faults: file.has_faults(),
            replay,
        }
    }
}

pub(crate) fn real_summary(
    description: Option<&str>,
    Printed { result, not_applied, without_faults, replay }: &Printed,
) -> Summary {
    let hosts: BTreeSet<&str> = result.hosts.iter().flatten().map(|host| &*host.name).collect();
    let mut place = count(result.hosts.len(), "rank");
    place.extend((!hosts.is_empty()).then(|| format!(" on {}", count(hosts.len(), "host"))));
    let how = if replay.is_some() { "replayed" } else { "real network" };
    let setting =
        format!("{}, profile {}, {place}, {how}", result.run.protocol, result.run.profile);
    let host_of = |rank: Rank| result.hosts.get(rank.index())?.as_deref();
    let mut summary = Summary::new(description, setting, &result.run, &host_of);

    let time = |ns| duration(Duration::from_nanos(ns));
    if let Some(times) = &result.connect_times {
        let pair = |pair: &PairTime| format!("{} ({} - {})", time(pair.ns), pair.a, pair.b);
        let mut lines =
            vec![format!("median {}, worst {}", time(times.median_ns), pair(&times.worst))];
        lines.extend(
            (!times.outliers.is_empty())
                .then(|| format!("slow: {}", list(times.outliers.iter().map(pair)))),
        );
        summary.add_whole(&format!("Time to connect, over {}", count(times.pairs, "pair")), lines);
    }
    let mut by_host: Vec<_> = result.failures_by_host.iter().collect();
    by_host.sort_by_key(|(_, failures)| std::cmp::Reverse(**failures));
    let lines = by_host.iter().map(|(host, failures)| format!("{host}: {failures}"));
    summary.add("Failures by host", by_host.len(), lines);
    let rails = result.dead_rails.iter().map(|r| {
        let ports = format!(
            "{} {}",
            if r.ports.len() == 1 { "port" } else { "ports" },
            wireup_protocol::text::some_of(&r.ports)
        );
        format!(
            "{} -> {}/{}: {}, for {}, at {ports}",
            r.from,
            r.host,
            r.to,
            r.problem,
            count(r.ranks, "rank")
        )
    });
    summary.add("Dials that did not get through", result.dead_rails.len(), rails);
    summary.add_whole("Not applied, since only a simulation can", not_applied.clone());
    if result.run.passed && *without_faults {
        summary.ending += ", without the file's faults";
    }
    summary.add_whole("Replay", replay.iter().flat_map(replayed).collect());
    summary
}

impl Summary {
    fn new(
        description: Option<&str>,
        setting: String,
        result: &RunResult,
        host_of: HostOf,
    ) -> Self {
        let mut summary = Self {
            description: description.map(str::to_owned),
            setting,
            headline: headline(result),
            sections: Vec::new(),
            ending: ending(result),
        };
        let who = |rank: Rank, peer: Option<Rank>| {
            let name = |rank| name(rank, host_of(rank));
            peer.map_or_else(|| name(rank), |peer| format!("{} -> {}", name(rank), name(peer)))
        };
        let explained = |group: &[(Rank, Option<Rank>)], detail: &str, causes: &[Cause]| {
            let (rank, peer) = group[0];
            let mut causes: Vec<Line> = causes.iter().map(Line::from).collect();
            causes.extend(likewise(&group[1..]).map(Line::from));
            Item {
                text: format!("{}: {detail}", who(rank, peer)),
                causes,
                pairs: group.iter().filter_map(|&(rank, peer)| Some((rank, peer?))).collect(),
            }
        };
        let failures = alike(&result.failures, |a, b| {
            (a.reason, &a.name) == (b.reason, &b.name)
                && (a.name.is_some() || a.detail == b.detail)
                && are_alike(&a.causes, &b.causes)
        });
        let failure = |group: &Vec<&Failure>| {
            let parties: Vec<_> = group.iter().map(|it| (it.rank, it.peer)).collect();
            explained(&parties, &group[0].detail, &group[0].causes)
        };
        summary.add("Failed", failures.len(), failures.iter().map(failure));
        let stuck =
            alike(&result.stuck, |a, b| a.detail == b.detail && are_alike(&a.causes, &b.causes));
        let waiter = |group: &Vec<&Stuck>| {
            let parties: Vec<_> = group.iter().map(|it| (it.rank, it.peer)).collect();
            explained(&parties, &group[0].detail, &group[0].causes)
        };
        let told: usize = stuck.iter().take(SHOWN).map(Vec::len).sum();
        let items = stuck.len().min(SHOWN) + result.stuck_count - told;
        summary.add("Stuck", items, stuck.iter().map(waiter));
        let violations = result.violations.iter().map(|v| {
            // Later lines are evidence, such as a program's stderr.
            let mut lines = v.detail.lines();
            let text = format!("{}: {}", v.name, lines.next().unwrap_or_default());
            Item {
                text,
                causes: lines.map(|line| line.trim_start().to_owned().into()).collect(),
                pairs: Vec::new(),
            }
        });
        summary.add("Violations", result.violations.len(), violations);
        summary.sections.iter_mut().for_each(|section| section.subject = Subject::Trouble);
        summary.on(Subject::Links, |summary| summary.add_links(host_of, &result.links));
        let costs =
            in_order(&result.costs).filter(|&(name, &spent)| spent > 0 && name != CONNECT_NS);
        let costs = list(costs.map(|(name, spent)| format!("{name} {spent}")));
        summary.add_whole("Costs", Vec::from_iter((!costs.is_empty()).then_some(costs)));
        // A warning about a pair is told with that pair if it is stuck, and is mostly a lost tie if not.
        let general = result.warnings.iter().filter(|warning| warning.peer.is_none());
        let general = alike(general, |a, b| a.detail == b.detail);
        let warning = |group: &Vec<&Warning>| {
            let parties: Vec<_> = group.iter().map(|it| (it.rank, None)).collect();
            explained(&parties, &group[0].detail, &[])
        };
        summary.add("Warnings", general.len(), general.iter().map(warning));
        summary
    }

    /// As the terminal shows it.
    pub(crate) fn text(&self) -> String {
        let mut lines = vec![self.setting.clone(), String::new(), self.headline.clone()];
        for Section { title, items, more, .. } in &self.sections {
            lines.extend([String::new(), title.clone()]);
            for Item { text, causes, .. } in items {
                lines.push(format!("  {text}"));
                lines.extend(causes.iter().map(|Line { text, faults }| {
                    let faults = list(faults.iter().map(|index| format!("fault {}", index + 1)));
                    if faults.is_empty() {
                        format!("    - {text}")
                    } else {
                        format!("    - {text} ({faults})")
                    }
                }));
            }
            lines.extend((*more > 0).then(|| format!("  and {more} more")));
        }
        lines.extend([String::new(), self.ending.clone()]);
        described(self.description.as_deref(), &lines)
    }

    /// Adds sections on one subject.
    fn on(&mut self, subject: Subject, add: impl FnOnce(&mut Self)) {
        let before = self.sections.len();
        add(self);
        self.sections[before..].iter_mut().for_each(|section| section.subject = subject);
    }

    fn add(&mut self, title: &str, total: usize, items: impl Iterator<Item = impl Into<Item>>) {
        self.push(title, total, items.take(SHOWN).map(Into::into).collect());
    }

    fn add_whole(&mut self, title: &str, lines: Vec<String>) {
        self.push(title, lines.len(), lines.into_iter().map(Item::from).collect());
    }

    fn push(&mut self, title: &str, total: usize, items: Vec<Item>) {
        if total > 0 {
            let more = total.saturating_sub(items.len());
            self.sections.push(Section {
                title: title.to_owned(),
                subject: Subject::Other,
                items,
                more,
            });
        }
    }

    fn add_links(&mut self, host_of: HostOf, links: &[LinkInfo]) {
        if links.len() <= LINKS_SHOWN {
            let line =
                |info: &LinkInfo| format!("{} - {}  {}", info.a, info.b, link(info, host_of));
            return self.add_whole("Links", links.iter().map(line).collect());
        }
        let mut by_rail: BTreeMap<_, usize> = BTreeMap::new();
        for link in links {
            *by_rail.entry((link.transport, interfaces(link, host_of))).or_default() += 1;
        }
        let rails = by_rail.iter().map(|((transport, [a, b]), number)| {
            format!("{} over {transport}, {a} - {b}", count(*number, "link"))
        });
        self.add("Links", by_rail.len(), rails);
    }
}

/// wireup's own costs in their usual order, and then the nodes'.
pub(crate) fn in_order<T>(costs: &BTreeMap<String, T>) -> impl Iterator<Item = (&String, &T)> {
    let own = costs.iter().filter(|(name, _)| !COSTS.contains(&name.as_str()));
    COSTS.into_iter().filter_map(|name| costs.get_key_value(name)).chain(own)
}

/// Groups of items that are alike, each in order, so that what they have in common is told once.
fn alike<'a, T>(
    items: impl IntoIterator<Item = &'a T>,
    is_like: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<&'a T>> {
    let mut groups: Vec<Vec<&T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| is_like(group[0], item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// Whether each of two lists has the like of every cause in the other.
fn are_alike(a: &[Cause], b: &[Cause]) -> bool {
    let covers =
        |a: &[Cause], b: &[Cause]| b.iter().all(|cause| a.iter().any(|it| it.is_like(cause)));
    covers(a, b) && covers(b, a)
}

/// Names the other ranks or pairs of a group.
fn likewise(others: &[(Rank, Option<Rank>)]) -> Option<String> {
    let name = |&(rank, peer): &(Rank, Option<Rank>)| {
        peer.map_or(format!("rank {rank}"), |peer| format!("{rank} -> {peer}"))
    };
    (!others.is_empty()).then(|| format!("likewise {}", some_of(others.iter().map(name))))
}

/// Its transport, and the address and interface of each end.
pub(crate) fn link(link: &LinkInfo, host_of: HostOf) -> String {
    let [a_nic, b_nic] = interfaces(link, host_of);
    format!("{}  {} ({a_nic}) - {} ({b_nic})", link.transport, link.a_addr, link.b_addr)
}

fn interfaces<'a>(link: &LinkInfo, host_of: HostOf<'a>) -> [&'a str; 2] {
    [(link.a, link.a_addr), (link.b, link.b_addr)].map(|(rank, ip)| {
        let host = host_of(rank);
        host.and_then(|host| Some(&*host.interfaces[host.holder_of(ip)?].name)).unwrap_or("?")
    })
}

/// Such as `rank 3 (node1)`.
pub(crate) fn name(rank: Rank, host: Option<&Host>) -> String {
    host.map_or(format!("rank {rank}"), |host| format!("rank {rank} ({})", host.name))
}

fn replayed(Replay { recorded_by, inputs, cut_short, divergence, .. }: &Replay) -> Vec<String> {
    let mut lines = match divergence {
        None => vec![format!("{} gave the recorded outputs", count(*inputs, "input"))],
        Some(at) => vec![
            format!("rank {} diverges first, at line {} of its log", at.rank, at.line),
            format!("input:    {}", at.input),
            format!("recorded: {}", at.recorded.as_deref().unwrap_or("no further output")),
            format!("replayed: {}", at.replayed.as_deref().unwrap_or("no further output")),
        ],
    };
    let is_older = divergence.is_some() && recorded_by != env!("CARGO_PKG_VERSION");
    lines.extend(
        is_older.then(|| {
            format!("wireup {recorded_by} made the recording; replay it with that release")
        }),
    );
    lines.extend(
        (!cut_short.is_empty()).then(|| format!("logs cut short: rank {}", list(cut_short))),
    );
    lines
}

fn ending(result: &RunResult) -> String {
    match result.outcome {
        _ if result.unfinished().is_some() => format!("INCOMPLETE: {}", result.unmet.join("; ")),
        _ if !result.passed => format!("FAILED: {}", result.unmet.join("; ")),
        Outcome::Connected => "PASSED".to_owned(),
        outcome => format!("PASSED: the scenario expects this outcome ({outcome})"),
    }
}

fn headline(result: &RunResult) -> String {
    let (time, links) =
        (duration(Duration::from_nanos(result.elapsed_ns)), count(result.link_count, "link"));
    match result.outcome {
        _ if result.unfinished().is_some() => "the run could not be finished".to_owned(),
        Outcome::Connected => format!("connected in {time}, with {links}"),
        Outcome::Hang => format!("hang: work is still pending after {time}, with {links} up"),
        outcome => format!("{outcome}: the job ended after {time}, with {links} up"),
    }
}
