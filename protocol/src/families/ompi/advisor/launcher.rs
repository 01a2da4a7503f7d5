//! How the daemon that `mpirun` starts on each host calls back: `oob_tcp_component.c` and
//! `oob_tcp_connection.c`, which from 5.0 are PRRTE's.

use std::cmp::Reverse;

use super::is_5;
use super::values::{filter, is_on, items, key};
use crate::advisor::{Finding, Item, Problem, Stage, Values};
use crate::families::ompi::mca::Mca;
use crate::families::ompi::pairing::{Entry, Scheme, entries, reachability, same_network};
use crate::host::Host;
use crate::job::Outcome;
use crate::pairing::Pair;

/// The first of a list such as `50000-50009,50020`. None if it leaves the choice to the kernel.
pub(super) fn first_port(values: &Values, key: &str) -> Result<Option<u16>, Problem> {
    let Some(first) = items(values, key).next().filter(|first| first.trim() != "-1") else {
        return Ok(None);
    };
    let port: u16 = first.split('-').next().unwrap_or(first).trim().parse().map_err(|_| {
        Problem::new(format!("`{first}` is not a port"), "write a range, as in 50000-50009")
    })?;
    Ok((port != 0).then_some(port))
}

/// The port that `mpirun` and each daemon listen on. Each is alone on its host, so gets the first.
pub(super) fn port(values: &Values, ipv6: bool) -> Option<u16> {
    let keys = if ipv6 {
        [key::OOB_STATIC_IPV6_PORTS, key::OOB_IPV6_PORTS]
    } else {
        [key::OOB_STATIC_PORTS, key::OOB_PORTS]
    };
    keys.iter().find_map(|key| first_port(values, key).ok()?)
}

/// Pairs of parameters that exclude each other. A repair drops the second.
const EXCLUSIVE: [[&str; 2]; 4] = [
    [key::OOB_INCLUDE, key::OOB_EXCLUDE],
    [key::OOB_PORTS, key::OOB_STATIC_PORTS],
    [key::OOB_IPV6_PORTS, key::OOB_STATIC_PORTS],
    [key::OOB_IPV6_PORTS, key::OOB_STATIC_IPV6_PORTS],
];

fn clashes(values: &Values) -> Vec<[&'static str; 2]> {
    let are_set = |keys: &[&str; 2]| keys.iter().all(|key| items(values, key).next().is_some());
    EXCLUSIVE.into_iter().filter(are_set).collect()
}

pub(super) fn findings(values: &Values) -> impl Iterator<Item = Finding> {
    clashes(values).into_iter().map(|[first, second]| Finding::Failure {
        stage: Stage::Launch,
        outcome: Outcome::Error,
        cause: format!("mpirun refuses to have both {first} and {second} set."),
    })
}

pub(super) fn repair(values: &mut Values) {
    for [_, second] in clashes(values) {
        values.remove(second);
    }
}

/// The addresses that the launcher or a daemon uses on a host, IPv6 first. Unlike the ranks, it
/// matches whole names, and ignores one that the host lacks.
fn addresses<'a>(scheme: Scheme, values: &Values, host: &'a Host) -> Vec<Entry<'a>> {
    let all = entries(host, scheme.quirks().lists_every_address);
    let including = items(values, key::OOB_INCLUDE).next().is_some();
    let list = filter(values, if including { key::OOB_INCLUDE } else { key::OOB_EXCLUDE });
    let mut names: Vec<String> = Vec::new();
    for item in list.flatten() {
        match item {
            Item::Name(name) => names.push(name),
            Item::Subnet(subnet) => {
                let inside = all.iter().filter(|entry| same_network(subnet, entry.net.addr()));
                names.extend(inside.map(|entry| entry.name.to_owned()));
            }
        }
    }
    let is_listed = |entry: &Entry| {
        let mut own = all.iter().filter(|other| other.interface == entry.interface);
        own.any(|other| names.iter().any(|name| name == other.name))
    };
    let is_used = |entry: &&Entry| {
        // Before 5.0, any list brings loopback in unless it says otherwise.
        let skips_loopback = is_5(scheme) || names.is_empty();
        let is_skipped = entry.name.starts_with("vir") || (skips_loopback && entry.name == "lo");
        !is_skipped && (names.is_empty() || is_listed(entry) == including)
    };
    let skips_ipv6 = is_on(values, key::OOB_NO_IPV6).unwrap_or_default();
    let is_allowed = |entry: &&Entry| entry.net.addr().is_ipv4() || !skips_ipv6;
    all.iter().filter(is_used).filter(is_allowed).copied().collect()
}

pub(super) fn dials(
    scheme: Scheme,
    values: &Values,
    mca: &Mca,
    [own, head]: [&Host; 2],
) -> Result<Vec<Pair>, String> {
    let [local, mut remote] = [own, head].map(|host| addresses(scheme, values, host));
    // The launcher publishes its IPv4 addresses first.
    remote.sort_by_key(|entry| entry.net.addr().is_ipv6());
    if let Some((host, _)) = [(head, &remote), (own, &local)].into_iter().find(|it| it.1.is_empty())
    {
        let list =
            [key::OOB_INCLUDE, key::OOB_EXCLUDE].into_iter().find(|key| values.contains_key(*key));
        let why = list.map(|key| format!(" that {key} allows")).unwrap_or_default();
        return Err(format!("The launcher finds no interface on {}{why}.", host.name));
    }
    if !is_5(scheme) {
        return Ok(remote.iter().map(|entry| Pair::new(None, entry.net.addr())).collect());
    }
    // 5.0 tries the best pair first, and no address twice. A tie goes to the daemon's first
    // address, and so to IPv6.
    let mut pairs = Vec::new();
    for from in &local {
        for to in remote.iter().map(|entry| entry.net.addr()) {
            let weight =
                reachability(scheme.quirks().matching, own, mca, (from.interface, from.net), to);
            pairs.extend((weight > 0).then(|| (weight, Pair::new(Some(from.net.addr()), to))));
        }
    }
    pairs.sort_by_key(|&(weight, _)| Reverse(weight));
    let mut dials: Vec<Pair> = Vec::new();
    for (_, pair) in pairs {
        dials.extend(dials.iter().all(|tried| tried.to != pair.to).then_some(pair));
    }
    if dials.is_empty() {
        return Err(format!(
            "The launcher's daemon on {} finds no pair of interfaces by which to reach mpirun on {}.",
            own.name, head.name
        ));
    }
    Ok(dials)
}
