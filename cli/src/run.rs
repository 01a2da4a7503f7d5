//! `wireup run`.

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{must_spare, print, print_json, write_file};
use crate::report::diagram;
use crate::summary::summary;

pub(crate) fn run(args: &RunArgs) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    let seed = args.seed.unwrap_or(scenario.seed());
    args.diagram.map_or(Ok(()), |pair| pair.check(scenario.size()))?;
    must_spare(scenario.files(), "--trace", args.trace.as_ref())?;
    let result = match &args.trace {
        Some(path) => write_file(path, |trace| scenario.run_traced(seed, trace))?,
        None => scenario.run(seed),
    };
    if args.common.json {
        print_json(&result)?;
    } else {
        if let Some(pair) = args.diagram {
            print(&(diagram(&scenario, seed, pair)? + "\n"))?;
        }
        print(&summary(&scenario, &result).text())?;
    }
    Ok(result.passed)
}
