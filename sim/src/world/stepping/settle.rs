//! Events that no node could notice. Their place in the order cannot matter, so they are no steps.

use wireup_protocol::{Node, Rank};

use super::Stepped;
use crate::sockets::Kind;
use crate::world::connection::Stage;
use crate::world::{Event, Wake};

impl<N: Node> Stepped<'_, '_, N> {
    pub(super) fn settle(&mut self) {
        while self.budget > 0 {
            self.transmit_egress();
            let is_unnoticed = |(due, event): &(_, Event<_>)| {
                !self.is_live(event)
                    || self.is_void(event)
                    || (*due <= self.clock.now() && self.is_internal(event))
            };
            match self.agenda().pending.iter().position(is_unnoticed) {
                Some(at) => self.happen(at),
                None => return,
            }
        }
    }

    /// Whether it has nothing left to do.
    fn is_void(&self, event: &Event<N::Timer>) -> bool {
        match *event {
            Event::SendSyn(end) | Event::SynArrives(end, _) | Event::DialFails(end, _) => {
                self.connections[end].stage != Stage::Handshaking
            }
            Event::Arrive(end) | Event::Retransmit(end) => {
                self.connections[end].flow.queue.is_empty()
            }
            Event::Wake { ref wake, .. } => self.is_idle(wake),
            _ => false,
        }
    }

    pub(super) fn is_idle(&self, wake: &Wake<N::Timer>) -> bool {
        match *wake {
            Wake::Poll(end) => {
                !self.connections.exists(end)
                    || self.connections[end].stream.is_none()
                    || !self.connections[end].has_news()
            }
            Wake::Accept(listener) => !self.listeners[listener].has_one_to_accept(),
            Wake::QueuePair(end, channel) => {
                !self.queue_pairs.exists(end) || !self.queue_pairs[end].has_news(channel)
            }
            _ => false,
        }
    }

    /// Whether only a kernel or a device acts on it.
    fn is_internal(&self, event: &Event<N::Timer>) -> bool {
        // What a host without power would drop, it may answer once it is back.
        let is_dark = |owner: Option<Rank>| owner.is_some_and(|owner| self.is_powered_off(owner));
        match *event {
            Event::Wake { rank, .. } => self.processes[rank.index()].pauses > 0,
            Event::SendSyn(_) | Event::Retransmit(_) | Event::RetryPacket(..) => true,
            Event::PacketArrives(from, _) => {
                let to = &self.queue_pairs[from.other()];
                to.is_over() && !is_dark(to.owner)
            }
            Event::Arrive(from) => {
                let to = &self.connections[from.other()];
                match self.on_its_way(from).next() {
                    _ if is_dark(to.owner) => false,
                    Some(Kind::Ack) => to.stage != Stage::Handshaking,
                    Some(Kind::SynAck) => true,
                    _ => !to.is_held() || to.stage == Stage::Dead || to.owner.is_none(),
                }
            }
            _ => false,
        }
    }
}
