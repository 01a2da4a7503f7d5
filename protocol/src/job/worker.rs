//! One rank's part in the workload. It also checks every message that the rank is given.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Order, Reach, Report, Turn, Workload};
use crate::tables::ByRank;
use crate::{Input, Message, Rank, Shared};

/// What a rank is still waiting for from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Awaited {
    /// A link.
    Link,
    /// The answer to its message of this round.
    Answer(u32),
}

/// The application at one rank, for one incarnation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Worker {
    workload: Shared<Workload>,
    rank: Rank,
    incarnation: u8,
    started: bool,
    /// The phase that it is in or waits for, and whether it waits.
    phase: u32,
    is_idle: bool,
    pub(super) relays: bool,
    peers: ByRank<Peer>,
    waiting: usize,
    /// Numbers of messages that later ones have overtaken, by sender and its incarnation.
    overtaken: Vec<((Rank, u8), Range<u32>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    awaited: Option<Awaited>,
    reach: Option<Reach>,
    sent: u32,
    /// The sender's incarnation and the number of its next message, once one has come.
    next: Option<(u8, u32)>,
}

/// What a message's tag says.
#[derive(Clone, Copy)]
struct Label {
    /// Counts all messages from one incarnation to one peer.
    number: u32,
    round: u32,
    sender: u8,
    /// For an answer, the incarnation that asked.
    asker: Option<u8>,
}

impl Label {
    fn pack(self) -> u64 {
        let asker = self.asker.map_or(0, |asker| 0x100 | u64::from(asker));
        asker << 52
            | u64::from(self.sender) << 44
            | u64::from(self.round) << 24
            | u64::from(self.number)
    }

    fn unpack(tag: u64) -> Self {
        let asker = (tag >> 60 != 0).then_some((tag >> 52) as u8);
        Self {
            number: tag as u32 & 0xff_ffff,
            round: (tag >> 24) as u32 & 0xf_ffff,
            sender: (tag >> 44) as u8,
            asker,
        }
    }
}

/// Where a worker's reactions go: inputs for its node, and reports for the verdict.
pub(super) struct Sink<'a, T> {
    pub(super) inputs: &'a mut VecDeque<Input<T>>,
    pub(super) reports: &'a mut Vec<Report>,
}

impl Worker {
    /// The most restarts of one rank that a message's tag can tell apart.
    pub const MAX_RESTARTS: u32 = u8::MAX as u32;

    /// A worker that waits for its node to be ready.
    pub fn new(workload: &Shared<Workload>, rank: Rank, incarnation: u32) -> Self {
        let (workload, incarnation) = (workload.clone(), incarnation as u8);
        Self {
            workload,
            rank,
            incarnation,
            started: false,
            phase: 0,
            is_idle: false,
            relays: false,
            peers: ByRank::default(),
            waiting: 0,
            overtaken: Vec::new(),
        }
    }

    /// Takes a turn that [`Verdict::next_turn`](super::Verdict::next_turn) has given this rank.
    pub fn take_turn<T>(
        &mut self,
        turn: Turn,
        inputs: &mut VecDeque<Input<T>>,
        reports: &mut Vec<Report>,
    ) {
        self.begin(vec![turn.to], turn.round, &mut Sink { inputs, reports });
    }

