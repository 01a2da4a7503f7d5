//! The interface between a protocol and whatever drives it.

use std::fmt::Debug;
use std::hash::Hash;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::{Bytes, Input, Invariant, Out, Rank, Shared};

/// One rank's side of a protocol.
///
/// A node has no clock and does no I/O, so what it does follows from its inputs alone. The
/// workload starts once it has called [`Out::ready`].
pub trait Node: Sized {
    /// Settings common to all ranks.
    type Config;
    /// The names of the node's timers.
    type Timer: Clone + Ord + Hash + Debug + Serialize;

    /// Starts the rank, or starts it again after a crash.
    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<Self::Timer>) -> Self;

    /// Reacts to one event.
    fn handle(&mut self, input: Input<Self::Timer>, out: &mut Out<Self::Timer>);

    /// The names that the node may give to [`Out::mark`], so that a sweep can list those never hit.
    fn marks(config: &Self::Config) -> Vec<&'static str> {
        let _ = config;
        Vec::new()
    }

    /// How many links two ranks may keep on one rail. More are the violation `duplicate-link`. With
    /// none, the job's common settings decide, which allow 1 by default.
    fn links_per_rail(config: &Self::Config) -> Option<u32> {
        let _ = config;
        None
    }

    /// The names that the node will [resolve](Host::resolve) on this host. A real run asks the
    /// system for these before it starts. Of others it knows only `localhost` and the host's own, from
    /// `/etc/hosts`.
    fn names(config: &Self::Config, host: &Host) -> Vec<String> {
        let _ = (config, host);
        Vec::new()
    }

    /// The node's state in words, for `run --stop-at`. Mostly `Some(format!("{self:#?}"))`.
    fn state(&self) -> Option<String> {
        None
    }

    /// What must hold across ranks. One that a rank can check alone needs only [`Out::violation`].
    fn invariants() -> Vec<Invariant<Self>> {
        Vec::new()
    }

    /// Whether the node treats each peer apart from the others, so that `check` may take one pair of
    /// ranks at a time. That makes a search of three or four ranks thousands of times smaller.
    ///
    /// It promises that, while the node has at most 32 connections, two inputs about different peers
    /// lead to the same state and the same outputs in either order. An input is about a peer if it is
    /// about a connection with it, or is a timer for which [`Node::peer_of`] names it. `check` tests the
    /// promise on a sample of orders, and does without it if it is broken.
    fn keeps_peers_apart(config: &Self::Config) -> bool {
        let _ = config;
        false
    }

    /// The one peer that a running timer is about. See [`Node::keeps_peers_apart`].
    fn peer_of(&self, timer: &Self::Timer) -> Option<Rank> {
        let _ = timer;
        None
    }

    /// What rank `from` of some other job would send first to the rank that `target` describes.
    /// The `stranger` fault sends it, whole or in part.
    fn foreign_hello(config: &Self::Config, from: Rank, target: &Boot) -> Bytes {
        let _ = (config, target);
        Bytes::copy_from_slice(&from.0.to_be_bytes())
    }
}

/// What a rank knows when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Boot {
    /// This rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: u32,
    /// How often this rank has been restarted.
    pub incarnation: u32,
    /// A public number that tells this job from others.
    pub job: u32,
    /// A seed for the node's own random choices.
    pub seed: u64,
    /// How many descriptors the process may hold, if that is limited.
    pub open_files: Option<u32>,
    /// The host's name, interfaces, routes and variables, and what names resolve to there.
    pub host: Shared<Host>,
    /// An address set aside for each rank, for protocols that have no address exchange.
    pub fixed_addresses: Shared<Vec<SocketAddr>>,
}

impl Boot {
    /// A first start, with no limits and no fixed addresses.
    pub fn new(rank: Rank, size: u32, host: Shared<Host>) -> Self {
        Self {
            rank,
            size,
            incarnation: 0,
            job: 0,
            seed: 0,
            open_files: None,
            host,
            fixed_addresses: Shared::default(),
        }
    }
}
