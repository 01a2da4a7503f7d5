//! The datagrams. They carry what PSM's do, in a layout of our own, with numbers big-endian.

use bytes::{Buf, BufMut};

use super::Status;
use crate::wire::Malformed;
use crate::{Bytes, Rank};

const MAGIC: u16 = u16::from_be_bytes(*b"WP");
/// With the headers, and 16 bytes for a driver's own, a datagram fits the 1,024 bytes that RoCE allows on Ethernet.
pub(super) const LARGEST_PIECE: usize = 944;

/// What an endpoint says of itself in every datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Identity {
    /// Its endpoint id.
    pub rank: Rank,
    /// PSM's run key, which tells a restarted process from its earlier self.
    pub incarnation: u32,
    /// The version of the protocol and library.
    pub version: u16,
    /// The partition key.
    pub pkey: u16,
    /// The processor's byte order.
    pub big_endian: bool,
    /// The job's key.
    pub uuid: [u8; 16],
}

impl Identity {
    /// The partition key that is not checked.
    pub const DEFAULT_PKEY: u16 = 0xffff;

    /// A first start of version 1 in the default partition.
    pub fn new(rank: Rank, uuid: [u8; 16]) -> Self {
        Self { rank, incarnation: 0, version: 1, pkey: Self::DEFAULT_PKEY, big_endian: false, uuid }
    }
}

/// A message of the connect protocol. `epoch` counts a sender's connects to one peer, so that a
/// late copy of an old message does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Control {
    /// Asks to connect.
    Request {
        /// The connect's number.
        epoch: u32,
    },
    /// Answers that.
    Reply {
        /// The request's.
        epoch: u32,
        /// The result of the checks.
        status: Status,
    },
    /// Asks to disconnect.
    Disconnect {
        /// The number of the connect to undo.
        epoch: u32,
    },
    /// Answers that.
    Disconnected {
        /// The request's.
        epoch: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Body {
    Control(Control),
    Data {
        seq: u32,
        tag: u64,
        last: bool,
        payload: Bytes,
    },
    /// Every piece before `received` has arrived, and the sender has `queued` of its own so far.
    Ack {
        received: u32,
        queued: u32,
        wants_answer: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Packet {
    pub(super) from: Identity,
    pub(super) to: Rank,
    /// The incarnation that the sender believes it is talking to.
    pub(super) to_incarnation: u32,
    pub(super) body: Body,
}

impl Packet {
    pub(super) fn encode(&self) -> Bytes {
        let (kind, flag, number, word, payload): (u8, u8, u32, u64, &[u8]) = match self.body {
            Body::Control(Control::Request { epoch }) => (b'Q', 0, epoch, 0, &[]),
            Body::Control(Control::Reply { epoch, status }) => (b'R', status.code(), epoch, 0, &[]),
            Body::Control(Control::Disconnect { epoch }) => (b'X', 0, epoch, 0, &[]),
            Body::Control(Control::Disconnected { epoch }) => (b'Y', 0, epoch, 0, &[]),
            Body::Data { seq, tag, last, ref payload } => (b'D', last.into(), seq, tag, payload),
            Body::Ack { received, queued, wants_answer } => {
                (b'A', wants_answer.into(), received, queued.into(), &[])
            }
        };
        let Identity { rank, incarnation, version, pkey, big_endian, uuid } = self.from;
        let mut bytes = Vec::with_capacity(53 + payload.len());
        [MAGIC, version, pkey].into_iter().for_each(|number| bytes.put_u16(number));
        bytes.put_u8(big_endian.into());
        bytes.put_slice(&uuid);
        [rank.0, incarnation, self.to.0, self.to_incarnation]
            .into_iter()
            .for_each(|number| bytes.put_u32(number));
        bytes.put_slice(&[kind, flag]);
        bytes.put_u32(number);
        bytes.put_u64(word);
        bytes.put_slice(payload);
        bytes.into()
    }

    pub(super) fn decode(mut bytes: Bytes) -> Result<Self, Malformed> {
        if bytes.try_get_u16()? != MAGIC {
            return Err(Malformed("a datagram of another protocol"));
        }
        let (version, pkey, big_endian) =
            (bytes.try_get_u16()?, bytes.try_get_u16()?, bytes.try_get_u8()? != 0);
        let uuid = bytes.try_get_u128()?.to_be_bytes();
        let (rank, incarnation) = (Rank(bytes.try_get_u32()?), bytes.try_get_u32()?);
        let (to, to_incarnation) = (Rank(bytes.try_get_u32()?), bytes.try_get_u32()?);
        let (kind, flag, number, word) =
            (bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_u32()?, bytes.try_get_u64()?);
        let body = match kind {
            b'Q' => Body::Control(Control::Request { epoch: number }),
            b'R' => Body::Control(Control::Reply {
                epoch: number,
                status: Status::from_code(flag).ok_or(Malformed("an unknown status"))?,
            }),
            b'X' => Body::Control(Control::Disconnect { epoch: number }),
            b'Y' => Body::Control(Control::Disconnected { epoch: number }),
            b'D' if bytes.len() <= LARGEST_PIECE => {
                Body::Data { seq: number, tag: word, last: flag != 0, payload: bytes }
            }
            b'A' => Body::Ack { received: number, queued: word as u32, wants_answer: flag != 0 },
            _ => return Err(Malformed("a datagram of an unknown kind or size")),
        };
        Ok(Self {
            from: Identity { rank, incarnation, version, pkey, big_endian, uuid },
            to,
            to_incarnation,
            body,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn whatever_decodes_encodes_to_the_same_packet(
            mut bytes in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..80),
            kind in prop::sample::select(&b"QRXYDAZ"[..]),
        ) {
            for (at, byte) in [(0, b'W'), (1, b'P'), (39, kind)] {
                bytes.get_mut(at).into_iter().for_each(|place| *place = byte);
            }
            let whole = bytes.len() >= 53;
            match Packet::decode(bytes.into()) {
                Ok(packet) => prop_assert_eq!(Packet::decode(packet.encode()), Ok(packet)),
                Err(_) => prop_assert!(!whole || kind == b'Z' || kind == b'R'),
            }
        }
    }
}
