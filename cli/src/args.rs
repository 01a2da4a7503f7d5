//! The flags that several commands share.

use std::path::Path;

use clap::Args;
use wireup_sim::{Engine, Scenario};

use crate::exit::Failure;
use crate::output::eprint;

#[derive(Args)]
pub(crate) struct Common {
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Use this engine instead of the file's
    #[arg(long, value_name = "NAME")]
    pub(crate) engine: Option<Engine>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Program {
    /// Run this unmodified program on the first host, in place of the file's protocol
    #[arg(last = true, value_name = "COMMAND")]
    pub(crate) words: Vec<String>,
}

impl Common {
    /// Loads a scenario and applies the flags that override it.
    pub(crate) fn load(&self, file: &Path) -> Result<Scenario, Failure> {
        on_engine(load(file, self.profile.as_deref())?, self.engine)
    }
}

/// Refuses a job that its engine or the memory cannot hold.
pub(crate) fn on_engine(scenario: Scenario, engine: Option<Engine>) -> Result<Scenario, Failure> {
    let scenario = engine.into_iter().fold(scenario, Scenario::with_engine);
    scenario.must_fit_engine()?;
    crate::memory::must_have(scenario.least_memory())?;
    if scenario.has_outgrown_turmoil() {
        eprint("note: the job is too large for the default engine, so it runs on `fast`\n");
    }
    Ok(scenario)
}

pub(crate) fn load(file: &Path, profile: Option<&str>) -> Result<Scenario, Failure> {
    let scenario = crate::protocols::known().load(file)?;
    Ok(profile.into_iter().try_fold(scenario, Scenario::with_profile)?)
}
