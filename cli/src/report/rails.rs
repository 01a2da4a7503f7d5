//! What became of each rail and interface: how often it was tried, and how its links ended.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::cluster::{Cluster, Nic};
use super::pair::Pair;

/// The two ends of a connection, where they are known.
pub(super) type Ends = [Option<Nic>; 2];

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// Dials and datagrams.
    pub(super) tries: u64,
    pub(super) had_link: bool,
    /// Whether a link was closed while nothing was wrong.
    pub(super) closed: bool,
    /// When the first link was lost, and whose it was.
    lost: Option<(u64, Pair)>,
    /// Of the links that no rank gave up, the first to fall silent.
    left_open: Option<(u64, Pair)>,
}

#[derive(Default)]
pub(super) struct Rails<'a> {
    pub(super) by_nic: FxHashMap<Nic, History>,
    /// By the names of the two interfaces, in order.
    pub(super) by_name: BTreeMap<[&'a str; 2], History>,
}

impl<'a> Rails<'a> {
    pub(super) fn note(
        &mut self,
        cluster: &Cluster<'a>,
        ends: Ends,
        change: impl Fn(&mut History),
    ) {
        ends.iter().flatten().for_each(|nic| change(self.by_nic.entry(*nic).or_default()));
        change(self.by_name.entry(cluster.rail(ends)).or_default());
    }
}

impl History {
    /// A recording tells of its ranks one after another, so the earliest may come last.
    pub(super) fn lose(&mut self, at: u64, pair: Pair) {
        self.lost = self.lost.into_iter().chain([(at, pair)]).min();
    }

    pub(super) fn leave_open(&mut self, heard_at: u64, pair: Pair) {
        self.left_open = self.left_open.into_iter().chain([(heard_at, pair)]).min();
    }

    /// A node may go on over another rail and never give the dead link up. It then counts as lost
    /// from when it was last heard.
    pub(super) fn loss(&self, has_links: bool) -> Option<(u64, Pair)> {
        self.lost.or(self.left_open.filter(|_| !has_links))
    }
}
