//! The truth about the network, kept apart from what any protocol guesses.
//!
//! Its question is [`Fabric::route`]: which [`Path`] does this [`Packet`] take, or which
//! [`Obstacle`] stops it? [`Fabric::metrics`] then sums a path up as delay, loss and size.
//! [`Fabric::direct`] answers both at once for most paths of most networks.

mod blame;
mod cause;
mod filtering;
pub(crate) mod firewall;
mod lan;
mod metrics;
mod neighbour;
mod obstacle;
mod packet;
mod routing;
mod topology;

pub(crate) use filtering::DoubtfulRule;
pub(crate) use metrics::{MetricsId, Mishaps, PathMetrics};
pub(crate) use obstacle::{Blocker, Obstacle};
pub(crate) use packet::{Packet, Protocol, State};
pub(crate) use routing::Path;
pub(crate) use topology::{Cable, HostId, Limits, Machine, Network, Nic, Topology};

use crate::model::faults::Condition;

/// A topology, and the faults that act on it at present.
#[derive(Clone)]
pub(crate) struct Fabric<'a> {
    pub(crate) topology: &'a Topology,
    /// Each with its place in the scenario's list.
    conditions: Vec<(usize, &'a Condition)>,
    /// Changes whenever the conditions do, so that [`PathMetrics`] can be kept until then.
    epoch: u32,
    metrics: Vec<PathMetrics>,
    /// Whether dice decide what is lost or repeated, and not the steps of a search.
    by_chance: bool,
    /// The first rule that a packet passed only because it is not understood.
    doubt: std::sync::OnceLock<DoubtfulRule>,
}

impl<'a> Fabric<'a> {
    pub(crate) fn new(topology: &'a Topology) -> Self {
        Self {
            topology,
            conditions: Vec::new(),
            epoch: 1,
            metrics: Vec::new(),
            by_chance: true,
            doubt: Default::default(),
        }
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
        self.metrics.clear();
    }

    fn conditions(&self) -> impl Iterator<Item = &'a Condition> + '_ {
        self.conditions.iter().map(|(_, condition)| *condition)
    }
}
