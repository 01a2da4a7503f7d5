//! Where each fault of a run stands: what it waits for, whether it is in force, and whether it struck.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use wireup_protocol::Rank;
use wireup_protocol::job::FaultReport;

use super::Census;
use crate::held::Held;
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
    stages: Held<Vec<Stage>>,
    struck_at: Held<Vec<Option<Micros>>>,
    /// The faults that follow an event, each with how often that has happened.
    anchored: Vec<(usize, u32)>,
    /// The faults that are due, and wait for a rank to start or to listen.
    waiting: BTreeMap<Rank, Vec<usize>>,
    census: Option<&'a Census>,
}

impl<'a> ActiveFaults<'a> {
    pub(super) fn new(faults: &'a [Fault], census: Option<&'a Census>) -> Self {
        let anchored = faults
            .iter()
            .enumerate()
            .filter(|(_, fault)| fault.after.is_some_and(|it| it.event != Milestone::Step));
        Self {
            faults,
            stages: vec![Stage::Pending; faults.len()].into(),
            struck_at: vec![None; faults.len()].into(),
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
    pub(super) fn milestone(
        &mut self,
        rank: Rank,
        (event, mark): (Milestone, Option<&str>),
        now: Micros,
    ) -> Vec<usize> {
        match (self.census.map(Census::counts), mark) {
            (Some(mut counts), None) => {
                let (count, last) = counts.milestones.entry(event).or_default();
                *count += 1;
                *last = now;
            }
            (Some(mut counts), Some(mark)) if !counts.marks.contains(mark) => {
                counts.marks.insert(mark.to_owned());
            }
            _ => {}
        }
        let mut due = Vec::new();
        for (index, seen) in &mut self.anchored {
            let anchor = self.faults[*index].after.expect("it is listed as anchored");
            if anchor.event == event
                && self.faults[*index].mark.as_deref() == mark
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

    pub(super) fn has_struck(&self, fault: usize) -> bool {
        self.struck_at[fault].is_some()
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

    fn active(&self) -> impl Iterator<Item = (usize, &'a Effect)> + '_ {
        let all = self.faults.iter().map(|fault| &fault.effect).enumerate();
        all.filter(|&(index, _)| self.stages[index] == Stage::Active)
    }

    /// The fault that keeps the store down at present.
    pub(super) fn store_down(&self) -> Option<usize> {
        self.active().find(|(_, effect)| matches!(effect, Effect::StoreDown)).map(|it| it.0)
    }

    /// Says whether the store is down, for something that then has to do without it.
    pub(super) fn strike_store_down(&mut self, now: Micros) -> bool {
        self.store_down().inspect(|&fault| self.strike(fault, now)).is_some()
    }

    /// How much longer the store takes over something.
    pub(super) fn strike_slow_store(&mut self, now: Micros) -> Micros {
        let delay = |(index, effect): (usize, &Effect)| match *effect {
            Effect::SlowStore(by) if by > 0 => Some((index, by)),
            _ => None,
        };
        let delays: Vec<_> = self.active().filter_map(delay).collect();
        delays.iter().for_each(|&(fault, _)| self.strike(fault, now));
        delays.iter().map(|(_, by)| by).sum()
    }

    pub(super) fn census(&self) -> Option<&'a Census> {
        self.census
    }

    pub(super) fn reports(&self) -> Vec<FaultReport> {
        let mut reports = faults::reports(self.faults);
        for (report, struck_at) in reports.iter_mut().zip(self.struck_at.iter()) {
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
        for &(index, seen) in anchored {
            if let Some(anchor) = faults[index].after.filter(|anchor| seen < anchor.nth) {
                let time_left = (anchor.by != Micros::MAX).then(|| anchor.by.checked_sub(now));
                (index, seen, time_left).hash(state);
            }
        }
        waiting.hash(state);
    }
}
