//! The ports that the hosts' firewalls leave open, and some to open where there are none.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use wireup_protocol::pairing::Pair;

use crate::explain::Traffic;
use crate::explain::cluster::addresses;
use crate::explain::dial::Dial;
use crate::explain::ground::Ground;
use crate::model::fabric::firewall::Test;
use crate::model::fabric::{HostId, Machine, Protocol, Topology};

/// Lower ones need privileges.
const FIRST_PORT: u16 = 1024;
const MOST_RANGES: usize = 3;
/// The launcher needs one port on each host, and a few more let several jobs run.
const LAUNCHER_PORTS: u16 = 10;
/// Below Kubernetes' node ports and Linux's ephemeral ones, so that no other socket takes them.
const FIRST_TO_OPEN: u16 = 20_000;
const LEAST_TO_OPEN: u16 = 100;

/// The largest ranges on which the first host and each other reach each other at some address.
pub(in crate::explain) fn open_ranges(ground: &Ground) -> Vec<RangeInclusive<u16>> {
    let edges = ground.shapes.port_edges.range(FIRST_PORT + 1..);
    let starts: Vec<u16> = [FIRST_PORT].into_iter().chain(edges.copied()).collect();
    if starts.len() == 1 {
        return Vec::new();
    }
    let fabric = ground.fabric(&ground.topology);
    let reaches = |hosts: [HostId; 2], port| {
        addresses(&ground.topology.machine(hosts[1]).host).any(|ip| {
            let dial = Dial::new(&fabric, hosts, Pair::new(None, ip), port);
            dial.opens() && dial.doubt().is_none()
        })
    };
    let (&first, others) = ground.cluster.hosts.split_first().expect("a job has a host");
    let is_open =
        |port| others.iter().all(|&it| reaches([first, it], port) && reaches([it, first], port));
    let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
    for (at, &start) in starts.iter().enumerate().filter(|(_, start)| is_open(**start)) {
        let end = starts.get(at + 1).map_or(u16::MAX, |next| next - 1);
        let before = ranges.pop_if(|last| *last.end() == start - 1);
        ranges.push(before.map_or(start, |before| *before.start())..=end);
    }
    ranges.sort_by_key(|range| Reverse(range.len()));
    ranges.truncate(MOST_RANGES);
    ranges
}

/// A range's part for the ranks, and its last ports for the launcher.
pub(in crate::explain) fn split(
    range: &RangeInclusive<u16>,
) -> (RangeInclusive<u16>, RangeInclusive<u16>) {
    let (first, last) = (*range.start(), *range.end());
    let launchers_first = last - ((last - first) / 5).min(LAUNCHER_PORTS - 1);
    (first..=first.max(launchers_first - 1), launchers_first..=last)
}

/// Enough ports for the job.
pub(in crate::explain) fn to_open(ground: &Ground) -> Option<RangeInclusive<u16>> {
    let needed =
        u16::try_from(ground.cluster.job.ranks_per_host).ok()?.checked_add(LAUNCHER_PORTS)?;
    Some(
        FIRST_TO_OPEN
            ..=FIRST_TO_OPEN.checked_add(needed.checked_next_multiple_of(LEAST_TO_OPEN)? - 1)?,
    )
}

/// The network once its firewalls let some ports in, and some other traffic.
pub(in crate::explain) fn opened(
    ground: &Ground,
    ports: Option<&RangeInclusive<u16>>,
    others: &[Traffic],
) -> Arc<Topology> {
    let to_ports = |ports: &RangeInclusive<u16>| {
        Test::All(
            [Test::Protocol(Protocol::Tcp), Test::DestinationPort([ports.clone()].into())].into(),
        )
    };
    let other = |traffic: &Traffic| match traffic {
        Traffic::Loopback => Test::InInterface(["lo".to_owned()].into()),
        Traffic::Replies => Test::Any([Test::Established, Test::Related].into()),
    };
    let any = Test::Any(ports.map(to_ports).into_iter().chain(others.iter().map(other)).collect());
    let open = |it: &Machine| Machine {
        firewall: Arc::new(it.firewall.letting_in(vec![any.clone()])),
        ..it.clone()
    };
    let machines = ground.topology.machines.iter().map(open).collect();
    Arc::new(Topology::new(machines, ground.topology.network))
}
