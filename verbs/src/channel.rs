//! The connection manager's channel of events.

use std::io;
use std::rc::Rc;

use rdma_sys::{rdma_create_event_channel, rdma_destroy_event_channel, rdma_event_channel};

use crate::Owned;

/// Where the events of its [`Id`](crate::Id)s arrive.
#[derive(Clone)]
pub struct Channel(pub(crate) Rc<Owned<rdma_event_channel>>);

impl Channel {
    /// Fails on a host that has no RDMA device.
    pub fn open() -> io::Result<Self> {
        // SAFETY: every `Id` holds its channel, so none is left when that is destroyed.
        let raw = unsafe {
            Owned::new(rdma_create_event_channel(), |raw| rdma_destroy_event_channel(raw))?
        };

        Ok(Self(Rc::new(raw)))
    }
}
