//! `wireup merge`.

use std::path::PathBuf;

use clap::Args;

use super::shrink::Budget;
use super::store::Store;
use super::{failures, report, verdict};
use crate::exit::Failure;
use crate::overwrite::{Kind, Overwrite};
use crate::signals::{is_interrupted, on_interrupt};

#[derive(Args)]
pub(crate) struct MergeArgs {
    /// The folder that every shard was given with --out
    dir: PathBuf,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "OUT.xml")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    overwrite: Overwrite,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

pub(crate) fn merge(args: &MergeArgs) -> Result<bool, Failure> {
    on_interrupt();
    args.overwrite.check([&args.dir], Kind::Junit, args.junit.as_ref())?;
    let progress = Store::open(&args.dir).merged()?;
    let mut result = progress.result();
    let stored =
        failures::shrink_all(&args.dir, &progress, &mut result, args.budget, args.overwrite);
    report(&result, args.json, args.junit.as_deref()).and(stored)?;
    if is_interrupted() {
        return Err(Failure::interrupted("not every cause is shrunk"));
    }
    verdict(&result)
}
