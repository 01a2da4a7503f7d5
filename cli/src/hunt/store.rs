//! The folder that `sweep --out` keeps: a file for each shard, and one for each cause of failure.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use wireup_sim::sweep::{Progress, Shard, Sweep, SweepResult};

use crate::exit::Failure;
use crate::output::{eprint, write_file};
use crate::protocols;

pub(super) const FAILURES: &str = "failures";
const MAX_SHARD_BYTES: u64 = 256 << 20;

pub(super) struct Store {
    folder: PathBuf,
}

impl Store {
    pub(super) fn create(folder: &Path) -> Result<Self, Failure> {
        create_folder(folder).map(|()| Self::open(folder))
    }

    pub(super) fn open(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    pub(super) fn resume(&self, sweep: Sweep, shard: Shard) -> Result<Sweep, Failure> {
        let path = self.shard_file(shard);
        let saved = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(sweep),
            text => parse(&path, text)?,
        };
        let (runs, planned) = (saved.runs(), saved.planned());
        let sweep = sweep.resume(saved).map_err(|mismatch| {
            Failure::bad_input(format!("{} is from another sweep: {mismatch}\n  help: give another --out folder, or delete that file", path.display()))
        })?;
        eprint(&format!("resuming from {}, with {runs} of {planned} runs made\n", path.display()));
        Ok(sweep)
    }

    pub(super) fn save(&self, progress: &Progress, shard: Shard) -> Result<(), Failure> {
        let json = progress.to_json();
        write_file(&self.shard_file(shard), |file| {
            // Better now than when a long sweep is merged.
            if json.len() as u64 > MAX_SHARD_BYTES {
                return Err(too_large());
            }
            file.write_all(json.as_bytes())
        })
    }

    /// Every `shard*.json`, each with its file's name.
    pub(super) fn shards(&self) -> Result<Vec<(String, Progress)>, Failure> {
        let unreadable =
            |error| Failure::bad_input(format!("cannot read {}: {error}", self.folder.display()));
        let mut shards = Vec::new();
        for entry in fs::read_dir(&self.folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if name.starts_with("shard") && name.ends_with(".json") {
                shards.push((name, parse(&path, read(&path))?));
            }
        }
        shards.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(shards)
    }

    /// A file's name follows from its scenario and cause, so shards that find the same bug write
    /// the same file, and a merge writes it once more from the lowest seed of all.
    pub(super) fn shrink_failures(
        &self,
        progress: &Progress,
        result: &mut SweepResult,
        stop: &AtomicBool,
    ) -> Result<(), Failure> {
        let failing = result.scenarios.iter_mut().enumerate();
        for (index, found) in failing.filter(|(_, found)| !found.causes.is_empty()) {
            let scenario = progress.scenario(index, protocols::known()).map_err(|error| {
                Failure::bad_input(format!(
                    "cannot shrink {}, as the shards hold it: {error}",
                    found.file
                ))
            })?;
            for cause in found.causes.iter_mut().take_while(|_| !stop.load(Ordering::Relaxed)) {
                let Some(shrunk) = scenario.shrink(cause.seed) else {
                    eprint(&format!(
                        "seed {} of {} does not fail in this release, so it is not shrunk\n",
                        cause.seed, found.file
                    ));
                    continue;
                };
                let path = self.folder.join(FAILURES).join(file_name(&found.file, &cause.cause));
                create_folder(&self.folder.join(FAILURES))?;
                super::write_scenario(&path, &shrunk.scenario)?;
                cause.shrunk = Some(path.display().to_string());
            }
        }
        Ok(())
    }

    fn shard_file(&self, shard: Shard) -> PathBuf {
        self.folder.join(format!("shard-{}-of-{}.json", shard.index(), shard.count()))
    }
}

fn create_folder(folder: &Path) -> Result<(), Failure> {
    fs::create_dir_all(folder).map_err(|error| Failure::writing(folder, &error))
}

fn read(path: &Path) -> io::Result<String> {
    let (file, mut text) = (fs::File::open(path)?, String::new());
    if file.metadata()?.len() > MAX_SHARD_BYTES
        || file.take(MAX_SHARD_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_SHARD_BYTES
    {
        return Err(too_large());
    }
    Ok(text)
}

fn too_large() -> io::Error {
    io::Error::other(format!("it is too large; the limit is {} MiB", MAX_SHARD_BYTES >> 20))
}

fn parse(path: &Path, text: io::Result<String>) -> Result<Progress, Failure> {
    let progress = text
        .map_err(|error| error.to_string())
        .and_then(|text| Progress::from_json(&text).map_err(|error| error.to_string()));
    progress
        .map_err(|problem| Failure::bad_input(format!("cannot read {}: {problem}", path.display())))
}

/// Such as `chaos-hang-3fa91c.toml`.
fn file_name(scenario: &str, cause: &str) -> String {
    let tidy = |text: &str| {
        text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect::<String>()
    };
    let stem = Path::new(scenario).file_stem().unwrap_or_default().to_string_lossy();
    let kind = cause.split([':', ' ']).next().unwrap_or_default();
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{scenario}\n{cause}").as_bytes());
    format!("{}-{}-{:08x}.toml", tidy(&stem), tidy(kind), hash as u32)
}
