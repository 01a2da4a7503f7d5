//! The application that runs on top of a protocol, and the judgement of how it went.
//!
//! Simulated and real runs share the [`Workload`], and both end in a [`RunResult`].

mod cause;
mod costs;
mod expect;
mod handles;
pub mod hosted;
mod keys;
mod links;
mod rank_host;
mod request;
mod result;
mod verdict;
mod worker;
mod workload;

pub use cause::{Cause, CauseKind, HostInterface};
pub use costs::{CONNECT_NS, COSTS, amount};
pub use expect::Expect;
pub use result::{Failure, FaultReport, LinkInfo, Outcome, RunResult, Stuck, Violation, Warning};
pub use workload::{Order, Pattern, Workload};
// For wireup's own drivers. Each rank has a host, and what the hosts report goes to one verdict.
#[doc(hidden)]
pub use {
    costs::Spent,
    handles::Stage,
    keys::{Key, Keys},
    links::{LinkEnd, Reach},
    rank_host::{Credits, Mailbox, RankHost},
    request::{DatagramRequest, ExchangeRequest, QpRequest, Request, SecretRequest, StreamRequest},
    verdict::{Ending, Report, Verdict},
    worker::{Awaited, Worker},
    workload::Turn,
};
