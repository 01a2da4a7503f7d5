//! Why a rank failed or is stuck, as data.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// One thing that stands in a rank's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// What it is.
    pub kind: CauseKind,
    /// For [`CauseKind::Protocol`], the name that the node gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The ranks in it. One that dials or speaks is first.
    pub ranks: Vec<Rank>,
    /// The hosts in it, by name.
    pub hosts: Vec<String>,
    /// The interfaces in it.
    pub interfaces: Vec<HostInterface>,
    /// The addresses in it, a source before a destination.
    pub addresses: Vec<IpAddr>,
    /// The fault that led to it, as an index into the result's faults.
    pub fault: Option<usize>,
    /// The cause that led to it.
    pub because: Option<Box<Cause>>,
    /// It and what led to it, as a sentence for a person.
    pub text: String,
}

/// An interface of a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostInterface {
    /// The host's name.
    pub host: String,
    /// The interface's name.
    pub name: String,
}

/// The kinds of [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CauseKind {
    /// A node's own account, to which it has given a name.
    Protocol,
    /// A node's own account, of which there is only the text.
    Text,

    /// A process has died.
    Crashed,
    /// It died, and has started again.
    Restarted,
    /// It is stopped.
    Paused,
    /// It has yet to start.
    NotStarted,
    /// Its host has lost power.
    PoweredOff,
    /// A fence waits for other ranks.
    Fence,
    /// A rank waits for a key that has not been put.
    KeyMissing,
    /// The launcher's store is down.
    StoreDown,
    /// A stranger has sent part of a hello.
    HalfAHello,
    /// A stranger has dialled a program.
    Stranger,

    /// A dial does not arrive.
    DialStopped,
    /// It arrives, and its answer does not.
    NoWayBack,
    /// It reaches another host that holds the address.
    WrongHost,
    /// The dialler's own host holds the address.
    OwnHost,
    /// A NAT has changed its source.
    Translated,
    /// Nothing listens on its port.
    NoListener,
    /// The listener's queue is full.
    QueueFull,
    /// A process is out of descriptors.
    NoDescriptor,
    /// A device has no queue pair left.
    OutOfQueuePairs,
    /// A host is out of source ports.
    NoPort,
    /// A call cannot work as it was made.
    Invalid,
    /// A connection's data does not arrive.
    DataStalled,
    /// Datagrams do not arrive.
    DatagramsStopped,
    /// A send found no posted receive.
    NoReceive,
    /// A send went to a queue pair that is gone.
    NoQueuePair,
    /// Packets are lost by chance.
    Lost,
    /// A connection was reset.
    Reset,

    /// A host has no route, or one that refuses.
    NoRoute,
    /// Nothing answers ARP or neighbour discovery.
    NoNeighbour,
    /// An interface is down.
    LinkDown,
    /// It has no carrier.
    NoCarrier,
    /// It is cabled to nothing.
    Unplugged,
    /// The holder of an address is on another segment.
    OtherSegment,
    /// No host holds an address.
    NoHolder,
    /// A host drops what claims to come from its own address.
    Martian,
    /// `rp_filter` drops it.
    ReversePath,
    /// A firewall drops it.
    FirewallDrop,
    /// A firewall rejects it.
    FirewallReject,
    /// A gateway does not forward.
    NotForwarding,
    /// The routes form a loop.
    RoutingLoop,
    /// The network is partitioned.
    Partition,
    /// Large frames vanish.
    MtuBlackHole,
    /// The path leaves the RDMA devices.
    NoDevice,
    /// InfiniBand's partition keys do not match.
    PartitionKey,
    /// The packets of an open connection go to another holder of the address.
    Diverted,
}

impl fmt::Display for CauseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Cause {
    /// A cause that names nothing yet.
    pub fn new(kind: CauseKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            name: None,
            ranks: Vec::new(),
            hosts: Vec::new(),
            interfaces: Vec::new(),
            addresses: Vec::new(),
            fault: None,
            because: None,
            text: text.into(),
        }
    }

    /// Adds ranks.
    #[must_use]
    pub fn with_ranks(mut self, ranks: impl IntoIterator<Item = Rank>) -> Self {
        self.ranks.extend(ranks);
        self
    }

    /// Adds a host.
    #[must_use]
    pub fn with_host(mut self, host: &str) -> Self {
        self.hosts.push(host.to_owned());
        self
    }

    /// Adds an interface, and its host.
    #[must_use]
    pub fn with_interface(mut self, host: &str, name: &str) -> Self {
        self.interfaces.push(HostInterface { host: host.to_owned(), name: name.to_owned() });
        self.with_host(host)
    }

    /// Adds addresses.
    #[must_use]
    pub fn with_addresses(mut self, addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        self.addresses.extend(addresses);
        self
    }

    /// Says which fault led to it, if any.
    #[must_use]
    pub fn with_fault(self, fault: Option<usize>) -> Self {
        Self { fault, ..self }
    }

    /// Says which cause led to it.
    #[must_use]
    pub fn because(self, cause: Self) -> Self {
        Self { because: Some(Box::new(cause)), ..self }
    }

    /// This cause, the one that led to it, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |cause| cause.because.as_deref())
    }

    /// Whether two causes are the same thing befalling other ranks, hosts or addresses. Of a
    /// node's bare text, nothing is known but whether it is the same.
    pub fn is_like(&self, other: &Self) -> bool {
        if self.kind == CauseKind::Text {
            return self == other;
        }
        let essence = |cause: &'_ Self| (cause.kind, cause.name.clone(), cause.fault);
        self.chain().map(essence).eq(other.chain().map(essence))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
