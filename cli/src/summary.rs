//! A run's result, for a person.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use wireup_protocol::Rank;
use wireup_protocol::host::Host;
use wireup_protocol::job::{LinkInfo, Outcome, RunResult};
use wireup_protocol::text::{count, duration, list};
use wireup_real::{PairTime, Replay};
use wireup_sim::Scenario;

use crate::output::described;
use crate::real::Printed;

/// Longer lists are cut; `--json` has more.
const SHOWN: usize = 6;
/// More links than this are counted by rail instead of listed.
const LINKS_SHOWN: usize = 12;

type HostOf<'a> = &'a dyn Fn(Rank) -> Option<&'a Host>;

/// The terminal and the report show the same one.
#[derive(Serialize)]
pub(crate) struct Summary {
    description: Option<String>,
    /// What ran.
    setting: String,
    headline: String,
    sections: Vec<Section>,
    ending: String,
}

#[derive(Serialize)]
struct Section {
    title: String,
    /// Whether it says what went wrong.
    trouble: bool,
    /// The first few.
    items: Vec<Item>,
    /// How many follow them.
    more: usize,
}

#[derive(Default, Serialize)]
struct Item {
    text: String,
    causes: Vec<String>,
    /// The two ranks that it is about.
    pair: Option<(Rank, Rank)>,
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
    let mut summary =
        Summary::new(scenario.description(), setting, result, &|rank| scenario.host_of(rank));
    summary.add_whole("Faults drawn from the seed", scenario.drawn_faults(result.seed));
    summary
}

pub(crate) fn real_summary(
    description: Option<&str>,
    Printed { result, not_applied, replay }: &Printed,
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
        format!("{} -> {}/{}: {}, for {}", r.from, r.host, r.to, r.problem, count(r.ranks, "rank"))
    });
    summary.add("Dials that did not get through", result.dead_rails.len(), rails);
    summary.add_whole("Not applied, since only a simulation can", not_applied.clone());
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
        let explained = |rank, peer, detail: &str, cause: &Option<String>| Item {
            text: format!("{}: {detail}", who(rank, peer)),
            causes: cause.iter().flat_map(|cause| cause.split("; ")).map(str::to_owned).collect(),
            pair: peer.map(|peer| (rank, peer)),
        };
        let failures =
            result.failures.iter().map(|f| explained(f.rank, f.peer, &f.detail, &f.cause));
        summary.add("Failed", result.failures.len(), failures);
        let stuck = result.stuck.iter().map(|s| explained(s.rank, s.peer, &s.detail, &s.cause));
        summary.add("Stuck", result.stuck_count, stuck);
        let violations = result.violations.iter().map(|v| {
            // Later lines are evidence, such as a program's stderr.
            let mut lines = v.detail.lines();
            let text = format!("{}: {}", v.name, lines.next().unwrap_or_default());
            Item {
                text,
                causes: lines.map(|line| line.trim_start().to_owned()).collect(),
                pair: None,
            }
        });
        summary.add("Violations", result.violations.len(), violations);
        summary.sections.iter_mut().for_each(|section| section.trouble = true);
        summary.add_links(host_of, &result.links);
        // A warning about a pair is told with that pair if it is stuck, and is mostly a lost tie if not.
        let general: Vec<_> = result.warnings.iter().filter(|w| w.peer.is_none()).collect();
        let warnings = general.iter().map(|w| format!("{}: {}", who(w.rank, None), w.detail));
        summary.add("Warnings", general.len(), warnings);
        summary
    }

    /// As the terminal shows it.
    pub(crate) fn text(&self) -> String {
        let mut lines = vec![self.setting.clone(), String::new(), self.headline.clone()];
        for Section { title, items, more, .. } in &self.sections {
            lines.extend([String::new(), title.clone()]);
            for Item { text, causes, .. } in items {
                lines.push(format!("  {text}"));
                lines.extend(causes.iter().map(|cause| format!("    - {cause}")));
            }
            lines.extend((*more > 0).then(|| format!("  and {more} more")));
        }
        lines.extend([String::new(), self.ending.clone()]);
        described(self.description.as_deref(), &lines)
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
            self.sections.push(Section { title: title.to_owned(), trouble: false, items, more });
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
        _ if !result.passed => format!("FAILED: {}", result.unmet.join("; ")),
        Outcome::Connected => "PASSED".to_owned(),
        outcome => format!("PASSED: the scenario expects this outcome ({outcome})"),
    }
}

fn headline(result: &RunResult) -> String {
    let (time, links) =
        (duration(Duration::from_nanos(result.elapsed_ns)), count(result.link_count, "link"));
    match result.outcome {
        Outcome::Connected => format!("connected in {time}, with {links}"),
        Outcome::Hang => format!("hang: work is still pending after {time}, with {links} up"),
        outcome => format!("{outcome}: the job ended after {time}, with {links} up"),
    }
}
