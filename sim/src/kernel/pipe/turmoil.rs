//! turmoil-net's TCP as the pipe. Every workaround for it is in this file.
//!
//! - It cannot bind a source, allow one address on two hosts, or show traffic within a host. So
//!   each end talks to a made-up address that names the connection, and we rewrite packets.
//! - Its retransmission counts calls, not time. It is turned off, and the kernel never loses a
//!   segment for good.
//! - Its backlog is one global setting. Ours never fills, and the kernel keeps the real queues.
//! - It does not reopen a closed window after small reads. Its buffers are made too large to fill.
//! - Every call acts on a current host, even a drop. So each call here selects one first.

use std::future::Future;
use std::net::{IpAddr, Ipv6Addr};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use turmoil_net::shim::tokio::net::{TcpListener, TcpStream};
use turmoil_net::{EnterGuard, HostId, KernelConfig, Net, Packet, TcpFlags, TcpSegment, Transport};

use super::{End, Kind, Pipe, Read, Segment, Side};

const LISTEN_PORT: u16 = 1;
const KERNEL_PREFIX: u16 = 0xfd00;
const END_PREFIX: u16 = 0xfd01;
/// As with segmentation offload. Whether the real frames fit the path is the fabric's affair.
const MTU: u32 = 65_535;

pub(crate) struct TurmoilPipe {
    /// By slot and side.
    ends: Vec<[Option<Socket>; 2]>,
    hosts: Vec<(HostId, Option<TcpListener>)>,
    packets: Vec<Packet>,
    buffer: Vec<u8>,
    /// Collecting packets visits every socket, so it is skipped when none was touched.
    touched: bool,
    net: EnterGuard,
}

struct Socket {
    kernel: usize,
    /// Its own port and the other end's, once it has sent something.
    ports: Option<(u16, u16)>,
    generation: u16,
    handle: Handle,
}

enum Handle {
    Connecting(Pin<Box<dyn Future<Output = std::io::Result<TcpStream>>>>),
    HalfOpen,
    Open(TcpStream),
    /// Closed, though its kernel may still be sending.
    Gone,
}

fn kernel_address(kernel: usize) -> IpAddr {
    Ipv6Addr::from_bits(u128::from(KERNEL_PREFIX) << 112 | (kernel as u128 + 1)).into()
}

/// The address to which `end` sends, and from which it receives.
fn far_address(end: End) -> IpAddr {
    let (high, low) = ((end.slot >> 16) as u16, end.slot as u16);
    Ipv6Addr::new(END_PREFIX, 0, 0, 0, end.side as u16, end.generation, high, low).into()
}

fn sender(packet: &Packet) -> Option<End> {
    let IpAddr::V6(far) = packet.dst else { return None };
    let [_, _, _, _, side, generation, high, low] = far.segments();
    let side = if side == Side::Dialler as u16 { Side::Dialler } else { Side::Acceptor };
    Some(End { slot: u32::from(high) << 16 | u32::from(low), generation, side })
}

fn kind(segment: &TcpSegment) -> Kind {
    match segment.flags {
        TcpFlags { rst: true, .. } => Kind::Reset,
        TcpFlags { syn: true, ack: true, .. } => Kind::SynAck,
        TcpFlags { syn: true, .. } => Kind::Syn,
        TcpFlags { fin: true, .. } => Kind::Fin,
        _ if segment.payload.is_empty() => Kind::Ack,
        _ => Kind::Data(segment.payload.len() as u32),
    }
}

