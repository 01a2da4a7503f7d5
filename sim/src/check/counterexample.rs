//! From a path through the states to a scenario that replays it.

use std::ops::ControlFlow;

use serde::Serialize;
use wireup_protocol::Output;
use wireup_protocol::job::RunResult;
use wireup_protocol::observe::Event;

use crate::cause::diagnose;
use crate::engine::fault_name;
use crate::format::error::Result;
use crate::format::spec::ScheduleSpec;
use crate::model::Schedule;
use crate::model::faults::Milestone;
use crate::scenario::Scenario;
use crate::watchdog::Watchdog;

/// A way to a bad end.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Counterexample {
    /// How it fails, as a sweep words it.
    pub cause: String,
    /// Whether no way is shorter. A search by pairs also takes steps that play no part.
    pub shortest: bool,
    /// What happens, in order.
    pub steps: Vec<String>,
    /// For each step, the labels of what the node then writes, and the marks that it hits.
    pub notes: Vec<Vec<String>>,
    /// For a job that never ends, what then happens over and over.
    pub repeat: Vec<String>,
    /// What replaying it gives.
    pub result: RunResult,
    /// It fails with no flags. [`Scenario::to_toml`] writes it.
    #[serde(skip)]
    pub scenario: Scenario,
}

pub(super) fn note(event: &Event) -> Option<String> {
    match event {
        Event::Output(_, Output::Label { text }) => Some(format!("writes {text}")),
        Event::Output(_, Output::Mark { name }) => Some(format!("mark: {name}")),
        _ => None,
    }
}

/// `searched` has all the faults that were on call. Only those that were called stay.
pub(super) fn write(
    searched: &Scenario,
    schedule: Schedule,
    mut notes: Vec<Vec<String>>,
    shortest: bool,
) -> Result<Counterexample> {
    let Schedule { mut steps, repeat } = schedule;
    notes.resize(steps.len(), Vec::new());
    let mut stays = Vec::new();
    let mut staying = 0;
    for (index, fault) in searched.model.faults.iter().enumerate() {
        let old = fault_name(index, fault.name);
        let mut is_needed = fault.after.is_none_or(|after| after.event != Milestone::Step);
        for step in steps.iter_mut().filter(|step| step.starts_with(&old)) {
            *step = step.replacen(&old, &fault_name(staying, fault.name), 1);
            is_needed = true;
        }
        stays.push(is_needed);
        staying += usize::from(is_needed);
    }
    let scheduled = searched.edited(|spec| {
        let mut stays = stays.into_iter();
        spec.faults.retain(|_| stays.next() == Some(true));
        spec.schedule = Some(ScheduleSpec { steps: steps.clone(), repeat: repeat.clone() });
    })?;
    let result = run_own_seed(&scheduled);
    let cause = diagnose(&result).text;
    let way = if shortest { "A shortest way" } else { "A way" };
    let scenario = scheduled.as_finding(format!("{way} to {cause}."), result.is_clean())?;
    let result = scenario.model.judge(result, scenario.seed());
    Ok(Counterexample { cause, shortest, steps, notes, repeat, result, scenario })
}

pub(super) fn run_own_seed(scenario: &Scenario) -> RunResult {
    let go_on = || ControlFlow::Continue(());
    let run = scenario.run_watched(&mut Watchdog::default(), scenario.seed(), go_on);
    run.expect("nothing stops it").result
}
