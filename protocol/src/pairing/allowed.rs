//! Which of a host's addresses a job may use.

use crate::host::{Address, Host, Interface, IpNet, is_link_local};

/// Picks out addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Those of the interface with this name, or the one with this label.
    Name(String),
    /// Those of the interfaces whose names start with this.
    Prefix(String),
    /// Those in this subnet.
    Subnet(IpNet),
}

impl Pattern {
    fn matches(&self, interface: &Interface, address: &Address) -> bool {
        match self {
            Self::Name(name) => *name == interface.name || Some(name) == address.label.as_ref(),
            Self::Prefix(prefix) => interface.name.starts_with(prefix),
            Self::Subnet(subnet) => subnet.contains(&address.net.addr()),
        }
    }
}

/// A family of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl IpVersion {
    /// That of an address.
    pub fn of(net: IpNet) -> Self {
        if net.addr().is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// Both lists apply. By default it leaves out only loopback and the `sppp` links of service processors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InterfaceFilter {
    /// If there is such a list, only the addresses that it matches take part.
    pub include: Option<Vec<Pattern>>,
    /// An interface is left out whole if this matches any of its addresses.
    pub exclude: Vec<Pattern>,
    /// A family that is not to be used.
    pub disabled: Option<IpVersion>,
}

impl Default for InterfaceFilter {
    fn default() -> Self {
        let loopback = "127.0.0.1/8".parse().expect("a valid subnet");
        let exclude = vec![Pattern::Subnet(loopback), Pattern::Prefix("sppp".to_owned())];
        Self { include: None, exclude, disabled: None }
    }
}

impl InterfaceFilter {
    /// It allows `lo` and nothing else.
    pub fn loopback() -> Self {
        let include = Some(vec![Pattern::Name("lo".to_owned())]);
        Self { include, exclude: Vec::new(), disabled: None }
    }
}

/// An address that a filter allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Allowed {
    /// An index into [`Host::interfaces`].
    pub interface: usize,
    /// The address.
    pub net: IpNet,
}

impl Allowed {
    /// The addresses of a host that the filter allows. Link-local ones serve only where there is no other.
    pub fn on(host: &Host, filter: &InterfaceFilter) -> Vec<Self> {
        let mut allowed = Vec::new();
        for (index, interface) in host.interfaces.iter().enumerate() {
            let is_in = |list: &[Pattern], address| {
                list.iter().any(|pattern| pattern.matches(interface, address))
            };
            let excluded =
                interface.addresses.iter().any(|address| is_in(&filter.exclude, address));
            if !interface.up || interface.bond_member || excluded {
                continue;
            }
            for address in &interface.addresses {
                let included = filter.include.as_ref().is_none_or(|list| is_in(list, address));
                if included && filter.disabled != Some(IpVersion::of(address.net)) {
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
