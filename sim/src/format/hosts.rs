//! From `[[hosts]]` to machines.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use wireup_protocol::Shared;
use wireup_protocol::host::{Address, Host, Interface, IpNet, Rdma, RdmaKind};

use super::error::{Result, Under, at_most, fail};
use super::spec::{HostSpec, InterfaceSpec};
use super::{firewall, routes};
use crate::model::fabric::firewall::Firewall;
use crate::model::fabric::{Cable, Machine};
use crate::model::interface_kind::{InterfaceKind, usual_device};

const MAX_HOSTS: u64 = 1 << 20;
pub(crate) const MAX_RANKS: u64 = 1 << 20;
const MAX_RANKS_PER_HOST: u64 = 1 << 14;
const MAX_INTERFACES_PER_HOST: u64 = 1024;
pub(super) const MAX_ADDRESSES_PER_HOST: u64 = 4096;
const MAX_ENTRIES: u64 = 1 << 22;
const MAX_PUBLISHED: u64 = 1 << 25;
const MAX_NAME: u64 = 255;

/// After an IPv6 address, which has no label, as `ip addr` writes it.
pub(super) const DAD_FAILED: &str = "dadfailed";

pub(crate) fn machines(specs: &[HostSpec]) -> Result<Vec<Machine>> {
    Totals::of(specs)?;
    let mut machines = Vec::new();
    let mut names = BTreeSet::new();
    for (index, spec) in specs.iter().enumerate() {
        check(spec).under(index)?;
        let firewall = Arc::new(firewall::compile(&spec.firewall).under("firewall").under(index)?);
        for nth in 0..spec.count.unwrap_or(1) {
            let machine = machine(spec, nth, firewall.clone()).under(index)?;
            if !names.insert(machine.host.name.clone()) {
                let problem = format!("there are two hosts named `{}`", machine.host.name);
                return fail(problem, "give each [[hosts]] table a name of its own")
                    .under("name")
                    .under(index);
            }
            machines.push(machine);
        }
    }
    Ok(machines)
}

/// What the `[[hosts]]` tables so far add up to.
#[derive(Default)]
pub(super) struct Totals {
    hosts: u64,
    pub(super) ranks: u64,
    entries: u64,
    /// Each rank publishes the addresses of its host.
    published: u64,
}

impl Totals {
    /// Runs before anything is built, so that a huge count is refused at once.
    pub(super) fn of(specs: &[HostSpec]) -> Result<Self> {
        let mut totals = Self::default();
        specs.iter().enumerate().try_for_each(|(index, spec)| totals.add(spec).under(index))?;
        if totals.ranks == 0 {
            return fail(
                "the job has no ranks",
                "add a [[hosts]] table with a name and its interfaces",
            );
        }
        Ok(totals)
    }

    pub(super) fn add(&mut self, spec: &HostSpec) -> Result<()> {
        let (count, each) =
            (u64::from(spec.count.unwrap_or(1)), u64::from(spec.ranks.unwrap_or(1)));
        let addresses = spec.interfaces.iter().map(|interface| interface.addrs.len() as u64).sum();
        self.hosts += count;
        at_most(self.hosts, MAX_HOSTS, "hosts").under("count")?;
        at_most(each, MAX_RANKS_PER_HOST, "ranks on one host").under("ranks")?;
        self.ranks += count * each;
        at_most(self.ranks, MAX_RANKS, "ranks").under("ranks")?;
        at_most(spec.interfaces.len() as u64, MAX_INTERFACES_PER_HOST, "interfaces on one host")?;
        at_most(addresses, MAX_ADDRESSES_PER_HOST, "addresses on one host")?;
        let routes: usize = spec.routes.iter().map(|route| 1 + route.also.len()).sum();
        let others = spec.interfaces.len() + routes + spec.rules.len();
        self.entries += count * (addresses + others as u64);
        at_most(self.entries, MAX_ENTRIES, "interfaces, addresses and routes")?;
        self.published += count * each * addresses;
        at_most(
            self.published,
            MAX_PUBLISHED,
            "addresses, counted once for each rank of their host",
        )
    }
}

fn check(spec: &HostSpec) -> Result<()> {
    check_name(&spec.name).under("name")?;
    spec.hostname.as_deref().map_or(Ok(()), check_name).under("hostname")?;
    if spec.count == Some(0) {
        return fail(
            "the count is 0",
            "leave the table out, or use ranks = 0 for a host without ranks",
        )
        .under("count");
    }
    for (index, interface) in spec.interfaces.iter().enumerate() {
        let mut checked = check_name(&interface.name);
        if spec.interfaces[..index].iter().any(|earlier| earlier.name == interface.name) {
            checked = fail(
                format!("there are two interfaces named `{}`", interface.name),
                "list all of its addresses in one `addrs`",
            );
        }
        checked.under("name").under(index).under("interfaces")?;
        let device = interface.device.as_deref().unwrap_or_default();
        check_length(device).under("device").under(index).under("interfaces")?;
    }
    Ok(())
}

/// Each copy of a host holds its names again.
fn check_length(name: &str) -> Result<()> {
    at_most(name.len() as u64, MAX_NAME, "bytes in a name")
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    check_length(name)?;
    if name.is_empty()
        || name.contains(|c: char| c == '/' || c == '*' || c.is_whitespace() || c.is_control())
    {
        return fail(
            format!("{name:?} cannot be a name"),
            "a name is not empty and has no space, `/` or `*`",
        );
    }
    Ok(())
}

