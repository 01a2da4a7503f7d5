//! The file that `wireup collect` writes. `docs/reference/collect.md` describes every key.

use std::collections::BTreeSet;

use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use wireup_protocol::Shared;
use wireup_protocol::advisor::Software;
use wireup_protocol::builtin::{advisors, stacks};
use wireup_protocol::host::capture::{Capture, Installed, Limits, Link};
use wireup_protocol::host::{Rdma, Route, Table};

use super::{Details, ThisHost, ask_kernel, environment, sysfs, tools};
use crate::Error;

/// A host's interfaces, routing, firewall, RDMA devices and limits. As JSON, it is a capture for
/// `wireup explain`.
#[derive(Debug, Serialize)]
pub struct Collected(Capture);

impl Collected {
    /// Reads this host, and changes nothing. `name` stands in for its host name.
    pub fn read(name: Option<&str>) -> Result<Self, Error> {
        let (ThisHost { mut host, .. }, Details { links, rules, odd_rules }) = ask_kernel()?;
        let env = environment::variables();
        host.env = Shared::new(env.clone());
        let needed = stacks().flat_map(|stack| stack.names(&host));
        let names =
            environment::resolve(needed.chain([host.name.clone()]).collect::<BTreeSet<_>>());
        let is_plain = |route: &Route| route.table == Table::MAIN && route.from.is_none();
        let policy_routing = !host.routes.iter().all(is_plain);
        let rdma_ports = sysfs::rdma_ports(sysfs::RDMA_DEVICES.as_ref());
        let routes =
            host.routes.into_iter().map(|route| route.with_names(&host.interfaces)).collect();
        let interfaces = host.interfaces.into_iter().zip(links).map(|(it, link)| {
            let port = rdma_ports.iter().find(|port| port.interfaces.contains(&it.name));
            Link {
                index: it.index,
                kind: link.kind,
                master: link.master,
                addresses: it.addresses,
                mtu: it.mtu,
                up: it.up,
                carrier: it.carrier,
                bond_member: it.bond_member,
                speed: sysfs::speed(&it.name),
                rp_filter: sysfs::rp_filter(&it.name),
                rdma: port
                    .map(|port| Rdma::new(port.kind, format!("{}:{}", port.device, port.port))),
                name: it.name,
            }
        });
        let all = advisors().map(|it| it as &dyn Software).chain(stacks().map(|it| it as _));
        // A release matters only where it picks among profiles.
        let versioned = all.filter(|software| software.versions().len() > 1);
        Ok(Self(Capture {
            format: Capture::FORMAT,
            wireup: env!("CARGO_PKG_VERSION").to_owned(),
            host: name.unwrap_or(&host.name).to_owned(),
            hostname: Some(host.name),
            names,
            env,
            big_endian: host.big_endian,
            interfaces: interfaces.collect(),
            routes,
            policy_routing,
            rules: Some(rules),
            odd_rules,
            #[cfg(target_os = "linux")]
            firewall: Some(super::firewall::read()),
            #[cfg(not(target_os = "linux"))]
            firewall: None,
            installed: versioned.filter_map(installed).collect(),
            rdma_ports,
            limits: Limits {
                somaxconn: sysfs::value("/proc/sys/net/core/somaxconn"),
                open_files: getrlimit(Resource::Nofile).current,
                ephemeral_ports: sysfs::ephemeral_ports(),
                locked_memory: getrlimit(Resource::Memlock).current,
            },
        }))
    }

    /// The host's name.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// Whether it holds any listing of firewall rules.
    pub fn has_firewall(&self) -> bool {
        self.0.firewall.iter().flat_map(|it| &it.listings).any(|it| !it.lines.is_empty())
    }

    /// Why the firewall may have rules that are missing here, if it may.
    pub fn unread_firewall(&self) -> Option<&str> {
        self.0.firewall.as_ref()?.unread.as_deref()
    }
}

fn installed(advisor: &dyn Software) -> Option<Installed> {
    let release = advisor.installed(&|words| tools::run(words).ok())?;
    Some(Installed { software: advisor.software().to_owned(), release })
}
