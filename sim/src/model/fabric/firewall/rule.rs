//! A firewall's rule: tests on a packet, and what to do if all hold.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use wireup_protocol::host::{Host, IpNet, Query, Routed};

use super::ChainId;
use crate::model::fabric::{Packet, Protocol, State};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub(crate) tests: Vec<Test>,
    pub(crate) action: Action,
    /// As the administrator would know it. It is only ever shown.
    pub(crate) text: Arc<str>,
}

/// A test that takes a list holds if any member fits. Rules that name one set share its list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    Not(Box<Test>),
    /// With no members it always holds.
    All(Arc<[Test]>),
    /// With no members it never holds, which is how to write a test for a packet's mark.
    Any(Arc<[Test]>),
    Ipv6,
    Protocol(Protocol),
    Source(Arc<[RangeInclusive<IpAddr>]>),
    Destination(Arc<[RangeInclusive<IpAddr>]>),
    SourcePort(Arc<[RangeInclusive<u16>]>),
    DestinationPort(Arc<[RangeInclusive<u16>]>),
    /// Names, in which a last `*` stands for any ending.
    InInterface(Arc<[String]>),
    OutInterface(Arc<[String]>),
    /// For TCP this is also the test for a SYN without ACK.
    New,
    Established,
    Related,
    /// `fib daddr type local`, or `--dst-type LOCAL`.
    LocalDestination,
    /// Whether the route back to the source leaves by the interface that the packet came in by:
    /// `fib saddr . iif oif exists`, or `-m rpfilter`.
    ReversePath,
    /// May hold or not.
    NotUnderstood,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// Ends this base chain. Other base chains of the hook still see the packet.
    Accept,
    Drop,
    Reject(Rejection),
    Jump(ChainId),
    /// A jump that does not come back.
    Goto(ChainId),
    Return,
    /// Accepts, and rewrites the source: to this address, or as a masquerade to the interface's.
    SourceNat(Option<IpAddr>),
    /// May do anything to the packet.
    NotUnderstood,
}

/// What a rejected packet's sender is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rejection {
    TcpReset,
    PortUnreachable,
    /// Also IPv6's "address unreachable".
    HostUnreachable,
    /// Also IPv4's "network prohibited", and IPv6's "no route".
    NetUnreachable,
    /// Also IPv4's "host prohibited".
    AdminProhibited,
}

/// A packet at a hook of a host.
#[derive(Clone, Copy)]
pub(crate) struct Passing<'a> {
    pub(crate) host: &'a Host,
    pub(crate) packet: &'a Packet,
    /// Indexes of the host's interfaces, where the hook knows them.
    pub(crate) came_in: Option<usize>,
    pub(crate) goes_out: Option<usize>,
}

impl Rule {
    /// None if that rests on a test that is not understood.
    pub(crate) fn applies(&self, at: &Passing) -> Option<bool> {
        all(self.tests.iter().map(|test| test.holds(at)))
    }
}

impl Test {
    /// A subnet as a member of [`Test::Source`] or [`Test::Destination`].
    pub(crate) fn range(net: IpNet) -> RangeInclusive<IpAddr> {
        net.network()..=net.broadcast()
    }

    /// Whether a name is among those of [`Test::InInterface`] or [`Test::OutInterface`].
    pub(crate) fn is_named(patterns: &[String], name: &str) -> bool {
        patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == pattern,
        })
    }

    fn holds(&self, at: &Passing) -> Option<bool> {
        let Packet { protocol, from, to, state } = *at.packet;
        let has_port = |ranges: &[RangeInclusive<u16>], port| {
            protocol != Protocol::Icmp && ranges.iter().any(|range| range.contains(&port))
        };
        let is_named = |patterns: &[String], interface: Option<usize>| {
            Self::is_named(patterns, interface.map_or("", |index| &at.host.interfaces[index].name))
        };
        Some(match self {
            Self::Not(test) => !test.holds(at)?,
            Self::All(tests) => all(tests.iter().map(|test| test.holds(at)))?,
            Self::Any(tests) => !all(tests.iter().map(|test| Some(!test.holds(at)?)))?,
            Self::Ipv6 => to.is_ipv6(),
            Self::Protocol(wanted) => protocol == *wanted,
            Self::Source(ranges) => ranges.iter().any(|range| range.contains(&from.ip())),
            Self::Destination(ranges) => ranges.iter().any(|range| range.contains(&to.ip())),
            Self::SourcePort(ranges) => has_port(ranges, from.port()),
            Self::DestinationPort(ranges) => has_port(ranges, to.port()),
            Self::InInterface(patterns) => is_named(patterns, at.came_in),
            Self::OutInterface(patterns) => is_named(patterns, at.goes_out),
            Self::New => state == State::New,
            Self::Established => matches!(state, State::Established | State::Translated),
            Self::Related => state == State::Related,
            Self::LocalDestination => at.host.holder_of(to.ip()).is_some(),
            Self::ReversePath => match at.host.route(&Query::to(from.ip()).from(to.ip())) {
                Ok(Routed::Local) => true,
                Ok(Routed::Out { route, .. }) => {
                    route.next_hops().any(|hop| Some(hop.interface) == at.came_in)
                }
                Err(_) => false,
            },
            Self::NotUnderstood => return None,
        })
    }
}

/// One test that fails settles it, whatever the unknown ones would give.
fn all(results: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut all = Some(true);
    for result in results {
        match result {
            Some(false) => return Some(false),
            Some(true) => {}
            None => all = None,
        }
    }
    all
}
