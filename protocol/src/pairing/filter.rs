//! Which interfaces take part: as Open MPI reads the filters, and as they are plainly meant.

use super::grade::same_network;
use crate::host::{Host, Interface, IpNet, is_link_local};
use crate::mca::{Filter, Mca};

/// An address that the filters allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Allowed {
    /// An index into [`Host::interfaces`].
    pub interface: usize,
    /// The address.
    pub net: IpNet,
}

impl Allowed {
    /// The addresses of a host that the filters allow, without Open MPI's surprises: both lists
    /// apply, an unknown name is ignored, every address counts, and an include list that matches
    /// nothing allows nothing. Link-local addresses serve only where there is no other.
    pub fn on(host: &Host, mca: &Mca) -> Vec<Self> {
        let exclude = mca.tcp_exclude_or_default();
        let mut allowed = Vec::new();
        for (index, interface) in host.interfaces.iter().enumerate() {
            let excluded = exclude.iter().any(|filter| match filter {
                Filter::Name(prefix) => interface.name.starts_with(prefix),
                Filter::Subnet(subnet) => interface.nets().any(|net| subnet.contains(&net.addr())),
            });
            // An include list overrides the default exclude list, though not one that was set.
            let overridden = mca.tcp_include.is_some() && mca.tcp_exclude.is_none();
            if !interface.up || interface.bond_member || (excluded && !overridden) {
                continue;
            }
            for address in interface.addresses.iter().filter(|a| mca.allows_family(a.net)) {
                let includes = |filter: &Filter| match filter {
                    Filter::Name(name) => {
                        *name == interface.name || Some(name) == address.label.as_ref()
                    }
                    Filter::Subnet(subnet) => subnet.contains(&address.net.addr()),
                };
                if mca.tcp_include.as_ref().is_none_or(|list| list.iter().any(includes)) {
                    allowed.push(Self { interface: index, net: address.net });
                }
            }
        }
        if allowed.iter().any(|allowed| !is_link_local(allowed.net.addr())) {
            allowed.retain(|allowed| !is_link_local(allowed.net.addr()));
        }
        allowed
    }
}

/// An entry of Open MPI's list of local addresses.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry<'a> {
    pub(super) interface: usize,
    pub(super) name: &'a str,
    pub(super) net: IpNet,
}

/// Open MPI's list: global IPv6 addresses, then IPv4 ones. With `every_address`, link-local
/// addresses and unlabelled aliases are listed too.
pub(super) fn entries(host: &Host, every_address: bool) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for (index, interface) in host.interfaces.iter().enumerate() {
        let global = |net: &IpNet| every_address || !is_link_local(net.addr());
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
                let net = first.filter(|_| !every_address).map_or(own, |(_, net)| net);
                entries.push(Entry { interface: index, name, net });
            }
        }
    }
    entries
}

fn named_ipv4(interface: &Interface) -> impl Iterator<Item = (&str, IpNet)> {
    let ipv4 = interface.addresses.iter().filter(|address| address.net.addr().is_ipv4());
    ipv4.map(|address| (address.label.as_deref().unwrap_or(&interface.name), address.net))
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
    ) -> Result<Self, String> {
        if mca.tcp_include.is_some()
            && mca.tcp_exclude.as_ref().is_some_and(|list| !list.is_empty())
        {
            return Err("btl_tcp_if_include and btl_tcp_if_exclude are both set".to_owned());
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
                Filter::Name(name) => {
                    return Err(format!(
                        "btl_tcp_if_include names {name}, which is missing, down or without an address"
                    ));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{host, mca};

    fn allowed(settings: &[(&str, &str)]) -> String {
        let host = host(&["10.1.0.1/24 10.3.0.1/24 fe80::1/64", "10.2.0.1/24 2001:db8::1/64"]);
        crate::text::list(
            Allowed::on(&host, &mca(settings)).iter().map(|allowed| allowed.net.addr()),
        )
    }

    #[test]
    fn filters_mean_what_they_say() {
        let (include, exclude) = ("btl_tcp_if_include", "btl_tcp_if_exclude");
        assert_eq!(allowed(&[]), "10.1.0.1, 10.3.0.1, 10.2.0.1, 2001:db8::1");
        assert_eq!(allowed(&[(include, "10.3.0.0/24,ib0")]), "10.3.0.1");
        assert_eq!(allowed(&[(include, "2001:db8::/32")]), "2001:db8::1");
        assert_eq!(allowed(&[(include, "10.99.0.0/24")]), "");
        assert_eq!(allowed(&[(include, "lo")]), "127.0.0.1, ::1");
        assert_eq!(
            allowed(&[(include, "eth0,eth1"), (exclude, "10.1.0.0/16")]),
            "10.2.0.1, 2001:db8::1"
        );
        assert_eq!(allowed(&[("btl_tcp_disable_family", "4")]), "2001:db8::1");
        assert_eq!(allowed(&[(include, "eth0"), ("btl_tcp_disable_family", "4")]), "fe80::1");
    }
}
