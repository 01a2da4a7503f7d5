//! From the settings, the launch and the survey under one version to its verdict.

use std::collections::BTreeSet;
use std::time::Duration;

use wireup_protocol::Rank;
use wireup_protocol::advisor::{Doubt, Finding, Given};
use wireup_protocol::job::{LinkInfo, Outcome, RunResult};
use wireup_protocol::text::count;

use super::bench::{Bench, OPENINGS, Opening, Setup, Trial, connected};
use super::blame::{self, Blame, account};
use super::classes::FEW_HOSTS;
use super::dial::Problem;
use super::notes::Notes;
use super::picks::Picks;
use super::survey::{Case, MOST_CLASSES, Survey};
use super::{FailureKind, Onset, Stage, Verdict, fix, launch, limits, warnings};
use crate::format::error::Result;
use crate::model::fabric::{HostId, Nic};

/// An error that takes longer than this has waited for a SYN to time out.
pub(super) const STALL: Duration = Duration::from_secs(60);
/// Enough small messages to rotate over every rail.
const SMALL_MESSAGES: [usize; 64] = [8; 64];
/// The guilty interfaces are those of no more meetings than this for each trial that fails.
const MOST_BLAMED: usize = 100;

/// `command` is the launcher's, if it was given.
pub(super) fn judge(
    bench: &Bench,
    setup: &Setup,
    given: &Given,
    command: &[String],
    notes: &mut Notes,
) -> Result<Verdict> {
    let findings: Vec<&Finding> = given.findings.iter().chain(setup.plan.findings()).collect();
    findings.iter().for_each(|finding| notes.take(setup.version, finding));
    let survey = bench.survey(setup);
    let witness = witness(bench, setup, &survey);
    let mut verdict = of_ranks(bench, setup, &survey, witness);
    let mut doubts: Vec<Doubt> = findings.iter().filter_map(|it| as_doubt(it)).collect();
    doubts.extend(doubts_of_survey(bench, setup, &survey, &verdict, notes));

    // What fails earlier hides what would fail later.
    let refusal = findings.iter().filter_map(|it| as_failure(it)).min_by_key(|it| it.0);
    let launched = launch::follow(bench, setup);
    let is_certain = refusal.is_some_and(|(stage, ..)| launched.is_ok() || stage == Stage::Launch);
    if let Some((stage, outcome, cause)) = refusal {
        verdict = Verdict::of_failure(&verdict, FailureKind::Abort, stage, outcome, cause.clone());
    }
    let mut is_mendable = !doubts.is_empty();
    match launched {
        Ok(doubt) => {
            is_mendable |= doubt.is_some();
            doubts.extend(doubt);
        }
        Err(_) if is_certain => {}
        Err(trouble) => verdict = of_launch(bench, verdict, trouble),
    }
    if !verdict.connects() || is_mendable {
        let found = fix::find(
            bench,
            setup,
            given,
            witness.map(|case| case.trial.meeting),
            command,
            !verdict.connects(),
        );
        // Settings that are in doubt are no fix for themselves.
        if let Some((fix, remedy)) = found.filter(|it| !verdict.connects() || it.0 != given.values)
        {
            verdict.fix = Some(fix);
            verdict.remedy = Some(remedy);
        }
    }
    warnings::review(bench, setup, &survey, &verdict, notes)?;
    let (shares_memory, backlog) = (setup.plan.shares_memory(), setup.plan.backlog());
    let habits = limits::Habits { version: setup.version, shares_memory, backlog };
    doubts.extend(limits::exhausted(bench.cluster, &habits, &verdict, notes));
    doubts.splice(..0, notes.doubts.iter().cloned());
    apply_doubts(&mut verdict, doubts, is_certain, notes);
    let is_hopeless = !verdict.connects() && verdict.fix.is_none() && verdict.settled_by.is_none();
    if is_hopeless && !is_certain && !bench.cluster.knows_routes {
        notes.caveat("Routes are missing from the captures, and could change this. Save each host's `ip route` too.");
    }
    Ok(verdict)
}

/// For settings that leave the ranks' traffic to other software: the verdict if the launch fails.
pub(super) fn judge_launch(
    bench: &Bench,
    setup: &Setup,
    given: &Given,
    command: &[String],
    notes: &mut Notes,
) -> Option<Verdict> {
    let first = bench.cluster.name(bench.cluster.hosts[0]).to_owned();
    let sound = Verdict::new(bench.advisor.software(), setup.version.label, [first.clone(), first]);
    notes.doubts.extend(given.findings.iter().filter_map(as_doubt));
    let refusals = given.findings.iter().chain(setup.plan.findings()).filter_map(as_failure);
    let mut verdict = match (refusals.min_by_key(|it| it.0), launch::follow(bench, setup)) {
        (Some((stage @ Stage::Launch, outcome, cause)), _) => {
            Verdict::of_failure(&sound, FailureKind::Abort, stage, outcome, cause.clone())
        }
        (_, Err(trouble)) => of_launch(bench, sound, trouble),
        (_, Ok(doubt)) => {
            notes.doubts.extend(doubt);
            return None;
        }
    };
    (verdict.fix, verdict.remedy) = fix::find(bench, setup, given, None, command, true).unzip();
    Some(verdict)
}

