//! The hosts to be explained, their network, and the job on them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use wireup_protocol::advisor::{Advisor, Command, Job};
use wireup_protocol::host::{Host, Interface, is_link_local};
use wireup_protocol::job::Order;

use super::bench::Setup;
use super::notes::Notes;
use super::placement::{Directory, place};
use super::{Launch, Question, assumed, wiring};
use crate::format::capture::Captured;
use crate::format::error::{Result, fail};
use crate::format::file::read_text;
use crate::format::spec::{ExpectSpec, NetworkSpec, PatternName, ProtocolSpec, Spec, WorkloadSpec};
use crate::format::units::{Size, Span};
use crate::format::{self, cabling, describe};
use crate::model::fabric::{HostId, Machine, Topology};
use crate::{Protocols, Scenario};

/// A message that goes at once, and one that is spread over every rail.
pub(super) const MESSAGES: [usize; 2] = [8, 1 << 20];
/// Outlasts the time-out of a SYN.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(150);
/// A saved scenario with more hosts is a ring, so that it still runs in seconds.
const MOST_IN_ALL_TO_ALL: usize = 32;

pub(super) struct Cluster {
    /// A captured host has one rank here, however many the job gives it.
    pub(super) topology: Arc<Topology>,
    /// The scenario and its file, unless the cluster was inferred from captures.
    pub(super) written: Option<(PathBuf, Scenario)>,
    /// Those with ranks, in order of name.
    pub(super) hosts: Vec<HostId>,
    /// The job's ranks on each machine.
    ranks_on: Vec<u32>,
    /// The job's ranks in all, which may be more than these hosts have.
    pub(super) ranks: u64,
    pub(super) job: Job,
    /// Where the launcher runs, if there is one.
    pub(super) head: Option<HostId>,
    /// The router that stands for the gateways that were not captured.
    pub(super) gateway: Option<HostId>,
    /// The names that no real host has.
    pub(super) made_up: BTreeSet<String>,
    pub(super) knows_routes: bool,
    /// The addresses that several hosts hold, and who does.
    pub(super) shared: BTreeMap<IpAddr, Vec<HostId>>,
}

impl Cluster {
    pub(super) fn from_scenario(
        path: &Path,
        question: &Question,
        advisor: &dyn Advisor,
        notes: &mut Notes,
    ) -> Result<Self> {
        let refuse = |what: &str| {
            let only = "only software that connects over TCP can be explained";
            let problem = format!("{} is about {what}, and {only}", path.display());
            fail(problem, "`wireup run` says why any scenario fails")
        };
        let text = read_text(path)?;
        if format::starts_program(&text) {
            return refuse("a program's protocol");
        }
        let protocols =
            question.changes.iter().cloned().fold(Protocols::new(), Protocols::with_change);
        let scenario = Scenario::read(&text, Some(path), &protocols)?;
        let protocol = scenario.profile().protocol;
        if advisor.versions().iter().all(|version| version.protocol != protocol) {
            return refuse(&format!("`{protocol}`"));
        }
        notes.assume(if scenario.lists_its_cabling() {
            "The cabling, routers and faults are the scenario's, and there are no others."
        } else {
            "Each subnet is one segment, and there is no firewall or fault but the scenario's."
        });
        let topology = Arc::clone(&scenario.model.topology);
        let head = match &question.launch {
            Launch::From(name) => {
                Some(HostId(Directory::new(&topology.machines).get(name)? as u32))
            }
            Launch::FromFirstHost | Launch::Direct => None,
        };
        let hosts = topology.machines.iter().filter(|machine| machine.ranks > 0).count() as u32;
        let spread = question.ranks.map(|ranks| ranks.get().div_ceil(hosts));
        let each = question.ranks_per_host.map(u32::from).or(spread);
        let ranks_on = |it: &Machine| each.filter(|_| it.ranks > 0).unwrap_or(it.ranks);
        let ranks_on: Vec<u32> = topology.machines.iter().map(ranks_on).collect();
        let ranks = question
            .ranks
            .map_or(ranks_on.iter().map(|&it| u64::from(it)).sum(), |it| it.get().into());
        let cluster = Self::new(topology, ranks_on, ranks, hosts > 1, head);
        let cluster = Self { written: Some((path.to_owned(), scenario)), ..cluster };
        assumed::of_cluster(&cluster, question, notes);
        Ok(cluster)
    }

    pub(super) fn from_captures(
        captured: &[Captured],
        question: &Question,
        command: &Command,
        notes: &mut Notes,
    ) -> Result<Self> {
        let all: Vec<Machine> = captured.iter().map(Captured::machine).collect::<Result<_>>()?;
        let placement = place(&all, question, command, notes)?;
        let unnamed = captured.iter().filter(|host| host.is_unnamed);
        let mut made_up: BTreeSet<String> = unnamed.map(|host| host.capture.host.clone()).collect();

        // Ranks are numbered in the order of the machines, so those with ranks come first.
        let mut all: Vec<Option<Machine>> = all.into_iter().map(Some).collect();
        let mut machines: Vec<Machine> =
            placement.hosts.iter().filter_map(|&(at, _)| all[at].take()).collect();
        let mut ranks_on: Vec<u32> = placement.hosts.iter().map(|&(_, ranks)| ranks).collect();
        if let ([only], false) = (&*machines, placement.is_local) {
            let twin = wiring::twin(only);
            notes.warn(format!(
                "only {} was captured, so its peer {} is made up: it has the next free addresses, and the same ones on host-only bridges",
                only.host.name, twin.host.name
            ));
            made_up.insert(twin.host.name.clone());
            machines.push(twin);
            ranks_on.push(ranks_on[0]);
        }
        machines.extend(all.into_iter().flatten().map(|idle| Machine { ranks: 0, ..idle }));
        let head = placement.head.map(|at| {
            let is_head = |machine: &Machine| machine.host.name == captured[at].capture.host;
            HostId(machines.iter().position(is_head).expect("every host is kept") as u32)
        });

        notes.assume(
            "Each subnet is one segment, correctly cabled, whose switches pass its hosts' MTU.",
        );
        cabling::by_subnet(&mut machines);
        let gateway = wiring::complete(&mut machines, notes);
        ranks_on.resize(machines.len(), 0);
        let topology = Topology::new(machines, format::network(&NetworkSpec::default()));
        let cluster =
            Self::new(Arc::new(topology), ranks_on, placement.ranks, !placement.is_local, head);
        let knows_routes = captured.iter().all(|host| host.has_routes);
        let cluster = Self { gateway, made_up, knows_routes, ..cluster };
        assumed::of_captures(&cluster, captured, notes);
        assumed::of_cluster(&cluster, question, notes);
        Ok(cluster)
    }

