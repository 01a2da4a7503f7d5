//! The connection manager's equivalent of a socket.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use rdma_sys::*;
use socket2::SockAddr;

use crate::{Blank, Channel, Owned, check};

/// The simulator assumes this time too.
const RESOLVE_WITHIN_MS: i32 = 5000;
const LINK_LAYER_ETHERNET: u8 = 2;
const OPTION_LEVEL_ID: i32 = 0;
const OPTION_ACK_TIMEOUT: i32 = 3;

/// A listener, or one end of a connection. Its clones are the same one.
#[derive(Clone)]
pub struct Id(Rc<(Owned<rdma_cm_id>, Channel)>);

/// Tells live identifiers apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdKey(usize);

impl IdKey {
    pub(crate) fn of(raw: *mut rdma_cm_id) -> Self {
        Self(raw.addr())
    }
}

/// The kind of queue pair that an [`Id`] is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// RC.
    Reliable,
    /// UD.
    Datagram,
}

/// What a port is plugged into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fabric {
    /// InfiniBand.
    Infiniband,
    /// RoCE.
    Roce,
    /// iWARP.
    Iwarp,
}

/// The port of a device that an [`Id`] is bound to.
pub struct Device {
    /// Such as `mlx5_0`.
    pub name: String,
    /// The port's number, from 1.
    pub port: u8,
    /// The first entry of its GID table, or zeros. On InfiniBand it starts with the subnet's prefix.
    pub first_gid: Ipv6Addr,
    /// Its kind.
    pub fabric: Fabric,
    /// The most work requests in one queue.
    pub deepest_queue: u32,
    /// The longest datagram.
    pub mtu: usize,
    pub(crate) gids: u32,
}

/// What each end gives when it connects or accepts.
#[derive(Clone, Copy)]
pub struct Retries {
    /// Of the other end's sends that find no receive here.
    pub not_ready: u8,
    /// Of this end's sends that are not acknowledged.
    pub unacknowledged: u8,
    /// The wait for an acknowledgement.
    pub timeout: Duration,
}

impl Id {
    /// One that is bound to `address`, and so to the device behind it.
    pub fn bound(channel: &Channel, service: Service, address: SocketAddr) -> io::Result<Self> {
        let space = match service {
            Service::Reliable => rdma_port_space::RDMA_PS_TCP,
            Service::Datagram => rdma_port_space::RDMA_PS_UDP,
        };
        let (mut raw, address) = (std::ptr::null_mut(), SockAddr::from(address));
        // SAFETY: the identifier is new and of this channel. The address is only read.
        unsafe {
            check(rdma_create_id(channel.0.as_ptr(), &mut raw, std::ptr::null_mut(), space))?;
            let id = Self::adopt(raw, channel)?;
            check(rdma_bind_addr(raw, address.as_ptr().cast_mut().cast())).map(|()| id)
        }
    }

    /// # Safety
    ///
    /// `raw` must belong to `channel` and have no other owner.
    pub(crate) unsafe fn adopt(raw: *mut rdma_cm_id, channel: &Channel) -> io::Result<Self> {
        // SAFETY: its queue pair holds a clone, so that has gone first.
        let owned = Owned::new(raw, |raw| unsafe { _ = rdma_destroy_id(raw) })?;
        Ok(Self(Rc::new((owned, channel.clone()))))
    }

    pub(crate) fn raw(&self) -> &Owned<rdma_cm_id> {
        &self.0.0
    }

    /// The device's context, which stays open while this identifier lives.
    pub(crate) fn context(&self) -> io::Result<*mut ibv_context> {
        let context = self.raw().get().verbs;
        if context.is_null() { Err(io::ErrorKind::AddrNotAvailable.into()) } else { Ok(context) }
    }

    /// What its events carry.
    pub fn key(&self) -> IdKey {
        IdKey::of(self.raw().as_ptr())
    }

    /// Fails if it is bound to no one device.
    pub fn device(&self) -> io::Result<Device> {
        let context = self.context()?;
        let (mut port, mut limits) = (ibv_port_attr::blank(), ibv_device_attr::blank());
        // SAFETY: an open context points to its device, whose name ends in a zero byte.
        let (name, transport) = unsafe {
            check(___ibv_query_port(context, self.raw().get().port_num, &mut port))?;
            check(ibv_query_device(context, &mut limits))?;
            let device = &*(*context).device;
            (CStr::from_ptr(device.name.as_ptr()).to_string_lossy(), device.transport_type)
        };
        let number = self.raw().get().port_num;
        let mut gid = ibv_gid::blank();
        // SAFETY: the context is open, and a GID is plain bytes, which a failure leaves as they are.
        let first_gid = unsafe {
            ibv_query_gid(context, number, 0, &mut gid);
            Ipv6Addr::from(gid.raw)
        };
        let fabric = match (transport, port.link_layer) {
            (ibv_transport_type::IBV_TRANSPORT_IWARP, _) => Fabric::Iwarp,
            (_, LINK_LAYER_ETHERNET) => Fabric::Roce,
            _ => Fabric::Infiniband,
        };
        Ok(Device {
            name: name.into_owned(),
            port: number,
            first_gid,
            fabric,
            deepest_queue: limits.max_qp_wr.unsigned_abs(),
            mtu: 128 << port.active_mtu,
            gids: port.gid_tbl_len.unsigned_abs(),
        })
    }

