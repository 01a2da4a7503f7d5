//! What a rank can learn about its own host: interfaces, addresses, routes, names and variables.

#[doc(hidden)]
pub mod capture;
mod listing;
mod lookup;
mod names;
mod route;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

pub use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::listing::Listed;
pub use self::lookup::{Query, Refusal, Routed};
pub use self::names::{NameTable, Names};
pub use self::route::{NextHop, Route, RouteKind, Rule, RuleAction, Table};
use crate::Shared;

/// Environment variables.
pub type Env = BTreeMap<String, String>;

/// A host as its own processes see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// The host name.
    pub name: String,
    /// In the kernel's order.
    pub interfaces: Vec<Interface>,
    /// The routes of all tables, on-link ones included. The first listed wins a tie.
    pub routes: Vec<Route>,
    /// The rules that choose a table, by rising priority. A family with none has [`Rule::defaults`].
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// Decides which next hop of a multipath route a flow takes. Linux draws it at boot.
    #[serde(default)]
    pub multipath_seed: u16,
    /// Whether the seed alone decides, as before Linux 6.16. Later kernels prefer the next hop on
    /// the interface that holds an IPv4 packet's source.
    #[serde(default)]
    pub multipath_ignores_source: bool,
    /// The processor's byte order.
    pub big_endian: bool,
    /// The version of the protocol's software that is installed. The usual one is 1.
    pub version: u16,
    /// The partition key of its RDMA ports.
    pub partition_key: u16,
    /// What it calls itself, if that is not `name`.
    #[serde(default)]
    pub hostname: Option<String>,
    /// What names resolve to on it.
    #[serde(default)]
    pub names: Names,
    /// The variables that its ranks start with, as far as they concern wire-up.
    #[serde(default)]
    pub env: Shared<Env>,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// In the order of `ip addr`.
    pub addresses: Vec<Address>,
    /// The largest IP packet, in bytes.
    pub mtu: u32,
    /// Whether it is administratively up.
    pub up: bool,
    /// Whether a cable is live.
    pub carrier: bool,
    /// In Mb/s.
    pub speed: u32,
    /// Whether it is a member of a bond.
    pub bond_member: bool,
    /// The RDMA device behind it.
    pub rdma: Option<Rdma>,
    /// The kernel's number for it, where that is known.
    #[serde(default)]
    pub index: Option<u32>,
    /// The `rp_filter` in force, where that is known: 0 off, 1 strict, 2 loose.
    #[serde(default)]
    pub rp_filter: Option<u8>,
    /// What kind of device it is.
    #[serde(default)]
    pub kind: DeviceKind,
}

/// The kinds of network device that software tells apart.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A card, or anything that looks like one.
    #[default]
    Plain,
    /// A Linux bridge, whether or not one of its ports leads off the host.
    Bridge,
    /// A tunnel whose packets have no link-layer header.
    Tun,
}

/// A port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rdma {
    /// Its fabric.
    pub kind: RdmaKind,
    /// Its name, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    #[serde(default = "first_port")]
    pub port: u8,
    /// On InfiniBand, the subnet's prefix: the upper half of the port's GID.
    #[serde(default = "default_gid_prefix")]
    pub gid_prefix: Ipv6Addr,
}

fn first_port() -> u8 {
    1
}

fn default_gid_prefix() -> Ipv6Addr {
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)
}

/// A kind of RDMA fabric. Devices of different kinds cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum RdmaKind {
    /// InfiniBand.
    Infiniband,
    /// InfiniBand's transport over Ethernet.
    Roce,
    /// RDMA over TCP. It has no datagrams, and no retry for a send that finds no receive.
    Iwarp,
}

impl std::fmt::Display for RdmaKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

impl Rdma {
    /// The port that a name such as `mlx4_0:2` gives, or the first port of a device such as `mlx4_0`.
    pub fn new(kind: RdmaKind, device: impl Into<String>) -> Self {
        let name = device.into();
        let numbered =
            name.rsplit_once(':').and_then(|(own, port)| Some((own, port.parse().ok()?)));
        let (device, port) = numbered.unwrap_or((&name, first_port()));
        Self { kind, device: device.to_owned(), port, gid_prefix: default_gid_prefix() }
    }

    /// Takes the prefix from a GID, whose lower half is the port's own.
    pub fn set_gid_prefix(&mut self, gid: Ipv6Addr) {
        self.gid_prefix = Ipv6Addr::from_bits(gid.to_bits() >> 64 << 64);
    }

    /// Whether `name` is that of its device, or of the device and this port.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.device || name == format!("{}:{}", self.device, self.port)
    }
}

/// Why ports with two partition keys cannot talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyMismatch {
    /// They are in different partitions.
    OtherPartition,
    /// Neither is a full member of a valid partition.
    NoFullMember,
}

