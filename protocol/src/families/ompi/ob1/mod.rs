//! Open MPI's point-to-point stack: the `ob1` message layer and `r2` selection, over its transports.

mod btls;
mod fragment;
mod messaging;
mod openib;
mod tcp;
mod tcp_wire;

use std::collections::{BTreeMap, VecDeque};

use self::btls::{Btls, Card, Path};
use self::fragment::Fragment;
use self::messaging::{Action, Exchange, Way};
use self::tcp_wire::Name;
use crate::advisor::Advisor;
use crate::blocking::Blocking;
use crate::families::ompi::mca::{self, Mca};
use crate::families::ompi::profiles::{self, Quirks, Settings, Timer};
use crate::family::{Family, Row};
use crate::selection::{Rules, Selection, TransportId};
use crate::settings::{Common, SettingError, Table, Value};
use crate::wire::Malformed;
use crate::{Boot, Bytes, Input, Message, Node, Out, Rank, Reason, Shared, StreamId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ob1 {
    boot: Shared<Boot>,
    settings: Shared<Settings>,
    btls: Btls,
    /// The selection's transports, in order.
    paths: Shared<Vec<Path>>,
    selection: Selection,
    peers: BTreeMap<Rank, Peer>,
    backlog: VecDeque<Input<Timer>>,
}

/// A transport adds a peer when that peer dials. r2 hears of it only with the first message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Peer {
    LookingUp(Vec<Request>),
    Known { reached: Vec<Path>, same_architecture: bool, why_not: String },
    Selected(Exchange),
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
        path: Path,
        fragment: Bytes,
    },
    /// A module will never reach the peer again.
    Lost {
        peer: Rank,
        path: Path,
        reason: Reason,
        detail: String,
    },
}

impl Family for Ob1 {
    type Quirks = Quirks;
    type Options = Mca;

    const PROFILES: &[Row<Quirks>] = profiles::PROFILES;
    const TABLE: Option<Table> = Some(mca::TABLE);
    const ADVISOR: Option<&dyn Advisor> = Some(&super::advisor::OpenMpi);

    fn set(
        mca: &mut Mca,
        common: &mut Common,
        key: &str,
        value: Value,
    ) -> Result<(), SettingError> {
        let Value::Text(text) = value else { return Err(SettingError::unlisted(key, value)) };
        mca.set(key, text)?;
        mca.translate(common);
        Ok(())
    }

    fn follow(mca: &mut Mca, common: &Common) {
        if common.one_machine {
            mca.keep_to_loopback();
        }
    }
}

impl Node for Ob1 {
    type Config = Shared<Settings>;
    type Timer = Timer;

    fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let boot = Shared::new(boot.clone());
        let mut btls = Btls::start(settings, &boot, out);
        btls.off.iter().for_each(|why| out.cause("transport-off").warn(None, why));
        // r2 adds the peers on this host at the start. A device that declines them goes unused.
        if let Some(openib) = btls
            .openib
            .as_mut()
            .filter(|openib| !settings.quirks.local || openib.reaches_own_host())
        {
            openib.start_polling(&mut Vec::new(), out);
        }
        let mut selection = Selection::new(Rules::R2);
        let add = |(path, figures): (Path, _)| {
            selection.add_transport(path.btl().name(), figures);
            path
        };
        let paths = Shared::new(btls.paths(settings).into_iter().map(add).collect());
        let (peers, backlog) = Default::default();
        let node =
            Self { boot, settings: settings.clone(), btls, paths, selection, peers, backlog };
        node.publish_if_bound(out);
        node
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        self.react_or_defer(input, out);
    }

    fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
        let components = settings.quirks;
        let tcp = components.tcp.map(|_| ["crossed dial refused", "crossed dial yielded"]);
        let openib =
            components.openib.map(|_| ["credit message sent", "dial in the wrong direction"]);
        let cts = components
            .openib
            .filter(|&style| style != crate::cts::Style::NoCts)
            .map(|_| "CTS came before the connection");
        tcp.into_iter().chain(openib).flatten().chain(cts).collect()
    }

    fn foreign_hello(settings: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
        match settings.quirks.tcp {
            Some(scheme) => Name { job: !target.job, rank: from }.hello(scheme.quirks()),
            None => from.0.to_be_bytes().to_vec().into(),
        }
    }
}

