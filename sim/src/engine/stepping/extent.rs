//! Which ranks a step concerns, so that a search can tell which steps have nothing to do with each other.

use wireup_protocol::{Node, Rank};

use super::Step;
use super::view::View;
use crate::engine::alarms::Alarm;
use crate::engine::rank_of;
use crate::kernel::{End, Event, Parties, ProcessId, Source};
use crate::model::Model;
use crate::model::fabric::Limits;
use crate::model::faults::{Effect, Fault, Milestone};

/// A node that keeps its peers apart need do so only up to this many connections.
const MOST_CONNECTIONS: usize = 32;

/// What a step may read or change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Extent {
    /// All between two ranks, the lower first.
    Pair(Rank, Rank),
    /// Every pair of one rank.
    Rank(Rank),
    Job,
}

impl Extent {
    pub(crate) fn pair(a: Rank, b: Rank) -> Self {
        if a == b { Self::Rank(a) } else { Self::Pair(a.min(b), a.max(b)) }
    }

    pub(crate) fn is_a_pair_of(self, rank: Rank) -> bool {
        matches!(self, Self::Pair(a, b) if a == rank || b == rank)
    }
}

/// Whether one pair's steps can touch another pair only in ways that an [`Extent`] shows.
pub(super) fn can_be_told<N: Node>(config: &N::Config, model: &Model) -> bool {
    let is_tame = |fault: &Fault| match (&fault.effect, fault.after) {
        (Effect::Reset(ranks), Some(after)) => after.event == Milestone::Step && ranks.len() == 2,
        (Effect::Crash { .. }, Some(after)) => after.event == Milestone::Step,
        (Effect::Network(_), None) => fault.at == 0 && fault.until.is_none(),
        (effect, _) => matches!(effect, Effect::LateStart { .. }),
    };
    numbers_dials_by_peer::<N>(config, model)
        && model.workload.keeps_pairs_apart()
        && model.faults.iter().all(is_tame)
        && model.topology.machines.iter().all(|machine| machine.limits == Limits::default())
        && N::invariants().iter().all(|invariant| invariant.is_only_at_end())
}

/// Otherwise, dialling two peers would lead to two states by its two orders.
pub(in crate::engine) fn numbers_dials_by_peer<N: Node>(config: &N::Config, model: &Model) -> bool {
    model.size() > 2 && N::keeps_peers_apart(config)
}

pub(super) fn of_step<N: Node>(view: View<N>, step: Step) -> Extent {
    match step {
        Step::Wait => Extent::Job,
        Step::Fault(index) => match view.site().model.faults[index].effect {
            Effect::Crash { rank, .. } => Extent::Rank(rank),
            Effect::Reset(ref ranks) if ranks.len() == 2 => Extent::pair(ranks[0], ranks[1]),
            _ => Extent::Job,
        },
        Step::Happen(place)
        | Step::Overtake(place)
        | Step::Early(place)
        | Step::Split(place, _)
        | Step::Join(place)
        | Step::Unread(place)
        | Step::Lose(place)
        | Step::Duplicate(place) => of_event(view, view.event(place)),
    }
}

fn of_event<N: Node>(view: View<N>, event: &Event) -> Extent {
    let kernel = view.kernel();
    match *event {
        Event::SendSyn(end)
        | Event::SynArrives(end, _)
        | Event::DialFails(end, _)
        | Event::Arrive(end)
        | Event::Retransmit(end)
        | Event::Ready(Source::Stream(end)) => {
            of_connection(kernel.tcp.parties(end), end, |end| kernel.tcp.process(end))
        }
        Event::PacketArrives(end, _)
        | Event::RetryPacket(end, _)
        | Event::Ready(Source::QueuePair(end, _)) => {
            of_connection(kernel.rdma.parties(end), end, |end| kernel.rdma.process(end))
        }
        Event::Ready(_) | Event::DatagramArrives(..) => Extent::Job,
        Event::Timer(_) | Event::Alarm(_) => match *view.alarm(event).expect("it is live") {
            Alarm::Timer(rank, ref timer) => {
                let host = view.0.ranks.processes()[rank.index()].host();
                let peer = host.and_then(|host| host.node().peer_of(timer));
                peer.map_or(Extent::Rank(rank), |peer| Extent::pair(rank, peer))
            }
            Alarm::Start(rank) if view.0.ranks.exchange().fences.is_behind() => Extent::Rank(rank),
            Alarm::Fenced(rank) if view.0.ranks.exchange().fences.is_behind() => Extent::Rank(rank),
            _ => Extent::Job,
        },
    }
}

/// A dial may reach another rank than it was meant for.
fn of_connection(parties: Parties, end: End, process: impl Fn(End) -> Option<ProcessId>) -> Extent {
    let Some((dialler, peer)) = parties else { return Extent::Job };
    let acceptor = End::acceptor_of(end);
    if process(acceptor).is_some_and(|reached| reached != peer) {
        return Extent::Job;
    }
    Extent::pair(rank_of(dialler), rank_of(peer))
}

/// Whether a rank could hold as many connections with every peer as the busiest pair has now, with
/// no queue overflowing. A search that takes one pair at a time never sees them add up.
pub(super) fn has_room<N: Node>(view: View<N>) -> bool {
    let kernel = view.kernel();
    let busiest: usize = kernel.rosters().iter().map(|roster| roster.most_of_one_pair()).sum();
    let room = MOST_CONNECTIONS.min(kernel.tcp.least_backlog().saturating_add(1));
    busiest * (view.site().model.size() as usize - 1) <= room
}
