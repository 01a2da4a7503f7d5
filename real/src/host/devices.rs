//! Which interfaces have an RDMA device behind them.

use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wireup_protocol::host::{Interface, Rdma, RdmaKind, is_link_local};
use wireup_verbs::{Channel, Fabric, Id, Service};

/// It asks the connection manager, which alone knows how bonds, VLANs and IP over InfiniBand map to ports.
pub(super) fn find(interfaces: &mut [Interface]) {
    let Ok(channel) = Channel::open() else { return };
    // If this is too little, the error comes when buffers are registered.
    let most = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: most, maximum: most });
    for interface in interfaces {
        let addresses = interface.nets().map(|net| net.addr());
        let device =
            addresses.filter(|&ip| !ip.is_loopback() && !is_link_local(ip)).find_map(|ip| {
                Id::bound(&channel, Service::Reliable, SocketAddr::new(ip, 0)).ok()?.device().ok()
            });
        interface.rdma = device.map(|device| {
            let kind = match device.fabric {
                Fabric::Infiniband => RdmaKind::Infiniband,
                Fabric::Roce => RdmaKind::Roce,
                Fabric::Iwarp => RdmaKind::Iwarp,
            };
            let mut port = Rdma::new(kind, device.name);
            port.port = device.port;
            if kind == RdmaKind::Infiniband {
                port.set_gid_prefix(device.first_gid);
            }
            port
        });
    }
}
