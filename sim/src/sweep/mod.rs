//! Many seeds of many scenarios, on all cores or in shards.
//!
//! ```
//! # let scenario = wireup_sim::Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")]).build()?;
//! let result = scenario.sweep(0..100);
//! assert!(result.passed, "{result}");
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

mod code;
mod compare;
mod costs;
mod endings;
mod progress;
mod result;
mod shard;
mod tally;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use wireup_protocol::job::RunResult;

pub use compare::{Comparison, OutcomeChange, Side};
pub use costs::Spread;
pub use endings::MOST_COMPARED;
pub use progress::{Mismatch, Progress};
pub use result::{Cause, ScenarioResult, SweepResult, Unfinished};
pub use shard::Shard;

use crate::runner::Nodes;
use crate::scenario::Scenario;
use crate::watchdog::{Abandoned, Heartbeat, PATIENCE, Watchdog, lock};

const REPORT_EVERY: Duration = Duration::from_millis(100);
const LARGEST_BLOCK: u64 = 512;

/// A sweep that is ready to run. Its result does not depend on how the work is divided.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sweep {
    scenarios: Vec<Scenario>,
    progress: Progress,
    jobs: NonZeroUsize,
    patience: Duration,
    trusts_programs: bool,
}

impl Sweep {
    /// Runs one shard of `seeds` for each scenario. A scenario's name is its file, as the commands
    /// that replay its failures should give it.
    pub fn new(scenarios: Vec<(String, Scenario)>, seeds: Range<u64>, shard: Shard) -> Self {
        let in_haste = |(_, mut scenario): (String, Scenario)| {
            if let Nodes::Program(exec) = &mut scenario.nodes {
                exec.sample_twins();
            }
            scenario
        };
        Self {
            progress: Progress::new(&scenarios, seeds, shard),
            scenarios: scenarios.into_iter().map(in_haste).collect(),
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            patience: PATIENCE,
            trusts_programs: false,
        }
    }

    /// How many runs to make at a time. The default is one for each core.
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// How long to wait for one call into a node, before its scenario is left unfinished. The default
    /// is 5 s. A program has its scenario's `patience` instead.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The first word of the commands that replay failures. The default is `wireup`.
    pub fn program(mut self, name: &str) -> Self {
        self.progress.program = Some(name.to_owned());
        self
    }

    /// Lets [`Sweep::resume`] keep a program's runs. You vouch that nothing it uses has changed.
    pub fn trust_programs(self) -> Self {
        Self { trusts_programs: true, ..self }
    }

    /// Goes on from where the same sweep stopped. A scenario with a program starts afresh, since
    /// what the program imports or reads may have changed.
    pub fn resume(mut self, saved: Progress) -> Result<Self, Mismatch> {
        let is_kept = |at: usize| self.trusts_programs || !self.scenarios[at].nodes.is_program();
        self.progress.resume(saved, is_kept)?;
        Ok(self)
    }

    /// The runs that it starts with.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Runs the seeds that are left. `observe` is shown the progress ten times a second, and may
    /// stop the sweep.
    pub fn run(self, mut observe: impl FnMut(&Progress) -> ControlFlow<()>) -> Progress {
        const MOST_JOBS: usize = 1024;
        let jobs = self.jobs.get().min(MOST_JOBS);
        let blocks = Mutex::new(Blocks { left: self.progress.seeds_left(), jobs: jobs as u64 });
        let progress = Mutex::new(self.progress);
        let stop = AtomicBool::new(false);
        let (working, all_finished) = mpsc::channel::<()>();
        let work = |_working: mpsc::Sender<()>| {
            let mut watchdog = Watchdog::default();
            while let Some((index, seeds)) = next_block(&blocks, &stop) {
                let scenario = &self.scenarios[index];
                run_block(&mut watchdog, scenario, seeds, self.patience, &stop, |result| {
                    // Its other seeds might each cost the whole wait, and a thread.
                    if result.unfinished().is_some() {
                        lock(&blocks).left.retain(|(other, _)| *other != index);
                    }
                    lock(&progress).add(index, &result);
                });
            }
        };
        std::thread::scope(|scope| {
            // The system may allow fewer threads than jobs, or none.
            let spawn =
                |working| std::thread::Builder::new().spawn_scoped(scope, move || work(working));
            if (0..jobs).map_while(|_| spawn(working.clone()).ok()).count() == 0 {
                work(working);
            } else {
                drop(working);
            }
            while all_finished.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                if observe(&lock(&progress)).is_break() {
                    stop.store(true, Ordering::Relaxed);
                }
            }
        });
        progress.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Scenario {
    /// Runs a range of seeds on all cores.
    pub fn sweep(&self, seeds: Range<u64>) -> SweepResult {
        let sweep =
            Sweep::new(vec![("scenario.toml".to_owned(), self.clone())], seeds, Shard::WHOLE);
        sweep.run(|_| ControlFlow::Continue(())).result()
    }
}

/// Gives `each` the results in order of seed, up to one that is unfinished or until `stop` is set.
fn run_block(
    watchdog: &mut Watchdog,
    scenario: &Scenario,
    seeds: Range<u64>,
    patience: Duration,
    stop: &AtomicBool,
    mut each: impl FnMut(RunResult),
) {
    // They are collected in bulk, since waking this thread would cost as much as a small run.
    let results = Arc::new(Mutex::new(Vec::new()));
    let mut next_seed = seeds.start;
    let work = {
        let results = Arc::clone(&results);
        let scenario = scenario.clone();
        move |heartbeat: &Heartbeat| {
            for seed in seeds.take_while(|_| !heartbeat.is_abandoned()) {
                let result = scenario.run_caught(seed, heartbeat);
                let is_last = result.unfinished().is_some();
                lock(&results).push(result);
                if is_last {
                    break;
                }
            }
        }
    };
    let mut collect = || {
        let is_stopped = stop.load(Ordering::Relaxed);
        // The signal that stops a sweep may have killed its programs too.
        if !(is_stopped && scenario.nodes.is_program()) {
            let ready = std::mem::take(&mut *lock(&results));
            next_seed += ready.len() as u64;
            ready.into_iter().for_each(&mut each);
        }
        if is_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    match watchdog.run(scenario.patience(patience), work, &mut collect) {
        Ok(()) => _ = collect(),
        Err(Abandoned::Stuck) => each(scenario.stuck_run(next_seed, patience)),
        Err(Abandoned::Stopped) => {}
    }
}

struct Blocks {
    /// Each with its scenario's index.
    left: VecDeque<(usize, Range<u64>)>,
    jobs: u64,
}

/// Blocks get smaller towards the end, so that all jobs finish together.
fn next_block(blocks: &Mutex<Blocks>, stop: &AtomicBool) -> Option<(usize, Range<u64>)> {
    let mut blocks = lock(blocks);
    let (index, seeds) = blocks.left.pop_front().filter(|_| !stop.load(Ordering::Relaxed))?;
    let end = seeds.start + ((seeds.end - seeds.start) / (4 * blocks.jobs)).clamp(1, LARGEST_BLOCK);
    if end < seeds.end {
        blocks.left.push_front((index, end..seeds.end));
    }
    Some((index, seeds.start..end))
}
