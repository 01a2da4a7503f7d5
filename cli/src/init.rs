//! `wireup init`.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use wireup_protocol::text::file_argument;

use crate::exit::Failure;
use crate::output::{print, print_json, write_file, write_new_file};
use crate::protocols;

const STARTER: &str = include_str!("starter.toml");

#[derive(Args)]
#[command(after_help = "Example:\n  wireup init && wireup run job.toml")]
pub(crate) struct InitArgs {
    /// Where to write it
    #[arg(default_value = "job.toml")]
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON object instead of advice
    #[arg(long)]
    json: bool,
}

pub(crate) fn init(args: &InitArgs) -> Result<bool, Failure> {
    let name = args.file.to_string_lossy();
    if args.file.is_dir() {
        let example = args.file.join("job.toml");
        let message = format!("{name} is a folder; name a file, such as {}", example.display());
        return Err(Failure::bad_input(message));
    } else if args.force {
        write_file(&args.file, |file| file.write_all(STARTER.as_bytes()))?;
    } else {
        write_new_file(&args.file, STARTER).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Failure::bad_input(format!(
                "{name} already exists; give another name, or --force to replace it"
            )),
            _ => Failure::writing(&args.file, &error),
        })?;
    }
    if args.json {
        print_json(&json!({ "format": 1, "written": name }))?;
    } else {
        let path = file_argument(&name);
        let command = shlex::try_join([protocols::program(), "run", &path]).unwrap_or_default();
        print(&format!("wrote {name}; next: {command}\n"))?;
    }
    Ok(true)
}
