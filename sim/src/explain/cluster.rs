//! The hosts to be explained, as a scenario, and what had to be assumed to make one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use wireup_protocol::host::{Host, Interface, is_link_local};
use wireup_protocol::job::Order;

use super::settings::Values;
use super::{some_of, wiring};
use crate::capture::{self, Captured, Source};
use crate::fabric::{HostId, Machine};
use crate::scenario::error::{Result, fail};
use crate::scenario::file::read_text;
use crate::scenario::spec::{
    ExpectSpec, InterfaceSpec, NetworkSpec, PatternName, ProtocolSpec, RouteSpec, Spec,
    WorkloadSpec,
};
use crate::scenario::starts_program;
use crate::scenario::units::{Size, Span};
use crate::{Engine, Protocols, Scenario};

/// A message that goes at once, and one that is spread over every rail.
pub(super) const MESSAGES: [usize; 2] = [8, 1 << 20];
/// Outlasts the time-out of a SYN.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(150);
/// A saved scenario with more hosts is a ring, so that it still runs in seconds.
const MOST_IN_ALL_TO_ALL: usize = 32;

pub(super) struct Cluster {
    pub(super) scenario: Scenario,
    /// The scenario's file, unless it was inferred from captures.
    pub(super) file: Option<PathBuf>,
    /// Whether `rp_filter` was collected or written, and not just assumed.
    pub(super) knows_rp_filter: bool,
    pub(super) knows_routes: bool,
    /// Those with ranks, in order of name.
    pub(super) hosts: Vec<HostId>,
    /// The addresses that several of them hold, and who does.
    pub(super) shared: BTreeMap<IpAddr, Vec<HostId>>,
}

impl Cluster {
    pub(super) fn from_scenario(path: &Path, assumptions: &mut Vec<String>) -> Result<Self> {
        let refuse = |what: &str| {
            let only = "only Open MPI's TCP transport can be explained";
            fail(
                format!("{} is about {what}, and {only}", path.display()),
                "`wireup run` says why any scenario fails",
            )
        };
        let text = read_text(path)?;
        if starts_program(&text) {
            return refuse("a program's protocol");
        }
        let scenario = Scenario::read(&text, Some(path), &Protocols::new())?;
        let protocol = scenario.profile().protocol;
        if protocol != "tcp" {
            return refuse(&format!("`{protocol}`"));
        }
        assumptions.push(match scenario.spec.network.segments {
            Some(_) => "The cabling, routers and faults are the scenario's, and there are no others.",
            None => "Each subnet is one segment, and there is no firewall or fault but the scenario's.",
        }.to_owned());
        Ok(Self::new(scenario, Some(path.to_owned())))
    }

    pub(super) fn from_captures(
        paths: &[&Path],
        assumptions: &mut Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let captured = capture::gather(paths, warnings)?;
        assumptions.push(
            "Each subnet is one segment, correctly cabled, whose switches pass its hosts' MTU."
                .to_owned(),
        );
        assumptions.push("There is no firewall and no NAT.".to_owned());
        let rp_filter = rp_filter(&captured, assumptions);
        let knows_rp_filter = captured.iter().all(|host| host.extras.is_some());
        let knows_routes = captured.iter().all(|host| host.has_routes);
        let unseen = unseen(&captured);
        warnings.extend(cut_tables(&captured));
        let mut spec = Spec {
            format: None,
            description: Some("Inferred by `wireup explain`.".to_owned()),
            seed: 0,
            engine: Engine::default(),
            time_limit: Some(Span(TIME_LIMIT)),
            protocol: ProtocolSpec { name: "tcp".to_owned(), ..ProtocolSpec::default() },
            workload: WorkloadSpec {
                pattern: (captured.len() > MOST_IN_ALL_TO_ALL).then_some(PatternName::Ring),
                order: Order::InTurn,
                messages: Some(MESSAGES.map(|len| Size(len as u64)).into()),
                ..WorkloadSpec::default()
            },
            network: NetworkSpec { rp_filter, ..NetworkSpec::default() },
            hosts: captured.into_iter().map(|host| host.spec).collect(),
            faults: Vec::new(),
            chaos: None,
            schedule: None,
            expect: ExpectSpec::default(),
        };
        if let [only] = &*spec.hosts {
            let twin = wiring::twin(only);
            warnings.push(format!(
                "only {} was captured, so its peer {} is made up: it has the next free addresses, and the same ones on host-only bridges",
                only.name, twin.name
            ));
            spec.hosts.push(twin);
        }
        let scenario = wiring::complete(Scenario::compile(spec, &Protocols::new())?, assumptions)?;
        assumptions.extend(unseen);
        Ok(Self { knows_rp_filter, knows_routes, ..Self::new(scenario, None) })
    }

    fn new(scenario: Scenario, file: Option<PathBuf>) -> Self {
        let topology = &scenario.topology;
        let mut hosts = topology.rank_hosts.clone();
        hosts.dedup();
        hosts.sort_by_key(|&host| &topology.machine(host).host.name);
        let mut shared: BTreeMap<IpAddr, Vec<HostId>> = BTreeMap::new();
        for &host in &hosts {
            let own: BTreeSet<IpAddr> = addresses(&topology.machine(host).host).collect();
            own.into_iter().for_each(|ip| shared.entry(ip).or_default().push(host));
        }
        shared.retain(|_, holders| holders.len() > 1);
        Self { scenario, file, knows_rp_filter: true, knows_routes: true, hosts, shared }
    }

    pub(super) fn machine(&self, host: HostId) -> &Machine {
        self.scenario.topology.machine(host)
    }

    pub(super) fn name(&self, host: HostId) -> &str {
        &self.machine(host).host.name
    }

