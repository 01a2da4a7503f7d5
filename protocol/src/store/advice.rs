//! What `wireup explain` knows of the store, for the families that meet at it.

use std::net::IpAddr;

use super::{ADDRESS, PORT, master};
use crate::Shared;
use crate::advisor::Fact::{Dialled, Error, Peer, Subject};
use crate::advisor::Severity::{Aftermath, Echo, Failure, Warning};
use crate::advisor::Stage::{Init, Messages, Rendezvous};
use crate::advisor::launchers::PYTORCH;
use crate::advisor::{Call, Edit, Finding, LogPattern, LogPatterns, Wanted, odd_address};
use crate::host::Host;
use crate::pairing::Pair;

pub(crate) const RANK: &str = "RANK";
pub(crate) const NODE_RANK: &str = "NODE_RANK";

pub(crate) fn names(host: &Host) -> Option<String> {
    let (name, _) = master(host).ok()??;
    name.parse::<IpAddr>().is_err().then(|| name.to_owned())
}

pub(crate) fn first_host(hosts: &[Shared<Host>]) -> Option<usize> {
    let is_first =
        |host: &Shared<Host>| [RANK, NODE_RANK].iter().any(|it| host.variable(it) == Some("0"));
    let by_address = || holder_of(hosts, |host| Some(master(host).ok()??.0));
    hosts.iter().position(is_first).or_else(by_address)
}

/// The host that a name or an address in the variables means.
pub(crate) fn holder_of(
    hosts: &[Shared<Host>],
    name: impl Fn(&Host) -> Option<&str>,
) -> Option<usize> {
    hosts.iter().position(|host| {
        let Some(name) = name(host) else { return false };
        let is_held = |ip: &IpAddr| !ip.is_loopback() && host.holder_of(*ip).is_some();
        name.eq_ignore_ascii_case(host.own_name()) || host.resolve(name).iter().any(is_held)
    })
}

pub(crate) fn findings(hosts: &[Shared<Host>]) -> Vec<Finding> {
    let is_unset = hosts.iter().all(|host| master(host) == Ok(None));
    let text = format!(
        "The ranks reach PyTorch's store. To have that looked at, give --env {ADDRESS}=HOST."
    );
    Vec::from_iter(is_unset.then_some(Finding::Assumption(text)))
}

/// Each host's dials to the store.
pub(crate) fn rendezvous(hosts: &[Shared<Host>]) -> Vec<Result<Vec<Call>, String>> {
    let served = master(&hosts[0]).ok().flatten().map(|(_, port)| port);
    let calls = |host: &Shared<Host>| {
        let (own, first) = (&host.name, &hosts[0].name);
        let (name, port) = match (master(host).map_err(|why| format!("On {own}, {why}."))?, served)
        {
            (None, None) => return Ok(Vec::new()),
            (None, Some(_)) => {
                return Err(format!("{ADDRESS} is set on {first}, and not on {own}."));
            }
            (Some(_), None) => {
                return Err(format!("{ADDRESS} is set on {own}, and not on {first}."));
            }
            (Some((_, port)), Some(served)) if port != served => {
                return Err(format!(
                    "{PORT} is {port} on {own}, and {first} serves the store on {served}."
                ));
            }
            (Some(given), Some(_)) => given,
        };
        let addresses = host.resolve(name);
        if addresses.is_empty() {
            return Err(format!(
                "{ADDRESS} is {name}, which {own} cannot resolve. PyTorch keeps trying until its timeout."
            ));
        }
        let call = |to| Call {
            pair: Pair::new(None, to),
            ports: Some(port..=port),
            purpose: "for PyTorch's store (MASTER_ADDR)",
        };
        Ok(addresses.into_iter().map(call).collect())
    };
    hosts.iter().map(calls).collect()
}

