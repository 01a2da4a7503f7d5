//! What Open MPI prints when a job cannot connect. The comments name the topic in a help file, or
//! the function that prints the line, in 4.1 and in 5.0 with its PRRTE.

use crate::advisor::Fact::{Dialled, Error, Host, Known, Peer, Port, Source, Subject};
use crate::advisor::Severity::{Aftermath, Failure, Warning};
use crate::advisor::Stage::{Init, Launch, Messages};
use crate::advisor::{Fact, LogPattern, LogPatterns};

const BEFORE_5: &[&str] = &["ompi-1", "ompi-2", "ompi-4"];
const SINCE_5: &[&str] = &["ompi-5", "ompi-5-weighted"];

pub(super) const PATTERNS: LogPatterns = LogPatterns {
    software: "Open MPI",
    hint: |_| None,
    messages: MESSAGES,
    marks: &[
        ("ORTE ", BEFORE_5),
        ("ORTE_ERROR_LOG", BEFORE_5),
        ("orte_base_help_aggregate", BEFORE_5),
        ("and potentially your MPI job", BEFORE_5),
        ("unexpected process identifier [[", BEFORE_5),
        ("PRTE ", SINCE_5),
        ("prterun", SINCE_5),
        ("MPI will try to terminate your MPI job", SINCE_5),
        ("unexpected process identifier: got", SINCE_5),
    ],
};

const LOCAL_HOST: (Fact, &str) = (Host, "Local host: {}");
/// `BTL_ERROR` begins a line with the host, and then the process as `[[job],rank]`.
const LINE_HOST: (Fact, &str) = (Host, "[{}][[");

