//! A rank's RDMA listeners, queue pairs and datagram queues, behind the handles of its node.

mod connection;
mod datagrams;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Waker};

use rustix::io::Errno;

use wireup_protocol::job::{DatagramRequest, QpRequest, Report};
use wireup_protocol::{Bytes, DatagramAddr, Input, ListenerId, Port, QpId, Reason, SocketId};
use wireup_verbs::{Channel, Event, EventKind, Events, Id, IdKey, Service};

use self::connection::Connection;
use self::datagrams::Datagrams;
use super::wakers::{self, Woken};
use crate::job::RdmaOptions;
use crate::net::net_error;

/// The most that Linux allows by default.
const BACKLOG: i32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Manager,
    QueuePair(QpId),
    Socket(SocketId),
}

pub(super) struct Rdma {
    options: RdmaOptions,
    woken: Arc<Woken>,
    /// Opened when first needed, since that fails on a host that has no device.
    manager: Option<Events>,
    listeners: BTreeMap<ListenerId, Id>,
    connections: BTreeMap<QpId, Connection>,
    handles: BTreeMap<IdKey, QpId>,
    sockets: BTreeMap<SocketId, Datagrams>,
    /// Memory could not be locked, or a queue was overfilled. That ends the job.
    pub(super) shortage: Option<Report>,
}

impl Rdma {
    pub(super) fn new(options: RdmaOptions, woken: &Arc<Woken>) -> Self {
        Self {
            options,
            woken: Arc::clone(woken),
            manager: None,
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            handles: BTreeMap::new(),
            sockets: BTreeMap::new(),
            shortage: None,
        }
    }

    /// Carries out a request. Answers that are known at once go to `inputs`.
    pub(super) fn qp_call<T>(&mut self, request: QpRequest, inputs: &mut VecDeque<Input<T>>) {
        match request {
            QpRequest::Listen { listener, port } => {
                let opened = self.listen(port);
                let port = opened.as_ref().map(|id| id.addresses().0.port()).map_err(net_error);
                inputs.push_back(Input::Bound { listener, port });
                self.listeners.extend(opened.map(|id| (listener, id)));
            }
            QpRequest::CloseListener { listener } => _ = self.listeners.remove(&listener),
            QpRequest::Connect { qp, to, from, private, params, .. } => {
                let id = self.bound(Service::Reliable, SocketAddr::new(from, 0));
                match id.and_then(|id| id.resolve_address(to).map(|()| id)) {
                    Ok(id) => {
                        self.keep(qp, Connection::dialling(id, private, params, self.options))
                    }
                    Err(error) => {
                        inputs.push_back(Input::CmFailed { qp, error: net_error(&error) })
                    }
                }
            }
            QpRequest::Accept { qp, private, params } => {
                self.on_connection(qp, |connection| connection.accept(&private, params))
            }
            QpRequest::PostReceives { qp, count, size } => {
                self.on_connection(qp, |connection| connection.post_receives(count, size))
            }
            QpRequest::PostSend { qp, bytes } => {
                self.on_connection(qp, |connection| connection.post_send(bytes))
            }
            QpRequest::Reject { qp, private } => {
                // If this fails, closing the identifier rejects the request too.
                let _ = self.close(qp).map(|connection| connection.id.reject(&private));
            }
            QpRequest::Close { qp } => {
                self.close(qp);
            }
        }
    }

    pub(super) fn datagram_call<T>(
        &mut self,
        request: DatagramRequest,
        inputs: &mut VecDeque<Input<T>>,
    ) {
        match request {
            DatagramRequest::Bind { socket, ip, .. } => {
                let opened = self.channel().and_then(|channel| Datagrams::open(channel, ip));
                let address = opened.as_ref().map(Datagrams::address).map_err(|error| {
                    self.note_shortage(error);
                    net_error(error)
                });
                inputs.push_back(Input::DatagramBound { socket, address });
                self.sockets.extend(opened.map(|opened| (socket, opened)));
                self.wake(Source::Socket(socket));
            }
            DatagramRequest::SendTo { socket, to, bytes } => self.send_to(socket, to, &bytes),
        }
    }

