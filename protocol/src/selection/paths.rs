//! The ways to one peer, and each one's share of the traffic.

use smallvec::SmallVec;

/// Whose rules to follow where a path is lost or figures are odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rules {
    /// r2's, defects included: less exclusive paths are thrown away, the small-message list is
    /// never refilled, the send limit never rises, and weights may sum to more than 1.
    R2,
    /// Less exclusive paths stand by, and everything is worked out afresh after a loss.
    Robust,
}

/// What a transport says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Figures {
    /// Only the highest level that reaches a peer is used.
    pub exclusivity: u32,
    /// In Mb/s. Large messages are shared in proportion to it.
    pub bandwidth: u32,
    /// In microseconds. Small messages take only the paths where it is lowest.
    pub latency: u32,
    /// The largest fragment, in bytes.
    pub send_limit: u32,
    /// Whether it can write straight into a peer's buffer.
    pub rdma: bool,
    /// Whether it can do so between different architectures.
    pub heterogeneous_rdma: bool,
}

impl Figures {
    /// A transport without RDMA.
    pub fn new(exclusivity: u32, bandwidth: u32, latency: u32, send_limit: u32) -> Self {
        Self { exclusivity, bandwidth, latency, send_limit, rdma: false, heterogeneous_rdma: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Path<K> {
    key: K,
    figures: Figures,
    eager: bool,
    /// How far behind its share of striped fragments the path is.
    owed: i64,
}

/// The paths to one peer, named by keys of the caller's choosing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Paths<K> {
    rules: Rules,
    /// By exclusivity and then bandwidth, highest first. Ties keep the order of adding.
    paths: SmallVec<[Path<K>; 1]>,
    send_limit: u32,
    next_eager: usize,
    next_rdma: usize,
}

impl<K: Copy + PartialEq> Paths<K> {
    /// No paths yet.
    pub fn new(rules: Rules) -> Self {
        Self { rules, paths: SmallVec::new(), send_limit: u32::MAX, next_eager: 0, next_rdma: 0 }
    }

    /// Adds a path that reaches the peer.
    pub fn add(&mut self, key: K, figures: Figures) {
        let rank = |figures: Figures| (figures.exclusivity, figures.bandwidth);
        let at = self.paths.partition_point(|path| rank(path.figures) >= rank(figures));
        self.paths.insert(at, Path { key, figures, eager: false, owed: 0 });
        if self.rules == Rules::R2 {
            self.paths.truncate(self.top().len());
        }
        self.recompute();
    }

    /// Removes a path, and says whether it was there.
    pub fn remove(&mut self, key: K) -> bool {
        let Some(at) = self.paths.iter().position(|path| path.key == key) else { return false };
        self.paths.remove(at);
        if self.rules == Rules::Robust {
            self.recompute();
        }
        true
    }

    /// Whether no path is left.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// The most exclusive paths, by falling bandwidth.
    pub fn in_use(&self) -> impl Iterator<Item = K> + '_ {
        self.top().iter().map(|path| path.key)
    }

    /// The paths for small messages.
    pub fn eager(&self) -> impl Iterator<Item = K> + '_ {
        self.paths.iter().filter(|path| path.eager).map(|path| path.key)
    }

