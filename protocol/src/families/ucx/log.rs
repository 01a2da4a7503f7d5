//! What UCX prints when a job cannot connect. The comments name the file that prints it.

use std::net::IpAddr;

use crate::advisor::Fact::{Dialled, Error, HostOfThread, Subject};
use crate::advisor::Severity::{Aftermath, Echo, Failure, Warning};
use crate::advisor::Stage::{Init, Messages};
use crate::advisor::{Fact, LogPattern, LogPatterns, odd_address};

pub(super) const PATTERNS: LogPatterns =
    LogPatterns { software: "UCX", hint, messages: MESSAGES, marks: &[] };

fn hint(ip: IpAddr) -> Option<String> {
    Some(format!(
        "{ip} is {}. Set UCX_NET_DEVICES to the interfaces that join the hosts.",
        odd_address(ip)?
    ))
}

const HOST: (Fact, &str) = (HostOfThread, "{}");

const MESSAGES: &[LogPattern] = &[
    // ucp_context.c
    LogPattern {
        name: "ucx-no-such-device",
        phrases: &["not available, please use one or more of"],
        facts: &[HOST, (Subject, " '{}'")],
        stages: &[Init],
        severity: Warning,
        meaning: "UCX_NET_DEVICES or UCX_TLS names something that this host lacks. That does no harm if the rest of the list suffices. Names must be exact.",
    },
    LogPattern {
        name: "ucx-no-device",
        phrases: &["no usable transports/devices"],
        facts: &[HOST],
        stages: &[Init],
        severity: Failure,
        meaning: "UCX_NET_DEVICES and UCX_TLS leave this host with nothing to use. `ucx_info -d` lists what it has.",
    },
    // select.c
    LogPattern {
        name: "ucx-no-transport",
        phrases: &["no active messages transport to "],
        facts: &[HOST],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "None of this host's devices can reach one of the peer's. UCX_NET_DEVICES leaves none, they differ in family (UCX_TCP_AF_PRIO), the only one is a bridge (UCX_TCP_BRIDGE_ENABLE=y), or none has the route. The reason that UCX prints is only that for the last address tried.",
    },
    // sock.c
    LogPattern {
        name: "ucx-dial-failed",
        phrases: &[", dest_addr="],
        facts: &[HOST, (Dialled, "dest_addr={})"), (Error, ") failed: {}")],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A dial on one lane failed, which ends the job even if another lane works. Keep UCX to the interfaces that join the hosts with UCX_NET_DEVICES, and behind a firewall to open ports with UCX_TCP_PORT_RANGE.",
    },
    // tcp_cm.c
    LogPattern {
        name: "ucx-retries-used-up",
        phrases: &["reached maximum number of connection retries"],
        facts: &[HOST],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A peer kept closing a connection during the greeting. Its listen queue is full (net.core.somaxconn), or the address leads to something else.",
    },
    // Open MPI's pml_ucx.c
    LogPattern {
        name: "ucx-no-endpoint",
        phrases: &["Error: ucp_ep_create(proc="],
        facts: &[(Error, ") failed: {}")],
        stages: &[Init, Messages],
        severity: Echo,
        meaning: "UCX could not connect to a rank. UCX_NET_DEVICES picks its interfaces, and Open MPI's own TCP settings have no say.",
    },
    LogPattern {
        name: "ucx-peer-lost",
        phrases: &["Connection reset by remote peer", "Endpoint timeout"],
        facts: &[HOST],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A peer ended or fell silent. Its own output says why.",
    },
];
