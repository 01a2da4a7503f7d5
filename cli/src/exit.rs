//! Why a command could not do its job.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use wireup_sim::ScenarioError;

use crate::output::eprint;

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
        Self { status: 3, message: Some(message.into()) }
    }

    /// Ctrl-C or a termination signal.
    pub(crate) fn interrupted(message: impl Into<String>) -> Self {
        Self { status: INTERRUPTED, message: Some(message.into()) }
    }

    pub(crate) fn silent() -> Self {
        Self { status: 1, message: None }
    }

    pub(crate) fn silenced(self) -> Self {
        Self { message: None, ..self }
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

    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            eprint(&format!(
                "{}: {message}\n",
                if self.status == INTERRUPTED { "interrupted" } else { "error" }
            ));
        }
        ExitCode::from(self.status)
    }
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
            wireup_real::Error::NoCoordinator(why) => {
                Self { status: 1, message: Some(format!("rank 0: {why}")) }
            }
            error => Self::environment(error.to_string()),
        }
    }
}