    /// The next thing to tell the node about `source`, if there is one.
    pub(super) fn poll<T>(&mut self, source: Source) -> Option<Input<T>> {
        let waker = self.waker(source);
        let cx = &mut Context::from_waker(&waker);
        match source {
            Source::Manager => loop {
                let event = self.manager.as_ref()?.next(cx)?;
                if let Some(request) = self.dispatch(event) {
                    return Some(request);
                }
            },
            Source::QueuePair(qp) => {
                let input = self.connections.get_mut(&qp)?.poll(qp, cx);
                self.on_connection(qp, Connection::send_waiting);
                input
            }
            Source::Socket(socket) => {
                let received = self.sockets.get_mut(&socket)?.poll(cx);
                let (from, bytes) =
                    received.inspect_err(|error| self.note_shortage(error)).ok()??;
                Some(Input::Datagram { socket, from, bytes })
            }
        }
    }

    fn dispatch<T>(&mut self, Event { id: key, kind, private }: Event) -> Option<Input<T>> {
        let private = Bytes::from(private);
        if let EventKind::Request(id) = kind {
            let (&listener, _) = self.listeners.iter().find(|(_, id)| id.key() == key)?;
            let qp = (1..).step_by(2).map(QpId).find(|qp| !self.connections.contains_key(qp))?;
            let (local, remote) = id.addresses();
            self.keep(qp, Connection::requested(id, self.options));
            return Some(Input::CmRequest { listener, qp, local, remote, private });
        }
        if let Some(&qp) = self.handles.get(&key) {
            self.on_connection(qp, |connection| connection.hear(kind, private));
            self.wake(Source::QueuePair(qp));
        } else if let Some(socket) = self.sockets.values_mut().find(|socket| socket.awaits(key)) {
            socket.hear(key, &kind).unwrap_or_else(|error| self.note_shortage(&error));
        }
        None
    }

    fn channel(&mut self) -> io::Result<Channel> {
        let manager = self.manager.take().map_or_else(Events::open, Ok)?;
        self.wake(Source::Manager);
        Ok(self.manager.insert(manager).channel().clone())
    }

    fn bound(&mut self, service: Service, address: SocketAddr) -> io::Result<Id> {
        Id::bound(&self.channel()?, service, address)
    }

    fn listen(&mut self, port: Port) -> io::Result<Id> {
        // Where it is needed, the IPv6 wildcard takes both families.
        let everywhere: IpAddr = if self.options.ipv6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        self.options.ports.open(port, |port| {
            let id = self.bound(Service::Reliable, SocketAddr::new(everywhere, port))?;
            id.listen(BACKLOG).map(|()| id)
        })
    }

    fn send_to(&mut self, socket: SocketId, to: DatagramAddr, bytes: &[u8]) {
        if let Some(Err(error)) = self.sockets.get_mut(&socket).map(|open| open.send(to, bytes)) {
            self.note_shortage(&error);
        }
    }

    fn keep(&mut self, qp: QpId, connection: Connection) {
        self.handles.insert(connection.id.key(), qp);
        self.connections.insert(qp, connection);
    }

    fn close(&mut self, qp: QpId) -> Option<Connection> {
        self.connections.remove(&qp).inspect(|closed| _ = self.handles.remove(&closed.id.key()))
    }

    /// An error ends the connection, and the node hears of it as of any other end.
    fn on_connection(&mut self, qp: QpId, act: impl FnOnce(&mut Connection) -> io::Result<()>) {
        let Some(connection) = self.connections.get_mut(&qp) else { return };
        if let Err(error) = act(connection) {
            connection.break_off(&error);
            self.note_shortage(&error);
            self.wake(Source::QueuePair(qp));
        }
    }

    fn note_shortage(&mut self, error: &io::Error) {
        if error.kind() == io::ErrorKind::QuotaExceeded {
            let detail = error.to_string();
            self.shortage = Some(Report::Violation { name: "bad-handle".into(), detail });
        } else if is_shortage(error) {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
            let limit = limit.map_or("none".to_owned(), |bytes| format!("{} KiB", bytes >> 10));
            let detail = format!("cannot lock memory for its buffers (limit: {limit})");
            self.shortage =
                Some(Report::Failed { peer: None, reason: Reason::LockedMemory, detail });
        }
    }

    fn waker(&self, source: Source) -> Waker {
        self.woken.waker(wakers::Source::Rdma(source))
    }

    fn wake(&self, source: Source) {
        self.woken.push(wakers::Source::Rdma(source));
    }
}

/// The kernel answers EPERM when the limit is zero.
fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOMEM | Errno::PERM))
}
