//! What travels on a link. Numbers are big-endian.

use bytes::{Buf, BufMut};

use crate::Bytes;
use crate::wire::{Malformed, Unread, pieces};

/// The largest piece of a message in one frame.
pub(super) const CHUNK: usize = 64 << 10;
const DATA_HEADER: usize = 22;
const STATUS: usize = 25;

/// A piece of a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Chunk {
    pub(super) tag: u64,
    pub(super) last: bool,
    pub(super) payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Frame {
    /// `seq` numbers the chunks from one rank to another, over all their links.
    Data { seq: u64, chunk: Chunk },
    /// Asks for a status.
    Ping,
    Status {
        /// Every chunk before this one has arrived.
        received: u64,
        /// The sender has this many chunks to send in all, so far.
        queued: u64,
        /// How many data frames and pings have arrived on this link.
        on_this_link: u64,
    },
}

impl Frame {
    pub(super) fn encode(self) -> impl Iterator<Item = Bytes> {
        let mut header = Vec::with_capacity(32);
        let mut payload = Bytes::new();
        match self {
            Self::Data { seq, chunk } => {
                header.put_slice(&[b'D', chunk.last.into()]);
                header.put_u64(seq);
                header.put_u64(chunk.tag);
                header.put_u32(chunk.payload.len() as u32);
                payload = chunk.payload;
            }
            Self::Ping => header.put_u8(b'P'),
            Self::Status { received, queued, on_this_link } => {
                header.put_u8(b'S');
                [received, queued, on_this_link]
                    .into_iter()
                    .for_each(|number| header.put_u64(number));
            }
        }
        pieces(header, payload)
    }

    /// Takes a frame once all of it has arrived.
    pub(super) fn read(unread: &mut Unread) -> Result<Option<Self>, Malformed> {
        match unread.peek() {
            None => Ok(None),
            Some([b'P']) => Ok(unread.take_array::<1>().map(|_| Self::Ping)),
            Some([b'S']) => Ok(unread.take_array::<STATUS>().map(|status| {
                let mut rest = &status[1..];
                Self::Status {
                    received: rest.get_u64(),
                    queued: rest.get_u64(),
                    on_this_link: rest.get_u64(),
                }
            })),
            Some([b'D']) => {
                let Some(header) = unread.peek::<DATA_HEADER>() else { return Ok(None) };
                let mut rest = &header[1..];
                let (last, seq, tag) = (rest.get_u8() != 0, rest.get_u64(), rest.get_u64());
                let len = rest.get_u32() as usize;
                if len > CHUNK {
                    return Err(Malformed("a chunk over the size limit"));
                }
                let data = |payload| Self::Data { seq, chunk: Chunk { tag, last, payload } };
                Ok(unread.take_body(DATA_HEADER, len).map(data))
            }
            Some(_) => Err(Malformed("a frame of an unknown kind")),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{decode_all, seeded, split_stream};

    pub(in crate::families::robust) fn frames() -> impl Strategy<Value = Vec<Frame>> {
        let number = || prop_oneof![4 => 0..6u64, 1 => any::<u64>(), 1 => Just(u64::MAX)];
        let data = (number(), any::<u64>(), any::<bool>(), any::<Vec<u8>>()).prop_map(
            |(seq, tag, last, payload)| Frame::Data {
                seq,
                chunk: Chunk { tag, last, payload: payload.into() },
            },
        );
        let status = (number(), number(), number()).prop_map(|(received, queued, on_this_link)| {
            Frame::Status { received, queued, on_this_link }
        });
        prop::collection::vec(prop_oneof![data, status, Just(Frame::Ping)], 0..8)
    }

    fn encoded(frames: Vec<Frame>) -> Vec<u8> {
        frames.into_iter().flat_map(Frame::encode).flatten().collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn frames_survive_any_split((whole, reads) in split_stream(frames().prop_map(encoded))) {
            let (frames, error) = decode_all(reads, Frame::read);
            prop_assert_eq!((encoded(frames), error), (whole, None));
        }

        #[test]
        fn junk_is_read_alike_however_it_is_split(
            (whole, reads) in split_stream((frames(), any::<Vec<u8>>()).prop_map(|(f, junk)| [encoded(f), b"D".into(), junk].concat()))
        ) {
            prop_assert_eq!(decode_all(reads, Frame::read), decode_all(vec![whole.into()], Frame::read));
        }
    }
}
