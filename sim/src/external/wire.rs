//! The lines that a program reads and writes. `docs/reference/conversation.md` is their reference.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wireup_protocol::{Boot, Input, Output};

use super::finding::{Finding, JUNK};

pub(super) const FORMAT: u64 = 1;

/// A program's first line.
#[derive(Debug, Deserialize)]
pub(super) struct Greeting {
    #[serde(rename = "format")]
    _format: u64,
    /// Whether a `start` makes it forget everything, so that one process can serve many runs.
    #[serde(default)]
    pub(super) reusable: bool,
    #[serde(default)]
    pub(super) profiles: Vec<String>,
    #[serde(default)]
    pub(super) marks: Vec<String>,
    pub(super) links_per_rail: Option<u32>,
}

/// What a scenario's `[protocol]` table says to a program.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Setup {
    pub(super) profile: String,
    pub(super) backlog: Option<u32>,
    pub(super) deadline: Duration,
    pub(super) mca: BTreeMap<String, toml::Value>,
    pub(super) settings: toml::Table,
    /// Whether answers are to have their `state`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) tell_state: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Event<'a> {
    Start {
        boot: &'a Boot,
        #[serde(flatten)]
        setup: &'a Setup,
    },
    Input(&'a Input<String>),
}

impl Event<'_> {
    pub(super) fn line(&self, step: u64) -> Vec<u8> {
        #[derive(Serialize)]
        struct Line<'a> {
            step: u64,
            #[serde(flatten)]
            event: &'a Event<'a>,
        }
        let mut line = serde_json::to_vec(&Line { step, event: self }).expect("it is plain data");
        line.push(b'\n');
        line
    }

    /// Such as "on `read`".
    pub(super) fn when(&self) -> String {
        let Self::Input(input) = self else { return "on `start`".to_owned() };
        let text = serde_json::to_string(input).unwrap_or_default();
        format!("on `{}`", text.split('"').nth(1).unwrap_or_default())
    }
}

/// The format that a first line claims, which decides what else it may hold.
pub(super) fn format_of(line: &[u8]) -> Option<u64> {
    serde_json::from_slice::<Value>(line).ok()?.get("format")?.as_u64()
}

pub(super) fn greeting(line: &[u8]) -> Result<Greeting, Finding> {
    parse(line, r#"something other than {"format":1}"#)
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an object with `step` and `outputs`")]
pub(super) struct Answer {
    step: u64,
    pub(super) outputs: Vec<Output<String>>,
    /// The program's claim: at the same rank, equal values have the same future.
    pub(super) state: Option<Value>,
}

pub(super) fn answer(line: &[u8], step: u64) -> Result<Answer, Finding> {
    let answer: Answer = parse(line, "something other than an answer")?;
    if answer.step != step {
        return Err(Finding::new(JUNK, "answered another step").with("printed", line));
    }
    Ok(answer)
}

fn parse<T: DeserializeOwned>(line: &[u8], what: &str) -> Result<T, Finding> {
    let (mut reader, mut unknown) = (serde_json::Deserializer::from_slice(line), None);
    let parsed = serde_ignored::deserialize(&mut reader, |path| {
        unknown.get_or_insert_with(|| path.to_string());
    });
    let problem = match (unknown, parsed.and_then(|value| reader.end().map(|()| value))) {
        (None, Ok(value)) => return Ok(value),
        (Some(path), _) => format!("unknown key `{}`", path.rsplit('.').next().unwrap_or_default()),
        (None, Err(error)) if error.is_data() => error.to_string(),
        (None, Err(error)) => format!("it is not JSON ({error}); logs belong on stderr"),
    };
    Err(Finding::new(JUNK, format!("printed {what}"))
        .with("printed", line)
        .with("problem", problem))
}
