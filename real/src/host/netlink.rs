//! Interfaces, addresses and routes from the kernel, in the order in which `ip` shows them.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};
use wireup_protocol::host::{Address, Interface, IpNet, Route, is_link_local};

use super::{Details, LinkDetails, ThisHost, sysfs};

/// The table of the host's own addresses.
const LOCAL_TABLE: u8 = 255;

pub(super) fn read() -> io::Result<(ThisHost, Details)> {
    let mut socket = Socket::new(NETLINK_ROUTE)?;
    socket.bind_auto()?;
    socket.connect(&SocketAddr::new(0, 0))?;
    let mut interfaces: BTreeMap<u32, Interface> = BTreeMap::new();
    let (mut scopes, mut routes) = (BTreeMap::new(), Vec::new());
    let (mut links, mut policy_routing) = (BTreeMap::new(), false);
    for request in [
        RouteNetlinkMessage::GetLink(LinkMessage::default()),
        RouteNetlinkMessage::GetAddress(AddressMessage::default()),
        RouteNetlinkMessage::GetRoute(RouteMessage::default()),
    ] {
        for message in dump(&socket, request)? {
            match message {
                RouteNetlinkMessage::NewLink(link) => {
                    interfaces.insert(link.header.index, interface(&link));
                    links.insert(link.header.index, link);
                }
                RouteNetlinkMessage::NewAddress(message) => {
                    let index = message.header.index;
                    let Some((address, holder)) = interfaces
                        .get_mut(&index)
                        .and_then(|i| Some((address(&message, &i.name)?, i)))
                    else {
                        continue;
                    };
                    scopes.extend(
                        is_link_local(address.net.addr()).then_some((address.net.addr(), index)),
                    );
                    holder.addresses.push(address);
                }
                RouteNetlinkMessage::NewRoute(message) => {
                    let RouteHeader { address_family, table, .. } = message.header;
                    policy_routing |=
                        matches!(address_family, AddressFamily::Inet | AddressFamily::Inet6)
                            && ![RouteHeader::RT_TABLE_MAIN, LOCAL_TABLE].contains(&table);
                    routes.extend(route(&message, &interfaces));
                }
                _ => {}
            }
        }
    }
    let links = links.values().map(|link| details(link, &interfaces)).collect();
    let mut host = super::named(interfaces.into_values().collect());
    host.routes = routes;
    Ok((ThisHost { host, scopes }, Details { links, policy_routing }))
}

fn dump(socket: &Socket, request: RouteNetlinkMessage) -> io::Result<Vec<RouteNetlinkMessage>> {
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), request.into());
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    let mut messages = Vec::new();
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<RouteNetlinkMessage>::deserialize(rest)
                .map_err(io::Error::other)?;
            rest = rest
                .get((message.header.length.max(1) as usize).next_multiple_of(4)..)
                .unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(message) => messages.push(message),
                NetlinkPayload::Done(_) => return Ok(messages),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                _ => {}
            }
        }
    }
}

fn interface(link: &LinkMessage) -> Interface {
    let mut interface = Interface::new("", []);
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::IfName(name) => interface.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => interface.mtu = *mtu,
            _ => {}
        }
    }
    let flags = link.header.flags;
    (interface.up, interface.carrier) =
        (flags.contains(LinkFlags::Up), flags.contains(LinkFlags::LowerUp));
    interface.bond_member = flags.contains(LinkFlags::Port);
    // Netlink's routing family has no speeds.
    interface.speed = sysfs::speed(&interface.name).unwrap_or(Interface::UNKNOWN_SPEED);
    interface
}

fn details(link: &LinkMessage, interfaces: &BTreeMap<u32, Interface>) -> LinkDetails {
    let mut details = LinkDetails { kind: None, master: None };
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::Controller(index) => {
                details.master = interfaces.get(index).map(|master| master.name.clone());
            }
            LinkAttribute::LinkInfo(infos) => {
                details.kind = infos.iter().find_map(|info| match info {
                    LinkInfo::Kind(kind) => Some(kind.to_string()),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    details
}

/// On a point-to-point link `Address` is the other end's, and `Local` this one's.
fn address(message: &AddressMessage, interface: &str) -> Option<Address> {
    let (mut ip, mut label) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(own) => ip = Some(*own),
            AddressAttribute::Address(any) => ip = ip.or(Some(*any)),
            AddressAttribute::Label(name) if name != interface => label = Some(name.clone()),
            _ => {}
        }
    }
    Some(Address::new(IpNet::new(ip?, message.header.prefix_len).ok()?, label))
}

fn route(message: &RouteMessage, interfaces: &BTreeMap<u32, Interface>) -> Option<Route> {
    let RouteHeader { address_family, destination_prefix_length, table, kind, .. } = message.header;
    let mut to: IpAddr = match address_family {
        AddressFamily::Inet if table == RouteHeader::RT_TABLE_MAIN => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 if table == RouteHeader::RT_TABLE_MAIN => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let (mut via, mut source, mut index, mut metric) = (None, None, None, 0);
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => to = ip(address)?,
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::PrefSource(address) => source = ip(address),
            RouteAttribute::Oif(outgoing) => index = Some(*outgoing),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::MultiPath(hops) => {
                let first = hops.first()?;
                index = Some(first.interface_index);
                via = first.attributes.iter().find_map(|attribute| {
                    if let RouteAttribute::Gateway(address) = attribute {
                        ip(address)
                    } else {
                        None
                    }
                });
            }
            _ => {}
        }
    }
    let interface = interfaces
        .keys()
        .position(|&known| Some(known) == index)
        .filter(|_| kind == RouteType::Unicast);
    let mut route = Route::new(IpNet::new(to, destination_prefix_length).ok()?, via, interface);
    (route.source, route.metric) = (source, metric);
    Some(route)
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(ip) => Some(ip.into()),
        RouteAddress::Inet6(ip) => Some(ip.into()),
        _ => None,
    }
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
