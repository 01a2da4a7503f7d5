//! The record of a run: always as a digest, and on request as JSON lines, typed events and logs.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tracing::Level;
use tracing::span::EnteredSpan;
use wireup_protocol::observe::Event;
use wireup_protocol::{Input, Output, Rank};

use crate::digest::Digest;
use crate::model::faults::FaultName;
use crate::model::time::Micros;

/// The version of the trace's layout, given on its first line.
const FORMAT: u32 = 1;
/// Longer payloads are cut in a trace, though the digest covers all of them.
const HEX_SHOWN: usize = 256;

/// The first line of a trace.
pub(crate) fn heading(seed: u64) -> Value {
    json!({ "format": FORMAT, "seed": seed })
}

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
    /// Its key in a line of the trace.
    const KIND: &str;

    /// Whether it is logged at a higher level.
    fn is_notable(&self) -> bool;

    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>>;
}

impl<T: Hash + Serialize + Debug + Clone> Traced for Input<T> {
    const KIND: &str = "input";

    fn is_notable(&self) -> bool {
        Input::is_notable(self)
    }

    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>> {
        Some(Event::input(rank?, self))
    }
}

impl<T: Hash + Serialize + Debug + Clone> Traced for Output<T> {
    const KIND: &str = "output";

    fn is_notable(&self) -> bool {
        Output::is_notable(self)
    }

    fn observed(&self, rank: Option<Rank>) -> Option<Event<'_>> {
        Some(Event::output(rank?, self))
    }
}

impl Traced for Change {
    const KIND: &str = "fault";

    fn is_notable(&self) -> bool {
        true
    }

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
            trace.write(&heading(seed));
        }
        trace
    }

    pub(crate) fn off() -> Self {
        Self { digest: Digest::default(), sink: None, error: None, logs: false, watched: false }
    }

    pub(crate) fn record(&mut self, now: Micros, rank: Option<Rank>, event: &impl Traced) {
        self.digest.write_u64(now << 20 ^ rank.map_or(u64::MAX, |rank| rank.0.into()));
        event.hash(&mut self.digest);
        if self.watched {
            self.show(now, rank, event);
        }
    }

    /// Whatever is logged while it lasts, such as a program's stderr, has this time and rank.
    #[inline(always)]
    pub(crate) fn span(&self, now: Micros, rank: Rank) -> Option<Box<EnteredSpan>> {
        self.logs.then(|| enter(now, Some(rank)).into())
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
    fn show<E: Traced>(&mut self, now: Micros, rank: Option<Rank>, event: &E) {
        if let Some(Sink::Observer(observer)) = &mut self.sink {
            event.observed(rank).into_iter().for_each(|e| observer(Duration::from_micros(now), e));
            if !self.logs {
                return;
            }
        }
        let kind = E::KIND;
        let is_notable = event.is_notable();
        let mut event = serde_json::to_value(event).unwrap_or_else(|_| format!("{event:?}").into());
        shorten(&mut event);
        let _span = enter(now, rank);
        if is_notable {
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

#[cold]
fn enter(now: Micros, rank: Option<Rank>) -> EnteredSpan {
    let (time, number) = (Duration::from_micros(now), rank.map(|rank| rank.0));
    tracing::info_span!("at", ?time, rank = number).entered()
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
