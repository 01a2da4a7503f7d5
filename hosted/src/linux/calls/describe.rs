//! What a thread waits or spins on, in words.

use std::os::fd::OwnedFd;

use nix::sys::stat::fstat;
use nix::unistd::Pid;
use syscalls::Sysno;
use wireup_protocol::text::some_of;

use super::call::{Kind, kind_of};
use super::poll::members;
use crate::linux::files::{Key, Object};
use crate::linux::process::On;
use crate::linux::system::System;

pub(crate) fn describe(system: &mut System, tid: Pid) -> String {
    let thread = system.threads.get(tid).expect("no thread is running");
    let call = Sysno::new(thread.tracee.number() as usize).map_or("ssh", |call| call.name());
    let on = thread.wait.as_ref().map(|wait| &wait.on);
    let has_deadline = thread.wait.as_ref().is_some_and(|wait| wait.until.is_some());
    let is_busy = matches!(on, None | Some(On::Idleness));
    match (thread.idleness.spins_on(), on) {
        (_, Some(On::Resume)) => "is stopped".to_owned(),
        (Some((call, is_a_poll)), _) if is_busy || (is_a_poll && has_deadline) => {
            format!("spins on {call}")
        }
        (_, None | Some(On::Idleness)) => "is running".to_owned(),
        (_, Some(On::Delay)) => "has not started".to_owned(),
        (_, Some(On::Memory(_))) => "spins on memory, with no system call".to_owned(),
        (_, Some(On::Fifo)) => "waits in open for the other end of a FIFO".to_owned(),
        (_, Some(On::Time)) => format!("sleeps in {call}"),
        (_, Some(On::Futex)) => "waits in futex for another thread".to_owned(),
        (_, Some(On::Lock)) => format!("waits in {call} for another process"),
        (_, Some(On::Child | On::Vfork(_))) => format!("waits in {call} for a child"),
        (_, Some(On::Signal)) => format!("waits in {call} for a signal"),
        (_, Some(&On::Session(remote))) if !system.processes.is_alive(remote) => {
            "waits for a host that has lost power".to_owned()
        }
        (_, Some(&On::Session(remote))) => format!("waits for {}", system.name(remote)),
        (_, Some(On::Files(files))) => {
            let mut things: Vec<Thing> =
                files.iter().flat_map(|it| things(system, &it.file, call)).collect();
            things.sort_by_key(|thing| matches!(thing, Thing::Real(_)));
            let mut names: Vec<String> = Vec::new();
            for name in things.into_iter().map(|thing| thing.name(system)) {
                names.extend((!names.contains(&name)).then_some(name));
            }
            if names.is_empty() {
                format!("waits in {call}")
            } else {
                format!("waits in {call} for {}", some_of(names))
            }
        }
    }
}

enum Thing {
    Simulated(Key),
    Real(&'static str),
}

/// Of the files in an `epoll` instance, only the simulated ones are named.
fn things(system: &System, file: &OwnedFd, call: &str) -> Vec<Thing> {
    if call.starts_with("epoll") {
        let keys =
            members(file).into_iter().filter_map(|it| system.placeholders.of_inode(it.inode));
        return keys.map(Thing::Simulated).collect();
    }
    let is_pipe = fstat(file).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFIFO);
    vec![match kind_of(system, file) {
        Ok(Kind::Simulated(key)) => Thing::Simulated(key),
        Ok(Kind::UnixSocket) => Thing::Real("a Unix socket"),
        _ if is_pipe => Thing::Real("a pipe"),
        _ => Thing::Real("an event"),
    }]
}

impl Thing {
    fn name(self, system: &mut System) -> String {
        let key = match self {
            Self::Real(name) => return name.to_owned(),
            Self::Simulated(key) => key,
        };
        match &system.placeholders[key] {
            Object::Socket(socket) => system.cluster.sockets().describe(socket.id),
            Object::Netlink(_) => "a netlink socket".to_owned(),
            Object::Timer => "a timer".to_owned(),
            Object::Signals { .. } => "a signal".to_owned(),
        }
    }
}
