//! What it takes to draw a run: its events, its faults and its cabling.

use std::time::Duration;

use toml::Value;
use wireup_protocol::host::Host;
use wireup_protocol::job::RunResult;
use wireup_protocol::observe::{Event, Observer};
use wireup_protocol::text::list;

use super::Scenario;
use crate::format::spec::FaultSpec;
use crate::model::faults::FaultName;
use crate::trace::Sink;

impl Scenario {
    /// Simulates one seed as [`run`](Self::run) does, and tells `observer` of every event in order.
    pub fn run_observed(&self, seed: u64, observer: &mut Observer<'_>) -> RunResult {
        // These only move a rank's start, so the run itself has no event for them.
        let faults = self.all_faults(seed).enumerate();
        for (index, _) in faults.filter(|(_, fault)| fault.kind == FaultName::LateStart) {
            observer(Duration::ZERO, Event::FaultStarts(index));
        }
        self.simulate_alone(seed, Some(Sink::Observer(observer)))
            .expect("only writing a trace can fail")
    }

    /// A line for each fault, in the order of their indices: the file's own, then the seed's.
    pub fn describe_faults(&self, seed: u64) -> Vec<String> {
        self.all_faults(seed).map(|fault| describe(&fault)).collect()
    }

    /// Every host, routers included, in the order of their ranks. With each come its number of
    /// ranks and, for each interface, a number for the segment that it is plugged into.
    #[doc(hidden)]
    pub fn cabling(&self) -> impl Iterator<Item = (&Host, u32, Vec<Option<u32>>)> {
        self.model.topology.machines.iter().map(|machine| {
            let segments = machine.cables.iter().map(|cable| cable.segment).collect();
            (&*machine.host, machine.ranks, segments)
        })
    }

    fn all_faults(&self, seed: u64) -> impl Iterator<Item = FaultSpec> {
        self.spec.faults.iter().cloned().chain(self.draw_faults(seed))
    }
}

/// Such as `link-down (on node1/eth0, until 2s)`.
fn describe(fault: &FaultSpec) -> String {
    let mut keys = toml::Table::try_from(fault).expect("a scenario is plain data");
    keys.remove("kind");
    if keys.is_empty() {
        fault.kind.to_string()
    } else {
        format!("{} {}", fault.kind, words(&keys.into()))
    }
}

fn words(value: &Value) -> String {
    let entry = |(key, value): (&String, &Value)| match value {
        Value::Boolean(true) => key.clone(),
        value => format!("{key} {}", words(value)),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Table(keys) => format!("({})", list(keys.iter().map(entry))),
        Value::Array(items) => {
            let joint = if items.iter().any(Value::is_array) { " and " } else { " + " };
            items.iter().map(words).collect::<Vec<_>>().join(joint)
        }
        other => other.to_string(),
    }
}
