//! What can happen next, and making it happen.
//!
//! A segment or datagram arrives and is read in one step, since a process cannot tell one that is
//! on its way from one that waits for it. Where it could, there is a step for that too.

use smallvec::SmallVec;
use wireup_protocol::Node;

use super::Stepped;
use crate::clock::Clock;
use crate::fabric::Way;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Kind};
use crate::world::connection::{Stage, Told};
use crate::world::faults::FaultState;
use crate::world::notes::Finding;
use crate::world::rdma::Channel;
use crate::world::{Event, Wake};

/// A read is split after each of its first bytes, up to this many, and before its last.
const SPLIT_POINTS: usize = 128;

/// The numbers are places in the agenda, except that of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Happen(usize),
    Wait,
    /// A reset arrives with all that is ahead of it, before any of that is read.
    Overtake(usize),
    /// A timer or a fault does not wait for its time.
    Early(usize),
    /// A read returns only so many bytes.
    Split(usize, usize),
    /// A read returns several segments at once.
    Join(usize),
    /// A send arrives, and neither end takes its completion yet.
    Unread(usize),
    Lose(usize),
    Duplicate(usize),
    Fault(usize),
}

impl Step {
    /// Whether a fair run takes it in the end, if it stays possible.
    pub(crate) fn must_come(self) -> bool {
        matches!(self, Self::Happen(_) | Self::Wait)
    }
}

pub(crate) type Steps = SmallVec<[Step; 16]>;

impl<N: Node> Stepped<'_, '_, N> {
    /// Those that must come are first, oldest first. There are none once the job has ended.
    pub(crate) fn steps(&self) -> Steps {
        let mut steps = Steps::new();
        let (pending, now) = (&self.agenda().pending, self.clock.now());
        // As in a run, a job that is done still sees its instant out.
        let is_due =
            |(due, event): &(_, Event<_>)| *due <= now && matches!(event, Event::Wake { .. });
        let has_settled =
            self.verdict.is_done() && self.under_way == 0 && !pending.iter().any(is_due);
        if self.is_cut_short() || has_settled {
            return steps;
        }
        let is_ready = |&at: &usize| pending[at].0 <= now && !self.waits_its_turn(&pending[at].1);
        steps.extend((0..pending.len()).filter(is_ready).map(Step::Happen));
        if steps.is_empty() {
            let limit = self.scenario.time_limit();
            if !pending.iter().any(|(due, _)| *due <= limit) {
                return steps;
            }
            steps.push(Step::Wait);
        }
        for (at, (due, event)) in pending.iter().enumerate() {
            self.add_variations(at, *due > now, event, &mut steps);
        }
        if self.agenda().left.faults > 0 {
            steps.extend((0..self.faults.len()).filter(|&at| self.can_inject(at)).map(Step::Fault));
        }
        steps
    }

    /// A step that nothing is gained by putting off: a dial reaching a listener that has room for
    /// it. That holds only if no fault is to come, and if no node closes its listener.
    pub(crate) fn harmless_step(&self) -> Option<Step> {
        let (pending, left) = (&self.agenda().pending, self.agenda().left);
        let is_to_come =
            |at: usize| !self.is_on_call(at) && self.fault_states[at] == FaultState::Pending;
        let ends = |(_, event): &(_, Event<_>)| matches!(event, Event::FaultEnds(_));
        if left.faults > 0
            || left.losses > 0
            || (0..self.faults.len()).any(is_to_come)
            || pending.iter().any(ends)
            || self.is_cut_short()
        {
            return None;
        }
        let finds_room = |(_, event): &(_, Event<_>)| match *event {
            Event::SynArrives(end, host) => {
                self.has_room_for_all(host, self.connections.of(end).to.port())
            }
            _ => false,
        };
        pending.iter().position(finds_room).map(Step::Happen)
    }

