//! Other scenarios made from one, for the commands that write a file.

use std::sync::Arc;

use super::Scenario;
use crate::format::error::{Result, fail};
use crate::format::simplify::{Original, Step};
use crate::format::spec::{ExpectSpec, ProtocolSpec, Spec};
use crate::protocols::BASELINE;
use crate::runner::Nodes;

impl Scenario {
    /// A copy of the file, from which to write one for another protocol.
    pub(crate) fn to_spec(&self) -> Spec {
        Spec::clone(&self.spec)
    }

    /// The same nodes in a changed file.
    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Spec)) -> Result<Self> {
        let mut spec = Spec::clone(&self.spec);
        edit(&mut spec);
        self.respecified(spec)
    }

    /// A file that needs no flag to repeat a failure: it holds its profile and says what it shows.
    /// It expects a clean run, unless only its own expectations make the run a failure.
    pub(crate) fn as_finding(&self, description: String, keeps_expect: bool) -> Result<Self> {
        self.edited(|spec| {
            spec.description = Some(description);
            spec.protocol.profile = Some(self.profile().name.to_owned());
            if spec.schedule.is_none() {
                spec.times = self.model.topology.network.times.into();
            }
            if !keeps_expect {
                spec.expect = ExpectSpec::default();
            }
            // They are asked of a whole sweep or search, and this is one run of it.
            spec.expect.marks.clear();
        })
    }

    /// The scenario of one seed, with the faults that it draws written out.
    pub(crate) fn pinned_to(&self, seed: u64) -> Result<Self> {
        self.edited(|spec| {
            spec.seed = seed;
            // A smaller job would otherwise go back to the other engine, where the seed means another run.
            if self.has_outgrown_turmoil() {
                spec.engine = Some(self.model.engine);
            }
            spec.chaos = None;
            spec.faults.extend(self.draw_faults(seed));
        })
    }

    pub(crate) fn set_seed(&mut self, seed: u64) {
        Arc::make_mut(&mut self.spec).seed = seed;
    }

    pub(crate) fn without_faults(&self) -> Result<Self> {
        self.edited(|spec| spec.faults.clear())
    }

    /// The same job under `robust`, which shows what its network allows.
    pub(crate) fn under_baseline(&self) -> Result<Self> {
        if self.has_programs() {
            return fail("only the programs know their job", "");
        }
        let ProtocolSpec { name, backlog, deadline, mca, psm, .. } = self.spec.protocol.clone();
        let is_built_in = self.stand_ins || matches!(self.nodes, Nodes::Builtin(_));
        let name = if is_built_in { name } else { BASELINE.to_owned() };
        let protocol = ProtocolSpec { name, backlog, deadline, mca, psm, ..Default::default() };
        Self::compile(Spec { protocol, ..Spec::clone(&self.spec) }, &self.protocols)
    }

    /// The `n`th candidate of one way to make the file simpler.
    pub(crate) fn simplified(&self, step: Step, n: usize) -> Candidate {
        match step(&Original { spec: &self.spec, model: &self.model }, n) {
            None => Candidate::NoMore,
            Some(spec) if spec == *self.spec => Candidate::Unusable,
            // A file with programs drops whatever is said of a workload.
            Some(spec) => match self.respecified(spec) {
                Ok(simpler) if simpler.spec != self.spec => Candidate::Simpler(Box::new(simpler)),
                _ => Candidate::Unusable,
            },
        }
    }
}

pub(crate) enum Candidate {
    Simpler(Box<Scenario>),
    /// It is the same file, or an invalid one.
    Unusable,
    NoMore,
}
