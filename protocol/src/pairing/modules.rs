//! Open MPI's TCP modules on one host, and the peer address that each of them is given.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::assignment::{bipartite, greedy, permutation};
use super::filter::{Entry, Names, entries};
use super::grade::{Quality, is_private};
use crate::Shared;
use crate::host::{Host, IpNet};
use crate::mca::Mca;
use crate::selection::Figures;

/// Which Open MPI to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// 1.x: permutations, with a loopback guard. IPv6 overrides a private IPv4 pair.
    Ompi1,
    /// 2.x and 3.x: no loopback guard, and the kernel picks the source.
    Ompi2,
    /// 4.1: as before, but each module dials from its own first address.
    Ompi4,
    /// 5.0: bipartite matching, weighted by the routing table.
    Ompi5Netlink,
    /// 5.0: bipartite matching, weighted by the addresses alone.
    Ompi5Weighted,
}

/// An address as a rank publishes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    /// Tells the host's interfaces apart.
    pub interface: usize,
    /// The address.
    pub ip: IpAddr,
    /// Its module's bandwidth in Mb/s.
    pub bandwidth: u32,
}

/// A module's way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pair {
    /// The address that it binds, or none if the kernel chooses.
    pub from: Option<IpAddr>,
    /// The address that it dials, and the only source from which it accepts that peer.
    pub to: IpAddr,
}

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
    scheme: Scheme,
    host: Shared<Host>,
    mca: Mca,
    modules: Vec<Module>,
    scored: Vec<Scored>,
    published: Vec<Published>,
    warnings: Vec<String>,
}

impl Modules {
    /// Applies the filters. Fails with the reason if they turn the transport off.
    pub fn new(scheme: Scheme, host: &Shared<Host>, mca: &Mca) -> Result<Self, String> {
        let entries = entries(host, scheme == Scheme::Ompi1);
        let mut warnings = Vec::new();
        let old_filters = matches!(scheme, Scheme::Ompi1 | Scheme::Ompi2);
        let names = Names::resolve(&entries, mca, old_filters, &mut warnings)?;
        let one_address = matches!(scheme, Scheme::Ompi5Netlink | Scheme::Ompi5Weighted);
        let (mut modules, mut published) = (Vec::new(), Vec::new());
        for Entry { interface, .. } in names.chosen(&entries) {
            let own = || {
                entries.iter().filter(|entry| entry.interface == interface).map(|entry| entry.net)
            };
            let Some(net) = own().find(|&net| !one_address || mca.allows_family(net)) else {
                continue;
            };
            let Figures { bandwidth, latency, .. } =
                mca.figures("tcp", &host.interfaces[interface]);
            for link in 0..mca.links() {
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
            return Err("the interface filters leave no interface".to_owned());
        }
        let visible = entries.iter().filter(|entry| names.allow(entry.name));
        let scored = by_interface(visible.map(|entry| (entry.interface, entry.net)), mca);
        Ok(Self {
            scheme,
            host: host.clone(),
            mca: mca.clone(),
            modules,
            scored,
            published,
            warnings,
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
        let mut targets = match self.scheme {
            Scheme::Ompi5Netlink | Scheme::Ompi5Weighted => self.match_modules(peer, peer_is_lower),
            _ => self.hand_out(peer, same_host),
        };
        targets.resize(self.modules.len(), None);
        let binds = !matches!(self.scheme, Scheme::Ompi1 | Scheme::Ompi2);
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
        // Only 4.x lets an address be handed out more than once.
        let uses = if self.scheme == Scheme::Ompi4 { self.mca.links() as usize } else { 1 };
        let pairs = permutation(&weights).unwrap_or_else(|| greedy(&weights));
        let target =
            |(local, at): (usize, usize)| self.grade(&self.scored[local], &peer[at], same_host).1;
        pairs.into_iter().flat_map(|pair| std::iter::repeat_n(target(pair), uses)).collect()
    }

    fn grade(&self, local: &Scored, peer: &Scored, same_host: bool) -> (Quality, Option<IpAddr>) {
        let guarded = self.scheme == Scheme::Ompi1;
        let mut best = (Quality::None, None);
        for (own, theirs) in [(local.ipv4, peer.ipv4), (local.ipv6, peer.ipv6)] {
            let (Some(own), Some(theirs)) = (own, theirs.map(|net| net.addr())) else { continue };
            let loopback = own.addr().is_loopback();
            if guarded && (loopback != theirs.is_loopback() || (loopback && !same_host)) {
                continue;
            }
            best = (Quality::of(own, theirs, &self.mca), Some(theirs));
            // 1.x goes on after a private pair, and lets IPv6 overwrite it.
            if !guarded || best.0 >= Quality::PublicDifferentNetwork {
                break;
            }
        }
        best
    }

    fn match_modules(&self, peer: &[Published], peer_is_lower: bool) -> Vec<Option<IpAddr>> {
        let weigh = |module: &Module, peer: &Published| {
            let (slower, gap) =
                (module.bandwidth.min(peer.bandwidth), module.bandwidth.abs_diff(peer.bandwidth));
            let bandwidth = f64::from(slower) + 1.0 / (1.0 + f64::from(gap));
            (f64::from(self.reachability(module, peer.ip)) * bandwidth) as u64
        };
        let row = |module| peer.iter().map(|peer| weigh(module, peer)).collect();
        let weights: Vec<Vec<u64>> = self.modules.iter().map(row).collect();
        let mut targets = vec![None; self.modules.len()];
        for (module, at) in bipartite(&weights, peer_is_lower) {
            targets[module] = Some(peer[at].ip);
        }
        targets
    }

    /// What the `reachable` component says of a pair, out of 100.
    fn reachability(&self, module: &Module, peer: IpAddr) -> u32 {
        let own = module.net.addr();
        if own.is_ipv4() != peer.is_ipv4() {
            0
        } else if self.scheme == Scheme::Ompi5Weighted {
            let mixed = is_private(own, &self.mca) != is_private(peer, &self.mca);
            if mixed {
                0
            } else {
                [0, 50, 80, 90, 100][Quality::of(module.net, peer, &self.mca) as usize]
            }
        } else if own == peer && own.is_ipv4() {
            100
        } else if self.host.holder_of(peer).is_some() {
            // The kernel's route to a local address leaves by loopback.
            if own.is_loopback() { 100 } else { 0 }
        } else {
            match self.host.route_to(peer).filter(|route| route.interface == Some(module.interface))
            {
                Some(route) if route.via.is_none() => 100,
                Some(_) => 50,
                None => 0,
            }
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
    use crate::testing::{host, mca};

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
