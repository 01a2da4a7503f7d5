//! The project's own protocol: it tries every rail, proves who is at the other end, and keeps
//! messages safe across lost links. It is the same over TCP, queue pairs and loopback, alone or
//! together.
//!
//! This file routes events to connections and peers. [`handshake`] proves a connection, [`peer`]
//! decides what becomes of it, [`search`] finds rails and [`session`] carries the messages.

mod frame;
mod handshake;
mod peer;
mod plan;
mod search;
mod session;
mod streams;

use std::net::IpAddr;

use self::frame::Frame;
use self::handshake::{
    Handshake, Hello, Me, Rejection, Step, check_preamble, refusal, version_refusal,
};
use self::peer::{Context, Peer};
use self::plan::{Card, Rail};
use self::search::Fate;
use self::streams::{Handle, Io, Role, Streams};
use crate::builtin::{Settings, Timer};
use crate::cts::{Channel, Event, Queue};
use crate::tables::ByRank;
use crate::{
    Boot, Bytes, Input, ListenerId, NetError, Out, Port, QpId, Rank, Reason, Shared, Transport,
};

const BACKLOG: u32 = 4096;
const DEFAULT_QUEUE: Queue = Queue { size: 8192, num: 64, low: 48, window: 32, reserve: 4 };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Robust {
    me: Me,
    settings: Shared<Settings>,
    card: Shared<Card>,
    /// The listeners that have no port yet, each with whether it is for queue pairs.
    unbound: Vec<(ListenerId, bool)>,
    streams: Streams,
    peers: ByRank<Peer>,
}

impl Robust {
    pub(crate) fn start(
        transports: &[Transport],
        settings: &Shared<Settings>,
        boot: &Boot,
        out: &mut Out<Timer>,
    ) -> Self {
        let card = Card::new(transports, &boot.host, &settings.mca);
        let queue = settings.mca.receive_queue.unwrap_or(Some(DEFAULT_QUEUE));
        let mut unbound = Vec::new();
        if card.offers(Transport::Tcp) || card.offers(Transport::Local) {
            unbound.push((out.listen(Port::Any, settings.backlog.unwrap_or(BACKLOG)), false));
        }
        if card.offers(Transport::Cts) {
            unbound.push((out.cm_listen(Port::Any), true));
            if let Some(why) = queue
                .map_or(Some("the first is not a per-peer queue".to_owned()), |queue| {
                    queue.why_it_stalls()
                })
            {
                out.fail(
                    None,
                    Reason::Settings,
                    format!("btl_openib_receive_queues is refused: {why}"),
                );
            }
        }
        let node = Self {
            me: Me {
                rank: boot.rank,
                size: boot.size,
                version: boot.host.version,
                incarnation: boot.incarnation,
            },
            settings: settings.clone(),
            card: Shared::new(card),
            unbound,
            streams: Streams::new(boot, queue.unwrap_or(DEFAULT_QUEUE)),
            peers: ByRank::default(),
        };
        node.publish_if_bound(out);
        node
    }

