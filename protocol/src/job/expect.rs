//! What a scenario expects of its runs.

use std::collections::{BTreeMap, BTreeSet};

use super::{CONNECT_NS, Outcome, RunResult, amount};
use crate::text::{count, list, suggest};

/// A scenario's expectations. The default is a connected job with no violation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expect {
    /// Every run must end in one of these.
    pub outcomes: Vec<Outcome>,
    /// The number of links at the end.
    pub links: Option<usize>,
    /// An outcome that a sweep or check must reach.
    pub sometimes: Option<Outcome>,
    /// The violations that the scenario is meant to show.
    pub violations: Option<BTreeSet<String>>,
    /// The most that a run may cost, by the names in [`RunResult::costs`].
    pub budget: BTreeMap<String, u64>,
    /// The marks that a run must hit; for a sweep or check, some run.
    pub marks: BTreeSet<String>,
}

const BROKEN_RUN: [&str; 5] = ["bad-handle", "too-large", "panic", "simulator-panic", "livelock"];

const NO_PAIR: &str = "nothing was tested, since the job has no pair of ranks to connect \
    (if that is meant, write links = 0 under [expect])";

impl Default for Expect {
    fn default() -> Self {
        Self {
            outcomes: vec![Outcome::Connected],
            links: None,
            sometimes: None,
            violations: None,
            budget: BTreeMap::new(),
            marks: BTreeSet::new(),
        }
    }
}

/// A name that nothing counts may be misspelt, so it is not taken for 0.
fn over(result: &RunResult, cost: &str, most: u64) -> Option<String> {
    match result.costs.get(cost) {
        Some(&spent) => (spent > most).then(|| {
            format!(
                "{cost} came to {}, over a budget of {}",
                amount(cost, spent),
                amount(cost, most)
            )
        }),
        None if cost == CONNECT_NS || result.outcome != Outcome::Connected => None,
        None => Some(format!(
            "nothing counted `{cost}`, which has a budget ({}; a node may count 0 at its start)",
            suggest(cost, result.costs.keys())
        )),
    }
}

