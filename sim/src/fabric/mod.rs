//! The truth about the network, kept apart from what any protocol guesses.

mod lan;
mod obstacle;
mod routing;
mod topology;
mod way;

pub(crate) use obstacle::Obstacle;
pub(crate) use routing::{PacketKind, Trail};
pub(crate) use topology::{HostId, Machine, Nic, Socket, Topology};
pub(crate) use way::{Way, WayId};

use crate::scenario::faults::Condition;

/// A topology, and the faults that act on it at present.
#[derive(Clone)]
pub(crate) struct Fabric<'a> {
    pub(crate) topology: &'a Topology,
    /// Each with its place in the scenario's list.
    conditions: Vec<(usize, &'a Condition)>,
    /// Changes whenever the conditions do, so that a [`Way`] can be kept until then.
    epoch: u32,
    ways: Vec<Way>,
    /// Whether dice decide what is lost or repeated, and not the steps of a search.
    by_chance: bool,
}

impl<'a> Fabric<'a> {
    pub(crate) fn new(topology: &'a Topology) -> Self {
        Self { topology, conditions: Vec::new(), epoch: 1, ways: Vec::new(), by_chance: true }
    }

    pub(crate) fn leave_nothing_to_chance(&mut self) {
        self.by_chance = false;
    }

    pub(crate) fn epoch(&self) -> u32 {
        self.epoch
    }

    pub(crate) fn impose(&mut self, fault: usize, condition: &'a Condition) {
        self.conditions.push((fault, condition));
        self.next_epoch();
    }

    pub(crate) fn lift(&mut self, fault: usize) {
        self.conditions.retain(|(imposed, _)| *imposed != fault);
        self.next_epoch();
    }

    fn next_epoch(&mut self) {
        self.epoch += 1;
        self.ways.clear();
    }

    fn conditions(&self) -> impl Iterator<Item = &'a Condition> + '_ {
        self.conditions.iter().map(|(_, condition)| *condition)
    }
}
