//! The page for a run of a protocol: the scripts in `page/`, and what they draw as one block of JSON.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use wireup_protocol::Rank;
use wireup_protocol::job::{Outcome, RunResult};

use super::cluster::Cluster;
use super::frame::{self, LONGEST_TEXT, Request};
use super::matrix::{Matrix, States};
use super::pair::Pair;
use super::sequence::{Step, Topic, clipped};
use super::study::{Run, Study};
use super::topology::Topology;
use super::verdict::Findings;
use crate::exit::Failure;
use crate::output::{harmless, harmless_json};
use crate::summary::troubles;

/// Enough for every pair of 16 ranks.
const MOST_PAIRS: usize = 120;
/// The pairs share these, so a small job's are shown whole.
const STEPS_FOR_ALL_PAIRS: usize = 24_000;
const MOST_STEPS_OF_A_PAIR: usize = 2000;
const STEPS_OF_AN_ASKED_PAIR: usize = 10_000;
const STEPS_OF_A_RANK: usize = 60;
const STEPS_OF_FAULTS: usize = 400;
const MOST_LINKS_LISTED: usize = 16;

const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/topology.js"),
    include_str!("page/matrix.js"),
    include_str!("page/sequence.js"),
    include_str!("page/main.js"),
);

#[derive(Serialize)]
struct Page<'a> {
    command: &'a str,
    recorded: bool,
    size: u32,
    outcome: Outcome,
    topology: Topology<'a>,
    /// How many pairs were wanted or linked.
    pair_count: usize,
    /// The most telling first.
    pairs: Vec<PairSteps>,
    ranks: Vec<RankSteps<'a>>,
    fault_steps: Vec<Step>,
}

#[derive(Serialize)]
struct PairSteps {
    pair: Pair,
    state: u8,
    links: Vec<String>,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct RankSteps<'a> {
    rank: Rank,
    host: Option<&'a str>,
    steps: Vec<Step>,
}

pub(super) fn render(
    run: &Run,
    study: &Study,
    findings: &Findings,
    request: &Request,
) -> Result<String, Failure> {
    let (result, size) = (&study.result, run.cluster.size());
    let states = States::new(size, &study.survey.pairs, result);
    let topology =
        Topology::new(&run.cluster, &study.survey, &states.odd_machines(&run.cluster), result);
    let pairs = chosen(request.pairs, result, topology.losers(), &states, &run.cluster);
    let share = (STEPS_FOR_ALL_PAIRS / pairs.len().max(1)).min(MOST_STEPS_OF_A_PAIR);
    let room = |topic| match topic {
        Topic::Pair(pair) if request.pairs.contains(&pair) => STEPS_OF_AN_ASKED_PAIR,
        Topic::Rank(rank) if request.pairs.iter().any(|pair| [pair.0, pair.1].contains(&rank)) => {
            MOST_STEPS_OF_A_PAIR
        }
        Topic::Pair(_) => share,
        Topic::Rank(_) => STEPS_OF_A_RANK,
        Topic::Faults if request.pairs.is_empty() => STEPS_OF_FAULTS,
        Topic::Faults => STEPS_OF_AN_ASKED_PAIR,
    };
    // A job may have one rank, or end before any two have met.
    let lone = if pairs.is_empty() { &[Rank(0)][..] } else { &[] };
    let mut threads = study.follow(&pairs.iter().copied().collect(), lone, &room)?;
    let mut steps = |topic| threads.remove(&topic).unwrap_or_default();
    let ranks: BTreeSet<Rank> =
        pairs.iter().flat_map(|p| [p.0, p.1]).chain(lone.to_vec()).collect();
    let page = Page {
        command: &request.command,
        recorded: run.recorded,
        size,
        outcome: result.outcome,
        topology,
        pair_count: states.len(),
        pairs: (pairs.iter())
            .map(|&pair| PairSteps {
                pair,
                state: states.of(pair) as u8,
                links: links(run, result, pair),
                steps: steps(Topic::Pair(pair)),
            })
            .collect(),
        ranks: (ranks.into_iter())
            .map(|rank| RankSteps {
                rank,
                host: run.cluster.host_of(rank).map(|host| &*host.name),
                steps: steps(Topic::Rank(rank)),
            })
            .collect(),
        fault_steps: steps(Topic::Faults),
    };
    Ok(frame::page(request, findings, &drawings(&page, &states.matrix(size)), SCRIPT))
}

/// Those asked for, those that the page links to, and then the most telling of the rest.
fn chosen(
    asked: &[Pair],
    result: &RunResult,
    losers: impl Iterator<Item = Pair>,
    states: &States,
    cluster: &Cluster,
) -> Vec<Pair> {
    // A rank that is in trouble by itself is shown beside a neighbour.
    let named = troubles(result).take(RunResult::LISTED).map(|(rank, peer, _)| {
        Pair::new(rank, peer.unwrap_or(Rank(rank.0.checked_sub(1).unwrap_or(1))))
    });
    let mut seen = BTreeSet::new();
    let linked = asked.iter().copied().chain(named).chain(losers);
    (linked.chain(states.most_telling(cluster, MOST_PAIRS)))
        .filter(|&pair| pair.is_within(cluster.size()) && seen.insert(pair))
        .take(MOST_PAIRS + asked.len())
        .collect()
}

fn links(run: &Run, result: &RunResult, pair: Pair) -> Vec<String> {
    let first = result.links.partition_point(|link| Pair(link.a, link.b) < pair);
    let own = result.links[first..].iter().take_while(|link| Pair(link.a, link.b) == pair);
    let host_of = |rank| run.cluster.host_of(rank);
    own.take(MOST_LINKS_LISTED).map(|link| crate::summary::link(link, &host_of)).collect()
}

/// Users' text goes into JSON without a `<`, where it cannot be markup.
fn drawings(page: &Page, matrix: &Matrix) -> String {
    let mut data = serde_json::to_value(page).expect("a page is plain data");
    tame(&mut data);
    data["matrix"] = serde_json::to_value(matrix).expect("a matrix is plain data");
    frame::filled(include_str!("page/ranks.html"), &[("data", &harmless_json(&data, &['<']))])
}

fn tame(value: &mut Value) {
    match value {
        Value::String(text) => *text = clipped(harmless(text), LONGEST_TEXT),
        Value::Array(items) => items.iter_mut().for_each(tame),
        Value::Object(fields) => fields.values_mut().for_each(tame),
        _ => {}
    }
}