    /// The paths in use that offer RDMA.
    pub fn rdma(&self) -> impl Iterator<Item = K> + '_ {
        self.top().iter().filter(|path| path.figures.rdma).map(|path| path.key)
    }

    /// The largest fragment that every path in use takes.
    pub fn send_limit(&self) -> u32 {
        self.send_limit
    }

    /// A path's share of a large message; 0 if it is not in use.
    pub fn weight(&self, key: K) -> f64 {
        let top = self.top();
        let Some(path) = top.iter().find(|path| path.key == key) else { return 0.0 };
        let total: f64 = top.iter().map(|path| f64::from(path.figures.bandwidth)).sum();
        if total == 0.0 || (path.figures.bandwidth == 0 && self.rules == Rules::R2) {
            1.0 / top.len() as f64
        } else {
            f64::from(path.figures.bandwidth) / total
        }
    }

    /// The path for the next small message: they take turns.
    pub fn next_eager(&mut self) -> Option<K> {
        let count = self.eager().count();
        let turn = self.next_eager.checked_rem(count)?;
        self.next_eager = (turn + 1) % count;
        self.eager().nth(turn)
    }

    /// The RDMA list, starting one place later at each call.
    pub fn rotate_rdma(&mut self) -> Vec<K> {
        let mut keys: Vec<K> = self.rdma().collect();
        if let Some(turn) = self.next_rdma.checked_rem(keys.len()) {
            keys.rotate_left(turn);
            self.next_rdma = (turn + 1) % keys.len();
        }
        keys
    }

    /// The path for the next fragment of a large message: each gets its share by bandwidth.
    pub fn next_stripe(&mut self) -> Option<K> {
        let in_use = self.top().len();
        let mut total = 0;
        for path in &mut self.paths[..in_use] {
            let share = i64::from(path.figures.bandwidth.max(1));
            path.owed += share;
            total += share;
        }
        let chosen = self.paths[..in_use].iter_mut().rev().max_by_key(|path| path.owed)?;
        chosen.owed -= total;
        Some(chosen.key)
    }

    /// Divides `len` bytes among `keys` by weight. The first takes what rounding leaves.
    pub fn split(&self, keys: &[K], len: usize) -> Vec<(K, usize)> {
        let total: f64 = keys.iter().map(|&key| self.weight(key)).sum();
        let mut left = len;
        let mut share = |&key: &K| {
            let bytes = left.min((len as f64 * self.weight(key) / total) as usize);
            left -= bytes;
            (key, bytes)
        };
        let mut shares: Vec<(K, usize)> = keys.iter().map(&mut share).collect();
        if let Some((_, first)) = shares.first_mut() {
            *first += left;
        }
        shares
    }

    fn top(&self) -> &[Path<K>] {
        let highest = self.paths.first().map(|path| path.figures.exclusivity);
        &self.paths[..self.paths.partition_point(|path| Some(path.figures.exclusivity) == highest)]
    }

    fn recompute(&mut self) {
        let top = self.top();
        let in_use = top.len();
        let lowest = top.iter().map(|path| path.figures.latency).min();
        self.send_limit = top.iter().map(|path| path.figures.send_limit).min().unwrap_or(u32::MAX);
        for (index, path) in self.paths.iter_mut().enumerate() {
            path.eager = index < in_use && Some(path.figures.latency) == lowest;
            path.owed = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Paths named `a`, `b`, ... from (bandwidth, latency, send limit).
    fn paths(rules: Rules, figures: &[(u32, u32, u32)]) -> Paths<char> {
        let mut paths = Paths::new(rules);
        for (key, &(bandwidth, latency, limit)) in ('a'..).zip(figures) {
            paths.add(key, Figures { rdma: true, ..Figures::new(100, bandwidth, latency, limit) });
        }
        paths
    }

    #[test]
    fn small_messages_take_turns_on_the_lowest_latency() {
        let mut paths = paths(Rules::R2, &[(100, 5, 9), (900, 5, 9), (999, 6, 9)]);
        assert_eq!((0..5).filter_map(|_| paths.next_eager()).collect::<String>(), "babab");
    }

    #[test]
    fn large_messages_are_shared_by_bandwidth() {
        let mut paths = paths(Rules::R2, &[(100, 5, 9), (300, 5, 9)]);
        assert_eq!(paths.split(&['b', 'a'], 1001), [('b', 751), ('a', 250)]);
        assert_eq!((0..8).filter_map(|_| paths.next_stripe()).collect::<String>(), "bbabbbab");
        assert_eq!([paths.rotate_rdma(), paths.rotate_rdma()], [['b', 'a'], ['a', 'b']]);
    }

    #[test]
    fn r2_weights_sum_to_more_than_one_with_a_zero_bandwidth() {
        let sum = |rules| {
            let paths = paths(rules, &[(100, 5, 9), (0, 5, 9)]);
            paths.weight('a') + paths.weight('b')
        };
        assert_eq!([sum(Rules::R2), sum(Rules::Robust)], [1.5, 1.0]);
    }

    #[test]
    fn r2_neither_refills_the_eager_list_nor_raises_the_send_limit() {
        let after_loss = |rules| {
            let mut paths = paths(rules, &[(100, 1, 1000), (100, 9, 5000)]);
            assert_eq!(paths.send_limit(), 1000);
            assert!(paths.remove('a'));
            (paths.next_eager(), paths.send_limit())
        };
        assert_eq!(after_loss(Rules::R2), (None, 1000));
        assert_eq!(after_loss(Rules::Robust), (Some('b'), 5000));
    }
}
