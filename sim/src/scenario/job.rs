//! From the `[protocol]`, `[workload]` and `[expect]` tables to what the protocol crate takes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;

use wireup_protocol::Rank;
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::job::{Expect, Pattern, Workload};
use wireup_protocol::mca::Mca;
use wireup_protocol::pairing::Allowed;

use super::error::{Result, ScenarioError, Under, at_most, fail};
use super::runner::Nodes;
use super::spec::{ExpectSpec, PatternName, ProtocolSpec, WorkloadSpec};
use crate::fabric::Topology;

const MAX_PAIRS: u64 = 1 << 25;
const TURMOIL_RANKS: u32 = 10_000;
const TURMOIL_PAIRS: usize = 100_000;
const DEFAULT_DEGREE: u32 = 6;
const FIRST_FIXED_PORT: u16 = 7000;
const LOOPBACK_ONLY: [(&str, &str); 3] =
    [("btl_tcp_if_include", "lo"), ("btl_tcp_if_exclude", ""), ("btl_tcp_disable_family", "0")];

pub(crate) fn settings(
    spec: &ProtocolSpec,
    profile: Profile,
    loopback_only: bool,
) -> Result<Settings> {
    let mut settings = Settings::new(profile);
    settings.backlog = spec.backlog;
    settings.deadline = spec.deadline.map_or(settings.deadline, |deadline| deadline.0);
    if settings.deadline.is_zero() {
        return fail("the deadline is zero", "give a time, such as \"30s\"").under("deadline");
    }
    if let Some(psm) = &spec.psm {
        if profile.protocol != "psm" {
            return fail(
                "[protocol.psm] has no effect on this protocol",
                "leave it out, or set name = \"psm\"",
            )
            .under("psm");
        }
        let options = &mut settings.psm;
        options.timeout = psm.timeout.map(|timeout| timeout.0);
        options.window = psm.window.map_or(options.window, Into::into);
        options.address_vector = psm.address_vector.unwrap_or(options.address_vector);
        options.reporting = psm.errors.unwrap_or(options.reporting);
    }
    for (key, value) in &spec.mca {
        let text = match value {
            toml::Value::String(text) => Ok(text.clone()),
            toml::Value::Integer(_) | toml::Value::Boolean(_) => Ok(value.to_string()),
            _ => fail(
                format!("{key} must be a string or a whole number"),
                "write a list as Open MPI does: \"lo,docker0\"",
            ),
        };
        let set = |text: String| settings.mca.set(key, &text).map_err(ScenarioError::from);
        text.and_then(set).under(key).under("mca")?;
    }
    if loopback_only {
        settings.iwarp_within_host = true;
        for (key, value) in LOOPBACK_ONLY {
            settings.mca.set(key, value)?;
        }
    }
    Ok(settings)
}

pub(super) fn rank(number: u32, size: u32) -> Result<Rank> {
    if number >= size {
        return fail(
            format!("there is no rank {number}"),
            format!("the job's ranks are 0 to {}", size - 1),
        );
    }
    Ok(Rank(number))
}

pub(super) fn workload(spec: &WorkloadSpec, size: u32) -> Result<Workload> {
    let name = spec.pattern.unwrap_or(PatternName::AllToAll);
    for (key, given, owner, owner_name) in [
        ("pairs", spec.pairs.is_some(), PatternName::Pairs, "pairs"),
        ("degree", spec.degree.is_some(), PatternName::Neighbours, "neighbours"),
    ] {
        if given && name != owner {
            return fail(
                format!("`{key}` has no effect with this pattern"),
                format!("set pattern = \"{owner_name}\""),
            )
            .under(key);
        }
    }
    let pattern = match name {
        PatternName::AllToAll => Pattern::AllToAll,
        PatternName::Ring => Pattern::Ring,
        PatternName::Incast => Pattern::Incast,
        PatternName::Neighbours => Pattern::Neighbours(spec.degree.unwrap_or(DEFAULT_DEGREE)),
        PatternName::Pairs => Pattern::Pairs(pairs(spec, size).under("pairs")?),
    };
    count_pairs(spec, size.into())?;
    let messages = spec
        .messages
        .as_ref()
        .map_or(vec![8], |sizes| sizes.iter().map(|size| size.0 as usize).collect());
    at_most(messages.len() as u64, Workload::MAX_ROUNDS as u64, "rounds").under("messages")?;
    let workload = Workload::new(size, pattern, spec.order, messages)
        .in_batches_of(spec.batch.unwrap_or(NonZeroUsize::MAX));
    Ok(if spec.disconnect { workload.disconnecting() } else { workload })
}

