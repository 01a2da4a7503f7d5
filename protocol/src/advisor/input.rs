//! What an advisor reads, and what it makes of it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Finding, Values};

/// Reads files for an advisor, which does no I/O itself.
pub trait Files {
    /// A file's text with its line ends as they are, or none if there is no such file.
    fn read(&self, path: &Path) -> Result<Option<String>, Problem>;
}

/// Input that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// What is wrong.
    pub problem: String,
    /// The likely mend.
    pub help: String,
    /// The file, and the number and text of the line.
    pub place: Option<Box<(PathBuf, usize, String)>>,
}

impl Problem {
    /// One that is on no line.
    pub fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: help.into(), place: None }
    }

    /// The same on a line of a file, counted from 1.
    pub fn on_line(self, path: &Path, number: usize, line: &str) -> Self {
        Self { place: Some((path.to_owned(), number, line.to_owned()).into()), ..self }
    }
}

/// A launcher's command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// In order, each with its slots if they are stated. Empty if it names none.
    pub hosts: Vec<(String, Option<u32>)>,
    /// The ranks in all.
    pub ranks: Option<u32>,
    /// The ranks on each host.
    pub ranks_per_host: Option<u32>,
    /// Whether ranks go to each host in turn, and do not fill one first.
    pub by_host: bool,
    /// The settings in its flags.
    pub flags: Vec<(String, String)>,
    /// The variables that it sets.
    pub environment: Vec<(String, String)>,
    /// The files of settings that it names, weakest first.
    pub files: Vec<PathBuf>,
    /// The software that it starts, such as `PyTorch`, where the launcher shows that.
    pub framework: Option<&'static str>,
    /// What else follows from it.
    pub findings: Vec<Finding>,
}

/// Everywhere that settings may come from.
pub struct Sources<'a> {
    /// A scenario's file and its settings.
    pub scenario: Option<(&'a Path, Vec<(String, String)>)>,
    /// The user's home folder.
    pub home: Option<&'a Path>,
    /// Files that were found or named, weakest first unless their names say otherwise.
    pub paths: Vec<PathBuf>,
    /// A later variable overrides an earlier one.
    pub environment: Vec<(String, String)>,
    /// Settings given as flags.
    pub flags: Vec<(String, String)>,
    /// Reads the files.
    pub files: &'a dyn Files,
}

/// The settings that a job would run with.
#[derive(Clone, Debug, Default)]
pub struct Given {
    /// Those in force. Of the ones that are not modelled, only flags are kept.
    pub values: Values,
    /// The modelled ones, overridden ones too, weakest first.
    pub all: Vec<Setting>,
    /// What follows from how they were given.
    pub findings: Vec<Finding>,
}

/// A setting and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// Its value.
    pub value: String,
    /// Where it was set.
    pub origin: Origin,
}

/// Where a setting was set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A scenario, which no launcher reads.
    Scenario(PathBuf),
    /// A file.
    File(PathBuf),
    /// An environment variable.
    Environment,
    /// The flag of this name.
    Flag(&'static str),
    /// A file that even a flag cannot override.
    Override(PathBuf),
}

impl Origin {
    /// Whether a job gets the setting without a flag.
    pub fn is_standing(&self) -> bool {
        !matches!(self, Self::Scenario(_) | Self::Flag(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scenario(path) | Self::File(path) | Self::Override(path) => path.display().fmt(f),
            Self::Environment => f.write_str("the environment"),
            Self::Flag(flag) => f.write_str(flag),
        }
    }
}
