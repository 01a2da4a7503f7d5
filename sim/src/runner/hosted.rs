//! Runs a model's unmodified programs under a supervisor.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use tracing::Level;
use wireup_protocol::job::{Outcome, RunResult, Violation};

use crate::engine::hosting::{Cluster, Finished, Supervisor, Watch};
use crate::engine::{Census, Run};
use crate::trace::{self, Sink};
use crate::watchdog::Heartbeat;

/// A system call takes about as long as this many calls into a node.
const WORK_PER_CALL: u64 = 10;
/// Making the hosts, and the calls that do not stop, count as this many system calls.
const CALLS_PER_RUN: u64 = 10_000;

pub(super) fn run(supervisor: &Arc<dyn Supervisor>, run: Run) -> io::Result<RunResult> {
    let Run { model, seed, trace, heartbeat, census } = run;
    let job = model.programs.as_ref().expect("a supervisor comes with programs");
    let lines = if let Some(Sink::Lines(lines)) = trace { Some(lines) } else { None };
    let mut watch = Watcher { lines, written: Ok(()), heartbeat };
    watch.write(&trace::heading(seed).to_string());
    let own_census = Census::default();
    let finished = supervisor.run(job, Cluster::new(model, seed, &own_census), &mut watch);
    watch.written?;
    Ok(match finished {
        Ok(Finished { result, milestones }) => {
            let calls = result.hosted.as_ref().map_or(0, |hosted| hosted.calls);
            heartbeat.add_calls(WORK_PER_CALL * (CALLS_PER_RUN + calls));
            if let Some(census) = census {
                census.counts().milestones = milestones;
            }
            result
        }
        Err(why) => {
            let mut result = RunResult::default();
            result.outcome = Outcome::Error;
            result.violations.push(Violation::new(Violation::UNFINISHED, why));
            result
        }
    })
}

struct Watcher<'a, 't> {
    lines: Option<&'t mut dyn Write>,
    written: io::Result<()>,
    heartbeat: &'a Heartbeat,
}

impl Watcher<'_, '_> {
    fn write(&mut self, line: &str) {
        if let Some(lines) = self.lines.as_mut().filter(|_| self.written.is_ok()) {
            self.written = writeln!(lines, "{line}");
        }
    }
}

impl Watch for Watcher<'_, '_> {
    fn wants_trace(&self) -> bool {
        self.lines.is_some() || tracing::enabled!(Level::INFO)
    }

    fn trace(&mut self, line: &str) {
        tracing::info!("{line}");
        self.write(line);
    }

    fn look(&mut self) -> ControlFlow<()> {
        let is_wanted = self.written.is_ok() && !self.heartbeat.is_abandoned();
        if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
