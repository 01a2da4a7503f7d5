//! Trying every order of a small job's events. `docs/reference/search.md` says what that covers.
//!
//! ```
//! use wireup_sim::{Scenario, check::Bounds};
//!
//! let scenario = Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")]).build()?;
//! let result = scenario.check(&Bounds::default())?;
//! assert!(result.complete && result.passed);
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

mod commutation;
mod conclusion;
mod counterexample;
mod coverage;
mod deep;
mod findings;
mod graph;
mod livelock;
mod memory;
mod menu;
mod plan;
mod reduction;
mod search;
mod space;

use std::ops::ControlFlow;

use serde::Serialize;
use wireup_protocol::job::Outcome;

pub use self::counterexample::Counterexample;
use self::plan::Plan;
use crate::format::error::{Result, at_most};
use crate::model::Schedule;
use crate::runner::Nodes;
use crate::scenario::Scenario;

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
    /// Whether to leave out orders that cannot end otherwise than one that is tried.
    pub reduce: bool,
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
            reduce: true,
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
    /// Whether it took one pair of ranks at a time.
    pub by_pairs: bool,
    /// Whether it rests on a promise of your own node to keep its peers apart, which is likewise tested.
    pub trusts_peers_apart: bool,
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
        let mut plan = Plan::new(scenario, allowance, bounds);
        let record = plan.carry_out(&mut watch);
        conclusion::conclude(&plan, self, record)
    }
}

#[cfg(test)]
mod tests;