/// The kernel knows when a socket is ready, so nothing needs waking.
fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl TurmoilPipe {
    /// Its hosts cannot be added to later, so processes beyond the expected number share them.
    fn kernel_of(&self, process: usize) -> usize {
        process % self.hosts.len()
    }

    /// An end's socket, with its host made current.
    fn select(&mut self, end: End) -> Option<&mut Socket> {
        let socket = self.ends.get_mut(end.slot as usize)?[end.side as usize].as_mut()?;
        self.net.set_current(self.hosts[socket.kernel].0);
        Some(socket).filter(|socket| socket.generation == end.generation)
    }

    fn stream(&mut self, end: End) -> Option<&mut TcpStream> {
        match &mut self.select(end)?.handle {
            Handle::Open(stream) => Some(stream),
            _ => None,
        }
    }

    fn open(&mut self, end: End, kernel: usize, handle: Handle) {
        let slot = end.slot as usize;
        if self.ends.len() <= slot {
            self.ends.resize_with(slot + 1, Default::default);
        }
        self.ends[slot][end.side as usize] =
            Some(Socket { kernel, ports: None, generation: end.generation, handle });
    }

    fn inject(&mut self, to: End, kernel: usize, segment: TcpSegment) {
        self.touched = true;
        self.net.deliver(Packet {
            src: far_address(to),
            dst: kernel_address(kernel),
            ttl: 64,
            payload: Transport::Tcp(segment),
        });
    }

    /// Lets a connect or an accept finish, if it can.
    fn advance(&mut self, end: End) {
        let Some(socket) = self.select(end) else { return };
        let kernel = socket.kernel;
        let stream = match &mut socket.handle {
            Handle::Connecting(connect) => connect.as_mut().poll(&mut context()),
            // Each connection is taken the moment it is complete, so the one waiting is this one.
            Handle::HalfOpen => match &self.hosts[kernel].1 {
                Some(listener) => listener.poll_accept(&mut context()).map_ok(|(stream, _)| stream),
                None => Poll::Pending,
            },
            Handle::Open(_) | Handle::Gone => return,
        };
        if let (Poll::Ready(stream), Some(socket)) = (stream, self.select(end)) {
            socket.handle = stream.map_or(Handle::Gone, Handle::Open);
        }
    }

    fn listen(&mut self, kernel: usize) {
        let (host, listener) = &mut self.hosts[kernel];
        if listener.is_none() {
            self.net.set_current(*host);
            if let Poll::Ready(bound) =
                pin!(TcpListener::bind((kernel_address(kernel), LISTEN_PORT))).poll(&mut context())
            {
                *listener = bound.ok();
            }
        }
    }
}

impl Pipe for TurmoilPipe {
    type Body = TcpSegment;
    const IS_PROMPT: bool = false;

    fn new(kernels: usize, _connections: usize, _has_window: bool) -> Self {
        let config = KernelConfig::default()
            .mtu(MTU)
            .retx_threshold(u32::MAX)
            .default_backlog(usize::MAX)
            .send_buf_cap(usize::MAX)
            .recv_buf_cap(usize::MAX);
        let mut net = Net::with_config(config);
        let hosts =
            (0..kernels).map(|kernel| (net.add_host(kernel_address(kernel)), None)).collect();
        Self {
            ends: Vec::new(),
            hosts,
            packets: Vec::new(),
            buffer: Vec::new(),
            touched: false,
            net: net.enter(),
        }
    }

    fn dial(&mut self, end: End, process: usize) {
        let kernel = self.kernel_of(process);
        self.touched = true;
        self.open(
            end,
            kernel,
            Handle::Connecting(Box::pin(TcpStream::connect((far_address(end), LISTEN_PORT)))),
        );
        self.advance(end);
    }

    fn deliver(&mut self, to: End, process: usize, kind: Kind, segment: TcpSegment) {
        let kernel = self.kernel_of(process);
        if kind == Kind::Syn {
            self.listen(kernel);
            self.open(to, kernel, Handle::HalfOpen);
        }
        let Some(socket) = self.select(to) else { return };
        socket.ports = Some((segment.dst_port, segment.src_port));
        self.inject(to, kernel, segment);
        self.advance(to);
    }

    fn deliver_twice(&mut self, to: End, process: usize, segment: &TcpSegment) {
        self.deliver(to, process, kind(segment), segment.clone());
    }

    fn write(&mut self, end: End, bytes: Bytes) {
        self.touched = true;
        // It fails only once the end is shut down, and then the bytes have nowhere to go.
        let _ = self.stream(end).map(|stream| stream.try_write(&bytes));
    }

    fn read(&mut self, end: End, most: usize) -> Read {
        let mut buffer = std::mem::take(&mut self.buffer);
        if buffer.len() < most {
            buffer.resize(most, 0);
        }
        let read = match self.stream(end).map(|stream| stream.try_read(&mut buffer[..most])) {
            Some(Ok(0)) => Read::End,
            Some(Ok(len)) => Read::Bytes(Bytes::copy_from_slice(&buffer[..len])),
            Some(Err(_)) | None => Read::Nothing,
        };
        self.buffer = buffer;
        read
    }

    fn shutdown(&mut self, end: End) {
        self.touched = true;
        let _ = self.stream(end).map(|stream| Pin::new(stream).poll_shutdown(&mut context()));
    }

    fn close(&mut self, end: End) {
        self.touched = true;
        if let Some(socket) = self.select(end) {
            socket.handle = Handle::Gone;
        }
    }

    fn abort(&mut self, end: End) {
        let Some(&mut Socket { kernel, ports, .. }) = self.select(end) else { return };
        if let Some((dst_port, src_port)) = ports {
            let flags = TcpFlags { rst: true, ..TcpFlags::default() };
            self.inject(
                end,
                kernel,
                TcpSegment {
                    src_port,
                    dst_port,
                    seq: 0,
                    ack: 0,
                    flags,
                    window: 0,
                    payload: Bytes::new(),
                },
            );
        }
        self.ends[end.slot as usize][end.side as usize] = None;
    }

