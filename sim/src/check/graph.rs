//! The states found so far, and the steps between them.

use std::collections::hash_map::Entry;
use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

/// States are numbered as they are found.
pub(super) type StateId = u32;

/// A state, and the place of one of its steps among them.
pub(super) type Edge = (StateId, u32);

#[derive(Default)]
pub(super) struct Graph {
    ids: FxHashMap<u64, StateId>,
    /// How each state was first reached. The start's entry means nothing.
    parents: Vec<Edge>,
    /// Where each state's steps are in `targets`.
    spans: Vec<Range<u32>>,
    targets: Vec<StateId>,
}

impl Graph {
    pub(super) fn states(&self) -> usize {
        self.parents.len()
    }

    pub(super) fn transitions(&self) -> usize {
        self.targets.len()
    }

    /// What the next `more` states, and the search for cycles, may allocate at once.
    pub(super) fn bytes_needed_soon(&self, more: usize) -> usize {
        const PER_BUCKET: usize = 20;
        // Each state brings several steps, and some lead to no new state.
        const STEPS_PER_STATE: usize = 256;
        let doubled = |len: usize, capacity: usize, each: usize| {
            if len > capacity { 2 * each * capacity } else { 0 }
        };
        let states = self.states() + more;
        let steps = self.targets.len() + STEPS_PER_STATE * more;
        doubled(states, self.ids.capacity(), PER_BUCKET)
            + doubled(states, self.parents.capacity(), size_of::<Edge>())
            + doubled(states, self.spans.capacity(), size_of::<Range<u32>>())
            + doubled(steps, self.targets.capacity(), size_of::<StateId>())
            + 2 * size_of::<StateId>() * states
    }

    pub(super) fn add_start(&mut self, fingerprint: u64) {
        self.ids.insert(fingerprint, 0);
        self.parents.push((0, 0));
        self.spans.push(0..0);
    }

    /// Returns the state that the edge leads to, and whether it is new. The edges of one state come
    /// in order, with none between them.
    pub(super) fn add(&mut self, edge: Edge, fingerprint: u64) -> (StateId, bool) {
        let (id, is_new) = self.find_or_add(edge, fingerprint);
        self.add_target(edge, id);
        (id, is_new)
    }

    /// The first half of [`Self::add`], for which the edges may come in any order.
    pub(super) fn find_or_add(&mut self, edge: Edge, fingerprint: u64) -> (StateId, bool) {
        let (id, is_new) = match self.ids.entry(fingerprint) {
            Entry::Occupied(known) => (*known.get(), false),
            Entry::Vacant(place) => (*place.insert(self.parents.len() as StateId), true),
        };
        self.parents.extend(is_new.then_some(edge));
        self.spans.extend(is_new.then_some(0..0));
        (id, is_new)
    }

    /// The second half.
    pub(super) fn add_target(&mut self, edge: Edge, target: StateId) {
        self.targets.push(target);
        let end = u32::try_from(self.targets.len()).expect("memory runs out before that");
        self.spans[edge.0 as usize] = end - edge.1 - 1..end;
    }

    /// Where each of a state's steps leads; nothing if the search never got to it.
    pub(super) fn successors(&self, state: StateId) -> &[StateId] {
        let Range { start, end } = self.spans[state as usize];
        &self.targets[start as usize..end as usize]
    }

    /// The most steps that a shortest way to any state has.
    pub(super) fn depth(&self) -> u32 {
        let mut seen = vec![false; self.states()];
        seen[0] = true;
        let (mut level, mut depth) = (vec![0], 0);
        loop {
            let next = level.iter().flat_map(|&state| self.successors(state)).copied();
            level = next.filter(|&it| !std::mem::replace(&mut seen[it as usize], true)).collect();
            if level.is_empty() {
                return depth;
            }
            depth += 1;
        }
    }

    /// The way by which a state was first reached. Breadth first, that is a shortest one.
    pub(super) fn path(&self, mut state: StateId) -> Vec<Edge> {
        let mut path = Vec::new();
        while state != 0 {
            path.push(self.parents[state as usize]);
            state = self.parents[state as usize].0;
        }
        path.reverse();
        path
    }

    /// The sets of states that can go round among themselves. Each is in order, and so is the list.
    /// None if the bytes that finding them takes are not to be had.
    pub(super) fn cycles(
        &self,
        has_room_for: impl FnOnce(usize) -> bool,
    ) -> Option<Vec<Vec<StateId>>> {
        // For petgraph's copy, which grows by doubling, and for a list of each set.
        const PER_STATE: usize = 128;
        const PER_STEP: usize = 32;
        // Nearly all states come before any cycle. Peeling them off keeps petgraph's copy small.
        let mut ways_in = vec![0u32; self.states()];
        self.targets.iter().for_each(|&target| ways_in[target as usize] += 1);
        let mut loose: Vec<StateId> =
            (ways_in.first() == Some(&0)).then_some(0).into_iter().collect();
        while let Some(state) = loose.pop() {
            for &next in self.successors(state) {
                ways_in[next as usize] -= 1;
                loose.extend((ways_in[next as usize] == 0).then_some(next));
            }
        }
        let rest: Vec<StateId> =
            (0..).zip(ways_in).filter(|&(_, ways)| ways > 0).map(|(state, _)| state).collect();
        let steps: usize = rest.iter().map(|&state| self.successors(state).len()).sum();
        if rest.is_empty() {
            return Some(Vec::new());
        } else if !has_room_for(PER_STATE * rest.len() + PER_STEP * steps) {
            return None;
        }
        let node = |state: &StateId| rest.binary_search(state).ok().map(NodeIndex::new);
        let edges = rest.iter().flat_map(|from| {
            self.successors(*from).iter().filter_map(move |to| node(from).zip(node(to)))
        });
        let graph = DiGraph::<(), ()>::from_edges(edges);
        let mut cycles: Vec<Vec<StateId>> = petgraph::algo::kosaraju_scc(&graph)
            .into_iter()
            .filter(|nodes| nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0]))
            .map(|nodes| nodes.into_iter().map(|node| rest[node.index()]).collect())
            .collect();
        cycles.iter_mut().for_each(|states| states.sort_unstable());
        cycles.sort_unstable();
        Some(cycles)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_are_told_from_diamonds() {
        let successors: [&[u64]; 7] = [&[1, 2], &[3], &[3], &[4], &[5], &[4, 6], &[6]];
        let mut graph = Graph::default();
        graph.add_start(0);
        for (state, targets) in (0..).zip(successors) {
            (0..).zip(targets).for_each(|(step, &target)| _ = graph.add((state, step), target));
        }
        assert_eq!(graph.cycles(|_| true).unwrap(), [vec![4, 5], vec![6]]);
        assert_eq!(graph.cycles(|_| false), None);
        assert_eq!(graph.depth(), 5);
        assert_eq!(graph.path(4), [(0, 0), (1, 0), (3, 0)]);
    }
}
