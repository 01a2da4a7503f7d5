//! `wireup run --stop-at`.

use std::time::Duration;

use wireup_protocol::job::Awaited;
use wireup_protocol::text::{duration, list};
use wireup_sim::{RankState, Scenario, Standing, Stop, parse_duration};

use crate::exit::Failure;
use crate::output::{harmless, print, print_json};
use crate::summary::name;

pub(crate) fn parse_stop(text: &str) -> Result<Stop, String> {
    text.trim().parse().map(Stop::Step).or_else(|_| parse_duration(text).map(Stop::Time))
}

/// A stopped run is not judged.
pub(crate) fn show(
    scenario: &Scenario,
    (seed, stop): (u64, Stop),
    ranks: &[u32],
    json: bool,
) -> Result<bool, Failure> {
    if let Some(rank) = ranks.iter().find(|&&rank| rank >= scenario.size()) {
        let last = scenario.size() - 1;
        return Err(Failure::bad_input(format!("there is no rank {rank}; the last is {last}")));
    }
    let mut standing = scenario.run_until(seed, stop)?;
    standing.ranks.retain(|state| ranks.is_empty() || ranks.contains(&state.rank.0));
    if json { print_json(&standing) } else { print(&harmless(&text(scenario, &standing))) }?;
    Ok(true)
}

fn text(
    scenario: &Scenario,
    Standing { at_ns, step, ended, trouble, ranks, .. }: &Standing,
) -> String {
    let at = duration(Duration::from_nanos(*at_ns));
    let mut lines = vec![format!("stopped after step {step}, at {at}")];
    lines.extend(ended.map(|how| format!("the job's work is over: {how}")));
    lines.extend(trouble.iter().cloned());
    for RankState { rank, life, links, awaited, timers, state, .. } in ranks {
        lines.extend([String::new(), format!("{}: {life}", name(*rank, scenario.host_of(*rank)))]);
        let awaited = awaited.iter().map(|(peer, what)| match what {
            Awaited::Answer(round) => format!("rank {peer}'s answer in round {}", round + 1),
            _ => format!("a link to rank {peer}"),
        });
        let facts =
            [("links to", list(links)), ("waits for", list(awaited)), ("timers", list(timers))];
        let facts = facts.into_iter().filter(|(_, items)| !items.is_empty());
        lines.extend(facts.map(|(title, items)| format!("  {title}: {items}")));
        lines.extend(state.iter().flat_map(|state| state.lines()).map(|line| format!("  {line}")));
    }
    if ranks.iter().any(|it| it.life == "running") && ranks.iter().all(|it| it.state.is_none()) {
        let help =
            "A node shows its own state through `Node::state`, and a program through `state`.";
        lines.extend([String::new(), help.to_owned()]);
    }
    lines.join("\n") + "\n"
}
