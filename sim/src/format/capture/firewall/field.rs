//! The parts of a packet that a rule can look at, and the test for a list of values of each.
//! nftables and iptables spell the parts differently, and the values nearly alike.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use wireup_protocol::host::IpNet;

use crate::model::fabric::Protocol;
use crate::model::fabric::firewall::{Rejection, Test};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    Protocol,
    Family,
    InInterface,
    OutInterface,
    IcmpType {
        ipv6: bool,
    },
    /// Whether it is for one host or for many.
    PacketType,
    /// The kind of the route to the destination.
    DestinationType,
    ReversePath,
    Bits(Bits),
    Unknown,
}

/// A field that is tested under a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bits {
    State,
    Status,
    TcpFlags,
    /// A job's packets have none, and a rule that sets one is not understood.
    Mark,
}

/// Releases of `nft` before 0.9.1 print these for their numbers.
const SERVICES: [(&str, u16); 16] = [
    ("ftp", 21),
    ("ssh", 22),
    ("telnet", 23),
    ("smtp", 25),
    ("domain", 53),
    ("bootps", 67),
    ("bootpc", 68),
    ("tftp", 69),
    ("http", 80),
    ("sunrpc", 111),
    ("ntp", 123),
    ("ldap", 389),
    ("https", 443),
    ("dhcpv6-client", 546),
    ("nfs", 2049),
    ("mdns", 5353),
];

pub(super) fn never() -> Test {
    Test::Any([].into())
}

pub(super) fn always() -> Test {
    Test::All([].into())
}

pub(super) fn not(test: Test) -> Test {
    Test::Not(test.into())
}

pub(super) fn any(mut tests: Vec<Test>) -> Test {
    if tests.len() == 1 { tests.remove(0) } else { Test::Any(tests.into()) }
}

pub(super) fn family(ipv6: bool) -> Test {
    if ipv6 { Test::Ipv6 } else { not(Test::Ipv6) }
}

pub(super) fn icmp(ipv6: bool) -> Test {
    Test::All([Test::Protocol(Protocol::Icmp), family(ipv6)].into())
}

impl Field {
    /// A value that is not understood may fit or not.
    pub(super) fn is_one_of(self, values: &[&str]) -> Test {
        // A file for `nft -f` may have variables.
        let name = |name: &str| (!name.starts_with(['$', '?'])).then(|| name.to_owned());
        match self {
            Self::Source => listed(values, addresses, |all| Test::Source(all.into())),
            Self::Destination => listed(values, addresses, |all| Test::Destination(all.into())),
            Self::SourcePort => listed(values, ports, |all| Test::SourcePort(all.into())),
            Self::DestinationPort => listed(values, ports, |all| Test::DestinationPort(all.into())),
            Self::InInterface => listed(values, name, |all| Test::InInterface(all.into())),
            Self::OutInterface => listed(values, name, |all| Test::OutInterface(all.into())),
            Self::Bits(bits) => match values.iter().map(|it| bits.value([*it])).collect() {
                Some::<Vec<u64>>(values) => bits.test(|own| values.contains(&own)),
                None => Test::NotUnderstood,
            },
            _ => listed(values, |value| self.is(&value.to_ascii_lowercase()), any),
        }
    }

    fn is(self, value: &str) -> Option<Test> {
        let is_name = value.starts_with(|c: char| c.is_ascii_lowercase());
        let is_other = is_name || value.parse::<u8>().is_ok();
        Some(match (self, value) {
            (Self::Protocol, "tcp" | "6") => Test::Protocol(Protocol::Tcp),
            (Self::Protocol, "udp" | "17") => Test::Protocol(Protocol::Udp),
            (Self::Protocol, "icmp" | "1") => icmp(false),
            (Self::Protocol, "ipv6-icmp" | "icmpv6" | "58") => icmp(true),
            (Self::Protocol, _) if is_other => never(),
            (Self::Family, "ip" | "ipv4") => family(false),
            (Self::Family, "ip6" | "ipv6") => family(true),
            (Self::Family, "arp") => never(),
            // The only messages that the model sends say that a destination is unreachable.
            (Self::IcmpType { .. }, "destination-unreachable" | "any")
            | (Self::IcmpType { ipv6: false }, "3")
            | (Self::IcmpType { ipv6: true }, "1") => always(),
            (Self::IcmpType { .. }, _) if is_other => never(),
            (Self::PacketType, "host" | "unicast") => always(),
            (Self::PacketType, "broadcast" | "multicast" | "other") => never(),
            (Self::DestinationType, "local") => Test::LocalDestination,
            (Self::DestinationType, "unicast") => not(Test::LocalDestination),
            (Self::DestinationType, "broadcast" | "multicast" | "anycast") => never(),
            (Self::ReversePath, "exists" | "true") => Test::ReversePath,
            (Self::ReversePath, "missing" | "false" | "0") => not(Test::ReversePath),
            _ => return None,
        })
    }
}

