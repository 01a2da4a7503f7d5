//! The clock and the faults of a run of programs.

use bytes::Bytes;
use rand_chacha::ChaCha8Rng;
use wireup_protocol::Rank;

use super::Due;
use super::calls::{SocketCalls, Sockets};
use super::ending::{Ending, Evidence, Finished};
use super::hosts::{HostView, Hosts};
use super::table::{SocketId, State, Table};
use crate::dice::{self, Purpose};
use crate::engine::Census;
use crate::engine::alarms::Alarm;
use crate::engine::client::Door;
use crate::engine::faults::{ActiveFaults, Stage};
use crate::engine::notes::Notes;
use crate::engine::site::Site;
use crate::engine::strangers::Strangers;
use crate::kernel::{Choices, Event, FastPipe, Fd, Kernel, ProcessId, Source};
use crate::model::Model;
use crate::model::fabric::HostId;
use crate::model::faults::Effect;
use crate::model::time::Micros;
use crate::trace::Trace;

/// What a stranger from another job says. Nobody knows what the programs speak.
const FOREIGN_HELLO: Bytes = Bytes::from_static(b"GET / HTTP/1.0\r\n\r\n");

/// What the supervisor must act on.
#[derive(Clone, Copy, Debug)]
pub enum News<'a> {
    /// A socket's readiness may have changed.
    Socket {
        /// Which.
        id: SocketId,
        /// Whether more has arrived, which wakes even one who waits for edges.
        has_more: bool,
    },
    /// Processes are to be killed. Call [`Cluster::strike`] if there are any.
    Crash {
        /// The fault's index.
        fault: usize,
        /// Their host.
        host: usize,
        /// Their name, unless all of the host's are meant.
        process: Option<&'a str>,
    },
    /// The programs that this fault has killed are to start again.
    Restart(usize),
    /// A pause has ended.
    Resume,
}

