//! Steps that drop hosts, ranks and interfaces, and mend what referred to them.

use super::Original;
use crate::format::describe;
use crate::format::hosts::{address, counted_up, machines};
use crate::format::names::Names;
use crate::format::routes::destination;
use crate::format::spec::{FaultSpec, HostSpec, Spec};
use crate::model::fabric::Limits;

/// Tables of more hosts than this are only cut from the end, so that they stay one table.
const MOST_SPELT_OUT: u32 = 16;

/// Lowers a table's `count` or `ranks`: to 1, by half, by an eighth, or by one.
pub(super) fn fewer_of_a_kind(original: &Original, n: usize) -> Option<Spec> {
    let (table, of_ranks, how) = (n / 8, n % 8 >= 4, n % 4);
    let mut spec = Spec::clone(original.spec);
    let first = first_rank(&spec.hosts, table);
    let host = spec.hosts.get_mut(table)?;
    let fewer = |now: u32| [1, now / 2, now - now / 8, now.saturating_sub(1)][how].max(1).min(now);
    let (count, each) = (host.count.unwrap_or(1), host.ranks.unwrap_or(1));
    let (new_count, new_each) = if of_ranks { (count, fewer(each)) } else { (fewer(count), each) };
    host.count = host.count.map(|_| new_count);
    host.ranks = (new_each != 1).then_some(new_each);
    let goes = |rank: u32| {
        (first..first + count * each).contains(&rank)
            && ((rank - first) / each >= new_count || (rank - first) % each >= new_each)
    };
    Some(mended(spec, original.model.size(), goes))
}

pub(super) fn drop_host(original: &Original, n: usize) -> Option<Spec> {
    let (mut spec, at) = spelt_out(original.spec, n)?;
    let first = first_rank(&spec.hosts, at);
    let ranks = first..first + spec.hosts.remove(at).ranks.unwrap_or(1);
    Some(mended(spec, original.model.size(), |rank| ranks.contains(&rank)))
}

/// Drops the first or the last rank of a host that has several.
pub(super) fn drop_rank(original: &Original, n: usize) -> Option<Spec> {
    let (mut spec, at) = spelt_out(original.spec, n / 2)?;
    let Some(each) = spec.hosts[at].ranks.filter(|&each| each > 1) else {
        return Some(Spec::clone(original.spec));
    };
    let goes = first_rank(&spec.hosts, at) + if n.is_multiple_of(2) { 0 } else { each - 1 };
    spec.hosts[at].ranks = (each > 2).then_some(each - 1);
    Some(mended(spec, original.model.size(), |rank| rank == goes))
}

/// Drops an interface from every host that has one of its name, and then from single tables.
pub(super) fn drop_interface(original: &Original, n: usize) -> Option<Spec> {
    let tables = &original.spec.hosts;
    let each = || {
        tables.iter().enumerate().flat_map(|(at, host)| {
            host.interfaces.iter().map(move |interface| (Some(at), &interface.name))
        })
    };
    let mut everywhere: Vec<_> = each().map(|(_, name)| (None, name)).collect();
    everywhere.sort_unstable();
    everywhere.dedup();
    let (only, name) = everywhere.into_iter().chain(each()).nth(n)?;
    let mut spec = Spec::clone(original.spec);
    for (_, host) in
        spec.hosts.iter_mut().enumerate().filter(|(at, _)| only.is_none_or(|only| only == *at))
    {
        host.interfaces.retain(|interface| interface.name != *name);
        host.routes.retain(|route| route.dev.as_ref() != Some(name));
    }
    Some(mended(spec, original.model.size(), |_| false))
}

/// Drops a table's limits, its captured routes, one route or one address.
pub(super) fn drop_detail(original: &Original, mut n: usize) -> Option<Spec> {
    const EDITS: &[fn(&mut HostSpec)] = &[
        |host| host.limits = Limits::default(),
        |host| host.big_endian = false,
        |host| host.firewall.clear(),
        |host| host.rules.clear(),
        |host| host.env.clear(),
        |host| host.names.clear(),
        |host| {
            host.version = None;
            host.job_key = None;
            host.partition_key = None;
        },
        |host| {
            host.implied_routes = None;
            host.routes.retain(|route| route.via.is_some() || route.to.ends_with("/0"));
        },
    ];
    let mut spec = Spec::clone(original.spec);
    let mut is_next = |count: usize| {
        let found = (n < count).then_some(n);
        n = n.saturating_sub(count);
        found
    };
    for host in &mut spec.hosts {
        if let Some(at) = is_next(EDITS.len()) {
            EDITS[at](host);
            return Some(spec);
        } else if let Some(at) = is_next(host.routes.len()) {
            host.routes.remove(at);
            return Some(spec);
        }
        for interface in &mut host.interfaces {
            if let Some(at) = is_next(interface.addrs.len()) {
                interface.addrs.remove(at);
                return Some(spec);
            }
        }
    }
    None
}

