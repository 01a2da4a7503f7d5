//! Three solvers for the assignment problem, each with Open MPI's tie-breaks.
//!
//! All take `weights[local][peer]`, where 0 means that the two cannot be paired, and return
//! `(local, peer)` pairs.

use std::collections::BTreeSet;

use petgraph::algo::bellman_ford;
use petgraph::graph::{DiGraph, NodeIndex};

/// With more interfaces than this on either side, Open MPI before 5.0 turns to [`greedy`].
pub const MAX_PERMUTATION_INTERFACES: usize = 8;

fn peers(weights: &[Vec<u64>]) -> usize {
    weights.iter().map(Vec::len).max().unwrap_or(0)
}

fn weight(weights: &[Vec<u64>], local: usize, peer: usize) -> u64 {
    weights.get(local).and_then(|row| row.get(peer)).copied().unwrap_or(0)
}

/// The best of all permutations: the most pairs, then the highest total. A tie goes to the one
/// that gives peer 0 the lowest local index, then peer 1, and so on. Pairs are in local order.
///
/// Returns `None` above [`MAX_PERMUTATION_INTERFACES`].
pub fn permutation(weights: &[Vec<u64>]) -> Option<Vec<(usize, usize)>> {
    let size = weights.len().max(peers(weights));
    if size > MAX_PERMUTATION_INTERFACES {
        return None;
    }
    // What the remaining peers can score depends only on which locals are taken, so 2^n subsets
    // stand in for n! orders.
    let mut best = vec![(0u32, 0u128); 1 << size];
    let score = |best: &[(u32, u128)], taken: usize, local: usize| {
        let (pairs, total) = best[taken | 1 << local];
        let weight = weight(weights, local, taken.count_ones() as usize);
        (pairs + u32::from(weight > 0), total + u128::from(weight))
    };
    let free = |taken: usize| (0..size).filter(move |local| taken & 1 << local == 0);
    for taken in (0..best.len()).rev() {
        best[taken] = free(taken).map(|local| score(&best, taken, local)).max().unwrap_or_default();
    }
    let mut taken = 0;
    let mut pairs = Vec::new();
    for peer in 0..size {
        let local = free(taken).find(|&local| score(&best, taken, local) == best[taken])?;
        taken |= 1 << local;
        if weight(weights, local, peer) > 0 {
            pairs.push((local, peer));
        }
    }
    pairs.sort_unstable();
    Some(pairs)
}

/// Each peer with its best local, best pair first. Ties go to the lowest local index and then the
/// lowest peer index. A local may serve many peers.
pub fn greedy(weights: &[Vec<u64>]) -> Vec<(usize, usize)> {
    let order = |&(local, peer): &(usize, usize)| {
        (std::cmp::Reverse(weight(weights, local, peer)), local, peer)
    };
    let best_for = |peer| (0..weights.len()).map(|local| (local, peer)).min_by_key(order);
    let mut pairs: Vec<_> = (0..peers(weights)).filter_map(best_for).collect();
    pairs.retain(|&(local, peer)| weight(weights, local, peer) > 0);
    pairs.sort_by_key(order);
    pairs
}

/// The most pairs and then the highest total, by cheapest augmenting paths. Pairs are in local
/// order. Weights are exact up to 2^40.
///
/// Ties fall out of the order of vertices and edges, which is Open MPI 5's. There the flow runs
/// from the process with the higher name, and `from_local` says whether that is this one.
pub fn bipartite(weights: &[Vec<u64>], from_local: bool) -> Vec<(usize, usize)> {
    let rows = weights.iter().enumerate();
    let edges =
        rows.flat_map(|(local, row)| (0..).zip(row).map(move |(peer, &it)| (local, peer, it)));
    sparse_bipartite(edges, from_local)
}

/// The same for `(local, peer, weight)`, in order.
pub(crate) fn sparse_bipartite(
    edges: impl Iterator<Item = (usize, usize, u64)>,
    from_local: bool,
) -> Vec<(usize, usize)> {
    let edges: Vec<_> =
        edges.filter(|edge| edge.2 > 0).map(|(a, b, it)| (a, b, it.min(1 << 40))).collect();
    clear_favourites(&edges).unwrap_or_else(|| by_augmenting_paths(&edges, from_local))
}

/// If each local has one best peer and no two have the same, no other matching is as good.
fn clear_favourites(edges: &[(usize, usize, u64)]) -> Option<Vec<(usize, usize)>> {
    let mut taken = BTreeSet::new();
    let favourite = |row: &[(usize, usize, u64)]| {
        let &(local, peer, best) = row.iter().max_by_key(|edge| edge.2)?;
        let is_clear = row.iter().filter(|edge| edge.2 == best).count() == 1;
        (is_clear && taken.insert(peer)).then_some((local, peer))
    };
    edges.chunk_by(|a, b| a.0 == b.0).map(favourite).collect()
}

