//! A sweep's result, for a person.

use wireup_protocol::job::Outcome;
use wireup_protocol::text::{count, list};
use wireup_sim::sweep::{ScenarioResult, Shard, SweepResult};

use crate::output::one_line;

pub(super) fn summary(result: &SweepResult) -> String {
    let mut lines: Vec<String> = Vec::new();
    result.scenarios.iter().for_each(|scenario| describe(scenario, &mut lines));
    lines.push(String::new());
    let with_runs = |(name, runs): (&String, &u64)| format!("{name} ({runs})");
    for (title, items) in [
        ("Violations (runs)", list(result.violations.iter().map(with_runs))),
        ("Marks hit (runs)", list(result.marks.iter().map(with_runs))),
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
    let causes: usize = result.scenarios.iter().map(|scenario| scenario.causes.len()).sum();
    lines.push(match (result.passed, result.failed) {
        (true, _) => "PASSED".to_owned(),
        (false, 0) if !result.complete => "INCOMPLETE: no failure so far".to_owned(),
        (false, 0) => "FAILED: an expected outcome was never reached".to_owned(),
        (false, failed) => {
            format!("FAILED: {}, of {}", count(failed, "run"), count(causes, "cause"))
        }
    });
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn describe(scenario: &ScenarioResult, lines: &mut Vec<String>) {
    let outcomes =
        list(scenario.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}")));
    let outcomes = if outcomes.is_empty() { "no runs" } else { &outcomes };
    let verdict = if scenario.passed { "ok    " } else { "FAILED" };
    lines.push(format!("{verdict} {} ({}): {outcomes}", scenario.file, scenario.profile));
    if scenario.passed && scenario.outcomes.len() > 1 {
        let rare = scenario.replays.iter().filter(|(outcome, _)| **outcome != Outcome::Connected);
        lines.extend(rare.map(|(outcome, replay)| format!("  first {outcome}: {replay}")));
    }
    lines.extend(
        scenario
            .never_reached
            .map(|outcome| format!("  no seed ended in {outcome}, though some should")),
    );
    for cause in &scenario.causes {
        lines.push(String::new());
        lines.push(format!("  {}: {}", count(cause.runs, "run"), cause.cause));
        lines.push(format!("    replay: {}", cause.replay));
        lines.extend(cause.shrunk.as_ref().map(|file| format!("    shrunk: {file}")));
    }
}
