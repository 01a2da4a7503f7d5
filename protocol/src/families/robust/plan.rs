//! Which pairs of addresses to dial first.
//!
//! Both ends work the plan out from the same two cards in the same order, so they agree on it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Transport;
use crate::cts::devices;
use crate::host::{Host, Interface, IpNet, RdmaKind, is_link_local};
use crate::pairing::{Allowed, bipartite};
use crate::settings::{Common, Tuning};

/// What a rank publishes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) host: String,
    pub(super) stream_port: u16,
    pub(super) cm_port: u16,
    pub(super) nics: Vec<Nic>,
}

/// An interface that the filters allow, for one transport.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Nic {
    pub(super) transport: Transport,
    pub(super) fabric: Option<RdmaKind>,
    name: String,
    pub(super) nets: Vec<IpNet>,
    pub(super) exclusivity: u32,
    pub(super) bandwidth: u32,
    pub(super) latency: u32,
}

/// A pair of interfaces, as indices into the cards of the lower and the higher rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rail {
    pub(super) lower: u16,
    pub(super) higher: u16,
    /// Counts the connections of a rail that has several.
    pub(super) lane: u8,
    pub(super) planned: bool,
    pub(super) transport: Transport,
    pub(super) exclusivity: u32,
}

impl Rail {
    pub(super) fn shares_an_interface(self, other: Self) -> bool {
        let same_pair = (self.lower, self.higher) == (other.lower, other.higher);
        if same_pair {
            self.lane == other.lane
        } else {
            self.lower == other.lower || self.higher == other.higher
        }
    }

    /// Whether a link on this rail keeps `other` from becoming one. A planned rail displaces a
    /// makeshift, which may tie up the interfaces of two good rails, and a more exclusive transport
    /// displaces all others.
    pub(super) fn blocks(self, other: Self) -> bool {
        self.exclusivity > other.exclusivity
            || (self.shares_an_interface(other) && (self.planned || !other.planned))
    }
}

/// One way to dial a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Candidate {
    pub(super) rail: Rail,
    pub(super) lower: IpAddr,
    pub(super) higher: IpAddr,
    /// Whether it is the best pair of addresses of a planned rail of the most exclusive transport.
    pub(super) first_choice: bool,
}

impl Card {
    pub(super) fn new(transports: &[Transport], host: &Host, settings: &Common) -> Self {
        let tuning = |transport| {
            settings
                .tuning(transport)
                .filter(|tuning| tuning.enabled && transports.contains(&transport))
        };
        let mut nics = Vec::new();
        let mut offer = |transport, tuning: &Tuning, interface: &Interface, nets| {
            let port = interface.rdma.as_ref().filter(|_| transport == Transport::Cts);
            nics.push(Nic {
                transport,
                fabric: port.map(|port| port.kind),
                name: interface.name.clone(),
                nets,
                exclusivity: tuning.exclusivity,
                bandwidth: tuning.bandwidth_of(interface),
                latency: tuning.latency_of(interface),
            });
        };
        if let Some(tuning) = tuning(Transport::Tcp) {
            let allowed = Allowed::on(host, &settings.interfaces);
            for addresses in allowed.chunk_by(|a, b| a.interface == b.interface) {
                let nets = addresses.iter().map(|address| address.net).collect();
                offer(Transport::Tcp, tuning, &host.interfaces[addresses[0].interface], nets);
            }
        }
        if let Some(tuning) = tuning(Transport::Cts) {
            for device in devices(host, &settings.devices) {
                offer(
                    Transport::Cts,
                    tuning,
                    &host.interfaces[device.interface],
                    device.nets(host),
                );
            }
        }
        if let Some(tuning) = tuning(Transport::Local) {
            let loopback = Interface::loopback();
            offer(Transport::Local, tuning, &loopback, loopback.nets().take(1).collect());
        }
        Self { host: host.name.clone(), stream_port: 0, cm_port: 0, nics }
    }

    pub(super) fn offers(&self, transport: Transport) -> bool {
        self.nics.iter().any(|nic| nic.transport == transport)
    }

    pub(super) fn port(&self, transport: Transport) -> u16 {
        if transport == Transport::Cts { self.cm_port } else { self.stream_port }
    }

    fn holds(&self, ip: IpAddr) -> bool {
        self.nics.iter().flat_map(|nic| &nic.nets).any(|net| net.addr() == ip)
    }
}

/// How likely two addresses are to reach each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    /// An address that both hosts hold. The dial would stay at home, unless host names mislead.
    Doubtful,
    Routed,
    OneMaskAgrees,
    SameSubnet,
    SameAddress,
}

