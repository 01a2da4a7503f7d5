//! A file of MCA parameters, as `opal/util/keyval/keyval_lex.l` reads it.

use std::path::Path;

use super::sources::PREFIX;
use crate::advisor::Problem;

/// A carriage return is not among them, so it stays in a value.
const SPACES: [char; 4] = [' ', '\t', '\u{b}', '\u{c}'];

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// The settings in order. Where Open MPI would complain of a line and go on, this refuses it.
pub(super) fn read(path: &Path, text: &str) -> Result<Vec<(String, String)>, Problem> {
    if text.contains('\0') {
        let problem = format!("{} is not plain text, and may be UTF-16", path.display());
        return Err(Problem::new(problem, "Open MPI cannot read it either; save it as UTF-8"));
    }
    let mut found = Vec::new();
    let mut in_comment = false;
    for (number, line) in (1..).zip(text.split('\n')) {
        // Open MPI would take the whole file for its first line, which is often a comment.
        if line.trim().contains('\r') {
            let problem = "lines end in a carriage return (CR) alone";
            return Err(
                Problem::new(problem, "convert the file with mac2unix").on_line(path, number, line)
            );
        }
        let mut rest = line;
        loop {
            if in_comment {
                let Some((_, after)) = rest.split_once("*/") else { break };
                in_comment = false;
                rest = after;
            }
            // Open MPI complains of the last two, and loses nothing by it.
            rest = rest.trim_start_matches(|c| SPACES.contains(&c) || c == '\u{feff}' || c == '\r');
            if rest.is_empty() || rest.starts_with('#') || rest.starts_with("//") {
                break;
            } else if let Some(after) = rest.strip_prefix("/*") {
                in_comment = true;
                rest = after;
            } else {
                rest = statement(rest, &mut found).ok_or_else(|| {
                    let help = "write `name = value`, or start the line with #";
                    Problem::new("this is not an MCA parameter", help).on_line(path, number, line)
                })?;
            }
        }
    }
    Ok(found)
}

/// Reads `name = value`, `-mca name value` or `-x NAME=VALUE`, and returns the rest of the line.
fn statement<'a>(text: &'a str, found: &mut Vec<(String, String)>) -> Option<&'a str> {
    let (first, rest) = name(text)?;
    let (key, value, rest) = match (first, rest.strip_prefix('=')) {
        (key, Some(value)) => (key, value.trim_matches(SPACES), ""),
        ("-mca" | "--mca", _) => {
            let (key, rest) = name(rest)?;
            let (value, rest) = word(rest)?;
            (key, value, rest)
        }
        ("-x" | "--x", _) => {
            let (variable, rest) = name(rest)?;
            let Some(value) = rest.strip_prefix('=') else { return Some(rest) };
            let (value, rest) = word(value.trim_start_matches(SPACES))?;
            let Some(key) = variable.strip_prefix(PREFIX) else { return Some(rest) };
            (key, value, rest)
        }
        _ => return None,
    };
    found.push((key.to_owned(), value.to_owned()));
    Some(rest)
}

/// A name, and what follows it and any spaces.
fn name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
    (!name.is_empty()).then(|| (name, rest.trim_start_matches(SPACES)))
}

/// A value up to the next space, or between quotes, and what follows it.
fn word(text: &str) -> Option<(&str, &str)> {
    let quoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.split_once(quote));
    let bare = || text.split_at(text.find([' ', '\t']).unwrap_or(text.len()));
    (!text.is_empty()).then(|| quoted.unwrap_or_else(bare))
}
