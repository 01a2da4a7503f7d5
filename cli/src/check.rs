//! `wireup check`.

use std::path::{Path, PathBuf};

use clap::Args;
use wireup_protocol::text::{count, list, some_of};
use wireup_sim::Scenario;
use wireup_sim::check::{Bounds, CheckResult, Counterexample, Limit, Progress};

use crate::exit::Failure;
use crate::output::{described, eprint, print, print_json, write_scenario};
use crate::overwrite::{Kind, Overwrite};
use crate::progress::ProgressLine;

/// A longer counterexample is shown by its two ends.
const STEPS_SHOWN: usize = 60;

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// The scenario
    file: PathBuf,
    /// Save the counterexample as a scenario, for `run` and `report`
    #[arg(long, value_name = "OUT.toml")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    /// Add up to this many faults, at every point
    #[arg(long, value_name = "N", default_value_t = 0)]
    faults: u32,
    /// Their kinds; there are also stranger, pause, link-down and firewall
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', default_values_t = Bounds::default().fault_kinds, requires = "faults")]
    fault_kinds: Vec<String>,
    /// Let up to this many reads return part of a segment, or several
    #[arg(long, value_name = "N", default_value_t = 0)]
    splits: u32,
    /// Let up to this many more reads return several segments [default: 0, and for a program 1]
    #[arg(long, value_name = "N")]
    joins: Option<u32>,
    /// Let up to this many timers fire early
    #[arg(long, value_name = "N", default_value_t = 0)]
    timeouts: u32,
    /// Go no further than this many steps from the start
    #[arg(long, value_name = "N", default_value_t = Bounds::default().depth)]
    depth: u32,
    /// Stop before using more memory than this
    #[arg(long, value_name = "MIB", default_value_t = Bounds::default().memory_mib)]
    memory: u32,
    /// Try even the orders that cannot end otherwise than one that is tried
    #[arg(long)]
    no_reduction: bool,
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

pub(crate) fn check(args: &CheckArgs) -> Result<bool, Failure> {
    let scenario = &crate::args::load(&args.file, args.profile.as_deref())?;
    args.overwrite.check(scenario.files(), Kind::Scenario, args.out.as_ref())?;
    let mut bounds = Bounds::default();
    bounds.faults = args.faults;
    bounds.fault_kinds.clone_from(&args.fault_kinds);
    bounds.splits = args.splits;
    bounds.joins = args.joins.unwrap_or(0);
    bounds.timeouts = args.timeouts;
    bounds.depth = args.depth;
    bounds.memory_mib = args.memory;
    bounds.reduce = !args.no_reduction;

    let mut line = ProgressLine::new();
    let watch = move |Progress { states, waiting, depth, .. }| {
        line.show(format!("{states} states, {waiting} to expand, {depth} steps deep"))
    };
    let result = scenario.check_with_progress(&bounds, watch)?;

    // What has been found is printed even if it cannot be stored.
    let stored = args
        .out
        .as_deref()
        .zip(result.counterexample.as_ref())
        .map(|(path, found)| write_scenario(path, &found.scenario).map(|()| path));
    let written = stored.as_ref().and_then(|stored| stored.as_ref().ok().copied());
    if args.json { print_json(&result) } else { print(&summary(scenario, &result, written)) }?;
    if args.out.is_some() && stored.is_none() && !result.unmet.is_empty() {
        eprint("no single run shows this failure, so no file was written\n");
    }
    stored.transpose()?;
    match result.cut_short.filter(|_| result.unmet.is_empty()) {
        Some(Limit::Interrupted) => Err(Failure::interrupted("the search is not complete")),
        Some(Limit::Depth) => Err(Failure::environment(
            "the search is not complete: raise --depth. A counter that grows for ever makes every state new, and so does a program that names no `state`",
        )),
        Some(Limit::Memory) => Err(Failure::environment(
            "the search is not complete: raise --memory or the system's limit, or try fewer ranks, messages or faults",
        )),
        Some(Limit::Unexplored) => Err(Failure::environment(
            "the search is not complete: the file states more than it explores. Leave that out, or use `wireup sweep`",
        )),
        Some(_) => Err(Failure::unfinished(
            "a node did not return in time: it never does, or the machine is too slow",
        )),
        None => Ok(result.passed),
    }
}

