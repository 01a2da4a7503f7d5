//! `wireup sweep`.

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use wireup_sim::sweep::{Shard, Sweep};

use super::shrink::Budget;
use super::slurm::Slurm;
use super::store::Store;
use super::{failures, files, report, verdict};
use crate::args::{Common, Program};
use crate::exit::Failure;
use crate::output::eprint;
use crate::overwrite::{Kind, Overwrite};
use crate::protocols;
use crate::signals::{is_interrupted, on_interrupt};

const SAVE_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct SweepArgs {
    /// Scenarios, or folders of them
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The seeds for each scenario, B excluded
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = seeds)]
    seeds: Range<u64>,
    /// How many runs at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run only this share of the seeds, I from 0 [default: from Slurm's environment]
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Keep progress here, resume from it, and write one small scenario for each cause of failure
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "OUT.xml")]
    junit: Option<PathBuf>,
    /// Keep a program's saved runs too: nothing that it imports or reads has changed
    #[arg(long, requires = "out")]
    resume: bool,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    pub(crate) program: Program,
}

pub(super) fn seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.trim().replace('_', "").parse::<u64>().ok();
    match text.split_once("..").and_then(|(start, end)| Some(number(start)?..number(end)?)) {
        Some(seeds) if seeds.is_empty() => {
            Err("there is no seed in that range, since its end is excluded".to_owned())
        }
        Some(seeds) => Ok(seeds),
        None => Err("write a range, such as 0..1000".to_owned()),
    }
}

pub(crate) fn sweep(args: &SweepArgs) -> Result<bool, Failure> {
    on_interrupt();
    let mut scenarios = Vec::new();
    for file in files::scenarios(&args.paths, args.out.as_deref())? {
        let scenario = args.common.load(&file)?;
        scenarios.push((file.display().to_string(), scenario));
    }
    let inputs = scenarios.iter().flat_map(|(_, scenario)| scenario.files());
    args.overwrite.check(inputs, Kind::Junit, args.junit.as_ref())?;
    let slurm = Slurm::of_this_process();
    let shard = args.shard.map_or_else(|| slurm.shard(), Ok)?;
    let mut sweep = Sweep::new(scenarios, args.seeds.clone(), shard).program(protocols::program());
    if let Some(jobs) = args.jobs.or_else(|| slurm.jobs()) {
        sweep = sweep.jobs(jobs);
    }
    if args.resume {
        sweep = sweep.trust_programs();
    }
    let store = args.out.as_deref().map(Store::create).transpose()?;
    if let Some(store) = &store {
        sweep = store.resume(sweep, shard)?;
    } else if shard != Shard::WHOLE && args.shard.is_none() {
        eprint(&format!(
            "running only shard {shard}, as Slurm's environment says; give --out DIR to merge the shards\n"
        ));
    }

    let bar = progress_bar();
    let mut saved_at = None::<Instant>;
    let mut saving = Ok(());
    let progress = sweep.run(|progress| {
        bar.set_length(progress.planned());
        bar.set_position(progress.runs());
        bar.set_message(format!("{} failed", progress.failed()));
        if let Some(store) = store
            .as_ref()
            .filter(|_| saving.is_ok() && saved_at.is_none_or(|at| at.elapsed() >= SAVE_EVERY))
        {
            saving = store.save(progress, shard);
            saved_at = Some(Instant::now());
        }
        if saving.is_err() || is_interrupted() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    bar.finish_and_clear();

    // What has been found is printed even if it cannot be stored.
    let mut result = progress.result();
    let stored = store.as_ref().zip(args.out.as_deref()).map_or(Ok(()), |(store, out)| {
        saving.and(store.save(&progress, shard))?;
        failures::shrink_all(out, &progress, &mut result, args.budget, args.overwrite)
    });
    report(&result, args.common.json, args.junit.as_deref()).and(stored)?;
    if is_interrupted() {
        let advice = if store.is_some() {
            "the same command goes on from here"
        } else {
            "with --out DIR a sweep can be resumed"
        };
        let (runs, planned) = (progress.runs(), progress.planned());
        return Err(Failure::interrupted(format!("{runs} of {planned} runs made; {advice}")));
    }
    verdict(&result)
}

/// It draws on stderr, and only if that is a terminal.
pub(super) fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} runs, {msg}, {eta} left");
    ProgressBar::no_length().with_style(style.expect("a valid template"))
}
