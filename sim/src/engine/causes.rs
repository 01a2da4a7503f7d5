//! From what a run has noted to the causes of a failure or a hang.

use std::time::Duration;

use wireup_protocol::job::{Cause, CauseKind};
use wireup_protocol::text::{duration, list};
use wireup_protocol::{Node, Rank};

use super::faults::ActiveFaults;
use super::launcher::Exchange;
use super::notes::Notes;
use super::process::{Life, Process};
use super::rank_of;
use crate::kernel::{Finding, Flow, Invalid, ProcessId, Side};
use crate::model::fabric::{Obstacle, Topology};

/// How many flows, or other ranks, one explanation names.
const MOST_TOLD: usize = 4;

/// A job as it stands at its end.
pub(super) struct Evidence<'a, N: Node> {
    pub(super) notes: &'a Notes,
    pub(super) processes: &'a [Process<N>],
    pub(super) exchange: &'a Exchange,
    pub(super) faults: &'a ActiveFaults<'a>,
    pub(super) topology: &'a Topology,
    pub(super) hung: bool,
}

impl<N: Node> Evidence<'_, N> {
    /// Why `rank` could not work with `peer`, or without one, why it did not start.
    pub(super) fn explain(&self, rank: Rank, peer: Option<Rank>) -> Vec<Cause> {
        let involved = || [Some(rank), peer].into_iter().flatten();
        let mut causes: Vec<Cause> = involved().filter_map(|rank| self.state_of(rank)).collect();
        causes.extend(involved().filter_map(|rank| self.half_a_hello(rank)));
        if let Some(peer) = peer {
            let mut found = self.notes.between(rank, peer);
            // What stops many flows is told once.
            let mut told = Vec::new();
            found.retain(|(_, finding)| {
                !told.contains(finding) && told.len() < MOST_TOLD && {
                    told.push(*finding);
                    true
                }
            });
            let who = |process| format!("rank {}", rank_of(process));
            let cause = |(flow, finding)| of_finding(flow, finding, self.topology, &who);
            causes.extend(found.into_iter().map(cause));
        }
        if causes.is_empty() {
            causes.extend(self.held_up_by_the_store(rank, peer));
        }
        if causes.is_empty() {
            causes.extend(self.held_up_by_others(rank, peer));
        }
        causes
    }

    fn held_up_by_the_store(&self, rank: Rank, peer: Option<Rank>) -> Vec<Cause> {
        let has_struck = |&fault: &usize| self.faults.has_struck(fault);
        if let Some(fault) = self.faults.store_down().filter(has_struck) {
            let text = "the launcher's store is down".to_owned();
            return vec![Cause::new(CauseKind::StoreDown, text).with_fault(Some(fault))];
        }
        let mut awaited = self.exchange.keys.awaited_by(rank);
        let Some((owner, key)) = awaited.find(|(owner, _)| peer.is_none_or(|it| it == *owner))
        else {
            return Vec::new();
        };
        let text = format!("rank {rank} waits for the key `{key}`, which rank {owner} has not put");
        let missing = Cause::new(CauseKind::KeyMissing, text).with_ranks([rank, *owner]);
        [missing].into_iter().chain(self.state_of(*owner)).collect()
    }

    /// With nothing wrong between two ranks, a third that the rank waits for may be in the way.
    fn held_up_by_others(&self, rank: Rank, peer: Option<Rank>) -> Vec<Cause> {
        if peer.is_none() && self.hung && self.exchange.fences.holds(rank) {
            let absent: Vec<Rank> = self.exchange.fences.absent().take(MOST_TOLD).collect();
            let text = format!("the fence waits for rank {}", list(&absent));
            let fence = Cause::new(CauseKind::Fence, text).with_ranks(absent.iter().copied());
            return [fence]
                .into_iter()
                .chain(absent.iter().filter_map(|&it| self.state_of(it)))
                .collect();
        }
        let awaited =
            self.processes[rank.index()].host().into_iter().flat_map(|host| host.awaited());
        let states = awaited.filter_map(|(other, _)| self.state_of(other));
        states.filter(|cause| cause.kind != CauseKind::Restarted).take(MOST_TOLD).collect()
    }

    fn state_of(&self, rank: Rank) -> Option<Cause> {
        let process = &self.processes[rank.index()];
        let (kind, what, fault) = match process.life {
            Life::Crashed { at } => {
                let at = duration(Duration::from_micros(at));
                (CauseKind::Crashed, format!("crashed at {at}"), process.killed_by)
            }
            _ if process.pauses > 0 => {
                (CauseKind::Paused, "is paused".to_owned(), self.faults.pauses_of(rank).next())
            }
            Life::Due(_) => (CauseKind::NotStarted, "has not started".to_owned(), None),
            _ if process.incarnation > 0 => {
                (CauseKind::Restarted, "crashed and was restarted".to_owned(), process.killed_by)
            }
            Life::Running(_) | Life::Panicked => return None,
        };
        let cause =
            Cause::new(kind, format!("rank {rank} {what}")).with_ranks([rank]).with_fault(fault);
        Some(self.topology.on_hosts(cause, &[self.topology.rank_hosts[rank.index()]]))
    }

    fn half_a_hello(&self, rank: Rank) -> Option<Cause> {
        let fault = self.notes.half_hello_to(rank)?;
        let text = format!("a stranger sent rank {rank} half a hello and then nothing");
        Some(Cause::new(CauseKind::HalfAHello, text).with_ranks([rank]).with_fault(Some(fault)))
    }
}