/// There are none if the job does not say where its store is.
pub(crate) fn edits(hosts: &[Shared<Host>], wanted: &Wanted) -> Vec<Edit> {
    if hosts.iter().all(|host| master(host) == Ok(None)) {
        return Vec::new();
    }
    let address =
        wanted.networks.first().map(|network| Edit::everywhere(ADDRESS, network[0].1, hosts));
    let served = master(&hosts[0]).ok().flatten().map_or(super::USUAL_PORT, |(_, port)| port);
    let port = wanted.ports.as_ref().map_or(served, |ports| *ports.start());
    address.into_iter().chain([Edit::everywhere(PORT, port, hosts)]).collect()
}

pub(crate) const PATTERNS: LogPatterns = LogPatterns {
    software: PYTORCH,
    hint: |ip| {
        Some(format!(
            "{ip} is {}. Set {ADDRESS} to an address of rank 0's host that all hosts reach.",
            odd_address(ip)?
        ))
    },
    messages: MESSAGES,
    marks: &[],
};

// The first four are from c10d's socket.cpp, and the next two from TCPStore.cpp.
const MESSAGES: &[LogPattern] = &[
    LogPattern {
        name: "store-unreachable",
        phrases: &["while trying to connect to (", "to any network address of ("],
        facts: &[
            (Dialled, "connect to ({},"),
            (Dialled, "address of ({},"),
            (Peer, "connect to ({},"),
            (Peer, "address of ({},"),
            (Error, "(errno: * - {})"),
        ],
        stages: &[Rendezvous],
        severity: Failure,
        meaning: "A rank never reached the store that rank 0 serves. MASTER_ADDR must be an address of rank 0's host that every host reaches, MASTER_PORT must be open in its firewall, and rank 0 must be running.",
    },
    LogPattern {
        name: "store-name-unknown",
        phrases: &[") cannot be retrieved (gai error: -2", ") cannot be retrieved (gai error: -3"],
        facts: &[(Peer, "addresses of ({},"), (Error, "error: * - {})")],
        stages: &[Rendezvous],
        severity: Warning,
        meaning: "A host could not resolve the name in MASTER_ADDR. Add it to /etc/hosts there, or give an address.",
    },
    LogPattern {
        name: "store-dial-failed",
        phrases: &["client socket has failed to connect to ["],
        facts: &[(Dialled, "connect to [{}]"), (Error, "(errno: * - {})")],
        stages: &[Rendezvous],
        severity: Warning,
        meaning: "A dial to the store at MASTER_ADDR failed. The rank tries again until its timeout.",
    },
    LogPattern {
        name: "store-port-taken",
        phrases: &["server socket has failed to listen on any local"],
        facts: &[(Subject, "port: {},")],
        stages: &[Rendezvous],
        severity: Failure,
        meaning: "Rank 0 cannot serve the store, mostly because another job has its port. Set MASTER_PORT to a free one.",
    },
    LogPattern {
        name: "store-lacks-ranks",
        phrases: &["seconds waiting for clients."],
        facts: &[(Subject, "for clients. {}.")],
        stages: &[Rendezvous],
        severity: Echo,
        meaning: "Not all ranks reached the store on rank 0. The logs of the others say why: check MASTER_ADDR there, and the firewall of rank 0's host.",
    },
    LogPattern {
        name: "store-lacks-key",
        phrases: &["ms, keys: /"],
        facts: &[(Subject, "ms, keys: {}")],
        stages: &[Rendezvous, Init],
        severity: Echo,
        meaning: "A rank waited for what another never put in the store. That rank failed or is stuck, or lists fewer interfaces than this one.",
    },
    LogPattern {
        name: "worker-failed",
        phrases: &[
            "errors.ChildFailedError",
            "RendezvousConnectionError:",
            "RendezvousTimeoutError",
        ],
        facts: &[],
        stages: &[Rendezvous, Init, Messages],
        severity: Aftermath,
        meaning: "torchrun ended the job. The lines above say why.",
    },
];
