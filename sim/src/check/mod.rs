//! Trying every order of a small job's events. `docs/check.md` says what that covers.
//!
//! ```
//! use wireup_sim::{Scenario, check::Bounds};
//!
//! let scenario = Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")]).build()?;
//! let result = scenario.check(&Bounds::default())?;
//! assert!(result.complete && result.passed);
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

pub(crate) mod position;

mod counterexample;
mod findings;
mod graph;
mod livelock;
mod menu;
mod search;
mod space;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use stateright::{Checker, Model};
use wireup_protocol::job::Outcome;

pub use self::counterexample::Counterexample;
use self::search::{Record, Search};
use self::space::Space;
use crate::Scenario;
use crate::guard::PATIENCE;
use crate::pulse::{Pulse, catch};
use crate::scenario::error::{Result, at_most};
use crate::scenario::spec::ScheduleSpec;

pub(crate) const MAX_RANKS: u64 = 64;
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// How much may go wrong, and how far the search may go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bounds {
    /// How many faults may be added to the scenario's own.
    pub faults: u32,
    /// Their kinds, by the names that scenario files use.
    pub fault_kinds: Vec<String>,
    /// How many reads may return part of a segment, or several.
    pub splits: u32,
    /// How many timers may fire before their time.
    pub timeouts: u32,
    /// The most steps from the start.
    pub depth: u32,
    /// The most memory that the whole process may hold, in MiB.
    pub memory_mib: u32,
}

impl Default for Bounds {
    /// Nothing goes wrong but what the scenario says.
    fn default() -> Self {
        let fault_kinds = ["reset", "crash", "loss", "duplicate"].map(String::from).into();
        Self { faults: 0, fault_kinds, splits: 0, timeouts: 0, depth: 20_000, memory_mib: 4096 }
    }
}

/// What cut a search short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// [`Bounds::memory_mib`].
    Memory,
    /// [`Bounds::depth`].
    Depth,
    /// The caller asked it to stop.
    Interrupted,
    /// A step never ended, or the simulator panicked in it.
    BrokenStep,
    /// The system refused a thread to search on.
    NoThread,
}

/// How far a search has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The states found.
    pub states: usize,
    /// How many of them have yet to be expanded.
    pub waiting: usize,
    /// The number of steps from the start to the one being expanded.
    pub depth: u32,
}

/// What a search came to. It is the JSON that `wireup check --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckResult {
    /// The version of this layout.
    pub format: u32,
    /// Whether the search is complete and the scenario's expectations hold in every order.
    pub passed: bool,
    /// Whether every order within the bounds was tried. A search stops at its first failure.
    pub complete: bool,
    /// The limit that kept it from being so, if one did.
    pub cut_short: Option<Limit>,
    /// The distinct states found.
    pub states: usize,
    /// The steps tried.
    pub transitions: usize,
    /// The number of steps to the furthest state that was expanded.
    pub depth: u32,
    /// What it was given.
    pub bounds: Bounds,
    /// The ways in which the job can end.
    pub outcomes: Vec<Outcome>,
    /// The invariants that it can break.
    pub violations: Vec<String>,
    /// The expectations that do not hold, a sentence each.
    pub unmet: Vec<String>,
    /// A way to an end that the scenario does not allow; failing that, to one that it allows
    /// though the job does not connect or breaks an invariant.
    pub counterexample: Option<Counterexample>,
}

impl Scenario {
    /// Tries every order of events within the bounds.
    pub fn check(&self, bounds: &Bounds) -> Result<CheckResult> {
        self.check_with_progress(bounds, |_| ControlFlow::Continue(()))
    }

