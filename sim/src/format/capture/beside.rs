//! The files beside a host's capture: its `/etc/hosts`, its name and its variables.

use std::path::{Path, PathBuf};

use wireup_protocol::builtin::stacks;
use wireup_protocol::host::{Env, NameTable, Names};

use super::paste::plain;
use crate::format::error::{Result, ScenarioError, fail};
use crate::format::file::read_text;
use crate::format::hosts::check_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beside {
    Hosts,
    Hostname,
    Env,
}

impl Beside {
    /// By the last word of a file's name.
    pub(super) fn named(word: &str) -> Option<Self> {
        match &*word.to_lowercase() {
            "hosts" => Some(Self::Hosts),
            "hostname" => Some(Self::Hostname),
            "env" => Some(Self::Env),
            _ => None,
        }
    }
}

/// A launcher's file of hosts may have the same name, and has no address before a name.
pub(super) fn is_hosts_file(text: &str) -> bool {
    Names::of_hosts_file(&plain(text)).keys().any(|name| !name.contains('='))
}

pub(crate) fn read_hosts(path: &Path) -> Result<NameTable> {
    Ok(Names::of_hosts_file(&plain(&read_text(path)?)))
}

pub(super) fn hostname(text: &str) -> Result<String> {
    let text = plain(text);
    let lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    match *lines.take(2).collect::<Vec<_>>() {
        [name] => check_name(name).map(|()| name.to_owned()),
        _ => fail("it does not hold one name", "save the output of `hostname`"),
    }
}

/// The variables that some stack reads, from the output of `env` or from lines of a shell. No other
/// is looked at, since it may be a secret.
pub(super) fn variables(text: &str) -> Result<Env> {
    let text = plain(text);
    let mut env = Env::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some((name, value)) = assignment(line) else { continue };
        let words =
            shlex::split(value).filter(|words| words.len() < 2 && !value.contains(['$', '`']));
        let Some(mut words) = words else {
            let problem = format!("only a shell knows the value of {name}");
            return Err(ScenarioError::new(problem, "write it out, or save the output of `env`")
                .on_line(number, &text));
        };
        env.insert(name.to_owned(), words.pop().unwrap_or_default());
    }
    Ok(env)
}

/// A line such as `export NAME=value`, if some stack reads that name.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (before, value) = line.split_once('=')?;
    let mut words = before.split_whitespace().rev();
    let name =
        words.next().filter(|name| stacks().any(|stack| stack.variables().contains(name)))?;
    words.all(|word| ["export", "declare", "-x", "$"].contains(&word)).then_some((name, value))
}

/// What such files say of one host.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    /// It may be large and is seldom needed, so it is read later.
    pub(crate) hosts_file: Option<PathBuf>,
    pub(crate) hostname: Option<String>,
    /// Weakest first.
    pub(crate) env_files: Vec<(PathBuf, Env)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_read_as_a_shell_or_env_writes_them() {
        let text = "TOKEN='a\nb'\n# MASTER_PORT=1\r\nexport MASTER_ADDR=\"a\" # first\ndeclare -x RANK='0'\necho NODE_RANK=3\n";
        let found = Vec::from_iter(variables(text).unwrap());
        assert_eq!(found, [("MASTER_ADDR".into(), "a".into()), ("RANK".into(), "0".into())]);
        let error = variables("\nexport MASTER_ADDR=$(hostname)").unwrap_err();
        assert!(
            error.to_string().contains("only a shell knows the value of MASTER_ADDR"),
            "{error}"
        );
    }
}
