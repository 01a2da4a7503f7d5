//! From what a search has recorded to its result.

use std::cell::RefCell;

use wireup_protocol::job::{Expect, FaultReport, Violation};
use wireup_protocol::observe::Event;

use super::findings::{Findings, Witness};
use super::plan::Plan;
use super::reduction::Move;
use super::search::Record;
use super::{CheckResult, Counterexample, Limit, counterexample, coverage};
use crate::format::error::Result;
use crate::model::{Schedule, faults};
use crate::runner::Nodes;
use crate::scenario::Scenario;
use crate::trace::Sink;
use crate::watchdog::Heartbeat;

/// The way to the step that broke the search, or else to its most telling end.
fn counterexample(plan: &Plan, record: &Record) -> Result<Option<Counterexample>> {
    let broken = record.trying.filter(|_| record.stopped_by == Some(Limit::BrokenStep));
    let Witness { path, repeat } = match (broken, record.findings.most_telling()) {
        (Some((state, _)), _) => Witness { path: record.graph.path(state), repeat: Vec::new() },
        (None, Some(witness)) => witness.clone(),
        (None, None) => return Ok(None),
    };
    let heartbeat = Heartbeat::default();
    let space = plan.space(&heartbeat);
    let (mut steps, mut notes) = (Vec::new(), Vec::<Vec<String>>::new());
    let said = RefCell::new(Vec::new());
    let mut listen = |_, event: Event| said.borrow_mut().extend(counterexample::note(&event));
    let start = space.start_traced(Some(Sink::Observer(&mut listen)));
    let end = space.walk(start, &path, |position, step| {
        steps.push(position.name(step));
        notes.push(said.take());
    });
    // What is said before a step is part of the one before.
    let notes = notes.into_iter().chain([said.take()]).skip(1).collect();
    let last = broken.and_then(|(_, nth)| space.moves(&end).get(nth as usize).copied());
    if let Some(Move::Step(step)) = last {
        steps.push(end.position.name(step));
    }
    let shortest = !plan.reduction.pairs && !plan.has_gone_deep;
    let schedule = Schedule { steps, repeat };
    let found = counterexample::write(&plan.scenario, schedule, notes, shortest)?;
    // A step that was only slow leads nowhere in particular.
    Ok(Some(found).filter(|found| broken.is_none() || !found.result.passed))
}

pub(super) fn conclude(plan: &Plan, given: &Scenario, mut record: Record) -> Result<CheckResult> {
    let is_clean = record.stopped_by.is_none() && record.findings.failure.is_none();
    let (trusts_state, doubt) = match &plan.scenario.nodes {
        Nodes::Program(exec) => (is_clean && exec.test_names(), exec.doubt()),
        _ => (false, None),
    };
    // No one run shows what is wrong with such a program, and the ends that it gave mean nothing.
    let counterexample = if doubt.is_some() { None } else { counterexample(plan, &record)? };
    if let Some(Violation { name, detail, .. }) = doubt {
        record.findings = Findings::default();
        if name == Violation::UNFINISHED {
            record.stopped_by = Some(Limit::BrokenStep);
        } else {
            record.findings.violations.insert(name);
            record.findings.failure =
                Some((Witness { path: Vec::new(), repeat: Vec::new() }, vec![detail]));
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
            let run = counterexample::run_own_seed(&plan.scenario);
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
        let mut missed = faults::reports(&plan.scenario.model.faults);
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
        by_pairs: plan.reduction.pairs,
        trusts_peers_apart: plan.reduction.pairs && matches!(given.nodes, Nodes::Custom(_)),
        states: graph.states(),
        transitions: graph.transitions(),
        depth,
        bounds: plan.bounds.clone(),
        outcomes: findings.outcomes.into_iter().collect(),
        violations: findings.violations.into_iter().collect(),
        unmet,
        counterexample,
    })
}
