//! `wireup sweep`, `merge`, `compare` and `shrink`.

mod compare;
mod comparison;
mod failures;
mod files;
mod junit;
mod merge;
mod shrink;
mod slurm;
mod store;
mod summary;
mod sweep;

use std::path::Path;

use wireup_sim::sweep::{ScenarioResult, SweepResult};

pub(crate) use self::compare::{CompareArgs, compare};
pub(crate) use self::merge::{MergeArgs, merge};
pub(crate) use self::shrink::{ShrinkArgs, shrink};
pub(crate) use self::sweep::{SweepArgs, sweep};
use crate::exit::Failure;
use crate::output::{print, print_json, write_file};

/// A failure is a fact, whatever else could not be run.
fn verdict(result: &SweepResult) -> Result<bool, Failure> {
    if result.passed || result.scenarios.iter().any(ScenarioResult::has_failed) {
        return Ok(result.passed);
    }
    match result.scenarios.iter().find_map(|scenario| scenario.unfinished.as_ref()) {
        Some(run) => Err(Failure::unfinished(&format!("seed {}: {}", run.seed, run.why))),
        None => Err(Failure::bad_input(format!(
            "shard {} has none of the seeds {:?}: give more seeds, or fewer shards",
            result.shard, result.seeds
        ))),
    }
}

fn report(result: &SweepResult, json: bool, junit: Option<&Path>) -> Result<(), Failure> {
    if json { print_json(result) } else { print(&summary::summary(result)) }?;
    junit.map_or(Ok(()), |path| write_file(path, |file| junit::write(result, file)))
}
