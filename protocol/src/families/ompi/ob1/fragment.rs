//! The message layer's fragments. They play the roles of ob1's, in a layout of our own.

use bytes::{Buf, BufMut};

use crate::Bytes;
use crate::wire::Malformed;

/// `seq` numbers the messages from one rank to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fragment {
    /// A whole small message.
    Match {
        seq: u32,
        tag: u64,
        payload: Bytes,
    },
    /// Announces a large one.
    Rendezvous {
        seq: u32,
        tag: u64,
        len: u32,
    },
    /// The receiver asks for a part, to be sent on the connection that carries the request.
    Ask {
        seq: u32,
        offset: u32,
        len: u32,
    },
    Put {
        seq: u32,
        offset: u32,
        payload: Bytes,
    },
}

impl Fragment {
    /// The room that ob1 keeps for its header within a transport's limits.
    pub(super) const HEADER_ROOM: usize = 56;

    /// The header and the payload.
    pub(super) fn encode(self) -> (Vec<u8>, Bytes) {
        let (kind, seq, word, len, payload) = match self {
            Self::Match { seq, tag, payload } => (1, seq, tag, 0, payload),
            Self::Rendezvous { seq, tag, len } => (2, seq, tag, len, Bytes::new()),
            Self::Ask { seq, offset, len } => (3, seq, offset.into(), len, Bytes::new()),
            Self::Put { seq, offset, payload } => (4, seq, offset.into(), 0, payload),
        };
        let mut header = vec![kind];
        header.put_u32(seq);
        header.put_u64(word);
        header.put_u32(len);
        (header, payload)
    }

    pub(super) fn decode(mut bytes: Bytes) -> Result<Self, Malformed> {
        let (kind, seq) = (bytes.try_get_u8()?, bytes.try_get_u32()?);
        let (word, len) = (bytes.try_get_u64()?, bytes.try_get_u32()?);
        let offset = u32::try_from(word).map_err(|_| Malformed("an offset past any message"));
        match kind {
            1 => Ok(Self::Match { seq, tag: word, payload: bytes }),
            2 => Ok(Self::Rendezvous { seq, tag: word, len }),
            3 => Ok(Self::Ask { seq, offset: offset?, len }),
            4 => Ok(Self::Put { seq, offset: offset?, payload: bytes }),
            _ => Err(Malformed("a fragment of an unknown kind")),
        }
    }
}
