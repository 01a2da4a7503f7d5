//! One child process and its pipes. Whatever it does, it cannot block this process, fill its
//! memory or outlive it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long a child has to end by itself once its input is closed.
const GRACE: Duration = Duration::from_millis(200);
const STDERR_BYTES_KEPT: usize = 2048;
/// For one answer.
const STDERR_BYTES_LOGGED: usize = 1 << 20;
const STDERR_LINES_SHOWN: usize = 12;

/// Why no line came.
#[derive(Debug)]
pub(super) enum Silence {
    Ended(ExitStatus),
    /// It is still running, but has closed its output.
    Closed,
    Stalled,
    Flood,
}

#[derive(Debug)]
pub(super) struct Child {
    process: process::Child,
    keeper: Keeper,
    // Each is dropped once the other end has been closed.
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    /// Output that has not been taken as a line yet.
    unread: Vec<u8>,
    last_words: Vec<u8>,
    /// Its stderr that has yet to be logged, if that is wanted.
    unlogged: Option<Vec<u8>>,
    buffer: Box<[u8]>,
}

/// Leads a child's process group, and kills the group when its input closes. That happens however
/// this process ends, even by SIGKILL, and reaches what the child has started too.
#[derive(Debug)]
struct Keeper(process::Child);

impl Keeper {
    fn spawn() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "read _; kill -s KILL 0", "wireup-keeper"]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let failed = |error| io::Error::other(format!("/bin/sh, which watches it: {error}"));
        shell.spawn().map(Self).map_err(failed)
    }

    /// The keeper is reaped only on drop, so until then the number names no other group.
    fn kill_group(&self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.0.wait();
    }
}

