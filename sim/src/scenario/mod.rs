//! Scenarios: a protocol, a workload, a network, its faults and what to expect of them.

pub(crate) mod any_case;
pub(crate) mod chaos;
pub(crate) mod error;
pub(crate) mod faults;
pub(crate) mod file;
pub(crate) mod hosts;
pub(crate) mod job;
pub(crate) mod names;
pub(crate) mod runner;
pub(crate) mod spec;
pub(crate) mod units;

mod builder;
mod cabling;
mod fault_kinds;
mod job_file;
mod limits;
mod schema;
mod writer;

use std::fmt;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wireup_protocol::builtin::Settings;
use wireup_protocol::job::{Expect, Outcome, RunResult, Violation, Workload};
use wireup_protocol::{Node, Rank, Shared};

pub use self::builder::ScenarioBuilder;
pub use self::error::ScenarioError;
use self::error::{Result, Under, at_most, fail};
pub use self::fault_kinds::FaultKind;
use self::faults::Fault;
pub use self::job_file::JobFile;
use self::names::Names;
use self::runner::{Custom, Nodes};
use self::spec::{FORMAT, FaultSpec, Spec};
pub use self::units::parse_duration;
use crate::clock::{Micros, micros};
use crate::external;
use crate::fabric::Topology;
use crate::protocols::{Choice, ProfileName, Protocols};
use crate::pulse::Pulse;
use crate::trace::Sink;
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
        any_case::one(serde::de::value::StrDeserializer::new(name))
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
    files: Arc<[PathBuf]>,
    names: Arc<Names>,
    protocols: Protocols,
    choice: Arc<Choice>,
    pub(crate) nodes: Nodes,
    /// Whether `nodes` are other than those that the file names.
    pub(crate) stand_ins: bool,
}