impl Expect {
    /// Says which of these marks were never hit, if any.
    pub fn never_hit<'a>(marks: impl IntoIterator<Item = &'a String>) -> Option<String> {
        let names = list(marks.into_iter().map(|mark| format!("\"{mark}\"")));
        (!names.is_empty()).then(|| format!("no node reached the mark {names}"))
    }

    /// Fails a run that is no part of a sweep for the marks that it did not hit.
    pub fn require_marks(&self, result: &mut RunResult) {
        let missed = self.marks.iter().filter(|mark| !result.marks.contains_key(*mark));
        if let Some(sentence) = Self::never_hit(missed).filter(|_| result.unfinished().is_none()) {
            result.passed = false;
            result.unmet.push(sentence);
        }
    }

    /// Sets a result's `passed` and `unmet`.
    pub fn judge(&self, result: &mut RunResult) {
        if let Some(why) = result.unfinished() {
            result.unmet = vec![why.lines().next().unwrap_or_default().to_owned()];
            result.passed = false;
            return;
        }
        let mut unmet = Vec::new();
        if let Some(step) = result.skipped_steps.first() {
            unmet.push(format!("the schedule's step \"{step}\" could not happen"));
        }
        let outcome_holds = self.outcomes.contains(&result.outcome);
        if !outcome_holds {
            let allowed: Vec<_> = self.outcomes.iter().map(Outcome::to_string).collect();
            unmet.push(format!("expected {}, got {}", allowed.join(" or "), result.outcome));
        }
        // Where a job may connect or fail, the count describes the job that connects.
        let count_applies =
            result.outcome == Outcome::Connected || !self.outcomes.contains(&Outcome::Connected);
        if let Some(links) =
            self.links.filter(|&links| outcome_holds && count_applies && links != result.link_count)
        {
            unmet.push(format!("expected {}, got {}", count(links, "link"), result.link_count));
        }
        let seen: BTreeSet<String> =
            result.violations.iter().map(|violation| violation.name.clone()).collect();
        // A run that ends in an allowed failure may show the violation that explains it.
        let none = BTreeSet::new();
        let may_fail = self.outcomes.iter().any(|&outcome| outcome != Outcome::Connected);
        let must_be_clean = result.outcome == Outcome::Connected || !may_fail;
        if let Some(expected) =
            self.violations.as_ref().or(must_be_clean.then_some(&none)).filter(|e| **e != seen)
        {
            let names = |names: &BTreeSet<String>| {
                if names.is_empty() { "no violation".to_owned() } else { list(names) }
            };
            unmet.push(format!("expected {}, got {}", names(expected), names(&seen)));
        }
        // No scenario is about these, so a run that has them never passes by being allowed to fail.
        let fatal = seen
            .iter()
            .filter(|name| BROKEN_RUN.contains(&name.as_str()) || name.starts_with("program-"));
        if unmet.is_empty() && self.violations.is_none() {
            unmet.extend(fatal.map(|name| format!("the run ended in {name}")));
        }
        let over = |(cost, &most): (&String, _)| Some((cost.clone(), over(result, cost, most)?));
        let (costs, sentences): (_, Vec<_>) = self.budget.iter().filter_map(over).unzip();
        result.over_budget = costs;
        unmet.extend(sentences);
        if result.no_pair && result.outcome == Outcome::Connected && self.links != Some(0) {
            unmet.push(NO_PAIR.to_owned());
        }
        let help = "take the rule out, or write what it does to the job";
        unmet.extend(result.doubt.iter().map(|doubt| format!("{doubt} ({help})")));
        result.passed = unmet.is_empty();
        result.unmet = unmet;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Violation;

    fn unmet(expect: &Expect, outcome: Outcome, violations: &[&str]) -> Vec<String> {
        let violation = |name: &&str| Violation::new(*name, "");
        let violations = violations.iter().map(violation).collect();
        let mut result = RunResult { outcome, link_count: 2, violations, ..RunResult::default() };
        expect.judge(&mut result);
        assert_eq!(result.passed, result.unmet.is_empty());
        result.unmet
    }

    #[test]
    fn a_job_that_must_connect_may_have_no_violation() {
        let expect = Expect::default();
        assert!(unmet(&expect, Outcome::Connected, &[]).is_empty());
        assert_eq!(unmet(&expect, Outcome::Hang, &[]), ["expected connected, got hang"]);
        assert_eq!(
            unmet(&expect, Outcome::Connected, &["leak"]),
            ["expected no violation, got leak"]
        );
    }

    #[test]
    fn allowing_a_failure_excuses_no_violation_in_a_run_that_connects() {
        let mut expect =
            Expect { outcomes: vec![Outcome::Connected, Outcome::Hang], ..Expect::default() };
        assert_eq!(
            unmet(&expect, Outcome::Connected, &["leak"]),
            ["expected no violation, got leak"]
        );
        assert!(unmet(&expect, Outcome::Hang, &["leak"]).is_empty());
        expect.violations = Some(["wrong-peer".to_owned()].into());
        assert!(unmet(&expect, Outcome::Hang, &["wrong-peer", "wrong-peer"]).is_empty());
        assert_eq!(unmet(&expect, Outcome::Hang, &[]), ["expected wrong-peer, got no violation"]);
    }

    #[test]
    fn a_job_with_no_pair_passes_only_if_it_expects_no_link() {
        let mut result = RunResult { no_pair: true, ..RunResult::default() };
        Expect::default().judge(&mut result);
        assert_eq!((result.passed, &result.unmet[..]), (false, &[NO_PAIR.to_owned()][..]));
        Expect { links: Some(0), ..Expect::default() }.judge(&mut result);
        assert!(result.passed);
    }

    #[test]
    fn links_are_counted() {
        let expect = Expect { links: Some(1), ..Expect::default() };
        assert_eq!(unmet(&expect, Outcome::Connected, &[]), ["expected 1 link, got 2"]);
    }
}