/// `who` names a process.
pub(super) fn of_finding(
    flow: Flow,
    finding: Finding,
    topology: &Topology,
    who: &dyn Fn(ProcessId) -> String,
) -> Cause {
    let Flow { from, to, .. } = flow;
    let dialler = who(flow.dialler);
    let source = if from.is_unspecified() { String::new() } else { format!(" from {from}") };
    let dial = format!("{dialler}'s dial{source} to {to}");
    let host_name = |host| &topology.machine(host).host.name;
    let plain = |kind, text: String| {
        let ranks = [flow.dialler, flow.peer].map(rank_of);
        Cause::new(kind, text)
            .with_ranks(ranks)
            .with_addresses([from, to])
            .with_fault(finding.fault())
    };
    let blocked = |kind, what: String, obstacle: Obstacle| {
        let why = obstacle.cause(topology);
        plain(kind, format!("{what}: {why}")).because(why)
    };
    match finding {
        Finding::Stopped(obstacle) => {
            blocked(CauseKind::DialStopped, format!("{dial} got nowhere"), obstacle)
        }
        Finding::NoWayBack(obstacle) => {
            let what = format!("{dial} arrived, but the answer cannot get back");
            blocked(CauseKind::NoWayBack, what, obstacle)
        }
        Finding::Stalled(side, obstacle) => {
            let (from, to) = if side == Side::Dialler { (from, to) } else { (to, from) };
            let what = format!("data from {from} to {to} is held up");
            let mut cause = blocked(CauseKind::DataStalled, what, obstacle);
            cause.addresses = vec![from, to];
            cause
        }
        Finding::Dropped(obstacle) => {
            let what = format!("{dialler}'s datagrams to {to} get nowhere");
            blocked(CauseKind::DatagramsStopped, what, obstacle)
        }
        Finding::WrongHost { holder, stayed_home, reached } => {
            let (kind, went) = if stayed_home {
                (CauseKind::OwnHost, "never left its host")
            } else {
                (CauseKind::WrongHost, "went to the wrong host")
            };
            let reached = match reached {
                Some(reached) if reached == flow.dialler => format!("so {dialler} reached itself"),
                Some(reached) => format!("so it reached {}", who(reached)),
                None => "and nothing there listens on that port".to_owned(),
            };
            let text = format!(
                "{dial} {went}: {} holds that address too, {reached}",
                topology.name(holder)
            );
            topology.on_nic(plain(kind, text), holder)
        }
        Finding::Translated(seen, _) => {
            let text = format!("{dial} passes a NAT, and arrives from {seen}");
            plain(CauseKind::Translated, text).with_addresses([seen])
        }
        Finding::NoListener(host, port) => {
            let text = format!(
                "{dial} was refused: nothing listened on port {port} of {}",
                host_name(host)
            );
            topology.on_hosts(plain(CauseKind::NoListener, text), &[host])
        }
        Finding::QueueFull(owner, backlog) => {
            let owner = who(owner);
            let text =
                format!("{dial} was dropped: {owner}'s accept queue was full (backlog {backlog})");
            plain(CauseKind::QueueFull, text)
        }
        Finding::PoweredOff(owner) => {
            plain(CauseKind::PoweredOff, format!("{dial} meets silence: {} lost power", who(owner)))
        }
        Finding::NoDescriptor(owner) => {
            let text = format!("{dial} found {} out of descriptors (open_files)", who(owner));
            plain(CauseKind::NoDescriptor, text)
        }
        Finding::NoPort(host) => {
            let text = format!("{dial} found {} out of ports (ephemeral_ports)", host_name(host));
            topology.on_hosts(plain(CauseKind::NoPort, text), &[host])
        }
        Finding::DeviceFull(nic) => {
            let text =
                format!("{dial} found {} out of queue pairs (queue_pairs)", topology.name(nic));
            topology.on_nic(plain(CauseKind::OutOfQueuePairs, text), nic)
        }
        Finding::Invalid(why) => {
            plain(CauseKind::Invalid, format!("{dial} is invalid: {}", words(why)))
        }
        Finding::NoReceive => plain(
            CauseKind::NoReceive,
            format!("a send between {from} and {to} found no receive posted"),
        ),
        Finding::NoQueuePair => {
            let text = format!(
                "sends between {from} and {to} go to a queue pair that has failed or is gone"
            );
            plain(CauseKind::NoQueuePair, text)
        }
        Finding::Lost(_) => plain(CauseKind::Lost, format!("the packets of {dial} are being lost")),
        Finding::Reset(_) => {
            plain(CauseKind::Reset, format!("a fault reset the connection between {from} and {to}"))
        }
    }
}

fn words(invalid: Invalid) -> &'static str {
    match invalid {
        Invalid::ForeignSource => "the host does not hold the source address",
        Invalid::MixedFamilies => "the two addresses are of different families",
        Invalid::NoScope => "a link-local address means nothing without an interface",
        Invalid::LoopbackSource => "a loopback source cannot leave its host",
        Invalid::NoDevice => "the source address has no RDMA device",
        Invalid::LongPrivateData => "the private data is too long",
        Invalid::LongDatagram => "a datagram is too long",
    }
}