fn by_augmenting_paths(edges: &[(usize, usize, u64)], from_local: bool) -> Vec<(usize, usize)> {
    let locals = edges.last().map_or(0, |edge| edge.0 + 1);
    let peers = edges.iter().map(|edge| edge.1 + 1).max().unwrap_or(0);
    let (source, sink) = (locals + peers, locals + peers + 1);
    let mut arcs = Vec::new();
    let mut outer_arcs = vec![None; source];
    for &(local, peer, weight) in edges {
        let (from, to) = if from_local { (local, locals + peer) } else { (locals + peer, local) };
        arcs.push(Arc { from, to, cost: -(weight as f64), used: false });
        (outer_arcs[from], outer_arcs[to]) = (Some((source, from)), Some((to, sink)));
    }
    let candidates = arcs.len();
    let outer_arcs = outer_arcs.into_iter().flatten();
    arcs.extend(outer_arcs.map(|(from, to)| Arc { from, to, cost: 0.0, used: false }));
    while augment(&mut arcs, source, sink) {}
    let used = arcs[..candidates].iter().filter(|arc| arc.used);
    used.map(|arc| (arc.from.min(arc.to), arc.from.max(arc.to) - locals)).collect()
}

/// An edge of capacity 1.
struct Arc {
    from: usize,
    to: usize,
    cost: f64,
    used: bool,
}

/// Sends one more unit along the cheapest path, if there is a path.
fn augment(arcs: &mut [Arc], source: usize, sink: usize) -> bool {
    let mut residual: DiGraph<(), f64> = DiGraph::new();
    for _ in 0..=sink {
        residual.add_node(());
    }
    // Vertices are swept by number and no two edges join the same two, so the order of one
    // vertex's edges cannot decide a tie.
    for arc in arcs.iter() {
        let (from, to) = (NodeIndex::new(arc.from), NodeIndex::new(arc.to));
        if arc.used {
            residual.add_edge(to, from, -arc.cost);
        } else {
            residual.add_edge(from, to, arc.cost);
        }
    }
    let paths = bellman_ford(&residual, NodeIndex::new(source))
        .expect("augmenting along cheapest paths leaves no negative cycle");
    let mut at = sink;
    while let Some(before) = paths.predecessors[at].map(NodeIndex::index) {
        let joins = |arc: &&mut Arc| [(before, at), (at, before)].contains(&(arc.from, arc.to));
        arcs.iter_mut().filter(joins).for_each(|arc| arc.used = !arc.used);
        at = before;
    }
    at == source
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn score(weights: &[Vec<u64>], pairs: &[(usize, usize)]) -> (usize, u64) {
        (pairs.len(), pairs.iter().map(|&(local, peer)| weights[local][peer]).sum())
    }

    /// Tries every order of locals, lexicographically, and keeps the first best.
    fn brute_force(weights: &[Vec<u64>], order: &mut Vec<usize>, best: &mut Vec<(usize, usize)>) {
        let size = weights.len().max(peers(weights));
        if order.len() == size {
            let all = order.iter().copied().zip(0..);
            let mut pairs: Vec<_> = all.filter(|&(l, p)| weight(weights, l, p) > 0).collect();
            pairs.sort_unstable();
            if score(weights, &pairs) > score(weights, best) {
                *best = pairs;
            }
        }
        for local in 0..size {
            if !order.contains(&local) {
                order.push(local);
                brute_force(weights, order, best);
                order.pop();
            }
        }
    }

    fn best(weights: &[Vec<u64>]) -> Vec<(usize, usize)> {
        let mut best = Vec::new();
        brute_force(weights, &mut Vec::new(), &mut best);
        best
    }

    fn matrices() -> impl Strategy<Value = Vec<Vec<u64>>> {
        let weight = prop_oneof![Just(0), 1..5u64, 1..1_000_000u64];
        (0..7usize, 0..7usize).prop_flat_map(move |(locals, peers)| {
            prop::collection::vec(prop::collection::vec(weight.clone(), peers), locals)
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn permutation_is_brute_force_down_to_the_ties(weights in matrices()) {
            prop_assert_eq!(permutation(&weights), Some(best(&weights)));
        }

        #[test]
        fn bipartite_scores_as_well_as_brute_force(weights in matrices(), from_local: bool) {
            let pairs = bipartite(&weights, from_local);
            prop_assert_eq!(score(&weights, &pairs), score(&weights, &best(&weights)));
            for (at, &(local, peer)) in pairs.iter().enumerate() {
                prop_assert!(weights[local][peer] > 0);
                prop_assert!(pairs[..at].iter().all(|&(l, p)| l != local && p != peer));
            }
        }

        #[test]
        fn clear_favourites_are_what_augmenting_paths_find(weights in matrices(), from_local: bool) {
            let cells = (0..weights.len()).flat_map(|l| (0..peers(&weights)).map(move |p| (l, p)));
            let edges: Vec<_> = cells.map(|(l, p)| (l, p, weights[l][p])).filter(|it| it.2 > 0).collect();
            prop_assert_eq!(bipartite(&weights, from_local), by_augmenting_paths(&edges, from_local));
        }

        #[test]
        fn greedy_gives_each_peer_its_best_weight_best_first(weights in matrices()) {
            let column = |peer: usize| weights.iter().map(|row| row[peer]).max().unwrap_or(0);
            let mut expected: Vec<u64> = (0..peers(&weights)).map(column).filter(|&w| w > 0).collect();
            expected.sort_unstable_by(|a, b| b.cmp(a));
            let got: Vec<u64> = greedy(&weights).iter().map(|&(l, p)| weights[l][p]).collect();
            prop_assert_eq!(got, expected);
        }
    }

    #[test]
    fn nine_interfaces_are_too_many_to_permute() {
        assert_eq!(permutation(&[vec![1; 8]]), Some(vec![(0, 0)]));
        assert_eq!(permutation(&[vec![1; 9]]), None);
    }
}
