//! The connection manager's events.

use std::io;
use std::os::fd::RawFd;
use std::task::{Context, Poll};

use rdma_sys::rdma_cm_event_type as kind;
use rdma_sys::{rdma_ack_cm_event, rdma_get_cm_event};
use tokio::io::unix::AsyncFd;

use crate::{Channel, Id, IdKey, Owned, check, watch};

/// A copy of an event, which has been acknowledged.
pub struct Event {
    /// Whom it concerns. For a request, that is the listener.
    pub id: IdKey,
    /// What happened.
    pub kind: EventKind,
    /// The other end's private data.
    pub private: Vec<u8>,
}

/// What happened to an [`Id`].
pub enum EventKind {
    /// The device and the other end's hardware address are known.
    AddressResolved,
    /// The path is known.
    RouteResolved,
    /// Someone asks for a connection, which has this new identifier.
    Request(Id),
    /// The connection is up.
    Established,
    /// The other end said no, or does not listen.
    Rejected,
    /// A step of the set-up failed.
    Failed(io::Error),
    /// The other end, or the device, has gone.
    Disconnected,
    /// Nothing that matters here.
    Other,
}

/// A channel in tokio's event loop.
pub struct Events {
    readiness: AsyncFd<RawFd>,
    channel: Channel,
}

impl Events {
    /// Opens a channel of its own.
    pub fn open() -> io::Result<Self> {
        let channel = Channel::open()?;
        // SAFETY: the fields drop in order, so the descriptor is closed last.
        Ok(Self { readiness: unsafe { watch(channel.0.get().fd)? }, channel })
    }

    /// For making [`Id`]s.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// The next event. If there is none, `cx` is woken when there may be.
    pub fn next(&self, cx: &mut Context<'_>) -> Option<Event> {
        loop {
            let Poll::Ready(Ok(mut ready)) = self.readiness.poll_read_ready(cx) else {
                return None;
            };
            match next_event(&self.channel) {
                Ok(event) => return Some(event),
                // librdmacm deals with the errors of single events itself, so this means "none yet".
                Err(_) => ready.clear_ready(),
            }
        }
    }
}

fn next_event(channel: &Channel) -> io::Result<Event> {
    let mut raw = std::ptr::null_mut();
    // SAFETY: the channel is live. An event is acknowledged before this function returns, since
    // destroying its identifier would wait for that.
    let owned = unsafe {
        check(rdma_get_cm_event(channel.0.as_ptr(), &mut raw))?;
        Owned::new(raw, |raw| _ = rdma_ack_cm_event(raw))?
    };
    let event = owned.get();
    // SAFETY: both members of the union begin with the private data, which is null or has that
    // length, and lasts until the acknowledgement.
    let private = unsafe {
        let (data, len) = (event.param.conn.private_data, event.param.conn.private_data_len);
        if data.is_null() { &[] } else { std::slice::from_raw_parts(data.cast(), len.into()) }
    };
    let error = || match event.status {
        ..0 => io::Error::from_raw_os_error(-event.status),
        _ => io::ErrorKind::ConnectionAborted.into(),
    };
    let mut id = IdKey::of(event.id);
    let kind = match event.event {
        kind::RDMA_CM_EVENT_ADDR_RESOLVED => EventKind::AddressResolved,
        kind::RDMA_CM_EVENT_ROUTE_RESOLVED => EventKind::RouteResolved,
        kind::RDMA_CM_EVENT_CONNECT_REQUEST => {
            id = IdKey::of(event.listen_id);
            // SAFETY: a request brings a new identifier of this channel, which nothing else owns.
            EventKind::Request(unsafe { Id::adopt(event.id, channel)? })
        }
        kind::RDMA_CM_EVENT_ESTABLISHED => EventKind::Established,
        kind::RDMA_CM_EVENT_REJECTED => EventKind::Rejected,
        kind::RDMA_CM_EVENT_ADDR_ERROR => EventKind::Failed(io::ErrorKind::HostUnreachable.into()),
        kind::RDMA_CM_EVENT_ROUTE_ERROR
        | kind::RDMA_CM_EVENT_CONNECT_ERROR
        | kind::RDMA_CM_EVENT_UNREACHABLE => EventKind::Failed(error()),
        kind::RDMA_CM_EVENT_DISCONNECTED | kind::RDMA_CM_EVENT_DEVICE_REMOVAL => {
            EventKind::Disconnected
        }
        _ => EventKind::Other,
    };
    Ok(Event { id, kind, private: private.to_vec() })
}
