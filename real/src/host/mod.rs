//! This host as a node sees it.

mod collected;
#[cfg(feature = "verbs")]
mod devices;
#[cfg(target_os = "linux")]
mod dump;
mod environment;
#[cfg(target_os = "linux")]
mod firewall;
#[cfg(target_os = "linux")]
mod netlink;
#[cfg(target_os = "linux")]
mod routes;
#[cfg(target_os = "linux")]
mod rules;
mod sysfs;
mod tools;

use std::collections::BTreeMap;
use std::net::IpAddr;

use wireup_protocol::host::{Host, Interface, Rule};

pub use self::collected::Collected;
pub(crate) use self::environment::furnish;
use crate::Error;

pub(crate) struct ThisHost {
    pub(crate) host: Host,
    /// The kernel's index of the interface that holds each link-local address.
    pub(crate) scopes: BTreeMap<IpAddr, u32>,
}

/// What the kernel tells beyond what a node needs.
#[derive(Default)]
struct Details {
    /// One for each interface.
    links: Vec<LinkDetails>,
    /// Those of both families, even if they are the usual ones.
    rules: Vec<Rule>,
    /// The priorities of the rules that the model cannot express.
    odd_rules: Vec<u32>,
}

struct LinkDetails {
    /// Such as `bridge`. A physical interface has none.
    kind: Option<String>,
    /// The bridge or bond that it is a port of.
    master: Option<String>,
}

#[cfg(target_os = "linux")]
fn ask_kernel() -> Result<(ThisHost, Details), Error> {
    netlink::read().map_err(crate::error::cannot("read this host's interfaces and routes"))
}

#[cfg(not(target_os = "linux"))]
fn ask_kernel() -> Result<(ThisHost, Details), Error> {
    Err(Error::Environment(
        "interfaces and routes can be read only on Linux; `real --local` works here".to_owned(),
    ))
}

impl ThisHost {
    pub(crate) fn read() -> Result<Self, Error> {
        let this = ask_kernel().map(|(this, _)| this);
        #[cfg(feature = "verbs")]
        let this = this.map(|mut this| {
            devices::find(&mut this.host.interfaces);
            this
        });
        this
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
