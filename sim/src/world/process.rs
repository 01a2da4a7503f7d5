//! A rank's process: feeding its node, and carrying out what the node asks.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use bytes::Bytes;

use wireup_protocol::job::{Report, Turn, Worker};
use wireup_protocol::{Boot, Input, Link, Node, Out, Output, Rank, Reason, SocketId, Transport};

use super::datagram::DatagramSocket;
use super::handles::Handles;
use super::held::Held;
use super::listen::Kind;
use super::{Event, Wake, World};
use crate::clock::{Micros, micros};
use crate::fabric::HostId;
use crate::scenario::Scenario;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Sockets};

/// Standard input, output and error.
const INHERITED_FILES: u32 = 3;

#[derive(Clone)]
pub(super) struct Process<N: Node> {
    /// None before it starts and after it crashes.
    pub(super) node: Option<Held<N>>,
    pub(super) worker: Worker,
    pub(super) host: HostId,
    pub(super) incarnation: u32,
    /// When it crashed and whether silently, until it restarts.
    pub(super) crashed: Option<(Micros, bool)>,
    /// How many pauses hold it.
    pub(super) pauses: u32,
    pub(super) deferred: Vec<Wake<N::Timer>>,
    /// Whether it has ever reached the fence, or become ready without one.
    pub(super) entered: bool,
    /// Faults that wait for it to do so, or to listen.
    pub(super) waiting_faults: Vec<usize>,
    pub(super) timers: BTreeMap<N::Timer, u64>,
    pub(super) streams: Handles,
    pub(super) queue_pairs: Handles,
    pub(super) datagram_sockets: BTreeMap<SocketId, DatagramSocket>,
    pub(super) open_files: u32,
    pub(super) inputs_handled: u64,
    in_fence: bool,
    card: Bytes,
    pub(super) out: Out<N::Timer>,
}

impl<N: Node> Process<N> {
    pub(super) fn new(scenario: &Scenario, rank: Rank) -> Self {
        Self {
            node: None,
            worker: Worker::new(&scenario.workload, rank, 0),
            host: scenario.topology.rank_hosts[rank.index()],
            incarnation: 0,
            crashed: None,
            pauses: 0,
            deferred: Vec::new(),
            entered: false,
            waiting_faults: Vec::new(),
            timers: BTreeMap::new(),
            streams: Handles::default(),
            queue_pairs: Handles::default(),
            datagram_sockets: BTreeMap::new(),
            open_files: INHERITED_FILES,
            inputs_handled: 0,
            in_fence: false,
            card: Bytes::new(),
            out: Out::default(),
        }
    }

    /// Forgets everything that dies with the process, and returns the streams that it held.
    pub(super) fn die(&mut self, now: Micros, silently: bool) -> Handles {
        (self.node, self.crashed, self.in_fence) = (None, Some((now, silently)), false);
        (self.out, self.open_files) = (Out::default(), INHERITED_FILES);
        self.queue_pairs = Handles::default();
        self.timers.clear();
        self.deferred.clear();
        std::mem::take(&mut self.streams)
    }
}

