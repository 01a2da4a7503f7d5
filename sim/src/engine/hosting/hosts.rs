//! The hosts, and the process of the kernel that stands for each.

use std::net::SocketAddr;

use wireup_protocol::Rank;
use wireup_protocol::host::Host;

use crate::kernel::{Context, ProcessId};
use crate::model::fabric::{HostId, Packet, State, Topology};

/// A host, as its programs can learn of it.
#[derive(Clone, Copy)]
pub struct HostView<'a> {
    /// Its name, interfaces and routes.
    pub host: &'a Host,
    /// How many ranks the scenario gives it.
    pub ranks: u32,
    /// The limit on each process's descriptors, if the scenario sets one.
    pub open_files: Option<u32>,
    /// Likewise on the length of a listener's queue.
    pub somaxconn: Option<u32>,
}

/// A host's process is that of its first rank, so that a fault can name the host by any of its ranks.
pub(super) struct Hosts<'a> {
    topology: &'a Topology,
    processes: Vec<ProcessId>,
}

impl<'a> Hosts<'a> {
    pub(super) fn spawn(cx: &mut Context<'a>) -> Self {
        let topology = cx.fabric.topology;
        let mut processes = vec![None; topology.machines.len()];
        for &host in &topology.rank_hosts {
            let process = cx.processes.spawn_for_host(host);
            processes[host.index()].get_or_insert(process);
        }
        let own_or_new = |(host, own): (u32, Option<_>)| {
            own.unwrap_or_else(|| cx.processes.spawn_for_host(HostId(host)))
        };
        Self { topology, processes: (0..).zip(processes).map(own_or_new).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.processes.len()
    }

    pub(super) fn process(&self, host: HostId) -> ProcessId {
        self.processes[host.index()]
    }

    /// A host without ranks has a number past the last.
    pub(super) fn first_rank(&self, host: HostId) -> Rank {
        Rank(self.process(host).0)
    }

    pub(super) fn of_rank(&self, rank: Rank) -> HostId {
        self.topology.rank_hosts[rank.index()]
    }

    pub(super) fn host(&self, host: HostId) -> &'a Host {
        &self.topology.machine(host).host
    }

    pub(super) fn view(&self, host: HostId) -> HostView<'a> {
        let machine = self.topology.machine(host);
        HostView {
            host: &machine.host,
            ranks: machine.ranks,
            open_files: machine.limits.open_files,
            somaxconn: machine.limits.somaxconn,
        }
    }

    /// Whom a program probably hopes to reach. An address that its own host shares with another is
    /// taken to mean the other, which is the mistake that a job makes on docker0.
    pub(super) fn meant(
        &self,
        cx: &Context,
        from: HostId,
        addresses: [SocketAddr; 2],
    ) -> ProcessId {
        let holders = self.topology.holders(addresses[1].ip());
        let other = holders.iter().copied().find(|&holder| holder != from);
        let reached = || {
            let path = cx.fabric.route(from, &Packet::tcp(addresses[0], addresses[1], State::New));
            path.ok().map(|path| path.host).filter(|&host| host != from)
        };
        let meant = if holders.len() > 1 { reached().or(other) } else { other };
        self.process(meant.unwrap_or(from))
    }

    /// The host that `ssh` reaches under a name or an address.
    pub(super) fn find(&self, from: HostId, name: &str) -> Option<HostId> {
        let mut hosts = (0..).map(HostId).zip(&self.topology.machines);
        if let Some((host, _)) = hosts.find(|(_, it)| it.host.name.eq_ignore_ascii_case(name)) {
            return Some(host);
        }
        let ip = *self.host(from).resolve(name).first()?;
        let own = self.topology.holder_on(from, ip).map(|_| from);
        own.or_else(|| self.topology.holders(ip).first().copied())
    }
}
