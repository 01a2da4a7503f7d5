//! The first pass over a run: a few numbers for every pair, rail and connection, and no events.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use wireup_protocol::observe::Event;
use wireup_protocol::{Completion, DatagramAddr, Input, Link, Output, QpId, Rank, SocketId};

use super::cluster::{Cluster, Nic};
use super::matching::{Accept, Clues, Dial, Target, origins};
use super::pair::Pair;

/// What became of the traffic between two ranks.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) wanted: bool,
    /// Messages sent, less those delivered.
    pub(super) undelivered: i32,
    /// Whether a dial failed, a connection broke or a rank restarted.
    pub(super) troubled: bool,
}

/// How often each interface and rail was tried, by a dial or a datagram.
#[derive(Default)]
pub(super) struct Tries<'a> {
    pub(super) by_nic: FxHashMap<Nic, u64>,
    /// By the names of the two interfaces, in order.
    pub(super) by_rail: BTreeMap<[&'a str; 2], u64>,
}

/// A dial's number, and its target until it is connected.
type HeldDial = (u32, Option<Box<Target>>);
/// A machine and an address on it.
type Place = (Option<usize>, DatagramAddr);

pub(super) struct Survey<'a> {
    cluster: &'a Cluster<'a>,
    pub(super) pairs: FxHashMap<Pair, Tally>,
    pub(super) tries: Tries<'a>,
    /// The time of the earliest event.
    pub(super) began: u64,
    dials: Vec<Dial>,
    accepts: Vec<Accept>,
    /// By rank, the dials that it holds.
    dialled: Vec<FxHashMap<Handle, HeldDial>>,
    /// Who dialled the connection that is about to be accepted, if that is known.
    dialler: Option<Rank>,
    /// The requests for queue pairs whose dialler is not known.
    anonymous: FxHashMap<(Rank, QpId), usize>,
    sockets: FxHashMap<(Rank, SocketId), IpAddr>,
    /// Who has held each datagram address, and since when.
    binders: FxHashMap<Place, Vec<(u64, Rank)>>,
}

/// A rank's name for a stream or a queue pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Handle {
    Stream(u32),
    QueuePair(u32),
}

