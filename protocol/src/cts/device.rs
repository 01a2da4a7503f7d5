//! The RDMA ports that a host offers.

use serde::{Deserialize, Serialize};

use crate::host::{Host, IpNet, RdmaKind, is_link_local};
use crate::mca::Mca;
use crate::selection::Figures;

/// An interface with an RDMA device, as a rank publishes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Device {
    pub(crate) interface: usize,
    pub(crate) fabric: RdmaKind,
    /// The connection manager goes by IP addresses.
    pub(crate) net: IpNet,
}

impl Device {
    pub(crate) fn figures(&self, host: &Host, mca: &Mca) -> Figures {
        Figures { rdma: true, ..mca.figures("openib", &host.interfaces[self.interface]) }
    }
}

/// The devices that are up, have an address and pass `btl_openib_if_include` and `_exclude`.
pub(crate) fn devices(host: &Host, mca: &Mca) -> Vec<Device> {
    let device = |(index, interface): (usize, &crate::host::Interface)| {
        let rdma = interface
            .rdma
            .as_ref()
            .filter(|rdma| interface.up && mca.allows_device(&rdma.device))?;
        let net = interface
            .nets()
            .filter(|net| !is_link_local(net.addr()))
            .min_by_key(|net| net.addr().is_ipv6())?;
        Some(Device { interface: index, fabric: rdma.kind, net })
    };
    host.interfaces.iter().enumerate().filter_map(device).collect()
}
