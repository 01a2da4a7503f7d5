//! From a node type and an engine to a world.

use std::{fmt, io};

use wireup_protocol::Node;
use wireup_protocol::job::RunResult;

use super::Engine;
use crate::sockets::{FastSockets, TurmoilSockets};
use crate::world::{Run, World};

pub(super) fn run<N: Node>(config: &N::Config, run: Run) -> io::Result<RunResult> {
    match run.scenario.spec.engine {
        Engine::Turmoil => World::<N, TurmoilSockets>::new(config, run).run(),
        Engine::Fast => World::<N, FastSockets>::new(config, run).run(),
    }
}

/// A user's node type and its configuration, with the type erased.
pub(crate) trait Runner: Send + Sync {
    fn run(&self, run: Run) -> io::Result<RunResult>;
    fn marks(&self) -> Vec<&'static str>;
}

pub(super) struct Custom<N: Node>(pub(super) N::Config);

impl<N: Node<Config: Send + Sync>> Runner for Custom<N> {
    fn run(&self, run: Run) -> io::Result<RunResult> {
        self::run::<N>(&self.0, run)
    }

    fn marks(&self) -> Vec<&'static str> {
        N::marks(&self.0)
    }
}

impl fmt::Debug for dyn Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Runner")
    }
}
