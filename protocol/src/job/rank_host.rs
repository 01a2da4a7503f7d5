//! The contract between a node and whatever drives it, written once and without I/O.
//!
//! A driver goes round this loop for each event:
//!
//! 1. Give the input to [`RankHost::handle`].
//! 2. Pass each of [`Mailbox::outputs`] to [`RankHost::admit`], and carry out the [`Request`] that
//!    comes back. What is known at once goes into the mailbox.
//! 3. Repeat with [`Mailbox::next_input`] until there is none, then pass the reports to the verdict.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem::take;

use super::handles::{Checked, Handles, Misuse, Stage};
use super::request::{
    DatagramRequest, ExchangeRequest, QpRequest, Request, SecretRequest, StreamRequest,
};
use super::worker::Sink;
use super::{Awaited, COSTS, Reach, Report, Spent, Turn, Worker, Workload};
use crate::{
    Boot, Carrier, Input, Link, Node, Out, Output, QpId, Rank, Shared, StreamId, Transport,
};

/// What passes between a rank and its driver during one event. It is empty between events, so the
/// ranks of a simulation share one.
pub struct Mailbox<T> {
    /// What the node has just asked, in order.
    pub outputs: Vec<Output<T>>,
    /// Answers about secrets, which come before any other input.
    pub answers: VecDeque<Input<T>>,
    /// Whatever else the node must be told at once.
    pub inputs: VecDeque<Input<T>>,
    /// For the verdict.
    pub reports: Vec<Report>,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self {
            outputs: Vec::new(),
            answers: VecDeque::new(),
            inputs: VecDeque::new(),
            reports: Vec::new(),
        }
    }
}

impl<T> Mailbox<T> {
    /// The next input that follows at once from what the node asked.
    #[inline]
    pub fn next_input(&mut self) -> Option<Input<T>> {
        self.answers.pop_front().or_else(|| self.inputs.pop_front())
    }

    fn sink(&mut self) -> Sink<'_, T> {
        Sink { inputs: &mut self.inputs, reports: &mut self.reports }
    }

    #[cold]
    fn violation(&mut self, name: &'static str, detail: impl ToString) {
        self.reports.push(Report::Violation { name: name.into(), detail: detail.to_string() });
    }
}

/// The credits that one end of a link holds and has granted, and whether it is starved.
pub type Credits = (u32, u32, bool);

/// A node with its part of the workload. It holds the node to the rules that every driver relies on.
#[derive(Clone, Hash)]
pub struct RankHost<N: Node> {
    node: N,
    out: Out<N::Timer>,
    worker: Worker,
    handles: Handles,
    size: u32,
}

impl<N: Node> RankHost<N> {
    /// Starts a node, whose first outputs go into the mailbox.
    pub fn start(
        config: &N::Config,
        boot: &Boot,
        workload: &Shared<Workload>,
        mail: &mut Mailbox<N::Timer>,
    ) -> Self {
        let mut out = Out::default();
        std::mem::swap(&mut mail.outputs, out.outputs());
        let node = N::start(config, boot, &mut out);
        std::mem::swap(&mut mail.outputs, out.outputs());
        let worker = Worker::new(workload, boot.rank, boot.incarnation);
        Self { node, out, worker, handles: Handles::new(boot.size), size: boot.size }
    }

    /// From now on, the handle of a dial depends only on the other dials to the same peer.
    pub fn number_dials_by_peer(&mut self) {
        self.out.lanes = self.size;
    }

    /// Tells the node of one event. Its outputs go into the mailbox.
    #[inline]
    pub fn handle(&mut self, input: Input<N::Timer>, mail: &mut Mailbox<N::Timer>) {
        self.handles.learn(&input);
        // The buffer is lent for the call, so that each rank need not keep one.
        std::mem::swap(&mut mail.outputs, self.out.outputs());
        self.node.handle(input, &mut self.out);
        std::mem::swap(&mut mail.outputs, self.out.outputs());
    }

