//! The search of a large job: depth first, on every core.
//!
//! It holds few worlds at a time, where going breadth first holds a whole level. But the order in which
//! it comes on states differs from run to run. So it serves only to show that every end is clean, for
//! which the order does not matter, and gives up at anything else.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::findings::Witness;
use super::graph::StateId;
use super::memory::MemoryBudget;
use super::search::Record;
use super::space::{Place, Space};
use super::{Bounds, Limit};
use crate::watchdog::{catch, lock};

/// Each thread looks at the memory once in so many states.
const LOOK_EVERY: usize = 256;
/// An idle thread sees that the search has been stopped within this time.
const LONGEST_NAP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Pool {
    work: Mutex<Work>,
    has_changed: Condvar,
}

#[derive(Default)]
pub(super) struct Work {
    pub(super) record: Record,
    /// Whether it has met something that only going breadth first can settle.
    pub(super) has_given_up: bool,
    /// States that wait for any thread. A world cannot change threads, so each is made again.
    shared: Vec<StateId>,
    busy: usize,
    idle: usize,
}

impl Work {
    fn is_over(&self) -> bool {
        self.has_given_up || self.record.is_over()
    }
}

impl Pool {
    pub(super) fn lock(&self) -> MutexGuard<'_, Work> {
        lock(&self.work)
    }

    /// Takes part in the search until it is over.
    pub(super) fn help(&self, space: &Space, bounds: &Bounds) {
        let mut memory = MemoryBudget::new(bounds.memory_mib, &space.scenario.model);
        let start = space.start().fingerprint();
        let mut work = self.lock();
        if !work.is_over() && work.record.graph.states() == 0 {
            work.record.growing_graph().add_start(start);
            work.shared.push(0);
        }
        while !work.is_over() && (work.busy > 0 || !work.shared.is_empty()) {
            let Some(state) = work.shared.pop() else {
                work.idle += 1;
                let woken = self.has_changed.wait_timeout(work, LONGEST_NAP);
                work = woken.unwrap_or_else(PoisonError::into_inner).0;
                work.idle -= 1;
                continue;
            };
            work.busy += 1;
            let path = work.record.graph.path(state);
            drop(work);
            let first = || Waiting { state, depth: path.len() as u32, place: space.reach(&path) };
            let has_panicked = catch(|| self.explore(space, bounds, &mut memory, first())).is_err();
            work = self.lock();
            work.busy -= 1;
            work.has_given_up |= has_panicked;
        }
        work.record.take_census(space);
        self.has_changed.notify_all();
    }

    fn explore(&self, space: &Space, bounds: &Bounds, memory: &mut MemoryBudget, first: Waiting) {
        let mut stack = vec![first];
        let mut targets = Vec::new();
        for count in 1.. {
            let Some(Waiting { state, depth, place }) = stack.pop() else { return };
            if place.position.violation_count() > 0 || place.has_ended() {
                self.judge(space, state, &place);
            }
            let moves = space.moves(&place);
            let mut from = Some(place);
            for (nth, &next) in (0..).zip(&moves) {
                // The last move needs no copy.
                let is_last = nth as usize + 1 == moves.len();
                let place = if is_last { from.take() } else { from.as_ref().map(Place::fork) };
                let mut place = place.expect("only the last move takes it");
                space.advance(&mut place, next, |_, _| {});
                let fingerprint = place.fingerprint();
                let mut work = self.lock();
                if work.is_over() {
                    return;
                }
                let (id, is_new) =
                    work.record.growing_graph().find_or_add((state, nth), fingerprint);
                drop(work);
                targets.push(id);
                if is_new {
                    stack.push(Waiting { state: id, depth: depth + 1, place });
                }
            }

            let mut work = self.lock();
            work.has_given_up |= depth >= bounds.depth;
            if work.is_over() {
                return;
            }
            work.record.fallback = space.fallback();
            let graph = work.record.growing_graph();
            (0..).zip(targets.drain(..)).for_each(|(nth, id)| graph.add_target((state, nth), id));
            if count % LOOK_EVERY == 0
                && !memory.has_room_for(graph.bytes_needed_soon(4 * LOOK_EVERY))
            {
                work.record.stopped_by = Some(Limit::Memory);
            }
            (work.record.depth, work.record.waiting) = (depth, stack.len());
            // The oldest is likely to lead to the most.
            if work.idle > work.shared.len() && stack.len() > 1 {
                work.shared.push(stack.remove(0).state);
                self.has_changed.notify_one();
            }
        }
    }

    fn judge(&self, space: &Space, state: StateId, place: &Place) {
        let result = space.judge(place.position.fork());
        let Work { record: Record { graph, findings, .. }, has_given_up, .. } = &mut *self.lock();
        let witness = || Witness { path: graph.path(state), repeat: Vec::new() };
        findings.add(witness, &result, &space.scenario.model.expect);
        *has_given_up |= !result.is_clean();
    }
}

struct Waiting<'a> {
    state: StateId,
    depth: u32,
    place: Place<'a>,
}
