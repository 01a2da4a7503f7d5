//! `[[programs]]` and `[hosting]`: unmodified programs in place of a protocol.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wireup_protocol::builtin::stacks;
use wireup_protocol::settings::DEFAULT_TIME_LIMIT;

use super::any_case;
use super::error::{Result, Under, at_most, fail};
use super::names::Names;
use super::schema::{Named, OneOrMany};
use super::spec::{Spec, is_default, one_or_many};
use super::units::Span;
use crate::model::faults::{FaultName, Milestone};
use crate::model::programs::{Job, Scheduler, Start};

const MAX_HOSTS: u64 = 4096;
const MAX_STARTS: u64 = 4096;
const LEAST_PATIENCE: Duration = Duration::from_millis(100);

/// What a command on the command line takes along from the environment: how to find programs and
/// libraries, and the settings of parallel runtimes, with those of the stacks. The rest may hold secrets, and would make a run
/// depend on the shell that started it. A name that ends in `_` is a prefix.
const PASSED_ON: &str = "PATH HOME LANG LC_ LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH PYTHONHOME \
    PYTHONHASHSEED PYTHONUNBUFFERED VIRTUAL_ENV CONDA_PREFIX OMPI_MCA_ OPAL_ PMIX_MCA_ \
    PRTE_MCA_ MPICH_ MPIR_CVAR_ HYDRA_ I_MPI_ FI_ TORCH_ MASTER_ADDR MASTER_PORT OMP_";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProgramSpec {
    /// A host's name, or a prefix and `*`. The command starts once on each host that matches.
    pub(crate) host: String,
    /// A list of words, or one string for `sh -c`.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) command: Vec<String>,
    /// Added to its environment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) env: BTreeMap<String, String>,
    /// When it starts; 0 by default.
    pub(crate) at: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostingSpec {
    /// Where the programs start; the file's folder by default.
    pub(crate) directory: Option<String>,
    /// How threads are picked. `pct` gives them random priorities, and now and then drops the
    /// running one's to the lowest. By default the seed decides.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Scheduler>>")]
    pub(crate) scheduler: Option<Scheduler>,
    /// How long a thread may compute without a system call, in real time; `1min` by default. Past
    /// it the exit status is 3.
    pub(crate) patience: Option<Span>,
}

/// A command that is given beside a file, and replaces what the file would run.
#[derive(Clone, Debug)]
pub(crate) struct Command {
    pub(crate) words: Vec<String>,
    env: BTreeMap<String, String>,
    directory: String,
}

impl Command {
    /// As if typed in this process's folder and environment.
    pub(crate) fn here(words: Vec<String>) -> Self {
        let is_passed_on = |name: &str| {
            let mut listed = PASSED_ON.split_whitespace().chain(stacks().map(|it| it.prefix()));
            listed.any(|it| it == name || (it.ends_with('_') && name.starts_with(it)))
        };
        let variables = std::env::vars_os();
        let text =
            variables.filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()));
        let directory = std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
        Self { words, env: text.filter(|(name, _)| is_passed_on(name)).collect(), directory }
    }

    /// `ssh` is the simulator's own.
    fn exists(&self) -> bool {
        let Some(name) = self.words.first() else { return false };
        let folders = self.env.get("PATH").map_or("/usr/bin:/bin", |path| path).split(':');
        let is_in = |folder: &str| Path::new(&self.directory).join(folder).join(name).is_file();
        let is_found = if name.contains('/') { is_in("") } else { folders.into_iter().any(is_in) };
        is_found || ["ssh", "/usr/bin/ssh"].contains(&&**name)
    }

    pub(crate) fn put_in(&self, spec: &mut Spec) -> Result<()> {
        if !self.exists() {
            let name = self.words.first().map_or("", |name| name);
            let help = "give its path, or its name on PATH; for a line of the shell, use sh -c";
            return fail(format!("there is no program `{name}`"), help);
        }
        let first = spec.hosts.first();
        let host = first
            .map(|it| if it.count.is_some() { format!("{}0", it.name) } else { it.name.clone() });
        let command = match &self.words[..] {
            // Alone, it would be read as a line for the shell.
            [word] => vec![shlex::try_quote(word).map_or_else(|_| word.clone(), String::from)],
            words => words.to_vec(),
        };
        let program = ProgramSpec {
            host: host.unwrap_or_default(),
            command,
            env: self.env.clone(),
            at: None,
        };
        if spec.programs.is_empty() {
            // These describe the protocol's run.
            spec.description = None;
            spec.expect.links = None;
            spec.expect.violations = None;
            spec.schedule = None;
        }
        spec.programs = vec![program];
        spec.hosting.directory = Some(self.directory.clone());
        Ok(())
    }
}

