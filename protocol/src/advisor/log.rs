//! The messages that some software prints when a job cannot connect, as patterns to look for.

use serde::Serialize;

use super::Stage;

/// A message in a job's log.
#[derive(Debug, PartialEq, Eq)]
pub struct LogPattern {
    /// A short name, for programs.
    pub name: &'static str,
    /// Words of its first line that no other message has. Any one of these will do.
    pub phrases: &'static [&'static str],
    /// Its facts, in that line or in those below. In a template `{}` stands for the value.
    pub facts: &'static [(Fact, &'static str)],
    /// When a job may print it.
    pub stages: &'static [Stage],
    /// What it says of the job's fate.
    pub severity: Severity,
    /// What happened and the usual reasons, in sentences.
    pub meaning: &'static str,
}

/// What a value in a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// The name of the host that printed it.
    Host,
    /// The name of the other host.
    Peer,
    /// The address that was dialled, perhaps with `:port`.
    Dialled,
    /// The port that was dialled.
    Port,
    /// The address that a connection came from.
    Source,
    /// The addresses that the other host was known by, in this line and those below.
    Known,
    /// The text of a system error.
    Error,
    /// What the message is about, such as a setting's value.
    Subject,
}

/// What a message says of a job's fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// The job could not connect.
    Failure,
    /// The job may have gone on.
    Warning,
    /// The job ended, for a reason that this message does not give.
    Aftermath,
}

/// How to read a piece of software's logs.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogPatterns {
    /// The messages.
    pub messages: &'static [LogPattern],
    /// Words that only some versions print, each with the profiles of those versions.
    pub marks: &'static [(&'static str, &'static [&'static str])],
}
