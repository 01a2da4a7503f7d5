//! The ranks of a run: feeding their nodes, and carrying out what those ask.

use std::collections::BTreeMap;

use bytes::Bytes;
use wireup_protocol::job::{
    Credits, ExchangeRequest, Key, Mailbox, RankHost, Report, Request, Turn, Verdict,
};
use wireup_protocol::{Boot, Input, Invariant, Link, Node, Output, Rank, Reason, StreamId};

use super::alarms::Alarm;
use super::client::{Client, Door};
use super::launcher::{Exchange, tell_secret};
use super::process::{Life, Process};
use super::process_of;
use super::site::Site;
use super::stepping::numbers_dials_by_peer;
use crate::held::Held;
use crate::kernel::{Event, Fd, Pipe, Source};
use crate::model::faults::Milestone;
use crate::model::time::{Micros, micros};
use crate::watchdog::{Heartbeat, Panic};

pub(super) struct Ranks<'a, N: Node> {
    config: &'a N::Config,
    heartbeat: &'a Heartbeat,
    processes: Vec<Process<N>>,
    exchange: Held<Exchange>,
    verdict: Held<Verdict>,
    /// The protocol's own invariants that still hold. Each is reported once, since it mostly stays broken.
    unbroken: Vec<Invariant<N>>,
    mail: Mailbox<N::Timer>,
    /// How many more events and inputs the run may take before it counts as a livelock.
    budget: u64,
    events_allowed: u64,
    /// How many more inputs it may take before it is stopped.
    inputs_left: u64,
    /// The lookups that the rank in hand has made and not yet waited for, and how many ranks wait.
    unpaid_lookups: u64,
    blocked: usize,
    has_closed_a_listener: bool,
}

impl<N: Node + Clone> Clone for Ranks<'_, N> {
    fn clone(&self) -> Self {
        Self {
            processes: self.processes.clone(),
            exchange: self.exchange.clone(),
            verdict: self.verdict.clone(),
            unbroken: self.unbroken.clone(),
            mail: Mailbox::default(),
            ..*self
        }
    }
}

impl<'a, N: Node> Ranks<'a, N> {
    /// Schedules each rank's start.
    pub(super) fn new<P: Pipe>(
        config: &'a N::Config,
        heartbeat: &'a Heartbeat,
        site: &mut Site<N::Timer, P>,
        starts: Vec<Micros>,
    ) -> Self {
        let size = starts.len();
        let mut processes = Vec::with_capacity(size);
        for (rank, at) in (0..).map(Rank).zip(starts) {
            processes.push(Process::due(rank, at));
            site.schedule(at, Alarm::Start(rank));
        }
        Self {
            config,
            heartbeat,
            processes,
            exchange: Exchange::new(size).into(),
            verdict: Verdict::new(&site.model.workload).into(),
            unbroken: N::invariants(),
            mail: Mailbox { outputs: Vec::with_capacity(size.min(64)), ..Mailbox::default() },
            budget: site.model.event_budget,
            events_allowed: site.model.event_budget,
            inputs_left: u64::MAX,
            unpaid_lookups: 0,
            blocked: 0,
            has_closed_a_listener: false,
        }
    }