/// How many pairs of sender and receiver there are at most, unless that is too many.
pub(super) fn count_pairs(spec: &WorkloadSpec, size: u64) -> Result<u64> {
    let count = match spec.pattern.unwrap_or(PatternName::AllToAll) {
        PatternName::AllToAll => size * (size - 1),
        PatternName::Ring | PatternName::Incast => size,
        PatternName::Neighbours => {
            size * u64::from(spec.degree.unwrap_or(DEFAULT_DEGREE)).min(size - 1)
        }
        PatternName::Pairs => spec.pairs.as_ref().map_or(0, Vec::len) as u64,
    };
    at_most(count, MAX_PAIRS, "pairs of sender and receiver").under("pattern").map(|()| count)
}

fn pairs(spec: &WorkloadSpec, size: u32) -> Result<Vec<(Rank, Rank)>> {
    let Some(pairs) = &spec.pairs else {
        return fail("the pattern `pairs` needs a list of pairs", "add pairs = [[0, 1]]");
    };
    let pair = |(index, pair): (usize, &Vec<u32>)| match **pair {
        [from, to] => Ok((rank(from, size).under(index)?, rank(to, size).under(index)?)),
        _ => fail("a pair is two ranks", "write [from, to]").under(index),
    };
    pairs.iter().enumerate().map(pair).collect()
}

/// The turmoil engine visits every socket of every rank at each instant.
pub(super) fn must_fit_turmoil(workload: &Workload) -> Result<()> {
    let size = workload.size();
    let pairs = || (0..size).map(|rank| workload.peers_of(Rank(rank)).len()).sum::<usize>();
    if size <= TURMOIL_RANKS
        && ((size as usize).pow(2) <= TURMOIL_PAIRS || pairs() <= TURMOIL_PAIRS)
    {
        return Ok(());
    }
    fail(
        format!(
            "the job is too large for the turmoil engine, which takes up to {TURMOIL_RANKS} ranks and {TURMOIL_PAIRS} pairs of sender and receiver"
        ),
        "use --engine fast, or write engine = \"fast\"",
    )
}

/// Far more events than any sound protocol needs for the workload, even on a bad network.
pub(super) fn event_budget(workload: &Workload, nodes: &Nodes) -> u64 {
    // An event costs a program a hundred times what it costs a node in Rust.
    let floor = if nodes.is_program() { 200_000 } else { 5_000_000 };
    let pairs: u64 =
        (0..workload.size()).map(|rank| workload.peers_of(Rank(rank)).len() as u64).sum();
    let per_pair: u64 = workload.messages().iter().map(|&len| 200 + len as u64 / 4).sum();
    (20_000 + per_pair).saturating_mul(pairs + u64::from(workload.size())).saturating_add(floor)
}

pub(super) fn expect(spec: &ExpectSpec) -> Expect {
    let mut expect = Expect::default();
    if !spec.outcome.is_empty() {
        expect.outcomes.clone_from(&spec.outcome);
    }
    expect.links = spec.links;
    expect.sometimes = spec.sometimes;
    expect.violations = spec.violations.as_ref().map(|names| names.iter().cloned().collect());
    expect
}

/// A table such as a host file would give: each host's first allowed IPv4 address, and a port for
/// each of its ranks. It is empty if some host has no such address.
pub(super) fn fixed_addresses(topology: &Topology, mca: &Mca) -> Vec<SocketAddr> {
    let one_host = topology.rank_hosts.first() == topology.rank_hosts.last();
    let mut table = Vec::new();
    for machine in topology.machines.iter().filter(|machine| machine.ranks > 0) {
        let first = Allowed::on(&machine.host, mca)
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
