//! What a search must see of TCP to list its steps, name them and tell states apart.

use std::hash::{Hash, Hasher};

use super::Tcp;
use super::connection::Connection;
use super::end::State;
use crate::kernel::pipe::{FastPipe, Kind, Pipe};
use crate::kernel::{Context, End, Parties, ProcessId, Roster};
use crate::model::fabric::{HostId, PathMetrics};

impl<P: Pipe> Tcp<P> {
    pub(in crate::kernel) fn roster(&self) -> Roster {
        self.connections.roster(Connection::parties)
    }

    pub(crate) fn parties(&self, end: End) -> Parties {
        self.connections.of(end).parties()
    }

    pub(crate) fn least_backlog(&self) -> usize {
        self.listeners.least_backlog()
    }

    /// Whose end it is, or will be once it is accepted.
    pub(crate) fn process(&self, end: End) -> Option<ProcessId> {
        self.connections[end].process
    }

    /// What an end has sent that has yet to arrive.
    pub(crate) fn on_its_way(&self, from: End) -> impl Iterator<Item = Kind> {
        self.segments.iter(self.connections[from].out.queue).map(|(_, segment)| segment.kind)
    }

    pub(crate) fn is_dialling(&self, end: End) -> bool {
        self.connections[end].state == State::SynSent
    }

    pub(crate) fn is_woken(&self, end: End) -> bool {
        self.connections[end].is_woken
    }

    /// How many bytes its process could read now, in pieces of any size.
    pub(crate) fn readable(&self, end: End) -> usize {
        let own = &self.connections[end];
        if own.interest.read && own.state.is_open() { own.unread as usize } else { 0 }
    }

    pub(in crate::kernel) fn has_news(&self, end: End) -> bool {
        !self.connections[end].news().is_empty()
    }

    pub(crate) fn has_one_to_accept(&self, listener: u32) -> bool {
        self.listeners.next_to_accept(listener).is_some()
    }

    /// The listener that has answered a connection's SYN.
    pub(crate) fn listener_of(&self, end: End) -> u32 {
        self.connections.of(end).listener
    }

    /// Whether the listener that a dial is for has an empty queue, which could hold every dial to
    /// its port at once.
    pub(crate) fn finds_room(&self, end: End, host: HostId) -> bool {
        let port = self.connections.of(end).to.port;
        let is_rival = |other: &Connection| {
            other.to.port == port
                && matches!(other.ends[1].state, State::Absent | State::SynReceived)
        };
        let rivals = self.connections.all().filter(|(_, other)| is_rival(other)).count();
        let listener = self.listeners.on_port(host, self.connections.of(end).to.into(), 0);
        listener.is_some_and(|index| self.listeners.is_idle_with_room_for(index, rivals))
    }

    /// Whether an end's process is woken by the next segment, or by the accept that it leads to.
    pub(crate) fn is_taken_at_once(&self, end: End) -> bool {
        let own = &self.connections[end];
        own.descriptor().is_some() || (own.state.is_handshaking() && self.finds_room(end, own.host))
    }

    /// Whether the next segment for an end concerns only its kernel.
    pub(crate) fn goes_unnoticed(&self, to: End) -> bool {
        let own = &self.connections[to];
        match self.on_its_way(to.other()).next() {
            Some(Kind::Ack) => !own.state.is_handshaking(),
            Some(Kind::SynAck) => true,
            _ => !own.is_held() || own.state.is_dead(),
        }
    }

    pub(in crate::kernel) fn last_metrics(&self, cx: &Context, end: End) -> Option<PathMetrics> {
        let out = &self.connections[end].out;
        out.metrics.filter(|_| out.epoch == cx.fabric.epoch()).map(|metrics| cx.fabric[metrics])
    }
}

impl Tcp<FastPipe> {
    pub(in crate::kernel) fn hash_all(
        &self,
        cx: &Context,
        roster: &Roster,
        state: &mut impl Hasher,
    ) {
        // The descriptors and ports follow from the connections.
        let Self {
            pipe,
            connections,
            segments,
            listeners,
            last_bytes,
            descriptors: _,
            ports: _,
            sent: _,
        } = self;
        listeners.hash_all(Some(roster), state);
        for dialler in roster.diallers() {
            let Connection {
                from,
                to,
                seen_from,
                peer,
                is_bound,
                syn: _,
                dialled_at,
                syns_sent,
                unanswered_arps,
                listener,
                ends,
            } = connections.of(dialler);
            (from.ip, to, seen_from, peer, is_bound, ends).hash(state);
            if ends.iter().any(|end| end.state.is_handshaking()) {
                let is_closed =
                    ends[1].state == State::SynReceived && listeners.is_closed(*listener);
                (cx.timeline.now() - dialled_at, syns_sent, unanswered_arps, is_closed).hash(state);
            }
            for end in [dialler, dialler.other()] {
                for (_, segment) in segments.iter(connections[end].out.queue) {
                    (segment.kind, &segment.body).hash(state);
                }
                last_bytes.get(&end).hash(state);
                pipe.hash_end(end, state);
            }
        }
    }
}
