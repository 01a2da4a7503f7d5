//! MPICH-V's daemon: fixed addresses, one connection per peer, and no redial.
//!
//! ```text
//! dialler:   dial ──► write own rank ──► read one byte ─┬─ A: link
//!                                                       └─ other: close, and wait to be dialled
//! acceptor:  read a rank ─┬─ linked already, or dialling and higher: write R, close
//!                         └─ otherwise: write A, close own dial, link
//! ```

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::{Buf, BufMut};

use crate::arbitration::{Decision, Own, Rule};
use crate::blocking::Blocking;
use crate::family::{Config, Family, Row, Timer};
use crate::tables::{ByHandle, ByRank};
use crate::wire::{Unread, pieces};
use crate::{
    Boot, Bytes, Carrier, Input, Link, Message, NetError, Node, Out, Port, Rank, Reason, Shared,
    StreamId, Transport,
};

const BACKLOG: u32 = 5;
/// `select` takes only descriptors below this.
const FD_SETSIZE: usize = 1024;
/// Standard input, output and error, and the listener.
const OTHER_DESCRIPTORS: usize = 4;
/// A message's tag and length. The original's framing is not known, so this is ours.
const HEADER: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MpichV {
    rank: Rank,
    size: u32,
    big_endian: bool,
    /// Whether the host's limit lets descriptors outgrow `select`.
    many_descriptors: bool,
    addresses: Shared<Vec<SocketAddr>>,
    hello: Bytes,
    peers: ByRank<Peer>,
    sockets: ByHandle<Socket>,
    unidentified: u32,
    blocked_on: Option<StreamId>,
    backlog: VecDeque<Input<Timer>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    link: Option<StreamId>,
    dial: Option<StreamId>,
    /// Whether its dial was turned away, and no link has come since.
    rejected: bool,
    queued: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Socket {
    role: Role,
    unread: Unread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Unidentified,
    Dial(Rank),
    Link(Rank),
}

impl Family for MpichV {
    type Quirks = ();
    type Options = ();

    const PROFILES: &[Row<()>] = &[Row {
        protocol: "tcp",
        name: "mpich-v",
        summary: "MPICH-V: fixed addresses, and an A or R byte",
        carriers: &[Carrier::Streams],
        quirks: (),
    }];
}

impl Node for MpichV {
    type Config = Shared<Config<(), ()>>;
    type Timer = Timer;

    fn start(settings: &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        if boot.fixed_addresses.len() == boot.size as usize {
            let port = boot.fixed_addresses[boot.rank.index()].port();
            out.listen(Port::Exactly(port), settings.backlog.unwrap_or(BACKLOG));
        } else {
            out.cause("no-address-table").fail(
                None,
                Reason::Unreachable,
                "some host has no IPv4 address for the table of ranks",
            );
        }
        Self {
            rank: boot.rank,
            size: boot.size,
            big_endian: boot.host.big_endian,
            many_descriptors: boot.open_files.is_some_and(|limit| limit as usize > FD_SETSIZE),
            addresses: boot.fixed_addresses.clone(),
            hello: Self::hello(boot.rank, boot.host.big_endian),
            peers: ByRank::default(),
            sockets: ByHandle::default(),
            unidentified: 0,
            blocked_on: None,
            backlog: VecDeque::new(),
        }
    }

    #[inline]
    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        self.react_or_defer(input, out);
    }

    fn marks(_: &Self::Config) -> Vec<&'static str> {
        vec!["crossed dial refused", "crossed dial yielded"]
    }

    fn foreign_hello(_: &Self::Config, from: Rank, target: &Boot) -> Bytes {
        Self::hello(from, target.host.big_endian)
    }
}

impl MpichV {
    /// The rank as a C `int`, in the sender's byte order.
    fn hello(rank: Rank, big_endian: bool) -> Bytes {
        Bytes::copy_from_slice(&if big_endian {
            rank.0.to_be_bytes()
        } else {
            rank.0.to_le_bytes()
        })
    }

    fn track(&mut self, stream: StreamId, role: Role, out: &mut Out<Timer>) {
        self.sockets.insert(stream.0, Socket { role, unread: Unread::default() });
        if self.many_descriptors && self.sockets.len() + OTHER_DESCRIPTORS == FD_SETSIZE + 1 {
            out.violation(
                "out-of-bounds",
                "descriptor 1024 is written outside the set given to select",
            );
        }
    }

