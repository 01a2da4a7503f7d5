//! How far a sweep has got. As JSON it is the shard file that `sweep --out` writes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{FaultReport, Outcome, RunResult};
use wireup_protocol::text::list;

use super::Shard;
use super::code::Digests;
use super::endings::Endings;
use super::tally::Tally;
use crate::{Protocols, Scenario, ScenarioError};

const FORMAT: u32 = 1;

/// The runs that a sweep or one of its shards has made so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    format: u32,
    /// Another release may make another run of the same seed.
    wireup: String,
    /// What replays its failures, if not `wireup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) program: Option<String>,
    pub(super) seeds: Range<u64>,
    pub(super) shard: Shard,
    pub(super) scenarios: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) overrides: Vec<String>,
    pub(super) profile: String,
    pub(super) sometimes: Option<Outcome>,
    pub(super) marks: Vec<String>,
    /// Those that `[expect]` demands.
    #[serde(default)]
    pub(super) demanded_marks: BTreeSet<String>,
    /// The faults that it lists, and whether it draws more.
    #[serde(default)]
    pub(super) faults: Vec<FaultReport>,
    #[serde(default)]
    pub(super) has_chaos: bool,
    /// The scenario itself, so that a shard stands alone and a changed file is noticed.
    text: String,
    /// A digest of a user's own code. Only resuming compares it, since shards may be built apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    code: Option<u64>,
    /// In order and apart. There are no more of them than there were jobs.
    done: Vec<Range<u64>>,
    pub(super) tally: Tally,
    #[serde(default)]
    pub(super) endings: Option<Endings>,
    /// The lowest seed that could not be finished, and why. A resumed sweep tries it again.
    #[serde(skip)]
    pub(super) unfinished: Option<(u64, String)>,
}

/// Saved progress cannot be used as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub(super) String);

impl Progress {
    pub(super) fn new(scenarios: &[(String, Scenario)], seeds: Range<u64>, shard: Shard) -> Self {
        let mut digests = Digests::default();
        let entry = |(name, scenario): &(String, Scenario)| Entry {
            name: name.clone(),
            overrides: scenario.overrides.clone(),
            profile: scenario.profile().name.to_owned(),
            sometimes: scenario.model.expect.sometimes,
            marks: scenario.nodes.marks(),
            faults: crate::model::faults::reports(&scenario.model.faults),
            has_chaos: scenario.has_chaos(),
            text: scenario.to_toml(),
            code: digests.of_code(scenario),
            done: Vec::new(),
            tally: Tally::default(),
            endings: Endings::for_seeds(&seeds),
            demanded_marks: scenario.model.expect.marks.clone(),
            unfinished: None,
        };
        let scenarios = scenarios.iter().map(entry).collect();
        let wireup = env!("CARGO_PKG_VERSION").to_owned();
        Self { format: FORMAT, wireup, program: None, seeds, shard, scenarios }
    }

    /// Reads a shard file.
    pub fn from_json(text: &str) -> Result<Self, Mismatch> {
        let damaged = |error| Mismatch(format!("it is damaged or is no shard file: {error}"));
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let Versioned { format } = serde_json::from_str(text).map_err(damaged)?;
        if format != u64::from(FORMAT) {
            return Err(Mismatch(format!(
                "it is in format {format}, and this release reads format {FORMAT}"
            )));
        }
        let progress: Self = serde_json::from_str(text).map_err(damaged)?;
        let share = progress.shard.of(&progress.seeds);
        let adds_up = |entry: &Entry| {
            let edges = entry.done.iter().flat_map(|seeds| [seeds.start, seeds.end]);
            [share.start].into_iter().chain(edges).chain([share.end]).is_sorted()
                && entry.done.iter().map(|seeds| seeds.end - seeds.start).sum::<u64>()
                    == entry.tally.runs
        };
        if !progress.scenarios.iter().all(adds_up) {
            return Err(Mismatch("it is damaged: its seeds and its runs do not add up".to_owned()));
        }
        Ok(progress)
    }

