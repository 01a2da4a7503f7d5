//! The JSON Schema of scenario files, made from the types that read them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::FaultKind;
use super::any_case::names_of;
use super::spec::Spec;
use crate::Protocols;

impl Protocols {
    /// A JSON Schema (draft 7) for scenarios that name these protocols. It knows keys, types and
    /// names in their usual spelling, but not what needs the whole file, such as which hosts exist.
    pub fn schema(&self) -> String {
        let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null));
        let mut schema = settings.into_generator().into_root_schema_for::<Spec>().to_value();
        schema["title"] = "wireup scenario".into();
        schema["definitions"]["ProtocolSpec"]["anyOf"] = self.profile_rules().into();
        schema["definitions"]["FaultSpec"]["allOf"] = FaultKind::all().map(key_rule).collect();
        format!("{schema:#}\n")
    }

    /// Each protocol has its own profiles, and a program may have any.
    fn profile_rules(&self) -> Vec<Value> {
        let mut profiles: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (profile, _) in self.profiles() {
            profiles.entry(profile.protocol).or_default().push(profile.name);
        }
        let rule = |(name, profiles)| {
            json!({
                "required": ["name"],
                "properties": { "name": { "const": name }, "profile": { "enum": profiles } },
            })
        };
        profiles.into_iter().map(rule).chain([json!({ "required": ["command"] })]).collect()
    }
}

fn key_rule(kind: FaultKind) -> Value {
    let keys = [&["kind", "after", "at"], kind.keys].concat();
    json!({
        "if": { "properties": { "kind": { "const": kind.name } }, "required": ["kind"] },
        "then": { "propertyNames": { "enum": keys } },
    })
}

/// TOML has no null, and editors would offer it for every key that may be left out.
fn without_null(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|_, value| !value.is_null());
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|kind| kind != "null");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}

/// One of an enum's names. Going through serde keeps schemars out of the public types.
pub(super) struct Named<T>(PhantomData<T>);

impl<T: DeserializeOwned> JsonSchema for Named<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().rsplit("::").next().unwrap_or_default().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": names_of::<T>() })
    }
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes")]
pub(super) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes")]
pub(super) enum McaValue {
    Text(String),
    Number(i64),
    Flag(bool),
}
