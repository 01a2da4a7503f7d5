//! A number for a state, which is the same for states that have the same futures.
//!
//! It leaves out the clock, the dice, the notes, and the slots that things happen to occupy.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use wireup_protocol::{Node, Rank};

use super::Stepped;
use super::names::Roster;
use crate::clock::Micros;
use crate::sockets::End;
use crate::trace::Digest;
use crate::world::connection::{Connection, Endpoint, Flow, Stage};
use crate::world::{Event, Wake};

impl<N: Node + Hash> Stepped<'_, '_, N> {
    pub(crate) fn fingerprint(&self) -> u64 {
        let (state, rosters) = (&mut Digest::default(), &self.rosters());
        (self.agenda().left, &self.verdict, self.budget == 0).hash(state);
        // A limit that the scenario sets is meant to be near, and then it matters how much is left.
        self.scenario.spec.time_limit.map(|_| self.clock.now()).hash(state);
        self.hash_faults(state);
        for (rank, process) in (0..).map(Rank).zip(&self.processes) {
            process.hash(state);
            let matters = |wake: &&Wake<_>| !self.is_idle(wake);
            process
                .deferred
                .iter()
                .filter(matters)
                .for_each(|wake| self.hash_wake(wake, rosters, state));
            self.listeners.hash_those_of(rank, process.host, |end| rosters[0].place(end), state);
        }
        rosters[0].diallers().for_each(|end| self.hash_connection(end, state));
        rosters[1].diallers().for_each(|end| self.queue_pairs.of(end).hash(state));
        // A sum, since the order of the agenda means nothing.
        let events = self.agenda().pending.iter().map(|(due, event)| {
            let mut own = Digest::default();
            due.saturating_sub(self.clock.now()).hash(&mut own);
            self.hash_event(event, rosters, &mut own);
            own.finish()
        });
        state.write_u64(events.fold(0, u64::wrapping_add));
        state.finish()
    }

    fn hash_faults(&self, state: &mut Digest) {
        // Whether one that is on call lasts shows in the agenda.
        for index in (0..self.faults.len()).filter(|&index| !self.is_on_call(index)) {
            self.fault_states[index].hash(state);
        }
        for &(index, seen) in &self.anchored {
            if let Some(anchor) = self.faults[index].after.filter(|anchor| seen < anchor.nth) {
                let time_left =
                    (anchor.by != Micros::MAX).then(|| anchor.by.checked_sub(self.clock.now()));
                (index, seen, time_left).hash(state);
            }
        }
    }

    fn hash_connection(&self, dialler: End, state: &mut Digest) {
        let Connection {
            from,
            to,
            seen_from,
            origin,
            syn: _,
            dialled_at,
            syns_sent,
            unanswered_arps,
            bound,
            listener,
            ends,
        } = self.connections.of(dialler);
        (from.ip(), to, seen_from, origin, bound).hash(state);
        if ends.iter().any(|end| end.stage == Stage::Handshaking) {
            let is_closed =
                ends[1].stage == Stage::Handshaking && self.listeners[*listener].is_closed();
            (self.clock.now() - dialled_at, syns_sent, unanswered_arps, is_closed).hash(state);
        }
        for end in [dialler, dialler.other()] {
            let Endpoint {
                stage,
                host: _,
                owner,
                stream,
                in_accept_queue,
                told,
                error,
                was_established,
                unread,
                fin_arrived,
                shut_down,
                poll_pending,
                wants_writable,
                link,
                flow,
            } = &self.connections[end];
            let Flow { queue, busy, retransmissions, backlog: _, way: _, epoch: _, dice: _ } = flow;
            (stage, owner, stream, in_accept_queue, busy, retransmissions).hash(state);
            if stream.is_some() || *in_accept_queue {
                (
                    told,
                    error,
                    was_established,
                    unread,
                    fin_arrived,
                    shut_down,
                    poll_pending,
                    wants_writable,
                    link,
                )
                    .hash(state);
            }
            self.segments
                .iter(*queue)
                .for_each(|(_, segment)| (segment.kind, &segment.body).hash(state));
            self.sockets.hash_end(end, state);
        }
    }

    fn hash_event(&self, event: &Event<N::Timer>, rosters: &[Roster; 2], state: &mut Digest) {
        discriminant(event).hash(state);
        match event {
            Event::Start(rank) => rank.hash(state),
            Event::Wake { rank, wake, .. } => {
                rank.hash(state);
                self.hash_wake(wake, rosters, state);
            }
            Event::SendSyn(end) | Event::Arrive(end) | Event::Retransmit(end) => {
                (rosters[0].place(*end), end.side).hash(state)
            }
            Event::SynArrives(end, host) => (rosters[0].place(*end), host).hash(state),
            Event::DialFails(end, error) => (rosters[0].place(*end), error).hash(state),
            Event::PacketArrives(end, _) | Event::RetryPacket(end, _) => {
                (rosters[1].place(*end), end.side).hash(state)
            }
            Event::DatagramArrives(host, datagram) => (host, datagram).hash(state),
            Event::FaultStarts(index) | Event::FaultEnds(index) => index.hash(state),
        }
    }

    fn hash_wake(&self, wake: &Wake<N::Timer>, rosters: &[Roster; 2], state: &mut Digest) {
        discriminant(wake).hash(state);
        match wake {
            Wake::Poll(end) => (rosters[0].place(*end), end.side).hash(state),
            Wake::Accept(listener) => self.listeners[*listener].id.hash(state),
            Wake::QueuePair(end, channel) => {
                (rosters[1].place(*end), end.side, channel).hash(state)
            }
            Wake::Datagram(socket, datagram) => (socket, datagram).hash(state),
            Wake::Timer(timer, _) => timer.hash(state),
            Wake::Turn(turn) => turn.hash(state),
            Wake::Fenced => {}
        }
    }
}
