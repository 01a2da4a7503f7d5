//! Who talks to whom, in what order, and with which bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Bytes, Rank};

/// Who sends to whom.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Every rank to every other.
    AllToAll,
    /// Each rank to the next.
    Ring,
    /// Every rank to rank 0.
    Incast,
    /// Each rank to this many of its nearest, on both sides of it in a ring.
    Neighbours(u32),
    /// Sender and receiver. Repeats are passed on to the protocol.
    Pairs(Vec<(Rank, Rank)>),
}

/// When senders start.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Order {
    /// All together.
    #[default]
    AtOnce,
    /// In each round, each unordered pair once, one after another, lower rank first.
    InTurn,
}

/// One pair's exchange in one round of an in-turn workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// The sender.
    pub from: Rank,
    /// The rank that answers.
    pub to: Rank,
    /// From 0.
    pub round: u32,
}

/// A job's work: rounds of messages, each answered by one of its size.
#[derive(Clone, Debug)]
pub struct Workload {
    size: u32,
    order: Order,
    /// Those of all phases, one after another.
    messages: Vec<usize>,
    /// At least one. Each rank goes through them at its own pace.
    pub(super) phases: Vec<Phase>,
    /// The unordered pairs of an in-turn workload.
    pairs: Vec<(Rank, Rank)>,
    /// Every payload is a slice of this, so that making one costs nothing.
    noise: Bytes,
    pub(super) batch: usize,
    pub(super) disconnects: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Phase {
    pattern: Pattern,
    /// The receivers of each sender of [`Pattern::Pairs`].
    listed: BTreeMap<Rank, Vec<Rank>>,
    pub(super) rounds: Range<u32>,
    /// How long a rank does nothing before it.
    pub(super) idle: Duration,
}

impl Phase {
    pub(super) fn peers_of(&self, rank: Rank, size: u32) -> Vec<Rank> {
        let ahead = |by: u32| Rank((rank.0 + by) % size);
        match self.pattern {
            Pattern::AllToAll => (0..rank.0).chain(rank.0 + 1..size).map(Rank).collect(),
            Pattern::Ring => (size > 1).then(|| ahead(1)).into_iter().collect(),
            Pattern::Incast => (rank.0 > 0).then_some(Rank(0)).into_iter().collect(),
            Pattern::Neighbours(degree) => {
                let nearest =
                    |nth: u32| ahead(if nth % 2 == 1 { nth.div_ceil(2) } else { size - nth / 2 });
                (1..=degree.min(size - 1)).map(nearest).collect()
            }
            Pattern::Pairs(_) => self.listed.get(&rank).cloned().unwrap_or_default(),
        }
    }
}

/// How many places in the noise a payload may start at.
const OFFSETS: usize = 4093;

impl Workload {
    /// The most rounds that a message's tag can number.
    pub const MAX_ROUNDS: usize = 1 << 20;

    /// `messages` holds each round's size in bytes. With none, the ranks only connect.
    pub fn new(size: u32, pattern: Pattern, order: Order, messages: Vec<usize>) -> Self {
        let mut workload = Self::in_phases(size, [(Duration::ZERO, pattern, messages)]);
        workload.order = order;
        if order == Order::InTurn {
            let pairs = |from: Rank| {
                workload.peers_of(from).into_iter().map(move |to| (from.min(to), from.max(to)))
            };
            let unordered: BTreeSet<_> = (0..size).map(Rank).flat_map(pairs).collect();
            workload.pairs = unordered.into_iter().collect();
        }
        workload
    }

    /// Each phase is the time that a rank first stays idle, a pattern, and its messages.
    ///
    /// # Panics
    /// If there is no phase.
    pub fn in_phases(
        size: u32,
        given: impl IntoIterator<Item = (Duration, Pattern, Vec<usize>)>,
    ) -> Self {
        let (mut phases, mut messages) = (Vec::new(), Vec::new());
        for (idle, pattern, sizes) in given {
            let mut listed: BTreeMap<Rank, Vec<Rank>> = BTreeMap::new();
            if let Pattern::Pairs(pairs) = &pattern {
                pairs.iter().for_each(|&(from, to)| listed.entry(from).or_default().push(to));
            }
            let first = messages.len() as u32;
            messages.extend(sizes);
            phases.push(Phase { pattern, listed, rounds: first..messages.len() as u32, idle });
        }
        assert!(!phases.is_empty(), "a workload has a phase");
        let words = messages.iter().max().map_or(0, |longest| (longest + OFFSETS).div_ceil(8));
        Self {
            size,
            order: Order::AtOnce,
            messages,
            phases,
            pairs: Vec::new(),
            noise: (0..words as u64).flat_map(|word| scramble(word).to_le_bytes()).collect(),
            batch: usize::MAX,
            disconnects: false,
        }
    }

