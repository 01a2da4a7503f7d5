//! From the ranks' accounts to one result.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;
use wireup_protocol::host::{Host, Query, Refusal};
use wireup_protocol::job::{Cause, CauseKind, Ending, Outcome, RunResult, Verdict};
use wireup_protocol::{NetError, Rank, Shared};

use crate::control::{Account, Dial};
use crate::job::Rules;

/// A pair is slow if it took this many times the median, and a millisecond more than it.
const SLOW: u64 = 5;
const SLOW_LISTED: usize = 10;

/// The result of a real run. As JSON it has the fields of a simulated one, and these.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RealResult {
    /// The verdict. The caller fills in the protocol's and profile's names.
    #[serde(flatten)]
    pub run: RunResult,
    /// How long pairs took to get their first link.
    pub connect_times: Option<ConnectTimes>,
    /// For each host, how many failures and stuck pairs it has a part in.
    pub failures_by_host: BTreeMap<String, usize>,
    /// The dials that never got through, by the host dialled and by rail. A job may connect in spite of them.
    pub dead_rails: Vec<DeadRail>,
    /// Each rank's host, if it joined.
    #[serde(skip)]
    pub hosts: Vec<Option<Shared<Host>>>,
    /// The first rank that told the coordinator of a signal, which ends the job.
    #[serde(skip)]
    pub signalled: Option<Rank>,
}

/// Times in nanoseconds, each from a rank's wanting a peer to its first link with it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConnectTimes {
    /// How many pairs connected.
    pub pairs: usize,
    /// Their median.
    pub median_ns: u64,
    /// The slowest.
    pub worst: PairTime,
    /// Up to ten of those that took over five times the median, slowest first.
    pub outliers: Vec<PairTime>,
}

/// One pair's time.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct PairTime {
    /// The lower rank.
    pub a: Rank,
    /// The higher rank.
    pub b: Rank,
    /// The longer of the two ends' times.
    pub ns: u64,
}

/// Dials to one host, from one interface to another, that ended in the same way.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeadRail {
    /// The host that was dialled.
    pub host: String,
    /// The name of the diallers' interface.
    pub from: String,
    /// The name of the dialled one.
    pub to: String,
    /// The error, or `no answer`.
    pub problem: String,
    /// How many ranks met it.
    pub ranks: usize,
    /// The ports that were dialled, in order.
    pub ports: Vec<u16>,
}

/// What is known of one rank.
#[derive(Default)]
pub(crate) struct Member {
    pub(crate) host: Option<Shared<Host>>,
    pub(crate) account: Option<Account>,
}

