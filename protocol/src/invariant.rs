//! Invariants that no single rank can check.

use std::collections::BTreeMap;

use crate::Rank;

/// Looks at the nodes that are running. An error is the rank to blame and a sentence about it.
type Test<N> = fn(&BTreeMap<Rank, &N>) -> Result<(), (Rank, String)>;

/// Something that must hold across ranks. A run that breaks it has a violation of its name.
///
/// Only a simulation sees every node, so a real run does not test it.
#[derive(Debug)]
pub struct Invariant<N> {
    name: &'static str,
    only_at_end: bool,
    test: Test<N>,
}

impl<N> Invariant<N> {
    /// It must hold after every event. `test` is given the nodes that are running, and fails with
    /// the rank to blame and a sentence about it.
    pub fn always(name: &'static str, test: Test<N>) -> Self {
        Self { name, only_at_end: false, test }
    }

    /// It must hold when the job has connected or hung. `test` is as for [`Invariant::always`].
    pub fn at_end(name: &'static str, test: Test<N>) -> Self {
        Self { name, only_at_end: true, test }
    }

    /// The name of its violation.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it was made with [`Invariant::at_end`].
    pub fn is_only_at_end(&self) -> bool {
        self.only_at_end
    }

    /// For drivers: tests it, if it applies at this point of the job.
    pub fn test(&self, nodes: &BTreeMap<Rank, &N>, at_end: bool) -> Result<(), (Rank, String)> {
        if self.only_at_end && !at_end { Ok(()) } else { (self.test)(nodes) }
    }
}

// Derived, these would ask the same of `N`.
impl<N> Clone for Invariant<N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N> Copy for Invariant<N> {}
