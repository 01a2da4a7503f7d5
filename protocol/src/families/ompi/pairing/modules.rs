//! Open MPI's TCP modules on one host, and the peer address that each of them is given.

use std::net::IpAddr;

use super::filter::{Entry, Names, TurnedOff, entries};
use super::grade::{Quality, is_private};
use super::scheme::{Matching, Scheme, TcpQuirks};
use crate::Shared;
use crate::families::ompi::mca::{Btl, Mca};
use crate::host::{Host, IpNet, Query, Refusal, Routed};
use crate::pairing::{Pair, Published};
use crate::pairing::{bipartite, greedy, permutation};
use crate::selection::Figures;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Module {
    interface: usize,
    net: IpNet,
    pub(crate) bandwidth: u32,
    pub(crate) latency: u32,
}

/// How Open MPI before 5.0 sees an interface: by its last address of each family.
#[derive(Clone, Copy, Debug)]
struct Scored {
    interface: usize,
    ipv4: Option<IpNet>,
    ipv6: Option<IpNet>,
}

/// The modules that Open MPI's TCP transport creates on a host.
#[derive(Clone, Debug)]
pub struct Modules {
    quirks: TcpQuirks,
    host: Shared<Host>,
    mca: Mca,
    modules: Vec<Module>,
    scored: Vec<Scored>,
    published: Vec<Published>,
    warnings: Vec<String>,
    /// Whether an include list chose the interfaces.
    is_included: bool,
}

impl Modules {
    /// Applies the filters. Fails with the reason if they turn the transport off.
    pub fn new(scheme: Scheme, host: &Shared<Host>, mca: &Mca) -> Result<Self, TurnedOff> {
        let quirks = scheme.quirks();
        let entries = entries(host, quirks.lists_every_address);
        let mut warnings = Vec::new();
        let names =
            Names::resolve(&entries, mca, quirks.subnet_names_one_interface, &mut warnings)?;
        let one_address = quirks.publishes_one_address;
        let (mut modules, mut published) = (Vec::new(), Vec::new());
        for Entry { interface, .. } in names.chosen(&entries) {
            let own = || {
                entries.iter().filter(|entry| entry.interface == interface).map(|entry| entry.net)
            };
            let Some(net) = own().find(|&net| !one_address || mca.allows_family(net)) else {
                continue;
            };
            let Figures { bandwidth, latency, .. } =
                mca.figures(Btl::Tcp, &host.interfaces[interface]);
            for link in 0..mca.links {
                let extra = u32::from(link > 0);
                let (bandwidth, latency) = (bandwidth >> extra, latency << extra);
                modules.push(Module { interface, net, bandwidth, latency });
                let nets = own().filter(|&net| mca.allows_family(net));
                let nets = nets.take(if one_address { 1 } else { usize::MAX });
                published.extend(nets.map(|net| Published {
                    interface,
                    ip: net.addr(),
                    bandwidth,
                }));
            }
        }
        if modules.is_empty() {
            return Err(TurnedOff::NoInterface);
        }
        let visible = entries.iter().filter(|entry| names.allow(entry.name));
        let scored = by_interface(visible.map(|entry| (entry.interface, entry.net)), mca);
        Ok(Self {
            quirks,
            host: host.clone(),
            mca: mca.clone(),
            modules,
            scored,
            published,
            warnings,
            is_included: matches!(names, Names::Include(_)),
        })
    }

    /// The addresses that the host publishes.
    pub fn published(&self) -> &[Published] {
        &self.published
    }

