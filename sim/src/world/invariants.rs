//! The protocol's own invariants across ranks.

use std::collections::BTreeMap;

use wireup_protocol::{Node, Rank};

use super::World;
use crate::sockets::Sockets;

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    /// Each is reported once, since it mostly stays broken.
    pub(super) fn test_invariants(&mut self, at_end: bool) {
        if self.unbroken.is_empty() {
            return;
        }
        let running = (0..).map(Rank).zip(&self.processes);
        let nodes: BTreeMap<Rank, &N> = running
            .filter_map(|(rank, process)| Some((rank, process.node.as_ref()?.get())))
            .collect();
        let mut broken = Vec::new();
        self.unbroken.retain(|invariant| {
            broken.push(match self.pulse.watch(|| invariant.test(&nodes, at_end)) {
                Ok(Ok(())) => return true,
                Ok(Err((rank, detail))) => (rank, invariant.name(), detail),
                Err(panic) => (Rank(0), "panic", panic),
            });
            false
        });
        for (rank, name, detail) in broken {
            self.violation(rank, name, detail);
        }
    }
}
