//! `wireup run`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use wireup_sim::{RunProgress, Scenario, Stop};

use crate::args::{Common, Program};
use crate::exit::{Failure, verdict};
use crate::output::{print, print_json, write_file};
use crate::overwrite::{Kind, Overwrite};
use crate::progress::ProgressLine;
use crate::report::{Pair, diagram};
use crate::standing::{self, parse_stop};
use crate::summary::summary;

#[derive(Args)]
pub(crate) struct RunArgs {
    /// The scenario
    file: PathBuf,
    /// Use this seed instead of the file's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write every input, output and fault to this file, as JSON lines
    #[arg(long, value_name = "OUT.jsonl")]
    trace: Option<PathBuf>,
    /// Also print a sequence diagram of what passed between these two ranks
    #[arg(long, value_name = "A,B", conflicts_with = "json")]
    diagram: Option<Pair>,
    /// Stop at this time or after this many steps, and print the ranks' states
    #[arg(long, value_name = "TIME|STEP", value_parser = parse_stop, conflicts_with_all = ["trace", "diagram"])]
    stop_at: Option<Stop>,
    /// Print only this rank's state; may be repeated
    #[arg(long, value_name = "N", requires = "stop_at")]
    rank: Vec<u32>,
    /// Let programs really write in this folder; may be repeated
    #[arg(long, value_name = "DIR")]
    keep: Vec<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    pub(crate) program: Program,
}

pub(crate) fn run(args: &RunArgs) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    let scenario = args.keep.iter().try_fold(scenario, Scenario::keeping)?;
    if scenario.has_programs() && args.diagram.is_some() {
        return Err(Failure::bad_input(
            "--diagram is for a protocol; `wireup report` draws programs",
        ));
    }
    let seed = args.seed.unwrap_or(scenario.seed());
    if let Some(stop) = args.stop_at {
        return standing::show(&scenario, (seed, stop), &args.rank, args.common.json);
    }
    args.diagram.map_or(Ok(()), |pair| pair.check(scenario.size()))?;
    args.overwrite.check(scenario.files(), Kind::Trace, args.trace.as_ref())?;
    let result = match &args.trace {
        Some(path) => write_file(path, |trace| scenario.run_traced(seed, trace))?,
        None => scenario.run_with_progress(seed, progress()),
    };
    if args.common.json {
        print_json(&result)?;
    } else {
        if let Some(pair) = args.diagram {
            print(&(diagram(&scenario, seed, pair)? + "\n"))?;
        }
        print(&summary(&scenario, &result).text())?;
    }
    verdict(&result)
}

fn progress() -> impl FnMut(RunProgress) + Send {
    let (mut line, start) = (ProgressLine::for_work_that_a_signal_ends(), Instant::now());
    move |RunProgress { inputs, expected, .. }| {
        let so_far = start.elapsed().as_secs_f64();
        let estimate = expected.filter(|&all| (1..all).contains(&inputs)).map(|all| {
            let done = inputs as f64 / all as f64;
            format!(": about {:.0}% done, {:.0} s to go", 100.0 * done, so_far / done - so_far)
        });
        let _ =
            line.show(format!("{inputs} events in {so_far:.0} s{}", estimate.unwrap_or_default()));
    }
}
