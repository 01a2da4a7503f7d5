//! What `wireup explain` knows of NCCL.

use super::interfaces::{self, FAMILY, INTERFACES, NET, NO_RDMA, ROOT};
use super::profiles::{PROFILES, Quirks};
use super::{dials, log};
use crate::Shared;
use crate::advisor::{
    Call, Doubt, Edit, Finding, Job, Layout, LogPatterns, Seat, Software, Stack, Version, Wanted,
};
use crate::endpoint::Endpoint;
use crate::host::{Host, Listed, is_link_local};
use crate::pairing::Pair;
use crate::store::{self, advice};
use crate::text::some_of;

const OVER_RDMA: &str = "NCCL_OOB_NET_ENABLE";
const VERSIONS: [Version; 2] = [
    Version {
        protocol: "tcp",
        profile: "nccl-2.21",
        label: "2.21",
        is_default: true,
        upgrades: &[],
    },
    Version { protocol: "tcp", profile: "nccl", label: "2.28+", is_default: true, upgrades: &[] },
];

pub(super) struct NcclAdvisor;

impl Software for NcclAdvisor {
    fn software(&self) -> &'static str {
        log::PATTERNS.software
    }

    fn versions(&self) -> &'static [Version] {
        &VERSIONS
    }

    /// Each Python environment brings its own, so no host has one that counts.
    fn installed(&self, _: &dyn Fn(&[&str]) -> Option<String>) -> Option<String> {
        None
    }

    fn version_of(&self, _: &str) -> Option<&'static Version> {
        None
    }

    fn log_patterns(&self) -> LogPatterns {
        log::PATTERNS
    }
}

/// A host's listeners.
#[derive(Default)]
struct Listeners {
    /// The bootstrap's is first.
    all: Vec<Endpoint>,
    /// Where it dials the root, if a setting says so.
    root: Option<Endpoint>,
}

impl Stack for NcclAdvisor {
    fn framework(&self) -> LogPatterns {
        advice::PATTERNS
    }

    fn prefix(&self) -> &'static str {
        "NCCL_"
    }

    fn variables(&self) -> &'static [&'static str] {
        &[
            INTERFACES,
            FAMILY,
            ROOT,
            NO_RDMA,
            NET,
            OVER_RDMA,
            dials::RETRIES,
            dials::PAUSE,
            store::ADDRESS,
            store::PORT,
            advice::RANK,
            advice::NODE_RANK,
        ]
    }

    fn names(&self, host: &Host) -> Vec<String> {
        let root = root_name(host).filter(|name| name.parse::<std::net::IpAddr>().is_err());
        root.map(str::to_owned).into_iter().chain(advice::names(host)).collect()
    }

    fn first_host(&self, hosts: &[Shared<Host>]) -> Option<usize> {
        advice::first_host(hosts).or_else(|| advice::holder_of(hosts, root_name))
    }

    fn layout(&self, version: &Version, hosts: &[Shared<Host>], job: &Job) -> Layout {
        let row = PROFILES.iter().find(|row| row.name == version.profile);
        let quirks = row.expect("one of this advisor's").quirks;
        let listeners = |host: &Shared<Host>| {
            let Ok(choice) = interfaces::choose(host, quirks) else { return Listeners::default() };
            let all = [&choice.bootstrap].into_iter().chain(&choice.data);
            Listeners {
                all: all.map(|it| interfaces::endpoint(host, it)).collect(),
                root: choice.root.map(Endpoint::at),
            }
        };
        let listeners: Vec<Listeners> = hosts.iter().map(listeners).collect();
        let mut findings = findings(hosts);
        let is_scoped = |own: &Listeners| own.all.iter().any(|it| is_link_local(it.ip()));
        findings.extend(listeners.iter().position(is_scoped).map(|at| {
            let name = &hosts[at].name;
            Finding::Warning(format!("{name} takes a link-local address, which works only if every host has that link under the same number; set {INTERFACES}"))
        }));
        let (all, is_crowded) = (hosts.to_vec(), job.ranks_per_host > 1);
        let calls = move |own: usize, peer: usize| {
            let call = |to: Endpoint, purpose| {
                let source = to.source_on(&all[own]).map_err(|_| {
                    format!("{} chose the link-local {}, and {} has no link by the same number to dial it on.", all[peer].name, to.ip(), all[own].name)
                })?;
                let ports =
                    Some(to.address.port()).filter(|&port| port > 0).map(|port| port..=port);
                Ok(Call { pair: Pair::new(source, to.ip()), ports, purpose })
            };
            let (bootstrap, data) = listeners[peer].all.split_first().expect("it has a seat");
            let mut calls = Vec::new();
            calls.extend(
                listeners[own]
                    .root
                    .filter(|_| peer == 0)
                    .map(|it| call(it, "for NCCL's root (NCCL_COMM_ID)")),
            );
            if own != peer || own == 0 || is_crowded {
                calls.push(call(*bootstrap, "for NCCL's bootstrap"));
            }
            if own != peer || is_crowded {
                let others = data.iter().filter(|&to| to != bootstrap);
                calls.extend(others.map(|&to| {
                    call(to, "for data, which NCCL may put on any interface that it found")
                }));
            }
            calls.into_iter().collect()
        };
        Layout {
            findings,
            seats: hosts.iter().map(|host| seat(host, quirks)).collect(),
            rendezvous: advice::rendezvous(hosts),
            calls: Box::new(calls),
            turns_on_luck: false,
        }
    }

    fn edits(&self, _: &Version, hosts: &[Shared<Host>], wanted: &Wanted) -> Vec<Edit> {
        let mut edits = Vec::new();
        if let Some(network) = wanted.networks.first() {
            // A plain name is a prefix, which may take too much.
            for lead in ["", "="] {
                edits.extend(
                    wanted
                        .all_names(hosts)
                        .map(|all| Edit::everywhere(INTERFACES, format!("{lead}{all}"), hosts)),
                );
            }
            edits.push(Edit::Set(
                INTERFACES,
                wanted.names(hosts).iter().map(|it| format!("={it}")).collect(),
            ));
            let family = if network[0].1.is_ipv4() { "AF_INET" } else { "AF_INET6" };
            edits.push(Edit::everywhere(FAMILY, family, hosts));
        }
        edits.push(Edit::Unset(ROOT));
        edits.into_iter().chain(advice::edits(hosts, wanted)).collect()
    }

    fn trial(&self, _: u32, _: u32) -> Result<Vec<String>, &'static str> {
        Err("NCCL connects its ranks only if they have GPUs, and the simulator has none")
    }
}

