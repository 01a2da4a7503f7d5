//! The machines and their cabling.

use std::net::IpAddr;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wireup_protocol::Shared;
use wireup_protocol::host::{Host, Interface, RdmaKind};

use super::lan::Lans;
use crate::clock::Micros;
use crate::scenario::spec::{Limits, NetworkSpec};
use crate::scenario::units::Span;

const DEFAULT_LATENCY: Micros = 5;
const DEFAULT_JITTER: Micros = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostId(pub(crate) u32);

impl HostId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An interface of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Nic {
    pub(crate) host: HostId,
    pub(crate) index: u32,
}

impl Nic {
    pub(crate) fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) host: Shared<Host>,
    /// One for each interface.
    pub(crate) sockets: Vec<Socket>,
    pub(crate) ranks: u32,
    pub(crate) forwards: bool,
    pub(crate) limits: Limits,
    /// Hosts with the same number share a job key.
    pub(crate) job_key: u32,
}

/// Where an interface's cable goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Socket {
    pub(crate) segment: Option<u32>,
    pub(crate) host_only: bool,
}

#[derive(Debug)]
pub(crate) struct Topology {
    pub(crate) machines: Vec<Machine>,
    /// The host of each rank.
    pub(crate) rank_hosts: Vec<HostId>,
    pub(crate) latency: Micros,
    pub(crate) jitter: Micros,
    pub(super) switch_mtu: Option<u32>,
    pub(super) rp_filter: u8,
    holders: FxHashMap<IpAddr, SmallVec<[HostId; 1]>>,
    pub(super) lans: Lans,
}

impl Topology {
    pub(crate) fn new(machines: Vec<Machine>, network: &NetworkSpec) -> Self {
        let mut rank_hosts = Vec::new();
        let mut holders: FxHashMap<IpAddr, SmallVec<[HostId; 1]>> = FxHashMap::default();
        for (id, machine) in (0..).map(HostId).zip(&machines) {
            rank_hosts.extend(std::iter::repeat_n(id, machine.ranks as usize));
            for net in machine
                .host
                .interfaces
                .iter()
                .flat_map(Interface::nets)
                .filter(|net| !net.addr().is_loopback())
            {
                holders.entry(net.addr()).or_default().push(id);
            }
        }
        let topology = Self {
            machines,
            rank_hosts,
            latency: network.latency.map_or(DEFAULT_LATENCY, Span::micros),
            jitter: network.jitter.map_or(DEFAULT_JITTER, Span::micros),
            switch_mtu: network.mtu,
            rp_filter: network.rp_filter,
            holders,
            lans: Lans::default(),
        };
        Self { lans: Lans::new(&topology), ..topology }
    }

    pub(crate) fn machine(&self, host: HostId) -> &Machine {
        &self.machines[host.index()]
    }

    pub(crate) fn interface(&self, nic: Nic) -> &Interface {
        &self.machine(nic.host).host.interfaces[nic.index()]
    }

    /// Such as `node1/eth0`.
    pub(crate) fn name(&self, nic: Nic) -> String {
        format!("{}/{}", self.machine(nic.host).host.name, self.interface(nic).name)
    }

    /// The interface of `host` that holds `ip`.
    #[inline]
    pub(crate) fn holder_on(&self, host: HostId, ip: IpAddr) -> Option<Nic> {
        self.machine(host).host.holder_of(ip).map(|index| Nic { host, index: index as u32 })
    }

    /// The kind of RDMA device behind an address of `host`.
    pub(crate) fn device_at(&self, host: HostId, ip: IpAddr) -> Option<RdmaKind> {
        self.interface(self.holder_on(host, ip)?).rdma.as_ref().map(|rdma| rdma.kind)
    }

    pub(super) fn segment(&self, nic: Nic) -> Option<u32> {
        self.machine(nic.host).sockets[nic.index()].segment
    }

    pub(super) fn holders(&self, ip: IpAddr) -> &[HostId] {
        self.holders.get(&ip).map_or(&[], |hosts| hosts)
    }
}
