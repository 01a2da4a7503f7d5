//! A rank's sockets, and the ways from them to one peer.
//!
//! Datagrams go the way by which the peer was last heard. While it is silent, `robust` also sends
//! each repeat by the other ways in turn.

use std::net::IpAddr;

use crate::host::IpNet;
use crate::{DatagramAddr, Link, SocketId};

/// So many repeats are enough to try every way.
const TURNS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Socket {
    pub(super) id: SocketId,
    pub(super) net: IpNet,
    /// None until it is bound.
    pub(super) address: Option<DatagramAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Path {
    pub(super) socket: SocketId,
    pub(super) to: DatagramAddr,
}

impl From<Path> for Link {
    fn from(Path { socket, to }: Path) -> Self {
        Self::Datagram { socket, to }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Paths {
    /// The likeliest first.
    all: Vec<Path>,
    current: Option<Path>,
    next_to_try: usize,
}

impl Paths {
    pub(super) fn current(&self) -> Option<Path> {
        self.current
    }

    pub(super) fn heard_by(&mut self, path: Path) {
        self.current = Some(path);
    }

    /// Takes the addresses on the peer's newest card. Both ends put the ways in the same order.
    pub(super) fn update(&mut self, own: &[Socket], theirs: &[DatagramAddr], is_lower: bool) {
        let holds = |ip: IpAddr| own.iter().any(|socket| socket.net.addr() == ip);
        let is_same_host = theirs.iter().all(|to| holds(to.ip));
        let mut ranked = Vec::new();
        for (own_place, socket) in own.iter().enumerate() {
            for (their_place, &to) in theirs.iter().enumerate() {
                let likelihood = (
                    socket.net.addr().is_ipv4() == to.ip.is_ipv4(),
                    // An address that both hosts hold leads nowhere.
                    is_same_host || !holds(to.ip),
                    socket.net.contains(&to.ip),
                );
                let places =
                    if is_lower { (own_place, their_place) } else { (their_place, own_place) };
                ranked.push((
                    std::cmp::Reverse(likelihood),
                    places,
                    Path { socket: socket.id, to },
                ));
            }
        }
        ranked.sort_by_key(|&(likelihood, places, _)| (likelihood, places));
        // Ways between two families of address are kept only to explain a failure.
        let of_one_family = ranked.iter().filter(|(likelihood, ..)| likelihood.0.0).count();
        ranked.truncate(of_one_family.max(1));
        self.all = ranked.into_iter().map(|(.., path)| path).collect();
        if self.current.is_none_or(|current| !self.all.contains(&current)) {
            self.current = self.all.first().copied();
        }
    }

    /// The further ways by which to send this repeat.
    pub(super) fn next_turn(&mut self) -> Vec<Path> {
        let mut others = Vec::new();
        for _ in 0..self.all.len().div_ceil(TURNS) {
            self.next_to_try = (self.next_to_try + 1) % self.all.len();
            others.push(self.all[self.next_to_try]);
        }
        others.retain(|&path| Some(path) != self.current);
        others
    }
}
