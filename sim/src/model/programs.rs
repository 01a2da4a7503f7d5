//! Unmodified programs to run on the hosts, in place of a protocol.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::Micros;

/// What to start, and where.
#[derive(Clone, Debug)]
pub struct Job {
    /// In the order of the file, and then of the hosts.
    pub starts: Vec<Start>,
    /// Where the programs start.
    pub directory: PathBuf,
    /// Folders in which what the programs write is really written.
    pub keep: Vec<PathBuf>,
    /// None if the seed picks one.
    pub scheduler: Option<Scheduler>,
    /// How long a thread may compute without a system call.
    pub patience: Duration,
}

impl Job {
    const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

    pub(crate) fn new(starts: Vec<Start>, directory: PathBuf) -> Self {
        Self {
            starts,
            directory,
            keep: Vec::new(),
            scheduler: None,
            patience: Self::DEFAULT_PATIENCE,
        }
    }
}

/// One command on one host.
#[derive(Clone, Debug)]
pub struct Start {
    /// The host's place in the scenario.
    pub host: usize,
    /// The program and its arguments.
    pub command: Arc<[String]>,
    /// Its environment, beyond what every program gets.
    pub env: Arc<BTreeMap<String, String>>,
    /// When it starts, in microseconds.
    pub at: Micros,
}

/// How the next thread to run is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scheduler {
    /// Any that can run.
    Random,
    /// The one with the highest random priority. Now and then that drops to the lowest.
    Pct,
}
