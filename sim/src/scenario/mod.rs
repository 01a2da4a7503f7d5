//! The front door: a scenario's file, its model and its nodes together.

mod builder;
mod edit;
mod job_file;
mod large;
mod observe;
mod readers;
mod watched;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use wireup_protocol::job::RunResult;
use wireup_protocol::{Node, Rank};

pub use self::builder::ScenarioBuilder;
pub(crate) use self::edit::Candidate;
pub use self::job_file::JobFile;
pub use self::large::RunProgress;
use crate::engine::{Standing, Stop};
use crate::format::error::{Result, ScenarioError, Under, fail};
use crate::format::names::Names;
use crate::format::spec::{FaultSpec, Spec};
use crate::format::{self, changes, chaos, faults, writer};
use crate::model::faults::Fault;
use crate::model::{Engine, Model};
use crate::protocols::{Choice, ProfileName, Protocols};
use crate::runner::{self, Custom, Nodes};
use crate::trace::Sink;
use crate::watchdog::Heartbeat;

/// A checked scenario, ready to run with any seed. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// With captures read in, so that it stands alone.
    spec: Arc<Spec>,
    /// What the file says, without the faults that a seed draws.
    pub(crate) model: Model,
    /// The flags that would make this scenario of its file.
    pub(crate) overrides: Vec<String>,
    files: Arc<[PathBuf]>,
    names: Arc<Names>,
    /// What `[chaos]` aims at, once that has been measured.
    target: Arc<OnceLock<chaos::Target>>,
    protocols: Protocols,
    pub(crate) nodes: Nodes,
    /// Whether `nodes` are other than those that the file names.
    stand_ins: bool,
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

    /// The same scenario under another profile of its protocol.
    pub fn with_profile(self, profile: &str) -> Result<Self> {
        if self.has_programs() {
            return fail("unmodified programs have no profile", "leave --profile out");
        }
        changes::must_leave_profile(&self.protocols.changes)?;
        let mut scenario = self.edited(|spec| spec.protocol.profile = Some(profile.to_owned()))?;
        scenario.overrides.extend(["--profile".to_owned(), scenario.profile().name.to_owned()]);
        Ok(scenario)
    }

    /// The same scenario with nodes of your own in place of its protocol, whose name results
    /// still carry. A [`Protocol`](crate::Protocol) has a name, profiles and settings of its own.
    pub fn with_node<N: Node + 'static>(mut self, config: N::Config) -> Self
    where
        N::Config: Send + Sync,
    {
        self.nodes = Custom::<N>::new(config).into();
        self.model.programs = None;
        self.stand_ins = true;
        self.target = Arc::default();
        self
    }

    /// The same scenario on another engine. One with a `[schedule]` or with unmodified programs
    /// stays on [`Engine::Fast`].
    pub fn with_engine(mut self, engine: Engine) -> Self {
        if self.spec.schedule.is_some() || self.has_programs() {
            return self;
        }
        Arc::make_mut(&mut self.spec).engine = Some(engine);
        self.model.engine = engine;
        self.overrides.extend(["--engine".to_owned(), engine.to_string()]);
        self
    }

    /// The same scenario, in which what unmodified programs write under `folder` is really written.
    /// All else that they write is gone after the run.
    pub fn keeping(mut self, folder: impl AsRef<Path>) -> Result<Self> {
        let shown = folder.as_ref().display();
        let Some(job) = &mut self.model.programs else {
            return fail("only unmodified programs write files", "give a command after --");
        };
        match folder.as_ref().canonicalize() {
            Ok(whole) if whole.is_dir() && whole.parent().is_some() => {
                Arc::make_mut(job).keep.push(whole)
            }
            _ => return fail(format!("cannot keep {shown}"), "name a folder that exists, below /"),
        }
        Ok(self)
    }

    /// Whether it runs unmodified programs, and not a protocol.
    pub fn has_programs(&self) -> bool {
        self.model.programs.is_some()
    }

    /// Fails if the job is too large for an engine that was named. A run of such a job ends at once, with the
    /// violation `too-large`.
    pub fn must_fit_engine(&self) -> Result<()> {
        runner::must_fit_engine(&self.model)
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
        ProfileName::of(&self.model.protocol)
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.model.size()
    }

    /// The host that a rank runs on.
    pub fn host_of(&self, rank: Rank) -> Option<&wireup_protocol::host::Host> {
        let topology = &self.model.topology;
        topology.rank_hosts.get(rank.index()).map(|&host| &*topology.machine(host).host)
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
        for place in [&mut spec.protocol.directory, &mut spec.hosting.directory] {
            if let Some(directory) = place
                && let Ok(folder) = Path::new(".").join(folder).canonicalize()
                && let Some(Ok(way)) = pathdiff::diff_paths(&directory, folder)
                    .map(|way| way.into_os_string().into_string())
            {
                *directory = way;
            }
            place.take_if(|way| way.is_empty());
        }
        writer::document(&spec)
    }

    /// Simulates one seed.
    pub fn run(&self, seed: u64) -> RunResult {
        self.simulate_alone(seed, None).expect("only writing a trace can fail")
    }

    /// Simulates one seed, and writes every input, output and fault to `trace` as JSON lines.
    pub fn run_traced(&self, seed: u64, trace: &mut dyn Write) -> io::Result<RunResult> {
        self.simulate_alone(seed, Some(Sink::Lines(trace)))
    }

    /// Simulates one seed up to a time or a step, and says how each rank then stands.
    pub fn run_until(&self, seed: u64, stop: Stop) -> Result<Standing> {
        if self.has_programs() {
            return fail(
                "unmodified programs cannot be stopped",
                "set `time_limit` to see their stacks",
            );
        } else if self.model.schedule.is_some() && matches!(stop, Stop::Time(_)) {
            return fail("a [schedule] goes by steps, and not by time", "give a step's number");
        }
        self.must_fit_engine()?;
        let model = Model { stop: Some(stop), ..self.model_for(seed).into_owned() };
        Ok(runner::inspect(&model, &self.nodes, seed))
    }

    /// A run that is no part of a sweep, so that each listed fault must strike in it.
    pub(crate) fn simulate_alone(&self, seed: u64, trace: Option<Sink>) -> io::Result<RunResult> {
        self.simulate_beating(seed, trace, &Heartbeat::default())
    }

    fn simulate_beating(
        &self,
        seed: u64,
        trace: Option<Sink>,
        heartbeat: &Heartbeat,
    ) -> io::Result<RunResult> {
        let mut result = self.simulate(seed, trace, heartbeat)?;
        result.require_faults();
        self.model.expect.require_marks(&mut result);
        Ok(result)
    }

    pub(crate) fn simulate(
        &self,
        seed: u64,
        trace: Option<Sink>,
        heartbeat: &Heartbeat,
    ) -> io::Result<RunResult> {
        let target = self.has_chaos().then(|| self.target(heartbeat));
        if let Some(why) = target.and_then(|target| target.unfinished.clone()) {
            return Ok(runner::broken_run(&self.model, seed, why));
        }
        runner::simulate(&self.model_for(seed), &self.nodes, seed, trace, heartbeat)
    }

    /// The model with the faults that the seed draws, after the file's own.
    pub(crate) fn model_for(&self, seed: u64) -> Cow<'_, Model> {
        if !self.has_chaos() {
            return Cow::Borrowed(&self.model);
        }
        let drawn = faults::compile(&self.draw_faults(seed), &self.model.topology, &self.names)
            .expect("chaos draws only valid faults");
        let drawn = drawn.into_iter().map(|fault| Fault { required: false, ..fault });
        let faults = self.model.faults.iter().cloned().chain(drawn).collect();
        Cow::Owned(Model { faults, ..self.model.clone() })
    }

    /// Whether the file says how its hosts are cabled, and does not leave that to their subnets.
    pub(crate) fn lists_its_cabling(&self) -> bool {
        self.spec.network.segments.is_some()
    }

    /// The entries of `[protocol.mca]`, as a command line would give them.
    pub(crate) fn mca_as_written(&self) -> Vec<(String, String)> {
        let text = |value: &toml::Value| {
            value.as_str().map_or_else(|| value.to_string(), |text| text.replace(' ', ""))
        };
        self.spec.protocol.mca.iter().map(|(key, value)| (key.clone(), text(value))).collect()
    }

    /// Whether each seed draws faults of its own.
    pub(crate) fn has_chaos(&self) -> bool {
        self.spec.chaos.is_some()
    }

    pub(crate) fn draw_faults(&self, seed: u64) -> Vec<FaultSpec> {
        let Some(chaos) = &self.spec.chaos else { return Vec::new() };
        let target = self.target(&Heartbeat::default());
        chaos::draw(chaos, &self.model.topology, self.model.protocol.carriers, target, seed)
    }

    fn target(&self, heartbeat: &Heartbeat) -> &chaos::Target {
        self.target.get_or_init(|| runner::rehearse(&self.model, &self.nodes, heartbeat))
    }

    /// The same nodes in another scenario.
    fn respecified(&self, spec: Spec) -> Result<Self> {
        let mut other = Self::compile(spec, &self.protocols)?;
        other.overrides.clone_from(&self.overrides);
        other.files = self.files.clone();
        if self.stand_ins {
            other.nodes = self.nodes.clone();
            other.stand_ins = true;
        }
        Ok(other)
    }

    pub(crate) fn read(text: &str, file: Option<&Path>, protocols: &Protocols) -> Result<Self> {
        changes::read(text, &protocols.changes, |text| Self::read_as_it_is(text, file, protocols))
    }

    fn read_as_it_is(text: &str, file: Option<&Path>, protocols: &Protocols) -> Result<Self> {
        let read = || {
            let mut spec = format::read_spec(text, file)?;
            protocols.command.iter().try_for_each(|command| command.put_in(&mut spec))?;
            let mut files = format::import_captures(&mut spec, file)?;
            files.extend(file.map(Path::to_owned));
            let scenario = Self::compile(spec, protocols)?;
            if let Nodes::Program(exec) = &scenario.nodes {
                files.extend(exec.files());
            }
            Ok(Self { files: files.into(), ..scenario })
        };
        read().map_err(|error: ScenarioError| error.in_file(file, text))
    }

    pub(crate) fn compile(mut spec: Spec, protocols: &Protocols) -> Result<Self> {
        let Choice { protocol, nodes } = if spec.programs.is_empty() {
            protocols.choose(&spec.protocol, false).under("protocol")?
        } else {
            spec.protocol = Default::default();
            spec.workload = Default::default();
            spec.times = Default::default();
            protocols.host(&spec.programs).under("programs")?
        };
        let (model, names) = format::compile(&spec, protocol)?;
        if model.programs.is_some() {
            spec.engine = None;
        } else if model.schedule.is_some() {
            spec.engine = Some(model.engine);
        }
        let changes = protocols.changes.iter().flat_map(|it| ["--set".to_owned(), it.to_string()]);
        let mut overrides: Vec<String> = changes.collect();
        match &protocols.command {
            Some(command) => {
                overrides.extend(["--".to_owned()].into_iter().chain(command.words.clone()))
            }
            None => overrides.extend(nodes.is_program().then(|| "--allow-exec".to_owned())),
        }
        Ok(Self {
            spec: Arc::new(spec),
            model,
            overrides,
            files: Arc::default(),
            names: Arc::new(names),
            target: Arc::default(),
            protocols: protocols.clone(),
            nodes,
            stand_ins: false,
        })
    }
}
