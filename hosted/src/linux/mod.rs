//! The supervisor. It is process 1 of namespaces of its own, and traces every program.
//!
//! A seccomp filter stops a thread at each call that could block, or let in real time or chance.
//! One thread runs at a time, from one such stop to the next. A call that would block parks its
//! thread, and when all are parked the clock jumps.

mod calls;
mod error;
mod files;
mod host;
mod isolation;
mod journal;
mod process;
mod programs;
mod supervisor;
mod sys;
mod system;
mod traps;

use wireup_sim::hosting::{Cluster, Finished, Job, Watch};

/// Microseconds of virtual time.
type Micros = u64;

pub(crate) fn run(job: &Job, cluster: Cluster, watch: &mut dyn Watch) -> Result<Finished, String> {
    let account = host::Account::of_this_process();
    isolation::run(watch, |trace| supervisor::supervise(job, cluster, &account, trace))
}
