//! The breadth-first search, as a stateright model.
//!
//! Its states are numbers. The worlds behind them stay on the checker's thread, and only for as long
//! as they wait to be expanded. It has one thread, so that its result is the same every time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};

use self_cell::self_cell;
use stateright::{Model, Property};

use super::Limit;
use super::findings::Findings;
use super::graph::{Edge, Graph, StateId};
use super::position::AnyPosition;
use super::space::Space;
use crate::guard::lock;
use crate::pulse::catch;
use crate::world::Steps;

/// Memory is looked at for each of the first states, which may be huge, and then once in so many.
const LOOK_EVERY: usize = 16;
const FIRST_STATES: usize = 4096;

/// What the checker's thread shares with the one that watches it.
#[derive(Default)]
pub(super) struct Record {
    pub(super) graph: Graph,
    pub(super) findings: Findings,
    pub(super) depth: u32,
    pub(super) waiting: usize,
    /// The step that is being taken.
    pub(super) trying: Option<Edge>,
    pub(super) stopped_by: Option<Limit>,
    /// Whether some state was too deep to expand.
    pub(super) too_deep: bool,
    /// Whether a step that was taken for harmless may not have been.
    pub(super) hurried_wrongly: bool,
}

impl Record {
    fn is_over(&self) -> bool {
        self.stopped_by.is_some() || self.hurried_wrongly || self.findings.failure.is_some()
    }
}

#[derive(Clone)]
pub(super) struct Search {
    pub(super) space: Arc<Space>,
    pub(super) record: Arc<Mutex<Record>>,
    pub(super) deepest: u32,
    pub(super) most_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct State {
    id: StateId,
    depth: u32,
}

impl Hash for State {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

struct Worlds<'a> {
    /// In order. The others are made again from the start when their turn comes.
    kept: VecDeque<(StateId, AnyPosition<'a>)>,
    room: usize,
    expanding: Option<(AnyPosition<'a>, Steps)>,
}

self_cell!(
    struct Frontier {
        owner: Arc<Space>,
        #[not_covariant]
        dependent: Worlds,
    }
);

thread_local! {
    static FRONTIER: RefCell<Option<Frontier>> = const { RefCell::new(None) };
}

impl Search {
    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    fn with_worlds<T>(&self, act: impl for<'a> FnOnce(&'a Arc<Space>, &mut Worlds<'a>) -> T) -> T {
        let empty = || {
            Frontier::new(self.space.clone(), |_| Worlds {
                kept: VecDeque::new(),
                room: usize::MAX,
                expanding: None,
            })
        };
        FRONTIER
            .with_borrow_mut(|frontier| frontier.get_or_insert_with(empty).with_dependent_mut(act))
    }

    /// Worlds get half of the memory, and the graph may take the rest.
    fn mind_memory(&self, worlds: &mut Worlds) {
        let used = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem);
        if used > self.most_bytes / 2 && worlds.room == usize::MAX {
            worlds.room = worlds.kept.len().max(1);
        }
        let mut record = self.record();
        if used + record.graph.bytes_needed_soon(LOOK_EVERY) > self.most_bytes / 20 * 19 {
            record.stopped_by = Some(Limit::Memory);
        }
    }

    fn step<'a>(&self, space: &'a Space, worlds: &mut Worlds<'a>, edge: Edge) -> Option<StateId> {
        let (from, steps) = worlds.expanding.as_ref()?;
        let mut position = from.fork();
        space.advance(&mut position, steps[edge.1 as usize], |_, _| {});
        let fingerprint = position.fingerprint();
        let (id, is_new) = self.record().graph.add(edge, fingerprint);
        if !is_new {
            return Some(id);
        }
        if position.violation_count() > from.violation_count() || position.steps().is_empty() {
            // A violation counts from the step that commits it, though the job goes on.
            let mut rest = position.fork();
            rest.play_out();
            let result = space.judge(rest);
            self.record().findings.add(id, Vec::new(), &result, &space.scenario.expect);
        }
        if space.hurries && position.has_closed_a_listener() {
            self.record().hurried_wrongly = true;
        }
        if worlds.kept.len() < worlds.room {
            worlds.kept.push_back((id, position));
        }
        if (id as usize) < FIRST_STATES || (id as usize).is_multiple_of(LOOK_EVERY) {
            self.mind_memory(worlds);
        }
        Some(id)
    }
}

impl Model for Search {
    type State = State;
    type Action = u32;

    fn init_states(&self) -> Vec<State> {
        let (start, mut record) = (self.space.start(), self.record());
        record.graph.add_start(start.fingerprint());
        if start.steps().is_empty() {
            record.findings.add(
                0,
                Vec::new(),
                &self.space.judge(start),
                &self.space.scenario.expect,
            );
        }
        vec![State { id: 0, depth: 0 }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<u32>) {
        self.with_worlds(|space, worlds| {
            let position = if worlds.kept.front().is_some_and(|(id, _)| *id == state.id) {
                worlds.kept.pop_front().map(|(_, position)| position)
            } else {
                None
            };
            let position = position.unwrap_or_else(|| {
                let path = self.record().graph.path(state.id);
                space.reach(&path, |_, _| {})
            });
            let (steps, mut record) = (position.steps(), self.record());
            (record.depth, record.waiting) =
                (state.depth, record.graph.states() - state.id as usize - 1);
            if state.depth < self.deepest {
                actions.extend(0..steps.len() as u32);
            } else {
                record.too_deep |= !steps.is_empty();
            }
            worlds.expanding = Some((position, steps));
        });
    }

    fn next_state(&self, state: &State, nth: u32) -> Option<State> {
        {
            let mut record = self.record();
            if record.is_over() {
                return None;
            }
            record.trying = Some((state.id, nth));
        }
        let step = || self.with_worlds(|space, worlds| self.step(space, worlds, (state.id, nth)));
        let id = catch(step).unwrap_or_else(|_| {
            self.record().stopped_by = Some(Limit::BrokenStep);
            None
        });
        Some(State { id: id?, depth: state.depth + 1 })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("nothing has ended the search", |search: &Self, _| {
            !search.record().is_over()
        })]
    }
}
