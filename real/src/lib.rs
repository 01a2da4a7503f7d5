//! Runs the protocols of [`wireup_protocol`] over real sockets and verbs. It makes no protocol decision.
//!
//! Each rank is a process with a driver for its node. Apart from the network under test, each keeps
//! one control connection to a coordinator, which passes cards round, hands out turns and holds the
//! verdict. [`launch`] is how the ranks find it, and a [`Recording`] re-runs what they recorded.

#[cfg(fuzzing)]
pub mod fuzzing;
pub mod launch;
#[cfg(feature = "turmoil")]
pub mod turmoil;

mod clock;
mod control;
mod coordinator;
mod driver;
mod error;
mod fence;
mod host;
mod job;
mod net;
mod ports;
mod record;
mod replay;
mod result;

pub use error::Error;
pub use host::{Collected, rdma_devices};
pub use job::Job;
pub use ports::Ports;
pub use replay::{Divergence, Recording, Replay};
pub use result::{ConnectTimes, DeadRail, PairTime, RealResult};
