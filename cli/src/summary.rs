//! A run's result, for a person.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use wireup_protocol::Rank;
use wireup_protocol::host::Host;
use wireup_protocol::job::{LinkInfo, Outcome, RunResult};
use wireup_protocol::text::{count, duration, list};
use wireup_real::{PairTime, Replay};
use wireup_sim::Scenario;

use crate::real::Printed;

/// Longer lists are cut; `--json` has more.
const SHOWN: usize = 6;
/// More links than this are counted by rail instead of listed.
const LINKS_SHOWN: usize = 12;

type HostOf<'a> = &'a dyn Fn(Rank) -> Option<&'a Host>;

pub(crate) fn summary(scenario: &Scenario, result: &RunResult) -> String {
    let mut lines: Vec<String> = scenario.description().map(str::to_owned).into_iter().collect();
    let RunResult { protocol, profile, seed, engine, .. } = result;
    lines.push(format!(
        "{protocol}, profile {profile}, {}, seed {seed}, engine {engine}",
        count(scenario.size(), "rank")
    ));
    findings(&mut lines, result, &|rank| scenario.host_of(rank));
    listed(&mut lines, "Faults drawn from the seed", &scenario.drawn_faults(result.seed));
    ending(lines, result)
}

pub(crate) fn real_summary(
    description: Option<&str>,
    Printed { result, not_applied, replay }: &Printed,
) -> String {
    let mut lines: Vec<String> = description.map(str::to_owned).into_iter().collect();
    let hosts: BTreeSet<&str> = result.hosts.iter().flatten().map(|host| &*host.name).collect();
    let mut place = count(result.hosts.len(), "rank");
    place.extend((!hosts.is_empty()).then(|| format!(" on {}", count(hosts.len(), "host"))));
    let how = if replay.is_some() { "replayed" } else { "real network" };
    lines.push(format!("{}, profile {}, {place}, {how}", result.run.protocol, result.run.profile));
    findings(&mut lines, &result.run, &|rank| result.hosts.get(rank.index())?.as_deref());

    let time = |ns| duration(Duration::from_nanos(ns));
    if let Some(times) = &result.connect_times {
        let pair = |pair: &PairTime| format!("{} ({} - {})", time(pair.ns), pair.a, pair.b);
        lines.push(format!("\nTime to connect, over {}", count(times.pairs, "pair")));
        lines.push(format!("  median {}, worst {}", time(times.median_ns), pair(&times.worst)));
        lines.extend(
            (!times.outliers.is_empty())
                .then(|| format!("  slow: {}", list(times.outliers.iter().map(pair)))),
        );
    }
    let mut by_host: Vec<_> = result.failures_by_host.iter().collect();
    by_host.sort_by_key(|(_, failures)| std::cmp::Reverse(**failures));
    section(
        &mut lines,
        "Failures by host",
        by_host.len(),
        by_host.iter().map(|(host, failures)| format!("{host}: {failures}")),
    );
    let rails = result.dead_rails.iter().map(|r| {
        format!("{} -> {}/{}: {}, for {}", r.from, r.host, r.to, r.problem, count(r.ranks, "rank"))
    });
    section(&mut lines, "Dials that did not get through", result.dead_rails.len(), rails);
    listed(&mut lines, "Not applied, since only a simulation can", not_applied);
    if let Some(replay) = replay {
        listed(&mut lines, "Replay", &replayed(replay));
    }
    ending(lines, &result.run)
}

fn replayed(Replay { inputs, cut_short, divergence, .. }: &Replay) -> Vec<String> {
    let mut lines = match divergence {
        None => vec![format!("{} gave the recorded outputs", count(*inputs, "input"))],
        Some(at) => vec![
            format!("rank {} diverges first, at line {} of its log", at.rank, at.line),
            format!("input:    {}", at.input),
            format!("recorded: {}", at.recorded.as_deref().unwrap_or("no further output")),
            format!("replayed: {}", at.replayed.as_deref().unwrap_or("no further output")),
        ],
    };
    lines.extend(
        (!cut_short.is_empty()).then(|| format!("logs cut short: rank {}", list(cut_short))),
    );
    lines
}

