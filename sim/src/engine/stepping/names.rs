//! The names of steps. Scenario files hold them, so they must keep their wording.

use wireup_protocol::job::Stage;
use wireup_protocol::{Node, StreamId};

use super::Step;
use super::view::View;
use crate::engine::alarms::Alarm;
use crate::kernel::{Channel, Datagram, End, Event, Kind, ProcessId, Roster, Side, Source};
use crate::model::faults::FaultName;

/// Counted from 1, in the order of the file.
pub(crate) fn fault_name(index: usize, kind: FaultName) -> String {
    format!("fault {} ({kind})", index + 1)
}

pub(super) fn of_step<N: Node>(view: View<N>, step: Step) -> String {
    let event = |place| of_event(view, view.event(place));
    match step {
        Step::Happen(place) => event(place),
        Step::Wait => "time passes".to_owned(),
        Step::Overtake(place) => format!("{}, but a reset overtakes it", event(place)),
        Step::Early(place) => format!("{} early", event(place)),
        Step::Split(place, len) => format!("{}, but only {len}B", event(place)),
        Step::Join(place) => format!("{}, with all that follows", event(place)),
        Step::Unread(place) => format!("{}, but no completion is taken yet", event(place)),
        Step::Lose(place) => format!("lost before: {}", event(place)),
        Step::Duplicate(place) => format!("duplicated before: {}", event(place)),
        Step::Fault(index) => of_alarm(view, &Alarm::FaultStarts(index)),
    }
}

fn of_event<N: Node>(view: View<N>, event: &Event) -> String {
    let kernel = view.kernel();
    let [streams, queue_pairs] = kernel.rosters();
    let on_stream =
        |end: End| (holder(view, end, |end| kernel.tcp.process(end)), connection(&streams, end));
    let on_qp = |end: End| {
        (holder(view, end, |end| kernel.rdma.process(end)), connection(&queue_pairs, end))
    };
    match *event {
        Event::Timer(_) | Event::Alarm(_) => of_alarm(view, view.alarm(event).expect("it is live")),
        Event::SynArrives(end, _) => format!("dial {} arrives", connection(&streams, end)),
        Event::DialFails(end, _) => format!("dial {} fails", connection(&streams, end)),
        Event::Arrive(from) => {
            let (rank, stream) = on_stream(from.other());
            match kernel.tcp.on_its_way(from).next().filter(|_| view.is_read_at_once(from)) {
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
            let comes_before = |(_, other): &&(_, Event)| matches!(other, Event::DatagramArrives(_, other) if other.sorts_before(datagram));
            let before = view.agenda().iter().filter(comes_before).count();
            format!("{} arrives", numbered(of_datagram(view, datagram), before))
        }
        Event::Ready(Source::Stream(end)) => {
            let (rank, stream) = on_stream(end);
            let (process, fd) = kernel.tcp.holder(end).expect("it is live");
            let host = view.0.ranks.processes()[process.index()].host().expect("it holds a socket");
            if host.stream(StreamId(fd.0)) == Stage::Dialling && kernel.tcp.error(end).is_none() {
                format!("{rank} sees {stream} connect")
            } else {
                format!("{rank} looks at {stream}")
            }
        }
        Event::Ready(Source::Listener(index)) => {
            let (process, fd) = kernel.tcp.listener(index).expect("it is live");
            format!("rank {} accepts on listener {}", process.0, fd.0)
        }
        Event::Ready(Source::QueuePair(end, channel)) => {
            let (rank, qp) = on_qp(end);
            let what =
                if channel == Channel::Completions { "completion" } else { "connection event" };
            format!("{rank} takes a {what} of queue pair {qp}")
        }
        Event::Ready(Source::Datagrams(process, fd)) => {
            let datagram = kernel.datagrams.peek(process, fd).expect("an idle wake is no step");
            format!("rank {} reads {}", process.0, of_datagram(view, datagram))
        }
        Event::SendSyn(_) | Event::Retransmit(_) | Event::RetryPacket(..) => {
            "a packet is sent again".to_owned()
        }
    }
}

fn of_alarm<N: Node>(view: View<N>, alarm: &Alarm<N::Timer>) -> String {
    let fault = |index: usize| fault_name(index, view.site().model.faults[index].name);
    match *alarm {
        Alarm::Start(rank) => format!("rank {rank} starts"),
        Alarm::Timer(rank, ref timer) => {
            let name = serde_json::to_string(timer).unwrap_or_else(|_| format!("{timer:?}"));
            format!("rank {rank}'s timer {} fires", name.replace(['"', '{', '}'], ""))
        }
        Alarm::Fenced(rank) => format!("rank {rank} leaves the fence"),
        Alarm::Turn(turn) => format!("rank {} takes its turn", turn.from),
        Alarm::Key(rank, ref key) => {
            format!("rank {rank} looks up rank {}'s key {}", key.0, key.1.escape_debug())
        }
        Alarm::LookedUp(_) => unreachable!("lookups take no time here"),
        Alarm::Phase(rank) => format!("rank {rank} begins a phase"),
        Alarm::FaultStarts(index) => format!("{} starts", fault(index)),
        Alarm::FaultEnds(index) => format!("{} ends", fault(index)),
    }
}

/// Such as `0>1`, or `0>1#2` for the second oldest.
fn connection(roster: &Roster, end: End) -> String {
    let (parties, older) = roster.name(end);
    numbered(
        parties.map_or("stranger".to_owned(), |(from, to)| format!("{}>{}", from.0, to.0)),
        older,
    )
}

fn of_datagram<N: Node>(view: View<N>, datagram: &Datagram) -> String {
    let name = |process: Option<ProcessId>| {
        let rank = process.and_then(|process| view.site().rank(process));
        rank.map_or("stranger".to_owned(), |rank| rank.to_string())
    };
    format!("datagram {}>{}", name(Some(datagram.sender)), name(datagram.peer))
}

fn numbered(name: String, before: usize) -> String {
    if before == 0 { name } else { format!("{name}#{}", before + 1) }
}

/// Tells the ends apart where a rank has reached itself.
fn holder<N: Node>(view: View<N>, end: End, process: impl Fn(End) -> Option<ProcessId>) -> String {
    match process(end).and_then(|process| view.site().rank(process)) {
        Some(rank) if end.side == Side::Acceptor && process(end) == process(end.other()) => {
            format!("rank {rank} as acceptor")
        }
        Some(rank) => format!("rank {rank}"),
        None => "the other end".to_owned(),
    }
}