    /// What Open MPI warns of while it applies the filters.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn is_included(&self) -> bool {
        self.is_included
    }

    /// Whether an interface in use has an index that Open MPI cannot hold.
    pub(crate) fn has_truncated_index(&self) -> bool {
        self.modules.iter().any(|module| is_truncated(&self.host, module.interface))
    }

    pub(crate) fn all(&self) -> &[Module] {
        &self.modules
    }

    /// For each module in order, its way to a peer that published `peer`.
    pub fn pair(
        &self,
        peer: &[Published],
        same_host: bool,
        peer_is_lower: bool,
    ) -> Vec<Option<Pair>> {
        let mut targets = match self.quirks.matching {
            Matching::ByRoutes | Matching::ByAddresses => self.match_modules(peer, peer_is_lower),
            Matching::Permutations => self.hand_out(peer, same_host),
        };
        targets.resize(self.modules.len(), None);
        let binds = self.quirks.binds_source;
        let pair = |(module, to): (&Module, Option<IpAddr>)| {
            let (own, to) = (module.net.addr(), to?);
            Some(Pair { from: (binds && own.is_ipv4() == to.is_ipv4()).then_some(own), to })
        };
        self.modules.iter().zip(targets).map(pair).collect()
    }

    /// Before 5.0 the local half of each pair is thrown away: the k-th module gets the k-th address.
    fn hand_out(&self, peer: &[Published], same_host: bool) -> Vec<Option<IpAddr>> {
        let peer =
            by_interface(peer.iter().map(|entry| (entry.interface, entry.ip.into())), &self.mca);
        let row = |local: &Scored| {
            peer.iter().map(|peer| self.grade(local, peer, same_host).0 as u64).collect()
        };
        let weights: Vec<Vec<u64>> = self.scored.iter().map(row).collect();
        let uses = if self.quirks.links_share_an_address { self.mca.links as usize } else { 1 };
        let pairs = permutation(&weights).unwrap_or_else(|| greedy(&weights));
        let target =
            |(local, at): (usize, usize)| self.grade(&self.scored[local], &peer[at], same_host).1;
        pairs.into_iter().flat_map(|pair| std::iter::repeat_n(target(pair), uses)).collect()
    }

    fn grade(&self, local: &Scored, peer: &Scored, same_host: bool) -> (Quality, Option<IpAddr>) {
        let guarded = self.quirks.guards_loopback;
        let mut best = (Quality::None, None);
        for (own, theirs) in [(local.ipv4, peer.ipv4), (local.ipv6, peer.ipv6)] {
            let (Some(own), Some(theirs)) = (own, theirs.map(|net| net.addr())) else { continue };
            let loopback = own.addr().is_loopback();
            if guarded && (loopback != theirs.is_loopback() || (loopback && !same_host)) {
                continue;
            }
            best = (Quality::of(own, theirs, &self.mca), Some(theirs));
            if !self.quirks.ipv6_overwrites_private || best.0 >= Quality::PublicDifferentNetwork {
                break;
            }
        }
        best
    }

    fn match_modules(&self, peer: &[Published], peer_is_lower: bool) -> Vec<Option<IpAddr>> {
        // Unless routing heeds the source, one lookup serves every module.
        let is_alike = !self.host.routes_by_source();
        let route = |peer: &Published| is_alike.then(|| self.host.route(&Query::to(peer.ip)));
        let routes: Vec<_> = peer.iter().map(route).collect();
        let weigh = |module: &Module, (peer, known): (&Published, &Option<_>)| {
            let (slower, gap) =
                (module.bandwidth.min(peer.bandwidth), module.bandwidth.abs_diff(peer.bandwidth));
            let bandwidth = f64::from(slower) + 1.0 / (1.0 + f64::from(gap));
            let own = (module.interface, module.net);
            let matching = self.quirks.matching;
            (f64::from(grade_way(matching, &self.host, &self.mca, own, (peer.ip, *known)))
                * bandwidth) as u64
        };
        let row = |module| peer.iter().zip(&routes).map(|peer| weigh(module, peer)).collect();
        let weights: Vec<Vec<u64>> = self.modules.iter().map(row).collect();
        let mut targets = vec![None; self.modules.len()];
        for (module, at) in bipartite(&weights, peer_is_lower) {
            targets[module] = Some(peer[at].ip);
        }
        targets
    }
}

/// Open MPI keeps 16 bits of the kernel's index of an interface.
fn is_truncated(host: &Host, interface: usize) -> bool {
    host.interfaces[interface].index.is_some_and(|index| index > u16::MAX.into())
}

/// What 5.0's `reachable` component says of an interface's address and a peer's, out of 100.
pub(crate) fn reachability(
    matching: Matching,
    host: &Host,
    mca: &Mca,
    own: (usize, IpNet),
    peer: IpAddr,
) -> u32 {
    grade_way(matching, host, mca, own, (peer, None))
}

/// The peer's address comes with the route to it, if that is known.
fn grade_way(
    matching: Matching,
    host: &Host,
    mca: &Mca,
    (interface, net): (usize, IpNet),
    (peer, known): (IpAddr, Option<Result<Routed, Refusal>>),
) -> u32 {
    let own = net.addr();
    if own.is_ipv4() != peer.is_ipv4() {
        0
    } else if matching == Matching::ByAddresses {
        let mixed = is_private(own, mca) != is_private(peer, mca);
        if mixed { 0 } else { [0, 50, 80, 90, 100][Quality::of(net, peer, mca) as usize] }
    } else if own == peer && own.is_ipv4() {
        100
    } else {
        let route = known.unwrap_or_else(|| host.route(&Query::to(peer).from(own)));
        if matches!(route, Ok(Routed::Local)) && host.holder_of(peer).is_some() {
            // The kernel's route to a local address leaves by loopback.
            return if own.is_loopback() { 100 } else { 0 };
        }
        match route
            .ok()
            .and_then(Routed::hop)
            .filter(|hop| hop.interface == interface && !is_truncated(host, interface))
        {
            // It looks only for a gateway of the route's own family.
            Some(hop) if hop.via.is_none_or(|via| via.is_ipv4() != peer.is_ipv4()) => 100,
            Some(_) => 50,
            None => 0,
        }
    }
}

