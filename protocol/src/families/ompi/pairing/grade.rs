//! Open MPI's guess, from two addresses alone, at how well they can talk.

use std::net::IpAddr;

use crate::families::ompi::mca::Mca;
use crate::host::IpNet;

/// The five grades of a pair of addresses, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Quality {
    /// Different families.
    None,
    /// At least one is private, and the networks differ.
    PrivateDifferentNetwork,
    /// At least one is private, and the network is the same.
    PrivateSameNetwork,
    /// Both are public or IPv6, and the networks differ.
    PublicDifferentNetwork,
    /// Both are public or IPv6, and the network is the same.
    PublicSameNetwork,
}

impl Quality {
    /// Grades a pair. Only the local prefix length counts, so the two ends may disagree.
    pub fn of(local: IpNet, peer: IpAddr, mca: &Mca) -> Self {
        if local.addr().is_ipv4() != peer.is_ipv4() {
            return Self::None;
        }
        let private = is_private(local.addr(), mca) || is_private(peer, mca);
        match (private, same_network(local, peer)) {
            (true, false) => Self::PrivateDifferentNetwork,
            (true, true) => Self::PrivateSameNetwork,
            (false, false) => Self::PublicDifferentNetwork,
            (false, true) => Self::PublicSameNetwork,
        }
    }
}

pub(super) fn is_private(ip: IpAddr, mca: &Mca) -> bool {
    matches!(ip, IpAddr::V4(ip) if mca.is_private(ip))
}

/// Open MPI's test, oddities included.
pub(crate) fn same_network(local: IpNet, peer: IpAddr) -> bool {
    match (local, peer) {
        // Building the mask of a /32 overflows a shift, and leaves a mask that matches everything.
        (IpNet::V4(net), IpAddr::V4(ip)) => net.prefix_len() == 32 || net.contains(&ip),
        (IpNet::V6(net), IpAddr::V6(ip)) => {
            matches!(net.prefix_len(), 0 | 64) && net.addr().octets()[..8] == ip.octets()[..8]
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::families::ompi::mca::tests::mca;
    use crate::testing::ip;

    #[test]
    fn pairs_get_open_mpis_grades() {
        for (local, peer, expected) in [
            ("10.0.0.1/24", "2001:db8::2", Quality::None),
            ("10.0.0.1/24", "192.0.2.2", Quality::PrivateDifferentNetwork),
            ("169.254.0.1/16", "169.254.3.2", Quality::PrivateSameNetwork),
            ("100.64.0.1/24", "192.0.2.2", Quality::PublicDifferentNetwork),
            ("127.0.0.1/8", "127.0.0.1", Quality::PublicSameNetwork),
            ("10.0.0.1/32", "172.17.0.1", Quality::PrivateSameNetwork),
            ("2001:db8::1/64", "2001:db8::2", Quality::PublicSameNetwork),
            ("2001:db8::1/96", "2001:db8::2", Quality::PublicDifferentNetwork),
        ] {
            assert_eq!(
                Quality::of(local.parse().unwrap(), ip(peer), &mca(&[])),
                expected,
                "{local} {peer}"
            );
        }
    }

    #[test]
    fn the_private_ranges_can_be_set() {
        let mca = mca(&[("opal_net_private_ipv4", "192.0.2.0/24;198.51.100.0/24")]);
        assert!(is_private(ip("192.0.2.1"), &mca) && !is_private(ip("10.0.0.1"), &mca));
    }
}
