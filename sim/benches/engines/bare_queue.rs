//! The limit: the mesh's packets on a queue of 1 us buckets, with no sockets, bytes or checks.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// More than the longest delay.
const BUCKETS: usize = 16;

#[derive(Clone, Copy)]
enum Packet {
    Syn,
    SynAck,
    Hello,
    Accept,
    Reject,
    Fin,
}

pub(crate) fn run(size: u32, seed: u64) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut buckets: [Vec<(u32, u32, Packet)>; BUCKETS] = Default::default();
    let mut send = |buckets: &mut [Vec<_>; BUCKETS], now: usize, event| {
        buckets[(now + rng.random_range(1..=10)) % BUCKETS].push(event);
    };
    for from in 0..size {
        for to in (0..size).filter(|&to| to != from) {
            send(&mut buckets, 0, (from, to, Packet::Syn));
        }
    }
    let mut linked = vec![false; (size * size) as usize];
    let mut now = 0;
    while buckets.iter().any(|bucket| !bucket.is_empty()) {
        now += 1;
        for (from, to, packet) in std::mem::take(&mut buckets[now % BUCKETS]) {
            let reply = match packet {
                Packet::Syn => Some(Packet::SynAck),
                Packet::SynAck => Some(Packet::Hello),
                Packet::Hello if from > to => Some(Packet::Accept),
                Packet::Hello => Some(Packet::Reject),
                Packet::Reject => Some(Packet::Fin),
                Packet::Accept | Packet::Fin => None,
            };
            linked[(to * size + from) as usize] |=
                matches!(packet, Packet::Accept) || matches!(reply, Some(Packet::Accept));
            if let Some(reply) = reply {
                send(&mut buckets, now, (to, from, reply));
            }
        }
    }
    assert_eq!(linked.iter().filter(|&&linked| linked).count() as u32, size * (size - 1));
}
