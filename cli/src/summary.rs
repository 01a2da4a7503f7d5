//! A run's result, for a person.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use wireup_protocol::Rank;
use wireup_protocol::job::{LinkInfo, Outcome, RunResult};
use wireup_protocol::text::{count, duration};
use wireup_sim::Scenario;

/// Longer lists are cut; `--json` has more.
const SHOWN: usize = 6;
/// More links than this are counted by rail instead of listed.
const LINKS_SHOWN: usize = 12;

pub(crate) fn summary(scenario: &Scenario, result: &RunResult) -> String {
    let mut lines: Vec<String> = scenario.description().map(str::to_owned).into_iter().collect();
    let RunResult { protocol, profile, seed, engine, .. } = result;
    lines.push(format!(
        "{protocol}, profile {profile}, {}, seed {seed}, engine {engine}",
        count(scenario.size(), "rank")
    ));
    lines.push(String::new());
    lines.push(headline(result));

    let who = |rank: Rank, peer: Option<Rank>| {
        let name = |rank| {
            format!("rank {rank} ({})", scenario.host_of(rank).map_or("?", |host| &host.name))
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
    section(&mut lines, "Failed", result.failures.len(), failures);
    let stuck = result
        .stuck
        .iter()
        .map(|s| explained(format!("{}: {}", who(s.rank, s.peer), s.detail), &s.cause));
    section(&mut lines, "Stuck", result.stuck_count, stuck);
    let violations = result
        .violations
        .iter()
        .map(|violation| format!("{}: {}", violation.name, violation.detail));
    section(&mut lines, "Violations", result.violations.len(), violations);
    links(&mut lines, scenario, &result.links);
    let drawn = scenario.drawn_faults(result.seed);
    if !drawn.is_empty() {
        lines.push("\nFaults drawn from the seed".to_owned());
        lines.extend(drawn.iter().map(|fault| format!("  {fault}")));
    }

    // A warning about a pair is told with that pair if it is stuck, and is mostly a lost tie if not.
    let general: Vec<_> = result.warnings.iter().filter(|warning| warning.peer.is_none()).collect();
    section(
        &mut lines,
        "Warnings",
        general.len(),
        general.iter().map(|w| format!("{}: {}", who(w.rank, None), w.detail)),
    );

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

fn links(lines: &mut Vec<String>, scenario: &Scenario, links: &[LinkInfo]) {
    let interface = |rank: Rank, ip: IpAddr| {
        let host = scenario.host_of(rank);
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
