//! What NCCL prints, with `NCCL_DEBUG` at `WARN` or `INFO`. The comments name the function.

use std::net::IpAddr;

use crate::advisor::Fact::{Dialled, Error, HostOfThread, Interface, Rank, Ranks, Subject};
use crate::advisor::Severity::{Aftermath, Failure, Notice, Success, Warning};
use crate::advisor::Stage::{Init, Messages};
use crate::advisor::{Fact, LogPattern, LogPatterns, odd_address};

pub(super) const PATTERNS: LogPatterns = LogPatterns {
    software: "NCCL",
    hint,
    messages: MESSAGES,
    marks: &[("Bootstrap : Using", &["nccl-2.21"]), ("Bootstrap: Using", &["nccl"])],
};

fn hint(ip: IpAddr) -> Option<String> {
    Some(format!(
        "{ip} is {}. NCCL takes any interface named ib* first, and else the first that it finds. Set NCCL_SOCKET_IFNAME to the one that joins the hosts.",
        odd_address(ip)?
    ))
}

const HOST: (Fact, &str) = (HostOfThread, "{}");

const MESSAGES: &[LogPattern] = &[
    // bootstrapNetInit
    LogPattern {
        name: "nccl-interface",
        phrases: &["Bootstrap : Using ", "Bootstrap: Using "],
        facts: &[HOST, (Interface, ": Using {}<")],
        stages: &[Init],
        severity: Notice,
        meaning: "NCCL chose this interface for its bootstrap.",
    },
    LogPattern {
        name: "nccl-no-interface",
        phrases: &["no socket interface found", "NET/Socket : no interface found"],
        facts: &[HOST],
        stages: &[Init],
        severity: Failure,
        meaning: "No interface of this host matches NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Where hosts name their interfaces differently, list all the names, with commas between them.",
    },
    LogPattern {
        name: "nccl-root-on-other-subnet",
        phrases: &["No usable listening interface found"],
        facts: &[HOST],
        stages: &[Init],
        severity: Failure,
        meaning: "This host has no interface in the subnet of NCCL_COMM_ID, and a route is not enough. Unset it, or give an address on a subnet that all hosts share.",
    },
    // socketConnectCheck, and before 2.24 socketStartConnect and socketPollConnect
    LogPattern {
        name: "nccl-dial-failed",
        phrases: &[
            "> failed : ",
            ", exceeded error retry count",
            "exceeded retries (",
            "exceeded timeouts (",
        ],
        facts: &[
            HOST,
            (Dialled, "onnect to {}"),
            (Dialled, "onnecting to {}"),
            (Error, "> failed : {}"),
            (Error, "> returned {},"),
        ],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A rank could not dial the address that a peer chose, and NCCL tries no other. \"Software caused connection abort\" hides a refusal or a time-out. Set NCCL_SOCKET_IFNAME to an interface that all hosts share. Its ports are the kernel's choice, so a firewall must let the job's hosts in on all.",
    },
    LogPattern {
        name: "nccl-dial-repeated",
        phrases: &[", retrying ("],
        facts: &[HOST, (Dialled, "onnect to {}"), (Error, "> returned {},")],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "A dial failed, and NCCL repeats it for a minute or more. NCCL_SOCKET_IFNAME picks the interface.",
    },
    // socketFinalizeAccept
    LogPattern {
        name: "nccl-stranger",
        phrases: &["socket magic mismatch", "wrong magic "],
        facts: &[HOST],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "Something other than this job dialled a rank, and was dropped: a port scanner, or another job's rank that was given an address which leads here.",
    },
    LogPattern {
        name: "nccl-peer-closed",
        phrases: &["Connection closed by remote peer"],
        facts: &[HOST, (Subject, "remote peer {}<")],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A peer ended. Its own output says why.",
    },
    // PyTorch's NCCLUtils and ProcessGroupNCCL
    LogPattern {
        name: "nccl-call-failed",
        phrases: &[
            "ncclSystemError: ",
            "ncclRemoteError: ",
            "ncclInternalError: ",
            "Watchdog caught collective operation timeout",
        ],
        facts: &[],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A call into NCCL failed or never ended. With NCCL_DEBUG=INFO, the log says why.",
    },
    // ncclCommInitRankFunc
    LogPattern {
        name: "nccl-init-complete",
        phrases: &["- Init COMPLETE"],
        facts: &[HOST, (Rank, " rank {}"), (Ranks, " nranks {}")],
        stages: &[Init],
        severity: Success,
        meaning: "A rank finished NCCL's bootstrap.",
    },
];