    /// What the rank is still waiting for, by peer.
    pub fn awaited(&self) -> impl Iterator<Item = (Rank, Awaited)> + '_ {
        self.peers.iter().filter_map(|(peer, state)| Some((peer, state.awaited?)))
    }

    pub(super) fn ready<T>(&mut self, sink: &mut Sink<T>) {
        if std::mem::replace(&mut self.started, true) {
            return;
        }
        sink.reports.push(Report::Ready);
        if self.workload.order() == Order::AtOnce {
            self.enter_phase(sink);
        }
    }

    /// A later phase always begins in an event of its own, even with no time to wait.
    fn enter_phase<T>(&mut self, sink: &mut Sink<T>) {
        let idle = self.workload.phases[self.phase as usize].idle;
        self.is_idle = true;
        if self.phase == 0 && idle.is_zero() {
            self.end_idling(sink);
        } else {
            sink.reports.push(Report::Idle(idle));
        }
    }

    pub(super) fn end_idling<T>(&mut self, sink: &mut Sink<T>) {
        if std::mem::take(&mut self.is_idle) {
            let phase = &self.workload.phases[self.phase as usize];
            self.begin(phase.peers_of(self.rank, self.workload.size()), phase.rounds.start, sink);
        }
    }

    fn rounds(&self) -> &Range<u32> {
        &self.workload.phases[self.phase as usize].rounds
    }

    pub(super) fn reached(&self) -> impl Iterator<Item = (Rank, Reach)> + '_ {
        self.peers.iter().filter_map(|(peer, state)| Some((peer, state.reach?)))
    }

    pub(super) fn reach<T>(&mut self, peer: Rank, how: Reach, sink: &mut Sink<T>) {
        self.relays |= how == Reach::Relay;
        let state = self.peers.or_default(peer);
        state.reach = state.reach.max(Some(how));
        if state.awaited == Some(Awaited::Link) {
            self.finish(peer, sink);
        }
    }

    pub(super) fn peer_restarted<T>(&mut self, peer: Rank, sink: &mut Sink<T>) {
        if let Some(Awaited::Answer(round)) = self.peers.get(peer).and_then(|state| state.awaited) {
            self.send(peer, round, None, sink);
        }
    }

    fn begin<T>(&mut self, mut peers: Vec<Rank>, round: u32, sink: &mut Sink<T>) {
        let (sends_follow, is_first) = (!self.rounds().is_empty(), round == self.rounds().start);
        // A rank needs no link to itself.
        peers.retain(|&peer| sends_follow || peer != self.rank);
        let mut others = peers.clone();
        others.retain(|&peer| is_first && peer != self.rank);
        self.peers.expect(peers.len());
        sink.inputs.extend(
            others
                .chunks(self.workload.batch)
                .map(|peers| Input::Connect { peers: peers.to_vec(), sends_follow }),
        );
        for peer in peers {
            let state = self.peers.or_default(peer);
            if state.awaited.is_none() && (sends_follow || state.reach.is_none()) {
                self.waiting += 1;
                state.awaited =
                    Some(if sends_follow { Awaited::Answer(round) } else { Awaited::Link });
                if sends_follow {
                    self.send(peer, round, None, sink);
                }
            }
        }
        if self.waiting == 0 {
            self.end_phase(self.phase > 0, sink);
        }
    }

    fn finish<T>(&mut self, peer: Rank, sink: &mut Sink<T>) {
        self.peers.or_default(peer).awaited = None;
        self.waiting -= 1;
        if self.waiting == 0 {
            self.end_phase(true, sink);
        }
    }

    fn end_phase<T>(&mut self, may_have_links: bool, sink: &mut Sink<T>) {
        if self.phase as usize + 1 < self.workload.phases.len() {
            self.phase += 1;
            return self.enter_phase(sink);
        }
        if self.workload.disconnects && may_have_links {
            sink.inputs.push_back(Input::Disconnect { peers: self.workload.peers_of(self.rank) });
        }
        sink.reports.push(Report::Done);
    }

    fn send<T>(&mut self, peer: Rank, round: u32, asker: Option<u8>, sink: &mut Sink<T>) {
        let state = self.peers.or_default(peer);
        let tag = Label { number: state.sent, round, sender: self.incarnation, asker }.pack();
        if let Some(payload) = self.workload.payload(self.rank, peer, tag, round) {
            state.sent += 1;
            sink.inputs.push_back(Input::Send { peer, message: Message { tag, payload } });
        }
    }

    pub(super) fn delivered<T>(&mut self, peer: Rank, message: &Message, sink: &mut Sink<T>) {
        let label = Label::unpack(message.tag);
        let mut violation = |name: &'static str, what: String| {
            sink.reports.push(Report::Violation {
                name: name.into(),
                detail: format!("from rank {peer} came {what}"),
            });
        };
        let sent = self.workload.payload(peer, self.rank, message.tag, label.round);
        if peer.0 >= self.workload.size() || sent.as_ref() != Some(&message.payload) {
            return violation(
                "corrupt-message",
                format!("{} bytes that it never sent", message.payload.len()),
            );
        }
        let end = self.rounds().end;
        let state = self.peers.or_default(peer);
        let expected = match state.next {
            Some((sender, _)) if label.sender < sender => return,
            Some((sender, next)) if label.sender == sender => next,
            // What was sent to this rank's earlier self is rightly lost.
            None if self.incarnation > 0 => label.number,
            _ => 0,
        };
        let sender = (peer, label.sender);
        if label.number < expected {
            let is_late =
                |(from, gap): &(_, Range<u32>)| *from == sender && gap.contains(&label.number);
            let Some(at) = self.overtaken.iter().position(is_late) else {
                return violation("duplicate-message", format!("message {} again", label.number));
            };
            let (_, gap) = self.overtaken.swap_remove(at);
            let rest = [gap.start..label.number, label.number + 1..gap.end];
            self.overtaken
                .extend(rest.into_iter().filter(|gap| !gap.is_empty()).map(|gap| (sender, gap)));
        }
        if label.number > expected {
            violation(
                "message-order",
                format!("message {} before message {expected}", label.number),
            );
            self.overtaken.push((sender, expected..label.number));
        }
        state.next = Some((label.sender, expected.max(label.number + 1)));
        match label.asker {
            None => self.send(peer, label.round, Some(label.sender), sink),
            Some(asker)
                if asker == self.incarnation
                    && state.awaited == Some(Awaited::Answer(label.round)) =>
            {
                let next = label.round + 1;
                if self.workload.order() == Order::AtOnce && next < end {
                    state.awaited = Some(Awaited::Answer(next));
                    self.send(peer, next, None, sink);
                } else {
                    self.finish(peer, sink);
                }
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Pattern;

    struct Rig(Worker, Vec<Report>);

    impl Rig {
        fn new(rank: u32, incarnation: u32) -> Self {
            let workload =
                Shared::new(Workload::new(2, Pattern::Incast, Order::AtOnce, vec![8, 100]));
            Self(Worker::new(&workload, Rank(rank), incarnation), Vec::new())
        }

        /// The first message that the worker then sends.
        fn tell(&mut self, news: impl FnOnce(&mut Worker, &mut Sink<()>)) -> Option<Message> {
            let mut inputs = VecDeque::new();
            news(&mut self.0, &mut Sink { inputs: &mut inputs, reports: &mut self.1 });
            inputs.into_iter().find_map(|input| {
                if let Input::Send { message, .. } = input { Some(message) } else { None }
            })
        }

        fn give(&mut self, message: &Message) -> Option<Message> {
            self.tell(|worker, sink| worker.delivered(Rank(1 - worker.rank.0), message, sink))
        }

        fn violations(&self) -> Vec<&str> {
            self.1
                .iter()
                .filter_map(|r| {
                    if let Report::Violation { name, .. } = r { Some(&**name) } else { None }
                })
                .collect()
        }
    }

    /// Rank 1's two messages to rank 0.
    fn requests() -> (Rig, Message, Message) {
        let (mut root, mut sender) = (Rig::new(0, 0), Rig::new(1, 0));
        let first = sender.tell(Worker::ready).unwrap();
        let second = sender.give(&root.give(&first).unwrap()).unwrap();
        (sender, first, second)
    }

    #[test]
    fn a_rank_is_done_when_its_last_round_is_answered() {
        let (mut sender, first, second) = requests();
        let mut root = Rig::new(0, 0);
        root.give(&first);
        assert_eq!(sender.0.awaited().collect::<Vec<_>>(), [(Rank(0), Awaited::Answer(1))]);
        assert_eq!(sender.give(&root.give(&second).unwrap()), None);
        assert_eq!(sender.1, [Report::Ready, Report::Done]);
    }

    #[test]
    fn repeated_skipped_and_damaged_messages_are_violations() {
        let (_, first, second) = requests();
        let cut = Message { payload: first.payload.slice(1..), ..first };
        for (messages, expected) in [
            ([&first, &first], "duplicate-message"),
            ([&cut, &first], "corrupt-message"),
            ([&second, &cut], "message-order"),
        ] {
            let mut root = Rig::new(0, 0);
            messages.into_iter().for_each(|message| drop(root.give(message)));
            assert_eq!(root.violations()[0], expected);
        }
    }

    #[test]
    fn an_overtaken_message_is_answered_and_is_a_duplicate_only_the_second_time() {
        let (_, first, second) = requests();
        let mut root = Rig::new(0, 0);
        assert!(root.give(&second).is_some() && root.give(&first).is_some());
        assert_eq!(root.violations(), ["message-order"]);
        assert_eq!((root.give(&first), root.give(&second)), (None, None));
        assert_eq!(root.violations(), ["message-order", "duplicate-message", "duplicate-message"]);
    }

    #[test]
    fn an_unanswered_round_is_repeated_to_a_restarted_peer() {
        let (mut sender, ..) = requests();
        let mut reborn = Rig::new(0, 1);
        let repeat = sender.tell(|worker, sink| worker.peer_restarted(Rank(0), sink)).unwrap();
        sender.give(&reborn.give(&repeat).unwrap());
        assert_eq!((reborn.violations(), sender.1.last()), (vec![], Some(&Report::Done)));
    }
}
