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

mod counterexample;
mod coverage;
mod findings;
mod graph;
mod livelock;
mod memory;
mod menu;
mod search;
mod space;

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use wireup_protocol::job::{Expect, FaultReport, Outcome, Violation};
use wireup_protocol::observe::Event;

pub use self::counterexample::Counterexample;
use self::findings::{Findings, Witness};
use self::search::Record;
use self::space::Space;
use crate::engine::{Allowance, Census};
use crate::format::error::{Result, at_most};
use crate::model::{Schedule, faults};
use crate::runner::Nodes;
use crate::scenario::Scenario;
use crate::trace::Sink;
use crate::watchdog::{Abandoned, Heartbeat, PATIENCE, Watchdog, lock};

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
    /// How many further reads may return several segments. That is far cheaper to search than a
    /// part of one. A program's search has at least 1, unless it has `splits`.
    pub joins: u32,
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
        Self {
            faults: 0,
            fault_kinds,
            splits: 0,
            joins: 0,
            timeouts: 0,
            depth: 20_000,
            memory_mib: 4096,
        }
    }
}

/// What cut a search short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// [`Bounds::memory_mib`], or the system's limit on the process.
    Memory,
    /// [`Bounds::depth`].
    Depth,
    /// The caller asked it to stop.
    Interrupted,
    /// A step did not end in time, or the simulator panicked in it.
    BrokenStep,
    /// The scenario states more than a search can explore. See [`CheckResult::unexplored`].
    Unexplored,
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
    /// What the scenario states and the search leaves out, a phrase each.
    pub unexplored: Vec<String>,
    /// Whether it rests on a program's own `state`, which is tested and cannot be proved.
    pub trusts_state: bool,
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
        at_most(self.size().into(), Schedule::MAX_RANKS, "ranks for a search of every order")?;
        self.nodes.must_be_checkable()?;
        let least = u32::from(self.nodes.is_program() && bounds.splits == 0);
        let bounds = &Bounds { joins: bounds.joins.max(least), ..bounds.clone() };
        let (mut scenario, allowance) = menu::prepare(self, bounds)?;
        if let Nodes::Program(exec) = &mut scenario.nodes {
            exec.start_remembering();
        }
        let mut search = Search { scenario, allowance, bounds: bounds.clone(), reduces: true };
        let mut record = search.clone().run(&mut watch);
        if record.reduction_is_unsound {
            search.reduces = false;
            record = search.clone().run(&mut watch);
        }
        search.conclude(self, record)
    }
}

/// All that the search's thread needs.
#[derive(Clone)]
struct Search {
    /// With the faults that may be added.
    scenario: Scenario,
    allowance: Allowance,
    bounds: Bounds,
    reduces: bool,
}

impl Search {
    fn space<'a>(&'a self, heartbeat: &'a Heartbeat) -> Space<'a> {
        let Self { allowance, reduces, .. } = *self;
        Space { scenario: &self.scenario, allowance, reduces, heartbeat, census: Census::default() }
    }

    fn run(self, watch: &mut dyn FnMut(Progress) -> ControlFlow<()>) -> Record {
        let patience = self.scenario.patience(PATIENCE);
        let shared = Arc::new(Mutex::new(Record::default()));
        let record = Arc::clone(&shared);
        let work = move |heartbeat: &Heartbeat| {
            search::search(&self.space(heartbeat), &self.bounds, &record)
        };
        let look = || {
            let mut record = lock(&shared);
            let Record { waiting, depth, .. } = *record;
            if watch(Progress { states: record.graph.states(), waiting, depth }).is_break() {
                record.stopped_by.get_or_insert(Limit::Interrupted);
            }
            ControlFlow::Continue(())
        };
        let ended = Watchdog::default().run(patience, work, look);
        // A node that never returned may do so after all, and must then find the search over.
        let over = Record { stopped_by: Some(Limit::Interrupted), ..Record::default() };
        let mut record = std::mem::replace(&mut *lock(&shared), over);
        if ended == Err(Abandoned::Stuck) {
            record.stopped_by = Some(Limit::BrokenStep);
        }
        record
    }

