//! Which dial each accepted connection came from.
//!
//! A rank may be mistaken about its peer, so the two ends are matched by their addresses, and who
//! dialled only settles a tie. Ranks may be told of in any order, as a recording does.

use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use wireup_protocol::Rank;
use xxhash_rust::xxh3::Xxh3Default;

use super::pair::Pair;

/// Digests of what both ends know of a connection, from the most telling to the least. 0 is unknown.
pub(super) type Clues = [u64; 3];

/// Where a connection goes. Every host may hold one address, so the machine is part of it.
#[derive(Clone, Copy, Hash)]
pub(super) struct Target {
    pub(super) address: SocketAddr,
    /// Set if the connection stays on this machine.
    pub(super) within: Option<usize>,
}

impl Target {
    /// NAT changes the source's address and keeps its port. A dialler that never hears that it is
    /// connected does not know the port.
    pub(super) fn stream_clues(self, source: Option<IpAddr>, port: Option<u16>) -> Clues {
        let Some(port) = port else { return [0, 0, digest((self, source))] };
        [digest((self, source, port)), digest((self, port)), digest((self, source))]
    }

    /// The dialler never knows its port, but private data mostly names it.
    pub(super) fn queue_pair_clues(self, source: IpAddr, private: &[u8]) -> Clues {
        let unpadded = private.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        [digest(("qp", self, source, &private[..unpadded])), 0, 0]
    }
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest()
}

/// Dials are numbered in the order in which they are told of.
pub(super) struct Dial {
    pub(super) rank: Rank,
    /// The dialler and the peer that it hopes for.
    pub(super) pair: Pair,
    pub(super) clues: Clues,
    pub(super) at: u64,
    /// When the dialler gave it up.
    pub(super) until: u64,
}

/// So are accepted connections.
pub(super) struct Accept {
    /// What a simulation knows, or else what the acceptor came to believe.
    pub(super) dialler: Option<Rank>,
    pub(super) clues: Clues,
    pub(super) at: u64,
}

/// For each accepted connection, the number and pair of its dial; none for a stranger's.
pub(super) fn origins(dials: &[Dial], accepts: &[Accept]) -> Vec<Option<(u32, Pair)>> {
    let (mut origins, mut taken) = (vec![None; accepts.len()], vec![false; dials.len()]);
    // Those whose dialler is known choose first.
    let mut order: Vec<usize> = (0..accepts.len()).collect();
    order.sort_by_key(|&nth| accepts[nth].dialler.is_none());
    for clue in 0..3 {
        order.retain(|&nth| origins[nth].is_none());
        let mut open: Vec<(u64, usize)> = (dials.iter().enumerate())
            .filter(|(index, dial)| !taken[*index] && dial.clues[clue] != 0)
            .map(|(index, dial)| (dial.clues[clue], index))
            .collect();
        open.sort_unstable();
        let alike: FxHashMap<u64, &[(u64, usize)]> =
            open.chunk_by(|a, b| a.0 == b.0).map(|alike| (alike[0].0, alike)).collect();
        for &nth in &order {
            let accept = &accepts[nth];
            let candidates = alike.get(&accept.clues[clue]).copied().unwrap_or_default();
            // The oldest that was under way, and failing that the nearest in time.
            let misfit = |&index: &usize| {
                let Dial { rank, at, until, .. } = dials[index];
                let apart = at.saturating_sub(accept.at).max(accept.at.saturating_sub(until));
                (accept.dialler != Some(rank), apart, at)
            };
            let free = candidates.iter().map(|&(_, index)| index).filter(|&index| !taken[index]);
            if let Some(index) = free.min_by_key(misfit) {
                (origins[nth], taken[index]) = (Some((index as u32, dials[index].pair)), true);
            }
        }
    }
    origins
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(within: Option<usize>) -> Target {
        Target { address: "10.0.0.9:1024".parse().unwrap(), within }
    }

    fn stream(source: &str, port: Option<u16>) -> Clues {
        target(None).stream_clues(source.parse().ok(), port)
    }

    fn matched(dials: &[(Clues, u64, u64)], accepts: &[(Clues, u64)]) -> Vec<Option<u32>> {
        let pair = Pair(Rank(0), Rank(1));
        let dials: Vec<_> = dials
            .iter()
            .map(|&(clues, at, until)| Dial { rank: pair.0, pair, clues, at, until })
            .collect();
        let accepts: Vec<_> =
            accepts.iter().map(|&(clues, at)| Accept { dialler: None, clues, at }).collect();
        origins(&dials, &accepts).into_iter().map(|origin| Some(origin?.0)).collect()
    }

    #[test]
    fn streams_match_through_nat_and_without_a_port_but_not_a_stranger() {
        let dials = [("10.0.0.1", Some(7)), ("10.0.0.2", Some(7)), ("10.0.0.3", None)];
        let accepts = [("192.0.2.66", 5), ("10.9.9.9", 7), ("10.0.0.3", 6), ("10.0.0.1", 7)];
        assert_eq!(
            matched(
                &dials.map(|(source, port)| (stream(source, port), 0, u64::MAX)),
                &accepts.map(|(source, port)| (stream(source, Some(port)), 1)),
            ),
            [None, Some(1), Some(2), Some(0)]
        );
    }

    #[test]
    fn who_dialled_settles_a_tie_between_ranks_of_one_host() {
        let clues = target(None).queue_pair_clues([10, 0, 0, 1].into(), b"");
        let dial = |rank| Dial { rank, pair: Pair(rank, Rank(2)), clues, at: 0, until: 9 };
        let accepts = [None, Some(Rank(0))].map(|dialler| Accept { dialler, clues, at: 1 });
        assert_eq!(
            origins(&[dial(Rank(0)), dial(Rank(1))], &accepts),
            [Some((1, Pair(Rank(1), Rank(2)))), Some((0, Pair(Rank(0), Rank(2))))]
        );
    }

    #[test]
    fn a_request_matches_the_dial_that_was_under_way_on_its_own_machine() {
        let clues = |machine, private: &[u8]| {
            target(Some(machine)).queue_pair_clues([10, 0, 0, 9].into(), private)
        };
        let dials = [(clues(0, b"a"), 0, 5), (clues(1, b"a"), 6, 99), (clues(0, b"a"), 7, 99)];
        assert_eq!(matched(&dials, &[(clues(0, b"a\0\0"), 8)]), [Some(2)]);
    }
}
