//! What is to be run.

use std::collections::BTreeMap;
use std::time::Duration;

use wireup_protocol::host::{Env, Host, Interface, is_link_local};
use wireup_protocol::job::{Expect, Workload};
use wireup_protocol::pairing::InterfaceFilter;
use wireup_protocol::settings::{DEFAULT_DEADLINE, DEFAULT_TIME_LIMIT};
use wireup_protocol::{Node, Shared};

use crate::Ports;

/// A protocol's configuration, its workload, and how to judge it.
#[non_exhaustive]
pub struct Job<N: Node> {
    /// For every node.
    pub config: N::Config,
    /// The work, which also gives the number of ranks.
    pub workload: Shared<Workload>,
    /// What counts as passing.
    pub expect: Expect,
    /// Work that is still pending after this much wall time is a hang.
    pub time_limit: Duration,
    /// A rank that does not join, or stops answering, is named after this long.
    pub deadline: Duration,
    /// Chooses each rank's fixed address.
    pub interfaces: InterfaceFilter,
    /// How many links a rail may have, unless the node states its own number.
    pub links_per_rail: u32,
    /// The share of datagrams, from 0 to 1, that each rank drops instead of sending.
    pub drop_datagrams: f64,
    /// The end that accepts a queue pair hears this much later that it is established, and so is late to post receives.
    pub slow_accept: Option<Duration>,
    /// The ports on which the ranks and the coordinator may listen.
    pub ports: Ports,
    /// Variables for every host, over those of the rank's own process.
    pub env: Env,
    /// Likewise for single hosts, by name, over all others.
    pub env_by_host: BTreeMap<String, Env>,
}

impl<N: Node> Job<N> {
    /// A job that must connect within ten minutes.
    pub fn new(config: N::Config, workload: Shared<Workload>) -> Self {
        Self {
            config,
            workload,
            expect: Expect::default(),
            time_limit: DEFAULT_TIME_LIMIT,
            deadline: DEFAULT_DEADLINE,
            interfaces: InterfaceFilter::default(),
            links_per_rail: 1,
            drop_datagrams: 0.0,
            slow_accept: None,
            ports: Ports::ANY,
            env: Env::new(),
            env_by_host: BTreeMap::new(),
        }
    }

    pub(crate) fn rdma_options(&self, host: &Host) -> RdmaOptions {
        let has_ipv6 = |interface: &Interface| {
            interface.nets().any(|net| net.addr().is_ipv6() && !is_link_local(net.addr()))
        };
        RdmaOptions {
            ipv6: host.interfaces.iter().filter(|interface| interface.rdma.is_some()).any(has_ipv6),
            slow_accept: self.slow_accept,
            ports: self.ports,
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        // As good as for ever, and short enough to be added to an instant.
        const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        Rules {
            workload: self.workload.clone(),
            expect: self.expect.clone(),
            time_limit: self.time_limit.min(A_YEAR),
            deadline: self.deadline.min(A_YEAR),
            join_within: self.deadline.min(A_YEAR),
            drops_datagrams: self.drop_datagrams > 0.0,
            slows_accepts: self.slow_accept.is_some(),
            links_per_rail: N::links_per_rail(&self.config).unwrap_or(self.links_per_rail),
        }
    }
}

/// The part of a job that a rank's queue pairs need.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "verbs"), expect(dead_code))]
pub(crate) struct RdmaOptions {
    /// Whether a device has an IPv6 address that a peer may dial.
    pub(crate) ipv6: bool,
    pub(crate) slow_accept: Option<Duration>,
    pub(crate) ports: Ports,
}

/// The part of a job that the coordinator needs.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) workload: Shared<Workload>,
    pub(crate) expect: Expect,
    pub(crate) time_limit: Duration,
    pub(crate) deadline: Duration,
    pub(crate) join_within: Duration,
    pub(crate) drops_datagrams: bool,
    pub(crate) slows_accepts: bool,
    pub(crate) links_per_rail: u32,
}

impl Rules {
    /// A firewall can keep ranks from their coordinator, so the time limit bounds that wait too.
    pub(crate) fn behind_a_network(self) -> Self {
        // A limit that was chosen for virtual time may be less than it takes to start a process.
        const TO_START: Duration = Duration::from_secs(3);
        Self { join_within: self.deadline.min(self.time_limit.max(TO_START)), ..self }
    }
}