/// InfiniBand's check. A key's top bit marks a full member, and the rest names the partition,
/// which may not be 0.
pub fn check_partition_keys(one: u16, other: u16) -> Result<(), KeyMismatch> {
    const FULL_MEMBER: u16 = 0x8000;
    let admits_others = |key: u16| key > FULL_MEMBER;
    if !admits_others(one) && !admits_others(other) {
        Err(KeyMismatch::NoFullMember)
    } else if (one ^ other) & !FULL_MEMBER != 0 {
        Err(KeyMismatch::OtherPartition)
    } else {
        Ok(())
    }
}

/// An address of an interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// The address and its prefix length.
    pub net: IpNet,
    /// Its own name, such as `eth0:1`, if it has one.
    pub label: Option<String>,
    /// Whether IPv6 found that another host has it. It is listed, but cannot be used.
    #[serde(default)]
    pub dad_failed: bool,
}

impl Host {
    /// A little-endian host with the routes that its addresses imply.
    pub fn new(name: impl Into<String>, interfaces: Vec<Interface>) -> Self {
        let routes = Route::implied_by(&interfaces);
        Self {
            name: name.into(),
            interfaces,
            routes,
            rules: Vec::new(),
            multipath_seed: 0,
            multipath_ignores_source: false,
            big_endian: false,
            version: 1,
            partition_key: 0xffff,
            hostname: None,
            names: Names::default(),
            env: Shared::default(),
        }
    }

    /// An environment variable's value.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str)
    }

    /// The index of the interface that holds `ip`. Traffic to such an address never leaves the host.
    #[inline]
    pub fn holder_of(&self, ip: IpAddr) -> Option<usize> {
        self.interfaces.iter().position(|interface| interface.holds(ip))
    }
}

impl Interface {
    /// The speed assumed of an interface that reports one, in Mb/s.
    pub const DEFAULT_SPEED: u32 = 10_000;
    /// The speed assumed of one that reports none, as Open MPI assumes it.
    pub const UNKNOWN_SPEED: u32 = 100;

    /// An Ethernet interface that is up.
    pub fn new(name: impl Into<String>, addresses: impl IntoIterator<Item = IpNet>) -> Self {
        Self {
            name: name.into(),
            addresses: addresses.into_iter().map(|net| Address::new(net, None)).collect(),
            mtu: 1500,
            up: true,
            carrier: true,
            speed: Self::DEFAULT_SPEED,
            bond_member: false,
            rdma: None,
            index: None,
            rp_filter: None,
            kind: DeviceKind::Plain,
        }
    }

    /// `lo`, as Linux sets it up.
    pub fn loopback() -> Self {
        let nets = ["127.0.0.1/8", "::1/128"].map(|net| net.parse().expect("a valid prefix"));
        Self { mtu: 65536, speed: Self::UNKNOWN_SPEED, ..Self::new("lo", nets) }
    }

    /// Its addresses without their labels.
    pub fn nets(&self) -> impl Iterator<Item = IpNet> + '_ {
        self.addresses.iter().map(|address| address.net)
    }

    /// Whether it is a loopback interface.
    pub fn is_loopback(&self) -> bool {
        self.nets().any(|net| net.addr().is_loopback())
    }

    /// Whether `ip` is one of its addresses. Loopback holds its whole prefix.
    #[inline]
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|Address { net, dad_failed, .. }| match (net, ip) {
            (IpNet::V4(own), IpAddr::V4(v4)) => {
                own.addr() == v4 || (own.addr().is_loopback() && covers(net, ip))
            }
            (IpNet::V6(own), IpAddr::V6(v6)) => {
                (own.addr() == v6 && !dad_failed) || (own.addr().is_loopback() && covers(net, ip))
            }
            _ => false,
        })
    }
}

impl Address {
    /// An address, with or without a label.
    pub fn new(net: IpNet, label: Option<String>) -> Self {
        Self { net, label, dad_failed: false }
    }
}

/// `IpNet::contains`, without working out the ends of the range. The simulator asks this a dozen times for each dial.
#[inline]
fn covers(net: &IpNet, ip: IpAddr) -> bool {
    let common_bits = match (net, ip) {
        (IpNet::V4(net), IpAddr::V4(ip)) => (net.addr().to_bits() ^ ip.to_bits()).leading_zeros(),
        (IpNet::V6(net), IpAddr::V6(ip)) => (net.addr().to_bits() ^ ip.to_bits()).leading_zeros(),
        _ => return false,
    };
    common_bits >= net.prefix_len().into()
}

/// Whether `ip` is in fe80::/10, and so means nothing without an interface.
#[inline]
pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}
