//! Writing a scenario in the layout that a person would use.

use serde::Serialize;
use toml::{Table, Value};

use super::spec::Spec;

/// Lists that are wider than this get a line for each item.
const WIDTH: usize = 80;

pub(super) fn inline(value: &impl Serialize) -> String {
    Value::try_from(value).expect("a scenario is plain data").to_string()
}

pub(super) fn document(spec: &Spec) -> String {
    // TOML's integers are signed, though its reader takes larger ones.
    let table = Table::try_from(Spec { seed: 0, format: None, ..spec.clone() })
        .expect("a scenario is plain data");
    let mut text = format!("format = {}\n", super::spec::FORMAT);
    let is_section = |value: &Value| value.is_table() || value.is_array();
    write_keys(&mut text, table.iter().filter(|(_, value)| !is_section(value)));
    if spec.seed != 0 {
        text += &format!("seed = {}\n", spec.seed);
    }
    for (name, value) in &table {
        match value {
            Value::Table(section) => write_section(&mut text, name, section),
            Value::Array(items) => {
                for item in items.iter().filter_map(Value::as_table) {
                    text += &format!("\n[[{name}]]\n");
                    write_keys(&mut text, item.iter());
                }
            }
            _ => {}
        }
    }
    text
}

fn write_section(text: &mut String, name: &str, section: &Table) {
    *text += &format!("\n[{name}]\n");
    write_keys(text, section.iter().filter(|(_, value)| !value.is_table()));
    for (key, inner) in section.iter().filter_map(|(key, value)| Some((key, value.as_table()?))) {
        write_section(text, &format!("{name}.{}", quoted(key)), inner);
    }
}

fn write_keys<'a>(text: &mut String, keys: impl Iterator<Item = (&'a String, &'a Value)>) {
    for (key, value) in keys {
        let written = match (value.to_string(), value) {
            (line, Value::Array(items)) if line.len() > WIDTH => {
                format!(
                    "[\n{}]",
                    items.iter().map(|item| format!("  {item},\n")).collect::<String>()
                )
            }
            (line, _) => line,
        };
        *text += &format!("{} = {written}\n", quoted(key));
    }
}

fn quoted(key: &str) -> String {
    let bare =
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if bare { key.to_owned() } else { serde_json::Value::from(key).to_string() }
}
