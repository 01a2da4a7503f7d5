//! The one judge of a job, simulated or real.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::costs::Bill;
use super::{
    Awaited, Cause, Failure, LinkEnd, Order, Outcome, Reach, RunResult, Spent, Stuck, Turn,
    Violation, Warning, Workload,
};
use crate::text::size;
use crate::{Rank, Reason, Shared};

/// What the verdict is told about a rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Report {
    /// Its node is ready for the workload.
    Ready,
    /// It has finished its work, or its turn.
    Done,
    /// Its process has died.
    Crashed {
        /// Whether it will start again.
        restarts: bool,
    },
    /// See [`Output::Failed`](crate::Output::Failed).
    Failed {
        /// The peer given up on.
        peer: Option<Rank>,
        /// The kind of failure.
        reason: Reason,
        /// A sentence for a person.
        detail: String,
    },
    /// See [`Output::Warn`](crate::Output::Warn).
    Warning {
        /// The peer concerned.
        peer: Option<Rank>,
        /// A sentence for a person.
        detail: String,
    },
    /// A warning made in answer to [`Input::Audit`](crate::Input::Audit).
    Diagnosis {
        /// The peer concerned.
        peer: Option<Rank>,
        /// A sentence for a person.
        detail: String,
    },
    /// An invariant is broken, as seen by the node, its worker or its driver.
    Violation {
        /// A short fixed name.
        name: Cow<'static, str>,
        /// A sentence for a person.
        detail: String,
    },
    /// See [`Output::Mark`](crate::Output::Mark).
    Mark {
        /// A short fixed name.
        name: Cow<'static, str>,
    },
    /// See [`Output::Cause`](crate::Output::Cause).
    Cause {
        /// A short fixed name.
        name: Cow<'static, str>,
    },
    /// See [`Output::Count`](crate::Output::Count).
    Count {
        /// A short fixed name.
        name: Cow<'static, str>,
        /// How much.
        by: u64,
    },
    /// For the driver: the rank's next phase begins after so long.
    Idle(Duration),
}

/// How things stand when a job ends.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ending {
    /// The ends of all links.
    pub links: Vec<LinkEnd>,
    /// For each waiting rank, the peer and what it is waiting for.
    pub awaited: Vec<(Rank, Rank, Awaited)>,
    /// How many links a rail may have; 0 means 1.
    pub links_per_rail: u32,
    /// Which rank has reached which peer, and how. It may be empty if none has a relay.
    pub reached: Vec<(Rank, Rank, Reach)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Starting,
    Working,
    Done,
    /// Crashed for good with work undone.
    Dead,
}

/// Follows a job through its ranks' reports, hands out turns, and says how it ended.
#[derive(Clone, Debug)]
pub struct Verdict {
    workload: Shared<Workload>,
    stages: Vec<Stage>,
    unfinished: usize,
    /// How many of the workload's turns have been handed out.
    turns_given: usize,
    turns_to_repeat: VecDeque<Turn>,
    current_turn: Option<Turn>,
    failures: Vec<Failure>,
    violations: BTreeMap<Cow<'static, str>, Vec<Violation>>,
    /// What each rank has called the trouble that it reports next.
    next_names: BTreeMap<Rank, Cow<'static, str>>,
    /// The first few between each pair, lower rank first, and those about no peer.
    warnings: BTreeMap<(Rank, Option<Rank>), Vec<Warning>>,
    marks: BTreeMap<Cow<'static, str>, u64>,
    bill: Bill,
}

/// It covers what can change the outcome, and so no warnings, marks, costs or wording.
impl Hash for Verdict {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.stages, self.turns_given, &self.turns_to_repeat, self.current_turn).hash(state);
        self.failures.first().map(|failure| failure.reason).hash(state);
        self.violations.keys().for_each(|name| name.hash(state));
    }
}

const WARNINGS_PER_PAIR: usize = 4;

fn unordered(rank: Rank, peer: Option<Rank>) -> (Rank, Option<Rank>) {
    peer.map_or((rank, None), |peer| (rank.min(peer), Some(rank.max(peer))))
}