    fn close(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        self.sockets.remove(stream.0);
        out.close(stream);
    }

    fn dial(&mut self, peer: Rank, out: &mut Out<Timer>) {
        let Some(&to) = self.addresses.get(peer.index()) else { return };
        let stream = out.dial(peer, to, None);
        if let Some(earlier) = self.peers.or_default(peer).dial.replace(stream) {
            self.close(earlier, out);
        }
        self.track(stream, Role::Dial(peer), out);
    }

    fn dial_failed(
        &mut self,
        stream: StreamId,
        error: NetError,
        at_once: bool,
        out: &mut Out<Timer>,
    ) {
        let Some(Role::Dial(peer)) = self.sockets.get(stream.0).map(|socket| socket.role) else {
            return;
        };
        self.peers.or_default(peer).dial = None;
        self.close(stream, out);
        let to = self.addresses[peer.index()];
        if at_once || !matches!(error, NetError::Refused | NetError::TimedOut) {
            out.cause("dial-failed").fail(
                peer,
                error.into(),
                format!("the dial to {to} failed: {error}"),
            );
        } else {
            out.cause("dial-abandoned").warn(
                peer,
                format!("the dial to {to} failed ({error}), and MPICH-V never dials again"),
            );
        }
    }

    fn read(&mut self, stream: StreamId, bytes: Bytes, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.get_mut(stream.0) else { return };
        socket.unread.push(bytes);
        match socket.role {
            Role::Unidentified => {
                let hello = socket.unread.take_array();
                self.blocked_on = hello.is_none().then_some(stream);
                if let Some(hello) = hello {
                    let rank = if self.big_endian {
                        u32::from_be_bytes(hello)
                    } else {
                        u32::from_le_bytes(hello)
                    };
                    self.unidentified -= 1;
                    self.arbitrate(stream, Rank(rank), out);
                }
            }
            Role::Dial(peer) => {
                if let Some([answer]) = socket.unread.take_array() {
                    self.answered(stream, peer, answer, out);
                }
            }
            Role::Link(peer) => deliver(&mut socket.unread, peer, out),
        }
    }

    fn arbitrate(&mut self, stream: StreamId, peer: Rank, out: &mut Out<Timer>) {
        if peer.0 >= self.size {
            let detail =
                format!("a hello's rank, {}, indexes a table of {}", peer.0 as i32, self.size);
            out.violation("out-of-bounds", detail);
            return self.close(stream, out);
        }
        let state = self.peers.or_default(peer);
        let own = match (state.link, state.dial) {
            (Some(_), _) => Own::Connected,
            (None, Some(_)) => Own::Dialling,
            (None, None) => Own::Nothing,
        };
        if Rule::HigherDialSurvives.decide(self.rank, peer, own) == Decision::Refuse {
            if own == Own::Dialling {
                out.mark("crossed dial refused");
            }
            out.write(stream, &b"R"[..]);
            return self.close(stream, out);
        }
        out.write(stream, &b"A"[..]);
        if let Some(dial) = state.dial.take() {
            out.mark("crossed dial yielded");
            self.close(dial, out);
        }
        self.adopt(stream, peer, out);
    }

    fn answered(&mut self, stream: StreamId, peer: Rank, answer: u8, out: &mut Out<Timer>) {
        let state = self.peers.or_default(peer);
        state.dial = None;
        match (answer, state.link) {
            (b'A', None) => return self.adopt(stream, peer, out),
            (b'A', Some(_)) => {
                out.violation(
                    "assertion",
                    format!("rank {peer} accepted a dial while an older link is recorded"),
                );
                out.cause("assertion").fail(
                    peer,
                    Reason::Protocol,
                    "the daemon aborts on a failed assertion",
                );
            }
            (_, None) => state.rejected = true,
            (_, Some(_)) => {}
        }
        self.close(stream, out);
    }

