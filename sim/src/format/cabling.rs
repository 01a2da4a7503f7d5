//! Which interfaces share a segment: as the file says, or as their subnets suggest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use wireup_protocol::host::{Interface, IpNet, is_link_local};

use super::error::{Result, Under, fail};
use super::names::Names;
use super::spec::NetworkSpec;
use crate::model::fabric::Machine;

pub(super) fn plug_in(
    machines: &mut [Machine],
    names: &Names,
    network: &NetworkSpec,
) -> Result<()> {
    network.mtu.map_or(Ok(()), super::hosts::check_mtu).under("mtu")?;
    super::hosts::check_rp_filter(network.rp_filter)?;
    match &network.segments {
        Some(segments) => as_listed(machines, names, segments).under("segments"),
        None => {
            by_subnet(machines);
            Ok(())
        }
    }
}

fn as_listed(
    machines: &mut [Machine],
    names: &Names,
    segments: &BTreeMap<String, Vec<String>>,
) -> Result<()> {
    for (segment, (name, members)) in (0..).zip(segments) {
        for (index, pattern) in members.iter().enumerate() {
            for nic in names.nics(pattern, machines).under(index).under(name)? {
                let machine = &mut machines[nic.host.index()];
                if machine.cables[nic.index()]
                    .segment
                    .replace(segment)
                    .is_some_and(|other| other != segment)
                {
                    let nic = format!(
                        "{}/{}",
                        machine.host.name,
                        machine.host.interfaces[nic.index()].name
                    );
                    return fail(format!("{nic} is in two segments"), "an interface has one cable")
                        .under(index)
                        .under(name);
                }
            }
        }
    }
    Ok(())
}

/// The subnets by which an interface is cabled. Every interface has fe80::/64, so that counts only
/// where there is no other.
fn subnets(interface: &Interface) -> impl Iterator<Item = IpNet> {
    let has_other = interface.nets().any(|net| !is_link_local(net.addr()));
    interface.nets().filter(move |net| !(has_other && is_link_local(net.addr())))
}

pub(crate) fn by_subnet(machines: &mut [Machine]) {
    let mut holders: FxHashMap<IpAddr, (usize, bool)> = FxHashMap::default();
    for (index, machine) in machines.iter().enumerate() {
        for net in machine.host.interfaces.iter().flat_map(subnets) {
            let (first, several) = holders.entry(net.addr()).or_insert((index, false));
            *several |= *first != index;
        }
    }
    let mut cabled: Vec<(usize, usize, Vec<IpNet>)> = Vec::new();
    for (host, machine) in machines.iter().enumerate() {
        for (index, interface) in machine.host.interfaces.iter().enumerate() {
            let own: Vec<IpNet> =
                subnets(interface).filter(|net| !holders[&net.addr()].1).collect();
            if !own.is_empty() && !machine.cables[index].host_only {
                cabled.push((host, index, own));
            }
        }
    }

    // Subnets that overlap, as with mismatched masks, are one segment.
    let mut first_on: FxHashMap<IpNet, usize> = FxHashMap::default();
    let mut lengths = BTreeSet::new();
    for (at, net) in
        cabled.iter().enumerate().flat_map(|(at, nic)| nic.2.iter().map(move |net| (at, net)))
    {
        first_on.entry(net.trunc()).or_insert(at);
        lengths.insert(net.prefix_len());
    }
    let mut segments = UnionFind::new(cabled.len());
    for (at, (.., nets)) in cabled.iter().enumerate() {
        let around = nets.iter().flat_map(|net| {
            lengths.iter().filter_map(|&length| IpNet::new(net.addr(), length).ok())
        });
        for &other in around.filter_map(|net| first_on.get(&net.trunc())) {
            segments.union(at, other);
        }
    }
    for (at, &(host, index, _)) in cabled.iter().enumerate() {
        machines[host].cables[index].segment = Some(segments.find_mut(at) as u32);
    }
}
