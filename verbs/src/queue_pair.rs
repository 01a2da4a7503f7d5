//! A queue pair with its completion queue and its buffers.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use rdma_sys::*;
use tokio::io::unix::AsyncFd;

use crate::memory::{Buffer, Domain, Pool};
use crate::{Blank, Fabric, Id, Owned, Service, check, watch};

const SEND_DEPTH: u32 = 64;
/// A failed completion has no opcode, so its request's number says which queue it is from.
const SEND: u64 = 0;
const RECEIVE: u64 = 1;
/// The key that the connection manager gives every datagram queue pair.
const DATAGRAM_KEY: u32 = 0x0123_4567;
const GID_TYPE_ROCE_V2: u32 = 2;

// rdma-sys leaves this out. It is what the inline `ibv_query_gid_ex` calls, since rdma-core 32.
unsafe extern "C" {
    fn _ibv_query_gid_ex(
        context: *mut ibv_context,
        port: u32,
        index: u32,
        entry: *mut ibv_gid_entry,
        flags: u32,
        size: usize,
    ) -> i32;
}

/// Dropping it destroys the queue pair, and only then the fields, in order.
pub struct QueuePair {
    most_receives: u32,
    posted_receives: VecDeque<Buffer>,
    posted_sends: VecDeque<(Buffer, Option<Rc<AddressHandle>>)>,
    completions: Owned<ibv_cq>,
    readiness: AsyncFd<RawFd>,
    notices: Owned<ibv_comp_channel>,
    pool: Pool,
}

/// The end of the oldest work request of one queue.
pub enum Completion {
    /// A send succeeded.
    Sent,
    /// A receive was filled. A datagram begins with 40 bytes of network header.
    Received {
        /// The content.
        bytes: Vec<u8>,
        /// For a datagram, the number of the sender's queue pair.
        from: u32,
    },
    /// A send failed with this status.
    SendFailed(u32),
    /// A receive failed with this status.
    ReceiveFailed(u32),
}

/// The way to one port, for datagrams.
pub struct AddressHandle {
    raw: Owned<ibv_ah>,
    _domain: Rc<Domain>,
}

impl QueuePair {
    /// Gives `id` its queue pair, with room for so many receives.
    pub fn new(id: &Id, service: Service, receives: u32) -> io::Result<Self> {
        let (context, domain) = (id.context()?, Domain::new(id)?);
        let receives = receives.min(id.device()?.deepest_queue);
        if !id.raw().get().qp.is_null() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // SAFETY: `domain` keeps the context open. Here and as fields, these drop in the reverse
        // order of their making. `rearm` acknowledges each notice, which destroying would wait for.
        let (notices, readiness, completions) = unsafe {
            let notices = Owned::new(ibv_create_comp_channel(context), |raw| {
                _ = ibv_destroy_comp_channel(raw)
            })?;
            let readiness = watch(notices.get().fd)?;
            let size = (receives + SEND_DEPTH) as i32;
            let raw = ibv_create_cq(context, size, null_mut(), notices.as_ptr(), 0);
            let completions = Owned::new(raw, |raw| _ = ibv_destroy_cq(raw))?;
            check(ibv_req_notify_cq(raw, 0))?;
            let mut attributes = ibv_qp_init_attr {
                send_cq: raw,
                recv_cq: raw,
                cap: ibv_qp_cap {
                    max_send_wr: SEND_DEPTH,
                    max_recv_wr: receives,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: match service {
                    Service::Reliable => ibv_qp_type::IBV_QPT_RC,
                    Service::Datagram => ibv_qp_type::IBV_QPT_UD,
                },
                sq_sig_all: 1,
                ..Blank::blank()
            };
            check(rdma_create_qp(id.raw().as_ptr(), domain.raw.as_ptr(), &mut attributes))?;
            (notices, readiness, completions)
        };
        let (posted_receives, posted_sends) = (VecDeque::new(), VecDeque::new());
        Ok(Self {
            most_receives: receives,
            posted_receives,
            posted_sends,
            completions,
            readiness,
            notices,
            pool: Pool::new(domain),
        })
    }

    fn raw(&self) -> *mut ibv_qp {
        self.pool.domain.id.raw().get().qp
    }

    /// What datagrams for it are addressed to.
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair lives as long as `self`.
        unsafe { (*self.raw()).qp_num }
    }

