//! One run: the ranks, the faults and the strangers, as clients of one kernel.

mod alarms;
mod causes;
mod census;
mod client;
mod ending;
mod faults;
mod fences;
pub mod hosting;
mod launcher;
mod notes;
mod numbers;
mod process;
mod ranks;
mod site;
mod standing;
mod stepping;
mod strangers;

use std::io;

use wireup_protocol::job::RunResult;
use wireup_protocol::{Input, Node, Rank};

use self::alarms::Alarm;
pub(crate) use self::census::Census;
use self::faults::{ActiveFaults, Stage};
use self::notes::Notes;
use self::ranks::Ranks;
use self::site::Site;
pub use self::standing::{RankState, Standing};
pub(crate) use self::stepping::{Allowance, Extent, Step, Stepped, Steps, fault_name, replay};
use self::strangers::Strangers;
use crate::held::Held;
pub(crate) use crate::kernel::NO_TIME;
use crate::kernel::{Choices, Event, Kernel, Misuse, Pipe, ProcessId};
use crate::model::Model;
pub use crate::model::Stop;
use crate::model::faults::Effect;
use crate::model::time::{Micros, micros};
use crate::trace::{Sink, Trace};
use crate::watchdog::Heartbeat;

/// A job of so many ranks outgrows the cache, which is then warmed for so many events at a time.
const LARGE: u32 = 64;
const WARMED: usize = 32;

/// What a run is made of, whatever its protocol and engine.
pub(crate) struct Run<'a, 't> {
    pub(crate) model: &'a Model,
    pub(crate) seed: u64,
    pub(crate) trace: Option<Sink<'t>>,
    pub(crate) heartbeat: &'a Heartbeat,
    pub(crate) census: Option<&'a Census>,
}

/// The ranks are the kernel's first processes.
fn process_of(rank: Rank) -> ProcessId {
    ProcessId(rank.0)
}

/// For a process that is not an outsider.
fn rank_of(process: ProcessId) -> Rank {
    Rank(process.0)
}

pub(crate) struct World<'a, 't, N: Node, P: Pipe> {
    site: Site<'a, 't, N::Timer, P>,
    ranks: Ranks<'a, N>,
    strangers: Strangers,
    notes: Held<Notes>,
    last_activity: Micros,
}

impl<'a, 't, N: Node, P: Pipe> World<'a, 't, N, P> {
    /// Runs a job to its end, with every choice made by the seed.
    pub(crate) fn run(config: &'a N::Config, run: Run<'a, 't>) -> io::Result<RunResult> {
        let choices = Choices::by_seed(run.seed, (run.model.size() as usize).min(16).pow(2));
        let mut world = Self::new(config, run, choices);
        let elapsed = world.play();
        if world.site.model.stop.is_some() {
            world.record_standing(None);
        }
        ending::conclude(world, elapsed)
    }

    /// Faults are scheduled first, so that one at time 0 is in force before any rank starts.
    fn new(config: &'a N::Config, run: Run<'a, 't>, choices: Choices) -> Self {
        let Run { model, seed, trace, heartbeat, census } = run;
        let mut kernel = Kernel::new(&model.topology, choices, model.size() as usize + 1);
        for &host in &model.topology.rank_hosts {
            kernel.cx.processes.spawn(Some(host));
        }
        let strangers = Strangers::new(kernel.cx.processes.spawn(None));
        let faults = ActiveFaults::new(&model.faults, census);
        let mut site = Site::new(model, kernel, faults, Trace::new(seed, trace));
        let starts = site.arm_faults();
        let ranks = Ranks::new(config, heartbeat, &mut site, starts);
        Self { site, ranks, strangers, notes: Held::default(), last_activity: 0 }
    }

