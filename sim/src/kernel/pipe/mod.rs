//! What carries the bytes of TCP: it turns writes and closes into segments, and segments into reads.
//!
//! It sees neither addresses nor time. The kernel routes, delays and repeats the segments, and
//! keeps the listeners, ports and descriptors.

mod fast;
mod turmoil;

use bytes::Bytes;

pub(crate) use self::fast::FastPipe;
pub(crate) use self::turmoil::TurmoilPipe;
use super::{End, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Syn,
    SynAck,
    Ack,
    /// An ACK that frees this much of the window. Only the fast pipe tells the two apart.
    Window(u32),
    /// With its length.
    Data(u32),
    Fin,
    Reset,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment<B> {
    pub(crate) kind: Kind,
    /// None for a reset that the kernel made.
    pub(crate) body: Option<B>,
}

pub(crate) enum Read {
    Bytes(Bytes),
    End,
    Nothing,
}

pub(crate) trait Pipe {
    /// A segment's content, which only the pipe reads.
    type Body: Clone;

    /// Whether [`Pipe::egress`] is cheap. The kernel then sees each connection through what takes no
    /// time before it turns to the next, which in a large job saves most misses of the cache.
    const IS_PROMPT: bool;

    /// It makes room for so many processes and connections at first. Without a window, all that is
    /// written is sent at once.
    fn new(processes: usize, connections: usize, has_window: bool) -> Self;

    /// Opens the dialler's end, which sends a SYN.
    fn dial(&mut self, end: End, process: usize);

    /// Hands an end a segment other than a reset. A SYN opens the acceptor's end.
    fn deliver(&mut self, to: End, process: usize, kind: Kind, body: Self::Body);

    /// Hands an end a copy of a data segment, ahead of the segment itself.
    fn deliver_twice(&mut self, to: End, process: usize, body: &Self::Body);

    fn write(&mut self, end: End, bytes: Bytes);

    /// Takes up to `most` bytes.
    fn read(&mut self, end: End, most: usize) -> Read;

    fn shutdown(&mut self, end: End);

    /// Sends what is left and a FIN, or a reset if there are unread bytes.
    fn close(&mut self, end: End);

    /// Destroys an end and what it holds, and sends nothing.
    fn abort(&mut self, end: End);

    /// Reads what it keeps of a connection into the cache, and returns a number that means nothing.
    fn touch(&self, _end: End) -> usize {
        0
    }

    /// Fills an empty list with the segments sent since the last call, each with the end that sent it.
    fn egress(&mut self, sent: &mut Vec<(End, Segment<Self::Body>)>);
}
