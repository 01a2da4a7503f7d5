//! Every file under `scenarios/` meets its expectations and matches its snapshot.

mod fixture;

use std::collections::BTreeSet;
use std::path::Path;

use wireup_protocol::job::{Cause, LinkInfo, Outcome, RunResult};
use wireup_protocol::{Rank, Transport};
use wireup_sim::Engine;

const SEEDS: u64 = 8;
/// How far to look for an outcome that is expected only sometimes.
const SEARCH: u64 = 5000;
const LINKS_LISTED: usize = 12;
/// Where more ranks are stuck, which ones they are is down to a race.
const STUCK_LISTED: usize = 2;

#[test]
fn every_scenario_passes_and_matches_its_snapshot() {
    let names = names_in(&fixture::scenarios(), "");
    assert!(names.iter().any(|name| name == "interfaces/docker0"), "{names:?}");
    for name in names {
        let scenario = fixture::load(&name);
        let file: toml::Value = toml::from_str(&fixture::text(&name)).unwrap();
        let expected = |key| file.get("expect").and_then(|expect| expect.get(key));

        let results: Vec<_> = (0..SEEDS).map(|seed| scenario.run(seed)).collect();
        for result in &results {
            assert!(result.passed, "{name}, seed {}: {:?}", result.seed, result.unmet);
        }
        if let Some(rare) = expected("sometimes").and_then(toml::Value::as_str) {
            let reached = (0..SEARCH).any(|seed| scenario.run(seed).outcome.to_string() == rare);
            assert!(reached, "{name}: no seed ends in {rare}");
        }

        let description = scenario.description().unwrap_or_else(|| panic!("{name}: describe it"));
        let facts = match expected("outcome").and_then(toml::Value::as_array) {
            Some(outcomes) if outcomes.len() > 1 => "the outcome depends on the seed".to_owned(),
            _ => facts_of_every_seed(&results).join("\n"),
        };
        let snapshot = format!("{description}\n\nprofile: {}\n{facts}", scenario.profile().name);
        fixture::assert_snapshot(&name.replace('/', "__"), &snapshot);
    }
}

#[test]
fn the_fast_engine_passes_them_too_and_agrees_where_the_seed_does_not_matter() {
    for name in names_in(&fixture::scenarios(), "") {
        let run = |engine| {
            let scenario = fixture::load(&name).with_engine(engine);
            (0..SEEDS).map(|seed| scenario.run(seed)).collect::<Vec<_>>()
        };
        let (fast, turmoil) = (run(Engine::Fast), run(Engine::Turmoil));
        for result in &fast {
            assert!(result.passed, "{name}, seed {}: {:?}", result.seed, result.unmet);
        }
        let is_shared = |result: &RunResult| {
            turmoil.iter().any(|other| {
                other.outcome == result.outcome
                    && (other.outcome != Outcome::Connected || other.links == result.links)
            })
        };
        assert!(fast.iter().any(is_shared), "{name}: the engines have no result in common");
        // Under chaos each seed is another job, and what a few of them share is luck.
        let has_chaos = !fixture::load(&name).drawn_faults(0).is_empty();
        if !has_chaos && turmoil.iter().all(|result| result.outcome == turmoil[0].outcome) {
            assert_eq!(facts_of_every_seed(&fast), facts_of_every_seed(&turmoil), "{name}");
        }
    }
}

/// The recordings state no expectations, and have a test of their own.
fn names_in(folder: &Path, prefix: &str) -> Vec<String> {
    let mut names = Vec::new();
    for path in fixture::sorted_entries(folder) {
        let name = format!("{prefix}{}", path.file_stem().unwrap().to_str().unwrap());
        if path.is_dir() && name != "recordings" {
            names.extend(names_in(&path, &format!("{name}/")));
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            names.push(name);
        }
    }
    names
}

fn facts_of_every_seed(results: &[RunResult]) -> Vec<String> {
    let mut common = facts(&results[0]);
    for other in results[1..].iter().map(facts) {
        common.retain(|fact| other.contains(fact));
    }
    common
}

fn facts(result: &RunResult) -> Vec<String> {
    let mut facts =
        vec![format!("outcome: {}", result.outcome), format!("links: {}", result.link_count)];
    if result.outcome == Outcome::Connected && result.link_count <= LINKS_LISTED {
        facts.extend(result.links.iter().map(link));
    }
    facts.extend(result.failures.first().map(|failure| format!("reason: {}", failure.reason)));
    let mut explain = |what: &str, rank: Rank, peer: Option<Rank>, detail, causes: &[Cause]| {
        let peer = peer.map(|peer| format!(" -> {peer}")).unwrap_or_default();
        facts.push(format!("{what}: rank {rank}{peer}: {detail}"));
        let mut causes: Vec<_> = causes.iter().map(|cause| &cause.text).collect();
        causes.sort_unstable();
        facts.extend(causes.iter().map(|cause| format!("  {cause}")));
    };
    for f in &result.failures {
        explain("failed", f.rank, f.peer, &f.detail, &f.causes);
    }
    if result.stuck_count <= STUCK_LISTED {
        for s in &result.stuck {
            explain("stuck", s.rank, s.peer, &s.detail, &s.causes);
        }
    } else {
        facts.push(format!("stuck: {} pairs", result.stuck_count));
    }
    let violations: BTreeSet<_> = result.violations.iter().map(|v| &v.name).collect();
    facts.extend(violations.iter().map(|name| format!("violation: {name}")));
    facts
}

fn link(LinkInfo { a, b, transport, a_addr, b_addr, .. }: &LinkInfo) -> String {
    let kind = if *transport == Transport::Tcp { String::new() } else { format!("{transport} ") };
    format!("  {a} - {b}: {kind}{a_addr} - {b_addr}")
}
