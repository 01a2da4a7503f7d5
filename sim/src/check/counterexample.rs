//! From a path through the states to a scenario that replays it.

use serde::Serialize;
use wireup_protocol::job::RunResult;

use super::space::Space;
use crate::cause::cause;
use crate::guard::{Guard, PATIENCE};
use crate::scenario::error::Result;
use crate::scenario::spec::{ExpectSpec, Milestone, ScheduleSpec};
use crate::shrink::is_clean;
use crate::world::fault_name;
use crate::{Engine, Scenario};

/// A shortest way to a bad end.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Counterexample {
    /// How it fails, as a sweep words it.
    pub cause: String,
    /// What happens, in order.
    pub steps: Vec<String>,
    /// For a job that never ends, what then happens over and over.
    pub repeat: Vec<String>,
    /// What replaying it gives.
    pub result: RunResult,
    /// It fails with no flags. [`Scenario::to_toml`] writes it.
    #[serde(skip)]
    pub scenario: Scenario,
}

pub(super) fn write(space: &Space, mut schedule: ScheduleSpec) -> Result<Counterexample> {
    let mut spec = (*space.scenario.spec).clone();
    // Of the faults that were on call, only those that were called stay.
    for (index, fault) in std::mem::take(&mut spec.faults).into_iter().enumerate() {
        let (old, new) = (fault_name(index, fault.kind), fault_name(spec.faults.len(), fault.kind));
        let mut is_needed = fault.after.is_none_or(|after| after.event != Milestone::Step);
        for step in schedule.steps.iter_mut().filter(|step| step.starts_with(&old)) {
            (*step, is_needed) = (step.replacen(&old, &new, 1), true);
        }
        spec.faults.extend(is_needed.then_some(fault));
    }
    (spec.engine, spec.schedule) = (Engine::Fast, Some(schedule.clone()));
    spec.protocol.profile = Some(space.scenario.profile().name.to_owned());
    let replay = |spec| {
        space
            .scenario
            .respecified(spec)
            .map(|scenario| Guard::new(PATIENCE).run(&scenario, scenario.seed()))
    };
    let mut result = replay(spec.clone())?;
    if !is_clean(&result) {
        spec.expect = ExpectSpec::default();
        wireup_protocol::job::Expect::default().judge(&mut result);
    }
    let cause = cause(&result);
    spec.description = Some(format!("A shortest way to {cause}."));
    let ScheduleSpec { steps, repeat } = schedule;
    Ok(Counterexample { cause, steps, repeat, result, scenario: space.scenario.respecified(spec)? })
}