impl Ob1 {
    fn publish_if_bound(&self, out: &mut Out<Timer>) {
        if let Some(card) = self.btls.card(&self.boot) {
            out.put(postcard::to_stdvec(&card).expect("a card is plain data"));
            out.fence();
        }
    }

    fn peer(&mut self, peer: Rank, out: &mut Out<Timer>) -> &mut Peer {
        self.peers.entry(peer).or_insert_with(|| {
            out.get(peer);
            Peer::LookingUp(Vec::new())
        })
    }

    fn request(&mut self, peer: Rank, request: Request, out: &mut Out<Timer>) {
        match (self.peer(peer, out), request) {
            (Peer::LookingUp(waiting), request) => waiting.push(request),
            (_, Request::Send(message)) => {
                self.exchange(peer, out, |exchange, way| exchange.send(message, way))
            }
            (_, Request::Connect) => self.exchange(peer, out, |_, way| way.connect()),
        }
    }

    fn looked_up(&mut self, peer: Rank, card: &[u8], out: &mut Out<Timer>) {
        let card: Card = postcard::from_bytes(card).unwrap_or_default();
        let mut events = Vec::new();
        let reached = if peer == self.boot.rank {
            vec![Path::Own]
        } else {
            self.btls.add_peer(peer, &card, &mut events, out)
        };
        let why_not = match (&**self.btls.off, &card) {
            _ if !reached.is_empty() => String::new(),
            ([], Card { tcp: None, openib: None, host, .. }) => {
                format!("every transport is turned off on {host}")
            }
            ([], _) => "no pair of interfaces looks usable".to_owned(),
            (off, _) => off.join(", and "),
        };
        let known = Peer::Known {
            reached,
            same_architecture: card.big_endian == self.boot.host.big_endian,
            why_not,
        };
        if let Some(Peer::LookingUp(waiting)) = self.peers.insert(peer, known) {
            waiting.into_iter().for_each(|request| self.request(peer, request, out));
        }
        self.dispatch(events, out);
    }

    fn select(&mut self, peer: Rank, events: &mut Vec<Event>, out: &mut Out<Timer>) {
        let Some(state) = self.peers.get_mut(&peer) else { return };
        let Peer::Known { reached, same_architecture, why_not } = state else { return };
        match self
            .selection
            .add_peer(peer, *same_architecture, |id| reached.contains(&self.paths[id.0]))
        {
            Ok(()) => *state = Peer::Selected(Exchange::default()),
            Err(report) if why_not.is_empty() => {
                out.cause("no-transport").fail(peer, Reason::Unreachable, report.to_string())
            }
            Err(report) => out.cause("no-transport").fail(
                peer,
                Reason::Unreachable,
                format!("{report}: {why_not}"),
            ),
        }
        if let Some(openib) =
            self.btls.openib.as_mut().filter(|_| self.selection.is_polled("openib"))
        {
            openib.start_polling(events, out);
        }
    }

