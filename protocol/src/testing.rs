//! Fixtures for the crate's unit tests.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::Bytes;
use crate::host::{Host, Interface};
use crate::wire::{Malformed, Unread};

pub(crate) fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A host with `lo`, then `eth0`, `eth1`, ... each given as addresses with spaces between them.
pub(crate) fn host(nics: &[&str]) -> Host {
    let nic = |(index, nets): (usize, &&str)| {
        Interface::new(format!("eth{index}"), nets.split(' ').map(|net| net.parse().unwrap()))
    };
    Host::new(
        "host",
        [Interface::loopback()].into_iter().chain(nics.iter().enumerate().map(nic)).collect(),
    )
}

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A stream's bytes, and the same bytes cut into reads at arbitrary points.
pub(crate) fn split_stream(
    bytes: impl Strategy<Value = Vec<u8>>,
) -> impl Strategy<Value = (Vec<u8>, Vec<Bytes>)> {
    (bytes, prop::collection::vec(any::<Index>(), 0..12)).prop_map(|(whole, cuts)| {
        let mut cuts: Vec<usize> =
            cuts.iter().map(|cut| cut.index(whole.len() + 1)).chain([0, whole.len()]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let reads =
            cuts.windows(2).map(|cut| Bytes::copy_from_slice(&whole[cut[0]..cut[1]])).collect();
        (whole, reads)
    })
}

/// Everything that a decoder makes of the reads, up to its first error.
pub(crate) fn decode_all<T>(
    reads: Vec<Bytes>,
    decode: impl Fn(&mut Unread) -> Result<Option<T>, Malformed>,
) -> (Vec<T>, Option<Malformed>) {
    let (mut unread, mut items) = (Unread::default(), Vec::new());
    for read in reads {
        unread.push(read);
        while let Some(result) = decode(&mut unread).transpose() {
            match result {
                Ok(item) => items.push(item),
                Err(error) => return (items, Some(error)),
            }
        }
    }
    (items, None)
}
