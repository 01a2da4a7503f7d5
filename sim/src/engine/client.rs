//! A rank as a client of the kernel: its requests become socket calls, and its wakes become inputs.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use smallvec::SmallVec;
use wireup_protocol::job::{
    DatagramRequest, Mailbox, QpRequest, RankHost, Report, Stage, StreamRequest,
};
use wireup_protocol::{
    DatagramAddr, Input, Link, ListenerId, Node, QpId, Rank, SocketId, StreamId, Transport,
};

use super::numbers::OddNumbers;
use super::process_of;
use super::site::Site;
use crate::kernel::{
    Channel, Context, End, Fd, Interest, Pipe, ProcessId, QpEvent, Received, Source,
};
use crate::model::faults::Milestone;

/// Where a stranger can reach a rank.
#[derive(Clone, Copy)]
pub(super) enum Door {
    Streams(u16),
    QueuePairs(u16),
    Datagrams(Fd),
}

/// There is no connection to look at, so the evidence for a link is having heard from the peer.
#[derive(Clone, Hash)]
pub(super) struct DatagramSocket {
    pub(super) address: DatagramAddr,
    /// Who was behind each source that it has had a datagram from.
    heard: BTreeMap<DatagramAddr, ProcessId>,
    pub(super) links: BTreeMap<DatagramAddr, (Rank, Transport)>,
}

/// It lasts for one incarnation.
#[derive(Clone)]
pub(super) struct Client {
    rank: Rank,
    accepted_streams: OddNumbers,
    accepted_queue_pairs: OddNumbers,
    /// Oldest first.
    listeners: SmallVec<[(ListenerId, Door); 1]>,
    sockets: BTreeMap<SocketId, DatagramSocket>,
}

/// The rest follows from what the node and the kernel hold.
impl Hash for Client {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { rank: _, accepted_streams: _, accepted_queue_pairs: _, listeners: _, sockets } =
            self;
        sockets.hash(state);
    }
}

