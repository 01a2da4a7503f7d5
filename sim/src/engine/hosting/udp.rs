//! A UDP socket.

use std::net::SocketAddr;

use wireup_protocol::DatagramAddr;

#[derive(Default)]
pub(super) struct Udp {
    /// Set by `connect`.
    pub(super) remote: Option<SocketAddr>,
}

impl Udp {
    /// The largest payload. IPv6 does not count its own header.
    pub(super) const LARGEST: usize = 65_507;

    pub(super) fn takes_from(&self, source: DatagramAddr) -> bool {
        self.remote.is_none_or(|remote| remote == socket_address(source))
    }
}

pub(super) fn datagram_address(address: SocketAddr) -> DatagramAddr {
    DatagramAddr { ip: address.ip(), port: address.port().into() }
}

pub(super) fn socket_address(address: DatagramAddr) -> SocketAddr {
    SocketAddr::new(address.ip, address.port as u16)
}
