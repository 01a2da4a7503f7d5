//! The ways in which [`Protocols`] reads a scenario.

use std::path::Path;

use super::{JobFile, Scenario, ScenarioBuilder};
use crate::format::error::Result;
use crate::format::{file, schema};
use crate::protocols::Protocols;

impl Protocols {
    /// As [`Scenario::load`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Scenario> {
        Scenario::read(&file::read_text(path.as_ref())?, Some(path.as_ref()), self)
    }

    /// As [`Scenario::parse`].
    pub fn parse(&self, text: &str) -> Result<Scenario> {
        Scenario::read(text, None, self)
    }

    /// As [`Scenario::builder`].
    pub fn builder(&self, protocol: &str) -> ScenarioBuilder {
        ScenarioBuilder::new(protocol, self)
    }

    /// As [`JobFile::load`].
    pub fn load_job(&self, path: impl AsRef<Path>) -> Result<JobFile> {
        JobFile::read(file::read_text(path.as_ref())?, Some(path.as_ref()), self)
    }

    /// As [`JobFile::parse`].
    pub fn parse_job(&self, text: &str) -> Result<JobFile> {
        JobFile::read(text.to_owned(), None, self)
    }

    /// A JSON Schema (draft 7) for scenarios that name these protocols. It knows keys, types and
    /// names in their usual spelling, but not what needs the whole file, such as which hosts exist.
    pub fn schema(&self) -> String {
        schema::document(self.profiles().map(|(profile, _)| (profile.protocol, profile.name)))
    }
}