fn root_name(host: &Host) -> Option<&str> {
    Some(interfaces::split_root(interfaces::setting(host, ROOT)?)?.0)
}

fn findings(hosts: &[Shared<Host>]) -> Vec<Finding> {
    let mut findings = advice::findings(hosts);
    findings.push(Finding::Assumption(
        if hosts.iter().any(|host| interfaces::has_rdma(host)) {
            "NCCL's data take the RDMA devices, and those work. Only its bootstrap is looked at."
        } else {
            "NCCL's data take sockets, on each of the fastest interfaces that it finds."
        }
        .to_owned(),
    ));
    if hosts.iter().any(|host| host.variable(OVER_RDMA) == Some("1")) {
        let reason =
            format!("With {OVER_RDMA}, part of the bootstrap is over RDMA, which is not modelled.");
        findings.push(Finding::Doubt(Doubt {
            reason,
            command: "ibv_devinfo".to_owned(),
            cuts_both_ways: false,
        }));
    }
    findings
}

fn seat(host: &Host, quirks: Quirks) -> Result<Seat, String> {
    let name = &host.name;
    let choice = interfaces::choose(host, quirks).map_err(|why| {
        let usable =
            host.interfaces.iter().filter(|it| !it.is_loopback() && !it.addresses.is_empty());
        format!("On {name}, {why}. It has {}.", some_of(usable.map(|it| &it.name)))
    })?;
    let mut all: Vec<Listed> = vec![choice.bootstrap];
    all.extend(choice.data.iter().filter(|&&it| it != choice.bootstrap));
    let because = match interfaces::setting(host, INTERFACES) {
        _ if choice.root.is_some() => format!("the first is in the subnet of {ROOT}"),
        Some(list) => format!("{INTERFACES} is {list}"),
        None if choice.bootstrap.name.starts_with("ib") => {
            "it prefers any interface named ib*".to_owned()
        }
        None => "it goes by the order of the interfaces, and not by routes".to_owned(),
    };
    let why = format!(
        "On {name}, NCCL takes {}, because {because}.",
        some_of(all.iter().map(|it| it.name))
    );
    Ok(Seat { addresses: all.iter().map(|it| (it.interface, it.net.addr())).collect(), why })
}
