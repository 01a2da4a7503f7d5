//! Listeners and their accept queues.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::ops::Index;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wireup_protocol::{Input, ListenerId, NetError, Node, Port, Rank, StreamId};

use super::connection::{Stage, Told};
use super::notes::Finding;
use super::{Wake, World};
use crate::clock::{Micros, SECOND};
use crate::dice::Dice;
use crate::fabric::HostId;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Sockets};

/// A process notices a waiting connection within this time, and then takes one each microsecond.
const LONGEST_WAKE: Micros = 2;
/// The kernel forgets a half-open connection after five SYN-ACKs.
const HALF_OPEN_LIFETIME: Micros = 63 * SECOND;
/// A listener that leaves the choice to the system gets a port from here on.
const FIRST_CHOSEN_PORT: u16 = 40_000;

/// Each kind has ports of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Streams,
    QueuePairs,
}

#[derive(Clone)]
pub(super) struct Listener {
    pub(super) owner: Rank,
    pub(super) id: ListenerId,
    pub(super) kind: Kind,
    pub(super) host: HostId,
    pub(super) port: u16,
    backlog: u32,
    queue: VecDeque<End>,
    state: State,
    dice: Dice,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    Idle,
    Accepting,
    /// Its owner is out of descriptors.
    Starved,
    /// Its owner lost power, so nothing even refuses.
    Dark,
    Closed,
}

impl Listener {
    pub(super) fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub(super) fn has_one_to_accept(&self) -> bool {
        self.state == State::Accepting && !self.queue.is_empty()
    }

    /// Why it drops a SYN, if it does.
    pub(super) fn why_deaf(&self) -> Option<Finding> {
        if self.state == State::Dark {
            Some(Finding::PoweredOff(self.owner))
        } else {
            // Linux lets the queue grow to one more than the backlog.
            (self.queue.len() > self.backlog as usize)
                .then_some(Finding::QueueFull(self.owner, self.backlog))
        }
    }
}

#[derive(Clone)]
pub(super) struct Listeners {
    /// Every listener that the run has had.
    all: Vec<Listener>,
    by_port: FxHashMap<(HostId, Kind, u16), usize>,
    by_owner: Vec<SmallVec<[usize; 2]>>,
    ports_chosen: FxHashMap<HostId, u16>,
    starved: bool,
}

impl Index<usize> for Listeners {
    type Output = Listener;

    fn index(&self, index: usize) -> &Listener {
        &self.all[index]
    }
}

impl Listeners {
    pub(super) fn with_room(ranks: usize) -> Self {
        Self {
            all: Vec::with_capacity(ranks),
            by_port: FxHashMap::with_capacity_and_hasher(ranks, Default::default()),
            by_owner: vec![SmallVec::new(); ranks],
            ports_chosen: FxHashMap::default(),
            starved: false,
        }
    }

    pub(super) fn find(&self, host: HostId, kind: Kind, port: u16) -> Option<(usize, &Listener)> {
        self.by_port.get(&(host, kind, port)).map(|&index| (index, &self.all[index]))
    }

    pub(super) fn first_of(&self, rank: Rank) -> Option<&Listener> {
        self.of(rank)
            .into_iter()
            .map(|index| &self.all[index])
            .find(|listener| listener.state != State::Dark)
    }

    /// `place` numbers the connections that wait.
    pub(super) fn hash_those_of(
        &self,
        rank: Rank,
        host: HostId,
        place: impl Fn(End) -> Option<usize>,
        state: &mut impl Hasher,
    ) {
        self.ports_chosen.get(&host).hash(state);
        for listener in self.by_owner[rank.index()].iter().map(|&index| &self.all[index]) {
            (listener.id, listener.kind, listener.port, listener.backlog, listener.state)
                .hash(state);
            listener.queue.iter().for_each(|&end| place(end).hash(state));
        }
    }

    pub(super) fn forget_dark(&mut self, rank: Rank) {
        self.of(rank).into_iter().for_each(|index| self.close(index));
    }

    fn of(&self, rank: Rank) -> SmallVec<[usize; 2]> {
        self.by_owner[rank.index()].clone()
    }

    fn close(&mut self, index: usize) {
        let listener = &mut self.all[index];
        listener.state = State::Closed;
        self.by_port.remove(&(listener.host, listener.kind, listener.port));
        self.by_owner[listener.owner.index()].retain(|open| *open != index);
    }

    fn free_port(&mut self, host: HostId, kind: Kind, port: Port) -> Option<u16> {
        let range = match port {
            Port::Exactly(port) => port..=port,
            Port::FirstFreeFrom(first) => first..=u16::MAX,
            // Not the port of an earlier listener, so that a restart shows.
            _ => {
                let chosen = self.ports_chosen.entry(host).or_default();
                *chosen = *chosen % 20_000 + 1;
                FIRST_CHOSEN_PORT + *chosen - 1..=u16::MAX
            }
        };
        range.into_iter().find(|&port| !self.by_port.contains_key(&(host, kind, port)))
    }
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn listen(
        &mut self,
        rank: Rank,
        id: ListenerId,
        kind: Kind,
        port: Port,
        backlog: u32,
    ) {
        let host = self.processes[rank.index()].host;
        let port = match self.listeners.free_port(host, kind, port) {
            None => Err(NetError::AddressInUse),
            Some(_) if !self.open_file(rank) => Err(NetError::TooManyOpenFiles),
            Some(port) => Ok(port),
        };
        self.inputs.push_back(Input::Bound { listener: id, port });
        let Ok(port) = port else { return };
        let backlog =
            backlog.min(self.fabric.topology.machine(host).limits.somaxconn.unwrap_or(u32::MAX));
        let dice = self.keys.flows.split(rank.0.into()).split(id.0.into());
        let listeners = &mut self.listeners;
        listeners.by_port.insert((host, kind, port), listeners.all.len());
        listeners.by_owner[rank.index()].push(listeners.all.len());
        listeners.all.push(Listener {
            owner: rank,
            id,
            kind,
            host,
            port,
            backlog,
            queue: VecDeque::new(),
            state: State::Idle,
            dice,
        });
        self.release_waiting_faults(rank);
    }

