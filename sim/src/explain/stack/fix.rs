//! The search for the fewest edits that make a stack's job connect.
//!
//! The stack spells edits for each network that joins the hosts, and for each range of ports that
//! their firewalls leave open. If none helps, the same is tried with ports opened.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use wireup_protocol::Transport;
use wireup_protocol::advisor::{Edit, Finding, Stack, Values, Version, Wanted};
use wireup_protocol::host::Host;

use super::run::{self, Run};
use super::seats::Seats;
use super::trace::Trace;
use crate::explain::bench::connected;
use crate::explain::cluster::is_global;
use crate::explain::dial::EPHEMERAL_PORTS;
use crate::explain::fix::ports;
use crate::explain::ground::Ground;
use crate::explain::notes::quoted;
use crate::explain::verdict::STALL;
use crate::explain::{Admit, Environment, OpenPorts, Remedy, Traffic};
use crate::model::fabric::Topology;
use crate::model::interface_kind::InterfaceKind;

const MOST_NETWORKS: usize = 12;
const MOST_EDITS: u32 = 4;

/// Every host's interface and address on one network.
type Network = Vec<(usize, IpAddr)>;

pub(super) struct Fix {
    /// The variables for every host.
    pub(super) values: Values,
    pub(super) remedy: Remedy,
    /// That of the run which showed it to work.
    pub(super) network: Arc<Topology>,
}

#[derive(Clone, Copy)]
struct Search<'a> {
    ground: &'a Ground<'a>,
    stack: &'a dyn Stack,
    version: Version,
    seats: &'a Seats,
    given: &'a Trace,
    networks: &'a [Network],
    /// Whether no dial may meet a firewall's rule that is not understood.
    shuns_doubt: bool,
}

/// Edits that work.
struct Found {
    wanted: Wanted,
    edits: Vec<Edit>,
    run: Run,
}

pub(super) fn find(
    ground: &Ground,
    stack: &dyn Stack,
    version: Version,
    seats: &Seats,
    given: &Trace,
) -> Option<Fix> {
    let networks = networks(ground, seats, given);
    let search =
        Search { ground, stack, version, seats, given, networks: &networks, shuns_doubt: true };
    let ranges = ports::open_ranges(ground);
    let has_firewall = ground.topology.machines.iter().any(|it| !it.firewall.is_empty());
    let doubtful = || {
        (has_firewall && !given.troubles.is_empty())
            .then(|| Search { shuns_doubt: false, ..search }.best(&ranges))?
    };
    match search.best(&ranges).or_else(doubtful) {
        Some(found) => (!found.edits.is_empty()).then(|| search.fix(found)),
        None => has_firewall.then(|| search.with_new_rules())?,
    }
}

