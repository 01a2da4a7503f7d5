//! What a search asks about the events on a world's agenda.

use wireup_protocol::Node;

use crate::engine::World;
use crate::engine::alarms::Alarm;
use crate::engine::site::Site;
use crate::kernel::{End, Event, FastPipe, Kernel, ProcessId};
use crate::model::fabric::PathMetrics;
use crate::model::time::Micros;

pub(super) struct View<'w, 'a, 't, N: Node>(pub(super) &'w World<'a, 't, N, FastPipe>);

impl<N: Node> Clone for View<'_, '_, '_, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N: Node> Copy for View<'_, '_, '_, N> {}

impl<'w, 'a, 't, N: Node> View<'w, 'a, 't, N> {
    pub(super) fn site(self) -> &'w Site<'a, 't, N::Timer, FastPipe> {
        &self.0.site
    }

    pub(super) fn kernel(self) -> &'w Kernel<'a, FastPipe> {
        &self.0.site.kernel
    }

    pub(super) fn agenda(self) -> &'w [(Micros, Event)] {
        self.kernel().cx.timeline.agenda()
    }

    pub(super) fn event(self, place: usize) -> &'w Event {
        &self.agenda()[place].1
    }

    pub(super) fn alarm(self, event: &Event) -> Option<&'w Alarm<N::Timer>> {
        self.site().alarms.of(event)
    }

    pub(super) fn fault_due_at_the_start(self) -> Option<usize> {
        let faults = &self.site().model.faults;
        self.agenda().iter().position(|(_, event)| {
            matches!(self.alarm(event), Some(&Alarm::FaultStarts(index)) if faults[index].at == 0)
        })
    }

    /// Whether a fault of the scenario puts the packet at this place at some risk.
    pub(super) fn risks(self, place: usize, risk: fn(&PathMetrics) -> bool) -> bool {
        self.kernel().metrics_of(self.event(place)).is_some_and(|metrics| risk(&metrics))
    }

    /// Whether it is a rank that is not paused.
    fn is_listening(self, process: Option<ProcessId>) -> bool {
        let rank = process.and_then(|process| self.site().rank(process));
        rank.is_some_and(|rank| !self.0.ranks.is_paused(rank))
    }

    /// A segment waits until the process has been told of what came before it.
    pub(super) fn waits_its_turn(self, event: &Event) -> bool {
        let tcp = &self.kernel().tcp;
        matches!(event, Event::Arrive(from)
            if tcp.is_woken(from.other()) && self.is_listening(tcp.process(from.other())))
    }

    /// Whether a rank learns of a segment in the step in which it arrives.
    pub(super) fn is_read_at_once(self, from: End) -> bool {
        let tcp = &self.kernel().tcp;
        tcp.is_taken_at_once(from.other()) && self.is_listening(tcp.process(from.other()))
    }

    /// The place of the first event that no node could notice.
    pub(super) fn first_unnoticed(self) -> Option<usize> {
        let now = self.site().now();
        self.agenda().iter().position(|(due, event)| {
            self.is_void(event) || (*due <= now && self.is_internal(event))
        })
    }

    /// Whether it has nothing left to do.
    pub(super) fn is_void(self, event: &Event) -> bool {
        let kernel = self.kernel();
        !self.site().is_live(event)
            || match *event {
                Event::SendSyn(end) | Event::SynArrives(end, _) | Event::DialFails(end, _) => {
                    !kernel.tcp.is_dialling(end)
                }
                Event::Arrive(end) | Event::Retransmit(end) => {
                    kernel.tcp.on_its_way(end).next().is_none()
                }
                Event::Ready(source) => !kernel.has_news(source),
                _ => false,
            }
    }

    /// Whether only a kernel, a device or a stranger acts on it.
    fn is_internal(self, event: &Event) -> bool {
        let Kernel { cx, tcp, rdma, .. } = self.kernel();
        // What a host without power would drop, it may answer once it is back.
        let is_dark =
            |process: Option<ProcessId>| process.is_some_and(|it| !cx.processes.has_power(it));
        match *event {
            Event::Ready(source) => !self.is_listening(self.kernel().owner(source)),
            Event::Timer(_) | Event::Alarm(_) => {
                self.site().rank_woken_by(event).is_some_and(|rank| self.0.ranks.is_paused(rank))
            }
            Event::SendSyn(_) | Event::Retransmit(_) | Event::RetryPacket(..) => true,
            Event::PacketArrives(from, _) => {
                rdma.is_over(from.other()) && !is_dark(rdma.process(from.other()))
            }
            Event::Arrive(from) => {
                let receiver = tcp.process(from.other());
                let is_a_rank = receiver.is_some_and(|it| !cx.processes.is_outsider(it));
                !is_dark(receiver) && (!is_a_rank || tcp.goes_unnoticed(from.other()))
            }
            Event::SynArrives(..) | Event::DialFails(..) | Event::DatagramArrives(..) => false,
        }
    }
}
