//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wireup_protocol::Rank;
use wireup_protocol::job::Workload;

use crate::Error;

/// The standard three, the event loop's, the listeners, the control connection and a log.
const OVERHEAD: u64 = 16;

/// Raises the limit as far as it will go, and returns it if it is at least `needed` more than the overhead.
pub(super) fn ensure(needed: u64, who: &str) -> Result<Option<u32>, Error> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_or(current, |()| maximum);
    match raised {
        Some(limit) if limit < needed + OVERHEAD => Err(Error::Environment(format!(
            "{who} needs at least {} open files, and the hard limit is {limit}. Raise it with `ulimit -Hn` or in limits.conf; \
             under Slurm, see PropagateResourceLimits",
            needed + OVERHEAD
        ))),
        limit => Ok(limit.and_then(|limit| u32::try_from(limit).ok())),
    }
}

/// One for each rank that this one sends to or answers. More rails take more.
pub(super) fn peers(workload: &Workload, rank: Rank) -> u64 {
    let own = workload.peers_of(rank).into_iter().collect::<std::collections::BTreeSet<_>>();
    let talks = |other: &Rank| {
        *other != rank && (own.contains(other) || workload.peers_of(*other).contains(&rank))
    };
    (0..workload.size()).map(Rank).filter(talks).count() as u64
}
