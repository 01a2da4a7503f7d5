//! The first pass over a run: a few numbers for every pair, rail and connection, and no events.

use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use wireup_protocol::observe::Event;
use wireup_protocol::{Completion, DatagramAddr, Input, Link, Output, QpId, Rank, SocketId};

use super::cluster::Cluster;
use super::matching::{Accept, Clues, Dial, Target, origins};
use super::pair::Pair;
use super::rails::{Ends, Rails};

/// What became of the traffic between two ranks.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) wanted: bool,
    pub(super) has_sent: bool,
    /// Whether they ever had a link, or a message got through.
    pub(super) has_met: bool,
    /// Whether the application has asked to disconnect since it last asked to connect.
    is_leaving: bool,
    /// Messages sent, less those delivered.
    pub(super) undelivered: i32,
    /// Whether a dial failed, a connection broke or a rank restarted.
    pub(super) troubled: bool,
}

/// A dial that its rank has not closed.
#[derive(Clone)]
struct HeldDial {
    number: u32,
    /// Until it is connected.
    target: Option<Box<Target>>,
    ends: Ends,
    is_link: bool,
    heard_at: u64,
}

/// A machine and an address on it.
type Place = (Option<usize>, DatagramAddr);

pub(super) struct Survey<'a> {
    cluster: &'a Cluster<'a>,
    pub(super) pairs: FxHashMap<Pair, Tally>,
    pub(super) rails: Rails<'a>,
    /// The time that is shown as 0.
    pub(super) began: u64,
    faults_in_force: usize,
    /// Whether the node has warned since its last input.
    has_warned: bool,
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
            rails: Rails::default(),
            began: u64::MAX,
            faults_in_force: 0,
            has_warned: false,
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
            Event::Start(rank) => self.let_go(rank),
            Event::FaultStarts(_) => self.faults_in_force += 1,
            Event::FaultEnds(_) => self.faults_in_force = self.faults_in_force.saturating_sub(1),
            Event::DialledBy(rank) => self.dialler = Some(rank),
            Event::Input(rank, input) => self.input(at, rank, input),
            Event::Output(rank, output) => self.output(at, rank, output),
            _ => {}
        }
    }

    /// Once the run is over: for each accepted connection, the number and pair of its dial.
    pub(super) fn take_origins(&mut self) -> Vec<Option<(u32, Pair)>> {
        (0..self.cluster.size()).for_each(|rank| self.let_go(Rank(rank)));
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
        self.has_warned = false;
        match input {
            Input::Connect { peers, .. } => {
                for peer in peers {
                    let tally = self.tally(rank, peer);
                    (tally.wanted, tally.is_leaving) = (true, false);
                }
            }
            Input::Disconnect { peers } => {
                peers.into_iter().for_each(|peer| self.tally(rank, peer).is_leaving = true);
            }
            Input::Send { peer, .. } => {
                let tally = self.tally(rank, peer);
                (tally.undelivered, tally.has_sent) = (tally.undelivered + 1, true);
            }
            Input::Read { stream, .. } => self.hear(at, rank, Handle::Stream(stream.0)),
            Input::Completion { qp, completion: Completion::Received(_) } => {
                self.hear(at, rank, Handle::QueuePair(qp.0));
            }
            Input::Connected { stream, local } => {
                let held = self.dialled[rank.index()].get_mut(&Handle::Stream(stream.0));
                if let Some((dial, target)) =
                    held.and_then(|it| Some((it.number, it.target.take()?)))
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
                self.trouble(at, rank, Handle::Stream(stream.0));
            }
            Input::CmFailed { qp, .. }
            | Input::Completion { qp, completion: Completion::SendFailed(_) } => {
                self.trouble(at, rank, Handle::QueuePair(qp.0));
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
                let dial = HeldDial { target: Some(target.into()), ..dial };
                self.dialled[rank.index()].insert(Handle::Stream(stream.0), dial);
            }
            Output::CmConnect { qp, peer, to, from, private, .. } => {
                let clues = self.target(rank, to, to.ip()).queue_pair_clues(from, &private);
                let dial = self.dial(at, (rank, peer), Some(from), to, clues);
                self.dialled[rank.index()].insert(Handle::QueuePair(qp.0), dial);
            }
            Output::Close { stream } => self.close(at, rank, Handle::Stream(stream.0)),
            Output::CloseQp { qp } => self.close(at, rank, Handle::QueuePair(qp.0)),
            Output::SendTo { socket, to, .. } => {
                let ends = self.datagram_ends(rank, socket, to);
                self.rails.note(self.cluster, ends, |rail| rail.tries += 1);
            }
            Output::LinkUp { peer, link, .. } => self.link_up(rank, peer, link),
            Output::LinkDown { link: Link::Datagram { socket, to } } => {
                let pair = Pair::new(rank, self.binder(at, rank, to).unwrap_or(rank));
                self.link_ends(at, pair, self.datagram_ends(rank, socket, to), false);
            }
            Output::LinkDown { link } => {
                Handle::of(link)
                    .into_iter()
                    .for_each(|handle| self.unlink(at, rank, handle, false));
            }
            Output::Warn { .. } => self.has_warned = true,
            Output::Deliver { peer, .. } => {
                let tally = self.tally(rank, peer);
                (tally.undelivered, tally.has_met) = (tally.undelivered - 1, true);
            }
            Output::Relay { peer } => self.tally(rank, peer).has_met = true,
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
    ) -> HeldDial {
        let ends =
            [from.and_then(|ip| self.cluster.nic(rank, ip)), self.cluster.nic(peer, to.ip())];
        self.rails.note(self.cluster, ends, |rail| rail.tries += 1);
        self.dials.push(Dial { rank, pair: Pair::new(rank, peer), clues, at, until: u64::MAX });
        HeldDial {
            number: self.dials.len() as u32 - 1,
            target: None,
            ends,
            is_link: false,
            heard_at: at,
        }
    }

    fn datagram_ends(&self, rank: Rank, socket: SocketId, to: DatagramAddr) -> Ends {
        let from = self.sockets.get(&(rank, socket)).and_then(|&ip| self.cluster.nic(rank, ip));
        [from, self.cluster.destination(rank, to.ip)]
    }

    /// A connection is followed at the end that dialled it.
    fn link_up(&mut self, rank: Rank, peer: Rank, link: Link) {
        self.tally(rank, peer).has_met = true;
        if let Link::QueuePair(qp) = link
            && let Some(accept) = self.anonymous.remove(&(rank, qp))
        {
            self.accepts[accept].dialler = Some(peer);
        }
        let ends = if let Link::Datagram { socket, to } = link {
            self.datagram_ends(rank, socket, to)
        } else {
            let held = Handle::of(link).and_then(|it| self.dialled[rank.index()].get_mut(&it));
            let Some(dial) = held else { return };
            dial.is_link = true;
            dial.ends
        };
        self.rails.note(self.cluster, ends, |rail| rail.had_link = true);
    }

    fn hear(&mut self, at: u64, rank: Rank, handle: Handle) {
        if let Some(dial) = self.dialled[rank.index()].get_mut(&handle) {
            dial.heard_at = at;
        }
    }

    /// Forgets the dials of a rank that restarts, or whose job is over.
    fn let_go(&mut self, rank: Rank) {
        let links = std::mem::take(&mut self.dialled[rank.index()]).into_values();
        links.filter(|dial| dial.is_link).for_each(|dial| {
            let pair = self.dials[dial.number as usize].pair;
            self.rails.note(self.cluster, dial.ends, |rail| rail.leave_open(dial.heard_at, pair));
        });
    }

    fn unlink(&mut self, at: u64, rank: Rank, handle: Handle, broke: bool) {
        if let Some(dial) = self.dialled[rank.index()].get_mut(&handle).filter(|it| it.is_link) {
            dial.is_link = false;
            let (pair, ends) = (self.dials[dial.number as usize].pair, dial.ends);
            self.link_ends(at, pair, ends, broke);
        }
    }

    /// A node does not say why it gives a link up. It counts as lost if something was wrong just then.
    fn link_ends(&mut self, at: u64, pair: Pair, ends: Ends, broke: bool) {
        let tally = self.pairs.entry(pair).or_default();
        if !tally.is_leaving && (broke || self.has_warned || self.faults_in_force > 0) {
            tally.troubled = true;
            self.rails.note(self.cluster, ends, |rail| rail.lose(at, pair));
        } else {
            self.rails.note(self.cluster, ends, |rail| rail.closed = true);
        }
    }

    fn trouble(&mut self, at: u64, rank: Rank, handle: Handle) {
        if let Some(dial) = self.dialled[rank.index()].get(&handle) {
            self.pairs.entry(self.dials[dial.number as usize].pair).or_default().troubled = true;
            self.unlink(at, rank, handle, true);
        }
    }

    fn close(&mut self, at: u64, rank: Rank, handle: Handle) {
        self.unlink(at, rank, handle, false);
        if let Some(dial) = self.dialled[rank.index()].remove(&handle) {
            self.dials[dial.number as usize].until = at;
        }
    }
}
