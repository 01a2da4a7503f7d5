//! From the `[protocol]` table to the settings of a built-in protocol. Each family says which keys
//! its own table has.

use schemars::generate::SchemaSettings;
use serde_json::json;
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::settings::{Kind, Table, Value};
use wireup_protocol::text::suggest;

use super::error::{Result, ScenarioError, Under, fail};
use super::spec::ProtocolSpec;
use super::units::Span;

pub(crate) fn read(spec: &ProtocolSpec, profile: Profile, one_machine: bool) -> Result<Settings> {
    let mut settings = Settings::new(profile);
    read_table(&mut settings, "psm", &spec.psm)?;
    read_table(&mut settings, "mca", &spec.mca)?;
    // Unless a family claims it, this table is for a user's own protocol.
    if settings.table("settings").is_some() {
        read_table(&mut settings, "settings", &spec.settings)?;
    }
    if spec.deadline.is_some_and(|deadline| deadline.0.is_zero()) {
        return fail("the deadline is zero", "give a time, such as \"30s\"").under("deadline");
    }
    settings.change(|common| {
        common.backlog = spec.backlog;
        common.deadline = spec.deadline.map_or(common.deadline, |deadline| deadline.0);
        if one_machine {
            common.keep_to_one_machine();
        }
    });
    Ok(settings)
}

fn read_table<'a>(
    settings: &mut Settings,
    name: &str,
    entries: impl IntoIterator<Item = (&'a String, &'a toml::Value)>,
) -> Result<()> {
    for (key, given) in entries {
        let Some(table) = settings.table(name) else {
            let problem = format!("[protocol.{name}] has no effect on this protocol");
            return fail(problem, "leave it out, or name the protocol that it is for").under(name);
        };
        set(settings, table, key, given).under(key).under(name)?;
    }
    Ok(())
}

fn set(settings: &mut Settings, table: Table, key: &str, given: &toml::Value) -> Result<()> {
    let text;
    let value = if table.keys.is_empty() {
        text = as_text(key, given)?;
        Value::Text(&text)
    } else if let Some(listed) = table.keys.iter().find(|listed| listed.name == key) {
        as_kind(listed.kind, key, given)?
    } else {
        let names = table.keys.iter().map(|listed| listed.name);
        return fail(format!("unknown key `{key}`"), suggest(key, names));
    };
    Ok(settings.set(table.name, key, value)?)
}

fn as_text(key: &str, given: &toml::Value) -> Result<String> {
    match given {
        toml::Value::String(text) => Ok(text.clone()),
        toml::Value::Integer(_) | toml::Value::Boolean(_) => Ok(given.to_string()),
        _ => fail(
            format!("{key} must be a string or a whole number"),
            "write a list as one string: \"lo,docker0\"",
        ),
    }
}

fn as_kind(kind: Kind, key: &str, given: &toml::Value) -> Result<Value<'static>> {
    match kind {
        Kind::Time => match given.clone().try_into() {
            Ok(Span(time)) => Ok(Value::Time(time)),
            Err(error) => Err(ScenarioError::new(error.message(), "")),
        },
        Kind::Count => match given.as_integer().map(u32::try_from) {
            Some(Ok(count @ 1..)) => Ok(Value::Count(count)),
            _ => fail(
                format!("{key} cannot be {given}"),
                format!("use a whole number from 1 to {}", u32::MAX),
            ),
        },
        Kind::OneOf(names) => {
            let given = as_text(key, given)?;
            let tidy = given.trim().replace('_', "-");
            match names.iter().find(|name| name.eq_ignore_ascii_case(&tidy)) {
                Some(name) => Ok(Value::Text(name)),
                None => fail(format!("unknown value `{given}`"), suggest(&given, names)),
            }
        }
    }
}

/// Each table that is one family's alone and lists its keys, with a JSON Schema for each key.
pub(super) fn schemas() -> impl Iterator<Item = (&'static str, serde_json::Value)> {
    let of_kind = |kind| match kind {
        Kind::Time => {
            let inlined =
                SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
            inlined.into_generator().subschema_for::<Span>().to_value()
        }
        Kind::Count => json!({ "type": "integer", "minimum": 1, "maximum": u32::MAX }),
        Kind::OneOf(names) => json!({ "type": "string", "enum": names }),
    };
    Settings::tables().filter(|table| !table.keys.is_empty() && table.name != "settings").map(
        move |table| {
            let keys = table.keys.iter().map(|key| {
                let mut schema = of_kind(key.kind);
                schema["description"] = key.about.into();
                (key.name, schema)
            });
            (table.name, keys.collect())
        },
    )
}
