//! What is to be run.

use std::time::Duration;

use wireup_protocol::host::{Host, Interface};
use wireup_protocol::job::{Expect, Workload};
use wireup_protocol::mca::Mca;
use wireup_protocol::{Node, Shared};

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
    /// The filters that choose each rank's fixed address, and the number of links that a rail may have.
    pub mca: Mca,
    /// The share of datagrams, from 0 to 1, that each rank drops instead of sending.
    pub drop_datagrams: f64,
    /// The end that accepts a queue pair hears this much later that it is established, and so is late to post receives.
    pub slow_accept: Option<Duration>,
}

impl<N: Node> Job<N> {
    /// A job that must connect within ten minutes.
    pub fn new(config: N::Config, workload: Shared<Workload>) -> Self {
        let (time_limit, deadline) = (Duration::from_secs(600), Duration::from_secs(30));
        Self {
            config,
            workload,
            expect: Expect::default(),
            time_limit,
            deadline,
            mca: Mca::default(),
            drop_datagrams: 0.0,
            slow_accept: None,
        }
    }

    pub(crate) fn rdma_options(&self, host: &Host) -> RdmaOptions {
        const ROOM_FOR_ANY_DEFAULT: u32 = 512;
        let needed = self.mca.receive_queue().map_or(0, |queue| queue.num + queue.reserve + 1);
        let lacks_ipv4 = |interface: &Interface| interface.nets().all(|net| net.addr().is_ipv6());
        RdmaOptions {
            receives: needed.max(ROOM_FOR_ANY_DEFAULT),
            ipv6: host
                .interfaces
                .iter()
                .filter(|interface| interface.rdma.is_some())
                .any(lacks_ipv4),
            slow_accept: self.slow_accept,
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
            links_per_rail: self.mca.links(),
        }
    }
}

/// The part of a job that a rank's queue pairs need.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "verbs"), expect(dead_code))]
pub(crate) struct RdmaOptions {
    /// How many may be posted at a time.
    pub(crate) receives: u32,
    /// Whether a device is known only by an IPv6 address.
    pub(crate) ipv6: bool,
    pub(crate) slow_accept: Option<Duration>,
}

/// The part of a job that the coordinator needs.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) workload: Shared<Workload>,
    pub(crate) expect: Expect,
    pub(crate) time_limit: Duration,
    pub(crate) deadline: Duration,
    pub(crate) links_per_rail: u32,
}
