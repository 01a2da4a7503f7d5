//! What the network did to each pair's connections, kept to explain a failure or a hang.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use wireup_protocol::text::{duration, list};
use wireup_protocol::{Node, Rank};

use super::World;
use super::connection::Origin;
use super::process::Process;
use crate::fabric::{HostId, Nic, Obstacle, Topology};
use crate::sockets::{End, Side, Sockets};

/// How many pairs of addresses an explanation names.
const MOST_TOLD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Stopped(Obstacle),
    NoWayBack(Obstacle),
    /// The segments of this side are held up.
    Stalled(Side, Obstacle),
    WrongHost {
        holder: Nic,
        stayed_home: bool,
        reached: Option<Rank>,
    },
    Translated(IpAddr),
    NoListener(HostId, u16),
    QueueFull(Rank, u32),
    PoweredOff(Rank),
    NoDescriptor(Rank),
    NoPort(HostId),
    Invalid(&'static str),
    /// Datagrams are stopped.
    Dropped(Obstacle),
    NoReceive,
    NoQueuePair,
    Lost,
    Reset,
}

/// A connection by who dialled it, and from and to which address.
type Dial = (Rank, IpAddr, IpAddr);

#[derive(Clone, Default)]
pub(super) struct Notes {
    /// By pair of ranks, lower first: the latest finding for each dial, in order of first finding.
    findings: BTreeMap<(Rank, Rank), Vec<(Dial, Finding)>>,
    sent_half_a_hello: BTreeSet<Rank>,
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn note(&mut self, end: End, finding: Finding) {
        self.set_note(end, Some(finding));
    }

    pub(super) fn clear_note(&mut self, end: End) {
        self.set_note(end, None);
    }

    fn set_note(&mut self, end: End, finding: Option<Finding>) {
        let connection = self.connections.of(end);
        if let (Origin::Rank { peer }, Some(rank)) = (connection.origin, connection.ends[0].owner) {
            self.notes.set(peer, (rank, connection.from.ip(), connection.to.ip()), finding);
        }
    }
}

impl Notes {
    /// With no finding, packets get through again, so what stopped them earlier explains nothing.
    pub(super) fn set(&mut self, peer: Rank, dial: Dial, finding: Option<Finding>) {
        let pair = (dial.0.min(peer), dial.0.max(peer));
        let Some(finding) = finding else {
            return self
                .findings
                .get_mut(&pair)
                .into_iter()
                .for_each(|findings| findings.retain(|(known, _)| *known != dial));
        };
        let findings = self.findings.entry(pair).or_default();
        match findings.iter_mut().find(|(known, _)| *known == dial) {
            Some((_, old)) => *old = finding,
            None => findings.push((dial, finding)),
        }
    }

    pub(super) fn half_a_hello(&mut self, rank: Rank) {
        self.sent_half_a_hello.insert(rank);
    }

    /// Why `rank` could not work with `peer`, or without one, why it did not start.
    pub(super) fn explain<N: Node>(
        &self,
        rank: Rank,
        peer: Option<Rank>,
        hung: bool,
        processes: &[Process<N>],
        topology: &Topology,
    ) -> Vec<String> {
        let involved = || [Some(rank), peer].into_iter().flatten();
        let mut causes: Vec<String> =
            involved().filter_map(|rank| state(rank, processes.get(rank.index())?)).collect();
        let bothered = involved().filter(|rank| self.sent_half_a_hello.contains(rank));
        causes.extend(
            bothered
                .map(|rank| format!("a stranger sent rank {rank} half a hello and then nothing")),
        );
        let Some(peer) = peer else {
            let absent = (0..)
                .map(Rank)
                .zip(processes)
                .filter(|(other, process)| *other != rank && !process.entered);
            let absent: Vec<Rank> = absent.map(|(other, _)| other).take(MOST_TOLD).collect();
            if hung && causes.is_empty() && !absent.is_empty() && processes[rank.index()].entered {
                causes.push(format!("the fence waits for rank {}", list(absent)));
            }
            return causes;
        };
        let findings =
            self.findings.get(&(rank.min(peer), rank.max(peer))).map_or(&[][..], Vec::as_slice);
        // The rank's own dials come first, and a cause that stops many is told once.
        let mut told: Vec<Finding> = Vec::new();
        let (own, theirs): (Vec<_>, Vec<_>) =
            findings.iter().partition(|((dialler, ..), _)| *dialler == rank);
        for &(dial, finding) in own.into_iter().chain(theirs) {
            if !told.contains(&finding) && told.len() < MOST_TOLD {
                told.push(finding);
                causes.push(describe(dial, finding, topology));
            }
        }
        causes
    }
}