pub(crate) fn conclude(
    mut verdict: Verdict,
    mut members: Vec<Member>,
    rules: &Rules,
) -> RealResult {
    let mut ending = Ending::default();
    ending.links_per_rail = rules.links_per_rail;
    for (rank, account) in (0..)
        .map(Rank)
        .zip(&mut members)
        .filter_map(|(rank, member)| Some((rank, member.account.as_mut()?)))
    {
        account.reports.drain(..).for_each(|report| verdict.report(rank, report));
        verdict.spend(account.spent);
        ending.reached.extend(account.reached.iter().map(|&(peer, how)| (rank, peer, how)));
        ending.links.append(&mut account.links);
        ending.awaited.extend(account.awaited.iter().map(|&(peer, what)| (rank, peer, what)));
    }
    let job = Members(members);
    let mut run = verdict.conclude(ending, |rank, peer| job.causes(rank, peer));
    let accounts = || job.accounts().map(|(_, account)| account);
    let end = |account: &Account| {
        if run.outcome == Outcome::Connected { account.done } else { Some(account.last_event) }
    };
    let span = accounts()
        .filter_map(|account| account.first_dial)
        .min()
        .zip(accounts().filter_map(end).max());
    run.set_elapsed(span.map_or(0, |(start, end)| end.saturating_sub(start)));
    run.engine = "real".to_owned();
    let digests: Vec<u8> = accounts().flat_map(|account| account.digest.to_le_bytes()).collect();
    run.trace_hash = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&digests));
    rules.expect.judge(&mut run);
    rules.expect.require_marks(&mut run);
    if rules.drops_datagrams && !accounts().any(|account| account.dropped_datagram) {
        fail(&mut run, "no datagram was dropped, so the job was not tested with that fault");
    }
    if rules.slows_accepts && !accounts().any(|account| account.accepted_queue_pair) {
        fail(&mut run, "no queue pair was accepted, so the job was not tested with a slow accept");
    }
    if rules.workload.size() == 1 && run.outcome == Outcome::Connected && !run.passed {
        fail(&mut run, "the job has only one rank: give a launcher the number, as in `srun -n 2`");
    }

    let mut failures_by_host = BTreeMap::new();
    let troubles = run
        .failures
        .iter()
        .map(|failure| (failure.rank, failure.peer))
        .chain(run.stuck.iter().map(|stuck| (stuck.rank, stuck.peer)));
    for (rank, peer) in troubles {
        let hosts: BTreeSet<_> = [Some(rank), peer]
            .into_iter()
            .flatten()
            .filter_map(|rank| Some(&job.host(rank)?.name))
            .collect();
        hosts.into_iter().for_each(|host| *failures_by_host.entry(host.clone()).or_default() += 1);
    }
    let (connect_times, dead_rails) = (job.connect_times(), job.dead_rails(&run));
    RealResult {
        run,
        connect_times,
        failures_by_host,
        dead_rails,
        signalled: None,
        hosts: job.0.into_iter().map(|member| member.host).collect(),
    }
}

pub(crate) fn fail(run: &mut RunResult, unmet: impl Into<String>) {
    run.passed = false;
    run.unmet.push(unmet.into());
}

struct Members(Vec<Member>);

impl Members {
    fn accounts(&self) -> impl Iterator<Item = (Rank, &Account)> {
        (0..)
            .map(Rank)
            .zip(&self.0)
            .filter_map(|(rank, member)| Some((rank, member.account.as_ref()?)))
    }

    fn host(&self, rank: Rank) -> Option<&Host> {
        self.0.get(rank.index())?.host.as_deref()
    }

    fn interface(&self, rank: Rank, ip: Option<IpAddr>) -> String {
        let name = |host: &Host| Some(host.interfaces[host.holder_of(ip?)?].name.clone());
        self.host(rank).and_then(name).unwrap_or_else(|| "any".to_owned())
    }

    fn problem(&self, dialler: Rank, to: IpAddr, error: Option<NetError>) -> String {
        let Some(error) = error else { return "no answer".to_owned() };
        let refusal = self.host(dialler).and_then(|host| host.route(&Query::to(to)).err());
        match refusal.filter(|&why| why != Refusal::NoRoute && NetError::from(why) == error) {
            Some(why) => format!("{error}, because of {why}"),
            None => error.to_string(),
        }
    }

    fn causes(&self, rank: Rank, peer: Option<Rank>) -> Vec<Cause> {
        let dials_of = |from: Rank, to: Rank| {
            let dials = self
                .0
                .get(from.index())
                .and_then(|member| member.account.as_ref())
                .into_iter()
                .flat_map(|account| &account.failed_dials);
            dials.filter(move |(dial, _)| dial.peer == to).map(move |(dial, &error)| {
                let source = dial.from.map(|ip| format!(" from {ip}")).unwrap_or_default();
                let problem = self.problem(from, dial.to.ip(), error);
                let text = format!("rank {from}'s dial{source} to {}: {problem}", dial.to);
                let kind = match error {
                    Some(NetError::Refused) => CauseKind::NoListener,
                    Some(NetError::NoRoute) => CauseKind::NoRoute,
                    Some(NetError::TooManyOpenFiles) => CauseKind::NoDescriptor,
                    Some(NetError::AddressInUse) => CauseKind::NoPort,
                    _ => CauseKind::DialStopped,
                };
                let addresses = dial.from.into_iter().chain([dial.to.ip()]);
                Cause::new(kind, text).with_ranks([from, to]).with_addresses(addresses)
            })
        };
        peer.into_iter()
            .flat_map(|peer| dials_of(rank, peer).chain(dials_of(peer, rank)))
            .chain(peer.into_iter().flat_map(|peer| {
                self.lost_datagrams(rank, peer).chain(self.lost_datagrams(peer, rank))
            }))
            .take(4)
            .collect()
    }