    /// Sets how long the other end waits after finding no receive here. iWARP refuses.
    pub fn set_not_ready_wait(&mut self, wait: Duration) -> io::Result<()> {
        // The codes from 2 stand for 20 us, 30 us, 40 us, 60 us and so on.
        let micros = |code: u8| (10 + 5 * u128::from(code % 2)) << (code / 2);
        let code = (2..32).find(|&code| micros(code) >= wait.as_micros()).unwrap_or(0);
        let mut attributes = ibv_qp_attr { min_rnr_timer: code, ..Blank::blank() };
        let mask = ibv_qp_attr_mask::IBV_QP_MIN_RNR_TIMER.0 as i32;
        // SAFETY: the queue pair is live, and the attributes are only read.
        check(unsafe { ibv_modify_qp(self.raw(), &mut attributes, mask) })
    }

    /// Posts `count` receives of `size` bytes. If the queue has no room for them, the error is of
    /// the kind `QuotaExceeded`.
    pub fn post_receives(&mut self, count: u32, size: u32) -> io::Result<()> {
        // The library would answer ENOMEM, as it does when memory cannot be locked.
        let room = self.most_receives;
        if self.posted_receives.len() + count as usize > room as usize {
            let problem = format!(
                "it posted more than {room} receives on a queue pair, which has no room for more"
            );
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem));
        }
        for left in (1..=count).rev() {
            let buffer = self.pool.take(size, left)?;
            let mut element = buffer.element(size);
            let mut request =
                ibv_recv_wr { wr_id: RECEIVE, next: null_mut(), sg_list: &mut element, num_sge: 1 };
            // SAFETY: the request is copied. The buffer is kept until its completion, or until the
            // queue pair has been destroyed.
            check(unsafe { ibv_post_recv(self.raw(), &mut request, &mut null_mut()) })?;
            self.posted_receives.push_back(buffer);
        }
        Ok(())
    }

    /// Whether the send queue has room.
    pub fn can_send(&self) -> bool {
        self.posted_sends.len() < SEND_DEPTH as usize
    }

    /// Posts a send. A datagram needs a port, and the number of a queue pair there.
    pub fn post_send(
        &mut self,
        bytes: &[u8],
        to: Option<(Rc<AddressHandle>, u32)>,
    ) -> io::Result<()> {
        // SAFETY: the queue pair is live.
        let needs_address = unsafe { (*self.raw()).qp_type } == ibv_qp_type::IBV_QPT_UD;
        let len = u32::try_from(bytes.len()).ok().filter(|&len| len <= 1 << 30);
        let len =
            len.filter(|_| needs_address == to.is_some()).ok_or(io::ErrorKind::InvalidInput)?;
        // Few sizes make for much reuse, and small buffers share a page.
        let size = len.next_power_of_two().max(256);
        let mut buffer = self.pool.take(size, 4096 / size)?;
        buffer.write(bytes);
        let mut element = buffer.element(len);
        let mut request = ibv_send_wr {
            wr_id: SEND,
            sg_list: &mut element,
            num_sge: 1,
            opcode: ibv_wr_opcode::IBV_WR_SEND,
            ..Blank::blank()
        };
        if let Some((port, number)) = &to {
            request.wr.ud =
                ud_t { ah: port.raw.as_ptr(), remote_qpn: *number, remote_qkey: DATAGRAM_KEY };
        }
        // SAFETY: the request is copied. The buffer and the address are kept until its completion,
        // or until the queue pair has been destroyed.
        check(unsafe { ibv_post_send(self.raw(), &mut request, &mut null_mut()) })?;
        self.posted_sends.push_back((buffer, to.map(|(port, _)| port)));
        Ok(())
    }

    /// The next completion. If there is none, `cx` is woken when there may be.
    pub fn next_completion(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        loop {
            if let Some(completion) = self.take_completion() {
                return Some(completion);
            }
            let Poll::Ready(Ok(mut ready)) = self.readiness.poll_read_ready(cx) else {
                return None;
            };
            ready.clear_ready();
            self.rearm().ok()?;
        }
    }

    /// Each queue completes in order, so the oldest buffer is the one that comes free.
    fn take_completion(&mut self) -> Option<Completion> {
        let mut done = ibv_wc::blank();
        // SAFETY: the queue is live, and there is room for the one entry.
        if unsafe { ibv_poll_cq(self.completions.as_ptr(), 1, &mut done) } < 1 {
            return None;
        }
        let buffer = match done.wr_id {
            SEND => self.posted_sends.pop_front()?.0,
            _ => self.posted_receives.pop_front()?,
        };
        let completion = match (done.wr_id, done.status) {
            (SEND, ibv_wc_status::IBV_WC_SUCCESS) => Completion::Sent,
            (SEND, status) => Completion::SendFailed(status),
            (_, ibv_wc_status::IBV_WC_SUCCESS) => {
                Completion::Received { bytes: buffer.read(done.byte_len), from: done.src_qp }
            }
            (_, status) => Completion::ReceiveFailed(status),
        };
        self.pool.give_back(buffer);
        Some(completion)
    }

    /// Asks for notice of the next completion. Those that are already there bring none.
    fn rearm(&self) -> io::Result<()> {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel and its one queue are live.
        unsafe {
            while ibv_get_cq_event(self.notices.as_ptr(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            check(ibv_req_notify_cq(self.completions.as_ptr(), 0))
        }
    }

    /// The way to the port that `resolved` has a route to.
    pub fn address_of(&self, resolved: &Id) -> io::Result<Rc<AddressHandle>> {
        let (device, context, id) = (resolved.device()?, resolved.context()?, resolved.raw().get());
        // SAFETY: the path is null or lives as long as its identifier.
        let path = unsafe { id.route.path_rec.as_ref() }.ok_or(io::ErrorKind::HostUnreachable)?;
        let entries = (0..device.gids).filter_map(|index| {
            let (mut entry, size) = (ibv_gid_entry::blank(), size_of::<ibv_gid_entry>());
            // SAFETY: the context is open, the entry has that size, and a GID is plain bytes.
            let is_source = unsafe {
                _ibv_query_gid_ex(context, id.port_num.into(), index, &mut entry, 0, size) == 0
                    && entry.gid.raw == path.sgid.raw
            };
            is_source.then_some(entry)
        });
        // RoCE lists an address once for each of its versions, and only the second is routed.
        let source = entries.max_by_key(|entry| entry.gid_type == GID_TYPE_ROCE_V2);
        let mut attributes = ibv_ah_attr {
            grh: ibv_global_route {
                dgid: path.dgid,
                flow_label: 0,
                sgid_index: source.ok_or(io::ErrorKind::AddrNotAvailable)?.gid_index as u8,
                hop_limit: path.hop_limit.max(1),
                traffic_class: path.traffic_class,
            },
            dlid: u16::from_be(path.dlid),
            sl: path.sl,
            is_global: (device.fabric == Fabric::Roce || path.hop_limit > 1).into(),
            port_num: id.port_num,
            ..Blank::blank()
        };
        let domain = Rc::clone(&self.pool.domain);
        // SAFETY: the handle holds its domain, and each send that uses it holds the handle.
        let raw = unsafe {
            let raw = ibv_create_ah(domain.raw.as_ptr(), &mut attributes);
            Owned::new(raw, |raw| _ = ibv_destroy_ah(raw))?
        };
        Ok(Rc::new(AddressHandle { raw, _domain: domain }))
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let id = &self.pool.domain.id;
        id.disconnect();
        // SAFETY: the identifier is live and has this queue pair. After this the device touches no buffer.
        unsafe { rdma_destroy_qp(id.raw().as_ptr()) };
    }
}
