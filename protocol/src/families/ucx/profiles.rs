//! How UCX's releases differ.

use crate::Carrier;
use crate::family::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Quirks {
    /// Since 1.16, a bridge is no device unless a setting allows it.
    pub(super) shuns_bridges: bool,
    /// Since 1.16, devices are in order of name, and not as their directory happens to list them.
    pub(super) sorts_devices: bool,
    /// Since 1.18, a dial is from its device's address.
    pub(super) binds_source: bool,
    /// Since 1.20.1, a device must have the longest route to an address.
    pub(super) checks_routes: bool,
    /// Since 1.21, a leading `^` inverts the list of devices.
    pub(super) inverts_lists: bool,
    /// Since 1.21, an address in 169.254.0.0/16 is not usable.
    pub(super) shuns_self_assigned: bool,
    /// Every pair of devices that is fast enough gets a lane, and bandwidth settles equal latencies.
    pub(super) uses_all_rails: bool,
}

const fn all(is_new: bool) -> Quirks {
    Quirks {
        shuns_bridges: is_new,
        sorts_devices: is_new,
        binds_source: is_new,
        checks_routes: is_new,
        inverts_lists: is_new,
        shuns_self_assigned: is_new,
        uses_all_rails: is_new,
    }
}

pub(super) const PROFILES: &[Row<Quirks>] = &[
    Row {
        protocol: "tcp",
        name: "ucx",
        summary: "UCX 1.22 over TCP: a lane on every routed pair of devices, and all must work",
        carriers: &[Carrier::Streams],
        quirks: all(true),
    },
    Row {
        protocol: "tcp",
        name: "ucx-1.13",
        summary: "UCX 1.13: takes bridges, checks no route, and orders devices by chance",
        carriers: &[Carrier::Streams],
        quirks: all(false),
    },
];
