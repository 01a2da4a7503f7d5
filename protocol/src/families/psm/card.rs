//! What a rank publishes.

use serde::{Deserialize, Serialize};

use crate::DatagramAddr;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) host: String,
    pub(super) address: DatagramAddr,
    pub(super) version: u16,
}

impl Card {
    /// Further addresses follow the card, if there are any.
    pub(super) fn encode(&self, more: &[DatagramAddr]) -> Vec<u8> {
        let encoded = match more {
            [] => postcard::to_stdvec(self),
            _ => postcard::to_stdvec(&(self, more)),
        };
        encoded.expect("a card is plain data")
    }

    /// With all its addresses.
    pub(super) fn decode(bytes: &[u8]) -> postcard::Result<(Self, Vec<DatagramAddr>)> {
        let (card, rest): (Self, _) = postcard::take_from_bytes(bytes)?;
        let mut addresses = vec![card.address];
        if !rest.is_empty() {
            addresses.extend(postcard::from_bytes::<Vec<DatagramAddr>>(rest)?);
        }
        Ok((card, addresses))
    }
}