    fn lost_datagrams(&self, from: Rank, to: Rank) -> impl Iterator<Item = Cause> {
        let udp = |rank: Rank| Some(&self.0.get(rank.index())?.account.as_ref()?.udp);
        udp(from).zip(udp(to)).into_iter().flat_map(move |(sender, receiver)| {
            let ways = sender
                .bound
                .iter()
                .flat_map(|&own| receiver.bound.iter().map(move |&other| (own, other)));
            ways.filter(|way| {
                sender.sent.contains(way) && !receiver.heard.contains(&(way.0.port(), way.1))
            })
            .map(move |(own, other)| {
                let text = format!(
                    "rank {from}'s UDP datagrams from {} to {other}: none arrived",
                    own.ip()
                );
                Cause::new(CauseKind::DatagramsStopped, text)
                    .with_ranks([from, to])
                    .with_addresses([own.ip(), other.ip()])
            })
        })
    }

    fn connect_times(&self) -> Option<ConnectTimes> {
        let mut by_pair: BTreeMap<(Rank, Rank), u64> = BTreeMap::new();
        for (rank, &(peer, ns)) in self
            .accounts()
            .flat_map(|(rank, account)| account.connect_times.iter().map(move |time| (rank, time)))
        {
            let longest = by_pair.entry((rank.min(peer), rank.max(peer))).or_default();
            *longest = ns.max(*longest);
        }
        let mut times: Vec<PairTime> =
            by_pair.into_iter().map(|((a, b), ns)| PairTime { a, b, ns }).collect();
        times.sort_by_key(|time| std::cmp::Reverse(time.ns));
        let median_ns = times.get(times.len() / 2)?.ns;
        let slow = median_ns.saturating_mul(SLOW).max(median_ns.saturating_add(1_000_000));
        let outliers =
            times.iter().copied().take_while(|time| time.ns > slow).take(SLOW_LISTED).collect();
        Some(ConnectTimes { pairs: times.len(), median_ns, worst: times[0], outliers })
    }

    fn dead_rails(&self, run: &RunResult) -> Vec<DeadRail> {
        let linked: BTreeSet<_> =
            run.links.iter().flat_map(|l| [(l.a, l.b, l.b_addr), (l.b, l.a, l.a_addr)]).collect();
        let mut groups: BTreeMap<_, (BTreeSet<Rank>, BTreeSet<u16>)> = BTreeMap::new();
        for (rank, account) in self.accounts() {
            for (&Dial { peer, from, to }, &error) in &account.failed_dials {
                // A dial that was dropped because the peer's got there first is no fault of the rail.
                if let Some(host) = self
                    .host(peer)
                    .filter(|_| error.is_some() || !linked.contains(&(rank, peer, to.ip())))
                {
                    let key = (
                        host.name.clone(),
                        self.interface(rank, from),
                        self.interface(peer, Some(to.ip())),
                        self.problem(rank, to.ip(), error),
                    );
                    let (ranks, ports) = groups.entry(key).or_default();
                    ranks.insert(rank);
                    ports.insert(to.port());
                }
            }
        }
        groups
            .into_iter()
            .map(|((host, from, to, problem), (ranks, ports))| DeadRail {
                host,
                from,
                to,
                problem,
                ranks: ranks.len(),
                ports: ports.into_iter().collect(),
            })
            .collect()
    }
}