    /// Returns how long the job took.
    fn play(&mut self) -> Micros {
        let mut limit = self.site.model.time_limit();
        match self.site.model.stop {
            Some(Stop::Time(time)) => limit = limit.min(micros(time)),
            Some(Stop::Step(inputs)) => self.ranks.stop_after(inputs),
            None => {}
        }
        let mut done_at = None;
        let (is_large, mut cold_in) = (self.site.model.size() >= LARGE, 0);
        while !self.ranks.is_cut_short() {
            if is_large {
                if cold_in == 0 {
                    cold_in = WARMED;
                    self.warm();
                }
                cold_in -= 1;
            }
            if let Some(event) = self.site.timeline().pop_due() {
                self.handle(event);
                if P::IS_PROMPT && !self.site.has_just_triggered_a_fault() {
                    self.flush();
                }
                continue;
            }
            self.flush();
            let timeline = self.site.timeline();
            done_at = self.ranks.verdict().is_done().then(|| done_at.unwrap_or(timeline.now()));
            let has_settled = timeline.has_settled() && !self.ranks.any_is_blocked();
            if (done_at.is_some() && has_settled) || !timeline.advance(limit) {
                break;
            }
            cold_in = 0;
        }
        let timeline = &self.site.kernel.cx.timeline;
        match done_at {
            _ if self.ranks.is_cut_short() => timeline.now(),
            Some(done_at) => done_at,
            None if timeline.waiting().any(|event| self.site.is_live(event)) => limit,
            None => self.last_activity,
        }
    }

    /// Loads what the next events will need. In a large job each of them misses the cache, and the
    /// processor can wait for many loads at once only if it is asked for them together.
    #[inline(never)]
    fn warm(&self) {
        let Site { kernel, alarms, .. } = &self.site;
        let next = || kernel.cx.timeline.due().take(WARMED);
        let mut sum = next().map(|event| kernel.touch(event)).fold(0, usize::wrapping_add);
        for event in next() {
            let (rank, fd) = match kernel.next_to_act(event) {
                Some((process, fd)) => (self.site.rank(process), fd),
                None => (alarms.of(event).and_then(Alarm::rank), None),
            };
            sum ^= rank.map_or(0, |rank| self.ranks.touch(rank, fd));
        }
        std::hint::black_box(sum);
    }

    /// Puts what the sockets have sent on the wire.
    #[inline(always)]
    fn flush(&mut self) {
        let kernel = &mut self.site.kernel;
        kernel.tcp.flush(&mut kernel.cx);
        if kernel.cx.has_notices() {
            self.take_notices();
        }
    }

    #[inline(always)]
    fn handle(&mut self, event: Event) {
        if !self.site.is_live(&event) {
            return self.site.alarms.discard(&event);
        }
        self.ranks.count_event();
        self.last_activity = self.site.now();
        if let Some(event) = self.site.kernel.handle(event) {
            self.dispatch(event);
        }
        if self.site.kernel.cx.has_notices() {
            self.take_notices();
        }
        self.ranks.test_invariants(false);
    }

    /// Gives an event to the client that it is for.
    #[inline(always)]
    fn dispatch(&mut self, event: Event) {
        let rank = self.site.rank_woken_by(&event);
        let site = &mut self.site;
        if let Some(paused) = rank.filter(|&rank| self.ranks.is_paused(rank)) {
            site.faults.strike_pauses(paused, site.kernel.cx.timeline.now());
            return self.ranks.defer(paused, event);
        } else if let Some(blocked) = rank.filter(|&rank| self.ranks.is_blocked(rank))
            && !matches!(site.alarms.of(&event), Some(Alarm::LookedUp(_)))
        {
            return self.ranks.defer(blocked, event);
        }
        match (event, rank) {
            (Event::Ready(source), Some(rank)) => self.ranks.wake(site, rank, source),
            (Event::Ready(source), None) => {
                self.strangers.wake(&mut site.kernel, &mut self.notes, source)
            }
            (Event::Timer(id) | Event::Alarm(id), _) => match site.alarms.take(id) {
                Alarm::Start(rank) => self.ranks.start(site, rank),
                Alarm::Timer(rank, timer) => self.ranks.fire(site, rank, timer),
                Alarm::Fenced(rank) => self.ranks.feed(site, rank, Input::Fenced),
                Alarm::Turn(turn) => self.ranks.take_turn(site, turn),
                Alarm::Key(rank, key) => self.ranks.look_up_key(site, rank, *key),
                Alarm::LookedUp(rank) => self.catch_up(rank),
                Alarm::Phase(rank) => self.ranks.end_idling(site, rank),
                Alarm::FaultStarts(index) => self.start_fault(index),
                Alarm::FaultEnds(index) => self.end_fault(index),
            },
            _ => unreachable!("the kernel keeps its own events"),
        }
    }

