//! Unreliable datagrams, over UDP or an RDMA device.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use wireup_protocol::host::RdmaKind;
use wireup_protocol::job::LinkEnd;
use wireup_protocol::{DatagramAddr, Input, NetError, Node, Rank, SocketId, Transport};

use super::dial::STRANGER_ADDRESS;
use super::notes::Finding;
use super::{Event, Wake, World};
use crate::dice::Dice;
use crate::fabric::{HostId, Obstacle, PacketKind, Trail, Way};
use crate::scenario::spec::Milestone;
use crate::sockets::Sockets;
use crate::trace::Digest;

const FIRST_PORT: u32 = 5000;
/// How many datagrams may wait for a paused process. Later ones are dropped.
const MOST_WAITING: u32 = 1024;
const LARGEST_UDP: usize = 65_507;
/// InfiniBand's largest MTU.
const LARGEST_UD: usize = 4096;

#[derive(Clone, Debug, Hash)]
pub(super) struct Datagram {
    from: DatagramAddr,
    to: DatagramAddr,
    rdma: bool,
    /// None for a stranger.
    sender: Option<Rank>,
    /// Who held the address when it was sent.
    peer: Option<Rank>,
    bytes: Bytes,
}

impl Datagram {
    /// Such as `0>1`.
    pub(super) fn way_in_words(&self) -> String {
        let name = |rank: Option<Rank>| rank.map_or("stranger".to_owned(), |rank| rank.to_string());
        format!("{}>{}", name(self.sender), name(self.peer))
    }

    /// Orders those between the same two ranks, whenever they were sent.
    pub(super) fn sorts_before(&self, other: &Self) -> bool {
        (self.sender, self.peer) == (other.sender, other.peer)
            && (&self.bytes, self.from, self.to) < (&other.bytes, other.from, other.to)
    }
}

#[derive(Clone, Hash)]
pub(super) struct DatagramSocket {
    address: DatagramAddr,
    rdma: bool,
    waiting: u32,
    /// Who was behind each source that it has had a datagram from.
    heard: BTreeMap<DatagramAddr, Option<Rank>>,
    links: BTreeMap<DatagramAddr, (Rank, Transport)>,
}

#[derive(Clone, Default)]
pub(super) struct Datagrams {
    bound: FxHashMap<(HostId, DatagramAddr, bool), (Rank, SocketId)>,
    /// Who last held each address, to explain what became of datagrams to it.
    holders: FxHashMap<DatagramAddr, Rank>,
    dice: FxHashMap<(Rank, IpAddr, Option<Rank>), Dice>,
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    /// It takes the lowest free port, so a restarted rank mostly gets its old address back.
    pub(super) fn bind(&mut self, rank: Rank, socket: SocketId, ip: IpAddr, rdma: bool) {
        let (host, topology) = (self.processes[rank.index()].host, self.fabric.topology);
        let usable = if rdma {
            topology.device_at(host, ip).is_some_and(|kind| kind != RdmaKind::Iwarp)
        } else {
            topology.holder_on(host, ip).is_some()
        };
        let free = (FIRST_PORT..)
            .map(|port| DatagramAddr { ip, port })
            .find(|&address| !self.datagrams.bound.contains_key(&(host, address, rdma)));
        let address = match free.filter(|_| usable) {
            None => Err(NetError::AddressNotAvailable),
            Some(_) if !self.open_file(rank) => Err(NetError::TooManyOpenFiles),
            Some(address) => Ok(address),
        };
        self.inputs.push_back(Input::DatagramBound { socket, address });
        if let Ok(address) = address {
            self.datagrams.bound.insert((host, address, rdma), (rank, socket));
            self.datagrams.holders.insert(address, rank);
            let state = DatagramSocket {
                address,
                rdma,
                waiting: 0,
                heard: BTreeMap::new(),
                links: BTreeMap::new(),
            };
            self.processes[rank.index()].datagram_sockets.insert(socket, state);
            self.release_waiting_faults(rank);
        }
    }

    pub(super) fn unbind_all(&mut self, rank: Rank) {
        let process = &mut self.processes[rank.index()];
        for socket in std::mem::take(&mut process.datagram_sockets).into_values() {
            self.datagrams.bound.remove(&(process.host, socket.address, socket.rdma));
        }
    }

    pub(super) fn send_to(&mut self, rank: Rank, socket: SocketId, to: DatagramAddr, bytes: Bytes) {
        let Some(&mut DatagramSocket { address: from, rdma, .. }) =
            self.datagram_socket(rank, socket)
        else {
            return;
        };
        self.milestone(rank, Milestone::Dial);
        let peer = self.datagrams.holders.get(&to).copied();
        let trail = self.datagram_trail(rank, from.ip, to.ip, rdma);
        let way = trail.as_ref().ok().map(|trail| self.fabric.way(trail, u32::MAX));
        let dice = self.datagrams.dice.entry((rank, to.ip, peer)).or_insert_with(|| {
            let mut name = Digest::default();
            (rank, to.ip, peer).hash(&mut name);
            self.keys.flows.split(name.finish())
        });
        let mut dice = Dice::default().split(dice.roll());
        let finding = match (trail, way) {
            _ if bytes.len() > if rdma { LARGEST_UD } else { LARGEST_UDP } => {
                Some(Finding::Invalid("a datagram is too long"))
            }
            (Ok(trail), Some(way)) if way.swallows(bytes.len()) => {
                self.fabric.black_hole(&trail, u32::MAX).map(Finding::Dropped)
            }
            (Ok(trail), Some(way)) => {
                let datagram = Datagram {
                    from: DatagramAddr { ip: trail.source, ..from },
                    to,
                    rdma,
                    sender: Some(rank),
                    peer,
                    bytes,
                };
                let copies = if way.duplicates(dice) { 2 } else { 1 };
                for (time, _) in (0..copies).map(|_| way.trip(&mut dice)).filter(|(_, lost)| !lost)
                {
                    self.schedule(
                        time + way.time_to_send(datagram.bytes.len()),
                        Event::DatagramArrives(trail.host, datagram.clone().into()),
                    );
                }
                None
            }
            (trail, _) => trail.err().map(Finding::Dropped),
        };
        if let Some(peer) = peer {
            self.notes.set(peer, (rank, from.ip, to.ip), finding);
        }
    }

