//! Plain, checked data: all that a run needs but its nodes and its seed.

pub(crate) mod fabric;
pub(crate) mod faults;
pub(crate) mod interface_kind;
pub(crate) mod programs;
pub(crate) mod time;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{Expect, RunResult, Workload};
use wireup_protocol::pairing::{Allowed, InterfaceFilter};
use wireup_protocol::settings::{Common, DEFAULT_TIME_LIMIT};
use wireup_protocol::{Carrier, Shared};

use self::fabric::Topology;
use self::faults::Fault;
use self::programs::Job;
use self::time::{Micros, micros};

const FIRST_FIXED_PORT: u16 = 7000;

/// The socket layer under the nodes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// turmoil-net's packet-level TCP.
    #[default]
    Turmoil,
    /// A model of whole connections, for large jobs and long sweeps. A large job takes it by default.
    Fast,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The order of a run's events, by the names of its steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    pub(crate) steps: Vec<String>,
    /// What then happens over and over, in a job that never ends.
    pub(crate) repeat: Vec<String>,
}

impl Schedule {
    /// The largest job that can go step by step.
    pub(crate) const MAX_RANKS: u64 = 64;
}

/// What the engine needs to know of the protocol that the ranks speak.
#[derive(Clone, Debug)]
pub(crate) struct ProtocolInfo {
    pub(crate) name: String,
    pub(crate) profile: String,
    pub(crate) common: Common,
    /// What its nodes may send over.
    pub(crate) carriers: &'static [Carrier],
    /// Whether each node is a child process.
    pub(crate) is_program: bool,
}

/// A job on a network. It is cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) protocol: Arc<ProtocolInfo>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) workload: Shared<Workload>,
    pub(crate) fixed_addresses: Shared<Vec<SocketAddr>>,
    /// How many events a run may take before it counts as a livelock.
    pub(crate) event_budget: u64,
    pub(crate) engine: Engine,
    pub(crate) faults: Arc<[Fault]>,
    /// Each rank starts up to this late.
    pub(crate) start_skew: Micros,
    /// None for the default. See [`Model::time_limit`].
    pub(crate) given_time_limit: Option<Micros>,
    pub(crate) schedule: Option<Arc<Schedule>>,
    pub(crate) expect: Expect,
    /// What runs in place of the protocol and the workload.
    pub(crate) programs: Option<Arc<Job>>,
    /// Where the run stops, for a look at its ranks.
    pub(crate) stop: Option<Stop>,
}

/// Where [`Scenario::run_until`](crate::Scenario::run_until) stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// After all that happens up to this time.
    Time(std::time::Duration),
    /// After so many inputs to any node, or in a scenario with a `[schedule]`, so many of its steps.
    Step(u64),
}

impl Model {
    /// A job in which nothing goes wrong, and which is expected to connect.
    pub(crate) fn new(
        protocol: Arc<ProtocolInfo>,
        topology: Arc<Topology>,
        workload: Shared<Workload>,
    ) -> Self {
        assert_eq!(workload.size() as usize, topology.rank_hosts.len(), "each rank has a host");
        Self {
            fixed_addresses: Shared::new(fixed_addresses(&topology, &protocol.common.interfaces)),
            event_budget: event_budget(&workload, protocol.is_program),
            protocol,
            topology,
            workload,
            engine: Engine::default(),
            faults: Arc::default(),
            start_skew: 0,
            given_time_limit: None,
            schedule: None,
            expect: Expect::default(),
            programs: None,
            stop: None,
        }
    }

    /// The number of ranks.
    pub(crate) fn size(&self) -> u32 {
        self.workload.size()
    }

    /// Work still pending at this time is a hang.
    pub(crate) fn time_limit(&self) -> Micros {
        self.given_time_limit.unwrap_or_else(|| micros(DEFAULT_TIME_LIMIT))
    }

    /// Labels the result of a run, and holds it to the expectations.
    pub(crate) fn judge(&self, mut result: RunResult, seed: u64) -> RunResult {
        result.format = RunResult::FORMAT;
        result.seed = seed;
        result.engine = self.engine.to_string();
        result.protocol = self.protocol.name.clone();
        result.profile = self.protocol.profile.clone();
        self.expect.judge(&mut result);
        result
    }
}

/// Far more events than any sound protocol needs for the workload, even on a bad network.
fn event_budget(workload: &Workload, is_program: bool) -> u64 {
    // An event costs a program a hundred times what it costs a node in Rust.
    let floor = if is_program { 200_000 } else { 5_000_000 };
    let per_pair: u64 = workload.messages().iter().map(|&len| 200 + len as u64 / 4).sum();
    (20_000 * workload.phase_count() as u64 + per_pair)
        .saturating_mul(workload.pair_count() + u64::from(workload.size()))
        .saturating_add(floor)
}

/// A table such as a host file would give: each host's first allowed IPv4 address, and a port for
/// each of its ranks. It is empty if some host has no such address.
fn fixed_addresses(topology: &Topology, filter: &InterfaceFilter) -> Vec<SocketAddr> {
    let one_host = topology.rank_hosts.first() == topology.rank_hosts.last();
    let mut table = Vec::new();
    for machine in topology.machines.iter().filter(|machine| machine.ranks > 0) {
        let first = Allowed::on(&machine.host, filter)
            .iter()
            .map(|allowed| allowed.net.addr())
            .find(IpAddr::is_ipv4);
        let Some(ip) = first.or(one_host.then_some(Ipv4Addr::LOCALHOST.into())) else {
            return Vec::new();
        };
        table.extend(
            (0..machine.ranks as u16).map(|nth| SocketAddr::new(ip, FIRST_FIXED_PORT + nth)),
        );
    }
    table
}
