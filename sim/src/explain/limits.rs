//! Descriptors, ports and backlog that a job of the full size would exhaust. This is arithmetic for
//! an all-to-all, and no simulation.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use wireup_protocol::advisor::{Doubt, Version};
use wireup_protocol::text::{count, some_of};

use super::Verdict;
use super::cluster::Cluster;
use super::notes::Notes;
use crate::model::fabric::Limits;

/// What a rank has open before its first connection: standard streams, the launcher, shared memory.
const OWN_FILES: u64 = 32;
/// Linux's defaults, for a host whose limits were not captured.
const USUAL: Limits = Limits {
    somaxconn: Some(4096),
    open_files: Some(1024),
    ephemeral_ports: Some(Limits::DEFAULT_EPHEMERAL_PORTS),
    queue_pairs: None,
};

/// A limit that is too low, in words, and whether it was captured or only assumed.
struct Shortage {
    words: String,
    is_known: bool,
}

fn shortage(cluster: &Cluster, need: u64, limit: fn(Limits) -> Option<u32>) -> Option<Shortage> {
    let limits =
        cluster.hosts.iter().map(|&host| (limit(cluster.machine(host).limits), cluster.name(host)));
    let is_short = |limit: &u32| u64::from(*limit) < need;
    let short: Vec<_> =
        limits.clone().filter_map(|(limit, name)| Some((limit.filter(is_short)?, name))).collect();
    match short.iter().min() {
        Some((least, _)) => {
            let words = format!("the limit is {least} on {}", some_of(short.iter().map(|it| it.1)));
            Some(Shortage { words, is_known: true })
        }
        None if limits.clone().all(|(limit, _)| limit.is_some()) => None,
        None => limit(USUAL).filter(is_short).map(|usual| Shortage {
            words: format!("Linux's default limit is {usual}"),
            is_known: false,
        }),
    }
}

/// What the limits turn on, of a version with its settings.
pub(super) struct Habits {
    pub(super) version: Version,
    pub(super) shares_memory: bool,
    /// The least and the greatest that a rank may have asked for.
    pub(super) backlog: RangeInclusive<u32>,
}

/// Warns of each. If a captured limit on descriptors is too low, all rests on who talks to whom.
pub(super) fn exhausted(
    cluster: &Cluster,
    habits: &Habits,
    verdict: &Verdict,
    notes: &mut Notes,
) -> Option<Doubt> {
    let per_host = u64::from(cluster.job.ranks_per_host);
    let peers = cluster.ranks.saturating_sub(if habits.shares_memory { per_host } else { 1 });
    let links = links_per_peer(verdict);
    let connections = peers * links;
    let job =
        format!("with {} and {} to each peer", count(cluster.ranks, "rank"), count(links, "link"));
    let mut warn = |sentence: Option<String>| {
        sentence.into_iter().for_each(|it| notes.warn_under(habits.version, it))
    };

    let files = connections + OWN_FILES;
    let few_files = shortage(cluster, files, |limits| limits.open_files);
    warn(few_files.as_ref().map(|Shortage { words, .. }| {
        format!("descriptors would run out: {job}, a rank needs about {files}, and {words}; raise `ulimit -n`")
    }));
    // A rank binds before it connects, so a port serves one connection. Either end may dial.
    let ports = per_host.saturating_mul(peers);
    warn(shortage(cluster, ports, |limits| limits.ephemeral_ports).map(|Shortage { words, .. }| {
        format!("ephemeral ports could run out: {job}, a host needs up to {ports} on each address, and {words}; widen net.ipv4.ip_local_port_range")
    }));
    let overflow = backlog(cluster, habits, connections);
    warn(overflow.map(|why| format!("the listen backlog could overflow: {job}, up to {connections} dials reach a rank at once, and {why}")));

    // A scenario says who talks to whom, and is run.
    let words = few_files.filter(|it| it.is_known && cluster.written.is_none())?.words;
    Some(Doubt {
        reason: format!(
            "If all ranks talk to all, each needs about {files} descriptors, and {words}. The captures do not show who talks to whom, or whether the job raises its limit."
        ),
        command: "srun -n 1 sh -c 'ulimit -n'".to_owned(),
        cuts_both_ways: false,
    })
}

/// Why so many dials at once could overflow a rank's backlog.
fn backlog(cluster: &Cluster, habits: &Habits, dials: u64) -> Option<String> {
    let written = cluster.written.as_ref().and_then(|it| it.1.model.protocol.common.backlog);
    let (least, most) = written.map_or(habits.backlog.clone().into_inner(), |it| (it, it));
    match shortage(cluster, dials.min(most.into()), |limits| limits.somaxconn) {
        Some(Shortage { words, .. }) => Some(format!("{words}; net.core.somaxconn raises it as far as {most}")),
        None if dials > most.into() => {
            Some(format!("the limit is {most}; a rank asks for no more, so only fewer peers at a time help"))
        }
        None => (dials > least.into()).then(|| {
            format!("a build with older C headers asks for only {least}, whatever net.core.somaxconn is; `ss -ltn` shows it as Send-Q")
        }),
    }
}

fn links_per_peer(verdict: &Verdict) -> u64 {
    let mut by_pair: BTreeMap<_, usize> = BTreeMap::new();
    verdict.links.iter().for_each(|link| *by_pair.entry((link.a, link.b)).or_default() += 1);
    let fixed = verdict.remedy.iter().map(|remedy| remedy.rails.len());
    by_pair.into_values().chain(fixed).max().unwrap_or(1).max(1) as u64
}
