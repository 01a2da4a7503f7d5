//! One end of a TCP connection.
//!
//! ```text
//! Absent -SYN-> SynReceived -.                .-shutdown-> FinSent -FIN-----.
//!                             >- Established <                               >- BothFins
//!               SynSent -----'                '-FIN-> FinReceived -shutdown-'
//! ```
//!
//! A close turns any of the four open states into `Orphaned`. A reset or a time-out turns any state
//! into `Failed` if somebody holds the end, and into `Gone` if not.

use std::hash::{Hash, Hasher};

use wireup_protocol::NetError;

use crate::dice::Dice;
use crate::kernel::pool::Fifo;
use crate::kernel::{Fd, ProcessId};
use crate::model::fabric::{HostId, MetricsId};

/// A socket is writable while no more than this waits to arrive.
const SEND_BUFFER: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    Absent,
    SynSent,
    SynReceived,
    Established,
    FinSent,
    FinReceived,
    BothFins,
    /// Its owner has closed it, and its kernel sends what is left.
    Orphaned,
    Failed {
        error: NetError,
        after_fin: bool,
    },
    /// A segment that comes is answered with a reset.
    Gone,
}

impl State {
    #[inline]
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::Established | Self::FinSent | Self::FinReceived | Self::BothFins)
    }

    #[inline]
    pub(super) fn is_dead(self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Gone)
    }

    #[inline]
    pub(super) fn is_handshaking(self) -> bool {
        matches!(self, Self::SynSent | Self::SynReceived)
    }

    #[inline]
    pub(super) fn may_send(self) -> bool {
        matches!(self, Self::Established | Self::FinReceived)
    }

    #[inline]
    pub(super) fn has_had_fin(self) -> bool {
        matches!(self, Self::FinReceived | Self::BothFins | Self::Failed { after_fin: true, .. })
    }

    pub(super) fn after_shutdown(self) -> Self {
        match self {
            Self::Established => Self::FinSent,
            Self::FinReceived => Self::BothFins,
            other => other,
        }
    }

    pub(super) fn after_fin(self) -> Self {
        match self {
            Self::Established => Self::FinReceived,
            Self::FinSent => Self::BothFins,
            other => other,
        }
    }
}

/// Who can learn anything through an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Nobody,
    AcceptQueue,
    Descriptor(Fd),
}

/// What a process wants to be woken for, or what a socket is ready for, as with `poll`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Interest {
    pub(crate) read: bool,
    /// A dial that has got through is writable.
    pub(crate) write: bool,
    pub(crate) error: bool,
}

impl Interest {
    pub(crate) const CONNECT: Self = Self { read: false, write: true, error: true };
    pub(crate) const READ: Self = Self { read: true, write: false, error: true };

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Activity {
    Idle,
    /// An arrival or a retransmission is scheduled.
    Busy,
    /// The other end's receive window is full.
    Blocked,
}

/// The segments that an end has sent and the other has not got. Only the first is on its way.
#[derive(Clone)]
pub(super) struct Outbound {
    /// In the pool of segments.
    pub(super) queue: Fifo,
    pub(super) activity: Activity,
    pub(super) retransmissions: u8,
    /// Written, and not yet arrived.
    pub(super) backlog: usize,
    /// None if the path was blocked in that epoch of the fabric.
    pub(super) metrics: Option<MetricsId>,
    pub(super) epoch: u32,
}

#[derive(Clone)]
pub(super) struct TcpEnd {
    pub(super) state: State,
    pub(super) host: HostId,
    /// None until a listener has answered the SYN.
    pub(super) process: Option<ProcessId>,
    pub(super) holder: Holder,
    pub(super) interest: Interest,
    /// Whether its process has been woken, and has yet to look.
    pub(super) is_woken: bool,
    pub(super) unread: u32,
    pub(super) out: Outbound,
    pub(super) dice: Dice,
}

impl TcpEnd {
    #[inline]
    pub(super) fn absent(host: HostId, dice: Dice) -> Self {
        let out = Outbound {
            queue: Fifo::default(),
            activity: Activity::Idle,
            retransmissions: 0,
            backlog: 0,
            metrics: None,
            epoch: 0,
        };
        Self {
            state: State::Absent,
            host,
            process: None,
            holder: Holder::Nobody,
            interest: Interest::default(),
            is_woken: false,
            unread: 0,
            out,
            dice,
        }
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.holder != Holder::Nobody
    }

    #[inline]
    pub(super) fn descriptor(&self) -> Option<(ProcessId, Fd)> {
        let Holder::Descriptor(fd) = self.holder else { return None };
        Some((self.process?, fd))
    }

    /// What it is ready for, of what its process waits for.
    #[inline]
    pub(super) fn news(&self) -> Interest {
        let is_writable = self.state.is_open() && self.out.backlog <= SEND_BUFFER;
        Interest {
            read: self.interest.read && (self.unread > 0 || self.state.has_had_fin()),
            write: self.interest.write && is_writable,
            error: self.interest.error && matches!(self.state, State::Failed { .. }),
        }
    }

    /// A writable socket takes a good piece more, so that a writer is not woken for a few bytes.
    pub(super) fn send_room(&self) -> usize {
        let is_writable = self.state.is_open() && self.out.backlog <= SEND_BUFFER;
        if is_writable { SEND_BUFFER * 3 / 2 - self.out.backlog } else { 0 }
    }

    /// Whether it is open with nothing to send or to read.
    pub(super) fn is_at_rest(&self) -> bool {
        self.state.is_open()
            && self.descriptor().is_some()
            && self.out.queue.is_empty()
            && self.news().is_empty()
    }
}

/// It leaves out what cannot change the order of events, and the segments, which are in a pool.
impl Hash for TcpEnd {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { state, host: _, process, holder, interest, is_woken, unread, out, dice: _ } =
            self;
        let Outbound { queue: _, activity, retransmissions, backlog: _, metrics: _, epoch: _ } =
            out;
        (state, process, holder, activity, retransmissions).hash(hasher);
        if self.is_held() {
            (interest, is_woken, unread).hash(hasher);
        }
    }
}
