//! How Open MPI's TCP transport pairs interfaces.
//!
//! [`Modules`] follows it from a host and its MCA parameters to the pairs.

mod filter;
mod grade;
mod modules;
mod scheme;

pub use filter::TurnedOff;
pub(super) use filter::{Entry, entries};
pub use grade::Quality;
pub(super) use grade::same_network;
pub use modules::Modules;
pub(super) use modules::reachability;
pub use scheme::Scheme;
pub(super) use scheme::TcpQuirks;