    /// Makes each rank ask for its peers so many at a time, and not all in one call.
    #[must_use]
    pub fn in_batches_of(self, peers: std::num::NonZeroUsize) -> Self {
        Self { batch: peers.get(), ..self }
    }

    /// Makes each rank disconnect from its peers whenever its own work is done.
    #[must_use]
    pub fn disconnecting(self) -> Self {
        Self { disconnects: true, ..self }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// When senders start.
    pub fn order(&self) -> Order {
        self.order
    }

    /// Each round's size in bytes.
    pub fn messages(&self) -> &[usize] {
        &self.messages
    }

    /// The ranks that `rank` sends to, in any phase.
    pub fn peers_of(&self, rank: Rank) -> Vec<Rank> {
        if let [only] = &self.phases[..] {
            return only.peers_of(rank, self.size);
        }
        let all = self.phases.iter().flat_map(|phase| phase.peers_of(rank, self.size));
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// How many pairs of sender and receiver there are.
    pub fn pair_count(&self) -> u64 {
        (0..self.size).map(|rank| self.peers_of(Rank(rank)).len() as u64).sum()
    }

    /// The number of phases.
    pub fn phase_count(&self) -> usize {
        self.phases.len()
    }

    /// Whether what a rank does with one peer never waits for its work with another.
    pub fn keeps_pairs_apart(&self) -> bool {
        self.phases.len() == 1 && self.order == Order::AtOnce && !self.disconnects
    }

    /// Whether any rank talks to another.
    pub(super) fn has_pair(&self) -> bool {
        self.phases.iter().any(|phase| match &phase.pattern {
            Pattern::Pairs(pairs) => pairs.iter().any(|(from, to)| from != to),
            Pattern::Neighbours(0) => false,
            _ => self.size > 1,
        })
    }

    /// The turn at `index` of an in-turn workload.
    pub(super) fn turn(&self, index: usize) -> Option<Turn> {
        let round = index.checked_div(self.pairs.len())?;
        let (from, to) = self.pairs[index % self.pairs.len()];
        (round < self.messages.len().max(1)).then_some(Turn { from, to, round: round as u32 })
    }

    /// The bytes of a message, which depend on everything that identifies it.
    pub(super) fn payload(&self, from: Rank, to: Rank, tag: u64, round: u32) -> Option<Bytes> {
        let len = *self.messages.get(round as usize)?;
        let ranks = u64::from(from.0) << 32 | u64::from(to.0);
        let start = (scramble(scramble(ranks) ^ tag) % OFFSETS as u64) as usize;
        Some(self.noise.slice(start..start + len))
    }
}

/// SplitMix64's output function.
fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers(size: u32, pattern: Pattern, rank: u32) -> Vec<u32> {
        Workload::new(size, pattern, Order::AtOnce, vec![])
            .peers_of(Rank(rank))
            .iter()
            .map(|peer| peer.0)
            .collect()
    }

    #[test]
    fn patterns_name_the_right_peers() {
        assert_eq!(peers(4, Pattern::AllToAll, 1), [0, 2, 3]);
        assert_eq!(peers(4, Pattern::Ring, 3), [0]);
        assert_eq!(peers(1, Pattern::Ring, 0), [0; 0]);
        assert_eq!([peers(4, Pattern::Incast, 2), peers(4, Pattern::Incast, 0)], [vec![0], vec![]]);
        assert_eq!(peers(10, Pattern::Neighbours(4), 0), [1, 9, 2, 8]);
        assert_eq!(peers(4, Pattern::Neighbours(6), 0), [1, 3, 2]);
        assert_eq!(peers(3, Pattern::Pairs(vec![(Rank(0), Rank(2)); 2]), 0), [2, 2]);
    }

    #[test]
    fn turns_go_round_by_round_with_the_lower_rank_first() {
        let workload = Workload::new(3, Pattern::Incast, Order::InTurn, vec![8, 8]);
        let turns: Vec<_> =
            (0..).map_while(|at| workload.turn(at)).map(|t| (t.round, t.from.0, t.to.0)).collect();
        assert_eq!(turns, [(0, 0, 1), (0, 0, 2), (1, 0, 1), (1, 0, 2)]);
    }
}
