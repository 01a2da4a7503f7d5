//! The hosts' network stacks and their clock, behind socket calls.
//!
//! The kernel knows processes and descriptors, and no rank. A client makes calls that never block,
//! and takes events from the [`Timeline`]. It hands each to [`Kernel::handle`], which gives back
//! those meant for the client: that a descriptor is ready, or that an alarm has come.
//!
//! The client names its descriptors, and each table has numbers of its own. So a node's handles
//! serve as they are, and so would those that Linux gives a real process.

mod choices;
mod clock;
mod context;
mod datagrams;
mod descriptors;
mod listeners;
mod notice;
mod pipe;
mod pool;
mod processes;
mod rdma;
mod slab;
mod tcp;
mod timeline;

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

pub(crate) use self::choices::Choices;
pub(crate) use self::context::Context;
pub(crate) use self::datagrams::{Datagram, Datagrams};
pub(crate) use self::descriptors::Fd;
pub(crate) use self::listeners::Scope;
pub(crate) use self::notice::{Finding, Flow, Invalid, Misuse, Notice};
pub(crate) use self::pipe::{FastPipe, Kind, Pipe, TurmoilPipe};
pub(crate) use self::processes::ProcessId;
pub(crate) use self::rdma::{Channel, QpEvent, QueuePairs};
pub(crate) use self::slab::{End, Parties, Roster, Side};
pub(crate) use self::tcp::{Interest, Received, Reply, Tcp};
pub(crate) use self::timeline::{AlarmId, Event, NO_TIME, Source, Timeline};
use crate::model::fabric::{HostId, PathMetrics, Topology};

/// One end of a connection or queue pair, as an observer sees it.
pub(crate) struct EndInfo {
    /// The same at both ends, and at no other of its table.
    pub(crate) connection: u32,
    pub(crate) host: HostId,
    pub(crate) address: std::net::IpAddr,
    /// Whether both ends are open with nothing on its way.
    pub(crate) at_rest: bool,
}

#[derive(Clone)]
pub(crate) struct Kernel<'a, P: Pipe> {
    pub(crate) cx: Context<'a>,
    pub(crate) tcp: Tcp<P>,
    pub(crate) datagrams: Datagrams,
    pub(crate) rdma: QueuePairs,
}

impl<'a, P: Pipe> Kernel<'a, P> {
    /// `processes` is about how many there will be.
    pub(crate) fn new(topology: &'a Topology, choices: Choices, processes: usize) -> Self {
        Self {
            tcp: Tcp::new(processes, &choices),
            datagrams: Datagrams::default(),
            rdma: QueuePairs::default(),
            cx: Context::new(topology, choices, processes),
        }
    }

    /// Acts on an event that is the kernel's own, and gives any other back.
    #[inline(always)]
    pub(crate) fn handle(&mut self, event: Event) -> Option<Event> {
        let cx = &mut self.cx;
        match event {
            Event::SendSyn(end) => self.tcp.send_syn(cx, end),
            Event::SynArrives(end, host) => self.tcp.syn_arrives(cx, end, host),
            Event::DialFails(end, error) => self.tcp.fail(cx, end, error),
            Event::Arrive(end) => self.tcp.arrive(cx, end),
            Event::Retransmit(end) => self.tcp.retransmit(cx, end),
            Event::PacketArrives(end, _) => self.rdma.packet_arrives(cx, end),
            Event::RetryPacket(end, _) => self.rdma.retry_packet(cx, end),
            Event::DatagramArrives(host, datagram) => self.datagrams.arrive(cx, host, *datagram),
            Event::Ready(_) | Event::Timer(_) | Event::Alarm(_) => return Some(event),
        }
        None
    }

    /// Reads what an event is about into the cache, and returns a number that means nothing.
    #[inline]
    pub(crate) fn touch(&self, event: &Event) -> usize {
        match *event {
            Event::SynArrives(end, _) | Event::Arrive(end) | Event::Ready(Source::Stream(end)) => {
                self.tcp.touch(end)
            }
            Event::Ready(Source::Listener(index)) => self.tcp.touch_listener(index),
            _ => 0,
        }
    }

    /// The process that is likely to act on an event of TCP, and on which descriptor.
    #[inline]
    pub(crate) fn next_to_act(&self, event: &Event) -> Option<(ProcessId, Option<Fd>)> {
        let holder = match *event {
            Event::Arrive(from) => self.tcp.holder(from.other()),
            Event::Ready(Source::Stream(end)) => self.tcp.holder(end),
            Event::Ready(Source::Listener(index)) => {
                return Some((self.tcp.listener(index)?.0, None));
            }
            _ => None,
        };
        holder.map(|(process, fd)| (process, self.tcp.is_open(process, fd).then_some(fd)))
    }

    /// Whether what an event is about still exists. Only the client knows that of its alarms.
    #[inline(always)]
    pub(crate) fn is_live(&self, event: &Event) -> bool {
        match *event {
            Event::SendSyn(end)
            | Event::SynArrives(end, _)
            | Event::DialFails(end, _)
            | Event::Arrive(end)
            | Event::Retransmit(end) => self.tcp.exists(end),
            Event::PacketArrives(end, attempt) | Event::RetryPacket(end, attempt) => {
                self.rdma.is_current_attempt(end, attempt)
            }
            Event::Ready(source) => self.owner(source).is_some(),
            Event::DatagramArrives(..) | Event::Timer(_) | Event::Alarm(_) => true,
        }
    }

