//! A scenario's `[protocol]` table, as a user's protocol reads it.

use std::cell::Cell;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use wireup_protocol::builtin::Settings;
use wireup_protocol::mca::Mca;
use wireup_protocol::text::suggest;

use crate::ScenarioError;
use crate::scenario::any_case::names_of;
use crate::scenario::error::{Result, Under, fail};
use crate::scenario::spec::ProtocolSpec;

/// What a scenario's `[protocol]` table says to a [`Protocol`](super::Protocol) of your own.
#[derive(Debug)]
pub struct Setup<'a> {
    spec: &'a ProtocolSpec,
    profile: &'a str,
    common: &'a Settings,
    settings_read: Cell<bool>,
}

impl Setup<'_> {
    /// The profile, spelt as it was registered.
    pub fn profile(&self) -> &str {
        self.profile
    }

    /// The table `[protocol.settings]`, which is empty if the scenario has none. A key that `T`
    /// does not know is an error.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        self.settings_read.set(true);
        let table = toml::Value::Table(self.spec.settings.clone());
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path| _ = unknown.get_or_insert(path.to_string());
        let read =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(table, &mut note));
        // A misspelt key comes first, since it is why the right one is missing.
        if let Some(path) = unknown {
            let help =
                if path.contains('.') { String::new() } else { suggest(&path, names_of::<T>()) };
            let error = ScenarioError::new(format!("unknown key `{path}`"), help);
            return Err(path.rsplit('.').fold(error, ScenarioError::under).under("settings"));
        }
        read.map_err(|error| {
            let message = error.inner().message();
            let worded = match message.strip_prefix("missing field ") {
                // The scenario may have no such table, so its line says little.
                Some(key) if error.path().iter().len() == 0 => ScenarioError::new(
                    format!("the key {key} is missing"),
                    "add it to [protocol.settings]",
                ),
                _ => ScenarioError::from_serde(message),
            };
            let placed = error.path().iter().rev().fold(worded, |error, step| match step {
                Segment::Seq { index } => error.under(index),
                step => error.under(step),
            });
            placed.under("settings")
        })
    }

    /// An error about a key of `[protocol.settings]`, which will name its line.
    pub fn refuse(&self, key: &str, problem: impl Into<String>) -> ScenarioError {
        ScenarioError::new(problem, "").under(key).under("settings")
    }

    /// The key `backlog`, if it is given.
    pub fn backlog(&self) -> Option<u32> {
        self.common.backlog
    }

    /// The key `deadline`, or its default.
    pub fn deadline(&self) -> Duration {
        self.common.deadline
    }

    /// The table `[protocol.mca]`, for [`wireup_protocol::pairing`] and the like.
    pub fn mca(&self) -> &Mca {
        &self.common.mca
    }

    pub(super) fn lend<T>(
        spec: &ProtocolSpec,
        profile: &str,
        common: &Settings,
        configure: impl FnOnce(&Setup) -> Result<T>,
    ) -> Result<T> {
        let setup = Setup { spec, profile, common, settings_read: Cell::new(false) };
        let configured = configure(&setup)?;
        if !setup.settings_read.get() {
            refuse_settings(spec)?;
        }
        Ok(configured)
    }
}

pub(super) fn refuse_settings(spec: &ProtocolSpec) -> Result<()> {
    if spec.settings.is_empty() {
        return Ok(());
    }
    fail("[protocol.settings] has no effect on this protocol", "leave it out").under("settings")
}
