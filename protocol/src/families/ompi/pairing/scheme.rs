//! The releases of Open MPI's TCP transport, each as a row of quirks.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TcpQuirks {
    pub(crate) matching: Matching,
    /// It also sees link-local addresses, and aliases that have no label.
    pub(crate) lists_every_address: bool,
    /// A subnet in a filter stands for only the first interface in it.
    pub(crate) subnet_names_one_interface: bool,
    /// A module publishes only its first address.
    pub(crate) publishes_one_address: bool,
    /// Loopback is paired only with loopback on the same host.
    pub(crate) guards_loopback: bool,
    /// After a private IPv4 pair it goes on, and an IPv6 pair overwrites that.
    pub(crate) ipv6_overwrites_private: bool,
    /// An address may be handed to each of a rail's links.
    pub(crate) links_share_an_address: bool,
    /// A module dials from its own address, where otherwise the kernel picks the source.
    pub(crate) binds_source: bool,
    /// A magic string follows the name in the hello.
    pub(crate) hello_has_magic: bool,
    /// An inbound connection is judged in a later turn of the event loop.
    pub(crate) defers_arbitration: bool,
    /// An endpoint's failure reaches the layer above, which aborts the job.
    pub(crate) reports_errors: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Matching {
    /// The best permutation is found, and then the k-th module gets the k-th address.
    Permutations,
    /// A bipartite matching, weighted by the routing table.
    ByRoutes,
    /// A bipartite matching, weighted by the addresses alone.
    ByAddresses,
}

const OMPI_1: TcpQuirks = TcpQuirks {
    matching: Matching::Permutations,
    lists_every_address: true,
    subnet_names_one_interface: true,
    publishes_one_address: false,
    guards_loopback: true,
    ipv6_overwrites_private: true,
    links_share_an_address: false,
    binds_source: false,
    hello_has_magic: false,
    defers_arbitration: false,
    reports_errors: false,
};
const OMPI_2: TcpQuirks = TcpQuirks {
    lists_every_address: false,
    guards_loopback: false,
    ipv6_overwrites_private: false,
    ..OMPI_1
};
const OMPI_4: TcpQuirks = TcpQuirks {
    subnet_names_one_interface: false,
    links_share_an_address: true,
    binds_source: true,
    hello_has_magic: true,
    defers_arbitration: true,
    ..OMPI_2
};
const OMPI_5: TcpQuirks = TcpQuirks {
    matching: Matching::ByRoutes,
    publishes_one_address: true,
    reports_errors: true,
    ..OMPI_4
};

impl Scheme {
    pub(crate) const fn quirks(self) -> TcpQuirks {
        match self {
            Self::Ompi1 => OMPI_1,
            Self::Ompi2 => OMPI_2,
            Self::Ompi4 => OMPI_4,
            Self::Ompi5Netlink => OMPI_5,
            Self::Ompi5Weighted => TcpQuirks { matching: Matching::ByAddresses, ..OMPI_5 },
        }
    }
}
