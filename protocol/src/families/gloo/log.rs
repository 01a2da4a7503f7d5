//! What Gloo prints when a job cannot connect. The comments name the file that prints it.

use std::net::IpAddr;

use crate::advisor::Fact::{Dialled, Error, Subject};
use crate::advisor::Severity::{Aftermath, Echo, Failure, Warning};
use crate::advisor::Stage::{Init, Messages};
use crate::advisor::{LogPattern, LogPatterns, odd_address};

pub(super) const PATTERNS: LogPatterns =
    LogPatterns { software: "Gloo", hint, messages: MESSAGES, marks: &[] };

fn hint(ip: IpAddr) -> Option<String> {
    let origin = match ip {
        IpAddr::V4(ip) if ip.octets() == [127, 0, 0, 1] => {
            " Gloo falls back to it if a host's name is not one of its addresses in /etc/hosts."
        }
        _ if ip.is_loopback() => {
            " The peer's host name resolves to it, as Debian and Ubuntu write /etc/hosts."
        }
        _ => "",
    };
    Some(format!(
        "{ip} is {}.{origin} Set GLOO_SOCKET_IFNAME to the interface that joins the hosts.",
        odd_address(ip)?
    ))
}

const DIAL_FAILED: &str = "A rank could not dial the address that its peer published, which is that of the peer's host name unless GLOO_SOCKET_IFNAME names an interface. The error's own words count, even after \"timed out connecting\". The port is one that the kernel picks, so a firewall must let the job's hosts in on all.";

const MESSAGES: &[LogPattern] = &[
    // device.cc
    LogPattern {
        name: "gloo-no-such-interface",
        phrases: &["Unable to find address for: "],
        facts: &[(Subject, "address for: {}")],
        stages: &[Init],
        severity: Failure,
        meaning: "GLOO_SOCKET_IFNAME names an interface that this host lacks, or that has no address. It takes exact names with commas between them, and no prefix, ^ or =.",
    },
    LogPattern {
        name: "gloo-families-differ",
        phrases: &["ss1.ss_family == ss2.ss_family"],
        facts: &[],
        stages: &[Init],
        severity: Failure,
        meaning: "One rank took an IPv4 address and its peer an IPv6 one, as their host names resolve. Set GLOO_SOCKET_IFNAME, which takes IPv4 where there is any.",
    },
    // ProcessGroupGloo.cpp
    LogPattern {
        name: "gloo-name-not-local",
        phrases: &["Unable to resolve hostname to a (local) address"],
        facts: &[],
        stages: &[Init],
        severity: Warning,
        meaning: "The host's name resolves to none of its addresses, so Gloo took 127.0.0.1, which no other host can dial. Mend /etc/hosts, or set GLOO_SOCKET_IFNAME.",
    },
    // pair.cc
    LogPattern {
        name: "gloo-dial-failed",
        phrases: &["timed out connecting: ", "] connect ["],
        facts: &[
            (Dialled, "] connect [{}]"),
            (Dialled, "remote=[{}]"),
            (Error, "SO_ERROR: {},"),
            (Error, "] connect * {}"),
        ],
        stages: &[Init],
        severity: Failure,
        meaning: DIAL_FAILED,
    },
    // socket.cc
    LogPattern {
        name: "gloo-no-route",
        phrases: &["-1 vs -1. connect: "],
        facts: &[(Error, ". connect: {}")],
        stages: &[Init],
        severity: Failure,
        meaning: "This host has no route to the address that a peer published. Set GLOO_SOCKET_IFNAME to an interface that all hosts share.",
    },
    // pair.h
    LogPattern {
        name: "gloo-pair-timeout",
        phrases: &["] Connect timeout ["],
        facts: &[],
        stages: &[Init],
        severity: Echo,
        meaning: "A pair was never made, and both sides print this. If no rank says more, dials are dropped: by a firewall, or in a tunnel that a host's name resolves to. GLOO_SOCKET_IFNAME picks another interface.",
    },
    LogPattern {
        name: "gloo-peer-closed",
        phrases: &["Connection closed by peer [", "] Read error ["],
        facts: &[],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A peer ended. Its own output says why.",
    },
];
