//! The names of steps. Scenario files hold them, so they must keep their wording.

use smallvec::SmallVec;
use wireup_protocol::{Node, Rank};

use super::{Step, Stepped};
use crate::scenario::spec::FaultName;
use crate::sockets::{End, Kind, Side};
use crate::world::connection::{Origin, Told};
use crate::world::rdma::Channel;
use crate::world::slab::Slab;
use crate::world::{Event, Wake};

/// Who dialled whom. Neither is known of a stranger.
type Parties = Option<(Rank, Rank)>;

/// Connections or queue pairs in an order that does not depend on their slots: by who dialled
/// whom, and then by age.
pub(super) struct Roster(SmallVec<[(Parties, u32, End); 8]>);

impl Roster {
    fn of<T>(slab: &Slab<T>, dial: impl Fn(&T) -> (Option<Rank>, Origin)) -> Self {
        let parties = |value| match dial(value) {
            (Some(rank), Origin::Rank { peer }) => Some((rank, peer)),
            _ => None,
        };
        let mut all: SmallVec<_> =
            slab.all().map(|(end, value)| (parties(value), slab.birth(end), end)).collect();
        all.sort_unstable_by_key(|&(parties, birth, _)| (parties, birth));
        Self(all)
    }

    pub(super) fn diallers(&self) -> impl Iterator<Item = End> {
        self.0.iter().map(|&(.., end)| end)
    }

    pub(super) fn place(&self, end: End) -> Option<usize> {
        self.0.iter().position(|(.., own)| own.slot == end.slot)
    }

    /// Such as `0>1`, or `0>1#2` for the second oldest.
    fn name(&self, end: End) -> String {
        let place = self.place(end).unwrap_or_default();
        let parties = self.0[place].0;
        let older = self.0[..place].iter().filter(|(other, ..)| *other == parties).count();
        numbered(parties.map_or("stranger".to_owned(), |(from, to)| format!("{from}>{to}")), older)
    }
}

fn numbered(name: String, before: usize) -> String {
    if before == 0 { name } else { format!("{name}#{}", before + 1) }
}

/// Counted from 1, in the order of the file.
pub(crate) fn fault_name(index: usize, kind: FaultName) -> String {
    format!("fault {} ({kind})", index + 1)
}

/// Tells the ends apart where a rank has reached itself.
fn holder(owners: [Option<Rank>; 2], side: Side) -> String {
    match owners[side as usize] {
        Some(rank) if owners[0] == owners[1] && side == Side::Acceptor => {
            format!("rank {rank} as acceptor")
        }
        Some(rank) => format!("rank {rank}"),
        None => "the other end".to_owned(),
    }
}

impl<N: Node> Stepped<'_, '_, N> {
    pub(super) fn rosters(&self) -> [Roster; 2] {
        [
            Roster::of(&self.connections, |c| (c.ends[0].owner, c.origin)),
            Roster::of(&self.queue_pairs, |pair| (pair.ends[0].owner, pair.origin)),
        ]
    }

    /// Two steps that are possible at once have the same name only if they do the same.
    pub(crate) fn name(&self, step: Step) -> String {
        let event = |at: usize| self.name_event(&self.agenda().pending[at].1);
        match step {
            Step::Happen(at) => event(at),
            Step::Wait => "time passes".to_owned(),
            Step::Overtake(at) => format!("{}, but a reset overtakes it", event(at)),
            Step::Early(at) => format!("{} early", event(at)),
            Step::Split(at, len) => format!("{}, but only {len}B", event(at)),
            Step::Join(at) => format!("{}, with all that follows", event(at)),
            Step::Unread(at) => format!("{}, but no completion is taken yet", event(at)),
            Step::Lose(at) => format!("lost before: {}", event(at)),
            Step::Duplicate(at) => format!("duplicated before: {}", event(at)),
            Step::Fault(index) => self.name_event(&Event::FaultStarts(index)),
        }
    }

