//! The sockets of all hosts, and the ports that they hold.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::{Index, IndexMut, RangeInclusive};

use wireup_protocol::NetError;

use super::stream::Stream;
use super::udp::Udp;
use crate::dice::Dice;
use crate::kernel::{Fd, Scope};
use crate::model::fabric::HostId;
use crate::model::time::{Micros, SECOND};

const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// A socket, however many descriptors in however many processes refer to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(u32);

impl SocketId {
    pub(super) fn fd(self) -> Fd {
        Fd(self.0)
    }

    pub(super) fn of(fd: Fd) -> Self {
        Self(fd.0)
    }
}

/// The options that change what a socket does in the simulation.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// `SO_REUSEADDR`.
    pub reuses_address: bool,
    /// `SO_REUSEPORT`.
    pub reuses_port: bool,
    /// `IPV6_V6ONLY`.
    pub ipv6_only: bool,
    /// `SO_LINGER`, with a time of 0.
    pub resets_on_close: bool,
    /// `SO_KEEPALIVE`.
    pub keeps_alive: bool,
    /// `TCP_KEEPIDLE`, in microseconds.
    pub idle_before_probes: Micros,
    /// `TCP_KEEPINTVL`, likewise.
    pub probe_interval: Micros,
    /// `TCP_KEEPCNT`.
    pub probes: u32,
    /// `TCP_USER_TIMEOUT`, in microseconds.
    pub user_timeout: Option<Micros>,
}

/// Linux's.
impl Default for Options {
    fn default() -> Self {
        Self {
            reuses_address: false,
            reuses_port: false,
            ipv6_only: false,
            resets_on_close: false,
            keeps_alive: false,
            idle_before_probes: 7200 * SECOND,
            probe_interval: 75 * SECOND,
            probes: 9,
            user_timeout: None,
        }
    }
}

pub(super) enum State {
    /// A TCP socket that neither listens nor has dialled.
    Fresh,
    /// With the kernel's index for it.
    Listening(u32),
    Stream(Stream),
    Udp(Udp),
    /// Its host has lost power.
    Dead,
}

pub(super) struct Socket {
    pub(super) host: HostId,
    pub(super) ipv6: bool,
    pub(super) options: Options,
    /// An IPv4 address stays one, also in an IPv6 socket. The port is 0 until it holds one.
    pub(super) local: SocketAddr,
    /// What `bind` asked for, to which a failed dial goes back.
    pub(super) bound: SocketAddr,
    pub(super) state: State,
    /// `SO_ERROR`.
    pub(super) error: Option<NetError>,
}

impl Socket {
    pub(super) fn new(host: HostId, ipv6: bool, state: State) -> Self {
        let any = if ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let local = SocketAddr::new(any, 0);
        Self { host, ipv6, options: Options::default(), local, bound: local, state, error: None }
    }

    pub(super) fn scope(&self) -> Scope {
        self.scope_at(self.local.ip())
    }

    fn scope_at(&self, ip: IpAddr) -> Scope {
        let takes_both = ip.is_ipv6() && ip.is_unspecified() && !self.options.ipv6_only;
        if takes_both { Scope::All } else { Scope::Only(ip) }
    }

    /// Its source address, unless the route is to choose one.
    pub(super) fn source(&self) -> Option<IpAddr> {
        Some(self.local.ip()).filter(|ip| !ip.is_unspecified())
    }

    fn is_udp(&self) -> bool {
        matches!(self.state, State::Udp(_))
    }

    /// Linux's rule for two sockets of one protocol, host and port.
    fn clashes_with(&self, ip: IpAddr, other: &Self) -> bool {
        let (own, theirs) = (self.options, other.options);
        let share_address = own.reuses_address
            && theirs.reuses_address
            && !matches!(other.state, State::Listening(_));
        self.scope_at(ip).overlaps(other.scope())
            && !share_address
            && !(own.reuses_port && theirs.reuses_port)
    }
}

/// A host, whether the port is UDP's, and its number.
type Port = (HostId, bool, u16);

pub(super) struct Table {
    slots: Vec<Option<Socket>>,
    free: Vec<SocketId>,
    holders: BTreeMap<Port, Vec<SocketId>>,
    dice: Dice,
}

impl Table {
    pub(super) fn new(dice: Dice) -> Self {
        Self { slots: Vec::new(), free: Vec::new(), holders: BTreeMap::new(), dice }
    }

    /// The id that the next socket will get.
    pub(super) fn next_id(&self) -> SocketId {
        self.free.last().copied().unwrap_or(SocketId(self.slots.len() as u32))
    }

    pub(super) fn insert(&mut self, socket: Socket) -> SocketId {
        let id = self.next_id();
        if self.free.pop().is_none() {
            self.slots.push(None);
        }
        self.slots[id.0 as usize] = Some(socket);
        self.hold(id);
        id
    }

    pub(super) fn remove(&mut self, id: SocketId) {
        self.release(id);
        self.slots[id.0 as usize] = None;
        self.free.push(id);
    }

    pub(super) fn on_host(&self, host: HostId) -> impl Iterator<Item = (SocketId, &Socket)> {
        let all = (0..).map(SocketId).zip(&self.slots);
        all.filter_map(move |(id, slot)| Some((id, slot.as_ref().filter(|it| it.host == host)?)))
    }

    /// Gives a socket an address, and with port 0 any free port.
    pub(super) fn take(&mut self, id: SocketId, mut address: SocketAddr) -> Result<(), NetError> {
        if address.port() == 0 {
            address.set_port(self.free_port(id).ok_or(NetError::AddressInUse)?);
        } else if self.clashes(id, address) {
            return Err(NetError::AddressInUse);
        }
        self.move_to(id, address);
        Ok(())
    }

    pub(super) fn move_to(&mut self, id: SocketId, address: SocketAddr) {
        self.release(id);
        self[id].local = address;
        self.hold(id);
    }

    pub(super) fn clashes(&self, id: SocketId, address: SocketAddr) -> bool {
        let others = self.holders.get(&self.port(id, address.port())).into_iter().flatten();
        others
            .filter(|&&other| other != id)
            .any(|&it| self[id].clashes_with(address.ip(), &self[it]))
    }

    fn free_port(&mut self, id: SocketId) -> Option<u16> {
        let first = EPHEMERAL.start() + self.dice.up_to(EPHEMERAL.len() as u64 - 1) as u16;
        let mut ports = (first..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..first);
        ports.find(|&port| !self.holders.contains_key(&self.port(id, port)))
    }

    fn port(&self, id: SocketId, number: u16) -> Port {
        (self[id].host, self[id].is_udp(), number)
    }

    fn hold(&mut self, id: SocketId) {
        if let number @ 1.. = self[id].local.port() {
            self.holders.entry(self.port(id, number)).or_default().push(id);
        }
    }

    fn release(&mut self, id: SocketId) {
        let port = self.port(id, self[id].local.port());
        if let Some(holders) = self.holders.get_mut(&port) {
            holders.retain(|&holder| holder != id);
            if holders.is_empty() {
                self.holders.remove(&port);
            }
        }
    }
}

impl Index<SocketId> for Table {
    type Output = Socket;

    fn index(&self, id: SocketId) -> &Socket {
        self.slots[id.0 as usize].as_ref().expect("a closed socket is not used")
    }
}

impl IndexMut<SocketId> for Table {
    fn index_mut(&mut self, id: SocketId) -> &mut Socket {
        self.slots[id.0 as usize].as_mut().expect("a closed socket is not used")
    }
}
