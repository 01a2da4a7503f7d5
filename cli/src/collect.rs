//! `wireup collect`.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use wireup_real::Collected;

use crate::exit::Failure;
use crate::output::{print, print_json, write_file};

#[derive(Args)]
#[command(after_help = "Example:\n  srun -N 16 wireup collect --out hosts && wireup explain hosts")]
pub(crate) struct CollectArgs {
    /// The folder in which to write HOST.wireup.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Use this instead of the host name, where hosts share one
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Print one JSON object instead of the file's name
    #[arg(long)]
    json: bool,
}

pub(crate) fn collect(args: &CollectArgs) -> Result<bool, Failure> {
    let collected = Collected::read(args.name.as_deref())?;
    // A host name may hold anything, and must neither leave the folder nor hide the file.
    let stem = collected.host().replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
    let stem = if stem.is_empty() || stem.starts_with('.') { format!("_{stem}") } else { stem };
    let path = args.out.join(format!("{stem}.wireup.json"));
    fs::create_dir_all(&args.out).map_err(|error| Failure::writing(&args.out, &error))?;
    write_file(&path, |file| {
        serde_json::to_writer_pretty(&mut *file, &collected)?;
        writeln!(file)
    })?;
    if args.json {
        print_json(
            &json!({ "format": 1, "host": collected.host(), "file": path.to_string_lossy() }),
        )?;
    } else {
        print(&format!("wrote {}\n", path.display()))?;
    }
    Ok(true)
}
