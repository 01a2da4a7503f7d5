//! A scenario's command, and the processes of it that are waiting for another run.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wireup_protocol::job::Violation;
use wireup_protocol::settings::Common;

use super::child::Child;
use super::finding::{Finding, JUNK};
use super::wire::{self, FORMAT, Greeting, Setup};
use super::{DeterminismCheck, Exec};
use crate::format::error::{Result, Under, fail};
use crate::format::spec::ProtocolSpec;
use crate::watchdog::{PATIENCE, lock};

const LONGEST_GREETING: usize = 1 << 20;
/// They hold a real run's key, which no node may see.
const SECRETS: [&str; 3] =
    ["WIREUP_JOB_KEY", "WIREUP_LOCAL_RANK", "OMPI_MCA_orte_precondition_transports"];

/// The programs that are in use, so that a scenario's variants share their processes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Programs(Arc<Mutex<Vec<Weak<Program>>>>);

#[derive(Debug)]
pub(crate) struct Program {
    launch: Launch,
    /// A program that cannot even greet is not started again for each run.
    greeting: std::result::Result<Greeting, Finding>,
    idle: Mutex<Vec<Child>>,
}

#[derive(Debug, PartialEq)]
struct Launch {
    words: Vec<String>,
    directory: PathBuf,
    patience: Duration,
}

impl Programs {
    /// Starts one process, to learn the program's profiles and whether it can be started at all.
    pub(crate) fn open(&self, spec: &ProtocolSpec) -> Result<Arc<Program>> {
        let launch = Launch::new(spec)?;
        let mut known = lock(&self.0);
        known.retain(|program| program.strong_count() > 0);
        if let Some(same) = known.iter().filter_map(Weak::upgrade).find(|p| p.launch == launch) {
            return Ok(same);
        }
        // Each process takes four descriptors, and a sweep has several for each rank and core.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let child = launch.spawn().or_else(|error| launch.refuse(&error)).under("command")?;
        let (greeting, idle) = match launch.greet(child) {
            Ok((child, greeting)) => (Ok(greeting), vec![child]),
            Err((Some(format), _)) if format != FORMAT => {
                let help = format!("this release speaks format {FORMAT}");
                return fail(format!("the program speaks format {format}"), help).under("command");
            }
            Err((_, finding)) => (Err(finding), Vec::new()),
        };
        let program = Arc::new(Program { launch, greeting, idle: Mutex::new(idle) });
        known.push(Arc::downgrade(&program));
        Ok(program)
    }
}

impl Program {
    /// None if it did not greet.
    pub(crate) fn profiles(&self) -> Option<&[String]> {
        self.greeting.as_ref().ok().map(|greeting| &*greeting.profiles)
    }

    pub(crate) fn configured(
        self: Arc<Self>,
        spec: &ProtocolSpec,
        profile: &str,
        common: &Common,
    ) -> Exec {
        let setup = Setup {
            profile: profile.to_owned(),
            backlog: common.backlog,
            deadline: common.deadline,
            mca: spec.mca.clone(),
            settings: spec.settings.clone(),
            tell_state: false,
        };
        Exec {
            program: self,
            setup: Arc::new(setup),
            determinism_check: DeterminismCheck::Always,
            memo: None,
        }
    }

    /// One that did not greet counts, so that its runs can say what is wrong with it.
    pub(super) fn is_reusable(&self) -> bool {
        self.greeting.as_ref().ok().is_none_or(|greeting| greeting.reusable)
    }

    pub(super) fn marks(&self) -> Vec<String> {
        self.greeting.as_ref().map(|greeting| greeting.marks.clone()).unwrap_or_default()
    }

    pub(super) fn links_per_rail(&self) -> Option<u32> {
        self.greeting.as_ref().ok()?.links_per_rail
    }

    /// The words of the command that name files.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let Launch { words, directory, .. } = &self.launch;
        words.iter().map(|word| directory.join(word)).filter(|path| path.is_file()).collect()
    }

    pub(super) fn patience(&self) -> Duration {
        self.launch.patience
    }

    /// A process that waits for a `start`.
    pub(super) fn take(&self) -> std::result::Result<Child, Finding> {
        self.greeting.as_ref().map_err(Finding::clone)?;
        let idle = lock(&self.idle).pop();
        if let Some(mut child) = idle {
            child.forget_last_words();
            return Ok(child);
        }
        let child = self.launch.spawn().map_err(|error| {
            // It has been started before, so the machine has run out of something.
            Finding::new(Violation::UNFINISHED, "could not be started")
                .with("problem", error.to_string())
                .with("help", "see `ulimit -u` and `ulimit -n`, or give fewer --jobs")
        })?;
        self.launch.greet(child).map(|(child, _)| child).map_err(|(_, finding)| finding)
    }

    pub(super) fn give_back(&self, child: Child) {
        if self.greeting.as_ref().is_ok_and(|greeting| greeting.reusable) && child.is_in_step() {
            lock(&self.idle).push(child);
        }
    }
}

impl Launch {
    fn new(spec: &ProtocolSpec) -> Result<Self> {
        let words = spec.command.clone().unwrap_or_default();
        let directory = PathBuf::from(spec.directory.as_deref().unwrap_or("."));
        let patience = spec.patience.map_or(PATIENCE, |patience| patience.0);
        if words.first().is_none_or(String::is_empty) {
            fail("the command is empty", "write, for example, [\"python3\", \"node.py\"]")
                .under("command")
        } else if !directory.is_dir() {
            let help = "set `directory` to the folder that the program is to run in";
            fail(format!("there is no folder {}", directory.display()), help).under("directory")
        } else if patience.is_zero() {
            fail("the patience is zero", "give a time, such as \"5s\"").under("patience")
        } else {
            Ok(Self { words, directory, patience })
        }
    }

    fn spawn(&self) -> io::Result<Child> {
        let name = &self.words[0];
        // Whether a relative path counts from the old or the new folder differs between systems.
        let mut command =
            Command::new(if name.contains('/') { self.directory.join(name) } else { name.into() });
        command.args(&self.words[1..]).current_dir(&self.directory);
        SECRETS.iter().for_each(|secret| _ = command.env_remove(secret));
        Child::spawn(command)
    }

    fn refuse<T>(&self, error: &io::Error) -> Result<T> {
        let name = &self.words[0];
        let help = if name.contains('/') {
            format!("it must be an executable file, seen from {}", self.directory.display())
        } else if self.directory.join(Path::new(name)).is_file() {
            format!("a bare name is looked for in PATH; write \"./{name}\"")
        } else if name.contains(' ') {
            "give each word of the command as a string of its own".to_owned()
        } else {
            "a bare name is looked for in PATH".to_owned()
        };
        fail(format!("cannot start `{name}`: {error}"), help)
    }

    /// An error comes with the format that the program claims, if it got that far.
    fn greet(
        &self,
        mut child: Child,
    ) -> std::result::Result<(Child, Greeting), (Option<u64>, Finding)> {
        let (format, finding) = match child.exchange(&[], LONGEST_GREETING, self.patience) {
            Err(silence) => (None, Finding::of_silence(silence, self.patience)),
            Ok(line) => match (wire::format_of(&line), wire::greeting(&line)) {
                (Some(FORMAT), Ok(greeting)) => return Ok((child, greeting)),
                (format, Err(finding)) => (format, finding),
                (format, Ok(_)) => (format, Finding::new(JUNK, "gave another format")),
            },
        };
        Err((format, finding.when("at launch").with_last_words(child)))
    }
}
