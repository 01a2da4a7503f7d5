//! Simulating two hosts of the cluster at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::host::Host;
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};
use wireup_protocol::{Rank, Shared};

use super::classes::Sample;
use super::cluster::{Cluster, MESSAGES, TIME_LIMIT};
use super::picks::Picks;
use super::settings::{Values, modelled};
use super::version::Version;
use crate::fabric::{Fabric, HostId, Machine, Topology};
use crate::scenario::error::Result;
use crate::scenario::faults::Effect;
use crate::scenario::runner::Nodes;
use crate::scenario::spec::{Limits, NetworkSpec, Spec, WorkloadSpec};
use crate::scenario::units::Span;
use crate::{Engine, Scenario};

/// A scenario with more ranks is not also run as it is written.
const MOST_RANKS_AS_WRITTEN: u32 = 64;
/// In a larger cluster, a trial leaves out the hosts that take no part.
const MOST_BYSTANDERS: usize = 64;

/// A version of Open MPI with some settings.
pub(super) struct Setup {
    pub(super) version: Version,
    pub(super) settings: Shared<Settings>,
    pub(super) values: Rc<Values>,
}

impl Setup {
    /// Compiling the scenario anew would cost more than the run.
    fn applied_to(&self, scenario: &Scenario) -> Scenario {
        let mut scenario = scenario.clone();
        scenario.settings = self.settings.clone();
        scenario.nodes = Nodes::Builtin(self.settings.clone());
        scenario
    }
}

/// Who sends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Opening {
    /// The host whose name sorts first.
    Forward,
    Reverse,
    Together,
}

/// Those that a verdict is about.
pub(super) const OPENINGS: [Opening; 2] = [Opening::Forward, Opening::Reverse];

/// Two hosts with a rank each, on the cluster's network.
pub(super) struct Trial {
    scenario: Scenario,
    /// In the trial's own topology. The first one's name sorts first.
    pub(super) hosts: [HostId; 2],
    /// The cluster's number for the trial's rank 0 and rank 1.
    pub(super) ranks: [Rank; 2],
    /// In the cluster's topology.
    pub(super) origin: [HostId; 2],
    /// The search for a fix and the check of upgrades ask for many a run twice.
    results: RefCell<BTreeMap<RunName, RunResult>>,
}

/// The profile, the settings, who sends first and the seed.
type RunName = (&'static str, Rc<Values>, Opening, u64);

/// The trials of a cluster.
pub(super) struct Bench<'a> {
    pub(super) cluster: &'a Cluster,
    /// The first is a typical one.
    pub(super) trials: Vec<Trial>,
    /// The hosts that stand for no other.
    pub(super) loners: BTreeSet<HostId>,
    /// The user's scenario, with its own workload and all its faults.
    as_written: Option<Scenario>,
    /// The cluster with only the faults that do not depend on ranks.
    template: Scenario,
    /// Rank 0 sends first, rank 1 does, or both.
    workloads: [Shared<Workload>; 3],
}

impl<'a> Bench<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        Sample { pairs, loners }: Sample,
        engine: Engine,
        assumptions: &mut Vec<String>,
    ) -> Self {
        let whole = cluster.scenario.clone().with_engine(engine);
        let is_small = whole.size() <= MOST_RANKS_AS_WRITTEN;
        if cluster.file.is_some() && !is_small {
            assumptions.push("The scenario's workload and its faults of single ranks play no part; `wireup run` applies them.".to_owned());
        }
        let mut template = whole.clone();
        template.faults = whole
            .faults
            .iter()
            .filter(|fault| matches!(fault.effect, Effect::Network(_)) && fault.after.is_none())
            .cloned()
            .collect();
        template.spec = Arc::new(Spec {
            time_limit: Some(Span(
                TIME_LIMIT.max(whole.spec.time_limit.map_or(TIME_LIMIT, |limit| limit.0)),
            )),
            workload: WorkloadSpec::default(),
            hosts: Vec::new(),
            chaos: None,
            ..Spec::clone(&whole.spec)
        });
        let network = &cluster.scenario.spec.network;
        Self {
            cluster,
            loners,
            trials: pairs.iter().map(|&pair| Trial::new(&template, pair, network)).collect(),
            as_written: (cluster.file.is_some() && is_small).then_some(whole),
            template,
            workloads: [0, 1, 2].map(|sender| workload(sender, &MESSAGES)),
        }
    }

    pub(super) fn setup(&self, version: Version, values: &Values) -> Result<Setup> {
        let mut settings =
            Settings::new(Profile::find("tcp", version.profile).expect("a listed profile"));
        settings.backlog = self.cluster.scenario.settings.backlog;
        for (key, value) in modelled(values) {
            settings.mca.set(&key, &value)?;
        }
        Ok(Setup { version, settings: Shared::new(settings), values: Rc::new(values.clone()) })
    }

    /// A small message each way, and then a large one.
    pub(super) fn run(
        &self,
        trial: &Trial,
        setup: &Setup,
        opening: Opening,
        seed: u64,
    ) -> RunResult {
        let name = (setup.version.profile, Rc::clone(&setup.values), opening, seed);
        let run = || trial.run(setup, self.workloads[trial.sender(opening)].clone(), seed);
        trial.results.borrow_mut().entry(name).or_insert_with(run).clone()
    }

    /// Whether it connects when both send at once.
    pub(super) fn survives_crossing(&self, trial: &Trial, setup: &Setup, seed: u64) -> bool {
        connected(&self.run(trial, setup, Opening::Together, seed))
    }

    /// Whether it connects whichever host sends first.
    pub(super) fn connects(&self, trial: &Trial, setup: &Setup, seed: u64) -> bool {
        OPENINGS.iter().all(|&opening| connected(&self.run(trial, setup, opening, seed)))
    }

    pub(super) fn run_as_written(&self, setup: &Setup) -> Option<RunResult> {
        let scenario = setup.applied_to(self.as_written.as_ref()?);
        Some(scenario.run(scenario.seed()))
    }

    /// Whether two hosts that connect would not with strict reverse-path filtering.
    pub(super) fn needs_lax_filter(&self, trial: &Trial, setup: &Setup) -> bool {
        let network = &self.cluster.scenario.spec.network;
        let strict = NetworkSpec { rp_filter: 1, segments: None, ..*network };
        let strict = Trial::new(&self.template, trial.origin, &strict);
        network.rp_filter != 1
            && !Picks::new(self.cluster, &strict, setup).blames().is_empty()
            && !self.connects(&strict, setup, 0)
    }
}

