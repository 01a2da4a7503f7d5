//! Changing the type of an event's timer, for a node that wraps another.

use crate::{Input, Output};

/// A match that rebuilds the listed variants as they are, and then has the given arms.
macro_rules! rebuild {
    ($event:expr, $kind:ident { $($variant:ident { $($field:ident)* })* } $($arms:tt)*) => {
        match $event {
            $($kind::$variant { $($field),* } => $kind::$variant { $($field),* },)*
            $($arms)*
        }
    };
}

impl<T> Input<T> {
    /// The same event for a node with another type of timer.
    #[inline]
    pub fn map_timer<U>(self, map: impl FnOnce(T) -> U) -> Input<U> {
        rebuild!(self, Input {
            Bound { listener port }
            Connected { stream local }
            DialFailed { stream error at_once }
            Accepted { listener stream local remote }
            AcceptFailed { listener error }
            Read { stream bytes }
            Writable { stream }
            End { stream }
            Broken { stream error }
            DatagramBound { socket address }
            Datagram { socket from bytes }
            CmRequest { listener qp local remote private }
            CmEstablished { qp private }
            CmRejected { qp private }
            CmFailed { qp error }
            CmDisconnected { qp }
            Completion { qp completion }
            Fenced {}
            Got { rank card }
            Nonce { token nonce }
            Signed { token mac }
            Verified { token valid }
            Connect { peers sends_follow }
            Disconnect { peers }
            Audit { hung }
            Send { peer message }
            GotKey { rank key value }
            GetKeyFailed { rank key }
        }
            Input::Fired(timer) => Input::Fired(map(timer)),
        )
    }
}

impl<T> Output<T> {
    /// The same request from a node with another type of timer.
    #[inline]
    pub fn map_timer<U>(self, map: impl FnOnce(T) -> U) -> Output<U> {
        rebuild!(self, Output {
            Listen { listener port backlog }
            ListenAt { listener ip port backlog }
            CloseListener { listener }
            Dial { stream peer to from }
            Write { stream bytes }
            WatchWritable { stream }
            Shutdown { stream }
            Close { stream }
            Bind { socket ip rdma }
            SendTo { socket to bytes }
            CmListen { listener port }
            CmConnect { qp peer to from private params }
            CmAccept { qp private params }
            CmReject { qp private }
            PostReceives { qp count size }
            PostSend { qp bytes }
            CloseQp { qp }
            Put { card }
            Fence {}
            Get { rank }
            Nonce { token }
            Sign { token data }
            Verify { token data mac }
            Ready {}
            LinkUp { peer link transport }
            LinkDown { link }
            PeerRestarted { peer }
            Failed { peer reason detail }
            Deliver { peer message }
            Warn { peer detail }
            Violation { name detail }
            Cause { name }
            Credits { link held granted starved }
            Mark { name }
            PutKey { key value }
            GetKey { rank key }
            Relay { peer }
            Count { name by }
            Label { text }
        }
            Output::SetTimer { timer, after } => Output::SetTimer { timer: map(timer), after },
            Output::CancelTimer { timer } => Output::CancelTimer { timer: map(timer) },
        )
    }
}
