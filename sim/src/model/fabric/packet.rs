//! A packet, as far as routing and firewalls look at it.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use wireup_protocol::host::Query;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packet {
    pub(crate) protocol: Protocol,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    pub(crate) state: State,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    /// Of either family. Only its error reports are modelled.
    Icmp,
}

/// What connection tracking makes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    /// A SYN, or a datagram to an address and port from which none has come.
    New,
    /// Anything later, in either direction. The SYN-ACK is the first.
    Established,
    /// Established, and sent by a dialler whose first packet a NAT translated. A NAT leaves
    /// other connections alone, even if it would translate a new one.
    Translated,
    /// An ICMP error about another packet.
    Related,
}

impl Packet {
    pub(crate) fn tcp(from: SocketAddr, to: SocketAddr, state: State) -> Self {
        Self { protocol: Protocol::Tcp, from, to, state }
    }

    pub(crate) fn udp(from: SocketAddr, to: SocketAddr, state: State) -> Self {
        Self { protocol: Protocol::Udp, from, to, state }
    }

    pub(super) fn icmp_error(from: IpAddr, to: IpAddr) -> Self {
        Self {
            protocol: Protocol::Icmp,
            from: (from, 0).into(),
            to: (to, 0).into(),
            state: State::Related,
        }
    }

    /// An answer to this packet.
    pub(crate) fn reply(&self) -> Self {
        Self { protocol: self.protocol, from: self.to, to: self.from, state: State::Established }
    }

    pub(super) fn query(&self) -> Query {
        let mut query = Query::to(self.to.ip()).from(self.from.ip());
        query.protocol = self.protocol.number(self.to.is_ipv6());
        query.source_port = self.from.port();
        query.destination_port = self.to.port();
        query
    }
}

impl Protocol {
    /// Its number in an IP header.
    pub(crate) fn number(self, ipv6: bool) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Icmp if ipv6 => 58,
            Self::Icmp => 1,
        }
    }
}
