//! The kernel's routes. The constants are those of `linux/rtnetlink.h` and `linux/nexthop.h`.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteFlags, RouteHeader, RouteProtocol, RouteType};
use wireup_protocol::host::{IpNet, NextHop, Route, RouteKind, Table};

use super::dump::{Attributes, dump, ip, number};

const RTM_GETROUTE: u16 = 26;
const ROUTE_HEADER: usize = 12;
const RTA_DST: u16 = 1;
const RTA_SRC: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_PRIORITY: u16 = 6;
const RTA_PREFSRC: u16 = 7;
const RTA_METRICS: u16 = 8;
const RTA_MULTIPATH: u16 = 9;
const RTA_TABLE: u16 = 15;
const RTA_VIA: u16 = 18;
const RTA_NH_ID: u16 = 30;
const MULTIPATH_HEADER: usize = 8;
const RTAX_MTU: u16 = 2;
const RTNH_F_DEAD: u8 = 1;

const RTM_GETNEXTHOP: u16 = 106;
const NEXT_HOP_HEADER: usize = 8;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const GROUP_MEMBER: usize = 8;

/// Those of every table. `position` turns the kernel's index of an interface into the host's.
pub(super) fn read(position: impl Fn(u32) -> Option<usize>) -> io::Result<Vec<Route>> {
    let bodies = dump(RTM_GETROUTE, &[0; ROUTE_HEADER])?;
    // A kernel before 5.3 has no such objects, and refuses the question.
    let has_id = |body: &Vec<u8>| Attributes::after(ROUTE_HEADER, body).bytes(RTA_NH_ID).is_some();
    let objects = if bodies.iter().any(has_id) { next_hop_objects()? } else { BTreeMap::new() };
    let mut routes = Vec::new();
    for body in &bodies {
        let header = RouteHeader::parse(body).map_err(io::Error::other)?;
        let everywhere: IpAddr = match header.address_family {
            AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => continue,
        };
        let attributes = Attributes::after(ROUTE_HEADER, body);
        let table = Table(attributes.number(RTA_TABLE).unwrap_or(header.table.into()));
        // The kernel's own local routes say no more than the addresses do.
        let is_implied = table == Table::LOCAL && header.protocol == RouteProtocol::Kernel;
        // A job's sockets ask for no type of service, so a route for one never carries them.
        if header.tos != 0 || is_implied || header.flags.contains(RouteFlags::Cloned) {
            continue;
        }
        let Some(kind) = kind(header.kind) else { continue };
        let to = attributes.ip(RTA_DST).unwrap_or(everywhere);
        let to = IpNet::new(to, header.destination_prefix_length).map_err(io::Error::other)?;
        let mut route = Route::new(to, None, None);
        if kind == RouteKind::Unicast {
            let own = |hop: NextHop<u32>| Some(NextHop::new(hop.via, position(hop.interface)?));
            route.set_next_hops(next_hops(attributes, &objects).into_iter().filter_map(own));
            if route.interface.is_none() {
                let problem = format!("the route to {to} has no known interface");
                return Err(io::Error::new(io::ErrorKind::Interrupted, problem));
            }
        }
        let from = |ip| IpNet::new(ip, header.source_prefix_length).ok();
        let mtu = |metrics| Attributes::after(0, metrics).number(RTAX_MTU);
        route.table = table;
        route.from = attributes.ip(RTA_SRC).and_then(from);
        route.mtu = attributes.bytes(RTA_METRICS).and_then(mtu).filter(|&mtu| mtu > 0);
        route.kind = kind;
        route.source = attributes.ip(RTA_PREFSRC);
        route.metric = attributes.number(RTA_PRIORITY).unwrap_or(0);
        routes.push(route);
    }
    Ok(routes)
}

/// None for a route that is not for one host's address, such as a multicast route.
fn kind(kind: RouteType) -> Option<RouteKind> {
    match kind {
        RouteType::Unicast => Some(RouteKind::Unicast),
        RouteType::Local => Some(RouteKind::Local),
        RouteType::Unreachable => Some(RouteKind::Unreachable),
        RouteType::BlackHole => Some(RouteKind::Blackhole),
        RouteType::Prohibit => Some(RouteKind::Prohibit),
        RouteType::Throw => Some(RouteKind::Throw),
        _ => None,
    }
}

/// Each has the kernel's index of its interface.
type Hops = Vec<NextHop<u32>>;

fn next_hops(route: Attributes, objects: &BTreeMap<u32, Hops>) -> Hops {
    // A gateway of the other family comes after two bytes that name the family.
    let via = |hop: Attributes| hop.ip(RTA_GATEWAY).or_else(|| ip(hop.bytes(RTA_VIA)?.get(2..)?));
    if let Some(id) = route.number(RTA_NH_ID) {
        return objects.get(&id).cloned().unwrap_or_default();
    }
    let Some(mut rest) = route.bytes(RTA_MULTIPATH) else {
        return Vec::from_iter(route.number(RTA_OIF).map(|own| NextHop::new(via(route), own)));
    };
    let mut live = Vec::new();
    let mut dead = Vec::new();
    while let Some(&[low, high, flags, _, interface @ ..]) = rest.first_chunk::<MULTIPATH_HEADER>()
    {
        let length =
            usize::from(u16::from_ne_bytes([low, high])).clamp(MULTIPATH_HEADER, rest.len());
        let gateway = via(Attributes::after(MULTIPATH_HEADER, &rest[..length]));
        let hops = if flags & RTNH_F_DEAD == 0 { &mut live } else { &mut dead };
        hops.push(NextHop::new(gateway, u32::from_ne_bytes(interface)));
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    if live.is_empty() { dead } else { live }
}

/// What `ip nexthop` lists, by id. A member of a group is never a group.
fn next_hop_objects() -> io::Result<BTreeMap<u32, Hops>> {
    let mut objects = BTreeMap::new();
    let mut groups = Vec::new();
    let bodies = dump(RTM_GETNEXTHOP, &[0; NEXT_HOP_HEADER])?;
    for body in &bodies {
        let object = Attributes::after(NEXT_HOP_HEADER, body);
        let id = object.number(NHA_ID);
        let hop = |interface| vec![NextHop::new(object.ip(NHA_GATEWAY), interface)];
        objects.extend(id.zip(object.number(NHA_OIF).map(hop)));
        groups.extend(id.zip(object.bytes(NHA_GROUP)));
    }
    for (id, members) in groups {
        let members = members.chunks(GROUP_MEMBER).filter_map(|it| objects.get(&number(it)?));
        objects.insert(id, members.flatten().copied().collect());
    }
    Ok(objects)
}