    fn adopt(&mut self, stream: StreamId, peer: Rank, out: &mut Out<Timer>) {
        out.link_up(peer, Link::Stream(stream), Transport::Tcp);
        let state = self.peers.or_default(peer);
        (state.link, state.rejected) = (Some(stream), false);
        for message in std::mem::take(&mut state.queued) {
            write(stream, message, out);
        }
        if let Some(socket) = self.sockets.get_mut(stream.0) {
            socket.role = Role::Link(peer);
            deliver(&mut socket.unread, peer, out);
        }
    }

    fn ended(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        let Some(socket) = self.sockets.remove(stream.0) else { return };
        match socket.role {
            Role::Unidentified => {
                self.unidentified -= 1;
                self.blocked_on = None;
                out.close(stream);
            }
            // The original forgets the descriptor without closing it.
            Role::Dial(peer) => {
                self.peers.or_default(peer).dial = None;
                out.cause("closed-without-reply").warn(
                    peer,
                    "the dial was closed before its answer, and MPICH-V never dials again",
                );
            }
            Role::Link(peer) => {
                out.close(stream);
                out.cause("link-lost")
                    .warn(peer, "the link was lost, and MPICH-V never dials again");
                let state = self.peers.or_default(peer);
                state.link = None;
                if let Some(dial) = state.dial.take() {
                    self.close(dial, out);
                }
            }
        }
    }
}

impl Blocking<Timer> for MpichV {
    fn blocked_on(&self) -> Option<StreamId> {
        self.blocked_on
    }

    fn backlog(&mut self) -> &mut VecDeque<Input<Timer>> {
        &mut self.backlog
    }

    fn react(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Bound { port, .. } => {
                if let Err(error) = port {
                    out.cause("fixed-port-taken").warn(
                        None,
                        format!(
                            "the fixed port cannot be used ({error}), so no peer can dial this rank"
                        ),
                    );
                }
                out.ready();
            }
            Input::Connect { peers, .. } => {
                self.peers.expect(peers.len());
                self.sockets.expect(2 * peers.len());
                peers.into_iter().for_each(|peer| self.dial(peer, out))
            }
            Input::Connected { stream, .. } => out.write(stream, self.hello.clone()),
            Input::DialFailed { stream, error, at_once } => {
                self.dial_failed(stream, error, at_once, out)
            }
            Input::Accepted { stream, .. } => {
                self.unidentified += 1;
                if self.unidentified == self.size + 1 {
                    let detail = format!(
                        "more unidentified connections than the {} that the list holds",
                        self.size
                    );
                    out.violation("out-of-bounds", detail);
                }
                self.track(stream, Role::Unidentified, out);
            }
            Input::AcceptFailed { error, .. } => {
                out.cause("accept-failed").warn(None, format!("accept failed: {error}"))
            }
            Input::Read { stream, bytes } => self.read(stream, bytes, out),
            Input::End { stream } | Input::Broken { stream, .. } => self.ended(stream, out),
            Input::Audit { hung: true } => {
                for (peer, _) in self.peers.iter().filter(|(_, state)| state.rejected) {
                    out.cause("dial-rejected").warn(
                        peer,
                        "the dial was rejected with R, and MPICH-V now only waits to be dialled",
                    );
                }
            }
            Input::Send { peer, message } if peer == self.rank => out.deliver(peer, message),
            Input::Send { peer, message } => {
                let state = self.peers.or_default(peer);
                match state.link {
                    Some(stream) => write(stream, message, out),
                    None => state.queued.push(message),
                }
            }
            _ => {}
        }
    }
}

fn write(stream: StreamId, message: Message, out: &mut Out<Timer>) {
    let mut header = Vec::with_capacity(HEADER);
    header.put_u64(message.tag);
    header.put_u32(message.payload.len() as u32);
    pieces(header, message.payload).for_each(|piece| out.write(stream, piece));
}

fn deliver(unread: &mut Unread, peer: Rank, out: &mut Out<Timer>) {
    while let Some(header) = unread.peek::<HEADER>() {
        let mut header = &header[..];
        let (tag, len) = (header.get_u64(), header.get_u32() as usize);
        if len > Message::MAX_LEN {
            *unread = Unread::default();
            return out.cause("bad-length").fail(
                peer,
                Reason::Protocol,
                format!("a message claims to be {len} bytes long"),
            );
        }
        let Some(payload) = unread.take_body(HEADER, len) else { return };
        out.deliver(peer, Message { tag, payload });
    }
}
