//! A rank's listeners, streams and datagram sockets, behind the handles that its node knows them by.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use wireup_protocol::job::{DatagramRequest, StreamRequest};
use wireup_protocol::{DatagramAddr, Input, ListenerId, Port, SocketId, StreamId};

use super::rdma::Rdma;
use super::stream::Stream;
use super::wakers::{Source, Woken};
use crate::Ports;
use crate::job::RdmaOptions;
use crate::net::{Datagrams, Listener, Net, net_error};

pub(super) struct Sockets<S: Net> {
    net: S,
    ports: Ports,
    pub(super) rdma: Rdma,
    pub(super) woken: Arc<Woken>,
    listeners: BTreeMap<ListenerId, (Listener<S::Stream>, Waker)>,
    streams: BTreeMap<StreamId, Stream<S::Stream>>,
    lingering: Vec<Stream<S::Stream>>,
    datagrams: BTreeMap<SocketId, (Datagrams, Waker)>,
    /// Written to since the last flush. One system call then takes all that an event gave rise to.
    written: Vec<StreamId>,
    /// The odd handles that have been used and are free again, and the next unused one.
    free: BTreeSet<StreamId>,
    next_accepted: u32,
    buffer: Box<[u8]>,
}

impl<S: Net> Sockets<S> {
    pub(super) fn new(net: S, options: RdmaOptions) -> Self {
        let woken = Arc::default();
        Self {
            net,
            ports: options.ports,
            rdma: Rdma::new(options, &woken),
            woken,
            listeners: BTreeMap::new(),
            streams: BTreeMap::new(),
            lingering: Vec::new(),
            datagrams: BTreeMap::new(),
            written: Vec::new(),
            free: BTreeSet::new(),
            next_accepted: 1,
            buffer: vec![0; 128 << 10].into(),
        }
    }

    /// Carries out a request. Answers that are known at once go to `inputs`.
    pub(super) fn stream_call<T>(
        &mut self,
        request: StreamRequest,
        inputs: &mut VecDeque<Input<T>>,
    ) {
        match request {
            StreamRequest::Listen { listener, ip, port, backlog } => {
                let opened = self.ports.open(port, |port| self.net.listen(ip, port, backlog));
                inputs.push_back(Input::Bound {
                    listener,
                    port: opened.as_ref().map(|opened| opened.port).map_err(net_error),
                });
                let waker = self.watch(Source::Listener(listener));
                self.listeners.extend(opened.map(|opened| (listener, (opened, waker))));
            }
            StreamRequest::CloseListener { listener } => {
                self.listeners.remove(&listener);
            }
            StreamRequest::Dial { stream, to, from, .. } => {
                let dial = self.net.dial(to, from);
                inputs.extend(dial.as_ref().err().map(|error| Input::DialFailed {
                    stream,
                    error: net_error(error),
                    at_once: true,
                }));
                let waker = self.watch(Source::Stream(stream));
                self.streams.insert(stream, Stream::dialling(dial.ok(), waker));
            }
            StreamRequest::Write { stream, bytes } => {
                self.touch(stream, |state| state.queue(bytes))
            }
            StreamRequest::Shutdown { stream } => {
                self.touch(stream, |state| state.shutting_down = true)
            }
            StreamRequest::WatchWritable { stream } => {
                self.touch(stream, |state| state.wants_writable = true);
                self.woken.push(Source::Stream(stream));
            }
            StreamRequest::Close { stream } => {
                self.close(stream);
            }
        }
    }

    pub(super) fn datagram_call<T>(
        &mut self,
        request: DatagramRequest,
        inputs: &mut VecDeque<Input<T>>,
    ) {
        match request {
            DatagramRequest::Bind { socket, ip, rdma: false } => {
                let opened = self.ports.open(Port::Any, |port| self.net.bind(ip, port));
                let address = opened
                    .as_ref()
                    .map(|opened| DatagramAddr { ip, port: opened.port.into() })
                    .map_err(net_error);
                inputs.push_back(Input::DatagramBound { socket, address });
                let waker = self.watch(Source::Socket(socket));
                self.datagrams.extend(opened.map(|opened| (socket, (opened, waker))));
            }
            DatagramRequest::SendTo { socket, to, bytes }
                if self.datagrams.contains_key(&socket) =>
            {
                if let Ok(port) = u16::try_from(to.port) {
                    (self.datagrams[&socket].0.send)(&bytes, SocketAddr::new(to.ip, port));
                }
            }
            request => self.rdma.datagram_call(request, inputs),
        }
    }

    pub(super) fn flush(&mut self) {
        for stream in self.written.drain(..) {
            self.streams.get_mut(&stream).map(Stream::flush);
        }
    }

    /// The next event of any socket that has one.
    pub(super) fn next<T>(&mut self) -> Option<Input<T>> {
        while let Some(source) = self.woken.pop() {
            if let Some(input) = self.poll(source) {
                // It has not been told to wait, so it may have more.
                self.woken.push(source);
                return Some(input);
            }
        }
        None
    }

    fn poll<T>(&mut self, source: Source) -> Option<Input<T>> {
        match source {
            Source::Stream(stream) => self.streams.get_mut(&stream)?.poll(stream, &mut self.buffer),
            Source::Listener(listener) => {
                let (opened, waker) = self.listeners.get_mut(&listener)?;
                let Poll::Ready(Some(accepted)) =
                    opened.incoming.poll_next_unpin(&mut Context::from_waker(waker))
                else {
                    return None;
                };
                Some(match accepted {
                    Ok((open, local, remote)) => {
                        Input::Accepted { listener, stream: self.adopt(open), local, remote }
                    }
                    Err(error) => Input::AcceptFailed { listener, error: net_error(&error) },
                })
            }
            Source::Socket(socket) => {
                let (opened, waker) = self.datagrams.get_mut(&socket)?;
                let Poll::Ready(Some((bytes, from))) =
                    opened.incoming.poll_next_unpin(&mut Context::from_waker(waker))
                else {
                    return None;
                };
                Some(Input::Datagram {
                    socket,
                    from: DatagramAddr { ip: from.ip(), port: from.port().into() },
                    bytes,
                })
            }
            #[cfg(feature = "verbs")]
            Source::Rdma(source) => self.rdma.poll(source),
            Source::Lingering => {
                self.lingering.retain_mut(|stream| !stream.flush());
                None
            }
        }
    }

    fn adopt(&mut self, open: S::Stream) -> StreamId {
        let stream = self.free.pop_first().unwrap_or_else(|| {
            self.next_accepted += 2;
            StreamId(self.next_accepted - 2)
        });
        let waker = self.watch(Source::Stream(stream));
        self.streams.insert(stream, Stream::accepted(open, waker));
        stream
    }

    fn close(&mut self, stream: StreamId) {
        let Some(mut state) = self.streams.remove(&stream) else { return };
        self.free.extend((stream.0 % 2 == 1).then_some(stream));
        if !state.flush() {
            state.waker = self.watch(Source::Lingering);
            self.lingering.push(state);
        }
    }

    fn touch(&mut self, stream: StreamId, change: impl FnOnce(&mut Stream<S::Stream>)) {
        if let Some(state) = self.streams.get_mut(&stream) {
            change(state);
            if self.written.last() != Some(&stream) {
                self.written.push(stream);
            }
        }
    }

    /// A source registers its waker only when polled, so a new one starts out as woken.
    fn watch(&self, source: Source) -> Waker {
        self.woken.push(source);
        self.woken.waker(source)
    }
}
