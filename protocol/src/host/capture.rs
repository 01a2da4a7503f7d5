//! What is known of a host from a look at it. As JSON it is the file of `wireup collect`, and
//! the output of `ip` and `ifconfig` is read into the same. `docs/reference/collect.md` describes every key.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Address, Env, IpNet, NameTable, NextHop, Rdma, RdmaKind, Route, RouteKind, Rule, Table,
};

/// A host's interfaces, routing, RDMA devices and limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// The version of this layout.
    pub format: u32,
    /// The version of the program that wrote it.
    #[serde(default)]
    pub wireup: String,
    /// The host's name.
    pub host: String,
    /// What it calls itself. None in a capture that did not look at its names.
    #[serde(default)]
    pub hostname: Option<String>,
    /// What that name resolves to, and the names in its variables.
    #[serde(default)]
    pub names: NameTable,
    /// Those of its variables that some stack's wire-up reads.
    #[serde(default)]
    pub env: Env,
    /// The processor's byte order.
    pub big_endian: bool,
    /// In the kernel's order.
    pub interfaces: Vec<Link>,
    /// Each names its interfaces.
    #[serde(serialize_with = "write_routes", deserialize_with = "read_routes")]
    pub routes: Vec<Route<String>>,
    /// Whether there are other tables than the main one.
    pub policy_routing: bool,
    /// The rules of both families. None in a capture that holds only the main table.
    pub rules: Option<Vec<Rule>>,
    /// The priorities of the rules that those cannot express, such as a `uidrange`.
    #[serde(default)]
    pub odd_rules: Vec<u32>,
    /// None in a capture that did not look at it.
    pub firewall: Option<Firewall>,
    /// The software that `explain` knows, as far as it was found in the `PATH`.
    #[serde(default)]
    pub installed: Vec<Installed>,
    /// The ports of its RDMA devices.
    #[serde(default)]
    pub rdma_ports: Vec<RdmaPort>,
    /// What a process may use.
    pub limits: Limits,
}

impl Capture {
    /// The version of the layout that this release writes.
    pub const FORMAT: u32 = 1;
}

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// Such as `eth0`.
    pub name: String,
    /// The kernel's number for it.
    pub index: Option<u32>,
    /// The kernel's name for a virtual one, such as `bridge` or `veth`.
    pub kind: Option<String>,
    /// The bridge, bond or VRF that it belongs to.
    pub master: Option<String>,
    /// In the kernel's order.
    pub addresses: Vec<Address>,
    /// The largest IP packet, in bytes.
    pub mtu: u32,
    /// Whether it is administratively up.
    pub up: bool,
    /// Whether a cable is live.
    pub carrier: bool,
    /// Whether it is a member of a bond.
    pub bond_member: bool,
    /// In Mb/s.
    pub speed: Option<u32>,
    /// The value in force.
    pub rp_filter: Option<u8>,
    /// The RDMA port behind it.
    pub rdma: Option<Rdma>,
}

/// A host's firewall. With neither listings nor a reason, it has no rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    /// What its own tools say.
    pub listings: Vec<Listing>,
    /// Why there may be rules that those lack, such as that only root may list them.
    pub unread: Option<String>,
}

/// The output of a command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Such as `nft list ruleset`.
    pub command: String,
    /// What it printed.
    pub lines: Vec<String>,
}

/// A piece of software on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    /// Such as `Open MPI`.
    pub software: String,
    /// Such as `4.1.4`.
    pub release: String,
}

/// A port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// Such as `mlx5_0`.
    pub device: String,
    /// From 1.
    pub port: u32,
    /// Its fabric.
    pub kind: RdmaKind,
    /// Whether its link is up.
    pub active: bool,
    /// Such as `100 Gb/sec (4X EDR)`.
    pub rate: Option<String>,
    /// The network interfaces on it.
    pub interfaces: Vec<String>,
}

/// None stands for unknown or unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The cap on listen backlogs.
    pub somaxconn: Option<u64>,
    /// The soft limit on descriptors.
    pub open_files: Option<u64>,
    /// The size of the range of source ports.
    pub ephemeral_ports: Option<u64>,
    /// The soft limit, in bytes.
    pub locked_memory: Option<u64>,
}

/// The file's keys for a route's fields, which follow `ip route`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Route<String>")]
struct RouteKeys {
    to: IpNet,
    #[serde(default)]
    kind: RouteKind,
    via: Option<IpAddr>,
    #[serde(rename = "dev")]
    interface: Option<String>,
    #[serde(rename = "src")]
    source: Option<IpAddr>,
    metric: u32,
    #[serde(default)]
    table: Table,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_hops: Vec<NextHop<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Stored(#[serde(with = "RouteKeys")] Route<String>);

fn write_routes<S: Serializer>(routes: &[Route<String>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(routes.iter().cloned().map(Stored))
}

fn read_routes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Route<String>>, D::Error> {
    let route = |Stored(mut route)| {
        // The first release wrote no kind, and no interface for a route that refuses.
        if route.kind == RouteKind::Unicast && route.interface.is_none() {
            route.kind = RouteKind::Unreachable;
        }
        route
    };
    Ok(Vec::deserialize(from)?.into_iter().map(route).collect())
}
