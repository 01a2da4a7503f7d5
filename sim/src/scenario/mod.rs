//! Scenarios: a protocol, a workload, a network, its faults and what to expect of them.

pub(crate) mod chaos;
pub(crate) mod error;
pub(crate) mod faults;
pub(crate) mod file;
pub(crate) mod hosts;
pub(crate) mod names;
pub(crate) mod spec;
pub(crate) mod units;

mod builder;
mod cabling;

mod runner;
mod writer;

mod job;
mod job_file;

use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wireup_protocol::builtin::{Builtin, Profile, Settings};
use wireup_protocol::job::{Expect, RunResult, Workload};
use wireup_protocol::{Node, Rank, Shared};

pub use self::builder::ScenarioBuilder;
pub use self::error::ScenarioError;
use self::error::{Result, Under, fail};
use self::faults::Fault;
pub use self::job_file::JobFile;
use self::names::Names;
use self::spec::{FORMAT, FaultSpec, Spec};
pub use self::units::parse_duration;
use crate::clock::{Micros, micros};
use crate::fabric::Topology;
use crate::pulse::Pulse;
use crate::world::Run;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

/// The socket layer under the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// turmoil-net's packet-level TCP.
    #[default]
    Turmoil,
    /// A model of whole connections, for large jobs and long sweeps.
    Fast,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Engine {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// A checked scenario, ready to run with any seed. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// With captures read in, so that it stands alone.
    pub(crate) spec: Arc<Spec>,
    pub(crate) settings: Shared<Settings>,
    pub(crate) workload: Shared<Workload>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) faults: Arc<[Fault]>,
    pub(crate) fixed_addresses: Shared<Vec<SocketAddr>>,
    pub(crate) expect: Expect,
    /// How many events a run may take before it counts as a livelock.
    pub(crate) event_budget: u64,
    /// The flags that would make this scenario of its file.
    pub(crate) overrides: Vec<String>,
    names: Arc<Names>,
    /// Stands in for the built-in protocol.
    pub(crate) custom: Option<Arc<dyn runner::Runner>>,
}

