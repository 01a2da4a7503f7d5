//! `wireup run`.

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{print, print_json, write_file};
use crate::summary::summary;

pub(crate) fn run(args: &RunArgs) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    let seed = args.seed.unwrap_or(scenario.seed());
    let result = match &args.trace {
        Some(path) => write_file(path, |trace| scenario.run_traced(seed, trace))?,
        None => scenario.run(seed),
    };
    if args.common.json {
        print_json(&result)?;
    } else {
        print(&summary(&scenario, &result))?;
    }
    Ok(result.passed)
}
