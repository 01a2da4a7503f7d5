//! Watching a run from outside, whatever its protocol and driver.

use std::fmt::Debug;
use std::time::Duration;

use crate::{Input, Output, Rank};

/// Is told each event and its time. Only differences between times mean anything.
pub type Observer<'o> = dyn FnMut(Duration, Event<'_>) + 'o;

/// Something that happened in a run. A timer's name is whatever the node's own type prints.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A rank starts, or starts again after a crash.
    Start(Rank),
    /// A rank's node is told something.
    Input(Rank, Input<&'a dyn Debug>),
    /// The next input accepts a connection that this rank really dialled. Only a simulation can tell.
    DialledBy(Rank),
    /// A node asks for something, or reports it.
    Output(Rank, Output<&'a dyn Debug>),
    /// The fault with this index comes into force.
    FaultStarts(usize),
    /// It is lifted.
    FaultEnds(usize),
}

/// Copies `$value` to the same enum with another type of timer. The variants with a timer come last.
macro_rules! retyped {
    ($value:expr, $enum:ident, [$($variant:ident { $($field:ident),* }),* $(,)?], $($timed:tt)*) => {
        match $value {
            $($enum::$variant { $($field),* } => $enum::$variant { $($field: Clone::clone($field)),* },)*
            $($timed)*
        }
    };
}

impl<'a> Event<'a> {
    /// An input to a node of any type.
    pub fn input<T: Debug>(rank: Rank, input: &'a Input<T>) -> Self {
        let input = retyped! {
            input, Input,
            [
                Bound { listener, port }, Connected { stream, local },
                DialFailed { stream, error, at_once }, Accepted { listener, stream, local, remote },
                AcceptFailed { listener, error }, Read { stream, bytes }, Writable { stream },
                End { stream }, Broken { stream, error }, DatagramBound { socket, address },
                Datagram { socket, from, bytes }, CmRequest { listener, qp, local, remote, private },
                CmEstablished { qp, private }, CmRejected { qp, private }, CmFailed { qp, error },
                CmDisconnected { qp }, Completion { qp, completion }, Fenced {}, Got { rank, card },
                Nonce { token, nonce }, Signed { token, mac }, Verified { token, valid },
                Connect { peers, sends_follow }, Disconnect { peers }, Audit { hung },
                Send { peer, message },
            ],
            Input::Fired(timer) => Input::Fired(timer as &dyn Debug),
        };
        Self::Input(rank, input)
    }

    /// An output of a node of any type.
    pub fn output<T: Debug>(rank: Rank, output: &'a Output<T>) -> Self {
        let output = retyped! {
            output, Output,
            [
                Listen { listener, port, backlog }, CloseListener { listener },
                Dial { stream, peer, to, from }, Write { stream, bytes }, WatchWritable { stream },
                Shutdown { stream }, Close { stream }, Bind { socket, ip, rdma },
                SendTo { socket, to, bytes }, CmListen { listener, port },
                CmConnect { qp, peer, to, from, private, params }, CmAccept { qp, private, params },
                CmReject { qp, private }, PostReceives { qp, count, size }, PostSend { qp, bytes },
                CloseQp { qp }, Put { card }, Fence {}, Get { rank }, Nonce { token },
                Sign { token, data }, Verify { token, data, mac }, Ready {},
                LinkUp { peer, link, transport }, LinkDown { link }, PeerRestarted { peer },
                Failed { peer, reason, detail }, Deliver { peer, message }, Warn { peer, detail },
                Violation { name, detail }, Credits { link, held, granted, starved }, Mark { name },
            ],
            Output::SetTimer { timer, after } => {
                Output::SetTimer { timer: timer as &dyn Debug, after: *after }
            }
            Output::CancelTimer { timer } => Output::CancelTimer { timer: timer as &dyn Debug },
        };
        Self::Output(rank, output)
    }
}
