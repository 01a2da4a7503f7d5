//! What `wireup explain` knows of Gloo.

use super::devices::{self, Device, INTERFACES, NO_RETRIES, Origin};
use super::log;
use crate::Shared;
use crate::advisor::{
    Call, Doubt, Edit, Finding, Job, Layout, LogPatterns, Seat, Software, Stack, Version, Wanted,
};
use crate::host::Host;
use crate::pairing::Pair;
use crate::store::{self, advice};
use crate::text::some_of;

const TRANSPORT: &str = "GLOO_DEVICE_TRANSPORT";
const VERSIONS: [Version; 1] = [Version {
    protocol: "tcp",
    profile: "gloo",
    label: "in PyTorch 2",
    is_default: true,
    upgrades: &[],
}];

pub(super) struct GlooAdvisor;

impl Software for GlooAdvisor {
    fn software(&self) -> &'static str {
        log::PATTERNS.software
    }

    fn versions(&self) -> &'static [Version] {
        &VERSIONS
    }

    /// It comes with PyTorch, whose import would take seconds.
    fn installed(&self, run: &dyn Fn(&[&str]) -> Option<String>) -> Option<String> {
        let said = run(&[
            "python3",
            "-c",
            "from importlib.metadata import version; print(version('torch'))",
        ])?;
        Some(format!("in PyTorch {}", said.trim()))
    }

    fn version_of(&self, release: &str) -> Option<&'static Version> {
        release.starts_with("in PyTorch 2.").then_some(&VERSIONS[0])
    }

    fn log_patterns(&self) -> LogPatterns {
        log::PATTERNS
    }
}

impl Stack for GlooAdvisor {
    fn framework(&self) -> LogPatterns {
        advice::PATTERNS
    }

    fn prefix(&self) -> &'static str {
        "GLOO_"
    }

    fn variables(&self) -> &'static [&'static str] {
        &[
            INTERFACES,
            NO_RETRIES,
            TRANSPORT,
            store::ADDRESS,
            store::PORT,
            advice::RANK,
            advice::NODE_RANK,
        ]
    }

    fn names(&self, host: &Host) -> Vec<String> {
        let own = devices::setting(host).is_none().then(|| host.own_name().to_owned());
        own.into_iter().chain(advice::names(host)).collect()
    }

    fn first_host(&self, hosts: &[Shared<Host>]) -> Option<usize> {
        advice::first_host(hosts)
    }

    fn layout(&self, _: &Version, hosts: &[Shared<Host>], job: &Job) -> Layout {
        let mut findings = advice::findings(hosts);
        let other =
            hosts.iter().find_map(|it| it.variable(TRANSPORT).filter(|it| !it.starts_with("TCP")));
        findings.extend(other.map(|transport| {
            let reason =
                format!("{TRANSPORT} is {transport}, and only Gloo's TCP transport is modelled.");
            Finding::Doubt(Doubt {
                reason,
                command: "ibv_devinfo".to_owned(),
                cuts_both_ways: true,
            })
        }));
        let devices: Vec<_> = hosts
            .iter()
            .map(|it| devices::choose(it).unwrap_or((Vec::new(), Origin::Setting)).0)
            .collect();
        let (all, is_crowded) = (hosts.to_vec(), job.ranks_per_host > 1);
        let calls = move |own: usize, peer: usize| {
            if own == peer && !is_crowded {
                return Ok(Vec::new());
            }
            calls([&all[own], &all[peer]], [&devices[own], &devices[peer]])
        };
        Layout {
            findings,
            seats: hosts.iter().map(|host| seat(host)).collect(),
            rendezvous: advice::rendezvous(hosts),
            calls: Box::new(calls),
            turns_on_luck: false,
        }
    }

    fn edits(&self, _: &Version, hosts: &[Shared<Host>], wanted: &Wanted) -> Vec<Edit> {
        // A second device would double the connections, and is not what people expect.
        let [network] = &*wanted.networks else {
            return if wanted.networks.is_empty() {
                advice::edits(hosts, wanted)
            } else {
                Vec::new()
            };
        };
        let own = [
            Edit::Set(INTERFACES, wanted.names(hosts)),
            Edit::OwnName(network.iter().map(|&(_, ip)| ip).collect()),
        ];
        own.into_iter().chain(advice::edits(hosts, wanted)).collect()
    }

    fn trial(&self, rank: u32, ranks: u32) -> Result<Vec<String>, &'static str> {
        let program = ["python3", "-c", include_str!("trial.py")].map(str::to_owned);
        Ok(program.into_iter().chain([rank, ranks].map(|it| it.to_string())).collect())
    }
}

fn seat(host: &Host) -> Result<Seat, String> {
    let (name, own_name) = (&host.name, host.own_name());
    let (devices, origin) = devices::choose(host).map_err(|lacked| {
        let mut known: Vec<&str> = host.listed().map(|it| it.name).filter(|&it| it != "lo").collect();
        known.sort_unstable();
        known.dedup();
        format!(
            "{INTERFACES} names `{lacked}`, and {name} has no such interface with an address; it has {}. Gloo takes only exact names, with no prefix, ^ or =.",
            some_of(known)
        )
    })?;
    let first = devices[0].endpoint.ip();
    let why = match origin {
        Origin::Setting => format!("{name} takes its address from {INTERFACES}."),
        Origin::OwnName => format!(
            "{name} publishes {first}, because its name {own_name} resolves to that there (see /etc/hosts)."
        ),
        Origin::Fallback => format!(
            "{name} falls back to {first}, because its name {own_name} resolves to none of its addresses (see /etc/hosts)."
        ),
    };
    Ok(Seat { addresses: devices.iter().map(|it| (it.interface, it.endpoint.ip())).collect(), why })
}

/// The dials of the first host to the second.
fn calls([own, peer]: [&Host; 2], [ours, theirs]: [&[Device]; 2]) -> Result<Vec<Call>, String> {
    let mut calls = Vec::new();
    for (from, to) in ours.iter().zip(theirs).map(|(from, to)| (from.endpoint, to.endpoint)) {
        let Some(order) = devices::order(from, to) else {
            return Err(format!(
                "{} publishes {} and {} publishes {}, and Gloo cannot pair two families.",
                own.name,
                from.ip(),
                peer.name,
                to.ip()
            ));
        };
        if order.is_ge() {
            let source = to.source_on(own).map_err(|_| {
                format!(
                    "{} has no link on which to dial {}'s link-local {}.",
                    own.name,
                    peer.name,
                    to.ip()
                )
            })?;
            calls.push(Call {
                pair: Pair::new(source, to.ip()),
                ports: None,
                purpose: "for Gloo's mesh",
            });
        }
    }
    if ours.len() > theirs.len() {
        return Err(format!(
            "{INTERFACES} gives {} {} devices and {} only {}, so the first waits for an address that never comes.",
            own.name,
            ours.len(),
            peer.name,
            theirs.len()
        ));
    }
    Ok(calls)
}
