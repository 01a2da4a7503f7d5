//! What a rank's inputs and outputs say of its connections, kept for its account. It does no I/O,
//! so a replay arrives at the same account.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use wireup_protocol::job::{Credits, LinkEnd};
use wireup_protocol::{
    Boot, DatagramAddr, Input, Link, NetError, Output, Rank, SocketId, Transport,
};

use crate::clock::Stamp;
use crate::control::{Account, Dial, Ending};

#[derive(Default)]
pub(super) struct Ledger {
    connections: BTreeMap<Link, Connection>,
    sockets: BTreeMap<SocketId, DatagramAddr>,
    rdma_sockets: BTreeSet<SocketId>,
    /// None once it has got through.
    dials: BTreeMap<Dial, Option<Option<NetError>>>,
    /// When each peer was first wanted, until it has a link.
    wanted: BTreeMap<Rank, Option<Stamp>>,
    account: Account,
}

#[derive(Default)]
struct Connection {
    dial: Option<Dial>,
    own: Option<IpAddr>,
    /// The address that was dialled, and the dialler's port if both ends know it.
    name: Option<(SocketAddr, u16)>,
    link: Option<(Rank, Transport)>,
    dead: bool,
}

fn socket_address(address: DatagramAddr) -> Option<SocketAddr> {
    Some(SocketAddr::new(address.ip, address.port.try_into().ok()?))
}

impl Ledger {
    pub(super) fn input<T>(&mut self, now: Stamp, input: &Input<T>) {
        self.account.last_event = now;
        match *input {
            Input::Connect { ref peers, .. } => {
                peers.iter().for_each(|&peer| _ = self.wanted.entry(peer).or_insert(Some(now)))
            }
            Input::DatagramBound { socket, address: Ok(address) } => {
                self.sockets.insert(socket, address);
                self.account.udp.bound.extend(self.udp_address(socket));
            }
            Input::Datagram { socket, from, .. } => {
                let own = self.udp_address(socket);
                self.account.udp.heard.extend(u16::try_from(from.port).ok().zip(own));
            }
            Input::Accepted { stream, local, remote, .. } => {
                let connection = Connection {
                    own: Some(local.ip()),
                    name: Some((local, remote.port())),
                    ..Connection::default()
                };
                self.connections.insert(Link::Stream(stream), connection);
            }
            Input::Connected { stream, local } => {
                if let Some(connection) = self.connections.get_mut(&Link::Stream(stream)) {
                    connection.own = Some(local.ip());
                    connection.name.iter_mut().for_each(|(_, port)| *port = local.port());
                }
                self.got_through(Link::Stream(stream));
            }
            Input::CmRequest { qp, local, .. } => {
                self.account.accepted_queue_pair = true;
                let connection = Connection {
                    own: Some(local.ip()),
                    name: Some((local, 0)),
                    ..Connection::default()
                };
                self.connections.insert(Link::QueuePair(qp), connection);
            }
            Input::CmEstablished { qp, .. } => self.got_through(Link::QueuePair(qp)),
            // A rejection is an answer, and some protocols dial in order to get one.
            Input::CmRejected { qp, ref private } if private.iter().any(|&byte| byte != 0) => {
                self.got_through(Link::QueuePair(qp));
                self.died(Link::QueuePair(qp), None);
            }
            Input::CmRejected { qp, .. } => self.died(Link::QueuePair(qp), Some(NetError::Refused)),
            Input::CmFailed { qp, error } => self.died(Link::QueuePair(qp), Some(error)),
            Input::CmDisconnected { qp } => self.died(Link::QueuePair(qp), None),
            Input::DialFailed { stream, error, .. } => self.died(Link::Stream(stream), Some(error)),
            Input::End { stream } | Input::Broken { stream, .. } => {
                self.died(Link::Stream(stream), None)
            }
            _ => {}
        }
    }

