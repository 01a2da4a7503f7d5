//! Interface matching: which of a rank's interfaces dials which address of a peer.
//!
//! [`Modules`] follows Open MPI's TCP BTL from a host and its MCA parameters to the pairs.
//! [`permutation`], [`greedy`] and [`bipartite`] are its three ways of solving for them.

mod assignment;
mod filter;
mod grade;
mod modules;

pub use assignment::{MAX_PERMUTATION_INTERFACES, bipartite, greedy, permutation};
pub use filter::Allowed;
pub use grade::Quality;
pub use modules::{Modules, Pair, Published, Scheme};
