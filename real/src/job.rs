//! What is to be run.

use std::time::Duration;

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

/// The part of a job that the coordinator needs.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) workload: Shared<Workload>,
    pub(crate) expect: Expect,
    pub(crate) time_limit: Duration,
    pub(crate) deadline: Duration,
    pub(crate) links_per_rail: u32,
}
