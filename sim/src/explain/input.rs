//! A question's files and command: captures, a scenario, settings, and what is none of those.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use wireup_protocol::advisor::{
    Advisor, Command, Doubt, Files, Finding, Given, LogPatterns, Problem, Sources, Version,
    launchers,
};
use wireup_protocol::builtin::stacks;
use wireup_protocol::text::some_of;

use super::cluster::Cluster;
use super::logs::{Found, all_patterns};
use super::notes::{Notes, quoted};
use super::{Launch, Question};
use crate::format::capture::{self, Captured, Gathered};
use crate::format::error::{Result, ScenarioError, fail};
use crate::format::file::read_bytes;
use crate::format::logs;

/// A command is far shorter.
const MOST_COMMAND_BYTES: usize = 1 << 16;

pub(super) struct Input<'a> {
    question: &'a Question,
    advisor: &'static dyn Advisor,
    patterns: Vec<LogPatterns>,
    /// The launcher's words, from the question or from a file. They may be none.
    pub(super) command: Vec<String>,
    pub(super) read_command: Command,
    pub(super) settings_files: Vec<PathBuf>,
    pub(super) logs: Vec<Found>,
    /// Empty for a scenario.
    pub(super) captured: Vec<Captured>,
    /// The lines of other files that set something, none of which was applied.
    pub(super) unapplied: Vec<Sighting>,
    /// Every file that has been read.
    opened: RefCell<Vec<PathBuf>>,
}

/// What was seen in files besides captures.
#[derive(Default)]
struct Sightings {
    /// Files that hold a launcher's command and nothing else.
    commands: Vec<(PathBuf, Vec<String>)>,
    /// The first line of each file that sets something, for each piece of software.
    settings: Vec<Sighting>,
    logs: Vec<Found>,
}

/// A line that sets something.
pub(super) struct Sighting {
    pub(super) software: &'static str,
    path: PathBuf,
    number: usize,
    line: String,
}

impl Sighting {
    /// `how` says how to give such settings, and `word` finds them.
    pub(super) fn doubt(&self, how: &str, word: &str) -> Doubt {
        let Self { path, number, line, .. } = self;
        let reason = format!(
            "Line {number} of {} sets something that was not applied: {line}. Give settings with {how}, and the job's command after --, and take the line out.",
            path.display()
        );
        let command = format!("grep -ni {word} {}", quoted(&path.to_string_lossy()));
        Doubt { reason, command, cuts_both_ways: false }
    }
}

impl<'a> Input<'a> {
    /// There is no cluster if the files are only logs.
    pub(super) fn read(
        question: &'a Question,
        advisor: &'static dyn Advisor,
        notes: &mut Notes,
    ) -> Result<(Self, Option<Cluster>)> {
        let mut input = Self {
            question,
            advisor,
            patterns: all_patterns(),
            command: question.command.clone(),
            read_command: Command::default(),
            settings_files: Vec::new(),
            logs: Vec::new(),
            captured: Vec::new(),
            unapplied: Vec::new(),
            opened: RefCell::default(),
        };
        let all = question.paths.iter().map(PathBuf::as_path);
        let (named, paths): (Vec<_>, Vec<_>) =
            all.partition(|path| has_extension(path, "conf") || input.is_settings_file(path));
        let cluster = match *paths {
            [] => {
                let help = "name a folder that `wireup collect` filled";
                return fail("there is no capture to explain", help);
            }
            [path] if has_extension(path, "toml") => {
                input.take_command(notes)?;
                Cluster::from_scenario(path, question, advisor, notes)?
            }
            _ if paths.iter().any(|path| has_extension(path, "toml")) => {
                let help = "give the scenario alone, or only the captures";
                return fail("a scenario cannot be explained together with other files", help);
            }
            _ => {
                let gathered = input.gather(&paths, notes)?;
                if gathered.hosts.is_empty() {
                    return Ok((input, None));
                }
                input.take_command(notes)?;
                let mut question = question.clone();
                if !input.command.is_empty() && !input.is_advisors_command() {
                    question.launch = Launch::Direct;
                }
                input.captured = gathered.hosts;
                Cluster::from_captures(&input.captured, &question, &input.read_command, notes)?
            }
        };
        input.settings_files.extend(named.into_iter().map(Path::to_owned));
        input.settings_files.extend(question.mca_files.iter().cloned());
        input.settings_files.extend(input.read_command.files.iter().cloned());
        input.opened.get_mut().extend(cluster.written.iter().flat_map(|it| it.1.files()).cloned());
        Ok((input, Some(cluster)))
    }

    /// Whether the advisor's own launcher starts the job.
    pub(super) fn is_advisors_command(&self) -> bool {
        self.advisor.is_command(&self.command) && !launchers::is_command(&self.command)
    }

