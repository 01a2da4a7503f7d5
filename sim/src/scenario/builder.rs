//! Building a scenario in code.

use serde::Serialize;
use toml::{Table, Value};

use super::Scenario;
use crate::format::error::{Result, ScenarioError};
use crate::format::mistakes;
use crate::protocols::Protocols;

/// Puts a scenario together with the keys of the file format.
///
/// ```
/// let scenario = wireup_sim::Scenario::builder("tcp")
///     .hosts("node", 2, &[("eth0", "10.1.0.1/24"), ("eth1", "10.2.0.1/24")])
///     .set("workload.messages", ["8B", "1MiB"])
///     .fault(r#"{ kind = "firewall", on = "*/eth1" }"#)
///     .build()?;
/// assert_eq!(scenario.run(0).outline(), "connected\nlink 0 - 1: tcp 10.1.0.1 - 10.1.0.2");
/// # Ok::<(), wireup_sim::ScenarioError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ScenarioBuilder(Result<Value>, Protocols);

impl ScenarioBuilder {
    pub(crate) fn new(protocol: &str, protocols: &Protocols) -> Self {
        Self(Ok(Table::new().into()), protocols.clone()).set("protocol.name", protocol)
    }

    /// Sets a key, given with dots as in `protocol.profile` or `hosts.0.ranks`.
    pub fn set(self, key: &str, value: impl Serialize) -> Self {
        self.change(|root| {
            let problem =
                |problem: String| ScenarioError::new(format!("cannot set `{key}`: {problem}"), "");
            let place = key.split('.').try_fold(root, |place, part| match place {
                Value::Table(table) => {
                    Some(table.entry(part).or_insert_with(|| Table::new().into()))
                }
                Value::Array(items) => items.get_mut(part.parse::<usize>().ok()?),
                _ => None,
            });
            *place.ok_or_else(|| problem("there is no such place".to_owned()))? =
                Value::try_from(value).map_err(|error| problem(error.to_string()))?;
            Ok(())
        })
    }

    /// Adds `count` hosts with one rank each. An interface is a name and its first host's address.
    pub fn hosts(self, name: &str, count: u32, interfaces: &[(&str, &str)]) -> Self {
        let interface = |&(name, address): &(&str, &str)| {
            Value::from(toml::toml! { name = name addrs = [address] })
        };
        let interfaces: Vec<Value> = interfaces.iter().map(interface).collect();
        self.append(
            "hosts",
            Ok(toml::toml! { name = name count = count interfaces = interfaces }.into()),
        )
    }

    /// Adds a fault, written as an inline TOML table.
    pub fn fault(self, fault: &str) -> Self {
        self.append("faults", fault.parse().map_err(|error| mistakes::of_syntax(&error, fault)))
    }

    /// Checks the scenario. It fails with the first mistake made in building it.
    pub fn build(self) -> Result<Scenario> {
        self.1.parse(&self.0?.as_table().map(Table::to_string).unwrap_or_default())
    }

    fn append(self, list: &str, item: Result<Value>) -> Self {
        self.change(|root| {
            let items = root.as_table_mut().and_then(|root| {
                root.entry(list).or_insert(Value::Array(Vec::new())).as_array_mut()
            });
            items
                .ok_or_else(|| {
                    ScenarioError::new(
                        format!("`{list}` has been set to something other than a list"),
                        "",
                    )
                })?
                .push(item?);
            Ok(())
        })
    }

    fn change(self, change: impl FnOnce(&mut Value) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut root| change(&mut root).map(|()| root)), self.1)
    }
}
