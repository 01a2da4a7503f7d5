//! One node type for every protocol, so that a real run's driver needs no other.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use wireup_protocol::{Boot, Input, Node, Out, Output, Reason};

use super::Nodes;
use crate::watchdog::{Panic, catch};

/// A node of whichever protocol a [`JobFile`](crate::JobFile) names, for a real run or a replay.
/// A panic in it becomes the violation `panic`, as in a simulation.
pub struct AnyNode(Option<Box<dyn Running>>);

/// The configuration of an [`AnyNode`], from [`JobFile::config`](crate::JobFile::config).
#[derive(Clone, Debug)]
pub struct AnyConfig(pub(crate) Nodes);

/// The timer of an [`AnyNode`]. It serialises as the timer that it stands for does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnyTimer(String);

impl AnyTimer {
    fn of(timer: &(impl Serialize + std::fmt::Debug)) -> Self {
        let value = serde_json::to_value(timer).unwrap_or_else(|_| format!("{timer:?}").into());
        Self(value.to_string())
    }
}

impl std::fmt::Debug for AnyTimer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for AnyTimer {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<Value>(&self.0).map_err(serde::ser::Error::custom)?.serialize(to)
    }
}

impl<'de> Deserialize<'de> for AnyTimer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(|value| Self(value.to_string()))
    }
}

impl Node for AnyNode {
    type Config = AnyConfig;
    type Timer = AnyTimer;

    fn start(config: &AnyConfig, boot: &Boot, out: &mut Out<AnyTimer>) -> Self {
        Self(catch(|| config.0.start(boot, out)).map_err(|panic| report(panic, out)).ok())
    }

    fn handle(&mut self, input: Input<AnyTimer>, out: &mut Out<AnyTimer>) {
        if let Some(Err(panic)) = self.0.as_mut().map(|node| catch(|| node.handle(input, out))) {
            self.0 = None;
            report(panic, out);
        }
    }

    fn links_per_rail(config: &AnyConfig) -> Option<u32> {
        config.0.links_per_rail()
    }

    fn names(config: &AnyConfig, host: &wireup_protocol::host::Host) -> Vec<String> {
        config.0.names(host)
    }
}

fn report(panic: Panic, out: &mut Out<AnyTimer>) {
    out.cause(panic.place).violation("panic", panic.text.clone());
    out.fail(None, Reason::Crashed, panic.text);
}

pub(crate) trait Running {
    fn handle(&mut self, input: Input<AnyTimer>, out: &mut Out<AnyTimer>);
}

pub(super) fn start<N: Node + 'static>(
    config: &N::Config,
    boot: &Boot,
    out: &mut Out<AnyTimer>,
) -> Box<dyn Running> {
    let mut own = Out::default();
    let node = N::start(config, boot, &mut own);
    let mut wrapped = Box::new(Wrapped { node, out: own, timers: BTreeMap::new() });
    wrapped.pass_on(out);
    wrapped
}

struct Wrapped<N: Node> {
    node: N,
    out: Out<N::Timer>,
    /// Those that are running, so that the node's own type need not be deserialisable.
    timers: BTreeMap<AnyTimer, N::Timer>,
}

impl<N: Node> Wrapped<N> {
    fn pass_on(&mut self, out: &mut Out<AnyTimer>) {
        for output in self.out.outputs().drain(..) {
            let starts = matches!(output, Output::SetTimer { .. });
            out.outputs().push(output.map_timer(|timer| {
                let name = AnyTimer::of(&timer);
                if starts {
                    self.timers.insert(name.clone(), timer);
                } else {
                    self.timers.remove(&name);
                }
                name
            }));
        }
    }
}

impl<N: Node> Running for Wrapped<N> {
    fn handle(&mut self, input: Input<AnyTimer>, out: &mut Out<AnyTimer>) {
        // Only a damaged recording fires a timer that is not running.
        if matches!(&input, Input::Fired(name) if !self.timers.contains_key(name)) {
            return;
        }
        let input = input.map_timer(|name| self.timers.remove(&name).expect("it is running"));
        self.node.handle(input, &mut self.out);
        self.pass_on(out);
    }
}
