//! Runs a [`Model`] with nodes of any type: built in, a user's own, or a program.

mod any;
mod hosted;
mod nodes;
mod position;

use std::io;
use std::sync::Arc;

use wireup_protocol::job::{Outcome, RunResult, Violation};

pub use self::any::{AnyConfig, AnyNode, AnyTimer};
pub(crate) use self::nodes::{Custom, Nodes};
pub(crate) use self::position::AnyPosition;
use crate::engine::{Census, Run, Standing};
use crate::external;
use crate::format::chaos::Target;
use crate::format::error::Result;
use crate::format::job::must_fit_turmoil;
use crate::model::programs::Job;
use crate::model::{Engine, Model};
use crate::trace::Sink;
use crate::watchdog::Heartbeat;

/// Simulates one seed, and judges it.
pub(crate) fn run(model: &Model, nodes: &Nodes, seed: u64) -> RunResult {
    simulate(model, nodes, seed, None, &Heartbeat::default())
        .expect("only writing a trace can fail")
}

/// As [`run`], for a run that is traced or watched.
pub(crate) fn simulate(
    model: &Model,
    nodes: &Nodes,
    seed: u64,
    trace: Option<Sink>,
    heartbeat: &Heartbeat,
) -> io::Result<RunResult> {
    if let Err(error) = must_fit_engine(model) {
        return Ok(broken_run(model, seed, Violation::new("too-large", error.to_string())));
    }
    let play = |nodes: &Nodes, trace| {
        nodes
            .run(Run { model, seed, trace, heartbeat, census: None })
            .map(|result| model.judge(result, seed))
    };
    match nodes {
        Nodes::Program(exec) if exec.trusts(seed) && trace.is_none() => {
            let first = play(&Nodes::Program(exec.without_twins()), None)?;
            if first.passed || first.unfinished().is_some() || external::blames_program(&first) {
                return Ok(first);
            }
            Ok(model.judge(external::reconcile(first, play(nodes, None)?), seed))
        }
        _ => play(nodes, trace),
    }
}

/// Runs the job once, to see what chaos can aim at. The seed and the engine are fixed, so that the
/// faults that a seed draws depend on neither.
pub(crate) fn rehearse(model: &Model, nodes: &Nodes, heartbeat: &Heartbeat) -> Target {
    let programs = model.programs.as_deref().map(|job| Job { keep: Vec::new(), ..job.clone() });
    let model = &Model { engine: Engine::Fast, programs: programs.map(Arc::new), ..model.clone() };
    let census = Census::default();
    let run = Run { model, seed: 0, trace: None, heartbeat, census: Some(&census) };
    let unlogged = tracing::subscriber::NoSubscriber::new();
    let result = tracing::subscriber::with_default(unlogged, || nodes.run(run));
    let result = result.expect("only writing a trace can fail");
    Target {
        lifetime: result.elapsed_ns / 1000,
        milestones: census.counts().milestones.clone(),
        unfinished: result.violations.into_iter().find(|it| it.name == Violation::UNFINISHED),
    }
}

/// Runs a job up to its model's stop.
pub(crate) fn inspect(model: &Model, nodes: &Nodes, seed: u64) -> Standing {
    let telling = if let Nodes::Program(exec) = nodes {
        Nodes::Program(exec.telling_states())
    } else {
        nodes.clone()
    };
    let (census, heartbeat) = (Census::default(), &Heartbeat::default());
    let run = Run { model, seed, trace: None, heartbeat, census: Some(&census) };
    let result = telling.run(run).expect("only writing a trace can fail");
    let mut standing = census.counts().standing.take().expect("the model has a stop");
    // A stop at a step uses up the events, and finds links half made.
    let real =
        result.violations.iter().filter(|it| !["livelock", "one-sided-link"].contains(&&*it.name));
    standing.trouble.extend(real.map(|it| format!("{}: {}", it.name, it.detail)));
    standing
        .trouble
        .extend(result.failures.iter().map(|it| format!("rank {} failed: {}", it.rank, it.detail)));
    standing
}

pub(crate) fn must_fit_engine(model: &Model) -> Result<()> {
    match model.engine {
        Engine::Turmoil => must_fit_turmoil(&model.workload),
        Engine::Fast => Ok(()),
    }
}

/// The result of a run that the simulator could not bring to an end.
pub(crate) fn broken_run(model: &Model, seed: u64, why: Violation) -> RunResult {
    let mut result = RunResult::default();
    result.outcome = Outcome::Error;
    result.violations.push(why);
    model.judge(result, seed)
}
