//! From the files and folders on a command line to scenario files.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::exit::Failure;

/// Folders are searched for `*.toml`, in an order that is the same on every machine. Hidden entries
/// and the sweep's own output are left out.
pub(super) fn scenarios(paths: &[PathBuf], output: Option<&Path>) -> Result<Vec<PathBuf>, Failure> {
    let output = output.and_then(|folder| folder.join(super::failures::FOLDER).canonicalize().ok());
    let is_searched = |entry: &DirEntry| {
        let is_output = output.is_some() && entry.path().canonicalize().ok() == output;
        entry.depth() == 0 || !(is_output || entry.file_name().as_encoded_bytes().starts_with(b"."))
    };
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        for entry in WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_searched)
        {
            let entry = entry.map_err(|error| {
                Failure::bad_input(format!("cannot search {}: {error}", path.display()))
            })?;
            if entry.file_type().is_file()
                && entry
                    .path()
                    .extension()
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            {
                files.push(entry.into_path());
            }
        }
        if files.len() == before {
            return Err(Failure::bad_input(format!(
                "there is no .toml file in {}",
                path.display()
            )));
        }
    }
    Ok(files)
}
