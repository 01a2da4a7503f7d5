//! Why a command could not do its job.

use std::io::{self, ErrorKind};
use std::path::Path;

use wireup_protocol::job::RunResult;
use wireup_sim::ScenarioError;

pub(crate) const ENVIRONMENT: u8 = 3;
const INTERRUPTED: u8 = 130;

pub(crate) struct Failure {
    status: u8,
    /// None where another process of the same job says it.
    message: Option<String>,
}

impl Failure {
    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self { status: 2, message: Some(message.into()) }
    }

    /// The machine lacks something, such as disk space.
    pub(crate) fn environment(message: impl Into<String>) -> Self {
        Self { status: ENVIRONMENT, message: Some(message.into()) }
    }

    /// The machine was too slow or too small to tell whether the expectations hold.
    pub(crate) fn unfinished(why: &str) -> Self {
        Self::environment(format!("could not finish: {why}"))
    }

    /// Ctrl-C or a termination signal.
    pub(crate) fn interrupted(message: impl Into<String>) -> Self {
        Self { status: INTERRUPTED, message: Some(message.into()) }
    }

    /// `explain` has said why.
    pub(crate) fn cannot_tell() -> Self {
        Self { status: 4, message: None }
    }

    pub(crate) fn silent() -> Self {
        Self { status: 1, message: None }
    }

    pub(crate) fn silenced(self) -> Self {
        Self { message: None, ..self }
    }

    pub(crate) fn status(&self) -> u8 {
        self.status
    }

    /// What to say on stderr.
    pub(crate) fn line(&self) -> Option<String> {
        let kind = if self.status == INTERRUPTED { "interrupted" } else { "error" };
        self.message.as_ref().map(|message| format!("{kind}: {message}\n"))
    }

    /// A wrong path is the user's to mend; a full disk is not.
    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        let message = format!("cannot write {}: {error}", path.display());
        match error.kind() {
            ErrorKind::AlreadyExists
            | ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::IsADirectory => Self::bad_input(message),
            _ => Self::environment(message),
        }
    }
}

/// Whether a run passed, if it could be finished.
pub(crate) fn verdict(result: &RunResult) -> Result<bool, Failure> {
    result.unfinished().map_or(Ok(result.passed), |why| Err(Failure::unfinished(why)))
}

impl From<ScenarioError> for Failure {
    fn from(error: ScenarioError) -> Self {
        Self::bad_input(error.to_string())
    }
}

impl From<wireup_real::Error> for Failure {
    fn from(error: wireup_real::Error) -> Self {
        match error {
            wireup_real::Error::BadInput(message) => Self::bad_input(message),
            wireup_real::Error::Interrupted(message) => Self::interrupted(message),
            wireup_real::Error::NoCoordinator(why) => {
                Self { status: 1, message: Some(format!("rank 0: {why}")) }
            }
            error => Self::environment(error.to_string()),
        }
    }
}
