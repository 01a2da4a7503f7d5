//! The project's own protocol: it tries every rail, proves who is at the other end, and keeps
//! messages safe across lost links. It is the same over TCP, queue pairs and loopback, alone or
//! together.
//!
//! This file routes events to connections and peers. [`handshake`] proves a connection, [`peer`]
//! decides what becomes of it, [`search`] finds rails and [`session`] carries the messages.

mod frame;
mod handshake;
mod links;
mod peer;
mod plan;
mod profiles;
mod search;
mod session;
mod streams;

use std::net::IpAddr;
use std::time::Duration;

use self::frame::Frame;
use self::handshake::{
    Handshake, Hello, Me, Rejection, Step, check_preamble, refusal, version_refusal,
};
use self::peer::{Context, Peer};
use self::plan::{Card, Rail};
use self::profiles::{ACKNOWLEDGE, PROBE, Quirks, RETRY, SILENCE, STRANGER, Settings, Timer};
use self::search::Fate;
use self::streams::{Handle, Io, Role, Streams};
use crate::cts::{Channel, Event, Queue};
use crate::family::{Family, Row};
use crate::tables::ByRank;
use crate::{
    Boot, Bytes, Input, ListenerId, NetError, Node, Out, Port, QpId, Rank, Reason, Shared,
    Transport,
};

const BACKLOG: u32 = 4096;
const PROBE_GAP: Duration = Duration::from_secs(1);
const DEFAULT_QUEUE: Queue = Queue { size: 8192, num: 64, low: 48, window: 32, reserve: 4 };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Robust {
    me: Me,
    settings: Shared<Settings>,
    /// Without its ports, which differ from run to run.
    card: Shared<Card>,
    stream_port: u16,
    cm_port: u16,
    /// Whether it has run out of descriptors or ports. From then on a peer gets no second stream.
    frugal: bool,
    /// The rounds of probing that were started since accepting last worked.
    probes: u32,
    /// The listeners that have no port yet, each with whether it is for queue pairs.
    unbound: Vec<(ListenerId, bool)>,
    streams: Streams,
    peers: ByRank<Peer>,
}

impl Family for Robust {
    type Quirks = Quirks;
    type Options = ();

    const PROFILES: &[Row<Quirks>] = profiles::PROFILES;
}

impl Node for Robust {
    type Config = Shared<Settings>;
    type Timer = Timer;

    fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let card = Card::new(settings.quirks.transports, &boot.host, settings);
        let queue = settings.receive_queue.per_peer(DEFAULT_QUEUE);
        let mut unbound = Vec::new();
        if card.offers(Transport::Tcp) || card.offers(Transport::Local) {
            unbound.push((out.listen(Port::Any, settings.backlog.unwrap_or(BACKLOG)), false));
        }
        if card.offers(Transport::Cts) {
            unbound.push((out.cm_listen(Port::Any), true));
            if let Some(why) = queue
                .map_or(Some("it is not a per-peer queue".to_owned()), |queue| {
                    queue.why_it_stalls()
                })
            {
                out.cause("bad-receive-queue").fail(
                    None,
                    Reason::Settings,
                    format!("the receive queue that was set is refused: {why}"),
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
            stream_port: 0,
            cm_port: 0,
            frugal: false,
            probes: 0,
            unbound,
            streams: Streams::new(boot, queue.unwrap_or(DEFAULT_QUEUE)),
            peers: ByRank::default(),
        };
        node.publish_if_bound(out);
        node
    }

    fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
        let transports = settings.quirks.transports;
        let mut marks = vec![
            "chunk sent again",
            "dial timed out",
            "link displaced",
            "link overdue",
            "makeshift rail used",
            "peer restarted",
            "silent link closed",
            "slow link answered",
            "spare connection closed",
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

    /// Peers meet only in `frugal`, which takes a limit on the host, and in evicting strangers.
    fn keeps_peers_apart(_: &Shared<Settings>) -> bool {
        true
    }

    fn peer_of(&self, timer: &Timer) -> Option<Rank> {
        matches!(timer.kind, RETRY | ACKNOWLEDGE | SILENCE).then(|| timer.rank())
    }

    /// A faultless hello that claims a restart, and a proof made without the key.
    fn foreign_hello(_: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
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

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        let (of_token, of_stream, of_qp) = (Handle::from_token, Handle::Stream, Handle::QueuePair);
        match input {
            Input::Bound { listener, port: Ok(port) } => self.bound(listener, port, out),
            Input::Bound { port: Err(error), .. } => out.cause("cannot-listen").fail(
                None,
                error.into(),
                format!("cannot listen: {error}"),
            ),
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

            Input::Fired(timer) => match timer.kind {
                RETRY => self.with_peer(timer.rank(), out, Peer::retry),
                ACKNOWLEDGE => self.with_peer(timer.rank(), out, Peer::acknowledge),
                SILENCE => self.with_peer(timer.rank(), out, Peer::tick),
                PROBE => self.probe_links(out),
                STRANGER => {
                    out.mark("stranger timed out");
                    self.streams.close(of_token(timer.key), out);
                }
                _ => unreachable!("only a timer that the node set can fire"),
            },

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
                if std::mem::take(&mut self.probes) > 0 {
                    out.cancel_timer(PROBE.only());
                }
                self.streams.accept_stream(Handshake::accepted(self.me), stream, out)
            }
            Input::AcceptFailed { error, .. } => self.make_room(error, out),
            Input::Connected { stream, .. } => {
                self.shake(of_stream(stream), out, Handshake::connected)
            }
            Input::Read { stream, bytes } => self.read(of_stream(stream), bytes, out),
            Input::DialFailed { stream, error, .. } => {
                self.dial_failed(of_stream(stream), error, out)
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
}

impl Robust {
    fn bound(&mut self, listener: ListenerId, port: u16, out: &mut Out<Timer>) {
        let Some(at) = self.unbound.iter().position(|&(unbound, _)| unbound == listener) else {
            return;
        };
        match self.unbound.remove(at) {
            (_, true) => self.cm_port = port,
            (_, false) => self.stream_port = port,
        }
        self.publish_if_bound(out);
    }

    fn publish_if_bound(&self, out: &mut Out<Timer>) {
        if self.unbound.is_empty() {
            let Self { stream_port, cm_port, .. } = *self;
            let card = Card { stream_port, cm_port, ..Card::clone(&self.card) };
            out.put(postcard::to_stdvec(&card).expect("a card is plain data"));
            out.fence();
        }
    }

    fn dial_failed(&mut self, dial: Handle, error: NetError, out: &mut Out<Timer>) {
        use NetError::{AddressInUse, AddressNotAvailable, TooManyOpenFiles};
        let peer = self.streams.handshake(dial).and_then(Handshake::peer);
        let starves =
            peer.and_then(|rank| self.peers.get(rank)).is_some_and(|peer| peer.depends_on(dial));
        if starves && matches!(error, TooManyOpenFiles | AddressInUse | AddressNotAvailable) {
            self.close_a_spare(out);
        }
        self.end(dial, Fate::Failed(error), out);
    }

    /// Each peer gets a link before any gets a second. Says whether there was a stream to spare.
    fn close_a_spare(&mut self, out: &mut Out<Timer>) -> bool {
        self.frugal = true;
        let spares = self.peers.iter().filter_map(|(rank, peer)| Some((rank, peer.spare()?)));
        let spare = spares.max_by_key(|&(_, (_, frees_a_port))| frees_a_port);
        if let Some((rank, (stream, _))) = spare {
            self.with_peer(rank, out, |peer, cx| peer.give_up_spare(stream, cx));
        }
        spare.is_some()
    }

    /// An idle link may be dead, and hold the descriptor that its own peer needs to come back. A
    /// driver need not say again that accepting fails, so this repeats until one succeeds.
    fn probe_links(&mut self, out: &mut Out<Timer>) {
        let ranks: Vec<Rank> = self.peers.iter().map(|(rank, _)| rank).collect();
        ranks.into_iter().for_each(|rank| self.with_peer(rank, out, Peer::probe));
        self.probes += 1;
        if PROBE_GAP * self.probes < self.settings.deadline {
            out.set_timer(PROBE.only(), PROBE_GAP);
        }
    }

    /// If every rank's dials hold all of its descriptors, none can accept. So a dial to a lower rank
    /// gives way, and the lowest rank's dials get through.
    fn make_room(&mut self, error: NetError, out: &mut Out<Timer>) {
        out.cause("accept-failed").warn(None, format!("accept failed: {error}"));
        if self.close_a_spare(out) {
            return;
        }
        if self.probes == 0 {
            out.set_timer(PROBE.only(), PROBE_GAP);
            self.probes = 1;
        }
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
        if self.frugal {
            peer.be_frugal();
        }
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
