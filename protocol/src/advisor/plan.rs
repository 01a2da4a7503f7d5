//! What one version of some software does with some settings.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::{Finding, Item, Values};
use crate::Shared;
use crate::host::{Host, Interface};
use crate::pairing::{Pair, Published};

/// A version with its settings.
pub trait Plan {
    /// What follows from the settings and the job's size alone.
    fn findings(&self) -> &[Finding];

    /// The profile that behaves as the ranks do. A setting may make it another than the version's.
    fn profile(&self) -> &'static str;

    /// The family's table of settings, and its entries for simulated ranks. With a `port`, they
    /// listen on that or on the next free one.
    fn settings(&self, port: Option<u16>) -> (&'static str, Values);

    /// The interfaces that the ranks are told to use.
    fn included(&self) -> &[Item];

    /// Those that they are told to leave out.
    fn excluded(&self) -> &[Item];

    /// Whether the ranks of one host reach each other without the network.
    fn shares_memory(&self) -> bool;

    /// The ports that so many ranks of a host listen on, or none if the kernel picks them.
    fn ports(&self, ranks: u32) -> Option<RangeInclusive<u16>>;

    /// The least and the greatest listen backlog that a rank may have asked for.
    fn backlog(&self) -> RangeInclusive<u32>;

    /// What a rank sets up on a host.
    fn endpoints(&self, host: &Shared<Host>) -> Result<Box<dyn Endpoints>, Off>;

    /// Whether a rank takes a peer's connection only from an address that it would dial itself.
    fn checks_source(&self) -> bool;

    /// The port that the launcher and its daemons listen on at this address, or none if the kernel
    /// picks it.
    fn launcher_port(&self, address: IpAddr) -> Option<u16>;

    /// Whether a rank reaches the daemon on its own host by TCP over loopback.
    fn calls_daemon_over_loopback(&self) -> bool;

    /// The dials by which the daemon on `own` calls the launcher on `head`, in the order tried.
    /// It fails with a sentence if there is none.
    fn launcher_dials(&self, own: &Host, head: &Host) -> Result<Vec<Pair>, String>;

    /// A sentence on why an interface is in use, where that would surprise.
    fn why_used(&self, interface: &Interface) -> Option<String>;

    /// A sentence on why dials between two sound interfaces fail, if this one is the reason.
    fn why_refused(&self, interface: &Interface) -> Option<String>;

    /// A sentence on what goes wrong if two hosts pair their interfaces differently.
    fn why_pairs_must_agree(&self) -> &'static str;
}

/// A rank's transport on one host.
pub trait Endpoints {
    /// The addresses that it tells its peers.
    fn published(&self) -> &[Published];

    /// The pairs that it picks to reach a peer.
    fn picks(&self, peer: &[Published], same_host: bool, peer_is_lower: bool) -> Vec<Pair>;

    /// Why it picks none, in words that follow a colon.
    fn why_no_pick(&self, peer: &[Published]) -> &'static str;

    /// Why its filter has no effect here, if that is so.
    fn why_filter_is_ignored(&self) -> Option<String>;
}

/// Why a transport is off on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Off {
    /// In sentences.
    pub cause: String,
    /// The interface to blame, as an index into [`Host::interfaces`].
    pub guilty: Option<usize>,
}
