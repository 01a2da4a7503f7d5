//! Messages to and from one peer over datagrams that are lost, repeated and reordered.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::packet::{Body, LARGEST_PIECE};
use crate::wire::join;
use crate::{Bytes, Message};

const WINDOW: u32 = 64;
/// How many pieces a time-out sends again.
const BURST: u32 = 16;
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Piece {
    tag: u64,
    last: bool,
    payload: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    unacknowledged: VecDeque<Piece>,
    acknowledged: u32,
    sent: u32,
    received: u32,
    early: BTreeMap<u32, Piece>,
    parts: Vec<Bytes>,
    /// How many pieces the peer is known to have for this rank.
    expected: u32,
    /// Time-outs since the last progress, and their sum.
    timeouts: u8,
    pub(super) waited: Duration,
}

impl Flow {
    pub(super) fn queue(&mut self, Message { tag, mut payload }: Message) {
        loop {
            let piece = payload.split_to(payload.len().min(LARGEST_PIECE));
            self.unacknowledged.push_back(Piece { tag, last: payload.is_empty(), payload: piece });
            if payload.is_empty() {
                return;
            }
        }
    }

    /// Begins again with a restarted peer. If nothing has left yet, the earlier self may have been
    /// only a late datagram, dead before the messages were queued, so they are kept.
    pub(super) fn restart(&mut self) {
        let old = std::mem::take(self);
        if old.sent == 0 {
            self.unacknowledged = old.unacknowledged;
        }
    }

    pub(super) fn has_unacknowledged(&self) -> bool {
        !self.unacknowledged.is_empty()
    }

    /// Whether a message is under way in either direction.
    pub(super) fn is_busy(&self) -> bool {
        self.has_unacknowledged() || self.received < self.expected
    }

    /// The pieces that the window now allows for the first time.
    pub(super) fn fresh(&mut self) -> Vec<Body> {
        let from = self.sent;
        self.sent = self.queued().min(self.acknowledged + WINDOW).max(from);
        self.pieces(from, self.sent)
    }

    /// How long to wait for progress.
    pub(super) fn wait(&self) -> Duration {
        (FIRST_WAIT * (1 << self.timeouts)).min(LONGEST_WAIT)
    }

    /// Counts a time-out, and returns what to send: the oldest pieces, or else a question.
    pub(super) fn timed_out(&mut self) -> Vec<Body> {
        self.waited += self.wait();
        self.timeouts = (self.timeouts + 1).min(8);
        let again = self.pieces(self.acknowledged, self.sent.min(self.acknowledged + BURST));
        if again.is_empty() { vec![self.ack(true)] } else { again }
    }

    /// Send it only from a timer, when the application has queued its answers. A peer that sees its
    /// message acknowledged then also knows that it has something to wait for.
    pub(super) fn ack(&self, wants_answer: bool) -> Body {
        Body::Ack { received: self.received, queued: self.queued(), wants_answer }
    }

    /// Takes data or an acknowledgement, and says whether it was progress. What makes no sense is dropped.
    pub(super) fn receive(&mut self, body: Body, mut deliver: impl FnMut(Message)) -> bool {
        let before = (self.received, self.acknowledged);
        match body {
            Body::Ack { received, queued, .. } if received <= self.sent => {
                self.unacknowledged.drain(..received.saturating_sub(self.acknowledged) as usize);
                self.acknowledged = self.acknowledged.max(received);
                self.expected = self.expected.max(queued);
            }
            Body::Data { seq, tag, last, payload }
                if seq.checked_sub(self.received).is_some_and(|ahead| ahead < WINDOW) =>
            {
                self.expected = self.expected.max(seq + 1 + u32::from(!last));
                self.early.insert(seq, Piece { tag, last, payload });
                while self.parts.len() <= Message::MAX_LEN / LARGEST_PIECE
                    && let Some(piece) = self.early.remove(&self.received)
                {
                    self.received += 1;
                    self.parts.push(piece.payload);
                    if piece.last {
                        deliver(Message {
                            tag: piece.tag,
                            payload: join(std::mem::take(&mut self.parts)),
                        });
                    }
                }
            }
            _ => {}
        }
        let progressed = before != (self.received, self.acknowledged);
        if progressed {
            (self.timeouts, self.waited) = (0, Duration::ZERO);
        }
        progressed
    }

    fn queued(&self) -> u32 {
        self.acknowledged + self.unacknowledged.len() as u32
    }

    fn pieces(&self, from: u32, to: u32) -> Vec<Body> {
        let data = |seq: u32| {
            let Piece { tag, last, payload } =
                self.unacknowledged[(seq - self.acknowledged) as usize].clone();
            Body::Data { seq, tag, last, payload }
        };
        (from..to).map(data).collect()
    }
}