    pub(super) fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.hosts.iter().flat_map(|&host| &self.machine(host).host.interfaces)
    }

    /// What suggests that the captures are not the ones that were meant.
    pub(super) fn oddities(&self) -> Vec<String> {
        if let [only] = *self.hosts {
            return vec![format!(
                "there is only one host, {}, so two ranks on it were simulated as if they had no shared memory",
                self.name(only)
            )];
        }
        let twins: BTreeSet<&Vec<HostId>> = self.shared.values().collect();
        let is_all_shared = |&host: &HostId| {
            addresses(&self.machine(host).host).all(|ip| self.shared.contains_key(&ip))
        };
        let twins = twins.into_iter().filter(|holders| holders.iter().all(is_all_shared));
        let warning = |holders: &Vec<HostId>| {
            let names = some_of(holders.iter().map(|&host| self.name(host)));
            format!(
                "{names} have no address of their own; check that they are not captures of one host"
            )
        };
        twins.map(warning).take(1).collect()
    }

    pub(super) fn scenario_under(&self, profile: &str, mca: &Values) -> Result<Scenario> {
        let mut spec = Spec::clone(&self.scenario.spec);
        spec.protocol.profile = Some(profile.to_owned());
        spec.protocol.mca =
            mca.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        // They were written for another profile or other settings.
        spec.expect = ExpectSpec::default();
        self.scenario.respecified(spec)
    }
}

/// Whether an address can mean something to another host.
pub(super) fn is_global(ip: IpAddr) -> bool {
    !ip.is_loopback() && !is_link_local(ip)
}

pub(super) fn addresses(host: &Host) -> impl Iterator<Item = IpAddr> {
    host.interfaces
        .iter()
        .flat_map(Interface::nets)
        .map(|net| net.addr())
        .filter(|&ip| is_global(ip))
}

/// The model has one value for all interfaces, so it takes the strictest.
fn rp_filter(captured: &[Captured], assumptions: &mut Vec<String>) -> u8 {
    let mut found: BTreeMap<u8, Vec<String>> = BTreeMap::new();
    for host in captured {
        for (name, value) in host.extras.iter().flat_map(|extras| &extras.rp_filter) {
            let interface = host.spec.interfaces.iter().find(|interface| interface.name == *name);
            if name != "lo"
                && interface.is_some_and(|own| own.addrs.iter().any(|addr| addr.contains('.')))
            {
                found.entry(*value).or_default().push(format!("{}/{name}", host.spec.name));
            }
        }
    }
    let strictest = [1, 2].into_iter().find(|value| found.contains_key(value)).unwrap_or(0);
    if found.len() > 1 {
        let holders = some_of(found.get(&strictest).into_iter().flatten());
        assumptions
            .push(format!("rp_filter is {strictest} on every interface, as it is on {holders}."));
    }
    strictest
}

/// An IPv4 subnet comes with a route, so a table without any was most likely filtered.
fn cut_tables(captured: &[Captured]) -> Option<String> {
    let is_cut = |host: &&Captured| {
        let is_default = |route: &RouteSpec| ["default", "0.0.0.0/0"].contains(&&*route.to);
        let ipv4 = host.spec.routes.iter().filter(|route| !route.to.contains(':'));
        let mut addrs =
            host.spec.interfaces.iter().filter(|it| it.name != "lo").flat_map(|it| &it.addrs);
        ipv4.map(is_default).min() == Some(true)
            && addrs.any(|addr| addr.contains('.') && !addr.contains("/32"))
    };
    let hosts = some_of(captured.iter().filter(is_cut).map(|host| &host.spec.name));
    (!hosts.is_empty()).then(|| format!("only a default route was captured on {hosts}, so even neighbours are reached through it; save the whole of `ip route`"))
}

/// What each kind of capture leaves out.
fn unseen(captured: &[Captured]) -> Vec<String> {
    let mut assumptions = Vec::new();
    let is_enclosed = |it: &&InterfaceSpec| {
        it.bridge == Some(true) && it.addrs.iter().any(|addr| addr.starts_with("169.254."))
    };
    let enclosed: BTreeSet<&str> = captured
        .iter()
        .flat_map(|host| &host.spec.interfaces)
        .filter(is_enclosed)
        .map(|it| &*it.name)
        .collect();
    if !enclosed.is_empty() {
        assumptions.push(format!(
            "A USB link with a 169.254 address ({}) leads only to the host's own BMC.",
            some_of(enclosed)
        ));
    }
    let mut assume = |lacks: &dyn Fn(&Captured) -> bool, what: &str| {
        let hosts: Vec<&str> =
            captured.iter().filter(|host| lacks(host)).map(|host| &*host.spec.name).collect();
        match hosts.len() {
            0 => {}
            all if all == captured.len() => assumptions.push(format!("{what}.")),
            _ => assumptions.push(format!("{what} ({}).", some_of(hosts))),
        }
    };
    assume(
        &|host| !host.has_routes,
        "No routes were captured, so a host reaches only its own subnets",
    );
    assume(
        &|host| host.extras.is_none(),
        "Links run at 10 Gb/s and rp_filter is off; `wireup collect` records both",
    );
    assume(
        &|host| host.source == Source::Ifconfig,
        "Interfaces are in the order shown, though `ifconfig` sorts them by name and Open MPI goes by the order of `ip addr`",
    );
    assume(
        &|host| host.source == Source::Brief,
        "The MTU is 1500, no address has a label, and DOWN means no carrier unless the routes show otherwise, since the short forms of `ip addr` do not say",
    );
    assume(
        &|host| host.extras.as_ref().is_some_and(|extras| extras.policy_routing),
        "Only the main routing table counts, though there are others",
    );
    assumptions
}
