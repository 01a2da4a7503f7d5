//! A TCP connection: its two ends, its addresses, and the paths between them.

use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

use super::end::TcpEnd;
use crate::kernel::pool::Fifo;
use crate::kernel::slab::{Parties, Slab};
use crate::kernel::{End, Flow, ProcessId, Side};
use crate::model::fabric::{Fabric, MetricsId, Obstacle, Packet, Path, State};
use crate::model::time::Micros;

/// A `SocketAddr` without IPv6's flow and scope, which would make it 60% larger.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub(super) ip: IpAddr,
    pub(super) port: u16,
}

impl From<Address> for SocketAddr {
    #[inline]
    fn from(address: Address) -> Self {
        Self::new(address.ip, address.port)
    }
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) from: Address,
    pub(super) to: Address,
    /// The source that the acceptor sees.
    pub(super) seen_from: IpAddr,
    /// Whom the dialler hopes to reach. An outsider has no such hope.
    pub(super) peer: Option<ProcessId>,
    /// Whether the dialler bound its source, and so holds its port for all destinations.
    pub(super) is_bound: bool,
    /// Kept until it is answered, to be sent again.
    pub(super) syn: Fifo,
    pub(super) dialled_at: Micros,
    pub(super) syns_sent: u8,
    pub(super) unanswered_arps: u8,
    /// The listener that answered the SYN.
    pub(super) listener: u32,
    pub(super) ends: [TcpEnd; 2],
}

impl Connection {
    #[inline]
    pub(super) fn is_from_outside(&self) -> bool {
        self.peer.is_none()
    }

    pub(super) fn parties(&self) -> Parties {
        self.ends[0].process.zip(self.peer)
    }

    pub(super) fn flow(&self) -> Option<Flow> {
        let (dialler, peer) = self.parties()?;
        Some(Flow { dialler, peer, from: self.from.ip, to: self.to.ip })
    }

    pub(super) fn packet(&self, state: State) -> Packet {
        Packet::tcp(self.from.into(), self.to.into(), state)
    }

    pub(super) fn path_of_syn(&self, fabric: &Fabric) -> Result<Path, Obstacle> {
        fabric.route(self.ends[0].host, &self.packet(State::New))
    }

    /// That of what one side sends once the SYN has arrived.
    pub(super) fn path(&self, fabric: &Fabric, side: Side) -> Result<Path, Obstacle> {
        let [dialler, acceptor] = self.ends.each_ref().map(|end| end.host);
        let is_translated = self.seen_from != self.from.ip;
        let onward =
            self.packet(if is_translated { State::Translated } else { State::Established });
        let (path, target) = match side {
            Side::Dialler => (fabric.route(dialler, &onward)?, acceptor),
            Side::Acceptor if is_translated => {
                (fabric.route_back_through_nat(dialler, &onward)?, dialler)
            }
            Side::Acceptor => (fabric.route(acceptor, &onward.reply())?, dialler),
        };
        if path.host == target { Ok(path) } else { Err(Obstacle::Diverted { host: path.host }) }
    }

    /// What stops one side's segments, or its large ones.
    pub(super) fn obstacle(&self, fabric: &Fabric, side: Side) -> Option<Obstacle> {
        let black_hole = |path| fabric.black_hole(&path, self.peer_mtu(fabric, side));
        self.path(fabric, side).map_or_else(Some, black_hole)
    }

    /// Those of one side's path, or none while it is blocked. They are kept until a fault comes or goes.
    #[inline(always)]
    pub(super) fn metrics(&mut self, fabric: &mut Fabric, side: Side) -> Option<MetricsId> {
        let out = &self.ends[side as usize].out;
        if out.epoch == fabric.epoch() { out.metrics } else { self.find_metrics(fabric, side) }
    }

    fn find_metrics(&mut self, fabric: &mut Fabric, side: Side) -> Option<MetricsId> {
        let metrics = if self.is_from_outside() {
            Some(fabric.base_metrics())
        } else if let Some(direct) =
            fabric.direct(self.ends[0].host, Some(self.from.ip), self.to.ip)
            && (direct.host, direct.source) == (self.ends[1].host, self.seen_from)
        {
            Some(direct.metrics)
        } else {
            let path = self.path(fabric, side).ok();
            path.map(|path| fabric.metrics(&path, self.peer_mtu(fabric, side)))
        };
        let out = &mut self.ends[side as usize].out;
        out.metrics = metrics.map(|metrics| fabric.keep(metrics));
        out.epoch = fabric.epoch();
        out.metrics
    }

    /// The MTU from which the other side has derived the size of segment that it takes.
    fn peer_mtu(&self, fabric: &Fabric, side: Side) -> u32 {
        let onward = self.packet(State::Established);
        match side {
            Side::Dialler => fabric.route_mtu(self.ends[1].host, &onward.reply()),
            Side::Acceptor => fabric.route_mtu(self.ends[0].host, &onward),
        }
    }
}

impl Index<End> for Slab<Connection> {
    type Output = TcpEnd;

    #[inline(always)]
    fn index(&self, end: End) -> &TcpEnd {
        &self.of(end).ends[end.side as usize]
    }
}

impl IndexMut<End> for Slab<Connection> {
    #[inline(always)]
    fn index_mut(&mut self, end: End) -> &mut TcpEnd {
        &mut self.of_mut(end).ends[end.side as usize]
    }
}

#[cfg(test)]
mod tests {
    /// A large job touches its connections in no order, so their size decides its speed.
    #[test]
    fn a_connection_stays_small() {
        assert!(size_of::<super::Connection>() <= 240, "{}", size_of::<super::Connection>());
    }
}
