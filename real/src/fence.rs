//! Which ranks may leave which fence. A rank's nth fence ends when every rank has entered its nth.

use wireup_protocol::Rank;

pub(crate) struct Fences {
    ranks: Vec<Progress>,
    /// How many fences have ended, and how many ranks have yet to enter the next.
    ended: u64,
    missing: usize,
}

#[derive(Clone, Default)]
struct Progress {
    /// Counted for the present incarnation.
    entered: u64,
    left: u64,
    /// The most that any incarnation has entered.
    reached: u64,
}

impl Fences {
    pub(crate) fn new(size: usize) -> Self {
        Self { ranks: vec![Progress::default(); size], ended: 0, missing: size }
    }

    pub(crate) fn any_has_ended(&self) -> bool {
        self.ended > 0
    }

    /// Returns the ranks that now leave a fence.
    pub(crate) fn enter(&mut self, rank: Rank) -> Vec<Rank> {
        self.ranks[rank.index()].entered += 1;
        self.reach(rank, self.ranks[rank.index()].entered)
    }

    /// A rank that is ready has passed the first fence, or has none.
    pub(crate) fn ready(&mut self, rank: Rank) -> Vec<Rank> {
        self.reach(rank, 1)
    }

    /// It starts again from the first fence, and passes at once those that have ended.
    pub(crate) fn restart(&mut self, rank: Rank) {
        let progress = &mut self.ranks[rank.index()];
        *progress = Progress { reached: progress.reached, ..Progress::default() };
    }

    fn reach(&mut self, rank: Rank, fence: u64) -> Vec<Rank> {
        let progress = &mut self.ranks[rank.index()];
        if progress.reached == self.ended && fence > self.ended {
            self.missing -= 1;
        }
        progress.reached = progress.reached.max(fence);
        let mut concerned = rank.0..rank.0 + 1;
        if self.missing == 0 {
            self.ended += 1;
            self.missing = self.ranks.iter().filter(|it| it.reached == self.ended).count();
            concerned = 0..self.ranks.len() as u32;
        }
        let leaves = |rank: &Rank| {
            let progress = &mut self.ranks[rank.index()];
            let leaves = progress.left < progress.entered.min(self.ended);
            progress.left += u64::from(leaves);
            leaves
        };
        concerned.map(Rank).filter(leaves).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Rank = Rank(0);
    const B: Rank = Rank(1);

    #[test]
    fn every_fence_waits_for_all_ranks_even_ready_ones() {
        let mut fences = Fences::new(2);
        for _ in 0..3 {
            assert_eq!(fences.enter(A), []);
            assert_eq!(fences.enter(B), [A, B]);
            assert_eq!(fences.ready(B), []);
        }
    }

    #[test]
    fn a_rank_without_a_fence_holds_nobody_once_it_is_ready() {
        let mut fences = Fences::new(2);
        assert_eq!(fences.enter(A), []);
        assert_eq!(fences.ready(B), [A]);
    }

    #[test]
    fn a_restarted_rank_catches_up_with_the_others() {
        let mut fences = Fences::new(2);
        fences.enter(A);
        fences.enter(B);
        assert_eq!(fences.enter(A), []);
        fences.restart(B);
        assert_eq!(fences.enter(B), [B]);
        assert_eq!(fences.enter(B), [A, B]);
    }
}
