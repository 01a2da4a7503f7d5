//! One run: the nodes, their kernels and the fabric, on one clock.
//!
//! [`World`] is one struct whose methods are spread over this module's files by topic.

mod audit;
mod connection;
mod datagram;
mod dial;
mod faults;
mod flow;
mod handles;
mod held;
mod invariants;
mod listen;
mod notes;
mod process;
mod rdma;
mod secrets;
mod slab;
mod stepping;
mod stream;

use std::collections::VecDeque;
use std::io;

use wireup_protocol::job::{Report, RunResult, Turn, Verdict};
use wireup_protocol::{Input, Invariant, NetError, Node, Output, Rank, SocketId};

use self::connection::Connections;
use self::datagram::{Datagram, Datagrams};
use self::dial::Ports;
use self::faults::FaultState;
use self::listen::Listeners;
use self::notes::Notes;
use self::process::Process;
use self::rdma::{Channel, QueuePairs};
use self::secrets::Secrets;
use self::stepping::Agenda;
pub(crate) use self::stepping::{Allowance, Step, Stepped, Steps, fault_name};
use crate::clock::{Clock, Micros};
use crate::dice::Keys;
use crate::fabric::{Fabric, HostId};
use crate::pool::Pool;
use crate::pulse::Pulse;
use crate::scenario::Scenario;
use crate::scenario::faults::Fault;
use crate::sockets::{End, Segment, Sockets};
use crate::trace::{Sink, Trace};

#[derive(Clone, Debug)]
enum Event<T> {
    Start(Rank),
    /// Something for a process, which must wait if it is paused.
    Wake {
        rank: Rank,
        incarnation: u32,
        wake: Wake<T>,
    },
    SendSyn(End),
    SynArrives(End, HostId),
    DialFails(End, NetError),
    /// The first segment of this end's flow reaches the other end.
    Arrive(End),
    Retransmit(End),
    /// The same for a queue pair, with the number of the try.
    PacketArrives(End, u32),
    RetryPacket(End, u32),
    DatagramArrives(HostId, Box<Datagram>),
    FaultStarts(usize),
    FaultEnds(usize),
}

#[derive(Clone, Debug)]
enum Wake<T> {
    Poll(End),
    Accept(usize),
    QueuePair(End, Channel),
    Datagram(SocketId, Box<Datagram>),
    Timer(T, u64),
    Fenced,
    Turn(Turn),
}

impl<T> Event<T> {
    /// Whether it is part of something under way, which a finished job lets settle. Timers and
    /// retransmissions are not.
    #[inline(always)]
    fn is_under_way(&self) -> bool {
        match self {
            Self::SynArrives(..)
            | Self::Arrive(_)
            | Self::PacketArrives(..)
            | Self::DatagramArrives(..) => true,
            // That one is the time-out of ARP. The others are a packet on its way back.
            Self::DialFails(_, error) => *error != NetError::HostUnreachable,
            Self::Wake { wake, .. } => {
                !matches!(wake, Wake::Timer(..) | Wake::Fenced | Wake::Turn(_))
            }
            _ => false,
        }
    }
}

/// How many connections to make room for at the start, so that a small run never grows its tables.
pub(crate) fn first_room(ranks: usize) -> usize {
    ranks.min(16).pow(2)
}

/// What a run is made of, whatever its protocol and engine.
pub(crate) struct Run<'a, 't> {
    pub(crate) scenario: &'a Scenario,
    /// The scenario's own, and those that the seed has drawn.
    pub(crate) faults: &'a [Fault],
    pub(crate) seed: u64,
    pub(crate) trace: Option<Sink<'t>>,
    pub(crate) pulse: &'a Pulse,
}

