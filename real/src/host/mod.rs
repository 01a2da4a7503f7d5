//! This host as a node sees it.

#[cfg(target_os = "linux")]
mod netlink;

use std::collections::BTreeMap;
use std::net::IpAddr;

use wireup_protocol::host::{Host, Interface};

use crate::Error;

pub(crate) struct ThisHost {
    pub(crate) host: Host,
    /// The kernel's index of the interface that holds each link-local address.
    pub(crate) scopes: BTreeMap<IpAddr, u32>,
}

impl ThisHost {
    #[cfg(target_os = "linux")]
    pub(crate) fn read() -> Result<Self, Error> {
        netlink::read().map_err(crate::error::cannot("read this host's interfaces and routes"))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn read() -> Result<Self, Error> {
        Err(Error::Environment(
            "interfaces and routes can be read only on Linux; --local works here".to_owned(),
        ))
    }

    /// The host with nothing but 127.0.0.1.
    pub(crate) fn loopback_only() -> Self {
        let mut loopback = Interface::loopback();
        loopback.addresses.retain(|address| address.net.addr().is_ipv4());
        Self { host: named(vec![loopback]), scopes: BTreeMap::new() }
    }
}

fn named(interfaces: Vec<Interface>) -> Host {
    let mut host = Host::new(rustix::system::uname().nodename().to_string_lossy(), interfaces);
    host.big_endian = cfg!(target_endian = "big");
    host
}