    /// This end's address and the other's.
    pub fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let route = &self.raw().get().route.addr;
        // SAFETY: the unions are plain bytes, and the family says which reading of them counts.
        unsafe {
            let (own, other) = (&route.src_addr_union, &route.dst_addr_union);
            (address(own.src_sin, own.src_sin6), address(other.dst_sin, other.dst_sin6))
        }
    }

    /// Requests follow as events.
    pub fn listen(&self, backlog: i32) -> io::Result<()> {
        // SAFETY: the identifier is live.
        check(unsafe { rdma_listen(self.raw().as_ptr(), backlog) })
    }

    /// The first step towards `to`. An event follows.
    pub fn resolve_address(&self, to: SocketAddr) -> io::Result<()> {
        let (to, bound) = (SockAddr::from(to), std::ptr::null_mut());
        let to = to.as_ptr().cast_mut().cast();
        // SAFETY: the identifier is live, and the address is only read.
        check(unsafe { rdma_resolve_addr(self.raw().as_ptr(), bound, to, RESOLVE_WITHIN_MS) })
    }

    /// The second step. An event follows.
    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the identifier is live.
        check(unsafe { rdma_resolve_route(self.raw().as_ptr(), RESOLVE_WITHIN_MS) })
    }

    /// The last step, once it has a queue pair. An event follows.
    pub fn connect(&self, private: &[u8], retries: Retries) -> io::Result<()> {
        let mut parameters = self.parameters(private, retries)?;
        // SAFETY: the identifier is live, and the private data is copied.
        check(unsafe { rdma_connect(self.raw().as_ptr(), &mut parameters) })
    }

    /// Accepts a request, once it has a queue pair. An event follows.
    pub fn accept(&self, private: &[u8], retries: Retries) -> io::Result<()> {
        let mut parameters = self.parameters(private, retries)?;
        // SAFETY: the identifier is live, and the private data is copied.
        check(unsafe { rdma_accept(self.raw().as_ptr(), &mut parameters) })
    }

    /// Rejects a request.
    pub fn reject(&self, private: &[u8]) -> io::Result<()> {
        let len = length(private)?;
        // SAFETY: the identifier is live, and the private data is copied.
        check(unsafe { rdma_reject(self.raw().as_ptr(), private.as_ptr().cast(), len) })
    }

    /// Tells the connection manager that a message has arrived, so that it need not wait for the
    /// dialler's last word, which may be lost. An event follows, unless there has been one.
    pub fn notify_established(&self) {
        // SAFETY: the identifier is live. One that is established already refuses, which does no harm.
        unsafe { rdma_notify(self.raw().as_ptr(), ibv_event_type::IBV_EVENT_COMM_EST) };
    }

    /// Ends the connection at this end, which flushes the work requests of its queue pair.
    pub fn disconnect(&self) {
        // SAFETY: the identifier is live. One that never connected refuses, which does no harm.
        unsafe { rdma_disconnect(self.raw().as_ptr()) };
    }

    fn parameters(&self, private: &[u8], retries: Retries) -> io::Result<rdma_conn_param> {
        // The wait is 4.096 us times two to this power.
        let mut power = (retries.timeout.as_nanos() / 4096).max(2).ilog2().min(31) as u8;
        // SAFETY: the option is one byte, which is copied. iWARP has no use for it and may refuse.
        unsafe {
            let value = (&raw mut power).cast();
            rdma_set_option(self.raw().as_ptr(), OPTION_LEVEL_ID, OPTION_ACK_TIMEOUT, value, 1);
        }
        Ok(rdma_conn_param {
            private_data: private.as_ptr().cast(),
            private_data_len: length(private)?,
            retry_count: retries.unacknowledged,
            rnr_retry_count: retries.not_ready,
            ..Blank::blank()
        })
    }
}

fn length(private: &[u8]) -> io::Result<u8> {
    private.len().try_into().map_err(|_| io::ErrorKind::InvalidInput.into())
}

fn address(v4: libc::sockaddr_in, v6: libc::sockaddr_in6) -> SocketAddr {
    let ip = match i32::from(v4.sin_family) {
        libc::AF_INET6 => IpAddr::from(v6.sin6_addr.s6_addr).to_canonical(),
        _ => Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr)).into(),
    };
    SocketAddr::new(ip, u16::from_be(v4.sin_port))
}
