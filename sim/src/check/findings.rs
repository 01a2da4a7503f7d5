//! The ends that a search has reached, and the nearest of each kind.

use std::collections::BTreeSet;

use wireup_protocol::job::{Expect, Outcome, RunResult};

use super::graph::Edge;

/// The way to a state, and for a job that never ends, the steps that lead from it back to it.
#[derive(Clone)]
pub(super) struct Witness {
    pub(super) path: Vec<Edge>,
    pub(super) repeat: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Findings {
    pub(super) outcomes: BTreeSet<Outcome>,
    pub(super) violations: BTreeSet<String>,
    /// An end that the scenario does not allow, and what is wrong with it.
    pub(super) failure: Option<(Witness, Vec<String>)>,
    /// One with the outcome that it expects `sometimes`.
    hoped_for: Option<Witness>,
    /// One that it allows, though the job does not connect or breaks an invariant.
    tolerated: Option<Witness>,
}

impl Findings {
    pub(super) fn add(
        &mut self,
        witness: impl FnOnce() -> Witness,
        result: &RunResult,
        expect: &Expect,
    ) {
        self.outcomes.insert(result.outcome);
        self.violations.extend(result.violations.iter().map(|violation| violation.name.clone()));
        if !result.passed {
            self.failure.get_or_insert_with(|| (witness(), result.unmet.clone()));
        } else if result.is_clean() {
        } else if expect.sometimes == Some(result.outcome) {
            self.hoped_for.get_or_insert_with(witness);
        } else {
            self.tolerated.get_or_insert_with(witness);
        }
    }

    /// Whether its outcome and its violations are among them.
    pub(super) fn knows_of(&self, result: &RunResult) -> bool {
        self.outcomes.contains(&result.outcome)
            && result.violations.iter().all(|violation| self.violations.contains(&violation.name))
    }

    pub(super) fn most_telling(&self) -> Option<&Witness> {
        let failure = self.failure.as_ref().map(|(witness, _)| witness);
        failure.or(self.hoped_for.as_ref()).or(self.tolerated.as_ref())
    }
}
