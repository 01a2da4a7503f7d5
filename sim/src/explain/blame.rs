//! Which interface is at fault when two hosts do not connect, and how to say why.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use wireup_protocol::advisor::Doubt;
use wireup_protocol::job::{HostInterface, Outcome, RunResult};
use wireup_protocol::text::some_of;

use super::Pick;
use super::bench::Opening;
use super::dial::{Dial, Problem, holder};
use super::ground::Ground;
use super::notes::quoted;
use super::picks::Picks;
use crate::model::fabric::{Blocker, DoubtfulRule, HostId, Nic, Obstacle, Topology};

pub(super) struct Blame {
    pub(super) guilty: Vec<Nic>,
    pub(super) cause: String,
}

/// The simulator's own account of a run that failed.
pub(super) fn account(topology: &Topology, result: &RunResult) -> Blame {
    let failure = result.failures.first().map(|it| (it.rank, &it.detail, &it.causes));
    let stuck = result.stuck.first().map(|it| (it.rank, &it.detail, &it.causes));
    let Some((rank, detail, causes)) = failure.or(stuck) else {
        return Blame { guilty: Vec::new(), cause: format!("The run ends as {}.", result.outcome) };
    };
    let Some(first) = causes.first() else {
        let cause = format!("On rank {rank}: {}.", detail.trim_end_matches('.'));
        return Blame { guilty: Vec::new(), cause };
    };
    let chain = std::iter::successors(Some(first), |cause| cause.because.as_deref());
    let find = |named: &HostInterface| {
        let host = topology.machines.iter().position(|it| it.host.name == named.host)?;
        let index =
            topology.machines[host].host.interfaces.iter().position(|it| it.name == named.name)?;
        Some(Nic { host: HostId(host as u32), index: index as u32 })
    };
    let guilty = chain.flat_map(|cause| &cause.interfaces).filter_map(find).collect();
    let texts: Vec<&str> = causes.iter().map(|cause| &*cause.text).collect();
    Blame { guilty, cause: format!("{}.", texts.join("; ")) }
}

/// Whether a host's own firewall stops a dial or its answer.
pub(super) fn is_firewall(dial: &Dial) -> bool {
    matches!(dial.obstacle(), Some(Obstacle::Firewall { by: Blocker::Rule(_), .. }))
}

/// The ports that something listens on, in words that follow an address.
pub(super) fn ports(range: &RangeInclusive<u16>, are_set: bool) -> String {
    match (range.start(), range.end()) {
        (first, last) if first == last => format!("on port {first}"),
        (first, last) if are_set => format!("on ports {first} to {last}"),
        (first, last) => format!("on a port that the kernel picks from {first} to {last}"),
    }
}

/// A firewall's rule that is not understood, and that a dial of `own` meets.
pub(super) fn doubt(bench: &Ground, rule: DoubtfulRule, own: HostId, dial: &Dial) -> Doubt {
    let machine = bench.topology.machine(rule.host);
    let own = bench.cluster.name(own);
    Doubt {
        reason: format!(
            "A dial from {own} to {} meets {} on {}, which is not understood.",
            dial.to,
            machine.firewall.describe(rule.rule),
            machine.host.name
        ),
        command: format!("ssh {} nc -vz -w 5 {} {}", quoted(own), dial.to.ip(), dial.to.port()),
        cuts_both_ways: false,
    }
}

