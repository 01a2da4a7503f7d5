//! The `wireup` command line.

mod args;
mod exit;
mod hunt;
mod output;
mod real;
mod run;
mod summary;

use std::process::ExitCode;

use clap::Parser;
use tracing::Level;

use crate::args::{Cli, Command};

/// Runs the command given on the process's command line, and returns its exit status.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.verbose);
    let result = match cli.command {
        Command::Run(args) => run::run(&args),
        Command::Sweep(args) => hunt::sweep(&args),
        Command::Merge(args) => hunt::merge(&args),
        Command::Shrink(args) => hunt::shrink(&args),
        Command::Real(args) => real::real(&args),
        Command::Replay(args) => real::replay(&args),
    };
    match result {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(failure) => failure.report(),
    }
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
