//! What is searched: a scenario and its bounds.

use wireup_protocol::job::RunResult;

use super::graph::Edge;
use crate::Scenario;
use crate::engine::{Allowance, Census, Run, Step};
use crate::runner::AnyPosition;
use crate::trace::Sink;
use crate::watchdog::Heartbeat;

pub(super) struct Space<'a> {
    /// With the faults that the search may add.
    pub(super) scenario: &'a Scenario,
    pub(super) allowance: Allowance,
    /// Whether the reduction is on: harmless steps are taken at once, and not in every order.
    pub(super) reduces: bool,
    pub(super) heartbeat: &'a Heartbeat,
    pub(super) census: Census,
}

impl Space<'_> {
    pub(super) fn start(&self) -> AnyPosition<'_> {
        self.start_traced(None)
    }

    pub(super) fn start_traced<'a>(&'a self, trace: Option<Sink<'a>>) -> AnyPosition<'a> {
        let Self { scenario, heartbeat, .. } = self;
        let run = Run {
            model: &scenario.model,
            seed: scenario.seed(),
            trace,
            heartbeat,
            census: Some(&self.census),
        };
        scenario
            .nodes
            .stepped(run, self.allowance)
            .expect("the search has made sure that they can be")
    }

    /// Takes a step and the harmless ones that follow, and shows each beforehand.
    pub(super) fn advance<'a>(
        &self,
        position: &mut AnyPosition<'a>,
        step: Step,
        mut show: impl FnMut(&AnyPosition<'a>, Step),
    ) {
        let mut next = Some(step);
        while let Some(step) = next {
            show(position, step);
            position.take(step);
            next = self.reduces.then(|| position.harmless_step()).flatten();
        }
    }

    /// The world at the end of a path from the start.
    pub(super) fn reach<'a>(
        &'a self,
        path: &[Edge],
        show: impl FnMut(&AnyPosition<'a>, Step),
    ) -> AnyPosition<'a> {
        self.walk(self.start(), path, show)
    }

    pub(super) fn walk<'a>(
        &self,
        mut position: AnyPosition<'a>,
        path: &[Edge],
        mut show: impl FnMut(&AnyPosition<'a>, Step),
    ) -> AnyPosition<'a> {
        for &(_, nth) in path {
            // Only a node that is not deterministic has lost the step.
            let Some(&step) = position.steps().get(nth as usize) else { break };
            self.advance(&mut position, step, &mut show);
        }
        position
    }

    pub(super) fn judge(&self, position: AnyPosition) -> RunResult {
        self.scenario.model.judge(position.end(), self.scenario.seed())
    }
}
