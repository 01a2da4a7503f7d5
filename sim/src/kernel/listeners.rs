//! Listening ports, and the queues behind them. TCP and the connection manager each have their own.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wireup_protocol::{NetError, Port};

use super::{Context, End, Event, Fd, Finding, ProcessId, Roster, Source};
use crate::dice::Dice;
use crate::model::fabric::HostId;
use crate::model::time::Micros;

/// A process notices a waiting connection within this time.
const LONGEST_WAKE: Micros = 2;
/// A listener that leaves the choice to the system gets a port from here on.
const FIRST_CHOSEN_PORT: u16 = 40_000;
const CHOSEN_PORTS: u16 = 20_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    Idle,
    /// Its owner has been woken.
    Accepting,
    /// Its owner is out of descriptors.
    Starved,
    /// Its owner lost power, so nothing even refuses.
    Dark,
    Closed,
}

/// The addresses of its host at which a socket takes what comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    All,
    /// One address, or all of a family if it is that family's unspecified one.
    Only(IpAddr),
}

impl Scope {
    #[inline]
    pub(crate) fn covers(self, ip: IpAddr) -> bool {
        match self {
            Self::All => true,
            Self::Only(own) => own == ip || (own.is_unspecified() && own.is_ipv4() == ip.is_ipv4()),
        }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::Only(a), Self::Only(b)) => self.covers(b) || other.covers(a),
            _ => true,
        }
    }
}

#[derive(Clone)]
struct Listener {
    owner: ProcessId,
    fd: Fd,
    host: HostId,
    scope: Scope,
    port: u16,
    backlog: u32,
    queue: VecDeque<End>,
    state: State,
    /// When its owner is done with the last accept.
    busy_until: Micros,
    dice: Dice,
}

/// A listener is known by its index, which is never reused.
#[derive(Clone, Default)]
pub(super) struct Listeners {
    all: Vec<Listener>,
    by_port: FxHashMap<(HostId, u16), SmallVec<[u32; 2]>>,
    by_owner: Vec<SmallVec<[u32; 2]>>,
    ports_chosen: FxHashMap<HostId, u16>,
    any_starved: bool,
}

impl Listeners {
    pub(super) fn with_room(processes: usize) -> Self {
        Self {
            all: Vec::with_capacity(processes),
            by_port: FxHashMap::with_capacity_and_hasher(processes, Default::default()),
            by_owner: vec![SmallVec::new(); processes],
            ..Self::default()
        }
    }

    pub(super) fn open(
        &mut self,
        cx: &mut Context,
        (owner, fd): (ProcessId, Fd),
        (scope, port): (Scope, Port),
        backlog: u32,
    ) -> Result<u16, NetError> {
        let host = cx.processes.host(owner);
        if matches!(scope, Scope::Only(ip) if !ip.is_unspecified() && cx.fabric.topology.holder_on(host, ip).is_none())
        {
            return Err(NetError::AddressNotAvailable);
        }
        let port = self.free_port(host, scope, port).ok_or(NetError::AddressInUse)?;
        self.open_at(cx, (owner, fd), (scope, port), backlog).map(|_| port)
    }

    /// For a client that hands out ports itself. Returns the listener's index.
    pub(super) fn open_at(
        &mut self,
        cx: &mut Context,
        (owner, fd): (ProcessId, Fd),
        (scope, port): (Scope, u16),
        backlog: u32,
    ) -> Result<u32, NetError> {
        let host = cx.processes.host(owner);
        if !cx.open_file(owner) {
            return Err(NetError::TooManyOpenFiles);
        }
        if self.by_owner.len() <= owner.index() {
            self.by_owner.resize(owner.index() + 1, SmallVec::new());
        }
        let index = self.all.len() as u32;
        self.by_port.entry((host, port)).or_default().push(index);
        self.by_owner[owner.index()].push(index);
        let dice = cx.choices.dice_of(owner, fd);
        let queue = VecDeque::new();
        let state = State::Idle;
        self.all.push(Listener {
            owner,
            fd,
            host,
            scope,
            port,
            backlog,
            queue,
            state,
            busy_until: 0,
            dice,
        });
        Ok(index)
    }

