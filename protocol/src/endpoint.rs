//! Listeners on single addresses, for the families whose originals pick their own.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::host::{Host, Interface, NameTable, is_link_local};
use crate::settings::Common;
use crate::{Boot, NetError, Out, Port, Rank, Shared, StreamId};

/// Linux's default `ip_local_port_range`.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

/// A `sockaddr`, as a rank passes it to its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    /// The owner's number for the interface of a link-local address.
    scope: u32,
}

impl Endpoint {
    /// One of the host's own, with no port yet.
    pub(crate) fn on(host: &Host, interface: usize, ip: IpAddr) -> Self {
        let scope = if is_link_local(ip) { host.index_of(interface) } else { 0 };
        Self { address: SocketAddr::new(ip, 0), scope }
    }

    pub(crate) fn at(address: SocketAddr) -> Self {
        Self { address, scope: 0 }
    }

    pub(crate) fn ip(self) -> IpAddr {
        self.address.ip()
    }

    /// The source that `host` must dial it from, if any. A dialler takes the owner's number of an
    /// interface for one of its own.
    pub(crate) fn source_on(self, host: &Host) -> Result<Option<IpAddr>, NetError> {
        if !is_link_local(self.ip()) {
            return Ok(None);
        }
        host.link_local_on(self.scope).map(Some).ok_or(NetError::NoRoute)
    }

    /// Dials it from a socket that is not bound.
    pub(crate) fn dial<T>(
        self,
        host: &Host,
        peer: Rank,
        out: &mut Out<T>,
    ) -> Result<StreamId, NetError> {
        Ok(out.dial(peer, self.address, self.source_on(host)?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// A port as Linux draws it for a listener. What happens at an address that two hosts share turns
/// on their ports being different.
pub(crate) fn drawn_port(common: &Common, boot: &Boot) -> Port {
    const APART: u64 = 61;
    // The last few leave room for a rank's other listeners.
    let span = u64::from(EPHEMERAL_PORTS.end() - EPHEMERAL_PORTS.start()) - 1000;
    let offset = (boot.seed % span + u64::from(boot.rank.0) * APART) % span;
    Port::FirstFreeFrom(common.drawn_port.unwrap_or(EPHEMERAL_PORTS.start() + offset as u16))
}

/// The rank's host. A job that must keep to one machine sees only loopback, and no variable.
pub(crate) fn usable_host(common: &Common, boot: &Boot) -> Shared<Host> {
    if !common.one_machine {
        return boot.host.clone();
    }
    let mut host = Host::new(&boot.host.name, vec![Interface::loopback()]);
    let own = (host.name.to_lowercase(), vec![Ipv4Addr::LOCALHOST.into()]);
    host.names.own = Shared::new(NameTable::from([own]));
    Shared::new(host)
}