    fn is_settings_file(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.advisor.is_settings_file(&name) && !path.is_dir()
    }

    /// Reads the captures, and leaves no other file or line that matters without a word.
    fn gather(&mut self, paths: &[&Path], notes: &mut Notes) -> Result<Gathered> {
        let mut seen = Sightings::default();
        let mut gathered =
            capture::gather(paths, &mut |path, text| self.look_at(path, text, &mut seen))?;
        self.logs = std::mem::take(&mut seen.logs);
        let logs: BTreeSet<&PathBuf> = self.logs.iter().map(|found| &found.path).collect();
        gathered.files.extend(gathered.others.extract_if(.., |path| logs.contains(path)));
        for Found { path, .. } in self.logs.iter().filter(|it| it.log.messages.is_empty()) {
            let path = path.display();
            notes.warn(format!("{path} has no known message; a job that hangs often prints none"));
        }
        let question = self.question;
        let named = question.paths.iter().chain(&question.mca_files);
        let named: BTreeSet<PathBuf> = named.filter_map(|path| path.canonicalize().ok()).collect();
        let is_named = |path: &PathBuf| path.canonicalize().is_ok_and(|own| named.contains(&own));
        let is_settings = |path: &mut PathBuf| self.is_settings_file(path);
        self.settings_files = gathered.others.extract_if(.., is_settings).collect();
        if self.command.is_empty()
            && let [(path, words)] = &*seen.commands
        {
            notes.assume(format!("The job is started by the command in {}.", path.display()));
            self.command.clone_from(words);
            seen.settings.retain(|other| other.path != *path);
            gathered.others.retain(|other| other != path);
        }
        let is_used = |path: &PathBuf| {
            self.settings_files.contains(path)
                || (is_named(path) && gathered.others.contains(path))
                // The question's own command takes the place of one in a file.
                || (!question.command.is_empty() && seen.commands.iter().any(|it| it.0 == *path))
        };
        let env_files = gathered.hosts.iter().flat_map(|host| &host.identity.env_files);
        let env_files: BTreeSet<&PathBuf> = env_files.map(|(path, _)| path).collect();
        let is_applied = |it: &Sighting| {
            is_used(&it.path)
                || (it.software != self.advisor.software() && env_files.contains(&it.path))
        };
        let unapplied = seen.settings.into_iter().filter(|it| !is_applied(it)).collect();
        if let Some(folder) = gathered.inner_folders.iter().find(|folder| !is_named(folder)) {
            let reason = format!(
                "The captures in {} were not read. Name that folder too, or move it away.",
                folder.display()
            );
            notes.doubt(reason, format!("ls {}", quoted(&folder.to_string_lossy())));
        }
        for (host, path, said) in &gathered.silent {
            notes.warn(format!("{} has no capture from {host}, only: {said}", path.display()));
        }
        note_passed_over(gathered.others.iter().filter(|path| !is_used(path)), notes);
        self.unapplied = unapplied;
        self.opened.get_mut().append(&mut gathered.files);
        self.opened.get_mut().extend(seen.commands.into_iter().map(|(path, _)| path));
        Ok(gathered)
    }

    /// Returns whether it is a job's log.
    fn look_at(&self, path: &Path, text: &str, seen: &mut Sightings) -> Result<bool> {
        // A scenario beside its captures is a question of its own, and JSON holds no such lines.
        if has_extension(path, "toml") || has_extension(path, "json") {
            return Ok(false);
        }
        if text.len() < MOST_COMMAND_BYTES && !text.contains(['$', '`', ';', '|']) {
            let joined = text.replace("\\\n", " ");
            let lines = joined.lines().filter_map(shlex::split).filter(|words| !words.is_empty());
            if let [words] = &*lines.take(2).collect::<Vec<_>>()
                && (self.advisor.is_command(words) || launchers::is_command(words))
            {
                seen.commands.push((path.to_owned(), words.clone()));
            }
        }
        let mut found = Vec::new();
        for &patterns in &self.patterns {
            let log = logs::read(text, patterns).map_err(|error| error.in_file(Some(path), ""))?;
            found.push(Found { path: path.to_owned(), patterns, log });
        }
        // A message may suggest a setting.
        let is_message = |number| found.iter().any(|it| it.log.has_message_at(number));
        let mut sight = |software, sets: &dyn Fn(&str) -> bool| {
            let first =
                (1..).zip(text.lines()).find(|&(number, line)| sets(line) && !is_message(number));
            seen.settings.extend(first.map(|(number, line)| Sighting {
                software,
                path: path.to_owned(),
                number,
                line: line.trim().chars().take(100).collect(),
            }));
        };
        sight(self.advisor.software(), &|line| self.advisor.holds_setting(line));
        for stack in stacks().filter(|stack| text.contains(stack.prefix())) {
            let own = stack.variables().iter().filter(|name| name.starts_with(stack.prefix()));
            let sets = |line: &str| {
                own.clone().any(|name| line.split(name).skip(1).any(|rest| rest.starts_with('=')))
            };
            sight(stack.software(), &|line| !line.trim_start().starts_with('#') && sets(line));
        }
        let is_said_to_be =
            is_named_as_log(path) && self.question.paths.iter().any(|it| it == path);
        let has_message = found.iter().any(|it| !it.log.messages.is_empty());
        if has_message {
            found.retain(|it| !it.log.messages.is_empty());
        } else {
            found.truncate(usize::from(is_said_to_be));
        }
        seen.logs.append(&mut found);
        Ok(has_message || is_said_to_be)
    }

