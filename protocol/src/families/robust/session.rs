//! Messages between two live ranks, delivered once and in order over links that come and go.
//!
//! A chunk is kept until the peer has it. Each link also confirms its own frames, which shows
//! which one has gone silent:
//!
//! ```text
//!           silent for 2 ticks                    silent for its patience
//! in use ────────────────────────► suspect ────────────────────────────────► overdue
//!    ▲      its chunks go elsewhere   │                                         │
//!    └────────── confirms a frame ────┴─────────────────────────────────────────┘
//! ```

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::frame::{CHUNK, Chunk, Frame};
use crate::selection::{Figures, Paths, Rules};
use crate::wire::{Malformed, join};
use crate::{Bytes, Message};

/// How many chunks may be unacknowledged, which also bounds what a receiver holds out of order.
const WINDOW: usize = 64;
const SUSPECT_AFTER_TICKS: u16 = 2;

/// What the session's owner must carry out.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action<L> {
    Send(L, Frame),
    Deliver(Message),
    /// A chunk is sent for a second time.
    Resent,
}

/// `L` names a link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Session<L> {
    links: SmallVec<[Carrier<L>; 1]>,
    /// The links that are not suspect.
    paths: Paths<L>,
    unacknowledged: VecDeque<Outgoing<L>>,
    /// The number of the first chunk in `unacknowledged`.
    acknowledged: u64,
    received: u64,
    early: BTreeMap<u64, Chunk>,
    parts: Vec<Bytes>,
    /// How many chunks the peer is known to have for this rank.
    expected: u64,
    progressed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Outgoing<L> {
    chunk: Chunk,
    small: bool,
    sent: bool,
    /// The link that it was last sent on, while that link lives.
    on: Option<L>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Carrier<L> {
    link: L,
    figures: Figures,
    patience: u16,
    silent_ticks: u16,
    sent: u64,
    confirmed: u64,
    arrived: u64,
    reported: u64,
}

impl<L> Carrier<L> {
    fn is_overdue(&self) -> bool {
        self.silent_ticks >= self.patience
    }

    fn is_timed(&self) -> bool {
        self.sent > self.confirmed && !self.is_overdue()
    }
}

impl<L: Copy + PartialEq> Default for Session<L> {
    fn default() -> Self {
        Self {
            links: SmallVec::new(),
            paths: Paths::new(Rules::Robust),
            unacknowledged: VecDeque::with_capacity(2),
            acknowledged: 0,
            received: 0,
            early: BTreeMap::new(),
            parts: Vec::new(),
            expected: 0,
            progressed: false,
        }
    }
}

impl<L: Copy + PartialEq> Session<L> {
    /// Adds a link, which is overdue after `patience` silent ticks.
    pub(super) fn attach(
        &mut self,
        link: L,
        figures: Figures,
        patience: u16,
        actions: &mut Vec<Action<L>>,
    ) {
        self.links.push(Carrier {
            link,
            figures,
            patience,
            silent_ticks: 0,
            sent: 0,
            confirmed: 0,
            arrived: 0,
            reported: 0,
        });
        self.paths.add(link, figures);
        self.pump(actions);
    }

    pub(super) fn detach(&mut self, link: L, actions: &mut Vec<Action<L>>) {
        self.links.retain(|carrier| carrier.link != link);
        self.paths.remove(link);
        for outgoing in self.unacknowledged.iter_mut().take(WINDOW) {
            outgoing.on.take_if(|on| *on == link);
        }
        self.pump(actions);
    }

    pub(super) fn send(
        &mut self,
        Message { tag, mut payload }: Message,
        actions: &mut Vec<Action<L>>,
    ) {
        let small = payload.len() <= CHUNK;
        loop {
            let piece = payload.split_to(payload.len().min(CHUNK));
            let chunk = Chunk { tag, last: payload.is_empty(), payload: piece };
            self.unacknowledged.push_back(Outgoing { chunk, small, sent: false, on: None });
            if payload.is_empty() {
                return self.pump(actions);
            }
        }
    }

    pub(super) fn receive(
        &mut self,
        link: L,
        frame: Frame,
        actions: &mut Vec<Action<L>>,
    ) -> Result<(), Malformed> {
        let Some(carrier) = self.links.iter_mut().find(|carrier| carrier.link == link) else {
            return Ok(());
        };
        match frame {
            Frame::Ping => carrier.arrived += 1,
            Frame::Data { seq, chunk } => {
                carrier.arrived += 1;
                // The status that is awaited may be queued behind this data, so the link is not dead.
                carrier.silent_ticks = if carrier.silent_ticks < SUSPECT_AFTER_TICKS {
                    0
                } else {
                    SUSPECT_AFTER_TICKS
                };
                self.accept(seq, chunk, actions)?;
            }
            Frame::Status { received, queued, on_this_link } => {
                let newly = received.saturating_sub(self.acknowledged);
                if on_this_link > carrier.sent || newly > self.unacknowledged.len() as u64 {
                    return Err(Malformed("an acknowledgement of what was never sent"));
                }
                if on_this_link > carrier.confirmed {
                    if carrier.silent_ticks >= SUSPECT_AFTER_TICKS {
                        self.paths.add(link, carrier.figures);
                    }
                    if carrier.is_overdue() {
                        // It was only slow, and will be again.
                        carrier.patience = carrier.patience.saturating_mul(2);
                    }
                    carrier.confirmed = on_this_link;
                    carrier.silent_ticks = 0;
                }
                self.unacknowledged.drain(..newly as usize);
                self.acknowledged += newly;
                self.progressed |= newly > 0;
                self.expected = self.expected.max(queued);
                self.pump(actions);
            }
        }
        Ok(())
    }

    /// How many frames have arrived since the last status.
    pub(super) fn unreported(&self) -> u64 {
        self.links.iter().map(|carrier| carrier.arrived - carrier.reported).sum()
    }

    /// Sends a status on each link that is owed one.
    ///
    /// Call it only from a timer. By then the application has queued its answers, so a peer that
    /// sees its message acknowledged also learns that it has something to wait for, and will
    /// notice if this rank dies first.
    pub(super) fn report(&mut self, actions: &mut Vec<Action<L>>) {
        let (received, queued) =
            (self.received, self.acknowledged + self.unacknowledged.len() as u64);
        for carrier in self.links.iter_mut().filter(|carrier| carrier.arrived > carrier.reported) {
            carrier.reported = carrier.arrived;
            actions.push(Action::Send(
                carrier.link,
                Frame::Status { received, queued, on_this_link: carrier.arrived },
            ));
        }
    }

    /// Tests the links that have nothing in flight to test them.
    pub(super) fn probe(&mut self, actions: &mut Vec<Action<L>>) {
        for carrier in self.links.iter_mut().filter(|carrier| carrier.sent == carrier.confirmed) {
            carrier.sent += 1;
            actions.push(Action::Send(carrier.link, Frame::Ping));
        }
    }

    /// Counts one tick of silence, and returns the links that it makes overdue.
    pub(super) fn tick(&mut self, actions: &mut Vec<Action<L>>) -> Vec<L> {
        let mut overdue = Vec::new();
        for carrier in self.links.iter_mut().filter(|carrier| carrier.is_timed()) {
            carrier.silent_ticks += 1;
            if carrier.silent_ticks == SUSPECT_AFTER_TICKS {
                self.paths.remove(carrier.link);
            }
            if carrier.is_overdue() {
                overdue.push(carrier.link);
            }
        }
        self.pump(actions);
        overdue
    }

    pub(super) fn is_overdue(&self, link: L) -> bool {
        self.links.iter().any(|carrier| carrier.link == link && carrier.is_overdue())
    }

    /// Whether a message is under way in either direction.
    pub(super) fn is_busy(&self) -> bool {
        !self.unacknowledged.is_empty() || self.received < self.expected
    }

    pub(super) fn awaits_confirmation(&self) -> bool {
        self.links.iter().any(Carrier::is_timed)
    }

    /// Whether a chunk has got through in either direction since the last call.
    pub(super) fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    fn accept(
        &mut self,
        seq: u64,
        chunk: Chunk,
        actions: &mut Vec<Action<L>>,
    ) -> Result<(), Malformed> {
        if seq >= self.received + WINDOW as u64 {
            return Err(Malformed("a chunk beyond the window"));
        }
        self.expected = self.expected.max(seq + 1 + u64::from(!chunk.last));
        if seq > self.received {
            self.early.insert(seq, chunk);
            return Ok(());
        }
        let mut next = (seq == self.received).then_some(chunk);
        while let Some(Chunk { tag, last, payload }) = next {
            if self.parts.len() >= Message::MAX_LEN / CHUNK {
                return Err(Malformed("a message over the size limit"));
            }
            self.received += 1;
            self.progressed = true;
            self.parts.push(payload);
            if last {
                actions.push(Action::Deliver(Message {
                    tag,
                    payload: join(std::mem::take(&mut self.parts)),
                }));
            }
            next = self.early.remove(&self.received);
        }
        Ok(())
    }

    /// Sends the chunks of the window that are on no link, or on a suspect one.
    fn pump(&mut self, actions: &mut Vec<Action<L>>) {
        for (seq, outgoing) in
            (self.acknowledged..).zip(self.unacknowledged.iter_mut().take(WINDOW))
        {
            let healthy = |c: &Carrier<L>| {
                Some(c.link) == outgoing.on && c.silent_ticks < SUSPECT_AFTER_TICKS
            };
            if self.links.iter().any(healthy) {
                continue;
            }
            let link =
                if outgoing.small { self.paths.next_eager() } else { self.paths.next_stripe() };
            let Some(carrier) = self.links.iter_mut().find(|carrier| Some(carrier.link) == link)
            else {
                return;
            };
            if outgoing.sent {
                actions.push(Action::Resent);
            }
            (outgoing.sent, outgoing.on) = (true, link);
            carrier.sent += 1;
            actions.push(Action::Send(
                carrier.link,
                Frame::Data { seq, chunk: outgoing.chunk.clone() },
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::families::robust::frame::tests::frames;
    use crate::testing::seeded;

    fn session(links: &[char]) -> Session<char> {
        let mut session = Session::default();
        links.iter().for_each(|&link| {
            session.attach(link, Figures::new(100, 100, 100, 1), 10, &mut Vec::new())
        });
        session
    }

    /// Hands the frames on `links` to `to`, and returns what it does.
    fn carry(actions: Vec<Action<char>>, links: &str, to: &mut Session<char>) -> Vec<Action<char>> {
        let mut reactions = Vec::new();
        for action in actions {
            if let Action::Send(link, frame) = action
                && links.contains(link)
            {
                to.receive(link, frame, &mut reactions).unwrap();
            }
        }
        reactions
    }

    #[test]
    fn a_silent_links_chunks_go_elsewhere_and_arrive_once() {
        let (mut sender, mut receiver) = (session(&['a', 'b']), session(&['a', 'b']));
        let message =
            Message { tag: 9, payload: (0..4 * CHUNK).map(|i| (i / 999) as u8).collect() };
        let mut first = Vec::new();
        sender.send(message.clone(), &mut first);
        let (on_a, on_b) =
            first.into_iter().partition(|action| matches!(action, Action::Send('a', _)));
        let mut status = carry(on_a, "a", &mut receiver);
        receiver.report(&mut status);
        let mut again = carry(status, "a", &mut sender);
        assert_eq!([sender.tick(&mut again), sender.tick(&mut again)], [[], []]);
        assert_eq!(carry(again, "a", &mut receiver), [Action::Deliver(message)]);
        assert_eq!(carry(on_b, "b", &mut receiver), []);
    }

    #[test]
    fn a_link_is_overdue_after_its_patience() {
        let mut sender = session(&['a']);
        let mut actions = Vec::new();
        assert!(
            (0..20).all(|_| sender.tick(&mut actions).is_empty()),
            "an idle link is left alone"
        );
        sender.probe(&mut actions);
        assert_eq!((0..10).position(|_| sender.tick(&mut actions) == ['a']), Some(9));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_frames_make_a_session_hold_more_than_its_window(frames in frames()) {
            let mut session = session(&['a']);
            let mut actions = Vec::new();
            session.send(Message { tag: 0, payload: Bytes::new() }, &mut actions);
            for frame in frames {
                let _ = session.receive('a', frame, &mut actions);
                session.report(&mut actions);
            }
            prop_assert!(session.acknowledged <= 1);
            prop_assert!(session.early.keys().all(|&seq| seq < session.received + WINDOW as u64));
        }
    }
}
