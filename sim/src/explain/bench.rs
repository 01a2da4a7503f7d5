//! Simulating two hosts of the cluster at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wireup_protocol::advisor::{Advisor, Endpoints, Off, Plan, Values, Version};
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::host::Host;
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};
use wireup_protocol::settings::Value;
use wireup_protocol::{Rank, Shared};

use super::classes::Shapes;
use super::cluster::{Cluster, MESSAGES, TIME_LIMIT};
use super::dial::EPHEMERAL_PORTS;
use super::notes::{Notes, quoted};
use super::survey::Survey;
use crate::format::error::Result;
use crate::model::fabric::{Fabric, HostId, Limits, Machine, Topology};
use crate::model::faults::{Effect, Fault};
use crate::model::time::micros;
use crate::model::{Engine, Model};
use crate::protocols::Choice;
use crate::runner::{self, Nodes};

/// A scenario is also run as it is written, unless it has more segments of 64 KiB to send.
const MOST_WORK_AS_WRITTEN: u64 = 200_000;
/// In a larger cluster, a run leaves out the hosts that take no part.
const MOST_BYSTANDERS: usize = 64;

/// What the kernels are like, where the captures cannot say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Kernels {
    /// See [`Host::multipath_seed`].
    pub(super) multipath_seed: u16,
    /// See [`Host::multipath_ignores_source`].
    pub(super) are_old: bool,
    /// Whether `rp_filter` is strict everywhere.
    pub(super) are_strict: bool,
}

/// Two hosts, in order of name. They are the same for two ranks on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Meeting {
    pub(super) hosts: [HostId; 2],
    pub(super) kernels: Kernels,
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

/// A run of a meeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trial {
    pub(super) meeting: Meeting,
    /// The first port that ranks listen on.
    pub(super) port: u16,
}

/// A version of the software with some settings.
pub(super) struct Setup {
    pub(super) version: Version,
    pub(super) values: Rc<Values>,
    pub(super) plan: Box<dyn Plan>,
    endpoints: RefCell<FxHashMap<(Kernels, HostId), Rc<SetUp>>>,
}

/// What a rank has set up on its host.
pub(super) type SetUp = std::result::Result<Box<dyn Endpoints>, Off>;

/// The profile and the settings.
type SetupName = (&'static str, Rc<Values>);
/// Those, the trial, who sends first and the seed.
type RunName = (SetupName, Trial, Opening, u64);

pub(super) struct Bench<'a> {
    pub(super) advisor: &'static dyn Advisor,
    pub(super) cluster: &'a Cluster,
    pub(super) shapes: &'a Shapes,
    /// The cluster's, or that with a firewall opened.
    pub(super) topology: Arc<Topology>,
    pub(super) engine: Engine,
    /// The scenario's faults that do not depend on ranks.
    pub(super) faults: Arc<[Fault]>,
    /// The most next hops that a route between the hosts has.
    pub(super) next_hops: u16,
    variants: RefCell<BTreeMap<Kernels, Arc<Topology>>>,
    /// The search for a fix and the check of upgrades ask for many a run twice.
    results: RefCell<BTreeMap<RunName, Rc<RunResult>>>,
    surveys: RefCell<BTreeMap<SetupName, Rc<Survey>>>,
}

impl Setup {
    fn name(&self) -> SetupName {
        (self.version.profile, Rc::clone(&self.values))
    }
}

impl Meeting {
    pub(super) fn is_local(&self) -> bool {
        self.hosts[0] == self.hosts[1]
    }

    /// The run's rank at an end, which is also the end of a rank. Ranks go by the machines' order.
    pub(super) fn rank_at(&self, end: usize) -> usize {
        end ^ usize::from(self.hosts[0] > self.hosts[1])
    }
}

impl<'a> Bench<'a> {
    pub(super) fn new(
        advisor: &'static dyn Advisor,
        cluster: &'a Cluster,
        shapes: &'a Shapes,
        topology: Arc<Topology>,
        engine: Engine,
    ) -> Self {
        let is_of_the_network =
            |it: &&Fault| matches!(it.effect, Effect::Network(_)) && it.after.is_none();
        let faults = cluster.written.iter().flat_map(|(_, scenario)| scenario.model.faults.iter());
        let routes =
            topology.machines.iter().flat_map(|it| shapes.prefixes.routes_that_matter(&it.host));
        let other_hops = routes.map(|route| route.other_hops.len()).max().unwrap_or(0);
        Self {
            advisor,
            cluster,
            shapes,
            engine,
            faults: faults.filter(is_of_the_network).cloned().collect(),
            next_hops: u8::try_from(other_hops + 1).unwrap_or(u8::MAX).into(),
            variants: RefCell::new([(Kernels::default(), Arc::clone(&topology))].into()),
            topology,
            results: RefCell::default(),
            surveys: RefCell::default(),
        }
    }

