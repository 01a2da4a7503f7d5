//! Software that takes its settings from each host's environment, and has no launcher of its own.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::{Finding, Job, LogPatterns, Software, Version};
use crate::Shared;
use crate::host::Host;
use crate::pairing::Pair;

/// The knowledge of such software. A job's hosts are always given with that of rank 0 first.
pub trait Stack: Software {
    /// The software that it usually runs under, by that one's messages.
    fn framework(&self) -> LogPatterns;

    /// What the names of its own variables begin with.
    fn prefix(&self) -> &'static str;

    /// The variables that could change a verdict, its framework's too.
    fn variables(&self) -> &'static [&'static str];

    /// The names that a rank resolves on this host.
    fn names(&self, host: &Host) -> Vec<String>;

    /// Which of some hosts, in any order, their variables show to have rank 0.
    fn first_host(&self, hosts: &[Shared<Host>]) -> Option<usize>;

    /// What a version does on a job's hosts.
    fn layout(&self, version: &Version, hosts: &[Shared<Host>], job: &Job) -> Layout;

    /// Changes that may each be needed to keep a job to what is wanted, the likeliest first.
    fn edits(&self, version: &Version, hosts: &[Shared<Host>], wanted: &Wanted) -> Vec<Edit>;

    /// One rank of a small job on the installed software, or why there can be none. It may write
    /// in the folder in which it starts, which all hosts share.
    fn trial(&self, rank: u32, ranks: u32) -> Result<Vec<String>, &'static str>;
}

/// Every dial of a job. Hosts are known by their places.
pub struct Layout {
    /// What follows from the variables alone.
    pub findings: Vec<Finding>,
    /// For each host, what its ranks listen on, or in a sentence why they end at once.
    pub seats: Vec<Result<Seat, String>>,
    /// For each host, the dials by which its ranks reach a server on the first. Any one will do.
    pub rendezvous: Vec<Calls>,
    /// The dials from one host to another, or to itself, if both have a seat. All must work.
    pub calls: Box<dyn Fn(usize, usize) -> Calls>,
    /// Whether a run makes only some of those dials, and chance decides which.
    pub turns_on_luck: bool,
}

/// Dials, or in a sentence why there can be none.
pub type Calls = Result<Vec<Call>, String>;

/// What a rank listens on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Each with its interface's place. The first is the one that it is known by.
    pub addresses: Vec<(usize, IpAddr)>,
    /// Why it takes those, in a sentence.
    pub why: String,
}

/// A dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its addresses.
    pub pair: Pair,
    /// The ports that it may go to, or none if the kernel picks one.
    pub ports: Option<RangeInclusive<u16>>,
    /// What it is for, in words that follow "dials ADDRESS".
    pub purpose: &'static str,
}

/// What a fix should keep a job to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// Networks that join all hosts, each as every host's interface and address on it.
    pub networks: Vec<Vec<(usize, IpAddr)>>,
    /// Ports that the firewalls leave open.
    pub ports: Option<RangeInclusive<u16>>,
}

/// A change to each host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// A variable gets a value for each host.
    Set(&'static str, Vec<String>),
    /// A variable goes.
    Unset(&'static str),
    /// Each host's own name gets an address in its `/etc/hosts`.
    OwnName(Vec<IpAddr>),
}

impl Wanted {
    /// The names of each host's interfaces on the networks, with commas between them.
    pub(crate) fn names(&self, hosts: &[Shared<Host>]) -> Vec<String> {
        let of_host = |(at, host): (usize, &Shared<Host>)| {
            let names = self.networks.iter().map(|network| &*host.interfaces[network[at].0].name);
            names.collect::<Vec<_>>().join(",")
        };
        hosts.iter().enumerate().map(of_host).collect()
    }

    /// The names of all hosts as one list, if that is short.
    pub(crate) fn all_names(&self, hosts: &[Shared<Host>]) -> Option<String> {
        const MOST: usize = 8;
        let mut all: Vec<&str> = Vec::new();
        for (host, (interface, _)) in self.networks.iter().flat_map(|it| hosts.iter().zip(it)) {
            let name = &*host.interfaces[*interface].name;
            if !all.contains(&name) {
                all.push((all.len() < MOST).then_some(name)?);
            }
        }
        Some(all.join(","))
    }
}

impl Edit {
    /// The same value on every host.
    pub(crate) fn everywhere(
        name: &'static str,
        value: impl ToString,
        hosts: &[Shared<Host>],
    ) -> Self {
        Self::Set(name, vec![value.to_string(); hosts.len()])
    }
}
