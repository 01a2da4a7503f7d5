//! `wireup report`, and the diagram that `wireup run` prints.
//!
//! A [`Study`] plays a run twice. The `survey` counts and the `picker` puts a few pairs' events
//! into words, which `sequence` joins into steps. `page` and `text` draw them. A page of a protocol
//! and one of `programs` share their `frame` and their `verdict`.

mod cluster;
mod frame;
mod matching;
mod matrix;
mod page;
mod pair;
mod picker;
mod programs;
mod rails;
mod sequence;
mod study;
mod survey;
mod text;
mod topology;
mod verdict;

use std::path::{Path, PathBuf};

use clap::Args;
use wireup_protocol::job::RunResult;
use wireup_protocol::text::file_argument;
use wireup_sim::{Change, Scenario};

use self::cluster::Cluster;
use self::frame::Request;
pub(crate) use self::pair::Pair;
use self::study::{Run, Study, unlogged};
use self::verdict::Findings;
use crate::args::{Common, Program};
use crate::exit::{Failure, verdict};
use crate::explain::advice;
use crate::output::{eprint, one_line, print, print_json, write_file};
use crate::overwrite::{Kind, Overwrite};
use crate::protocols::program;
use crate::real::rerun;
use crate::summary::{Printed, Summary, blamed_faults, real_summary, summary};

/// The terminal's diagram leaves out the middle of a longer exchange.
const MOST_STEPS_PRINTED: usize = 10_000;

#[derive(Args)]
pub(crate) struct ReportArgs {
    /// A scenario, or the folder that `real --record` wrote
    file: PathBuf,
    /// Use this seed instead of the file's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to write the page
    #[arg(long, value_name = "OUT.html")]
    out: PathBuf,
    /// Show these two ranks first and at length, even in a large job; may be repeated
    #[arg(long = "pair", value_name = "A,B")]
    pairs: Vec<Pair>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    pub(crate) program: Program,
    #[arg(from_global)]
    allow_exec: bool,
}

pub(crate) fn report(args: &ReportArgs, changes: &[Change]) -> Result<bool, Failure> {
    if args.file.is_dir() { of_recording(args, changes) } else { of_scenario(args, changes) }
}

/// The sequence diagram of one pair, as text.
pub(crate) fn diagram(scenario: &Scenario, seed: u64, pair: Pair) -> Result<String, Failure> {
    let run = simulated(scenario, seed);
    let steps =
        unlogged(|| Study::new(&run))?.follow(&[pair].into(), &[], &|_| MOST_STEPS_PRINTED)?;
    Ok(text::draw(&run.cluster, pair, &steps))
}

fn simulated(scenario: &Scenario, seed: u64) -> Run<'_> {
    Run {
        cluster: Cluster::simulated(scenario),
        faults: scenario.describe_faults(seed),
        recorded: false,
        play: Box::new(move |observer| Ok(scenario.run_observed(seed, observer))),
    }
}

fn of_scenario(args: &ReportArgs, changes: &[Change]) -> Result<bool, Failure> {
    let scenario = args.common.load(&args.file)?;
    args.overwrite.check(scenario.files(), Kind::Report, Some(&args.out))?;
    let seed = args.seed.unwrap_or(scenario.seed());
    if scenario.has_programs() {
        return of_programs(args, changes, &scenario, seed);
    }
    let run = simulated(&scenario, seed);
    let study = args.study(&run)?;
    let result = &study.result;
    let summary = summary(&scenario, result);
    let advice = fails_by_its_file(&scenario, result)
        .then(|| unlogged(|| advice(&args.file, &scenario, changes)))
        .flatten();
    let findings = Findings { result, summary: &summary, faults: &run.faults, advice };
    let html = page::render(&run, &study, &findings, &args.request(changes))?;
    args.deliver(&html, &summary, result, result)
}

