//! The programs that call `psm_ep_connect`, each as a row of quirks, and the node's timers.

use std::time::Duration;

use super::options::Options;
use super::{AvVersion, EndpointTimer, Library};
use crate::Carrier;
pub(crate) use crate::family::Timer;
use crate::family::{Config, Row, TimerKind};

pub(super) type Settings = Config<Quirks, Options>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub(super) library: Library,
    /// The `fi_av_insert` that it connects through, if any.
    pub(super) address_vector: Option<AvVersion>,
    pub(super) wait: Wait,
    pub(super) report: Report,
    /// A call returns before the next starts, and no peer is usable until its call has returned.
    pub(super) calls_block: bool,
    pub(super) one_peer_at_a_time: bool,
    /// It compares versions before it connects.
    pub(super) checks_version_first: bool,
    /// It has a socket on every address, and moves to the pair of addresses that works.
    pub(super) uses_every_address: bool,
    /// It looks a silent peer up again, and takes a new incarnation of it.
    pub(super) survives_restarts: bool,
    /// It gives a transfer up at the deadline.
    pub(super) gives_transfers_up: bool,
}

/// How long a caller asks a connect to wait.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wait {
    UntilDeadline,
    /// This long unless another time is set, or half a second for each peer if that is more.
    ScaledFrom(Duration),
    Fixed(Duration),
    ForEver,
}

/// What a caller makes of a connect that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Report {
    /// It names the hosts that failed, by error.
    FailedHosts,
    /// The same, after what `fi_av_insert` returned.
    Insertion,
    /// It lists every host of the batch, and has words for only some results.
    EveryHost,
    /// It goes on as if all were well.
    Nothing,
}

/// What the callers of the PSM library have in common.
const PLAIN: Quirks = Quirks {
    library: Library::Psm,
    address_vector: None,
    wait: Wait::ForEver,
    report: Report::FailedHosts,
    calls_block: true,
    one_peer_at_a_time: false,
    checks_version_first: false,
    uses_every_address: false,
    survives_restarts: false,
    gives_transfers_up: false,
};

const fn libfabric(version: AvVersion) -> Quirks {
    Quirks {
        address_vector: Some(version),
        wait: Wait::Fixed(Duration::from_secs(30)),
        report: Report::Insertion,
        ..PLAIN
    }
}

const fn row(name: &'static str, summary: &'static str, quirks: Quirks) -> Row<Quirks> {
    Row { protocol: "psm", name, summary, carriers: &[Carrier::Datagrams], quirks }
}

pub(super) const PROFILES: &[Row<Quirks>] = &[
    row(
        "robust",
        "no starvation, retries after a time-out, survives restarts",
        Quirks {
            library: Library::Robust,
            address_vector: Some(AvVersion::Of2017),
            wait: Wait::UntilDeadline,
            calls_block: false,
            uses_every_address: true,
            survives_restarts: true,
            gives_transfers_up: true,
            ..PLAIN
        },
    ),
    row(
        "ompi-mtl",
        "Open MPI 1.8.3's PSM layer: one batch, and a report by error",
        Quirks {
            wait: Wait::ScaledFrom(Duration::from_secs(180)),
            report: Report::EveryHost,
            ..PLAIN
        },
    ),
    row(
        "pscom",
        "ParaStation: one peer at a time, and no time-out",
        Quirks { one_peer_at_a_time: true, checks_version_first: true, ..PLAIN },
    ),
    row(
        "psm-example",
        "the example in PSM's header, which ignores errors",
        Quirks {
            // Its comment says 30 s, but the argument is in nanoseconds.
            wait: Wait::Fixed(Duration::from_nanos(30_000_000)),
            report: Report::Nothing,
            ..PLAIN
        },
    ),
    row("libfabric-2014", "fi_av_insert that returns one error", libfabric(AvVersion::Of2014)),
    row("libfabric-2015", "fi_av_insert that fails duplicates", libfabric(AvVersion::Of2015)),
    row("libfabric-2017", "fi_av_insert of libfabric 1.5", libfabric(AvVersion::Of2017)),
];

/// Send to a peer again.
pub(crate) const RETRY: TimerKind = TimerKind("retry");
/// Tell a peer what has arrived.
pub(crate) const ACKNOWLEDGE: TimerKind = TimerKind("acknowledge");
/// The library's [`EndpointTimer::Resend`].
pub(crate) const RESEND: TimerKind = TimerKind("psm:resend");
/// The library's [`EndpointTimer::Deadline`].
pub(crate) const DEADLINE: TimerKind = TimerKind("psm:deadline");

pub(super) fn timer_of(timer: EndpointTimer) -> Timer {
    match timer {
        EndpointTimer::Resend(peer) => RESEND.of_rank(peer),
        EndpointTimer::Deadline(batch) => DEADLINE.of(batch.0.into()),
    }
}
