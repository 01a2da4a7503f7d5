//! A comparison, for a person.

use wireup_protocol::job::amount;
use wireup_protocol::text::{count, list};
use wireup_sim::sweep::{Comparison, OutcomeChange, Spread};

use crate::output::one_line;
use crate::summary::in_order;
use crate::table::table;

const LONGEST_BAR: u128 = 40;

pub(super) fn summary(comparison: &Comparison, plots: bool) -> String {
    let Comparison { seeds, sides, changes, .. } = comparison;
    let mut lines = Vec::new();
    for side in sides {
        let outcomes = side.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}"));
        let failed = (side.failed > 0).then(|| format!("; {} fail the scenario", side.failed));
        lines.push(format!("{}: {}{}", side.name, list(outcomes), failed.unwrap_or_default()));
        if let Some(cause) = &side.cause {
            lines.push(format!(
                "  {}, from seed {}: {}",
                count(cause.runs, "run"),
                cause.seed,
                cause.cause
            ));
        }
        lines.extend(side.untested.iter().map(|sentence| format!("  {sentence}")));
    }
    lines.push(String::new());
    lines.extend(changed(comparison));
    let costs = in_order(&comparison.costs);
    let costs: Vec<_> =
        costs.filter(|(_, all)| all.iter().flatten().any(|it| it.worst > 0)).collect();
    let names = sides.iter().map(|side| side.name.clone());
    let mut rows = vec![["Cost: median (worst)".to_owned()].into_iter().chain(names).collect()];
    for (cost, spreads) in &costs {
        let cell = |it: &Option<Spread>| {
            it.map_or("-".to_owned(), |it| {
                format!("{} ({})", amount(cost, it.median), amount(cost, it.worst))
            })
        };
        rows.push([cost.to_string()].into_iter().chain(spreads.iter().map(cell)).collect());
    }
    lines.push(String::new());
    lines.extend(table(&rows));
    for (cost, spreads) in costs.iter().filter(|_| plots) {
        lines.extend(plot(comparison, cost, spreads));
    }
    let worse: u64 = changes.iter().filter(|it| it.worse).map(|it| it.runs).sum();
    lines.push(String::new());
    lines.push(match (comparison.passed, worse) {
        (true, _) => {
            format!("PASSED: none of seeds {seeds:?} ended worse than with {}", sides[0].name)
        }
        (false, 0) => "FAILED: something that a scenario states never happened".to_owned(),
        (false, _) => {
            format!("FAILED: {} ended worse than with {}", count(worse, "run"), sides[0].name)
        }
    });
    let failed: u64 = sides[1..].iter().map(|side| side.failed).sum();
    if comparison.passed && failed > 0 {
        lines.push(format!("{} still did not meet the scenario's [expect]", count(failed, "run")));
    }
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn changed(Comparison { sides, changes, .. }: &Comparison) -> Vec<String> {
    let Some(first) = changes.first() else { return vec!["No seed's outcome changed.".to_owned()] };
    let has_files = changes.iter().any(|change| change.file != first.file);
    let row = |OutcomeChange { side, file, from, to, remark, worse, runs, example, .. }: &_| {
        let place = [(sides.len() > 2, side), (has_files, file)].into_iter().filter(|it| it.0);
        let place: String = place.map(|(_, name)| format!("{name}: ")).collect();
        let remark = remark.map(|it| format!(", {it}")).unwrap_or_default();
        let flag = if *worse { "WORSE" } else { "" };
        vec![
            format!("{place}{from} -> {to}{remark}"),
            runs.to_string(),
            example.to_string(),
            flag.to_owned(),
        ]
    };
    let heading = ["Change", "runs", "seed"].map(String::from).to_vec();
    let mut lines =
        table(&[heading].into_iter().chain(changes.iter().map(row)).collect::<Vec<_>>());
    lines.extend(first.worse.then(|| format!("replay: {}", first.replay)));
    lines
}

/// A bar for each side's median, unless they are all the same.
fn plot(comparison: &Comparison, cost: &str, spreads: &[Option<Spread>]) -> Vec<String> {
    let medians = || spreads.iter().flatten().map(|spread| spread.median);
    let Some(most) = medians().max().filter(|&most| Some(most) != medians().min()) else {
        return Vec::new();
    };
    let sides = || {
        comparison
            .sides
            .iter()
            .zip(spreads)
            .filter_map(|(side, it)| Some((side, it.as_ref()?.median)))
    };
    let rows: Vec<_> =
        sides().map(|(side, median)| vec![side.name.clone(), amount(cost, median)]).collect();
    let bar = |(label, (_, median)): (String, (_, u64))| {
        let len = (u128::from(median) * LONGEST_BAR).div_ceil(most.into());
        format!("  {label} {}", "#".repeat(len as usize)).trim_end().to_owned()
    };
    let bars = table(&rows).into_iter().zip(sides()).map(bar);
    [String::new(), cost.to_owned()].into_iter().chain(bars).collect()
}
