//! Errors in scenario files, with the line they are on and the likely mend.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use wireup_protocol::mca::McaError;
use wireup_protocol::text::suggest;

/// A scenario, or a capture that it names, cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ScenarioError(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Details {
    file: Option<PathBuf>,
    /// The number, from 1, and the text.
    line: Option<(usize, String)>,
    /// Leads from the top of the scenario to the value at fault, as in `faults.2.on`.
    keys: Vec<String>,
    problem: String,
    help: String,
}

pub(crate) type Result<T> = std::result::Result<T, ScenarioError>;

impl From<McaError> for ScenarioError {
    fn from(error: McaError) -> Self {
        Self::new(error.problem, error.help)
    }
}

impl ScenarioError {
    pub(crate) fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self(Details { problem: problem.into(), help: help.into(), ..Details::default() }.into())
    }

    /// The file at fault, unless the scenario was given as text.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line.as_ref().map(|(number, _)| *number)
    }

    /// Says that the error lies within `key`. Inner keys are given first.
    pub(crate) fn under(mut self, key: impl ToString) -> Self {
        self.0.keys.insert(0, key.to_string());
        self
    }

    pub(crate) fn on_line(mut self, number: usize, text: &str) -> Self {
        let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        self.0.line = Some((number, line.trim().chars().take(120).collect()));
        self
    }

    /// Places the error in a file, unless it has been placed in another, and finds its line.
    pub(crate) fn in_file(mut self, file: Option<&Path>, text: &str) -> Self {
        if self.0.file.is_some() {
            return self;
        }
        self.0.file = file.map(Path::to_owned);
        match self.offset_in(text) {
            Some(offset) if self.0.line.is_none() => self.on_line(line_at(text, offset), text),
            _ => self,
        }
    }

    pub(crate) fn from_toml(error: &toml::de::Error, text: &str) -> Self {
        let is_about_a_name =
            error.message().starts_with("unknown ") || error.message().starts_with("missing ");
        let bare =
            error.span().filter(|_| !is_about_a_name).and_then(|span| bare_word(text, span.start));
        let line = error.span().map_or(1, |span| line_at(text, span.start));
        let stray = error.span().filter(|_| !is_about_a_name).and_then(|span| stray_in(text, span));
        let is_fence =
            text.lines().nth(line - 1).is_some_and(|line| line.trim().starts_with("```"));
        let described = match (stray, bare) {
            _ if is_fence => Self::new("the line is a Markdown fence", "delete it and its twin"),
            (Some((what, mend)), _) => Self::new(format!("the line has {what}"), mend),
            (None, Some(word)) => Self::new(
                format!("`{word}` is not a TOML value"),
                format!("text needs quotes, as in \"{word}\""),
            ),
            (None, None) => Self::from_serde(error.message()),
        };
        described.on_line(line, text)
    }

    pub(crate) fn from_serde(message: &str) -> Self {
        let message = message.trim();
        // serde says: unknown field `x`, expected one of `a`, `b`
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        match (message.split(" `").next(), &*quoted) {
            (Some("unknown field"), [key, known @ ..]) if known.contains(&&*key.to_lowercase()) => {
                let help = format!("keys are in lower case: write `{}`", key.to_lowercase());
                Self::new(format!("unknown key `{key}`"), help)
            }
            (Some("unknown field"), [key, known @ ..]) => {
                Self::new(format!("unknown key `{key}`"), suggest(key, known))
            }
            (Some("unknown variant"), [name, known @ ..]) => {
                Self::new(format!("unknown value `{name}`"), suggest(name, known))
            }
            (Some("missing field"), ["protocol"]) => Self::new(
                "the [protocol] table is missing",
                "add [protocol] with, for example, name = \"tcp\"",
            ),
            (Some("missing field"), [key]) => {
                Self::new(format!("the key `{key}` is missing"), "add it to this table")
            }
            _ => {
                let message = message
                    .replace("expected u32", "expected a whole number from 0")
                    .replace("expected u64", "expected a whole number from 0");
                let mend = message.split_once("; ").or(message.split_once(", "));
                let (problem, help) = mend.unwrap_or((&message, ""));
                Self::new(problem, help)
            }
        }
    }

    /// Where the deepest of the keys that exists is written.
    fn offset_in(&self, text: &str) -> Option<usize> {
        self.0.keys.first()?;
        let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for key in &self.0.keys {
            let by_index = key.parse::<usize>().ok().and_then(|index| value.get(index));
            let Some(inner) = by_index.or_else(|| value.get(key.as_str())) else { break };
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        Some(offset)
    }
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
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

impl fmt::Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { file, line, problem, help, .. } = &*self.0;
        match (file, line) {
            (Some(file), Some((number, _))) => write!(f, "{}:{number}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some((number, _))) => write!(f, "line {number}: ")?,
            (None, None) => {}
        }
        f.write_str(problem)?;
        if let Some((number, text)) = line.as_ref().filter(|(_, text)| !text.is_empty()) {
            write!(f, "\n  {number} | {text}")?;
        }
        if !help.is_empty() {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

/// Adds the way to a value to any error about it.
pub(crate) trait Under {
    fn under(self, key: impl ToString) -> Self;
}

impl<T> Under for Result<T> {
    fn under(self, key: impl ToString) -> Self {
        self.map_err(|error| error.under(key))
    }
}

pub(crate) fn fail<T>(problem: impl Into<String>, help: impl Into<String>) -> Result<T> {
    Err(ScenarioError::new(problem, help))
}

/// Refuses a count beyond one of the limits that `docs/scenarios.md` states.
pub(crate) fn at_most(count: u64, limit: u64, what: &str) -> Result<()> {
    if count > limit {
        fail(format!("too many {what}: {count}"), format!("the limit is {limit}"))
    } else {
        Ok(())
    }
}
