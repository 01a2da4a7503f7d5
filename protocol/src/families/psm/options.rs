//! The table `[protocol.psm]`.

use std::time::Duration;

use super::{AvKind, Reporting};
use crate::settings::{Key, Kind, SettingError, Table, Value};

pub(super) const TABLE: Table = Table {
    name: "psm",
    for_all_families: false,
    keys: &[
        Key {
            name: "timeout",
            kind: Kind::Time,
            about: "Overrides the caller's. `0s` is for ever.",
        },
        Key { name: "window", kind: Kind::Count, about: "How many peers are asked at a time." },
        Key {
            name: "address_vector",
            kind: Kind::OneOf(&["table", "map"]),
            about: "What an inserted address is.",
        },
        Key {
            name: "errors",
            kind: Kind::OneOf(&["count", "sync-err", "event"]),
            about: "How an insert reports failures.",
        },
    ],
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    /// `PSM_CONNECT_TIMEOUT`: overrides every caller's time-out, with 0 for none.
    pub(super) timeout: Option<Duration>,
    /// `PSM_CONNECT_CREDITS`: how many peers are asked at a time.
    pub(super) window: u32,
    pub(super) address_vector: AvKind,
    pub(super) reporting: Reporting,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: None,
            window: 100,
            address_vector: AvKind::Table,
            reporting: Reporting::Count,
        }
    }
}

impl Options {
    pub(super) fn set(&mut self, key: &str, value: Value) -> Result<(), SettingError> {
        match (key, value) {
            ("timeout", Value::Time(timeout)) => self.timeout = Some(timeout),
            ("window", Value::Count(window)) => self.window = window,
            ("address_vector", Value::Text("table")) => self.address_vector = AvKind::Table,
            ("address_vector", Value::Text("map")) => self.address_vector = AvKind::Map,
            ("errors", Value::Text("count")) => self.reporting = Reporting::Count,
            ("errors", Value::Text("sync-err")) => self.reporting = Reporting::SyncErr,
            ("errors", Value::Text("event")) => self.reporting = Reporting::Event,
            _ => return Err(SettingError::unlisted(key, value)),
        }
        Ok(())
    }
}
