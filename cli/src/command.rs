//! The list of commands. Each has its own flags in its own file.

use clap::{ArgAction, Parser, Subcommand};
use wireup_sim::Change;

use crate::check::CheckArgs;
use crate::collect::CollectArgs;
use crate::completions::CompletionsArgs;
use crate::explain::ExplainArgs;
use crate::hunt::{CompareArgs, MergeArgs, ShrinkArgs, SweepArgs};
use crate::init::InitArgs;
use crate::list::ListArgs;
use crate::real::{RealArgs, ReplayArgs};
use crate::report::ReportArgs;
use crate::run::RunArgs;

/// Simulate how the ranks of a parallel job connect to each other, and say why they do not.
#[derive(Parser)]
#[command(
    name = "wireup",
    version,
    after_help = "\
Example:
  wireup init && wireup run job.toml

Exit status: 0 the expectations hold, 1 they do not, 2 bad input, 3 it could not finish, 4 cannot tell.
The words in its messages are explained in docs/glossary.md."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log dials, links and faults to stderr; twice, every input and output
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// Let a scenario, shard or recording start the programs that it names
    #[arg(long, global = true)]
    pub(crate) allow_exec: bool,
    /// Change a key of the scenario, as in hosts.0.count=8; may be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<Change>,
}

impl Command {
    /// Whether it reads a scenario that `--set` can change.
    pub(crate) fn takes_changes(&self) -> bool {
        !matches!(
            self,
            Self::Init(_)
                | Self::Merge(_)
                | Self::Collect(_)
                | Self::List(_)
                | Self::Schema
                | Self::Completions(_)
        )
    }

    /// What follows `--`, for the commands that run it.
    pub(crate) fn program(&self) -> &[String] {
        match self {
            Self::Run(RunArgs { program, .. })
            | Self::Sweep(SweepArgs { program, .. })
            | Self::Shrink(ShrinkArgs { program, .. })
            | Self::Report(ReportArgs { program, .. }) => &program.words,
            _ => &[],
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a scenario, or a protocol of your own, to start from
    Init(InitArgs),
    /// Simulate one seed, and say what happened and why
    #[command(
        after_help = "Examples:\n  wireup run job.toml --seed 7 --profile ompi-5\n  wireup run job.toml --seed 7 -- mpirun -H node0,node1 ./a.out"
    )]
    Run(RunArgs),
    /// Simulate many seeds on all cores, and group the failures by cause
    #[command(after_help = "Example:\n  wireup sweep job.toml --seeds 0..100000 --out findings")]
    Sweep(SweepArgs),
    /// Join the shards that `sweep --out` wrote into one result
    #[command(after_help = "Example:\n  wireup merge findings")]
    Merge(MergeArgs),
    /// Run the same seeds under two profiles or settings, and show what changed and what it costs
    #[command(
        after_help = "Examples:\n  wireup compare job.toml --profile ompi-4 --profile robust\n  wireup compare job.toml --set hosts.0.count=4,16,64\n  wireup compare before after"
    )]
    Compare(CompareArgs),
    /// Write the smallest scenario that fails in the same way as one seed
    #[command(after_help = "Example:\n  wireup shrink job.toml --seed 17 --out bug.toml")]
    Shrink(ShrinkArgs),
    /// Try every order of a small job's events, and show a shortest way to a failure
    #[command(after_help = "Example:\n  wireup check job.toml --faults 1 --out bug.toml")]
    Check(CheckArgs),
    /// Draw one seed or a recording as a page that works offline
    #[command(
        after_help = "Examples:\n  wireup report job.toml --seed 17 --out job.html\n  wireup report run1 --pair 3,40 --out run1.html"
    )]
    Report(ReportArgs),
    /// Run on the real network: one rank for each launched process, or all of them with --local
    #[command(
        after_help = "Examples:\n  srun -n 64 wireup real job.toml\n  wireup real job.toml --local --record run1"
    )]
    Real(RealArgs),
    /// Re-run a recording of a real run, offline
    #[command(after_help = "Example:\n  wireup replay run1")]
    Replay(ReplayArgs),
    /// Save this host's interfaces, routes and limits, for `wireup explain`
    Collect(CollectArgs),
    /// Say whether an MPI or PyTorch job would connect on captured hosts, why not, and which setting fixes it
    Explain(ExplainArgs),
    /// Show the protocols, their profiles and the kinds of fault
    List(ListArgs),
    /// Print a JSON Schema for scenarios, with which editors complete and check them
    #[command(after_help = "Example:\n  wireup schema > wireup.schema.json")]
    Schema,
    /// Print a script with which a shell completes commands and flags
    Completions(CompletionsArgs),
}
