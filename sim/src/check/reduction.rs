//! The partial-order reduction: of the steps that are possible, those that need trying.
//!
//! Steps of different pairs commute, so any run can be sorted into one that takes a pair at a time,
//! and has the same end. It is enough to try the steps of one pair, if no step of a whole rank could
//! come between them. Two things would nearly always be in the way, and for each the search first
//! picks an [`Aim`], and tries every aim:
//!
//! - A mishap that is still to come could strike anywhere. The aim says where it will.
//! - Several ranks have a step of their own to take, such as leaving the fence. The aim says which is
//!   first, and whatever is not between that rank and another can wait until after it.
//!
//! The argument is about runs that end, and about ends at which all pairs have come to rest. So the
//! search starts again without this if it meets a cycle, or goes on past a job that a rank has aborted.

use smallvec::SmallVec;
use wireup_protocol::Rank;

use crate::engine::{Allowance, Extent, Step};
use crate::model::Model;
use crate::model::faults::Effect;
use crate::runner::AnyPosition;

/// Which reductions are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reduction {
    /// A dial reaches an open listener at once.
    pub(super) arrivals: bool,
    /// One pair is taken at a time.
    pub(super) pairs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Aim {
    /// The last fault or early timer has this extent, if it comes at all.
    Mishap(Extent),
    /// Of the ranks that have a step of their own to take, this one is first.
    First(Rank),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Step(Step),
    Aim(Aim),
}

pub(super) type Moves = SmallVec<[Move; 16]>;

/// How many faults and early timers may still come.
pub(super) fn mishaps_left(position: &AnyPosition) -> u32 {
    position.left().faults + position.left().timeouts
}

/// The choice depends only on what a fingerprint covers, so that a state has one set of successors.
pub(super) fn by_pairs(position: &AnyPosition, aim: Option<Aim>, model: &Model) -> Moves {
    let left = position.left();
    let mishaps = mishaps_left(position);
    let steps = position.steps();
    if mishaps > 1 || (mishaps == 1 && left.losses + left.duplicates > 0) {
        return steps.into_iter().map(Move::Step).collect();
    } else if mishaps == 1 && aim.is_none() {
        return targets(model, left).map(|extent| Move::Aim(Aim::Mishap(extent))).collect();
    }
    let mut steps: SmallVec<[(Step, Extent); 16]> =
        steps.into_iter().map(|step| (step, position.extent(step))).collect();
    let target = if let Some(Aim::Mishap(extent)) = aim { Some(extent) } else { None };
    if let Some(target) = target {
        steps.retain(|&mut (step, extent)| match step {
            Step::Fault(_) | Step::Early(_) => extent == target,
            Step::Lose(_) | Step::Duplicate(_) => {
                extent == target || !matches!(extent, Extent::Pair(..))
            }
            _ => true,
        });
    }
    let those = |is_it: &dyn Fn(Extent) -> bool| {
        steps.iter().filter(|it| is_it(it.1)).map(|it| Move::Step(it.0)).collect()
    };
    if let Some(Aim::First(rank)) = aim {
        return those(&|extent| extent == Extent::Rank(rank) || extent.is_a_pair_of(rank));
    }
    let due = || steps.iter().filter(|it| it.0.must_come()).map(|it| it.1);
    if due().any(|extent| extent == Extent::Job) {
        return those(&|_| true);
    }
    let is_busy = |rank| due().chain(target).any(|extent| extent == Extent::Rank(rank));
    let is_free =
        |extent: &Extent| matches!(*extent, Extent::Pair(a, b) if !is_busy(a) && !is_busy(b));
    // The pair that a mishap is aimed at has by far the most states, so it goes last.
    if let Some(pair) = due().filter(is_free).min_by_key(|&pair| (Some(pair) == target, pair)) {
        return those(&|extent| extent == pair);
    }
    let busy = || (0..model.size()).map(Rank).filter(|&rank| is_busy(rank));
    if target.is_none() && busy().count() > 1 {
        return busy().map(|rank| Move::Aim(Aim::First(rank))).collect();
    }
    those(&|_| true)
}

fn targets(model: &Model, left: Allowance) -> impl Iterator<Item = Extent> {
    let size = model.size();
    let may_crash = model.faults.iter().any(|fault| matches!(fault.effect, Effect::Crash { .. }));
    let ranks = 0..if may_crash || left.timeouts > 0 { size } else { 0 };
    let pairs = (0..size).flat_map(move |a| (a + 1..size).map(move |b| (Rank(a), Rank(b))));
    pairs.map(|(a, b)| Extent::Pair(a, b)).chain(ranks.map(Rank).map(Extent::Rank))
}

/// The extents of the steps that must come.
pub(super) fn due(position: &AnyPosition) -> SmallVec<[Extent; 16]> {
    let steps = position.steps().into_iter().filter(|step| matches!(step, Step::Happen(_)));
    steps.map(|step| position.extent(step)).collect()
}
