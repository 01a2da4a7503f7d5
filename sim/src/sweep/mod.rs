//! Many seeds of many scenarios, on all cores or in shards.
//!
//! ```
//! # let scenario = wireup_sim::Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")]).build()?;
//! let result = scenario.sweep(0..100);
//! assert!(result.passed, "{result}");
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

mod code;
mod progress;
mod result;
mod shard;
mod tally;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use progress::{Mismatch, Progress};
pub use result::{Cause, ScenarioResult, SweepResult};
pub use shard::Shard;

use crate::Scenario;
use crate::guard::{Guard, PATIENCE, lock};
use crate::scenario::runner::Nodes;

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
        }
    }

    /// How many runs to make at a time. The default is one for each core.
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// How long one call into a node may take before it counts as an endless loop. The default is 5 s.
    /// A program has its scenario's `patience` instead.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The first word of the commands that replay failures. The default is `wireup`.
    pub fn program(mut self, name: &str) -> Self {
        self.progress.program = Some(name.to_owned());
        self
    }

    /// Goes on from where the same sweep stopped.
    pub fn resume(mut self, saved: Progress) -> Result<Self, Mismatch> {
        self.progress.resume(saved)?;
        Ok(self)
    }

    /// Runs the seeds that are left. `observe` is shown the progress ten times a second, and may
    /// stop the sweep.
    pub fn run(self, mut observe: impl FnMut(&Progress) -> ControlFlow<()>) -> Progress {
        const MOST_JOBS: usize = 1024;
        let jobs = self.jobs.get().min(MOST_JOBS);
        let blocks = Mutex::new(Blocks { left: self.progress.seeds_left(), jobs: jobs as u64 });
        let (progress, stop) = (Mutex::new(self.progress), AtomicBool::new(false));
        let (working, all_finished) = mpsc::channel::<()>();
        let work = |_working: mpsc::Sender<()>| {
            let mut guard = Guard::new(self.patience);
            while let Some((index, seeds)) = next_block(&blocks, &stop) {
                guard.run_each(&self.scenarios[index], seeds, &stop, |result| {
                    lock(&progress).add(index, &result)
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
