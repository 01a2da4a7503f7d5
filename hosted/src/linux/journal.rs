//! The record of a run: always as a digest, and on request as JSON lines.

use std::io::Write;

use nix::unistd::Pid;
use serde_json::json;
use xxhash_rust::xxh3::Xxh3Default;

use super::Micros;

/// How many different refusals a result lists.
const MOST_DENIED: usize = 100;

pub(crate) struct Journal<'a> {
    digest: Xxh3Default,
    lines: Option<&'a mut dyn Write>,
    pub(crate) calls: u64,
    pub(crate) denied: Vec<String>,
}

/// Something that a thread did, or that befell it.
pub(crate) struct Entry<'a> {
    pub(crate) at: Micros,
    pub(crate) host: &'a str,
    pub(crate) pid: Pid,
    pub(crate) tid: Pid,
    /// A system call's name, or `signal`, `spin` or `end`.
    pub(crate) what: &'static str,
    /// The descriptor that a call was made on.
    pub(crate) fd: Option<i32>,
    /// None where Linux answers without the supervisor.
    pub(crate) result: Option<i64>,
}

impl<'a> Journal<'a> {
    pub(crate) fn new(lines: Option<&'a mut dyn Write>) -> Self {
        Self { digest: Xxh3Default::new(), lines, calls: 0, denied: Vec::new() }
    }

    pub(crate) fn record(&mut self, entry: Entry) {
        let Entry { at, host, pid, tid, what, fd, result } = entry;
        for number in [at as i64, tid.as_raw().into(), result.unwrap_or(i64::MIN)] {
            self.digest.update(&number.to_le_bytes());
        }
        self.digest.update(what.as_bytes());
        if let Some(lines) = &mut self.lines {
            let (pid, tid) = (pid.as_raw(), tid.as_raw());
            let line = json!({
                "at_ns": at * 1000, "host": host, "pid": pid, "tid": tid,
                "event": what, "fd": fd, "result": result,
            });
            // It fails only once the reader has gone, and then this process is being killed.
            let _ = writeln!(lines, "{line}");
        }
    }

    /// What a program has written to a socket or a pipe.
    pub(crate) fn sent(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
    }

    pub(crate) fn deny(&mut self, sentence: String) {
        if self.denied.len() < MOST_DENIED && !self.denied.contains(&sentence) {
            self.denied.push(sentence);
        }
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest.digest()
    }
}
