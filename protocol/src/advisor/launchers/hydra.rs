//! Hydra, the `mpiexec` of MPICH and of the libraries made from it.

use std::path::Path;

use super::{MAX_HOSTS, count, flags, program, too_many_hosts, variable};
use crate::advisor::Fact::{Error, Host, Peer, Port};
use crate::advisor::Severity::{Aftermath, Echo, Failure};
use crate::advisor::Stage::{Init, Launch, Messages};
use crate::advisor::{Command, Files, Finding, LogPattern, LogPatterns, Problem};

/// No other `mpiexec` has these.
const OWN_OPTIONS: &str = "genv env genvall genvlist genvnone ppn hosts f iface launcher bootstrap";
const WITH_VALUE: &str = "n np ppn hosts host f hostfile machinefile iface launcher launcher-exec bootstrap \
    bootstrap-exec genvlist envlist wdir configfile bind-to map-by membind rmk demux localhost outfile-pattern \
    errfile-pattern prepend-pattern usize";

pub(super) fn options(words: &[String]) -> Option<&[String]> {
    let name = program(words)?;
    let is_own = |name: &str| OWN_OPTIONS.split(' ').any(|own| own == name);
    let has_own_option =
        || flags(&words[1..], arity).is_ok_and(|(flags, _)| flags.iter().any(|it| is_own(&it.0)));
    let is_hydra = name.ends_with(".hydra") || name.ends_with(".mpich") || has_own_option();
    ((name.starts_with("mpiexec") || name.starts_with("mpirun")) && is_hydra).then(|| &words[1..])
}

fn arity(name: &str) -> usize {
    usize::from(name.ends_with("env") || WITH_VALUE.split_whitespace().any(|it| it == name))
}

pub(super) fn read(options: &[String], files: &dyn Files) -> Result<Command, Problem> {
    let mut command = Command { framework: Some(PATTERNS.software), ..Command::default() };
    let assumed = "Hydra's proxies reach mpiexec; those connections are not looked at.";
    command.findings.push(Finding::Assumption(assumed.to_owned()));
    for (name, values) in flags(&joined(options), arity)?.0 {
        match (&*name, &*values) {
            ("n" | "np", [ranks]) => command.ranks = Some(count(ranks, "ranks")?),
            ("ppn", [ranks]) => command.ranks_per_host = Some(count(ranks, "ranks")?),
            ("genv" | "env", [word]) => command.environment.extend(variable(word)),
            ("hosts" | "host", [list]) => command.hosts = hosts(list.split(','))?,
            ("f" | "hostfile" | "machinefile", [path]) => {
                let missing =
                    || Problem::new(format!("there is no host file {path}"), "copy it here");
                let text = files.read(Path::new(path))?.ok_or_else(missing)?;
                let lines = text.trim_start_matches('\u{feff}').lines();
                command.hosts =
                    hosts(lines.filter_map(|it| it.split('#').next()?.split_whitespace().next()))?;
            }
            _ => {}
        }
    }
    Ok(command)
}

/// With `-genv NAME VALUE` spelt `-genv NAME=VALUE`, which means the same.
fn joined(options: &[String]) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in options {
        match &mut *words {
            [.., flag, name] if ["-genv", "-env"].contains(&&**flag) && !name.contains('=') => {
                *name += &format!("={word}")
            }
            _ => words.push(word.clone()),
        }
    }
    words
}

/// Each as `HOST` or `HOST:SLOTS`.
fn hosts<'a>(items: impl Iterator<Item = &'a str>) -> Result<Vec<(String, Option<u32>)>, Problem> {
    let host = |(nth, item): (usize, &str)| match item.split_once(':') {
        _ if nth == MAX_HOSTS => Err(too_many_hosts()),
        Some((name, slots)) => Ok((name.to_owned(), Some(count(slots, "slots")?))),
        None => Ok((item.to_owned(), None)),
    };
    items.filter(|item| !item.is_empty()).enumerate().map(host).collect()
}

/// What Hydra and MPICH print.
pub const PATTERNS: LogPatterns =
    LogPatterns { software: "MPICH", hint: |_| None, messages: MESSAGES, marks: &[] };

const MESSAGES: &[LogPattern] = &[
    // HYDU_sock_connect
    LogPattern {
        name: "proxy-cannot-call-back",
        phrases: &["unable to connect from \""],
        facts: &[(Host, "from \"{}\" to"), (Peer, "\" to \"{}\" ("), (Error, "\" ({})")],
        stages: &[Launch],
        severity: Failure,
        meaning: "Hydra's proxy could not call mpiexec back, at a port that the kernel picked. After a time-out or \"No route to host\", look for a firewall on the host of mpiexec: open some ports, and set MPIEXEC_PORT_RANGE=FIRST:LAST to them. After a refusal, that host's name resolves to the wrong address, and -iface picks another.",
    },
    LogPattern {
        name: "proxy-has-no-server",
        phrases: &["unable to connect to server "],
        facts: &[(Peer, "to server {} at"), (Port, "at port {}")],
        stages: &[Launch],
        severity: Echo,
        meaning: "Hydra's proxy gave up, as it could not reach mpiexec. Look for a firewall, and set MPIEXEC_PORT_RANGE=FIRST:LAST to ports that it leaves open.",
    },
    LogPattern {
        name: "proxy-cannot-resolve",
        phrases: &["unable to get host address for "],
        facts: &[(Peer, "address for {}")],
        stages: &[Launch],
        severity: Failure,
        meaning: "Hydra's proxy cannot resolve the name of mpiexec's host. Add it to /etc/hosts, or give mpiexec -iface.",
    },
    LogPattern {
        name: "mpich-init-failed",
        phrases: &[
            "Fatal error in internal_Init",
            "Fatal error in PMPI_Init",
            "Fatal error in MPI_Init",
        ],
        facts: &[],
        stages: &[Init, Messages],
        severity: Aftermath,
        meaning: "A rank failed in MPI_Init. The lines of its network library, above this one, say why.",
    },
];
