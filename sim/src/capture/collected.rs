//! The file that `wireup collect` writes. `docs/explain.md` describes every key.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;
use wireup_protocol::host::{IpNet, Rdma};

use super::Capture;
use super::link::{Link, Source};
use crate::scenario::error::{Result, ScenarioError, fail};
use crate::scenario::spec::{Limits, RouteSpec};

const FORMAT: u64 = 1;

/// What `wireup collect` knows and `ip` does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extras {
    pub(crate) limits: Limits,
    pub(crate) big_endian: bool,
    /// By interface.
    pub(crate) rp_filter: Vec<(String, u8)>,
    pub(crate) policy_routing: bool,
}

#[derive(Deserialize)]
struct File {
    host: String,
    big_endian: bool,
    interfaces: Vec<Interface>,
    routes: Vec<Route>,
    policy_routing: bool,
    limits: HostLimits,
}

#[derive(Deserialize)]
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

#[derive(Deserialize)]
struct Address {
    net: IpNet,
    label: Option<String>,
}

#[derive(Deserialize)]
struct Route {
    to: IpNet,
    via: Option<IpAddr>,
    dev: Option<String>,
    src: Option<IpAddr>,
    metric: u32,
}

#[derive(Deserialize)]
struct HostLimits {
    somaxconn: Option<u64>,
    open_files: Option<u64>,
    ephemeral_ports: Option<u64>,
}

pub(super) fn read(value: Value, capture: &mut Capture) -> Result<()> {
    if value["format"] != FORMAT {
        let help =
            format!("this release reads format {FORMAT}; a later format needs a later wireup");
        return fail(format!("the file is in format {}", value["format"]), help);
    }
    let file: File = serde_json::from_value(value).map_err(|error| {
        ScenarioError::new(
            format!("this is not a file of `wireup collect`: {error}"),
            "collect it again",
        )
    })?;
    let limit = |limit: Option<u64>| limit.map(|limit| u32::try_from(limit).unwrap_or(u32::MAX));
    let rp_filter = |interface: &Interface| Some((interface.name.clone(), interface.rp_filter?));
    capture.extras = Some(Extras {
        limits: Limits {
            somaxconn: limit(file.limits.somaxconn),
            open_files: limit(file.limits.open_files),
            ephemeral_ports: limit(file.limits.ephemeral_ports),
        },
        big_endian: file.big_endian,
        rp_filter: file.interfaces.iter().filter_map(rp_filter).collect(),
        policy_routing: file.policy_routing,
    });
    capture.name = Some(file.host);
    capture.links.extend(file.interfaces.into_iter().map(link));
    capture.has_routes = true;
    capture.routes.extend(file.routes.into_iter().map(|Route { to, via, dev, src, metric }| {
        RouteSpec { to: to.to_string(), via, unreachable: dev.is_none(), dev, src, metric }
    }));
    Ok(())
}

fn link(interface: Interface) -> Link {
    let Interface { up, carrier, bond_member, .. } = interface;
    let flags = [(up, "UP"), (up && !carrier, "NO-CARRIER"), (bond_member, "SLAVE")];
    let mut link = Link {
        ifname: interface.name,
        flags: flags.iter().filter(|flag| flag.0).map(|flag| flag.1.to_owned()).collect(),
        mtu: Some(interface.mtu),
        master: interface.master,
        source: Source::Collect,
        kind: interface.kind,
        speed: Some(interface.speed.unwrap_or(wireup_protocol::host::Interface::UNKNOWN_SPEED)),
        rdma: interface.rdma,
        ..Link::default()
    };
    interface.addresses.iter().for_each(|address| link.add(address.net, address.label.as_deref()));
    link
}