pub(super) fn as_doubt(finding: &Finding) -> Option<Doubt> {
    if let Finding::Doubt(doubt) = finding { Some(doubt.clone()) } else { None }
}

fn as_failure(finding: &Finding) -> Option<(Stage, Outcome, &String)> {
    match finding {
        Finding::Failure { stage, outcome, cause } => Some((*stage, *outcome, cause)),
        _ => None,
    }
}

/// The first doubt that could overturn the verdict takes its place, and the others are caveats.
pub(super) fn apply_doubts(
    verdict: &mut Verdict,
    mut doubts: Vec<Doubt>,
    is_certain: bool,
    notes: &mut Notes,
) {
    let overturns = |doubt: &Doubt| verdict.connects() || (doubt.cuts_both_ways && !is_certain);
    if let Some(at) = doubts.iter().position(overturns) {
        let Doubt { reason, command, .. } = doubts.remove(at);
        let simulated = match verdict.cause.take() {
            Some(cause) => format!("As simulated, the job fails: {cause}"),
            None => "As simulated, the job connects.".to_owned(),
        };
        verdict.kind = Some(FailureKind::Unknown);
        verdict.cause = Some(format!("{reason} {simulated}"));
        verdict.settled_by = Some(command);
        verdict.stage = None;
        verdict.when = None;
        (verdict.recovers, verdict.after_stall) = (false, None);
        verdict.odd_host = None;
    }
    doubts.into_iter().for_each(|doubt| notes.caveat(doubt.reason));
}

/// The case to show: one that fails, or else one that connects by a detour, or else a typical one.
fn witness<'a>(bench: &Bench, setup: &Setup, survey: &'a Survey) -> Option<&'a Case> {
    let failing =
        |opening| survey.cases.iter().find(|case| !connected(&case.results[opening as usize]));
    let has_detour = |case: &&Case| {
        let rails = Picks::new(bench, setup, case.trial.meeting).rails(&case.results[0]);
        rails.iter().any(|rail| rail.carriers != rail.holders)
    };
    let oddest = || survey.cases.iter().find(has_detour).or(survey.cases.first());
    OPENINGS.into_iter().find_map(failing).or_else(oddest)
}

/// The verdict if the ranks get as far as sending.
fn of_ranks(bench: &Bench, setup: &Setup, survey: &Survey, witness: Option<&Case>) -> Verdict {
    let cluster = bench.cluster;
    let hosts = witness.map_or([cluster.hosts[0]; 2], |case| case.trial.meeting.hosts);
    let mut verdict = Verdict::new(
        bench.advisor.software(),
        setup.version.label,
        hosts.map(|it| cluster.name(it).to_owned()),
    );
    let Some(witness) = witness else { return verdict };
    let outcome = |opening| {
        let outcomes = survey.cases.iter().map(|case| case.results[opening as usize].outcome);
        outcomes.into_iter().find(|&it| it != Outcome::Connected).unwrap_or(Outcome::Connected)
    };
    let picks = Picks::new(bench, setup, witness.trial.meeting);
    verdict.outcome = outcome(Opening::Forward);
    verdict.reverse_outcome = outcome(Opening::Reverse);
    verdict.pairs = picks.shown();
    verdict.links = links(bench, survey);
    if let Some((opening, result)) = witness.failure() {
        verdict.kind = Some(kind(result));
        verdict.stage = Some(Stage::Messages);
        verdict.when = Some(onset(bench, setup, witness.trial, opening));
        verdict.cause = Some(picks.blame(opening, result).cause);
        verdict.odd_host = survey.odd_host().map(|host| cluster.name(host).to_owned());
        verdict.guilty = guilty(bench, setup, survey);
        // A dial that stays at home may reach another rank there, which answers in its own name.
        let stays_home = picks.dials.iter().any(|(_, it)| it.problem == Some(Problem::StaysHome));
        if stays_home && hosts.iter().all(|&host| cluster.ranks_on(host) > 1) {
            let crowded = bench.run_crowded(setup, witness.trial);
            if !connected(&crowded) {
                verdict.kind = Some(kind(&crowded));
                verdict.outcome = crowded.outcome;
                verdict.reverse_outcome = crowded.outcome;
            }
        }
    } else if let Some(result) = bench.run_as_written(setup).filter(|result| !connected(result)) {
        verdict.outcome = result.outcome;
        verdict.reverse_outcome = result.outcome;
        verdict.kind = Some(kind(&result));
        verdict.stage = Some(Stage::Messages);
        verdict.when = Some(Onset::Scenario);
        let Blame { guilty, cause } = account(&bench.topology, &result);
        verdict.guilty = names(bench, guilty);
        verdict.cause = Some(cause);
        verdict.links = result.links;
    }
    verdict
}

