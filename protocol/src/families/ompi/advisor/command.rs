//! The command line of `mpirun`, and its host files. The options are those of `schizo_ompi.c`.

use std::path::Path;

use super::sources::PREFIX;
use crate::advisor::{Command, Doubt, Files, Finding, Problem};

const MAX_HOSTS: usize = 1 << 20;
const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
const SETTINGS: [&str; 6] = ["mca", "gmca", "omca", "gomca", "prtemca", "pmixmca"];
/// The options with one value. Any other has none.
const WITH_VALUE: &str = "np n c N H host hostfile machinefile default-hostfile npernode ppr map-by x tune am amca \
    app rf rankfile bind-to rank-by wdir wd path prefix timeout spawn-timeout output output-filename output-directory \
    stdin xterm xml-file launch-agent preload-files report-pid report-uri report-events hnp ompi-server dvm \
    max-vm-size max-restarts cf cartofile cpus-per-proc cpus-per-rank npersocket cpu-list cpu-set slot-list debugger \
    personality tmpdir forward-signals pset display runtime-options rtos with-ft initial-errhandler stream-buffering \
    memory-alloc-kinds gpu-support app-prefix unset-env arch file display-topo sstore-load";

/// Where the launcher's name stands, past `env`, `time` and variables.
pub(super) fn launcher_at(words: &[String]) -> Option<usize> {
    let leads =
        |word: &String| ["env", "time", "exec", "$"].contains(&&**word) || word.contains('=');
    let at = words.iter().position(|word| !leads(word))?;
    let program = words[at].rsplit('/').next()?;
    LAUNCHERS.contains(&program.trim_end_matches(".openmpi")).then_some(at)
}

/// An option, with the places of its words.
struct Flag<'a> {
    name: &'a str,
    values: Vec<&'a str>,
    words: std::ops::Range<usize>,
}

/// The options of every program of the command. An option has one dash or two.
fn flags(words: &[String]) -> Result<Vec<Flag<'_>>, Problem> {
    let mut at = launcher_at(words).expect("the words run the launcher") + 1;
    let mut flags = Vec::new();
    while let Some(word) = words.get(at) {
        let Some(name) = word.strip_prefix('-').map(|name| name.trim_start_matches('-')) else {
            if word.starts_with(['\u{2013}', '\u{2014}']) {
                return Err(Problem::new(
                    format!("`{word}` starts with a typographic dash"),
                    "type - or --",
                ));
            }
            // The program's own arguments end at a colon, after which another program's options come.
            at += words[at..].iter().position(|word| word == ":").unwrap_or(words.len()) + 1;
            continue;
        };
        let (name, attached) = name.split_once('=').map_or((name, None), |it| (it.0, Some(it.1)));
        let wanted = match name {
            _ if SETTINGS.contains(&name) || ["prepend-env", "append-env"].contains(&name) => 2,
            _ => usize::from(WITH_VALUE.split_whitespace().any(|known| known == name)),
        };
        let end = at + 1 + wanted.saturating_sub(attached.iter().len());
        let following = words.get(at + 1..end).ok_or_else(|| {
            Problem::new(format!("mpirun's {word} lacks a value"), "give the whole command")
        })?;
        let values = attached.into_iter().chain(following.iter().map(String::as_str)).collect();
        flags.push(Flag { name, values, words: at..end });
        at = end;
    }
    Ok(flags)
}

fn count(text: &str, what: &str) -> Result<u32, Problem> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| {
        Problem::new(format!("`{text}` is not a number of {what}"), "write it out, as in 8")
    })
}

