//! Which files a command may write over.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::exit::Failure;
use crate::output::is_replaced;

/// How the names of shards, logs, captures and MCA files end.
const READ_IN_FOLDERS: [&str; 9] =
    ["json", "jsonl", "txt", "log", "out", "addr", "route", "route6", "conf"];
/// A result shows its kind within so many bytes.
const HEAD: u64 = 1024;

#[derive(Args, Clone, Copy)]
pub(crate) struct Overwrite {
    /// Write over an existing file, even a scenario or one that was edited
    #[arg(long)]
    pub(crate) force: bool,
}

/// What a command is about to write.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Scenario,
    Trace,
    Junit,
    Report,
}

impl Kind {
    fn flag(self) -> &'static str {
        match self {
            Self::Scenario | Self::Report => "--out",
            Self::Trace => "--trace",
            Self::Junit => "--junit",
        }
    }

    /// Whether a file that begins so is an earlier result of this kind, and can be made again.
    fn supersedes(self, head: &str) -> bool {
        match self {
            // People keep them as tests, and edit them.
            Self::Scenario => false,
            Self::Trace => head.starts_with(r#"{"format":1,"seed":"#),
            Self::Junit => head.contains(r#"<testsuites name="wireup sweep""#),
            Self::Report => head.contains("<title>wireup report"),
        }
    }
}

impl Overwrite {
    /// Refuses an output that would lose something. It is called before the work, which is then
    /// not lost either. No flag allows writing over the command's own inputs.
    pub(crate) fn check<'a>(
        self,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
        kind: Kind,
        out: Option<&PathBuf>,
    ) -> Result<(), Failure> {
        let Some((out, Ok(place))) = out.map(|out| (out, out.canonicalize())) else {
            return Ok(());
        };
        let (flag, name) = (kind.flag(), out.display());
        if is_input(&place, inputs) {
            Err(Failure::bad_input(format!("{flag} would overwrite the input {name}")))
        } else if self.force || !is_replaced(out) || holds_nothing_to_keep(&place, kind) {
            Ok(())
        } else {
            Err(Failure::bad_input(format!(
                "{flag} would overwrite {name}; give another name, or --force to replace it"
            )))
        }
    }
}

/// Whether it is one of `inputs`, or what a command would read in such a folder.
fn is_input<'a>(place: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> bool {
    let is_data =
        |ending| READ_IN_FOLDERS.iter().any(|read| OsStr::eq_ignore_ascii_case(ending, read));
    let folder = place.parent().filter(|_| place.extension().is_some_and(is_data));
    let mut inputs = inputs.into_iter().filter_map(|input| input.canonicalize().ok());
    inputs.any(|input| input == place || Some(&*input) == folder)
}

fn holds_nothing_to_keep(file: &Path, kind: Kind) -> bool {
    let mut head = Vec::new();
    File::open(file).and_then(|file| file.take(HEAD).read_to_end(&mut head)).is_ok()
        && (head.is_empty() || kind.supersedes(&String::from_utf8_lossy(&head)))
}
