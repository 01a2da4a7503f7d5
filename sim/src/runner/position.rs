//! A stepped world with its type of node erased, so that the search is compiled once.

use std::hash::Hash;

use wireup_protocol::Node;
use wireup_protocol::job::RunResult;

use crate::engine::{Allowance, Extent, Run, Step, Stepped, Steps};

pub(crate) type AnyPosition<'a> = Box<dyn Position<'a> + 'a>;

/// See [`Stepped`] for each method.
pub(crate) trait Position<'a> {
    fn fork(&self) -> AnyPosition<'a>;
    fn steps(&self) -> Steps;
    fn left(&self) -> Allowance;
    fn knows_extents(&self) -> bool;
    fn extent(&self, step: Step) -> Extent;
    fn has_room(&self) -> bool;
    fn harmless_step(&self) -> Option<Step>;
    fn take(&mut self, step: Step);
    fn name(&self, step: Step) -> String;
    fn fingerprint(&self) -> u64;
    fn violation_count(&self) -> usize;
    fn has_closed_a_listener(&self) -> bool;
    fn play_out(&mut self);
    fn call_it_endless(&mut self);
    fn end(self: Box<Self>) -> RunResult;
}

pub(super) fn start<'a, N: Node + Clone + Hash + 'static>(
    config: &'a N::Config,
    run: Run<'a, 'a>,
    allowance: Allowance,
) -> AnyPosition<'a> {
    Box::new(Stepped::<N>::new(config, run, allowance))
}

impl<'a, N: Node + Clone + Hash + 'static> Position<'a> for Stepped<'a, 'a, N> {
    fn fork(&self) -> AnyPosition<'a> {
        Box::new(self.fork())
    }

    fn steps(&self) -> Steps {
        self.steps()
    }

    fn left(&self) -> Allowance {
        self.left()
    }

    fn knows_extents(&self) -> bool {
        self.knows_extents()
    }

    fn extent(&self, step: Step) -> Extent {
        self.extent(step)
    }

    fn has_room(&self) -> bool {
        self.has_room()
    }

    fn harmless_step(&self) -> Option<Step> {
        self.harmless_step()
    }

    fn take(&mut self, step: Step) {
        self.take(step)
    }

    fn name(&self, step: Step) -> String {
        self.name(step)
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint()
    }

    fn violation_count(&self) -> usize {
        self.violation_count()
    }

    fn has_closed_a_listener(&self) -> bool {
        self.has_closed_a_listener()
    }

    fn play_out(&mut self) {
        self.play_out()
    }

    fn call_it_endless(&mut self) {
        self.call_it_endless()
    }

    fn end(self: Box<Self>) -> RunResult {
        Stepped::end(*self).expect("only writing a trace can fail")
    }
}
