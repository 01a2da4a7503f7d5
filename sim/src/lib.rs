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
pub mod sweep;

mod capture;
mod cause;
mod clock;
mod dice;
mod external;
mod fabric;
mod guard;
mod observe;
mod pool;
mod protocols;
mod pulse;
mod scenario;
mod shrink;
mod sockets;
mod trace;
mod world;

pub use protocols::{AnyConfig, AnyNode, AnyTimer, ProfileName, Protocol, Protocols, Setup};
pub use scenario::{
    Engine, FaultKind, JobFile, Scenario, ScenarioBuilder, ScenarioError, parse_duration,
};
pub use shrink::Shrunk;
