//! The record of a run: always as a digest, and on request as JSON lines and logs.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tracing::Level;
use wireup_protocol::Rank;

use crate::clock::Micros;

/// The version of the trace's layout, given on its first line.
const FORMAT: u32 = 1;
/// Longer payloads are cut in a trace, though the digest covers all of them.
const HEX_SHOWN: usize = 256;

pub(crate) struct Trace<'a> {
    digest: Digest,
    sink: Option<&'a mut dyn Write>,
    error: Option<io::Error>,
    logs: bool,
}

impl<'a> Trace<'a> {
    pub(crate) fn new(seed: u64, sink: Option<&'a mut dyn Write>) -> Self {
        let mut trace = Self {
            digest: Digest::default(),
            sink,
            error: None,
            logs: tracing::enabled!(Level::INFO),
        };
        if trace.sink.is_some() {
            trace.write(&json!({ "format": FORMAT, "seed": seed }));
        }
        trace
    }

    /// `kind` is `input`, `output` or `fault`. Events that are `notable` are logged at a higher level.
    pub(crate) fn record(
        &mut self,
        now: Micros,
        rank: Option<Rank>,
        kind: &'static str,
        event: &(impl Hash + Serialize + Debug),
        notable: bool,
    ) {
        self.digest.write_u64(now << 20 ^ rank.map_or(u64::MAX, |rank| rank.0.into()));
        event.hash(&mut self.digest);
        if self.sink.is_some() || self.logs {
            let event = serde_json::to_value(event).unwrap_or_else(|_| format!("{event:?}").into());
            self.show(now, rank, kind, event, notable);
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
        mut event: Value,
        notable: bool,
    ) {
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
        if let Some(Err(error)) = self.sink.as_mut().map(|sink| writeln!(sink, "{line}")) {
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
