//! Rules that keep packets out of connection tracking, as is usual for a fast network.
//!
//! The model knows no untracked packet. So for any connection that such a rule may concern, in
//! either direction, the rules that rest on tracking become doubtful, and the others still count.

use super::field::{always, not};
use crate::model::fabric::firewall::{Action, Chain, ChainId, Test};

/// What the readers give for `notrack`. No chain has this id, and [`apply`] takes such rules out.
pub(super) const NOTRACK: Action = Action::Jump(ChainId(u32::MAX));
/// More rules, or a longer list, are taken to concern every packet. They are repeated in many rules.
const MOST: usize = 16;

pub(super) fn apply(chains: &mut [Chain]) {
    let rules = chains.iter_mut().flat_map(|it| it.rules.extract_if(.., |it| it.action == NOTRACK));
    let concerned: Vec<Test> = rules.map(|rule| all_either_way(&rule.tests)).collect();
    let concerned = match concerned.len() {
        0 => return,
        1..=MOST => Test::Any(concerned.into()),
        _ => always(),
    };
    let unsure = Test::All([concerned.clone(), Test::NotUnderstood].into());
    let sure = not(concerned);
    for rule in chains.iter_mut().flat_map(|chain| &mut chain.rules) {
        let mut tracked: Vec<Test> = rule.tests.extract_if(.., |it| needs_tracking(it)).collect();
        if !tracked.is_empty() || matches!(rule.action, Action::SourceNat(_)) {
            tracked.push(sure.clone());
            rule.tests.push(Test::Any([Test::All(tracked.into()), unsure.clone()].into()));
        }
    }
}

fn needs_tracking(test: &Test) -> bool {
    match test {
        Test::New | Test::Established | Test::Related => true,
        Test::Not(test) => needs_tracking(test),
        Test::All(tests) | Test::Any(tests) => tests.iter().any(needs_tracking),
        _ => false,
    }
}

/// Holds at least for the packets that fit the tests, and for the answers to them.
fn all_either_way(tests: &[Test]) -> Test {
    Test::All(tests.iter().take(MOST).map(either_way).collect())
}

fn either_way(test: &Test) -> Test {
    use Test::{Destination, DestinationPort, InInterface, OutInterface, Source, SourcePort};
    let either = match test {
        Test::Protocol(_) => return test.clone(),
        InInterface(it) | OutInterface(it) if it.len() <= MOST => {
            [InInterface(it.clone()), OutInterface(it.clone())]
        }
        Source(it) | Destination(it) if it.len() <= MOST => {
            [Source(it.clone()), Destination(it.clone())]
        }
        SourcePort(it) | DestinationPort(it) if it.len() <= MOST => {
            [SourcePort(it.clone()), DestinationPort(it.clone())]
        }
        _ => return always(),
    };
    Test::Any(either.into())
}