    pub(super) fn send_as_stranger(&mut self, rank: Rank, bytes: Bytes) {
        let process = &self.processes[rank.index()];
        if let Some(&DatagramSocket { address: to, rdma, .. }) =
            process.datagram_sockets.values().next()
        {
            let datagram = Datagram {
                from: DatagramAddr { ip: STRANGER_ADDRESS, port: FIRST_PORT },
                to,
                rdma,
                sender: None,
                peer: Some(rank),
                bytes,
            };
            self.schedule(
                self.fabric.topology.latency.max(1),
                Event::DatagramArrives(process.host, datagram.into()),
            );
        }
    }

    pub(super) fn datagram_arrives(&mut self, host: HostId, datagram: Box<Datagram>) {
        let Some(&(rank, socket)) = self.datagrams.bound.get(&(host, datagram.to, datagram.rdma))
        else {
            return;
        };
        if let Some(state) =
            self.datagram_socket(rank, socket).filter(|state| state.waiting < MOST_WAITING)
        {
            state.waiting += 1;
            self.wake(rank, 0, Wake::Datagram(socket, datagram));
        }
    }

    pub(super) fn read_datagram(
        &mut self,
        rank: Rank,
        socket: SocketId,
        Datagram { from, sender, bytes, .. }: Datagram,
    ) {
        let Some(state) = self.datagram_socket(rank, socket) else { return };
        state.waiting -= 1;
        state.heard.insert(from, sender);
        self.milestone(rank, Milestone::Accept);
        self.feed(rank, Input::Datagram { socket, from, bytes });
    }

    /// There is no connection to look at, so the evidence for a link is having heard from the peer.
    pub(super) fn set_datagram_link(
        &mut self,
        rank: Rank,
        socket: SocketId,
        to: DatagramAddr,
        link: Option<(Rank, Transport)>,
    ) {
        let Some(state) = self.datagram_socket(rank, socket) else { return };
        let Some((peer, transport)) = link else {
            state.links.remove(&to);
            return;
        };
        state.links.insert(to, (peer, transport));
        let heard = state.heard.get(&to).copied();
        let has_heard_peer = state.heard.values().any(|&sender| sender == Some(peer));
        match heard {
            Some(actual) if actual != Some(peer) && !has_heard_peer => {
                self.check_peer(rank, peer, actual)
            }
            _ if !has_heard_peer => self.violation(
                rank,
                "false-success",
                format!("it reported a link to rank {peer}, which has never answered"),
            ),
            _ => {}
        }
    }

    pub(super) fn audit_datagrams(&self, links: &mut Vec<LinkEnd>) {
        let mut listed = BTreeSet::new();
        for (rank, process) in (0..).map(Rank).zip(&self.processes) {
            for socket in process.datagram_sockets.values() {
                for (to, &(peer, transport)) in &socket.links {
                    if self.datagram_trail(rank, socket.address.ip, to.ip, socket.rdma).is_ok()
                        && listed.insert((rank, peer))
                    {
                        let pair = 1 << 63
                            | u64::from(rank.min(peer).0) << 31
                            | u64::from(rank.max(peer).0);
                        links.push(LinkEnd::new(pair, rank, peer, transport, socket.address.ip));
                    }
                }
            }
        }
    }

    pub(super) fn way_of_datagram(&self, datagram: &Datagram) -> Option<Way> {
        let trail =
            self.datagram_trail(datagram.sender?, datagram.from.ip, datagram.to.ip, datagram.rdma);
        Some(self.fabric.way(&trail.ok()?, u32::MAX))
    }

    /// Firewalls and NAT act on TCP connections only.
    fn datagram_trail(
        &self,
        rank: Rank,
        from: IpAddr,
        to: IpAddr,
        rdma: bool,
    ) -> Result<Trail, Obstacle> {
        let host = self.processes[rank.index()].host;
        if rdma {
            self.fabric.route_rdma(host, from, to)
        } else {
            self.fabric.route(host, from, to, PacketKind::Reply)
        }
    }

    fn datagram_socket(&mut self, rank: Rank, socket: SocketId) -> Option<&mut DatagramSocket> {
        if !self.processes[rank.index()].datagram_sockets.contains_key(&socket) {
            self.violation(
                rank,
                "bad-handle",
                format!("it used datagram socket {}, which is not open", socket.0),
            );
        }
        self.processes[rank.index()].datagram_sockets.get_mut(&socket)
    }
}
