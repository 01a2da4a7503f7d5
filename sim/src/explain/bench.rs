//! Simulating two hosts of the cluster at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wireup_protocol::advisor::{Advisor, Endpoints, Off, Plan, Values, Version};
use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};
use wireup_protocol::settings::Value;
use wireup_protocol::{Rank, Shared};

use super::cluster::{MESSAGES, TIME_LIMIT};
use super::dial::EPHEMERAL_PORTS;
use super::ground::{Ground, Kernels};
use super::survey::Survey;
use crate::format::error::Result;
use crate::model::Model;
use crate::model::fabric::{HostId, Limits, Machine, Topology};
use crate::model::time::micros;
use crate::protocols::Choice;
use crate::runner::{self, Nodes};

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
    ground: Ground<'a>,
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

impl<'a> Deref for Bench<'a> {
    type Target = Ground<'a>;

    fn deref(&self) -> &Ground<'a> {
        &self.ground
    }
}

impl<'a> Bench<'a> {
    pub(super) fn new(advisor: &'static dyn Advisor, ground: Ground<'a>) -> Self {
        Self { advisor, ground, results: RefCell::default(), surveys: RefCell::default() }
    }

    pub(super) fn setup(&self, version: Version, values: &Values) -> Result<Setup> {
        let plan = self.advisor.plan(&version, values, &self.cluster.job)?;
        Ok(Setup { version, values: Rc::new(values.clone()), plan, endpoints: RefCell::default() })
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
        let keeps_all = self.keeps_bystanders();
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
        let port = *setup.plan.ports(1).unwrap_or(EPHEMERAL_PORTS).start();
        self.run_written(self.protocol(setup, port), Arc::clone(&self.topology))
    }
}

pub(super) fn connected(result: &RunResult) -> bool {
    result.outcome == Outcome::Connected
}
