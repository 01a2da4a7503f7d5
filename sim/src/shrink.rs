//! From a failing seed to the smallest scenario that fails in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::Serialize;
use wireup_protocol::job::RunResult;

use crate::cause::{Diagnosis, diagnose};
use crate::external::blames_program;
use crate::format::error::Result;
use crate::format::simplify::STEPS;
use crate::format::times::SHRUNK;
use crate::scenario::{Candidate, Scenario};
use crate::watchdog::Watchdog;

/// Reading a candidate costs about as much for each interface as this many calls into a node.
const WORK_PER_INTERFACE: u64 = 10;

/// A scenario that fails with its own seed and no flags.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shrunk {
    /// [`Scenario::to_toml`] writes it.
    pub scenario: Scenario,
    /// How it fails, as a sweep words it.
    pub cause: String,
    /// How many faults it has.
    pub faults: usize,
    /// How many runs the search took.
    pub runs: u64,
    /// What stopped the search while it could still have gone on.
    pub cut_short: Option<ShrinkLimit>,
}

/// What stops shrinking early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ShrinkLimit {
    /// The budget was spent.
    Budget,
    /// The caller asked it to stop.
    Interrupted,
    /// A run could not be finished. Going on would let the machine's speed choose the result.
    Unfinished,
}

/// Why there is no scenario to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotShrunk {
    /// The seed does not fail.
    Passes,
    /// The caller asked it to stop during the seed's own run.
    Interrupted,
    /// That run could not be finished, for this reason.
    Unfinished(String),
}

/// How far shrinking has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ShrinkProgress {
    /// The runs made.
    pub runs: u64,
    /// How much of the budget is spent.
    pub work: u64,
    /// The ranks of the smallest scenario so far.
    pub ranks: u32,
    /// Its faults.
    pub faults: usize,
}

impl Scenario {
    /// The work that [`Scenario::shrink`] may do. The unit is a call into a node, so that the
    /// result is the same on every machine.
    pub const SHRINK_BUDGET: u64 = 50_000_000;

    /// Drops faults, ranks, interfaces, messages and delays for as long as the failure of `seed`
    /// remains. An outcome other than `connected`, or a violation, counts as a failure even where
    /// the scenario expects it.
    ///
    /// Returns `None` if the seed does not fail, or if its run cannot be finished.
    pub fn shrink(&self, seed: u64) -> Option<Shrunk> {
        self.shrink_with_progress(seed, Self::SHRINK_BUDGET, |_| ControlFlow::Continue(())).ok()
    }

    /// The same within another budget, calling `watch` many times a second. If that breaks, the
    /// result is the smallest scenario so far.
    pub fn shrink_with_progress(
        &self,
        seed: u64,
        budget: u64,
        mut watch: impl FnMut(ShrinkProgress) -> ControlFlow<()>,
    ) -> std::result::Result<Shrunk, NotShrunk> {
        let mut search = Search {
            best: self.clone(),
            cause: Diagnosis::default(),
            reach: Reach::default(),
            controls: Vec::new(),
            watchdog: Watchdog::default(),
            watch: &mut watch,
            runs: 0,
            work: 0,
            budget,
        };
        let original = search.run_counted(self, seed).ok_or(NotShrunk::Interrupted)?;
        if let Some(why) = original.unfinished() {
            return Err(NotShrunk::Unfinished(why.to_owned()));
        } else if original.is_clean() && original.passed {
            return Err(NotShrunk::Passes);
        }
        // That run may have included a rehearsal for chaos, which is made only once.
        search.work = 0;
        search.cause = diagnose(&original);
        search.reach = Reach::of(&original);
        let description = format!("{SHRUNK} {seed}, which failed with {}.", search.cause);
        search.best = self
            .pinned_to(seed)
            .and_then(|pinned| pinned.as_finding(description, original.is_clean()))
            .expect("the seed has just run with these faults");
        let cut_short = search.run().err();
        let Search { best, cause, runs, .. } = search;
        Ok(Shrunk {
            faults: best.model.faults.len(),
            scenario: best,
            cause: cause.text,
            runs,
            cut_short,
        })
    }
}

/// A change that should make the failure go away.
type Control = fn(&Scenario) -> Result<Scenario>;

/// Those that cure the original must cure the result too. Otherwise a bug in recovering from a
/// fault could shrink to a network on which nothing can work.
const CONTROLS: [Control; 2] = [Scenario::without_faults, Scenario::under_baseline];

/// How far unmodified programs got. A launcher that is left without its hosts or its network fails
/// with the same status as for any other reason, so a candidate must get as far as the original.
#[derive(Default, PartialEq)]
struct Reach {
    processes: BTreeSet<String>,
    /// The names of those that dialled another host, each with whether that got through.
    diallers: BTreeSet<(String, bool)>,
}

