//! Runs that may panic, never return, or be stopped.

use std::ops::ControlFlow;
use std::time::Duration;

use wireup_protocol::job::{RunResult, Violation};
use wireup_protocol::text::duration;

use super::Scenario;
use crate::runner::broken_run;
use crate::watchdog::{Abandoned, Heartbeat, PATIENCE, Watchdog, catch};

pub(crate) struct WatchedRun {
    pub(crate) result: RunResult,
    /// How many calls into nodes it made.
    pub(crate) calls: u64,
}

impl Scenario {
    /// None if `look` stops it.
    pub(crate) fn run_watched(
        &self,
        watchdog: &mut Watchdog,
        seed: u64,
        look: impl FnMut() -> ControlFlow<()>,
    ) -> Option<WatchedRun> {
        let scenario = self.clone();
        let work = move |heartbeat: &Heartbeat| {
            let before = heartbeat.calls();
            let result = scenario.run_caught(seed, heartbeat);
            WatchedRun { result, calls: heartbeat.calls() - before }
        };
        match watchdog.run(self.patience(PATIENCE), work, look) {
            Ok(run) => Some(run),
            Err(Abandoned::Stuck) => {
                Some(WatchedRun { result: self.stuck_run(seed, PATIENCE), calls: 0 })
            }
            Err(Abandoned::Stopped) => None,
        }
    }

    /// A panic of the simulator becomes the run's result.
    pub(crate) fn run_caught(&self, seed: u64, heartbeat: &Heartbeat) -> RunResult {
        let run = || self.simulate(seed, None, heartbeat).expect("only writing a trace can fail");
        catch(run).unwrap_or_else(|panic| {
            let mut violation = Violation::new("simulator-panic", panic.text);
            violation.kind = Some(panic.place);
            broken_run(&self.model, seed, violation)
        })
    }

    /// How long a watchdog is to wait. A program is timed by its own node, which can also end it.
    pub(crate) fn patience(&self, with_rust: Duration) -> Duration {
        if self.nodes.is_program() { Duration::MAX } else { with_rust }
    }

    /// Stands in for a run that a watchdog gave up on.
    pub(crate) fn stuck_run(&self, seed: u64, patience: Duration) -> RunResult {
        let why = format!(
            "a node did not return within {}: it never does, or the machine is too slow",
            duration(patience)
        );
        broken_run(&self.model, seed, Violation::new(Violation::UNFINISHED, why))
    }
}
