//! Where each fault of a run stands: what it waits for, whether it is in force, and whether it struck.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use wireup_protocol::Rank;
use wireup_protocol::job::FaultReport;

use super::Census;
use crate::model::faults::{self, Effect, Fault, Milestone};
use crate::model::time::Micros;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Pending,
    Active,
    Over,
}

#[derive(Clone)]
pub(super) struct ActiveFaults<'a> {
    faults: &'a [Fault],
    stages: Vec<Stage>,
    struck_at: Vec<Option<Micros>>,
    /// The faults that follow an event, each with how often that has happened.
    anchored: Vec<(usize, u32)>,
    /// The faults that are due, and wait for a rank to start or to listen.
    waiting: BTreeMap<Rank, Vec<usize>>,
    census: Option<&'a Census>,
}

impl<'a> ActiveFaults<'a> {
    pub(super) fn new(faults: &'a [Fault], census: Option<&'a Census>) -> Self {
        let anchored = faults.iter().enumerate().filter(|(_, fault)| fault.after.is_some());
        Self {
            faults,
            stages: vec![Stage::Pending; faults.len()],
            struck_at: vec![None; faults.len()],
            anchored: anchored.map(|(index, _)| (index, 0)).collect(),
            waiting: BTreeMap::new(),
            census,
        }
    }

    pub(super) fn stage(&self, fault: usize) -> Stage {
        self.stages[fault]
    }

    /// Returns the stage that it was in.
    pub(super) fn set_stage(&mut self, fault: usize, stage: Stage) -> Stage {
        std::mem::replace(&mut self.stages[fault], stage)
    }

    /// Whether the fault happens only when a step says so.
    pub(super) fn is_on_call(&self, fault: usize) -> bool {
        self.faults[fault].after.is_some_and(|anchor| anchor.event == Milestone::Step)
    }

    #[inline(always)]
    pub(super) fn counts_milestones(&self) -> bool {
        !self.anchored.is_empty() || self.census.is_some()
    }

    /// Returns the faults whose event this is.
    pub(super) fn milestone(&mut self, rank: Rank, event: Milestone, now: Micros) -> Vec<usize> {
        if let Some(census) = self.census {
            let mut counts = census.counts();
            let (count, last) = counts.milestones.entry(event).or_default();
            *count += 1;
            *last = now;
        }
        let mut due = Vec::new();
        for (index, seen) in &mut self.anchored {
            let anchor = self.faults[*index].after.expect("it is listed as anchored");
            if anchor.event == event
                && anchor.rank.is_none_or(|own| own == rank)
                && now <= anchor.by
            {
                *seen = seen.saturating_add(1);
                due.extend((*seen == anchor.nth).then_some(*index));
            }
        }
        due
    }

    pub(super) fn wait_for(&mut self, rank: Rank, fault: usize) {
        self.waiting.entry(rank).or_default().push(fault);
    }

    #[inline]
    pub(super) fn take_waiting(&mut self, rank: Rank) -> Vec<usize> {
        self.waiting.remove(&rank).unwrap_or_default()
    }

    pub(super) fn strike(&mut self, fault: usize, now: Micros) {
        if self.struck_at[fault].is_none() {
            self.struck_at[fault] = Some(now);
            self.census.inspect(|census| _ = census.counts().struck.insert(fault));
        }
    }

    /// The pauses that hold a rank at present.
    pub(super) fn pauses_of(&self, rank: Rank) -> impl Iterator<Item = usize> + '_ {
        (0..self.faults.len()).filter(move |&index| {
            self.stages[index] == Stage::Active
                && matches!(self.faults[index].effect, Effect::Pause(paused) if paused == rank)
        })
    }

    /// A pause strikes when it keeps its rank from something.
    pub(super) fn strike_pauses(&mut self, rank: Rank, now: Micros) {
        for pause in self.pauses_of(rank).collect::<Vec<_>>() {
            self.strike(pause, now);
        }
    }

    pub(super) fn reports(&self) -> Vec<FaultReport> {
        let mut reports = faults::reports(self.faults);
        for (report, struck_at) in reports.iter_mut().zip(&self.struck_at) {
            report.struck_at_ns = struck_at.map(|at| at * 1000);
        }
        reports
    }

    /// Hashes what can change the future. Whether a fault that is on call lasts shows in the agenda.
    pub(super) fn hash(&self, now: Micros, state: &mut impl Hasher) {
        let Self { faults, stages, anchored, waiting, struck_at: _, census: _ } = self;
        for index in (0..faults.len()).filter(|&index| !self.is_on_call(index)) {
            stages[index].hash(state);
        }
        for &(index, seen) in anchored.iter().filter(|(index, _)| !self.is_on_call(*index)) {
            if let Some(anchor) = faults[index].after.filter(|anchor| seen < anchor.nth) {
                let time_left = (anchor.by != Micros::MAX).then(|| anchor.by.checked_sub(now));
                (index, seen, time_left).hash(state);
            }
        }
        waiting.hash(state);
    }
}
