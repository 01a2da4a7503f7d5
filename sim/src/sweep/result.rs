//! What a sweep found. These types are the JSON that `sweep --json` and `merge --json` print.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::Serialize;
use wireup_protocol::job::Outcome;
use wireup_protocol::text::{count, file_argument, list};
use xxhash_rust::xxh3::xxh3_64;

use super::progress::Entry;
use super::tally::Tally;
use super::{Progress, Shard};

/// The result of a sweep, over all of its scenarios.
///
/// It displays as an outline with no times, digest or commands, which suits a snapshot test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SweepResult {
    /// The version of this layout.
    pub format: u32,
    /// Whether every run was made and every expectation holds.
    pub passed: bool,
    /// Whether every run was made.
    pub complete: bool,
    /// The seeds of the whole sweep.
    pub seeds: Range<u64>,
    /// The share of them that this result covers.
    pub shard: Shard,
    /// How many runs were made.
    pub runs: u64,
    /// How many of them failed.
    pub failed: u64,
    /// How many ended in each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// How many showed each violation.
    pub violations: BTreeMap<String, u64>,
    /// The lowest 1,000 seeds that failed.
    pub failing_seeds: Vec<u64>,
    /// The lowest seed of each outcome.
    pub examples: BTreeMap<Outcome, u64>,
    /// How many runs hit each mark.
    pub marks: BTreeMap<String, u64>,
    /// The marks that the protocols have and no run hit.
    pub marks_never_hit: Vec<String>,
    /// Covers every run, and does not depend on jobs or shards.
    pub digest: String,
    /// The same for each scenario.
    pub scenarios: Vec<ScenarioResult>,
}

/// One scenario's part of a sweep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScenarioResult {
    /// Its file.
    pub file: String,
    /// The profile that it ran under.
    pub profile: String,
    /// Whether its expectations hold so far.
    pub passed: bool,
    /// How many runs were made.
    pub runs: u64,
    /// How many ended in each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The command that replays the lowest seed of each outcome.
    pub replays: BTreeMap<Outcome, String>,
    /// The outcome that `sometimes` asks for, if the whole sweep never reached it.
    pub never_reached: Option<Outcome>,
    /// Why runs failed, commonest first.
    pub causes: Vec<Cause>,
}

/// Runs that failed in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// What they have in common. `_` stands for a rank, an address or a time.
    pub cause: String,
    /// How many there were.
    pub runs: u64,
    /// The lowest of their seeds.
    pub seed: u64,
    /// The command that replays it.
    pub replay: String,
    /// The small scenario that was written for it, if any.
    pub shrunk: Option<String>,
}

impl Progress {
    /// The result so far.
    pub fn result(&self) -> SweepResult {
        let mut total = Tally::default();
        self.scenarios.iter().for_each(|entry| total.absorb(&entry.tally));
        // A shard may well miss a rare outcome that another reaches.
        let is_whole = self.is_complete() && self.shard == Shard::WHOLE;
        let program = self.program.as_deref().unwrap_or("wireup");
        let scenarios: Vec<_> =
            self.scenarios.iter().map(|entry| entry.result(is_whole, program)).collect();
        let mut never_hit: Vec<String> =
            self.scenarios.iter().flat_map(|entry| entry.marks.clone()).collect();
        never_hit.retain(|mark| !total.marks.contains_key(mark));
        never_hit.sort_unstable();
        never_hit.dedup();
        let digests: Vec<u8> =
            self.scenarios.iter().flat_map(|entry| entry.tally.digest.to_le_bytes()).collect();
        SweepResult {
            format: 1,
            passed: self.is_complete() && scenarios.iter().all(|scenario| scenario.passed),
            complete: self.is_complete(),
            seeds: self.seeds.clone(),
            shard: self.shard,
            runs: total.runs,
            failed: total.failed,
            outcomes: total.outcomes.iter().map(|(&outcome, seen)| (outcome, seen.runs)).collect(),
            violations: total.violations,
            failing_seeds: total.failing_seeds.into_iter().collect(),
            examples: total
                .outcomes
                .iter()
                .map(|(&outcome, seen)| (outcome, seen.lowest_seed))
                .collect(),
            marks: total.marks,
            marks_never_hit: never_hit,
            digest: format!("{:016x}", xxh3_64(&digests)),
            scenarios,
        }
    }
}

impl Entry {
    fn result(&self, is_whole: bool, program: &str) -> ScenarioResult {
        let Tally { runs, failed, outcomes, causes, .. } = &self.tally;
        let mut causes: Vec<Cause> = causes
            .iter()
            .map(|(cause, seen)| {
                let (runs, seed) = (seen.runs, seen.lowest_seed);
                Cause {
                    cause: cause.clone(),
                    runs,
                    seed,
                    replay: self.replay(program, seed),
                    shrunk: None,
                }
            })
            .collect();
        causes.sort_by_key(|cause| (std::cmp::Reverse(cause.runs), cause.seed));
        let never_reached =
            self.sometimes.filter(|outcome| is_whole && !outcomes.contains_key(outcome));
        ScenarioResult {
            file: self.name.clone(),
            profile: self.profile.clone(),
            passed: *failed == 0 && never_reached.is_none(),
            runs: *runs,
            outcomes: outcomes.iter().map(|(&outcome, seen)| (outcome, seen.runs)).collect(),
            replays: outcomes
                .iter()
                .map(|(&outcome, seen)| (outcome, self.replay(program, seen.lowest_seed)))
                .collect(),
            never_reached,
            causes,
        }
    }

    fn replay(&self, program: &str, seed: u64) -> String {
        let file = file_argument(&self.name);
        let seed = seed.to_string();
        let words = [program, "run", &file, "--seed", &seed]
            .into_iter()
            .chain(self.overrides.iter().map(String::as_str));
        shlex::try_join(words).unwrap_or_default()
    }
}

impl fmt::Display for SweepResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcomes =
            list(self.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}")));
        write!(
            f,
            "{}: {}: {outcomes}",
            if self.passed { "passed" } else { "failed" },
            count(self.runs, "run")
        )?;
        for scenario in &self.scenarios {
            if let Some(outcome) = scenario.never_reached {
                write!(f, "\nnever reached: {outcome}")?;
            }
            for cause in &scenario.causes {
                write!(
                    f,
                    "\n{} from seed {}: {}",
                    count(cause.runs, "run"),
                    cause.seed,
                    cause.cause
                )?;
            }
        }
        Ok(())
    }
}