fn of_launch(bench: &Bench, ranks: Verdict, trouble: launch::Trouble) -> Verdict {
    let later =
        ranks.cause.as_ref().map(|cause| format!(" Once started, the job would fail too: {cause}"));
    let cause = trouble.cause + &later.unwrap_or_default();
    let outcome = if trouble.kind == FailureKind::Hang { Outcome::Hang } else { Outcome::Error };
    let mut verdict = Verdict::of_failure(&ranks, trouble.kind, trouble.stage, outcome, cause);
    let guilty = trouble.guilty.iter().map(|&nic| bench.topology.name(nic));
    verdict.guilty =
        guilty.chain(ranks.guilty.iter().cloned()).collect::<BTreeSet<_>>().into_iter().collect();
    verdict.recovers = trouble.recovers && ranks.connects();
    verdict.after_stall =
        (trouble.recovers && !ranks.connects()).then_some([ranks.outcome, ranks.reverse_outcome]);
    let between = trouble.hosts.map(|host| bench.cluster.name(host).to_owned());
    if ranks.connects() {
        verdict.between = between;
    } else {
        verdict.pairs = ranks.pairs;
        verdict.odd_host = ranks.odd_host.filter(|odd| between.contains(odd));
    }
    verdict
}

/// What keeps a survey from being the whole truth.
fn doubts_of_survey(
    bench: &Bench,
    setup: &Setup,
    survey: &Survey,
    verdict: &Verdict,
    notes: &mut Notes,
) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    let classes = survey.classes.len();
    if classes > MOST_CLASSES {
        notes.doubt(
            format!("The hosts are of over {MOST_CLASSES} kinds, which are too many to try each with every other. Explain a part of them at a time."),
            "wireup real cluster.toml".to_owned(),
        );
    } else if bench.cluster.hosts.len() > FEW_HOSTS {
        notes.assume(format!(
            "Hosts that are alike behave alike. There {} {}, and each was tried with itself and every other.",
            if classes == 1 { "is" } else { "are" },
            count(classes, "kind")
        ));
    }
    doubts.extend(survey.cases.iter().find_map(|case| {
        let picks = Picks::new(bench, setup, case.trial.meeting);
        let (rule, end, dial) = picks.doubt()?;
        Some(blame::doubt(bench, rule, picks.meeting.hosts[end], dial))
    }));
    let mut in_use = verdict.links.iter().flat_map(|link| [link.a_addr, link.b_addr]);
    if let Some((what, command)) = in_use.find_map(|ip| notes.guests.get(&ip)) {
        let reason = format!("{what}. The captures do not show whether the hosts share one.");
        doubts.push(Doubt { reason, command: command.clone(), cuts_both_ways: false });
    }
    doubts
}

fn links(bench: &Bench, survey: &Survey) -> Vec<LinkInfo> {
    let rank_hosts = &bench.topology.rank_hosts;
    let first_rank = |host: HostId| Rank(rank_hosts.partition_point(|&other| other < host) as u32);
    let is_listed = |case: &&Case| {
        let meeting = case.trial.meeting;
        meeting.kernels.multipath_seed == 0 && meeting.is_local() != bench.cluster.job.spans_hosts
    };
    let mut links = Vec::new();
    for case in survey.cases.iter().filter(is_listed) {
        let [a, b] = case.trial.meeting.hosts.map(first_rank);
        for mut link in case.results[0].links.iter().cloned() {
            link.a = a.min(b);
            link.b = if a == b { Rank(a.0 + 1) } else { a.max(b) };
            links.push(link);
        }
    }
    links.sort();
    links
}

pub(super) fn kind(result: &RunResult) -> FailureKind {
    match result.outcome {
        Outcome::Hang => FailureKind::Hang,
        _ if Duration::from_nanos(result.elapsed_ns) > STALL => FailureKind::Stall,
        _ => FailureKind::Abort,
    }
}

fn onset(bench: &Bench, setup: &Setup, trial: Trial, opening: Opening) -> Onset {
    let passes = |messages| connected(&bench.run_with(setup, trial, opening, messages, 0));
    if !passes(&SMALL_MESSAGES[..1]) {
        Onset::FirstMessage
    } else if passes(&SMALL_MESSAGES) {
        Onset::LargeMessages
    } else {
        Onset::LaterMessages
    }
}

fn guilty(bench: &Bench, setup: &Setup, survey: &Survey) -> Vec<String> {
    let mut guilty = BTreeSet::new();
    for case in &survey.cases {
        let Some((opening, result)) = case.failure() else { continue };
        for &meeting in case.meetings.iter().take(MOST_BLAMED) {
            guilty.extend(Picks::new(bench, setup, meeting).blame(opening, result).guilty);
        }
    }
    names(bench, guilty)
}

/// In order, and each once.
fn names(bench: &Bench, nics: impl IntoIterator<Item = Nic>) -> Vec<String> {
    let names: BTreeSet<String> = nics.into_iter().map(|nic| bench.topology.name(nic)).collect();
    names.into_iter().collect()
}