impl Handle {
    pub(super) fn of(link: Link) -> Option<Self> {
        match link {
            Link::Stream(stream) => Some(Self::Stream(stream.0)),
            Link::QueuePair(qp) => Some(Self::QueuePair(qp.0)),
            _ => None,
        }
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(cluster: &'a Cluster<'a>) -> Self {
        Self {
            cluster,
            pairs: FxHashMap::default(),
            tries: Tries::default(),
            began: u64::MAX,
            dials: Vec::new(),
            accepts: Vec::new(),
            dialled: vec![FxHashMap::default(); cluster.size() as usize],
            dialler: None,
            anonymous: FxHashMap::default(),
            sockets: FxHashMap::default(),
            binders: FxHashMap::default(),
        }
    }

    pub(super) fn observe(&mut self, at: u64, event: Event<'_>) {
        self.began = self.began.min(at);
        match event {
            Event::Start(rank) => self.dialled[rank.index()].clear(),
            Event::DialledBy(rank) => self.dialler = Some(rank),
            Event::Input(rank, input) => self.input(at, rank, input),
            Event::Output(rank, output) => self.output(at, rank, output),
            _ => {}
        }
    }

    /// Once the run is over: for each accepted connection, the number and pair of its dial.
    pub(super) fn take_origins(&mut self) -> Vec<Option<(u32, Pair)>> {
        self.dialled = Vec::new();
        origins(&std::mem::take(&mut self.dials), &std::mem::take(&mut self.accepts))
    }

    /// The rank that `rank` finds at a datagram address.
    pub(super) fn binder(&self, at: u64, rank: Rank, address: DatagramAddr) -> Option<Rank> {
        let machine = self.cluster.destination(rank, address.ip).map(|(machine, _)| machine);
        let binders = self.binders.get(&(machine, address))?;
        let latest = binders.iter().filter(|(since, _)| *since <= at).max();
        latest.or(binders.first()).map(|&(_, rank)| rank)
    }

    fn input<T>(&mut self, at: u64, rank: Rank, input: Input<T>) {
        match input {
            Input::Connect { peers, .. } => {
                peers.into_iter().for_each(|peer| self.tally(rank, peer).wanted = true);
            }
            Input::Send { peer, .. } => self.tally(rank, peer).undelivered += 1,
            Input::Connected { stream, local } => {
                let held = self.dialled[rank.index()].get_mut(&Handle::Stream(stream.0));
                if let Some((dial, target)) = held.and_then(|(dial, to)| Some((*dial, to.take()?)))
                {
                    let [exact, by_port, _] =
                        target.stream_clues(Some(local.ip()), Some(local.port()));
                    self.dials[dial as usize].clues = [exact, by_port, 0];
                }
            }
            Input::Accepted { local, remote, .. } => {
                let target = self.target(rank, local, remote.ip());
                let clues = target.stream_clues(Some(remote.ip()), Some(remote.port()));
                self.accepts.push(Accept { dialler: self.dialler.take(), clues, at });
            }
            Input::CmRequest { qp, local, remote, private, .. } => {
                let clues =
                    self.target(rank, local, remote.ip()).queue_pair_clues(remote.ip(), &private);
                let dialler = self.dialler.take();
                self.anonymous.remove(&(rank, qp));
                self.anonymous
                    .extend(dialler.is_none().then_some(((rank, qp), self.accepts.len())));
                self.accepts.push(Accept { dialler, clues, at });
            }
            Input::DialFailed { stream, .. } | Input::Broken { stream, .. } => {
                self.trouble(rank, Handle::Stream(stream.0));
            }
            Input::CmFailed { qp, .. }
            | Input::Completion { qp, completion: Completion::SendFailed(_) } => {
                self.trouble(rank, Handle::QueuePair(qp.0));
            }
            Input::DatagramBound { socket, address: Ok(address) } => {
                self.sockets.insert((rank, socket), address.ip);
                let place = (self.cluster.machine_of(rank), address);
                self.binders.entry(place).or_default().push((at, rank));
            }
            _ => {}
        }
    }

    fn output<T>(&mut self, at: u64, rank: Rank, output: Output<T>) {
        match output {
            Output::Dial { stream, peer, to, from } => {
                let from = from.or_else(|| self.cluster.host_of(rank)?.source_for(to.ip()));
                let target = self.target(rank, to, to.ip());
                let dial = self.dial(at, (rank, peer), from, to, target.stream_clues(from, None));
                self.dialled[rank.index()]
                    .insert(Handle::Stream(stream.0), (dial, Some(target.into())));
            }
            Output::CmConnect { qp, peer, to, from, private, .. } => {
                let clues = self.target(rank, to, to.ip()).queue_pair_clues(from, &private);
                let dial = self.dial(at, (rank, peer), Some(from), to, clues);
                self.dialled[rank.index()].insert(Handle::QueuePair(qp.0), (dial, None));
            }
            Output::Close { stream } => self.close(at, rank, Handle::Stream(stream.0)),
            Output::CloseQp { qp } => self.close(at, rank, Handle::QueuePair(qp.0)),
            Output::SendTo { socket, to, .. } => {
                let from =
                    self.sockets.get(&(rank, socket)).and_then(|&ip| self.cluster.nic(rank, ip));
                self.tried([from, self.cluster.destination(rank, to.ip)]);
            }
            Output::LinkUp { peer, link: Link::QueuePair(qp), .. } => {
                if let Some(accept) = self.anonymous.remove(&(rank, qp)) {
                    self.accepts[accept].dialler = Some(peer);
                }
            }
            Output::Deliver { peer, .. } => self.tally(rank, peer).undelivered -= 1,
            Output::PeerRestarted { peer } => self.tally(rank, peer).troubled = true,
            _ => {}
        }
    }

    fn tally(&mut self, rank: Rank, peer: Rank) -> &mut Tally {
        self.pairs.entry(Pair::new(rank, peer)).or_default()
    }

    /// `far` is the address of the end that is not `rank`'s.
    fn target(&self, rank: Rank, address: SocketAddr, far: IpAddr) -> Target {
        let within = self.cluster.nic(rank, far).and(self.cluster.nic(rank, address.ip()));
        Target { address, within: within.map(|(machine, _)| machine) }
    }

    fn dial(
        &mut self,
        at: u64,
        (rank, peer): (Rank, Rank),
        from: Option<IpAddr>,
        to: SocketAddr,
        clues: Clues,
    ) -> u32 {
        let from = from.and_then(|ip| self.cluster.nic(rank, ip));
        self.tried([from, self.cluster.nic(peer, to.ip())]);
        self.dials.push(Dial { rank, pair: Pair::new(rank, peer), clues, at, until: u64::MAX });
        self.dials.len() as u32 - 1
    }

    fn tried(&mut self, nics: [Option<Nic>; 2]) {
        nics.iter().flatten().for_each(|nic| *self.tries.by_nic.entry(*nic).or_default() += 1);
        *self.tries.by_rail.entry(self.cluster.rail(nics)).or_default() += 1;
    }

    fn trouble(&mut self, rank: Rank, handle: Handle) {
        if let Some(&(dial, _)) = self.dialled[rank.index()].get(&handle) {
            self.pairs.entry(self.dials[dial as usize].pair).or_default().troubled = true;
        }
    }

    fn close(&mut self, at: u64, rank: Rank, handle: Handle) {
        if let Some((dial, _)) = self.dialled[rank.index()].remove(&handle) {
            self.dials[dial as usize].until = at;
        }
    }
}
