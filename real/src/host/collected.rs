//! The file that `wireup collect` writes. `docs/explain.md` describes every key.

use std::net::IpAddr;

use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use wireup_protocol::host::{Address, IpNet, Rdma};

use super::sysfs::{self, RdmaPort};
use super::{Details, ThisHost, ask_kernel};
use crate::Error;

const FORMAT: u32 = 1;

/// A host's interfaces, routes, RDMA devices and limits. As JSON, it is a capture for `wireup explain`.
#[derive(Debug, Serialize)]
pub struct Collected {
    format: u32,
    wireup: &'static str,
    host: String,
    big_endian: bool,
    interfaces: Vec<Interface>,
    routes: Vec<Route>,
    policy_routing: bool,
    rdma_ports: Vec<RdmaPort>,
    limits: Limits,
}

#[derive(Debug, Serialize)]
struct Interface {
    name: String,
    kind: Option<String>,
    master: Option<String>,
    addresses: Vec<Address>,
    mtu: u32,
    up: bool,
    carrier: bool,
    bond_member: bool,
    speed: Option<u32>,
    rp_filter: Option<u8>,
    rdma: Option<Rdma>,
}

#[derive(Debug, Serialize)]
struct Route {
    to: IpNet,
    via: Option<IpAddr>,
    dev: Option<String>,
    src: Option<IpAddr>,
    metric: u32,
}

#[derive(Debug, Serialize)]
struct Limits {
    somaxconn: Option<u64>,
    open_files: Option<u64>,
    ephemeral_ports: Option<u64>,
    locked_memory: Option<u64>,
}

impl Collected {
    /// Reads this host, and changes nothing. `name` stands in for its host name.
    pub fn read(name: Option<&str>) -> Result<Self, Error> {
        let (ThisHost { host, .. }, Details { links, policy_routing }) = ask_kernel()?;
        let rdma_ports = sysfs::rdma_ports(sysfs::RDMA_DEVICES.as_ref());
        let routes = host.routes.iter().map(|route| Route {
            to: route.to,
            via: route.via,
            dev: route.interface.map(|index| host.interfaces[index].name.clone()),
            src: route.source,
            metric: route.metric,
        });
        let routes = routes.collect();
        let interfaces = host.interfaces.into_iter().zip(links).map(|(it, link)| {
            let port = rdma_ports.iter().find(|port| port.interfaces.contains(&it.name));
            Interface {
                kind: link.kind,
                master: link.master,
                addresses: it.addresses,
                mtu: it.mtu,
                up: it.up,
                carrier: it.carrier,
                bond_member: it.bond_member,
                speed: sysfs::speed(&it.name),
                rp_filter: sysfs::rp_filter(&it.name),
                rdma: port.map(|port| Rdma::new(port.kind, &port.device)),
                name: it.name,
            }
        });
        Ok(Self {
            format: FORMAT,
            wireup: env!("CARGO_PKG_VERSION"),
            host: name.map_or(host.name, str::to_owned),
            big_endian: host.big_endian,
            interfaces: interfaces.collect(),
            routes,
            policy_routing,
            rdma_ports,
            limits: Limits {
                somaxconn: sysfs::value("/proc/sys/net/core/somaxconn"),
                open_files: getrlimit(Resource::Nofile).current,
                ephemeral_ports: sysfs::ephemeral_ports(),
                locked_memory: getrlimit(Resource::Memlock).current,
            },
        })
    }

    /// The host's name.
    pub fn host(&self) -> &str {
        &self.host
    }
}
