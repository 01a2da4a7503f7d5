//! Sweeps of the same seeds, side by side. These types are the JSON that `compare --json` prints.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use wireup_protocol::job::Outcome;

use super::endings::{Ending, MOST_COMPARED};
use super::progress::Entry;
use super::{Cause, Mismatch, Progress, Shard, Spread};

/// What became of the first sweep's runs in each of the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The version of this layout.
    pub format: u32,
    /// Whether nothing got worse, and everything that the scenarios state was tested.
    pub passed: bool,
    /// The seeds of each sweep.
    pub seeds: Range<u64>,
    /// The sweeps, in the order given.
    pub sides: Vec<Side>,
    /// The runs that ended otherwise, the worse first.
    pub changes: Vec<OutcomeChange>,
    /// Each cost on each side, in the order of `sides`. A side may lack one.
    pub costs: BTreeMap<String, Vec<Option<Spread>>>,
}

/// One of the sweeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// What tells it from the others.
    pub name: String,
    /// How many runs ended in each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// How many failed their scenario.
    pub failed: u64,
    /// The commonest cause of that in its first scenario that has one.
    pub cause: Option<Cause>,
    /// The faults that never struck and the marks that were never hit, a sentence each.
    pub untested: Vec<String>,
}

/// Seeds that ended in one way in the first sweep, and in another in a later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OutcomeChange {
    /// The name of the later sweep.
    pub side: String,
    /// The scenario.
    pub file: String,
    /// The outcome in the first.
    pub from: Outcome,
    /// The outcome in the later one.
    pub to: Outcome,
    /// What has changed that the outcomes do not show.
    pub remark: Option<&'static str>,
    /// Whether it is a change for the worse.
    pub worse: bool,
    /// How many seeds changed so.
    pub runs: u64,
    /// The lowest of them.
    pub example: u64,
    /// The command that replays it as in the later sweep.
    pub replay: String,
}

impl Comparison {
    /// Compares each sweep with the first. They must be whole and finished, and each comes with its name.
    pub fn of(sweeps: &[(String, Progress)]) -> Result<Self, Mismatch> {
        let [(first_name, first), _, ..] = sweeps else {
            return Err(Mismatch("it takes two sweeps".to_owned()));
        };
        let mut comparison = Self {
            format: 1,
            passed: false,
            seeds: first.seeds.clone(),
            sides: Vec::new(),
            changes: Vec::new(),
            costs: BTreeMap::new(),
        };
        for (nth, (name, sweep)) in sweeps.iter().enumerate() {
            must_match(sweep, first, first_name)
                .map_err(|why| Mismatch(format!("{name} {why}")))?;
            for (before, after) in first.scenarios.iter().zip(&sweep.scenarios).filter(|_| nth > 0)
            {
                comparison.changes.extend(changes(before, (name, sweep, after)));
            }
            let result = sweep.result();
            for (cost, spread) in result.costs {
                comparison.costs.entry(cost).or_insert(vec![None; sweeps.len()])[nth] =
                    Some(spread);
            }
            comparison.sides.push(Side {
                name: name.clone(),
                outcomes: result.outcomes,
                failed: result.failed,
                cause: result.scenarios.iter().find_map(|it| it.causes.first().cloned()),
                untested: result.scenarios.into_iter().flat_map(|it| it.untested).collect(),
            });
        }
        comparison.changes.sort_by_key(|change| !change.worse);
        comparison.passed = !comparison.changes.iter().any(|change| change.worse)
            && comparison.sides[1..].iter().all(|side| side.untested.is_empty());
        Ok(comparison)
    }
}

fn must_match(sweep: &Progress, first: &Progress, first_name: &str) -> Result<(), String> {
    // Two builds are mostly in two folders.
    let files = |sweep: &Progress| -> Vec<String> {
        let base = |entry: &Entry| entry.name.rsplit('/').next().unwrap_or_default().to_owned();
        sweep.scenarios.iter().map(base).collect()
    };
    if sweep.shard != Shard::WHOLE || !sweep.is_complete() || sweep.runs() == 0 {
        Err("is not a whole, finished sweep".to_owned())
    } else if sweep.seeds != first.seeds {
        Err(format!("has the seeds {:?}, and {first_name} has {:?}", sweep.seeds, first.seeds))
    } else if files(sweep) != files(first) && files(sweep).len().max(files(first).len()) > 1 {
        Err(format!("is a sweep of other scenarios than {first_name}"))
    } else if sweep.seeds.end - sweep.seeds.start > MOST_COMPARED {
        Err(format!("has too many seeds; the limit is {MOST_COMPARED}"))
    } else if sweep.scenarios.iter().any(|entry| entry.endings.is_none()) {
        Err("was made by a release that kept no outcome for each seed; sweep it again".to_owned())
    } else {
        Ok(())
    }
}

fn remark(from: Ending, to: Ending) -> Option<&'static str> {
    match (from.outcome == to.outcome, from.has_violation, to.has_violation) {
        (_, false, true) => Some("with a violation"),
        (true, true, false) => Some("without its violation"),
        (true, ..) if to.failed => Some("now failing [expect]"),
        (true, ..) => Some("now meeting [expect]"),
        _ => None,
    }
}

fn changes(before: &Entry, (name, sweep, after): (&str, &Progress, &Entry)) -> Vec<OutcomeChange> {
    let [old, new] = [before, after].map(|it| it.endings.as_ref().expect("it has been checked"));
    let mut found = BTreeMap::new();
    for seed in sweep.seeds.clone() {
        let (from, to) = (old.of(seed), new.of(seed));
        if from != to {
            let kind = (from.outcome, to.outcome, remark(from, to), to.badness() > from.badness());
            found.entry(kind).or_insert((0, seed)).0 += 1;
        }
    }
    let change = |((from, to, remark, worse), (runs, example))| OutcomeChange {
        side: name.to_owned(),
        file: after.name.clone(),
        from,
        to,
        remark,
        worse,
        runs,
        example,
        replay: after.replay(sweep.program.as_deref().unwrap_or("wireup"), example),
    };
    found.into_iter().map(change).collect()
}