/// Groups addresses by interface. One left with no address by `btl_tcp_disable_family` still counts.
fn by_interface(addresses: impl Iterator<Item = (usize, IpNet)>, mca: &Mca) -> Vec<Scored> {
    let mut scored: Vec<Scored> = Vec::new();
    for (interface, net) in addresses {
        let at =
            scored.iter().position(|known| known.interface == interface).unwrap_or_else(|| {
                scored.push(Scored { interface, ipv4: None, ipv6: None });
                scored.len() - 1
            });
        match net {
            _ if !mca.allows_family(net) => {}
            IpNet::V4(_) => scored[at].ipv4 = Some(net),
            IpNet::V6(_) => scored[at].ipv6 = Some(net),
        }
    }
    scored
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::families::ompi::mca::tests::mca;
    use crate::testing::host;

    fn destinations(
        scheme: Scheme,
        local: &[&str],
        peer: &[&str],
        settings: &[(&str, &str)],
    ) -> String {
        let modules =
            |nics| Modules::new(scheme, &Shared::new(host(nics)), &mca(settings)).unwrap();
        let pairs = modules(local).pair(modules(peer).published(), false, false);
        crate::text::list(
            pairs.iter().map(|pair| pair.map_or("unreachable".into(), |pair| pair.to.to_string())),
        )
    }

    /// What Open MPI 1.x's own matching functions returned when compiled and called once per module.
    #[test]
    fn ompi_1_gives_the_twelve_reference_results() {
        let cases: [(&[&str], &[&str], &str, &str); 12] = [
            (
                &["10.0.0.1/24", "172.17.0.1/16"],
                &["10.0.0.2/24", "172.17.0.1/16"],
                "1",
                "10.0.0.2, 172.17.0.1",
            ),
            (
                &["10.0.0.1/24", "172.17.0.1/16"],
                &["10.0.0.2/24", "192.168.122.1/24"],
                "1",
                "10.0.0.2, 192.168.122.1",
            ),
            (&["10.0.0.1/24 fe80::1/64"], &["10.0.0.2/24 fe80::2/64"], "1", "fe80::2"),
            (&["10.0.0.1/24 10.0.0.101/24"], &["10.0.0.2/24 10.0.0.102/24"], "1", "10.0.0.102"),
            (&["10.0.0.1/24", "10.1.0.1/24"], &["10.1.0.2/24"], "1", "10.1.0.2, unreachable"),
            (&["10.1.0.2/24"], &["10.0.0.1/24", "10.1.0.1/24"], "1", "10.1.0.1"),
            (
                &["10.0.0.1/24", "198.51.100.1/24"],
                &["10.0.0.2/24", "203.0.113.2/24"],
                "1",
                "10.0.0.2, 203.0.113.2",
            ),
            (
                &["10.0.0.1/24", "10.1.0.1/24"],
                &["10.1.0.2/24", "10.0.0.2/24"],
                "1",
                "10.0.0.2, 10.1.0.2",
            ),
            (
                &["10.0.0.1/16", "10.0.1.1/16"],
                &["10.0.1.2/24", "10.0.0.2/24"],
                "1",
                "10.0.1.2, 10.0.0.2",
            ),
            (
                &["10.0.0.1/24", "10.1.0.1/24"],
                &["10.2.0.2/24", "10.3.0.2/24"],
                "1",
                "10.2.0.2, 10.3.0.2",
            ),
            (&["10.0.0.1/24"], &["10.0.0.2/24", "10.1.0.2/24"], "2", "10.0.0.2, unreachable"),
            (
                &["10.0.0.1/24", "10.1.0.1/24", "10.2.0.1/24"],
                &["10.2.0.2/24"],
                "1",
                "10.2.0.2, unreachable, unreachable",
            ),
        ];
        for (local, peer, links, expected) in cases {
            assert_eq!(
                destinations(Scheme::Ompi1, local, peer, &[("btl_tcp_links", links)]),
                expected
            );
        }
    }

    #[test]
    fn only_ompi_1_guards_against_a_remote_loopback() {
        let run = |scheme| {
            destinations(
                scheme,
                &["10.0.0.1/24"],
                &["10.0.0.2/24"],
                &[("btl_tcp_if_exclude", "sppp")],
            )
        };
        assert_eq!(run(Scheme::Ompi1), "10.0.0.2, unreachable");
        assert_eq!(run(Scheme::Ompi2), "127.0.0.1, 10.0.0.2");
    }

    #[test]
    fn extra_links_get_an_address_from_4_on() {
        let run = |scheme| {
            destinations(scheme, &["10.0.0.1/24"], &["10.0.0.2/24"], &[("btl_tcp_links", "2")])
        };
        assert_eq!(run(Scheme::Ompi2), "10.0.0.2, unreachable");
        assert_eq!(run(Scheme::Ompi4), "10.0.0.2, 10.0.0.2");
        assert_eq!(run(Scheme::Ompi5Netlink), "10.0.0.2, 10.0.0.2");
    }

    #[test]
    fn a_disabled_family_is_not_dialled() {
        let (local, peer) = (["10.0.0.1/24 2001:db8::1/64"], ["10.0.0.2/24 2001:db8::2/64"]);
        for scheme in [Scheme::Ompi1, Scheme::Ompi4, Scheme::Ompi5Weighted] {
            assert_eq!(
                destinations(scheme, &local, &peer, &[("btl_tcp_disable_family", "4")]),
                "2001:db8::2"
            );
            assert_eq!(
                destinations(scheme, &local, &peer, &[("btl_tcp_disable_family", "6")]),
                "10.0.0.2"
            );
        }
    }
}
