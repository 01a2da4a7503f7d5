//! What many runs came to, in a size that does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{Outcome, RunResult};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::costs::Costs;
use crate::cause::{Diagnosis, diagnose};

const FAILING_SEEDS_KEPT: usize = 1000;
const CAUSES_KEPT: usize = 1000;

/// Tallies can be added up in any order, to the same sum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) runs: u64,
    pub(super) failed: u64,
    pub(super) outcomes: BTreeMap<Outcome, Seen>,
    /// These two count runs, and not occurrences.
    pub(super) violations: BTreeMap<String, u64>,
    pub(super) marks: BTreeMap<String, u64>,
    /// The lowest seed that hit each mark.
    #[serde(default)]
    pub(super) mark_seeds: BTreeMap<String, u64>,
    #[serde(default)]
    pub(super) costs: Costs,
    /// The runs in which any fault struck, and in which one that the seed drew did.
    #[serde(default)]
    pub(super) with_fault: u64,
    #[serde(default)]
    pub(super) with_drawn_fault: u64,
    /// The listed faults that have struck in some run, by index.
    #[serde(default)]
    pub(super) struck: BTreeSet<usize>,
    /// The lowest.
    pub(super) failing_seeds: BTreeSet<u64>,
    /// By their kinds.
    pub(super) causes: BTreeMap<String, SeenCause>,
    /// The wrapping sum of a hash of each run.
    pub(super) digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) runs: u64,
    pub(super) lowest_seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SeenCause {
    #[serde(flatten)]
    pub(super) seen: Seen,
    /// In the words of the lowest seed's run. Without any, the kind is written for a person.
    pub(super) text: Option<String>,
}

impl Seen {
    fn add(&mut self, other: Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.lowest_seed = self.lowest_seed.min(other.lowest_seed);
    }
}

fn see_cause(map: &mut BTreeMap<String, SeenCause>, kind: &str, cause: &SeenCause) {
    let Some(known) = map.get_mut(kind) else {
        map.insert(kind.to_owned(), cause.clone());
        return;
    };
    if cause.seen.lowest_seed < known.seen.lowest_seed {
        known.text.clone_from(&cause.text);
    }
    known.seen.add(cause.seen);
}

fn see<K: Ord>(map: &mut BTreeMap<K, Seen>, key: K, seen: Seen) {
    map.entry(key).or_insert(Seen { runs: 0, ..seen }).add(seen);
}

fn count(map: &mut BTreeMap<String, u64>, name: &str, runs: u64) {
    match map.get_mut(name) {
        Some(known) => *known = known.saturating_add(runs),
        None => _ = map.insert(name.to_owned(), runs),
    }
}

fn lower(map: &mut BTreeMap<String, u64>, name: &str, seed: u64) {
    if map.get(name).is_none_or(|&known| seed < known) {
        map.insert(name.to_owned(), seed);
    }
}

impl Tally {
    /// The first `listed` faults of the result are the scenario's own.
    pub(super) fn add(&mut self, result: &RunResult, listed: usize) {
        let struck = || result.faults.iter().filter(|fault| fault.has_struck());
        self.with_fault += u64::from(struck().next().is_some());
        self.with_drawn_fault += u64::from(struck().any(|fault| fault.index >= listed));
        self.struck.extend(struck().map(|fault| fault.index).filter(|&index| index < listed));
        let once = Seen { runs: 1, lowest_seed: result.seed };
        self.runs += 1;
        see(&mut self.outcomes, result.outcome, once);
        for same_name in result.violations.chunk_by(|a, b| a.name == b.name) {
            count(&mut self.violations, &same_name[0].name, 1);
        }
        result.marks.keys().for_each(|name| count(&mut self.marks, name, 1));
        result.marks.keys().for_each(|name| lower(&mut self.mark_seeds, name, result.seed));
        self.costs.add(result);
        let summary = format!(
            "{} {} {} {}",
            result.trace_hash, result.outcome, result.link_count, result.passed
        );
        self.digest = self.digest.wrapping_add(xxh3_64_with_seed(summary.as_bytes(), result.seed));
        if !result.passed {
            self.failed += 1;
            self.failing_seeds.insert(result.seed);
            let Diagnosis { kind, text } = diagnose(result);
            see_cause(&mut self.causes, &kind, &SeenCause { seen: once, text: Some(text) });
            self.trim();
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.failed = self.failed.saturating_add(other.failed);
        other.outcomes.iter().for_each(|(&outcome, &seen)| see(&mut self.outcomes, outcome, seen));
        other.violations.iter().for_each(|(name, &runs)| count(&mut self.violations, name, runs));
        other.marks.iter().for_each(|(name, &runs)| count(&mut self.marks, name, runs));
        other.mark_seeds.iter().for_each(|(name, &seed)| lower(&mut self.mark_seeds, name, seed));
        self.costs.absorb(&other.costs);
        self.with_fault = self.with_fault.saturating_add(other.with_fault);
        self.with_drawn_fault = self.with_drawn_fault.saturating_add(other.with_drawn_fault);
        self.struck.extend(&other.struck);
        self.failing_seeds.extend(&other.failing_seeds);
        other.causes.iter().for_each(|(kind, cause)| see_cause(&mut self.causes, kind, cause));
        self.digest = self.digest.wrapping_add(other.digest);
        self.trim();
    }

    /// What is dropped depends only on what is kept, so the order of adding still does not matter.
    fn trim(&mut self) {
        while self.failing_seeds.len() > FAILING_SEEDS_KEPT {
            self.failing_seeds.pop_last();
        }
        while self.causes.len() > CAUSES_KEPT {
            self.causes.pop_last();
        }
    }
}
