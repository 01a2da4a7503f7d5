//! The JSON Schema of scenario files, made from the types that read them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use strum::VariantNames;

use super::fault_kinds::FaultKind;
use super::spec::Spec;

/// `profiles` pairs the name of each protocol with each of its profiles.
pub(crate) fn document<'a>(profiles: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut schema = of_spec();
    schema["title"] = "wireup scenario".into();
    schema["definitions"]["ProtocolSpec"]["anyOf"] = profile_rules(profiles).into();
    for (name, table) in super::settings::schemas() {
        if let Some(place) = schema["definitions"]["ProtocolSpec"]["properties"].get_mut(name) {
            place["properties"] = table;
            place["additionalProperties"] = false.into();
        }
    }
    schema["definitions"]["FaultSpec"]["allOf"] = FaultKind::all().map(key_rule).collect();
    format!("{schema:#}\n")
}

fn of_spec() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null));
    settings.into_generator().into_root_schema_for::<Spec>().to_value()
}

/// What the schema says of the value that `keys` lead to, or null.
pub(super) fn at(keys: &[String]) -> Value {
    let root = of_spec();
    let mut place = &root;
    for key in keys {
        let inner = place.get("items").unwrap_or(&place["properties"][key]);
        // An optional or described table is wrapped around a reference to its definition.
        let reference = [inner, &inner["allOf"][0], &inner["anyOf"][0]]
            .into_iter()
            .find_map(|wrapper| wrapper["$ref"].as_str()?.strip_prefix('#'));
        place = reference.and_then(|pointer| root.pointer(pointer)).unwrap_or(inner);
    }
    place.clone()
}

/// Each protocol has its own profiles, and a program may have any.
fn profile_rules<'a>(all: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Value> {
    let mut profiles: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (protocol, profile) in all {
        profiles.entry(protocol).or_default().push(profile);
    }
    let rule = |(name, profiles)| {
        json!({
            "required": ["name"],
            "properties": { "name": { "const": name }, "profile": { "enum": profiles } },
        })
    };
    profiles.into_iter().map(rule).chain([json!({ "required": ["command"] })]).collect()
}

fn key_rule(kind: FaultKind) -> Value {
    let keys = [&["kind", "after", "at", "optional", "process"], kind.keys].concat();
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

/// One of an enum's names. Going through strum keeps schemars out of the public types.
pub(super) struct Named<T>(PhantomData<T>);

impl<T: VariantNames> JsonSchema for Named<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().rsplit("::").next().unwrap_or_default().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": T::VARIANTS })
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
