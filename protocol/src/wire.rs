//! Helpers for reading and writing byte streams.

use std::collections::VecDeque;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Bytes;

/// Bytes read from a stream and not yet decoded. Whole frames come out without a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Unread {
    /// Empty only if `rest` is. Kept apart so that the usual case allocates nothing.
    first: Bytes,
    #[expect(clippy::box_collection, reason = "a large job has millions, nearly all without")]
    rest: Option<Box<VecDeque<Bytes>>>,
    len: usize,
}

impl Unread {
    #[inline]
    pub(crate) fn push(&mut self, bytes: Bytes) {
        self.len += bytes.len();
        if self.first.is_empty() {
            self.first = bytes;
        } else if !bytes.is_empty() {
            self.rest.get_or_insert_default().push_back(bytes);
        }
    }

    /// The next `N` bytes, if they have all arrived.
    pub(crate) fn peek<const N: usize>(&self) -> Option<[u8; N]> {
        if let Some(front) = self.first.first_chunk() {
            return Some(*front);
        }
        if self.len < N {
            return None;
        }
        let mut bytes =
            self.first.iter().chain(self.rest.iter().flat_map(|rest| rest.iter()).flatten());
        let mut front = [0; N];
        for slot in &mut front {
            *slot = *bytes.next()?;
        }
        Some(front)
    }

    pub(crate) fn take_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let front = self.peek()?;
        self.consume(N, |_| {});
        Some(front)
    }

    /// Skips `header` bytes and takes the next `len`, or does nothing until all have arrived.
    pub(crate) fn take_body(&mut self, header: usize, len: usize) -> Option<Bytes> {
        if self.len < header.checked_add(len)? {
            return None;
        }
        self.consume(header, |_| {});
        if len <= self.first.len() {
            let body = self.first.slice(..len);
            self.consume(len, |_| {});
            return Some(body);
        }
        let mut body = Vec::with_capacity(len);
        self.consume(len, |piece| body.extend_from_slice(piece));
        Some(body.into())
    }

    /// The next of what [`note`] has made, once it is whole.
    pub(crate) fn take_note<N: DeserializeOwned>(&mut self) -> Result<Option<N>, Malformed> {
        const LONGEST: usize = 1 << 20;
        let Some(len) = self.peek().map(|len| u32::from_be_bytes(len) as usize) else {
            return Ok(None);
        };
        if len > LONGEST {
            return Err(Malformed("an impossible length"));
        }
        let decoded = self.take_body(4, len).map(|body| postcard::from_bytes(&body));
        decoded.transpose().map_err(|_| Malformed("an unknown message"))
    }

    fn consume(&mut self, mut len: usize, mut each: impl FnMut(&[u8])) {
        self.len -= len;
        while len > 0 {
            let step = len.min(self.first.len());
            each(&self.first[..step]);
            self.first.advance(step);
            len -= step;
            if self.first.is_empty() {
                self.first =
                    self.rest.as_mut().and_then(|rest| rest.pop_front()).unwrap_or_default();
                self.rest.take_if(|rest| rest.is_empty());
            }
        }
    }
}

/// A peer sent bytes that the protocol does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self("a truncated header")
    }
}

/// A frame as the pieces to write. A short one is a single piece, so that it travels in one
/// packet; a long payload is not copied.
pub(crate) fn pieces(mut header: Vec<u8>, payload: Bytes) -> impl Iterator<Item = Bytes> {
    const WORTH_COPYING: usize = 4096;
    let payload = if payload.len() <= WORTH_COPYING {
        header.put_slice(&payload);
        None
    } else {
        Some(payload)
    };
    std::iter::once(header.into()).chain(payload)
}

/// Plain data as bytes, where the original's layout does not matter.
pub(crate) fn encode(data: &impl Serialize) -> Bytes {
    postcard::to_allocvec(data).expect("it is plain data").into()
}

/// Such data behind its length.
pub(crate) fn note(data: &impl Serialize) -> Bytes {
    let body = encode(data);
    [&(body.len() as u32).to_be_bytes()[..], &body].concat().into()
}

/// The pieces of a message as one.
pub(crate) fn join(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() }
}

/// Serialises bytes as hexadecimal in text formats, and as they are in binary ones.
pub(crate) mod as_hex {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        bytes: impl AsRef<[u8]>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            to.serialize_str(&hex::encode(bytes))
        } else {
            to.serialize_bytes(bytes.as_ref())
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: TryFrom<Vec<u8>>>(
        from: D,
    ) -> Result<T, D::Error> {
        let bytes = if from.is_human_readable() {
            hex::decode(String::deserialize(from)?).map_err(Error::custom)?
        } else {
            bytes::Bytes::deserialize(from)?.into()
        };
        T::try_from(bytes).map_err(|_| Error::custom("the wrong number of bytes"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, split_stream};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn bytes_come_out_as_they_went_in((whole, reads) in split_stream(any::<Vec<u8>>()), len in 0..20usize) {
            let mut unread = Unread::default();
            let mut bodies = Vec::new();
            for read in reads {
                unread.push(read);
                while let Some(body) = unread.take_body(2, len) {
                    bodies.push(body);
                }
            }
            let expected: Vec<&[u8]> = whole.chunks_exact(2 + len).map(|frame| &frame[2..]).collect();
            prop_assert_eq!(bodies, expected);
            prop_assert_eq!(unread.len, whole.len() % (2 + len));
        }
    }
}
