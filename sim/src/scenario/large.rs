//! What a large job needs: another engine, enough memory, and word of how far it has got.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use wireup_protocol::job::RunResult;

use super::Scenario;
use crate::format::spec::ExpectSpec;
use crate::model::Engine;
use crate::runner::Nodes;
use crate::watchdog::Heartbeat;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A rank with its host, before it has any peer.
const LEAST_BYTES_PER_RANK: u64 = 1500;
/// What the workload keeps of a peer, whatever the protocol does.
const LEAST_BYTES_PER_PAIR: u64 = 32;
/// A miniature has up to so many hosts of each kind, and ranks on each.
const FEW: (u32, u32) = (12, 2);

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RunProgress {
    /// The inputs that the nodes have been given.
    pub inputs: u64,
    /// How many there will be, if each pair of ranks takes as many as in a small job without faults.
    pub expected: Option<u64>,
}

impl Scenario {
    /// Whether it names no engine, and is so large that it runs on [`Engine::Fast`].
    pub fn has_outgrown_turmoil(&self) -> bool {
        self.spec.engine.is_none() && self.model.engine == Engine::Fast && !self.has_programs()
    }

    /// A run takes at least so many bytes, beside the scenario itself.
    pub fn least_memory(&self) -> u64 {
        let per_pair = match &self.nodes {
            Nodes::Builtin(settings) => settings.least_bytes_per_pair(),
            _ => LEAST_BYTES_PER_PAIR,
        };
        u64::from(self.size()) * LEAST_BYTES_PER_RANK + self.model.workload.pair_count() * per_pair
    }

    /// As [`Scenario::run`], while another thread calls `watch` twice a second. A program's run is
    /// not watched.
    pub fn run_with_progress(
        &self,
        seed: u64,
        mut watch: impl FnMut(RunProgress) + Send,
    ) -> RunResult {
        if self.nodes.is_program() {
            return self.run(seed);
        }
        let heartbeat = &Heartbeat::default();
        let (running, has_ended) = mpsc::channel::<()>();
        let watcher = move || {
            let mut expected = None;
            while has_ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let expected = *expected.get_or_insert_with(|| self.expected_inputs());
                watch(RunProgress { inputs: heartbeat.calls(), expected });
            }
        };
        std::thread::scope(|scope| {
            // Without a thread to spare, the run goes unwatched.
            let _ = std::thread::Builder::new().spawn_scoped(scope, watcher);
            let _running = running;
            self.simulate_beating(seed, None, heartbeat).expect("only writing a trace can fail")
        })
    }

    /// None for a job that cannot be made much smaller, such as one that lists its pairs.
    fn expected_inputs(&self) -> Option<u64> {
        let miniature = self.edited(|spec| {
            (spec.faults, spec.chaos, spec.expect) = (Vec::new(), None, ExpectSpec::default());
            spec.engine = Some(Engine::Fast);
            for host in &mut spec.hosts {
                host.count = host.count.map(|count| count.min(FEW.0));
                host.ranks = host.ranks.map(|ranks| ranks.min(FEW.1));
            }
        });
        let miniature = miniature.ok()?;
        let [few, all] = [&miniature, self].map(|it| it.model.workload.pair_count());
        if few == 0 || few > all / 10 {
            return None;
        }
        let heartbeat = Heartbeat::default();
        let unlogged = tracing::subscriber::NoSubscriber::new();
        let run =
            tracing::subscriber::with_default(unlogged, || miniature.run_caught(0, &heartbeat));
        run.is_clean().then(|| heartbeat.calls().saturating_mul(all) / few)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miniature_foretells_the_inputs_within_a_tenth() {
        for (hosts, pattern) in [(48, "all-to-all"), (300, "neighbours"), (300, "incast")] {
            let scenario = Scenario::parse(&format!(
                "engine = 'fast'\nprotocol.name = 'tcp'\nworkload.pattern = '{pattern}'\n[[hosts]]\n\
                 name = 'n'\ncount = {hosts}\ninterfaces = [{{ name = 'eth0', addrs = ['10.0.0.1/8'] }}]"
            ));
            let (scenario, heartbeat) = (scenario.unwrap(), Heartbeat::default());
            assert!(scenario.run_caught(0, &heartbeat).passed);
            let (expected, real) = (scenario.expected_inputs().unwrap(), heartbeat.calls());
            assert!(expected.abs_diff(real) < real / 10, "{pattern}: {expected} for {real}");
        }
    }
}