pub(crate) struct World<'a, 't, N: Node, S: Sockets> {
    scenario: &'a Scenario,
    config: &'a N::Config,
    faults: &'a [Fault],
    seed: u64,
    fault_states: Vec<FaultState>,
    /// The faults that follow an event, each with how often that has happened.
    anchored: Vec<(usize, u32)>,
    pulse: &'a Pulse,
    keys: Keys,
    secrets: Secrets,
    clock: Clock<Event<N::Timer>>,
    /// Holds the events instead of the clock, in a world that goes step by step.
    agenda: Option<Agenda<N::Timer>>,
    fabric: Fabric<'a>,
    sockets: S,
    connections: Connections,
    /// What the connections have sent, each with the time it was sent.
    segments: Pool<(Micros, Segment<S::Body>)>,
    queue_pairs: QueuePairs,
    datagrams: Datagrams,
    listeners: Listeners,
    ports: Ports,
    processes: Vec<Process<N>>,
    /// How many ranks have yet to enter the fence.
    before_fence: usize,
    verdict: Verdict,
    unbroken: Vec<Invariant<N>>,
    notes: Notes,
    trace: Trace<'t>,
    under_way: usize,
    timers_set: u64,
    /// How many more events and inputs the run may take before it counts as a livelock.
    budget: u64,
    events_allowed: u64,
    last_activity: Micros,
    /// For the node that is running: answers that come first, and its other inputs.
    answers: VecDeque<Input<N::Timer>>,
    inputs: VecDeque<Input<N::Timer>>,
    // Buffers that are kept between uses.
    outputs: Vec<Output<N::Timer>>,
    reports: Vec<Report>,
    sent: Vec<(End, Segment<S::Body>)>,
}

impl<'a, 't, N: Node, S: Sockets> World<'a, 't, N, S> {
    pub(crate) fn new(config: &'a N::Config, run: Run<'a, 't>) -> Self {
        let Run { scenario, faults, seed, trace, pulse } = run;
        let size = scenario.size() as usize;
        let room = first_room(size);
        Self {
            scenario,
            config,
            faults,
            seed,
            fault_states: vec![FaultState::Pending; faults.len()],
            anchored: Vec::new(),
            pulse,
            keys: Keys::new(seed),
            secrets: Secrets::default(),
            clock: Clock::at(0),
            agenda: None,
            fabric: Fabric::new(&scenario.topology),
            // Strangers share the last kernel.
            sockets: S::new(size + 1),
            connections: Connections::with_room(room),
            segments: Pool::with_capacity(2 * room),
            queue_pairs: QueuePairs::with_room(0),
            datagrams: Datagrams::default(),
            listeners: Listeners::with_room(size),
            ports: Ports::with_room(room),
            processes: (0..size as u32).map(|rank| Process::new(scenario, Rank(rank))).collect(),
            before_fence: size,
            verdict: Verdict::new(&scenario.workload),
            unbroken: N::invariants(),
            notes: Notes::default(),
            trace: Trace::new(seed, trace),
            under_way: 0,
            timers_set: 0,
            budget: scenario.event_budget,
            events_allowed: scenario.event_budget,
            last_activity: 0,
            answers: VecDeque::new(),
            inputs: VecDeque::new(),
            outputs: Vec::with_capacity(size.min(64)),
            reports: Vec::new(),
            sent: Vec::new(),
        }
    }

    pub(crate) fn run(mut self) -> io::Result<RunResult> {
        self.schedule_faults_and_starts();
        let limit = self.scenario.time_limit();
        let mut done_at = None;
        while !self.is_cut_short() {
            if let Some(event) = self.clock.pop_due() {
                self.handle(event);
                if S::IS_PROMPT {
                    self.transmit_egress();
                }
                continue;
            }
            self.transmit_egress();
            done_at = self.verdict.is_done().then(|| done_at.unwrap_or(self.clock.now()));
            if (done_at.is_some() && self.under_way == 0) || !self.clock.advance(limit) {
                break;
            }
        }
        let elapsed = match done_at {
            _ if self.is_cut_short() => self.clock.now(),
            Some(done_at) => done_at,
            None if self.clock.waiting().any(|event| self.is_live(event)) => limit,
            None => self.last_activity,
        };
        self.conclude(elapsed)
    }

