//! Getting a verdict past an `mpirun` of Open MPI 4 that has been interrupted.
//!
//! It sends SIGTERM, sleeps for a second or until a rank ends, and then kills the rest. It forwards
//! no output meanwhile, and on one node none afterwards.

use std::fs::{self, File};
use std::os::unix::process::parent_id;
use std::time::Duration;

/// Gives rank 0 the time to print.
pub(crate) fn linger() {
    std::thread::sleep(Duration::from_secs(1));
}

/// Where `mpirun` would have put this process's output, if it is the parent and reads that output.
pub(crate) fn own_output() -> Option<File> {
    let parent = format!("/proc/{}", parent_id());
    let is_mpirun = fs::read_link(format!("{parent}/exe")).ok()?.ends_with("orterun");
    if !is_mpirun || fs::metadata("/proc/self/fd/1").ok()?.is_file() {
        return None;
    }
    File::options().append(true).open(format!("{parent}/fd/1")).ok()
}
