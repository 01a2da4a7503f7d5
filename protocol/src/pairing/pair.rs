//! The addresses that a rank publishes, and a pair of them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// An address as a rank publishes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    /// Tells the host's interfaces apart.
    pub interface: usize,
    /// The address.
    pub ip: IpAddr,
    /// Its module's bandwidth in Mb/s.
    pub bandwidth: u32,
}

/// A module's way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pair {
    /// The address that it binds, or none if the kernel chooses.
    pub from: Option<IpAddr>,
    /// The address that it dials, and the only source from which it accepts that peer.
    pub to: IpAddr,
}

impl Pair {
    /// A dial from an address, or from the kernel's choice.
    pub fn new(from: Option<IpAddr>, to: IpAddr) -> Self {
        Self { from, to }
    }
}
