//! Maps for what a node looks up on every event. A `BTreeMap` takes several times as long, and has
//! room for eleven values however few it holds.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use crate::Rank;

/// A peer that comes out of order moves at most this many others.
const MOST_MOVED: usize = if cfg!(test) { 4 } else { 2048 };

/// What a rank keeps for each peer. Equality, hash and iteration go by rank, not by age.
#[derive(Clone, Debug)]
pub(crate) struct ByRank<V> {
    /// In order, each with the place of its value.
    ranks: Vec<(Rank, u32)>,
    /// Takes over from `ranks` where many peers come in no order, as at the root of an incast.
    #[expect(clippy::box_collection, reason = "a large job has millions, nearly all without")]
    tree: Option<Box<BTreeMap<Rank, u32>>>,
    values: Vec<V>,
}

impl<V> Default for ByRank<V> {
    fn default() -> Self {
        Self { ranks: Vec::new(), tree: None, values: Vec::new() }
    }
}

impl<V> ByRank<V> {
    /// Makes room for so many peers in all.
    pub(crate) fn expect(&mut self, peers: usize) {
        self.ranks.reserve_exact(peers.saturating_sub(self.ranks.len()));
        self.values.reserve_exact(peers.saturating_sub(self.values.len()));
    }

    pub(crate) fn get(&self, rank: Rank) -> Option<&V> {
        let place = self.guess(rank).or_else(|| match &self.tree {
            Some(tree) => Some(*tree.get(&rank)? as usize),
            None => Some(self.ranks[self.search(rank).ok()?].1 as usize),
        })?;
        Some(&self.values[place])
    }

    #[inline(always)]
    pub(crate) fn or_default(&mut self, rank: Rank) -> &mut V
    where
        V: Default,
    {
        let place = self.guess(rank).unwrap_or_else(|| self.search_or_add(rank));
        &mut self.values[place]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Rank, &V)> {
        let in_tree = self.tree.iter().flat_map(|tree| tree.iter().map(|(&rank, &at)| (rank, at)));
        self.ranks
            .iter()
            .copied()
            .chain(in_tree)
            .map(|(rank, place)| (rank, &self.values[place as usize]))
    }

    /// The place of a value. Where every other rank is a peer, a rank is at its own number or just
    /// before it.
    #[inline(always)]
    fn guess(&self, rank: Rank) -> Option<usize> {
        let look = |at: usize| self.ranks.get(at).filter(|(known, _)| *known == rank);
        let (_, place) = look(rank.index()).or_else(|| look(rank.index().wrapping_sub(1)))?;
        Some(*place as usize)
    }

    /// Peers are mostly added in order.
    #[inline]
    fn search(&self, rank: Rank) -> Result<usize, usize> {
        if self.ranks.last().is_none_or(|(last, _)| *last < rank) {
            return Err(self.ranks.len());
        }
        self.ranks.binary_search_by_key(&rank, |entry| entry.0)
    }

    #[inline(never)]
    fn search_or_add(&mut self, rank: Rank) -> usize
    where
        V: Default,
    {
        let next = self.values.len() as u32;
        let place = match self.search(rank) {
            Ok(at) => self.ranks[at].1,
            Err(at) if self.tree.is_none() && self.ranks.len() - at <= MOST_MOVED => {
                self.ranks.insert(at, (rank, next));
                next
            }
            Err(_) => {
                let sorted = || Box::new(std::mem::take(&mut self.ranks).into_iter().collect());
                *self.tree.get_or_insert_with(sorted).entry(rank).or_insert(next)
            }
        };
        self.values.extend((place == next).then(V::default));
        place as usize
    }
}

impl<V: PartialEq> PartialEq for ByRank<V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<V: Eq> Eq for ByRank<V> {}

impl<V: Hash> Hash for ByRank<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values.len().hash(state);
        self.iter().for_each(|entry| entry.hash(state));
    }
}

/// What a node keeps for each handle. Handles are small numbers, like descriptors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ByHandle<V> {
    /// It never ends in `None`, so that equal tables compare equal.
    values: Vec<Option<V>>,
    len: usize,
}

impl<V> Default for ByHandle<V> {
    fn default() -> Self {
        Self { values: Vec::new(), len: 0 }
    }
}

impl<V> ByHandle<V> {
    /// Makes room for the handles below this one.
    pub(crate) fn expect(&mut self, handles: usize) {
        self.values.reserve(handles.saturating_sub(self.values.len()));
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, handle: u32) -> Option<&V> {
        self.values.get(handle as usize)?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, handle: u32) -> Option<&mut V> {
        self.values.get_mut(handle as usize)?.as_mut()
    }

    #[inline]
    pub(crate) fn insert(&mut self, handle: u32, value: V) {
        if self.values.len() <= handle as usize {
            self.values.resize_with(handle as usize + 1, || None);
        }
        let place = &mut self.values[handle as usize];
        self.len += usize::from(place.is_none());
        *place = Some(value);
    }

    pub(crate) fn remove(&mut self, handle: u32) -> Option<V> {
        let value = self.values.get_mut(handle as usize)?.take()?;
        self.len -= 1;
        while self.values.pop_if(|last| last.is_none()).is_some() {}
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn both_behave_as_a_sorted_map(changes in prop::collection::vec((0..12u32, any::<Option<u8>>()), 0..40)) {
            let (mut by_rank, mut by_handle) = (ByRank::default(), ByHandle::default());
            let mut model = BTreeMap::new();
            for (key, value) in changes {
                *by_rank.or_default(Rank(key)) = value;
                match value {
                    Some(value) => by_handle.insert(key, value),
                    None => prop_assert_eq!(by_handle.remove(key), model.get(&key).copied().flatten()),
                }
                model.insert(key, value);
            }
            prop_assert!(by_rank.iter().map(|(rank, value)| (rank.0, *value)).eq(model.clone()));
            let (mut sorted, mut afresh) = (ByRank::default(), ByHandle::default());
            for (key, value) in model {
                *sorted.or_default(Rank(key)) = value;
                value.into_iter().for_each(|value| afresh.insert(key, value));
            }
            prop_assert_eq!((by_rank, by_handle), (sorted, afresh));
        }
    }
}