pub(super) fn connected(result: &RunResult) -> bool {
    result.outcome == Outcome::Connected
}

/// `sender` is a rank, or 2 for both.
fn workload(sender: usize, messages: &[usize]) -> Shared<Workload> {
    let pairs = [(Rank(0), Rank(1)), (Rank(1), Rank(0))];
    let pairs = pairs.get(sender).map_or(pairs.to_vec(), |&pair| vec![pair]);
    Shared::new(Workload::new(2, Pattern::Pairs(pairs), Order::AtOnce, messages.to_vec()))
}

impl Trial {
    fn new(template: &Scenario, origin: [HostId; 2], network: &NetworkSpec) -> Self {
        let whole = &template.topology;
        // Faults name hosts by their place, so with any of them all hosts stay.
        let keeps_all = whole.machines.len() <= MOST_BYSTANDERS || !template.faults.is_empty();
        let (mut machines, mut hosts) = (Vec::new(), origin);
        for (id, machine) in (0..).map(HostId).zip(&whole.machines) {
            let ranks = origin.iter().filter(|&&host| host == id).count() as u32;
            if keeps_all || ranks > 0 || machine.forwards || machine.ranks == 0 {
                (0..2)
                    .filter(|&end| origin[end] == id)
                    .for_each(|end| hosts[end] = HostId(machines.len() as u32));
                machines.push(Machine {
                    host: machine.host.clone(),
                    sockets: machine.sockets.clone(),
                    ranks,
                    // They bind only in a job of the full size.
                    limits: Limits::default(),
                    ..*machine
                });
            }
        }
        let first_rank =
            |host| Rank(whole.rank_hosts.partition_point(|&other| other < host) as u32);
        let (low, high) =
            (first_rank(origin[0].min(origin[1])), first_rank(origin[0].max(origin[1])));
        let mut scenario = template.clone();
        scenario.topology = Arc::new(Topology::new(machines, network));
        Self {
            scenario,
            hosts,
            ranks: [low, high.max(Rank(low.0 + 1))],
            origin,
            results: RefCell::default(),
        }
    }

    pub(super) fn topology(&self) -> &Topology {
        &self.scenario.topology
    }

    /// `end` is 0 or 1, as in `hosts`.
    pub(super) fn host(&self, end: usize) -> &Shared<Host> {
        &self.topology().machine(self.hosts[end]).host
    }

    pub(super) fn names(&self) -> [String; 2] {
        [0, 1].map(|end| self.host(end).name.clone())
    }

    /// The trial's rank at an end, which is also the end of a rank.
    pub(super) fn rank_at(&self, end: usize) -> usize {
        end ^ usize::from(self.hosts[0] > self.hosts[1])
    }

    /// The network with its lasting faults.
    pub(super) fn fabric(&self) -> Fabric<'_> {
        let mut fabric = Fabric::new(self.topology());
        for (at, fault) in self.scenario.faults.iter().enumerate() {
            if let (Effect::Network(condition), None) = (&fault.effect, fault.until) {
                fabric.impose(at, condition);
            }
        }
        fabric
    }

    pub(super) fn passes(&self, setup: &Setup, opening: Opening, messages: &[usize]) -> bool {
        connected(&self.run(setup, workload(self.sender(opening), messages), 0))
    }

    fn sender(&self, opening: Opening) -> usize {
        match opening {
            Opening::Forward => self.rank_at(0),
            Opening::Reverse => self.rank_at(1),
            Opening::Together => 2,
        }
    }

    fn run(&self, setup: &Setup, workload: Shared<Workload>, seed: u64) -> RunResult {
        let mut scenario = setup.applied_to(&self.scenario);
        scenario.workload = workload;
        scenario.run(seed)
    }
}