    pub(super) fn output<T>(&mut self, now: Stamp, output: &Output<T>) {
        match *output {
            Output::Dial { stream, peer, to, from } => {
                self.dialled(now, Link::Stream(stream), peer, from, to)
            }
            Output::CmConnect { qp, peer, to, from, .. } => {
                self.dialled(now, Link::QueuePair(qp), peer, Some(from), to)
            }
            Output::CloseQp { qp } | Output::CmReject { qp, .. } => {
                _ = self.connections.remove(&Link::QueuePair(qp))
            }
            Output::Bind { socket, rdma: true, .. } => _ = self.rdma_sockets.insert(socket),
            Output::SendTo { socket, to, .. } => {
                self.account.first_dial.get_or_insert(now);
                self.account.udp.sent.extend(self.udp_address(socket).zip(socket_address(to)));
            }
            Output::Close { stream } => _ = self.connections.remove(&Link::Stream(stream)),
            Output::LinkDown { link } => self
                .connections
                .get_mut(&link)
                .into_iter()
                .for_each(|connection| connection.link = None),
            Output::LinkUp { peer, link, transport } => {
                let connection = self.connections.entry(link).or_default();
                connection.link = Some((peer, transport));
                if let Link::Datagram { socket, .. } = link {
                    connection.own = self.sockets.get(&socket).map(|address| address.ip);
                }
                let wanted_at = self.wanted.insert(peer, None).flatten();
                self.account
                    .connect_times
                    .extend(wanted_at.map(|at| (peer, now.saturating_sub(at))));
            }
            _ => {}
        }
    }

    pub(super) fn done(&mut self, now: Stamp) {
        self.account.done = Some(now);
    }

    pub(super) fn close(
        mut self,
        boot: &Boot,
        ending: Ending,
        credits: &BTreeMap<Link, Credits>,
    ) -> Account {
        for (handle, Connection { own, name, link, dead, .. }) in self.connections {
            if let (Some((peer, transport)), Some(own), false) = (link, own, dead) {
                // A NAT changes the dialler's address, but mostly not its port.
                let pair = (boot.rank.min(peer), boot.rank.max(peer), transport, name);
                let id = xxhash_rust::xxh3::xxh3_64(
                    &postcard::to_stdvec(&pair).expect("a name is plain data"),
                );
                let mut end = LinkEnd::new(id, boot.rank, peer, transport, own);
                end.interface = boot.host.holder_of(own).unwrap_or_default() as u32;
                end.at_rest = ending.settled && !matches!(handle, Link::Datagram { .. });
                end.credits = credits.get(&handle).copied();
                self.account.links.push(end);
            }
        }
        self.account.failed_dials =
            self.dials.into_iter().filter_map(|(dial, fate)| Some((dial, fate?))).collect();
        self.account
    }

    fn udp_address(&self, socket: SocketId) -> Option<SocketAddr> {
        socket_address(*self.sockets.get(&socket)?).filter(|_| !self.rdma_sockets.contains(&socket))
    }

    fn dialled(
        &mut self,
        now: Stamp,
        handle: Link,
        peer: Rank,
        from: Option<IpAddr>,
        to: SocketAddr,
    ) {
        let dial = Dial { peer, from, to };
        self.account.first_dial.get_or_insert(now);
        self.dials.entry(dial).or_insert(Some(None));
        let connection = Connection {
            dial: Some(dial),
            own: from,
            name: Some((to, 0)),
            ..Connection::default()
        };
        self.connections.insert(handle, connection);
    }

    fn got_through(&mut self, handle: Link) {
        let dial = self.connections.get(&handle).and_then(|connection| connection.dial);
        self.dials.extend(dial.map(|dial| (dial, None)));
    }

    fn died(&mut self, handle: Link, error: Option<NetError>) {
        let Some(connection) = self.connections.get_mut(&handle) else { return };
        connection.dead = true;
        if let Some(fate @ Some(_)) =
            connection.dial.and_then(|dial| self.dials.get_mut(&dial)).filter(|_| error.is_some())
        {
            *fate = Some(error);
        }
    }
}
