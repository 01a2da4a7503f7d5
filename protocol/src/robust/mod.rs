//! The project's own protocol: it tries every rail, proves who is at the other end, and keeps
//! messages safe across lost links.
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

use std::collections::BTreeMap;

use self::frame::Frame;
use self::handshake::{Handshake, Hello, Me, Rejection, Step};
use self::peer::{Context, Peer};
use self::plan::{Card, Rail};
use self::search::Fate;
use self::streams::{Role, Streams};
use crate::builtin::{Settings, Timer};
use crate::{Boot, Bytes, Input, NetError, Out, Port, Rank, Shared, StreamId};

const BACKLOG: u32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Robust {
    me: Me,
    settings: Shared<Settings>,
    card: Shared<Card>,
    streams: Streams,
    peers: BTreeMap<Rank, Peer>,
}

impl Robust {
    pub(crate) const MARKS: &[&str] = &[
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

    pub(crate) fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        out.listen(Port::Any, settings.backlog.unwrap_or(BACKLOG));
        Self {
            me: Me { rank: boot.rank, size: boot.size, incarnation: boot.incarnation },
            settings: settings.clone(),
            card: Shared::new(Card::new(&boot.host, &settings.mca)),
            streams: Streams::new(boot),
            peers: BTreeMap::new(),
        }
    }

    /// A faultless hello that claims a restart, and a proof made without the key.
    pub(crate) fn foreign_hello(from: Rank, to: Rank) -> Bytes {
        let rail = Rail { lower: 0, higher: 0, lane: 0, planned: true };
        let hello = Hello { from, to, incarnation: 9, rail, again: true, timeouts: 0 };
        [hello.encode([7; 16]), vec![7; 32]].concat().into()
    }

    pub(crate) fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        let of_token = |token: u64| StreamId(token as u32);
        match input {
            Input::Bound { port: Ok(port), .. } => {
                out.put(
                    postcard::to_stdvec(&Card { port, ..Card::clone(&self.card) })
                        .expect("a card is plain data"),
                );
                out.fence();
            }
            Input::Bound { port: Err(error), .. } => {
                out.fail(None, error.into(), format!("cannot listen: {error}"))
            }
            Input::Fenced => out.ready(),
            Input::Connect { peers, .. } => {
                peers.into_iter().for_each(|rank| self.with_peer(rank, out, Peer::want))
            }
            Input::Send { peer, message } => {
                self.with_peer(peer, out, |peer, cx| peer.send(message, cx))
            }
            Input::Got { rank, card } => {
                self.with_peer(rank, out, |peer, cx| peer.looked_up(&card, cx))
            }
            Input::Fired(Timer::Retry(rank)) => self.with_peer(rank, out, Peer::retry),
            Input::Fired(Timer::Acknowledge(rank)) => self.with_peer(rank, out, Peer::acknowledge),
            Input::Fired(Timer::Tick(rank)) => self.with_peer(rank, out, Peer::tick),
            Input::Fired(Timer::Stranger(stream)) => {
                out.mark("stranger timed out");
                self.streams.close(stream, out);
            }
            Input::Accepted { stream, .. } => {
                self.streams.admit(Handshake::accepted(self.me, stream), stream, out)
            }
            Input::AcceptFailed { error, .. } => {
                out.warn(None, format!("accept failed: {error}"));
                self.make_room(error, out);
            }
            Input::Connected { stream, .. } => self.shake(stream, out, Handshake::connected),
            Input::Nonce { token, nonce } => {
                self.shake(of_token(token), out, |h, out| h.nonce(nonce, out))
            }
            Input::Signed { token, mac } => {
                self.shake(of_token(token), out, |h, out| h.signed(mac, out))
            }
            Input::Verified { token, valid } => {
                self.shake(of_token(token), out, |h, out| h.verified(valid, out))
            }
            Input::Read { stream, bytes } => {
                if let Some(state) = self.streams.get(stream) {
                    state.unread.push(bytes);
                    self.shake(stream, out, |_, _| Step::Waiting);
                }
            }
            Input::DialFailed { stream, error, .. } => self.end(stream, Fate::Failed(error), out),
            Input::End { stream } | Input::Broken { stream, .. } => {
                self.end(stream, Fate::Closed, out)
            }
            _ => {}
        }
    }

    /// If every rank's dials hold all of its descriptors, none can accept. So a dial to a lower rank
    /// gives way, and the lowest rank's dials get through.
    fn make_room(&mut self, error: NetError, out: &mut Out<Timer>) {
        if let Some(stream) = self.peers.range(..self.me.rank).find_map(|(_, peer)| peer.any_dial())
        {
            self.end(stream, Fate::Failed(error), out);
        }
    }

    fn with_peer(
        &mut self,
        rank: Rank,
        out: &mut Out<Timer>,
        act: impl FnOnce(&mut Peer, &mut Context),
    ) {
        let peer = self.peers.entry(rank).or_default();
        let Self { me, settings, card, streams, .. } = self;
        let mut context = Context { me: *me, rank, settings, card, streams, out };
        act(peer, &mut context);
        peer.settle(&mut context);
    }

    /// Gives a stream's handshake an event, and then reads whatever can be read.
    fn shake(
        &mut self,
        stream: StreamId,
        out: &mut Out<Timer>,
        event: impl FnOnce(&mut Handshake, &mut Out<Timer>) -> Step,
    ) {
        let Some(state) = self.streams.get(stream) else { return };
        if let Role::Handshake(handshake) = &mut state.role {
            let step = match event(handshake, out) {
                Step::Waiting => handshake.read(&mut state.unread, out),
                step => step,
            };
            match (step, handshake.peer()) {
                (Step::Rejected(why), _) => {
                    if why == Rejection::WrongKey {
                        out.mark("wrong job key");
                    }
                    return self.end(stream, Fate::Rejected(why), out);
                }
                (Step::Proved, Some(rank)) => {
                    self.with_peer(rank, out, |peer, cx| peer.proved(stream, cx))
                }
                (Step::Admitted, Some(rank)) => {
                    self.with_peer(rank, out, |peer, cx| peer.admitted(stream, cx))
                }
                // Until it is proved, an inbound hello must leave no trace on the peer that it names.
                (_, Some(rank)) if handshake.is_dial() => {
                    self.peers.entry(rank).or_default().dial_advanced(stream)
                }
                _ => {}
            }
        }
        while let Some(state) = self.streams.get(stream)
            && let Role::Link(rank) = state.role
        {
            match Frame::read(&mut state.unread).transpose() {
                Some(frame) => {
                    self.with_peer(rank, out, |peer, cx| peer.receive(stream, frame, cx))
                }
                None => return,
            }
        }
    }

    fn end(&mut self, stream: StreamId, fate: Fate, out: &mut Out<Timer>) {
        match self.streams.get(stream).map(|state| &state.role) {
            Some(&Role::Link(rank)) => {
                self.with_peer(rank, out, |peer, cx| peer.lose(stream, Fate::Lost, cx))
            }
            Some(Role::Handshake(handshake)) => {
                match handshake.peer().filter(|_| handshake.is_dial()) {
                    Some(rank) => {
                        self.with_peer(rank, out, |peer, cx| peer.dial_failed(stream, fate, cx))
                    }
                    None => self.streams.close(stream, out),
                }
            }
            None => {}
        }
    }
}
