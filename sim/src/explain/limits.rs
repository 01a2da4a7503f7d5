//! Descriptors, ports and backlog that a job of the full size would exhaust. This is arithmetic for
//! an all-to-all, and no simulation.

use std::collections::BTreeMap;

use wireup_protocol::text::count;

use super::cluster::Cluster;
use super::{Question, Verdict, some_of};
use crate::scenario::spec::Limits;

/// What a rank has open before its first connection: standard streams, the launcher, shared memory.
const OWN_FILES: u64 = 32;
/// What Open MPI asks of `listen`.
const BACKLOG: u32 = 4096;
/// Linux's defaults, for a host whose limits were not captured.
const USUAL: Limits =
    Limits { somaxconn: Some(4096), open_files: Some(1024), ephemeral_ports: Some(28232) };

pub(super) fn exhausted(
    question: &Question,
    cluster: &Cluster,
    profiles: &BTreeMap<String, Verdict>,
    assumptions: &mut Vec<String>,
) -> Vec<String> {
    let hosts = cluster.hosts.len() as u64;
    let written =
        cluster.hosts.iter().map(|&host| u64::from(cluster.machine(host).ranks)).max().unwrap_or(1);
    let per_host = match (question.ranks_per_host, question.ranks) {
        (Some(per_host), _) => u64::from(per_host.get()),
        (None, Some(ranks)) => u64::from(ranks.get()).div_ceil(hosts),
        (None, None) => written,
    };
    let ranks = match (question.ranks, question.ranks_per_host) {
        (Some(ranks), _) => ranks.get().into(),
        (None, Some(_)) => per_host * hosts,
        (None, None) => cluster.scenario.size().into(),
    };
    let hint = if question.ranks_per_host.is_none() { "; --ranks-per-host sets that" } else { "" };
    assumptions.push(format!(
        "The job has {}, {per_host} on each host, and all talk to all over TCP{hint}.",
        count(ranks, "rank")
    ));

    // Ranks of one host talk through shared memory.
    let (peers, links) =
        (ranks.saturating_sub(per_host), profiles.values().map(links_per_peer).max().unwrap_or(1));
    let connections = peers * links;
    let backlog = cluster.scenario.settings.backlog.unwrap_or(BACKLOG);
    let job = format!("with {} and {} to each peer", count(ranks, "rank"), count(links, "link"));
    let short = |need: u64, limit: &dyn Fn(Limits) -> Option<u32>| {
        let own = |&host| (limit(cluster.machine(host).limits), cluster.name(host));
        let is_short = |limit: &u32| u64::from(*limit) < need;
        let short: Vec<_> = cluster
            .hosts
            .iter()
            .map(own)
            .filter_map(|(limit, name)| Some((limit.filter(is_short)?, name)))
            .collect();
        match short.iter().min() {
            Some((least, _)) => {
                Some(format!("the limit is {least} on {}", some_of(short.iter().map(|it| it.1))))
            }
            None if cluster.hosts.iter().map(own).all(|it| it.0.is_some()) => None,
            None => limit(USUAL)
                .filter(is_short)
                .map(|usual| format!("Linux's default limit is {usual}")),
        }
    };
    // Open MPI binds before it connects, so a port serves one connection. Either end may dial.
    let (files, ports) = (connections + OWN_FILES, per_host.saturating_mul(peers));
    let warnings = [
        short(files, &|limits| limits.open_files).map(|limit| {
            format!("descriptors would run out: {job}, a rank needs about {files}, and {limit}; raise `ulimit -n`")
        }),
        short(ports, &|limits| limits.ephemeral_ports).map(|limit| {
            format!("ephemeral ports could run out: {job}, a host needs up to {ports} on each address, and {limit}; widen net.ipv4.ip_local_port_range")
        }),
        short(connections, &|limits| limits.somaxconn.map(|most| most.min(backlog))).map(|limit| {
            let mend = match short(backlog.into(), &|limits| limits.somaxconn) {
                Some(_) => format!("net.core.somaxconn raises it as far as {backlog}"),
                None => "Open MPI asks for no more, so only fewer peers at a time help".to_owned(),
            };
            format!("the listen backlog could overflow: {job}, up to {connections} dials reach a rank at once, and {limit}; {mend}")
        }),
    ];
    warnings.into_iter().flatten().collect()
}

fn links_per_peer(verdict: &Verdict) -> u64 {
    let mut by_pair: BTreeMap<_, usize> = BTreeMap::new();
    verdict.links.iter().for_each(|link| *by_pair.entry((link.a, link.b)).or_default() += 1);
    let fixed = verdict.remedy.iter().map(|remedy| remedy.rails.len());
    by_pair.into_values().chain(fixed).max().unwrap_or(1) as u64
}