fn state<N: Node>(rank: Rank, process: &Process<N>) -> Option<String> {
    if let Some((at, _)) = process.crashed {
        Some(format!("rank {rank} crashed at {}", duration(Duration::from_micros(at))))
    } else if process.node.is_none() {
        Some(format!("rank {rank} has not started"))
    } else if process.pauses > 0 {
        Some(format!("rank {rank} is paused"))
    } else {
        (process.incarnation > 0).then(|| format!("rank {rank} crashed and was restarted"))
    }
}

fn describe((rank, from, to): Dial, finding: Finding, topology: &Topology) -> String {
    let source = if from.is_unspecified() { String::new() } else { format!(" from {from}") };
    let dial = format!("rank {rank}'s dial{source} to {to}");
    let host = |host| &topology.machine(host).host.name;
    match finding {
        Finding::Stopped(obstacle) => {
            format!("{dial} got nowhere: {}", obstacle.describe(topology))
        }
        Finding::NoWayBack(obstacle) => format!(
            "{dial} arrived, but the answer cannot get back: {}",
            obstacle.describe(topology)
        ),
        Finding::Stalled(side, obstacle) => {
            let (from, to) = if side == Side::Dialler { (from, to) } else { (to, from) };
            format!("data from {from} to {to} is held up: {}", obstacle.describe(topology))
        }
        Finding::WrongHost { holder, stayed_home, reached } => {
            let went = if stayed_home { "never left its host" } else { "went to the wrong host" };
            let reached = match reached {
                Some(reached) if reached == rank => format!("so rank {rank} reached itself"),
                Some(reached) => format!("so it reached rank {reached}"),
                None => "and nothing there listens on that port".to_owned(),
            };
            format!("{dial} {went}: {} holds that address too, {reached}", topology.name(holder))
        }
        Finding::Translated(source) => format!("{dial} passes a NAT, and arrives from {source}"),
        Finding::NoListener(at, port) => {
            format!("{dial} was refused: nothing listened on port {port} of {}", host(at))
        }
        Finding::QueueFull(owner, backlog) => {
            format!("{dial} was dropped: rank {owner}'s accept queue was full (backlog {backlog})")
        }
        Finding::PoweredOff(owner) => format!("{dial} meets silence: rank {owner} lost power"),
        Finding::NoDescriptor(owner) => {
            format!("{dial} found rank {owner} out of descriptors (open_files)")
        }
        Finding::NoPort(at) => format!("{dial} found {} out of ports (ephemeral_ports)", host(at)),
        Finding::Invalid(why) => format!("{dial} is invalid: {why}"),
        Finding::Dropped(obstacle) => {
            format!("rank {rank}'s datagrams to {to} get nowhere: {}", obstacle.describe(topology))
        }
        Finding::NoReceive => format!("a send between {from} and {to} found no receive posted"),
        Finding::NoQueuePair => {
            format!("sends between {from} and {to} go to a queue pair that has failed or is gone")
        }
        Finding::Lost => format!("the packets of {dial} are being lost"),
        Finding::Reset => format!("a fault reset the connection between {from} and {to}"),
    }
}
