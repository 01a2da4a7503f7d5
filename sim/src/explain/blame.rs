//! Which interface is at fault when two hosts do not connect, and how to say why.

use std::collections::BTreeSet;

use wireup_protocol::job::{Outcome, RunResult};
use wireup_protocol::pairing::{Published, Scheme};
use wireup_protocol::text::some_of;

use super::cluster::is_global;
use super::picks::{Followed, Picks};
use super::settings::{EXCLUDE, items};
use super::trial::{Opening, Setup};
use crate::fabric::Nic;

pub(super) struct Blame {
    pub(super) guilty: Vec<Nic>,
    pub(super) cause: String,
}

/// The simulator's own words for a failure.
pub(super) fn account(result: &RunResult) -> String {
    let failure = result.failures.first().map(|it| (it.rank, &it.detail, &it.cause));
    let stuck = result.stuck.first().map(|it| (it.rank, &it.detail, &it.cause));
    match failure.or(stuck) {
        Some((_, _, Some(cause))) => format!("{cause}."),
        Some((rank, detail, None)) => format!("On rank {rank}: {}.", detail.trim_end_matches('.')),
        None => format!("The run ends as {}.", result.outcome),
    }
}

impl Picks<'_> {
    /// One for each pick that cannot work, with the end that picks it.
    pub(super) fn blames(&self) -> Vec<(usize, Blame)> {
        self.followed().iter().filter_map(|it| Some((it.end, self.broken(it)?))).collect()
    }

    /// Accounts for a run that failed.
    pub(super) fn blame(&self, setup: &Setup, opening: Opening, result: &RunResult) -> Blame {
        let sender = usize::from(opening == Opening::Reverse);
        let mut blames = self.blames();
        blames.sort_by_key(|(end, _)| *end != sender);
        let guilty = blames.iter().flat_map(|(_, blame)| &blame.guilty).copied().collect();
        let found = match blames.into_iter().next() {
            _ if result.outcome == Outcome::Unreachable => {
                self.turned_off(setup).or_else(|| self.no_pair(setup, sender))
            }
            Some((_, first)) => Some(Blame { guilty, cause: first.cause }),
            None => self.disagreement(),
        };
        found.unwrap_or_else(|| {
            let name = |rank| &self.trial.host(self.trial.rank_at(rank)).name;
            let cause = account(result).replace("rank 0", name(0)).replace("rank 1", name(1));
            Blame { guilty: Vec::new(), cause }
        })
    }

    fn names(&self, nics: &[Nic]) -> String {
        let names: Vec<String> = nics.iter().map(|&nic| self.trial.topology().name(nic)).collect();
        if names.len() == 2 { names.join(" and ") } else { some_of(names) }
    }

    fn broken(&self, followed: &Followed) -> Option<Blame> {
        let Followed { end, pick, nics: [_, to] } = followed;
        let (topology, problem) = (self.trial.topology(), pick.problem.as_ref()?);
        let (own, peer) = (&self.trial.host(*end).name, &self.trial.host(1 - end).name);
        if let Some(twin) =
            topology.holder_on(self.trial.hosts[*end], pick.to_addr).filter(|_| own != peer)
        {
            let guilty: Vec<Nic> = [twin].into_iter().chain(*to).collect();
            let mut cause = format!(
                "{} both have {}. Open MPI dials that address to reach {peer}, and so {own} connects to itself.",
                self.names(&guilty),
                pick.to_addr
            );
            if pick.to_addr.is_loopback() {
                cause +=
                    " Setting btl_tcp_if_exclude replaces the default list, which holds loopback.";
            }
            return Some(Blame { guilty, cause });
        }
        let (guilty, why) = self.suspects(followed);
        let source = pick
            .from_addr
            .map(|source| format!(" from {source} ({})", pick.from))
            .unwrap_or_default();
        Some(Blame {
            guilty,
            cause: format!(
                "{why}{own} dials {} ({}){source}, but {problem}.",
                pick.to_addr, pick.to
            ),
        })
    }

    /// Who is at fault for a broken pair, and a sentence on why if the pair does not show it.
    fn suspects(&self, &Followed { end, nics: [from, to], .. }: &Followed) -> (Vec<Nic>, String) {
        let topology = self.trial.topology();
        let ends: Vec<Nic> = from.into_iter().chain(to).collect();
        let among = |test: &dyn Fn(Nic) -> bool| {
            ends.iter().copied().filter(|&nic| test(nic)).collect::<Vec<_>>()
        };
        let enclosed = among(&|nic| self.is_host_only(nic));
        if !enclosed.is_empty() {
            let why =
                format!("Open MPI uses {}, which no other host can reach. ", self.names(&enclosed));
            return (enclosed, why);
        }
        let is_clashing = |nic| {
            topology.interface(nic).nets().any(|net| self.cluster.shared.contains_key(&net.addr()))
        };
        let dead = among(&|nic| !topology.interface(nic).carrier || is_clashing(nic));
        if !dead.is_empty() {
            return (dead, String::new());
        }
        if from.zip(to).is_some_and(|(from, to)| self.segment(from) == self.segment(to)) {
            let aliased =
                among(&|nic| topology.interface(nic).addresses.iter().any(|it| it.label.is_some()));
            if aliased.is_empty() {
                return (ends, String::new());
            }
            let why = format!(
                "There is a labelled alias on {}; Open MPI before 5.0 dials from an interface's first address, and expects its last. ",
                self.names(&aliased)
            );
            return (aliased, why);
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
            return (ends, "Open MPI pairs interfaces that are on different networks. ".to_owned());
        }
        let why = format!(
            "Open MPI uses {}, though the other host has no interface in use on that network. ",
            self.names(&lone)
        );
        (lone, why)
    }

    fn lone(&self, end: usize) -> impl Iterator<Item = Nic> {
        let theirs: BTreeSet<u32> =
            self.in_use(1 - end).into_iter().filter_map(|nic| self.segment(nic)).collect();
        self.in_use(end)
            .into_iter()
            .filter(move |&nic| self.segment(nic).is_none_or(|own| !theirs.contains(&own)))
    }

    /// Every pair would work alone, but the two hosts have not picked the same ones.
    fn disagreement(&self) -> Option<Blame> {
        let followed = self.followed();
        followed.iter().find_map(|Followed { end, pick, nics }| {
            let answer = followed.iter().find(|other| other.end != *end && Some(other.pick.to_addr) == pick.from_addr)?;
            let (source, theirs) = (pick.from_addr?, answer.pick.from_addr.filter(|&theirs| theirs != pick.to_addr)?);
            let cause = format!(
                "The two hosts pair their interfaces differently: {} dials {} from {source}, and {} dials {source} from {theirs}. Open MPI closes a second connection with one address, and does not try again.",
                self.trial.host(*end).name,
                pick.to_addr,
                self.trial.host(answer.end).name,
            );
            Some(Blame { guilty: nics.iter().flatten().copied().collect(), cause })
        })
    }

    fn turned_off(&self, setup: &Setup) -> Option<Blame> {
        let (end, why) = (0..2).find_map(|end| Some((end, self.modules[end].as_ref().err()?)))?;
        let host = self.trial.host(end);
        let mut blame = Blame {
            guilty: Vec::new(),
            cause: format!("On {}, Open MPI turns TCP off, because {why}.", host.name),
        };
        let swept = (0..).zip(&host.interfaces).find_map(|(index, interface)| {
            let is_prefix =
                |item: &&str| interface.name.starts_with(item) && interface.name != *item;
            let item = items(&setup.values, EXCLUDE).find(is_prefix)?;
            interface.nets().any(|net| is_global(net.addr())).then_some((
                index,
                item,
                &interface.name,
            ))
        });
        if let Some((index, item, name)) = swept.filter(|_| why.contains("leave no interface")) {
            blame.cause +=
                &format!(" An excluded name is a prefix, so {item} takes {name} with it.");
            blame.guilty.push(Nic { host: self.trial.hosts[end], index });
        }
        Some(blame)
    }

    fn no_pair(&self, setup: &Setup, end: usize) -> Option<Blame> {
        if self.followed().iter().any(|it| it.end == end) {
            return None;
        }
        let published = |end: usize| self.modules[end].as_ref().map(|it| it.published()).ok();
        let (own, peer) = (published(end)?, published(1 - end)?);
        let shares_family =
            own.iter().any(|a| peer.iter().any(|b| a.ip.is_ipv4() == b.ip.is_ipv4()));
        let why = match setup.version.scheme {
            Scheme::Ompi5Netlink | Scheme::Ompi5Weighted if !shares_family => {
                "5.0 takes one address of each interface, IPv6 first, and the families differ"
            }
            Scheme::Ompi5Netlink => {
                "no route to the peer's addresses leaves by an interface in use"
            }
            Scheme::Ompi5Weighted => "it never pairs a public address with a private one",
            _ => "they have no address family in common",
        };
        let side = |end: usize, addresses: &[Published]| {
            format!("{} ({})", self.trial.host(end).name, some_of(addresses.iter().map(|it| it.ip)))
        };
        let cause = format!(
            "Open MPI finds no usable pair between {} and {}: {why}.",
            side(end, own),
            side(1 - end, peer)
        );
        Some(Blame { guilty: (0..2).flat_map(|end| self.in_use(end)).collect(), cause })
    }
}
