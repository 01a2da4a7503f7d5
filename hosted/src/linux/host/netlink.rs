//! A `NETLINK_ROUTE` socket, which answers from the scenario: links, addresses and routes.
//! The layouts are those of `linux/rtnetlink.h`.

use std::collections::VecDeque;
use std::net::IpAddr;

use libc::{
    IFA_ADDRESS, IFA_LABEL, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU, IFLA_OPERSTATE,
    RTA_DST, RTA_GATEWAY, RTA_OIF, RTA_PREFSRC, RTA_PRIORITY, RTA_SRC, RTA_TABLE,
};
use nix::errno::Errno;
use wireup_protocol::host::{Host, IpNet, Query, Route, RouteKind, Routed, Table};
use wireup_sim::hosting::SocketError;

use super::Link;
use super::interfaces::scope;
use crate::linux::error::errno_of;

const HEADER: usize = 16;
const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
/// A datagram fits the page that glibc reads into.
const LONGEST: usize = 3776;

pub(crate) struct Netlink {
    pub(crate) port: u32,
    pub(crate) answers: VecDeque<Vec<u8>>,
}

/// A message without its header.
struct Message(u16, Vec<u8>);

impl Message {
    fn with(mut self, kind: u16, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        self.1.extend([(4 + value.len() as u16).to_le_bytes(), kind.to_le_bytes()].as_flattened());
        self.1.extend(value);
        self.1.resize(self.1.len().next_multiple_of(4), 0);
        self
    }

    fn with_any(self, kind: u16, value: Option<impl AsRef<[u8]>>) -> Self {
        value.into_iter().fold(self, |message, value| message.with(kind, value))
    }
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..at + N)?.try_into().ok()
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [len, kind] = [number(attributes, 0)?, number(attributes, 2)?].map(u16::from_le_bytes);
        let value = attributes.get(4..len.into())?;
        if kind == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn family(ipv6: bool) -> u8 {
    (if ipv6 { libc::AF_INET6 } else { libc::AF_INET }) as u8
}

impl Netlink {
    /// Queues the answers to all the requests in a datagram.
    pub(crate) fn ask(&mut self, mut requests: &[u8], host: &Host, links: &[Link]) {
        while let Some(len) = number(requests, 0).map(|len| u32::from_le_bytes(len) as usize)
            && let Some((header, body)) = requests.get(..len).and_then(<[u8]>::split_first_chunk)
        {
            self.answer(header, body, &Tables { host, links });
            requests = requests.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
    }

    fn answer(&mut self, header: &[u8; HEADER], body: &[u8], tables: &Tables) {
        let [kind, flags] = [4, 6].map(|at| u16::from_le_bytes([header[at], header[at + 1]]));
        let frame = |Message(kind, body), flags: i32| {
            let len = (HEADER + body.len()) as u32;
            let (flags, port) = ((flags as u16).to_le_bytes(), self.port.to_le_bytes());
            [&len.to_le_bytes()[..], &kind.to_le_bytes(), &flags, &header[8..12], &port, &body]
                .concat()
        };
        let ending = |errno: i32| {
            frame(
                Message(libc::NLMSG_ERROR as u16, [&(-errno).to_le_bytes()[..], header].concat()),
                0,
            )
        };
        let has = |flag: i32| i32::from(flags) & flag != 0;
        let mut datagrams = Vec::new();
        let asks_only = kind % 4 == libc::RTM_GETLINK % 4;
        if asks_only && has(libc::NLM_F_DUMP) {
            for message in tables.dump(kind, body.first().copied().unwrap_or(0)) {
                let bytes = frame(message, libc::NLM_F_MULTI);
                match datagrams
                    .last_mut()
                    .filter(|last: &&mut Vec<u8>| last.len() + bytes.len() <= LONGEST)
                {
                    Some(last) => last.extend(bytes),
                    None => datagrams.push(bytes),
                }
            }
            datagrams.push(frame(Message(libc::NLMSG_DONE as u16, vec![0; 4]), libc::NLM_F_MULTI));
        } else {
            let found = match kind {
                libc::RTM_GETLINK => tables.find_link(body),
                libc::RTM_GETROUTE => tables.find_route(body),
                _ if asks_only => Err(Errno::EOPNOTSUPP),
                _ => Err(Errno::EPERM),
            };
            match found {
                Ok(message) => {
                    datagrams.push(frame(message, 0));
                    datagrams.extend(has(libc::NLM_F_ACK).then(|| ending(0)));
                }
                Err(errno) => datagrams.push(ending(errno as i32)),
            }
        }
        self.answers.extend(datagrams);
    }
}

struct Tables<'a> {
    host: &'a Host,
    links: &'a [Link<'a>],
}

