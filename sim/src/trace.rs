//! The record of a run: always as a digest, and on request as JSON lines, typed events and logs.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tracing::Level;
use wireup_protocol::observe::Event;
use wireup_protocol::{Input, Output, Rank};

use crate::clock::Micros;
use crate::scenario::spec::FaultName;

/// The version of the trace's layout, given on its first line.
const FORMAT: u32 = 1;
/// Longer payloads are cut in a trace, though the digest covers all of them.
const HEX_SHOWN: usize = 256;

/// Where a run's events go, besides its digest.
pub(crate) enum Sink<'a> {
    Lines(&'a mut dyn Write),
    Observer(&'a mut dyn FnMut(Duration, Event<'_>)),
}

/// A fault's start or end.
#[derive(Debug, Hash, Serialize)]
pub(crate) struct Change {
    pub(crate) index: usize,
    pub(crate) kind: FaultName,
    pub(crate) starts: bool,
}

/// An input, an output or a [`Change`].
pub(crate) trait Traced: Hash + Serialize + Debug {
    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>>;
}

impl<T: Hash + Serialize + Debug + Clone> Traced for Input<T> {
    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>> {
        Some(Event::input(rank?, self))
    }
}

impl<T: Hash + Serialize + Debug + Clone> Traced for Output<T> {
    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>> {
        Some(Event::output(rank?, self))
    }
}

impl Traced for Change {
    fn observed(&self, _: Option<Rank>) -> Option<Event<'_>> {
        Some(if self.starts {
            Event::FaultStarts(self.index)
        } else {
            Event::FaultEnds(self.index)
        })
    }
}

pub(crate) struct Trace<'a> {
    digest: Digest,
    sink: Option<Sink<'a>>,
    error: Option<io::Error>,
    logs: bool,
    /// Whether there is a sink or a log, so that a run with neither tests one flag.
    watched: bool,
}

impl<'a> Trace<'a> {
    pub(crate) fn new(seed: u64, sink: Option<Sink<'a>>) -> Self {
        let logs = tracing::enabled!(Level::INFO);
        let watched = logs || sink.is_some();
        let mut trace = Self { digest: Digest::default(), sink, error: None, logs, watched };
        if trace.sink.is_some() {
            trace.write(&json!({ "format": FORMAT, "seed": seed }));
        }
        trace
    }

    pub(crate) fn off() -> Self {
        Self { digest: Digest::default(), sink: None, error: None, logs: false, watched: false }
    }

    /// `kind` is `input`, `output` or `fault`. Events that are `notable` are logged at a higher level.
    pub(crate) fn record(
        &mut self,
        now: Micros,
        rank: Option<Rank>,
        kind: &'static str,
        event: &impl Traced,
        notable: bool,
    ) {
        self.digest.write_u64(now << 20 ^ rank.map_or(u64::MAX, |rank| rank.0.into()));
        event.hash(&mut self.digest);
        if self.watched {
            self.show(now, rank, kind, event, notable);
        }
    }

    /// Comes before whatever the node asks at its start.
    pub(crate) fn start(&mut self, now: Micros, rank: Rank) {
        self.tell(now, || Some(Event::Start(rank)));
    }

    /// Comes before the input that accepts a connection. `dialler` gives none for a stranger.
    pub(crate) fn dialled_by(&mut self, now: Micros, dialler: impl FnOnce() -> Option<Rank>) {
        self.tell(now, || dialler().map(Event::DialledBy));
    }

    /// Only an observer hears of it.
    fn tell(&mut self, now: Micros, event: impl FnOnce() -> Option<Event<'static>>) {
        if let Some(Sink::Observer(observer)) = &mut self.sink
            && let Some(event) = event()
        {
            observer(Duration::from_micros(now), event);
        }
    }

    /// The digest, unless the trace could not be written.
    pub(crate) fn finish(self) -> io::Result<String> {
        self.error.map_or_else(|| Ok(format!("{:016x}", self.digest.finish())), Err)
    }

    #[cold]
    fn show(
        &mut self,
        now: Micros,
        rank: Option<Rank>,
        kind: &'static str,
        event: &impl Traced,
        notable: bool,
    ) {
        if let Some(Sink::Observer(observer)) = &mut self.sink {
            event.observed(rank).into_iter().for_each(|e| observer(Duration::from_micros(now), e));
            if !self.logs {
                return;
            }
        }
        let mut event = serde_json::to_value(event).unwrap_or_else(|_| format!("{event:?}").into());
        shorten(&mut event);
        let (time, number) = (Duration::from_micros(now), rank.map(|rank| rank.0));
        let _span = tracing::info_span!("at", ?time, rank = number).entered();
        if notable {
            tracing::info!("{kind} {event}");
        } else {
            tracing::debug!("{kind} {event}");
        }
        self.write(&json!({ "at_ns": now * 1000, "rank": rank, kind: event }));
    }

    fn write(&mut self, line: &Value) {
        if let Some(Sink::Lines(sink)) = &mut self.sink
            && let Err(error) = writeln!(sink, "{line}")
        {
            (self.sink, self.error) = (None, Some(error));
        }
    }
}

fn shorten(value: &mut Value) {
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match value {
            Value::String(hex)
                if hex.len() > HEX_SHOWN && matches!(&**key, "bytes" | "payload") =>
            {
                *value = json!({ "len": hex.len() / 2, "starts": hex[..HEX_SHOWN] });
            }
            _ => shorten(value),
        }
    }
}

/// A quick 64-bit hash that gives the same value in every build. It is not cryptographic.
#[derive(Default)]
pub(crate) struct Digest(u64);

impl Hasher for Digest {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.write_u64(xxhash_rust::xxh3::xxh3_64(bytes));
    }

    fn write_u64(&mut self, value: u64) {
        let product = u128::from(self.0 ^ value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_u8(&mut self, value: u8) {
        self.write_u64(value.into());
    }

    fn write_u16(&mut self, value: u16) {
        self.write_u64(value.into());
    }

    fn write_u32(&mut self, value: u32) {
        self.write_u64(value.into());
    }

    fn write_usize(&mut self, value: usize) {
        self.write_u64(value as u64);
    }
}
