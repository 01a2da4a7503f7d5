//! The keys that ranks publish, as with PMIx: a `get` waits for its `put`.

use std::collections::BTreeMap;

use crate::{Bytes, Rank};

/// The rank that puts it, and its name.
pub type Key = (Rank, String);

/// A job's keys, and who waits for which. A restart forgets no key, as with cards.
#[derive(Clone, Debug, Default, Hash)]
pub struct Keys {
    values: BTreeMap<Key, Bytes>,
    /// In order, with a rank once for each time that it has asked.
    waiting: BTreeMap<Key, Vec<Rank>>,
}

impl Keys {
    /// Returns the ranks that have waited for it.
    pub fn put(&mut self, key: Key, value: Bytes) -> Vec<Rank> {
        let askers = self.waiting.remove(&key).unwrap_or_default();
        self.values.insert(key, value);
        askers
    }

    /// Without a value yet, the asker waits.
    pub fn get(&mut self, asker: Rank, key: &Key) -> Option<Bytes> {
        let value = self.values.get(key).cloned();
        if value.is_none() {
            let askers = self.waiting.entry(key.clone()).or_default();
            askers.insert(askers.partition_point(|&other| other <= asker), asker);
        }
        value
    }

    /// A rank that has crashed waits for nothing.
    pub fn forget(&mut self, crashed: Rank) {
        self.waiting.retain(|_, askers| {
            askers.retain(|&asker| asker != crashed);
            !askers.is_empty()
        });
    }

    /// The keys that a rank waits for.
    pub fn awaited_by(&self, asker: Rank) -> impl Iterator<Item = &Key> {
        let waits = move |askers: &Vec<Rank>| askers.binary_search(&asker).is_ok();
        self.waiting.iter().filter(move |(_, askers)| waits(askers)).map(|(key, _)| key)
    }
}