    fn free_port(&mut self, host: HostId, scope: Scope, port: Port) -> Option<u16> {
        let mut range = match port {
            Port::Exactly(port) => port..=port,
            Port::FirstFreeFrom(first) => first..=u16::MAX,
            // Not the port of an earlier listener, so that a restart shows.
            _ => {
                let chosen = self.ports_chosen.entry(host).or_default();
                *chosen = *chosen % CHOSEN_PORTS + 1;
                FIRST_CHOSEN_PORT + *chosen - 1..=u16::MAX
            }
        };
        range.find(|&port| self.scopes(host, port).all(|taken| !taken.overlaps(scope)))
    }

    /// The addresses at which something listens on a port.
    pub(super) fn scopes(&self, host: HostId, port: u16) -> impl Iterator<Item = Scope> {
        self.by_port.get(&(host, port)).into_iter().flatten().map(|&index| self.at(index).scope)
    }

    #[inline]
    fn at(&self, index: u32) -> &Listener {
        &self.all[index as usize]
    }

    #[inline]
    pub(super) fn on_port(&self, host: HostId, to: SocketAddr, source_port: u16) -> Option<u32> {
        let covering = || {
            let on_port = self.by_port.get(&(host, to.port())).into_iter().flatten().copied();
            on_port.filter(|&index| self.at(index).scope.covers(to.ip()))
        };
        let mut all = covering();
        let (first, None) = (all.next(), all.next()) else {
            // The most exact take it, and with `SO_REUSEPORT` they share the dials.
            let is_exact = |index: u32| self.at(index).scope == Scope::Only(to.ip());
            let has_exact = covering().any(is_exact);
            let best: Vec<u32> = covering().filter(|&index| is_exact(index) == has_exact).collect();
            return Some(best[usize::from(source_port) % best.len()]);
        };
        first
    }

    pub(super) fn of(&self, owner: ProcessId) -> SmallVec<[u32; 2]> {
        self.by_owner.get(owner.index()).cloned().unwrap_or_default()
    }

    pub(super) fn find(&self, owner: ProcessId, fd: Fd) -> Option<u32> {
        self.of(owner).into_iter().find(|&index| self.at(index).fd == fd)
    }

    #[inline]
    pub(super) fn owner(&self, index: u32) -> (ProcessId, Fd) {
        (self.at(index).owner, self.at(index).fd)
    }

    #[inline]
    pub(super) fn is_open(&self, index: u32) -> bool {
        !matches!(self.at(index).state, State::Dark | State::Closed)
    }

    pub(super) fn is_closed(&self, index: u32) -> bool {
        self.at(index).state == State::Closed
    }

    /// Why it drops what is sent to it, if it does.
    #[inline]
    pub(super) fn why_deaf(&self, index: u32) -> Option<Finding> {
        let Listener { owner, backlog, ref queue, state, .. } = *self.at(index);
        if state == State::Dark {
            Some(Finding::PoweredOff(owner))
        } else {
            // Linux lets the queue grow to one more than the backlog.
            (queue.len() > backlog as usize).then_some(Finding::QueueFull(owner, backlog))
        }
    }

    /// Whether nothing waits, and so many more would fit.
    pub(super) fn is_idle_with_room_for(&self, index: u32, dials: usize) -> bool {
        self.at(index).state == State::Idle && dials <= self.at(index).backlog as usize + 1
    }

    pub(super) fn least_backlog(&self) -> usize {
        self.all.iter().map(|it| it.backlog as usize).min().unwrap_or(usize::MAX)
    }

