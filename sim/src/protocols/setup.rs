//! A scenario's `[protocol]` table, as a user's protocol reads it.

use std::cell::Cell;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_aux::serde_introspection::serde_introspect;
use wireup_protocol::Shared;
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::settings::Common;
use wireup_protocol::text::suggest;

use crate::format::error::{Result, ScenarioError, Under, fail};
use crate::format::mistakes::keys_of;
use crate::format::settings;
use crate::format::spec::ProtocolSpec;

/// What a scenario's `[protocol]` table says to a [`Protocol`](super::Protocol) of your own.
#[derive(Debug)]
pub struct Setup<'a> {
    spec: &'a ProtocolSpec,
    profile: &'a str,
    all: &'a Settings,
    loopback_only: bool,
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
            let help = if path.contains('.') {
                String::new()
            } else {
                suggest(&path, serde_introspect::<T>())
            };
            let error = ScenarioError::new(format!("unknown key `{path}`"), help);
            return Err(path.rsplit('.').fold(error, ScenarioError::under).under("settings"));
        }
        read.map_err(|error| {
            let keys = keys_of(error.path());
            // The scenario may have no such table, so its line says little.
            let help = if keys.is_empty() { "see [protocol.settings]" } else { "" };
            let worded = ScenarioError::new(error.inner().message(), help);
            keys.iter().rev().fold(worded, ScenarioError::under).under("settings")
        })
    }

    /// An error about a key of `[protocol.settings]`, which will name its line.
    pub fn refuse(&self, key: &str, problem: impl Into<String>) -> ScenarioError {
        ScenarioError::new(problem, "").under(key).under("settings")
    }

    /// The key `backlog`, if it is given.
    pub fn backlog(&self) -> Option<u32> {
        self.common().backlog
    }

    /// The key `deadline`, or its default.
    pub fn deadline(&self) -> Duration {
        self.common().deadline
    }

    /// What the settings come to in no software's own spelling, such as the interface filter.
    pub fn common(&self) -> &Common {
        self.all.common()
    }

    /// The table `[protocol.mca]`, as in `let mca: &ompi::mca::Mca = setup.mca()`. The caller
    /// names the type, since the simulator knows no family.
    ///
    /// # Panics
    /// If no built-in family keeps its settings in a `T`.
    pub fn mca<T: 'static>(&self) -> &T {
        self.all.options().expect("the type is `ompi::mca::Mca`")
    }

    /// The configuration of a [`Builtin`](wireup_protocol::builtin::Builtin) node under this
    /// scenario's other keys, for a node that wraps one.
    pub fn builtin(&self, protocol: &str, profile: &str) -> Result<Shared<Settings>> {
        let profile = Profile::find(protocol, profile)
            .map_err(|unknown| ScenarioError::new(unknown.to_string(), unknown.help))?;
        let spec = ProtocolSpec { settings: toml::Table::new(), ..self.spec.clone() };
        settings::read(&spec, profile, self.loopback_only).map(Shared::new)
    }

    pub(super) fn lend<T>(
        spec: &ProtocolSpec,
        profile: &str,
        (all, loopback_only): (&Settings, bool),
        configure: impl FnOnce(&Setup) -> Result<T>,
    ) -> Result<T> {
        let setup = Setup { spec, profile, all, loopback_only, settings_read: Cell::new(false) };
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
