//! The application that runs on top of a protocol, and the judgement of how it went.
//!
//! A driver gives each rank a [`Worker`], which plays that rank's part in the [`Workload`]. What
//! workers and nodes [`Report`] goes to one [`Verdict`], which ends in a [`RunResult`]. Simulated
//! and real runs share all of it.

mod expect;
mod links;
mod result;
mod verdict;
mod worker;
mod workload;

pub use expect::Expect;
pub use links::LinkEnd;
pub use result::{Failure, LinkInfo, Outcome, RunResult, Stuck, Violation, Warning};
pub use verdict::{Ending, Report, Verdict};
pub use worker::{Awaited, Worker};
pub use workload::{Order, Pattern, Turn, Workload};
