//! The `wireup` command line. [`main_with`] makes a binary of your own, with every command, that
//! also knows your protocols.

mod args;
mod check;
mod collect;
mod command;
mod completions;
mod exit;
mod explain;
mod hunt;
mod init;
mod list;
mod memory;
mod mpirun;
mod output;
mod overwrite;
mod progress;
mod protocols;
mod real;
mod report;
mod run;
mod signals;
mod standing;
mod summary;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;
use wireup_sim::Protocols;

use crate::command::{Cli, Command};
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
    memory::exit_when_refused();
    memory::keep_what_is_freed();
    let cli = match Cli::try_parse_from(explain::arguments()) {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => return status(output::print_help(&help).map(|()| true)),
    };
    if !cli.set.is_empty() && !cli.command.takes_changes() {
        return status(Err(Failure::bad_input(
            "--set changes a scenario, and this command reads none",
        )));
    }
    // A comparison makes other changes for each of its sides.
    let changes = if matches!(cli.command, Command::Compare(_)) { &[][..] } else { &cli.set };
    protocols::settle(own, cli.allow_exec, cli.command.program(), changes);
    start_logging(cli.verbose);
    // A search stops by itself and has a result to show, and a real job's memory is part of the test.
    if !matches!(cli.command, Command::Check(_) | Command::Real(_)) {
        memory::exit_before_being_killed();
    }
    status(match cli.command {
        Command::Init(args) => init::init(&args),
        Command::Run(args) => run::run(&args),
        Command::Sweep(args) => hunt::sweep(&args),
        Command::Merge(args) => hunt::merge(&args),
        Command::Compare(args) => hunt::compare(&args, &cli.set),
        Command::Shrink(args) => hunt::shrink(&args),
        Command::Check(args) => check::check(&args),
        Command::Report(args) => report::report(&args, &cli.set),
        Command::Real(args) => real::real(&args),
        Command::Replay(args) => real::replay(&args),
        Command::Collect(args) => collect::collect(&args),
        Command::Explain(args) => explain::explain(&args, &cli.set),
        Command::List(args) => list::list(&args),
        Command::Schema => output::print(&protocols::known().schema()).map(|()| true),
        Command::Completions(args) => completions::completions(&args, Cli::command()),
    })
}

fn status(result: Result<bool, Failure>) -> ExitCode {
    match result {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(failure) => ExitCode::from(output::report(failure)),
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
