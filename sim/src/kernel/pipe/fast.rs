//! A pipe that keeps only what a process could notice: bytes in order, the window, and the end.

use std::hash::{Hash, Hasher};

use bytes::Bytes;

use super::{End, Kind, Pipe, Read, Segment, Side};
use crate::kernel::pool::{Fifo, Pool};

/// Both as in the other engine, so that a transfer takes as many round trips.
const WINDOW: u32 = 65_535;
const LARGEST_SEGMENT: usize = 65_475;
/// Less than this is not acknowledged, since no process could tell.
const WORTH_ACKNOWLEDGING: u32 = WINDOW / 4;

#[derive(Clone)]
pub(crate) struct FastPipe {
    /// By slot and side.
    ends: Vec<[Socket; 2]>,
    pieces: Pool<Bytes>,
    /// Segments without data, which go before any that have some.
    signals: Vec<(End, Segment<Bytes>)>,
    /// Ends that may have something to send.
    touched: Vec<End>,
    has_window: bool,
}

#[derive(Clone, Copy, Default)]
struct Socket {
    unsent: Fifo,
    unread: Fifo,
    in_flight: u32,
    unacknowledged: u32,
    sending: Sending,
    has_ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
enum Sending {
    /// Not open yet, or aborted, or its FIN has gone.
    #[default]
    Over,
    Open,
    FinDue,
}

/// Takes up to `most` bytes off a queue. It copies only to join.
#[inline]
fn take(pieces: &mut Pool<Bytes>, queue: &mut Fifo, most: usize) -> Option<Bytes> {
    let mut next = |queue: &mut Fifo, most| match pieces.front_mut(*queue)? {
        piece if piece.len() > most => Some(piece.split_to(most)),
        _ => pieces.pop(queue),
    };
    let first = next(queue, most)?;
    if first.len() == most || queue.is_empty() {
        return Some(first);
    }
    let mut joined = first.to_vec();
    while joined.len() < most
        && let Some(piece) = next(queue, most - joined.len())
    {
        joined.extend_from_slice(&piece);
    }
    Some(joined.into())
}

impl FastPipe {
    /// What an end holds. There is nothing unsent without a window.
    pub(crate) fn hash_end(&self, end: End, state: &mut impl Hasher) {
        let Some(ends) = self.ends.get(end.slot as usize) else { return };
        let Socket { unread, sending, has_ended, .. } = ends[end.side as usize];
        (sending, has_ended).hash(state);
        self.pieces.iter(unread).for_each(|piece| piece.hash(state));
    }

    fn socket(&mut self, end: End) -> &mut Socket {
        &mut self.ends[end.slot as usize][end.side as usize]
    }

    fn open(&mut self, end: End) {
        if self.ends.len() <= end.slot as usize {
            self.ends.resize(end.slot as usize + 1, Default::default());
        }
        self.socket(end).sending = Sending::Open;
        self.signal(end, if end.side == Side::Dialler { Kind::Syn } else { Kind::SynAck });
    }

    #[inline(always)]
    fn signal(&mut self, from: End, kind: Kind) {
        self.signals.push((from, Segment { kind, body: Some(Bytes::new()) }));
    }

    /// Sends what the window allows, and the FIN after it.
    fn flush(&mut self, end: End, sent: &mut Vec<(End, Segment<Bytes>)>) {
        let socket = &mut self.ends[end.slot as usize][end.side as usize];
        while socket.in_flight < WINDOW {
            let room = LARGEST_SEGMENT.min((WINDOW - socket.in_flight) as usize);
            let Some(bytes) = take(&mut self.pieces, &mut socket.unsent, room) else { break };
            let len = bytes.len() as u32;
            socket.in_flight += if self.has_window { len } else { 0 };
            sent.push((end, Segment { kind: Kind::Data(len), body: Some(bytes) }));
        }
        if socket.sending == Sending::FinDue && socket.unsent.is_empty() {
            socket.sending = Sending::Over;
            sent.push((end, Segment { kind: Kind::Fin, body: Some(Bytes::new()) }));
        }
    }
}

impl Pipe for FastPipe {
    type Body = Bytes;
    const IS_PROMPT: bool = true;

    fn new(processes: usize, connections: usize, has_window: bool) -> Self {
        Self {
            ends: Vec::with_capacity(connections),
            pieces: Pool::with_capacity(processes),
            signals: Vec::new(),
            touched: Vec::new(),
            has_window,
        }
    }

    fn dial(&mut self, end: End, _process: usize) {
        self.open(end);
    }

    #[inline(always)]
    fn deliver(&mut self, to: End, _process: usize, kind: Kind, bytes: Bytes) {
        match kind {
            Kind::Syn => self.open(to),
            Kind::SynAck => self.signal(to, Kind::Ack),
            Kind::Data(len) => {
                let socket = &mut self.ends[to.slot as usize][to.side as usize];
                self.pieces.push(&mut socket.unread, bytes);
                socket.unacknowledged += if self.has_window { len } else { 0 };
                if socket.unacknowledged >= WORTH_ACKNOWLEDGING {
                    let freed = std::mem::take(&mut socket.unacknowledged);
                    self.signal(to, Kind::Window(freed));
                }
            }
            Kind::Window(freed) => {
                self.socket(to).in_flight -= freed;
                self.touched.push(to);
            }
            Kind::Fin => self.socket(to).has_ended = true,
            Kind::Ack | Kind::Reset => {}
        }
    }

    /// TCP drops it.
    fn deliver_twice(&mut self, _to: End, _process: usize, _body: &Bytes) {}

    #[inline]
    fn write(&mut self, end: End, bytes: Bytes) {
        let socket = &mut self.ends[end.slot as usize][end.side as usize];
        if socket.sending == Sending::Open {
            self.pieces.push(&mut socket.unsent, bytes);
            self.touched.push(end);
        }
    }

    #[inline]
    fn read(&mut self, end: End, most: usize) -> Read {
        let socket = &mut self.ends[end.slot as usize][end.side as usize];
        match take(&mut self.pieces, &mut socket.unread, most) {
            Some(bytes) => Read::Bytes(bytes),
            None if socket.has_ended => Read::End,
            None => Read::Nothing,
        }
    }

    fn shutdown(&mut self, end: End) {
        if self.socket(end).sending == Sending::Open {
            self.socket(end).sending = Sending::FinDue;
            self.touched.push(end);
        }
    }

    fn close(&mut self, end: End) {
        if self.socket(end).unread.is_empty() {
            return self.shutdown(end);
        }
        self.abort(end);
        self.signal(end, Kind::Reset);
    }

    fn abort(&mut self, end: End) {
        if let Some(ends) = self.ends.get_mut(end.slot as usize) {
            let mut socket = std::mem::take(&mut ends[end.side as usize]);
            self.pieces.clear(&mut socket.unsent);
            self.pieces.clear(&mut socket.unread);
        }
    }

    #[inline]
    fn touch(&self, end: End) -> usize {
        let of_end = |own: &Socket| self.pieces.front(own.unread).map_or(0, Bytes::len);
        self.ends.get(end.slot as usize).map_or(0, |ends| ends.iter().map(of_end).sum())
    }

    #[inline]
    fn egress(&mut self, sent: &mut Vec<(End, Segment<Bytes>)>) {
        if !self.signals.is_empty() {
            std::mem::swap(sent, &mut self.signals);
        }
        for at in 0..self.touched.len() {
            self.flush(self.touched[at], sent);
        }
        self.touched.clear();
    }
}
