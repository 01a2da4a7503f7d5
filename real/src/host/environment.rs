//! This host's variables, and what names resolve to on it.

use std::net::ToSocketAddrs;

use wireup_protocol::Shared;
use wireup_protocol::builtin::stacks;
use wireup_protocol::host::{Env, Host, NameTable, Names};

/// Only those that some stack's wire-up reads. The rest may hold secrets, and both captures and
/// recordings are passed around.
pub(super) fn variables() -> Env {
    let names = stacks().flat_map(|stack| stack.variables());
    names.filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}

/// What the system's resolver says of each.
pub(super) fn resolve(names: impl IntoIterator<Item = String>) -> NameTable {
    let resolved = |name: String| {
        let found = (&*name, 0).to_socket_addrs().into_iter().flatten();
        (name.to_lowercase(), found.map(|address| address.ip()).collect())
    };
    names.into_iter().map(resolved).collect()
}

/// Gives a rank's host this process's variables under the job's, and the names that it `needs`.
pub(crate) fn furnish(
    host: &mut Host,
    job: impl Iterator<Item = Env>,
    needs: impl Fn(&Host) -> Vec<String>,
) {
    host.env = Shared::new(variables().into_iter().chain(job.flatten()).collect());
    let file = std::fs::read("/etc/hosts").unwrap_or_default();
    let mut names = Names::of_hosts_file(&String::from_utf8_lossy(&file));
    // A cluster's file lists every host, and each rank's recording would repeat it.
    names.retain(|name, _| name == "localhost" || name.eq_ignore_ascii_case(host.own_name()));
    names.extend(resolve(needs(host)));
    host.names.own = Shared::new(names);
}
