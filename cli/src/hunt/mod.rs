//! `wireup sweep`, `merge` and `shrink`.

mod files;
mod junit;
mod slurm;
mod store;
mod summary;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use wireup_protocol::text::count;
use wireup_sim::Scenario;
use wireup_sim::sweep::{Progress, Shard, Sweep, SweepResult};

use self::store::Store;
use crate::args::{MergeArgs, ShrinkArgs, SweepArgs};
use crate::exit::Failure;
use crate::output::{eprint, must_spare, print, print_json, write_file};
use crate::protocols;
use crate::signals::on_interrupt;

const SAVE_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn sweep(args: &SweepArgs) -> Result<bool, Failure> {
    let interrupted = on_interrupt();
    let mut scenarios = Vec::new();
    for file in files::scenarios(&args.paths, args.out.as_deref())? {
        let scenario = args.common.load(&file)?;
        must_spare(scenario.files(), "--junit", args.junit.as_ref())?;
        scenarios.push((file.display().to_string(), scenario));
    }
    let environment = |name: &str| std::env::var(name).ok();
    let shard = args.shard.map_or_else(|| slurm::shard(environment), Ok)?;
    let mut sweep = Sweep::new(scenarios, args.seeds.clone(), shard).program(protocols::program());
    if let Some(jobs) = args.jobs.or_else(|| slurm::jobs(environment)) {
        sweep = sweep.jobs(jobs);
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
    let (mut saved_at, mut saving) = (None::<Instant>, Ok(()));
    let progress = sweep.run(|progress| {
        bar.set_length(progress.planned());
        bar.set_position(progress.runs());
        bar.set_message(format!("{} failed", progress.failed()));
        if let Some(store) = store
            .as_ref()
            .filter(|_| saving.is_ok() && saved_at.is_none_or(|at| at.elapsed() >= SAVE_EVERY))
        {
            (saving, saved_at) = (store.save(progress, shard), Some(Instant::now()));
        }
        if saving.is_err() || interrupted.load(Ordering::Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    bar.finish_and_clear();

    // What has been found is printed even if it cannot be stored.
    let mut result = progress.result();
    let stored = store.as_ref().map_or(Ok(()), |store| {
        saving.and(store.save(&progress, shard))?;
        store.shrink_failures(&progress, &mut result, &interrupted)
    });
    report(&result, args.common.json, args.junit.as_deref()).and(stored)?;
    if interrupted.load(Ordering::Relaxed) {
        let advice = if store.is_some() {
            "the same command goes on from here"
        } else {
            "with --out DIR a sweep can be resumed"
        };
        return Err(Failure::interrupted(format!(
            "{} of {} runs made; {advice}",
            progress.runs(),
            progress.planned()
        )));
    }
    Ok(result.passed)
}

pub(crate) fn merge(args: &MergeArgs) -> Result<bool, Failure> {
    must_spare([&args.dir], "--junit", args.junit.as_ref())?;
    let store = Store::open(&args.dir);
    let progress = Progress::merge(&store.shards()?).map_err(|mismatch| {
        Failure::bad_input(format!("cannot merge {}:\n  {mismatch}", args.dir.display()))
    })?;
    let mut result = progress.result();
    let stored = store.shrink_failures(&progress, &mut result, &AtomicBool::new(false));
    report(&result, args.json, args.junit.as_deref()).and(stored)?;
    Ok(result.passed)
}

pub(crate) fn shrink(args: &ShrinkArgs) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    must_spare(scenario.files(), "--out", Some(&args.out))?;
    let seed = args.seed.unwrap_or(scenario.seed());
    let Some(shrunk) = scenario.shrink(seed) else {
        eprint(&format!(
            "seed {seed} does not fail, so there is nothing to shrink; `wireup sweep` finds seeds that do\n"
        ));
        if args.common.json {
            print_json(&serde_json::json!({ "format": 1, "written": null }))?;
        }
        return Ok(false);
    };
    write_scenario(&args.out, &shrunk.scenario)?;
    let (ranks, faults, out) =
        (shrunk.scenario.size(), shrunk.faults, args.out.display().to_string());
    if args.common.json {
        let (cause, runs) = (&shrunk.cause, shrunk.runs);
        print_json(
            &serde_json::json!({ "format": 1, "written": out, "cause": cause, "ranks": ranks, "faults": faults, "runs": runs }),
        )?;
    } else {
        let (ranks, faults, runs) =
            (count(ranks, "rank"), count(faults, "fault"), count(shrunk.runs, "run"));
        print(&format!(
            "{}\nshrunk to {ranks} and {faults} in {runs}, and written to {out}\n",
            shrunk.cause
        ))?;
    }
    Ok(true)
}

pub(crate) fn write_scenario(path: &Path, scenario: &Scenario) -> Result<(), Failure> {
    let text = scenario.to_toml_in(path.parent().unwrap_or(path));
    write_file(path, |file| file.write_all(text.as_bytes()))
}

fn report(result: &SweepResult, json: bool, junit: Option<&Path>) -> Result<(), Failure> {
    if json { print_json(result) } else { print(&summary::summary(result)) }?;
    junit.map_or(Ok(()), |path| write_file(path, |file| junit::write(result, file)))
}

/// It draws on stderr, and only if that is a terminal.
fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} runs, {msg}, {eta} left");
    ProgressBar::no_length().with_style(style.expect("a valid template"))
}
