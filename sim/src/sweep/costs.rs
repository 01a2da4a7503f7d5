//! The costs of many runs, in a size that hardly grows with their number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wireup_protocol::job::{CONNECT_NS, RunResult};

/// Values that agree in so many leading bits share a bucket, which keeps them within 1%.
const BITS_KEPT: u32 = 8;

/// One cost over the runs of a sweep. The first two are at most 1% too high.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// Half of the runs cost no more.
    pub median: u64,
    /// 99 in 100 cost no more.
    pub p99: u64,
    /// The most that any cost.
    pub worst: u64,
    /// The lowest seed that cost that much.
    pub seed: u64,
}

/// These can be added up in any order, to the same sum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Costs {
    runs: u64,
    by_name: BTreeMap<String, Histogram>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Histogram {
    /// By a bucket's least value: how many runs fell into it, and the largest of their values.
    buckets: BTreeMap<u64, (u64, u64)>,
    worst: u64,
    seed: u64,
}

impl Histogram {
    fn add(&mut self, value: u64, runs: u64) {
        let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(BITS_KEPT);
        let (count, largest) = self.buckets.entry(value >> dropped << dropped).or_default();
        (*count, *largest) = (count.saturating_add(runs), value.max(*largest));
    }

    fn challenge(&mut self, value: u64, seed: u64) {
        if value > self.worst || (value == self.worst && seed < self.seed) {
            (self.worst, self.seed) = (value, seed);
        }
    }

    /// A run in which no node counted a cost counts as 0, if there were `runs` in all.
    fn spread(&self, runs: Option<u64>) -> Spread {
        let counted: u128 = self.buckets.values().map(|&(count, _)| u128::from(count)).sum();
        let all = counted.max(runs.unwrap_or(0).into());
        let at = |percent: u128| {
            let mut seen = 0;
            let buckets = self.buckets.values().map(|&(count, value)| (u128::from(count), value));
            let mut rising = [(all - counted, 0)].into_iter().chain(buckets);
            let found = rising.find(|(count, _)| {
                seen += count;
                seen * 100 >= all * percent
            });
            found.map_or(self.worst, |(_, value)| value)
        };
        Spread { median: at(50), p99: at(99), worst: self.worst, seed: self.seed }
    }
}

impl Costs {
    pub(super) fn add(&mut self, result: &RunResult) {
        self.runs += 1;
        for (name, &value) in &result.costs {
            if let Some(histogram) = self.by_name.get_mut(name) {
                histogram.challenge(value, result.seed);
                histogram.add(value, 1);
            } else {
                self.named(name, value, result.seed).add(value, 1);
            }
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        for (name, Histogram { buckets, worst, seed }) in &other.by_name {
            let own = self.named(name, *worst, *seed);
            buckets.values().for_each(|&(runs, value)| own.add(value, runs));
        }
    }

    fn named(&mut self, name: &str, worst: u64, seed: u64) -> &mut Histogram {
        let new = Histogram { buckets: BTreeMap::new(), worst, seed };
        let histogram = self.by_name.entry(name.to_owned()).or_insert(new);
        histogram.challenge(worst, seed);
        histogram
    }

    /// Nothing unless it has all of a sweep's runs, which a shard of the first release lacks.
    pub(super) fn spreads(&self, runs: u64) -> BTreeMap<String, Spread> {
        let spread = |(name, histogram): (&String, &Histogram)| {
            (name.clone(), histogram.spread((name != CONNECT_NS).then_some(runs)))
        };
        self.by_name.iter().filter(|_| self.runs == runs).map(spread).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(runs: impl Iterator<Item = u64>) -> Costs {
        let mut costs = Costs::default();
        for seed in runs {
            let mut result = RunResult::default();
            result.seed = seed;
            result.costs.insert("bytes".to_owned(), (seed + 1) * 1000);
            result.costs.extend((seed % 10 == 3).then(|| ("evictions".to_owned(), 7)));
            costs.add(&result);
        }
        costs
    }

    #[test]
    fn percentiles_are_close_and_do_not_depend_on_the_split() {
        let whole = of(0..1000);
        let spreads = whole.spreads(1000);
        let Spread { median, p99, worst, seed } = spreads["bytes"];
        assert!((500_000..505_000).contains(&median) && (990_000..1_000_000).contains(&p99));
        assert_eq!((worst, seed), (1_000_000, 999));
        assert_eq!(spreads["evictions"], Spread { median: 0, p99: 7, worst: 7, seed: 3 });
        let mut joined = of((400..1000).rev());
        joined.absorb(&of(0..400));
        assert_eq!(joined, whole);
    }
}
