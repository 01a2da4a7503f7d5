//! From a failing seed to the smallest scenario that fails in the same way.

mod hosts;
mod steps;

use wireup_protocol::job::{Outcome, RunResult};

use crate::Scenario;
use crate::cause::cause;
use crate::external::{STALLED, blames_program};
use crate::guard::{ENDLESS_LOOP, Guard, PATIENCE};
use crate::protocols::YARDSTICK;
use crate::scenario::runner::Nodes;
use crate::scenario::spec::{ExpectSpec, ProtocolSpec, Spec};

/// A scenario that fails with its own seed and no flags.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shrunk {
    /// [`Scenario::to_toml`] writes it.
    pub scenario: Scenario,
    /// How it fails, as a sweep words it.
    pub cause: String,
    /// How many faults it has.
    pub faults: usize,
    /// How many runs the search took.
    pub runs: u64,
}

impl Scenario {
    /// Drops faults, ranks, interfaces, messages and delays for as long as the failure of `seed`
    /// remains. An outcome other than `connected`, or a violation, counts as a failure even where
    /// the scenario expects it.
    ///
    /// Returns `None` if the seed does not fail.
    pub fn shrink(&self, seed: u64) -> Option<Shrunk> {
        let mut guard = Guard::new(PATIENCE);
        let original = guard.run(self, seed);
        let mut spec = Spec { seed, chaos: None, ..Spec::clone(&self.spec) };
        spec.faults.extend(self.draw_faults(seed));
        spec.protocol.profile = Some(self.profile().name.to_owned());
        if !is_clean(&original) {
            spec.expect = ExpectSpec::default();
        } else if original.passed {
            return None;
        }
        let cause = cause(&original);
        spec.description = Some(format!("Shrunk from seed {seed}, which failed with {cause}."));
        let mut search = Search {
            best: self.respecified(spec).ok()?,
            guard,
            cause,
            runs: 0,
            controls: Vec::new(),
        };
        // Each try would cost the whole wait, and in Rust a thread.
        if ![ENDLESS_LOOP, STALLED].iter().any(|name| search.cause.starts_with(name)) {
            search.run();
        }
        let Search { best, cause, runs, .. } = search;
        Some(Shrunk { faults: best.spec.faults.len(), scenario: best, cause, runs })
    }
}

pub(crate) fn is_clean(result: &RunResult) -> bool {
    result.outcome == Outcome::Connected && result.violations.is_empty()
}

/// A change that should make the failure go away.
type Control = fn(&mut Scenario, &mut Spec);

/// Those that cure the original must cure the result too. Otherwise a bug in recovering from a
/// fault could shrink to a network on which nothing can work.
const CONTROLS: [Control; 2] = [|_, spec| spec.faults.clear(), under_robust];

fn under_robust(scenario: &mut Scenario, spec: &mut Spec) {
    let ProtocolSpec { name, backlog, deadline, mca, psm, .. } = spec.protocol.clone();
    let is_built_in = scenario.stand_ins || matches!(scenario.nodes, Nodes::Builtin(_));
    let name = if is_built_in { name } else { YARDSTICK.to_owned() };
    spec.protocol = ProtocolSpec { name, backlog, deadline, mca, psm, ..ProtocolSpec::default() };
    scenario.stand_ins = false;
}

struct Search {
    best: Scenario,
    guard: Guard,
    cause: String,
    runs: u64,
    controls: Vec<Control>,
}

impl Search {
    fn run(&mut self) {
        let best = self.best.clone();
        self.controls =
            CONTROLS.into_iter().filter(|&control| self.cures(control, &best)).collect();
        // A smaller job draws other delays, so the race may need another seed. That costs more,
        // and is tried only once the seed at hand leads no further.
        loop {
            while self.pass(0) {}
            let size = u64::from(self.best.size());
            // A schedule leaves nothing to the seed.
            if self.best.spec.schedule.is_some() || !self.pass((1000 / (size * size)).min(60)) {
                return;
            }
        }
    }

    /// Tries every step once, and says whether any was kept.
    fn pass(&mut self, other_seeds: u64) -> bool {
        let mut shrank = false;
        for step in steps::ALL {
            let mut tried = 0;
            while let Some(candidate) = step(&self.best, tried) {
                if candidate != *self.best.spec && self.adopt(candidate, other_seeds) {
                    shrank = true;
                } else {
                    tried += 1;
                }
            }
        }
        shrank
    }

    fn adopt(&mut self, spec: Spec, other_seeds: u64) -> bool {
        let own_seed = spec.seed;
        let Ok(mut candidate) = self.best.respecified(spec) else { return false };
        for seed in [own_seed].into_iter().chain(0..other_seeds) {
            let result = self.simulate(&candidate, seed);
            if !result.passed && cause(&result) == self.cause {
                std::sync::Arc::make_mut(&mut candidate.spec).seed = seed;
                let sound = self
                    .controls
                    .clone()
                    .into_iter()
                    .all(|control| self.cures(control, &candidate));
                if sound {
                    self.best = candidate;
                }
                return sound;
            } else if blames_program(&result) && cause(&result) != self.cause {
                // It is likely to die on the other seeds too, and each would cost a new process.
                break;
            }
        }
        false
    }

    fn cures(&mut self, control: Control, scenario: &Scenario) -> bool {
        let (mut scenario, mut spec) = (scenario.clone(), Spec::clone(&scenario.spec));
        control(&mut scenario, &mut spec);
        scenario.respecified(spec).is_ok_and(|cured| self.simulate(&cured, cured.seed()).passed)
    }

    fn simulate(&mut self, scenario: &Scenario, seed: u64) -> RunResult {
        self.runs += 1;
        self.guard.run(scenario, seed)
    }
}