fn listed<T>(values: &[&str], read: impl Fn(&str) -> Option<T>, test: fn(Vec<T>) -> Test) -> Test {
    let known: Vec<T> = values.iter().filter_map(|value| read(value)).collect();
    let has_unknown = known.len() < values.len();
    let mut tests = Vec::from_iter((!known.is_empty()).then(|| test(known)));
    tests.extend(has_unknown.then_some(Test::NotUnderstood));
    any(tests)
}

/// An address, a subnet with a length or a netmask, or `first-last`.
fn addresses(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if let Some((address, mask)) = text.split_once('/') {
        let address = address.parse().ok()?;
        let net = match mask.parse() {
            Ok(length) => IpNet::new(address, length),
            Err(_) => IpNet::with_netmask(address, mask.parse().ok()?),
        };
        return net.ok().map(Test::range);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range: RangeInclusive<IpAddr> = first.parse().ok()?..=last.parse().ok()?;
    (range.start().is_ipv4() == range.end().is_ipv4() && !range.is_empty()).then_some(range)
}

/// A port, `first-last` or `first:last`. iptables lets either end be left out.
pub(super) fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    if let Some(&(_, port)) = SERVICES.iter().find(|service| service.0 == text) {
        return Some(port..=port);
    }
    let range = match text.split_once(['-', ':']).unwrap_or((text, text)) {
        ("", last) => 0..=last.parse().ok()?,
        (first, "") => first.parse().ok()?..=u16::MAX,
        (first, last) => first.parse().ok()?..=last.parse().ok()?,
    };
    (!range.is_empty()).then_some(range)
}

const SYN: u64 = 2;
const PSH: u64 = 8;
const ACK: u64 = 16;

impl Bits {
    /// The bits of all the names and numbers.
    pub(super) fn value<'a>(self, words: impl IntoIterator<Item = &'a str>) -> Option<u64> {
        // By the place of their bit.
        let names: &[&str] = match self {
            Self::State => &["invalid", "established", "related", "new", "", "", "untracked"],
            Self::Status => &["expected", "seen-reply", "assured", "confirmed", "snat", "dnat"],
            Self::TcpFlags => &["fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr"],
            Self::Mark => &[],
        };
        let bits = |word: &str| match &*word.to_ascii_lowercase() {
            "" => None,
            "all" if self == Self::TcpFlags => Some(0x3f),
            "none" if self == Self::TcpFlags => Some(0),
            word => match (names.iter().position(|&name| name == word), word.strip_prefix("0x")) {
                (Some(place), _) => Some(1 << place),
                (None, Some(digits)) => u64::from_str_radix(digits, 16).ok(),
                (None, None) => word.parse().ok(),
            },
        };
        words.into_iter().try_fold(0, |all, word| Some(all | bits(word)?))
    }

    /// It is not understood for packets that the model takes as one, and that `holds` tells apart.
    pub(super) fn test(self, holds: impl Fn(u64) -> bool) -> Test {
        let kinds: Vec<(Test, &[u64])> = match self {
            Self::State => vec![
                (Test::Established, &[2]),
                (Test::Related, &[4]),
                (Test::New, &[8]),
                // Invalid or untracked. It never holds, but shows that the rule rests on tracking.
                (Test::All([Test::New, Test::Established].into()), &[1, 64]),
            ],
            // Unconfirmed, assured, and assured with its source translated.
            Self::Status => vec![(always(), &[0, 0b1110, 0b1_1110])],
            Self::TcpFlags => {
                vec![(Test::New, &[SYN]), (Test::Established, &[SYN | ACK, ACK, PSH | ACK])]
            }
            Self::Mark => vec![(always(), &[0])],
        };
        let test = |(kind, values): (Test, &[u64])| match values
            .iter()
            .filter(|&&value| holds(value))
            .count()
        {
            0 => None,
            count if count == values.len() => Some(kind),
            _ => Some(Test::All([kind, Test::NotUnderstood].into())),
        };
        any(kinds.into_iter().filter_map(test).collect())
    }
}

/// By the name of an ICMP code, without the `icmp-` or `icmp6-` that iptables puts before it.
pub(super) fn rejection(code: &str) -> Option<Rejection> {
    Some(match code {
        "tcp-reset" => Rejection::TcpReset,
        // An unreachable protocol has an error of its own, but ends a dial just as soon.
        "port-unreachable" | "prot-unreachable" | "proto-unreachable" => Rejection::PortUnreachable,
        "host-unreachable" | "addr-unreachable" => Rejection::HostUnreachable,
        "net-unreachable" | "net-prohibited" | "no-route" => Rejection::NetUnreachable,
        "admin-prohibited" | "adm-prohibited" | "host-prohibited" | "policy-fail"
        | "reject-route" => Rejection::AdminProhibited,
        _ => return None,
    })
}

/// The one address in `10.0.0.1`, `10.0.0.1:1024-2047` or `[fd00::1]:1024`.
pub(super) fn translated_source(text: &str) -> Option<IpAddr> {
    let without_ports = || text.rsplit_once(':')?.0.trim_matches(['[', ']']).parse().ok();
    text.parse().ok().or_else(without_ports)
}