impl Search<'_> {
    /// `ranges` are the ports that are known to be open.
    fn best(self, ranges: &[RangeInclusive<u16>]) -> Option<Found> {
        let (tunnels, cards): (Vec<_>, Vec<_>) =
            self.networks.iter().partition(|it| is_tunnel(self.seats, it));
        let found = [cards, tunnels].into_iter().find_map(|networks| {
            let lists =
                || [Vec::new()].into_iter().chain(networks.iter().map(|&it| vec![it.clone()]));
            let ports = [None].into_iter().chain(ranges.iter().cloned().map(Some));
            let wanted = ports.flat_map(|ports| {
                lists().map(move |networks| Wanted { networks, ports: ports.clone() })
            });
            self.fewest(wanted.collect(), MOST_EDITS)
        })?;
        // Other rails that the job used, and that work, stay in use.
        let spare = self
            .networks
            .iter()
            .filter(|it| is_in_use(self.given, it) && !is_tunnel(self.seats, it));
        Some(spare.fold(found, |found, network| {
            let is_new = |other: &Network| {
                other[0].0 != network[0].0 && other[0].1.is_ipv4() == network[0].1.is_ipv4()
            };
            let mut wanted = found.wanted.clone();
            let may_grow = !wanted.networks.is_empty() && wanted.networks.iter().all(is_new);
            wanted.networks.push(network.clone());
            may_grow
                .then(|| self.fewest(vec![wanted], found.edits.len() as u32))
                .flatten()
                .unwrap_or(found)
        }))
    }

    /// Of sets of one size, the one with the earliest wish and edits wins.
    fn fewest(self, wishes: Vec<Wanted>, most: u32) -> Option<Found> {
        let spelt = |wanted: &Wanted| {
            let mut edits = self.stack.edits(&self.version, &self.seats.hosts, wanted);
            edits.retain(|edit| {
                variable(edit).is_some() && self.seats.changed_by(edit).next().is_some()
            });
            edits.dedup();
            edits
        };
        let spelt: Vec<Vec<Edit>> = wishes.iter().map(spelt).collect();
        let mut tried: Vec<Vec<&Edit>> = Vec::new();
        for (size, (wanted, all)) in
            (0..=most).flat_map(|size| wishes.iter().zip(&spelt).map(move |it| (size, it)))
        {
            for set in (0..1u32 << all.len()).filter(|set| set.count_ones() == size) {
                let edits: Vec<&Edit> = all
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| set >> at & 1 == 1)
                    .map(|it| it.1)
                    .collect();
                let variables: BTreeSet<_> = edits.iter().map(|edit| variable(edit)).collect();
                if variables.len() < edits.len() || tried.contains(&edits) {
                    continue;
                } else if let Some(run) = self.attempt(&edits) {
                    return Some(Found {
                        wanted: wanted.clone(),
                        edits: edits.into_iter().cloned().collect(),
                        run,
                    });
                }
                tried.push(edits);
            }
        }
        None
    }

    /// The run, if it shows that the edits work.
    fn attempt(self, edits: &[&Edit]) -> Option<Run> {
        let seats = self.seats.edited(edits);
        let names_itself = edits.iter().any(|edit| variable(edit).is_none());
        if seats.guess.is_some() && seats.needs_own_name(self.stack) && !names_itself {
            return None;
        }
        let trace = Trace::new(self.ground, self.stack, self.version, &seats, 1);
        let doubts = |trace: &Trace| {
            trace.layout.findings.iter().filter(|it| matches!(it, Finding::Doubt(_))).count()
        };
        if !trace.troubles.is_empty()
            || (self.shuns_doubt && trace.doubt.is_some())
            || doubts(&trace) > doubts(self.given)
        {
            return None;
        }
        let run = Run::new(self.ground, self.version, &seats, &trace);
        let is_prompt = connected(&run.result) && run.result.elapsed_ns < STALL.as_nanos() as u64;
        (is_prompt
            && run::as_written(self.ground, self.version, &seats).is_none_or(|it| connected(&it)))
        .then_some(run)
    }

    /// A fix that takes new rules in the firewalls: as few ports and kinds of traffic as will do.
    fn with_new_rules(self) -> Option<Fix> {
        let closed = self.given.troubles.iter().find_map(|it| it.closed.clone());
        let (_, closed) = closed?;
        let both =
            *closed.start().min(EPHEMERAL_PORTS.start())..=*closed.end().max(EPHEMERAL_PORTS.end());
        let mut ranges: Vec<_> =
            [ports::to_open(self.ground), Some(closed), Some(EPHEMERAL_PORTS), Some(both)].into();
        ranges.sort_by_key(|range| range.as_ref().map(|range| range.len()));
        ranges.insert(0, None);
        ranges.dedup();
        let guarded =
            self.ground.topology.machines.iter().filter(|machine| !machine.firewall.is_empty());
        let hosts: Vec<String> = guarded.map(|machine| machine.host.name.clone()).collect();
        let kinds: [&[Traffic]; 4] = [
            &[],
            &[Traffic::Loopback],
            &[Traffic::Replies],
            &[Traffic::Loopback, Traffic::Replies],
        ];
        let mut attempts = kinds
            .into_iter()
            .flat_map(|traffic| ranges.iter().map(move |ports| (traffic, ports)))
            .skip(1);
        attempts.find_map(|(traffic, ports)| {
            let ground = self.ground.on(ports::opened(self.ground, ports.as_ref(), traffic));
            let search = Search { ground: &ground, ..self };
            let mut fix = search.fix(search.best(ports.as_slice())?);
            fix.remedy.open = ports.as_ref().map(|it| OpenPorts {
                first: *it.start(),
                last: *it.end(),
                hosts: hosts.clone(),
            });
            fix.remedy.admit = (!traffic.is_empty())
                .then(|| Admit { traffic: traffic.to_vec(), hosts: hosts.clone() });
            Some(fix)
        })
    }

    fn fix(self, found: Found) -> Fix {
        let (mut values, mut remedy) = (Values::new(), Remedy::default());
        let mut environment =
            Environment { or_in_etc_hosts: self.or_by_name(&found), ..Environment::default() };
        for edit in &found.edits {
            let given =
                self.seats.settings.iter().filter(|it| Some(&*it.key) == variable(edit)).cloned();
            let Edit::Set(name, each) = edit else {
                remedy.remove.extend(given);
                continue;
            };
            environment.replaces.extend(given);
            let word = |value: &str| format!("{name}={}", quoted(value));
            if each.iter().all(|value| *value == each[0]) {
                values.insert((*name).to_owned(), each[0].clone());
                environment.all.push(word(&each[0]));
            } else {
                for (host, value) in self.seats.hosts.iter().zip(each) {
                    environment.by_host.entry(host.name.clone()).or_default().push(word(value));
                }
            }
        }
        let Run { network, result, .. } = found.run;
        let links = result.links.iter().filter(|link| link.transport == Transport::Tcp);
        let ends = links.filter_map(|link| {
            let end = |rank: wireup_protocol::Rank, ip| {
                network.holder_on(network.rank_hosts[rank.index()], ip)
            };
            Some([end(link.a, link.a_addr)?, end(link.b, link.b_addr)?])
        });
        let ends: BTreeSet<_> = ends.filter(|[a, b]| a.host != b.host).collect();
        let first = ends.first().map(|nics| nics.map(|nic| nic.host));
        let of_first = ends.iter().filter(|nics| Some(nics.map(|nic| nic.host)) == first);
        remedy.rails = of_first.map(|nics| nics.map(|nic| network.name(nic))).collect();
        remedy.environment = Some(environment);
        Fix { values, remedy, network }
    }

    /// Lines of `/etc/hosts` that do as well as the stack's own variables, if it goes by names.
    fn or_by_name(self, found: &Found) -> Values {
        let all = self.stack.edits(&self.version, &self.seats.hosts, &found.wanted);
        let Some(by_name @ Edit::OwnName(ips)) = all.iter().find(|edit| variable(edit).is_none())
        else {
            return Values::new();
        };
        let is_kept = |edit: &&Edit| {
            variable(edit).is_some_and(|name| !name.starts_with(self.stack.prefix()))
        };
        let edits: Vec<&Edit> = found.edits.iter().filter(is_kept).chain([by_name]).collect();
        if edits.len() > found.edits.len()
            || self.seats.guess.is_some()
            || !self.seats.needs_own_name(self.stack)
            || self.attempt(&edits).is_none()
        {
            return Values::new();
        }
        let line = |at: usize| {
            (
                self.seats.hosts[at].name.clone(),
                format!("{} {}", ips[at], self.seats.hosts[at].own_name()),
            )
        };
        self.seats.changed_by(by_name).map(line).collect()
    }
}

