//! `--set KEY=VALUE`: changes to a scenario's text before it is read.

use std::fmt;
use std::str::FromStr;

use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::error::{Result, ScenarioError, fail};
use super::limits;

/// A key with dots, as in `hosts.0.count`, and a value in TOML. What is not TOML is text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    key: String,
    value: String,
}

impl FromStr for Change {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        limits::of_text(text).map_err(|error| error.to_string())?;
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if !key.is_empty() && !value.is_empty() => {
                Ok(Self { key: key.to_owned(), value: value.to_owned() })
            }
            _ => Err("write KEY=VALUE, such as hosts.0.count=8".to_owned()),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl Change {
    /// The key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value, as it was written.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// One change for each of several values with commas between them.
    pub fn split(&self) -> Vec<Self> {
        let values: Vec<String> = match format!("[{}]", self.value).parse::<Value>() {
            Ok(Value::Array(items)) => items.iter().map(Value::to_string).collect(),
            _ => self.value.split(',').map(str::to_owned).collect(),
        };
        values
            .iter()
            .map(|it| Self { key: self.key.clone(), value: it.trim().to_owned() })
            .collect()
    }

    fn apply(&self, document: &mut DocumentMut) -> Result<()> {
        let refuse = |help: String| fail(format!("cannot set `{}`", self.key), help);
        let Ok(keys) = toml_edit::Key::parse(&self.key) else {
            return refuse("write it with dots, as in hosts.0.count".to_owned());
        };
        let mut place = document.as_item_mut();
        for key in keys.iter().map(toml_edit::Key::get) {
            // An item of `[[table]]` can only be a table, and one of an inline list any value.
            if place.is_array_of_tables() {
                place.make_value();
            }
            let is_absent = place.as_table_like().is_some_and(TableLike::is_empty);
            let listed = place.as_array().map(|it| it.len());
            let listed = listed.or((is_absent && key.parse::<usize>().is_ok()).then_some(0));
            place = match (listed, key.parse::<usize>()) {
                (Some(len), Ok(index)) if index < len => &mut place[index],
                (Some(len), _) => {
                    return refuse(format!(
                        "`{key}` is no place in a list of {len}, counted from 0"
                    ));
                }
                (None, _) if place.is_table_like() => {
                    let is_inline = place.is_inline_table();
                    entry(place.as_table_like_mut().expect("it is one"), key, is_inline)
                }
                (None, _) => return refuse(format!("what comes before `{key}` is no table")),
            };
        }
        // A name such as `4` or `true` stays text where the file has text.
        let parsed =
            self.value.parse::<Value>().ok().filter(|new| !place.is_str() || !is_word(new));
        *place = Item::Value(parsed.unwrap_or_else(|| self.value.as_str().into()));
        Ok(())
    }
}

fn is_word(value: &Value) -> bool {
    !(value.is_str() || value.is_array() || value.is_inline_table())
}

fn entry<'a>(table: &'a mut dyn TableLike, key: &str, is_inline: bool) -> &'a mut Item {
    let new = Table::new();
    let new =
        if is_inline { Item::Value(new.into_inline_table().into()) } else { Item::Table(new) };
    table.entry(key).or_insert(new)
}

/// Refuses a profile that would silently undo a change.
pub(crate) fn must_leave_profile(changes: &[Change]) -> Result<()> {
    if changes.iter().any(|change| change.key == "protocol.profile") {
        return fail("both --profile and --set give the profile", "leave one out");
    }
    Ok(())
}

/// Reads a file with the changes made. An error names the file's line only if the file has it too.
pub(crate) fn read<T>(
    text: &str,
    changes: &[Change],
    read: impl Fn(&str) -> Result<T>,
) -> Result<T> {
    let is_parsed = !changes.is_empty() && limits::of_text(text).is_ok();
    let Some(mut document) = is_parsed.then(|| text.parse::<DocumentMut>().ok()).flatten() else {
        return read(text);
    };
    changes.iter().try_for_each(|change| change.apply(&mut document))?;
    read(&document.to_string()).map_err(|error: ScenarioError| match read(text) {
        Err(own) if own.problem() == error.problem() => own,
        _ => {
            let flags: Vec<_> = changes.iter().map(|change| format!("--set {change}")).collect();
            error.because_of(&flags.join(" "))
        }
    })
}
