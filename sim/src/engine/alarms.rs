//! What the engine has scheduled. The kernel's timeline holds only their numbers.

use wireup_protocol::Rank;
use wireup_protocol::job::{Key, Turn};

use crate::kernel::{AlarmId, Event};

#[derive(Clone, Hash)]
pub(super) enum Alarm<T> {
    Start(Rank),
    Timer(Rank, T),
    Fenced(Rank),
    Turn(Turn),
    FaultStarts(usize),
    FaultEnds(usize),
    /// The store gets to this rank's request.
    Key(Rank, Box<Key>),
    /// The lookups that block it are done.
    LookedUp(Rank),
    Phase(Rank),
}

impl<T> Alarm<T> {
    /// The rank that it wakes.
    #[inline]
    pub(super) fn rank(&self) -> Option<Rank> {
        match *self {
            Self::Start(rank)
            | Self::Timer(rank, _)
            | Self::Fenced(rank)
            | Self::Key(rank, _)
            | Self::LookedUp(rank)
            | Self::Phase(rank) => Some(rank),
            Self::Turn(turn) => Some(turn.from),
            Self::FaultStarts(_) | Self::FaultEnds(_) => None,
        }
    }
}

/// A cancelled alarm keeps its number until its event comes, so that no event finds another's alarm.
#[derive(Clone)]
pub(super) struct Alarms<T> {
    slots: Vec<Option<Alarm<T>>>,
    free: Vec<AlarmId>,
}

impl<T> Alarms<T> {
    pub(super) fn with_room(alarms: usize) -> Self {
        Self { slots: Vec::with_capacity(alarms), free: Vec::with_capacity(alarms) }
    }

    #[inline]
    pub(super) fn add(&mut self, alarm: Alarm<T>) -> AlarmId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            AlarmId(self.slots.len() as u32 - 1)
        });
        self.slots[id.0 as usize] = Some(alarm);
        id
    }

    /// The alarm that an event stands for, unless it is cancelled or is the kernel's own.
    #[inline]
    pub(super) fn of(&self, event: &Event) -> Option<&Alarm<T>> {
        let (Event::Timer(id) | Event::Alarm(id)) = event else { return None };
        self.slots[id.0 as usize].as_ref()
    }

    #[inline]
    pub(super) fn take(&mut self, id: AlarmId) -> Alarm<T> {
        self.free.push(id);
        self.slots[id.0 as usize].take().expect("a cancelled alarm is discarded")
    }

    /// For an event that has come and is not live.
    #[inline]
    pub(super) fn discard(&mut self, event: &Event) {
        if let Event::Timer(id) | Event::Alarm(id) = *event {
            self.free.push(id);
        }
    }

    #[inline]
    pub(super) fn cancel(&mut self, id: AlarmId) {
        self.slots[id.0 as usize] = None;
    }

    pub(super) fn cancel_those_of(&mut self, rank: Rank) {
        for slot in &mut self.slots {
            slot.take_if(|alarm| alarm.rank() == Some(rank));
        }
    }
}