fn first_rank(tables: &[HostSpec], table: usize) -> u32 {
    tables.iter().take(table).map(|host| host.count.unwrap_or(1) * host.ranks.unwrap_or(1)).sum()
}

/// The scenario with a table of its own for the `n`th host that may get one, and that table's index.
fn spelt_out(spec: &Spec, n: usize) -> Option<(Spec, usize)> {
    let small =
        spec.hosts.iter().enumerate().filter(|(_, host)| host.count.unwrap_or(1) <= MOST_SPELT_OUT);
    let (table, nth) = small
        .flat_map(|(table, host)| (0..host.count.unwrap_or(1)).map(move |nth| (table, nth)))
        .nth(n)?;
    let mut spec = spec.clone();
    let kind = spec.hosts[table].clone();
    if let Some(count) = kind.count {
        spec.hosts.splice(table..=table, (0..count).map(|nth| single(&kind, nth)));
    }
    Some((spec, table + nth as usize))
}

fn single(kind: &HostSpec, nth: u32) -> HostSpec {
    let mut host = HostSpec { name: format!("{}{nth}", kind.name), count: None, ..kind.clone() };
    for interface in &mut host.interfaces {
        let nth = if std::mem::take(&mut interface.same_on_all_hosts) { 0 } else { nth };
        for text in &mut interface.addrs {
            let (Ok(first), Ok(own)) = (address(text, 0), address(text, nth)) else { continue };
            let net = own.net;
            *text = describe::address(&own);
            for (route, _) in host
                .routes
                .iter_mut()
                .zip(&kind.routes)
                .filter(|(_, old)| old.src == Some(first.net.addr()))
            {
                route.src = counted_up(first.net.addr(), nth);
            }
            for (rule, old) in host.rules.iter_mut().zip(&kind.rules) {
                let from = old.from.as_deref().and_then(|from| destination(from, false).ok());
                if from == Some(first.net.addr().into()) {
                    rule.from = Some(net.addr().to_string());
                }
            }
        }
    }
    host
}

/// Renumbers the ranks that stay, and drops whatever refers only to things that have gone.
fn mended(mut spec: Spec, old_size: u32, goes: impl Fn(u32) -> bool) -> Spec {
    let mut next = 0..;
    let numbers: Vec<Option<u32>> =
        (0..old_size).map(|rank| if goes(rank) { None } else { next.next() }).collect();
    let renumber = |rank: &mut u32| numbers[*rank as usize].map(|new| *rank = new).is_some();
    if let Some(pairs) = &mut spec.workload.pairs {
        pairs.retain_mut(|pair| pair.iter_mut().all(renumber));
    }
    let Ok(machines) = machines(&spec.hosts) else { return spec };
    let names = Names::new(&machines);
    let has_nic = |pattern: &String| names.nics(pattern, &machines).is_ok();
    if let Some(segments) = &mut spec.network.segments {
        segments.values_mut().for_each(|members| members.retain(has_nic));
        segments.retain(|_, members| !members.is_empty());
    }
    spec.faults.retain_mut(|FaultSpec { on, rank, ranks, between, after, .. }| {
        for sides in between.iter_mut() {
            sides.iter_mut().for_each(|side| side.retain(|host| names.hosts(host).is_ok()));
            sides.retain(|side| !side.is_empty());
        }
        after.iter_mut().for_each(|after| _ = after.rank.take_if(|rank| !renumber(rank)));
        rank.iter_mut().chain(ranks.iter_mut().flatten()).all(renumber)
            && on.as_ref().is_none_or(has_nic)
            && between.as_ref().is_none_or(|sides| sides.len() > 1)
    });
    spec
}
