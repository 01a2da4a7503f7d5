//! `ssh HOST COMMAND`. Any program of that name is taken over before its first instruction. The
//! supervisor starts the command on the other host, with the same standard streams, and the
//! simulated network is not used.

use std::fs::File;
use std::os::fd::OwnedFd;

use nix::unistd::{Pid, write};

use super::call::{Call, Reply};
use crate::linux::error::{OrStop, Restart, Result};
use crate::linux::host::NULL;
use crate::linux::process::{Effort, On, Origin, Tracee};

/// No call of Linux has this number.
pub(super) const CALL: u64 = 1023;
/// `mov eax, CALL; syscall; mov edi, eax; mov eax, SYS_exit_group; syscall`
const CODE: [[u8; 8]; 2] = [
    [0xb8, 0xff, 0x03, 0x00, 0x00, 0x0f, 0x05, 0x89],
    [0xc7, 0xb8, 0xe7, 0x00, 0x00, 0x00, 0x0f, 0x05],
];
/// OpenSSH's status for its own failures.
const FAILED: i64 = 255;
/// OpenSSH's options that take a value.
const WITH_VALUES: &str = "BbcDEeFIiJLlmOoPpQRSWw";

pub(super) fn take_over(tracee: &Tracee) -> Result<()> {
    (0..)
        .zip(CODE)
        .try_for_each(|(index, word)| tracee.patch(u64::from_le_bytes(word), index).map(drop))
}

#[derive(Debug, Default, PartialEq)]
struct Request {
    host: Option<String>,
    command: Vec<String>,
    /// The options that take no value.
    flags: String,
}

impl Request {
    /// Options may come before and after the host.
    fn parse(arguments: &[String]) -> Self {
        let mut request = Self::default();
        let mut words = arguments.iter();
        let mut takes_options = true;
        while let Some(word) = words.next() {
            match word.strip_prefix('-').filter(|_| takes_options) {
                Some("-") => takes_options = false,
                Some(letters) => {
                    let end = letters.find(|letter| WITH_VALUES.contains(letter));
                    request.flags += &letters[..end.unwrap_or(letters.len())];
                    if end.is_some_and(|end| end + 1 == letters.len()) {
                        words.next();
                    }
                }
                None if request.host.is_none() => {
                    request.host = word.rsplit('@').next().map(str::to_owned)
                }
                None => request.command = [word].into_iter().chain(&mut words).cloned().collect(),
            }
        }
        request
    }
}

pub(super) fn call(call: &mut Call) -> Result<Reply> {
    call.effort = Effort::Progress;
    let (host, remote) = match call.system.processes[call.pid()].session {
        Some(remote) => remote,
        None => match start(call)? {
            Ok(remote) => remote,
            Err(status) => return Ok(Reply::Return(status)),
        },
    };
    let pid = call.pid();
    call.system.processes[pid].session = Some((host, remote));
    let record = &call.system.processes.records[remote];
    // A host that loses power says nothing until it is back.
    let is_silent = call.system.cluster.is_dark(host);
    match record.status.filter(|_| !is_silent) {
        Some(_) if record.signal.is_some() => Ok(Reply::Return(FAILED)),
        Some(status) => Ok(Reply::Return(status.into())),
        None => call.wait(On::Session(Pid::from_raw(record.pid)), None, Restart::Always),
    }
}

/// Returns the host and the place of the new process's record, or the status with which `ssh` is to end at once.
fn start(call: &mut Call) -> Result<std::result::Result<(usize, usize), i64>> {
    let (pid, from) = (call.pid(), call.host());
    let request =
        Request::parse(call.system.processes.record(pid).command.get(1..).unwrap_or_default());
    let stream = |fd, is_wanted: bool| -> Result<OwnedFd> {
        let null = || File::options().read(true).write(true).open(NULL).map(OwnedFd::from);
        call.borrow(fd).ok().filter(|_| is_wanted).map_or_else(null, Ok).or_stop("open /dev/null")
    };
    let streams =
        [stream(0, !request.flags.contains(['n', 'f']))?, stream(1, true)?, stream(2, true)?];
    let system = &mut *call.system;
    let host = request.host.as_ref().map(|name| (name, system.cluster.find(from, name)));
    let (status, complaint) = match host {
        None if request.flags.contains('V') => (0, "wireup's ssh".to_owned()),
        None => (FAILED, "usage: ssh [options] HOST [COMMAND]".to_owned()),
        Some((name, None)) => (
            FAILED,
            format!("ssh: Could not resolve hostname {name}: the scenario has no such host"),
        ),
        Some((name, Some(host))) if system.cluster.downed_by(host).is_some() => {
            (FAILED, format!("ssh: connect to host {name} port 22: No route to host"))
        }
        Some((_, Some(host))) => {
            let mut command = vec!["/bin/sh".to_owned()];
            if !request.command.is_empty() {
                command.extend(["-c".to_owned(), request.command.join(" ")]);
            }
            let origin = Origin { host, program: system.processes[pid].program, client: Some(pid) };
            let remote = system.launch(origin, &command, streams)?;
            return Ok(if request.flags.contains('f') {
                Err(0)
            } else {
                Ok((host, system.processes[remote].record))
            });
        }
    };
    let [_, _, errors] = streams;
    let errors = super::call::File { kind: super::call::kind_of(system, &errors)?, fd: errors };
    let _ = errors.without_blocking(|| write(&errors.fd, format!("{complaint}\n").as_bytes()));
    Ok(Err(status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_told_from_the_host_and_the_command() {
        let parse =
            |line: &str| Request::parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        let expected = Request {
            host: Some("node1".to_owned()),
            command: vec!["ls".to_owned(), "-l".to_owned()],
            flags: "xn".to_owned(),
        };
        for line in
            ["-x -o A=b -np22 me@node1 ls -l", "-xl me node1 -n ls -l", "-xn -- node1 ls -l"]
        {
            assert_eq!(parse(line), expected, "{line}");
        }
    }
}
