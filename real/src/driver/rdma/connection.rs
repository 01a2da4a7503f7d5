//! One reliable queue pair, from the first step of its set-up to its end.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::Context;

use tokio::time::{Sleep, sleep};
use wireup_protocol::{Bytes, Completion, Input, NetError, QpId, QpParams, WorkError};
use wireup_verbs::{self as verbs, EventKind, Id, QueuePair, Retries, Service};

use crate::job::RdmaOptions;
use crate::net::net_error;

pub(super) struct Connection {
    pub(super) id: Id,
    options: RdmaOptions,
    params: QpParams,
    /// What a dialler sends once it has a route. An acceptor has none.
    request: Option<Bytes>,
    /// There is none until the device is known and the connection is wanted.
    queues: Option<QueuePair>,
    /// The count and size of those that were posted before that.
    early_receives: Vec<(u32, u32)>,
    /// Sends for which the queue has no room yet.
    waiting: VecDeque<Bytes>,
    is_established: bool,
    /// The private data of an established event that the node has yet to be given, and any delay.
    greeting: Option<(Bytes, Option<Pin<Box<Sleep>>>)>,
    /// Given after all completions, so that no message is lost to it.
    farewell: Option<Farewell>,
    has_ended: bool,
}

enum Farewell {
    Rejected(Bytes),
    Failed(NetError),
    Disconnected,
}

impl Connection {
    pub(super) fn dialling(id: Id, private: Bytes, params: QpParams, options: RdmaOptions) -> Self {
        Self { request: Some(private), params, ..Self::requested(id, options) }
    }

    pub(super) fn requested(id: Id, options: RdmaOptions) -> Self {
        Self {
            id,
            options,
            params: QpParams::default(),
            request: None,
            queues: None,
            early_receives: Vec::new(),
            waiting: VecDeque::new(),
            is_established: false,
            greeting: None,
            farewell: None,
            has_ended: false,
        }
    }

    pub(super) fn accept(&mut self, private: &[u8], params: QpParams) -> io::Result<()> {
        self.params = params;
        self.make_queues()?;
        self.id.accept(private, self.retries())
    }

    pub(super) fn post_receives(&mut self, count: u32, size: u32) -> io::Result<()> {
        match &mut self.queues {
            Some(queues) => queues.post_receives(count, size)?,
            None => self.early_receives.push((count, size)),
        }
        Ok(())
    }

    pub(super) fn post_send(&mut self, bytes: Bytes) -> io::Result<()> {
        self.waiting.push_back(bytes);
        self.send_waiting()
    }

    pub(super) fn send_waiting(&mut self) -> io::Result<()> {
        let Some(queues) = self.queues.as_mut() else { return Ok(()) };
        while queues.can_send()
            && let Some(bytes) = self.waiting.pop_front()
        {
            queues.post_send(&bytes, None)?;
        }
        Ok(())
    }

    pub(super) fn hear(&mut self, event: EventKind, private: Bytes) -> io::Result<()> {
        match event {
            EventKind::AddressResolved => self.id.resolve_route()?,
            EventKind::RouteResolved => {
                self.make_queues()?;
                self.id.connect(self.request.as_deref().unwrap_or_default(), self.retries())?;
            }
            EventKind::Established => {
                self.is_established = true;
                if let Some(queues) = self.queues.as_mut().filter(|_| self.params.rnr_retry > 0) {
                    // iWARP has no such wait.
                    let _ = queues.set_not_ready_wait(self.params.rnr_timer);
                }
                self.greeting = Some(match self.request {
                    Some(_) => (private, None),
                    None => (Bytes::new(), self.options.slow_accept.map(sleep).map(Box::pin)),
                });
            }
            EventKind::Rejected => self.end(Farewell::Rejected(private)),
            EventKind::Failed(error) => return Err(error),
            EventKind::Disconnected => self.end(Farewell::Disconnected),
            EventKind::Request(_) | EventKind::Other => {}
        }
        Ok(())
    }

    pub(super) fn break_off(&mut self, error: &io::Error) {
        self.waiting.clear();
        let failed = Farewell::Failed(net_error(error));
        self.end(if self.is_established { Farewell::Disconnected } else { failed });
    }

    /// The next thing to tell the node, if there is one.
    pub(super) fn poll<T>(&mut self, qp: QpId, cx: &mut Context<'_>) -> Option<Input<T>> {
        let is_due = |(_, delay): &mut (Bytes, Option<Pin<Box<Sleep>>>)| {
            delay.as_mut().is_none_or(|delay| delay.as_mut().poll(cx).is_ready())
        };
        if let Some((private, _)) = self.greeting.take_if(is_due) {
            return Some(Input::CmEstablished { qp, private });
        }
        // A set-up that fails flushes the receives, and that would only hide the reason.
        let completion = std::iter::from_fn(|| self.queues.as_mut()?.next_completion(cx))
            .map(translate)
            .find(|done| {
                self.is_established || *done != Completion::ReceiveFailed(WorkError::Flushed)
            });
        if let Some(completion) = completion {
            let is_acceptor = self.request.is_none();
            if is_acceptor && !self.is_established && matches!(completion, Completion::Received(_))
            {
                self.id.notify_established();
            }
            return Some(Input::Completion { qp, completion });
        }
        let farewell = self.farewell.take()?;
        self.greeting = None;
        Some(match farewell {
            Farewell::Rejected(private) => Input::CmRejected { qp, private },
            Farewell::Failed(error) => Input::CmFailed { qp, error },
            Farewell::Disconnected => {
                // Until this end disconnects too, its work requests stay posted.
                self.id.disconnect();
                Input::CmDisconnected { qp }
            }
        })
    }

    fn end(&mut self, farewell: Farewell) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.farewell = Some(farewell);
        }
    }

    fn make_queues(&mut self) -> io::Result<()> {
        self.queues = Some(QueuePair::new(&self.id, Service::Reliable, self.params.receives)?);
        let mut early = std::mem::take(&mut self.early_receives).into_iter();
        early.try_for_each(|(count, size)| self.post_receives(count, size))
    }

    fn retries(&self) -> Retries {
        let QpParams { rnr_retry, retry_count, ack_timeout, .. } = self.params;
        Retries { not_ready: rnr_retry, unacknowledged: retry_count, timeout: ack_timeout }
    }
}

fn translate(completion: verbs::Completion) -> Completion {
    let error = |status| match status {
        1 | 9 => WorkError::TooLong,
        5 => WorkError::Flushed,
        12 => WorkError::RetryExceeded,
        13 => WorkError::ReceiverNotReady,
        _ => WorkError::Other,
    };
    match completion {
        verbs::Completion::Sent => Completion::Sent,
        verbs::Completion::Received { bytes, .. } => Completion::Received(bytes.into()),
        verbs::Completion::SendFailed(status) => Completion::SendFailed(error(status)),
        verbs::Completion::ReceiveFailed(status) => Completion::ReceiveFailed(error(status)),
    }
}
