//! The socket layer: what turns writes and closes into segments, and segments into reads.
//!
//! It sees neither addresses nor time. The world routes, delays and repeats the segments, and
//! keeps the listeners, ports and descriptors.

mod fast;
mod turmoil;

use bytes::Bytes;

pub(crate) use self::fast::FastSockets;
pub(crate) use self::turmoil::TurmoilSockets;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct End {
    /// The connection's slot, which is reused.
    pub(crate) slot: u32,
    /// Tells the connections of one slot apart.
    pub(crate) generation: u16,
    pub(crate) side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Dialler,
    Acceptor,
}

impl End {
    pub(crate) fn other(self) -> Self {
        Self {
            side: if self.side == Side::Dialler { Side::Acceptor } else { Side::Dialler },
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Syn,
    SynAck,
    Ack,
    /// An ACK that frees this much of the window. Only the fast layer tells the two apart.
    Window(u32),
    /// With its length.
    Data(u32),
    Fin,
    Reset,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment<B> {
    pub(crate) kind: Kind,
    /// None for a reset that the world made.
    pub(crate) body: Option<B>,
}

pub(crate) enum Read {
    Bytes(Bytes),
    End,
    Nothing,
}

pub(crate) trait Sockets {
    /// A segment's content, which only the socket layer reads.
    type Body: Clone;

    /// Whether [`Sockets::egress`] is cheap. The world then sees each connection through what takes no
    /// time before it turns to the next, which in a large job saves most misses of the cache.
    const IS_PROMPT: bool;

    /// `kernels` is how many processes may own sockets. They are numbered from 0.
    fn new(kernels: usize) -> Self;

    /// Opens the dialler's end, which sends a SYN.
    fn dial(&mut self, end: End, kernel: usize);

    /// Hands an end a segment other than a reset. A SYN opens the acceptor's end.
    fn deliver(&mut self, to: End, kernel: usize, kind: Kind, body: Self::Body);

    /// Hands an end a copy of a data segment, ahead of the segment itself.
    fn deliver_twice(&mut self, to: End, kernel: usize, body: &Self::Body);

    fn write(&mut self, end: End, bytes: Bytes);

    /// Takes up to `most` bytes.
    fn read(&mut self, end: End, most: usize) -> Read;

    fn shutdown(&mut self, end: End);

    /// Sends what is left and a FIN, or a reset if there are unread bytes.
    fn close(&mut self, end: End);

    /// Destroys an end and what it holds, and sends nothing.
    fn abort(&mut self, end: End);

    /// Fills an empty list with the segments sent since the last call, each with the end that sent it.
    fn egress(&mut self, sent: &mut Vec<(End, Segment<Self::Body>)>);
}
