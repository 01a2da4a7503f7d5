//! A host's addresses as `getifaddrs` lists them to a program.

use std::net::IpAddr;

use super::{Host, IpNet, is_link_local};

/// An entry of `getifaddrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed<'a> {
    /// An index into [`Host::interfaces`].
    pub interface: usize,
    /// The address's label, or else its interface's name.
    pub name: &'a str,
    /// The address and its prefix length.
    pub net: IpNet,
}

impl Host {
    /// Every IPv4 address in the order of the interfaces, and only then every IPv6 address.
    pub fn listed(&self) -> impl Iterator<Item = Listed<'_>> + Clone {
        let all = self.interfaces.iter().enumerate().flat_map(|(at, interface)| {
            interface.addresses.iter().map(move |address| Listed {
                interface: at,
                name: address.label.as_deref().unwrap_or(&interface.name),
                net: address.net,
            })
        });
        let ipv4 = all.clone().filter(|it| it.net.addr().is_ipv4());
        ipv4.chain(all.filter(|it| it.net.addr().is_ipv6()))
    }

    /// The kernel's number for an interface. Where that is not known, they count from 1.
    pub fn index_of(&self, interface: usize) -> u32 {
        self.interfaces[interface].index.unwrap_or(interface as u32 + 1)
    }

    /// The link-local address of the interface that the kernel knows by this number.
    pub fn link_local_on(&self, index: u32) -> Option<IpAddr> {
        let is_meant = |it: &Listed| self.index_of(it.interface) == index;
        self.listed().filter(is_meant).map(|it| it.net.addr()).find(|&ip| is_link_local(ip))
    }
}
