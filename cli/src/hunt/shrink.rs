//! `wireup shrink`, and the shrinking that `sweep` and `merge` do.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use wireup_protocol::text::count;
use wireup_sim::{NotShrunk, Scenario, ShrinkLimit, ShrinkProgress, Shrunk};

use crate::args::{Common, Program};
use crate::exit::Failure;
use crate::output::{eprint, print, print_json, write_scenario};
use crate::overwrite::{Kind, Overwrite};
use crate::progress::ProgressLine;

#[derive(Args)]
pub(crate) struct ShrinkArgs {
    /// The scenario
    file: PathBuf,
    /// The seed that fails [default: the file's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to write the small scenario
    #[arg(long, value_name = "OUT.toml")]
    out: PathBuf,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    pub(crate) program: Program,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Budget {
    /// Stop shrinking a failure after this many calls into nodes
    #[arg(long = "budget", value_name = "CALLS", default_value_t = Scenario::SHRINK_BUDGET)]
    calls: u64,
}

pub(crate) fn shrink(args: &ShrinkArgs) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    args.overwrite.check(scenario.files(), Kind::Scenario, Some(&args.out))?;
    let seed = args.seed.unwrap_or(scenario.seed());
    let shrunk = match with_progress(&scenario, seed, args.budget) {
        Ok(shrunk) => shrunk,
        Err(NotShrunk::Interrupted) => return Err(Failure::interrupted("nothing was written")),
        Err(NotShrunk::Unfinished(why)) => return Err(Failure::unfinished(&why)),
        Err(NotShrunk::Passes) => {
            eprint(&format!(
                "seed {seed} does not fail, so there is nothing to shrink; `wireup sweep` finds seeds that do\n"
            ));
            if args.common.json {
                print_json(&json!({ "format": 1, "written": null }))?;
            }
            return Ok(false);
        }
    };
    write_scenario(&args.out, &shrunk.scenario)?;
    let Shrunk { scenario, cause, faults, runs, cut_short, .. } = shrunk;
    let out = args.out.display().to_string();
    if args.common.json {
        print_json(&json!({
            "format": 1, "written": out, "cause": cause, "ranks": scenario.size(), "faults": faults,
            "runs": runs, "cut_short": cut_short,
        }))?;
    } else {
        print(&format!(
            "{cause}\nshrunk to {} and {} in {}, and written to {out}\n",
            count(scenario.size(), "rank"),
            count(faults, "fault"),
            count(runs, "run")
        ))?;
    }
    let so_far = format!("{out} is the smallest so far");
    match cut_short {
        Some(ShrinkLimit::Interrupted) => Err(Failure::interrupted(so_far)),
        Some(ShrinkLimit::Unfinished) => Err(Failure::unfinished(&so_far)),
        _ => Ok(true),
    }
}

/// Shrinks a seed until it is done, its budget is spent or the command is interrupted.
pub(super) fn with_progress(
    scenario: &Scenario,
    seed: u64,
    budget: Budget,
) -> Result<Shrunk, NotShrunk> {
    let mut line = ProgressLine::new();
    let watch = move |ShrinkProgress { runs, work, ranks, faults, .. }| {
        line.show(format!(
            "shrinking seed {seed}: {} and {} after {}, {}% of the budget",
            count(ranks, "rank"),
            count(faults, "fault"),
            count(runs, "run"),
            work * 100 / budget.calls.max(1)
        ))
    };
    let shrunk = scenario.shrink_with_progress(seed, budget.calls, watch)?;
    let why = match shrunk.cut_short {
        Some(ShrinkLimit::Budget) => "its budget is spent; --budget gives it more",
        Some(ShrinkLimit::Unfinished) => "a node did not answer in time",
        _ => return Ok(shrunk),
    };
    eprint(&format!("stopped shrinking seed {seed}: {why}\n"));
    Ok(shrunk)
}