fn variable(edit: &Edit) -> Option<&'static str> {
    match edit {
        Edit::Set(name, _) | Edit::Unset(name) => Some(name),
        Edit::OwnName(_) => None,
    }
}

fn is_tunnel(seats: &Seats, network: &Network) -> bool {
    InterfaceKind::of(&seats.hosts[0].interfaces[network[0].0].name) == InterfaceKind::Tunnel
}

fn is_in_use(given: &Trace, network: &Network) -> bool {
    given
        .layout
        .seats
        .iter()
        .zip(network)
        .all(|(seat, own)| seat.as_ref().is_ok_and(|it| it.addresses.contains(own)))
}

/// Each address of the first host gives up to three: the others' addresses in its subnet, those from
/// which they would dial it, and those on interfaces of its name. The likeliest come first.
fn networks(ground: &Ground, seats: &Seats, given: &Trace) -> Vec<Network> {
    let usable = |at: usize| {
        let (host, cables) = (&*seats.hosts[at], &ground.topology.machine(seats.ids[at]).cables);
        host.listed().filter(move |it| {
            let interface = &host.interfaces[it.interface];
            let is_outer = is_global(it.net.addr()) && !cables[it.interface].host_only;
            interface.up && interface.carrier && (is_outer || seats.hosts.len() == 1)
        })
    };
    let mut all: Vec<Network> = Vec::new();
    for first in usable(0).take(MOST_NETWORKS) {
        let ip = first.net.addr();
        type Test<'a> = &'a dyn Fn(&Host, &str, IpAddr) -> bool;
        let tests: [Test; 3] = [
            &|_, _, own| first.net.contains(&own),
            &|host, _, own| host.source_for(ip) == Some(own),
            &|_, name, own| name == first.name && own.is_ipv4() == ip.is_ipv4(),
        ];
        for test in tests {
            let of_host =
                |at: usize| usable(at).find(|it| test(&seats.hosts[at], it.name, it.net.addr()));
            let each = [Some(first)].into_iter().chain((1..seats.hosts.len()).map(of_host));
            let network: Option<Network> =
                each.map(|it| it.map(|it| (it.interface, it.net.addr()))).collect();
            all.extend(network.filter(|network| !all.contains(network)));
        }
    }
    all.sort_by_cached_key(|it| {
        (
            Reverse(seats.hosts[0].interfaces[it[0].0].speed),
            !is_in_use(given, it),
            it[0].1.is_ipv6(),
        )
    });
    all.truncate(MOST_NETWORKS);
    all
}
