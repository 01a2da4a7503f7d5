//! `wireup compare`.

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use clap::Args;
use wireup_sim::sweep::{Comparison, MOST_COMPARED, Progress, Shard, Sweep};
use wireup_sim::{Change, Engine, Protocols, Scenario};

use super::comparison::summary;
use super::store::Store;
use super::sweep::{progress_bar, seeds};
use crate::exit::Failure;
use crate::output::{print, print_json};
use crate::protocols;
use crate::signals::{is_interrupted, on_interrupt};

const DEFAULT_SEEDS: Range<u64> = 0..1000;
const MOST_SIDES: usize = 64;

#[derive(Args)]
pub(crate) struct CompareArgs {
    /// Scenarios, or the folders that `sweep --out` has written. All are compared with the first
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// A profile to run under; give it once for each
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// The seeds, B excluded [default: 0..1000]
    #[arg(long, value_name = "A..B", value_parser = seeds)]
    seeds: Option<Range<u64>>,
    /// Use this engine instead of the file's
    #[arg(long, value_name = "NAME")]
    engine: Option<Engine>,
    /// How many runs at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

/// One of the things that are compared.
#[derive(Clone)]
struct Variant<'a> {
    /// What tells it from the others.
    words: Vec<String>,
    file: &'a Path,
    profile: Option<&'a str>,
    changes: Vec<Change>,
}

pub(crate) fn compare(args: &CompareArgs, changes: &[Change]) -> Result<bool, Failure> {
    on_interrupt();
    let sweeps = if args.paths.iter().any(|path| path.is_dir()) {
        args.stored(changes)?
    } else {
        // All are read first, so that a mistake in the last does not cost the sweeps before it.
        let variants = args.variants(changes)?;
        let scenarios: Result<Vec<_>, _> = variants.iter().map(|it| args.load(it)).collect();
        let sweep = |(variant, scenario)| args.sweep(variant, scenario);
        variants.iter().zip(scenarios?).map(sweep).collect::<Result<_, _>>()?
    };
    let comparison = Comparison::of(&sweeps)
        .map_err(|mismatch| Failure::bad_input(format!("cannot compare: {mismatch}")))?;
    let has_list = changes.iter().any(|change| change.split().len() > 1);
    if args.json { print_json(&comparison) } else { print(&summary(&comparison, has_list)) }?;
    Ok(comparison.passed)
}

impl CompareArgs {
    fn stored(&self, changes: &[Change]) -> Result<Vec<(String, Progress)>, Failure> {
        let has_flags = self.seeds.is_some() || self.engine.is_some() || !self.profile.is_empty();
        if has_flags || !changes.is_empty() || self.paths.iter().any(|path| path.is_file()) {
            return Err(Failure::bad_input(
                "a folder's sweep has been run: compare it with another folder, and with no --profile, --set, --seeds or --engine",
            ));
        }
        let open = |path: &PathBuf| Ok((path.display().to_string(), Store::open(path).merged()?));
        self.paths.iter().map(open).collect()
    }

    /// Every file under every profile with every value.
    fn variants<'a>(&'a self, changes: &[Change]) -> Result<Vec<Variant<'a>>, Failure> {
        let blank =
            Variant { words: Vec::new(), file: &self.paths[0], profile: None, changes: Vec::new() };
        let mut all = vary(vec![blank], &self.paths, |variant, file| {
            variant.file = file;
            file.display().to_string()
        })?;
        all = vary(all, &self.profile, |variant, profile| {
            variant.profile = Some(profile);
            profile.clone()
        })?;
        for change in changes {
            if change.key() == "seed" || (change.key() == "engine" && self.engine.is_some()) {
                let flag = if change.key() == "seed" { "--seeds" } else { "--engine" };
                return Err(Failure::bad_input(format!(
                    "{flag} decides that, and not --set {change}"
                )));
            }
            all = vary(all, &change.split(), |variant, change| {
                variant.changes.push(change.clone());
                format!("{}={}", last_name(change.key()), change.value())
            })?;
        }
        if all.len() < 2 {
            return Err(Failure::bad_input(
                "there is nothing to compare: give two profiles, a list such as --set hosts.0.count=4,16, or two files or folders",
            ));
        }
        Ok(all)
    }

    fn load(&self, variant: &Variant) -> Result<Scenario, Failure> {
        let changes = variant.changes.iter().cloned();
        let scenario =
            changes.fold(protocols::known().clone(), Protocols::with_change).load(variant.file)?;
        let scenario = variant.profile.into_iter().try_fold(scenario, Scenario::with_profile)?;
        crate::args::on_engine(scenario, self.engine)
    }

    fn sweep(&self, variant: &Variant, scenario: Scenario) -> Result<(String, Progress), Failure> {
        let (name, seeds) = (variant.words.join(" "), self.seeds.clone().unwrap_or(DEFAULT_SEEDS));
        if seeds.end - seeds.start > MOST_COMPARED {
            return Err(Failure::bad_input(format!(
                "too many seeds; the limit is {MOST_COMPARED}"
            )));
        }
        let scenarios = vec![(variant.file.display().to_string(), scenario)];
        let sweep = Sweep::new(scenarios, seeds, Shard::WHOLE).program(protocols::program());
        let bar = progress_bar().with_message(name.clone());
        let progress = self.jobs.into_iter().fold(sweep, Sweep::jobs).run(|progress| {
            bar.set_length(progress.planned());
            bar.set_position(progress.runs());
            if is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        bar.finish_and_clear();
        if is_interrupted() {
            return Err(Failure::interrupted("nothing was compared"));
        } else if let Some(run) = &progress.result().scenarios[0].unfinished {
            return Err(Failure::unfinished(&format!("{name}, seed {}: {}", run.seed, run.why)));
        }
        Ok((name, progress))
    }
}

/// The end of a key, from its last part that is no number.
fn last_name(key: &str) -> &str {
    let named = key.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    &key[named.rfind('.').map_or(0, |dot| dot + 1)..]
}

/// Each variant with each choice. `choose` gives the choice's name.
fn vary<'a, 'c, T>(
    variants: Vec<Variant<'a>>,
    choices: &'c [T],
    choose: impl Fn(&mut Variant<'a>, &'c T) -> String,
) -> Result<Vec<Variant<'a>>, Failure> {
    if choices.is_empty() {
        return Ok(variants);
    } else if variants.len() * choices.len() > MOST_SIDES {
        return Err(Failure::bad_input(format!(
            "too much to compare; the limit is {MOST_SIDES} sweeps"
        )));
    }
    let with = |mut variant: Variant<'a>, choice| {
        let word = choose(&mut variant, choice);
        variant.words.extend((choices.len() > 1).then_some(word));
        variant
    };
    Ok(variants
        .iter()
        .flat_map(|it| choices.iter().map(|choice| with(it.clone(), choice)))
        .collect())
}
