//! Why a job could not be run at all. A job that runs and fails has a result instead.

/// A reason that names what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A flag, a variable or a file is wrong.
    #[error("{0}")]
    BadInput(String),
    /// The machine or the launcher lacks something.
    #[error("{0}")]
    Environment(String),
    /// Rank 0, which holds the verdict, never started or has gone.
    #[error("{0}")]
    NoCoordinator(String),
    /// A signal came before this rank had joined the job.
    #[error("{0}")]
    Interrupted(String),
}

/// Makes an I/O error into an [`Error::Environment`] that says what was being done.
pub(crate) fn cannot(what: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Environment(format!("cannot {what}: {error}"))
}
