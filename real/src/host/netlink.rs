//! Interfaces and addresses from the kernel, in the order in which `ip` shows them. The constants
//! are those of `linux/if_link.h` and `linux/if_addr.h`.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_core::Emitable;
use netlink_packet_route::address::{AddressHeader, AddressHeaderFlags};
use netlink_packet_route::link::{
    LinkAttribute, LinkExtentMask, LinkFlags, LinkHeader, LinkMessage,
};
use wireup_protocol::host::{Address, DeviceKind, Interface, IpNet, Rule, is_link_local};

use super::dump::{Attributes, dump};
use super::{Details, LinkDetails, ThisHost, routes, rules, sysfs};

const RTM_GETLINK: u16 = 18;
const LINK_HEADER: usize = 16;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_INFO_KIND: u16 = 1;

const RTM_GETADDR: u16 = 22;
const ADDRESS_HEADER: usize = 8;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;

/// How often to start again when the host's network changes while it is read.
const TRIES: usize = 20;

pub(super) fn read() -> io::Result<(ThisHost, Details)> {
    for _ in 1..TRIES {
        match read_once() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
    read_once()
}

fn read_once() -> io::Result<(ThisHost, Details)> {
    let mut interfaces = BTreeMap::new();
    let mut links = BTreeMap::new();
    let bodies = dump(RTM_GETLINK, &link_request())?;
    for body in &bodies {
        let header = LinkHeader::parse(body).map_err(io::Error::other)?;
        let link = Attributes::after(LINK_HEADER, body);
        interfaces.insert(header.index, interface(&header, link));
        links.insert(header.index, link);
    }
    let mut scopes = BTreeMap::new();
    for body in dump(RTM_GETADDR, &[0; ADDRESS_HEADER])? {
        let header = AddressHeader::parse(&body).map_err(io::Error::other)?;
        let attributes = Attributes::after(ADDRESS_HEADER, &body);
        if let Some(holder) = interfaces.get_mut(&header.index)
            && let Some(mut address) = address(attributes, header.prefix_len, &holder.name)
        {
            address.dad_failed = header.flags.contains(AddressHeaderFlags::Dadfailed);
            let ip = address.net.addr();
            scopes.extend(is_link_local(ip).then_some((ip, header.index)));
            holder.addresses.push(address);
        }
    }
    let indices: Vec<u32> = interfaces.keys().copied().collect();
    let (rules, odd_rules) = rules::read()?;
    let routes = routes::read(|index| indices.binary_search(&index).ok())?;
    let links = links.values().map(|&link| details(link, &interfaces)).collect();
    let mut host = super::named(interfaces.into_values().collect());
    host.routes = routes;
    for ipv6 in [false, true] {
        let own = || rules.iter().filter(|rule| rule.ipv6 == ipv6).cloned();
        if !own().eq(Rule::defaults(ipv6)) {
            host.rules.extend(own());
        }
    }
    host.rules.sort_by_key(|rule| rule.priority);
    Ok((ThisHost { host, scopes }, Details { links, rules, odd_rules }))
}

/// Only for a request with a mask does the kernel make room for its largest interface.
fn link_request() -> Vec<u8> {
    let mut request = LinkMessage::default();
    request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    let mut bytes = vec![0; request.buffer_len()];
    request.emit(&mut bytes);
    bytes
}

fn interface(header: &LinkHeader, link: Attributes) -> Interface {
    let flags = header.flags;
    let mut interface = Interface::new(link.name(IFLA_IFNAME).unwrap_or_default(), []);
    interface.index = Some(header.index);
    interface.mtu = link.number(IFLA_MTU).unwrap_or(interface.mtu);
    interface.up = flags.contains(LinkFlags::Up);
    interface.carrier = flags.contains(LinkFlags::LowerUp);
    interface.bond_member = flags.contains(LinkFlags::Port);
    // Netlink's routing family has no speeds.
    interface.speed = sysfs::speed(&interface.name).unwrap_or(Interface::UNKNOWN_SPEED);
    interface.kind = match details(link, &BTreeMap::new()).kind.as_deref() {
        Some("bridge") => DeviceKind::Bridge,
        Some("tun" | "wireguard") if flags.contains(LinkFlags::Noarp) => DeviceKind::Tun,
        _ => DeviceKind::Plain,
    };
    interface
}

fn details(link: Attributes, interfaces: &BTreeMap<u32, Interface>) -> LinkDetails {
    let info = link.bytes(IFLA_LINKINFO).map(|info| Attributes::after(0, info));
    let master = link.number(IFLA_MASTER).and_then(|index| interfaces.get(&index));
    LinkDetails {
        kind: info.and_then(|info| info.name(IFLA_INFO_KIND)),
        master: master.map(|master| master.name.clone()),
    }
}

/// On a point-to-point link `IFA_ADDRESS` is the other end's, and `IFA_LOCAL` this one's.
fn address(attributes: Attributes, prefix_len: u8, interface: &str) -> Option<Address> {
    let ip = attributes.ip(IFA_LOCAL).or_else(|| attributes.ip(IFA_ADDRESS))?;
    let label = attributes.name(IFA_LABEL).filter(|label| label != interface);
    Some(Address::new(IpNet::new(ip, prefix_len).ok()?, label))
}

#[cfg(test)]
mod tests {
    #[test]
    fn loopback_is_found_with_its_address() {
        let host = super::read().unwrap().0.host;
        let loopback = &host.interfaces[host.holder_of([127, 0, 0, 1].into()).unwrap()];
        assert!(loopback.name == "lo" && loopback.up && !host.name.is_empty(), "{host:?}");
    }
}
