//! Simulating the hosts that a trace points to.

use std::collections::BTreeSet;
use std::sync::Arc;

use wireup_protocol::Shared;
use wireup_protocol::advisor::Version;
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};

use super::TIME_LIMIT;
use super::seats::{Seats, without_limits};
use super::trace::{Trace, Trouble};
use crate::explain::bench::connected;
use crate::explain::cluster::MESSAGES;
use crate::explain::ground::Ground;
use crate::model::Model;
use crate::model::fabric::{HostId, Topology};
use crate::model::time::micros;
use crate::protocols::Choice;
use crate::runner::{self, Nodes};

/// A job of no more hosts than this is run whole.
const FEW_HOSTS: usize = 8;
/// The runs that are made where chance decides which dials there are.
const SEEDS: u64 = 16;

pub(super) struct Run {
    pub(super) network: Arc<Topology>,
    /// Of the first seed that fails, if any does.
    pub(super) result: RunResult,
    /// Whether some seed connects.
    pub(super) has_connected: bool,
    /// The place of each rank's host.
    places: Vec<usize>,
}

impl Run {
    /// All talk to all, with a small message and then a large one.
    pub(super) fn new(ground: &Ground, version: Version, seats: &Seats, trace: &Trace) -> Self {
        let (count, trouble) = (seats.hosts.len(), trace.troubles.first());
        let chosen: BTreeSet<usize> = match trouble {
            _ if count <= FEW_HOSTS => (0..count).collect(),
            Some(trouble) => [0, 1].into_iter().chain(trouble.hosts).collect(),
            None => [0, 1, count - 1].into(),
        };
        let chosen = Vec::from_iter(chosen);
        let ranks = |host| if count == 1 { 2 } else { ground.cluster.ranks_on(host).clamp(1, 2) };
        let whole = ground.topology_with(trouble.map(|it| it.kernels).unwrap_or_default());
        let network =
            without_limits(seats.network(&whole, &chosen, ranks, ground.keeps_bystanders()));
        let places: Vec<usize> =
            chosen.iter().flat_map(|&at| vec![at; ranks(seats.ids[at]) as usize]).collect();

        let closed = trouble.and_then(|it| it.closed.as_ref()).filter(|(_, ports)| ports.len() > 1);
        let Choice { protocol, nodes } = choice(ground, version, closed.map(|(port, _)| *port));
        let workload =
            Workload::new(places.len() as u32, Pattern::AllToAll, Order::AtOnce, MESSAGES.into());
        let model = Model {
            engine: ground.engine,
            faults: Arc::clone(&ground.faults),
            given_time_limit: Some(micros(TIME_LIMIT)),
            ..Model::new(protocol, Arc::clone(&network), Shared::new(workload))
        };
        let seeds = 0..if trace.layout.turns_on_luck { SEEDS } else { 1 };
        let results: Vec<RunResult> = seeds.map(|seed| runner::run(&model, &nodes, seed)).collect();
        let has_connected = results.iter().any(connected);
        let result = results.into_iter().min_by_key(connected).expect("there is a seed");
        Self { network, result, has_connected, places }
    }

    /// Of several troubles, the one that ended the run.
    pub(super) fn trouble_met<'a>(&self, trace: &'a Trace) -> Option<&'a Trouble> {
        let failed =
            self.result.failures.first().map(|it| {
                [Some(it.rank), it.peer].map(|rank| rank.map(|it| self.places[it.index()]))
            });
        let was_silent = self.result.outcome == Outcome::Hang
            || self.result.elapsed_ns > crate::explain::verdict::STALL.as_nanos() as u64;
        trace
            .troubles
            .iter()
            .min_by_key(|it| (it.is_silent != was_silent, failed != Some(it.hosts.map(Some))))
    }
}

/// The user's scenario with the job's variables, unless it is too large.
pub(super) fn as_written(ground: &Ground, version: Version, seats: &Seats) -> Option<RunResult> {
    ground.cluster.written.as_ref()?;
    let all: Vec<usize> = (0..seats.hosts.len()).collect();
    let ranks = |host: HostId| ground.topology.machine(host).ranks;
    ground.run_written(
        choice(ground, version, None),
        Arc::new(seats.network(&ground.topology, &all, ranks, true)),
    )
}

fn choice(ground: &Ground, version: Version, drawn_port: Option<u16>) -> Choice {
    let profile = Profile::find(version.protocol, version.profile).expect("a listed profile");
    let written = ground.cluster.written.as_ref().map(|(_, scenario)| scenario);
    let mut settings = match written.map(|scenario| &scenario.nodes) {
        Some(Nodes::Builtin(own)) if own.profile() == profile => Settings::clone(own),
        _ => Settings::new(profile),
    };
    settings.change(|common| {
        common.backlog = written.and_then(|scenario| scenario.model.protocol.common.backlog);
        common.drawn_port = drawn_port;
    });
    let settings = Shared::new(settings);
    Choice::new(profile.protocol, profile.name, &settings, Nodes::Builtin(settings.clone()))
}
