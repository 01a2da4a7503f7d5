//! Runs the protocols of [`wireup_protocol`] on a simulated network, by seed.
//!
//! ```
//! use wireup_protocol::job::Outcome;
//! use wireup_sim::Scenario;
//!
//! let scenario = Scenario::parse(
//!     r#"
//!     [protocol]
//!     name = "tcp"
//!
//!     [[hosts]]
//!     name = "node"
//!     count = 3
//!     interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
//!     "#,
//! )?;
//! let result = scenario.run(7);
//! assert_eq!((result.outcome, result.link_count), (Outcome::Connected, 3));
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```

pub mod check;
pub mod explain;
#[doc(hidden)]
pub mod memory;
pub mod sweep;

mod cause;
mod dice;
mod digest;
mod engine;
mod external;
mod format;
mod held;
mod kernel;
mod model;
mod protocols;
mod runner;
mod scenario;
mod shrink;
mod trace;
mod watchdog;

#[doc(hidden)]
pub use engine::hosting;
pub use engine::{RankState, Standing, Stop};
pub use format::changes::Change;
pub use format::error::ScenarioError;
pub use format::fault_kinds::FaultKind;
pub use format::units::parse_duration;
pub use model::Engine;
pub use protocols::{ProfileName, Protocol, Protocols, Setup};
pub use runner::{AnyConfig, AnyNode, AnyTimer};
pub use scenario::{JobFile, RunProgress, Scenario, ScenarioBuilder};
pub use shrink::{NotShrunk, ShrinkLimit, ShrinkProgress, Shrunk};
