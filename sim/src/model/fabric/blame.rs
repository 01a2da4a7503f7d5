//! Which faults are behind what befell a packet.

use super::obstacle::{Blocker, Silence};
use super::{Fabric, Mishaps, Obstacle, Path};
use crate::model::faults::{Condition, Impairment};

impl Obstacle {
    /// The fault that put it there, if any.
    pub(crate) fn fault(self) -> Option<usize> {
        match self {
            Self::Unanswered { why: Silence::Down { fault, .. }, .. }
            | Self::Dropped(Silence::Down { fault, .. }) => fault,
            Self::Firewall { by: Blocker::Fault(fault), .. } | Self::Partition { fault, .. } => {
                Some(fault)
            }
            _ => None,
        }
    }
}

impl Fabric<'_> {
    /// Those that are in force.
    pub(crate) fn faults(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().map(|&(fault, _)| fault)
    }

    /// Those on a path that can cause one of these mishaps.
    pub(crate) fn impairers(&self, path: &Path, mishaps: Mishaps) -> Vec<usize> {
        let nics = || path.hops.iter().flat_map(|hop| [hop.from, hop.to]);
        self.faults_where(|condition| {
            let Condition::Impair(on, impairment) = condition else { return false };
            let causes = match *impairment {
                Impairment::Loss(rate) => mishaps.lost && rate > 0.0,
                Impairment::Duplicate(rate) => mishaps.duplicated && rate > 0.0,
                Impairment::Reorder(rate) => mishaps.reordered && rate > 0.0,
                Impairment::Delay(by) => mishaps.delayed && by > 0,
            };
            causes && on.as_ref().map_or(!path.is_local(), |on| nics().any(|nic| on.contains(nic)))
        })
    }

    /// Those that rewrite the source of what takes this path.
    pub(crate) fn translators(&self, path: &Path) -> Vec<usize> {
        self.faults_where(|condition| {
            matches!(condition, Condition::Nat(on, source)
                if *source == path.source && path.hops.iter().any(|hop| on.contains(hop.from)))
        })
    }

    fn faults_where(&self, is_it: impl Fn(&Condition) -> bool) -> Vec<usize> {
        let found = self.conditions.iter().filter(|(_, condition)| is_it(condition));
        found.map(|&(fault, _)| fault).collect()
    }
}
