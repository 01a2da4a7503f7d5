//! Recordings: a folder with `job.json`, and for each rank a log of JSON lines.

mod log;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wireup_protocol::job::Turn;
use wireup_protocol::{Boot, Rank};

pub(crate) use self::log::Log;
use crate::Error;
use crate::clock::Stamp;
use crate::control::Ending;
use crate::error::cannot;

pub(crate) const FORMAT: u32 = 1;
pub(crate) const JOB_FILE: &str = "job.json";
/// An output's longer byte strings are kept as a digest, since they follow from the inputs.
const LONGEST_KEPT: usize = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) format: u32,
    pub(crate) wireup: String,
    pub(crate) size: u32,
    /// Whether it ran on loopback only.
    pub(crate) local: bool,
    /// What the job was made from.
    pub(crate) description: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Line<I> {
    Start {
        format: u32,
        at: Stamp,
        boot: Boot,
        /// Whether `boot` lacks the table of fixed addresses, which is the same for all ranks and is
        /// in rank 0's log.
        #[serde(default)]
        shares_addresses: bool,
    },
    Input {
        at: Stamp,
        input: I,
    },
    /// It follows each start and each input.
    Outputs(Vec<Value>),
    Turn {
        at: Stamp,
        turn: Turn,
    },
    /// The idle time before a phase is over.
    Phase {
        at: Stamp,
    },
    End {
        at: Stamp,
        ending: Ending,
    },
}

pub(crate) fn log_file(folder: &Path, rank: Rank) -> PathBuf {
    folder.join(format!("rank-{rank}.jsonl"))
}

/// Makes the folder and writes what all ranks have in common. It never replaces a recording.
pub(crate) fn begin(folder: &Path, size: u32, local: bool, description: &str) -> Result<(), Error> {
    let path = folder.join(JOB_FILE);
    if path.exists() {
        return Err(Error::BadInput(format!(
            "{} already holds a recording; give another folder, or delete it",
            folder.display()
        )));
    }
    let header = Header {
        format: FORMAT,
        wireup: env!("CARGO_PKG_VERSION").to_owned(),
        size,
        local,
        description: description.to_owned(),
    };
    let text = serde_json::to_string(&header).expect("a header is plain data") + "\n";
    let write = || {
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new()
            .prefix(".wireup-")
            .make_in(folder, |path| File::create_new(path))?;
        draft.write_all(text.as_bytes())?;
        draft.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(cannot(format!("write {}", path.display())))
}

pub(crate) fn summarise(output: &impl Serialize) -> Value {
    fn shorten(value: &mut Value) {
        match value {
            Value::String(text) if text.len() > LONGEST_KEPT => {
                *text = format!("xxh3:{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
            }
            Value::Object(fields) => fields.values_mut().for_each(shorten),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(output).unwrap_or_default();
    shorten(&mut value);
    value
}
