//! A scenario's `names` and `env`: what each host resolves, and the variables that its ranks get.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wireup_protocol::Shared;
use wireup_protocol::host::{Env, NameTable, Names};

use super::error::{Result, Under, fail};
use super::hosts::check_name;
use super::schema::OneOrMany;
use super::spec::{Spec, one_or_many};
use crate::model::fabric::Machine;

/// One address or several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Addresses(
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<IpAddr>")]
    pub(crate) Vec<IpAddr>,
);

/// A variable's value, which people also write as a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a string or a whole number")]
pub(crate) enum Value {
    Text(String),
    Number(i64),
}

pub(crate) type EnvSpec = BTreeMap<String, Value>;

pub(crate) fn variables(spec: &EnvSpec) -> Result<Env> {
    let text = |value: &Value| match value {
        Value::Text(text) => text.clone(),
        Value::Number(number) => number.to_string(),
    };
    let env = spec.iter().map(|(name, value)| (name.clone(), text(value))).collect();
    check(&env).under("env").map(|()| env)
}

pub(crate) fn describe(env: &Env) -> EnvSpec {
    env.iter().map(|(name, value)| (name.clone(), Value::Text(value.clone()))).collect()
}

pub(crate) fn check(env: &Env) -> Result<()> {
    let is_bad = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    env.iter().find(is_bad).map_or(Ok(()), |(name, _)| {
        fail(format!("{name:?} cannot be set"), "a name has no `=`, and nothing has a NUL")
    })
}

/// The hosts of one table share what it gives them.
pub(super) fn give(spec: &Spec, machines: &mut [Machine]) -> Result<()> {
    let mut network = Names::of_hosts(machines.iter().map(|machine| &*machine.host));
    network.extend(name_table(&spec.network.names).under("network")?);
    let (network, common) = (Shared::new(network), Shared::new(variables(&spec.env)?));
    let mut machines = machines.iter_mut();
    for (index, table) in spec.hosts.iter().enumerate() {
        let own = Shared::new(name_table(&table.names).under(index).under("hosts")?);
        let mut env = common.clone();
        for (name, value) in variables(&table.env).under(index).under("hosts")? {
            env.make_mut().insert(name, value);
        }
        for machine in machines.by_ref().take(table.count.unwrap_or(1) as usize) {
            let host = machine.host.make_mut();
            (host.names.own, host.names.network, host.env) =
                (own.clone(), network.clone(), env.clone());
        }
    }
    Ok(())
}

fn name_table(names: &BTreeMap<String, Addresses>) -> Result<NameTable> {
    names.keys().try_for_each(|name| check_name(name).under(name).under("names"))?;
    Ok(names.iter().map(|(name, addresses)| (name.to_lowercase(), addresses.0.clone())).collect())
}
