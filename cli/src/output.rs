//! Writing to the terminal and to files without surprises.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;
use wireup_sim::Scenario;

use crate::exit::Failure;
use crate::signals;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Text from users' files must not be able to steer the terminal.
pub(crate) fn harmless(text: &str) -> String {
    text.chars().map(|c| if steers(c) { '\u{fffd}' } else { c }).collect()
}

/// Nor may it pass for a line of ours.
pub(crate) fn one_line(text: &str) -> String {
    harmless(text).replace('\n', "\u{fffd}")
}

/// A summary below its scenario's description, whose later lines are set in so that none passes for a verdict.
pub(crate) fn described(description: Option<&str>, lines: &[String]) -> String {
    let description = description.map(|text| text.trim_end().replace('\n', "\n  "));
    let lines = description.into_iter().chain(lines.iter().map(|line| one_line(line)));
    lines.map(|line| line + "\n").collect()
}

/// Controls, what reorders or breaks lines of text, and what XML cannot hold.
fn steers(c: char) -> bool {
    (c.is_control() && c != '\n')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// JSON with the same meaning, in which every character that steers, and each of `also`, is an escape.
pub(crate) fn harmless_json(value: &impl Serialize, also: &[char]) -> String {
    let json = serde_json::to_string(value).expect("results are plain data");
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if steers(c) || also.contains(&c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub(crate) fn print(text: &str) -> Result<(), Failure> {
    to_stdout(&harmless(text))
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    to_stdout(&(harmless_json(value, &[]) + "\n"))
}

pub(crate) fn eprint(text: &str) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

/// Says why the command failed, and returns its exit status.
pub(crate) fn report(failure: Failure) -> u8 {
    eprint(&failure.line().unwrap_or_default());
    failure.status()
}

/// Prints what `--help` or `--version` asks for, in colour where that suits.
pub(crate) fn print_help(help: &clap::Error) -> Result<(), Failure> {
    flushed(help.print())
}

fn to_stdout(text: &str) -> Result<(), Failure> {
    flushed(io::stdout().write_all(text.as_bytes()))
}

/// A reader that has gone away, such as `head`, is no failure.
fn flushed(written: io::Result<()>) -> Result<(), Failure> {
    match written.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::environment(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a file whole or not at all, also behind a link. A device or a pipe is written through.
pub(crate) fn write_file<T>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> Result<T, Failure> {
    write_file_for(Readers::Usual, path, fill)
}

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    /// Those of the file that it replaces, or of any new file.
    Usual,
    Owner,
}

pub(crate) fn write_file_for<T>(
    readers: Readers,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> Result<T, Failure> {
    let write = || {
        let Some(place) = place_of(path) else {
            return fill_buffered(&File::options().append(true).open(path)?, fill);
        };
        let (draft, value) = draft_for(readers, &place, fill)?;
        if let (Readers::Usual, Ok(old)) = (readers, fs::metadata(&place)) {
            // Some file systems have no permissions.
            let _ = draft.as_file().set_permissions(old.permissions());
        }
        draft.persist(place)?;
        Ok(value)
    };
    write().map_err(|error| Failure::writing(path, &error))
}

/// As [`write_file`], but it fails with `AlreadyExists` sooner than replace anything.
pub(crate) fn write_new_file(readers: Readers, path: &Path, text: &str) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    draft_for(readers, path, |file| file.write_all(text.as_bytes()))?.0.persist_noclobber(path)?;
    Ok(())
}

pub(crate) fn write_scenario(path: &Path, scenario: &Scenario) -> Result<(), Failure> {
    let text = scenario.to_toml_in(folder_of(path));
    write_file(path, |file| file.write_all(text.as_bytes()))
}

/// Whether writing puts a new file in its place, and does not go through to a device or a pipe.
pub(crate) fn is_replaced(path: &Path) -> bool {
    place_of(path).is_some()
}

/// Where the file is or will be, at the end of any links. None for what cannot be replaced.
fn place_of(path: &Path) -> Option<PathBuf> {
    let mut place = path.to_owned();
    for _ in 0..MOST_LINKS {
        match fs::symlink_metadata(&place) {
            Ok(found) if found.is_symlink() => {
                let folder = folder_of(&place).canonicalize().ok()?;
                // Such as /dev/stdout, which stands for an open file and not for its name.
                if folder.starts_with("/proc") {
                    return None;
                }
                place = folder.join(fs::read_link(&place).ok()?);
            }
            Ok(found) if !found.is_file() => return None,
            _ => return Some(place),
        }
    }
    None
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_for<T>(
    readers: Readers,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<(NamedTempFile, T)> {
    let mode = if readers == Readers::Owner { 0o600 } else { 0o666 };
    let draft = signals::draft(|| {
        tempfile::Builder::new().prefix(".wireup-").make_in(folder_of(path), |path| {
            File::options().write(true).create_new(true).mode(mode).open(path)
        })
    })?;
    let value = fill_buffered(draft.as_file(), fill)?;
    draft.as_file().sync_all()?;
    Ok((draft, value))
}

fn fill_buffered<T>(
    file: &File,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let mut writer = BufWriter::new(file);
    let value = fill(&mut writer)?;
    writer.flush().map(|()| value)
}