    /// The way to the step that broke the search, or else to its most telling end.
    fn counterexample(&self, record: &Record) -> Result<Option<Counterexample>> {
        let broken = record.trying.filter(|_| record.stopped_by == Some(Limit::BrokenStep));
        let (state, repeat) = match (broken, record.findings.most_telling()) {
            (Some((state, _)), _) => (state, Vec::new()),
            (None, Some(witness)) => (witness.state, witness.repeat.clone()),
            (None, None) => return Ok(None),
        };
        let heartbeat = Heartbeat::default();
        let space = self.space(&heartbeat);
        let (mut steps, mut notes) = (Vec::new(), Vec::<Vec<String>>::new());
        let said = RefCell::new(Vec::new());
        let mut listen = |_, event: Event| said.borrow_mut().extend(counterexample::note(&event));
        let start = space.start_traced(Some(Sink::Observer(&mut listen)));
        let end = space.walk(start, &record.graph.path(state), |position, step| {
            steps.push(position.name(step));
            notes.push(said.take());
        });
        // What is said before a step is part of the one before.
        let notes = notes.into_iter().chain([said.take()]).skip(1).collect();
        let last = broken.and_then(|(_, nth)| end.steps().get(nth as usize).copied());
        steps.extend(last.map(|step| end.name(step)));
        let found = counterexample::write(&self.scenario, Schedule { steps, repeat }, notes)?;
        // A step that was only slow leads nowhere in particular.
        Ok(Some(found).filter(|found| broken.is_none() || !found.result.passed))
    }

    fn conclude(&self, given: &Scenario, mut record: Record) -> Result<CheckResult> {
        let is_clean = record.stopped_by.is_none() && record.findings.failure.is_none();
        let (trusts_state, doubt) = match &self.scenario.nodes {
            Nodes::Program(exec) => (is_clean && exec.test_names(), exec.doubt()),
            _ => (false, None),
        };
        // No one run shows what is wrong with such a program, and the ends that it gave mean nothing.
        let counterexample = if doubt.is_some() { None } else { self.counterexample(&record)? };
        if let Some(Violation { name, detail, .. }) = doubt {
            record.findings = Findings::default();
            if name == Violation::UNFINISHED {
                record.stopped_by = Some(Limit::BrokenStep);
            } else {
                record.findings.violations.insert(name);
                record.findings.failure =
                    Some((Witness { state: 0, repeat: Vec::new() }, vec![detail]));
            }
        }
        let Record { graph, mut findings, depth, stopped_by, too_deep, struck, marks, .. } = record;
        let mut unmet = findings.failure.take().map(|(_, unmet)| unmet).unwrap_or_default();
        if stopped_by == Some(Limit::BrokenStep)
            && let Some(Counterexample { result, .. }) = &counterexample
            && result.unfinished().is_none()
        {
            findings.violations.extend(result.violations.iter().map(|found| found.name.clone()));
            unmet.clone_from(&result.unmet);
        }
        let mut cut_short = stopped_by.or(too_deep.then_some(Limit::Depth));
        let mut unexplored = coverage::unexplored(given);
        if cut_short.is_none() && unmet.is_empty() {
            if unexplored.is_empty() {
                let run = counterexample::run_own_seed(&self.scenario);
                unexplored.extend(coverage::missed_by(&findings, &run));
            }
            cut_short = (!unexplored.is_empty()).then_some(Limit::Unexplored);
        }
        let complete = cut_short.is_none() && unmet.is_empty();
        if let Some(outcome) = given.model.expect.sometimes
            && complete
            && !findings.outcomes.contains(&outcome)
        {
            unmet.push(format!("expected {outcome} in some order, and there is none"));
        }
        if complete {
            let mut missed = faults::reports(&self.scenario.model.faults);
            missed.retain(|fault| fault.required && !struck.contains(&fault.index));
            unmet.extend(FaultReport::never_struck(&missed));
            unmet.extend(Expect::never_hit(given.model.expect.marks.difference(&marks)));
        }
        Ok(CheckResult {
            format: 1,
            passed: complete && unmet.is_empty(),
            complete,
            cut_short,
            unexplored,
            trusts_state,
            states: graph.states(),
            transitions: graph.transitions(),
            depth,
            bounds: self.bounds.clone(),
            outcomes: findings.outcomes.into_iter().collect(),
            violations: findings.violations.into_iter().collect(),
            unmet,
            counterexample,
        })
    }
}

#[cfg(test)]
mod tests;