/// `explain` looks at the file, so its fix is no answer to a fault that the seed drew.
fn fails_by_its_file(scenario: &Scenario, result: &RunResult) -> bool {
    let listed = || result.faults.len() - scenario.drawn_faults(result.seed).len();
    !result.is_clean()
        && blamed_faults(result).keys().next_back().is_none_or(|&last| last < listed())
}

fn of_programs(
    args: &ReportArgs,
    changes: &[Change],
    scenario: &Scenario,
    seed: u64,
) -> Result<bool, Failure> {
    if !args.pairs.is_empty() {
        return Err(Failure::bad_input("--pair is for a protocol, and programs have no ranks"));
    }
    let result = scenario.run(seed);
    verdict(&result)?;
    let summary = summary(scenario, &result);
    let faults = scenario.describe_faults(seed);
    let findings = Findings { result: &result, summary: &summary, faults: &faults, advice: None };
    let html = programs::render(&findings, &args.request(changes));
    args.deliver(&html, &summary, &result, &result)
}

fn of_recording(args: &ReportArgs, changes: &[Change]) -> Result<bool, Failure> {
    if args.seed.is_some() || args.common.engine.is_some() || !args.program.words.is_empty() {
        return Err(Failure::bad_input(format!(
            "--seed, --engine and a command are for a scenario, and {} is a folder, so it is taken for a recording",
            args.file.display()
        )));
    }
    args.overwrite.check([&args.file], Kind::Report, Some(&args.out))?;
    let profile = args.common.profile.as_deref();
    let (file, result, replay) = rerun(&args.file, profile, &mut |_, _| {})?;
    let run = Run {
        cluster: Cluster::recorded(&result),
        faults: Vec::new(),
        recorded: true,
        play: Box::new(|observer| Ok(rerun(&args.file, profile, observer)?.1.run)),
    };
    let printed = Printed::new(&file, &result, Some(replay));
    let (study, summary) = (args.study(&run)?, real_summary(file.description(), &printed));
    let findings = Findings { result: &study.result, summary: &summary, faults: &[], advice: None };
    let html = page::render(&run, &study, &findings, &args.request(changes))?;
    args.deliver(&html, &summary, &printed, &study.result)
}

impl ReportArgs {
    fn study<'a>(&self, run: &'a Run<'a>) -> Result<Study<'a>, Failure> {
        self.pairs.iter().try_for_each(|pair| pair.check(run.cluster.size()))?;
        Study::new(run)
    }

    fn request(&self, changes: &[Change]) -> Request<'_> {
        let name = self.file.file_name().map_or(&*self.file, Path::new).display().to_string();
        Request { name, command: self.command(changes), pairs: &self.pairs }
    }

    fn deliver(
        &self,
        html: &str,
        summary: &Summary,
        json: &impl serde::Serialize,
        result: &RunResult,
    ) -> Result<bool, Failure> {
        write_file(&self.out, |file| file.write_all(html.as_bytes()))?;
        if self.common.json {
            print_json(json)?
        } else {
            print(&summary.text())?
        }
        eprint(&format!("wrote {}\n", one_line(&self.out.display().to_string())));
        verdict(result)
    }

    /// Without `--out`, so that the page does not depend on its own name.
    fn command(&self, changes: &[Change]) -> String {
        let file = file_argument(&self.file.to_string_lossy());
        let flags = [
            ("--seed", self.seed.map(|seed| seed.to_string())),
            ("--profile", self.common.profile.clone()),
            ("--engine", self.common.engine.map(|engine| engine.to_string())),
        ];
        let changes = changes.iter().map(|change| ("--set", Some(change.to_string())));
        let flags: Vec<_> = flags.into_iter().chain(changes).collect();
        let flags = flags.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?]));
        let words = [program(), "report", &file].into_iter().chain(flags.flatten());
        let words = words.chain(self.allow_exec.then_some("--allow-exec"));
        let command = self.program.words.iter().map(String::as_str);
        let command = (command.len() > 0).then_some("--").into_iter().chain(command);
        shlex::try_join(words.chain(command)).unwrap_or_default()
    }
}
