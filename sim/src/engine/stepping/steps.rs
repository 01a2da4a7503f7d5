//! What can happen next.

use smallvec::SmallVec;
use wireup_protocol::Node;

use super::view::View;
use crate::engine::alarms::Alarm;
use crate::engine::faults::Stage;
use crate::kernel::{Event, Kind, Source};
use crate::model::fabric::PathMetrics;

/// A read is split after each of its first bytes, up to this many, and before its last.
const SPLIT_POINTS: usize = 128;

/// How often each kind of mishap may still happen.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Allowance {
    /// Faults that wait for their step, and with the next two, packets lost or repeated.
    pub(crate) faults: u32,
    pub(crate) faults_lose: bool,
    pub(crate) faults_duplicate: bool,
    /// Packets that the scenario's own faults may strike.
    pub(crate) losses: u32,
    pub(crate) duplicates: u32,
    pub(crate) splits: u32,
    /// Reads that may return several segments, besides those of `splits`.
    pub(crate) joins: u32,
    pub(crate) timeouts: u32,
}

/// The numbers are places in the agenda, except that of a fault. A step's name is what stays the
/// same from one state to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Happen(usize),
    Wait,
    /// A reset arrives with all that is ahead of it, before any of that is read.
    Overtake(usize),
    /// A timer or a fault does not wait for its time.
    Early(usize),
    /// A read returns only so many bytes.
    Split(usize, usize),
    /// A read returns several segments at once.
    Join(usize),
    /// A send arrives, and neither end takes its completion yet.
    Unread(usize),
    Lose(usize),
    Duplicate(usize),
    Fault(usize),
}

impl Step {
    /// Whether a fair run takes it in the end, if it stays possible.
    pub(crate) fn must_come(self) -> bool {
        matches!(self, Self::Happen(_) | Self::Wait)
    }
}

pub(crate) type Steps = SmallVec<[Step; 16]>;

pub(super) fn list<N: Node>(view: View<N>, left: Allowance) -> Steps {
    let mut steps = Steps::new();
    let site = view.site();
    let agenda = view.agenda();
    // As in a run, a job that is done still sees its instant out.
    let is_due =
        |(due, event): &(_, Event)| *due <= site.now() && site.rank_woken_by(event).is_some();
    let has_settled = view.0.ranks.verdict().is_done()
        && site.kernel.cx.timeline.has_settled()
        && !agenda.iter().any(is_due);
    if view.0.ranks.is_cut_short() {
        return steps;
    }
    let is_ready =
        |&place: &usize| agenda[place].0 <= site.now() && !view.waits_its_turn(view.event(place));
    if !has_settled {
        steps.extend((0..agenda.len()).filter(is_ready).map(Step::Happen));
        if steps.is_empty() && agenda.iter().any(|(due, _)| *due <= site.model.time_limit()) {
            steps.push(Step::Wait);
        }
    }
    // A mishap may befall one pair after its last step, while another is busy. So that it does not
    // matter which pair finishes last, it may also come just after the last step of all.
    let has_ended = steps.is_empty();
    if has_ended && site.model.size() <= 2 {
        return steps;
    }
    for place in 0..agenda.len() {
        if !has_ended || matches!(view.event(place), Event::Timer(_)) {
            add_variations(view, left, place, &mut steps);
            add_mishaps(view, left, place, &mut steps);
        }
    }
    if left.faults > 0 {
        let can_be_called = |&index: &usize| {
            let lasts = site.model.faults[index].until.is_some()
                && site.faults.stage(index) == Stage::Active;
            site.faults.is_on_call(index) && !lasts && view.0.rank_awaited_by(index).is_none()
        };
        steps.extend((0..site.model.faults.len()).filter(can_be_called).map(Step::Fault));
    }
    steps
}

/// A dial that reaches a listener with room for it. Taking that at once loses nothing only if no
/// fault is to come, and if no node closes its listener.
pub(super) fn harmless<N: Node>(view: View<N>, left: Allowance) -> Option<Step> {
    let site = view.site();
    let is_to_come =
        |index| !site.faults.is_on_call(index) && site.faults.stage(index) == Stage::Pending;
    let ends_a_fault =
        |(_, event): &(_, Event)| matches!(view.alarm(event), Some(Alarm::FaultEnds(_)));
    if left.faults > 0
        || left.losses > 0
        || (0..site.model.faults.len()).any(is_to_come)
        || view.agenda().iter().any(ends_a_fault)
        || view.0.ranks.is_cut_short()
    {
        return None;
    }
    let finds_room = |(_, event): &(_, Event)| matches!(*event, Event::SynArrives(end, host) if site.kernel.tcp.finds_room(end, host));
    view.agenda().iter().position(finds_room).map(Step::Happen)
}

/// Other ways in which the event at a place may happen.
fn add_variations<N: Node>(view: View<N>, left: Allowance, place: usize, steps: &mut Steps) {
    let (due, event) = &view.agenda()[place];
    let is_later = *due > view.site().now();
    let kernel = view.kernel();
    let mut readable = 0;
    match *event {
        Event::Alarm(_) if is_later && matches!(view.alarm(event), Some(Alarm::FaultStarts(_))) => {
            steps.push(Step::Early(place))
        }
        Event::Timer(_) if is_later && left.timeouts > 0 => steps.push(Step::Early(place)),
        Event::Ready(Source::Stream(end)) => readable = kernel.tcp.readable(end),
        Event::PacketArrives(end, _) if left.splits > 0 && kernel.rdma.completes_at_once(end) => {
            steps.push(Step::Unread(place))
        }
        Event::Arrive(end) => {
            let kinds: SmallVec<[Kind; 4]> = kernel.tcp.on_its_way(end).collect();
            let is_next = !view.waits_its_turn(event);
            if kinds.last() == Some(&Kind::Reset) && (kinds.len() > 1 || !is_next) {
                steps.push(Step::Overtake(place));
            }
            if let [Kind::Data(len), ref rest @ ..] = kinds[..]
                && is_next
            {
                readable = len as usize;
                if (left.splits > 0 || left.joins > 0) && matches!(rest, [Kind::Data(_), ..]) {
                    steps.push(Step::Join(place));
                }
            }
        }
        _ => {}
    }
    if left.splits > 0 && readable > 1 {
        let points = (1..(readable - 1).min(SPLIT_POINTS + 1)).chain([readable - 1]);
        steps.extend(points.map(|len| Step::Split(place, len)));
    }
}

/// What may befall the packet at a place.
fn add_mishaps<N: Node>(view: View<N>, left: Allowance, place: usize, steps: &mut Steps) {
    let event = view.event(place);
    let is_datagram = matches!(event, Event::DatagramArrives(..));
    if !is_datagram
        && !matches!(event, Event::SynArrives(..) | Event::Arrive(_) | Event::PacketArrives(..))
    {
        return;
    }
    let may = |is_added: bool, listed: u32, risk| {
        (is_added && left.faults > 0) || (listed > 0 && view.risks(place, risk))
    };
    if may(left.faults_lose, left.losses, PathMetrics::may_lose) {
        steps.push(Step::Lose(place));
    }
    // TCP and queue pairs drop their duplicates.
    if is_datagram && may(left.faults_duplicate, left.duplicates, PathMetrics::may_duplicate) {
        steps.push(Step::Duplicate(place));
    }
}
