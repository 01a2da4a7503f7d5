//! What a failed run has in common with those that fail in the same way.

use std::collections::BTreeSet;
use std::fmt;

use wireup_protocol::job::hosted::program_name;
use wireup_protocol::job::{Cause, CauseKind, Outcome, RunResult, Stuck, Warning};
use wireup_protocol::text::some_of;

/// Why a run failed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Diagnosis {
    /// Such as `error/refused/connection-failed/firewall-reject/firewall`: the outcome, the node's
    /// account, what the network did and the kind of fault. It holds no rank, host, address or time,
    /// so it is the same for runs that fail in the same way.
    pub(crate) kind: String,
    /// The same in words, with this run's values.
    pub(crate) text: String,
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The first violation, else the failure, else what the job is stuck on.
pub(crate) fn diagnose(result: &RunResult) -> Diagnosis {
    if let Some(violation) = result.violations.first() {
        let kind = [Some(&*violation.name), violation.kind.as_deref()].into_iter().flatten();
        // Later lines are evidence, such as a program's stderr.
        let headline = violation.detail.lines().next().unwrap_or_default();
        return Diagnosis {
            kind: kind.collect::<Vec<_>>().join("/"),
            text: format!("{}: {headline}", violation.name),
        };
    }
    let mut kind = vec![result.outcome.to_string()];
    let mut words = Vec::new();
    let causes = if let Some(failure) = result.failures.first() {
        if result.hosted.is_some() {
            words.push(failure.detail.clone());
        } else {
            kind.push(failure.reason.to_string());
            words.push(format!("{}: {}", failure.reason, failure.detail));
        }
        kind.extend(failure.name.clone());
        &failure.causes
    } else if result.hosted.is_some() && result.outcome == Outcome::Hang {
        // The last processes are the ranks, and the first their launcher.
        let explained = result.stuck.iter().rev().find(|stuck| !stuck.causes.is_empty());
        if explained.is_none() {
            let (calls, places) = where_programs_are(result);
            kind.extend(calls);
            words.push(places);
        }
        explained.map_or(&[][..], |stuck| &stuck.causes)
    } else if let Some((stuck, account)) = most_telling(result) {
        kind.extend(account.map(|it| it.name.clone().unwrap_or(CauseKind::Text.to_string())));
        words.extend(account.map(|warning| warning.as_cause().text));
        if account.is_none() && stuck.causes.is_empty() {
            words.push(format!("rank {} {}", stuck.rank, stuck.detail));
        }
        &stuck.causes
    } else {
        return unmet(result);
    };
    if let Some(cause) = outer_cause(causes) {
        let root = cause.chain().last().expect("a chain starts with its cause");
        kind.push(root.kind.to_string());
        let fault = cause.fault.and_then(|index| result.faults.get(index));
        kind.extend(fault.map(|fault| fault.kind.clone()).filter(|it| Some(it) != kind.last()));
        words.push(cause.text.clone());
    }
    Diagnosis { kind: kind.join("/"), text: format!("{}: {}", result.outcome, words.join("; ")) }
}

/// What the processes of a hang are inside, such as `MPI_Finalize`, and the same in words. A
/// process that has live children waits for them, and says nothing.
fn where_programs_are(result: &RunResult) -> (BTreeSet<String>, String) {
    let processes = result.hosted.iter().flat_map(|hosted| &hosted.processes);
    let parents: BTreeSet<i32> =
        processes.filter(|it| it.status.is_none()).filter_map(|it| it.parent).collect();
    let live = result.stuck.iter().filter_map(|stuck| stuck.process.as_ref());
    let mut calls = BTreeSet::new();
    let mut places = BTreeSet::new();
    for process in live.filter(|process| !parents.contains(&process.pid)) {
        let name = program_name(&process.command);
        let call = process.threads.first().and_then(|main| main.library_call());
        calls.insert(call.unwrap_or(name).to_owned());
        places.insert(format!(
            "{name} is {}",
            call.map_or("stuck".to_owned(), |it| format!("in {it}"))
        ));
    }
    let text =
        if places.is_empty() { "a program never started".to_owned() } else { some_of(places) };
    (calls, text)
}

/// For a job that connected, and is still not what the scenario expects.
fn unmet(result: &RunResult) -> Diagnosis {
    let what = if result.no_pair {
        "no-pair".to_owned()
    } else if !result.skipped_steps.is_empty() {
        "skipped-steps".to_owned()
    } else if let Some(cost) = result.over_budget.first() {
        format!("over-budget/{cost}")
    } else {
        format!("links-{}", result.link_count)
    };
    Diagnosis { kind: format!("{}/{what}", result.outcome), text: result.unmet.join("; ") }
}

/// What happened outside the nodes. One that a fault led to says most.
fn outer_cause(causes: &[Cause]) -> Option<&Cause> {
    let outer =
        || causes.iter().filter(|it| !matches!(it.kind, CauseKind::Protocol | CauseKind::Text));
    outer().find(|cause| cause.fault.is_some()).or_else(|| outer().next())
}

/// The first stuck pair that a node has an account of, else the first with any cause. A rank that
/// is stuck as a whole holds up its pairs, so its account comes before the last one about the pair.
fn most_telling(result: &RunResult) -> Option<(&Stuck, Option<&Warning>)> {
    let account = |stuck: &Stuck| {
        let pair = [Some(stuck.rank), stuck.peer];
        let theirs = || result.warnings.iter().rev().filter(|it| pair.contains(&Some(it.rank)));
        let about_the_pair = || theirs().find(|it| it.peer.is_some() && pair.contains(&it.peer));
        theirs().find(|it| it.peer.is_none() && it.diagnosis).or_else(about_the_pair)
    };
    let accounted = result.stuck.iter().find_map(|stuck| Some((stuck, Some(account(stuck)?))));
    let explained = || result.stuck.iter().find(|stuck| !stuck.causes.is_empty());
    accounted.or_else(|| Some((explained().or(result.stuck.first())?, None)))
}