impl Client {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            accepted_streams: OddNumbers::default(),
            accepted_queue_pairs: OddNumbers::default(),
            listeners: SmallVec::new(),
            sockets: BTreeMap::new(),
        }
    }

    /// Its first listener of either kind, and failing that its first datagram socket.
    pub(super) fn door(&self) -> Option<Door> {
        let socket = || self.sockets.keys().next().map(|socket| Door::Datagrams(Fd(socket.0)));
        self.listeners.first().map(|&(_, door)| door).or_else(socket)
    }

    pub(super) fn datagram_sockets(&self) -> impl Iterator<Item = (Fd, &DatagramSocket)> {
        self.sockets.iter().map(|(id, socket)| (Fd(id.0), socket))
    }

    #[inline(always)]
    pub(super) fn stream_call<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        mail: &mut Mailbox<T>,
        request: StreamRequest,
    ) {
        let process = process_of(self.rank);
        if matches!(request, StreamRequest::Dial { .. }) {
            site.milestone(self.rank, Milestone::Dial);
        }
        let (tcp, cx) = (&mut site.kernel.tcp, &mut site.kernel.cx);
        match request {
            StreamRequest::Listen { listener, ip, port, backlog } => {
                let port = tcp.listen(cx, (process, Fd(listener.0)), (ip, port), backlog);
                mail.inputs.push_back(Input::Bound { listener, port });
                self.opened(site, listener, port.ok().map(Door::Streams));
            }
            StreamRequest::CloseListener { listener } => {
                self.listeners.retain(|(open, _)| *open != listener);
                tcp.close_listener(cx, process, Fd(listener.0));
            }
            StreamRequest::Dial { stream, peer, to, from } => {
                if let Err(error) =
                    tcp.connect(cx, (process, Fd(stream.0)), from, to, process_of(peer))
                {
                    mail.inputs.push_back(Input::DialFailed { stream, error, at_once: true });
                }
            }
            StreamRequest::Write { stream, bytes } => tcp.send(process, Fd(stream.0), bytes),
            StreamRequest::WatchWritable { stream } => {
                let socket = tcp.socket(process, Fd(stream.0));
                tcp.interest(socket).write = true;
                tcp.rearm(cx, socket);
            }
            StreamRequest::Shutdown { stream } => tcp.shutdown(process, Fd(stream.0)),
            StreamRequest::Close { stream } => {
                self.accepted_streams.give_back(stream.0);
                tcp.close(cx, process, Fd(stream.0));
            }
        }
    }

    fn opened<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        listener: ListenerId,
        door: Option<Door>,
    ) {
        if let Some(door) = door {
            self.listeners.push((listener, door));
            site.release_waiting_faults(self.rank);
        }
    }

    #[inline(never)]
    pub(super) fn datagram_call<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        mail: &mut Mailbox<T>,
        request: DatagramRequest,
    ) {
        let process = process_of(self.rank);
        match request {
            DatagramRequest::Bind { socket, ip, rdma } => {
                let kernel = &mut site.kernel;
                let address =
                    kernel.datagrams.bind(&mut kernel.cx, (process, Fd(socket.0)), ip, rdma);
                mail.inputs.push_back(Input::DatagramBound { socket, address });
                if let Ok(address) = address {
                    let state =
                        DatagramSocket { address, heard: BTreeMap::new(), links: BTreeMap::new() };
                    self.sockets.insert(socket, state);
                    site.release_waiting_faults(self.rank);
                }
            }
            // The node may not have heard yet that its socket could not be opened.
            DatagramRequest::SendTo { socket, .. } if !self.sockets.contains_key(&socket) => {}
            DatagramRequest::SendTo { socket, to, bytes } => {
                site.milestone(self.rank, Milestone::Dial);
                let kernel = &mut site.kernel;
                kernel.datagrams.send_to(&mut kernel.cx, (process, Fd(socket.0)), to, bytes);
            }
        }
    }

    #[inline(never)]
    pub(super) fn qp_call<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        mail: &mut Mailbox<T>,
        request: QpRequest,
    ) {
        let process = process_of(self.rank);
        if matches!(request, QpRequest::Connect { .. }) {
            site.milestone(self.rank, Milestone::Dial);
        }
        let (rdma, cx) = (&mut site.kernel.rdma, &mut site.kernel.cx);
        match request {
            QpRequest::Listen { listener, port } => {
                let port = rdma.listen(cx, (process, Fd(listener.0)), port);
                mail.inputs.push_back(Input::Bound { listener, port });
                self.opened(site, listener, port.ok().map(Door::QueuePairs));
            }
            QpRequest::CloseListener { listener } => {
                self.listeners.retain(|(open, _)| *open != listener);
                site.kernel.close_cm_listener(process, Fd(listener.0));
            }
            QpRequest::Connect { qp, peer, to, from, private, params } => {
                rdma.connect(cx, (process, Fd(qp.0)), (from, to, process_of(peer)), private, params)
            }
            QpRequest::Accept { qp, private, params } => {
                rdma.accept(cx, rdma.socket(process, Fd(qp.0)), private, params)
            }
            QpRequest::PostReceives { qp, count, size } => {
                rdma.post_receives(cx, rdma.socket(process, Fd(qp.0)), count, size)
            }
            QpRequest::PostSend { qp, bytes } => {
                rdma.post_send(cx, rdma.socket(process, Fd(qp.0)), bytes)
            }
            QpRequest::Reject { qp, private } => {
                self.accepted_queue_pairs.give_back(qp.0);
                rdma.close(cx, process, Fd(qp.0), private);
            }
            QpRequest::Close { qp } => {
                self.accepted_queue_pairs.give_back(qp.0);
                rdma.close(cx, process, Fd(qp.0), Bytes::new());
            }
        }
    }

    /// Holds a node's claim about a link to who is really at the other end.
    #[inline]
    pub(super) fn set_link<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        mail: &mut Mailbox<T>,
        link: Link,
        peer: Option<(Rank, Transport)>,
    ) {
        let process = process_of(self.rank);
        let Some((claimed, transport)) = peer else {
            if let Link::Datagram { socket, to } = link {
                self.sockets.get_mut(&socket).and_then(|socket| socket.links.remove(&to));
            }
            return;
        };
        let kernel = &site.kernel;
        let actual = match link {
            Link::Stream(stream) => kernel.tcp.peer(kernel.tcp.socket(process, Fd(stream.0))),
            Link::QueuePair(qp) => {
                kernel.rdma.process(kernel.rdma.socket(process, Fd(qp.0)).other())
            }
            Link::Datagram { socket, to } => self.sockets.get_mut(&socket).and_then(|socket| {
                socket.links.insert(to, (claimed, transport));
                let (there, peer) = (socket.heard.get(&to).copied(), process_of(claimed));
                // The search is rare: the peer has been heard only at another of its addresses.
                let is_elsewhere =
                    there != Some(peer) && socket.heard.values().any(|&it| it == peer);
                if is_elsewhere { Some(peer) } else { there }
            }),
            _ => unreachable!("there is no other kind of link"),
        };
        if actual != Some(process_of(claimed)) {
            let (name, detail) = match actual {
                Some(actual) => {
                    ("wrong-peer", format!("it took {} for rank {claimed}", site.name(actual)))
                }
                None => (
                    "false-success",
                    format!("it reported a link to rank {claimed}, which has never answered"),
                ),
            };
            mail.reports.push(Report::Violation { name: name.into(), detail });
        }
        site.milestone(self.rank, Milestone::Link);
    }

    /// The one thing that a wake has to tell the node, if anything. With it comes a socket that
    /// must be rearmed once the node has acted.
    #[inline(always)]
    pub(super) fn look<N: Node, P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        host: &RankHost<N>,
        source: Source,
    ) -> (Option<Input<N::Timer>>, Option<End>) {
        match source {
            Source::Stream(socket) => (self.look_at_stream(site, host, socket), Some(socket)),
            Source::Listener(index) => self.accept(site, host, index),
            Source::QueuePair(end, channel) => (self.look_at_qp(site, host, end, channel), None),
            Source::Datagrams(process, fd) => (self.receive_datagram(site, process, fd), None),
        }
    }

    #[inline(always)]
    fn look_at_stream<N: Node, P: Pipe>(
        &self,
        site: &mut Site<N::Timer, P>,
        host: &RankHost<N>,
        socket: End,
    ) -> Option<Input<N::Timer>> {
        let (tcp, cx) = (&mut site.kernel.tcp, &mut site.kernel.cx);
        let (_, fd) = tcp.holder(socket).expect("a closed socket wakes nobody");
        let stream = StreamId(fd.0);
        let ready = tcp.poll(socket);
        if ready.read && !ready.write {
            return Some(match tcp.recv(cx, socket) {
                Received::Bytes(bytes) => Input::Read { stream, bytes },
                Received::End => {
                    tcp.interest(socket).read = false;
                    Input::End { stream }
                }
                Received::Failed | Received::WouldBlock => unreachable!("it was readable"),
            });
        }
        let is_dialling = host.stream(stream) == Stage::Dialling;
        if ready.write && is_dialling {
            *tcp.interest(socket) = Interest::READ;
            let local = tcp.source(socket);
            site.milestone(self.rank, Milestone::Connect);
            return Some(Input::Connected { stream, local });
        } else if ready.write {
            tcp.interest(socket).write = false;
            return Some(Input::Writable { stream });
        }
        let error = tcp.error(socket).filter(|_| ready.error)?;
        *tcp.interest(socket) = Interest::default();
        Some(if is_dialling {
            Input::DialFailed { stream, error, at_once: false }
        } else {
            Input::Broken { stream, error }
        })
    }

    #[inline]
    fn accept<N: Node, P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        host: &RankHost<N>,
        index: u32,
    ) -> (Option<Input<N::Timer>>, Option<End>) {
        let size = site.model.size();
        let (tcp, cx) = (&mut site.kernel.tcp, &mut site.kernel.cx);
        let (_, fd) = tcp.listener(index).expect("a closed listener wakes nobody");
        let listener = ListenerId(fd.0);
        let name = |cx: &Context, dialler| {
            let is_free = |number| host.stream(StreamId(number)) == Stage::Free;
            Fd(self.accepted_streams.take(lane(cx, dialler, size), is_free))
        };
        match tcp.accept(cx, index, name) {
            None => (None, None),
            Some(Err(error)) => (Some(Input::AcceptFailed { listener, error }), None),
            Some(Ok(accepted)) => {
                let dialler = tcp.peer(accepted.end);
                self.met(site, dialler);
                let stream = StreamId(accepted.fd.0);
                let input = Input::Accepted {
                    listener,
                    stream,
                    local: accepted.local,
                    remote: accepted.remote,
                };
                (Some(input), Some(accepted.end))
            }
        }
    }

    #[inline]
    fn met<T, P: Pipe>(&self, site: &mut Site<T, P>, dialler: Option<ProcessId>) {
        site.milestone(self.rank, Milestone::Accept);
        let dialler = dialler.and_then(|process| site.rank(process));
        site.trace.dialled_by(site.now(), || dialler);
    }

    fn look_at_qp<N: Node, P: Pipe>(
        &mut self,
        site: &mut Site<N::Timer, P>,
        host: &RankHost<N>,
        end: End,
        channel: Channel,
    ) -> Option<Input<N::Timer>> {
        let size = site.model.size();
        let name = |cx: &Context, dialler| {
            let is_free = |number| host.queue_pair(QpId(number)) == Stage::Free;
            Fd(self.accepted_queue_pairs.take(lane(cx, dialler, size), is_free))
        };
        let (fd, event) = site.kernel.rdma.next_event(&mut site.kernel.cx, end, channel, name)?;
        let qp = QpId(fd.0);
        Some(match event {
            QpEvent::Request { listener, private } => {
                let (local, remote) = site.kernel.rdma.addresses(end);
                self.met(site, site.kernel.rdma.process(end.other()));
                Input::CmRequest { listener: ListenerId(listener.0), qp, local, remote, private }
            }
            QpEvent::Established(private) => {
                site.milestone(self.rank, Milestone::Connect);
                Input::CmEstablished { qp, private }
            }
            QpEvent::Rejected(private) => Input::CmRejected { qp, private },
            QpEvent::Failed(error) => Input::CmFailed { qp, error },
            QpEvent::Disconnected => Input::CmDisconnected { qp },
            QpEvent::Completion(completion) => Input::Completion { qp, completion },
        })
    }

    fn receive_datagram<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        process: ProcessId,
        fd: Fd,
    ) -> Option<Input<T>> {
        let datagram = site.kernel.datagrams.receive(&mut site.kernel.cx, process, fd)?;
        let socket = SocketId(fd.0);
        let state = self.sockets.get_mut(&socket).expect("the kernel has it open");
        state.heard.insert(datagram.from, datagram.sender);
        site.milestone(self.rank, Milestone::Accept);
        Some(Input::Datagram { socket, from: datagram.from, bytes: datagram.bytes })
    }
}

/// A dialler's lane, and how many there are. All strangers are one process, after the ranks.
#[inline]
fn lane(cx: &Context, dialler: ProcessId, ranks: u32) -> (u32, u32) {
    (dialler.0, cx.choices.handle_lanes(ranks + 1))
}
