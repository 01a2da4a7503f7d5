//! The cluster's network as runs and traces take it, whatever the software.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use wireup_protocol::host::Host;
use wireup_protocol::job::{RunResult, Workload};
use wireup_protocol::{Rank, Shared};

use super::classes::Shapes;
use super::cluster::Cluster;
use super::notes::{Notes, quoted};
use crate::model::fabric::{Fabric, Limits, Machine, Topology};
use crate::model::faults::{Effect, Fault};
use crate::model::{Engine, Model};
use crate::protocols::Choice;
use crate::runner;

/// A scenario is also run as it is written, unless it has more segments of 64 KiB to send.
const MOST_WORK_AS_WRITTEN: u64 = 200_000;
/// In a larger cluster, a run leaves out the hosts that take no part.
const MOST_BYSTANDERS: usize = 64;

/// What the kernels are like, where the captures cannot say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Kernels {
    /// See [`Host::multipath_seed`].
    pub(super) multipath_seed: u16,
    /// See [`Host::multipath_ignores_source`].
    pub(super) are_old: bool,
    /// Whether `rp_filter` is strict everywhere.
    pub(super) are_strict: bool,
}

pub(super) struct Ground<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) shapes: &'a Shapes,
    /// The cluster's, or that with a firewall opened.
    pub(super) topology: Arc<Topology>,
    pub(super) engine: Engine,
    /// The scenario's faults that do not depend on ranks.
    pub(super) faults: Arc<[Fault]>,
    /// The most next hops that a route between the hosts has.
    pub(super) next_hops: u16,
    variants: RefCell<BTreeMap<Kernels, Arc<Topology>>>,
}

impl<'a> Ground<'a> {
    pub(super) fn new(cluster: &'a Cluster, shapes: &'a Shapes, engine: Engine) -> Self {
        let is_of_the_network =
            |it: &&Fault| matches!(it.effect, Effect::Network(_)) && it.after.is_none();
        let faults = cluster.written.iter().flat_map(|(_, scenario)| scenario.model.faults.iter());
        let topology = Arc::clone(&cluster.topology);
        let routes =
            topology.machines.iter().flat_map(|it| shapes.prefixes.routes_that_matter(&it.host));
        let other_hops = routes.map(|route| route.other_hops.len()).max().unwrap_or(0);
        Self {
            cluster,
            shapes,
            engine,
            faults: faults.filter(is_of_the_network).cloned().collect(),
            next_hops: u8::try_from(other_hops + 1).unwrap_or(u8::MAX).into(),
            variants: RefCell::new([(Kernels::default(), Arc::clone(&topology))].into()),
            topology,
        }
    }

    /// The same with other firewalls.
    pub(super) fn on(&self, topology: Arc<Topology>) -> Self {
        let variants = RefCell::new([(Kernels::default(), Arc::clone(&topology))].into());
        Self { topology, variants, faults: Arc::clone(&self.faults), ..*self }
    }

    /// As the kernels are taken to be, with each next hop of a multipath route in turn.
    pub(super) fn likely_kernels(&self) -> impl Iterator<Item = Kernels> + use<> {
        (0..self.next_hops).map(|multipath_seed| Kernels { multipath_seed, ..Kernels::default() })
    }

    pub(super) fn topology_with(&self, kernels: Kernels) -> Arc<Topology> {
        let changed = |machine: &Machine| {
            let mut host = Host::clone(&machine.host);
            host.multipath_seed = kernels.multipath_seed;
            host.multipath_ignores_source = kernels.are_old;
            for interface in host.interfaces.iter_mut().filter(|_| kernels.are_strict) {
                interface.rp_filter = Some(1);
            }
            Machine { host: Shared::new(host), ..machine.clone() }
        };
        let Topology { machines, network, .. } = &*self.topology;
        let make = || Arc::new(Topology::new(machines.iter().map(changed).collect(), *network));
        Arc::clone(self.variants.borrow_mut().entry(kernels).or_insert_with(make))
    }

    /// A network with the scenario's lasting faults.
    pub(super) fn fabric<'b>(&'b self, topology: &'b Topology) -> Fabric<'b> {
        let mut fabric = Fabric::new(topology);
        for (at, fault) in self.faults.iter().enumerate() {
            if let (Effect::Network(condition), None) = (&fault.effect, fault.until) {
                fabric.impose(at, condition);
            }
        }
        fabric
    }

    /// Whether a run has the hosts that take no part. Faults name hosts by their place, so with any
    /// of them all hosts stay.
    pub(super) fn keeps_bystanders(&self) -> bool {
        self.topology.machines.len() <= MOST_BYSTANDERS || !self.faults.is_empty()
    }

    /// The user's scenario, with its own workload and all its faults, unless it is too large.
    pub(super) fn run_written(&self, choice: Choice, topology: Arc<Topology>) -> Option<RunResult> {
        let (_, scenario) =
            self.cluster.written.as_ref().filter(|it| is_small(&it.1.model.workload))?;
        let scenario = scenario.clone().with_engine(self.engine);
        let Choice { protocol, nodes } = choice;
        let model =
            Model { protocol, topology, ..scenario.model_for(scenario.seed()).into_owned() };
        Some(runner::run(&model, &nodes, scenario.seed()))
    }

    pub(super) fn note_what_is_not_run(&self, notes: &mut Notes) {
        let large = self.cluster.written.as_ref().filter(|it| !is_small(&it.1.model.workload));
        let Some((path, scenario)) = large else { return };
        let has_limits = self.topology.machines.iter().any(|it| it.limits != Limits::default());
        if has_limits || scenario.model_for(scenario.seed()).faults.len() > self.faults.len() {
            let reason = "The scenario is too large to be run here as it is written, and its limits and its faults of single ranks show only then.";
            let command = format!("wireup run {} --engine fast", quoted(&path.to_string_lossy()));
            notes.doubt(reason.to_owned(), command);
        } else {
            notes.assume("The scenario's own workload plays no part; `wireup run` applies it.");
        }
    }
}

fn is_small(workload: &Workload) -> bool {
    let per_pair: u64 = workload.messages().iter().map(|&len| 1 + (len as u64 >> 16)).sum();
    let mut work: u64 = 0;
    (0..workload.size()).all(|rank| {
        work = work.saturating_add(
            per_pair.max(1).saturating_mul(workload.peers_of(Rank(rank)).len() as u64),
        );
        work <= MOST_WORK_AS_WRITTEN
    })
}
