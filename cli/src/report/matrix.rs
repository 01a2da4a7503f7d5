//! How each pair of ranks ended.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use wireup_protocol::job::{Outcome, RunResult};

use super::cluster::Cluster;
use super::pair::Pair;
use super::survey::Tally;

/// With more ranks than this, a cell stands for several.
const LONGEST_SIDE: u32 = 1024;

/// From best to worst. The page knows them by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Unused,
    Linked,
    SeveralLinks,
    /// It did its work, and no link is left.
    Closed,
    /// It did its work, after a failed dial, a broken connection or a restart.
    Recovered,
    /// It had work left when the job aborted or a rank died, and nobody waits for it.
    CutShort,
    /// The result lists it as stuck.
    Stuck,
    Failed,
}

/// Every pair that was wanted or linked, in order.
pub(super) struct States(Vec<(Pair, State)>);

#[derive(Serialize)]
pub(super) struct Matrix {
    /// How many ranks a row or a column stands for.
    group: u32,
    side: u32,
    /// A digit for the worst state in each cell, on and below the diagonal, row by row.
    cells: String,
    /// How many pairs are in each state but the first.
    counts: BTreeMap<u8, usize>,
}

impl States {
    pub(super) fn new(size: u32, tallies: &FxHashMap<Pair, Tally>, result: &RunResult) -> Self {
        let state = |tally: Tally, links: usize| {
            let pending = tally.undelivered > 0 || (tally.wanted && !tally.has_met);
            // A hung job has had its time, so what a pair with a link lacks was lost to a restart.
            let had_time = result.outcome == Outcome::Hang && links > 0;
            match links {
                _ if pending && result.outcome != Outcome::Connected && !had_time => {
                    State::CutShort
                }
                _ if tally.troubled || (pending && had_time) => State::Recovered,
                0 => State::Closed,
                1 => State::Linked,
                _ => State::SeveralLinks,
            }
        };
        let mut states: FxHashMap<Pair, State> = tallies
            .iter()
            .filter(|(_, it)| it.wanted || it.has_sent || it.troubled)
            .map(|(&pair, &tally)| (pair, state(tally, 0)))
            .collect();
        for links in result.links.chunk_by(|x, y| (x.a, x.b) == (y.a, y.b)) {
            let pair = Pair::new(links[0].a, links[0].b);
            states
                .insert(pair, state(tallies.get(&pair).copied().unwrap_or_default(), links.len()));
        }
        let stuck = result
            .stuck
            .iter()
            .map(|s| (s.rank, s.peer))
            .chain(result.stuck_unlisted.iter().copied());
        let stuck = stuck.map(|(rank, peer)| (rank, peer, State::Stuck));
        let failed = result.failures.iter().map(|f| (f.rank, f.peer, State::Failed));
        for (rank, peer, state) in stuck.chain(failed) {
            states.extend(peer.map(|peer| (Pair::new(rank, peer), state)));
        }
        let mut states: Vec<_> =
            states.into_iter().filter(|(pair, _)| pair.is_within(size)).collect();
        states.sort_unstable();
        Self(states)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn of(&self, pair: Pair) -> State {
        self.0
            .binary_search_by_key(&pair, |&(pair, _)| pair)
            .map_or(State::Unused, |at| self.0[at].1)
    }

    /// The worst pairs, up to a number, with a few of every state for comparison. Those between
    /// hosts come before those within one.
    pub(super) fn most_telling(&self, cluster: &Cluster, most: usize) -> Vec<Pair> {
        const OF_EACH: usize = 4;
        let mut seen: BTreeMap<State, usize> = BTreeMap::new();
        let mut ranked = Vec::new();
        let with = |local: bool| {
            let is_local = |pair: &Pair| cluster.machine_of(pair.0) == cluster.machine_of(pair.1);
            self.0.iter().filter(move |(pair, _)| is_local(pair) == local)
        };
        for &(pair, state) in with(false).chain(with(true)) {
            let nth = seen.entry(state).or_default();
            ranked.extend((*nth < most).then_some((*nth >= OF_EACH, Reverse(state), pair)));
            *nth += 1;
        }
        ranked.sort_by_key(|&(later, state, _)| (later, state));
        ranked.into_iter().take(most).map(|(.., pair)| pair).collect()
    }

    /// The machines that have a part in far more unfinished or failed pairs than is usual, and in how many.
    pub(super) fn odd_machines(&self, cluster: &Cluster) -> BTreeMap<usize, usize> {
        let mut counts = vec![0; cluster.machines.len()];
        for (pair, _) in self.0.iter().filter(|(_, state)| *state >= State::CutShort) {
            let [a, b] = [pair.0, pair.1].map(|rank| cluster.machine_of(rank));
            a.into_iter().chain(b.filter(|_| a != b)).for_each(|machine| counts[machine] += 1);
        }
        let mut sorted = counts.clone();
        sorted.sort_unstable();
        let (Some(&median), Some(&most)) = (sorted.get(sorted.len() / 2), sorted.last()) else {
            return BTreeMap::new();
        };
        counts.into_iter().enumerate().filter(|&(_, n)| n > 2 * median && 2 * n > most).collect()
    }

    pub(super) fn matrix(&self, size: u32) -> Matrix {
        let group = size.div_ceil(LONGEST_SIDE).max(1);
        let side = size.div_ceil(group);
        let row_start = |row: u32| (row * (row + 1) / 2) as usize;
        let (mut cells, mut counts) = (vec![State::Unused; row_start(side)], BTreeMap::new());
        for &(Pair(low, high), state) in &self.0 {
            let cell = &mut cells[row_start(high.0 / group) + (low.0 / group) as usize];
            *cell = state.max(*cell);
            *counts.entry(state as u8).or_default() += 1;
        }
        let cells = cells.into_iter().map(|state| char::from(b'0' + state as u8)).collect();
        Matrix { group, side, cells, counts }
    }
}
