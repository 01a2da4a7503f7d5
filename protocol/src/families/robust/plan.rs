//! Which pairs of addresses to dial first.
//!
//! Both ends work the plan out from the same two cards in the same order, so they agree on it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Transport;
use crate::cts::devices;
use crate::host::{Host, Interface, IpNet, RdmaKind, is_link_local};
use crate::pairing::{Allowed, sparse_bipartite};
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
        nics.shrink_to_fit();
        Self { host: host.name.clone(), stream_port: 0, cm_port: 0, nics }
    }

    pub(super) fn offers(&self, transport: Transport) -> bool {
        self.nics.iter().any(|nic| nic.transport == transport)
    }

    pub(super) fn port(&self, transport: Transport) -> u16 {
        if transport == Transport::Cts { self.cm_port } else { self.stream_port }
    }

    fn addresses(&self) -> SmallVec<[Address; 4]> {
        let nics = self.nics.iter().enumerate();
        nics.flat_map(|(at, nic)| nic.nets.iter().map(move |&net| (at, net))).collect()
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

/// Two hosts with more pairs of addresses than this try only the likely ones.
const MOST_PAIRS: usize = 4096;
/// Those are, for each address, so many of its subnet, and the peer's first.
const OF_ONE_SUBNET: usize = 2;

/// An address, after the index of its interface in a card.
type Address = (usize, IpNet);

/// One pair of addresses of a pair of interfaces.
struct Way {
    nics: (usize, usize),
    promise: Promise,
    ips: (IpAddr, IpAddr),
}

/// The pairs of addresses that could be dialled.
pub(super) fn candidates(lower: &Card, higher: &Card, lanes: u8) -> Vec<Candidate> {
    let ways = ways(lower, higher);
    let by_nics = || ways.chunk_by(|a, b| a.nics == b.nics);
    let planned = plan(lower, higher, &by_nics().map(|ways| &ways[0]).collect::<Vec<_>>());
    let most_exclusive = planned.iter().map(|&(a, _)| lower.nics[a].exclusivity).max();
    let mut candidates = Vec::with_capacity(ways.len());
    for (place, way) in by_nics().flat_map(|ways| ways.iter().enumerate()) {
        let ((a, b), planned) = (way.nics, planned.binary_search(&way.nics).is_ok());
        let Nic { transport, exclusivity, .. } = lower.nics[a];
        let lanes = if transport == Transport::Tcp { lanes } else { 1 };
        candidates.extend((0..lanes).map(|lane| Candidate {
            rail: Rail { lower: a as u16, higher: b as u16, lane, planned, transport, exclusivity },
            lower: way.ips.0,
            higher: way.ips.1,
            first_choice: planned && place == 0 && Some(exclusivity) == most_exclusive,
        }));
    }
    candidates
}

/// By their interfaces, and then the most promising first.
fn ways(lower: &Card, higher: &Card) -> Vec<Way> {
    let (own, theirs) = (lower.addresses(), higher.addresses());
    let (own_sorted, theirs_sorted) = (by_address(&own), by_address(&theirs));
    let holds =
        |sorted: &[(IpAddr, usize)], ip| sorted.binary_search_by_key(&ip, |it| it.0).is_ok();
    let one_host = lower.host == higher.host;
    let way = |(a, b): (usize, usize)| {
        let ((a_nic, a), (b_nic, b)) = (own[a], theirs[b]);
        let (x, y, a_ip, b_ip) = (&lower.nics[a_nic], &higher.nics[b_nic], a.addr(), b.addr());
        let alike = |kind: fn(IpAddr) -> bool| kind(a_ip) == kind(b_ip);
        let can_meet = (x.transport != Transport::Local || one_host)
            && (x.transport, x.fabric) == (y.transport, y.fabric)
            && alike(|ip| ip.is_ipv4())
            && alike(|ip| ip.is_loopback())
            && alike(is_link_local);
        let promise = match (a.contains(&b_ip), b.contains(&a_ip)) {
            _ if !can_meet => return None,
            _ if one_host && a_ip == b_ip => Promise::SameAddress,
            _ if !one_host && (holds(&theirs_sorted, a_ip) || holds(&own_sorted, b_ip)) => {
                Promise::Doubtful
            }
            (true, true) => Promise::SameSubnet,
            (true, false) | (false, true) => Promise::OneMaskAgrees,
            (false, false) => Promise::Routed,
        };
        Some(Way { nics: (a_nic, b_nic), promise, ips: (a_ip, b_ip) })
    };
    let mut ways: Vec<Way> = if own.len() * theirs.len() <= MOST_PAIRS {
        let every = (0..own.len()).flat_map(|a| (0..theirs.len()).map(move |b| (a, b)));
        every.filter_map(way).collect()
    } else {
        let onward = likely(lower, &own, higher, &theirs);
        let back = likely(higher, &theirs, lower, &own).into_iter().map(|(b, a)| (a, b));
        onward
            .into_iter()
            .chain(back)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(way)
            .collect()
    };
    ways.sort_by_key(|way| (way.nics, Reverse(way.promise)));
    ways
}

/// Each with its index.
fn by_address(addresses: &[Address]) -> SmallVec<[(IpAddr, usize); 4]> {
    let mut sorted: SmallVec<_> = addresses.iter().map(|it| it.1.addr()).zip(0..).collect();
    sorted.sort_unstable();
    sorted
}

/// A few partners for each of one card's addresses, as indices.
fn likely(card: &Card, own: &[Address], other: &Card, theirs: &[Address]) -> Vec<(usize, usize)> {
    let kind = |card: &Card, (nic, net): Address| (card.nics[nic].transport, net.addr().is_ipv4());
    let mut kinds = BTreeMap::<_, Vec<(IpAddr, usize)>>::new();
    for (at, &address) in theirs.iter().enumerate() {
        kinds.entry(kind(other, address)).or_default().push((address.1.addr(), at));
    }
    let firsts: BTreeMap<_, usize> = kinds.iter().map(|(&kind, all)| (kind, all[0].1)).collect();
    kinds.values_mut().for_each(|all| all.sort_unstable());
    let mut pairs = Vec::new();
    for (at, &address) in own.iter().enumerate() {
        let (net, kind) = (address.1, kind(card, address));
        let Some(all) = kinds.get(&kind) else { continue };
        let from = all.partition_point(|it| it.0 < net.network());
        let near = &all[from..all.partition_point(|it| it.0 <= net.broadcast())];
        // Addresses of one subnet start at different places, so that all of them find a partner.
        let near = (0..OF_ONE_SUBNET.min(near.len())).map(|nth| near[(at + nth) % near.len()].1);
        pairs.extend(near.chain([firsts[&kind]]).map(|partner| (at, partner)));
    }
    pairs
}

/// Pairs the interfaces that share a subnet, and only then guesses at the rest. One matching
/// over all of them would break up a good pair to make two poor ones. The result is in order.
fn plan(lower: &Card, higher: &Card, best_ways: &[&Way]) -> Vec<(usize, usize)> {
    let mut planned: Vec<(usize, usize)> = Vec::new();
    for least in [Promise::OneMaskAgrees, Promise::Routed] {
        let (own, theirs): (BTreeSet<_>, BTreeSet<_>) = planned.iter().copied().unzip();
        let edge = |&&Way { nics: (a, b), promise, .. }: &&Way| {
            let (x, y) = (&lower.nics[a], &higher.nics[b]);
            let speed = u64::from(x.bandwidth.min(y.bandwidth).min(1 << 24));
            let weight = (promise as u64) << 32 | speed << 1 | u64::from(x.name == y.name);
            (promise >= least && !own.contains(&a) && !theirs.contains(&b))
                .then_some((a, b, weight))
        };
        planned.extend(sparse_bipartite(best_ways.iter().filter_map(edge), true));
        if planned.len() == lower.nics.len().min(higher.nics.len()) {
            break;
        }
    }
    planned.sort_unstable();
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
    fn many_interfaces_all_get_a_rail_among_few_candidates() {
        let card = |name: &str, net: &dyn Fn(usize) -> String| {
            let nets: Vec<String> = (0..200).map(net).collect();
            let host = host(&nets.iter().map(String::as_str).collect::<Vec<_>>());
            Card { host: name.into(), ..Card::new(&[Transport::Tcp], &host, &Common::default()) }
        };
        for length in [24, 8] {
            let lower = card("a", &|nth| format!("10.0.{nth}.1/{length}"));
            let higher = card("b", &|nth| format!("10.0.{}.2/{length}", 199 - nth));
            let all = candidates(&lower, &higher, 1);
            assert_eq!(all.iter().filter(|it| it.first_choice).count(), 200);
            assert!(all.len() <= 6 * 200, "{}", all.len());
        }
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
