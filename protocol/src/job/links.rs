//! The links at the end of a job, and whether their two ends agree.

use std::net::IpAddr;

use petgraph::unionfind::UnionFind;
use serde::{Deserialize, Serialize};

use super::{LinkInfo, Verdict};
use crate::{Rank, Transport};

/// One end of a connection that its rank counts as a link when the job ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkEnd {
    /// The same number at both ends of a connection, and at no other.
    pub connection: u64,
    /// The rank at this end.
    pub rank: Rank,
    /// Who it believes is at the other.
    pub peer: Rank,
    /// The link's kind.
    pub transport: Transport,
    /// This end's address.
    pub addr: IpAddr,
    /// The index of the interface that holds the address.
    pub interface: u32,
    /// Whether both ends are open with nothing on its way, so that they have had time to agree.
    pub at_rest: bool,
    /// The credits that it holds and has granted, and whether it is starved, if it counts any.
    pub credits: Option<(u32, u32, bool)>,
}

impl LinkEnd {
    /// An end on interface 0 of a connection that may not be at rest.
    pub fn new(
        connection: u64,
        rank: Rank,
        peer: Rank,
        transport: Transport,
        addr: IpAddr,
    ) -> Self {
        Self {
            connection,
            rank,
            peer,
            transport,
            addr,
            interface: 0,
            at_rest: false,
            credits: None,
        }
    }
}

/// How a rank has reached a peer. A link counts for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reach {
    /// Through other ranks, by its own account.
    Relay,
    /// Over a link, which may have gone since.
    Link,
}

impl Verdict {
    /// A link counts even if it has gone, since a protocol may close and open them as it likes.
    pub(super) fn check_relays(&mut self, reached: &[(Rank, Rank, Reach)], size: u32) {
        let of_kind = |kind| reached.iter().filter(move |it| it.2 == kind);
        if of_kind(Reach::Relay).next().is_none() {
            return;
        }
        let mut joined = UnionFind::new(size as usize);
        of_kind(Reach::Link).for_each(|(rank, peer, _)| _ = joined.try_union(rank.0, peer.0));
        for (rank, peer, _) in of_kind(Reach::Relay) {
            if joined.try_find_mut(rank.0) != joined.try_find_mut(peer.0) {
                let claim = format!("rank {rank} reported a relay to rank {peer}");
                self.violate("false-success".into(), format!("{claim}, but no links join them"));
            }
        }
    }

    fn check_credits(&mut self, sender: LinkEnd, receiver: LinkEnd) {
        let (true, Some((held, _, starved)), Some((_, granted, _))) =
            (sender.at_rest, sender.credits, receiver.credits)
        else {
            return;
        };
        let (from, to) = (sender.rank, receiver.rank);
        if held != granted {
            self.violate(
                "credits-not-conserved".into(),
                format!("rank {from} holds {held} credits, but rank {to} has granted it {granted}"),
            );
        } else if starved {
            self.violate(
                "credit-deadlock".into(),
                format!("rank {from} waits for credits that rank {to} will never send"),
            );
        }
    }

    /// Joins the two ends of each link, and checks that they agree.
    pub(super) fn join(&mut self, mut ends: Vec<LinkEnd>, links_per_rail: u32) -> Vec<LinkInfo> {
        ends.sort_unstable_by_key(|end| u128::from(end.connection) << 32 | u128::from(end.rank.0));
        let mut links = Vec::with_capacity(ends.len() / 2);
        for ends in ends.chunk_by(|a, b| a.connection == b.connection) {
            match *ends {
                [a, b] if a.peer == b.rank && b.peer == a.rank => {
                    self.check_credits(a, b);
                    self.check_credits(b, a);
                    let (transport, a_addr, b_addr) = (a.transport, a.addr, b.addr);
                    let link = LinkInfo { a: a.rank, b: b.rank, transport, a_addr, b_addr };
                    links.push(((a.rank, b.rank, transport, a.interface, b.interface), link));
                }
                [LinkEnd { rank, peer, addr, at_rest: true, .. }] => {
                    let link = format!("rank {rank} has a link from {addr} to rank {peer}");
                    let detail = format!("{link}, but the other end does not count it as one");
                    self.violate("one-sided-link".into(), detail);
                }
                [a, b] => {
                    let link = format!("ranks {} and {} share a link", a.rank, b.rank);
                    let detail =
                        format!("{link}, but take each other for {} and {}", b.peer, a.peer);
                    self.violate("wrong-peer".into(), detail);
                }
                _ => {}
            }
        }
        links.sort_unstable_by_key(|(rail, _)| *rail);
        for rail in
            links.chunk_by(|a, b| a.0 == b.0).filter(|rail| rail.len() > links_per_rail as usize)
        {
            let LinkInfo { a, b, a_addr, b_addr, .. } = rail[0].1;
            let detail = format!(
                "ranks {a} and {b} have {} links on the rail {a_addr} - {b_addr}",
                rail.len()
            );
            self.violate("duplicate-link".into(), detail);
        }
        let mut links: Vec<LinkInfo> = links.into_iter().map(|(_, link)| link).collect();
        links.sort_unstable();
        links
    }
}
