//! Open MPI's point-to-point stack: the `ob1` message layer, `r2` selection, and the TCP transport.

mod fragment;
mod messaging;
mod tcp;
mod tcp_wire;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use self::fragment::Fragment;
use self::messaging::{Action, Exchange};
use self::tcp::{TcpBtl, TcpCard};
use self::tcp_wire::Name;
use crate::blocking::Blocking;
use crate::builtin::{Settings, Timer};
use crate::pairing::Scheme;
use crate::selection::{Rules, Selection, TransportId};
use crate::wire::Malformed;
use crate::{Boot, Bytes, Input, Message, Out, Rank, Reason, Shared, StreamId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ob1 {
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    /// Or why it is off. Its modules are the selection's transports, in order.
    tcp: Result<TcpBtl, String>,
    selection: Selection,
    peers: BTreeMap<Rank, Peer>,
    backlog: VecDeque<Input<Timer>>,
}

/// Peers are added on first use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Peer {
    LookingUp(Vec<Request>),
    Added(Exchange),
    Unreachable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Request {
    Connect,
    Send(Message),
}

/// What a transport tells the layers above it.
enum Event {
    /// A hello names a rank that has not been added yet.
    NeedsPeer(Rank),
    Received {
        peer: Rank,
        module: usize,
        fragment: Bytes,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct Card {
    host: String,
    big_endian: bool,
    tcp: Option<TcpCard>,
}

impl Ob1 {
    pub(crate) fn start(
        scheme: Scheme,
        settings: &Shared<Settings>,
        boot: &Boot,
        out: &mut Out<Timer>,
    ) -> Self {
        let boot = Shared::new(boot.clone());
        let tcp = TcpBtl::start(scheme, settings, &boot, out);
        let mut selection = Selection::new(Rules::R2);
        for figures in tcp.iter().flat_map(TcpBtl::figures) {
            selection.add_transport("tcp", figures);
        }
        let (peers, backlog) = Default::default();
        let node = Self { boot, settings: settings.clone(), tcp, selection, peers, backlog };
        if let Err(why) = &node.tcp {
            out.warn(None, format!("TCP is turned off: {why}"));
            node.publish(None, out);
        }
        node
    }

    pub(crate) fn foreign_hello(scheme: Scheme, from: Rank, target: &Boot) -> Bytes {
        Name { job: !target.job, rank: from }.hello(scheme)
    }

    fn publish(&self, tcp: Option<TcpCard>, out: &mut Out<Timer>) {
        let card =
            Card { host: self.boot.host.name.clone(), big_endian: self.boot.host.big_endian, tcp };
        out.put(postcard::to_stdvec(&card).expect("a card is plain data"));
        out.fence();
    }

    fn peer(&mut self, peer: Rank, out: &mut Out<Timer>) -> &mut Peer {
        self.peers.entry(peer).or_insert_with(|| {
            out.get(peer);
            Peer::LookingUp(Vec::new())
        })
    }

    fn request(&mut self, peer: Rank, request: Request, out: &mut Out<Timer>) {
        match self.peer(peer, out) {
            Peer::LookingUp(waiting) => return waiting.push(request),
            Peer::Unreachable(why) => return out.fail(peer, Reason::Unreachable, why.clone()),
            Peer::Added(_) => {}
        }
        match request {
            Request::Send(message) => {
                self.exchange(peer, out, |exchange, way| exchange.send(message, way))
            }
            Request::Connect => self.exchange(peer, out, |_, way| way.connect()),
        }
    }

    fn add_peer(&mut self, peer: Rank, card: &[u8], out: &mut Out<Timer>) {
        let card: Card = postcard::from_bytes(card).unwrap_or_default();
        let mut events = Vec::new();
        let reached = match &mut self.tcp {
            Ok(tcp) => tcp.add_peer(peer, &card, &mut events, out),
            Err(_) => Vec::new(),
        };
        let same_architecture = card.big_endian == self.boot.host.big_endian;
        let added =
            match self.selection.add_peer(peer, same_architecture, |id| reached.contains(&id.0)) {
                Ok(()) => Peer::Added(Exchange::default()),
                Err(report) => Peer::Unreachable(match (&self.tcp, &card.tcp) {
                    (Err(why), _) => format!("{report}: TCP is turned off, because {why}"),
                    (Ok(_), None) => format!("{report}: TCP is turned off on {}", card.host),
                    (Ok(_), Some(_)) => format!("{report}: no pair of interfaces looks usable"),
                }),
            };
        if let Some(Peer::LookingUp(waiting)) = self.peers.insert(peer, added) {
            waiting.into_iter().for_each(|request| self.request(peer, request, out));
        }
        self.dispatch(events, out);
    }

    /// Runs one step of a peer's message layer and carries out what it decides.
    fn exchange(
        &mut self,
        peer: Rank,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Exchange, &mut messaging::Way) -> Result<(), Malformed>,
    ) {
        let (Some(Peer::Added(exchange)), Some(paths), Ok(tcp)) =
            (self.peers.get_mut(&peer), self.selection.paths(peer), &mut self.tcp)
        else {
            return;
        };
        let mut way = messaging::Way::new(paths, &self.settings.mca);
        if let Err(error) = step(exchange, &mut way) {
            out.fail(peer, Reason::Protocol, format!("rank {peer} sent {error}"));
        }
        for action in way.into_actions() {
            match action {
                Action::Connect(path) => tcp.connect(peer, path.0, out),
                Action::Send(path, fragment) => tcp.send(peer, path.0, fragment, out),
                Action::Deliver(message) => out.deliver(peer, message),
            }
        }
    }

    fn dispatch(&mut self, events: Vec<Event>, out: &mut Out<Timer>) {
        for event in events {
            match event {
                Event::NeedsPeer(peer) => {
                    self.peer(peer, out);
                }
                Event::Received { peer, module, fragment } => {
                    self.exchange(peer, out, |exchange, way| {
                        exchange.receive(TransportId(module), Fragment::decode(fragment)?, way)
                    })
                }
            }
        }
    }
}

impl Blocking<Timer> for Ob1 {
    fn blocked_on(&self) -> Option<StreamId> {
        self.tcp.as_ref().ok().and_then(TcpBtl::blocked_on)
    }

    fn backlog(&mut self) -> &mut VecDeque<Input<Timer>> {
        &mut self.backlog
    }

    fn react(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Bound { port: Ok(port), .. } => {
                self.publish(self.tcp.as_ref().ok().map(|tcp| tcp.card(port)), out);
            }
            Input::Bound { port: Err(error), .. } => {
                out.fail(None, error.into(), format!("cannot listen: {error}"))
            }
            Input::Fenced => out.ready(),
            Input::Got { rank, card } => self.add_peer(rank, &card, out),
            Input::Connect { sends_follow: true, .. } => {}
            Input::Connect { peers, .. } => {
                peers.into_iter().for_each(|peer| self.request(peer, Request::Connect, out));
            }
            Input::Send { peer, message } => self.request(peer, Request::Send(message), out),
            input => {
                let mut events = Vec::new();
                if let Ok(tcp) = &mut self.tcp {
                    tcp.handle(input, &mut events, out);
                }
                self.dispatch(events, out);
            }
        }
    }
}