    /// The same, calling `watch` many times a second until it is done or `watch` breaks.
    pub fn check_with_progress(
        &self,
        bounds: &Bounds,
        mut watch: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<CheckResult> {
        at_most(self.size().into(), MAX_RANKS, "ranks for a search of every order")?;
        self.nodes.must_be_checkable()?;
        let (scenario, allowance) = menu::prepare(self, bounds)?;
        let search = |hurries| {
            let scenario = scenario.clone();
            let space = Space { scenario, allowance, hurries, pulse: Pulse::default() };
            let most_bytes = (bounds.memory_mib as usize).saturating_mul(1 << 20);
            Search {
                space: Arc::new(space),
                record: Arc::default(),
                deepest: bounds.depth,
                most_bytes,
            }
        };
        let mut done = run(search(true), &mut watch);
        if done.record().hurried_wrongly {
            done = run(search(false), &mut watch);
        }
        let mut record = std::mem::take(&mut *done.record());
        // A node that never returned may do so after all.
        done.record().stopped_by = Some(Limit::Interrupted);
        if !matches!(
            record.stopped_by,
            Some(Limit::Interrupted | Limit::BrokenStep | Limit::NoThread)
        ) {
            let (now, mut stopped) = (progress(&record), false);
            livelock::find(&done.space, &record.graph, &mut record.findings, &mut || {
                stopped = watch(now).is_break();
                !stopped
            });
            record.stopped_by = stopped.then_some(Limit::Interrupted).or(record.stopped_by);
        }
        conclude(&done.space, record, bounds)
    }
}

fn progress(record: &Record) -> Progress {
    Progress { states: record.graph.states(), waiting: record.waiting, depth: record.depth }
}

fn run(search: Search, watch: &mut dyn FnMut(Progress) -> ControlFlow<()>) -> Search {
    // stateright panics if it gets no thread.
    let Ok(checker) = catch(|| search.clone().checker().threads(1).spawn_bfs()) else {
        search.record().stopped_by = Some(Limit::NoThread);
        return search;
    };
    let (mut call, mut looks) = (None, 0);
    while !checker.is_done() {
        std::thread::park_timeout(LOOK_EVERY);
        let now = progress(&search.record());
        if watch(now).is_break() {
            search.record().stopped_by.get_or_insert(Limit::Interrupted);
        }
        let current = search.space.pulse.current_call();
        (call, looks) = (current, if current.is_some() && current == call { looks + 1 } else { 0 });
        if LOOK_EVERY * looks > PATIENCE {
            // A thread cannot be killed, so it is left behind.
            search.record().stopped_by = Some(Limit::BrokenStep);
            return search;
        }
    }
    checker.join();
    search
}

fn conclude(space: &Space, record: Record, bounds: &Bounds) -> Result<CheckResult> {
    let Record { graph, findings, depth, trying, stopped_by, too_deep, .. } = record;
    let broken = trying.filter(|_| stopped_by == Some(Limit::BrokenStep));
    let witness = findings.most_telling().filter(|_| broken.is_none());
    let mut counterexample = None;
    if let Some(state) = witness.map(|witness| witness.state).or(broken.map(|(state, _)| state)) {
        let mut steps = Vec::new();
        let end = space.reach(&graph.path(state), |position, step| steps.push(position.name(step)));
        let last = broken.and_then(|(_, nth)| end.steps().get(nth as usize).copied());
        steps.extend(last.map(|step| end.name(step)));
        let repeat = witness.map(|witness| witness.repeat.clone()).unwrap_or_default();
        counterexample = Some(counterexample::write(space, ScheduleSpec { steps, repeat })?);
    }
    let (mut violations, mut unmet) =
        (findings.violations, findings.failure.map(|(_, unmet)| unmet));
    if let Some(Counterexample { result, .. }) =
        counterexample.as_ref().filter(|_| broken.is_some())
    {
        violations.extend(result.violations.iter().map(|violation| violation.name.clone()));
        unmet = Some(result.unmet.clone());
    }
    let cut_short = stopped_by.or(too_deep.then_some(Limit::Depth));
    let complete = cut_short.is_none() && unmet.is_none();
    let mut unmet = unmet.unwrap_or_default();
    let missed = space
        .scenario
        .expect
        .sometimes
        .filter(|outcome| complete && !findings.outcomes.contains(outcome));
    unmet.extend(
        missed.map(|outcome| format!("expected {outcome} in some order, and there is none")),
    );
    Ok(CheckResult {
        format: 1,
        passed: complete && unmet.is_empty(),
        complete,
        cut_short,
        states: graph.states(),
        transitions: graph.transitions(),
        depth,
        bounds: bounds.clone(),
        outcomes: findings.outcomes.into_iter().collect(),
        violations: violations.into_iter().collect(),
        unmet,
        counterexample,
    })
}

#[cfg(test)]
mod tests;
