//! The commands and their flags.

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, Parser, Subcommand};
use wireup_sim::{Engine, Scenario};

use crate::exit::Failure;

/// Simulate how the ranks of a parallel job connect to each other, and say why they do not.
#[derive(Parser)]
#[command(
    name = "wireup",
    version,
    after_help = "\
Example:
  wireup run scenarios/interfaces/docker0.toml

Exit status: 0 the expectations hold, 1 they do not, 2 bad input, 3 the environment lacks something."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log dials, links and faults to stderr; twice, every input and output
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Simulate one seed, and say what happened and why
    #[command(after_help = "Example:\n  wireup run job.toml --seed 7 --profile ompi-5")]
    Run(RunArgs),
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
    #[command(flatten)]
    pub(crate) common: Common,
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
        let mut scenario = Scenario::load(file)?;
        if let Some(profile) = &self.profile {
            scenario = scenario.with_profile(profile)?;
        }
        Ok(match self.engine {
            Some(engine) => scenario.with_engine(engine),
            None => scenario,
        })
    }
}
