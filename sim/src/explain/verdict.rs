//! From the trials under one version to its verdict.

use std::collections::BTreeSet;
use std::time::Duration;

use wireup_protocol::job::{LinkInfo, Outcome, RunResult};

use super::blame::account;
use super::picks::{Picks, rails};
use super::settings::Given;
use super::trial::{Bench, OPENINGS, Opening, Setup, Trial, connected};
use super::version::Version;
use super::{FailureKind, Onset, Verdict, fix};
use crate::fabric::HostId;
use crate::scenario::error::Result;

/// An error that takes longer than this has waited for a SYN to time out.
const STALL: Duration = Duration::from_secs(60);
/// Enough small messages to rotate over every rail.
const SMALL_MESSAGES: [usize; 64] = [8; 64];

/// The results of every trial, with each host sending first.
pub(super) struct Survey {
    pub(super) setup: Setup,
    pub(super) results: Vec<[RunResult; 2]>,
}

impl Survey {
    fn first_failure(&self, opening: Opening) -> Option<usize> {
        self.results.iter().position(|results| !connected(&results[opening as usize]))
    }

    fn outcome(&self, opening: Opening) -> Outcome {
        self.first_failure(opening)
            .map_or(Outcome::Connected, |at| self.results[at][opening as usize].outcome)
    }
}

pub(super) fn judge(bench: &Bench, version: Version, given: &Given) -> Result<(Verdict, Survey)> {
    let setup = bench.setup(version, &given.values)?;
    let run = |trial| OPENINGS.map(|opening| bench.run(trial, &setup, opening, 0));
    let survey = Survey { results: bench.trials.iter().map(run).collect(), setup };
    let failure =
        OPENINGS.into_iter().find_map(|opening| Some((survey.first_failure(opening)?, opening)));
    // Where all connect, a pair that does so by a detour is the one to look at.
    let has_detour = |(trial, [result, _]): (&Trial, &[RunResult; 2])| {
        rails(trial, result).iter().any(|rail| rail.carriers != rail.holders)
    };
    let oddest = || bench.trials.iter().zip(&survey.results).position(has_detour);
    let witness = failure.map(|(at, _)| at).or_else(oddest).unwrap_or(0);
    let (trial, setup) = (&bench.trials[witness], &survey.setup);
    let picks = Picks::new(bench.cluster, trial, setup);
    let mut verdict = Verdict {
        version: version.label.to_owned(),
        outcome: survey.outcome(Opening::Forward),
        reverse_outcome: survey.outcome(Opening::Reverse),
        kind: None,
        when: None,
        cause: None,
        guilty: Vec::new(),
        odd_host: None,
        between: trial.names(),
        pairs: picks.followed().into_iter().map(|followed| followed.pick).collect(),
        links: links(bench, &survey),
        fix: None,
        remedy: None,
    };
    if let Some((_, opening)) = failure {
        let result = &survey.results[witness][opening as usize];
        verdict.kind = Some(kind(result));
        verdict.when = Some(onset(trial, setup, opening));
        verdict.cause = Some(picks.blame(setup, opening, result).cause);
        verdict.odd_host = odd_host(bench, &survey);
        verdict.guilty = guilty(bench, &survey);
    } else if let Some(result) = bench.run_as_written(setup).filter(|result| !connected(result)) {
        (verdict.outcome, verdict.reverse_outcome) = (result.outcome, result.outcome);
        (verdict.kind, verdict.when) = (Some(kind(&result)), Some(Onset::Scenario));
        verdict.cause = Some(account(&result));
        verdict.links = result.links;
    }
    if !verdict.connects() {
        (verdict.fix, verdict.remedy) = fix::find(bench, version, given, witness).unzip();
    }
    Ok((verdict, survey))
}

fn links(bench: &Bench, survey: &Survey) -> Vec<LinkInfo> {
    let mut links = Vec::new();
    for (trial, [forward, ..]) in bench.trials.iter().zip(&survey.results) {
        for mut link in forward.links.iter().cloned() {
            [link.a, link.b] = trial.ranks;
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

fn onset(trial: &Trial, setup: &Setup, opening: Opening) -> Onset {
    if !trial.passes(setup, opening, &SMALL_MESSAGES[..1]) {
        Onset::FirstMessage
    } else if trial.passes(setup, opening, &SMALL_MESSAGES) {
        Onset::LargeMessages
    } else {
        Onset::LaterMessages
    }
}

/// The trials that fail with one host or the other sending first.
fn failures<'a>(
    bench: &'a Bench,
    survey: &'a Survey,
) -> impl Iterator<Item = (&'a Trial, Opening, &'a RunResult)> {
    bench.trials.iter().zip(&survey.results).filter_map(|(trial, results)| {
        let (opening, result) =
            OPENINGS.into_iter().zip(results).find(|(_, result)| !connected(result))?;
        Some((trial, opening, result))
    })
}

fn guilty(bench: &Bench, survey: &Survey) -> Vec<String> {
    let mut guilty = BTreeSet::new();
    for (trial, opening, result) in failures(bench, survey) {
        let blame =
            Picks::new(bench.cluster, trial, &survey.setup).blame(&survey.setup, opening, result);
        guilty.extend(blame.guilty.into_iter().map(|nic| trial.topology().name(nic)));
    }
    guilty.into_iter().collect()
}

/// A host that stands for no other and is in every trial that fails.
fn odd_host(bench: &Bench, survey: &Survey) -> Option<String> {
    let failed: Vec<_> = failures(bench, survey).map(|(trial, ..)| trial.origin).collect();
    let trials = |host| bench.trials.iter().filter(|trial| trial.origin.contains(&host)).count();
    let is_odd = |&host: &HostId| {
        bench.loners.contains(&host)
            && trials(host) < bench.trials.len()
            && failed.iter().all(|pair| pair.contains(&host))
    };
    // If a single pair fails, leaving out either host would do.
    match *failed.first()?.iter().copied().filter(is_odd).collect::<Vec<_>>() {
        [odd] => Some(bench.cluster.name(odd).to_owned()),
        _ => None,
    }
}
