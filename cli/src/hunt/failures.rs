//! The small scenario that `sweep --out` and `merge` write for each cause of failure.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use wireup_sim::sweep::{Cause, Progress, SweepResult};
use wireup_sim::{NotShrunk, Scenario, ShrinkLimit};
use xxhash_rust::xxh3::xxh3_64;

use super::shrink::{self, Budget};
use crate::exit::Failure;
use crate::output::{eprint, one_line, write_file};
use crate::overwrite::Overwrite;
use crate::protocols;
use crate::signals::is_interrupted;

/// Within the folder that `--out` names.
pub(super) const FOLDER: &str = "failures";
/// Begins a file's last line, which shows whether the rest has been edited.
const SEAL: &str = "# A sweep replaces this file unless it has been edited. Checksum: ";

/// A file's name follows from its scenario and cause, so shards that find the same bug write the
/// same file, and a merge writes it once more from the lowest seed of all.
pub(super) fn shrink_all(
    out: &Path,
    progress: &Progress,
    result: &mut SweepResult,
    budget: Budget,
    overwrite: Overwrite,
) -> Result<(), Failure> {
    // Shrinking may take long, and be killed.
    for found in &result.scenarios {
        for Cause { seed, cause, .. } in &found.causes {
            eprint(&(one_line(&format!("found in {}, seed {seed}: {cause}", found.file)) + "\n"));
        }
    }
    let folder = out.join(FOLDER);
    let failing = result.scenarios.iter_mut().enumerate();
    for (index, found) in failing.filter(|(_, found)| !found.causes.is_empty()) {
        let scenario = progress.scenario(index, protocols::known()).map_err(|error| {
            let file = &found.file;
            Failure::bad_input(format!("cannot shrink {file}, as the shards hold it: {error}"))
        })?;
        fs::create_dir_all(&folder).map_err(|error| Failure::writing(&folder, &error))?;
        for cause in &mut found.causes {
            if is_interrupted() {
                return Ok(());
            }
            let path = folder.join(file_name(&found.file, &cause.kind));
            if shrink_one(&scenario, cause.seed, &path, budget, overwrite)? {
                cause.shrunk = Some(path.display().to_string());
            }
        }
    }
    Ok(())
}

/// Whether the file now shows the failure.
fn shrink_one(
    scenario: &Scenario,
    seed: u64,
    path: &Path,
    budget: Budget,
    overwrite: Overwrite,
) -> Result<bool, Failure> {
    let skip = |why: &str| {
        eprint(&format!("seed {seed} is not shrunk: {why}\n"));
        Ok(false)
    };
    let shrunk = match shrink::with_progress(scenario, seed, budget) {
        Ok(shrunk) => shrunk,
        Err(NotShrunk::Passes) => return skip("it does not fail any more"),
        Err(NotShrunk::Unfinished(why)) => return skip(&why),
        Err(NotShrunk::Interrupted) => return Ok(false),
    };
    let text = shrunk.scenario.to_toml_in(path.parent().expect("it is in a folder"));
    if !overwrite.force && is_edited(path, &text) {
        return skip(&format!("{} has been edited; --force replaces it", path.display()));
    }
    // The file of an earlier sweep that was not interrupted is likely to be smaller.
    if shrunk.cut_short != Some(ShrinkLimit::Interrupted) || !path.exists() {
        write_file(path, |file| file.write_all(sealed(&text).as_bytes()))?;
    }
    Ok(true)
}

fn sealed(text: &str) -> String {
    format!("{text}\n{SEAL}{:016x}\n", xxh3_64(text.as_bytes()))
}

/// Whether there is a file that is neither as a sweep sealed it, nor the same as `new`.
fn is_edited(path: &Path, new: &str) -> bool {
    match fs::read_to_string(path) {
        Ok(old) => {
            let text = old.rsplit_once(SEAL).and_then(|(text, _)| text.strip_suffix('\n'));
            old != new && text.is_none_or(|text| sealed(text) != old)
        }
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

/// Such as `chaos-hang-3fa91c.toml`.
fn file_name(scenario: &str, cause: &str) -> String {
    let tidy = |text: &str| {
        text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect::<String>()
    };
    let stem = Path::new(scenario).file_stem().unwrap_or_default().to_string_lossy();
    let kind = cause.split(['/', ':', ' ']).next().unwrap_or_default();
    let hash = xxh3_64(format!("{scenario}\n{cause}").as_bytes());
    format!("{}-{}-{:08x}.toml", tidy(&stem), tidy(kind), hash as u32)
}