    /// The shard file's content.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("progress is plain data") + "\n"
    }

    /// Joins shards, each given with the name to blame it by. It takes each shard of one sweep
    /// exactly once, and finished.
    pub fn merge(shards: &[(String, Self)]) -> Result<Self, Mismatch> {
        // The odd one out is to blame, so the baseline is what most shards agree on.
        let agreeing = |(_, shard): &&(String, Self)| {
            shards.iter().take(64).filter(|(_, other)| shard.difference(other).is_none()).count()
        };
        let (usual_name, usual) = shards
            .iter()
            .take(64)
            .rev()
            .max_by_key(agreeing)
            .ok_or(Mismatch("there is no shard".to_owned()))?;
        let mut problems = Vec::new();
        let mut seen: BTreeMap<u32, &str> = BTreeMap::new();
        for (name, shard) in shards {
            if let Some(difference) = shard.difference(usual) {
                problems.push(format!(
                    "{name} is not from the same sweep as {usual_name}: {difference}"
                ));
            } else if let Some(twin) = seen.insert(shard.shard.index(), name) {
                problems.push(format!("shard {} is there twice: {twin} and {name}", shard.shard));
            } else if !shard.is_complete() {
                let (runs, planned) = (shard.runs(), shard.planned());
                problems.push(format!("{name} is unfinished, at {runs} of {planned} runs: run shard {} again to resume it", shard.shard));
            }
        }
        let count = usual.shard.count();
        let missing = (0..count)
            .filter(|index| !seen.contains_key(index))
            .map(|index| format!("{index}/{count}"));
        match (count as usize - seen.len(), list(missing.take(20))) {
            (0, _) => {}
            (1, name) => problems.push(format!("shard {name} is missing")),
            (number, names) => problems.push(format!(
                "{number} shards are missing: {names}{}",
                if number > 20 { ", ..." } else { "" }
            )),
        }
        if !problems.is_empty() {
            return Err(Mismatch(problems.join("\n  ")));
        }
        let mut merged = Self { shard: Shard::WHOLE, ..usual.clone() };
        let mut in_order: Vec<&Self> = shards.iter().map(|(_, shard)| shard).collect();
        in_order.sort_by_key(|shard| shard.shard.index());
        for (index, entry) in merged.scenarios.iter_mut().enumerate() {
            entry.endings = in_order.iter().try_fold(Endings::default(), |all, shard| {
                Some(all.append(shard.scenarios[index].endings.as_ref()?))
            });
            entry.done = vec![usual.seeds.clone()];
            entry.tally = Tally::default();
            shards.iter().for_each(|(_, shard)| entry.tally.absorb(&shard.scenarios[index].tally));
        }
        Ok(merged)
    }

    /// How many runs have been made.
    pub fn runs(&self) -> u64 {
        self.scenarios.iter().fold(0, |sum, entry| sum.saturating_add(entry.tally.runs))
    }

    /// How many of them failed.
    pub fn failed(&self) -> u64 {
        self.scenarios.iter().fold(0, |sum, entry| sum.saturating_add(entry.tally.failed))
    }

    /// How many runs this shard makes in all.
    pub fn planned(&self) -> u64 {
        self.seeds_in_share().saturating_mul(self.scenarios.len() as u64)
    }

    pub(super) fn seeds_in_share(&self) -> u64 {
        let share = self.shard.of(&self.seeds);
        share.end - share.start
    }

    /// Whether it has made them.
    pub fn is_complete(&self) -> bool {
        self.runs() == self.planned()
    }

    /// The scenario at `index` of [`SweepResult::scenarios`](super::SweepResult::scenarios), as it
    /// was when the sweep began.
    ///
    /// # Panics
    ///
    /// If there are not that many.
    pub fn scenario(&self, index: usize, protocols: &Protocols) -> Result<Scenario, ScenarioError> {
        protocols.without_changes().parse(&self.scenarios[index].text)
    }

    pub(super) fn resume(
        &mut self,
        saved: Self,
        is_kept: impl Fn(usize) -> bool,
    ) -> Result<(), Mismatch> {
        let other_shard =
            (saved.shard != self.shard).then(|| format!("it is shard {}", saved.shard));
        if let Some(difference) = saved.difference(self).or(other_shard) {
            return Err(Mismatch(difference));
        } else if self
            .scenarios
            .iter()
            .zip(&saved.scenarios)
            .any(|(own, saved)| own.code != saved.code)
        {
            return Err(Mismatch("the protocol's code has changed since".to_owned()));
        }
        for (index, (entry, saved)) in self.scenarios.iter_mut().zip(saved.scenarios).enumerate() {
            // Runs that were saved without a count of their faults are made again.
            if is_kept(index) && entry.faults == saved.faults && entry.has_chaos == saved.has_chaos
            {
                entry.done = saved.done;
                entry.tally = saved.tally;
                entry.endings = saved.endings;
            }
        }
        Ok(())
    }

    pub(super) fn seeds_left(&self) -> VecDeque<(usize, Range<u64>)> {
        let share = self.shard.of(&self.seeds);
        let mut left = VecDeque::new();
        for (index, entry) in self.scenarios.iter().enumerate() {
            let starts = [share.start].into_iter().chain(entry.done.iter().map(|seeds| seeds.end));
            let ends = entry.done.iter().map(|seeds| seeds.start).chain([share.end]);
            left.extend(
                starts
                    .zip(ends)
                    .filter(|(start, end)| start < end)
                    .map(|(start, end)| (index, start..end)),
            );
        }
        left
    }

    pub(super) fn add(&mut self, index: usize, result: &RunResult) {
        let Entry { done, tally, endings, faults, unfinished, .. } = &mut self.scenarios[index];
        if let Some(why) = result.unfinished() {
            unfinished.take_if(|(seed, _)| result.seed < *seed);
            unfinished.get_or_insert((result.seed, why.to_owned()));
            return;
        }
        tally.add(result, faults.len());
        endings.iter_mut().for_each(|endings| endings.add(result));
        done.insert(
            done.partition_point(|seeds| seeds.start < result.seed),
            result.seed..result.seed + 1,
        );
        done.dedup_by(|next, previous| {
            let adjoins = previous.end == next.start;
            if adjoins {
                previous.end = next.end;
            }
            adjoins
        });
    }

    /// How this differs from `other` in anything but its share of the seeds.
    fn difference(&self, other: &Self) -> Option<String> {
        let mut pairs = self.scenarios.iter().zip(&other.scenarios);
        if self.wireup != other.wireup {
            Some(format!("it was made by wireup {}, not {}", self.wireup, other.wireup))
        } else if self.seeds != other.seeds {
            Some(format!("its seeds are {:?}, not {:?}", self.seeds, other.seeds))
        } else if self.shard.count() != other.shard.count() {
            Some(format!("it is one of {} shards, not {}", self.shard.count(), other.shard.count()))
        } else if self.scenarios.len() != other.scenarios.len() {
            Some(format!(
                "its number of scenarios is {}, not {}",
                self.scenarios.len(),
                other.scenarios.len()
            ))
        } else {
            pairs.find(|(own, theirs)| own.text != theirs.text).map(|(own, theirs)| {
                if own.profile == theirs.profile {
                    format!("its scenario {} has other content", own.name)
                } else {
                    format!(
                        "it ran {} under the profile {}, not {}",
                        own.name, own.profile, theirs.profile
                    )
                }
            })
        }
    }
}
