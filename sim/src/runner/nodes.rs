//! From a scenario's nodes, whatever their type, and an engine to a world.

use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use wireup_protocol::builtin::{Builtin, Settings};
use wireup_protocol::host::Host;
use wireup_protocol::job::RunResult;
use wireup_protocol::{Boot, Carrier, Node, Out, Shared};

use super::any::{self, AnyTimer, Running};
use super::position::{self, AnyPosition};
use crate::engine::hosting::Supervisor;
use crate::engine::{Allowance, Run, World, replay};
use crate::external::{Exec, External, Remembered};
use crate::format::error::{Result, fail};
use crate::kernel::{FastPipe, TurmoilPipe};
use crate::model::Engine;

/// A type of node and its configuration.
#[derive(Clone, Debug)]
pub(crate) enum Nodes {
    Builtin(Shared<Settings>),
    Custom(Arc<dyn Runner>),
    Program(Exec),
    /// There are none: the model has unmodified programs.
    Hosted(Arc<dyn Supervisor>),
}

impl Nodes {
    pub(super) fn run(&self, run: Run) -> io::Result<RunResult> {
        match self {
            Self::Builtin(settings) => self::run::<Builtin>(settings, run),
            Self::Custom(custom) => custom.run(run),
            Self::Program(exec) => self::run::<External>(exec, run),
            Self::Hosted(supervisor) => super::hosted::run(supervisor, run),
        }
    }

    pub(crate) fn start(&self, boot: &Boot, out: &mut Out<AnyTimer>) -> Box<dyn Running> {
        match self {
            Self::Builtin(settings) => any::start::<Builtin>(settings, boot, out),
            Self::Custom(custom) => custom.start(boot, out),
            // Its replay is what shows whether a real run was deterministic.
            Self::Program(exec) => any::start::<External>(&exec.without_twins(), boot, out),
            Self::Hosted(_) => unreachable!("a real run's file has a protocol"),
        }
    }

