//! Which connection survives when two ranks dial each other at once.
//!
//! Each end must pick the same survivor without another message, so rank decides.

use crate::Rank;

/// A tie-break for crossed dials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// Open MPI: the dial of the lower name survives. A refusal is a bare close.
    LowerDialSurvives,
    /// MPICH-V: the dial of the higher rank survives. A refusal is the byte `R`.
    HigherDialSurvives,
}

/// What a rank already has towards a peer whose dial comes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Own {
    /// No connection.
    Nothing,
    /// A dial that has not been answered.
    Dialling,
    /// A link.
    Connected,
}

/// What to do with the dial that came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// Keep it.
    Accept,
    /// Keep it, and close one's own dial.
    Yield,
    /// Turn it away.
    Refuse,
}

impl Rule {
    /// Decides at rank `me` about a dial from `peer`.
    pub fn decide(self, me: Rank, peer: Rank, own: Own) -> Decision {
        let theirs_survives = match self {
            Self::LowerDialSurvives => peer < me,
            Self::HigherDialSurvives => peer >= me,
        };
        match own {
            Own::Nothing => Decision::Accept,
            Own::Dialling if theirs_survives => Decision::Yield,
            Own::Dialling | Own::Connected => Decision::Refuse,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_of_two_crossed_dials_survives() {
        let (low, high) = (Rank(3), Rank(7));
        let crossed = |rule: Rule| {
            (rule.decide(low, high, Own::Dialling), rule.decide(high, low, Own::Dialling))
        };
        assert_eq!(crossed(Rule::LowerDialSurvives), (Decision::Refuse, Decision::Yield));
        assert_eq!(crossed(Rule::HigherDialSurvives), (Decision::Yield, Decision::Refuse));
    }

    #[test]
    fn a_link_is_never_replaced_and_a_lone_dial_never_refused() {
        for rule in [Rule::LowerDialSurvives, Rule::HigherDialSurvives] {
            for (me, peer) in [(Rank(0), Rank(1)), (Rank(1), Rank(0))] {
                assert_eq!(rule.decide(me, peer, Own::Connected), Decision::Refuse);
                assert_eq!(rule.decide(me, peer, Own::Nothing), Decision::Accept);
            }
        }
    }
}