impl Child {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        let keeper = Keeper::spawn()?;
        command.process_group(Pid::from_child(&keeper.0).as_raw_nonzero().get());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn()?;
        let child = Self {
            stdin: process.stdin.take(),
            stdout: process.stdout.take(),
            stderr: process.stderr.take(),
            process,
            keeper,
            unread: Vec::new(),
            last_words: Vec::new(),
            unlogged: None,
            buffer: vec![0; 64 << 10].into(),
        };
        child.stdin.iter().try_for_each(|stdin| rustix::io::ioctl_fionbio(stdin, true))?;
        Ok(child)
    }

    /// Writes `unsent`, and takes the next line of at most `longest` bytes.
    pub(super) fn exchange(
        &mut self,
        mut unsent: &[u8],
        longest: usize,
        patience: Duration,
    ) -> Result<Vec<u8>, Silence> {
        let (mut watch, mut searched) = (Stopwatch::start(), 0);
        loop {
            self.write(&mut unsent);
            let newline = self.unread[searched..].iter().position(|&byte| byte == b'\n');
            searched = newline.map_or(self.unread.len(), |at| searched + at);
            if newline.is_some() && unsent.is_empty() && searched <= longest {
                let rest = self.unread.split_off(searched + 1);
                return Ok(std::mem::replace(&mut self.unread, rest));
            } else if self.unread.len() > longest {
                return Err(Silence::Flood);
            } else if self.stdout.is_none() {
                return Err(self.end_within(patience).map_or(Silence::Closed, Silence::Ended));
            } else if watch.elapsed() > patience {
                return Err(Silence::Stalled);
            }
            // Something that it has started may keep its pipes open.
            if !self.read(!unsent.is_empty(), LOOK_EVERY)
                && let Some(status) = self.end_within(Duration::ZERO)
            {
                return Err(Silence::Ended(status));
            }
        }
    }

    /// As [`Child::exchange`], and logs what it has printed on stderr meanwhile.
    pub(super) fn exchange_aloud(
        &mut self,
        unsent: &[u8],
        longest: usize,
        patience: Duration,
    ) -> Result<Vec<u8>, Silence> {
        self.unlogged = tracing::enabled!(tracing::Level::INFO).then(Vec::new);
        let line = self.exchange(unsent, longest, patience);
        if self.unlogged.is_some() {
            // One look may have passed over stderr just before both pipes were written.
            self.read(false, Duration::ZERO);
        }
        for said in String::from_utf8_lossy(&self.unlogged.take().unwrap_or_default()).lines() {
            tracing::info!("stderr {}", said.escape_debug());
        }
        line
    }

    /// Whether it has said nothing but its answers, and so can serve another run.
    pub(super) fn is_in_step(&self) -> bool {
        self.unread.is_empty() && self.stdin.is_some() && self.stdout.is_some()
    }

    pub(super) fn forget_last_words(&mut self) {
        self.last_words.clear();
    }

    /// Kills it, and returns the last lines of its stderr.
    pub(super) fn kill(mut self) -> Vec<String> {
        self.keeper.kill_group();
        let _ = self.process.kill();
        self.stdout = None;
        let mut watch = Stopwatch::start();
        while self.stderr.is_some() && watch.elapsed() < GRACE {
            self.read(false, LOOK_EVERY);
        }
        let text = String::from_utf8_lossy(&self.last_words);
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let shown = &lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..];
        shown.iter().map(|&line| line.to_owned()).collect()
    }

    fn write(&mut self, unsent: &mut &[u8]) {
        match self.stdin.as_mut().filter(|_| !unsent.is_empty()).map(|stdin| stdin.write(unsent)) {
            Some(Ok(len)) => *unsent = &unsent[len..],
            Some(Err(error)) if is_transient(&error) => {}
            Some(Err(_)) => (self.stdin, *unsent) = (None, &[]),
            None => *unsent = &[],
        }
    }

    /// Waits for output, or for room to write if asked, and says whether anything happened.
    fn read(&mut self, wants_room: bool, longest: Duration) -> bool {
        let mut pipes = Vec::with_capacity(3);
        pipes.extend(self.stderr.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        pipes.extend(self.stdout.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let stdin = self.stdin.iter().filter(|_| wants_room);
        pipes.extend(stdin.map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        let happened = poll(&mut pipes, Timespec::try_from(longest).ok().as_ref()) != Ok(0);
        let mut ready = pipes.iter().map(|pipe| !pipe.revents().is_empty());
        let [stderr, stdout] = [self.stderr.is_some(), self.stdout.is_some()]
            .map(|is_open| is_open && ready.next() == Some(true));
        if stderr {
            let words = read_some(&mut self.stderr, &mut self.buffer);
            if let Some(unlogged) =
                self.unlogged.as_mut().filter(|it| it.len() < STDERR_BYTES_LOGGED)
            {
                unlogged.extend_from_slice(words);
            }
            self.last_words.extend_from_slice(words);
            self.last_words.drain(..self.last_words.len().saturating_sub(STDERR_BYTES_KEPT));
        }
        if stdout {
            self.unread.extend_from_slice(read_some(&mut self.stdout, &mut self.buffer));
        }
        happened
    }

    fn end_within(&mut self, patience: Duration) -> Option<ExitStatus> {
        let mut watch = Stopwatch::start();
        loop {
            match self.process.try_wait().ok()? {
                Some(status) => return Some(outwait_job_signal(status)),
                None if watch.elapsed() >= patience => return None,
                None => _ = self.read(false, Duration::from_micros(200)),
            }
            self.unread.clear();
        }
    }
}

impl Drop for Child {
    /// One that ends by itself gets to write its coverage data and the like.
    fn drop(&mut self) {
        self.stdin = None;
        let mut watch = Stopwatch::start();
        while self.stdout.is_some() && watch.elapsed() < GRACE {
            self.read(false, LOOK_EVERY);
            self.unread.clear();
        }
        // It may have left the keeper's group.
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// A batch system ends a job by signalling all of its processes. This gives a sweep the time to
/// stop, so that it does not save the child's death as a finding.
fn outwait_job_signal(status: ExitStatus) -> ExitStatus {
    if [Signal::TERM, Signal::INT].iter().any(|signal| status.signal() == Some(signal.as_raw())) {
        #[expect(
            clippy::disallowed_methods,
            reason = "the child is dead, so no run depends on it"
        )]
        std::thread::sleep(Duration::from_millis(500));
    }
    status
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn read_some<'a>(pipe: &mut Option<impl Read>, buffer: &'a mut [u8]) -> &'a [u8] {
    match pipe.as_mut().map(|pipe| pipe.read(buffer)) {
        Some(Ok(len @ 1..)) => return &buffer[..len],
        Some(Err(error)) if is_transient(&error) => {}
        _ => *pipe = None,
    }
    &[]
}

/// Leaves out long gaps between looks, so that a suspended job does not take its child for stalled.
#[expect(clippy::disallowed_types, reason = "only a wall clock can show that a child has stalled")]
struct Stopwatch(std::time::Instant, Duration);

#[expect(clippy::disallowed_types, reason = "as above")]
impl Stopwatch {
    fn start() -> Self {
        Self(std::time::Instant::now(), Duration::ZERO)
    }

    fn elapsed(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.0, std::time::Instant::now());
        self.1 += (self.0 - before).min(2 * LOOK_EVERY);
        self.1
    }
}