    fn is_cut_short(&self) -> bool {
        self.verdict.has_failed() || self.budget == 0
    }

    #[inline(always)]
    fn schedule(&mut self, after: Micros, event: Event<N::Timer>) {
        self.under_way += usize::from(event.is_under_way());
        let is_on_a_stream =
            matches!(event, Event::Arrive(_) | Event::Wake { wake: Wake::Poll(_), .. });
        match &mut self.agenda {
            Some(agenda) => agenda.add(self.clock.now(), after, event),
            None if S::IS_PROMPT && is_on_a_stream && after == 0 => self.clock.schedule_next(event),
            None => self.clock.schedule(after, event),
        }
    }

    #[inline]
    fn wake(&mut self, rank: Rank, after: Micros, wake: Wake<N::Timer>) {
        let incarnation = self.processes[rank.index()].incarnation;
        self.schedule(after, Event::Wake { rank, incarnation, wake });
    }

    /// Whether what an event is about still exists.
    #[inline]
    fn is_live(&self, event: &Event<N::Timer>) -> bool {
        match event {
            Event::Wake { rank, incarnation, wake } => {
                let process = &self.processes[rank.index()];
                let cancelled = matches!(wake, Wake::Timer(timer, serial) if process.timers.get(timer) != Some(serial));
                process.node.is_some() && process.incarnation == *incarnation && !cancelled
            }
            Event::SendSyn(end)
            | Event::SynArrives(end, _)
            | Event::DialFails(end, _)
            | Event::Arrive(end)
            | Event::Retransmit(end) => self.connections.exists(*end),
            Event::PacketArrives(end, attempt) | Event::RetryPacket(end, attempt) => {
                self.is_current_attempt(*end, *attempt)
            }
            Event::DatagramArrives(..)
            | Event::Start(_)
            | Event::FaultStarts(_)
            | Event::FaultEnds(_) => true,
        }
    }

    fn handle(&mut self, event: Event<N::Timer>) {
        self.under_way -= usize::from(event.is_under_way());
        if !self.is_live(&event) {
            return;
        }
        self.budget = self.budget.saturating_sub(1);
        self.last_activity = self.clock.now();
        match event {
            Event::Start(rank) => self.start(rank),
            Event::Wake { rank, wake, .. } if self.processes[rank.index()].pauses > 0 => {
                self.processes[rank.index()].deferred.push(wake);
            }
            Event::Wake { rank, wake, .. } => match wake {
                Wake::Poll(end) => self.poll(rank, end),
                Wake::Accept(listener) => self.accept(rank, listener),
                Wake::Timer(timer, _) => self.fire(rank, timer),
                Wake::QueuePair(end, channel) => self.poll_qp(rank, end, channel),
                Wake::Datagram(socket, datagram) => self.read_datagram(rank, socket, *datagram),
                Wake::Fenced => self.feed(rank, Input::Fenced),
                Wake::Turn(turn) => self.take_turn(rank, turn),
            },
            Event::SendSyn(end) => self.send_syn(end),
            Event::SynArrives(end, host) => self.syn_arrives(end, host),
            Event::DialFails(end, error) => self.fail_end(end, error),
            Event::Arrive(end) => self.arrive(end),
            Event::Retransmit(end) => self.retransmit(end),
            Event::PacketArrives(end, _) => self.packet_arrives(end),
            Event::RetryPacket(end, _) => self.retry_packet(end),
            Event::DatagramArrives(host, datagram) => self.datagram_arrives(host, datagram),
            Event::FaultStarts(index) => self.start_fault(index),
            Event::FaultEnds(index) => self.end_fault(index),
        }
        self.test_invariants(false);
    }

    fn violation(&mut self, rank: Rank, name: &'static str, detail: String) {
        self.verdict.report(rank, Report::Violation { name: name.into(), detail });
    }
}