impl Reach {
    fn of(result: &RunResult) -> Self {
        let Some(hosted) = &result.hosted else { return Self::default() };
        let names: BTreeMap<i32, &str> =
            hosted.processes.iter().map(|it| (it.pid, it.name())).collect();
        let dials = hosted.connections.iter().filter(|dial| !dial.to_addr.is_loopback());
        let diallers = dials.map(|dial| (names[&dial.from_pid].to_owned(), dial.opened)).collect();
        Self { processes: names.into_values().map(str::to_owned).collect(), diallers }
    }
}

type Limited<T> = std::result::Result<T, ShrinkLimit>;

struct Search<'a> {
    best: Scenario,
    cause: Diagnosis,
    reach: Reach,
    controls: Vec<Control>,
    watchdog: Watchdog,
    watch: &'a mut dyn FnMut(ShrinkProgress) -> ControlFlow<()>,
    runs: u64,
    work: u64,
    budget: u64,
}

impl Search<'_> {
    fn run(&mut self) -> Limited<()> {
        let original = self.best.clone();
        for control in CONTROLS {
            if self.cures(control, &original)? {
                self.controls.push(control);
            }
        }
        // A smaller job draws other delays, so the race may need another seed. That costs more,
        // and is tried only once the seed at hand leads no further.
        loop {
            while self.pass(0)? {}
            let size = u64::from(self.best.size());
            let seeds = if self.best.has_programs() { 8 } else { (1000 / (size * size)).min(60) };
            // A schedule leaves nothing to the seed.
            if self.best.model.schedule.is_some() || !self.pass(seeds)? {
                return Ok(());
            }
        }
    }

    /// Tries every step once, and says whether any was kept.
    fn pass(&mut self, other_seeds: u64) -> Limited<bool> {
        let mut shrank = false;
        for step in STEPS {
            let mut tried = 0;
            loop {
                self.may_go_on()?;
                let machines = self.best.model.topology.machines.iter();
                let interfaces: usize = machines.map(|machine| machine.host.interfaces.len()).sum();
                self.work += WORK_PER_INTERFACE * interfaces as u64;
                let is_kept = match self.best.simplified(step, tried) {
                    Candidate::Simpler(candidate) => self.adopt(*candidate, other_seeds)?,
                    Candidate::Unusable => false,
                    Candidate::NoMore => break,
                };
                shrank |= is_kept;
                tried += usize::from(!is_kept);
            }
        }
        Ok(shrank)
    }

    fn adopt(&mut self, mut candidate: Scenario, other_seeds: u64) -> Limited<bool> {
        for seed in [candidate.seed()].into_iter().chain(0..other_seeds) {
            let result = self.simulate(&candidate, seed)?;
            let gets_as_far = Reach::of(&result) == self.reach;
            if !result.passed && gets_as_far && diagnose(&result).kind == self.cause.kind {
                candidate.set_seed(seed);
                for control in self.controls.clone() {
                    if !self.cures(control, &candidate)? {
                        return Ok(false);
                    }
                }
                self.best = candidate;
                return Ok(true);
            } else if blames_program(&result) || !gets_as_far {
                // It is likely to do so on the other seeds too, and each would cost new processes.
                break;
            }
        }
        Ok(false)
    }

    fn cures(&mut self, control: Control, scenario: &Scenario) -> Limited<bool> {
        let Ok(cured) = control(scenario) else { return Ok(false) };
        let mut result = self.simulate(&cured, cured.seed())?;
        // The cure is meant to take the job off the steps that lead to the failure.
        result.skipped_steps.clear();
        Ok(cured.model.judge(result, cured.seed()).passed)
    }

    fn simulate(&mut self, scenario: &Scenario, seed: u64) -> Limited<RunResult> {
        self.may_go_on()?;
        self.runs += 1;
        let result = self.run_counted(scenario, seed).ok_or(ShrinkLimit::Interrupted)?;
        if result.unfinished().is_some() { Err(ShrinkLimit::Unfinished) } else { Ok(result) }
    }

    /// None if it is interrupted.
    fn run_counted(&mut self, scenario: &Scenario, seed: u64) -> Option<RunResult> {
        let progress = self.progress();
        let run = scenario.run_watched(&mut self.watchdog, seed, || (self.watch)(progress))?;
        self.work += run.calls;
        Some(run.result)
    }

    fn may_go_on(&mut self) -> Limited<()> {
        let progress = self.progress();
        if (self.watch)(progress).is_break() {
            Err(ShrinkLimit::Interrupted)
        } else if self.work >= self.budget {
            Err(ShrinkLimit::Budget)
        } else {
            Ok(())
        }
    }

    fn progress(&self) -> ShrinkProgress {
        ShrinkProgress {
            runs: self.runs,
            work: self.work,
            ranks: self.best.size(),
            faults: self.best.model.faults.len(),
        }
    }
}