    /// Runs one step of a peer's message layer and carries out what it decides.
    fn exchange(
        &mut self,
        peer: Rank,
        out: &mut Out<Timer>,
        step: impl FnOnce(&mut Exchange, &mut Way) -> Result<(), Malformed>,
    ) {
        let mut events = Vec::new();
        self.select(peer, &mut events, out);
        let (Some(Peer::Selected(exchange)), Some(paths)) =
            (self.peers.get_mut(&peer), self.selection.paths(peer))
        else {
            return;
        };
        let mut way = Way::new(paths, &self.paths, &self.settings.options);
        if let Err(error) = step(exchange, &mut way) {
            out.cause("bad-fragment").fail(
                peer,
                Reason::Protocol,
                format!("rank {peer} sent {error}"),
            );
        }
        for action in way.into_actions() {
            match action {
                Action::Connect(id) => {
                    self.btls.send(peer, self.paths[id.0], None, &mut events, out)
                }
                Action::Send(id, fragment) => {
                    self.btls.send(peer, self.paths[id.0], Some(fragment), &mut events, out)
                }
                Action::Deliver(message) => out.deliver(peer, message),
                Action::NoEagerPath => {
                    out.violation(
                        "out-of-bounds",
                        format!(
                            "a send to rank {peer} reads the empty list of low-latency transports"
                        ),
                    );
                    out.cause("empty-eager-list").fail(peer, Reason::Crashed, "r2 does not refill the list of low-latency transports, though another is left");
                }
            }
        }
        self.dispatch(events, out);
    }

    fn dispatch(&mut self, events: Vec<Event>, out: &mut Out<Timer>) {
        for event in events {
            match event {
                Event::NeedsPeer(peer) => _ = self.peer(peer, out),
                Event::Received { peer, path, fragment } => {
                    let via = self.id(path);
                    self.exchange(peer, out, |exchange, way| {
                        exchange.receive(via, Fragment::decode(fragment)?, way)
                    });
                }
                Event::Lost { peer, path, reason, detail } => {
                    self.lose(peer, path, reason, detail, out)
                }
            }
        }
    }

    /// Less exclusive transports were thrown away, so only one of equal rank can take over. What
    /// was on its way is lost.
    fn lose(
        &mut self,
        peer: Rank,
        path: Path,
        reason: Reason,
        detail: String,
        out: &mut Out<Timer>,
    ) {
        let (id, mut events) = (self.id(path), Vec::new());
        self.select(peer, &mut events, out);
        let Some(paths) = self.selection.paths(peer) else { return };
        paths.remove(id);
        if !paths.is_empty() {
            out.cause("path-lost").warn(peer, format!("{detail}, and what was on its way is lost"));
        } else if self.paths.iter().any(|path| matches!(path, Path::Tcp(_))) {
            out.cause("no-fallback").fail(
                peer,
                reason,
                format!("{detail}, and r2 has thrown away the less exclusive transports"),
            );
        } else {
            out.cause("path-lost").fail(peer, reason, detail);
        }
        self.dispatch(events, out);
    }

    fn id(&self, path: Path) -> TransportId {
        TransportId(self.paths.iter().position(|&known| known == path).unwrap_or(usize::MAX))
    }
}

impl Blocking<Timer> for Ob1 {
    fn blocked_on(&self) -> Option<StreamId> {
        self.btls.blocked_on()
    }

    fn backlog(&mut self) -> &mut VecDeque<Input<Timer>> {
        &mut self.backlog
    }

    fn react(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Bound { listener, port: Ok(port) } => {
                self.btls.bound(listener, port);
                self.publish_if_bound(out);
            }
            Input::Bound { port: Err(error), .. } => out.cause("cannot-listen").fail(
                None,
                error.into(),
                format!("cannot listen: {error}"),
            ),
            Input::Fenced => out.ready(),
            Input::Got { rank, card } => self.looked_up(rank, &card, out),
            Input::Connect { sends_follow: true, .. } => {}
            Input::Connect { peers, .. } => {
                peers.into_iter().for_each(|peer| self.request(peer, Request::Connect, out))
            }
            Input::Send { peer, message } => self.request(peer, Request::Send(message), out),
            Input::Audit { hung } => self.btls.audit(hung, out),
            input => {
                let mut events = Vec::new();
                self.btls.handle(input, &mut events, out);
                self.dispatch(events, out);
            }
        }
    }
}