    pub(super) fn setup(&self, version: Version, values: &Values) -> Result<Setup> {
        let plan = self.advisor.plan(&version, values, &self.cluster.job)?;
        Ok(Setup { version, values: Rc::new(values.clone()), plan, endpoints: RefCell::default() })
    }

    /// As the kernels are taken to be, with each next hop of a multipath route in turn.
    pub(super) fn likely_kernels(&self) -> impl Iterator<Item = Kernels> + use<> {
        (0..self.next_hops).map(|multipath_seed| Kernels { multipath_seed, ..Kernels::default() })
    }

    pub(super) fn topology_with(&self, kernels: Kernels) -> Arc<Topology> {
        let changed = |machine: &Machine| {
            let mut host = Host::clone(&machine.host);
            host.multipath_seed = kernels.multipath_seed;
            host.multipath_ignores_source = kernels.are_old;
            for interface in host.interfaces.iter_mut().filter(|_| kernels.are_strict) {
                interface.rp_filter = Some(1);
            }
            Machine { host: Shared::new(host), ..machine.clone() }
        };
        let Topology { machines, network, .. } = &*self.topology;
        let make = || Arc::new(Topology::new(machines.iter().map(changed).collect(), *network));
        Arc::clone(self.variants.borrow_mut().entry(kernels).or_insert_with(make))
    }

    /// A network with the scenario's lasting faults.
    pub(super) fn fabric<'b>(&'b self, topology: &'b Topology) -> Fabric<'b> {
        let mut fabric = Fabric::new(topology);
        for (at, fault) in self.faults.iter().enumerate() {
            if let (Effect::Network(condition), None) = (&fault.effect, fault.until) {
                fabric.impose(at, condition);
            }
        }
        fabric
    }

    pub(super) fn endpoints(&self, setup: &Setup, kernels: Kernels, host: HostId) -> Rc<SetUp> {
        let make =
            || Rc::new(setup.plan.endpoints(&self.topology_with(kernels).machine(host).host));
        Rc::clone(setup.endpoints.borrow_mut().entry((kernels, host)).or_insert_with(make))
    }

    pub(super) fn survey(&self, setup: &Setup) -> Rc<Survey> {
        let make = || Rc::new(Survey::new(self, setup));
        Rc::clone(self.surveys.borrow_mut().entry(setup.name()).or_insert_with(make))
    }

    /// A small message each way, and then a large one.
    pub(super) fn run(
        &self,
        setup: &Setup,
        trial: Trial,
        opening: Opening,
        seed: u64,
    ) -> Rc<RunResult> {
        let name = (setup.name(), trial, opening, seed);
        let run = || Rc::new(self.run_with(setup, trial, opening, &MESSAGES, seed));
        Rc::clone(self.results.borrow_mut().entry(name).or_insert_with(run))
    }

    /// Whether it connects whichever host sends first.
    pub(super) fn connects(&self, setup: &Setup, trial: Trial, seed: u64) -> bool {
        OPENINGS.iter().all(|&opening| connected(&self.run(setup, trial, opening, seed)))
    }

    pub(super) fn run_with(
        &self,
        setup: &Setup,
        trial: Trial,
        opening: Opening,
        messages: &[usize],
        seed: u64,
    ) -> RunResult {
        let from = |end| [end, 1 - end].map(|end| Rank(trial.meeting.rank_at(end) as u32)).into();
        let pairs = match opening {
            Opening::Forward => vec![from(0)],
            Opening::Reverse => vec![from(1)],
            Opening::Together => vec![(Rank(0), Rank(1)), (Rank(1), Rank(0))],
        };
        let workload = Workload::new(2, Pattern::Pairs(pairs), Order::AtOnce, messages.to_vec());
        self.simulate(setup, trial, workload, seed)
    }

