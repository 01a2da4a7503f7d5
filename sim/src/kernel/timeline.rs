//! The events that wait, and the order in which they come.

use wireup_protocol::NetError;

use super::clock::Clock;
use super::datagrams::Datagram;
use super::{Channel, End, Fd, ProcessId};
use crate::model::fabric::HostId;
use crate::model::time::Micros;

/// Step by step, a wait this short is as good as none, unless it is a process's own timer.
pub(crate) const NO_TIME: Micros = 1000;

/// A client's name for something that it has scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AlarmId(pub(crate) u32);

#[derive(Clone, Debug)]
pub(crate) enum Event {
    SendSyn(End),
    SynArrives(End, HostId),
    DialFails(End, NetError),
    /// The first segment of this end's flow reaches the other end.
    Arrive(End),
    Retransmit(End),
    /// The same for a queue pair, with the number of the try.
    PacketArrives(End, u32),
    RetryPacket(End, u32),
    DatagramArrives(HostId, Box<Datagram>),
    /// Wakes a process, as `epoll_wait` would.
    Ready(Source),
    /// A timer that a process has set.
    Timer(AlarmId),
    /// Anything else that a client has scheduled.
    Alarm(AlarmId),
}

/// What a process is woken for. Each wakes it once, until it has looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Stream(End),
    Listener(u32),
    QueuePair(End, Channel),
    Datagrams(ProcessId, Fd),
}

impl Event {
    /// Whether it is part of something under way, which a finished job lets settle. Timers and
    /// retransmissions are not.
    #[inline(always)]
    fn is_under_way(&self) -> bool {
        match self {
            Self::SynArrives(..)
            | Self::Arrive(_)
            | Self::PacketArrives(..)
            | Self::DatagramArrives(..)
            | Self::Ready(_) => true,
            // "Host unreachable" comes when ARP times out. The others are a packet on its way back.
            Self::DialFails(_, error) => *error != NetError::HostUnreachable,
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Timeline {
    clock: Clock<Event>,
    /// Holds the events instead of the clock where a search or a schedule picks their order. Each
    /// has the time at which it is due, and the oldest is first.
    agenda: Option<Vec<(Micros, Event)>>,
    under_way: usize,
}

impl Timeline {
    pub(super) fn by_time() -> Self {
        Self { clock: Clock::at(0), agenda: None, under_way: 0 }
    }

    pub(super) fn by_steps() -> Self {
        Self { agenda: Some(Vec::new()), ..Self::by_time() }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Micros {
        self.clock.now()
    }

    pub(crate) fn has_settled(&self) -> bool {
        self.under_way == 0
    }

    #[inline(always)]
    pub(crate) fn schedule(&mut self, after: Micros, event: Event) {
        self.under_way += usize::from(event.is_under_way());
        if self.agenda.is_some() {
            return self.put_on_agenda(after, event);
        }
        self.clock.schedule(after, event);
    }

    /// As [`Timeline::schedule`], but with no wait it goes before the other events of this instant.
    #[inline(always)]
    pub(super) fn schedule_first(&mut self, after: Micros, event: Event) {
        if after > 0 || self.agenda.is_some() {
            return self.schedule(after, event);
        }
        self.under_way += usize::from(event.is_under_way());
        self.clock.schedule_next(event);
    }

    #[inline(never)]
    fn put_on_agenda(&mut self, after: Micros, event: Event) {
        let waits = matches!(event, Event::Timer(_)) || (after >= NO_TIME && !event.is_under_way());
        let due = self.now() + if waits { after } else { 0 };
        self.agenda_mut().push((due, event));
    }

    /// The next event of this instant.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self) -> Option<Event> {
        let event = self.clock.pop_due()?;
        self.under_way -= usize::from(event.is_under_way());
        Some(event)
    }

    /// What is still to come in this instant, in order.
    #[inline(always)]
    pub(crate) fn due(&self) -> impl Iterator<Item = &Event> {
        self.clock.due().iter()
    }

    /// Jumps to the next instant that has an event, unless that is after `limit`.
    pub(crate) fn advance(&mut self, limit: Micros) -> bool {
        self.clock.advance(limit)
    }

    /// Every event on the clock, in no particular order.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Event> {
        self.clock.waiting()
    }

    pub(crate) fn agenda(&self) -> &[(Micros, Event)] {
        self.agenda.as_ref().expect("only a run that goes by steps has an agenda")
    }

    fn agenda_mut(&mut self) -> &mut Vec<(Micros, Event)> {
        self.agenda.as_mut().expect("only a run that goes by steps has an agenda")
    }

    /// Takes an event off the agenda, whether or not it is due.
    pub(crate) fn take(&mut self, place: usize) -> Event {
        let (_, event) = self.agenda_mut().remove(place);
        self.under_way -= usize::from(event.is_under_way());
        event
    }

    /// Jumps to the first time on the agenda.
    pub(crate) fn wait(&mut self) {
        let next = self.agenda().iter().map(|(due, _)| *due).min();
        self.clock = Clock::at(next.expect("time passes only while something waits"));
    }
}
