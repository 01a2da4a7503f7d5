//! Writing to the terminal and to files without surprises.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use serde::Serialize;

use crate::exit::Failure;

/// Text from users' files must not be able to steer the terminal.
pub(crate) fn harmless(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { '\u{fffd}' } else { c }).collect()
}

pub(crate) fn print(text: &str) -> Result<(), Failure> {
    to_stdout(&harmless(text))
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    to_stdout(&(serde_json::to_string(value).expect("results are plain data") + "\n"))
}

pub(crate) fn eprint(text: &str) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

/// A reader that has gone away, such as `head`, is no failure.
fn to_stdout(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::environment(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a file whole or not at all. A device, a pipe or a link is written through instead.
pub(crate) fn write_file<T>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> Result<T, Failure> {
    let fill_buffered = |file: &File| {
        let mut writer = BufWriter::new(file);
        let value = fill(&mut writer)?;
        writer.flush().map(|()| value)
    };
    let write = || {
        if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return fill_buffered(&File::create(path)?);
        }
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Made as any other file would be, and not for its owner alone.
        let draft = tempfile::Builder::new()
            .prefix(".wireup-")
            .make_in(folder, |path| File::create_new(path))?;
        let value = fill_buffered(draft.as_file())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(value)
    };
    write().map_err(|error| Failure::writing(path, &error))
}
