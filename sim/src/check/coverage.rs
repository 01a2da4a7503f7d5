//! What a file may state that the search does not explore.

use std::time::Duration;

use wireup_protocol::job::RunResult;
use wireup_protocol::text::duration;

use super::findings::Findings;
use crate::cause::diagnose;
use crate::engine::NO_TIME;
use crate::model::faults::{Condition, Effect, Fault, Impairment};
use crate::model::time::Micros;
use crate::scenario::Scenario;

/// Whether it loses or repeats some packets and not others.
pub(super) fn strikes_by_chance(fault: &Fault) -> bool {
    match impairment(fault) {
        Some(Impairment::Loss(rate) | Impairment::Duplicate(rate)) => 0.0 < rate && rate < 1.0,
        _ => false,
    }
}

fn impairment(fault: &Fault) -> Option<Impairment> {
    match fault.effect {
        Effect::Network(Condition::Impair(_, impairment)) => Some(impairment),
        _ => None,
    }
}

/// A phrase for each such thing, with what to do about it.
pub(super) fn unexplored(scenario: &Scenario) -> Vec<String> {
    let model = &scenario.model;
    let mut left_out = Vec::new();
    if scenario.has_chaos() {
        left_out
            .push("the faults that [chaos] draws; --faults N adds faults at every point".into());
    }
    if !model.expect.budget.is_empty() {
        left_out.push(
            "the budget, since orders that reach one state at different costs count as one".into(),
        );
    }
    for (index, fault) in model.faults.iter().enumerate() {
        if strikes_by_chance(fault) {
            let kind = fault.name;
            left_out.push(format!(
                "fault {} ({kind}) striking more than one packet; --faults N --fault-kinds {kind} strikes N",
                index + 1
            ));
        }
    }
    let times = model.topology.network.times;
    let (fence, skew) = times.of_fence(model.size());
    // The search tries every order, but lets no timer run while a packet or a start is awaited.
    for (what, wait) in [
        ("latency, jitter, delay and reorder", longest_trip(scenario)),
        ("start_skew", model.start_skew),
        ("[times]", (fence + skew).max(times.lookup).max(times.accept)),
    ] {
        if wait >= NO_TIME {
            left_out.push(format!(
                "timers that run out during a wait of up to {} from {what}; --timeouts N fires N early",
                duration(Duration::from_micros(wait))
            ));
        }
    }
    left_out
}

fn longest_trip(scenario: &Scenario) -> Micros {
    let network = scenario.model.topology.network;
    let mut trip = network.latency + network.jitter;
    let mut stretch = 1;
    for impairment in scenario.model.faults.iter().filter_map(impairment) {
        match impairment {
            Impairment::Delay(by) => trip = trip.saturating_add(by),
            Impairment::Reorder(_) => stretch = 1 + Impairment::REORDER_SPREAD,
            Impairment::Loss(_) | Impairment::Duplicate(_) => {}
        }
    }
    trip.saturating_mul(stretch)
}

/// Even short trips can outlast a shorter timer or time limit, which a run with real times shows.
pub(super) fn missed_by(findings: &Findings, run: &RunResult) -> Option<String> {
    (!run.passed && !findings.knows_of(run)).then(|| {
        format!("the timing of seed {}, on which `wireup run` fails: {}", run.seed, diagnose(run))
    })
}
