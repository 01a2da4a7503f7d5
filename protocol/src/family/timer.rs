//! The timers of the built-in protocols.
//!
//! All families share this one type, each with kinds of its own. With a type for each family, every
//! input and output would have to be rebuilt on its way through the one built-in node.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::Rank;

/// What a timer is for. Recordings and schedules hold the name, so it must not change. A colon
/// parts a group's name from that of a timer within it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TimerKind(pub(crate) &'static str);

/// A timer of a built-in protocol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timer {
    /// Tells the timers of one kind apart. It is first, so that most comparisons end with it.
    pub(crate) key: u64,
    pub(crate) kind: TimerKind,
}

const NO_KEY: u64 = u64::MAX;

impl TimerKind {
    pub(crate) const fn of(self, key: u64) -> Timer {
        Timer { key, kind: self }
    }

    pub(crate) const fn of_rank(self, rank: Rank) -> Timer {
        self.of(rank.0 as u64)
    }

    /// For a kind of which a node has only one.
    pub(crate) const fn only(self) -> Timer {
        self.of(NO_KEY)
    }
}

impl Timer {
    pub(crate) fn rank(self) -> Rank {
        Rank(self.key as u32)
    }
}

/// As an enum would be: `"probe"`, `{"retry":1}` or `{"group":{"retry":1}}`.
impl Serialize for Timer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let TimerKind(name) = self.kind;
        if self.key == NO_KEY {
            return serializer.serialize_str(name);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        match name.split_once(':') {
            Some((group, name)) => map.serialize_entry(group, &TimerKind(name).of(self.key))?,
            None => map.serialize_entry(name, &self.key)?,
        }
        map.end()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.0)?;
        if self.key == NO_KEY { Ok(()) } else { write!(f, ":{}", self.key) }
    }
}