impl Scenario {
    /// Reads a scenario file and the captures that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&file::read_text(path.as_ref())?, Some(path.as_ref()))
    }

    /// Reads a scenario from text. The paths in it are relative to the current directory.
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text, None)
    }

    /// Starts a scenario that is built in code.
    pub fn builder(protocol: &str) -> ScenarioBuilder {
        ScenarioBuilder::new(protocol)
    }

    /// The same scenario under another profile of its protocol. It no longer expects `sometimes`.
    pub fn with_profile(self, profile: &str) -> Result<Self> {
        let mut spec = Spec::clone(&self.spec);
        spec.protocol.profile = Some(profile.to_owned());
        spec.expect.sometimes = None;
        let mut scenario = self.respecified(spec)?;
        scenario.overrides.extend(["--profile".to_owned(), scenario.profile().name.to_owned()]);
        Ok(scenario)
    }

    /// The same scenario with nodes of your own in place of the built-in protocol.
    pub fn with_node<N: Node + 'static>(mut self, config: N::Config) -> Self
    where
        N::Config: Send + Sync,
    {
        self.custom = Some(Arc::new(runner::Custom::<N>(config)));
        self
    }

    /// The same scenario on another engine.
    pub fn with_engine(mut self, engine: Engine) -> Self {
        Arc::make_mut(&mut self.spec).engine = engine;
        self.overrides.extend(["--engine".to_owned(), engine.to_string()]);
        self
    }

    /// What the file says that it shows.
    pub fn description(&self) -> Option<&str> {
        self.spec.description.as_deref()
    }

    /// The seed that the file gives, or 0.
    pub fn seed(&self) -> u64 {
        self.spec.seed
    }

    /// The protocol and profile.
    pub fn profile(&self) -> Profile {
        self.settings.profile
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.workload.size()
    }

    /// The host that a rank runs on.
    pub fn host_of(&self, rank: Rank) -> Option<&wireup_protocol::host::Host> {
        self.topology.rank_hosts.get(rank.index()).map(|&host| &*self.topology.machine(host).host)
    }

    /// The faults that `[chaos]` draws from a seed, each as an inline TOML table.
    pub fn drawn_faults(&self, seed: u64) -> Vec<String> {
        self.draw_faults(seed).iter().map(writer::inline).collect()
    }

    /// The scenario as a file that stands alone, with its captures written out.
    pub fn to_toml(&self) -> String {
        writer::document(&self.spec)
    }

    /// Simulates one seed.
    pub fn run(&self, seed: u64) -> RunResult {
        self.simulate(seed, None, &Pulse::default()).expect("only writing a trace can fail")
    }

    /// Simulates one seed, and writes every input, output and fault to `trace` as JSON lines.
    pub fn run_traced(&self, seed: u64, trace: &mut dyn Write) -> io::Result<RunResult> {
        self.simulate(seed, Some(trace), &Pulse::default())
    }

    pub(crate) fn time_limit(&self) -> Micros {
        micros(self.spec.time_limit.map_or(DEFAULT_TIME_LIMIT, |limit| limit.0))
    }

    pub(crate) fn simulate(
        &self,
        seed: u64,
        trace: Option<&mut dyn Write>,
        pulse: &Pulse,
    ) -> io::Result<RunResult> {
        let drawn = faults::compile(&self.draw_faults(seed), &self.topology, &self.names)
            .expect("chaos draws only valid faults");
        let faults = [&self.faults[..], &drawn].concat();
        let run = Run { scenario: self, faults: &faults, seed, trace, pulse };
        let result = match &self.custom {
            Some(custom) => custom.run(run),
            None => runner::run::<Builtin>(&self.settings, run),
        };
        result.map(|result| self.finish(result, seed))
    }

    /// Labels a result and judges it.
    pub(crate) fn finish(&self, mut result: RunResult, seed: u64) -> RunResult {
        result.format = RunResult::FORMAT;
        result.seed = seed;
        result.engine = self.spec.engine.to_string();
        result.protocol = self.profile().protocol.to_owned();
        result.profile = self.profile().name.to_owned();
        self.expect.judge(&mut result);
        result
    }

    pub(crate) fn draw_faults(&self, seed: u64) -> Vec<FaultSpec> {
        self.spec
            .chaos
            .as_ref()
            .map_or_else(Vec::new, |chaos| chaos::draw(chaos, &self.topology, seed))
    }

    pub(crate) fn marks(&self) -> Vec<&'static str> {
        self.custom.as_ref().map_or_else(|| Builtin::marks(&self.settings), |custom| custom.marks())
    }

    /// The same nodes in another scenario.
    pub(crate) fn respecified(&self, spec: Spec) -> Result<Self> {
        Ok(Self {
            custom: self.custom.clone(),
            overrides: self.overrides.clone(),
            ..Self::compile(spec)?
        })
    }

    fn read(text: &str, file: Option<&Path>) -> Result<Self> {
        let read = || {
            let mut spec = read_spec(text)?;
            let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
            for (index, host) in spec.hosts.iter_mut().enumerate() {
                crate::capture::import(host, folder).under(index).under("hosts")?;
            }
            Self::compile(spec)
        };
        read().map_err(|error| error.in_file(file, text))
    }

    pub(crate) fn compile(spec: Spec) -> Result<Self> {
        let settings = job::settings(&spec.protocol).under("protocol")?;
        let mut machines = hosts::machines(&spec.hosts).under("hosts")?;
        let names = Names::new(&machines);
        cabling::plug_in(&mut machines, &names, &spec.network).under("network")?;
        let topology = Topology::new(machines, &spec.network);
        let size = topology.rank_hosts.len() as u32;
        let workload = job::workload(&spec.workload, size).under("workload")?;
        spec.chaos
            .as_ref()
            .map_or(Ok(()), |chaos| chaos::check(chaos, &topology))
            .under("chaos")?;
        Ok(Self {
            event_budget: job::event_budget(&workload),
            workload: Shared::new(workload),
            faults: faults::compile(&spec.faults, &topology, &names).under("faults")?.into(),
            fixed_addresses: Shared::new(job::fixed_addresses(&topology, &settings.mca)),
            expect: job::expect(&spec.expect),
            settings: Shared::new(settings),
            topology: Arc::new(topology),
            spec: Arc::new(spec),
            overrides: Vec::new(),
            names: Arc::new(names),
            custom: None,
        })
    }
}

fn read_spec(text: &str) -> Result<Spec> {
    check_format(text)?;
    toml::from_str(text).map_err(|error| ScenarioError::from_toml(&error, text))
}

/// Comes first, since a later format may well have keys that this release does not know.
fn check_format(text: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: Option<u32>,
    }
    match toml::from_str(text) {
        Ok(Versioned { format: Some(format) }) if format != FORMAT => {
            let help =
                format!("this release reads format {FORMAT}; a later format needs a later wireup");
            fail(format!("the scenario is in format {format}"), help).under("format")
        }
        _ => Ok(()),
    }
}