impl Verdict {
    /// A job whose ranks have not started.
    pub fn new(workload: &Shared<Workload>) -> Self {
        let size = workload.size() as usize;
        Self {
            workload: workload.clone(),
            stages: vec![Stage::Starting; size],
            unfinished: size,
            turns_given: 0,
            turns_to_repeat: VecDeque::new(),
            current_turn: None,
            failures: Vec::new(),
            violations: BTreeMap::new(),
            next_names: BTreeMap::new(),
            warnings: BTreeMap::new(),
            marks: BTreeMap::new(),
            bill: Bill::default(),
        }
    }

    /// Takes a report about a rank of the job.
    pub fn report(&mut self, rank: Rank, report: Report) {
        let in_turn = self.workload.order() == Order::InTurn;
        let given_name = self.next_names.remove(&rank).map(Cow::into_owned);
        match report {
            // In turn, a rank has no work but the turns that it is given.
            Report::Ready => self.enter(rank, if in_turn { Stage::Done } else { Stage::Working }),
            Report::Done => {
                self.current_turn.take_if(|turn| turn.from == rank);
                self.enter(rank, Stage::Done);
            }
            Report::Crashed { restarts: true } => {
                self.enter(rank, Stage::Starting);
                self.current_turn.take_if(|turn| turn.from == rank);
                self.turns_to_repeat.retain(|turn| turn.from != rank);
                let given = (0..self.turns_given).filter_map(|index| self.workload.turn(index));
                self.turns_to_repeat.extend(given.filter(|turn| turn.from == rank));
            }
            Report::Crashed { restarts: false } => {
                let later = (self.turns_given..).map_while(|index| self.workload.turn(index));
                let has_turns =
                    later.chain(self.turns_to_repeat.iter().copied()).any(|turn| turn.from == rank);
                if has_turns || self.stages.get(rank.index()) != Some(&Stage::Done) {
                    self.enter(rank, Stage::Dead);
                }
            }
            Report::Failed { peer, reason, detail } => {
                if self.failures.len() < RunResult::LISTED {
                    self.failures.push(Failure {
                        rank,
                        peer,
                        reason,
                        name: given_name,
                        detail,
                        cause: None,
                        causes: Vec::new(),
                    });
                }
            }
            Report::Warning { peer, detail } => {
                self.warn(Warning { rank, peer, detail, name: given_name, diagnosis: false })
            }
            Report::Diagnosis { peer, detail } => {
                self.warn(Warning { rank, peer, detail, name: given_name, diagnosis: true })
            }
            Report::Violation { name, detail } => {
                self.violate_as(name, given_name, format!("rank {rank}: {detail}"))
            }
            Report::Cause { name } => _ = self.next_names.insert(rank, name),
            Report::Mark { name } => *self.marks.entry(name).or_default() += 1,
            Report::Count { name, by } => self.bill.count(name, by),
            Report::Idle(_) => {}
        }
    }

    /// Takes what one incarnation of a rank has spent, once.
    pub fn spend(&mut self, spent: Spent) {
        self.bill.add(spent);
    }

    /// The turn to pass to its sender's [`Worker`](super::Worker), if one can start now.
    pub fn next_turn(&mut self) -> Option<Turn> {
        if self.current_turn.is_some() {
            return None;
        }
        let turn =
            self.pending_turn().filter(|turn| self.stages[turn.from.index()] == Stage::Done)?;
        if self.turns_to_repeat.pop_front().is_none() {
            self.turns_given += 1;
        }
        self.enter(turn.from, Stage::Working);
        self.current_turn = Some(turn);
        Some(turn)
    }

    /// Whether the whole workload has finished.
    pub fn is_done(&self) -> bool {
        self.unfinished == 0 && self.pending_turn().is_none()
    }

    /// Whether a rank has given up, which ends the job.
    #[inline]
    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// How many kinds of violation have been reported.
    pub fn violation_count(&self) -> usize {
        self.violations.len()
    }

