//! The JSON in a capture. Prompts and titles may stand around it.

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};
use wireup_protocol::host::capture::Capture;

use super::link::Link;
use super::paste::Line;
use super::{Content, Reading, rule};
use crate::format::error::{Result, ScenarioError, fail};

const HELP: &str = "save it again with `ip -j addr > FILE` or `ip -j route > FILE`";

pub(super) fn opens(text: &str) -> bool {
    let goes_on =
        |rest: &str, with: &[char]| rest.is_empty() || rest.trim_start().starts_with(with);
    text.strip_prefix('[').is_some_and(|rest| goes_on(rest, &['{', ']']))
        || text.strip_prefix('{').is_some_and(|rest| goes_on(rest, &['"']))
}

/// Reads every JSON value into `reading`, and returns the lines that are no part of one.
pub(super) fn take<'a>(
    lines: &[Line<'a>],
    content: Content,
    reading: &mut Reading,
) -> Result<Vec<Line<'a>>> {
    // Terminals and `srun -l` break long lines anywhere, and JSON needs no line end.
    let (mut joined, mut starts) = (String::new(), Vec::new());
    for line in lines {
        starts.push(joined.len());
        joined.push_str(line.text);
    }
    let line_at = |offset| &lines[starts.partition_point(|&start| start <= offset) - 1];
    let (mut others, mut read_to) = (Vec::new(), 0);
    for (line, &start) in lines.iter().zip(&starts) {
        if start < read_to {
            continue;
        }
        let mut start = start;
        if !opens(line.text) {
            others.push(*line);
            continue;
        }
        // `cat` joins files that lack a last line end.
        loop {
            let mut values = Deserializer::from_str(&joined[start..]).into_iter::<Value>();
            let value = values.next().transpose().map_err(|error| {
                let problem = if error.is_eof() { "is cut short" } else { "is damaged" };
                let is_firewall =
                    joined[start..].trim_start_matches(['{', ' ']).starts_with("\"nftables");
                let help = if is_firewall { "save `nft -j list ruleset` again" } else { HELP };
                line_at(start + error.column().saturating_sub(1))
                    .error(format!("the JSON {problem}"), help)
            })?;
            add(value.unwrap_or_default(), line_at(start), content, reading)?;
            start += values.byte_offset();
            if !joined[start..].starts_with("[{") {
                break;
            }
        }
        read_to = start;
    }
    Ok(others)
}

/// Whether a text has a key that only the JSON of a capture has.
pub(super) fn has_known_key(text: &str) -> bool {
    ["\"ifname\"", "\"dst\"", "\"nftables\"", "\"policy_routing\""]
        .iter()
        .any(|key| text.contains(key))
}

fn add(value: Value, line: &Line, content: Content, reading: &mut Reading) -> Result<()> {
    if value.get("nftables").is_some() {
        return reading.firewall.add_json(&value, line);
    }
    let items = match tidied(value) {
        value if value.get("format").is_some() => return collected(value, reading),
        Value::Array(items) => items,
        one => vec![one],
    };
    reading.routing.is_present |= items.is_empty();
    let mut rules = Vec::new();
    for item in items {
        if let Some(rule) = item.as_object().filter(|item| item.contains_key("priority")) {
            rules.push(rule::as_text(rule));
        } else if item.get("dst").is_some() || item.get("id").is_some() {
            reading.routing.add(typed(item, line)?, content, line)?;
        } else if item.get("ifname").is_some() {
            reading.links.push(typed::<Link>(item, line)?.read_from_json(line)?);
        } else if !is_blank(&item) {
            let problem = "this JSON is the output of neither `ip -j addr` nor `ip -j route`";
            return Err(line.error(problem, HELP));
        }
    }
    rule::add(&rules, content, reading)
}

/// Takes the file that `wireup collect` writes.
fn collected(value: Value, reading: &mut Reading) -> Result<()> {
    let format = Capture::FORMAT;
    if value["format"] != format {
        let help =
            format!("this release reads format {format}; a later format needs a later wireup");
        return fail(format!("the file is in format {}", value["format"]), help);
    }
    let capture: Capture = serde_json::from_value(value).map_err(|error| {
        let problem = format!("this is not a file of `wireup collect`: {error}");
        ScenarioError::new(problem, "collect it again")
    })?;
    reading.name = Some(capture.host.clone());
    reading.is_unnamed = false;
    if reading.collected.replace(capture).is_some() {
        return fail("it holds several files of `wireup collect`", "give their folder instead");
    }
    Ok(())
}

/// `ip` prints an empty object for what a filter leaves out.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.iter().all(is_blank),
        _ => false,
    }
}

fn typed<T: DeserializeOwned>(value: Value, line: &Line) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| line.error(format!("this is not what `ip -j` prints: {error}"), HELP))
}

/// A key in another letter case would otherwise be passed over as unknown.
fn tidied(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key.trim().to_lowercase(), tidied(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(tidied).collect(),
        Value::String(text) => text.trim().into(),
        other => other,
    }
}