/// Its timers and what it has put off are hashed as events, and its handles with their connections.
impl<N: Node + Hash> Hash for Process<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self {
            node,
            worker,
            incarnation,
            crashed,
            pauses,
            entered,
            waiting_faults,
            datagram_sockets,
            open_files,
            in_fence,
            card,
            out,
            ..
        } = self;
        (node, worker, incarnation, crashed.map(|(_, silently)| silently), pauses, entered)
            .hash(state);
        (waiting_faults, datagram_sockets, open_files, in_fence, card, out).hash(state);
    }
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn boot(&self, rank: Rank) -> Boot {
        let process = &self.processes[rank.index()];
        let machine = self.fabric.topology.machine(process.host);
        let mut boot = Boot::new(rank, self.scenario.size(), machine.host.clone());
        boot.incarnation = process.incarnation;
        boot.job = self.keys.job.wrapping_add(machine.job_key);
        boot.seed = self.keys.ranks.split(rank.0.into()).split(process.incarnation.into()).roll();
        boot.open_files = machine.limits.open_files;
        boot.fixed_addresses = self.scenario.fixed_addresses.clone();
        boot
    }

    pub(super) fn start(&mut self, rank: Rank) {
        let process = &mut self.processes[rank.index()];
        if process.crashed.take().is_some() {
            process.incarnation += 1;
            process.worker = Worker::new(&self.scenario.workload, rank, process.incarnation);
            self.listeners.forget_dark(rank);
        }
        self.trace.start(self.clock.now(), rank);
        let boot = self.boot(rank);
        let process = &mut self.processes[rank.index()];
        std::mem::swap(&mut self.outputs, process.out.outputs());
        match self.pulse.watch(|| N::start(self.config, &boot, &mut process.out)) {
            Ok(node) => process.node = Some(Held::new(node)),
            Err(panic) => return self.panicked(rank, panic),
        }
        self.carry_out(rank);
        self.drain(rank);
    }

    pub(super) fn feed(&mut self, rank: Rank, input: Input<N::Timer>) {
        self.step(rank, input);
        self.drain(rank);
    }

    pub(super) fn fire(&mut self, rank: Rank, timer: N::Timer) {
        self.processes[rank.index()].timers.remove(&timer);
        self.feed(rank, Input::Fired(timer));
    }

    pub(super) fn take_turn(&mut self, rank: Rank, turn: Turn) {
        self.processes[rank.index()].worker.take_turn(turn, &mut self.inputs, &mut self.reports);
        self.drain(rank);
    }

    /// Gives an accepted end its handle. Step by step each dialler has numbers of its own, so that
    /// accepting from two ranks leads to one state in either order.
    pub(super) fn accepted_handle(&mut self, rank: Rank, end: End, kind: Kind) -> u32 {
        let (size, process) = (self.scenario.size(), &mut self.processes[rank.index()]);
        let (handles, dialler) = match kind {
            Kind::Streams => (&mut process.streams, self.connections[end.other()].owner),
            Kind::QueuePairs => (&mut process.queue_pairs, self.queue_pairs[end.other()].owner),
        };
        match self.agenda {
            Some(_) => {
                handles.insert_accepted_in_lane(end, dialler.map_or(size, |rank| rank.0), size + 1)
            }
            None => handles.insert_accepted(end),
        }
    }

    pub(super) fn is_powered_off(&self, rank: Rank) -> bool {
        self.processes[rank.index()].crashed.is_some_and(|(_, silently)| silently)
    }

    /// `actual` is who is really at the other end, or none for a stranger.
    pub(super) fn check_peer(&mut self, rank: Rank, claimed: Rank, actual: Option<Rank>) {
        if actual != Some(claimed) {
            let actual = actual.map_or("a stranger".to_owned(), |actual| format!("rank {actual}"));
            self.violation(rank, "wrong-peer", format!("it took {actual} for rank {claimed}"));
        }
    }

    fn set_link(&mut self, rank: Rank, link: Link, state: Option<(Rank, Transport)>) {
        let other_owner = match link {
            Link::Stream(stream) => {
                self.connected_end(rank, stream, "reported a link on").map(|end| {
                    self.connections[end].link = state;
                    self.connections[end.other()].owner
                })
            }
            Link::QueuePair(qp) => {
                self.qp_end(rank, qp, "reported a link on", |_| true).map(|end| {
                    self.queue_pairs[end].link = state;
                    self.queue_pairs[end.other()].owner
                })
            }
            Link::Datagram { socket, to } => {
                return self.set_datagram_link(rank, socket, to, state);
            }
            _ => None,
        };
        if let (Some((peer, _)), Some(actual)) = (state, other_owner) {
            self.check_peer(rank, peer, actual);
        }
    }

    /// Takes a descriptor, if the host's limit allows another.
    pub(super) fn open_file(&mut self, rank: Rank) -> bool {
        let process = &mut self.processes[rank.index()];
        let limit = self.fabric.topology.machine(process.host).limits.open_files;
        let allowed = limit.is_none_or(|limit| process.open_files < limit);
        process.open_files += u32::from(allowed);
        allowed
    }

    pub(super) fn close_file(&mut self, rank: Rank) {
        self.processes[rank.index()].open_files -= 1;
        self.retry_starved_accepts(rank);
    }

    /// Gives the node every input that follows at once from what it asked.
    #[inline]
    fn drain(&mut self, rank: Rank) {
        if !(self.answers.is_empty() && self.inputs.is_empty() && self.reports.is_empty()) {
            self.follow_up(rank);
        }
    }

    fn follow_up(&mut self, rank: Rank) {
        while self.budget > 0
            && let Some(input) = self.answers.pop_front().or_else(|| self.inputs.pop_front())
        {
            self.step(rank, input);
        }
        if !self.reports.is_empty() {
            self.reports.drain(..).for_each(|report| self.verdict.report(rank, report));
            if let Some(turn) = self.verdict.next_turn() {
                self.wake(turn.from, 0, Wake::Turn(turn));
            }
        }
    }

    #[inline]
    fn step(&mut self, rank: Rank, input: Input<N::Timer>) {
        let process = &mut self.processes[rank.index()];
        let Some(node) = &mut process.node else { return };
        self.budget = self.budget.saturating_sub(1);
        process.inputs_handled += 1;
        self.trace.record(self.clock.now(), Some(rank), "input", &input, input.is_notable());
        // The buffer is lent for the call, so that each rank need not keep one.
        std::mem::swap(&mut self.outputs, process.out.outputs());
        match self.pulse.watch(|| node.get_mut().handle(input, &mut process.out)) {
            Ok(()) => self.carry_out(rank),
            Err(panic) => self.panicked(rank, panic),
        }
    }

    pub(super) fn panicked(&mut self, rank: Rank, detail: String) {
        self.processes[rank.index()].node = None;
        self.violation(rank, "panic", detail.clone());
        self.verdict.report(rank, Report::Failed { peer: None, reason: Reason::Crashed, detail });
    }

    fn carry_out(&mut self, rank: Rank) {
        let mut outputs = std::mem::take(self.processes[rank.index()].out.outputs());
        for output in outputs.drain(..) {
            self.trace.record(self.clock.now(), Some(rank), "output", &output, output.is_notable());
            self.perform(rank, output);
        }
        self.outputs = outputs;
    }

    #[inline(always)]
    fn perform(&mut self, rank: Rank, output: Output<N::Timer>) {
        match output {
            Output::Listen { listener, port, backlog } => {
                self.listen(rank, listener, Kind::Streams, port, backlog)
            }
            Output::CloseListener { listener } => self.close_listener(rank, listener),
            Output::Dial { stream, peer, to, from } => self.dial(rank, stream, peer, to, from),
            Output::Write { stream, bytes } => self.write(rank, stream, bytes),
            Output::WatchWritable { stream } => self.watch_writable(rank, stream),
            Output::Shutdown { stream } => self.shutdown(rank, stream),
            Output::Close { stream } => self.close(rank, stream),
            Output::Bind { socket, ip, rdma } => self.bind(rank, socket, ip, rdma),
            Output::SendTo { socket, to, bytes } => self.send_to(rank, socket, to, bytes),
            Output::CmListen { listener, port } => {
                self.listen(rank, listener, Kind::QueuePairs, port, u32::MAX)
            }
            Output::CmConnect { qp, peer, to, from, private, params } => {
                self.cm_connect(rank, qp, peer, (from, to), private, params)
            }
            Output::CmAccept { qp, private, params } => self.cm_accept(rank, qp, private, params),
            Output::CmReject { qp, private } => self.close_qp(rank, qp, private),
            Output::PostReceives { qp, count, size } => self.post_receives(rank, qp, count, size),
            Output::PostSend { qp, bytes } => self.post_send(rank, qp, bytes),
            Output::CloseQp { qp } => self.close_qp(rank, qp, Bytes::new()),
            Output::Put { card } => self.processes[rank.index()].card = card,
            Output::Fence => self.fence(rank),
            Output::Get { rank } => {
                let card = self
                    .processes
                    .get(rank.index())
                    .map(|peer| peer.card.clone())
                    .unwrap_or_default();
                self.inputs.push_back(Input::Got { rank, card });
            }
            Output::Nonce { token } => {
                let nonce = self.nonce(rank, token);
                self.answers.push_back(Input::Nonce { token, nonce });
            }
            Output::Sign { token, data } => {
                let mac = self.sign(rank, &data);
                self.answers.push_back(Input::Signed { token, mac });
            }
            Output::Verify { token, data, mac } => {
                let valid = self.sign(rank, &data) == mac;
                self.answers.push_back(Input::Verified { token, valid });
            }
            Output::SetTimer { timer, after } => {
                self.timers_set += 1;
                self.processes[rank.index()].timers.insert(timer.clone(), self.timers_set);
                self.wake(rank, micros(after), Wake::Timer(timer, self.timers_set));
            }
            Output::CancelTimer { timer } => {
                self.processes[rank.index()].timers.remove(&timer);
            }
            Output::LinkDown { link } => self.set_link(rank, link, None),
            output => {
                match output {
                    Output::Ready => self.enter(rank),
                    Output::LinkUp { peer, link, transport } => {
                        self.set_link(rank, link, Some((peer, transport)));
                        self.milestone(rank, Milestone::Link);
                    }
                    Output::Deliver { .. } => self.milestone(rank, Milestone::Deliver),
                    _ => {}
                }
                self.processes[rank.index()].worker.observe(
                    output,
                    &mut self.inputs,
                    &mut self.reports,
                );
            }
        }
    }

    /// A restarted rank has been counted before, so it waits only if the fence is still up.
    fn fence(&mut self, rank: Rank) {
        self.processes[rank.index()].in_fence = true;
        self.enter(rank);
        self.release_if_fenced(rank);
    }

    fn enter(&mut self, rank: Rank) {
        let process = &mut self.processes[rank.index()];
        if std::mem::replace(&mut process.entered, true) {
            return;
        }
        self.release_waiting_faults(rank);
        self.before_fence -= 1;
        if self.before_fence == 0 {
            (0..self.scenario.size()).for_each(|rank| self.release_if_fenced(Rank(rank)));
        }
    }

    fn release_if_fenced(&mut self, rank: Rank) {
        if self.before_fence == 0 && std::mem::take(&mut self.processes[rank.index()].in_fence) {
            self.wake(rank, 0, Wake::Fenced);
        }
    }

    pub(super) fn release_waiting_faults(&mut self, rank: Rank) {
        for index in std::mem::take(&mut self.processes[rank.index()].waiting_faults) {
            self.schedule(0, Event::FaultStarts(index));
        }
    }
}
