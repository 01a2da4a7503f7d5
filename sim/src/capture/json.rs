//! The JSON in a capture. Prompts and titles may stand around it.

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};

use super::link::Link;
use super::paste::Line;
use super::{Capture, Content, collected, route};
use crate::scenario::error::Result;

const HELP: &str = "save it again with `ip -j addr > FILE` or `ip -j route > FILE`";

pub(super) fn opens(text: &str) -> bool {
    let goes_on =
        |rest: &str, with: &[char]| rest.is_empty() || rest.trim_start().starts_with(with);
    text.strip_prefix('[').is_some_and(|rest| goes_on(rest, &['{', ']']))
        || text.strip_prefix('{').is_some_and(|rest| goes_on(rest, &['"']))
}

/// Reads every JSON value into `capture`, and returns the lines that are no part of one.
pub(super) fn take<'a>(
    lines: &[Line<'a>],
    content: Content,
    capture: &mut Capture,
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
                line_at(start + error.column().saturating_sub(1))
                    .error(format!("the JSON {problem}"), HELP)
            })?;
            add(tidied(value.unwrap_or_default()), line_at(start), content, capture)?;
            start += values.byte_offset();
            if !joined[start..].starts_with("[{") {
                break;
            }
        }
        read_to = start;
    }
    Ok(others)
}

fn add(value: Value, line: &Line, content: Content, capture: &mut Capture) -> Result<()> {
    let items = match value {
        value if value.get("format").is_some() => return collected::read(value, capture),
        Value::Array(items) => items,
        one => vec![one],
    };
    capture.has_routes |= items.is_empty();
    for item in items {
        if item.get("dst").is_some() {
            capture.has_routes = true;
            capture.routes.extend(typed::<route::Entry>(item, line)?.into_spec(content)?);
        } else if item.get("ifname").is_some() {
            capture.links.push(typed::<Link>(item, line)?.read_from_json(line)?);
        } else if !is_blank(&item) {
            return Err(line
                .error("this JSON is the output of neither `ip -j addr` nor `ip -j route`", HELP));
        }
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
