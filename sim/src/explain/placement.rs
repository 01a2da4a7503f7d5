//! Which of the captured hosts have ranks, and how many.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU32;

use wireup_protocol::advisor::Command;
use wireup_protocol::text::{some_of, suggest};

use super::cluster::addresses;
use super::notes::{Notes, quoted};
use super::{Launch, Question};
use crate::format::error::{Result, ScenarioError};
use crate::model::fabric::Machine;

#[derive(Debug)]
pub(super) struct Placement {
    /// Places in the list of machines, in the order of their ranks, each with its ranks.
    pub(super) hosts: Vec<(usize, u32)>,
    /// The ranks in all, which may be more than those hosts have.
    pub(super) ranks: u64,
    /// Whether the job has but one host, which may be any of those.
    pub(super) is_local: bool,
    /// Where the launcher runs, if there is one.
    pub(super) head: Option<usize>,
}

/// The captured hosts by every name that a command may use.
pub(super) struct Directory<'a> {
    machines: &'a [Machine],
    by_name: BTreeMap<String, usize>,
    by_address: BTreeMap<IpAddr, usize>,
}

fn short(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_lowercase()
}

impl<'a> Directory<'a> {
    pub(super) fn new(machines: &'a [Machine]) -> Self {
        let names = || machines.iter().map(|machine| &machine.host.name).zip(0..);
        let short_names = names().map(|(name, at)| (short(name), at));
        let by_name =
            short_names.chain(names().map(|(name, at)| (name.to_lowercase(), at))).collect();
        let held = machines
            .iter()
            .zip(0..)
            .flat_map(|(it, at)| addresses(&it.host).map(move |ip| (ip, at)));
        Self { machines, by_name, by_address: held.collect() }
    }

    fn find(&self, name: &str) -> Option<usize> {
        let known = |name: String| self.by_name.get(&name).copied();
        known(name.to_lowercase()).or_else(|| match name.parse::<IpAddr>() {
            Ok(ip) => self.by_address.get(&ip).copied(),
            Err(_) => known(short(name)),
        })
    }

    pub(super) fn get(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| {
            let help = suggest(name, self.machines.iter().map(|machine| &machine.host.name));
            ScenarioError::new(format!("there is no capture of the host `{name}`"), help)
        })
    }
}

pub(super) fn place(
    machines: &[Machine],
    question: &Question,
    command: &Command,
    notes: &mut Notes,
) -> Result<Placement> {
    let directory = Directory::new(machines);
    let ranks = question.ranks.map(NonZeroU32::get).or(command.ranks);
    let per_host = question.ranks_per_host.map(NonZeroU32::get).or(command.ranks_per_host);
    let named_head = match &question.launch {
        Launch::From(name) => Some(directory.get(name)?),
        Launch::FromFirstHost | Launch::Direct => None,
    };
    let mut placement = if command.hosts.is_empty() {
        // A command without hosts stays on its own, unless a scheduler gives it more.
        let stays = machines.len() == 1 && command.ranks.is_some() && per_host.is_none();
        let hosts = if stays { 1 } else { machines.len().max(2) as u32 };
        let each = per_host.or(ranks.map(|ranks| ranks.div_ceil(hosts))).unwrap_or(1);
        let is_local = stays || (per_host.is_some() && ranks.is_some_and(|ranks| ranks <= each));
        let each = each.min(ranks.unwrap_or(each));
        Placement {
            hosts: (0..machines.len()).map(|at| (at, each)).collect(),
            ranks: ranks.map_or(u64::from(each) * u64::from(hosts), u64::from),
            is_local,
            head: named_head,
        }
    } else {
        let counts = counts(command, ranks, per_host, notes);
        as_listed(&directory, command, &counts, named_head, notes)?
    };
    if question.launch != Launch::Direct {
        placement.head = placement.head.or(Some(placement.hosts[0].0));
    }
    Ok(placement)
}

/// The ranks on each of a command's hosts.
fn counts(
    command: &Command,
    ranks: Option<u32>,
    per_host: Option<u32>,
    notes: &mut Notes,
) -> Vec<u32> {
    let room = command.hosts.iter().map(|&(_, slots)| per_host.or(slots));
    let Some(mut left) = ranks else { return room.map(|room| room.unwrap_or(1)).collect() };
    let total: Option<u64> = room.clone().map(|room| room.map(u64::from)).sum();
    if total >= Some(left.into()) && !command.by_host {
        let fill = |room: u32| {
            let taken = room.min(left);
            left -= taken;
            taken
        };
        return room.flatten().map(fill).collect();
    }
    if total.is_none() && !command.by_host {
        notes.assume(
            "The ranks are spread over all the hosts, whose slots the command does not state.",
        );
    }
    let hosts = command.hosts.len() as u32;
    (0..hosts).map(|at| left / hosts + u32::from(at < left % hosts)).collect()
}

fn as_listed(
    directory: &Directory,
    command: &Command,
    counts: &[u32],
    named_head: Option<usize>,
    notes: &mut Notes,
) -> Result<Placement> {
    let is_own = |name: &str| ["localhost", "127.0.0.1"].contains(&name);
    let listed =
        || command.hosts.iter().map(|(name, _)| &**name).zip(counts).filter(|it| *it.1 > 0);
    let others: BTreeSet<usize> =
        listed().filter(|it| !is_own(it.0)).filter_map(|it| directory.find(it.0)).collect();
    // `localhost` is where the launcher runs, and so a host that the command does not name.
    let own = named_head.or_else(|| (0..directory.machines.len()).find(|at| !others.contains(at)));
    let mut hosts: Vec<(usize, u32)> = Vec::new();
    let mut places = BTreeMap::new();
    let mut missing = Vec::new();
    for (name, &ranks) in listed() {
        match if is_own(name) { own } else { directory.find(name) } {
            Some(at) => {
                let place = *places.entry(at).or_insert(hosts.len());
                hosts.resize(places.len(), (at, 0));
                hosts[place].1 = hosts[place].1.saturating_add(ranks);
            }
            None => missing.push(name),
        }
    }
    if let Some(first) = missing.first() {
        if hosts.is_empty() {
            directory.get(first)?;
        }
        let reason = format!(
            "The command runs ranks on hosts that were not captured: {}.",
            some_of(&missing)
        );
        notes.doubt(
            reason,
            format!("ssh {} 'ip addr; ip route show table all; ip rule'", quoted(first)),
        );
    }
    Ok(Placement {
        is_local: hosts.len() == 1 && missing.is_empty(),
        ranks: counts.iter().copied().map(u64::from).sum(),
        head: named_head.or(own.filter(|_| listed().any(|it| is_own(it.0)))),
        hosts,
    })
}
