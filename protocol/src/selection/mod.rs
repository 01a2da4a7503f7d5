//! Transport selection, as in Open MPI's `bml r2`: which transports serve a peer, and how
//! messages are spread over them.
//!
//! [`Selection`] keeps a rank's transports and peers. [`Paths`] is one peer's share of that, and
//! also stands alone.

mod paths;

use std::collections::{BTreeMap, BTreeSet};

pub use paths::{Figures, Paths, Rules};

use crate::Rank;

/// A transport's place in a [`Selection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransportId(pub usize);

/// No transport reaches a peer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no transport reaches rank {peer} (tried: {})", names(.tried))]
#[non_exhaustive]
pub struct Unreachable {
    /// The peer.
    pub peer: Rank,
    /// The distinct names of the transports that were asked.
    pub tried: Vec<&'static str>,
}

fn names(tried: &[&str]) -> String {
    if tried.is_empty() { "no devices available".to_owned() } else { tried.join(", ") }
}

/// A rank's transports, and the ones chosen for each peer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    rules: Rules,
    transports: Vec<(&'static str, Figures)>,
    peers: BTreeMap<Rank, Paths<TransportId>>,
    chosen_once: BTreeSet<&'static str>,
}

impl Selection {
    /// No transports and no peers.
    pub fn new(rules: Rules) -> Self {
        Self { rules, transports: Vec::new(), peers: BTreeMap::new(), chosen_once: BTreeSet::new() }
    }

    /// Adds a transport for peers added from now on. The modules of one component share a name.
    pub fn add_transport(&mut self, name: &'static str, figures: Figures) -> TransportId {
        self.transports.push((name, figures));
        TransportId(self.transports.len() - 1)
    }

    /// Chooses among the transports for which `reaches` holds. A known peer is left as it is.
    ///
    /// A peer of another architecture gets RDMA only from transports that can convert.
    pub fn add_peer(
        &mut self,
        peer: Rank,
        same_architecture: bool,
        mut reaches: impl FnMut(TransportId) -> bool,
    ) -> Result<(), Unreachable> {
        if self.peers.contains_key(&peer) {
            return Ok(());
        }
        let mut paths = Paths::new(self.rules);
        for (id, _, mut figures) in self.transports().filter(|(id, ..)| reaches(*id)) {
            figures.rdma &= same_architecture || figures.heterogeneous_rdma;
            paths.add(id, figures);
        }
        if paths.is_empty() {
            let mut tried: Vec<_> = self.transports().map(|(_, name, _)| name).collect();
            tried.sort_unstable();
            tried.dedup();
            return Err(Unreachable { peer, tried });
        }
        let names = paths.in_use().map(|id| self.transports[id.0].0);
        self.chosen_once.extend(names);
        self.peers.insert(peer, paths);
        Ok(())
    }

    /// The transports chosen for a peer.
    pub fn paths(&mut self, peer: Rank) -> Option<&mut Paths<TransportId>> {
        self.peers.get_mut(&peer)
    }

    /// Whether a component is polled for arrivals. r2 polls one only after choosing it for a peer.
    pub fn is_polled(&self, name: &str) -> bool {
        self.rules != Rules::R2 || self.chosen_once.contains(name)
    }

    fn transports(&self) -> impl Iterator<Item = (TransportId, &'static str, Figures)> + '_ {
        let slots = self.transports.iter().enumerate();
        slots.map(|(id, &(name, figures))| (TransportId(id), name, figures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp_and_ib(rules: Rules) -> (Selection, TransportId, TransportId) {
        let mut selection = Selection::new(rules);
        let tcp = selection.add_transport("tcp", Figures::new(100, 10_000, 100, 1 << 17));
        let rdma = Figures { rdma: true, ..Figures::new(1024, 40_000, 4, 1 << 16) };
        let ib = selection.add_transport("openib", rdma);
        (selection, tcp, ib)
    }

    #[test]
    fn each_peer_gets_the_most_exclusive_transport_that_reaches_it() {
        let (mut selection, tcp, ib) = tcp_and_ib(Rules::R2);
        selection.add_peer(Rank(1), true, |_| true).unwrap();
        selection.add_peer(Rank(2), true, |id| id == tcp).unwrap();
        selection.add_peer(Rank(2), true, |_| true).unwrap();
        let mut in_use = |peer| selection.paths(peer).unwrap().in_use().collect::<Vec<_>>();
        assert_eq!([in_use(Rank(1)), in_use(Rank(2))], [[ib], [tcp]]);
        assert!(selection.paths(Rank(3)).is_none());
    }

    #[test]
    fn an_unreachable_peer_is_reported_with_what_was_tried() {
        let report = |mut selection: Selection| {
            selection.add_peer(Rank(3), true, |_| false).unwrap_err().to_string()
        };
        assert_eq!(
            report(tcp_and_ib(Rules::R2).0),
            "no transport reaches rank 3 (tried: openib, tcp)"
        );
        assert!(report(Selection::new(Rules::R2)).contains("no devices available"));
    }

    #[test]
    fn a_peer_of_another_architecture_gets_no_plain_rdma() {
        let (mut selection, _, ib) = tcp_and_ib(Rules::R2);
        selection.add_peer(Rank(1), true, |_| true).unwrap();
        selection.add_peer(Rank(2), false, |_| true).unwrap();
        assert_eq!(selection.paths(Rank(1)).unwrap().rdma().collect::<Vec<_>>(), [ib]);
        assert_eq!(selection.paths(Rank(2)).unwrap().rdma().count(), 0);
    }

    #[test]
    fn r2_does_not_poll_a_transport_that_it_has_not_chosen() {
        let (mut selection, tcp, _) = tcp_and_ib(Rules::R2);
        selection.add_peer(Rank(1), true, |id| id == tcp).unwrap();
        assert!(selection.is_polled("tcp") && !selection.is_polled("openib"));
        assert!(tcp_and_ib(Rules::Robust).0.is_polled("openib"));
    }
}