    /// Judges the job. `cause` says what the driver knows of why a rank could not reach a peer, or
    /// with no peer, of why it is not working.
    ///
    /// The fields that describe the run itself, such as its seed, are left for the driver.
    pub fn conclude(
        mut self,
        ending: Ending,
        cause: impl Fn(Rank, Option<Rank>) -> Vec<Cause>,
    ) -> RunResult {
        let links = self.join(ending.links, ending.links_per_rail.max(1));
        if self.is_done() && !self.has_failed() {
            self.check_relays(&ending.reached, self.workload.size());
        }
        let in_stage = |stage| {
            (0..)
                .map(Rank)
                .zip(&self.stages)
                .filter(move |(_, s)| **s == stage)
                .map(|(rank, _)| rank)
        };
        let mut failures = self.failures.clone();
        if failures.is_empty()
            && ending.awaited.is_empty()
            && in_stage(Stage::Starting).next().is_none()
        {
            // Nobody waits for these ranks, so only the launcher would notice.
            let detail = "it crashed before it had done its work".to_owned();
            let crashed = |rank| Failure {
                rank,
                peer: None,
                reason: Reason::Crashed,
                name: None,
                detail: detail.clone(),
                cause: None,
                causes: Vec::new(),
            };
            failures.extend(in_stage(Stage::Dead).take(RunResult::LISTED).map(crashed));
        }
        let sentence = |causes: &[Cause]| {
            let texts: Vec<&str> = causes.iter().map(|cause| &*cause.text).collect();
            (!texts.is_empty()).then(|| texts.join("; "))
        };
        for failure in &mut failures {
            failure.causes = cause(failure.rank, failure.peer);
            failure.cause = sentence(&failure.causes);
        }
        let outcome = match failures.first() {
            Some(failure) if failure.reason == Reason::Unreachable => Outcome::Unreachable,
            Some(_) => Outcome::Error,
            None if self.is_done() => Outcome::Connected,
            None => Outcome::Hang,
        };
        let mut waiting: Vec<(Rank, Option<Rank>, Option<Awaited>)> = Vec::new();
        if outcome == Outcome::Hang {
            // A node that connects before it is ready says whom it waits for.
            let diagnoses = self.warnings.values().flatten().filter(|it| it.diagnosis).rev();
            let named: BTreeMap<Rank, Option<Rank>> =
                diagnoses.map(|it| (it.rank, it.peer)).collect();
            let starting = |rank| (rank, named.get(&rank).copied().flatten(), None);
            waiting.extend(in_stage(Stage::Starting).map(starting));
            waiting.extend(
                ending
                    .awaited
                    .iter()
                    .map(|&(rank, peer, awaited)| (rank, Some(peer), Some(awaited))),
            );
        }
        let stuck = |&(rank, peer, awaited): &(Rank, Option<Rank>, Option<Awaited>)| {
            let mut causes = cause(rank, peer);
            let warnings = self.warnings.get(&unordered(rank, peer)).into_iter().flatten();
            causes.extend(warnings.map(Warning::as_cause));
            Stuck {
                rank,
                peer,
                detail: self.describe(awaited),
                cause: sentence(&causes),
                causes,
                process: None,
            }
        };
        RunResult {
            format: RunResult::FORMAT,
            outcome,
            link_count: links.len(),
            links,
            failures,
            violations: self.violations.values().flatten().cloned().collect(),
            stuck_count: waiting.len(),
            stuck: waiting.iter().take(RunResult::LISTED).map(stuck).collect(),
            stuck_unlisted: waiting.iter().skip(RunResult::LISTED).map(|it| (it.0, it.1)).collect(),
            warnings: self.warnings.values().flatten().take(RunResult::LISTED).cloned().collect(),
            marks: self.marks.iter().map(|(name, &count)| (name.to_string(), count)).collect(),
            costs: self.bill.by_name(),
            no_pair: !self.workload.has_pair(),
            ..RunResult::default()
        }
    }

    fn pending_turn(&self) -> Option<Turn> {
        self.turns_to_repeat.front().copied().or_else(|| self.workload.turn(self.turns_given))
    }

    fn enter(&mut self, rank: Rank, stage: Stage) {
        if let Some(old) = self.stages.get_mut(rank.index()) {
            self.unfinished += usize::from(*old == Stage::Done);
            self.unfinished -= usize::from(stage == Stage::Done);
            *old = stage;
        }
    }

    fn warn(&mut self, warning: Warning) {
        let known = self.warnings.entry(unordered(warning.rank, warning.peer)).or_default();
        let like = known.iter().filter(|other| other.diagnosis == warning.diagnosis).count();
        if like < WARNINGS_PER_PAIR && !known.contains(&warning) {
            known.push(warning);
        }
    }

    pub(super) fn violate(&mut self, name: Cow<'static, str>, detail: String) {
        self.violate_as(name, None, detail);
    }

