//! One task serves all of a rank's sockets. Each gets a waker that says which one it was.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;
use wireup_protocol::{ListenerId, SocketId, StreamId};

/// A wake for a handle that has been closed or reused does no harm, since it only causes a poll.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Stream(StreamId),
    Listener(ListenerId),
    Socket(SocketId),
    /// The streams that are closed but still have bytes to send.
    Lingering,
    #[cfg(feature = "verbs")]
    Rdma(super::rdma::Source),
}

#[derive(Default)]
pub(super) struct Woken {
    queue: Mutex<VecDeque<Source>>,
    pub(super) task: AtomicWaker,
}

impl Woken {
    pub(super) fn push(&self, source: Source) {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner).push_back(source);
    }

    pub(super) fn pop(&self) -> Option<Source> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner).pop_front()
    }

    pub(super) fn waker(self: &Arc<Self>, source: Source) -> Waker {
        Arc::new(SourceWaker(Arc::clone(self), source)).into()
    }
}

struct SourceWaker(Arc<Woken>, Source);

impl Wake for SourceWaker {
    fn wake(self: Arc<Self>) {
        self.0.push(self.1);
        self.0.task.wake();
    }
}
