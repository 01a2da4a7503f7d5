//! This host as a node sees it.

#[cfg(feature = "verbs")]
mod devices;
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
        let this =
            netlink::read().map_err(crate::error::cannot("read this host's interfaces and routes"));
        #[cfg(feature = "verbs")]
        let this = this.map(|mut this| {
            devices::find(&mut this.host.interfaces);
            this
        });
        this
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn read() -> Result<Self, Error> {
        Err(Error::Environment(
            "interfaces and routes can be read only on Linux; --local works here".to_owned(),
        ))
    }

    /// The host with nothing but 127.0.0.1 and its RDMA devices.
    pub(crate) fn loopback_only() -> Self {
        let mut loopback = Interface::loopback();
        loopback.addresses.retain(|address| address.net.addr().is_ipv4());
        let interfaces = [vec![loopback], Self::rdma_interfaces()].concat();
        Self { host: named(interfaces), scopes: BTreeMap::new() }
    }

    pub(crate) fn rdma_interfaces() -> Vec<Interface> {
        let this = cfg!(feature = "verbs").then(Self::read).and_then(Result::ok);
        let interfaces = this.into_iter().flat_map(|this| this.host.interfaces);
        interfaces.filter(|interface| interface.rdma.is_some()).collect()
    }
}

/// The names of this host's RDMA devices that have an address. Without the `verbs` feature there are none.
pub fn rdma_devices() -> Vec<String> {
    ThisHost::rdma_interfaces()
        .into_iter()
        .filter_map(|interface| Some(interface.rdma?.device))
        .collect()
}

fn named(interfaces: Vec<Interface>) -> Host {
    let mut host = Host::new(rustix::system::uname().nodename().to_string_lossy(), interfaces);
    host.big_endian = cfg!(target_endian = "big");
    host
}