fn findings(lines: &mut Vec<String>, result: &RunResult, host_of: HostOf) {
    lines.push(String::new());
    lines.push(headline(result));
    let who = |rank: Rank, peer: Option<Rank>| {
        let name = |rank| {
            host_of(rank)
                .map_or(format!("rank {rank}"), |host| format!("rank {rank} ({})", host.name))
        };
        peer.map_or_else(|| name(rank), |peer| format!("{} -> {}", name(rank), name(peer)))
    };
    let explained = |head: String, cause: &Option<String>| {
        cause
            .iter()
            .flat_map(|cause| cause.split("; "))
            .fold(head, |text, cause| format!("{text}\n    - {cause}"))
    };
    let failures = result
        .failures
        .iter()
        .map(|f| explained(format!("{}: {}", who(f.rank, f.peer), f.detail), &f.cause));
    section(lines, "Failed", result.failures.len(), failures);
    let stuck = result
        .stuck
        .iter()
        .map(|s| explained(format!("{}: {}", who(s.rank, s.peer), s.detail), &s.cause));
    section(lines, "Stuck", result.stuck_count, stuck);
    let violations = result
        .violations
        .iter()
        .map(|violation| format!("{}: {}", violation.name, violation.detail));
    section(lines, "Violations", result.violations.len(), violations);
    links(lines, host_of, &result.links);
    // A warning about a pair is told with that pair if it is stuck, and is mostly a lost tie if not.
    let general: Vec<_> = result.warnings.iter().filter(|warning| warning.peer.is_none()).collect();
    section(
        lines,
        "Warnings",
        general.len(),
        general.iter().map(|w| format!("{}: {}", who(w.rank, None), w.detail)),
    );
}

fn listed(lines: &mut Vec<String>, title: &str, items: &[String]) {
    if !items.is_empty() {
        lines.push(format!("\n{title}"));
        lines.extend(items.iter().map(|item| format!("  {item}")));
    }
}

fn ending(mut lines: Vec<String>, result: &RunResult) -> String {
    lines.push(String::new());
    lines.push(match result.outcome {
        _ if !result.passed => format!("FAILED: {}", result.unmet.join("; ")),
        Outcome::Connected => "PASSED".to_owned(),
        outcome => format!("PASSED: the scenario expects this outcome ({outcome})"),
    });
    lines.join("\n") + "\n"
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

fn section(
    lines: &mut Vec<String>,
    title: &str,
    total: usize,
    items: impl Iterator<Item = String>,
) {
    if total > 0 {
        lines.push(format!("\n{title}"));
        lines.extend(items.take(SHOWN).map(|item| format!("  {item}")));
        lines.extend((total > SHOWN).then(|| format!("  and {} more", total - SHOWN)));
    }
}

fn links(lines: &mut Vec<String>, host_of: HostOf, links: &[LinkInfo]) {
    let interface = |rank: Rank, ip: IpAddr| {
        let host = host_of(rank);
        host.and_then(|host| Some(&*host.interfaces[host.holder_of(ip)?].name)).unwrap_or("?")
    };
    let mut by_rail: BTreeMap<_, usize> = BTreeMap::new();
    let mut listed = Vec::new();
    for &LinkInfo { a, b, transport, a_addr, b_addr, .. } in links {
        let (a_nic, b_nic) = (interface(a, a_addr), interface(b, b_addr));
        *by_rail.entry((transport, a_nic, b_nic)).or_default() += 1;
        if links.len() <= LINKS_SHOWN {
            listed
                .push(format!("  {a} - {b}  {transport}  {a_addr} ({a_nic}) - {b_addr} ({b_nic})"));
        }
    }
    if listed.is_empty() {
        let rails = by_rail.iter().map(|((transport, a, b), number)| {
            format!("{} over {transport}, {a} - {b}", count(*number, "link"))
        });
        section(lines, "Links", by_rail.len(), rails);
    } else {
        lines.push("\nLinks".to_owned());
        lines.extend(listed);
    }
}