/// Every pair of addresses that could be dialled.
pub(super) fn candidates(lower: &Card, higher: &Card, lanes: u8) -> Vec<Candidate> {
    let promise = |a: IpNet, b: IpNet| {
        let (a_ip, b_ip) = (a.addr(), b.addr());
        let alike = |kind: fn(IpAddr) -> bool| kind(a_ip) == kind(b_ip);
        if !(alike(|ip| ip.is_ipv4()) && alike(|ip| ip.is_loopback()) && alike(is_link_local)) {
            return None;
        }
        Some(match (a.contains(&b_ip), b.contains(&a_ip)) {
            _ if lower.host == higher.host && a_ip == b_ip => Promise::SameAddress,
            _ if lower.host != higher.host && (higher.holds(a_ip) || lower.holds(b_ip)) => {
                Promise::Doubtful
            }
            (true, true) => Promise::SameSubnet,
            (true, false) | (false, true) => Promise::OneMaskAgrees,
            (false, false) => Promise::Routed,
        })
    };
    let ways = |a: &Nic, b: &Nic| {
        let within_reach = a.transport != Transport::Local || lower.host == higher.host;
        let alike = within_reach && (a.transport, a.fabric) == (b.transport, b.fabric);
        let pairs =
            a.nets.iter().filter(|_| alike).flat_map(|&a| b.nets.iter().map(move |&b| (a, b)));
        let mut ways: Vec<_> =
            pairs.filter_map(|(a, b)| Some((promise(a, b)?, a.addr(), b.addr()))).collect();
        ways.sort_by_key(|&(promise, ..)| std::cmp::Reverse(promise));
        ways
    };
    let table: Vec<Vec<_>> =
        lower.nics.iter().map(|a| higher.nics.iter().map(|b| ways(a, b)).collect()).collect();
    let planned = plan(lower, higher, |a, b| table[a][b].first().map(|way| way.0));

    let most_exclusive = planned.iter().map(|&(a, _)| lower.nics[a].exclusivity).max();
    let mut candidates = Vec::new();
    for (a, row) in table.iter().enumerate() {
        for (b, ways) in row.iter().enumerate() {
            let planned = planned.contains(&(a, b));
            let Nic { transport, exclusivity, .. } = lower.nics[a];
            let lanes = if transport == Transport::Tcp { lanes } else { 1 };
            for (place, &(_, lower, higher)) in ways.iter().enumerate() {
                candidates.extend((0..lanes).map(|lane| {
                    let rail = Rail {
                        lower: a as u16,
                        higher: b as u16,
                        lane,
                        planned,
                        transport,
                        exclusivity,
                    };
                    Candidate {
                        rail,
                        lower,
                        higher,
                        first_choice: planned && place == 0 && Some(exclusivity) == most_exclusive,
                    }
                }));
            }
        }
    }
    candidates
}

/// Pairs the interfaces that share a subnet, and only then guesses at the rest. One matching
/// over all of them would break up a good pair to make two poor ones.
fn plan(
    lower: &Card,
    higher: &Card,
    promise: impl Fn(usize, usize) -> Option<Promise>,
) -> Vec<(usize, usize)> {
    let mut planned: Vec<(usize, usize)> = Vec::new();
    for least in [Promise::OneMaskAgrees, Promise::Routed] {
        let weight = |a: usize, b: usize| {
            let free = planned.iter().all(|pair| pair.0 != a && pair.1 != b);
            let (x, y) = (&lower.nics[a], &higher.nics[b]);
            let speed = u64::from(x.bandwidth.min(y.bandwidth).min(1 << 24));
            let promise = promise(a, b).filter(|&promise| free && promise >= least);
            promise.map_or(0, |promise| {
                (promise as u64) << 32 | speed << 1 | u64::from(x.name == y.name)
            })
        };
        let row = |a| (0..higher.nics.len()).map(|b| weight(a, b)).collect();
        let weights: Vec<Vec<u64>> = (0..lower.nics.len()).map(row).collect();
        planned.extend(bipartite(&weights, true));
        if planned.len() == lower.nics.len().min(higher.nics.len()) {
            break;
        }
    }
    planned
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::host;

    fn first_choices(lower: &[&str], higher: &[&str]) -> String {
        let card = |name: &str, nics| Card {
            host: name.into(),
            ..Card::new(&[Transport::Tcp], &host(nics), &Common::default())
        };
        let all = candidates(&card("a", lower), &card("b", higher), 1);
        crate::text::list(
            all.iter().filter(|c| c.first_choice).map(|c| format!("{}-{}", c.lower, c.higher)),
        )
    }

    #[test]
    fn subnets_decide_whatever_the_order_of_interfaces() {
        let plan = first_choices(
            &["10.1.0.1/24", "10.2.0.1/24"],
            &["10.9.0.2/24", "10.2.0.2/24", "10.1.0.2/24"],
        );
        assert_eq!(plan, "10.1.0.1-10.1.0.2, 10.2.0.1-10.2.0.2");
    }

    #[test]
    fn an_address_that_both_hosts_hold_is_never_planned() {
        let plan =
            first_choices(&["172.17.0.1/16", "10.1.0.1/24"], &["172.17.0.1/16", "10.2.0.2/24"]);
        assert_eq!(plan, "10.1.0.1-10.2.0.2");
    }

    #[test]
    fn a_good_pair_is_not_broken_up_for_two_poor_ones() {
        let plan = first_choices(
            &["10.1.0.1/24 2001:db8:1::1/64", "10.5.0.1/24"],
            &["10.1.0.2/24", "2001:db8:9::2/64"],
        );
        assert_eq!(plan, "10.1.0.1-10.1.0.2");
    }
}
