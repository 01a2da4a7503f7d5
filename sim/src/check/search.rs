//! The breadth-first search. It has one thread, so that its result is the same every time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use super::findings::{Findings, Witness};
use super::graph::{Edge, Graph, StateId};
use super::memory::MemoryBudget;
use super::reduction::{Move, Reduction};
use super::space::{Place, Space};
use super::{Bounds, Limit, livelock};
use crate::watchdog::{catch, lock};

/// Memory is looked at for each of the first states, which may be huge, and then once in so many.
const LOOK_EVERY: usize = 16;
const FIRST_STATES: usize = 4096;

/// What the search shares with the thread that watches it, and leaves behind if it gets stuck.
#[derive(Default)]
pub(super) struct Record {
    pub(super) graph: Arc<Graph>,
    pub(super) findings: Findings,
    pub(super) depth: u32,
    pub(super) waiting: usize,
    /// The step that is being taken.
    pub(super) trying: Option<Edge>,
    pub(super) stopped_by: Option<Limit>,
    /// The faults that struck in some order.
    pub(super) struck: BTreeSet<usize>,
    pub(super) marks: BTreeSet<String>,
    /// Whether some state was too deep to expand.
    pub(super) too_deep: bool,
    /// Whether it was stopped for having as many states as it was allowed.
    pub(super) is_large: bool,
    /// The reductions to start again with, since these may have left something out.
    pub(super) fallback: Option<Reduction>,
}

impl Record {
    pub(super) fn growing_graph(&mut self) -> &mut Graph {
        Arc::get_mut(&mut self.graph).expect("it is shared only once it is whole")
    }

    pub(super) fn is_over(&self) -> bool {
        self.stopped_by.is_some()
            || self.is_large
            || self.fallback.is_some()
            || self.findings.failure.is_some()
    }

    /// Takes what has struck and what has been marked in a space.
    pub(super) fn take_census(&mut self, space: &Space) {
        let counts = space.census.counts();
        self.struck.extend(&counts.struck);
        self.marks.extend(counts.marks.iter().cloned());
    }
}

pub(super) fn search(space: &Space, bounds: &Bounds, most_states: usize, record: &Mutex<Record>) {
    let memory = MemoryBudget::new(bounds.memory_mib, &space.scenario.model);
    let mut search = Search { space, record, memory, kept: VecDeque::new(), most_kept: None };
    if catch(|| search.explore(bounds.depth, most_states)).is_err() {
        search.record().stopped_by = Some(Limit::BrokenStep);
    }
    search.record().take_census(space);
    search.kept.clear();
    search.find_livelock();
}

struct Search<'a> {
    space: &'a Space<'a>,
    record: &'a Mutex<Record>,
    memory: MemoryBudget,
    /// States that wait to be expanded, in order. The others are made again from the start.
    kept: VecDeque<(StateId, Place<'a>)>,
    /// Set once half of the memory is in use, so that the graph may take the rest.
    most_kept: Option<usize>,
}

impl<'a> Search<'a> {
    fn record(&self) -> MutexGuard<'a, Record> {
        lock(self.record)
    }

    /// States are numbered as they are found, so counting up is going breadth first.
    fn explore(&mut self, deepest: u32, most_states: usize) {
        let start = self.space.start();
        self.record().growing_graph().add_start(start.fingerprint());
        if start.has_ended() {
            self.judge(0, &start);
        }
        self.mind_memory();
        let mut depth = 0;
        let mut first_deeper = 1;
        for state in 0.. {
            let mut record = self.record();
            let found = record.graph.states();
            record.is_large = found > most_states;
            record.fallback = self.space.fallback();
            if state == found || record.is_over() {
                return;
            }
            if state == first_deeper {
                depth += 1;
                first_deeper = found;
            }
            record.depth = depth;
            record.waiting = found - state - 1;
            drop(record);
            self.expand(state as StateId, depth < deepest);
        }
    }

    fn expand(&mut self, state: StateId, may_go_deeper: bool) {
        let place = if self.kept.front().is_some_and(|(kept, _)| *kept == state) {
            self.kept.pop_front().expect("it has a front").1
        } else {
            let path = self.record().graph.path(state);
            self.space.reach(&path)
        };
        let moves = self.space.moves(&place);
        if !may_go_deeper {
            self.record().too_deep |= !moves.is_empty();
            return;
        }
        for (nth, next) in (0..).zip(moves) {
            let mut record = self.record();
            if record.is_over() {
                return;
            }
            record.trying = Some((state, nth));
            drop(record);
            self.take(&place, next, (state, nth));
        }
    }

    fn take(&mut self, from: &Place<'a>, next: Move, edge: Edge) {
        let mut place = from.fork();
        self.space.advance(&mut place, next, |_, _| {});
        let fingerprint = place.fingerprint();
        let (state, is_new) = self.record().growing_graph().add(edge, fingerprint);
        if !is_new {
            return;
        }
        // A violation counts from the step that commits it, though the job goes on.
        if place.position.violation_count() > from.position.violation_count() || place.has_ended() {
            self.judge(state, &place);
        }
        if self.most_kept.is_none_or(|most| self.kept.len() < most) {
            self.kept.push_back((state, place));
        }
        if (state as usize) < FIRST_STATES || (state as usize).is_multiple_of(LOOK_EVERY) {
            self.mind_memory();
        }
    }

    fn judge(&self, state: StateId, place: &Place) {
        let result = self.space.judge(place.position.fork());
        // An abort ends the other pairs too, wherever they have got to.
        if result.passed && !result.failures.is_empty() {
            self.space.give_up_on_pairs();
        }
        let Record { graph, findings, .. } = &mut *self.record();
        let witness = || Witness { path: graph.path(state), repeat: Vec::new() };
        findings.add(witness, &result, &self.space.scenario.model.expect);
    }

    fn mind_memory(&mut self) {
        let mut record = self.record();
        if !self.memory.has_room_for(record.graph.bytes_needed_soon(LOOK_EVERY)) {
            record.stopped_by.get_or_insert(Limit::Memory);
        }
        if self.memory.is_half_spent() {
            self.most_kept.get_or_insert(self.kept.len().max(1));
        }
    }

    fn find_livelock(&mut self) {
        let mut record = self.record();
        if record.is_over() {
            return;
        }
        record.trying = None;
        // The watching thread must be able to read the record meanwhile.
        let graph = Arc::clone(&record.graph);
        let mut findings = record.findings.clone();
        drop(record);
        let Some(cycles) = graph.cycles(|bytes| self.memory.has_room_for(bytes)) else {
            self.record().stopped_by = Some(Limit::Memory);
            return;
        };
        if self.space.reduction.pairs && !cycles.is_empty() {
            self.space.give_up_on_pairs();
            return self.record().fallback = self.space.fallback();
        }
        livelock::find(self.space, &graph, cycles, &mut findings, || self.record().is_over());
        self.record().findings = findings;
    }
}
