//! A world that goes one chosen step at a time, for `check` and for replaying what it finds.
//!
//! The network and the processes take no time, so whatever is under way can happen in any order.
//! Time passes only when nothing else can happen, and then jumps to the next timer.
//!
//! A segment or datagram arrives and is read in one step, since a process cannot tell one that is
//! on its way from one that waits for it. Where it could, there is a step for that too.

mod extent;
mod fingerprint;
mod names;
mod replay;
mod steps;
mod view;

use wireup_protocol::Node;
use wireup_protocol::job::RunResult;

pub(crate) use self::extent::Extent;
pub(super) use self::extent::numbers_dials_by_peer;
pub(crate) use self::names::fault_name;
pub(crate) use self::replay::replay;
pub(crate) use self::steps::{Allowance, Step, Steps};
use self::view::View;
use super::alarms::Alarm;
use super::faults::Stage;
use super::{Run, World, ending};
use crate::kernel::{Channel, Choices, End, Event, FastPipe, Kind, Source};
use crate::model::fabric::PathMetrics;

pub(crate) struct Stepped<'a, 't, N: Node> {
    world: World<'a, 't, N, FastPipe>,
    left: Allowance,
}

impl<'a, 't, N: Node> Stepped<'a, 't, N> {
    /// The world before any rank has started.
    pub(crate) fn new(config: &'a N::Config, run: Run<'a, 't>, left: Allowance) -> Self {
        let choices = Choices::by_steps(run.seed);
        let mut stepped = Self { world: World::new(config, run, choices), left };
        while let Some(place) = stepped.view().fault_due_at_the_start() {
            stepped.happen(place);
        }
        stepped
    }

    /// A copy that goes its own way, and keeps no trace.
    pub(crate) fn fork(&self) -> Self
    where
        N: Clone,
    {
        let World { site, ranks, strangers, notes, last_activity } = &self.world;
        let world = World {
            site: site.fork(),
            ranks: ranks.clone(),
            strangers: strangers.clone(),
            notes: notes.clone(),
            last_activity: *last_activity,
        };
        Self { world, left: self.left }
    }

