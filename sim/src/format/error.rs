//! Errors in scenario files, with the line they are on and the likely mend.

use std::fmt;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use wireup_protocol::settings::SettingError;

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

impl From<SettingError> for ScenarioError {
    fn from(error: SettingError) -> Self {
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

    pub(crate) fn problem(&self) -> &str {
        &self.0.problem
    }

    /// Blames something other than a line of the file.
    pub(crate) fn because_of(mut self, cause: &str) -> Self {
        self.0.line = None;
        self.0.keys.clear();
        self.0.problem = format!("with {cause}: {}", self.0.problem);
        self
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

    /// Where the deepest of the keys that exists is written.
    fn offset_in(&self, text: &str) -> Option<usize> {
        self.0.keys.first()?;
        let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
        let mut value = &root;
        let mut offset = 0;
        for key in &self.0.keys {
            let Some(inner) = within(value, key) else { break };
            value = inner.get_ref();
            offset = inner.span().start;
        }
        Some(offset)
    }
}

/// An item of a list, or a value of a table.
pub(super) fn within<'a, 'i>(
    value: &'a DeValue<'i>,
    key: &str,
) -> Option<&'a Spanned<DeValue<'i>>> {
    key.parse::<usize>().ok().and_then(|index| value.get(index)).or_else(|| value.get(key))
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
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

/// Refuses a count beyond one of the limits that `docs/reference/limits.md` states.
pub(crate) fn at_most(count: u64, limit: u64, what: &str) -> Result<()> {
    if count > limit {
        fail(format!("too many {what}: {count}"), format!("the limit is {limit}"))
    } else {
        Ok(())
    }
}