    /// What the driver must do about an output, if anything. One that misuses a handle is reported
    /// as the violation `bad-handle`, and is not carried out. An output is large, so it stays in its
    /// place and only its bytes and texts are taken.
    #[inline(always)]
    pub fn admit(
        &mut self,
        output: &mut Output<N::Timer>,
        mail: &mut Mailbox<N::Timer>,
    ) -> Option<Request<N::Timer>> {
        self.sort(output, mail).unwrap_or_else(|misuse| {
            mail.violation("bad-handle", misuse);
            None
        })
    }

    /// Takes a turn that the verdict has given this rank.
    pub fn take_turn(&mut self, turn: Turn, mail: &mut Mailbox<N::Timer>) {
        self.worker.take_turn(turn, &mut mail.inputs, &mut mail.reports);
    }

    /// Begins the next phase, once the time that [`Report::Idle`] gave has passed.
    pub fn end_idling(&mut self, mail: &mut Mailbox<N::Timer>) {
        self.worker.end_idling(&mut mail.sink());
    }

    /// What this incarnation has spent so far.
    pub fn spent(&self) -> Spent {
        self.handles.meter.spent
    }

    /// The peers that it has ever had a link to, or says that it reaches by relay.
    pub fn reached(&self) -> impl Iterator<Item = (Rank, Reach)> + '_ {
        self.worker.reached()
    }

    /// Whether it has reported any relay.
    pub fn relays(&self) -> bool {
        self.worker.relays
    }

    /// Asks the node for its last words, and returns the credits that it counts on each link.
    /// Nothing that it asks for is done, so it cannot change the outcome.
    pub fn audit(&mut self, hung: bool, mail: &mut Mailbox<N::Timer>) -> Vec<(Link, Credits)> {
        self.handle(Input::Audit { hung }, mail);
        let (mut credits, mut misuses) = (Vec::new(), Vec::new());
        for output in mail.outputs.drain(..) {
            match output {
                Output::Warn { peer, detail } => {
                    let peer = peer.filter(|peer| peer.0 < self.size);
                    mail.reports.push(Report::Diagnosis { peer, detail });
                }
                Output::Violation { name, detail } => {
                    mail.reports.push(Report::Violation { name, detail })
                }
                Output::Cause { name } => mail.reports.push(Report::Cause { name }),
                Output::Count { name, by } => match count(name, by) {
                    Ok(report) => mail.reports.push(report),
                    Err(misuse) => misuses.push(misuse),
                },
                Output::Credits { link, held, granted, starved } => {
                    credits.push((link, (held, granted, starved)))
                }
                _ => {}
            }
        }
        misuses.into_iter().for_each(|misuse| mail.violation("bad-handle", misuse));
        credits
    }

    /// Reports the dead connections that the node still holds. That is a fault only in a job that
    /// has finished and settled.
    pub fn report_leaks(&self, mail: &mut Mailbox<N::Timer>) {
        for (kind, handle) in self.handles.leaked() {
            mail.violation(
                "handle-leak",
                format!("it never closed {kind} {handle}, which is dead"),
            );
        }
    }

    /// The node, for the invariants across ranks.
    pub fn node(&self) -> &N {
        &self.node
    }

    /// What the node knows of a stream.
    #[inline]
    pub fn stream(&self, stream: StreamId) -> Stage {
        self.handles.stream(stream)
    }

    /// What the node knows of a queue pair.
    pub fn queue_pair(&self, qp: QpId) -> Stage {
        self.handles.queue_pair(qp)
    }

    /// The streams and queue pairs that the node counts as links, and to whom.
    pub fn links(&self) -> impl Iterator<Item = (Link, Rank, Transport)> + '_ {
        self.handles.links()
    }

    /// What the rank is still waiting for, by peer.
    pub fn awaited(&self) -> impl Iterator<Item = (Rank, Awaited)> + '_ {
        self.worker.awaited()
    }

    #[inline(always)]
    fn known(&self, rank: Rank) -> Checked<Rank> {
        if rank.0 < self.size { Ok(rank) } else { Err(Misuse::NoSuchRank(rank)) }
    }

    #[inline(always)]
    fn sort(
        &mut self,
        output: &mut Output<N::Timer>,
        mail: &mut Mailbox<N::Timer>,
    ) -> Checked<Option<Request<N::Timer>>> {
        use Request::{Datagram, Exchange, QueuePair, Secret, Stream};
        Ok(Some(match *output {
            Output::Listen { listener, port, backlog } => {
                self.handles.listen(listener, Carrier::Streams)?;
                Stream(StreamRequest::Listen { listener, ip: None, port, backlog })
            }
            Output::ListenAt { listener, ip, port, backlog } => {
                self.handles.listen(listener, Carrier::Streams)?;
                Stream(StreamRequest::Listen { listener, ip: Some(ip), port, backlog })
            }
            Output::CmListen { listener, port } => {
                self.handles.listen(listener, Carrier::QueuePairs)?;
                QueuePair(QpRequest::Listen { listener, port })
            }
            Output::CloseListener { listener } => {
                let carrier = self.handles.close_listener(listener)?;
                mail.inputs.retain(
                    |input| !matches!(input, Input::Bound { listener: it, .. } if *it == listener),
                );
                match carrier {
                    Some(Carrier::QueuePairs) => QueuePair(QpRequest::CloseListener { listener }),
                    _ => Stream(StreamRequest::CloseListener { listener }),
                }
            }
            Output::Dial { stream, peer, to, from } => {
                let peer = self.known(peer)?;
                self.handles.dial(stream)?;
                Stream(StreamRequest::Dial { stream, peer, to, from })
            }
            Output::Write { stream, ref mut bytes } => {
                self.handles.use_stream(stream)?;
                self.handles.meter.sent(bytes);
                Stream(StreamRequest::Write { stream, bytes: take(bytes) })
            }
            Output::WatchWritable { stream } => {
                self.handles.use_stream(stream)?;
                Stream(StreamRequest::WatchWritable { stream })
            }
            Output::Shutdown { stream } => {
                self.handles.use_stream(stream)?;
                Stream(StreamRequest::Shutdown { stream })
            }
            Output::Close { stream } => {
                self.handles.close_stream(stream)?;
                mail.inputs.retain(|input| input.stream() != Some(stream));
                Stream(StreamRequest::Close { stream })
            }
            Output::Bind { socket, ip, rdma } => {
                self.handles.bind(socket)?;
                Datagram(DatagramRequest::Bind { socket, ip, rdma })
            }
            Output::SendTo { socket, to, ref mut bytes } => {
                self.handles.use_socket(socket)?;
                self.handles.meter.sent(bytes);
                Datagram(DatagramRequest::SendTo { socket, to, bytes: take(bytes) })
            }
            Output::CmConnect { qp, peer, to, from, ref mut private, params } => {
                let peer = self.known(peer)?;
                self.handles.connect(qp, params.receives)?;
                self.handles.meter.sent(private);
                QueuePair(QpRequest::Connect { qp, peer, to, from, private: take(private), params })
            }
            Output::CmAccept { qp, ref mut private, params } => {
                if !self.handles.accept(qp, params.receives)? {
                    return Ok(None);
                }
                self.handles.meter.sent(private);
                QueuePair(QpRequest::Accept { qp, private: take(private), params })
            }
            Output::CmReject { qp, ref mut private } => {
                self.handles.close_qp(qp)?;
                self.handles.meter.sent(private);
                QueuePair(QpRequest::Reject { qp, private: take(private) })
            }
            Output::PostReceives { qp, count, size } => {
                self.handles.post_receives(qp, count, size)?;
                QueuePair(QpRequest::PostReceives { qp, count, size })
            }
            Output::PostSend { qp, ref mut bytes } => {
                self.handles.post_send(qp)?;
                self.handles.meter.sent(bytes);
                QueuePair(QpRequest::PostSend { qp, bytes: take(bytes) })
            }
            Output::CloseQp { qp } => {
                self.handles.close_qp(qp)?;
                mail.inputs
                    .retain(|input| !matches!(input, Input::CmFailed { qp: it, .. } if *it == qp));
                QueuePair(QpRequest::Close { qp })
            }
            Output::Put { ref mut card } => Exchange(ExchangeRequest::Put { card: take(card) }),
            Output::Fence => Exchange(ExchangeRequest::Fence),
            Output::Get { rank } => {
                self.handles.meter.spent.lookups += 1;
                Exchange(ExchangeRequest::Get { rank: self.known(rank)? })
            }
            Output::PutKey { ref mut key, ref mut value } => {
                Exchange(ExchangeRequest::PutKey { key: take(key), value: take(value) })
            }
            Output::GetKey { rank, ref mut key } => {
                self.handles.meter.spent.lookups += 1;
                Exchange(ExchangeRequest::GetKey { rank: self.known(rank)?, key: take(key) })
            }
            Output::Nonce { token } => Secret(SecretRequest::Nonce { token }),
            Output::Sign { token, ref mut data } => {
                Secret(SecretRequest::Sign { token, data: take(data) })
            }
            Output::Verify { token, ref mut data, mac } => {
                Secret(SecretRequest::Verify { token, data: take(data), mac })
            }
            Output::SetTimer { ref timer, after } => {
                Request::SetTimer { timer: timer.clone(), after }
            }
            Output::CancelTimer { ref timer } => Request::CancelTimer { timer: timer.clone() },
            Output::LinkUp { peer, .. } if peer.0 >= self.size => {
                mail.violation("wrong-peer", Misuse::NoSuchRank(peer));
                return Ok(None);
            }
            Output::LinkUp { peer, link, transport } => {
                self.handles.set_link(link, Some((peer, transport)))?;
                self.worker.reach(peer, Reach::Link, &mut mail.sink());
                Request::Link { link, peer: Some((peer, transport)) }
            }
            Output::LinkDown { link } => {
                self.handles.set_link(link, None)?;
                Request::Link { link, peer: None }
            }
            Output::Failed { peer, reason, ref mut detail } => {
                let peer = peer.filter(|peer| peer.0 < self.size);
                mail.reports.push(Report::Failed { peer, reason, detail: take(detail) });
                return Ok(None);
            }
            Output::Warn { peer, ref mut detail } => {
                let peer = peer.filter(|peer| peer.0 < self.size);
                mail.reports.push(Report::Warning { peer, detail: take(detail) });
                return Ok(None);
            }
            Output::Violation { ref mut name, ref mut detail } => {
                mail.reports.push(Report::Violation { name: take(name), detail: take(detail) });
                return Ok(None);
            }
            Output::Cause { ref mut name } => {
                mail.reports.push(Report::Cause { name: take(name) });
                return Ok(None);
            }
            Output::Mark { ref mut name } => {
                mail.reports.push(Report::Mark { name: take(name) });
                return Ok(None);
            }
            Output::Ready => {
                self.worker.ready(&mut mail.sink());
                return Ok(None);
            }
            Output::Deliver { peer, ref message } => {
                self.worker.delivered(peer, message, &mut mail.sink());
                return Ok(None);
            }
            Output::PeerRestarted { peer } => {
                self.worker.peer_restarted(peer, &mut mail.sink());
                return Ok(None);
            }
            Output::Relay { peer } => {
                self.worker.reach(self.known(peer)?, Reach::Relay, &mut mail.sink());
                return Ok(None);
            }
            Output::Count { ref mut name, by } => {
                mail.reports.push(count(take(name), by)?);
                return Ok(None);
            }
            // Credits mean something only in answer to an audit, and a label only to an observer.
            Output::Credits { .. } | Output::Label { .. } => return Ok(None),
        }))
    }
}

fn count(name: Cow<'static, str>, by: u64) -> Checked<Report> {
    match COSTS.into_iter().find(|&taken| taken == name) {
        Some(taken) => Err(Misuse::TakenName(taken)),
        None => Ok(Report::Count { name, by }),
    }
}
