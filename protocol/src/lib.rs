//! The protocols by which the ranks of a parallel job find and connect to each other, as state
//! machines that do no I/O.
//!
//! A protocol is a [`Node`]: a driver tells it what happened ([`Input`]) and carries out what it
//! asks ([`Output`]). The simulator and the real-network adapter are two such drivers.
//!
//! The algorithms are also usable alone: [`pairing`], [`selection`], [`arbitration`], [`cts`] and
//! [`psm`].

pub mod arbitration;
pub mod builtin;
pub mod cts;
pub mod host;
pub mod job;
pub mod mca;
pub mod observe;
pub mod pairing;
pub mod psm;
pub mod selection;
#[doc(hidden)]
pub mod text;

mod blocking;
mod error;
mod ids;
mod input;
mod invariant;
mod mpich_v;
mod node;
mod ob1;
mod out;
mod output;
mod retime;
mod robust;
mod secret;
mod shared;
mod tables;
#[cfg(test)]
mod testing;
mod verbs;
mod wire;

pub use bytes::Bytes;
pub use error::{NetError, Reason};
pub use ids::{Link, ListenerId, QpId, Rank, SocketId, StreamId, Transport};
pub use input::{Input, Message};
pub use invariant::Invariant;
pub use node::{Boot, Node};
pub use out::Out;
pub use output::{Output, Port};
pub use secret::{JobKey, Mac, Nonce};
pub use shared::Shared;
pub use verbs::{Completion, DatagramAddr, QpParams, WorkError};