const MESSAGES: &[LogPattern] = &[
    // prte_oob_tcp_peer_try_connect
    LogPattern {
        name: "daemon-cannot-connect",
        phrases: &["A process or daemon was unable to complete"],
        facts: &[LOCAL_HOST, (Peer, "Remote host: {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "A daemon tried every address of mpirun or of another daemon, and reached none. A firewall is in the way, or the launcher uses a network that the hosts do not share. The btl_tcp settings have no say in this, and the oob_tcp ones do.",
    },
    // help-errmgr-base.txt: failed-daemon-launch, failed-daemon, and the words of 5.0.11 for the same
    LogPattern {
        name: "daemon-did-not-start",
        phrases: &[
            "was unable to reliably start one or more",
            "daemon has unexpectedly failed after",
            "A daemon failed to report back",
        ],
        facts: &[LOCAL_HOST, (Peer, "Remote host: {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "A daemon did not report to mpirun. Either it never ran, because of ssh, PATH or a missing library, or it found no way back over the network. The lines above this message usually say which.",
    },
    // help-errmgr-base.txt: no-path, no-connect
    LogPattern {
        name: "no-path-to-daemon",
        phrases: &[
            "does not know how to route a message",
            "is unable to establish a communication",
        ],
        facts: &[(Host, "my node: {}"), (Peer, "target node: {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "The launcher has no connection to the daemon on another host. That daemon ended, or the two share no network that the oob_tcp settings allow.",
    },
    // help-oob-tcp.txt: no-included-found, excluded-all, include-exclude, no-listeners, and
    // help-oob-base.txt: no-interfaces-avail
    LogPattern {
        name: "launcher-has-no-interface",
        phrases: &[
            "None of the TCP networks specified to be included",
            "The specified list of networks to be excluded",
            "Both TCP interface include and exclude lists",
            "No sockets were able to be opened",
            "No network interfaces were found for out-of-band",
        ],
        facts: &[(Subject, "Value given: {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "The launcher's own settings leave it no interface or port to listen on. Check the oob_tcp filters and port range against each host.",
    },
    // help-oob-tcp.txt: version mismatch
    LogPattern {
        name: "version-mismatch",
        phrases: &["detected a mismatch in versions"],
        facts: &[LOCAL_HOST, (Peer, "Peer host: {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "Two hosts run different releases. Check which one is first in the PATH of a shell that ssh starts.",
    },
    // help-errmgr-base.txt: node-died
    LogPattern {
        name: "daemon-lost",
        phrases: &["has lost communication with a remote daemon"],
        facts: &[(Host, "on node {}"), (Peer, "Remote daemon: * on node {}")],
        stages: &[Launch, Init, Messages],
        severity: Aftermath,
        meaning: "The connection to a daemon broke after it was made. Its host went down or ran out of memory, the daemon was killed, or a firewall forgot an idle connection.",
    },
    // help-mca-base.txt: find-available:not-valid
    LogPattern {
        name: "component-not-found",
        phrases: &["A requested component was not found"],
        facts: &[(Host, "Host: {}"), (Subject, "Component: {}")],
        stages: &[Init],
        severity: Failure,
        meaning: "A setting such as btl or pml names a component that this build does not have. It is misspelt, or of another version, or a library that it needs is missing.",
    },
    // help-mpi-btl-sm.txt: btl sm is dead
    LogPattern {
        name: "sm-is-gone",
        phrases: &["the \"sm\" BTL is no longer available"],
        facts: &[],
        stages: &[Init],
        severity: Failure,
        meaning: "From 3.0 to 4.1 shared memory is called vader. Write that in place of sm.",
    },
    // help-mca-var.txt: mutually-exclusive-vars
    LogPattern {
        name: "settings-exclude-each-other",
        phrases: &["Two mutually-exclusive MCA variables"],
        facts: &[(Subject, "1st MCA variable: {}")],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "Two settings that exclude each other are both set, and even an empty one counts. If they are btl_tcp_if_include and btl_tcp_if_exclude, TCP is switched off.",
    },
    // help-mpi-btl-tcp.txt and help-oob-tcp.txt: invalid if_inexclude
    LogPattern {
        name: "filter-ignored",
        phrases: &[
            "An invalid value was given for btl_tcp_if_",
            "An invalid value was given for oob_tcp_if_",
        ],
        facts: &[LOCAL_HOST, (Subject, "Value: {}")],
        stages: &[Launch, Init, Messages],
        severity: Warning,
        meaning: "An item of a filter on interfaces is malformed, or fits nothing on this host, and so was left out.",
    },
    // mca_btl_tcp_component_create_listen
    LogPattern {
        name: "no-free-port",
        phrases: &["failed: no port available in the range"],
        facts: &[LINE_HOST, (Subject, "in the range [{}]")],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A rank found no free port to listen on, so it has no TCP. Each rank on a host needs a port of its own from btl_tcp_port_min_v4 and btl_tcp_port_range_v4.",
    },
    // mca_btl_tcp_proc_handle_modex_addresses, in 5.0
    LogPattern {
        name: "no-pair-of-interfaces",
        phrases: &["Unable to find reachable pairing"],
        facts: &[LINE_HOST],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "None of a rank's interfaces has a route to any address of a peer. Open MPI asks for a route out of the very interface that it pairs.",
    },
    // help-mca-bml-r2.txt: unreachable proc
    LogPattern {
        name: "unreachable",
        phrases: &["At least one pair of MPI processes are unable"],
        facts: &[
            (Host, "Process 1 * is on host: {}"),
            (Peer, "Process 2 * is on host: {}"),
            (Subject, "BTLs attempted: {}"),
        ],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "No transport offers a way from one rank to another, so nothing was dialled. If tcp is not among those attempted, a setting switched it off or left it no interface or port. If self is not, add it to btl. Otherwise no two interfaces were paired.",
    },
    // help-mpi-btl-tcp.txt: client connect fail. Before 3.0, mca_btl_tcp_endpoint_complete_connect.
    LogPattern {
        name: "dial-failed",
        phrases: &["Open MPI failed to TCP connect to a peer", "complete_connect] connect() to"],
        facts: &[
            LOCAL_HOST,
            LINE_HOST,
            (Dialled, "connect() to {} failed"),
            (Error, "Error: {} ("),
            (Error, "failed: {} ("),
        ],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A rank dialled a peer's address, and the dial was refused, rejected or never answered. A firewall is in the way, or the address is on a network that the hosts do not share. 4.1 prints \"Operation now in progress\" whatever the error was.",
    },
    // mca_btl_tcp_endpoint_start_connect
    LogPattern {
        name: "dial-impossible",
        phrases: &["Unable to connect to the peer "],
        facts: &[
            LINE_HOST,
            (Dialled, "to the peer {} on port"),
            (Port, "on port {}:"),
            (Error, "on port * {}"),
        ],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A rank's own kernel refused to dial a peer's address, as it does when there is no route to it.",
    },
    // mca_btl_tcp_endpoint_recv_connect_ack
    LogPattern {
        name: "wrong-rank-answered",
        phrases: &["received unexpected process identifier"],
        facts: &[LINE_HOST],
        stages: &[Init, Messages],
        severity: Failure,
        meaning: "A rank dialled one peer and another answered. Several hosts hold the address, as with docker0 or virbr0, so the dial stayed on its own host.",
    },
    // help-mpi-btl-tcp.txt: server accept cannot find guid
    LogPattern {
        name: "unknown-rank-dialled",
        phrases: &["but cannot find a corresponding process"],
        facts: &[LOCAL_HOST],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "A rank was dialled by a process that it does not take for a peer. Mostly it dialled itself, at an address that every host holds, as with docker0 or virbr0, and the job then hangs. Another job's rank gives the same.",
    },
    // help-mpi-btl-tcp.txt: dropped inbound connection
    LogPattern {
        name: "unexpected-source",
        phrases: &["Open MPI detected an inbound MPI TCP connection"],
        facts: &[
            LOCAL_HOST,
            (Peer, "Peer hostname: {}"),
            (Source, "Source IP of socket: {}"),
            (Known, "Known IPs of peer: {}"),
        ],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "A rank dropped a peer's connection, since it came from an address that it had not paired with. The peer has several addresses on one interface, or a NAT is between them, or the two paired differently. The job mostly hangs then.",
    },
    // help-mpi-btl-tcp.txt: client handshake fail
    LogPattern {
        name: "handshake-failed",
        phrases: &["Open MPI failed to handshake with a connecting"],
        facts: &[LOCAL_HOST, (Subject, "Message: {}")],
        stages: &[Init, Messages],
        severity: Warning,
        meaning: "A connection was made, and closed before the other side had said who it is. The peer dropped it, or some other program listens on that port.",
    },
    // help-mpi-btl-tcp.txt and help-oob-tcp.txt: accept failed
    LogPattern {
        name: "accept-failed",
        phrases: &["The accept(3) system call failed"],
        facts: &[LOCAL_HOST, (Error, "Errno: * ({})")],
        stages: &[Launch, Init, Messages],
        severity: Failure,
        meaning: "A process could not take a connection, mostly for lack of descriptors. Raise `ulimit -n` on that host.",
    },
    // help-mpi-btl-tcp.txt: peer hung up, and mca_btl_tcp_frag_recv and _send
    LogPattern {
        name: "peer-hung-up",
        phrases: &[
            "peer process has unexpectedly disconnected",
            "readv failed: ",
            "writev failed: ",
        ],
        facts: &[LOCAL_HOST, LINE_HOST, (Peer, "Peer host: {}"), (Error, "v failed: {} (")],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A connection broke after it was made. Mostly the peer crashed, and its own output says why. After a time-out, look for a firewall or a switch that drops large packets.",
    },
    // ompi_mpi_errors_are_fatal_comm_handler
    LogPattern {
        name: "init-failed",
        phrases: &["An error occurred in MPI_Init"],
        facts: &[],
        stages: &[Init],
        severity: Aftermath,
        meaning: "A rank failed in MPI_Init. If nothing else is printed, check that btl and pml name only components that this version has, since 5.0 may end before it says so.",
    },
    // help-orterun.txt: orterun:timeout, and help-plm-base.txt: timeout
    LogPattern {
        name: "time-limit",
        phrases: &["The user-provided time limit for job execution"],
        facts: &[],
        stages: &[Launch, Init, Messages],
        severity: Aftermath,
        meaning: "mpirun's --timeout ended the job, which hung or was slow.",
    },
];
