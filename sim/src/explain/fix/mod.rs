//! The search for the simplest change that makes a job connect.
//!
//! The advisor first mends what is wrong on any network. Then come the launcher's settings, which
//! do not depend on the ranks', and then the ranks' filters and ports. If a firewall leaves no way
//! through, the same is tried with some ports opened in it.

mod filters;
pub(super) mod ports;
mod wish;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use wireup_protocol::advisor::{Change, Finding, Given, Origin, Setting, Values};

use self::filters::Search;
pub(super) use self::wish::{Wish, wish};
use super::bench::{Bench, Meeting, Opening, Setup};
use super::ground::Ground;
use super::notes::quoted;
use super::picks::Picks;
use super::{Admit, OpenPorts, Remedy, Traffic, blame, launch};
use crate::model::fabric::Topology;

/// The given settings, and what they came to.
#[derive(Clone, Copy)]
struct Start<'a> {
    setup: &'a Setup,
    given: &'a Given,
    /// A meeting that fails, or a typical one. There is none if no rank needs the network.
    witness: Option<Meeting>,
    /// Whether no dial may meet a firewall's rule that is not understood.
    shuns_doubt: bool,
}

/// The complete settings to use, and how. `command` is the launcher's, if it was given.
/// For a job that `fails`, a fix that is in doubt is better than none.
pub(super) fn find(
    bench: &Bench,
    setup: &Setup,
    given: &Given,
    witness: Option<Meeting>,
    command: &[String],
    fails: bool,
) -> Option<(Values, Remedy)> {
    let start = Start { setup, given, witness, shuns_doubt: true };
    let ranges = ports::open_ranges(bench);
    let may_doubt = fails && bench.topology.machines.iter().any(|it| !it.firewall.is_empty());
    let doubtful = || search(bench, Start { shuns_doubt: false, ..start }, &ranges);
    if let Some(found) = search(bench, start, &ranges).or_else(|| may_doubt.then(doubtful)?) {
        return Some((Values::clone(&found.values), remedy(bench, start, &found, command)));
    }
    meets_firewall(bench, setup).then(|| with_new_rules(bench, start, command))?
}

/// The network once its firewalls are as a fix needs them.
pub(super) fn network(bench: &Ground, remedy: &Remedy) -> Arc<Topology> {
    if remedy.open.is_none() && remedy.admit.is_none() {
        return Arc::clone(&bench.topology);
    }
    let ports = remedy.open.as_ref().map(|open| open.first..=open.last);
    ports::opened(bench, ports.as_ref(), remedy.admit.as_ref().map_or(&[], |admit| &admit.traffic))
}

/// A fix that takes new rules in the firewalls: as few kinds as will do.
fn with_new_rules(bench: &Bench, start: Start, command: &[String]) -> Option<(Values, Remedy)> {
    let guarded = bench.topology.machines.iter().filter(|machine| !machine.firewall.is_empty());
    let hosts: Vec<String> = guarded.map(|machine| machine.host.name.clone()).collect();
    let attempt = |ports: Option<RangeInclusive<u16>>, traffic: &[Traffic]| {
        let topology = ports::opened(bench, ports.as_ref(), traffic);
        let opened = Bench::new(bench.advisor, bench.on(topology));
        let ranges = ports.clone().map_or_else(|| ports::open_ranges(&opened), |it| vec![it]);
        let found = search(&opened, start, &ranges)?;
        let open =
            ports.map(|it| OpenPorts { first: *it.start(), last: *it.end(), hosts: hosts.clone() });
        let admit = (!traffic.is_empty())
            .then(|| Admit { traffic: traffic.to_vec(), hosts: hosts.clone() });
        Some((
            Values::clone(&found.values),
            Remedy { open, admit, ..remedy(&opened, start, &found, command) },
        ))
    };
    let stops_loopback =
        launch::loopback_dials(bench, start.setup).iter().any(|it| blame::is_firewall(&it.1));
    let needed = Vec::from_iter(stops_loopback.then_some(Traffic::Loopback));
    let with_replies = [&needed[..], &[Traffic::Replies]].concat();
    [needed, with_replies].iter().find_map(|traffic| {
        let without_ports = (!traffic.is_empty()).then(|| attempt(None, traffic)).flatten();
        without_ports.or_else(|| attempt(Some(ports::to_open(bench)?), traffic))
    })
}

/// Whether a host's firewall may be what stops the job.
fn meets_firewall(bench: &Bench, setup: &Setup) -> bool {
    let is_stopped = |meeting| {
        Picks::new(bench, setup, meeting).dials.iter().any(|it| blame::is_firewall(&it.1))
    };
    match launch::follow(bench, setup) {
        Err(trouble) if trouble.meets_firewall => true,
        _ => bench.survey(setup).failures().any(|case| is_stopped(case.trial.meeting)),
    }
}