/// The hosts and their network. Times are in microseconds.
pub struct Cluster<'a> {
    site: Site<'a, 'static, Due, FastPipe>,
    hosts: Hosts<'a>,
    sockets: Sockets,
    strangers: Strangers,
    notes: Notes,
    news: Vec<News<'a>>,
    /// The pauses in force, and the crashes whose host is still down.
    holding: Vec<usize>,
    census: &'a Census,
    seed: u64,
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(model: &'a Model, seed: u64, census: &'a Census) -> Self {
        let topology = &*model.topology;
        let mut kernel = Kernel::new(topology, Choices::by_seed(seed, 0), topology.machines.len());
        let hosts = Hosts::spawn(&mut kernel.cx);
        let outsider = kernel.cx.processes.spawn(None);
        let ports = kernel.cx.choices.dice_of(outsider, Fd(u32::MAX));
        let faults = ActiveFaults::new(&model.faults, Some(census));
        let mut site = Site::new(model, kernel, faults, Trace::off());
        for (index, fault) in model.faults.iter().enumerate() {
            if fault.after.is_none() && !matches!(fault.effect, Effect::LateStart { .. }) {
                site.arm(index);
            }
        }
        Self {
            site,
            hosts,
            sockets: Sockets::new(Table::new(ports)),
            strangers: Strangers::new(outsider),
            notes: Notes::default(),
            news: Vec::new(),
            holding: Vec::new(),
            census,
            seed,
        }
    }

    /// The time since the run began.
    pub fn now(&self) -> Micros {
        self.site.now()
    }

    /// A program that still runs then has hung.
    pub fn time_limit(&self) -> Micros {
        self.site.model.time_limit()
    }

    /// The seed's numbers for the scheduler, and for the programs' own random bytes.
    pub fn random_streams(&self) -> [ChaCha8Rng; 2] {
        [Purpose::Threads, Purpose::Nonces].map(|purpose| dice::stream(self.seed, purpose))
    }

    /// How many hosts there are.
    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    /// A host, by its place in the scenario.
    pub fn host(&self, host: usize) -> HostView<'a> {
        self.hosts.view(HostId(host as u32))
    }

    /// The host that a name or an address means on the host `from`.
    pub fn find(&self, from: usize, name: &str) -> Option<usize> {
        self.hosts.find(HostId(from as u32), name).map(HostId::index)
    }

    /// The socket calls.
    pub fn sockets(&mut self) -> SocketCalls<'_, 'a> {
        SocketCalls { own: &mut self.sockets, site: &mut self.site, hosts: &self.hosts }
    }

    /// Lets time pass until `until`, or until there is news.
    pub fn advance(&mut self, until: Micros) {
        if !self.await_news(until) && until > self.now() {
            // The clock moves only to events.
            let tick = self.site.schedule(until - self.now(), Alarm::Timer(Rank(0), Due::Tick));
            self.site.alarms.cancel(tick);
            self.await_news(until);
        }
    }

    /// The same, but the clock stops at the last event if no news comes. Says whether any has.
    pub fn await_news(&mut self, until: Micros) -> bool {
        loop {
            while let Some(event) = self.site.timeline().pop_due() {
                self.handle(event);
            }
            let kernel = &mut self.site.kernel;
            kernel.tcp.flush(&mut kernel.cx);
            self.take_notices();
            let limit = if self.news.is_empty() { until } else { self.now() };
            if !self.site.timeline().advance(limit) {
                return !self.news.is_empty();
            }
        }
    }

    /// Whether anything is still to happen on the network, past the time limit.
    pub fn is_waiting(&self) -> bool {
        self.site.kernel.cx.timeline.waiting().any(|event| self.site.is_live(event))
    }

    /// What has happened since the last call.
    pub fn take_news(&mut self) -> Vec<News<'a>> {
        std::mem::take(&mut self.news)
    }

    /// Says that a fault has hit a process.
    pub fn strike(&mut self, fault: usize) {
        self.site.strike(fault);
    }

    /// Whether a crash is followed by [`News::Restart`].
    pub fn restarts(&self, fault: usize) -> bool {
        matches!(self.site.model.faults[fault].effect, Effect::Crash { restart_after: Some(_), .. })
    }

    /// For a process that is about to start: how much later faults make that.
    pub fn start_delay(&mut self, host: usize) -> Micros {
        let mut delay = 0;
        for (index, fault) in self.site.model.faults.iter().enumerate() {
            if let Effect::LateStart { rank, by } = fault.effect
                && self.hosts.of_rank(rank).index() == host
            {
                delay += fault.at + by;
                self.site.strike(index);
            }
        }
        delay
    }

    /// For a process that is about to start: the crash that keeps its host down, if any.
    pub fn downed_by(&mut self, host: usize) -> Option<usize> {
        self.strike_holder(
            |effect, _| match effect {
                Effect::Crash { rank, .. } => Some(*rank),
                _ => None,
            },
            host,
        )
    }

    /// Whether a host has lost power, so that nothing is heard of it.
    pub fn is_dark(&self, host: usize) -> bool {
        !self.site.kernel.cx.processes.has_power(self.hosts.process(HostId(host as u32)))
    }

    /// For a process that is about to run: whether a pause keeps it from that.
    pub fn is_paused(&mut self, host: usize, name: &str) -> bool {
        let paused = |effect: &Effect, process: Option<&str>| match effect {
            Effect::Pause(rank) if process.is_none_or(|process| process == name) => Some(*rank),
            _ => None,
        };
        self.strike_holder(paused, host).is_some()
    }

    /// Makes the result.
    pub fn conclude(mut self, ending: Ending) -> Finished {
        let Site { kernel, faults, .. } = &self.site;
        if ending.is_hang() {
            let is_over = |fault| faults.stage(fault) == Stage::Over;
            self.notes.forget_what_has_ended(is_over, |it| kernel.cx.processes.has_power(it));
        }
        let evidence = Evidence {
            site: &self.site,
            hosts: &self.hosts,
            notes: &self.notes,
            holding: &self.holding,
        };
        let result = evidence.conclude(ending, self.sockets.connections);
        Finished { result, milestones: self.census.counts().milestones.clone() }
    }

    fn strike_holder(
        &mut self,
        target: impl Fn(&Effect, Option<&str>) -> Option<Rank>,
        host: usize,
    ) -> Option<usize> {
        let fault = self.holding.iter().copied().find(|&index| {
            let fault = &self.site.model.faults[index];
            let rank = target(&fault.effect, fault.process.as_deref());
            rank.is_some_and(|rank| self.hosts.of_rank(rank).index() == host)
        })?;
        self.site.strike(fault);
        Some(fault)
    }

    fn handle(&mut self, event: Event) {
        if !self.site.is_live(&event) {
            return self.site.alarms.discard(&event);
        }
        match &event {
            Event::SynArrives(end, host) => self.sockets().dial_reaches(*end, *host),
            Event::DatagramArrives(host, datagram) => {
                let (is_taken, refused) = self.sockets().screen(*host, datagram);
                self.news.extend(refused.map(|id| News::Socket { id, has_more: true }));
                if !is_taken {
                    return;
                }
            }
            _ => {}
        }
        match self.site.kernel.handle(event) {
            None => {}
            Some(Event::Ready(source)) => self.wake(source),
            Some(Event::Timer(id) | Event::Alarm(id)) => match self.site.alarms.take(id) {
                Alarm::FaultStarts(index) => self.start_fault(index),
                Alarm::FaultEnds(index) => self.end_fault(index),
                Alarm::Timer(_, Due::Restart(crash)) => self.restart(crash),
                Alarm::Timer(_, Due::Probe(id)) => self.sockets().probe(id),
                _ => unreachable!("there are no nodes"),
            },
            Some(_) => unreachable!("the kernel keeps its own events"),
        }
    }

    fn wake(&mut self, source: Source) {
        let kernel = &mut self.site.kernel;
        let socket = match source {
            Source::Stream(end) => kernel.tcp.holder(end),
            Source::Listener(index) => kernel.tcp.listener(index),
            Source::Datagrams(process, fd) => Some((process, fd)),
            Source::QueuePair(..) => unreachable!("programs have no queue pairs"),
        };
        let (process, fd) = socket.expect("a closed socket wakes nobody");
        if kernel.cx.processes.is_outsider(process) {
            return self.strangers.wake(kernel, &mut self.notes, source);
        }
        if let Source::Stream(end) = source {
            kernel.tcp.poll(end);
        }
        let id = SocketId::of(fd);
        let has_more = self.sockets().catch_up(id);
        self.news.push(News::Socket { id, has_more });
    }

    fn take_notices(&mut self) {
        let misuses = self.site.take_notices(&mut self.notes);
        assert!(misuses.is_empty(), "programs have no queue pairs");
    }

    /// The ports of a host that an outsider can dial.
    fn doors(&self, host: HostId) -> Vec<u16> {
        let mut addresses = self.hosts.host(host).interfaces.iter().flat_map(|it| it.nets());
        let outer = addresses.find(|net| net.addr().is_ipv4() && !net.addr().is_loopback());
        let listeners = self.sockets.table.on_host(host).map(|(_, socket)| socket);
        let open = listeners.filter(|socket| {
            matches!(socket.state, State::Listening(_))
                && outer.is_some_and(|net| socket.scope().covers(net.addr()))
        });
        open.map(|socket| socket.local.port()).collect()
    }

    fn start_fault(&mut self, index: usize) {
        let fault = &self.site.model.faults[index];
        if self.site.faults.stage(index) == Stage::Over {
            return;
        }
        if let Effect::Stranger { rank, .. } = fault.effect
            && let host = self.hosts.of_rank(rank)
            && self.doors(host).is_empty()
        {
            return self.site.faults.wait_for(self.hosts.first_rank(host), index);
        }
        self.site.set_fault_stage(index, Stage::Active);
        match fault.effect {
            Effect::Network(ref condition) => self.site.kernel.cx.fabric.impose(index, condition),
            Effect::Reset(ref ranks) => {
                let process = |&rank| self.hosts.process(self.hosts.of_rank(rank));
                let listed: Vec<ProcessId> = ranks.iter().map(process).collect();
                self.site.kernel.reset(index, |owners| {
                    let count = owners.iter().flatten().filter(|it| listed.contains(it)).count();
                    owners[0] != owners[1] && count >= ranks.len().min(2)
                });
            }
            Effect::Pause(_) => self.holding.push(index),
            Effect::Crash { rank, restart_after, silent } => {
                let host = self.hosts.of_rank(rank);
                if silent {
                    self.site.kernel.exit(self.hosts.process(host), true);
                    self.sockets().lose_power(host);
                }
                let process = fault.process.as_deref();
                self.holding.extend(process.is_none().then_some(index));
                restart_after.map(|after| {
                    self.site.schedule(after, Alarm::Timer(rank, Due::Restart(index)))
                });
                self.news.push(News::Crash { fault: index, host: host.index(), process });
            }
            Effect::Stranger { rank, sends, count } => {
                self.site.strike(index);
                for port in self.doors(self.hosts.of_rank(rank)) {
                    for _ in 0..count {
                        let target = (rank, Door::Streams(port));
                        self.strangers.visit(
                            &mut self.site.kernel,
                            (index, sends),
                            target,
                            &FOREIGN_HELLO,
                        );
                    }
                }
            }
            Effect::SlowStore(_) | Effect::StoreDown => unreachable!("programs are refused these"),
            Effect::LateStart { .. } => unreachable!("a late start is never scheduled"),
        }
    }

    fn end_fault(&mut self, index: usize) {
        if self.site.set_fault_stage(index, Stage::Over) != Stage::Active {
            return;
        }
        match self.site.model.faults[index].effect {
            Effect::Network(_) => self.site.kernel.cx.fabric.lift(index),
            Effect::Pause(_) => {
                self.holding.retain(|&held| held != index);
                self.news.push(News::Resume);
            }
            Effect::Stranger { .. } => self.strangers.leave(&mut self.site.kernel, index),
            _ => unreachable!("no other fault has an end"),
        }
    }

    fn restart(&mut self, crash: usize) {
        self.holding.retain(|&held| held != crash);
        if let Effect::Crash { rank, .. } = self.site.model.faults[crash].effect
            && let process = self.hosts.process(self.hosts.of_rank(rank))
            && !self.site.kernel.cx.processes.has_power(process)
        {
            self.site.kernel.restart(process);
        }
        self.news.push(News::Restart(crash));
    }
}
