//! The protocols by which the ranks of a parallel job find and connect to each other, as state
//! machines that do no I/O.
//!
//! A protocol is a [`Node`]: a driver tells it what happened ([`Input`]) and carries out what it
//! asks ([`Output`]). The simulator and the real-network adapter are two such drivers.
//!
//! The algorithms are also usable alone: [`pairing`], [`selection`], [`arbitration`] and [`cts`].
//! So are the public parts of the families of built-in protocols, each under its own name.

#[doc(hidden)]
pub mod advisor;
pub mod arbitration;
pub mod builtin;
pub mod cts;
pub mod host;
pub mod job;
pub mod observe;
pub mod pairing;
pub mod selection;
pub mod settings;
#[doc(hidden)]
pub mod text;

mod blocking;
mod endpoint;
mod error;
mod families;
mod family;
mod ids;
mod input;
mod invariant;
mod node;
mod out;
mod output;
mod retime;
mod secret;
mod shared;
mod store;
mod stripes;
mod tables;
#[cfg(test)]
mod testing;
mod verbs;
mod wire;

pub use bytes::Bytes;
pub use error::{NetError, Reason};
pub use families::*;
pub use ids::{Carrier, Link, ListenerId, QpId, Rank, SocketId, StreamId, Transport};
pub use input::{Input, Message};
pub use invariant::Invariant;
pub use node::{Boot, Node};
pub use out::Out;
pub use output::{Output, Port};
pub use secret::{JobKey, Mac, Nonce};
pub use shared::Shared;
pub use verbs::{Completion, DatagramAddr, QpParams, WorkError};
