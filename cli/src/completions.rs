//! `wireup completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use crate::exit::Failure;
use crate::output::print;
use crate::protocols;

#[derive(Args)]
#[command(after_help = "\
Examples:
  source <(wireup completions bash)
  wireup completions fish > ~/.config/fish/completions/wireup.fish")]
pub(crate) struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn completions(args: &CompletionsArgs, mut all: Command) -> Result<bool, Failure> {
    let name = protocols::program().rsplit('/').next().unwrap_or_default();
    // Not straight to stdout, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut all, name, &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| true)
}