    /// Two ranks on each host, of which those of the lower host send to both of the other's.
    pub(super) fn run_crowded(&self, setup: &Setup, trial: Trial) -> RunResult {
        let pairs = [(0, 2), (0, 3), (1, 2), (1, 3)].map(|(from, to)| (Rank(from), Rank(to)));
        let workload =
            Workload::new(4, Pattern::Pairs(pairs.into()), Order::AtOnce, MESSAGES.into());
        self.simulate(setup, trial, workload, 0)
    }

    fn simulate(&self, setup: &Setup, trial: Trial, workload: Workload, seed: u64) -> RunResult {
        let whole = self.topology_with(trial.meeting.kernels);
        // Faults name hosts by their place, so with any of them all hosts stay.
        let keeps_all = whole.machines.len() <= MOST_BYSTANDERS || !self.faults.is_empty();
        let part = |(id, machine): (HostId, &Machine)| {
            let ends = trial.meeting.hosts.iter().filter(|&&host| host == id).count() as u32;
            // Limits bind only in a job of the full size.
            let own = || Machine {
                ranks: ends * workload.size() / 2,
                limits: Limits::default(),
                ..machine.clone()
            };
            (keeps_all || ends > 0 || machine.forwards).then(own)
        };
        let machines = (0..).map(HostId).zip(&whole.machines).filter_map(part).collect();
        let topology = Arc::new(Topology::new(machines, whole.network));
        let written_limit =
            self.cluster.written.as_ref().and_then(|it| it.1.model.given_time_limit);
        let Choice { protocol, nodes } = self.protocol(setup, trial.port);
        let model = Model {
            engine: self.engine,
            faults: Arc::clone(&self.faults),
            given_time_limit: written_limit.max(Some(micros(TIME_LIMIT))),
            ..Model::new(protocol, topology, Shared::new(workload))
        };
        runner::run(&model, &nodes, seed)
    }

    fn protocol(&self, setup: &Setup, port: u16) -> Choice {
        let profile =
            Profile::find(setup.version.protocol, setup.plan.profile()).expect("a listed profile");
        let mut settings = Settings::new(profile);
        let (table, entries) = setup.plan.settings(Some(port));
        for (key, value) in &entries {
            settings.set(table, key, Value::Text(value)).expect("the advisor has checked it");
        }
        let backlog =
            self.cluster.written.as_ref().and_then(|it| it.1.model.protocol.common.backlog);
        settings.change(|common| common.backlog = backlog);
        let settings = Shared::new(settings);
        Choice::new(profile.protocol, profile.name, &settings, Nodes::Builtin(settings.clone()))
    }

    /// The user's scenario, with its own workload and all its faults, unless it is too large.
    pub(super) fn run_as_written(&self, setup: &Setup) -> Option<RunResult> {
        let (_, scenario) =
            self.cluster.written.as_ref().filter(|it| is_small(&it.1.model.workload))?;
        let scenario = scenario.clone().with_engine(self.engine);
        let port = *setup.plan.ports(1).unwrap_or(EPHEMERAL_PORTS).start();
        let Choice { protocol, nodes } = self.protocol(setup, port);
        let model = Model {
            protocol,
            topology: Arc::clone(&self.topology),
            ..scenario.model_for(scenario.seed()).into_owned()
        };
        Some(runner::run(&model, &nodes, scenario.seed()))
    }

    pub(super) fn note_what_is_not_run(&self, notes: &mut Notes) {
        let large = self.cluster.written.as_ref().filter(|it| !is_small(&it.1.model.workload));
        let Some((path, scenario)) = large else { return };
        let has_limits = self.topology.machines.iter().any(|it| it.limits != Limits::default());
        if has_limits || scenario.model_for(scenario.seed()).faults.len() > self.faults.len() {
            let reason = "The scenario is too large to be run here as it is written, and its limits and its faults of single ranks show only then.";
            let command = format!("wireup run {} --engine fast", quoted(&path.to_string_lossy()));
            notes.doubt(reason.to_owned(), command);
        } else {
            notes.assume("The scenario's own workload plays no part; `wireup run` applies it.");
        }
    }
}

fn is_small(workload: &Workload) -> bool {
    let per_pair: u64 = workload.messages().iter().map(|&len| 1 + (len as u64 >> 16)).sum();
    let mut work: u64 = 0;
    (0..workload.size()).all(|rank| {
        work = work.saturating_add(
            per_pair.max(1).saturating_mul(workload.peers_of(Rank(rank)).len() as u64),
        );
        work <= MOST_WORK_AS_WRITTEN
    })
}

pub(super) fn connected(result: &RunResult) -> bool {
    result.outcome == Outcome::Connected
}
