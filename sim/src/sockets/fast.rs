//! A socket layer that keeps only what a rank could notice: bytes in order, the window, and the end.

use std::collections::VecDeque;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{End, Kind, Read, Segment, Side, Sockets};

/// Both as in the other engine, so that a transfer takes as many round trips.
const WINDOW: u32 = 65_535;
const LARGEST_SEGMENT: usize = 65_475;

#[derive(Default)]
pub(crate) struct FastSockets {
    /// By slot and side.
    ends: Vec<[Option<Socket>; 2]>,
    /// Segments that answer another, and go before any data.
    answers: Vec<(End, Segment<Body>)>,
    /// Ends that may have something to send.
    touched: Vec<End>,
}

/// Positions count bytes, and wrap.
#[derive(Clone, Default)]
pub(crate) struct Body {
    position: u32,
    acknowledges: u32,
    bytes: Bytes,
}

#[derive(Default)]
struct Socket {
    generation: u16,
    unsent: Pieces,
    unread: Pieces,
    sent: u32,
    acknowledged: u32,
    received: u32,
    sending: Sending,
    has_ended: bool,
}

#[derive(Default, PartialEq)]
enum Sending {
    #[default]
    Open,
    FinDue,
    FinSent,
}

/// A queue of bytes that copies only to join. Most hold one piece, and then allocate nothing.
#[derive(Default)]
struct Pieces {
    first: Bytes,
    rest: VecDeque<Bytes>,
}

impl Pieces {
    fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    fn push(&mut self, bytes: Bytes) {
        if self.is_empty() {
            self.first = bytes;
        } else if !bytes.is_empty() {
            self.rest.push_back(bytes);
        }
    }

    fn take(&mut self, mut most: usize) -> Bytes {
        let mut taken = SmallVec::<[Bytes; 4]>::new();
        while most > 0 && !self.is_empty() {
            let piece = if self.first.len() > most {
                self.first.split_to(most)
            } else {
                std::mem::replace(&mut self.first, self.rest.pop_front().unwrap_or_default())
            };
            most -= piece.len();
            taken.push(piece);
        }
        if taken.len() > 1 { taken.concat().into() } else { taken.pop().unwrap_or_default() }
    }
}

impl Socket {
    fn next_segment(&mut self) -> Option<Segment<Body>> {
        let room = WINDOW
            .checked_sub(self.sent.wrapping_sub(self.acknowledged))
            .filter(|&room| room > 0)?;
        let (position, bytes) = (self.sent, self.unsent.take(LARGEST_SEGMENT.min(room as usize)));
        let kind = if !bytes.is_empty() {
            Kind::Data(bytes.len() as u32)
        } else if self.sending == Sending::FinDue {
            self.sending = Sending::FinSent;
            Kind::Fin
        } else {
            return None;
        };
        self.sent = position.wrapping_add(bytes.len() as u32);
        Some(Segment { kind, body: Some(Body { position, acknowledges: self.received, bytes }) })
    }
}

impl FastSockets {
    fn socket(&mut self, end: End) -> Option<&mut Socket> {
        let socket = self.ends.get_mut(end.slot as usize)?[end.side as usize].as_mut();
        socket.filter(|socket| socket.generation == end.generation)
    }

    fn open(&mut self, end: End) {
        let slot = end.slot as usize;
        if self.ends.len() <= slot {
            self.ends.resize_with(slot + 1, Default::default);
        }
        self.ends[slot][end.side as usize] =
            Some(Socket { generation: end.generation, ..Socket::default() });
        self.answer(end, if end.side == Side::Dialler { Kind::Syn } else { Kind::SynAck }, 0);
    }

    fn answer(&mut self, from: End, kind: Kind, acknowledges: u32) {
        let body = Some(Body { acknowledges, ..Body::default() });
        self.answers.push((from, Segment { kind, body }));
    }
}

impl Sockets for FastSockets {
    type Body = Body;

    fn new(_kernels: usize) -> Self {
        Self::default()
    }

    fn dial(&mut self, end: End, _kernel: usize) {
        self.open(end);
    }

    fn deliver(&mut self, to: End, _kernel: usize, kind: Kind, body: Body) {
        if kind == Kind::Syn {
            return self.open(to);
        }
        let Some(socket) = self.socket(to) else { return };
        socket.acknowledged = body.acknowledges;
        let is_news = match kind {
            // Any other position is that of a duplicate.
            Kind::Data(len) if body.position == socket.received => {
                socket.received = socket.received.wrapping_add(len);
                socket.unread.push(body.bytes);
                true
            }
            Kind::Fin => !std::mem::replace(&mut socket.has_ended, true),
            _ => kind == Kind::SynAck,
        };
        let (received, is_waiting) =
            (socket.received, !socket.unsent.is_empty() || socket.sending == Sending::FinDue);
        if is_news {
            self.answer(to, Kind::Ack, received);
        }
        if is_waiting {
            self.touched.push(to);
        }
    }

    fn write(&mut self, end: End, bytes: Bytes) {
        if let Some(socket) = self.socket(end).filter(|socket| socket.sending == Sending::Open) {
            socket.unsent.push(bytes);
            self.touched.push(end);
        }
    }

    fn read(&mut self, end: End, most: usize) -> Read {
        match self.socket(end) {
            Some(socket) if !socket.unread.is_empty() => Read::Bytes(socket.unread.take(most)),
            Some(socket) if socket.has_ended => Read::End,
            _ => Read::Nothing,
        }
    }

    fn shutdown(&mut self, end: End) {
        if let Some(socket) = self.socket(end).filter(|socket| socket.sending == Sending::Open) {
            socket.sending = Sending::FinDue;
            self.touched.push(end);
        }
    }

    fn close(&mut self, end: End) {
        match self.socket(end).filter(|socket| !socket.unread.is_empty()) {
            Some(socket) => {
                (socket.unsent, socket.sending) = (Pieces::default(), Sending::FinSent);
                self.answer(end, Kind::Reset, 0);
            }
            None => self.shutdown(end),
        }
    }

    fn abort(&mut self, end: End) {
        if self.socket(end).is_some() {
            self.ends[end.slot as usize][end.side as usize] = None;
        }
    }

    fn egress(&mut self, sent: &mut Vec<(End, Segment<Body>)>) {
        let (mut answers, mut touched) =
            (std::mem::take(&mut self.answers), std::mem::take(&mut self.touched));
        sent.extend(answers.drain(..).filter(|&(end, _)| self.socket(end).is_some()));
        for end in touched.drain(..) {
            while let Some(segment) = self.socket(end).and_then(Socket::next_segment) {
                sent.push((end, segment));
            }
        }
        (self.answers, self.touched) = (answers, touched);
    }
}
