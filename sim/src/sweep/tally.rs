//! What many runs came to, in a size that does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{Outcome, RunResult};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cause::cause;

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
    /// The lowest.
    pub(super) failing_seeds: BTreeSet<u64>,
    pub(super) causes: BTreeMap<String, Seen>,
    /// The wrapping sum of a hash of each run.
    pub(super) digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) runs: u64,
    pub(super) lowest_seed: u64,
}

fn see<K: Ord>(map: &mut BTreeMap<K, Seen>, key: K, seen: Seen) {
    let known = map.entry(key).or_insert(Seen { runs: 0, ..seen });
    (known.runs, known.lowest_seed) =
        (known.runs.saturating_add(seen.runs), known.lowest_seed.min(seen.lowest_seed));
}

fn count(map: &mut BTreeMap<String, u64>, name: &str, runs: u64) {
    match map.get_mut(name) {
        Some(known) => *known = known.saturating_add(runs),
        None => _ = map.insert(name.to_owned(), runs),
    }
}

impl Tally {
    pub(super) fn add(&mut self, result: &RunResult) {
        let once = Seen { runs: 1, lowest_seed: result.seed };
        self.runs += 1;
        see(&mut self.outcomes, result.outcome, once);
        for same_name in result.violations.chunk_by(|a, b| a.name == b.name) {
            count(&mut self.violations, &same_name[0].name, 1);
        }
        result.marks.keys().for_each(|name| count(&mut self.marks, name, 1));
        let summary = format!(
            "{} {} {} {}",
            result.trace_hash, result.outcome, result.link_count, result.passed
        );
        self.digest = self.digest.wrapping_add(xxh3_64_with_seed(summary.as_bytes(), result.seed));
        if !result.passed {
            self.failed += 1;
            self.failing_seeds.insert(result.seed);
            see(&mut self.causes, cause(result), once);
            self.trim();
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.failed = self.failed.saturating_add(other.failed);
        other.outcomes.iter().for_each(|(&outcome, &seen)| see(&mut self.outcomes, outcome, seen));
        other.violations.iter().for_each(|(name, &runs)| count(&mut self.violations, name, runs));
        other.marks.iter().for_each(|(name, &runs)| count(&mut self.marks, name, runs));
        self.failing_seeds.extend(&other.failing_seeds);
        other.causes.iter().for_each(|(cause, &seen)| see(&mut self.causes, cause.clone(), seen));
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