fn machine(spec: &HostSpec, nth: u32, firewall: Arc<Firewall>) -> Result<Machine> {
    let (mut interfaces, mut cables) = (Vec::with_capacity(spec.interfaces.len() + 1), Vec::new());
    if spec.interfaces.iter().all(|interface| interface.name != "lo") {
        interfaces.push(Interface::loopback());
        cables.push(Cable { host_only: true, segment: None });
    }
    for (index, written) in spec.interfaces.iter().enumerate() {
        let bridge = written
            .bridge
            .unwrap_or_else(|| InterfaceKind::of(&written.name) == InterfaceKind::GuestBridge);
        let interface = interface(written, bridge, nth).under(index).under("interfaces")?;
        cables.push(Cable { host_only: bridge || interface.is_loopback(), segment: None });
        interfaces.push(interface);
    }
    let name = if spec.count.is_some() { format!("{}{nth}", spec.name) } else { spec.name.clone() };
    let mut host = Host::new(name, interfaces);
    host.big_endian = spec.big_endian;
    host.hostname.clone_from(&spec.hostname);
    host.version = spec.version.unwrap_or(host.version);
    host.partition_key = spec.partition_key.unwrap_or(host.partition_key);
    routes::add(spec, &mut host, nth)?;
    let ranks = spec.ranks.unwrap_or(1);
    Ok(Machine {
        host: Shared::new(host),
        cables,
        firewall,
        ranks,
        forwards: spec.forwards,
        limits: spec.limits,
        job_key: spec.job_key.unwrap_or(0),
    })
}

fn interface(spec: &InterfaceSpec, bridge: bool, nth: u32) -> Result<Interface> {
    let mut interface =
        if spec.name == "lo" { Interface::loopback() } else { Interface::new(&spec.name, []) };
    if !spec.addrs.is_empty() {
        let nth = if spec.same_on_all_hosts { 0 } else { nth };
        let address =
            |(index, text): (usize, &String)| address(text, nth).under(index).under("addrs");
        interface.addresses = spec.addrs.iter().enumerate().map(address).collect::<Result<_>>()?;
        interface.addresses.shrink_to_fit();
    }
    interface.mtu = spec.mtu.unwrap_or(interface.mtu);
    interface.up = spec.up.unwrap_or(true);
    interface.carrier = spec.carrier.unwrap_or(true);
    interface.bond_member = spec.bond_member;
    interface.index = spec.index;
    interface.kind =
        spec.kind.unwrap_or_else(|| usual_device(&spec.name, spec.bridge == Some(true)));
    interface.rp_filter = spec.rp_filter;
    check_rp_filter(spec.rp_filter.unwrap_or(0))?;
    interface.rdma =
        spec.rdma.map(|kind| Rdma::new(kind, spec.device.as_ref().unwrap_or(&spec.name)));
    if spec.device.is_some() && spec.rdma.is_none() {
        return fail(
            "the interface has a device but no fabric",
            "add rdma = \"infiniband\", \"roce\" or \"iwarp\"",
        )
        .under("device");
    }
    match (spec.gid_prefix, &mut interface.rdma) {
        (None, _) => {}
        (Some(prefix), Some(port)) if port.kind == RdmaKind::Infiniband => {
            port.set_gid_prefix(prefix)
        }
        (Some(_), _) => {
            return fail("only InfiniBand has a GID prefix", "add rdma = \"infiniband\"")
                .under("gid_prefix");
        }
    }
    let reports_none = bridge && !interface.carrier;
    interface.speed =
        spec.speed.unwrap_or(if reports_none { Interface::UNKNOWN_SPEED } else { interface.speed });
    if interface.speed == 0 {
        return fail("the speed is 0", "give it in Mb/s, or use carrier = false for a dead link")
            .under("speed");
    }
    check_mtu(interface.mtu).under("mtu")?;
    Ok(interface)
}

pub(super) fn check_rp_filter(value: u8) -> Result<()> {
    if value > 2 {
        return fail("rp_filter is out of range", "use 0 (off), 1 (strict) or 2 (loose)")
            .under("rp_filter");
    }
    Ok(())
}

pub(super) fn check_mtu(mtu: u32) -> Result<()> {
    if mtu < 68 {
        fail(format!("an MTU of {mtu} is too small for IP"), "the least is 68, and the usual 1500")
    } else {
        Ok(())
    }
}

pub(crate) fn address(text: &str, nth: u32) -> Result<Address> {
    let mut words = text.split_whitespace();
    let (Some(Ok(first)), label, None) =
        (words.next().map(str::parse::<IpNet>), words.next(), words.next())
    else {
        let help = "write it with its prefix length, as in \"10.0.0.1/24\", or with a label too: \"10.0.0.9/24 eth0:1\"";
        return fail(format!("`{text}` is not an address"), help);
    };
    check_length(label.unwrap_or_default())?;
    let ip = counted_up(first.addr(), nth)
        .filter(|ip| first.contains(ip) || first.prefix_len() == first.max_prefix_len());
    let Some(Ok(net)) = ip.map(|ip| IpNet::new(ip, first.prefix_len())) else {
        return fail(
            format!("counting up from {first} leaves its subnet at host {nth}"),
            "use a shorter prefix, such as /16 or /8",
        );
    };
    let dad_failed = net.addr().is_ipv6() && label == Some(DAD_FAILED);
    let mut address = Address::new(net, label.filter(|_| !dad_failed).map(str::to_owned));
    address.dad_failed = dad_failed;
    Ok(address)
}

pub(crate) fn counted_up(ip: IpAddr, nth: u32) -> Option<IpAddr> {
    Some(match ip {
        _ if ip.is_loopback() => ip,
        IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits().checked_add(nth)?).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits().checked_add(nth.into())?).into(),
    })
}