/// None for a scenario that runs a protocol.
pub(super) fn compile(spec: &Spec, names: &Names, hosts: usize) -> Result<Option<Job>> {
    if spec.programs.is_empty() {
        return refuse_keys_of_programs(spec).map(|()| None);
    }
    refuse_keys_of_protocols(spec)?;
    at_most(hosts as u64, MAX_HOSTS, "hosts for programs").under("hosts")?;
    let mut starts = Vec::new();
    for (index, program) in spec.programs.iter().enumerate() {
        if program
            .at
            .is_some_and(|at| at.0 >= spec.time_limit.map_or(DEFAULT_TIME_LIMIT, |it| it.0))
        {
            let late = fail("it would start after the time limit", "raise `time_limit`");
            return late.under("at").under(index).under("programs");
        }
        add_starts(program, names, &mut starts).under(index).under("programs")?;
    }
    let HostingSpec { directory, scheduler, patience } = spec.hosting.clone();
    let job = Job::new(starts, directory.unwrap_or_default().into());
    if !job.directory.is_dir() {
        let problem = format!("there is no folder {}", job.directory.display());
        return fail(problem, "name the one in which the programs start")
            .under("directory")
            .under("hosting");
    } else if patience.is_some_and(|span| span.0 < LEAST_PATIENCE) {
        return fail("no program starts that quickly", "give at least \"100ms\"")
            .under("patience")
            .under("hosting");
    }
    let patience = patience.map_or(job.patience, |span| span.0);
    Ok(Some(Job { scheduler, patience, ..job }))
}

fn add_starts(program: &ProgramSpec, names: &Names, starts: &mut Vec<Start>) -> Result<()> {
    let command: Arc<[String]> = words(&program.command).under("command")?.into();
    super::environment::check(&program.env).under("env")?;
    let env = Arc::new(program.env.clone());
    let at = program.at.map_or(0, Span::micros);
    for host in names.hosts(&program.host).under("host")? {
        starts.push(Start { host: host.index(), command: command.clone(), env: env.clone(), at });
    }
    at_most(starts.len() as u64, MAX_STARTS, "programs, counted once for each host")
}

/// A single string is a line for the shell, unless it is only a program's name.
fn words(command: &[String]) -> Result<Vec<String>> {
    if command.first().is_none_or(|first| first.trim().is_empty()) {
        return fail("the command is empty", "write it as in command = [\"./a.out\", \"-v\"]");
    } else if command.iter().any(|word| word.contains('\0')) {
        return fail("the command has a NUL in it", "take that out");
    }
    Ok(match command {
        [line] if shlex::try_quote(line).is_ok_and(|quoted| quoted != *line) => {
            vec!["/bin/sh".to_owned(), "-c".to_owned(), line.clone()]
        }
        words => words.to_vec(),
    })
}

/// A fault's `process` would be ignored. `[hosting]` only waits for a command.
fn refuse_keys_of_programs(spec: &Spec) -> Result<()> {
    let Some(index) = spec.faults.iter().position(|fault| fault.process.is_some()) else {
        return Ok(());
    };
    fail("only programs have named processes", "give a command after --, or leave `process` out")
        .under("process")
        .under(index)
        .under("faults")
}

fn refuse_keys_of_protocols(spec: &Spec) -> Result<()> {
    let refuse = |what: &str| fail(format!("programs have no {what}"), "leave it out");
    if spec.schedule.is_some() {
        return refuse("[schedule]: the seed orders their threads").under("schedule");
    } else if spec.expect.links.is_some() {
        return refuse("links to count").under("links").under("expect");
    } else if !spec.expect.marks.is_empty() {
        return refuse("marks").under("marks").under("expect");
    } else if spec.expect.violations.is_some() {
        return refuse("invariants to break").under("violations").under("expect");
    }
    let mut drawn = spec.chaos.iter().flat_map(|chaos| chaos.faults.iter().flatten());
    if drawn.any(|kind| kind.acts_on_the_store()) {
        return refuse("store of wireup's for a fault to act on").under("faults").under("chaos");
    }
    for (index, fault) in spec.faults.iter().enumerate() {
        let event = fault.after.as_ref().map(|after| after.event);
        let checked = if matches!(event, Some(Milestone::Link | Milestone::Step | Milestone::Mark))
        {
            fail("programs have no such event", "use dial, connect, accept or deliver")
                .under("after")
        } else if fault.kind.acts_on_the_store() {
            fail("programs bring their own store", "pause or crash their launcher").under("kind")
        } else if fault.process.is_none() {
            Ok(())
        } else if !matches!(fault.kind, FaultName::Crash | FaultName::Pause) {
            fail("only a crash or a pause acts on a process", "leave `process` out")
                .under("process")
        } else if fault.silent == Some(true) {
            fail("a loss of power takes the whole host", "leave `process` out").under("process")
        } else {
            Ok(())
        };
        checked.under(index).under("faults")?;
    }
    Ok(())
}
