//! The machines and their cabling.

use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use wireup_protocol::Shared;
use wireup_protocol::host::{Host, Interface, RdmaKind};

use super::firewall::Firewall;
use super::lan::Lans;
use crate::model::time::Micros;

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

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub(crate) host: Shared<Host>,
    /// One for each interface.
    pub(crate) cables: Vec<Cable>,
    pub(crate) firewall: Arc<Firewall>,
    pub(crate) ranks: u32,
    pub(crate) forwards: bool,
    pub(crate) limits: Limits,
    /// Hosts with the same number share a job key.
    pub(crate) job_key: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// Caps every listen backlog.
    pub(crate) somaxconn: Option<u32>,
    /// Descriptors for each rank, three of which are in use from the start.
    pub(crate) open_files: Option<u32>,
    /// Source ports for each address. A dial that is not bound holds one only towards its
    /// destination.
    pub(crate) ephemeral_ports: Option<u32>,
    /// Connected queue pairs on each RDMA device, for all of the host's ranks together. One more
    /// fails with `out-of-memory`.
    pub(crate) queue_pairs: Option<u32>,
}

impl Limits {
    /// The size of Linux's default range, 32768 to 60999.
    pub(crate) const DEFAULT_EPHEMERAL_PORTS: u32 = 28232;
}

/// What lies between the hosts, apart from the cabling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Network {
    /// One way.
    pub(crate) latency: Micros,
    /// Up to this much is added to each trip.
    pub(crate) jitter: Micros,
    /// The largest frame that the switches pass.
    pub(crate) switch_mtu: Option<u32>,
    /// For interfaces that have none of their own: 0 off, 1 strict, 2 loose.
    pub(crate) rp_filter: u8,
    pub(crate) times: crate::model::time::Times,
}

/// Where an interface's cable goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cable {
    pub(crate) segment: Option<u32>,
    pub(crate) host_only: bool,
}

#[derive(Debug)]
pub(crate) struct Topology {
    pub(crate) machines: Vec<Machine>,
    /// The host of each rank.
    pub(crate) rank_hosts: Vec<HostId>,
    pub(crate) network: Network,
    holders: FxHashMap<IpAddr, SmallVec<[HostId; 1]>>,
    pub(super) lans: Lans,
}

impl Topology {
    pub(crate) fn new(machines: Vec<Machine>, network: Network) -> Self {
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
        let topology = Self { machines, rank_hosts, network, holders, lans: Lans::default() };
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

    /// The first interface of the RDMA device behind an address. A device may have several ports.
    pub(crate) fn device_behind(&self, host: HostId, ip: IpAddr) -> Option<Nic> {
        let device = &self.interface(self.holder_on(host, ip)?).rdma.as_ref()?.device;
        let interfaces = &self.machine(host).host.interfaces;
        let is_of_it = |it: &Interface| it.rdma.as_ref().is_some_and(|rdma| rdma.device == *device);
        Some(Nic { host, index: interfaces.iter().position(is_of_it)? as u32 })
    }

    pub(super) fn segment(&self, nic: Nic) -> Option<u32> {
        self.machine(nic.host).cables[nic.index()].segment
    }

    pub(crate) fn holders(&self, ip: IpAddr) -> &[HostId] {
        self.holders.get(&ip).map_or(&[], |hosts| hosts)
    }
}