fn summary(scenario: &Scenario, result: &CheckResult, written: Option<&Path>) -> String {
    let (profile, bounds) = (scenario.profile(), &result.bounds);
    let size = count(scenario.size(), "rank");
    let mut lines = vec![format!("{}, profile {}, {size}", profile.protocol, profile.name)];
    let kinds =
        if bounds.faults > 0 { format!(" ({})", list(&bounds.fault_kinds)) } else { String::new() };
    let joins = if bounds.joins > 0 {
        format!(", {}", count(bounds.joins, "joined read"))
    } else {
        String::new()
    };
    lines.push(format!(
        "bounds: {}{kinds}, {}{joins}, {}, {}, {} MiB",
        count(bounds.faults, "added fault"),
        count(bounds.splits, "split read"),
        count(bounds.timeouts, "early time-out"),
        count(bounds.depth, "step"),
        bounds.memory_mib
    ));
    let extent = match result.cut_short {
        _ if result.complete => "complete",
        _ if !result.unmet.is_empty() => "stopped at the first failure",
        Some(Limit::Memory) => "NOT complete, for lack of memory",
        Some(Limit::Depth) => "NOT complete, at the bound on steps",
        _ => "NOT complete",
    };
    lines.push(String::new());
    lines.push(format!(
        "{extent}: {}, {}, {} deep{}",
        count(result.states, "state"),
        count(result.transitions, "transition"),
        count(result.depth, "step"),
        if result.by_pairs { ", one pair of ranks at a time" } else { "" }
    ));
    lines.extend(
        (!result.outcomes.is_empty()).then(|| format!("outcomes: {}", list(&result.outcomes))),
    );
    lines.extend(
        (!result.violations.is_empty())
            .then(|| format!("violations: {}", list(&result.violations))),
    );
    lines.extend(result.unexplored.iter().map(|what| format!("not explored: {what}")));
    if let Some(Counterexample { cause, shortest, steps, notes, repeat, .. }) =
        &result.counterexample
    {
        let way = if *shortest { "A shortest way" } else { "A way" };
        lines.extend([String::new(), format!("{way} to {cause}")]);
        let noted = |(step, notes): (&String, &Vec<String>)| {
            if notes.is_empty() { step.clone() } else { format!("{step}  ({})", some_of(notes)) }
        };
        numbered(&mut lines, &steps.iter().zip(notes).map(noted).collect::<Vec<_>>(), 1);
        lines.extend((!repeat.is_empty()).then(|| "and then, over and over".to_owned()));
        numbered(&mut lines, repeat, steps.len() + 1);
        lines.push(written.map_or(
            "--out FILE saves it for `wireup run` and `wireup report`".to_owned(),
            |path| format!("written to {}", path.display()),
        ));
    }
    if result.passed {
        let terms = if result.trusts_state {
            ", if `state` holds all of the program's state"
        } else if result.trusts_peers_apart {
            ", if the node keeps its peers apart, as it says"
        } else {
            ""
        };
        lines.extend([String::new(), format!("PASSED{terms}")]);
    } else if !result.unmet.is_empty() {
        // Later lines are evidence.
        let ending = format!("\nFAILED: {}", result.unmet.join("; "));
        lines.extend(ending.lines().map(str::to_owned));
    } else {
        lines.extend([String::new(), "INCOMPLETE: no failure so far".to_owned()]);
    }
    described(scenario.description(), &lines)
}

fn numbered(lines: &mut Vec<String>, steps: &[String], first: usize) {
    let hidden = STEPS_SHOWN / 2..steps.len().saturating_sub(STEPS_SHOWN / 2);
    for (at, step) in steps.iter().enumerate() {
        if !hidden.contains(&at) {
            lines.push(format!("{:>5}  {step}", first + at));
        } else if at == hidden.start {
            lines.push(format!("       and {} more", hidden.len()));
        }
    }
}
