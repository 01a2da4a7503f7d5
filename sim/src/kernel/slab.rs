//! Storage for things with two ends. A slot is reused under a new generation, so stale events miss.

use std::borrow::BorrowMut;
use std::collections::VecDeque;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::ProcessId;

/// One end of a connection or queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    /// The connection's slot, which is reused.
    pub(super) slot: u32,
    /// Tells the connections of one slot apart.
    pub(super) generation: u16,
    pub(crate) side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Side {
    Dialler,
    Acceptor,
}

impl End {
    pub(crate) fn other(self) -> Self {
        let side = if self.side == Side::Dialler { Side::Acceptor } else { Side::Dialler };
        Self { side, ..self }
    }

    pub(crate) fn acceptor_of(end: Self) -> Self {
        Self { side: Side::Acceptor, ..end }
    }
}

#[derive(Clone)]
struct Slot<T> {
    generation: u16,
    /// How many were made before it.
    birth: u32,
    value: Option<T>,
}

/// `S` is what holds each `T`.
#[derive(Clone)]
pub(super) struct Slab<T, S = T> {
    slots: Vec<Slot<S>>,
    holds: PhantomData<T>,
    births: u32,
    /// Oldest first, so that a generation takes long to come round.
    free: VecDeque<u32>,
}

impl<T, S: From<T> + BorrowMut<T>> Default for Slab<T, S> {
    fn default() -> Self {
        Self::with_room(0)
    }
}

impl<T, S: From<T> + BorrowMut<T>> Slab<T, S> {
    pub(super) fn with_room(values: usize) -> Self {
        Self {
            births: 0,
            holds: PhantomData,
            slots: Vec::with_capacity(values),
            free: VecDeque::with_capacity(values),
        }
    }

    /// Returns the dialler's end.
    #[inline(always)]
    pub(super) fn insert(&mut self, value: T) -> End {
        let slot = self.free.pop_front().unwrap_or_else(|| {
            self.slots.push(Slot { generation: 0, birth: 0, value: None });
            self.slots.len() as u32 - 1
        });
        let place = &mut self.slots[slot as usize];
        place.birth = self.births;
        place.value = Some(value.into());
        self.births = self.births.wrapping_add(1);
        End { slot, generation: place.generation, side: Side::Dialler }
    }

    pub(super) fn remove(&mut self, end: End) {
        let place = &mut self.slots[end.slot as usize];
        place.value = None;
        place.generation += 1;
        // A slot whose generations are used up is retired.
        if place.generation < u16::MAX {
            self.free.push_back(end.slot);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline(always)]
    pub(super) fn exists(&self, end: End) -> bool {
        self.slots[end.slot as usize].generation == end.generation
    }

    #[inline(always)]
    pub(super) fn of(&self, end: End) -> &T {
        self.stored(end).borrow()
    }

    #[inline(always)]
    pub(super) fn stored(&self, end: End) -> &S {
        self.slots[end.slot as usize].value.as_ref().expect("callers check that it exists")
    }

    #[inline(always)]
    pub(super) fn of_mut(&mut self, end: End) -> &mut T {
        self.slots[end.slot as usize]
            .value
            .as_mut()
            .expect("callers check that it exists")
            .borrow_mut()
    }

    /// Whatever holds the slot now.
    #[inline(always)]
    pub(super) fn in_slot_of(&self, end: End) -> Option<&T> {
        self.slots[end.slot as usize].value.as_ref().map(S::borrow)
    }

    /// Each with its dialler's end.
    pub(super) fn all(&self) -> impl Iterator<Item = (End, &T)> {
        (0..).zip(&self.slots).filter_map(|(slot, place)| {
            let end = End { slot, generation: place.generation, side: Side::Dialler };
            Some((end, place.value.as_ref()?.borrow()))
        })
    }

    pub(super) fn roster(&self, parties: impl Fn(&T) -> Parties) -> Roster {
        let entry =
            |(end, value): (End, &T)| (parties(value), self.slots[end.slot as usize].birth, end);
        let mut all: SmallVec<_> = self.all().map(entry).collect();
        all.sort_unstable();
        Roster(all)
    }
}

/// Who dialled, and whom it hoped to reach. Neither is known of an outsider.
pub(crate) type Parties = Option<(ProcessId, ProcessId)>;

/// Connections in an order that does not depend on their slots: by who dialled whom, and then by
/// age. It gives each a name that is the same in every state in which it plays the same part.
pub(crate) struct Roster(SmallVec<[(Parties, u32, End); 8]>);

impl Roster {
    pub(super) fn diallers(&self) -> impl Iterator<Item = End> {
        self.0.iter().map(|&(.., end)| end)
    }

    pub(super) fn place(&self, end: End) -> Option<usize> {
        self.0.iter().position(|(.., own)| own.slot == end.slot)
    }

    /// The most connections that any two processes have, whoever dialled.
    pub(crate) fn most_of_one_pair(&self) -> usize {
        let unordered = |parties: Parties| parties.map(|(a, b)| (a.min(b), a.max(b)));
        let count = |pair| self.0.iter().filter(|entry| unordered(entry.0) == pair).count();
        self.0.iter().map(|entry| count(unordered(entry.0))).max().unwrap_or(0)
    }

    /// Its parties, and how many older connections they have.
    pub(crate) fn name(&self, end: End) -> (Parties, usize) {
        let place = self.place(end).expect("only what exists is named");
        let parties = self.0[place].0;
        (parties, self.0[..place].iter().filter(|(other, ..)| *other == parties).count())
    }
}