impl Scenario {
    /// Reads a scenario file and the captures that it names. It must name a built-in protocol;
    /// [`Protocols::load`] reads others.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Protocols::new().load(path)
    }

    /// Reads a scenario from text. The paths in it are relative to the current directory.
    pub fn parse(text: &str) -> Result<Self> {
        Protocols::new().parse(text)
    }

    /// Starts a scenario that is built in code.
    pub fn builder(protocol: &str) -> ScenarioBuilder {
        Protocols::new().builder(protocol)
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

    /// The same scenario with nodes of your own in place of its protocol, whose name results
    /// still carry. A [`Protocol`](crate::Protocol) has a name, profiles and settings of its own.
    pub fn with_node<N: Node + 'static>(mut self, config: N::Config) -> Self
    where
        N::Config: Send + Sync,
    {
        (self.nodes, self.stand_ins) = (Custom::<N>::new(config).into(), true);
        self
    }

    /// The same scenario on another engine. One with a `[schedule]` stays on [`Engine::Fast`].
    pub fn with_engine(mut self, engine: Engine) -> Self {
        if self.spec.schedule.is_some() {
            return self;
        }
        Arc::make_mut(&mut self.spec).engine = engine;
        self.overrides.extend(["--engine".to_owned(), engine.to_string()]);
        self
    }

    /// Fails if the job is too large for its engine. A run of such a job ends at once, with the
    /// violation `too-large`.
    pub fn must_fit_engine(&self) -> Result<()> {
        match self.spec.engine {
            Engine::Turmoil => job::must_fit_turmoil(&self.workload),
            Engine::Fast => Ok(()),
        }
    }

    /// What the file says that it shows.
    pub fn description(&self) -> Option<&str> {
        self.spec.description.as_deref()
    }

    /// The files that it was made from: its own, the captures that it names, and its program.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The seed that the file gives, or 0.
    pub fn seed(&self) -> u64 {
        self.spec.seed
    }

    /// The protocol and profile.
    pub fn profile(&self) -> ProfileName<'_> {
        self.choice.name()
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

    /// As [`Scenario::to_toml`], for a file in `folder`. The directory of a command is written as
    /// seen from there, so that the two can be moved together.
    pub fn to_toml_in(&self, folder: &Path) -> String {
        let mut spec = Spec::clone(&self.spec);
        if let Some(directory) = &mut spec.protocol.directory
            && let Ok(folder) = Path::new(".").join(folder).canonicalize()
            && let Some(Ok(way)) = pathdiff::diff_paths(&directory, folder)
                .map(|way| way.into_os_string().into_string())
        {
            *directory = way;
        }
        spec.protocol.directory.take_if(|way| way.is_empty());
        writer::document(&spec)
    }

    /// Simulates one seed.
    pub fn run(&self, seed: u64) -> RunResult {
        self.simulate(seed, None, &Pulse::default()).expect("only writing a trace can fail")
    }

    /// Simulates one seed, and writes every input, output and fault to `trace` as JSON lines.
    pub fn run_traced(&self, seed: u64, trace: &mut dyn Write) -> io::Result<RunResult> {
        self.simulate(seed, Some(Sink::Lines(trace)), &Pulse::default())
    }

    pub(crate) fn time_limit(&self) -> Micros {
        micros(self.spec.time_limit.map_or(DEFAULT_TIME_LIMIT, |limit| limit.0))
    }

    pub(crate) fn simulate(
        &self,
        seed: u64,
        trace: Option<Sink>,
        pulse: &Pulse,
    ) -> io::Result<RunResult> {
        if let Err(error) = self.must_fit_engine() {
            let mut refused = RunResult::default();
            refused.outcome = Outcome::Error;
            refused.violations.push(Violation::new("too-large", error.to_string()));
            return Ok(self.finish(refused, seed));
        }
        let result = match &self.nodes {
            Nodes::Program(exec) if exec.trusts(seed) && trace.is_none() => {
                let first = self.play(&Nodes::Program(exec.without_twins()), seed, None, pulse)?;
                if first.passed || external::blames_program(&first) {
                    return Ok(first);
                }
                self.finish(
                    external::reconcile(first, self.play(&self.nodes, seed, None, pulse)?),
                    seed,
                )
            }
            nodes => self.play(nodes, seed, trace, pulse)?,
        };
        Ok(result)
    }

    fn play(
        &self,
        nodes: &Nodes,
        seed: u64,
        trace: Option<Sink>,
        pulse: &Pulse,
    ) -> io::Result<RunResult> {
        let drawn = faults::compile(&self.draw_faults(seed), &self.topology, &self.names)
            .expect("chaos draws only valid faults");
        let faults = [&self.faults[..], &drawn].concat();
        let run = Run { scenario: self, faults: &faults, seed, trace, pulse };
        nodes.run(run).map(|result| self.finish(result, seed))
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

    /// The same nodes in another scenario.
    pub(crate) fn respecified(&self, spec: Spec) -> Result<Self> {
        let mut other = Self::compile(spec, &self.protocols)?;
        other.overrides.clone_from(&self.overrides);
        other.files = self.files.clone();
        if self.stand_ins {
            (other.nodes, other.stand_ins) = (self.nodes.clone(), true);
        }
        Ok(other)
    }

    pub(crate) fn read(text: &str, file: Option<&Path>, protocols: &Protocols) -> Result<Self> {
        let read = || {
            let mut spec = read_spec(text, file)?;
            limits::of_captures(&spec.hosts, folder_of(file)).under("hosts")?;
            let captures =
                spec.hosts.iter().flat_map(|host| host.ip_addr.iter().chain(&host.ip_route));
            let mut files: Vec<_> = captures.map(|name| folder_of(file).join(name)).collect();
            files.extend(file.map(Path::to_owned));
            let mut totals = hosts::Totals::default();
            for (index, host) in spec.hosts.iter_mut().enumerate() {
                let imported = crate::capture::import(host, folder_of(file));
                imported.and_then(|()| totals.add(host)).under(index).under("hosts")?;
            }
            let scenario = Self::compile(spec, protocols)?;
            if let Nodes::Program(exec) = &scenario.nodes {
                files.extend(exec.files());
            }
            Ok(Self { files: files.into(), ..scenario })
        };
        read().map_err(|error: ScenarioError| error.in_file(file, text))
    }

    pub(crate) fn compile(mut spec: Spec, protocols: &Protocols) -> Result<Self> {
        if spec.schedule.is_some() {
            spec.engine = Engine::Fast;
        }
        let choice = protocols.choose(&spec.protocol, false).under("protocol")?;
        let (settings, nodes) = (choice.settings.clone(), choice.nodes.clone());
        limits::of_job(&spec, settings.mca.links())?;
        let mut machines = hosts::machines(&spec.hosts).under("hosts")?;
        let names = Names::new(&machines);
        limits::of_patterns(&spec, &names, &machines)?;
        cabling::plug_in(&mut machines, &names, &spec.network).under("network")?;
        let topology = Topology::new(machines, &spec.network);
        let size = topology.rank_hosts.len() as u32;
        if nodes.is_program() {
            at_most(size.into(), external::MAX_RANKS, "ranks for a program").under("hosts")?;
        }
        let workload = job::workload(&spec.workload, size).under("workload")?;
        spec.chaos
            .as_ref()
            .map_or(Ok(()), |chaos| chaos::check(chaos, &topology))
            .under("chaos")?;
        Ok(Self {
            event_budget: job::event_budget(&workload, &nodes),
            workload: Shared::new(workload),
            faults: faults::compile(&spec.faults, &topology, &names).under("faults")?.into(),
            fixed_addresses: Shared::new(job::fixed_addresses(&topology, &settings.mca)),
            expect: job::expect(&spec.expect),
            settings,
            topology: Arc::new(topology),
            spec: Arc::new(spec),
            overrides: nodes.is_program().then(|| "--allow-exec".to_owned()).into_iter().collect(),
            files: Arc::default(),
            names: Arc::new(names),
            protocols: protocols.clone(),
            choice: Arc::new(choice),
            nodes,
            stand_ins: false,
        })
    }
}

/// Whether a scenario's text has a `command`, whatever else is wrong with it.
pub(crate) fn starts_program(text: &str) -> bool {
    read_spec(text, None).is_ok_and(|spec| spec.protocol.command.is_some())
}

fn folder_of(file: Option<&Path>) -> &Path {
    file.and_then(Path::parent).unwrap_or(Path::new(""))
}

fn read_spec(text: &str, file: Option<&Path>) -> Result<Spec> {
    limits::of_text(text)?;
    check_format(text)?;
    let mut spec: Spec =
        toml::from_str(text).map_err(|error| ScenarioError::from_toml(&error, text))?;
    limits::of_numbers(&spec)?;
    let protocol = &mut spec.protocol;
    if protocol.command.is_some() {
        // Shards, recordings and shrunk files are read from other places than this file.
        let given =
            Path::new(".").join(folder_of(file)).join(protocol.directory.as_deref().unwrap_or("."));
        let directory = given.canonicalize().unwrap_or_else(|_| given.components().collect());
        protocol.directory = Some(directory.to_string_lossy().into_owned());
    }
    Ok(spec)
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
