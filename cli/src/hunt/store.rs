//! The file for each shard, in the folder that `sweep --out` keeps.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use wireup_sim::sweep::{Progress, Shard, Sweep};

use crate::exit::Failure;
use crate::output::{eprint, write_file};

const MAX_SHARD_BYTES: u64 = 256 << 20;

pub(super) struct Store {
    folder: PathBuf,
}

impl Store {
    pub(super) fn create(folder: &Path) -> Result<Self, Failure> {
        fs::create_dir_all(folder).map_err(|error| Failure::writing(folder, &error))?;
        Ok(Self::open(folder))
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
        let saved_runs = saved.runs();
        let sweep = sweep.resume(saved).map_err(|mismatch| {
            Failure::bad_input(format!("{} is from another sweep: {mismatch}\n  help: give another --out folder, or delete that file", path.display()))
        })?;
        let (runs, planned) = (sweep.progress().runs(), sweep.progress().planned());
        if runs < saved_runs {
            eprint(
                "some saved runs are made again, such as a program's, whose imports may have changed; --resume keeps a program's\n",
            );
        }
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

    pub(super) fn merged(&self) -> Result<Progress, Failure> {
        Progress::merge(&self.shards()?).map_err(|mismatch| {
            Failure::bad_input(format!("cannot merge {}:\n  {mismatch}", self.folder.display()))
        })
    }

    /// Every `shard*.json`, each with its file's name.
    fn shards(&self) -> Result<Vec<(String, Progress)>, Failure> {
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

    fn shard_file(&self, shard: Shard) -> PathBuf {
        self.folder.join(format!("shard-{}-of-{}.json", shard.index(), shard.count()))
    }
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
