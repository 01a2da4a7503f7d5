//! What is searched: a scenario and its bounds.

use wireup_protocol::job::RunResult;

use super::graph::Edge;
use super::position::AnyPosition;
use crate::Scenario;
use crate::pulse::Pulse;
use crate::world::{Allowance, Run, Step};

pub(super) struct Space {
    /// With the faults that the search may add.
    pub(super) scenario: Scenario,

    pub(super) allowance: Allowance,
    /// Whether harmless steps are taken at once, and not in every order.
    pub(super) hurries: bool,
    pub(super) pulse: Pulse,
}

impl Space {
    pub(super) fn start(&self) -> AnyPosition<'_> {
        let Self { scenario, pulse, .. } = self;
        let run =
            Run { scenario, faults: &scenario.faults, seed: scenario.seed(), trace: None, pulse };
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
            next = self.hurries.then(|| position.harmless_step()).flatten();
        }
    }

    /// The world at the end of a path from the start.
    pub(super) fn reach<'a>(
        &'a self,
        path: &[Edge],
        mut show: impl FnMut(&AnyPosition<'a>, Step),
    ) -> AnyPosition<'a> {
        let mut position = self.start();
        for &(_, nth) in path {
            // Only a node that is not deterministic has lost the step.
            let Some(&step) = position.steps().get(nth as usize) else { break };
            self.advance(&mut position, step, &mut show);
        }
        position
    }

    pub(super) fn judge(&self, position: AnyPosition) -> RunResult {
        self.scenario.finish(position.end(), self.scenario.seed())
    }
}
