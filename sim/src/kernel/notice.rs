//! What the kernel sees and a process cannot. Observers use it to explain a failure.

use std::net::IpAddr;

use super::{ProcessId, Side};
use crate::model::fabric::{HostId, Nic, Obstacle};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    Found(Flow, Finding),
    /// Packets get through again, so what stopped them earlier explains nothing.
    Cleared(Flow),
    /// What was last found has made a connection fail.
    Failed(Flow),
    /// This fault has stopped, delayed or changed a packet for the first time.
    Struck(usize),
    Misused(ProcessId, Misuse),
}

/// Traffic, by who began it, whom that process hoped to reach, and the two addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flow {
    pub(crate) dialler: ProcessId,
    pub(crate) peer: ProcessId,
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
}

/// What has befallen a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// The dial does not arrive.
    Stopped(Obstacle),
    NoWayBack(Obstacle),
    /// The data of this side is held up.
    Stalled(Side, Obstacle),
    /// Datagrams are stopped.
    Dropped(Obstacle),
    WrongHost {
        holder: Nic,
        stayed_home: bool,
        reached: Option<ProcessId>,
    },
    /// A NAT gave it this source. The fault is the NAT's, unless a host's own rules did it.
    Translated(IpAddr, Option<usize>),
    NoListener(HostId, u16),
    QueueFull(ProcessId, u32),
    PoweredOff(ProcessId),
    NoDescriptor(ProcessId),
    NoPort(HostId),
    DeviceFull(Nic),
    Invalid(Invalid),
    NoReceive,
    NoQueuePair,
    /// By this fault, if not by a step of a search.
    Lost(Option<usize>),
    Reset(usize),
}

/// Why a call cannot work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    ForeignSource,
    MixedFamilies,
    NoScope,
    LoopbackSource,
    NoDevice,
    LongPrivateData,
    LongDatagram,
}

impl Finding {
    /// The fault behind it, if any.
    pub(crate) fn fault(self) -> Option<usize> {
        match self {
            Self::Stopped(obstacle)
            | Self::NoWayBack(obstacle)
            | Self::Stalled(_, obstacle)
            | Self::Dropped(obstacle) => obstacle.fault(),
            Self::Lost(fault) | Self::Translated(_, fault) => fault,
            Self::Reset(fault) => Some(fault),
            _ => None,
        }
    }
}

/// A rule of verbs that a process has broken, and that only the other end or the device can see.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Misuse {
    NoPostedReceive { receiver: ProcessId },
    ReceiveTooSmall { receiver: ProcessId, len: usize },
    ResponderSentFirst,
}