    /// The process that a source wakes, unless it has let go of it.
    #[inline(always)]
    pub(crate) fn owner(&self, source: Source) -> Option<ProcessId> {
        match source {
            Source::Stream(end) => self.tcp.holder(end).map(|(process, _)| process),
            Source::Listener(index) => self.tcp.listener(index).map(|(process, _)| process),
            Source::QueuePair(end, _) => self.rdma.holder(end),
            Source::Datagrams(process, fd) => {
                self.datagrams.is_open(process, fd).then_some(process)
            }
        }
    }

    /// Whether a source has anything to tell its owner.
    pub(crate) fn has_news(&self, source: Source) -> bool {
        self.owner(source).is_some()
            && match source {
                Source::Stream(end) => self.tcp.has_news(end),
                Source::Listener(index) => self.tcp.has_one_to_accept(index),
                Source::QueuePair(end, channel) => self.rdma.has_news(end, channel),
                Source::Datagrams(process, fd) => self.datagrams.peek(process, fd).is_some(),
            }
    }

    pub(crate) fn close_cm_listener(&mut self, process: ProcessId, fd: Fd) {
        self.rdma.close_listener(&mut self.cx, process, fd);
        self.tcp.retry_starved_accepts(&mut self.cx, process);
    }

    /// Closes all that a process holds. After a loss of power no FIN or reset is sent, and nothing
    /// answers for the process until [`Kernel::restart`].
    pub(crate) fn exit(&mut self, process: ProcessId, loses_power: bool) {
        self.cx.processes.exit(process, loses_power);
        self.tcp.exit(&mut self.cx, process, loses_power);
        self.datagrams.exit(process);
        self.rdma.exit(&mut self.cx, process, loses_power);
    }

    pub(crate) fn restart(&mut self, process: ProcessId) {
        self.cx.processes.restart(process);
        self.tcp.forget_listeners(process);
        self.rdma.forget_listeners(process);
    }

    /// Resets the connections and queue pairs whose two owners `is_doomed` picks.
    pub(crate) fn reset(
        &mut self,
        fault: usize,
        is_doomed: impl Fn([Option<ProcessId>; 2]) -> bool,
    ) {
        self.tcp.reset(&mut self.cx, fault, &is_doomed);
        self.rdma.reset(&mut self.cx, fault, &is_doomed);
    }

    /// Those of the path that a packet is on.
    pub(crate) fn metrics_of(&self, event: &Event) -> Option<PathMetrics> {
        match event {
            Event::SynArrives(end, _) | Event::Arrive(end) => self.tcp.last_metrics(&self.cx, *end),
            Event::PacketArrives(end, _) => self.rdma.last_metrics(*end),
            Event::DatagramArrives(_, datagram) => datagram.metrics(&self.cx),
            _ => None,
        }
    }

    /// Loses a packet that was on its way.
    pub(crate) fn lose(&mut self, event: Event) {
        let cx = &mut self.cx;
        match event {
            Event::SynArrives(end, _) => self.tcp.lose_syn(cx, end),
            Event::Arrive(end) => self.tcp.lose_segment(cx, end),
            Event::PacketArrives(end, _) => self.rdma.lose_packet(cx, end),
            Event::DatagramArrives(_, datagram) => datagram.lose(cx),
            _ => unreachable!("only a packet can be lost"),
        }
    }

    /// The connections and the queue pairs, in an order that does not depend on their slots.
    pub(crate) fn rosters(&self) -> [Roster; 2] {
        [self.tcp.roster(), self.rdma.roster()]
    }

    /// Hashes an event by the places of its connections. Alarms are the client's to hash.
    pub(crate) fn hash_event(&self, event: &Event, rosters: &[Roster; 2], state: &mut impl Hasher) {
        let [streams, queue_pairs] = rosters;
        discriminant(event).hash(state);
        match *event {
            Event::SendSyn(end) | Event::Arrive(end) | Event::Retransmit(end) => {
                (streams.place(end), end.side).hash(state)
            }
            Event::SynArrives(end, host) => (streams.place(end), host).hash(state),
            Event::DialFails(end, error) => (streams.place(end), error).hash(state),
            Event::PacketArrives(end, _) | Event::RetryPacket(end, _) => {
                (queue_pairs.place(end), end.side).hash(state)
            }
            Event::DatagramArrives(host, ref datagram) => (host, datagram).hash(state),
            Event::Ready(source) => {
                discriminant(&source).hash(state);
                match source {
                    Source::Stream(end) => (streams.place(end), end.side).hash(state),
                    Source::Listener(index) => self.tcp.listener(index).hash(state),
                    Source::QueuePair(end, channel) => {
                        (queue_pairs.place(end), end.side, channel).hash(state)
                    }
                    Source::Datagrams(process, fd) => (process, fd).hash(state),
                }
            }
            Event::Timer(_) | Event::Alarm(_) => {}
        }
    }
}

impl Kernel<'_, FastPipe> {
    /// Hashes all that can change what happens next, but the events that wait.
    pub(crate) fn hash_tables(&self, rosters: &[Roster; 2], state: &mut impl Hasher) {
        let Self { cx, tcp, datagrams, rdma } = self;
        cx.processes.hash(state);
        tcp.hash_all(cx, &rosters[0], state);
        datagrams.hash(state);
        rdma.hash_all(&rosters[1], state);
    }
}
