//! Scenarios: a protocol, a workload, a network, its faults and what to expect of them.

pub(crate) mod error;
pub(crate) mod faults;
pub(crate) mod file;
pub(crate) mod hosts;
pub(crate) mod spec;
pub(crate) mod units;

mod cabling;

mod job;
mod names;

use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wireup_protocol::builtin::{Builtin, Profile, Settings};
use wireup_protocol::job::{Expect, RunResult, Workload};
use wireup_protocol::{Rank, Shared};

pub use self::error::ScenarioError;
use self::error::{Result, Under, fail};
use self::faults::Fault;
use self::names::Names;
use self::spec::{FORMAT, Spec};
use crate::clock::{Micros, SECOND};
use crate::fabric::Topology;
use crate::sockets::TurmoilSockets;
use crate::world::World;

/// The socket layer under the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// turmoil-net's packet-level TCP.
    #[default]
    Turmoil,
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

    /// The same scenario under another profile of its protocol. It no longer expects `sometimes`.
    pub fn with_profile(self, profile: &str) -> Result<Self> {
        let mut spec = Arc::unwrap_or_clone(self.spec);
        spec.protocol.profile = Some(profile.to_owned());
        spec.expect.sometimes = None;
        Self::compile(spec)
    }

    /// The same scenario on another engine.
    pub fn with_engine(mut self, engine: Engine) -> Self {
        Arc::make_mut(&mut self.spec).engine = engine;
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

    /// Simulates one seed.
    pub fn run(&self, seed: u64) -> RunResult {
        self.simulate(seed, None).expect("only writing a trace can fail")
    }

    /// Simulates one seed, and writes every input, output and fault to `trace` as JSON lines.
    pub fn run_traced(&self, seed: u64, trace: &mut dyn Write) -> io::Result<RunResult> {
        self.simulate(seed, Some(trace))
    }

    pub(crate) fn time_limit(&self) -> Micros {
        self.spec.time_limit.map_or(600 * SECOND, units::Span::micros)
    }

    fn simulate(&self, seed: u64, trace: Option<&mut dyn Write>) -> io::Result<RunResult> {
        let mut result = match self.spec.engine {
            Engine::Turmoil => World::<Builtin, TurmoilSockets>::new(
                self,
                &self.settings,
                &self.faults,
                seed,
                trace,
            )
            .run(),
        }?;
        result.seed = seed;
        result.engine = self.spec.engine.to_string();
        result.protocol = self.profile().protocol.to_owned();
        result.profile = self.profile().name.to_owned();
        self.expect.judge(&mut result);
        Ok(result)
    }

    fn read(text: &str, file: Option<&Path>) -> Result<Self> {
        let read = || {
            check_format(text)?;
            let mut spec: Spec =
                toml::from_str(text).map_err(|error| ScenarioError::from_toml(&error, text))?;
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
        Ok(Self {
            event_budget: job::event_budget(&workload),
            workload: Shared::new(workload),
            faults: faults::compile(&spec.faults, &topology, &names).under("faults")?.into(),
            fixed_addresses: Shared::new(job::fixed_addresses(&topology, &settings.mca)),
            expect: job::expect(&spec.expect),
            settings: Shared::new(settings),
            topology: Arc::new(topology),
            spec: Arc::new(spec),
        })
    }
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
