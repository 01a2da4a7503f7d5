//! The programs that the scenario lists: when each is due, how it ended, and what it printed.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{pipe2, read};
use wireup_protocol::job::hosted::Program;
use wireup_sim::hosting::{Cluster, Job};

use super::Micros;
use super::error::{OrStop, Result};
use super::files::{Poller, Token};

/// Of a longer output, this much of the start and of the end is kept.
const KEPT: usize = 8 << 20;

#[derive(Default)]
struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

/// How a program came to its status, if not by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    /// By a fault.
    Killed,
    /// It could not be started.
    Missing,
}

#[derive(Default)]
struct State {
    status: Option<i32>,
    /// The crash after which it is to start again.
    awaits: Option<usize>,
    end: Option<End>,
    outputs: [Output; 2],
}

/// Each is known by its place in [`Job::starts`].
pub(crate) struct Programs {
    all: Vec<State>,
    due: BTreeSet<(Micros, usize)>,
    /// The pipes that are still open, each with its program and stream.
    pipes: Vec<Option<(OwnedFd, usize, usize)>>,
    running: usize,
    first_to_fail: Option<usize>,
}

impl Programs {
    pub(crate) fn new(job: &Job) -> Self {
        Self {
            all: job.starts.iter().map(|_| State::default()).collect(),
            due: job.starts.iter().map(|start| start.at).zip(0..).collect(),
            pipes: Vec::new(),
            running: job.starts.len(),
            first_to_fail: None,
        }
    }

    pub(crate) fn next_start(&self) -> Option<Micros> {
        self.due.first().map(|&(at, _)| at)
    }

    pub(crate) fn take_due(&mut self, now: Micros) -> Option<usize> {
        self.next_start().filter(|&at| at <= now)?;
        self.due.pop_first().map(|(_, program)| program)
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.running == 0
    }

    pub(crate) fn end(&mut self, program: usize, status: i32) {
        if self.all[program].awaits.is_none() {
            self.all[program].status = Some(status);
            self.running -= 1;
            self.first_to_fail = self.first_to_fail.or((status != 0).then_some(program));
        }
    }

    /// Says why it is about to end. With a crash that restarts, that end is not its last.
    pub(crate) fn doom(&mut self, program: usize, end: End, restart: Option<usize>) {
        self.all[program].end = self.all[program].end.or(Some(end));
        self.all[program].awaits = self.all[program].awaits.or(restart);
    }

    /// The one that failed first.
    pub(crate) fn failure(&self) -> Option<(usize, Option<End>)> {
        self.first_to_fail.map(|program| (program, self.all[program].end))
    }

    pub(crate) fn restart(&mut self, crash: usize, now: Micros) {
        for (program, state) in self.all.iter_mut().enumerate() {
            if state.awaits.take_if(|awaited| *awaited == crash).is_some() {
                state.end = None;
                self.due.insert((now, program));
            }
        }
    }

    /// The end of a new pipe that a program's standard output (0) or error (1) is to be.
    pub(crate) fn pipe(
        &mut self,
        poller: &Poller,
        program: usize,
        stream: usize,
    ) -> Result<OwnedFd> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC).or_stop("make a pipe")?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).or_stop("make a pipe")?;
        poller.add(reader.as_fd(), libc::POLLIN, Token::Output(self.pipes.len()))?;
        self.pipes.push(Some((reader, program, stream)));
        Ok(writer)
    }

    pub(crate) fn drain(&mut self, poller: &Poller, pipe: usize) {
        let Some((reader, program, stream)) = &self.pipes[pipe] else { return };
        let mut buffer = [0; 16 << 10];
        loop {
            match read(reader, &mut buffer) {
                Ok(len @ 1..) => self.all[*program].outputs[*stream].add(&buffer[..len]),
                Err(Errno::EAGAIN) => return,
                _ => break,
            }
        }
        poller.remove(reader.as_fd());
        self.pipes[pipe] = None;
    }

    pub(crate) fn drain_all(&mut self, poller: &Poller) {
        (0..self.pipes.len()).for_each(|pipe| self.drain(poller, pipe));
    }

    pub(crate) fn into_results(self, job: &Job, cluster: &Cluster) -> Vec<Program> {
        let results = self.all.into_iter().zip(&job.starts).map(|(state, start)| {
            let mut program = Program::default();
            program.host = cluster.host(start.host).host.name.clone();
            program.command = start.command.to_vec();
            program.status = state.status;
            [program.stdout, program.stderr] = state.outputs.map(Output::into_text);
            program
        });
        results.collect()
    }
}

impl Output {
    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n[wireup: {} bytes left out]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
