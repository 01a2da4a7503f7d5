//! From names such as `node1/eth0` and `*/eth1` to hosts and interfaces.

use std::collections::BTreeMap;
use std::ops::Bound;

use wireup_protocol::text::suggest;

use super::error::{Result, fail};
use crate::model::fabric::{HostId, Machine, Nic};

/// An index of the host names.
#[derive(Debug)]
pub(crate) struct Names(BTreeMap<String, HostId>);

/// A pattern is a name, or a prefix and a `*`.
fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// Two names can look the same and differ, since `é` is one character or two.
fn mend<'a>(given: &str, known: impl Iterator<Item = &'a String>) -> String {
    let help = suggest(given, known);
    if [given, &help].iter().any(|text| text.contains(|c| matches!(c, '\u{300}'..='\u{36f}'))) {
        return format!(
            "{help} (an accent is a character of its own in one spelling: copy the name)"
        );
    }
    help
}

impl Names {
    pub(crate) fn new(machines: &[Machine]) -> Self {
        Self(
            machines
                .iter()
                .map(|machine| machine.host.name.clone())
                .zip((0..).map(HostId))
                .collect(),
        )
    }

    pub(super) fn matching(&self, pattern: &str) -> impl Iterator<Item = HostId> {
        let pattern = pattern.trim();
        let from = self
            .0
            .range::<str, _>((Bound::Included(pattern.trim_end_matches('*')), Bound::Unbounded));
        from.take_while(move |(name, _)| matches(pattern, name)).map(|(_, &host)| host)
    }

    /// In order, and never empty.
    pub(crate) fn hosts(&self, pattern: &str) -> Result<Vec<HostId>> {
        let pattern = pattern.trim();
        let mut hosts: Vec<HostId> = self.matching(pattern).collect();
        if hosts.is_empty() {
            return fail(format!("there is no host `{pattern}`"), mend(pattern, self.0.keys()));
        }
        hosts.sort_unstable();
        Ok(hosts)
    }

    /// In order, and never empty.
    pub(crate) fn nics(&self, pattern: &str, machines: &[Machine]) -> Result<Vec<Nic>> {
        let Some((host_pattern, name)) = pattern.split_once('/') else {
            return fail(
                format!("`{pattern}` does not name an interface"),
                "write host/interface, as in \"node1/eth0\" or \"*/eth0\"",
            );
        };
        let (hosts, name) = (self.hosts(host_pattern)?, name.trim());
        let interfaces = |host: HostId| &machines[host.index()].host.interfaces;
        let mut nics = Vec::new();
        for &host in &hosts {
            // Nobody who cuts `node1/*` means loopback too.
            let meant = |found: &str| matches(name, found) && (found != "lo" || name == "lo");
            let found = (0..).zip(interfaces(host)).filter(|(_, interface)| meant(&interface.name));
            nics.extend(found.map(|(index, _)| Nic { host, index }));
        }
        if nics.is_empty() {
            let known = interfaces(hosts[0]).iter().map(|interface| &interface.name);
            return fail(format!("`{pattern}` matches no interface"), mend(name, known));
        }
        Ok(nics)
    }
}
