//! Its profiles, each a choice of transports, and its timers.

use super::mca::Mca;
use super::pairing::Scheme;
use crate::Carrier;
use crate::cts::Style;
pub(crate) use crate::family::Timer;
use crate::family::{Config, Row, TimerKind};

pub(super) type Settings = Config<Quirks, Mca>;

/// Which of Open MPI's transports a profile has, and how each behaves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub(super) local: bool,
    pub(super) openib: Option<Style>,
    pub(super) tcp: Option<Scheme>,
}

const fn tcp(name: &'static str, scheme: Scheme, summary: &'static str) -> Row<Quirks> {
    let quirks = Quirks { local: false, openib: None, tcp: Some(scheme) };
    Row { protocol: "tcp", name, summary, carriers: &[Carrier::Streams], quirks }
}

const fn cts(name: &'static str, style: Style, summary: &'static str) -> Row<Quirks> {
    let quirks = Quirks { local: false, openib: Some(style), tcp: None };
    Row { protocol: "cts", name, summary, carriers: &[Carrier::QueuePairs], quirks }
}

pub(super) const PROFILES: &[Row<Quirks>] = &[
    tcp("ompi-1", Scheme::Ompi1, "Open MPI 1.x"),
    tcp("ompi-2", Scheme::Ompi2, "Open MPI 2.x: no loopback guard"),
    tcp("ompi-4", Scheme::Ompi4, "Open MPI 4.1: binds its source"),
    tcp("ompi-5", Scheme::Ompi5Netlink, "Open MPI 5.0, pairing by routes"),
    tcp("ompi-5-weighted", Scheme::Ompi5Weighted, "Open MPI 5.0, pairing by addresses"),
    cts("openib", Style::CtsSpendsCredit, "Open MPI's openib with rdmacm"),
    cts("no-cts", Style::NoCts, "sends as soon as its own end is established"),
    Row {
        protocol: "stack",
        name: "r2",
        summary: "Open MPI's r2: only the most exclusive transport, and no fallback",
        carriers: &[Carrier::Streams, Carrier::QueuePairs],
        quirks: Quirks {
            local: true,
            openib: Some(Style::CtsSpendsCredit),
            tcp: Some(Scheme::Ompi4),
        },
    },
];

/// Decide about a connection whose hello has been read, by its stream.
pub(crate) const ARBITRATE: TimerKind = TimerKind("arbitrate");
