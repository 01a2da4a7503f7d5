//! `wireup check`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use wireup_protocol::text::{count, list};
use wireup_sim::Scenario;
use wireup_sim::check::{Bounds, CheckResult, Counterexample, Limit, Progress};

use crate::exit::Failure;
use crate::hunt::write_scenario;
use crate::output::{described, eprint, must_spare, print, print_json};
use crate::signals::on_interrupt;

/// Where stderr is no terminal, progress is a line this often.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// A longer counterexample is shown by its two ends.
const STEPS_SHOWN: usize = 60;

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// The scenario
    file: PathBuf,
    /// Save the counterexample as a scenario, for `run` and `report`
    #[arg(long, value_name = "OUT.toml")]
    out: Option<PathBuf>,
    /// Add up to this many faults, at every point
    #[arg(long, value_name = "N", default_value_t = 0)]
    faults: u32,
    /// Their kinds; there are also stranger, pause, link-down and firewall
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', default_values_t = Bounds::default().fault_kinds, requires = "faults")]
    fault_kinds: Vec<String>,
    /// Let up to this many reads return part of a segment, or several
    #[arg(long, value_name = "N", default_value_t = 0)]
    splits: u32,
    /// Let up to this many timers fire early
    #[arg(long, value_name = "N", default_value_t = 0)]
    timeouts: u32,
    /// Go no further than this many steps from the start
    #[arg(long, value_name = "N", default_value_t = Bounds::default().depth)]
    depth: u32,
    /// Stop before using more memory than this
    #[arg(long, value_name = "MIB", default_value_t = Bounds::default().memory_mib)]
    memory: u32,
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

pub(crate) fn check(args: &CheckArgs) -> Result<bool, Failure> {
    let scenario = &crate::args::load(&args.file, args.profile.as_deref())?;
    must_spare(scenario.files(), "--out", args.out.as_ref())?;
    let mut bounds = Bounds::default();
    (bounds.faults, bounds.splits, bounds.timeouts) = (args.faults, args.splits, args.timeouts);
    (bounds.depth, bounds.memory_mib) = (args.depth, args.memory);
    bounds.fault_kinds.clone_from(&args.fault_kinds);

    let (interrupted, spinner, mut logged_at) =
        (on_interrupt(), ProgressBar::new_spinner(), Instant::now());
    let result =
        scenario.check_with_progress(&bounds, |Progress { states, waiting, depth, .. }| {
            let line = format!("{states} states, {waiting} to expand, {depth} steps deep");
            if !spinner.is_hidden() {
                spinner.set_message(line);
            } else if logged_at.elapsed() >= LOG_EVERY {
                eprint(&(line + "\n"));
                logged_at = Instant::now();
            }
            if interrupted.load(Ordering::Relaxed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    spinner.finish_and_clear();
    let result = result?;

    // What has been found is printed even if it cannot be stored.
    let stored = args
        .out
        .as_deref()
        .zip(result.counterexample.as_ref())
        .map(|(path, found)| write_scenario(path, &found.scenario).map(|()| path));
    let written = stored.as_ref().and_then(|stored| stored.as_ref().ok().copied());
    if args.json { print_json(&result) } else { print(&summary(scenario, &result, written)) }?;
    stored.transpose()?;
    match result.cut_short.filter(|_| result.unmet.is_empty()) {
        Some(Limit::Interrupted) => Err(Failure::interrupted("the search is not complete")),
        Some(Limit::Depth) => Err(Failure::environment(
            "the search is not complete: raise --depth. A counter that grows for ever makes every state new",
        )),
        Some(Limit::NoThread) => Err(Failure::environment(
            "the system refused a thread for the search; see `ulimit -u` and `ulimit -v`",
        )),
        Some(_) => Err(Failure::environment(
            "the search is not complete: raise --memory, or try fewer ranks, messages or faults",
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
    lines.push(format!(
        "bounds: {}{kinds}, {}, {}, {}, {} MiB",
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
        "{extent}: {}, {}, {} deep",
        count(result.states, "state"),
        count(result.transitions, "transition"),
        count(result.depth, "step")
    ));
    lines.extend(
        (!result.outcomes.is_empty()).then(|| format!("outcomes: {}", list(&result.outcomes))),
    );
    lines.extend(
        (!result.violations.is_empty())
            .then(|| format!("violations: {}", list(&result.violations))),
    );
    if let Some(Counterexample { cause, steps, repeat, .. }) = &result.counterexample {
        lines.extend([String::new(), format!("A shortest way to {cause}")]);
        numbered(&mut lines, steps, 1);
        lines.extend((!repeat.is_empty()).then(|| "and then, over and over".to_owned()));
        numbered(&mut lines, repeat, steps.len() + 1);
        lines.push(written.map_or(
            "--out FILE saves it for `wireup run` and `wireup report`".to_owned(),
            |path| format!("written to {}", path.display()),
        ));
    }
    if result.passed {
        lines.extend([String::new(), "PASSED".to_owned()]);
    } else if !result.unmet.is_empty() {
        lines.extend([String::new(), format!("FAILED: {}", result.unmet.join("; "))]);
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