/// `ranges` are the ports that are known to be open.
fn search(bench: &Bench, start: Start, ranges: &[RangeInclusive<u16>]) -> Option<Setup> {
    let advisor = bench.advisor;
    let version = start.setup.version;
    let repairs = advisor.repairs(&version, &start.given.values, &bench.cluster.job);
    let items = filters::items(bench, start.setup);
    let lists = items.iter().flatten().map(|(item, _)| std::slice::from_ref(item));
    let lists = [None, Some(&[][..])].into_iter().chain(lists.map(Some));
    let ports = [None].into_iter().chain(ranges.iter().map(|range| Some(ports::split(range).1)));
    let changes = ports.flat_map(|ports| {
        let ports = ports.map(Change::LauncherPorts);
        lists.clone().map(move |list| [list.map(Change::LauncherInclude), ports.clone(), None])
    });
    let without_ipv6 = changes.clone().filter(|_| bench.cluster.job.has_ipv6);
    let without_ipv6 =
        without_ipv6.map(|[list, ports, _]| [list, ports, Some(Change::LauncherIpv4Only)]);
    let changed = |values: &Values, changes: &[Option<Change>]| {
        changes
            .iter()
            .flatten()
            .fold(values.clone(), |values, it| advisor.changed(&values, it.clone()))
    };
    let launches = |changes: &[Option<Change>; 3]| {
        let setup = bench.setup(version, &changed(&repairs[0], changes));
        setup.is_ok_and(|setup| {
            launch::follow(bench, &setup).is_ok_and(|doubt| doubt.is_none() || !start.shuns_doubt)
        })
    };
    let for_launcher = changes.chain(without_ipv6).find(launches)?;

    let ports = ranges.iter().map(|range| match for_launcher[1] {
        Some(_) => ports::split(range).0,
        None => range.clone(),
    });
    let ipv6 = bench.cluster.job.has_ipv6;
    [None].into_iter().chain(ports.map(|ports| Some(Change::Ports { ports, ipv6 }))).find_map(
        |ports| {
            let bases = repairs
                .iter()
                .map(|it| changed(&changed(it, &for_launcher), std::slice::from_ref(&ports)));
            Search::best(bench, start, &items, &bases.collect::<Vec<_>>())
        },
    )
}

/// Whether nothing is known against some settings before they are simulated.
fn is_sound(setup: &Setup) -> bool {
    !setup
        .plan
        .findings()
        .iter()
        .any(|it| matches!(it, Finding::Failure { .. } | Finding::Doubt(_)))
}

fn remedy(
    bench: &Bench,
    Start { setup, given, witness, .. }: Start,
    found: &Setup,
    command: &[String],
) -> Remedy {
    let standing = given.all.iter().filter(|it| it.origin.is_standing());
    let standing: BTreeMap<_, _> = standing.map(|it| (&it.key, &it.value)).collect();
    let mut flags = Values::clone(&found.values);
    flags.retain(|key, value| standing.get(key) != Some(&&*value));
    let flags = bench.advisor.flags(&flags);
    let line =
        |words: &[String]| words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");

    let topology = &bench.topology;
    let rails = witness.map(|meeting| {
        let picks = Picks::new(bench, found, meeting);
        picks.rails(&bench.run(found, picks.trial(), Opening::Forward, 0))
    });
    let rails = rails.unwrap_or_default();
    let carriers: BTreeSet<_> = rails.iter().map(|rail| rail.carriers).collect();
    let in_use = rails.iter().flat_map(|rail| rail.holders).map(|nic| topology.interface(nic));
    let adds: BTreeSet<_> =
        in_use.filter(|it| wish(setup, it) != Wish::Wanted).map(|it| &it.name).collect();
    Remedy {
        flags: line(&flags),
        command: (!command.is_empty()).then(|| line(&bench.advisor.with_flags(command, flags))),
        remove: removals(given, &found.values).map(Into::into).collect(),
        rails: carriers.into_iter().map(|nics| nics.map(|nic| topology.name(nic))).collect(),
        adds: adds.into_iter().cloned().collect(),
        ..Remedy::default()
    }
}

/// The settings that no flag can undo.
fn removals<'a>(given: &'a Given, values: &Values) -> impl Iterator<Item = &'a Setting> {
    given.all.iter().filter(|it| match (&it.origin, values.get(&it.key)) {
        (Origin::Override(_), Some(value)) => *value != it.value,
        (origin, value) => origin.is_standing() && value.is_none(),
    })
}
