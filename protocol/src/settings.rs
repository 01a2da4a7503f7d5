//! Settings in no software's own spelling, which any protocol or driver may read.
//!
//! A family translates its own parameters into these.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Transport;
use crate::cts::{DeviceFilter, Queue};
use crate::host::Interface;
use crate::pairing::InterfaceFilter;

/// How long to wait without progress, unless a job says otherwise.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);
/// When pending work becomes a hang, unless a job says otherwise.
pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

/// What a job's settings come to, whatever its protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Common {
    /// The addresses for TCP and UDP.
    pub interfaces: InterfaceFilter,
    /// The RDMA ports.
    pub devices: DeviceFilter,
    /// How many TCP connections one rail may have.
    pub links_per_rail: u32,
    /// The receive queue of each queue pair.
    pub receive_queue: ReceiveQueue,
    /// For TCP.
    pub tcp: Tuning,
    /// For queue pairs.
    pub cts: Tuning,
    /// For the ranks of one host.
    pub local: Tuning,
    /// Overrides the profile's listen backlog.
    pub backlog: Option<u32>,
    /// How long a protocol that has a deadline waits without progress before it gives a peer up.
    pub deadline: Duration,
    /// Overrides how long a blocking connect waits, where the profile's original has such a setting.
    pub connect_timeout: Option<Duration>,
    /// Whether all ranks run on one machine, and must make do with it.
    pub one_machine: bool,
    /// Stands in for the port that the kernel would draw for a listener.
    #[doc(hidden)]
    pub drawn_port: Option<u16>,
}

impl Default for Common {
    fn default() -> Self {
        Self {
            interfaces: InterfaceFilter::default(),
            devices: DeviceFilter::default(),
            links_per_rail: 1,
            receive_queue: ReceiveQueue::default(),
            tcp: Tuning::new(100, None, 100),
            cts: Tuning::new(1024, None, 4),
            local: Tuning::new(65536, Some(40_000), 1),
            backlog: None,
            deadline: DEFAULT_DEADLINE,
            connect_timeout: None,
            one_machine: false,
            drawn_port: None,
        }
    }
}

impl Common {
    /// Keeps TCP and UDP on loopback, for a job whose ranks all run on one machine.
    pub fn keep_to_one_machine(&mut self) {
        self.interfaces = InterfaceFilter::loopback();
        self.one_machine = true;
    }

    /// None for a transport that has no figures.
    pub fn tuning(&self, transport: Transport) -> Option<&Tuning> {
        match transport {
            Transport::Tcp => Some(&self.tcp),
            Transport::Cts => Some(&self.cts),
            Transport::Local => Some(&self.local),
            _ => None,
        }
    }
}

/// The receive queue that a job asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiveQueue {
    /// Whichever the profile has.
    #[default]
    Usual,
    /// One for each peer.
    PerPeer(Queue),
    /// One that all peers share, which cannot carry a clear-to-send.
    Shared,
}

impl ReceiveQueue {
    /// The queue for each peer, or none if it is shared.
    pub fn per_peer(self, usual: Queue) -> Option<Queue> {
        match self {
            Self::Usual => Some(usual),
            Self::PerPeer(queue) => Some(queue),
            Self::Shared => None,
        }
    }
}

/// Whether a transport is used, and the figures by which it is chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// Whether it takes part.
    pub enabled: bool,
    /// Only the highest level that reaches a peer is used.
    pub exclusivity: u32,
    /// In Mb/s. With none, each interface's speed.
    pub bandwidth: Option<u32>,
    /// In microseconds.
    pub latency: u32,
    /// Overrides for single interfaces, by name.
    pub bandwidths: BTreeMap<String, u32>,
    /// The same for the latency.
    pub latencies: BTreeMap<String, u32>,
}

impl Tuning {
    /// Enabled, and the same on every interface.
    pub fn new(exclusivity: u32, bandwidth: Option<u32>, latency: u32) -> Self {
        Self {
            enabled: true,
            exclusivity,
            bandwidth,
            latency,
            bandwidths: BTreeMap::new(),
            latencies: BTreeMap::new(),
        }
    }

    /// In Mb/s.
    pub fn bandwidth_of(&self, interface: &Interface) -> u32 {
        self.bandwidths.get(&interface.name).copied().or(self.bandwidth).unwrap_or(interface.speed)
    }

    /// In microseconds.
    pub fn latency_of(&self, interface: &Interface) -> u32 {
        self.latencies.get(&interface.name).copied().unwrap_or(self.latency)
    }
}

/// A table of settings in one family's own spelling, such as `[protocol.mca]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// Its name under `[protocol]`.
    pub name: &'static str,
    /// With none listed, each value is given as text, and the family says which keys it knows.
    pub keys: &'static [Key],
    /// Whether it also applies to other families, through what it sets of [`Common`].
    pub for_all_families: bool,
}

/// A key of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Key {
    /// As it is written.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// What it means, in a line.
    pub about: &'static str,
}

/// What a [`Key`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`Value::Time`].
    Time,
    /// A [`Value::Count`], from 1.
    Count,
    /// One of these, as a [`Value::Text`].
    OneOf(&'static [&'static str]),
}

/// What is given for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Text.
    Text(&'a str),
    /// A length of time.
    Time(Duration),
    /// A whole number.
    Count(u32),
}

/// A setting that is unknown or has a bad value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
#[non_exhaustive]
pub struct SettingError {
    /// What is wrong.
    pub problem: String,
    /// The likely mend.
    pub help: String,
}

impl SettingError {
    pub(crate) fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: help.into() }
    }

    /// For a key that a table lacks, or a value of another kind than it lists.
    pub(crate) fn unlisted(key: &str, value: Value) -> Self {
        Self::new(format!("`{key}` cannot be set to {value:?}"), "")
    }
}
