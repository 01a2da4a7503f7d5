//! Which interfaces are devices, and how fast UCX takes each to be.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::host::{DeviceKind, Host, Interface, RdmaKind, Table, is_link_local};

/// The default of `UCX_TCP_MAX_BW`, in bytes a second.
const MOST_BANDWIDTH: f64 = 2200.0 * 1024.0 * 1024.0;

/// An interface with its one address, as a rank publishes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Device {
    pub(super) interface: usize,
    pub(super) address: SocketAddr,
    /// In Mb/s.
    speed: u32,
    mtu: u32,
    /// The bytes that the link adds to a packet.
    framing: u32,
    /// 0 on a device with a default route, and else 1. The higher wins a tie.
    pub(super) priority: u8,
}

impl Device {
    /// In seconds.
    pub(super) fn latency(&self) -> f64 {
        576.0 / (f64::from(self.speed) * 1e6) + 5.2e-6
    }

    /// In bytes a second.
    pub(super) fn bandwidth(&self) -> f64 {
        let payload =
            (f64::from(self.mtu) - 40.0) / (f64::from(self.mtu) + f64::from(self.framing));
        (f64::from(self.speed) * 1e6 / 8.0 * payload).min(MOST_BANDWIDTH)
    }
}

/// In UCX's order. Where that is the order of a directory, `luck` decides it.
pub(super) fn find(host: &Host, settings: &Settings, luck: u64) -> Vec<Device> {
    let device = |(at, interface): (usize, &Interface)| {
        let is_wanted = settings.transports.allows("tcp")
            && settings.devices.allows(&interface.name)
            && (interface.kind != DeviceKind::Bridge || settings.takes_bridges);
        let ip = address(interface, settings)
            .filter(|_| is_wanted && interface.up && interface.carrier)?;
        Some(Device {
            interface: at,
            address: SocketAddr::new(ip, 0),
            speed: interface.speed,
            mtu: interface.mtu,
            framing: framing(interface),
            priority: u8::from(settings.weighs_default_route && !has_default_route(host, at)),
        })
    };
    let mut devices: Vec<Device> = host.interfaces.iter().enumerate().filter_map(device).collect();
    devices.sort_by_key(|device| &host.interfaces[device.interface].name);
    if !settings.quirks.sorts_devices {
        let mut luck = luck;
        for left in (2..=devices.len()).rev() {
            devices.swap(left - 1, (luck % left as u64) as usize);
            luck /= left as u64;
        }
    }
    devices
}

/// An address with a label is listed under another name than its interface's, and so is not seen.
fn address(interface: &Interface, settings: &Settings) -> Option<IpAddr> {
    let is_usable = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => !(ip.is_link_local() && settings.quirks.shuns_self_assigned),
        IpAddr::V6(_) => !is_link_local(*ip),
    };
    let own = interface.addresses.iter().filter(|it| it.label.is_none()).map(|it| it.net.addr());
    settings
        .families
        .iter()
        .find_map(|&ipv6| own.clone().filter(is_usable).find(|ip| ip.is_ipv6() == ipv6))
}

fn framing(interface: &Interface) -> u32 {
    match interface.rdma.as_ref().map(|rdma| rdma.kind) {
        _ if interface.is_loopback() || interface.kind == DeviceKind::Tun => 0,
        Some(RdmaKind::Infiniband) => 100,
        _ => 38,
    }
}

/// As `/proc/net/route` shows it: in the main IPv4 table, and by its first next hop.
fn has_default_route(host: &Host, interface: usize) -> bool {
    let mut main =
        host.routes.iter().filter(|it| it.table == Table::MAIN && it.to.addr().is_ipv4());
    main.any(|route| route.to.prefix_len() == 0 && route.interface == Some(interface))
}