    pub(crate) fn take(&mut self, step: Step) {
        match step {
            Step::Happen(at) => self.happen_and_read(at),
            Step::Wait => {
                let next = self.agenda().pending.iter().map(|(due, _)| *due).min();
                self.clock = Clock::at(next.unwrap_or(self.clock.now()));
            }
            Step::Early(at) => {
                let agenda = self.agenda_mut();
                agenda.left.timeouts -=
                    u32::from(matches!(agenda.pending[at].1, Event::Wake { .. }));
                self.happen(at);
            }
            Step::Split(at, len) => {
                let agenda = self.agenda_mut();
                (agenda.left.splits, agenda.read_at_most) = (agenda.left.splits - 1, len);
                self.happen_and_read(at);
                self.agenda_mut().read_at_most = usize::MAX;
            }
            Step::Join(at) => {
                self.agenda_mut().left.splits -= 1;
                self.arrive_together(at, |kind| matches!(kind, Kind::Data(_)));
            }
            Step::Unread(at) => {
                self.agenda_mut().left.splits -= 1;
                self.happen(at);
            }
            Step::Overtake(at) => self.arrive_together(at, |_| true),
            Step::Lose(at) => self.lose(at),
            Step::Duplicate(at) => {
                let copy = self.agenda().pending[at].clone();
                let struck = self.way_of(&copy.1).is_some_and(|way| way.may_duplicate());
                let left = &mut self.agenda_mut().left;
                *if struck && left.duplicates > 0 {
                    &mut left.duplicates
                } else {
                    &mut left.faults
                } -= 1;
                self.schedule(0, copy.1);
            }
            Step::Fault(index) => {
                self.agenda_mut().left.faults -= 1;
                self.fault_states[index] = FaultState::Pending;
                self.start_fault(index);
                if let Some(until) = self.faults[index].until {
                    self.schedule(until, Event::FaultEnds(index));
                }
            }
        }
        self.settle();
    }

    /// Whether the fault happens only when a step says so.
    pub(super) fn is_on_call(&self, fault: usize) -> bool {
        self.faults[fault].after.is_some_and(|anchor| anchor.event == Milestone::Step)
    }

    fn can_inject(&self, fault: usize) -> bool {
        let lasts =
            self.faults[fault].until.is_some() && self.fault_states[fault] == FaultState::Active;
        self.is_on_call(fault) && !lasts && self.rank_awaited_by(fault).is_none()
    }

    fn add_variations(
        &self,
        at: usize,
        is_later: bool,
        event: &Event<N::Timer>,
        steps: &mut Steps,
    ) {
        let left = self.agenda().left;
        let mut readable = 0;
        match *event {
            Event::FaultStarts(_) if is_later => steps.push(Step::Early(at)),
            Event::Wake { wake: Wake::Timer(..), .. } if is_later && left.timeouts > 0 => {
                steps.push(Step::Early(at))
            }
            Event::Wake { wake: Wake::Poll(end), .. }
                if self.connections[end].told == Told::Open =>
            {
                readable = self.connections[end].unread
            }
            Event::PacketArrives(end, _) if left.splits > 0 && self.completes_at_once(end) => {
                steps.push(Step::Unread(at))
            }
            Event::Arrive(end) => {
                let kinds: SmallVec<[Kind; 4]> = self.on_its_way(end).collect();
                let is_next = !self.waits_its_turn(event);
                if kinds.last() == Some(&Kind::Reset) && (kinds.len() > 1 || !is_next) {
                    steps.push(Step::Overtake(at));
                }
                if let [Kind::Data(len), ref rest @ ..] = kinds[..]
                    && is_next
                {
                    readable = len as usize;
                    steps.extend(
                        (left.splits > 0 && matches!(rest, [Kind::Data(_), ..]))
                            .then_some(Step::Join(at)),
                    );
                }
            }
            _ => {}
        }
        if left.splits > 0 && readable > 1 {
            let points = (1..(readable - 1).min(SPLIT_POINTS + 1)).chain([readable - 1]);
            steps.extend(points.map(|len| Step::Split(at, len)));
        }
        let is_datagram = matches!(event, Event::DatagramArrives(..));
        if is_datagram
            || matches!(event, Event::SynArrives(..) | Event::Arrive(_) | Event::PacketArrives(..))
        {
            let struck = |times: u32, by: fn(&Way) -> bool| {
                times > 0 && self.way_of(event).is_some_and(|way| by(&way))
            };
            if (left.faults_lose && left.faults > 0) || struck(left.losses, Way::may_lose) {
                steps.push(Step::Lose(at));
            }
            // TCP and queue pairs drop their duplicates.
            if is_datagram
                && ((left.faults_duplicate && left.faults > 0)
                    || struck(left.duplicates, Way::may_duplicate))
            {
                steps.push(Step::Duplicate(at));
            }
        }
    }

    fn way_of(&self, event: &Event<N::Timer>) -> Option<Way> {
        match event {
            Event::SynArrives(end, _) | Event::Arrive(end) => {
                let flow = &self.connections[*end].flow;
                flow.way.filter(|_| flow.epoch == self.fabric.epoch()).map(|way| self.fabric[way])
            }
            Event::PacketArrives(end, _) => self.queue_pairs[*end].last_way(),
            Event::DatagramArrives(_, datagram) => self.way_of_datagram(datagram),
            _ => None,
        }
    }