    fn name_event(&self, event: &Event<N::Timer>) -> String {
        let [streams, queue_pairs] = self.rosters();
        let on_stream = |end: End| {
            (
                holder(self.connections.of(end).ends.each_ref().map(|end| end.owner), end.side),
                streams.name(end),
            )
        };
        let on_qp = |end: End| {
            (
                holder(self.queue_pairs.of(end).ends.each_ref().map(|end| end.owner), end.side),
                queue_pairs.name(end),
            )
        };
        let fault = |index: usize| fault_name(index, self.faults[index].name);
        match *event {
            Event::Start(rank) => format!("rank {rank} starts"),
            Event::FaultStarts(index) => format!("{} starts", fault(index)),
            Event::FaultEnds(index) => format!("{} ends", fault(index)),
            Event::SynArrives(end, _) => format!("dial {} arrives", streams.name(end)),
            Event::DialFails(end, _) => format!("dial {} fails", streams.name(end)),
            Event::Arrive(from) => {
                let (rank, stream) = on_stream(from.other());
                match self.on_its_way(from).next().filter(|_| self.is_read_at_once(from)) {
                    Some(Kind::Ack) => format!("{rank} accepts {stream}"),
                    Some(Kind::Data(_)) => format!("{rank} reads from {stream}"),
                    Some(Kind::Fin) => format!("{rank} sees the end of {stream}"),
                    Some(Kind::Reset) => format!("{rank} sees the reset of {stream}"),
                    _ => format!("a segment of {stream} reaches {rank}"),
                }
            }
            Event::PacketArrives(from, _) => {
                let (rank, qp) = on_qp(from.other());
                format!("a packet of queue pair {qp} reaches {rank}")
            }
            Event::DatagramArrives(_, ref datagram) => {
                let comes_before = |(_, other): &&(_, Event<_>)| matches!(other, Event::DatagramArrives(_, other) if other.sorts_before(datagram));
                let before = self.agenda().pending.iter().filter(comes_before).count();
                format!(
                    "{} arrives",
                    numbered(format!("datagram {}", datagram.way_in_words()), before)
                )
            }
            Event::Wake { rank, ref wake, .. } => match *wake {
                Wake::Poll(end) => {
                    let ((rank, stream), own) = (on_stream(end), &self.connections[end]);
                    if own.told == Told::Nothing && own.error.is_none() {
                        format!("{rank} sees {stream} connect")
                    } else {
                        format!("{rank} looks at {stream}")
                    }
                }
                Wake::Accept(listener) => {
                    format!("rank {rank} accepts on listener {}", self.listeners[listener].id.0)
                }
                Wake::QueuePair(end, channel) => {
                    let (rank, qp) = on_qp(end);
                    let what = if matches!(channel, Channel::Completions) {
                        "completion"
                    } else {
                        "connection event"
                    };
                    format!("{rank} takes a {what} of queue pair {qp}")
                }
                Wake::Datagram(_, ref datagram) => {
                    let comes_before = |(_, other): &&(_, Event<_>)| matches!(other, Event::Wake { wake: Wake::Datagram(_, other), .. } if other.sorts_before(datagram));
                    let before = self.agenda().pending.iter().filter(comes_before).count();
                    numbered(
                        format!("rank {rank} reads datagram {}", datagram.way_in_words()),
                        before,
                    )
                }
                Wake::Timer(ref timer, _) => {
                    let name =
                        serde_json::to_string(timer).unwrap_or_else(|_| format!("{timer:?}"));
                    format!("rank {rank}'s timer {} fires", name.replace(['"', '{', '}'], ""))
                }
                Wake::Fenced => format!("rank {rank} leaves the fence"),
                Wake::Turn(_) => format!("rank {rank} takes its turn"),
            },
            Event::SendSyn(_) | Event::Retransmit(_) | Event::RetryPacket(..) => {
                "a packet is sent again".to_owned()
            }
        }
    }
}
