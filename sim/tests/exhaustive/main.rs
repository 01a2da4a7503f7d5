//! `check`, and broken protocols that it and `sweep` must both catch.

mod broken;
mod datagrams;
mod queue_pairs;
mod reduction;
mod search;
mod streams;

use std::net::{IpAddr, SocketAddr};

use wireup_protocol::Boot;

/// Every toy protocol publishes its last interface's address.
fn own_address(boot: &Boot) -> IpAddr {
    boot.host.interfaces.last().unwrap().addresses[0].net.addr()
}

fn address_on(card: &[u8]) -> SocketAddr {
    std::str::from_utf8(card).unwrap().parse().unwrap()
}