impl Tables<'_> {
    /// Tables that the scenario does not have, such as that of neighbours, are empty.
    fn dump(&self, kind: u16, asked: u8) -> Vec<Message> {
        let families = [false, true].into_iter().filter(|&ipv6| asked != family(!ipv6));
        match kind {
            libc::RTM_GETLINK => self.links.iter().map(link).collect(),
            libc::RTM_GETADDR => {
                let of_family =
                    |ipv6| self.links.iter().flat_map(move |link| addresses(link, ipv6));
                families.flat_map(of_family).collect()
            }
            libc::RTM_GETROUTE => {
                let of_family =
                    |ipv6| self.host.routes.iter().filter(move |it| it.to.addr().is_ipv6() == ipv6);
                families.flat_map(of_family).map(|route| self.route(route)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn find_link(&self, body: &[u8]) -> Result<Message, Errno> {
        let index = u32::from_le_bytes(number(body, 4).ok_or(Errno::EINVAL)?);
        let name = body.get(LINK_HEADER..).and_then(|rest| attribute(rest, IFLA_IFNAME));
        let name = name.and_then(|name| name.split(|&byte| byte == 0).next());
        let is_meant = |it: &&Link| it.index == index || name == Some(it.interface.name.as_bytes());
        self.links.iter().find(is_meant).map(link).ok_or(Errno::ENODEV)
    }

    /// As `ip route get`.
    fn find_route(&self, body: &[u8]) -> Result<Message, Errno> {
        let address = |kind| {
            let bytes = attribute(body.get(ROUTE_HEADER..)?, kind)?;
            number::<16>(bytes, 0)
                .map(IpAddr::from)
                .or_else(|| number::<4>(bytes, 0).map(IpAddr::from))
        };
        let mut query = Query::to(address(RTA_DST).ok_or(Errno::EINVAL)?);
        query.from = address(RTA_SRC).filter(|from| !from.is_unspecified());
        if query.from.is_some_and(|from| from.is_ipv4() && self.host.holder_of(from).is_none()) {
            return Err(Errno::ENETUNREACH);
        }
        let refused = |why| errno_of(SocketError::Net(wireup_protocol::NetError::from(why)));
        let mut route = match self.host.route(&query).map_err(refused)? {
            Routed::Out { route, hop } => {
                let mut found = Route::new(query.to.into(), hop.via, Some(hop.interface));
                found.table = route.table;
                found
            }
            Routed::Local => {
                let loopback = self.host.interfaces.iter().position(|it| it.is_loopback());
                let mut local = Route::new(query.to.into(), None, loopback);
                (local.kind, local.table) = (RouteKind::Local, Table::LOCAL);
                local
            }
        };
        route.source = self.host.source(&query).ok().filter(|_| query.from.is_none());
        Ok(self.route(&route).with_any(RTA_SRC, query.from.map(octets)))
    }

    /// Of several next hops, only the first is told.
    fn route(&self, route: &Route) -> Message {
        let to = route.to.addr();
        let kind = match route.kind {
            RouteKind::Local => libc::RTN_LOCAL,
            RouteKind::Unreachable => libc::RTN_UNREACHABLE,
            RouteKind::Blackhole => libc::RTN_BLACKHOLE,
            RouteKind::Prohibit => libc::RTN_PROHIBIT,
            RouteKind::Throw => libc::RTN_THROW,
            _ => libc::RTN_UNICAST,
        };
        let is_on_link = kind == libc::RTN_UNICAST && route.via.is_none() && to.is_ipv4();
        let scope = if is_on_link { libc::RT_SCOPE_LINK } else { libc::RT_SCOPE_UNIVERSE };
        let table = u8::try_from(route.table.0).unwrap_or(libc::RT_TABLE_COMPAT);
        let len = route.to.prefix_len();
        let header =
            [family(to.is_ipv6()), len, 0, 0, table, libc::RTPROT_BOOT, scope, kind, 0, 0, 0, 0];
        let link = self.links.iter().find(|link| Some(link.place) == route.interface);
        Message(libc::RTM_NEWROUTE, header.into())
            .with(RTA_TABLE, route.table.0.to_le_bytes())
            .with_any(RTA_DST, (len > 0).then(|| octets(to)))
            .with_any(RTA_PRIORITY, (route.metric > 0).then(|| route.metric.to_le_bytes()))
            .with_any(RTA_PREFSRC, route.source.map(octets))
            .with_any(
                RTA_GATEWAY,
                route.via.filter(|via| via.is_ipv6() == to.is_ipv6()).map(octets),
            )
            .with_any(RTA_OIF, link.map(|link| link.index.to_le_bytes()))
    }
}

fn link(link: &Link) -> Message {
    let words = [u32::from(link.hardware_type()) << 16, link.index, link.flags(), 0];
    Message(libc::RTM_NEWLINK, words.map(u32::to_le_bytes).concat())
        .with(IFLA_IFNAME, format!("{}\0", link.interface.name))
        .with(libc::IFLA_TXQLEN, 1000u32.to_le_bytes())
        .with(IFLA_OPERSTATE, [link.state().0])
        .with(IFLA_MTU, link.interface.mtu.to_le_bytes())
        .with(IFLA_ADDRESS, link.mac)
}

fn addresses<'a>(link: &'a Link, ipv6: bool) -> impl Iterator<Item = Message> + 'a {
    link.addresses(ipv6).map(move |(net, label): (IpNet, &str)| {
        let ip = net.addr();
        let header = [
            [family(ipv6), net.prefix_len(), libc::IFA_F_PERMANENT as u8, scope(ip)],
            link.index.to_le_bytes(),
        ];
        Message(libc::RTM_NEWADDR, header.concat())
            .with(IFA_ADDRESS, octets(ip))
            .with_any(IFA_LOCAL, (!ipv6).then(|| octets(ip)))
            .with_any(IFA_LABEL, (!ipv6).then(|| format!("{label}\0")))
    })
}
