//! Tests a node's promise to keep its peers apart, on orders that a search by pairs never takes.

use super::findings::Findings;
use super::space::Space;
use crate::dice::{Dice, Keys};
use crate::engine::{Extent, Step};
use crate::runner::AnyPosition;

pub(super) const WALKS: u64 = 48;
const LONGEST_WALK: usize = 2000;
/// One step in this many may be a mishap or a variation. More would spend them all at the start.
const ODDS: u64 = 16;

/// Whether steps of different pairs commute along some random runs, and each run ends in a way that
/// the search has found.
pub(super) fn holds(space: &Space, findings: &Findings, walks: u64) -> bool {
    (0..walks).all(|seed| {
        let (mut position, mut dice) = (space.start().position, Keys::new(seed).flows);
        for _ in 0..LONGEST_WALK {
            let steps = position.steps();
            let due = &steps[..steps.partition_point(|step| step.must_come())];
            let among = if dice.up_to(ODDS - 1) == 0 { &steps[..] } else { due };
            let Some(step) = pick(among, &mut dice).filter(|_| !due.is_empty()) else {
                let result = space.judge(position);
                return result.passed && findings.knows_of(&result);
            };
            let meets = |other: &Step| meet(position.extent(step), position.extent(*other));
            let rivals: Vec<Step> = due.iter().copied().filter(meets).collect();
            if pick(&rivals, &mut dice).is_some_and(|rival| !commute(&position, step, rival)) {
                return false;
            }
            position.take(step);
        }
        true
    })
}

fn pick(steps: &[Step], dice: &mut Dice) -> Option<Step> {
    Some(steps[dice.up_to(steps.len().checked_sub(1)? as u64) as usize])
}

/// Whether they are different pairs with a rank in common. Others never meet in a node.
fn meet(one: Extent, other: Extent) -> bool {
    matches!(one, Extent::Pair(a, b) if one != other && (other.is_a_pair_of(a) || other.is_a_pair_of(b)))
}

fn commute(position: &AnyPosition, one: Step, other: Step) -> bool {
    let in_order = |first: Step, second: Step| {
        let (name, mut after) = (position.name(second), position.fork());
        after.take(first);
        let second = after.steps().into_iter().find(|&step| after.name(step) == name)?;
        after.take(second);
        Some(after.fingerprint())
    };
    in_order(one, other).is_some_and(|end| in_order(other, one) == Some(end))
}
