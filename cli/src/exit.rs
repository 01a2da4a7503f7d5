//! Why a command could not do its job.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use wireup_sim::ScenarioError;

use crate::output::eprint;

pub(crate) enum Failure {
    BadInput(String),
    /// The machine lacks something, such as disk space.
    Environment(String),
    /// Ctrl-C or a termination signal.
    Interrupted(String),
}

impl Failure {
    /// A wrong path is the user's to mend; a full disk is not.
    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        let message = format!("cannot write {}: {error}", path.display());
        match error.kind() {
            ErrorKind::AlreadyExists
            | ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::IsADirectory => Self::BadInput(message),
            _ => Self::Environment(message),
        }
    }

    pub(crate) fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::BadInput(message) => (2, message),
            Self::Environment(message) => (3, message),
            Self::Interrupted(message) => (130, message),
        };
        eprint(&format!("{}: {message}\n", if status == 130 { "interrupted" } else { "error" }));
        ExitCode::from(status)
    }
}

impl From<ScenarioError> for Failure {
    fn from(error: ScenarioError) -> Self {
        Self::BadInput(error.to_string())
    }
}