    fn new(
        topology: Arc<Topology>,
        ranks_on: Vec<u32>,
        ranks: u64,
        spans_hosts: bool,
        head: Option<HostId>,
    ) -> Self {
        let mut hosts = topology.rank_hosts.clone();
        hosts.dedup();
        hosts.sort_by_key(|&host| &topology.machine(host).host.name);
        let mut shared: BTreeMap<IpAddr, Vec<HostId>> = BTreeMap::new();
        for &host in &hosts {
            let own: BTreeSet<IpAddr> = addresses(&topology.machine(host).host).collect();
            own.into_iter().for_each(|ip| shared.entry(ip).or_default().push(host));
        }
        let interfaces = hosts.iter().flat_map(|&host| &topology.machine(host).host.interfaces);
        let job = Job {
            spans_hosts,
            ranks_per_host: ranks_on.iter().copied().max().unwrap_or(1),
            is_launched: head.is_some(),
            has_ipv6: shared.keys().any(IpAddr::is_ipv6),
            has_firewall: topology.machines.iter().any(|machine| !machine.firewall.is_empty()),
            has_rdma: interfaces.clone().any(|interface| interface.rdma.is_some()),
        };
        shared.retain(|_, holders| holders.len() > 1);
        Self {
            topology,
            written: None,
            hosts,
            ranks_on,
            ranks,
            job,
            head,
            gateway: None,
            made_up: BTreeSet::new(),
            knows_routes: true,
            shared,
        }
    }

    pub(super) fn machine(&self, host: HostId) -> &Machine {
        self.topology.machine(host)
    }

    pub(super) fn name(&self, host: HostId) -> &str {
        &self.machine(host).host.name
    }

    pub(super) fn ranks_on(&self, host: HostId) -> u32 {
        self.ranks_on[host.index()]
    }

    pub(super) fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.hosts.iter().flat_map(|&host| &self.machine(host).host.interfaces)
    }

    /// The cluster as a scenario to save, under a version and its settings.
    pub(super) fn scenario_under(&self, setup: &Setup) -> Result<Scenario> {
        let mut spec = match &self.written {
            Some((_, scenario)) => scenario.to_spec(),
            None => self.described(&self.topology),
        };
        let (_, settings) = setup.plan.settings(None);
        spec.protocol.name = setup.version.protocol.to_owned();
        spec.protocol.profile = Some(setup.version.profile.to_owned());
        spec.protocol.settings.clear();
        spec.protocol.mca = settings.into_iter().map(|(key, value)| (key, value.into())).collect();
        // They were written for another profile or other settings.
        spec.expect = ExpectSpec::default();
        Scenario::compile(spec, &Protocols::new())
    }

    /// `topology` is the cluster's, perhaps in another order.
    pub(super) fn described(&self, topology: &Topology) -> Spec {
        let mut hosts: Vec<_> = topology.machines.iter().map(describe::host).collect();
        if self.hosts.len() == 1 {
            hosts[0].ranks = Some(2);
        }
        Spec {
            format: None,
            description: Some("Inferred by `wireup explain`.".to_owned()),
            seed: 0,
            engine: None,
            time_limit: Some(Span(TIME_LIMIT)),
            protocol: ProtocolSpec::default(),
            env: Default::default(),
            times: Default::default(),
            workload: WorkloadSpec {
                pattern: (self.hosts.len() > MOST_IN_ALL_TO_ALL).then_some(PatternName::Ring),
                order: Order::InTurn,
                messages: Some(MESSAGES.map(|len| Size(len as u64)).into()),
                ..WorkloadSpec::default()
            },
            network: NetworkSpec {
                segments: Some(describe::segments(topology)),
                ..NetworkSpec::default()
            },
            hosts,
            programs: Vec::new(),
            hosting: Default::default(),
            faults: Vec::new(),
            chaos: None,
            schedule: None,
            expect: ExpectSpec::default(),
        }
    }
}

/// Whether an address can mean something to another host.
pub(super) fn is_global(ip: IpAddr) -> bool {
    !ip.is_loopback() && !is_link_local(ip)
}

pub(super) fn has_address(interface: &Interface) -> bool {
    interface.nets().any(|net| is_global(net.addr()))
}

pub(super) fn addresses(host: &Host) -> impl Iterator<Item = IpAddr> {
    let nets = host.interfaces.iter().flat_map(Interface::nets);
    nets.map(|net| net.addr()).filter(|&ip| is_global(ip))
}