    pub(super) fn config(&self) -> &'a N::Config {
        self.config
    }

    pub(super) fn processes(&self) -> &[Process<N>] {
        &self.processes
    }

    pub(super) fn exchange(&self) -> &Held<Exchange> {
        &self.exchange
    }

    #[inline]
    pub(super) fn verdict(&self) -> &Held<Verdict> {
        &self.verdict
    }

    pub(super) fn into_parts(self) -> (Verdict, Vec<Process<N>>, Exchange) {
        (self.verdict.into_inner(), self.processes, self.exchange.into_inner())
    }

    pub(super) fn has_closed_a_listener(&self) -> bool {
        self.has_closed_a_listener
    }

    #[inline(always)]
    pub(super) fn is_cut_short(&self) -> bool {
        self.verdict.has_failed() || self.budget == 0
    }

    /// How many events it had taken when it was stopped as a livelock, if it was.
    pub(super) fn livelock(&self) -> Option<u64> {
        (self.budget == 0).then_some(self.events_allowed)
    }

    #[inline(always)]
    pub(super) fn count_event(&mut self) {
        self.budget = self.budget.saturating_sub(1);
    }

    pub(super) fn call_it_endless(&mut self) {
        self.events_allowed -= self.budget;
        self.budget = 0;
    }

    #[inline(always)]
    pub(super) fn is_paused(&self, rank: Rank) -> bool {
        self.processes[rank.index()].pauses > 0
    }

    #[inline(always)]
    pub(super) fn is_blocked(&self, rank: Rank) -> bool {
        self.any_is_blocked() && self.processes[rank.index()].blocked.is_some()
    }

    #[inline(always)]
    pub(super) fn any_is_blocked(&self) -> bool {
        self.blocked > 0
    }

    pub(super) fn stop_after(&mut self, inputs: u64) {
        self.inputs_left = inputs;
        if inputs == 0 {
            self.budget = 0;
        }
    }

    pub(super) fn recover_store<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>) {
        self.exchange.recover(site);
    }

    pub(super) fn is_about_to_start(&self, rank: Rank, now: Micros) -> bool {
        matches!(self.processes[rank.index()].life, Life::Due(at) if at <= now)
            && !self.is_paused(rank)
    }

    pub(super) fn door(&self, rank: Rank) -> Option<Door> {
        self.processes[rank.index()].client.door()
    }

    /// What the next rank of some other job would first send to this one.
    pub(super) fn foreign_hello<P: Pipe>(&self, site: &Site<N::Timer, P>, target: Rank) -> Bytes {
        let claimed = Rank((target.0 + 1) % site.model.size());
        N::foreign_hello(self.config, claimed, &self.boot(site, target))
    }

    pub(super) fn violation(&mut self, rank: Rank, name: &'static str, detail: String) {
        self.verdict.report(rank, Report::Violation { name: name.into(), detail });
    }

    pub(super) fn pause<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        self.processes[rank.index()].pauses += 1;
        site.kernel.cx.processes.set_paused(process_of(rank), true);
    }

    /// Reads a rank into the cache, and returns a number that means nothing.
    #[inline]
    pub(super) fn touch(&self, rank: Rank, fd: Option<Fd>) -> usize {
        let process = &self.processes[rank.index()];
        let stream = StreamId(fd.map_or(0, |fd| fd.0));
        process.pauses as usize + process.host().map_or(0, |host| host.stream(stream) as usize)
    }

    pub(super) fn defer(&mut self, rank: Rank, event: Event) {
        self.processes[rank.index()].deferred.push_back(event);
    }

    pub(super) fn next_deferred(&mut self, rank: Rank) -> Option<Event> {
        self.processes[rank.index()].deferred.pop_front()
    }

    /// If another pause still holds the rank, its events are deferred again.
    pub(super) fn resume<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        let process = &mut self.processes[rank.index()];
        process.pauses -= 1;
        site.kernel.cx.processes.set_paused(process_of(rank), process.pauses > 0);
        process.deferred.drain(..).for_each(|event| site.timeline().schedule(0, event));
    }

    /// A rank that has yet to start never does, unless it restarts.
    pub(super) fn crash<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        fault: usize,
        restart_after: Option<Micros>,
        loses_power: bool,
    ) {
        let process = &mut self.processes[rank.index()];
        if matches!(process.life, Life::Crashed { .. }) {
            return;
        }
        site.strike(fault);
        process.host().into_iter().for_each(|host| self.verdict.spend(host.spent()));
        self.blocked -= usize::from(process.blocked.take().is_some());
        process.life = Life::Crashed { at: site.now() };
        process.killed_by = Some(fault);
        process.client = Client::new(rank);
        process.timers.clear();
        site.alarms.cancel_those_of(rank);
        process.deferred.drain(..).for_each(|event| site.alarms.discard(&event));
        site.kernel.exit(process_of(rank), loses_power);
        self.exchange.forget(rank);
        self.verdict.report(rank, Report::Crashed { restarts: restart_after.is_some() });
        if let Some(after) = restart_after {
            site.schedule(after, Alarm::Start(rank));
        }
    }

    fn boot<P: Pipe>(&self, site: &Site<N::Timer, P>, rank: Rank) -> Boot {
        let cx = &site.kernel.cx;
        let machine = site.model.topology.machine(cx.processes.host(process_of(rank)));
        let mut boot = Boot::new(rank, site.model.size(), machine.host.clone());
        boot.incarnation = self.processes[rank.index()].incarnation;
        boot.job = cx.choices.job_number().wrapping_add(machine.job_key);
        boot.seed = cx.choices.seed_of(process_of(rank), boot.incarnation);
        boot.open_files = machine.limits.open_files;
        boot.fixed_addresses = site.model.fixed_addresses.clone();
        boot
    }

    pub(super) fn start<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        site.release_waiting_faults(rank);
        let process = &mut self.processes[rank.index()];
        if matches!(process.life, Life::Crashed { .. }) {
            process.incarnation += 1;
            site.kernel.restart(process_of(rank));
        }
        site.trace.start(site.now(), rank);
        let boot = self.boot(site, rank);
        let start = || RankHost::start(self.config, &boot, &site.model.workload, &mut self.mail);
        let span = site.trace.span(site.now(), rank);
        let started = self.heartbeat.watch(start);
        drop(span);
        match started {
            Ok(mut host) => {
                if !site.kernel.cx.choices.by_chance()
                    && numbers_dials_by_peer::<N>(self.config, site.model)
                {
                    host.number_dials_by_peer();
                }
                self.processes[rank.index()].life = Life::Running(Held::new(host));
            }
            Err(panic) => return self.panicked(rank, panic),
        }
        self.carry_out(site, rank);
        self.drain(site, rank);
    }

    #[inline(always)]
    pub(super) fn wake<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        source: Source,
    ) {
        let Process { life: Life::Running(host), client, .. } = &mut self.processes[rank.index()]
        else {
            unreachable!("only a running process holds descriptors")
        };
        let (input, socket) = client.look(site, host, source);
        if let Some(input) = input {
            self.feed(site, rank, input);
        }
        if let Some(socket) = socket {
            site.kernel.tcp.rearm(&mut site.kernel.cx, socket);
        }
    }

    pub(super) fn fire<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        timer: N::Timer,
    ) {
        self.processes[rank.index()].timers.remove(&timer);
        self.feed(site, rank, Input::Fired(timer));
    }

    pub(super) fn take_turn<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, turn: Turn) {
        let Life::Running(host) = &mut self.processes[turn.from.index()].life else {
            unreachable!("a crash cancels the turn")
        };
        host.take_turn(turn, &mut self.mail);
        self.drain(site, turn.from);
    }

    pub(super) fn end_idling<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        if let Life::Running(host) = &mut self.processes[rank.index()].life {
            host.end_idling(&mut self.mail);
            self.drain(site, rank);
        }
    }

    pub(super) fn look_up_key<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        key: Key,
    ) {
        if let Some(answer) = self.exchange.answer(site, rank, key) {
            self.feed(site, rank, answer);
        }
    }

    /// A lookup is a call that returns its answer, so nothing else happens to the rank meanwhile.
    fn block<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        answer: Input<N::Timer>,
    ) {
        let takes = std::mem::take(&mut self.unpaid_lookups) * site.times.lookup;
        self.mail.inputs.push_front(answer);
        self.processes[rank.index()].blocked = Some(self.mail.inputs.drain(..).collect());
        self.blocked += 1;
        site.schedule(takes, Alarm::LookedUp(rank));
    }

    pub(super) fn unblock<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        let waiting = self.processes[rank.index()].blocked.take();
        self.mail.inputs.extend(waiting.expect("a crash cancels the alarm"));
        self.blocked -= 1;
        self.drain(site, rank);
    }

    #[inline]
    pub(super) fn feed<P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        rank: Rank,
        input: Input<N::Timer>,
    ) {
        self.step(site, rank, input);
        self.drain(site, rank);
    }

    /// Gives the node every input that follows at once from what it asked.
    #[inline(always)]
    fn drain<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        let Mailbox { answers, inputs, reports, .. } = &self.mail;
        if !(answers.is_empty() && inputs.is_empty() && reports.is_empty()) {
            self.follow_up(site, rank);
        }
    }

    fn follow_up<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        while self.budget > 0
            && let Some(input) = self.mail.next_input()
        {
            if self.unpaid_lookups > 0 && matches!(input, Input::Got { .. }) {
                self.block(site, rank, input);
            } else {
                self.step(site, rank, input);
            }
        }
        if !self.mail.reports.is_empty() {
            for report in &self.mail.reports {
                if let Report::Idle(idle) = *report {
                    site.schedule(micros(idle), Alarm::Phase(rank));
                }
            }
            self.pass_reports_on(rank);
            if let Some(turn) = self.verdict.next_turn() {
                site.schedule(0, Alarm::Turn(turn));
            }
        }
    }

    fn pass_reports_on(&mut self, rank: Rank) {
        self.mail.reports.drain(..).for_each(|report| self.verdict.report(rank, report));
    }

    #[inline]
    fn step<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank, input: Input<N::Timer>) {
        let process = &mut self.processes[rank.index()];
        // It may have panicked on an earlier input of this event.
        let Life::Running(host) = &mut process.life else { return };
        self.budget = self.budget.saturating_sub(1);
        self.inputs_left = self.inputs_left.wrapping_sub(1);
        if self.inputs_left == 0 {
            self.budget = 0;
        }
        process.inputs_handled += 1;
        site.trace.record(site.now(), Some(rank), &input);
        let span = site.trace.span(site.now(), rank);
        let handled = self.heartbeat.watch(|| host.handle(input, &mut self.mail));
        drop(span);
        match handled {
            Ok(()) if self.mail.outputs.is_empty() => {}
            Ok(()) => self.carry_out(site, rank),
            Err(panic) => self.panicked(rank, panic),
        }
    }

    fn panicked(&mut self, rank: Rank, Panic { place, text: detail }: Panic) {
        let process = &mut self.processes[rank.index()];
        process.host().into_iter().for_each(|host| self.verdict.spend(host.spent()));
        process.life = Life::Panicked;
        self.verdict.report(rank, Report::Cause { name: place.into() });
        self.violation(rank, "panic", detail.clone());
        self.verdict.report(rank, Report::Failed { peer: None, reason: Reason::Crashed, detail });
    }

    fn carry_out<P: Pipe>(&mut self, site: &mut Site<N::Timer, P>, rank: Rank) {
        let Process { life: Life::Running(host), client, timers, incarnation, .. } =
            &mut self.processes[rank.index()]
        else {
            unreachable!("it has just run")
        };
        let host = &mut **host;
        let mail = &mut self.mail;
        let mut outputs = std::mem::take(&mut mail.outputs);
        for output in &mut outputs {
            site.trace.record(site.now(), Some(rank), output);
            match output {
                Output::Deliver { .. } => site.milestone(rank, Milestone::Deliver),
                Output::CloseListener { .. } => self.has_closed_a_listener = true,
                Output::Mark { name } => site.mark(rank, name),
                _ => {}
            }
            match host.admit(output, mail) {
                None => {}
                Some(Request::Stream(request)) => client.stream_call(site, mail, request),
                Some(Request::Datagram(request)) => client.datagram_call(site, mail, request),
                Some(Request::QueuePair(request)) => client.qp_call(site, mail, request),
                Some(Request::Link { link, peer }) => client.set_link(site, mail, link, peer),
                Some(Request::Exchange(request)) => {
                    let is_lookup = matches!(request, ExchangeRequest::Get { .. });
                    self.unpaid_lookups += u64::from(is_lookup && site.times.lookup > 0);
                    match request {
                        // It changes nothing, so the exchange stays shared.
                        ExchangeRequest::Get { rank } => {
                            mail.inputs.push_back(self.exchange.card(rank))
                        }
                        request => self.exchange.serve(site, mail, rank, request),
                    }
                }
                Some(Request::Secret(request)) => {
                    mail.answers.push_back(tell_secret(site, (rank, *incarnation), request))
                }
                Some(Request::SetTimer { timer, after }) => {
                    let id = site.schedule(micros(after), Alarm::Timer(rank, timer.clone()));
                    timers.insert(timer, id).into_iter().for_each(|old| site.alarms.cancel(old));
                }
                Some(Request::CancelTimer { timer }) => {
                    timers.remove(&timer).into_iter().for_each(|old| site.alarms.cancel(old))
                }
            }
        }
        outputs.clear();
        mail.outputs = outputs;
    }

    #[inline(always)]
    pub(super) fn test_invariants(&mut self, at_end: bool) {
        if !self.unbroken.is_empty() {
            self.test_unbroken(at_end);
        }
    }

    fn test_unbroken(&mut self, at_end: bool) {
        if !at_end && self.unbroken.iter().all(Invariant::is_only_at_end) {
            return;
        }
        let running = (0..).map(Rank).zip(&self.processes);
        let nodes: BTreeMap<Rank, &N> =
            running.filter_map(|(rank, process)| Some((rank, process.host()?.node()))).collect();
        let mut broken = Vec::new();
        self.unbroken.retain(|invariant| {
            broken.push(match self.heartbeat.watch(|| invariant.test(&nodes, at_end)) {
                Ok(Ok(())) => return true,
                Ok(Err((rank, detail))) => (rank, invariant.name(), detail),
                Err(panic) => (Rank(0), "panic", panic.text),
            });
            false
        });
        for (rank, name, detail) in broken {
            self.violation(rank, name, detail);
        }
    }

    /// Asks a node for its last words, and returns the credits that it counts.
    pub(super) fn audit(&mut self, rank: Rank) -> Vec<(Link, Credits)> {
        // A paused node has not seen what is waiting for it, so its account would mislead.
        let is_awake = !self.is_paused(rank) && !self.is_blocked(rank);
        let is_done = self.verdict.is_done();
        let Life::Running(host) = &mut self.processes[rank.index()].life else { return Vec::new() };
        if is_done && is_awake {
            host.report_leaks(&mut self.mail);
        }
        let audit = || host.audit(!is_done && is_awake, &mut self.mail);
        let credits = self.heartbeat.watch(audit).map_err(|panic| self.panicked(rank, panic));
        self.pass_reports_on(rank);
        credits.unwrap_or_default()
    }
}
