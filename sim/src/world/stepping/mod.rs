//! A world that goes one chosen step at a time, for `check` and for replaying what it finds.
//!
//! The network and the processes take no time, so whatever is under way can happen in any order.
//! Time passes only when nothing else can happen, and then jumps to the next timer.

mod fingerprint;
mod names;
mod replay;
mod settle;
mod steps;

use wireup_protocol::Node;
use wireup_protocol::job::RunResult;

pub(crate) use self::names::fault_name;
pub(crate) use self::steps::{Step, Steps};
use super::dial::Ports;
use super::{Event, Run, Wake, World};
use crate::clock::{Clock, Micros};
use crate::sockets::FastSockets;
use crate::trace::Trace;

/// A wait this short, other than a node's timer, is as good as none.
const NO_TIME: Micros = 1000;

/// How often each kind of mishap may still happen.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Allowance {
    /// Faults that wait for their step, and with the next two, packets lost or repeated.
    pub(crate) faults: u32,
    pub(crate) faults_lose: bool,
    pub(crate) faults_duplicate: bool,
    /// Packets that the scenario's own faults may strike.
    pub(crate) losses: u32,
    pub(crate) duplicates: u32,
    pub(crate) splits: u32,
    pub(crate) timeouts: u32,
}

/// Takes the place of the clock's queue.
#[derive(Clone)]
pub(super) struct Agenda<T> {
    /// Each with the time at which it is due, oldest first.
    pending: Vec<(Micros, Event<T>)>,
    left: Allowance,
    /// The most that the next read returns.
    pub(super) read_at_most: usize,
    /// Whether any node has closed a listener on the way here.
    pub(super) closed_a_listener: bool,
}

impl<T> Agenda<T> {
    #[inline(never)]
    pub(super) fn add(&mut self, now: Micros, after: Micros, event: Event<T>) {
        let is_timer = matches!(event, Event::Wake { wake: Wake::Timer(..), .. });
        let waits = is_timer || (after >= NO_TIME && !event.is_under_way());
        self.pending.push((if waits { now + after } else { now }, event));
    }
}

pub(crate) type Stepped<'a, 't, N> = World<'a, 't, N, FastSockets>;

impl<'a, 't, N: Node> Stepped<'a, 't, N> {
    /// The world before any rank has started.
    pub(crate) fn stepped(config: &'a N::Config, run: Run<'a, 't>, left: Allowance) -> Self {
        let mut world = Self::new(config, run);
        world.sockets = FastSockets::without_window();
        world.ports = Ports::with_room(0);
        world.fabric.leave_nothing_to_chance();
        let pending = Vec::new();
        let agenda = Agenda { pending, left, read_at_most: usize::MAX, closed_a_listener: false };
        world.agenda = Some(agenda);
        world.schedule_faults_and_starts();
        let faults = world.faults;
        let from_the_start =
            |event: &Event<_>| matches!(event, Event::FaultStarts(index) if faults[*index].at == 0);
        while world.happen_if(from_the_start) {}
        world
    }

    /// A copy that goes its own way, and keeps no trace.
    pub(crate) fn fork(&self) -> Self
    where
        N: Clone,
    {
        Self {
            fault_states: self.fault_states.clone(),
            anchored: self.anchored.clone(),
            secrets: Default::default(),
            clock: Clock::at(self.clock.now()),
            agenda: self.agenda.clone(),
            fabric: self.fabric.clone(),
            sockets: self.sockets.clone(),
            connections: self.connections.clone(),
            segments: self.segments.clone(),
            queue_pairs: self.queue_pairs.clone(),
            datagrams: self.datagrams.clone(),
            listeners: self.listeners.clone(),
            ports: self.ports.clone(),
            processes: self.processes.clone(),
            verdict: self.verdict.clone(),
            unbroken: self.unbroken.clone(),
            notes: self.notes.clone(),
            trace: Trace::off(),
            answers: Default::default(),
            inputs: Default::default(),
            outputs: Vec::new(),
            reports: Vec::new(),
            sent: Vec::new(),
            ..*self
        }
    }

    /// Takes the oldest step that must come, until the job has ended.
    pub(crate) fn play_out(&mut self) {
        while let Some(&step) = self.steps().first() {
            self.take(step);
        }
    }

    /// Ends the job as one that would go round for ever, without time passing.
    pub(crate) fn call_it_endless(&mut self) {
        (self.events_allowed, self.budget) = (self.events_allowed - self.budget, 0);
    }

    pub(crate) fn violation_count(&self) -> usize {
        self.verdict.violation_count()
    }

    pub(crate) fn has_closed_a_listener(&self) -> bool {
        self.agenda().closed_a_listener
    }

    /// Judges the job as it stands.
    pub(crate) fn end(self) -> std::io::Result<RunResult> {
        let is_stuck = self.agenda().pending.is_empty();
        let elapsed = if is_stuck || self.is_cut_short() || self.verdict.is_done() {
            self.last_activity
        } else {
            self.scenario.time_limit()
        };
        self.conclude(elapsed)
    }

    fn agenda(&self) -> &Agenda<N::Timer> {
        self.agenda.as_ref().expect("a stepped world has one")
    }

    fn agenda_mut(&mut self) -> &mut Agenda<N::Timer> {
        self.agenda.as_mut().expect("a stepped world has one")
    }

    /// Handles the oldest such event, if there is one.
    fn happen_if(&mut self, is_it: impl Fn(&Event<N::Timer>) -> bool) -> bool {
        let at = self.agenda().pending.iter().position(|(_, event)| is_it(event));
        at.inspect(|&at| self.happen(at)).is_some()
    }

    fn happen(&mut self, at: usize) {
        let (_, event) = self.agenda_mut().pending.remove(at);
        self.handle(event);
    }
}
