//! Runs seeds on a thread of their own, so that a node that never returns costs only that thread.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use wireup_protocol::job::{Outcome, RunResult, Violation};

use crate::Scenario;
use crate::pulse::{Pulse, catch};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long one call into a node may take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
pub(crate) const ENDLESS_LOOP: &str = "endless-loop";

pub(crate) struct Guard {
    patience: Duration,
    thread: Option<Thread>,
}

struct Thread {
    work: Sender<(Scenario, Range<u64>)>,
    finished: Receiver<()>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    pulse: Pulse,
    /// Collected in bulk, since waking the guard would cost as much as a small run.
    results: Mutex<Vec<RunResult>>,
    dismissed: AtomicBool,
    demote: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Guard {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, thread: None }
    }

    pub(crate) fn run(&mut self, scenario: &Scenario, seed: u64) -> RunResult {
        let mut only = RunResult::default();
        self.run_each(scenario, seed..seed.wrapping_add(1), &AtomicBool::new(false), |result| {
            only = result
        });
        only
    }

    /// Gives `each` the results in order of seed, until all are done or `stop` is set.
    pub(crate) fn run_each(
        &mut self,
        scenario: &Scenario,
        mut seeds: Range<u64>,
        stop: &AtomicBool,
        mut each: impl FnMut(RunResult),
    ) {
        // Looks are counted and not timed, so a suspended process is not taken for a stuck one.
        let most_looks = self.patience.div_duration_f64(LOOK_EVERY) as u32;
        while seeds.start != seeds.end && !stop.load(Ordering::Relaxed) {
            self.thread = self.thread.take().or_else(Thread::spawn);
            let Some(thread) = &self.thread else {
                // The system has no thread to spare, so this run goes unwatched.
                each(run_caught(scenario, seeds.start, &Pulse::default()));
                seeds.start = seeds.start.wrapping_add(1);
                continue;
            };
            let _ = thread.work.send((scenario.clone(), seeds.clone()));
            let (mut call, mut looks) = (None, 0);
            loop {
                let waiting =
                    thread.finished.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout);
                // A program is timed by its own node, which can also end it.
                let current =
                    thread.shared.pulse.current_call().filter(|_| !scenario.nodes.is_program());
                looks = if current.is_some() && current == call { looks + 1 } else { 0 };
                call = current;
                // The signal that stops a sweep may have killed its programs too.
                if stop.load(Ordering::Relaxed) && scenario.nodes.is_program() {
                    self.thread = None;
                    return;
                }
                for result in thread.shared.take_results() {
                    seeds.start = seeds.start.wrapping_add(1);
                    each(result);
                }
                if !waiting {
                    break;
                } else if looks > most_looks && thread.shared.pulse.current_call() == call {
                    let detail = format!("a node did not return within {:?}", self.patience);
                    each(broken_run(scenario, seeds.start, Outcome::Hang, ENDLESS_LOOP, detail));
                    seeds.start = seeds.start.wrapping_add(1);
                } else if !stop.load(Ordering::Relaxed) {
                    continue;
                }
                self.thread = None;
                break;
            }
        }
    }
}

impl Thread {
    fn spawn() -> Option<Self> {
        let ((work, orders), (report, finished)) =
            (mpsc::channel::<(Scenario, Range<u64>)>(), mpsc::channel());
        let shared = Arc::new(Shared::default());
        let own = Arc::clone(&shared);
        let spawned = std::thread::Builder::new().spawn(move || {
            own.demote.get_or_init(demoter);
            for (scenario, mut seeds) in orders {
                while seeds.start != seeds.end && !own.dismissed.load(Ordering::Relaxed) {
                    let seed = seeds.start;
                    let result = run_caught(&scenario, seed, &own.pulse);
                    lock(&own.results).push(result);
                    seeds.start = seed.wrapping_add(1);
                }
                // First, so that the caller's copy is the last and ends the scenario's programs.
                drop(scenario);
                let _ = report.send(());
            }
        });
        spawned.ok().map(|_| Self { work, finished, shared })
    }
}

impl Drop for Thread {
    /// A thread cannot be killed. One that is stuck is left to spin at the lowest priority.
    fn drop(&mut self) {
        self.shared.dismissed.store(true, Ordering::Relaxed);
        if let (Some(_), Some(demote)) =
            (self.shared.pulse.current_call(), self.shared.demote.get())
        {
            demote();
        }
    }
}

impl Shared {
    fn take_results(&self) -> Vec<RunResult> {
        std::mem::take(&mut lock(&self.results))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A function that lowers the calling thread's priority.
#[cfg(target_os = "linux")]
fn demoter() -> Box<dyn Fn() + Send + Sync> {
    let thread = rustix::thread::gettid();
    Box::new(move || _ = rustix::process::setpriority_process(Some(thread), 19))
}

#[cfg(not(target_os = "linux"))]
fn demoter() -> Box<dyn Fn() + Send + Sync> {
    Box::new(|| ())
}

fn run_caught(scenario: &Scenario, seed: u64, pulse: &Pulse) -> RunResult {
    let run = || scenario.simulate(seed, None, pulse).expect("only writing a trace can fail");
    catch(run).unwrap_or_else(|panic| {
        broken_run(scenario, seed, Outcome::Error, "simulator-panic", panic)
    })
}

fn broken_run(
    scenario: &Scenario,
    seed: u64,
    outcome: Outcome,
    name: &str,
    detail: String,
) -> RunResult {
    let mut result = RunResult::default();
    result.outcome = outcome;
    result.violations.push(Violation::new(name, detail));
    scenario.finish(result, seed)
}
