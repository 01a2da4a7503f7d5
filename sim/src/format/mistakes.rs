//! From what TOML's reader refuses to an error that says how to mend it.

use std::ops::Range;

use serde_json::Value;
use serde_path_to_error::{Path, Segment};
use toml::de::{DeTable, DeValue, Error};
use wireup_protocol::text::suggest;

use super::error::{ScenarioError, line_at, within};
use super::schema;

/// The text is not TOML.
pub(crate) fn of_syntax(error: &Error, text: &str) -> ScenarioError {
    let line = line_of(error, text);
    let is_fence = text.lines().nth(line - 1).is_some_and(|line| line.trim().starts_with("```"));
    let described = if is_fence {
        ScenarioError::new("the line is a Markdown fence", "delete it and its twin")
    } else if let Some((what, mend)) = error.span().and_then(|span| stray_in(text, span)) {
        ScenarioError::new(format!("the line has {what}"), mend)
    } else if let Some(word) = error.span().and_then(|span| bare_word(text, span.start)) {
        let help = format!("text needs quotes, as in \"{word}\"");
        ScenarioError::new(format!("`{word}` is not a TOML value"), help)
    } else {
        ScenarioError::new(error.message().trim(), "")
    };
    described.on_line(line, text)
}

/// The text is TOML, but no scenario. The schema says what was expected where the reader stopped.
pub(super) fn of_shape(error: &serde_path_to_error::Error<Error>, text: &str) -> ScenarioError {
    let keys = keys_of(error.path());
    let expected = schema::at(&keys);
    let described = unknown_key(&keys).or_else(|| missing_key(&keys, &expected, text));
    let described = described.unwrap_or_else(|| {
        let message = error.inner().message().trim();
        let is_count = expected["minimum"].is_u64() && expected["format"] != "double";
        // The readers of names, times and sizes put their advice after a semicolon.
        match message.split_once("; ") {
            Some((problem, help)) => ScenarioError::new(problem, help),
            None if is_count => ScenarioError::new(
                message,
                format!("give a whole number from {}", expected["minimum"]),
            ),
            None => ScenarioError::new(message, ""),
        }
    });
    described.on_line(line_of(error.inner(), text), text)
}

pub(crate) fn keys_of(path: &Path) -> Vec<String> {
    let key = |segment: &Segment| match segment {
        Segment::Seq { index } => index.to_string(),
        named => named.to_string(),
    };
    path.iter().map(key).collect()
}

fn unknown_key(keys: &[String]) -> Option<ScenarioError> {
    let (key, table) = keys.split_last()?;
    let table = schema::at(table);
    let known = table["properties"].as_object().filter(|known| !known.contains_key(key))?;
    let help = if known.contains_key(&key.to_lowercase()) {
        format!("keys are in lower case: write `{}`", key.to_lowercase())
    } else {
        suggest(key, known.keys())
    };
    Some(ScenarioError::new(format!("unknown key `{key}`"), help))
}

fn missing_key(keys: &[String], expected: &Value, text: &str) -> Option<ScenarioError> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let table = keys.iter().try_fold(&root, |value, key| Some(within(value, key)?.get_ref()))?;
    let mut required = expected["required"].as_array()?.iter().filter_map(Value::as_str);
    Some(match required.find(|&key| table.is_table() && table.get(key).is_none())? {
        "protocol" => ScenarioError::new(
            "the [protocol] table is missing",
            "add [protocol] with, for example, name = \"tcp\"",
        ),
        key => ScenarioError::new(format!("the key `{key}` is missing"), "add it to this table"),
    })
}

fn line_of(error: &Error, text: &str) -> usize {
    error.span().map_or(1, |span| line_at(text, span.start))
}

/// What a word processor or a web page has put at an error, which is hard to see, and its mend.
fn stray_in(text: &str, span: Range<usize>) -> Option<(String, &'static str)> {
    let at_fault = text.get(span.clone())?.lines().next().unwrap_or_default();
    // Within a string any character is at home.
    let unquoted = at_fault.split(['"', '\'']).next()?;
    let (before, after) = (text[..span.start].chars().next_back(), text[span.end..].chars().next());
    unquoted.chars().chain(before).chain(after).find_map(|c| {
        let (what, mend) = match c {
            '‘'..='‟' | '«' | '»' => ("a typographic quotation mark", "write a plain \""),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\0' => {
                ("an invisible character", "delete it, or type the line again")
            }
            _ if c.is_whitespace() && !c.is_ascii() => {
                ("a no-break or other special space", "write a plain space")
            }
            _ => return None,
        };
        Some((format!("{what} (U+{:04X})", u32::from(c)), mend))
    })
}

/// The unquoted text that stands as a key's value around `offset`. The parser takes `tcp` for a
/// misspelt `true` and `1ms` for a bad number, which points away from the mend.
fn bare_word(text: &str, offset: usize) -> Option<&str> {
    let in_word = |c: char| c.is_alphanumeric() || "-_./:*".contains(c);
    let before = text.get(..offset)?.trim_end_matches(in_word);
    let word = text[before.len()..].split(|c| !in_word(c)).next()?;
    let is_bare = !word.is_empty() && DeValue::parse(&word.to_lowercase()).is_err();
    (before.trim_end_matches([' ', '\t']).ends_with('=') && is_bare).then_some(word)
}