    fn take_command(&mut self, notes: &mut Notes) -> Result<()> {
        // A command may come as one word, if it was quoted.
        if let [line] = &*self.command {
            self.command = shlex::split(line).unwrap_or_else(|| vec![line.clone()]);
        }
        let Some(first) = self.command.first() else { return Ok(()) };
        self.read_command = if self.is_advisors_command() {
            self.advisor.read_command(&self.command, self)?
        } else if launchers::is_command(&self.command) {
            launchers::read(&self.command, self)?
        } else {
            let launcher = self.advisor.launcher();
            return fail(
                format!(
                    "the command runs `{first}`, and only those of {launcher}, srun and torchrun can be read"
                ),
                "give --ranks, --ranks-per-host and --env instead",
            );
        };
        for finding in &self.read_command.findings {
            match finding {
                Finding::Doubt(doubt) => notes.doubts.push(doubt.clone()),
                Finding::Caveat(sentence) => notes.caveat(sentence),
                Finding::Assumption(sentence) => notes.assume(sentence),
                other => unreachable!("a command does not give {other:?}"),
            }
        }
        Ok(())
    }

    pub(super) fn settings(&self, cluster: &Cluster, version: &Version) -> Result<Given> {
        let Self { question, read_command: command, .. } = self;
        let written = cluster.written.as_ref();
        let scenario = written.map(|(path, scenario)| (&**path, scenario.mca_as_written()));
        // A flag of the question's own takes the place of the command's.
        let is_kept = |flag: &&(String, String)| question.mca.iter().all(|own| own.0 != flag.0);
        let sources = Sources {
            home: question.home.as_deref().filter(|_| scenario.is_none()),
            scenario,
            paths: self.settings_files.clone(),
            environment: question
                .environment
                .iter()
                .chain(&command.environment)
                .chain(&question.env)
                .cloned()
                .collect(),
            flags: command.flags.iter().filter(is_kept).chain(&question.mca).cloned().collect(),
            files: self,
        };
        Ok(self.advisor.read_settings(version, &sources)?)
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        self.opened.borrow().clone()
    }
}

impl Files for Input<'_> {
    fn read(&self, path: &Path) -> std::result::Result<Option<String>, Problem> {
        if !path.exists() {
            return Ok(None);
        }
        let bytes = read_bytes(path).map_err(|error| Problem::new(error.to_string(), ""))?;
        self.opened.borrow_mut().push(path.to_owned());
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }
}

impl From<Problem> for ScenarioError {
    fn from(Problem { problem, help, place }: Problem) -> Self {
        let error = Self::new(problem, help);
        let Some((path, number, line)) = place.map(|place| *place) else { return error };
        error.on_line(number, &("\n".repeat(number - 1) + &line)).in_file(Some(&path), "")
    }
}

/// An empty file may be what a failed `ssh HOST ip addr > HOST.txt` left.
fn note_passed_over<'a>(files: impl Iterator<Item = &'a PathBuf>, notes: &mut Notes) {
    let is_empty = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.len() == 0);
    let (empty, others): (Vec<_>, Vec<_>) =
        files.partition(|path| is_empty(path) && !is_named_as_log(path));
    let names = |paths: &[&PathBuf]| {
        some_of(paths.iter().map(|path| path.file_name().unwrap_or_default().display()))
    };
    if !empty.is_empty() {
        let names = names(&empty);
        notes.warn(format!("nothing is in {names}; a host whose capture failed is left out"));
    }
    if !others.is_empty() {
        notes.assume(format!("Files that hold no capture play no part: {}.", names(&others)));
    }
}

/// The last is Slurm's default.
fn is_named_as_log(path: &Path) -> bool {
    let is_slurms =
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"slurm-"));
    has_extension(path, "log") || has_extension(path, "err") || is_slurms
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension)) && !path.is_dir()
}
