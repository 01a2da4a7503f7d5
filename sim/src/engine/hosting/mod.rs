//! The simulated cluster as unmodified programs see it: BSD sockets on the kernel, a clock, and
//! faults. A [`Supervisor`] runs the programs and turns their system calls into calls on it.

mod calls;
mod cluster;
mod ending;
mod hosts;
mod keep_alive;
mod stream;
mod table;
mod udp;

use std::fmt::Debug;
use std::ops::ControlFlow;

pub use self::calls::{Delivery, Readiness, SocketCalls, SocketError};
pub use self::cluster::{Cluster, News};
pub use self::ending::{Ending, Finished};
pub use self::hosts::HostView;
pub use self::table::{Options, SocketId};
pub use crate::model::programs::{Job, Scheduler, Start};

/// What the cluster has scheduled, besides faults.
#[derive(Clone, Copy, Hash)]
enum Due {
    /// Only to move the clock.
    Tick,
    /// After this crash.
    Restart(usize),
    Probe(SocketId),
}

/// What runs unmodified programs. The crate `wireup-hosted` has the only one.
pub trait Supervisor: Debug + Send + Sync {
    /// Runs a job to its end. An error says what the machine lacks, or what a program did that
    /// cannot be simulated.
    fn run(&self, job: &Job, cluster: Cluster, watch: &mut dyn Watch) -> Result<Finished, String>;
}

/// Who waits for a run.
pub trait Watch {
    /// Whether it wants a line for each event.
    fn wants_trace(&self) -> bool;

    /// Takes one, which is a JSON object.
    fn trace(&mut self, line: &str);

    /// Called many times a second. It breaks if the run is no longer wanted.
    fn look(&mut self) -> ControlFlow<()>;
}
