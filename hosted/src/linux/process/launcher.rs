//! Starting a command on a host, under the filter that stops it for the supervisor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, setns};
use nix::sys::personality::{self, Persona};
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, AccessFlags};
use seccompiler::BpfProgram;

use super::filter::filter;
use super::reaper::Reaper;
use super::tracee::Tracee;
use crate::linux::error::{OrStop, Result, Stop};
use crate::linux::sys;
use crate::linux::traps;

/// The usual limits of a login. Launchers close every descriptor up to the first, and the layout of
/// memory follows from the last.
const OPEN_FILES: u64 = 1024;
const MOST_OPEN_FILES: u64 = 1 << 19;
const STACK: u64 = 8 << 20;

pub(crate) struct Launch<'a> {
    pub(crate) namespaces: &'a [OwnedFd],
    pub(crate) directory: &'a Path,
    pub(crate) open_files: Option<u32>,
    pub(crate) command: &'a [String],
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) streams: [OwnedFd; 3],
}

pub(crate) struct Launcher {
    filter: BpfProgram,
    most_open_files: u64,
}

impl Launcher {
    pub(crate) fn new() -> Result<Self> {
        // The supervisor holds a descriptor for each socket and each wait of every program.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).or_stop("read a limit")?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).or_stop("raise a limit")?;
        Ok(Self {
            filter: filter().or_stop("make a filter")?,
            most_open_files: most.min(MOST_OPEN_FILES),
        })
    }

    /// The new process is in its first call, which is `execve` unless it has a complaint to print.
    pub(crate) fn launch(&self, launch: Launch, reaper: &mut Reaper) -> Result<Tracee> {
        let (gate, holder) = unistd::pipe2(OFlag::O_CLOEXEC).or_stop("make a pipe")?;
        let Some(pid) = sys::fork().or_stop("start a process")? else {
            traps::turn_off();
            drop(holder);
            let _ = unistd::read(&gate, &mut [0]);
            self.become_program(&launch);
        };
        let options = Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_EXITKILL;
        let help = "programs need ptrace: set kernel.yama.ptrace_scope to 0 or 1, let the container \
            call it, and do not run wireup under `strace -f`";
        ptrace::seize(pid, options)
            .map_err(|error| Stop::Fatal(format!("cannot trace ({}): {help}", error.desc())))?;
        drop(holder);
        Tracee::adopt(pid, reaper).map_err(|stop| match (stop, reaper.death_of(pid)) {
            (Stop::Gone, Ok(status)) => {
                let why = Errno::from_raw(libc::WEXITSTATUS(status)).desc();
                let help = "programs need seccomp, and `personality` to turn off random addresses";
                Stop::Fatal(format!("cannot prepare a process ({why}): {help}"))
            }
            (stop, _) => stop,
        })
    }

    fn become_program(&self, launch: &Launch) -> ! {
        if let Err(errno) = self.prepare(launch) {
            sys::exit(errno as i32);
        }
        let name = &launch.command[0];
        let words =
            |words: Vec<String>| words.into_iter().filter_map(|it| CString::new(it).ok()).collect();
        let arguments: Vec<CString> = words(launch.command.to_vec());
        let env: Vec<CString> =
            words(launch.env.iter().map(|(name, it)| format!("{name}={it}")).collect());
        let entered = unistd::chdir(launch.directory)
            .map_err(|errno| (launch.directory.display().to_string(), errno));
        let path = find(name, launch.env.get("PATH").map_or("", |path| path));
        if traps::trap_time_stamps(true).is_err()
            || seccompiler::apply_filter(&self.filter).is_err()
        {
            sys::exit(Errno::last_raw());
        }
        let run = || -> std::result::Result<Infallible, Errno> {
            unistd::execve(&path.ok_or(Errno::ENOENT)?, &arguments, &env)
        };
        let Err((what, errno)) =
            entered.and_then(|()| run().map_err(|errno| (name.clone(), errno)));
        let _ = unistd::write(
            std::io::stderr(),
            format!("wireup: {what}: {}\n", errno.desc()).as_bytes(),
        );
        // As a shell has it.
        sys::exit(if errno == Errno::ENOENT { 127 } else { 126 })
    }

    fn prepare(&self, launch: &Launch) -> nix::Result<()> {
        launch.namespaces.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?;
        unistd::setsid()?;
        let [input, output, errors] = &launch.streams;
        unistd::dup2_stdin(input)?;
        unistd::dup2_stdout(output)?;
        unistd::dup2_stderr(errors)?;
        sys::close_all_but(None);
        sys::reset_signals();
        sys::drop_capabilities();
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
        let most =
            launch.open_files.map_or(self.most_open_files, u64::from).min(self.most_open_files);
        let usual = if launch.open_files.is_some() { most } else { OPEN_FILES.min(most) };
        setrlimit(Resource::RLIMIT_NOFILE, usual, most)?;
        let (_, largest_stack) = getrlimit(Resource::RLIMIT_STACK)?;
        setrlimit(Resource::RLIMIT_STACK, STACK.min(largest_stack), largest_stack)?;
        // Linux gives a core to the system's crash handler at any limit but 1.
        setrlimit(Resource::RLIMIT_CORE, 1, 1)
            .or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
        personality::set(Persona::ADDR_NO_RANDOMIZE).map(drop)
    }
}

fn find(name: &str, path: &str) -> Option<CString> {
    let runs = |file: &String| {
        Path::new(file).is_file() && unistd::access(&**file, AccessFlags::X_OK).is_ok()
    };
    let in_folder =
        |folder: &str| format!("{}/{name}", if folder.is_empty() { "." } else { folder });
    let found = if name.contains('/') {
        Some(name.to_owned())
    } else {
        path.split(':').map(in_folder).find(runs)
    };
    CString::new(found?).ok()
}
