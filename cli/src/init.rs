//! `wireup init`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use wireup_protocol::text::file_argument;

use crate::exit::Failure;
use crate::output::{Readers, print, print_json, write_file, write_new_file};
use crate::protocols;

const STARTER: &str = include_str!("starter.toml");

/// Files of an example, each after its name. They are linked into this crate, so that its package has them.
macro_rules! example {
    ($language:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("starter/", $language, "/", $name)))),*]
    };
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  wireup init && wireup run job.toml\n  wireup init --python mine"
)]
pub(crate) struct InitArgs {
    /// Where to write it [default: job.toml, or for a protocol the folder mesh]
    path: Option<PathBuf>,
    /// Write a working protocol in Python, with its scenarios
    #[arg(long, conflicts_with = "rust")]
    python: bool,
    /// Write a crate with a working protocol, its scenarios and a snapshot test
    #[arg(long)]
    rust: bool,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    /// Print one JSON object instead of advice
    #[arg(long)]
    json: bool,
}

pub(crate) fn init(args: &InitArgs) -> Result<bool, Failure> {
    let is_folder = args.python || args.rust;
    let path = args.path.clone().unwrap_or(if is_folder { "mesh" } else { "job.toml" }.into());
    let name = path.to_string_lossy();
    let argument = |path: &Path| file_argument(&path.to_string_lossy());
    let within = |(name, text): (&str, String)| (path.join(name), text);
    let command = |words: &[&str]| shlex::try_join(words.iter().copied()).unwrap_or_default();
    let (files, next): (Vec<_>, _) = if args.python {
        let files = example!("python": "job.toml", "pair.toml", "mesh.py")
            .map(|(name, text)| (name, text.into()));
        let job = argument(&path.join("job.toml"));
        (files.map(within).into(), command(&[protocols::program(), "sweep", &job, "--allow-exec"]))
    } else if args.rust {
        let next = format!("{} && cargo test", command(&["cd", &argument(&path)]));
        (rust_crate().into_iter().map(within).collect(), next)
    } else if path.is_dir() {
        let example = path.join("job.toml");
        let message = format!("{name} is a folder; name a file, such as {}", example.display());
        return Err(Failure::bad_input(message));
    } else {
        let next = command(&[protocols::program(), "run", &argument(&path)]);
        (vec![(path.clone(), STARTER.to_owned())], next)
    };
    // Nothing is written unless all can be.
    if let Some((file, _)) = files.iter().find(|(file, _)| !args.force && file.exists()) {
        return Err(exists(file));
    }
    for (file, text) in &files {
        if let Some(folder) = file.parent().filter(|_| is_folder) {
            std::fs::create_dir_all(folder).map_err(|error| Failure::writing(folder, &error))?;
        }
        write(file, text, args.force)?;
    }
    if args.json {
        print_json(&json!({ "format": 1, "written": name }))?;
    } else {
        print(&format!("wrote {name}; next: {next}\n"))?;
    }
    Ok(true)
}

fn write(file: &Path, text: &str, replaces: bool) -> Result<(), Failure> {
    if replaces {
        return write_file(file, |to| to.write_all(text.as_bytes()));
    }
    write_new_file(Readers::Usual, file, text).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => exists(file),
        _ => Failure::writing(file, &error),
    })
}

fn exists(file: &Path) -> Failure {
    let help = "give another name, or --force to replace it";
    Failure::bad_input(format!("{} already exists; {help}", file.display()))
}

/// The tutorial's crate with its bug mended. It depends on the sources that this binary was built from.
fn rust_crate() -> Vec<(&'static str, String)> {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut manifest = include_str!("starter/manifest.toml").to_owned();
    for name in ["cli", "protocol", "sim"] {
        // A package is unpacked under its own name and version, and has no workspace around it.
        let source = if own.ends_with("cli") {
            format!("path = {}", json!(own.with_file_name(name).to_string_lossy()))
        } else {
            format!("version = \"={}\"", env!("CARGO_PKG_VERSION"))
        };
        manifest = manifest.replace(&format!("path = \"WIREUP/{name}\""), &source);
    }
    let same =
        example!("rust": "job.toml", "pair.toml", "src/lib.rs", "src/main.rs", "src/invariants.rs");
    let [(node, racy)] = example!("rust": "src/node.rs");
    let own = [
        ("Cargo.toml", manifest),
        (node, racy.replace("                return;\n", "                continue;\n")),
        ("tests/protocol.rs", include_str!("starter/test.rs").to_owned()),
    ];
    same.into_iter().map(|(name, text)| (name, text.to_owned())).chain(own).collect()
}
