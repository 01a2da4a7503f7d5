//! The commands and their flags.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};
use wireup_sim::sweep::Shard;
use wireup_sim::{Engine, Scenario};

use crate::exit::Failure;

/// Simulate how the ranks of a parallel job connect to each other, and say why they do not.
#[derive(Parser)]
#[command(
    name = "wireup",
    version,
    after_help = "\
Example:
  wireup init && wireup run job.toml

Exit status: 0 the expectations hold, 1 they do not, 2 bad input, 3 the environment lacks something."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log dials, links and faults to stderr; twice, every input and output
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// Let a scenario, shard or recording start the program that its `command` names
    #[arg(long, global = true)]
    pub(crate) allow_exec: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a commented scenario to start from
    Init(crate::init::InitArgs),
    /// Simulate one seed, and say what happened and why
    #[command(after_help = "Example:\n  wireup run job.toml --seed 7 --profile ompi-5")]
    Run(RunArgs),
    /// Simulate many seeds on all cores, and group the failures by cause
    #[command(after_help = "Example:\n  wireup sweep job.toml --seeds 0..100000 --out findings")]
    Sweep(SweepArgs),
    /// Join the shards that `sweep --out` wrote into one result
    #[command(after_help = "Example:\n  wireup merge findings")]
    Merge(MergeArgs),
    /// Write the smallest scenario that fails in the same way as one seed
    #[command(after_help = "Example:\n  wireup shrink job.toml --seed 17 --out bug.toml")]
    Shrink(ShrinkArgs),
    /// Try every order of a small job's events, and show a shortest way to a failure
    #[command(after_help = "Example:\n  wireup check job.toml --faults 1 --out bug.toml")]
    Check(crate::check::CheckArgs),
    /// Draw one seed or a recording as a page that works offline
    #[command(
        after_help = "Examples:\n  wireup report job.toml --seed 17 --out job.html\n  wireup report run1 --pair 3,40 --out run1.html"
    )]
    Report(crate::report::ReportArgs),
    /// Run on the real network: one rank for each launched process, or all of them with --local
    #[command(
        after_help = "Examples:\n  srun -n 64 wireup real job.toml\n  wireup real job.toml --local --record run1"
    )]
    Real(RealArgs),
    /// Re-run a recording of a real run, offline
    #[command(after_help = "Example:\n  wireup replay run1")]
    Replay(ReplayArgs),
    /// Save this host's interfaces, routes and limits, for `wireup explain`
    Collect(crate::collect::CollectArgs),
    /// Say whether Open MPI would connect on captured hosts, why not, and which setting fixes it
    Explain(crate::explain::ExplainArgs),
    /// Show the protocols, their profiles and the kinds of fault
    List(crate::list::ListArgs),
    /// Print a JSON Schema for scenarios, with which editors complete and check them
    #[command(after_help = "Example:\n  wireup schema > wireup.schema.json")]
    Schema,
    /// Print a script with which a shell completes commands and flags
    Completions(crate::completions::CompletionsArgs),
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// The scenario
    pub(crate) file: PathBuf,
    /// Use this seed instead of the file's
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// Write every input, output and fault to this file, as JSON lines
    #[arg(long, value_name = "OUT.jsonl")]
    pub(crate) trace: Option<PathBuf>,
    /// Also print a sequence diagram of what passed between these two ranks
    #[arg(long, value_name = "A,B", conflicts_with = "json")]
    pub(crate) diagram: Option<crate::report::Pair>,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct SweepArgs {
    /// Scenarios, or folders of them
    #[arg(required = true, value_name = "FILE")]
    pub(crate) paths: Vec<PathBuf>,
    /// The seeds for each scenario, B excluded
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = seeds)]
    pub(crate) seeds: Range<u64>,
    /// How many runs at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    /// Run only this share of the seeds, I from 0 [default: from Slurm's environment]
    #[arg(long, value_name = "I/N")]
    pub(crate) shard: Option<Shard>,
    /// Keep progress here, resume from it, and write one small scenario for each cause of failure
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "OUT.xml")]
    pub(crate) junit: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct MergeArgs {
    /// The folder that every shard was given with --out
    pub(crate) dir: PathBuf,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "OUT.xml")]
    pub(crate) junit: Option<PathBuf>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct ShrinkArgs {
    /// The scenario
    pub(crate) file: PathBuf,
    /// The seed that fails [default: the file's]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// Where to write the small scenario
    #[arg(long, value_name = "OUT.toml")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct RealArgs {
    /// The scenario. Under a launcher it needs no hosts
    pub(crate) file: PathBuf,
    /// Start the scenario's ranks on this machine, and use only loopback and its own RDMA devices
    #[arg(long, conflicts_with = "rendezvous")]
    pub(crate) local: bool,
    /// Log each rank's inputs in this folder, for `wireup replay`
    #[arg(long, value_name = "DIR")]
    pub(crate) record: Option<PathBuf>,
    /// Where the ranks meet: a shared folder, or an address of rank 0 [default: PMI, else the current folder]
    #[arg(long, value_name = "DIR|HOST:PORT")]
    pub(crate) rendezvous: Option<String>,
    /// The key for a rendezvous address, in a file that only you can read [default: $WIREUP_JOB_KEY]
    #[arg(long, value_name = "FILE", requires = "rendezvous")]
    pub(crate) key_file: Option<PathBuf>,
    /// Drop this share of datagrams instead of sending them
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    pub(crate) drop_datagrams: u8,
    /// Make the end that accepts a queue pair this late in posting its receives
    #[arg(long, value_name = "TIME", value_parser = wireup_sim::parse_duration)]
    pub(crate) slow_accept: Option<Duration>,
    /// Call it a hang after this long, instead of the file's time limit
    #[arg(long, value_name = "TIME", value_parser = wireup_sim::parse_duration)]
    pub(crate) time_limit: Option<Duration>,
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// The folder that `real --record` wrote
    pub(crate) dir: PathBuf,
    /// Give the recorded inputs to this profile instead, to see where it would have acted otherwise
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    pub(crate) json: bool,
}

fn seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.trim().replace('_', "").parse::<u64>().ok();
    match text.split_once("..").and_then(|(start, end)| Some(number(start)?..number(end)?)) {
        Some(seeds) if seeds.is_empty() => {
            Err("there is no seed in that range, since its end is excluded".to_owned())
        }
        Some(seeds) => Ok(seeds),
        None => Err("write a range, such as 0..1000".to_owned()),
    }
}

#[derive(Args)]
pub(crate) struct Common {
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Use this engine instead of the file's
    #[arg(long, value_name = "NAME")]
    pub(crate) engine: Option<Engine>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    pub(crate) json: bool,
}

impl Common {
    /// Loads a scenario and applies the flags that override it.
    pub(crate) fn load(&self, file: &Path) -> Result<Scenario, Failure> {
        let scenario = load(file, self.profile.as_deref())?;
        let scenario = self.engine.into_iter().fold(scenario, Scenario::with_engine);
        scenario.must_fit_engine()?;
        Ok(scenario)
    }
}

pub(crate) fn load(file: &Path, profile: Option<&str>) -> Result<Scenario, Failure> {
    let scenario = crate::protocols::known().load(file)?;
    Ok(profile.into_iter().try_fold(scenario, Scenario::with_profile)?)
}