    /// Queues a connection, and wakes the owner if it is the first.
    pub(super) fn offer(&mut self, cx: &mut Context, index: u32, end: End) {
        let listener = &mut self.all[index as usize];
        listener.queue.push_back(end);
        if listener.state == State::Idle {
            listener.state = State::Accepting;
            // The last microsecond of an accept is part of the next wake.
            let busy = listener.busy_until.saturating_sub(cx.timeline.now() + 1);
            let after = listener.dice.up_to(LONGEST_WAKE).max(busy);
            cx.timeline.schedule(after, Event::Ready(Source::Listener(index)));
        }
    }

    #[inline]
    pub(super) fn next_to_accept(&self, index: u32) -> Option<End> {
        self.at(index).queue.front().copied().filter(|_| self.at(index).state == State::Accepting)
    }

    /// Drops the first of the queue, and wakes the owner again if there are more.
    pub(super) fn accepted(&mut self, cx: &mut Context, index: u32) {
        let listener = &mut self.all[index as usize];
        listener.queue.pop_front();
        let takes = cx.fabric.topology.network.times.accept;
        listener.busy_until = cx.timeline.now() + takes;
        if listener.queue.is_empty() {
            listener.state = State::Idle;
        } else {
            cx.timeline.schedule(takes, Event::Ready(Source::Listener(index)));
        }
    }

    /// Counts a request whose owner is woken through its queue pair, and not through the listener.
    pub(super) fn hold_request(&mut self, index: u32, end: End) {
        self.all[index as usize].queue.push_back(end);
    }

    pub(super) fn release_request(&mut self, index: u32, end: End) {
        self.all[index as usize].queue.retain(|&held| held != end);
    }

    pub(super) fn starve(&mut self, index: u32) {
        self.all[index as usize].state = State::Starved;
        self.any_starved = true;
    }

    /// A descriptor has come free.
    #[inline]
    pub(super) fn retry_starved(&mut self, cx: &mut Context, owner: ProcessId) {
        if !self.any_starved {
            return;
        }
        for index in self.of(owner) {
            let listener = &mut self.all[index as usize];
            if listener.state == State::Starved {
                listener.state = State::Accepting;
                cx.timeline.schedule(1, Event::Ready(Source::Listener(index)));
            }
        }
    }

    /// Returns the connections that were waiting. Without power the port stays taken, and silent.
    pub(super) fn close(&mut self, index: u32, loses_power: bool) -> VecDeque<End> {
        let listener = &mut self.all[index as usize];
        listener.state = if loses_power { State::Dark } else { State::Closed };
        if !loses_power {
            let place = (listener.host, listener.port);
            let on_port = self.by_port.entry(place).or_default();
            on_port.retain(|open| *open != index);
            if on_port.is_empty() {
                self.by_port.remove(&place);
            }
            self.by_owner[listener.owner.index()].retain(|open| *open != index);
        }
        std::mem::take(&mut listener.queue)
    }

    pub(super) fn forget(&mut self, owner: ProcessId) {
        self.of(owner).into_iter().for_each(|index| drop(self.close(index, false)));
    }

    /// `roster` gives the order of the queues, where that can be told.
    pub(super) fn hash_all(&self, roster: Option<&Roster>, state: &mut impl Hasher) {
        for index in self.by_owner.iter().flatten() {
            let Listener {
                owner,
                fd,
                host: _,
                scope,
                port,
                backlog,
                queue,
                state: own,
                busy_until: _,
                dice: _,
            } = self.at(*index);
            (owner, fd, scope, port, backlog, own, queue.len()).hash(state);
            if let Some(roster) = roster {
                queue.iter().for_each(|&end| roster.place(end).hash(state));
            }
        }
        let mut hosts: SmallVec<[HostId; 8]> = self.all.iter().map(|it| it.host).collect();
        hosts.sort_unstable();
        hosts.dedup();
        hosts.iter().for_each(|host| (host, self.ports_chosen.get(host)).hash(state));
    }
}