    /// Gives a rank what came while it waited for its lookups, until it has to wait again. Datagrams
    /// go first: they may be the answers for want of which its timers would make it look up more.
    #[inline(never)]
    fn catch_up(&mut self, rank: Rank) {
        self.ranks.unblock(&mut self.site, rank);
        while !self.ranks.is_blocked(rank) && !self.ranks.is_cut_short() {
            let unread = self.site.kernel.datagrams.unread(process_of(rank)).map(Event::Ready);
            if self.site.has_just_triggered_a_fault() {
                // The fault strikes before anything else happens.
                while let Some(event) = self.ranks.next_deferred(rank) {
                    self.site.timeline().schedule(0, event);
                }
                return;
            }
            match unread.or_else(|| self.ranks.next_deferred(rank)) {
                Some(event) => self.handle(event),
                None => return,
            }
        }
    }

    fn take_notices(&mut self) {
        for (process, misuse) in self.site.take_notices(&mut self.notes) {
            // Nobody is to blame for what a stranger does.
            if let Some(rank) = self.site.rank(process) {
                let (name, detail) = self.describe(misuse);
                self.ranks.violation(rank, name, detail);
            }
        }
    }

    fn describe(&self, misuse: Misuse) -> (&'static str, String) {
        match misuse {
            Misuse::NoPostedReceive { receiver } => (
                "no-posted-receive",
                format!("it sent to {}, which had no receive posted", self.site.name(receiver)),
            ),
            Misuse::ReceiveTooSmall { receiver, len } => (
                "receive-too-small",
                format!(
                    "it sent {len} bytes to {}, whose buffer is smaller",
                    self.site.name(receiver)
                ),
            ),
            Misuse::ResponderSentFirst => (
                "responder-sent-first",
                "it sent on an iWARP connection that it had accepted, before receiving anything"
                    .into(),
            ),
        }
    }

    /// The rank that must get further before a fault can act on it.
    fn rank_awaited_by(&self, fault: usize) -> Option<Rank> {
        match self.site.model.faults[fault].effect {
            // Of two things that are due in one instant, the start comes first.
            Effect::Pause(rank) | Effect::Crash { rank, .. } => {
                self.ranks.is_about_to_start(rank, self.site.now()).then_some(rank)
            }
            Effect::Stranger { rank, .. } => self.ranks.door(rank).is_none().then_some(rank),
            _ => None,
        }
    }

    fn start_fault(&mut self, index: usize) {
        if self.site.faults.stage(index) == Stage::Over {
            return;
        } else if let Some(rank) = self.rank_awaited_by(index) {
            return self.site.faults.wait_for(rank, index);
        }
        let site = &mut self.site;
        site.set_fault_stage(index, Stage::Active);
        match site.model.faults[index].effect {
            Effect::Network(ref condition) => site.kernel.cx.fabric.impose(index, condition),
            // With one rank, all of its connections; with more, those among them.
            Effect::Reset(ref ranks) => site.kernel.reset(index, |owners| {
                let is_listed = |owner: &&ProcessId| ranks.contains(&rank_of(**owner));
                owners.iter().flatten().filter(is_listed).count() >= ranks.len().min(2)
            }),
            Effect::Pause(rank) => self.ranks.pause(site, rank),
            Effect::Crash { rank, restart_after, silent } => {
                self.ranks.crash(site, rank, index, restart_after, silent)
            }
            Effect::Stranger { rank, sends, count } => {
                let door = self.ranks.door(rank).expect("the fault has waited for one");
                let hello = self.ranks.foreign_hello(site, rank);
                site.strike(index);
                for _ in 0..count {
                    self.strangers.visit(&mut site.kernel, (index, sends), (rank, door), &hello);
                }
            }
            Effect::SlowStore(_) | Effect::StoreDown => {}
            Effect::LateStart { .. } => unreachable!("a late start is never scheduled"),
        }
    }

    fn end_fault(&mut self, index: usize) {
        let site = &mut self.site;
        if site.set_fault_stage(index, Stage::Over) != Stage::Active {
            return;
        }
        match site.model.faults[index].effect {
            Effect::Network(_) => site.kernel.cx.fabric.lift(index),
            Effect::Pause(rank) => self.ranks.resume(site, rank),
            Effect::Stranger { .. } => self.strangers.leave(&mut site.kernel, index),
            Effect::SlowStore(_) => {}
            Effect::StoreDown => self.ranks.recover_store(site),
            _ => unreachable!("no other fault has an end"),
        }
    }
}