    fn violate_as(&mut self, name: Cow<'static, str>, kind: Option<String>, detail: String) {
        let known = self.violations.entry(name.clone()).or_default();
        if known.len() < RunResult::LISTED {
            known.push(Violation { name: name.into_owned(), detail, kind });
        }
    }

    fn describe(&self, awaited: Option<Awaited>) -> String {
        match awaited {
            None => "never became ready".to_owned(),
            Some(Awaited::Link) => "waits for a link".to_owned(),
            Some(Awaited::Answer(round)) => {
                let len = self.workload.messages().get(round as usize).copied().unwrap_or_default();
                format!(
                    "waits for the answer to its {} message of round {}",
                    size(len as u64),
                    round + 1
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Transport;
    use crate::job::Pattern;
    use crate::testing::ip;

    fn verdict(order: Order) -> Verdict {
        let mut verdict =
            Verdict::new(&Shared::new(Workload::new(3, Pattern::AllToAll, order, vec![8])));
        (0..3).for_each(|rank| verdict.report(Rank(rank), Report::Ready));
        verdict
    }

    /// The link count and violations for ends given as (connection, rank, peer, at rest).
    fn judge(ends: &[(u64, u32, u32, bool)]) -> (usize, Vec<String>) {
        let end = |&(connection, rank, peer, at_rest)| LinkEnd {
            at_rest,
            ..LinkEnd::new(connection, Rank(rank), Rank(peer), Transport::Tcp, ip("10.0.0.1"))
        };
        let ending = Ending { links: ends.iter().map(end).collect(), ..Ending::default() };
        let result = verdict(Order::AtOnce).conclude(ending, |_, _| Vec::new());
        (result.link_count, result.violations.into_iter().map(|violation| violation.name).collect())
    }

    #[test]
    fn both_ends_must_keep_the_same_single_connection() {
        let link = [(7, 1, 0, true), (7, 0, 1, true)];
        assert_eq!(judge(&link), (1, vec![]));
        assert_eq!(judge(&[(7, 0, 1, false)]), (0, vec![]));
        assert_eq!(judge(&[(7, 0, 1, true)]), (0, vec!["one-sided-link".into()]));
        assert_eq!(judge(&[(7, 0, 2, true), (7, 1, 0, true)]), (0, vec!["wrong-peer".into()]));
        assert_eq!(
            judge(&[link, [(8, 0, 1, true), (8, 1, 0, true)]].concat()),
            (2, vec!["duplicate-link".into()])
        );
    }

    #[test]
    fn credits_on_a_link_at_rest_must_balance_and_suffice() {
        let violations = |credits: [(u32, u32, bool); 2], at_rest| {
            let end = |rank: u32| LinkEnd {
                at_rest,
                credits: Some(credits[rank as usize]),
                ..LinkEnd::new(7, Rank(rank), Rank(1 - rank), Transport::Cts, ip("10.0.0.1"))
            };
            let ending = Ending { links: vec![end(0), end(1)], ..Ending::default() };
            let result = verdict(Order::AtOnce).conclude(ending, |_, _| Vec::new());
            crate::text::list(result.violations.iter().map(|violation| &violation.name))
        };
        assert_eq!(violations([(5, 8, false), (8, 5, false)], true), "");
        assert_eq!(violations([(5, 8, false), (7, 5, false)], true), "credits-not-conserved");
        assert_eq!(violations([(5, 8, false), (7, 5, false)], false), "");
        assert_eq!(violations([(0, 8, true), (8, 0, false)], true), "credit-deadlock");
    }

    #[test]
    fn a_restarted_rank_takes_its_turns_again() {
        let mut verdict = verdict(Order::InTurn);
        let mut taken = Vec::new();
        while let Some(turn) = verdict.next_turn() {
            assert_eq!(verdict.next_turn(), None);
            taken.push((turn.from.0, turn.to.0));
            verdict.report(turn.from, Report::Done);
            if taken.len() == 1 {
                verdict.report(Rank(0), Report::Crashed { restarts: true });
                assert_eq!(verdict.next_turn(), None);
                verdict.report(Rank(0), Report::Ready);
            }
        }
        assert_eq!(taken, [(0, 1), (0, 1), (0, 2), (1, 2)]);
        assert!(verdict.is_done());
    }
}
