//! From `[[hosts]]` to machines.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use wireup_protocol::Shared;
use wireup_protocol::host::{Address, Host, Interface, IpNet, Rdma, Route};
use wireup_protocol::text::suggest;

use super::error::{Result, ScenarioError, Under, at_most, fail};
use super::spec::{HostSpec, InterfaceSpec, RouteSpec};
use crate::fabric::{Machine, Socket};

const MAX_HOSTS: u64 = 1 << 20;
pub(super) const MAX_RANKS: u64 = 1 << 20;
const MAX_RANKS_PER_HOST: u64 = 1 << 14;
const MAX_INTERFACES_PER_HOST: u64 = 1024;
const MAX_ADDRESSES_PER_HOST: u64 = 4096;
const MAX_ENTRIES: u64 = 1 << 22;
const MAX_PUBLISHED: u64 = 1 << 25;
const MAX_NAME: u64 = 255;

/// Bridges that container and VM managers make for guests of their own host.
const HOST_ONLY_PREFIXES: [&str; 9] =
    ["docker", "virbr", "br-", "cni", "podman", "lxcbr", "lxdbr", "incusbr", "vboxnet"];

pub(crate) fn is_host_only_name(name: &str) -> bool {
    let generated = |id: &str| id.len() == 12 && id.chars().all(|c| c.is_ascii_hexdigit());
    HOST_ONLY_PREFIXES.iter().any(|prefix| {
        name.strip_prefix(prefix).is_some_and(|rest| *prefix != "br-" || generated(rest))
    })
}

pub(crate) fn machines(specs: &[HostSpec]) -> Result<Vec<Machine>> {
    Totals::of(specs)?;
    let mut machines = Vec::new();
    let mut names = BTreeSet::new();
    for (index, spec) in specs.iter().enumerate() {
        check(spec).under(index)?;
        for nth in 0..spec.count.unwrap_or(1) {
            let machine = machine(spec, nth).under(index)?;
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
        self.entries += count * (addresses + (spec.interfaces.len() + spec.routes.len()) as u64);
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

fn machine(spec: &HostSpec, nth: u32) -> Result<Machine> {
    let (mut interfaces, mut sockets) = (Vec::new(), Vec::new());
    if spec.interfaces.iter().all(|interface| interface.name != "lo") {
        interfaces.push(Interface::loopback());
        sockets.push(Socket { host_only: true, segment: None });
    }
    for (index, written) in spec.interfaces.iter().enumerate() {
        let bridge = written.bridge.unwrap_or_else(|| is_host_only_name(&written.name));
        let interface = interface(written, bridge, nth).under(index).under("interfaces")?;
        sockets.push(Socket { host_only: bridge || interface.is_loopback(), segment: None });
        interfaces.push(interface);
    }
    let name = if spec.count.is_some() { format!("{}{nth}", spec.name) } else { spec.name.clone() };
    let mut host = Host::new(name, interfaces);
    host.big_endian = spec.big_endian;
    host.version = spec.version.unwrap_or(host.version);
    host.partition_key = spec.partition_key.unwrap_or(host.partition_key);
    if spec.implied_routes == Some(false) {
        host.routes.clear();
    }
    for (index, written) in spec.routes.iter().enumerate() {
        let route = route(written, &host, nth).under(index).under("routes")?;
        host.routes.push(route);
    }
    let ranks = spec.ranks.unwrap_or(1);
    Ok(Machine {
        host: Shared::new(host),
        sockets,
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
    }
    interface.mtu = spec.mtu.unwrap_or(interface.mtu);
    interface.up = spec.up.unwrap_or(true);
    interface.carrier = spec.carrier.unwrap_or(true);
    interface.bond_member = spec.bond_member;
    interface.rdma =
        spec.rdma.map(|kind| Rdma::new(kind, spec.device.as_ref().unwrap_or(&spec.name)));
    if spec.device.is_some() && spec.rdma.is_none() {
        return fail(
            "the interface has a device but no fabric",
            "add rdma = \"infiniband\", \"roce\" or \"iwarp\"",
        )
        .under("device");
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
    Ok(Address::new(net, label.map(str::to_owned)))
}

pub(crate) fn counted_up(ip: IpAddr, nth: u32) -> Option<IpAddr> {
    Some(match ip {
        _ if ip.is_loopback() => ip,
        IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits().checked_add(nth)?).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits().checked_add(nth.into())?).into(),
    })
}

pub(crate) fn destination(to: &str, ipv6: bool) -> Result<IpNet> {
    let lower = to.trim().to_ascii_lowercase();
    let text = match &*lower {
        "default" if ipv6 => "::/0",
        "default" => "0.0.0.0/0",
        text => text,
    };
    let net = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    net.map(|net| net.trunc()).ok_or_else(|| {
        ScenarioError::new(
            format!("`{to}` is not a destination"),
            "write \"default\" or a subnet, as in \"10.2.0.0/24\"",
        )
    })
}

fn route(spec: &RouteSpec, host: &Host, nth: u32) -> Result<Route> {
    let to = destination(&spec.to, spec.via.is_some_and(|via| via.is_ipv6())).under("to")?;
    let interface = match (&spec.dev, spec.via) {
        _ if spec.unreachable => None,
        (Some(dev), _) => match host.interfaces.iter().position(|interface| interface.name == *dev)
        {
            Some(index) => Some(index),
            None => {
                let help = suggest(dev, host.interfaces.iter().map(|interface| &interface.name));
                return fail(
                    format!("a route uses `{dev}`, but {} has no such interface", host.name),
                    help,
                )
                .under("dev");
            }
        },
        (None, via) => {
            let on_link = |interface: &Interface| {
                interface.nets().any(|net| via.is_some_and(|via| net.contains(&via)))
            };
            let Some(index) = host.interfaces.iter().position(on_link) else {
                return fail(
                    "the route has no interface",
                    "add `dev`, or a `via` that is on one of the host's subnets",
                );
            };
            Some(index)
        }
    };
    let mut route = Route::new(to, spec.via, interface);
    route.metric = spec.metric;
    if let Some(source) = spec.src {
        let held = [counted_up(source, nth), Some(source)]
            .into_iter()
            .flatten()
            .find(|&ip| host.holder_of(ip).is_some());
        if held.is_none() {
            let help = "check that the routes and the addresses come from the same host";
            return fail(
                format!("a route prefers the source {source}, which {} does not hold", host.name),
                help,
            )
            .under("src");
        }
        route.source = held;
    }
    Ok(route)
}
