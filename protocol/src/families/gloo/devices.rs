//! The addresses that a rank listens on, and which side of a pair dials.

use std::cmp::Ordering;

use crate::endpoint::Endpoint;
use crate::host::Host;

pub(super) const INTERFACES: &str = "GLOO_SOCKET_IFNAME";
pub(super) const NO_RETRIES: &str = "GLOO_DISABLE_CONNECTION_RETRIES";

/// One address, which gets a full mesh of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Device {
    pub(super) interface: usize,
    pub(super) endpoint: Endpoint,
}

/// How a rank came by its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Setting,
    OwnName,
    /// Its name gave nothing that it can bind.
    Fallback,
}

/// A value under two characters counts as unset.
pub(super) fn setting(host: &Host) -> Option<&str> {
    host.variable(INTERFACES).filter(|value| value.len() > 1)
}

/// Fails with a name in the setting that has no address.
pub(super) fn choose(host: &Host) -> Result<(Vec<Device>, Origin), &str> {
    let device = |interface, ip| Device { interface, endpoint: Endpoint::on(host, interface, ip) };
    if let Some(names) = setting(host) {
        let named = |name| {
            let first = host.listed().find(|it| it.name == name).ok_or(name)?;
            Ok::<_, &str>(device(first.interface, first.net.addr()))
        };
        let devices = names.split_terminator(',').map(named).collect::<Result<_, _>>()?;
        return Ok((devices, Origin::Setting));
    }
    let held = |ip| Some(device(host.holder_of(ip)?, ip));
    match host.resolve(host.own_name()).into_iter().find_map(held) {
        Some(own) => Ok((vec![own], Origin::OwnName)),
        None => Ok((vec![held([127, 0, 0, 1].into()).ok_or("lo")?], Origin::Fallback)),
    }
}

/// The higher address dials, and with equal ones the higher port. None if the families differ.
pub(super) fn order(own: Endpoint, peer: Endpoint) -> Option<Ordering> {
    (own.ip().is_ipv4() == peer.ip().is_ipv4()).then(|| own.address.cmp(&peer.address))
}
