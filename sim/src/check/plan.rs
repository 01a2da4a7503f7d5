//! Which searches are run, in which order and with which reductions.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use super::deep::{Pool, Work};
use super::memory::MemoryBudget;
use super::reduction::Reduction;
use super::search::{self, Record};
use super::space::Space;
use super::{Bounds, Limit, Progress, commutation};
use crate::engine::Allowance;
use crate::scenario::Scenario;
use crate::watchdog::{Abandoned, Heartbeat, PATIENCE, Watchdog, catch, lock};

/// A search with more states than this goes depth first. Most failures come before that.
const FEW_STATES: usize = 10_000;
/// More would mostly wait for the one graph.
const MOST_THREADS: usize = 8;

pub(super) type Watch<'w> = &'w mut dyn FnMut(Progress) -> ControlFlow<()>;

/// All that a search's thread needs.
#[derive(Clone)]
pub(super) struct Plan {
    /// With the faults that may be added.
    pub(super) scenario: Scenario,
    allowance: Allowance,
    pub(super) bounds: Bounds,
    pub(super) reduction: Reduction,
    /// Whether the failure that it has found may have a shorter way.
    pub(super) has_gone_deep: bool,
}

impl Plan {
    pub(super) fn new(scenario: Scenario, allowance: Allowance, bounds: &Bounds) -> Self {
        let (bounds, reduction) = (bounds.clone(), Reduction::default());
        let mut plan = Self { scenario, allowance, bounds, reduction, has_gone_deep: false };
        if plan.bounds.reduce {
            let pairs = plan.space(&Heartbeat::default()).start().position.knows_extents();
            plan.reduction = Reduction { arrivals: true, pairs };
        }
        plan
    }

    pub(super) fn space<'a>(&'a self, heartbeat: &'a Heartbeat) -> Space<'a> {
        Space::new(&self.scenario, self.allowance, self.reduction, heartbeat)
    }

    /// Searches until no reduction that it has used is in doubt.
    pub(super) fn carry_out(&mut self, watch: Watch) -> Record {
        loop {
            let mut record = self.search(watch);
            let has_failed = record.findings.failure.is_some();
            if !record.is_over() && self.reduction.pairs && !self.pairs_commute(&record) {
                record.fallback = Some(Reduction { pairs: false, ..self.reduction });
            }
            // A failure is real, whatever has been left out.
            match record.fallback.filter(|_| !has_failed && record.stopped_by.is_none()) {
                Some(fallback) => self.reduction = fallback,
                None => return record,
            }
        }
    }

    fn search(&mut self, watch: Watch) -> Record {
        // A program's answers are remembered in one place, and cost more than the search.
        let is_program = self.scenario.nodes.is_program();
        let first = self.breadth_first(if is_program { usize::MAX } else { FEW_STATES }, watch);
        let is_settled = first.stopped_by.is_some() || first.fallback.is_some();
        if !first.is_large || is_settled || first.findings.failure.is_some() {
            return first;
        }
        let mut deep_failure = None;
        if first.findings.most_telling().is_none() {
            let Work { record, has_given_up, .. } = self.depth_first(watch);
            deep_failure = record.findings.failure.is_some().then(|| record.findings.clone());
            let is_short_of_memory = record.stopped_by == Some(Limit::Memory);
            if deep_failure.is_none() && !has_given_up && !is_short_of_memory {
                return record;
            }
        }
        let mut record = self.breadth_first(usize::MAX, watch);
        if let Some(findings) = deep_failure.filter(|_| record.findings.failure.is_none()) {
            (record.findings, record.trying, self.has_gone_deep) = (findings, None, true);
        }
        record
    }

    fn breadth_first(&self, most_states: usize, watch: Watch) -> Record {
        let shared = Arc::new(Mutex::new(Record::default()));
        let (plan, record) = (self.clone(), Arc::clone(&shared));
        let work = move |heartbeat: &Heartbeat| {
            search::search(&plan.space(heartbeat), &plan.bounds, most_states, &record)
        };
        let look = || show(&mut lock(&shared), watch);
        let ended = Watchdog::default().run(self.scenario.patience(PATIENCE), work, look);
        let mut record = std::mem::replace(&mut *lock(&shared), over());
        if ended == Err(Abandoned::Stuck) {
            record.stopped_by = Some(Limit::BrokenStep);
        }
        record
    }

    fn depth_first(&self, watch: Watch) -> Work {
        let pool = Arc::new(Pool::default());
        let help = |look: &mut dyn FnMut() -> ControlFlow<()>| {
            let (plan, own) = (self.clone(), Arc::clone(&pool));
            let work = move |heartbeat: &Heartbeat| own.help(&plan.space(heartbeat), &plan.bounds);
            let is_stuck = Watchdog::default().run(PATIENCE, work, look).is_err();
            pool.lock().has_given_up |= is_stuck;
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        std::thread::scope(|scope| {
            for _ in 1..threads.min(MOST_THREADS) {
                let helper = || help(&mut || ControlFlow::Continue(()));
                // The others do the work of one that cannot be had.
                let _ = std::thread::Builder::new().spawn_scoped(scope, helper);
            }
            help(&mut || show(&mut pool.lock().record, watch));
        });
        let mut work = std::mem::take(&mut *pool.lock());
        pool.lock().record = over();
        if !work.has_given_up && !work.record.is_over() {
            let mut memory = MemoryBudget::new(self.bounds.memory_mib, &self.scenario.model);
            let cycles = work.record.graph.cycles(|bytes| memory.has_room_for(bytes));
            work.has_given_up = cycles.is_none_or(|cycles| !cycles.is_empty());
            work.record.depth = work.record.graph.depth();
        }
        work
    }

    fn pairs_commute(&self, record: &Record) -> bool {
        let (plan, findings) = (self.clone(), record.findings.clone());
        let work = move |heartbeat: &Heartbeat| {
            let holds =
                || commutation::holds(&plan.space(heartbeat), &findings, commutation::WALKS);
            catch(holds).unwrap_or(false)
        };
        Watchdog::default().run(PATIENCE, work, || ControlFlow::Continue(())) == Ok(true)
    }
}

/// A node that never returned may do so after all, and must then find the search over.
fn over() -> Record {
    Record { stopped_by: Some(Limit::Interrupted), ..Record::default() }
}

fn show(record: &mut Record, watch: Watch) -> ControlFlow<()> {
    let Record { waiting, depth, .. } = *record;
    if watch(Progress { states: record.graph.states(), waiting, depth }).is_break() {
        record.stopped_by.get_or_insert(Limit::Interrupted);
    }
    ControlFlow::Continue(())
}
