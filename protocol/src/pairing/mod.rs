//! Interface matching: which of a rank's interfaces dials which address of a peer.
//!
//! An [`InterfaceFilter`] says which addresses take part. [`permutation`], [`greedy`] and
//! [`bipartite`] are three ways of solving for the pairs.

mod allowed;
mod assignment;
mod pair;

pub(crate) use self::assignment::sparse_bipartite;
pub use allowed::{Allowed, InterfaceFilter, IpVersion, Pattern};
pub use assignment::{MAX_PERMUTATION_INTERFACES, bipartite, greedy, permutation};
pub use pair::{Pair, Published};