    /// Whether a live listener's queue is empty, and could hold every dial to its port at once.
    pub(super) fn has_room_for_all(&self, host: HostId, port: u16) -> bool {
        let rivals = || {
            self.connections
                .all()
                .filter(|(_, other)| {
                    other.to.port() == port
                        && [Stage::Absent, Stage::Handshaking].contains(&other.ends[1].stage)
                })
                .count()
        };
        self.listeners.find(host, Kind::Streams, port).is_some_and(|(_, listener)| {
            listener.state == State::Idle && rivals() <= listener.backlog as usize + 1
        })
    }

    pub(super) fn close_listener(&mut self, rank: Rank, id: ListenerId) {
        if let Some(agenda) = &mut self.agenda {
            agenda.closed_a_listener = true;
        }
        self.inputs
            .retain(|input| !matches!(input, Input::Bound { listener, .. } if *listener == id));
        if let Some(index) =
            self.listeners.of(rank).into_iter().find(|&index| self.listeners.all[index].id == id)
        {
            self.shut_listener(index, false);
            self.close_file(rank);
        }
    }

    pub(super) fn kill_listeners(&mut self, rank: Rank, silently: bool) {
        self.listeners.of(rank).into_iter().for_each(|index| self.shut_listener(index, silently));
    }

    /// Why the last ACK of a handshake is dropped, if it is. The dialler believes it is connected.
    pub(super) fn why_not_queued(&mut self, end: End) -> Option<Finding> {
        let connection = self.connections.of(end);
        let listener = &self.listeners.all[connection.listener];
        let finding = listener.why_deaf();
        let expired =
            finding.is_some() && self.clock.now() > connection.dialled_at + HALF_OPEN_LIFETIME;
        if listener.state == State::Closed || expired {
            self.sockets.abort(end);
            let endpoint = &mut self.connections[end];
            endpoint.stage = Stage::Dead;
            // The note that explains the coming reset must outlive this arrival.
            self.connections[end.other()].flow.retransmissions = 0;
            return None;
        }
        finding
    }

    pub(super) fn enqueue(&mut self, end: End) {
        self.connections[end].in_accept_queue = true;
        let index = self.connections.of(end).listener;
        let listener = &mut self.listeners.all[index];
        listener.queue.push_back(end);
        if listener.state == State::Idle {
            listener.state = State::Accepting;
            let (owner, after) = (listener.owner, listener.dice.up_to(LONGEST_WAKE));
            self.wake(owner, after, Wake::Accept(index));
        }
    }

    pub(super) fn accept(&mut self, rank: Rank, index: usize) {
        let Listener { id, state, ref queue, .. } = self.listeners.all[index];
        let Some(&end) = queue.front().filter(|_| state == State::Accepting) else { return };
        if !self.open_file(rank) {
            (self.listeners.all[index].state, self.listeners.starved) = (State::Starved, true);
            self.note(end, Finding::NoDescriptor(rank));
            return self.feed(
                rank,
                Input::AcceptFailed { listener: id, error: NetError::TooManyOpenFiles },
            );
        }
        let listener = &mut self.listeners.all[index];
        listener.queue.pop_front();
        if listener.queue.is_empty() {
            listener.state = State::Idle;
        } else {
            self.wake(rank, 1, Wake::Accept(index));
        }
        let stream = StreamId(self.accepted_handle(rank, end, Kind::Streams));
        let endpoint = &mut self.connections[end];
        (endpoint.stream, endpoint.in_accept_queue, endpoint.told) =
            (Some(stream), false, Told::Open);
        let connection = self.connections.of(end);
        let (local, remote) =
            (connection.to, SocketAddr::new(connection.seen_from, connection.from.port()));
        self.milestone(rank, Milestone::Accept);
        self.trace.dialled_by(self.clock.now(), || self.connections[end.other()].owner);
        self.feed(rank, Input::Accepted { listener: id, stream, local, remote });
        if self.connections.exists(end) {
            self.notify(end);
        }
    }

    pub(super) fn retry_starved_accepts(&mut self, rank: Rank) {
        if !self.listeners.starved {
            return;
        }
        for index in self.listeners.of(rank) {
            if self.listeners.all[index].state == State::Starved {
                self.listeners.all[index].state = State::Accepting;
                self.wake(rank, 1, Wake::Accept(index));
            }
        }
    }

    /// The connections that were waiting are reset, unless the power went.
    fn shut_listener(&mut self, index: usize, silently: bool) {
        for end in std::mem::take(&mut self.listeners.all[index].queue) {
            self.connections[end].in_accept_queue = false;
            if silently {
                self.fail_end(end, NetError::Reset);
            } else {
                self.send_reset(end);
                self.reap(end);
            }
        }
        if silently {
            self.listeners.all[index].state = State::Dark;
        } else {
            self.listeners.close(index);
        }
    }
}
