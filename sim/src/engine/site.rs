//! All that is around the ranks: the kernel, the alarms, the faults and the trace.

use wireup_protocol::Rank;

use super::alarms::{Alarm, Alarms};
use super::faults::{ActiveFaults, Stage};
use super::notes::Notes;
use super::{process_of, rank_of};
use crate::kernel::{AlarmId, Event, Kernel, Misuse, Notice, Pipe, ProcessId, Timeline};
use crate::model::Model;
use crate::model::faults::{Effect, Milestone};
use crate::model::time::{Micros, Times};
use crate::trace::{Change, Trace};

pub(super) struct Site<'a, 't, T, P: Pipe> {
    pub(super) model: &'a Model,
    pub(super) kernel: Kernel<'a, P>,
    pub(super) alarms: Alarms<T>,
    pub(super) faults: ActiveFaults<'a>,
    pub(super) trace: Trace<'t>,
    pub(super) times: Times,
    /// When an event last set a fault off.
    fault_triggered_at: Option<Micros>,
}

impl<'a, 't, T, P: Pipe> Site<'a, 't, T, P> {
    pub(super) fn new(
        model: &'a Model,
        kernel: Kernel<'a, P>,
        faults: ActiveFaults<'a>,
        trace: Trace<'t>,
    ) -> Self {
        let is_timed = kernel.cx.choices.by_chance();
        Self {
            times: if is_timed { model.topology.network.times } else { Times::FREE },
            model,
            kernel,
            alarms: Alarms::with_room(model.size() as usize),
            faults,
            trace,
            fault_triggered_at: None,
        }
    }

    /// A copy that keeps no trace.
    pub(super) fn fork(&self) -> Self
    where
        T: Clone,
        Kernel<'a, P>: Clone,
    {
        let Self { model, kernel, alarms, faults, trace: _, times, fault_triggered_at } = self;
        Self {
            model,
            kernel: kernel.clone(),
            alarms: alarms.clone(),
            faults: faults.clone(),
            trace: Trace::off(),
            times: *times,
            fault_triggered_at: *fault_triggered_at,
        }
    }

    #[inline(always)]
    pub(super) fn now(&self) -> Micros {
        self.kernel.cx.timeline.now()
    }

    #[inline(always)]
    pub(super) fn timeline(&mut self) -> &mut Timeline {
        &mut self.kernel.cx.timeline
    }

    #[inline]
    pub(super) fn schedule(&mut self, after: Micros, alarm: Alarm<T>) -> AlarmId {
        let is_timer = matches!(alarm, Alarm::Timer(..));
        let id = self.alarms.add(alarm);
        self.timeline().schedule(after, if is_timer { Event::Timer(id) } else { Event::Alarm(id) });
        id
    }

    /// Whether what an event is about still exists.
    #[inline(always)]
    pub(super) fn is_live(&self, event: &Event) -> bool {
        match event {
            Event::Timer(_) | Event::Alarm(_) => self.alarms.of(event).is_some(),
            _ => self.kernel.is_live(event),
        }
    }

    /// None for a stranger.
    #[inline(always)]
    pub(super) fn rank(&self, process: ProcessId) -> Option<Rank> {
        (process.0 < self.model.size()).then(|| rank_of(process))
    }

    #[inline(always)]
    pub(super) fn rank_woken_by(&self, event: &Event) -> Option<Rank> {
        match *event {
            Event::Ready(source) => self.rank(self.kernel.owner(source)?),
            _ => self.alarms.of(event)?.rank(),
        }
    }

    pub(super) fn name(&self, process: ProcessId) -> String {
        self.rank(process).map_or("a stranger".to_owned(), |rank| format!("rank {rank}"))
    }

    /// Schedules the faults that follow no event, and returns when each rank starts.
    pub(super) fn arm_faults(&mut self) -> Vec<Micros> {
        let model = self.model;
        let choices = &self.kernel.cx.choices;
        let delay = |rank| choices.start_delay(process_of(Rank(rank)), model.start_skew);
        let mut starts: Vec<Micros> = (0..model.size()).map(delay).collect();
        for (index, fault) in model.faults.iter().enumerate() {
            match fault.effect {
                Effect::LateStart { rank, by } if fault.at + by > 0 => {
                    starts[rank.index()] += fault.at + by;
                    self.strike(index);
                }
                Effect::LateStart { .. } => {}
                _ if fault.after.is_none() => self.arm(index),
                _ => {}
            }
        }
        starts
    }

    pub(super) fn arm(&mut self, index: usize) {
        let fault = &self.model.faults[index];
        self.schedule(fault.at, Alarm::FaultStarts(index));
        if let Some(until) = fault.until {
            self.schedule(until, Alarm::FaultEnds(index));
        }
    }

    /// Counts an event towards the faults that wait for it.
    #[inline]
    pub(super) fn milestone(&mut self, rank: Rank, event: Milestone) {
        if self.faults.counts_milestones() {
            self.count(rank, event, None);
        }
    }

    pub(super) fn mark(&mut self, rank: Rank, name: &str) {
        if self.faults.counts_milestones() {
            self.count(rank, Milestone::Mark, Some(name));
        }
    }

    fn count(&mut self, rank: Rank, event: Milestone, mark: Option<&str>) {
        for fault in self.faults.milestone(rank, (event, mark), self.now()) {
            self.fault_triggered_at = Some(self.now());
            self.arm(fault);
        }
    }

    /// Files what the kernel has noticed, and returns the misuses of queue pairs among it.
    pub(super) fn take_notices(&mut self, notes: &mut Notes) -> Vec<(ProcessId, Misuse)> {
        let mut misuses = Vec::new();
        for notice in self.kernel.cx.take_notices() {
            match notice {
                Notice::Found(flow, finding) => notes.set(flow, finding),
                Notice::Cleared(flow) => notes.clear(flow),
                Notice::Failed(flow) => notes.make_fatal(flow),
                Notice::Struck(fault) => self.strike(fault),
                Notice::Misused(process, misuse) => misuses.push((process, misuse)),
            }
        }
        misuses
    }

    /// If so, what is sent in this instant must wait until the fault is in force.
    #[inline(always)]
    pub(super) fn has_just_triggered_a_fault(&self) -> bool {
        self.fault_triggered_at == Some(self.now())
    }

    /// The rank has started, or has opened something that a stranger can dial.
    #[inline]
    pub(super) fn release_waiting_faults(&mut self, rank: Rank) {
        for index in self.faults.take_waiting(rank) {
            self.schedule(0, Alarm::FaultStarts(index));
        }
    }

    pub(super) fn strike(&mut self, fault: usize) {
        self.faults.strike(fault, self.now());
    }

    /// Returns the stage that the fault was in.
    pub(super) fn set_fault_stage(&mut self, index: usize, stage: Stage) -> Stage {
        let earlier = self.faults.set_stage(index, stage);
        let starts = stage == Stage::Active;
        if starts || earlier == Stage::Active {
            let change = Change { index, kind: self.model.faults[index].name, starts };
            self.trace.record(self.now(), None, &change);
        }
        earlier
    }
}
