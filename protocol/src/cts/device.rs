//! The RDMA ports that a host offers.

use serde::{Deserialize, Serialize};

use crate::host::{Host, Interface, IpNet, Rdma, RdmaKind, is_link_local};

/// Which RDMA ports a job may use, by names such as `mlx4_0` and `mlx4_0:2`. Both lists apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceFilter {
    /// Unless it is empty, only these take part.
    pub include: Vec<String>,
    /// These do not.
    pub exclude: Vec<String>,
}

impl DeviceFilter {
    /// Whether a port takes part.
    pub fn allows(&self, port: &Rdma) -> bool {
        let is_in = |list: &[String]| list.iter().any(|name| port.is_named(name));
        (self.include.is_empty() || is_in(&self.include)) && !is_in(&self.exclude)
    }
}

/// An interface with an RDMA device, as a rank publishes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Device {
    pub(crate) interface: usize,
    pub(crate) fabric: RdmaKind,
    /// The connection manager goes by IP addresses.
    pub(crate) net: IpNet,
}

impl Device {
    /// Every address of its interface that the connection manager can use, from `net` on.
    pub(crate) fn nets(&self, host: &Host) -> Vec<IpNet> {
        usable_nets(&host.interfaces[self.interface])
    }
}

/// The devices that are up, have an address and pass the filter.
pub(crate) fn devices(host: &Host, filter: &DeviceFilter) -> Vec<Device> {
    let device = |(index, interface): (usize, &Interface)| {
        let rdma = interface.rdma.as_ref().filter(|rdma| interface.up && filter.allows(rdma))?;
        let net = *usable_nets(interface).first()?;
        Some(Device { interface: index, fabric: rdma.kind, net })
    };
    host.interfaces.iter().enumerate().filter_map(device).collect()
}

/// IPv4 comes first.
fn usable_nets(interface: &Interface) -> Vec<IpNet> {
    let mut nets: Vec<IpNet> = interface.nets().filter(|net| !is_link_local(net.addr())).collect();
    nets.sort_by_key(|net| net.addr().is_ipv6());
    nets
}