    fn lose(&mut self, at: usize) {
        let (_, event) = self.agenda_mut().pending.remove(at);
        self.under_way -= 1;
        let struck = self.way_of(&event).is_some_and(|way| way.may_lose());
        let left = &mut self.agenda_mut().left;
        *if struck && left.losses > 0 { &mut left.losses } else { &mut left.faults } -= 1;
        match event {
            Event::SynArrives(end, _) => self.repeat_syn(end, Finding::Lost),
            Event::Arrive(end) => self.hold(end, Finding::Lost),
            Event::PacketArrives(end, _) => self.unanswered(end, Finding::Lost),
            _ => {}
        }
    }

    pub(super) fn on_its_way(&self, from: End) -> impl Iterator<Item = Kind> {
        self.segments.iter(self.connections[from].flow.queue).map(|(_, segment)| segment.kind)
    }

    /// A segment waits until the process has been told of what came before it.
    fn waits_its_turn(&self, event: &Event<N::Timer>) -> bool {
        let Event::Arrive(from) = event else { return false };
        let to = &self.connections[from.other()];
        to.poll_pending && to.owner.is_some_and(|owner| self.processes[owner.index()].pauses == 0)
    }

    /// Whether a process learns of this segment in the step in which it arrives.
    pub(super) fn is_read_at_once(&self, from: End) -> bool {
        let (connection, to) = (self.connections.of(from), &self.connections[from.other()]);
        let is_taken = to.stream.is_some()
            || (to.stage == Stage::Handshaking
                && self.has_room_for_all(to.host, connection.to.port()));
        is_taken && to.owner.is_some_and(|owner| self.processes[owner.index()].pauses == 0)
    }

    fn happen_and_read(&mut self, at: usize) {
        match self.agenda().pending[at].1 {
            Event::Arrive(from) if self.is_read_at_once(from) => {
                let is_new = self.connections[from.other()].stream.is_none();
                let listener = self.connections.of(from).listener;
                self.happen(at);
                if is_new {
                    self.happen_if(|event| matches!(event, Event::Wake { wake: Wake::Accept(at), .. } if *at == listener));
                } else {
                    self.read(from.other());
                }
            }
            Event::PacketArrives(from, _) if self.queue_pairs[from].is_requesting() => {
                self.happen(at);
                self.poll_channel(from.other(), Channel::ConnectionManager);
            }
            Event::PacketArrives(from, _) if self.completes_at_once(from) => {
                self.happen(at);
                self.poll_channel(from.other(), Channel::Completions);
                self.poll_channel(from, Channel::Completions);
            }
            Event::Wake { wake: Wake::QueuePair(end, Channel::Completions), .. }
                if self.queue_pairs[end].is_flushing() =>
            {
                while self.budget > 0
                    && self.queue_pairs.exists(end)
                    && self.queue_pairs[end].is_flushing()
                    && self.poll_channel(end, Channel::Completions)
                {}
            }
            Event::DialFails(end, _) => {
                self.happen(at);
                self.read(end);
            }
            Event::DatagramArrives(..) => {
                let others = self.agenda().pending.len() - 1;
                self.happen(at);
                if self.agenda().pending.len() > others {
                    self.happen(others);
                }
            }
            _ => self.happen(at),
        }
    }

    /// Whether both ends take a send's completion in the step in which it arrives. Where receives
    /// could run out, or completions are waiting already, each is a step of its own.
    fn completes_at_once(&self, from: End) -> bool {
        let (sender, receiver) = (&self.queue_pairs[from], &self.queue_pairs[from.other()]);
        sender.sends_with_room(receiver)
            && !sender.has_news(Channel::Completions)
            && !receiver.has_news(Channel::Completions)
    }

    fn poll_channel(&mut self, end: End, channel: Channel) -> bool {
        self.happen_if(|event| matches!(event, Event::Wake { wake: Wake::QueuePair(own, on), .. } if (*own, *on) == (end, channel)))
    }

    fn read(&mut self, end: End) {
        self.happen_if(
            |event| matches!(event, Event::Wake { wake: Wake::Poll(own), .. } if *own == end),
        );
    }

    fn arrive_together(&mut self, at: usize, comes: impl Fn(Kind) -> bool) {
        let Event::Arrive(from) = self.agenda().pending[at].1 else { return };
        while self.connections.exists(from)
            && self.on_its_way(from).next().is_some_and(&comes)
            && self.happen_if(|event| matches!(event, Event::Arrive(end) if *end == from))
        {}
        self.read(from.other());
    }
}
