//! A sweep's result, for a person.

use wireup_protocol::job::{Outcome, amount};
use wireup_protocol::text::{count, list};
use wireup_sim::sweep::{ScenarioResult, Shard, SweepResult, Unfinished};

use crate::output::one_line;
use crate::summary::in_order;
use crate::table::table;

pub(super) fn summary(result: &SweepResult) -> String {
    let mut lines: Vec<String> = Vec::new();
    result.scenarios.iter().for_each(|scenario| describe(scenario, &mut lines));
    lines.push(String::new());
    if let [scenario] = &result.scenarios[..] {
        lines.extend(costs(scenario));
    }
    let with_seed = |(name, runs): (&String, &u64)| match result.mark_seeds.get(name) {
        Some(seed) if result.scenarios.len() == 1 => format!("{name} ({runs}, from seed {seed})"),
        _ => format!("{name} ({runs})"),
    };
    let with_runs = |(name, runs): (&String, &u64)| format!("{name} ({runs})");
    for (title, items) in [
        ("Violations (runs)", list(result.violations.iter().map(with_runs))),
        ("Marks hit (runs)", list(result.marks.iter().map(with_seed))),
        ("Marks never hit", list(&result.marks_never_hit)),
    ] {
        lines.extend((!items.is_empty()).then(|| format!("{title}: {items}")));
    }
    let shard = if result.shard == Shard::WHOLE {
        String::new()
    } else {
        format!(", shard {}", result.shard)
    };
    lines.push(format!(
        "{} of seeds {:?}{shard}, digest {}",
        count(result.runs, "run"),
        result.seeds,
        result.digest
    ));
    lines.push(ending(result));
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn costs(scenario: &ScenarioResult) -> Vec<String> {
    let mut rows = vec![["Cost", "median", "p99", "worst", "seed"].map(String::from).to_vec()];
    for (name, spread) in in_order(&scenario.costs).filter(|(_, spread)| spread.worst > 0) {
        let amounts = [spread.median, spread.p99, spread.worst].map(|value| amount(name, value));
        rows.push(
            [name.clone()].into_iter().chain(amounts).chain([spread.seed.to_string()]).collect(),
        );
    }
    if rows.len() > 1 {
        table(&rows).into_iter().chain([String::new()]).collect()
    } else {
        Vec::new()
    }
}

fn ending(result: &SweepResult) -> String {
    let causes: usize = result.scenarios.iter().map(|scenario| scenario.causes.len()).sum();
    if result.passed && result.shard == Shard::WHOLE {
        "PASSED".to_owned()
    } else if result.passed {
        format!("PASSED: shard {} only; `wireup merge` judges the whole sweep", result.shard)
    } else if result.failed > 0 {
        format!("FAILED: {}, of {}", count(result.failed, "run"), count(causes, "cause"))
    } else if result.scenarios.iter().any(ScenarioResult::has_failed) {
        "FAILED: something that a scenario states never happened".to_owned()
    } else if result.runs == 0 {
        "INCOMPLETE: no run was made".to_owned()
    } else {
        "INCOMPLETE: no failure so far".to_owned()
    }
}

fn describe(scenario: &ScenarioResult, lines: &mut Vec<String>) {
    let outcomes =
        list(scenario.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}")));
    let outcomes = if outcomes.is_empty() { "no runs" } else { &outcomes };
    let verdict = if scenario.has_failed() {
        "FAILED"
    } else if scenario.passed && scenario.complete {
        "ok    "
    } else {
        "undone"
    };
    lines.push(format!("{verdict} {} ({}): {outcomes}", scenario.file, scenario.profile));
    if let Some(runs) = scenario.runs_with_fault {
        lines.push(format!("  a fault struck in {runs} of {}", count(scenario.runs, "run")));
    }
    if scenario.passed && scenario.outcomes.len() > 1 {
        let rare = scenario.replays.iter().filter(|(outcome, _)| **outcome != Outcome::Connected);
        lines.extend(rare.map(|(outcome, replay)| format!("  first {outcome}: {replay}")));
    }
    lines.extend(trouble(scenario));
}

/// Why a scenario has not passed, in indented lines.
pub(super) fn trouble(scenario: &ScenarioResult) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(outcome) = scenario.never_reached {
        lines.push(format!("  no seed ended in {outcome}, though some should"));
    }
    lines.extend(scenario.untested.iter().map(|sentence| format!("  {sentence}")));
    if let Some(Unfinished { seed, why, replay, .. }) = &scenario.unfinished {
        let headline = why.lines().next().unwrap_or_default();
        lines.push(format!("  could not finish seed {seed}: {headline}"));
        lines.push(format!("    replay: {replay}"));
    }
    for cause in &scenario.causes {
        lines.push(String::new());
        lines.push(format!("  {}: {}", count(cause.runs, "run"), cause.cause));
        lines.push(format!("    replay: {}", cause.replay));
        lines.extend(cause.shrunk.as_ref().map(|file| format!("    shrunk: {file}")));
    }
    lines
}
