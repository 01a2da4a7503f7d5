//! An inbound connection that has said hello: which endpoint it is for, and whether it survives.

use std::net::IpAddr;
use std::time::Duration;

use super::{Endpoint, Peer, Role, State, TcpBtl};
use crate::arbitration::{Decision, Own, Rule};
use crate::families::ompi::ob1::Event;
use crate::families::ompi::ob1::tcp_wire::Name;
use crate::families::ompi::profiles::{ARBITRATE, Timer};
use crate::text::list;
use crate::{Out, Rank, StreamId};

impl TcpBtl {
    pub(super) fn identified(
        &mut self,
        stream: StreamId,
        source: IpAddr,
        name: Name,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        let peer = name.rank;
        if name.job != self.boot.job || peer.0 >= self.boot.size || peer == self.boot.rank {
            out.cause("foreign-hello").warn(None, format!("closed a connection from {source}, whose hello names no other process of this job"));
            self.close(stream, out);
        } else if self.peers.contains_key(&peer) {
            self.offer(stream, source, peer, events, out);
        } else {
            self.set_role(stream, Role::Named { source, peer });
            events.push(Event::NeedsPeer(peer));
        }
    }

    /// Only the source address says which endpoint an inbound connection is for.
    pub(super) fn offer(
        &mut self,
        stream: StreamId,
        source: IpAddr,
        peer: Rank,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        let Some(Peer { endpoints, .. }) = self.peers.get_mut(&peer) else { return };
        let matching = || endpoints.iter().filter(|(_, endpoint)| endpoint.pair.to == source);
        let closed = matching().find(|(_, endpoint)| endpoint.state == State::Closed);
        let Some((&module, _)) = closed.or_else(|| matching().next_back()) else {
            let expected = list(endpoints.values().map(|endpoint| endpoint.pair.to));
            let expected = if expected.is_empty() { "no address".to_owned() } else { expected };
            out.cause("unexpected-source").warn(peer, format!("dropped an inbound connection from {source}, because it expects rank {peer} at {expected}"));
            return self.close(stream, out);
        };
        if let Some(endpoint) = endpoints.get_mut(&module).filter(|e| e.state == State::Closed) {
            endpoint.state = State::Connecting;
        }
        self.set_role(stream, Role::Offered { peer, module });
        if self.quirks.defers_arbitration {
            out.set_timer(ARBITRATE.of(stream.0.into()), Duration::ZERO);
        } else {
            self.arbitrate(stream, events, out);
        }
    }

    pub(super) fn arbitrate(
        &mut self,
        stream: StreamId,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        let Some(Role::Offered { peer, module }) =
            self.sockets.get(&stream).map(|socket| socket.role)
        else {
            return;
        };
        let Some(&mut Endpoint { state, stream: ours, .. }) = self.endpoint(peer, module) else {
            return;
        };
        let own = match (ours, state) {
            (None, _) => Own::Nothing,
            (Some(_), State::Connected) => Own::Connected,
            (Some(_), _) => Own::Dialling,
        };
        if Rule::LowerDialSurvives.decide(self.boot.rank, peer, own) == Decision::Refuse {
            out.mark("crossed dial refused");
            let peer_is_lower = peer < self.boot.rank;
            if let Some(endpoint) = self.endpoint(peer, module) {
                // The loser of a crossing may arrive just after the winner, and that is harmless.
                endpoint.refused_a_second |=
                    own == Own::Connected && (endpoint.has_received || peer_is_lower);
            }
            return self.close(stream, out);
        }
        if let Some(ours) = ours {
            out.mark("crossed dial yielded");
            self.close(ours, out);
        }
        out.write(stream, self.hello());
        self.set_role(stream, Role::Endpoint { peer, module });
        self.connected(stream, peer, module, events, out);
        if self.sockets.get(&stream).is_some_and(|socket| socket.ended) {
            self.ended(stream, out);
        }
    }
}
