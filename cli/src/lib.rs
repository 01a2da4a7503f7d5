//! The `wireup` command line. [`main_with`] makes a binary of your own, with every command, that
//! also knows your protocols.

mod args;
mod check;
mod collect;
mod completions;
mod exit;
mod explain;
mod hunt;
mod init;
mod list;
mod output;
mod protocols;
mod real;
mod report;
mod run;
mod signals;
mod summary;

use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use wireup_sim::Protocols;

use crate::args::{Cli, Command};
use crate::exit::Failure;

/// Runs the command given on the process's command line, and returns its exit status.
pub fn main() -> ExitCode {
    execute(None)
}

/// As [`main`], for scenarios that may name any of `protocols`.
///
/// Call it first thing in your own `main`, since `real --local` starts that binary again for each rank.
pub fn main_with(protocols: Protocols) -> ExitCode {
    execute(Some(protocols))
}

fn execute(own: Option<Protocols>) -> ExitCode {
    signals::survive_file_size_limit();
    keep_freed_memory();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => return status(output::print_help(&help).map(|()| true)),
    };
    protocols::settle(own, cli.allow_exec);
    start_logging(cli.verbose);
    status(match cli.command {
        Command::Init(args) => init::init(&args),
        Command::Run(args) => run::run(&args),
        Command::Sweep(args) => hunt::sweep(&args),
        Command::Merge(args) => hunt::merge(&args),
        Command::Shrink(args) => hunt::shrink(&args),
        Command::Check(args) => check::check(&args),
        Command::Report(args) => report::report(&args),
        Command::Real(args) => real::real(&args),
        Command::Replay(args) => real::replay(&args),
        Command::Collect(args) => collect::collect(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::List(args) => list::list(&args),
        Command::Schema => output::print(&protocols::known().schema()).map(|()| true),
        Command::Completions(args) => completions::completions(&args),
    })
}

fn status(result: Result<bool, Failure>) -> ExitCode {
    match result {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(failure) => failure.report(),
    }
}

/// glibc hands a run's buffers back to the kernel, and faulting them in for the next run takes half
/// the time where messages are large. It keeps twice the largest block that it has seen freed.
fn keep_freed_memory() {
    let mut block = Vec::<u8>::new();
    let _ = block.try_reserve_exact(8 << 20);
    std::hint::black_box(block);
}

/// Events carry their virtual time and rank, so the wall clock is left out.
fn start_logging(verbose: u8) {
    let level = match verbose {
        0 => return,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let logger = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
    logger.without_time().with_target(false).log_internal_errors(false).init();
}
