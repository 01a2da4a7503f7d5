//! The application that runs on top of a protocol, and the judgement of how it went.
//!
//! Simulated and real runs share the [`Workload`], and both end in a [`RunResult`].

mod expect;
mod links;
mod result;
mod verdict;
mod worker;
mod workload;

pub use expect::Expect;
pub use result::{Failure, LinkInfo, Outcome, RunResult, Stuck, Violation, Warning};
pub use workload::{Order, Pattern, Workload};
// For wireup's own drivers. Each rank has a worker, and what workers report goes to one verdict.
#[doc(hidden)]
pub use {
    links::LinkEnd,
    verdict::{Ending, Report, Verdict},
    worker::{Awaited, Worker},
    workload::Turn,
};