    pub(crate) fn stepped<'a>(
        &'a self,
        run: Run<'a, 'a>,
        allowance: Allowance,
    ) -> Option<AnyPosition<'a>> {
        match self {
            Self::Builtin(settings) => Some(position::start::<Builtin>(settings, run, allowance)),
            Self::Custom(custom) => custom.stepped(run, allowance),
            Self::Program(exec) => Some(position::start::<Remembered>(exec, run, allowance)),
            Self::Hosted(_) => None,
        }
    }

    pub(crate) fn must_be_checkable(&self) -> Result<()> {
        match self {
            Self::Custom(custom) if !custom.is_checkable() => fail(
                "check needs nodes that it can copy and hash",
                "derive Clone and Hash for the node, and register it with Protocol::checkable",
            ),
            Self::Program(exec) if !exec.is_reusable() => fail(
                "check starts a program afresh thousands of times",
                "have `start` make it forget everything, and say \"reusable\":true in its greeting",
            ),
            Self::Hosted(_) => {
                fail("check cannot copy the state of an unmodified program", "use `wireup sweep`")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn marks(&self) -> Vec<String> {
        let marks = match self {
            Self::Builtin(settings) => Builtin::marks(settings),
            Self::Custom(custom) => custom.marks(),
            Self::Program(exec) => return exec.marks(),
            Self::Hosted(_) => Vec::new(),
        };
        marks.into_iter().map(str::to_owned).collect()
    }

    /// What the nodes may send over. Only a built-in protocol says.
    pub(crate) fn carriers(&self) -> &'static [Carrier] {
        match self {
            Self::Builtin(settings) => settings.profile().carriers(),
            Self::Custom(_) | Self::Program(_) => Carrier::ALL,
            Self::Hosted(_) => &[Carrier::Streams, Carrier::Datagrams],
        }
    }

    pub(crate) fn links_per_rail(&self) -> Option<u32> {
        match self {
            Self::Builtin(settings) => Builtin::links_per_rail(settings),
            Self::Custom(custom) => custom.links_per_rail(),
            Self::Program(exec) => External::links_per_rail(exec),
            Self::Hosted(_) => None,
        }
    }

    pub(crate) fn names(&self, host: &Host) -> Vec<String> {
        match self {
            Self::Builtin(settings) => Builtin::names(settings, host),
            Self::Custom(custom) => custom.names(host),
            Self::Program(_) | Self::Hosted(_) => Vec::new(),
        }
    }

    /// The files that hold the nodes' code, unless wireup's version says what it is.
    pub(crate) fn code(&self) -> Vec<PathBuf> {
        match self {
            Self::Builtin(_) | Self::Hosted(_) => Vec::new(),
            Self::Custom(_) => std::env::current_exe().into_iter().collect(),
            Self::Program(exec) => exec.files(),
        }
    }

    pub(crate) fn is_program(&self) -> bool {
        matches!(self, Self::Program(_) | Self::Hosted(_))
    }
}

fn run<N: Node>(config: &N::Config, run: Run) -> io::Result<RunResult> {
    if let Some(schedule) = &run.model.schedule {
        return replay::<N>(config, run, schedule);
    }
    match run.model.engine {
        Engine::Turmoil => World::<N, TurmoilPipe>::run(config, run),
        Engine::Fast => World::<N, FastPipe>::run(config, run),
    }
}

/// A user's node type and its configuration, with the type erased.
pub(crate) trait Runner: Send + Sync {
    fn run(&self, run: Run) -> io::Result<RunResult>;
    fn start(&self, boot: &Boot, out: &mut Out<AnyTimer>) -> Box<dyn Running>;
    fn marks(&self) -> Vec<&'static str>;
    fn links_per_rail(&self) -> Option<u32>;
    fn names(&self, host: &Host) -> Vec<String>;
    fn is_checkable(&self) -> bool;
    fn stepped<'a>(&'a self, run: Run<'a, 'a>, allowance: Allowance) -> Option<AnyPosition<'a>>;
}

type StartStepped<C> = for<'a> fn(&'a C, Run<'a, 'a>, Allowance) -> AnyPosition<'a>;

pub(crate) struct Custom<N: Node> {
    config: N::Config,
    stepped: Option<StartStepped<N::Config>>,
}

impl<N: Node> Custom<N> {
    pub(crate) fn new(config: N::Config) -> Self {
        Self { config, stepped: None }
    }

    pub(crate) fn checkable(config: N::Config) -> Self
    where
        N: Clone + Hash + 'static,
    {
        Self { config, stepped: Some(position::start::<N>) }
    }
}

impl<N: Node<Config: Send + Sync> + 'static> From<Custom<N>> for Nodes {
    fn from(custom: Custom<N>) -> Self {
        Self::Custom(Arc::new(custom))
    }
}

impl<N: Node<Config: Send + Sync> + 'static> Runner for Custom<N> {
    fn run(&self, run: Run) -> io::Result<RunResult> {
        self::run::<N>(&self.config, run)
    }

    fn start(&self, boot: &Boot, out: &mut Out<AnyTimer>) -> Box<dyn Running> {
        any::start::<N>(&self.config, boot, out)
    }

    fn marks(&self) -> Vec<&'static str> {
        N::marks(&self.config)
    }

    fn links_per_rail(&self) -> Option<u32> {
        N::links_per_rail(&self.config)
    }

    fn names(&self, host: &Host) -> Vec<String> {
        N::names(&self.config, host)
    }

    fn is_checkable(&self) -> bool {
        self.stepped.is_some()
    }

    fn stepped<'a>(&'a self, run: Run<'a, 'a>, allowance: Allowance) -> Option<AnyPosition<'a>> {
        self.stepped.map(|start| start(&self.config, run, allowance))
    }
}

impl fmt::Debug for dyn Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Runner")
    }
}
