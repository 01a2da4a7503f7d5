//! What several targets need.
#![allow(dead_code, reason = "each target uses a part of it")]

use std::path::PathBuf;

use wireup_sim::{Scenario, ScenarioBuilder};

/// Writes an input's parts, which form feeds divide, to files of these names. Returns their folder.
pub fn files(names: &[&str], input: &[u8]) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("wireup-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let mut parts = input.splitn(names.len(), |&byte| byte == b'\x0c');
    for name in names {
        std::fs::write(folder.join(name), parts.next().unwrap_or_default()).unwrap();
    }
    folder
}

/// Whether a scenario asks for little enough to be tried many times a second.
pub fn is_small(text: &str) -> bool {
    fn small(key: &str, value: &toml::Value) -> bool {
        match value {
            toml::Value::Table(table) => table.iter().all(|(key, value)| small(key, value)),
            toml::Value::Array(items) => items.iter().all(|item| small(key, item)),
            toml::Value::Integer(number) => !matches!(key, "count" | "ranks") || *number <= 4,
            toml::Value::String(size) => {
                key != "messages" || size.trim().len() <= 3 && !size.contains(['m', 'M'])
            }
            _ => true,
        }
    }
    text.parse::<toml::Table>().map_or(true, |table| small("", &table.into()))
}

/// Two hosts on which every protocol can connect.
pub fn two_hosts(protocol: &str) -> ScenarioBuilder {
    Scenario::builder(protocol)
        .hosts("node", 2, &[("ib0", "10.0.0.1/24")])
        .set("hosts.0.interfaces.0.rdma", "infiniband")
        .set("engine", "fast")
        .set("time_limit", "2s")
}
