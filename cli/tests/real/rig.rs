//! A job in a folder of its own, and the processes that run it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub(crate) const WIREUP: &str = env!("CARGO_BIN_EXE_wireup");
/// For a job that must not time out, however busy the machine is.
pub(crate) const PATIENT: &str = "deadline = \"120s\"";

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(100), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A folder with `job.toml`. Its recording, if it has one, is `log`.
pub(crate) struct Job(TempDir);

impl Job {
    /// `more` goes on from the `[protocol]` table.
    pub(crate) fn new(protocol: &str, size: u32, more: &str) -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        let hosts = format!("[[hosts]]\nname = \"node\"\ncount = {size}\n");
        job.write("job.toml", format!("[protocol]\nname = \"{protocol}\"\n{more}\n{hosts}"));
        fs::create_dir(job.path("log")).unwrap();
        job
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// The environment is empty, in case the tests themselves run under a launcher.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear();
        command
    }

    pub(crate) fn wireup(&self, arguments: &str) -> Command {
        let mut command = self.command(WIREUP);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Ended {
        start(&mut self.wireup(arguments)).finish()
    }

    /// The whole lines that a rank has logged so far.
    pub(crate) fn log(&self, rank: u32) -> Vec<Value> {
        let text = fs::read_to_string(self.path(&log_of(rank))).unwrap_or_default();
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, rank: u32, pointer: &str) -> Value {
        wait_for(pointer, || self.log(rank).iter().find_map(|line| line.pointer(pointer).cloned()))
    }

    /// Makes a rank's log a full pipe. The rank joins, and then stops before its node starts, so the
    /// others listen and wait for it: the job stands still in the middle of wire-up.
    pub(crate) fn hold(&self, rank: u32) -> Hold {
        let path = self.path(&log_of(rank));
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut pipe = File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
        while pipe.write(&[b'\n'; 4096]).is_ok() {}
        Hold { path, _pipe: pipe }
    }
}

pub(crate) fn log_of(rank: u32) -> String {
    format!("log/rank-{rank}.jsonl")
}

pub(crate) struct Hold {
    path: PathBuf,
    _pipe: File,
}

impl Hold {
    pub(crate) fn release(self) {
        let mut reader = File::open(&self.path).unwrap();
        std::thread::spawn(move || io::copy(&mut reader, &mut io::sink()));
    }
}

/// It is killed on drop.
pub(crate) struct Running {
    child: Child,
    outputs: [NamedTempFile; 2],
}

pub(crate) fn start(command: &mut Command) -> Running {
    let outputs = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let [stdout, stderr] = outputs.each_ref().map(|file| file.reopen().unwrap());
    let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
    Running { child, outputs }
}

impl Running {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The processes that it has started.
    pub(crate) fn children(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc").unwrap().flatten();
        pids.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(|&pid| parent_of(pid) == Some(self.child.id()))
            .collect()
    }

    pub(crate) fn finish(mut self) -> Ended {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap()).code();
        let [stdout, stderr] = self.outputs.each_ref().map(|f| fs::read_to_string(f).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ended { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// None if the process has ended, even if nobody has reaped it.
pub(crate) fn parent_of(pid: Pid) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.next()?.parse().ok()
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    #[track_caller]
    pub(crate) fn assert_links(&self, links: u32) -> Value {
        let result = self.json(0);
        assert_eq!(result["outcome"], "connected");
        assert_eq!(result["link_count"], links);
        result
    }

    /// The job failed, and this rank alone is blamed.
    #[track_caller]
    pub(crate) fn assert_names(&self, rank: u32, words: &str) {
        let result = self.json(1);
        let [failure] = &result["failures"].as_array().unwrap()[..] else { panic!("{result}") };
        assert_eq!(failure["rank"], rank, "{failure}");
        assert!(failure["detail"].as_str().unwrap().contains(words), "{failure}");
    }

    #[track_caller]
    pub(crate) fn assert_error(&self, status: i32, words: &str) {
        assert_eq!((self.status, &*self.stdout), (Some(status), ""), "{self:?}");
        assert!(self.stderr.starts_with("error: ") && self.stderr.contains(words), "{self:?}");
    }
}
