//! Jobs that go round for ever.
//!
//! A cycle counts only if it is fair: no step that must come stays possible all the way round without
//! being taken. Otherwise two ranks that chat while a third is never given its message would count.

use std::collections::{BTreeMap, VecDeque};

use super::findings::{Findings, Witness};
use super::graph::{Edge, Graph, StateId};
use super::reduction::Move;
use super::space::Space;
use crate::engine::Step;

/// It needs every step of every state, and so a search that does not go by pairs.
pub(super) fn find(
    space: &Space,
    graph: &Graph,
    cycles: Vec<Vec<StateId>>,
    findings: &mut Findings,
    is_stopped: impl Fn() -> bool,
) {
    for states in cycles {
        if findings.failure.is_some() || is_stopped() {
            return;
        }
        let mut component = Component { space, graph, states: &states, due: BTreeMap::new() };
        let Some(cycle) = component.fair_cycle() else { continue };
        let mut repeat = Vec::new();
        let mut takes_time = false;
        for (state, nth) in cycle {
            let mut place = space.reach(&graph.path(state));
            let Some(&step) = place.position.steps().get(nth as usize) else { continue };
            takes_time |= step == Step::Wait;
            space.advance(&mut place, Move::Step(step), |position, step| {
                repeat.push(position.name(step))
            });
        }
        // One that takes time is a hang at the time limit, as it is in a run.
        let path = graph.path(states[0]);
        let mut position = space.reach(&path).position;
        if !takes_time {
            position.call_it_endless();
        }
        let model = &space.scenario.model;
        let result = model.judge(position.end(), space.scenario.seed());
        findings.add(|| Witness { path, repeat }, &result, &model.expect);
    }
}

/// States that can all reach each other.
struct Component<'a> {
    space: &'a Space<'a>,
    graph: &'a Graph,
    states: &'a [StateId],
    due: BTreeMap<StateId, Vec<String>>,
}

impl Component<'_> {
    /// The names of a state's steps that must come. They are its first ones.
    fn due(&mut self, state: StateId) -> &[String] {
        self.due.entry(state).or_insert_with(|| {
            let position = self.space.reach(&self.graph.path(state)).position;
            let steps = position.steps().into_iter().filter(|step| step.must_come());
            steps.map(|step| position.name(step)).collect()
        })
    }

    /// From the state nearest to the start, back to it.
    fn fair_cycle(&mut self) -> Option<Vec<Edge>> {
        let (entry, mut cycle) = (self.states[0], Vec::<Edge>::new());
        let mut at = entry;
        for name in self.due(entry).to_vec() {
            let mut settles = |own: &mut Self, (state, nth): Edge| {
                let place = own.due(state).iter().position(|due| *due == name);
                place.is_none_or(|place| place == nth as usize)
            };
            if !cycle.iter().any(|&edge| settles(self, edge)) {
                cycle.extend(self.walk(at, &mut settles)?);
                at = self.target(*cycle.last()?);
            }
        }
        if at != entry {
            cycle.extend(self.walk(at, &mut |own, edge| own.target(edge) == entry)?);
        }
        Some(cycle)
    }

    fn target(&self, (state, nth): Edge) -> StateId {
        self.graph.successors(state)[nth as usize]
    }

    /// A shortest way within the component that ends with such an edge.
    fn walk(
        &mut self,
        from: StateId,
        is_goal: &mut dyn FnMut(&mut Self, Edge) -> bool,
    ) -> Option<Vec<Edge>> {
        let (mut parents, mut queue) = (BTreeMap::<StateId, Edge>::new(), VecDeque::from([from]));
        while let Some(state) = queue.pop_front() {
            for (nth, &next) in (0..).zip(self.graph.successors(state)) {
                if self.states.binary_search(&next).is_err() {
                    continue;
                }
                if is_goal(self, (state, nth)) {
                    let back = std::iter::successors(Some((state, nth)), |(state, _)| {
                        parents.get(state).copied()
                    });
                    return Some(back.collect::<Vec<_>>().into_iter().rev().collect());
                }
                if next != from && !parents.contains_key(&next) {
                    parents.insert(next, (state, nth));
                    queue.push_back(next);
                }
            }
        }
        None
    }
}
