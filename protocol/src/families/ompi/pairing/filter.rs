//! Which interfaces take part, as Open MPI reads its filters.

use std::net::IpAddr;

use super::grade::same_network;
use crate::families::ompi::mca::{Filter, Mca};
use crate::host::{Host, Interface, IpNet, is_link_local};

/// An entry of Open MPI's list of local addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub(crate) interface: usize,
    pub(crate) name: &'a str,
    pub(crate) net: IpNet,
}

/// Open MPI's list: global IPv6 addresses, then IPv4 ones. With `every_address`, link-local
/// addresses and unlabelled aliases are listed too.
pub(crate) fn entries(host: &Host, every_address: bool) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for (index, interface) in host.interfaces.iter().enumerate() {
        let global = |net: &IpNet| every_address || has_global_scope(net.addr());
        let nets = interface.nets().filter(|net| net.addr().is_ipv6() && !net.addr().is_loopback());
        entries.extend(nets.filter(global).map(|net| Entry {
            interface: index,
            name: &interface.name,
            net,
        }));
    }
    for (index, interface) in host.interfaces.iter().enumerate() {
        if interface.up && !interface.bond_member {
            for (name, own) in named_ipv4(interface) {
                // The address is read back by name, which finds the first of that name.
                let first = named_ipv4(interface).find(|(other, _)| *other == name);
                // The request still holds the interface's index where its address family belongs.
                // If that is AF_INET's 2, Linux matches the address too, and finds the right one.
                let is_exact = every_address || interface.index.is_some_and(|it| it as u16 == 2);
                let net = first.filter(|_| !is_exact).map_or(own, |(_, net)| net);
                entries.push(Entry { interface: index, name, net });
            }
        }
    }
    entries
}

/// Site-local addresses, in fec0::/10, have a scope of their own too.
fn has_global_scope(ip: IpAddr) -> bool {
    !is_link_local(ip) && !matches!(ip, IpAddr::V6(ip) if ip.segments()[0] & 0xffc0 == 0xfec0)
}

fn named_ipv4(interface: &Interface) -> impl Iterator<Item = (&str, IpNet)> {
    let ipv4 = interface.addresses.iter().filter(|address| address.net.addr().is_ipv4());
    ipv4.map(|address| (address.label.as_deref().unwrap_or(&interface.name), address.net))
}

/// Why Open MPI turns its TCP transport off on a host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TurnedOff {
    /// Even an empty list counts as set.
    #[error("btl_tcp_if_include and btl_tcp_if_exclude are both set")]
    BothLists,
    /// The include list has this name.
    #[error("btl_tcp_if_include names {}, which is missing, down or without an address", .0.escape_debug())]
    UnknownName(String),
    /// The filters leave nothing.
    #[error("the interface filters leave no interface")]
    NoInterface,
}

/// The filters once Open MPI has turned subnets into names.
pub(super) enum Names<'a> {
    Include(Vec<&'a str>),
    Exclude(Vec<String>),
}

impl<'a> Names<'a> {
    /// Fails with the reason for which Open MPI turns its TCP transport off.
    pub(super) fn resolve(
        entries: &[Entry<'a>],
        mca: &'a Mca,
        first_match_only: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self, TurnedOff> {
        if mca.tcp_include.is_some() && mca.tcp_exclude.is_some() {
            return Err(TurnedOff::BothLists);
        }
        let holders = |subnet: IpNet| {
            let inside = move |entry: &&Entry| {
                subnet.addr().is_ipv4() && same_network(subnet, entry.net.addr())
            };
            let limit = if first_match_only { 1 } else { usize::MAX };
            entries.iter().filter(inside).take(limit).map(|entry| entry.name)
        };
        let mut include: Vec<&str> = Vec::new();
        for filter in mca.tcp_include.iter().flatten() {
            let names = match filter {
                Filter::Name(name) if entries.iter().any(|entry| entry.name == name) => {
                    vec![&**name]
                }
                Filter::Name(name) => return Err(TurnedOff::UnknownName(name.clone())),
                // Whatever starts with a letter is a name, even fd00::/64.
                Filter::Subnet(subnet) if subnet.to_string().starts_with(char::is_alphabetic) => {
                    return Err(TurnedOff::UnknownName(subnet.to_string()));
                }
                Filter::Subnet(subnet) => holders(*subnet).collect(),
            };
            if let (Filter::Subnet(subnet), []) = (filter, &*names) {
                warnings.push(format!(
                    "no interface matches {subnet} in btl_tcp_if_include, so it is ignored"
                ));
            }
            for name in names {
                if !include.contains(&name) {
                    include.push(name);
                }
            }
        }
        if !include.is_empty() {
            return Ok(Self::Include(include));
        }
        let prefixes = |filter| match filter {
            Filter::Name(name) => vec![name],
            Filter::Subnet(subnet) => holders(subnet).map(str::to_owned).collect(),
        };
        Ok(Self::Exclude(mca.tcp_exclude_or_default().into_iter().flat_map(prefixes).collect()))
    }

    /// Inclusion matches whole names, and exclusion prefixes.
    pub(super) fn allow(&self, name: &str) -> bool {
        match self {
            Self::Include(names) => names.contains(&name),
            Self::Exclude(prefixes) => !prefixes.iter().any(|prefix| name.starts_with(prefix)),
        }
    }

    /// One entry for each interface that gets a module, in module order.
    pub(super) fn chosen(&self, entries: &[Entry<'a>]) -> Vec<Entry<'a>> {
        let first = |pick: &dyn Fn(&Entry) -> bool| entries.iter().position(pick);
        let places: Vec<usize> = match self {
            Self::Include(names) => {
                names.iter().filter_map(|name| first(&|e| e.name == *name)).collect()
            }
            Self::Exclude(_) => (0..entries.len())
                .filter(|&at| first(&|e| e.interface == entries[at].interface) == Some(at))
                .filter(|&at| self.allow(entries[at].name))
                .collect(),
        };
        places.into_iter().map(|at| entries[at]).collect()
    }
}