pub(super) fn read(words: &[String], files: &dyn Files) -> Result<Command, Problem> {
    let mut command = Command::default();
    let variable = |word: &str| word.split_once('=').map(|it| (it.0.to_owned(), it.1.to_owned()));
    let before = &words[..launcher_at(words).expect("the words run the launcher")];
    command.environment.extend(before.iter().filter_map(|word| variable(word)));
    let mut listed = Hosts::default();
    let mut in_files = Hosts::default();
    let mut oversubscribes = false;
    let flags = flags(words)?;
    for Flag { name, values, words: places } in &flags {
        match (*name, &**values) {
            ("pmixmca", _) => {}
            (_, &[key, value]) if SETTINGS.contains(name) => {
                oversubscribes |= key.contains("oversubscribe") || value.contains("oversubscribe");
                command.flags.push((key.to_owned(), value.to_owned()));
            }
            ("np" | "n" | "c", [ranks]) => {
                command.ranks = Some(count(ranks, "ranks")?.saturating_add(command.ranks.unwrap_or(0)));
            }
            ("N" | "npernode", [ranks]) => command.ranks_per_host = Some(count(ranks, "ranks")?),
            ("pernode", _) => command.ranks_per_host = Some(1),
            ("bynode", _) => command.by_host = true,
            ("oversubscribe", _) => oversubscribes = true,
            ("map-by", [policy]) => {
                let policy = policy.to_lowercase();
                oversubscribes |= policy.contains(":oversubscribe");
                match *policy.split(':').collect::<Vec<_>>() {
                    ["ppr", ranks, "node", ..] => command.ranks_per_host = Some(count(ranks, "ranks")?),
                    ["node" | "ppr", ..] => command.by_host = true,
                    _ => {}
                }
            }
            ("H" | "host", [list]) => {
                for item in list.split(',').filter(|item| !item.is_empty()) {
                    let (host, slots) = item.split_once(':').unwrap_or((item, "1"));
                    let slots = (!["*", "auto"].contains(&slots)).then(|| count(slots, "slots"));
                    listed.add(host, slots.transpose()?)?;
                }
            }
            ("hostfile" | "machinefile" | "default-hostfile", [path]) => {
                in_files.read(Path::new(path), files)?;
            }
            ("x", [word]) => command.environment.extend(variable(word)),
            ("tune" | "am" | "amca", [list]) => command.files.extend(list.rsplit([',', ':']).map(Into::into)),
            ("app" | "rf" | "rankfile", [path]) => command.findings.push(Finding::Doubt(Doubt {
                reason: format!("mpirun's {} names a file that is not read here, and that may set hosts or parameters.", words[places.start]),
                command: format!("cat {path}"),
                cuts_both_ways: true,
            })),
            _ => {}
        }
    }
    // With both, the list chooses among the hosts of the file.
    command.hosts = if listed.0.is_empty() { in_files.0 } else { listed.0 };
    let slots: Option<u64> = command.hosts.iter().map(|host| host.1.map(u64::from)).sum();
    if let (Some(ranks), Some(slots @ 1..), false) = (command.ranks, slots, oversubscribes)
        && u64::from(ranks) > slots
    {
        command.findings.push(Finding::Caveat(format!(
            "The command has {ranks} ranks for {slots} slots, which mpirun refuses unless it may oversubscribe. Add --oversubscribe, or give each host its slots, as in HOST:4."
        )));
    }
    Ok(command)
}

/// Hosts in order, each with its slots if they are stated.
#[derive(Default)]
struct Hosts(Vec<(String, Option<u32>)>, std::collections::BTreeMap<String, usize>);

impl Hosts {
    /// A host that is named again gets more slots.
    fn add(&mut self, name: &str, slots: Option<u32>) -> Result<(), Problem> {
        let name = name.rsplit('@').next().unwrap_or(name);
        match self.1.get(name) {
            Some(&at) => {
                let known = &mut self.0[at].1;
                *known = Some(known.unwrap_or(1).saturating_add(slots.unwrap_or(1)));
            }
            None if self.0.len() == MAX_HOSTS => {
                return Err(Problem::new(
                    "the command has too many hosts",
                    format!("the limit is {MAX_HOSTS}"),
                ));
            }
            None => {
                self.1.insert(name.to_owned(), self.0.len());
                self.0.push((name.to_owned(), slots));
            }
        }
        Ok(())
    }

    /// Reads lines such as `node1 slots=4`.
    fn read(&mut self, path: &Path, files: &dyn Files) -> Result<(), Problem> {
        let missing =
            || Problem::new(format!("there is no host file {}", path.display()), "copy it here");
        let text = files.read(path)?.ok_or_else(missing)?;
        let mut is_empty = true;
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let placed = |problem: Problem| problem.on_line(path, number, line);
            if line.trim_end().contains('\r') {
                let problem = "lines end in a carriage return (CR) alone";
                return Err(placed(Problem::new(problem, "convert the file with mac2unix")));
            }
            let bare = line.split('#').next().unwrap_or(line).replace('=', " = ");
            let words: Vec<&str> = bare.split_whitespace().collect();
            let Some((name, rest)) = words.split_first() else { continue };
            let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c));
            if !is_name || !rest.chunks(3).all(|it| matches!(it, [_, "=", _])) {
                return Err(placed(Problem::new(
                    "this is not a host",
                    "write it as in `node1 slots=4`",
                )));
            }
            let slots = rest.chunks(3).find(|it| ["slots", "count", "cpu"].contains(&it[0]));
            self.add(name, slots.map(|it| count(it[2], "slots")).transpose().map_err(placed)?)?;
            is_empty = false;
        }
        if is_empty {
            let problem = format!("the host file {} names no host", path.display());
            return Err(Problem::new(problem, "give each host a line, as in `node1 slots=4`"));
        }
        Ok(())
    }
}

/// The command without its own `--mca` flags, and with `new` right after the launcher's name. It
/// loses a variable that one of the new flags sets, since `-x` would override that flag.
pub(super) fn with_flags(words: &[String], new: Vec<String>) -> Vec<String> {
    let is_replaced = |word: &str| {
        let key = word.strip_prefix(PREFIX).and_then(|rest| rest.split_once('='));
        key.is_some_and(|(key, _)| new.iter().any(|word| word == key))
    };
    let goes = |flag: &&Flag| match flag.name {
        "x" => is_replaced(flag.values[0]),
        name => SETTINGS.contains(&name) && name != "pmixmca",
    };
    let flags = flags(words).expect("the command has been read");
    let launcher = launcher_at(words).expect("the words run the launcher");
    let mut kept = Vec::new();
    for (at, word) in words.iter().enumerate() {
        if !flags.iter().filter(goes).any(|flag| flag.words.contains(&at)) && word != "$" {
            kept.push(word.clone());
        }
        if at == launcher {
            kept.extend(new.iter().cloned());
        }
    }
    kept
}
