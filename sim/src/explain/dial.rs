//! One dial, followed through the fabric there and back.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use wireup_protocol::NetError;
use wireup_protocol::host::is_link_local;
use wireup_protocol::pairing::Pair;

use crate::model::fabric::{
    DoubtfulRule, Fabric, HostId, Nic, Obstacle, Packet, Path, Protocol, State, Topology,
};

/// Linux's default `ip_local_port_range`.
pub(super) const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

#[derive(Clone, Debug)]
pub(super) struct Dial {
    /// None if it is left to the kernel, and that has no route.
    pub(super) source: Option<IpAddr>,
    pub(super) to: SocketAddr,
    /// The paths of the SYN, if it reaches the peer, and of the answer, if that gets back.
    pub(super) there: Option<Path>,
    pub(super) back: Option<Path>,
    pub(super) problem: Option<Problem>,
    /// The error that the dialler is soon told of. Without one, a problem is a silence.
    pub(super) error: Option<NetError>,
}

/// Why a dial does not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    /// The dialler's own host has the address.
    StaysHome,
    LinkLocal,
    LoopbackSource,
    /// The source failed duplicate address detection.
    UnusableSource,
    Stopped(Obstacle),
    /// It arrives at a third host.
    Elsewhere(HostId),
    NoWayBack(Obstacle),
    /// It connects, but the peer does not expect it from where it seems to come.
    Unexpected {
        seen: IpAddr,
    },
    /// It connects, but large segments vanish.
    BlackHole(Obstacle),
}

impl Dial {
    /// Of the ports in a range, it takes the first that fails, or else one that is in doubt.
    /// `edges` are the ports at which the network's behaviour may change.
    pub(super) fn to_any_of(
        fabric: &Fabric,
        hosts: [HostId; 2],
        pair: Pair,
        ports: &RangeInclusive<u16>,
        edges: &BTreeSet<u16>,
    ) -> Self {
        let mut worst = Self::new(fabric, hosts, pair, *ports.start());
        for &port in edges.range(ports.clone()).filter(|&port| port != ports.start()) {
            if !worst.opens() {
                break;
            }
            let dial = Self::new(fabric, hosts, pair, port);
            if !dial.opens() || (dial.doubt().is_some() && worst.doubt().is_none()) {
                worst = dial;
            }
        }
        worst
    }

    /// A dial from the first host that is meant for the second.
    pub(super) fn new(fabric: &Fabric, hosts: [HostId; 2], pair: Pair, port: u16) -> Self {
        let to = SocketAddr::new(pair.to, port);
        let mut dial =
            Self { source: pair.from, to, there: None, back: None, problem: None, error: None };
        dial.problem = dial.follow(fabric, hosts).err();
        dial
    }

    fn follow(&mut self, fabric: &Fabric, [own, peer]: [HostId; 2]) -> Result<(), Problem> {
        let bound = self.source;
        let routed = fabric.source(own, Protocol::Tcp, bound, self.to);
        self.source = bound.or(routed.ok());
        let mut refuse = |problem, error| {
            self.error = Some(error);
            Err(problem)
        };
        let source = match routed {
            _ if own != peer && fabric.topology.holder_on(own, self.to.ip()).is_some() => {
                return Err(Problem::StaysHome);
            }
            _ if is_link_local(self.to.ip()) => match bound.filter(|&it| is_link_local(it)) {
                Some(source) => source,
                None => return refuse(Problem::LinkLocal, NetError::InvalidArgument),
            },
            Err((error, obstacle)) => return refuse(Problem::Stopped(obstacle), error),
            Ok(source) if fabric.topology.holder_on(own, source).is_none() && bound.is_some() => {
                return refuse(Problem::UnusableSource, NetError::AddressNotAvailable);
            }
            Ok(source) if source.is_loopback() && own != peer => {
                return refuse(Problem::LoopbackSource, NetError::InvalidArgument);
            }
            Ok(source) => source,
        };
        let syn = Packet::tcp(SocketAddr::new(source, *EPHEMERAL_PORTS.end()), self.to, State::New);
        let there = fabric.route(own, &syn).map_err(|obstacle| {
            self.error = fabric.error_report(own, &syn, obstacle);
            Problem::Stopped(obstacle)
        })?;
        if there.host != peer {
            return Err(Problem::Elsewhere(there.host));
        }
        let back = if there.source == source {
            fabric.route(peer, &syn.reply())
        } else {
            fabric.route_back_through_nat(own, &syn)
        };
        let hole = fabric.black_hole(&there, fabric.route_mtu(peer, &syn.reply()));
        self.there = Some(there);
        let back = back.map_err(Problem::NoWayBack)?;
        if back.host != own {
            return Err(Problem::NoWayBack(Obstacle::Diverted { host: back.host }));
        }
        let hole = hole.or_else(|| fabric.black_hole(&back, fabric.route_mtu(own, &syn)));
        self.back = Some(back);
        hole.map_or(Ok(()), |hole| Err(Problem::BlackHole(hole)))
    }

    /// Whether TCP's handshake succeeds.
    pub(super) fn opens(&self) -> bool {
        self.back.is_some()
    }

    pub(super) fn doubt(&self) -> Option<DoubtfulRule> {
        self.there.iter().chain(&self.back).find_map(|path| path.doubt)
    }

    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        match self.problem? {
            Problem::Stopped(it) | Problem::NoWayBack(it) | Problem::BlackHole(it) => Some(it),
            _ => None,
        }
    }

    /// Its problem in words that follow "but".
    pub(super) fn why(&self, topology: &Topology, own: HostId) -> Option<String> {
        let name = |host| &topology.machine(host).host.name;
        Some(match self.problem? {
            Problem::StaysHome => format!("it never leaves {}", name(own)),
            Problem::LinkLocal => {
                "a link-local address means nothing without an interface".to_owned()
            }
            Problem::LoopbackSource => "a loopback source cannot leave its host".to_owned(),
            Problem::UnusableSource => "the source failed duplicate address detection".to_owned(),
            Problem::Stopped(it) | Problem::BlackHole(it) => it.describe(topology),
            Problem::Elsewhere(host) => {
                format!("it reaches {}, which has that address too", name(host))
            }
            Problem::NoWayBack(it) => {
                format!("the answer cannot get back: {}", it.describe(topology))
            }
            Problem::Unexpected { seen } if Some(seen) != self.source => {
                format!("a NAT rewrites its source to {seen}, and the peer drops it")
            }
            Problem::Unexpected { seen } => format!("the peer drops a connection from {seen}"),
        })
    }
}

/// The interface that has an address. Loopback holds all of 127/8, but another may have one of those.
pub(super) fn holder(topology: &Topology, host: HostId, ip: IpAddr) -> Option<Nic> {
    let interfaces = &topology.machine(host).host.interfaces;
    let exact = interfaces.iter().position(|it| it.nets().any(|net| net.addr() == ip));
    exact.map(|index| Nic { host, index: index as u32 }).or_else(|| topology.holder_on(host, ip))
}
