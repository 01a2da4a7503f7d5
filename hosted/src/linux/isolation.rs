//! Puts the supervisor into namespaces of its own, and brings back what it has to say.
//!
//! ```text
//! the caller -fork-> makes the namespaces -fork-> process 1: the supervisor -fork-> programs
//! ```
//!
//! Each of the two is killed when its parent dies, and Linux kills all the rest with process 1. The
//! mounts go with them. So nothing outlives the caller, whatever ends it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity, unshare};
use nix::sys::prctl::{set_name, set_pdeathsig};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid, pipe2, setsid};
use wireup_sim::hosting::{Finished, Watch};

use super::error::{OrStop, Result, Stop};
use super::sys;

const LOOK_EVERY_MS: u8 = 50;
/// Starts the last line. All before it are the trace.
const RESULT: char = '=';

pub(crate) const ALLOW_NAMESPACES: &str = "programs need user namespaces, with mounts in them. \
    On Ubuntu, set kernel.apparmor_restrict_unprivileged_userns=0; elsewhere see \
    user.max_user_namespaces and kernel.unprivileged_userns_clone. In Docker, give --security-opt \
    seccomp=unconfined, apparmor=unconfined and systempaths=unconfined";

type Outcome = std::result::Result<Finished, String>;

/// `supervise` gets where to write a trace, if one is wanted.
pub(super) fn run(
    watch: &mut dyn Watch,
    supervise: impl FnOnce(Option<&mut dyn Write>) -> Result<Finished>,
) -> Outcome {
    let failed = |error| format!("cannot start the supervisor: {error}");
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC).map_err(failed)?;
    let wants_trace = watch.wants_trace();
    let core = Core::take();
    let Some(child) = sys::fork().map_err(failed)? else {
        let mut out = BufWriter::new(File::from(writer));
        let work = AssertUnwindSafe(|| {
            enter(out.get_ref(), core.0)?;
            supervise(wants_trace.then_some(&mut out))
        });
        let outcome: Outcome = match catch_unwind(work) {
            Ok(Ok(finished)) => Ok(finished),
            Ok(Err(Stop::Fatal(why))) => Err(why),
            Ok(Err(other)) => Err(format!("the supervisor failed: {other:?}")),
            Err(_) => Err("the supervisor panicked".to_owned()),
        };
        let line = serde_json::to_string(&outcome).expect("a result is plain data");
        sys::exit(writeln!(out, "{RESULT}{line}").and_then(|()| out.flush()).is_err().into());
    };
    drop(writer);
    let outcome = listen(BufReader::new(File::from(reader)), watch);
    if outcome.is_none() {
        let _ = kill(child, Signal::SIGKILL);
    }
    while waitpid(child, None) == Err(nix::Error::EINTR) {}
    outcome
        .unwrap_or_else(|| Err("the supervisor was killed, perhaps for lack of memory".to_owned()))
}

fn listen(mut reader: BufReader<File>, watch: &mut dyn Watch) -> Option<Outcome> {
    let mut line = String::new();
    while watch.look().is_continue() {
        let mut readable = [PollFd::new(reader.get_ref().as_fd(), PollFlags::POLLIN)];
        if reader.buffer().is_empty() && poll(&mut readable, LOOK_EVERY_MS) != Ok(1) {
            continue;
        }
        line.clear();
        reader.read_line(&mut line).ok().filter(|&len| len > 0)?;
        match line.strip_prefix(RESULT) {
            Some(result) => return serde_json::from_str(result).ok(),
            None => watch.trace(line.trim_end()),
        }
    }
    None
}

/// Returns in process 1 of the new namespaces.
fn enter(out: &File, core: Option<usize>) -> Result<()> {
    sys::close_all_but(Some(out.as_fd()));
    sys::reset_signals();
    // Without a terminal, Ctrl-C reaches only the caller, which decides what it means.
    setsid().or_stop("leave the terminal")?;
    let maps = [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())];
    let refused =
        |error: &dyn std::fmt::Display| Stop::Fatal(format!("{error}: {ALLOW_NAMESPACES}"));
    let kinds = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    unshare(kinds)
        .map_err(|error| refused(&format!("cannot make namespaces ({})", error.desc())))?;
    let unmapped = |error| refused(&format!("cannot map the user ({error})"));
    fs::write("/proc/self/setgroups", "deny").map_err(unmapped)?;
    for (file, id) in maps {
        fs::write(format!("/proc/self/{file}"), format!("{id} {id} 1")).map_err(unmapped)?;
    }
    die_with_parent(out)?;
    if let Some(supervisor) = sys::fork().or_stop("start the supervisor")? {
        while waitpid(supervisor, None) == Err(nix::Error::EINTR) {}
        sys::exit(0);
    }
    die_with_parent(out)?;
    set_name(c"init").or_stop("name the supervisor")?;
    // Only one process runs at a time, and handing over is far quicker on one core than between two.
    let mut cores = CpuSet::new();
    if core.is_some_and(|core| cores.set(core).is_ok()) {
        let _ = sched_setaffinity(Pid::from_raw(0), &cores);
    }
    Ok(())
}

fn die_with_parent(out: &File) -> Result<()> {
    set_pdeathsig(Signal::SIGKILL).or_stop("tie the supervisor to its parent")?;
    // If the caller is already gone, nobody reads the pipe.
    if poll(&mut [PollFd::new(out.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1) {
        sys::exit(1);
    }
    Ok(())
}

/// The cores of this process's runs, once for each run.
static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

struct Core(Option<usize>);

impl Core {
    /// One that the fewest runs use, and of those the one that Linux has chosen for this thread.
    fn take() -> Self {
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let (allowed, current) = (sched_getaffinity(Pid::from_raw(0)).ok(), sched_getcpu().ok());
        let is_allowed = |&core: &usize| allowed.is_some_and(|set| set.is_set(core) == Ok(true));
        let load =
            |&core: &usize| (taken.iter().filter(|&&it| it == core).count(), Some(core) != current);
        let core = (0..CpuSet::count()).filter(is_allowed).min_by_key(load);
        taken.extend(core);
        Self(core)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = taken.iter().position(|&core| Some(core) == self.0) {
            taken.swap_remove(place);
        }
    }
}
