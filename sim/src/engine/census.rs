//! What runs have come across, for those who plan or judge many of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::faults::Milestone;
use crate::model::time::Micros;

/// It is shared, since the copies of a world in a search all add to one.
#[derive(Debug, Default)]
pub(crate) struct Census(Mutex<Counts>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// How often each event happened, and when it last did.
    pub(crate) milestones: BTreeMap<Milestone, (u64, Micros)>,
    /// The faults that struck, by index.
    pub(crate) struck: BTreeSet<usize>,
    pub(crate) marks: BTreeSet<String>,
    /// How a run stood at its [`Stop`](super::Stop).
    pub(crate) standing: Option<super::Standing>,
}

impl Census {
    pub(crate) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