impl Picks<'_> {
    /// One for each pick that cannot work, with the end that picks it.
    pub(super) fn blames(&self) -> Vec<(usize, Blame)> {
        self.dials.iter().filter_map(|(end, dial)| Some((*end, self.broken(*end, dial)?))).collect()
    }

    /// Accounts for a run that failed.
    pub(super) fn blame(&self, opening: Opening, result: &RunResult) -> Blame {
        let sender = usize::from(opening == Opening::Reverse);
        let mut blames = self.blames();
        blames.sort_by_key(|(end, _)| *end != sender);
        let guilty = blames.iter().flat_map(|(_, blame)| &blame.guilty).copied().collect();
        let found = match blames.into_iter().next() {
            _ if result.outcome == Outcome::Unreachable => {
                self.turned_off().or_else(|| self.no_pair(sender))
            }
            Some((_, first)) => Some(Blame { guilty, cause: first.cause }),
            None => self.disagreement(),
        };
        found.unwrap_or_else(|| {
            let [first, second] = [0, 1].map(|rank| &self.host(self.meeting.rank_at(rank)).name);
            let Blame { guilty, cause } = account(self.topology(), result);
            Blame {
                guilty,
                cause: format!("{cause} Rank 0 is on {first}, and rank 1 on {second}."),
            }
        })
    }

    /// The picks as they are shown.
    pub(super) fn shown(&self) -> Vec<Pick> {
        let pick = |&(end, ref dial): &(usize, Dial)| {
            let [from, to] = self.holders(end, dial);
            let name = |nic: Option<Nic>, end| {
                nic.map_or(self.host(end).name.clone(), |it| self.topology().name(it))
            };
            let brief = dial.obstacle().filter(|_| self.clash(end, dial).is_none());
            let problem = self.problem(end, dial);
            Pick {
                from: name(from, end),
                from_addr: dial.source,
                to: name(to, 1 - end),
                to_addr: dial.to.ip(),
                carried_by: dial
                    .there
                    .as_ref()
                    .map(|path| path.ends().map(|it| self.topology().name(it))),
                problem_in_brief: brief.map(|it| it.in_brief(self.topology())).or(problem.clone()),
                problem,
            }
        };
        self.dials.iter().map(pick).collect()
    }

    fn problem(&self, end: usize, dial: &Dial) -> Option<String> {
        match dial.problem? {
            Problem::Unexpected { seen } if Some(seen) == dial.source => {
                let theirs = self.dials.iter().filter(|(other, _)| *other != end);
                let expected = some_of(theirs.map(|(_, it)| it.to.ip()));
                Some(format!(
                    "{} drops what comes from {seen}, and expects {} at {}",
                    self.host(1 - end).name,
                    self.host(end).name,
                    if expected.is_empty() { "no address" } else { &expected }
                ))
            }
            _ => {
                self.clash(end, dial).or_else(|| dial.why(self.topology(), self.meeting.hosts[end]))
            }
        }
    }

    /// Tells of a real interface of a stopped dial whose address another host has too.
    fn clash(&self, end: usize, dial: &Dial) -> Option<String> {
        let cluster = self.bench.cluster;
        let is_real = |(_, nic): &(Option<IpAddr>, Option<Nic>)| {
            nic.is_some_and(|it| !self.cable(it).host_only)
        };
        let addresses = [dial.source, Some(dial.to.ip())].into_iter().zip(self.holders(end, dial));
        let (ip, holders) =
            addresses.filter(is_real).find_map(|(ip, _)| cluster.shared.get_key_value(&ip?))?;
        dial.obstacle()?;
        Some(format!(
            "several hosts have {ip}: {}",
            some_of(holders.iter().map(|&it| cluster.name(it)))
        ))
    }

    fn names(&self, nics: &[Nic]) -> String {
        let names: Vec<String> = nics.iter().map(|&nic| self.topology().name(nic)).collect();
        if names.len() == 2 { names.join(" and ") } else { some_of(names) }
    }

    fn broken(&self, end: usize, dial: &Dial) -> Option<Blame> {
        let problem = self.problem(end, dial)?;
        let topology = self.topology();
        let plan = &self.setup.plan;
        let (own, peer) = (&self.host(end).name, &self.host(1 - end).name);
        let [from, to] = self.holders(end, dial);
        let ip = dial.to.ip();
        let why_used = to.and_then(|nic| plan.why_used(topology.interface(nic)));
        let why_used = why_used.map(|why| format!(" {why}")).unwrap_or_default();
        if dial.problem == Some(Problem::StaysHome) {
            let guilty: Vec<Nic> =
                holder(topology, self.meeting.hosts[end], ip).into_iter().chain(to).collect();
            let cause = format!(
                "{} both have {ip}. {} dials that address to reach {peer}, and so {own} connects to itself.{why_used}",
                self.names(&guilty),
                self.bench.advisor.software(),
            );
            return Some(Blame { guilty, cause });
        }
        let (guilty, why) = self.suspects(end, dial);
        let name =
            |nic: Option<Nic>, host: &String| nic.map_or(host.clone(), |nic| topology.name(nic));
        let source =
            dial.source.map(|it| format!(" from {it} ({})", name(from, own))).unwrap_or_default();
        let port =
            if is_firewall(dial) { format!(" on port {}", dial.to.port()) } else { String::new() };
        let cause = format!(
            "{why}{own} dials {ip} ({}){port}{source}, but {problem}.{why_used}",
            name(to, peer)
        );
        Some(Blame { guilty, cause })
    }

    /// Who is at fault for a broken pair, and a sentence on why if the pair does not show it.
    fn suspects(&self, end: usize, dial: &Dial) -> (Vec<Nic>, String) {
        let topology = self.topology();
        let software = self.bench.advisor.software();
        let [from, to] = self.holders(end, dial);
        let ends: Vec<Nic> = from.into_iter().chain(to).collect();
        let among = |test: &dyn Fn(Nic) -> bool| {
            ends.iter().copied().filter(|&nic| test(nic)).collect::<Vec<_>>()
        };
        let enclosed = among(&|nic| self.cable(nic).host_only);
        if !enclosed.is_empty() {
            let why = format!(
                "{software} uses {}, which no other host can reach. ",
                self.names(&enclosed)
            );
            return (enclosed, why);
        }
        if let Some(Obstacle::Firewall { nic, by: Blocker::Rule(_), .. }) = dial.obstacle() {
            return (vec![nic], String::new());
        }
        let is_dead = |nic| {
            let interface = topology.interface(nic);
            let is_shared =
                interface.nets().any(|it| self.bench.cluster.shared.contains_key(&it.addr()));
            !interface.carrier || is_shared || interface.addresses.iter().any(|it| it.dad_failed)
        };
        let dead = among(&is_dead);
        if !dead.is_empty() {
            return (dead, String::new());
        }
        let segment = |nic| self.cable(nic).segment;
        if from.zip(to).is_some_and(|(from, to)| segment(from) == segment(to)) {
            let is_unexpected = matches!(dial.problem, Some(Problem::Unexpected { .. }));
            let why = |nic| {
                self.setup.plan.why_refused(topology.interface(nic)).filter(|_| is_unexpected)
            };
            let odd = among(&|nic| why(nic).is_some());
            return match odd.first().and_then(|&nic| why(nic)) {
                Some(why) => (
                    odd.clone(),
                    format!("There are several addresses on {}. {why} ", self.names(&odd)),
                ),
                None => (ends, String::new()),
            };
        }
        if from.is_none() {
            return (ends, String::new());
        }
        // One interface without a counterpart shifts the pairs of all those after it.
        let mut lone: Vec<Nic> = self.lone(end).chain(self.lone(1 - end)).collect();
        if lone.iter().any(|nic| ends.contains(nic)) {
            lone.retain(|nic| ends.contains(nic));
        }
        if lone.is_empty() || lone == ends {
            return (ends, format!("{software} pairs interfaces that are on different networks. "));
        }
        let why = format!(
            "{software} uses {}, though the other host has no interface in use on that network. ",
            self.names(&lone)
        );
        (lone, why)
    }

    fn lone(&self, end: usize) -> impl Iterator<Item = Nic> {
        let segment = |nic| self.cable(nic).segment;
        let theirs: BTreeSet<u32> = self.in_use(1 - end).into_iter().filter_map(segment).collect();
        self.in_use(end)
            .into_iter()
            .filter(move |&nic| segment(nic).is_none_or(|own| !theirs.contains(&own)))
    }

    /// Every pair would work alone, but the two hosts have not picked the same ones.
    fn disagreement(&self) -> Option<Blame> {
        self.dials.iter().find_map(|&(end, ref dial)| {
            let source = dial.source?;
            let (_, answer) = self.dials.iter().find(|(other, it)| *other != end && it.to.ip() == source)?;
            let theirs = answer.source.filter(|&theirs| theirs != dial.to.ip())?;
            let cause = format!(
                "The two hosts pair their interfaces differently: {} dials {} from {source}, and {} dials {source} from {theirs}. {}",
                self.host(end).name,
                dial.to.ip(),
                self.host(1 - end).name,
                self.setup.plan.why_pairs_must_agree(),
            );
            Some(Blame { guilty: self.holders(end, dial).into_iter().flatten().collect(), cause })
        })
    }

    fn turned_off(&self) -> Option<Blame> {
        let (end, off) =
            (0..2).find_map(|end| Some((end, self.ends[end].as_ref().as_ref().err()?)))?;
        let guilty =
            off.guilty.map(|index| Nic { host: self.meeting.hosts[end], index: index as u32 });
        Some(Blame { guilty: Vec::from_iter(guilty), cause: off.cause.clone() })
    }

    fn no_pair(&self, end: usize) -> Option<Blame> {
        let own = self.ends[end]
            .as_ref()
            .as_ref()
            .ok()
            .filter(|_| self.dials.iter().all(|it| it.0 != end))?;
        let side = |end| {
            format!(
                "{} ({})",
                self.host(end).name,
                some_of(self.published(end).iter().map(|it| it.ip))
            )
        };
        let cause = format!(
            "{} finds no usable pair between {} and {}: {}.",
            self.bench.advisor.software(),
            side(end),
            side(1 - end),
            own.why_no_pick(self.published(1 - end))
        );
        Some(Blame { guilty: (0..2).flat_map(|end| self.in_use(end)).collect(), cause })
    }
}
