//! Starting and ending the scenario's faults.

use bytes::Bytes;
use wireup_protocol::job::Report;
use wireup_protocol::{NetError, Node, Rank};

use super::connection::{Origin, Stage, Told};
use super::listen::Kind;
use super::notes::Finding;
use super::{Event, World};
use crate::clock::Micros;
use crate::dice::Dice;
use crate::scenario::faults::Effect;
use crate::scenario::spec::{Milestone, StrangerSends};
use crate::scenario::units::Span;
use crate::sockets::{End, Read, Sockets};
use crate::trace::Change;

const JUNK_LEN: usize = 64;

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    /// Faults come first, so that one at time 0 is in force before any rank starts.
    pub(super) fn schedule_faults_and_starts(&mut self) {
        // Step by step, ranks start in every order anyway.
        let skew = self.scenario.spec.workload.start_skew.filter(|_| self.agenda.is_none());
        let skew = skew.map_or(0, Span::micros);
        let start = |rank: u32| self.keys.ranks.split(rank.into()).up_to(skew);
        let mut starts: Vec<Micros> = (0..self.scenario.size()).map(start).collect();
        for (index, fault) in self.faults.iter().enumerate() {
            match fault.effect {
                Effect::LateStart { rank, by } => starts[rank.index()] += fault.at + by,
                _ if fault.after.is_some() => self.anchored.push((index, 0)),
                _ => self.arm_fault(index),
            }
        }
        for (rank, after) in (0..).map(Rank).zip(starts) {
            self.schedule(after, Event::Start(rank));
        }
    }

    /// Counts an event towards the faults that wait for it.
    pub(super) fn milestone(&mut self, rank: Rank, event: Milestone) {
        for at in 0..self.anchored.len() {
            let (index, seen) = &mut self.anchored[at];
            let Some(anchor) = self.faults[*index].after else { continue };
            if anchor.event == event
                && anchor.rank.is_none_or(|own| own == rank)
                && self.clock.now() <= anchor.by
            {
                *seen = seen.saturating_add(1);
                if *seen == anchor.nth {
                    let index = *index;
                    self.arm_fault(index);
                }
            }
        }
    }

    fn arm_fault(&mut self, index: usize) {
        let fault = &self.faults[index];
        self.schedule(fault.at, Event::FaultStarts(index));
        if let Some(until) = fault.until {
            self.schedule(until, Event::FaultEnds(index));
        }
    }

    /// The rank that must get further before the fault can act on it.
    pub(super) fn rank_awaited_by(&self, fault: usize) -> Option<Rank> {
        match self.faults[fault].effect {
            Effect::Pause(rank) | Effect::Crash { rank, .. }
                if !self.processes[rank.index()].entered =>
            {
                Some(rank)
            }
            Effect::Stranger { rank, .. }
                if self.listeners.first_of(rank).is_none()
                    && self.processes[rank.index()].datagram_sockets.is_empty() =>
            {
                Some(rank)
            }
            _ => None,
        }
    }

    pub(super) fn start_fault(&mut self, index: usize) {
        let fault = &self.faults[index];
        if self.fault_states[index] == FaultState::Over {
            return;
        } else if let Some(rank) = self.rank_awaited_by(index) {
            return self.processes[rank.index()].waiting_faults.push(index);
        }
        self.fault_states[index] = FaultState::Active;
        self.trace.record(
            self.clock.now(),
            None,
            "fault",
            &Change { index, kind: fault.name, starts: true },
            true,
        );
        match fault.effect {
            Effect::Network(ref condition) => self.fabric.impose(index, condition),
            Effect::Reset(ref ranks) => self.reset(ranks),
            Effect::Pause(rank) => self.processes[rank.index()].pauses += 1,
            Effect::Crash { rank, restart_after, silent } => {
                self.crash(rank, restart_after, silent)
            }
            Effect::Stranger { rank, count, .. } => {
                (0..count).for_each(|nth| self.send_stranger(index, rank, nth))
            }
            Effect::LateStart { .. } => {}
        }
    }

    pub(super) fn end_fault(&mut self, index: usize) {
        let fault = &self.faults[index];
        if std::mem::replace(&mut self.fault_states[index], FaultState::Over) != FaultState::Active
        {
            return;
        }
        self.trace.record(
            self.clock.now(),
            None,
            "fault",
            &Change { index, kind: fault.name, starts: false },
            true,
        );
        match fault.effect {
            Effect::Network(_) => self.fabric.lift(index),
            Effect::Pause(rank) => {
                let process = &mut self.processes[rank.index()];
                process.pauses -= 1;
                std::mem::take(&mut process.deferred)
                    .into_iter()
                    .for_each(|wake| self.wake(rank, 0, wake));
            }
            _ => {
                let leaving = self.connections.all().filter(|(_, c)| {
                    c.origin == Origin::Stranger { fault: index } && c.ends[0].is_held()
                });
                leaving
                    .map(|(end, _)| end)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|end| self.let_go(end, false));
                let leaving = self.queue_pairs.all().filter(|(_, pair)| {
                    pair.origin == Origin::Stranger { fault: index } && pair.ends[0].is_held()
                });
                leaving
                    .map(|(end, _)| end)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|end| self.destroy(end, Some(Bytes::new())));
            }
        }
    }

    /// A stranger says its piece once connected, reads whatever comes, and leaves when the rank closes.
    pub(super) fn stranger_reacts(&mut self, end: End) {
        let Origin::Stranger { fault } = self.connections.of(end).origin else { return };
        let Effect::Stranger { rank, sends, .. } = self.faults[fault].effect else { return };
        let endpoint = &mut self.connections[end];
        if endpoint.error.is_some() || endpoint.fin_arrived || sends == StrangerSends::Close {
            return self.let_go(end, false);
        }
        while endpoint.unread > 0
            && let Read::Bytes(bytes) = self.sockets.read(end, endpoint.unread)
        {
            endpoint.unread -= bytes.len();
        }
        if std::mem::replace(&mut endpoint.told, Told::Open) != Told::Nothing {
            return;
        }
        let dice = endpoint.flow.dice.split(2);
        let bytes = self.strangers_words(rank, sends, dice);
        if sends == StrangerSends::Partial {
            self.notes.half_a_hello(rank);
        }
        if !bytes.is_empty() {
            self.sockets.write(end, bytes);
        }
    }

    /// It goes to the rank's first listener of either kind, and failing that to its datagram socket.
    fn send_stranger(&mut self, fault: usize, rank: Rank, nth: u32) {
        let Effect::Stranger { sends, .. } = self.faults[fault].effect else { return };
        let words = || {
            self.strangers_words(
                rank,
                sends,
                self.keys.flows.split(rank.0.into()).split(nth.into()),
            )
        };
        match self
            .listeners
            .first_of(rank)
            .map(|listener| (listener.kind, listener.host, listener.port))
        {
            Some((Kind::Streams, host, port)) => self.dial_as_stranger(fault, host, port),
            Some((Kind::QueuePairs, host, port)) => {
                self.cm_connect_as_stranger(fault, host, port, words())
            }
            None => self.send_as_stranger(rank, words()),
        }
    }

    fn strangers_words(&self, target: Rank, sends: StrangerSends, mut dice: Dice) -> Bytes {
        let claimed = Rank((target.0 + 1) % self.scenario.size());
        let hello = || N::foreign_hello(self.config, claimed, &self.boot(target));
        match sends {
            StrangerSends::Nothing | StrangerSends::Close => Bytes::new(),
            StrangerSends::Junk => (0..JUNK_LEN).map(|_| dice.roll() as u8).collect(),
            StrangerSends::OtherJob => hello(),
            StrangerSends::Partial => hello().slice(..hello().len() / 2),
        }
    }

    /// With one rank, all of its connections; with more, those among them.
    fn reset(&mut self, ranks: &[Rank]) {
        let is_listed = |owners: [Option<Rank>; 2]| {
            owners.iter().flatten().filter(|owner| ranks.contains(owner)).count()
                >= ranks.len().min(2)
        };
        let doomed = self.connections.all().filter(|(_, connection)| {
            is_listed(connection.ends.each_ref().map(|end| end.owner))
                && connection.ends.iter().any(|end| end.stage == Stage::Established)
        });
        for end in doomed.map(|(end, _)| end).collect::<Vec<_>>() {
            self.note(end, Finding::Reset);
            self.fail_end(end, NetError::Reset);
            if self.connections.exists(end) {
                self.fail_end(end.other(), NetError::Reset);
            }
        }
        let doomed = self.queue_pairs.all().filter(|(_, pair)| {
            is_listed(pair.ends.each_ref().map(|end| end.owner))
                && pair.ends.iter().any(|end| end.is_usable())
        });
        for end in doomed.map(|(end, _)| end).collect::<Vec<_>>() {
            self.note_qp(end, Some(Finding::Reset));
            self.tear_down(end);
        }
    }

    fn crash(&mut self, rank: Rank, restart_after: Option<Micros>, silently: bool) {
        let process = &mut self.processes[rank.index()];
        if process.node.is_none() {
            return;
        }
        let streams = process.die(self.clock.now(), silently);
        streams.all().for_each(|end| self.let_go(end, silently));
        self.kill_listeners(rank, silently);
        self.unbind_all(rank);
        let owned = self.queue_pairs.all().flat_map(|(end, _)| [end, end.other()]);
        for end in owned
            .filter(|&end| {
                self.queue_pairs[end].owner == Some(rank) && self.queue_pairs[end].is_held()
            })
            .collect::<Vec<_>>()
        {
            self.destroy(end, (!silently).then(Bytes::new));
        }
        self.verdict.report(rank, Report::Crashed { restarts: restart_after.is_some() });
        if let Some(after) = restart_after {
            self.schedule(after, Event::Start(rank));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum FaultState {
    Pending,
    Active,
    Over,
}