    fn egress(&mut self, sent: &mut Vec<(End, Segment<TcpSegment>)>) {
        if !std::mem::take(&mut self.touched) {
            return;
        }
        let mut packets = std::mem::take(&mut self.packets);
        self.net.egress_all(&mut packets);
        for packet in packets.drain(..) {
            let end = sender(&packet).filter(|&end| self.select(end).is_some());
            if let (Some(end), Transport::Tcp(segment)) = (end, packet.payload) {
                sent.push((end, Segment { kind: kind(&segment), body: Some(segment) }));
            }
        }
        self.packets = packets;
    }
}

impl Drop for TurmoilPipe {
    /// Closing a socket searches all of its host's, so closing every one would take quadratic time.
    /// The handles own nothing but their place in the network, which goes with the guard.
    fn drop(&mut self) {
        for socket in self.ends.drain(..).flatten().flatten() {
            self.net.set_current(self.hosts[socket.kernel].0);
            if let Handle::Open(stream) = socket.handle {
                std::mem::forget(stream);
            }
        }
        self.hosts.drain(..).for_each(|(_, listener)| std::mem::forget(listener));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIALLER: End = End { slot: 0, generation: 0, side: Side::Dialler };
    const ACCEPTOR: End = End { side: Side::Acceptor, ..DIALLER };

    /// Carries segments until there are none, and lists them.
    fn settle(sockets: &mut TurmoilPipe, acceptor_kernel: usize) -> Vec<Kind> {
        let mut kinds = Vec::new();
        loop {
            let mut sent = Vec::new();
            sockets.egress(&mut sent);
            if sent.is_empty() {
                return kinds;
            }
            for (from, Segment { kind, body }) in sent {
                kinds.push(kind);
                let kernel = if from.side == Side::Dialler { acceptor_kernel } else { 0 };
                sockets.deliver(from.other(), kernel, kind, body.unwrap());
            }
        }
    }

    fn connected(acceptor_kernel: usize) -> TurmoilPipe {
        let mut sockets = TurmoilPipe::new(2, 0, true);
        sockets.dial(DIALLER, 0);
        assert_eq!(settle(&mut sockets, acceptor_kernel), [Kind::Syn, Kind::SynAck, Kind::Ack]);
        sockets
    }

    fn read_all(sockets: &mut TurmoilPipe, end: End, most: usize) -> (usize, bool) {
        let mut total = 0;
        loop {
            match sockets.read(end, most) {
                Read::Bytes(bytes) => total += bytes.len(),
                read => return (total, matches!(read, Read::End)),
            }
        }
    }

    #[test]
    fn traffic_within_one_kernel_is_visible() {
        let mut sockets = connected(0);
        sockets.write(DIALLER, Bytes::from_static(b"hello"));
        assert_eq!(settle(&mut sockets, 0), [Kind::Data(5), Kind::Ack]);
        assert_eq!(read_all(&mut sockets, ACCEPTOR, 2), (5, false));
    }

    #[test]
    fn a_segment_that_is_held_is_never_sent_again() {
        let mut sockets = connected(1);
        let mut sent = Vec::new();
        sockets.write(DIALLER, Bytes::from_static(b"x"));
        for _ in 0..100 {
            sockets.touched = true;
            sockets.egress(&mut sent);
        }
        assert_eq!(sent.len(), 1);
    }

    #[test]
    fn unread_data_never_closes_the_window_and_outlives_a_close() {
        let mut sockets = connected(1);
        sockets.write(DIALLER, vec![0; 1 << 20].into());
        sockets.close(DIALLER);
        settle(&mut sockets, 1);
        assert_eq!(read_all(&mut sockets, ACCEPTOR, 1000), (1 << 20, true));
    }

    #[test]
    fn closing_with_unread_data_resets_and_only_that_socket() {
        let mut sockets = connected(1);
        sockets.write(DIALLER, Bytes::from_static(b"x"));
        settle(&mut sockets, 1);
        // Kernel 0 is made current, and has a socket with the same descriptor number.
        assert_eq!(read_all(&mut sockets, DIALLER, 9), (0, false));
        sockets.close(ACCEPTOR);
        assert_eq!(settle(&mut sockets, 1), [Kind::Reset]);
    }

    #[test]
    fn the_backlog_never_fills() {
        let mut sockets = TurmoilPipe::new(2, 0, true);
        (0..1100).for_each(|slot| sockets.dial(End { slot, ..DIALLER }, 0));
        assert_eq!(settle(&mut sockets, 1).len(), 3 * 1100);
    }
}
