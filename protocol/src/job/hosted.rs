//! What a run of unmodified programs adds to a [`RunResult`](super::RunResult).

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Cause, Failure, Stuck};
use crate::{NetError, Rank, Reason};

/// The programs of a run, their processes and their connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hosted {
    /// Those that the scenario starts, in its order.
    pub programs: Vec<Program>,
    /// Every process, in the order of their starts.
    pub processes: Vec<Process>,
    /// Every TCP dial, in order.
    pub connections: Vec<Connection>,
    /// What the programs asked for and were denied, since it would not repeat. A sentence each.
    pub denied: Vec<String>,
    /// How threads were picked: `random` or `pct`.
    pub scheduler: String,
    /// How many system calls the simulation answered.
    pub calls: u64,
}

/// A command that the scenario starts on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Program {
    /// The host's name.
    pub host: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// As a shell gives it, so 128 and more for a signal. None if it never ended.
    pub status: Option<i32>,
    /// What it and its children wrote there.
    pub stdout: String,
    /// The same for standard error.
    pub stderr: String,
}

/// A process, from its fork to its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The host's name.
    pub host: String,
    /// Its id in the simulation, which no other process of the run has.
    pub pid: i32,
    /// The process that forked it, or whose `ssh` started it.
    pub parent: Option<i32>,
    /// The last program that it ran, and its arguments.
    pub command: Vec<String>,
    /// When it was made.
    pub started_at_ns: u64,
    /// When it ended.
    pub ended_at_ns: Option<u64>,
    /// As for a [`Program`].
    pub status: Option<i32>,
    /// The signal that ended it, such as `SIGSEGV`.
    pub signal: Option<String>,
    /// Where it was when a signal such as `SIGSEGV` or `SIGABRT` ended it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Frame>,
}

impl Process {
    /// Its program, without the folder.
    pub fn name(&self) -> &str {
        program_name(&self.command)
    }
}

/// The first word of a command, without the folder.
pub fn program_name(command: &[String]) -> &str {
    command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// A TCP dial, and the connection that came of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Connection {
    /// The dialler's host.
    pub from_host: String,
    /// The dialler.
    pub from_pid: i32,
    /// The source address. It is all zeros if the dial failed before it had one.
    pub from_addr: IpAddr,
    /// The address that was dialled.
    pub to_addr: IpAddr,
    /// The port that was dialled.
    pub port: u16,
    /// The host that the dial reached.
    pub to_host: Option<String>,
    /// The process that accepted it.
    pub to_pid: Option<i32>,
    /// Whether the dial got through.
    pub opened: bool,
    /// What made the dial fail, or broke the connection.
    pub error: Option<NetError>,
    /// What the dialler wrote.
    pub bytes_sent: u64,
    /// What the acceptor wrote.
    pub bytes_answered: u64,
    /// When it was dialled.
    pub dialled_at_ns: u64,
    /// When it got through.
    pub opened_at_ns: Option<u64>,
    /// When it failed, or either end closed it.
    pub ended_at_ns: Option<u64>,
}

impl Connection {
    /// A dial that has only just been made.
    #[doc(hidden)]
    pub fn dialled(host: &str, pid: i32, addresses: [IpAddr; 2], port: u16, at_ns: u64) -> Self {
        Self {
            from_host: host.to_owned(),
            from_pid: pid,
            from_addr: addresses[0],
            to_addr: addresses[1],
            port,
            to_host: None,
            to_pid: None,
            opened: false,
            error: None,
            bytes_sent: 0,
            bytes_answered: 0,
            dialled_at_ns: at_ns,
            opened_at_ns: None,
            ended_at_ns: None,
        }
    }
}

/// A process that was alive when its job hung.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveProcess {
    /// The host's name.
    pub host: String,
    /// As for a [`Process`].
    pub pid: i32,
    /// Its program and arguments.
    pub command: Vec<String>,
    /// The main thread is first.
    pub threads: Vec<Thread>,
}

/// A thread of a [`LiveProcess`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thread {
    /// Its id.
    pub tid: i32,
    /// What it waits or spins on.
    pub state: String,
    /// The innermost call is first.
    pub stack: Vec<Frame>,
}

/// A call on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// None if the binary has no name for it.
    pub function: Option<String>,
    /// The program or library, without the folder.
    pub binary: String,
    /// The address as that file counts, for `addr2line`.
    pub address: u64,
    /// Whether it is the program's own code, and not a library's.
    pub in_program: bool,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => f.write_str(function),
            None => write!(f, "{}+{:#x}", self.binary, self.address),
        }
    }
}

impl Thread {
    /// The function of a library that the program's own code last called, such as `MPI_Finalize`.
    pub fn library_call(&self) -> Option<&str> {
        let own = self.stack.iter().position(|frame| frame.in_program)?;
        self.stack[..own].last()?.function.as_deref()
    }
}

fn sentence(causes: &[Cause]) -> Option<String> {
    let texts: Vec<&str> = causes.iter().map(|cause| &*cause.text).collect();
    (!texts.is_empty()).then(|| texts.join("; "))
}

impl Failure {
    /// A program's, on the host of `rank`.
    #[doc(hidden)]
    pub fn of_program(rank: Rank, name: String, detail: String, causes: Vec<Cause>) -> Self {
        let cause = sentence(&causes);
        Self { rank, peer: None, reason: Reason::Crashed, name: Some(name), detail, cause, causes }
    }
}

impl Stuck {
    /// A process, on the host of `rank`.
    #[doc(hidden)]
    pub fn of_process(rank: Rank, process: LiveProcess, causes: Vec<Cause>) -> Self {
        let detail = process.threads.first().map(|main| main.state.clone()).unwrap_or_default();
        Self { rank, peer: None, detail, cause: sentence(&causes), causes, process: Some(process) }
    }
}