    pub(crate) fn marks(transports: &[Transport]) -> Vec<&'static str> {
        let mut marks = vec![
            "chunk sent again",
            "dial timed out",
            "link displaced",
            "makeshift rail used",
            "peer restarted",
            "silent link closed",
            "stranger evicted",
            "stranger timed out",
            "surplus connection declined",
            "wrong job key",
        ];
        if transports.contains(&Transport::Cts) {
            marks.extend(["credit message sent", "CTS came before the connection"]);
        }
        marks.extend((transports.len() > 1).then_some("fell back to TCP"));
        marks
    }

    /// A faultless hello that claims a restart, and a proof made without the key.
    pub(crate) fn foreign_hello(from: Rank, target: &Boot) -> Bytes {
        let rail = Rail {
            lower: 0,
            higher: 0,
            lane: 0,
            planned: true,
            transport: Transport::Tcp,
            exclusivity: 0,
        };
        let hello = Hello { from, to: target.rank, incarnation: 9, rail, again: true, timeouts: 0 };
        [hello.encode(target.host.version, [7; 16]), vec![7; 32]].concat().into()
    }

    pub(crate) fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        let (of_token, of_stream, of_qp) = (Handle::from_token, Handle::Stream, Handle::QueuePair);
        match input {
            Input::Bound { listener, port: Ok(port) } => self.bound(listener, port, out),
            Input::Bound { port: Err(error), .. } => {
                out.fail(None, error.into(), format!("cannot listen: {error}"))
            }
            Input::Fenced => out.ready(),
            Input::Connect { peers, .. } => {
                self.peers.expect(peers.len());
                peers.into_iter().for_each(|rank| self.with_peer(rank, out, Peer::want))
            }
            Input::Send { peer, message } if peer == self.me.rank => out.deliver(peer, message),
            Input::Send { peer, message } => {
                self.with_peer(peer, out, |peer, cx| peer.send(message, cx))
            }
            Input::Got { rank, card } => {
                self.with_peer(rank, out, |peer, cx| peer.looked_up(&card, cx))
            }
            Input::Audit { .. } => self.streams.audit(out),

            Input::Fired(Timer::Retry(rank)) => self.with_peer(rank, out, Peer::retry),
            Input::Fired(Timer::Acknowledge(rank)) => self.with_peer(rank, out, Peer::acknowledge),
            Input::Fired(Timer::Tick(rank)) => self.with_peer(rank, out, Peer::tick),
            Input::Fired(Timer::Stranger(token)) => {
                out.mark("stranger timed out");
                self.streams.close(of_token(token), out);
            }

            Input::Nonce { token, nonce } => {
                self.shake(of_token(token), out, |h, io| h.nonce(nonce, io))
            }
            Input::Signed { token, mac } => {
                self.shake(of_token(token), out, |h, io| h.signed(mac, io))
            }
            Input::Verified { token, valid } => {
                self.shake(of_token(token), out, |h, io| h.verified(valid, io))
            }

            Input::Accepted { stream, .. } => {
                self.streams.accept_stream(Handshake::accepted(self.me), stream, out)
            }
            Input::AcceptFailed { error, .. } => self.make_room(error, out),
            Input::Connected { stream, .. } => {
                self.shake(of_stream(stream), out, Handshake::connected)
            }
            Input::Read { stream, bytes } => self.read(of_stream(stream), bytes, out),
            Input::DialFailed { stream, error, .. } => {
                self.end(of_stream(stream), Fate::Failed(error), out)
            }
            Input::End { stream } | Input::Broken { stream, .. } => {
                self.end(of_stream(stream), Fate::Closed, out)
            }

            Input::CmRequest { qp, local, private, .. } => {
                self.requested(qp, local.ip(), &private, out)
            }
            Input::CmEstablished { qp, .. } => self.on_channel(qp, out, Channel::established),
            Input::Completion { qp, completion } => {
                self.on_channel(qp, out, |channel, out| channel.completed(completion, out))
            }
            Input::CmRejected { qp, private } => {
                let gives_reason = private.iter().any(|&byte| byte != 0);
                self.end(
                    of_qp(qp),
                    if gives_reason {
                        Fate::Rejected(refusal(&private))
                    } else {
                        Fate::Failed(NetError::Refused)
                    },
                    out,
                );
            }
            Input::CmFailed { qp, error } => self.end(of_qp(qp), Fate::Failed(error), out),
            Input::CmDisconnected { qp } => self.end(of_qp(qp), Fate::Closed, out),
            _ => {}
        }
    }

    fn bound(&mut self, listener: ListenerId, port: u16, out: &mut Out<Timer>) {
        let Some(at) = self.unbound.iter().position(|&(unbound, _)| unbound == listener) else {
            return;
        };
        let mut card = Card::clone(&self.card);
        *if self.unbound.remove(at).1 { &mut card.cm_port } else { &mut card.stream_port } = port;
        self.card = Shared::new(card);
        self.publish_if_bound(out);
    }

    fn publish_if_bound(&self, out: &mut Out<Timer>) {
        if self.unbound.is_empty() {
            out.put(postcard::to_stdvec(&*self.card).expect("a card is plain data"));
            out.fence();
        }
    }

    /// If every rank's dials hold all of its descriptors, none can accept. So a dial to a lower rank
    /// gives way, and the lowest rank's dials get through.
    fn make_room(&mut self, error: NetError, out: &mut Out<Timer>) {
        out.warn(None, format!("accept failed: {error}"));
        let lower = self.peers.iter().take_while(|&(rank, _)| rank < self.me.rank);
        let dial = lower.filter_map(|(_, peer)| peer.any_dial()).next();
        if let Some(stream) = dial {
            self.end(stream, Fate::Failed(error), out);
        }
    }

    fn with_peer(
        &mut self,
        rank: Rank,
        out: &mut Out<Timer>,
        act: impl FnOnce(&mut Peer, &mut Context),
    ) {
        let peer = self.peers.or_default(rank);
        let Self { me, settings, card, streams, .. } = self;
        let mut context = Context { me: *me, rank, settings, card, streams, out };
        act(peer, &mut context);
        peer.settle(&mut context);
    }

    fn requested(&mut self, qp: QpId, local: IpAddr, private: &[u8], out: &mut Out<Timer>) {
        let mut own =
            self.card.nics.iter().filter(|nic| nic.nets.iter().any(|net| net.addr() == local));
        match (check_preamble(private, self.me.version), own.find_map(|nic| nic.fabric)) {
            (Ok(()), Some(fabric)) => {
                self.streams.accept_queue_pair(Handshake::accepted(self.me), qp, fabric, out)
            }
            (Err(Rejection::WrongVersion(_)), _) => {
                out.cm_reject(qp, version_refusal(self.me.version))
            }
            _ => out.cm_reject(qp, Bytes::new()),
        }
    }

    fn on_channel(
        &mut self,
        qp: QpId,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Channel, &mut Out<Timer>) -> Event,
    ) {
        let handle = Handle::QueuePair(qp);
        let Some(channel) =
            self.streams.get(handle).and_then(|stream| stream.channel.as_deref_mut())
        else {
            return;
        };
        match step(channel, out) {
            Event::Connected if self.streams.handshake(handle).is_some_and(Handshake::is_dial) => {
                self.shake(handle, out, Handshake::connected)
            }
            Event::None | Event::Connected => {}
            Event::Read(bytes) => self.read(handle, bytes, out),
            Event::Failed(error) => self.end(handle, Fate::WorkFailed(error), out),
            Event::Malformed(_) => self.end(handle, Fate::Rejected(Rejection::Junk), out),
        }
    }

    fn read(&mut self, handle: Handle, bytes: Bytes, out: &mut Out<Timer>) {
        if let Some(stream) = self.streams.get(handle) {
            stream.unread.push(bytes);
            self.shake(handle, out, |_, _| Step::Waiting);
        }
    }

    /// Gives a connection's handshake an event, and then reads whatever can be read.
    fn shake(
        &mut self,
        handle: Handle,
        out: &mut Out<Timer>,
        event: impl FnOnce(&mut Handshake, &mut Io) -> Step,
    ) {
        let Some(stream) = self.streams.get(handle) else { return };
        if let (Role::Handshake(handshake), unread, mut io) = stream.parts(handle, out) {
            let step = match event(handshake, &mut io) {
                Step::Waiting => handshake.read(unread, &mut io),
                step => step,
            };
            match (step, handshake.peer(), handshake.is_dial()) {
                (Step::Rejected(why), ..) => {
                    if why == Rejection::WrongKey {
                        out.mark("wrong job key");
                    }
                    return self.end(handle, Fate::Rejected(why), out);
                }
                (Step::Proved, Some(rank), _) => {
                    self.with_peer(rank, out, |peer, cx| peer.proved(handle, cx))
                }
                (Step::Admitted, Some(rank), _) => {
                    self.with_peer(rank, out, |peer, cx| peer.admitted(handle, cx))
                }
                // Until it is proved, an inbound hello must leave no trace on the peer that it names.
                (_, Some(rank), true) => self.peers.or_default(rank).dial_advanced(handle),
                _ => {}
            }
        }
        while let Some(stream) = self.streams.get(handle)
            && let Role::Link(rank) = stream.role
        {
            match Frame::read(&mut stream.unread).transpose() {
                Some(frame) => {
                    self.with_peer(rank, out, |peer, cx| peer.receive(handle, frame, cx))
                }
                None => return,
            }
        }
    }

    fn end(&mut self, handle: Handle, fate: Fate, out: &mut Out<Timer>) {
        match self.streams.get(handle).map(|stream| &stream.role) {
            Some(&Role::Link(rank)) => {
                let fate = if let Fate::WorkFailed(_) = fate { fate } else { Fate::Lost };
                self.with_peer(rank, out, |peer, cx| peer.lose(handle, fate, cx));
            }
            Some(Role::Handshake(handshake)) => {
                match handshake.peer().filter(|_| handshake.is_dial()) {
                    Some(rank) => {
                        self.with_peer(rank, out, |peer, cx| peer.dial_failed(handle, fate, cx))
                    }
                    None => self.streams.close(handle, out),
                }
            }
            None => {}
        }
    }
}
