//! What a sweep found. These types are the JSON that `sweep --json` and `merge --json` print.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::Serialize;
use wireup_protocol::job::{Expect, FaultReport, Outcome};
use wireup_protocol::text::{count, file_argument, list};
use xxhash_rust::xxh3::xxh3_64;

use super::progress::Entry;
use super::tally::{Seen, Tally};
use super::{Progress, Shard, Spread};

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
    /// In how many a fault struck.
    pub runs_with_fault: u64,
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
    /// The lowest seed that hit each.
    pub mark_seeds: BTreeMap<String, u64>,
    /// What the runs cost.
    pub costs: BTreeMap<String, Spread>,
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
    /// Whether it has had a run, none is unfinished, and its expectations hold so far.
    pub passed: bool,
    /// Whether all of its runs were made.
    pub complete: bool,
    /// How many runs were made.
    pub runs: u64,
    /// How many ended in each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The command that replays the lowest seed of each outcome.
    pub replays: BTreeMap<Outcome, String>,
    /// The lowest seed that hit each mark.
    pub mark_seeds: BTreeMap<String, u64>,
    /// What its runs cost.
    pub costs: BTreeMap<String, Spread>,
    /// The outcome that `sometimes` asks for, if the whole sweep never reached it.
    pub never_reached: Option<Outcome>,
    /// In how many runs a fault struck, if it has any faults.
    pub runs_with_fault: Option<u64>,
    /// What it states and the whole sweep never tested, a sentence each.
    pub untested: Vec<String>,
    /// Why runs failed, commonest first.
    pub causes: Vec<Cause>,
    /// The run at which the sweep gave up on it.
    pub unfinished: Option<Unfinished>,
}

impl ScenarioResult {
    /// Whether it is known not to meet its expectations. One that has not passed need not be.
    pub fn has_failed(&self) -> bool {
        !self.causes.is_empty() || self.never_reached.is_some() || !self.untested.is_empty()
    }
}

/// A run that has neither passed nor failed, such as one whose node did not return in time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// Its seed.
    pub seed: u64,
    /// What happened, for a person.
    pub why: String,
    /// The command that replays it.
    pub replay: String,
}

/// Runs that failed in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// What they have in common, such as `hang/closed-without-reply/own-host`.
    pub kind: String,
    /// The same in words, with the values of the run of `seed`.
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
        let scenarios: Vec<_> = self
            .scenarios
            .iter()
            .map(|entry| entry.result(self.seeds_in_share(), is_whole, program))
            .collect();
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
            runs_with_fault: total.with_fault,
            outcomes: total.outcomes.iter().map(|(&outcome, seen)| (outcome, seen.runs)).collect(),
            violations: total.violations,
            failing_seeds: total.failing_seeds.into_iter().collect(),
            examples: total
                .outcomes
                .iter()
                .map(|(&outcome, seen)| (outcome, seen.lowest_seed))
                .collect(),
            marks: total.marks,
            mark_seeds: total.mark_seeds,
            costs: total.costs.spreads(total.runs),
            marks_never_hit: never_hit,
            digest: format!("{:016x}", xxh3_64(&digests)),
            scenarios,
        }
    }
}

impl Entry {
    fn result(&self, planned: u64, is_whole: bool, program: &str) -> ScenarioResult {
        let Tally { runs, failed, outcomes, causes, .. } = &self.tally;
        let mut causes: Vec<Cause> = causes
            .iter()
            .map(|(kind, cause)| {
                let Seen { runs, lowest_seed: seed } = cause.seen;
                Cause {
                    kind: kind.clone(),
                    cause: cause.text.as_ref().unwrap_or(kind).clone(),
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
        let untested = if is_whole { self.untested() } else { Vec::new() };
        let has_faults = self.has_chaos || !self.faults.is_empty();
        let unfinished = self.unfinished.clone().map(|(seed, why)| Unfinished {
            seed,
            why,
            replay: self.replay(program, seed),
        });
        ScenarioResult {
            file: self.name.clone(),
            profile: self.profile.clone(),
            passed: *runs > 0
                && *failed == 0
                && never_reached.is_none()
                && untested.is_empty()
                && unfinished.is_none(),
            complete: *runs == planned,
            runs: *runs,
            outcomes: outcomes.iter().map(|(&outcome, seen)| (outcome, seen.runs)).collect(),
            replays: outcomes
                .iter()
                .map(|(&outcome, seen)| (outcome, self.replay(program, seen.lowest_seed)))
                .collect(),
            mark_seeds: self.tally.mark_seeds.clone(),
            costs: self.tally.costs.spreads(*runs),
            never_reached,
            runs_with_fault: has_faults.then_some(self.tally.with_fault),
            untested,
            causes,
            unfinished,
        }
    }

    fn untested(&self) -> Vec<String> {
        let is_missed =
            |fault: &&FaultReport| fault.required && !self.tally.struck.contains(&fault.index);
        let mut untested =
            Vec::from_iter(FaultReport::never_struck(self.faults.iter().filter(is_missed)));
        if self.has_chaos && self.tally.with_drawn_fault == 0 {
            untested.push("no fault that [chaos] drew ever struck".to_owned());
        }
        let is_missed = |mark: &&String| !self.tally.marks.contains_key(*mark);
        untested.extend(Expect::never_hit(self.demanded_marks.iter().filter(is_missed)));
        untested
    }

    pub(super) fn replay(&self, program: &str, seed: u64) -> String {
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
            for sentence in &scenario.untested {
                write!(f, "\n{sentence}")?;
            }
            if let Some(Unfinished { seed, why, .. }) = &scenario.unfinished {
                write!(f, "\ncould not finish seed {seed}: {why}")?;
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
