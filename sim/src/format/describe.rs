//! From the model back to what a scenario file would say of it.

use std::collections::BTreeMap;

use wireup_protocol::host::{Address, Interface, Route};

use super::environment::{self, Addresses};
use super::firewall;
use super::hosts::DAD_FAILED;
use super::routes::{RouteSpec, RuleSpec};
use super::spec::{HostSpec, InterfaceSpec};
use crate::model::fabric::{Cable, HostId, Machine, Nic, Topology};
use crate::model::interface_kind::{InterfaceKind, usual_device};

pub(crate) fn host(machine: &Machine) -> HostSpec {
    let host = &*machine.host;
    let described = |(own, cable): (_, &Cable)| interface(own, cable.host_only);
    let mut spec = HostSpec {
        name: host.name.clone(),
        ranks: Some(machine.ranks).filter(|&ranks| ranks != 1),
        forwards: machine.forwards,
        big_endian: host.big_endian,
        hostname: host.hostname.clone(),
        env: environment::describe(&host.env),
        names: host
            .names
            .own
            .iter()
            .map(|(name, ips)| (name.clone(), Addresses(ips.clone())))
            .collect(),
        limits: machine.limits,
        interfaces: host.interfaces.iter().zip(&machine.cables).map(described).collect(),
        rules: host.rules.iter().map(RuleSpec::from).collect(),
        implied_rules: (!host.rules.is_empty()).then_some(false),
        firewall: firewall::describe(&machine.firewall),
        ..HostSpec::default()
    };
    if host.routes != Route::implied_by(&host.interfaces) {
        let named = |route: &Route| route.clone().with_names(&host.interfaces);
        spec.routes = host.routes.iter().map(|route| RouteSpec::from(named(route))).collect();
        spec.implied_routes = Some(false);
    }
    spec
}

/// It leaves out what is the default.
pub(super) fn interface(own: &Interface, host_only: bool) -> InterfaceSpec {
    let usual = if own.name == "lo" { Interface::loopback() } else { Interface::new("", []) };
    let usual_speed =
        if host_only && !own.carrier { Interface::UNKNOWN_SPEED } else { usual.speed };
    let by_name = InterfaceKind::of(&own.name) == InterfaceKind::GuestBridge;
    let bridge = (host_only != by_name && own.name != "lo").then_some(host_only);
    InterfaceSpec {
        name: own.name.clone(),
        addrs: own.addresses.iter().map(address).collect(),
        mtu: Some(own.mtu).filter(|&mtu| mtu != usual.mtu),
        up: (!own.up).then_some(false),
        carrier: (!own.carrier).then_some(false),
        speed: Some(own.speed).filter(|&speed| speed != usual_speed),
        bridge,
        kind: Some(own.kind).filter(|&kind| kind != usual_device(&own.name, bridge == Some(true))),
        bond_member: own.bond_member,
        rdma: own.rdma.as_ref().map(|rdma| rdma.kind),
        device: own.rdma.as_ref().map(|rdma| format!("{}:{}", rdma.device, rdma.port)),
        index: own.index,
        rp_filter: own.rp_filter,
        ..InterfaceSpec::default()
    }
}

pub(crate) fn address(address: &Address) -> String {
    match address.label.as_deref().or(address.dad_failed.then_some(DAD_FAILED)) {
        Some(word) => format!("{} {word}", address.net),
        None => address.net.to_string(),
    }
}

/// The cabling, as `[network.segments]` lists it.
pub(crate) fn segments(topology: &Topology) -> BTreeMap<String, Vec<String>> {
    let mut segments: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (host, machine) in (0..).map(HostId).zip(&topology.machines) {
        for (index, cable) in (0..).zip(&machine.cables) {
            if let Some(segment) = cable.segment {
                let members = segments.entry(format!("net{segment}")).or_default();
                members.push(topology.name(Nic { host, index }));
            }
        }
    }
    segments
}
