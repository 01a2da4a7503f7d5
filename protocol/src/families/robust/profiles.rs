//! Its profiles, which differ only in their transports, and its timers.

pub(crate) use crate::family::Timer;
use crate::family::{Config, Row, TimerKind};
use crate::{Carrier, Transport};

pub(super) type Settings = Config<Quirks, ()>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub(super) transports: &'static [Transport],
}

pub(super) const PROFILES: &[Row<Quirks>] = &[
    Row {
        protocol: "tcp",
        name: "robust",
        summary: "tries every rail, authenticates, retries and fails over",
        carriers: &[Carrier::Streams],
        quirks: Quirks { transports: &[Transport::Tcp] },
    },
    Row {
        protocol: "cts",
        name: "robust",
        summary: "adds time-outs and reconnects, and refuses queues that can stall",
        carriers: &[Carrier::QueuePairs],
        quirks: Quirks { transports: &[Transport::Cts] },
    },
    Row {
        protocol: "stack",
        name: "robust",
        summary: "fails over to the next transport and loses nothing",
        carriers: &[Carrier::Streams, Carrier::QueuePairs],
        quirks: Quirks { transports: &[Transport::Local, Transport::Cts, Transport::Tcp] },
    },
];

/// Close a connection that has not proved who it is, by its token.
pub(crate) const STRANGER: TimerKind = TimerKind("stranger");
/// Dial a peer again.
pub(crate) const RETRY: TimerKind = TimerKind("retry");
/// Tell a peer what has arrived.
pub(crate) const ACKNOWLEDGE: TimerKind = TimerKind("acknowledge");
/// Look for silence from a peer.
pub(crate) const SILENCE: TimerKind = TimerKind("tick");
/// Test the idle links, while there is no descriptor to accept with.
pub(crate) const PROBE: TimerKind = TimerKind("probe");
