//! The fences of a job. A rank passes its nth when every rank has entered its own nth.

use wireup_protocol::Rank;

#[derive(Clone, Hash)]
pub(super) struct Fences {
    /// How many the job has passed.
    passed: u32,
    /// How many ranks have yet to enter the next.
    missing: usize,
    ranks: Vec<Progress>,
}

#[derive(Clone, Copy, Default, Hash)]
struct Progress {
    /// By its present incarnation.
    entered: u32,
    /// By any. A restarted rank is not counted twice.
    most_entered: u32,
}

impl Fences {
    pub(super) fn new(size: usize) -> Self {
        Self { passed: 0, missing: size, ranks: vec![Progress::default(); size] }
    }

    /// Returns the ranks that pass a fence because of it.
    pub(super) fn enter(&mut self, rank: Rank) -> Vec<Rank> {
        let own = &mut self.ranks[rank.index()];
        own.entered += 1;
        if own.entered <= self.passed {
            return vec![rank];
        }
        if own.entered > own.most_entered {
            own.most_entered = own.entered;
            self.missing -= usize::from(own.entered == self.passed + 1);
        }
        if self.missing > 0 {
            return Vec::new();
        }
        self.passed += 1;
        self.missing = self.absent().count();
        self.ranks_where(|own| own.entered >= self.passed).collect()
    }

    pub(super) fn forget(&mut self, crashed: Rank) {
        self.ranks[crashed.index()].entered = 0;
    }

    /// Whether the job has passed a fence and no rank waits in a later one.
    pub(super) fn is_behind(&self) -> bool {
        self.passed > 0 && self.missing == self.ranks.len()
    }

    pub(super) fn holds(&self, rank: Rank) -> bool {
        self.ranks[rank.index()].entered > self.passed
    }

    /// The ranks that the next fence waits for.
    pub(super) fn absent(&self) -> impl Iterator<Item = Rank> + '_ {
        self.ranks_where(|own| own.most_entered <= self.passed)
    }

    fn ranks_where(&self, is_it: impl Fn(&Progress) -> bool) -> impl Iterator<Item = Rank> {
        (0..).map(Rank).zip(&self.ranks).filter(move |(_, own)| is_it(own)).map(|(rank, _)| rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Rank; 2] = [Rank(0), Rank(1)];

    #[test]
    fn every_fence_waits_for_all_ranks() {
        let mut fences = Fences::new(2);
        for _ in 0..3 {
            assert_eq!(fences.enter(Rank(0)), []);
            assert!(fences.holds(Rank(0)) && fences.absent().eq([Rank(1)]));
            assert_eq!(fences.enter(Rank(1)), BOTH);
        }
        assert_eq!([fences.enter(Rank(0)), fences.enter(Rank(0))], [[], []]);
        assert_eq!([fences.enter(Rank(1)), fences.enter(Rank(1))], [BOTH, BOTH]);
    }

    #[test]
    fn a_restarted_rank_passes_only_what_the_job_has_passed_and_counts_once() {
        let mut fences = Fences::new(2);
        BOTH.into_iter().for_each(|rank| drop(fences.enter(rank)));
        assert_eq!(fences.enter(Rank(0)), []);
        fences.forget(Rank(0));
        assert_eq!(fences.enter(Rank(0)), [Rank(0)]);
        assert_eq!(fences.enter(Rank(0)), []);
        assert_eq!(fences.enter(Rank(1)), BOTH);
    }
}