    fn view(&self) -> View<'_, 'a, 't, N> {
        View(&self.world)
    }

    /// Those that must come are first, oldest first. None must once the job has ended.
    pub(crate) fn steps(&self) -> Steps {
        steps::list(self.view(), self.left)
    }

    pub(crate) fn left(&self) -> Allowance {
        self.left
    }

    /// Whether [`Self::extent`] can be trusted in this job, as long as [`Self::has_room`].
    pub(crate) fn knows_extents(&self) -> bool {
        extent::can_be_told::<N>(self.world.ranks.config(), self.world.site.model)
    }

    pub(crate) fn extent(&self, step: Step) -> Extent {
        extent::of_step(self.view(), step)
    }

    /// Whether the pairs cannot crowd each other out, however their steps are interleaved.
    pub(crate) fn has_room(&self) -> bool {
        extent::has_room(self.view())
    }

    /// A step that nothing is gained by putting off.
    pub(crate) fn harmless_step(&self) -> Option<Step> {
        steps::harmless(self.view(), self.left)
    }

    /// Two steps that are possible at once have the same name only if they do the same.
    pub(crate) fn name(&self, step: Step) -> String {
        names::of_step(self.view(), step)
    }

    /// A number that is the same for states that have the same futures.
    pub(crate) fn fingerprint(&self) -> u64
    where
        N: std::hash::Hash,
    {
        fingerprint::of(self.view(), self.left)
    }

    pub(crate) fn violation_count(&self) -> usize {
        self.world.ranks.verdict().violation_count()
    }

    /// Whether any node has closed a listener on the way here.
    pub(crate) fn has_closed_a_listener(&self) -> bool {
        self.world.ranks.has_closed_a_listener()
    }

    /// Takes the oldest step that must come, until the job has ended.
    pub(crate) fn play_out(&mut self) {
        while let Some(&step) = self.steps().first().filter(|step| step.must_come()) {
            self.take(step);
        }
    }

    /// Ends the job as one that would go round for ever, without time passing.
    pub(crate) fn call_it_endless(&mut self) {
        self.world.ranks.call_it_endless();
    }

    /// Judges the job as it stands.
    pub(crate) fn end(self) -> std::io::Result<RunResult> {
        let World { site, ranks, last_activity, .. } = &self.world;
        let has_stopped =
            self.view().agenda().is_empty() || ranks.is_cut_short() || ranks.verdict().is_done();
        let elapsed = if has_stopped { *last_activity } else { site.model.time_limit() };
        ending::conclude(self.world, elapsed)
    }

    pub(crate) fn take(&mut self, step: Step) {
        match step {
            Step::Happen(place) => self.happen_and_read(place),
            Step::Wait => self.world.site.timeline().wait(),
            Step::Early(place) => {
                self.left.timeouts -=
                    u32::from(matches!(self.view().event(place), Event::Timer(_)));
                self.happen(place);
            }
            Step::Split(place, len) => {
                self.left.splits -= 1;
                self.world.site.kernel.cx.choices.cut_reads_at(len);
                self.happen_and_read(place);
                self.world.site.kernel.cx.choices.cut_reads_at(usize::MAX);
            }
            Step::Join(place) => {
                *if self.left.joins > 0 { &mut self.left.joins } else { &mut self.left.splits } -=
                    1;
                self.arrive_together(place, |kind| matches!(kind, Kind::Data(_)));
            }
            Step::Unread(place) => {
                self.left.splits -= 1;
                self.happen(place);
            }
            Step::Overtake(place) => self.arrive_together(place, |_| true),
            Step::Lose(place) => {
                let is_listed =
                    self.left.losses > 0 && self.view().risks(place, PathMetrics::may_lose);
                *if is_listed { &mut self.left.losses } else { &mut self.left.faults } -= 1;
                let event = self.world.site.timeline().take(place);
                self.world.site.kernel.lose(event);
            }
            Step::Duplicate(place) => {
                let is_listed = self.left.duplicates > 0
                    && self.view().risks(place, PathMetrics::may_duplicate);
                *if is_listed { &mut self.left.duplicates } else { &mut self.left.faults } -= 1;
                let copy = self.view().event(place).clone();
                self.world.site.timeline().schedule(0, copy);
            }
            Step::Fault(index) => {
                self.left.faults -= 1;
                self.world.site.faults.set_stage(index, Stage::Pending);
                self.world.start_fault(index);
                if let Some(until) = self.world.site.model.faults[index].until {
                    self.world.site.schedule(until, Alarm::FaultEnds(index));
                }
            }
        }
        self.settle();
    }

    /// Handles the events that no node could notice. Their place in the order cannot matter.
    fn settle(&mut self) {
        while self.world.ranks.livelock().is_none() {
            self.world.flush();
            match self.view().first_unnoticed() {
                Some(place) => self.happen(place),
                None => return,
            }
        }
    }

    fn happen(&mut self, place: usize) {
        let event = self.world.site.timeline().take(place);
        self.world.handle(event);
    }

    /// Handles the oldest such event, and says whether there was one.
    fn happen_if(&mut self, is_it: impl Fn(&Event) -> bool) -> bool {
        let place = self.view().agenda().iter().position(|(_, event)| is_it(event));
        place.inspect(|&place| self.happen(place)).is_some()
    }

    fn look_at(&mut self, source: Source) -> bool {
        self.happen_if(|event| matches!(event, Event::Ready(woken) if *woken == source))
    }

    fn happen_and_read(&mut self, place: usize) {
        let view = self.view();
        let kernel = &self.world.site.kernel;
        let completions = |end: End| Source::QueuePair(end, Channel::Completions);
        let then = match *view.event(place) {
            Event::Arrive(from) if view.is_read_at_once(from) => {
                match kernel.tcp.holder(from.other()) {
                    Some(_) => [Some(Source::Stream(from.other())), None],
                    None => [Some(Source::Listener(kernel.tcp.listener_of(from))), None],
                }
            }
            Event::DialFails(end, _) => [Some(Source::Stream(end)), None],
            Event::PacketArrives(from, _) if kernel.rdma.is_requesting(from) => {
                [Some(Source::QueuePair(from.other(), Channel::ConnectionManager)), None]
            }
            Event::PacketArrives(from, _) if kernel.rdma.completes_at_once(from) => {
                [Some(completions(from.other())), Some(completions(from))]
            }
            Event::Ready(Source::QueuePair(end, Channel::Completions))
                if kernel.rdma.is_flushing(end) =>
            {
                while self.world.ranks.livelock().is_none()
                    && self.world.site.kernel.rdma.is_flushing(end)
                    && self.look_at(completions(end))
                {}
                return;
            }
            Event::DatagramArrives(..) => {
                let others = view.agenda().len() - 1;
                self.happen(place);
                if self.view().agenda().len() > others {
                    self.happen(others);
                }
                return;
            }
            _ => [None, None],
        };
        self.happen(place);
        for source in then.into_iter().flatten() {
            self.look_at(source);
        }
    }

    fn arrive_together(&mut self, place: usize, comes: impl Fn(Kind) -> bool) {
        let Event::Arrive(from) = *self.view().event(place) else {
            unreachable!("only segments arrive together")
        };
        let arrival = Event::Arrive(from);
        while self.world.site.is_live(&arrival)
            && self.world.site.kernel.tcp.on_its_way(from).next().is_some_and(&comes)
            && self.happen_if(|event| matches!(event, Event::Arrive(end) if *end == from))
        {}
        self.look_at(Source::Stream(from.other()));
    }
}
