//! Durations and sizes as scenario files write them.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::time::{Micros, micros};

/// Such as `5us` or `10min`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub(crate) Duration);

/// Such as `8B` or `1MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

struct Units {
    what: &'static str,
    example: &'static str,
    /// Falling. Where two names have one scale, the first is the one written.
    scales: &'static [(&'static str, u64)],
    most: (u64, &'static str),
}

const TIME: Units = Units {
    what: "duration",
    example: "\"5us\", \"1.5ms\", \"30s\" or \"10min\"",
    scales: &[
        ("h", 3_600_000_000_000),
        ("min", 60_000_000_000),
        ("s", 1_000_000_000),
        ("sec", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1_000),
        ("µs", 1_000),
        ("μs", 1_000),
        ("ns", 1),
    ],
    most: (3_600_000_000_000_000, "1000h"),
};

const BYTES: Units = Units {
    what: "size",
    example: "\"8B\", \"4KiB\" or \"1MiB\"",
    scales: &[
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("kB", 1_000),
        ("B", 1),
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
    ],
    most: (wireup_protocol::Message::MAX_LEN as u64, "256MiB"),
};

impl Units {
    fn parse(&self, text: &str) -> Result<u64, String> {
        let text = text.trim();
        let (number, unit) = text
            .split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let scale = self.scales.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        let (Ok(number), Some(&(_, scale))) = (number.parse::<f64>(), scale) else {
            return Err(format!(
                "`{text}` is not a {}; write a number and a unit, as in {}",
                self.what, self.example
            ));
        };
        let value = (number * scale as f64).round();
        if value > self.most.0 as f64 {
            return Err(format!("`{text}` is too much; the limit is {}", self.most.1));
        }
        Ok(value as u64)
    }

    fn schema(&self) -> Schema {
        let units: Vec<&str> = self.scales.iter().map(|(name, _)| *name).collect();
        json_schema!({
            "description": format!("A {} with its unit, as in {}.", self.what, self.example),
            "type": "string",
            "pattern": format!("^([0-9]+\\.?[0-9]*|\\.[0-9]+) ?({})$", units.join("|")),
        })
    }

    fn format(&self, value: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.scales.iter().find(|(name, scale)| {
            if value == 0 { matches!(*name, "s" | "B") } else { value.is_multiple_of(*scale) }
        });
        let (name, scale) = exact.expect("the smallest unit divides everything");
        write!(f, "{}{name}", value / scale)
    }
}

impl de::Visitor<'_> for &Units {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} with its unit; write one as in {}", self.what, self.example)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        self.parse(text).map_err(E::custom)
    }
}

/// Reads a size that may be larger than any message.
pub(super) fn parse_total_size(text: &str) -> Result<u64, String> {
    Units { most: (1 << 50, "1048576GiB"), ..BYTES }.parse(text)
}

/// Reads a duration as scenario files write it, such as `5us` or `10min`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    TIME.parse(text).map(Duration::from_nanos)
}

impl Span {
    pub(crate) const fn from_micros(micros: Micros) -> Self {
        Self(Duration::from_micros(micros))
    }

    pub(crate) fn micros(self) -> Micros {
        micros(self.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TIME.format(self.0.as_nanos() as u64, f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BYTES.format(self.0, f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(&TIME).map(|nanos| Self(Duration::from_nanos(nanos)))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(&BYTES).map(Self)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        TIME.what.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        TIME.schema()
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        BYTES.what.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        BYTES.schema()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_as_people_write_them() {
        for (text, nanos) in
            [("5us", 5_000), (" 1.5 MS", 1_500_000), ("10min", 600_000_000_000), ("2µs", 2_000)]
        {
            assert_eq!(TIME.parse(text), Ok(nanos), "{text}");
        }
        for (text, bytes) in [("0B", 0), ("4kib", 4096), ("1 MB", 1_000_000)] {
            assert_eq!(BYTES.parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn anything_doubtful_is_refused() {
        for text in ["5", "", "-1s", "1m", "1e3s", "1,5ms", "99999h"] {
            assert!(TIME.parse(text).is_err(), "{text}");
        }
        assert!(BYTES.parse("1GiB").unwrap_err().contains("256MiB"));
    }

    #[test]
    fn values_are_written_in_their_largest_unit() {
        assert_eq!(
            [0, 1500, 120_000_000].map(|us| Span::from_micros(us).to_string()),
            ["0s", "1500us", "2min"]
        );
        assert_eq!([0, 8, 1 << 20].map(|bytes| Size(bytes).to_string()), ["0B", "8B", "1MiB"]);
    }
}
