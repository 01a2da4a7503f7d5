//! The end of a run: gathering what the verdict needs.

use std::io;

use wireup_protocol::job::{Ending, Report, RunResult};
use wireup_protocol::{Input, Link, Node, Output, Rank};

use super::World;
use crate::clock::Micros;
use crate::sockets::Sockets;

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn conclude(mut self, elapsed: Micros) -> io::Result<RunResult> {
        let ranks = || (0..self.scenario.size()).map(Rank);
        if self.budget == 0 {
            let busiest = ranks()
                .max_by_key(|rank| self.processes[rank.index()].inputs_handled)
                .unwrap_or(Rank(0));
            self.violation(
                busiest,
                "livelock",
                format!("the job was still busy after {} events", self.events_allowed),
            );
        } else if !self.verdict.has_failed() {
            self.test_invariants(true);
            let hung = !self.verdict.is_done();
            (0..self.scenario.size()).for_each(|rank| self.audit(Rank(rank), hung));
        }

        let (mut ending, mut leaks) = (Ending::default(), Vec::new());
        ending.links_per_rail = self.scenario.settings.mca.links();
        self.audit_streams(&mut ending.links, &mut leaks);
        self.audit_queue_pairs(&mut ending.links, &mut leaks);
        self.audit_datagrams(&mut ending.links);

        // A job that was cut short, or a rank that is stuck or paused, may not have got round to closing.
        if self.verdict.is_done() && !self.is_cut_short() {
            leaks.retain(|(rank, _)| self.processes[rank.index()].pauses == 0);
            for (rank, other) in leaks {
                self.violation(
                    rank,
                    "handle-leak",
                    format!("it never closed its dead connection with {other}"),
                );
            }
        }
        for (rank, process) in
            (0..).map(Rank).zip(&self.processes).filter(|(_, process)| process.node.is_some())
        {
            ending.awaited.extend(process.worker.awaited().map(|(peer, what)| (rank, peer, what)));
        }

        // A large job's result takes the place of its connections.
        drop((self.connections, self.segments, self.sockets));
        let Self { verdict, notes, processes, scenario, trace, .. } = self;
        let hung = !verdict.has_failed();
        let mut result = verdict.conclude(ending, |rank, peer| {
            notes.explain(rank, peer, hung, &processes, &scenario.topology)
        });
        result.elapsed_ns = elapsed * 1000;
        result.trace_hash = trace.finish()?;
        Ok(result)
    }

    /// Only what a node reports counts, so that nothing it does now can change the outcome.
    fn audit(&mut self, rank: Rank, hung: bool) {
        let process = &mut self.processes[rank.index()];
        // A paused node has not seen what is waiting for it, so its account would mislead.
        let hung = hung && process.pauses == 0;
        let Some(node) = &mut process.node else { return };
        if let Err(panic) =
            self.pulse.watch(|| node.get_mut().handle(Input::Audit { hung }, &mut process.out))
        {
            return self.panicked(rank, panic);
        }
        for output in process.out.outputs().drain(..) {
            match output {
                Output::Warn { peer, detail } => {
                    self.verdict.report(rank, Report::Diagnosis { peer, detail })
                }
                Output::Violation { name, detail } => {
                    self.verdict.report(rank, Report::Violation { name, detail })
                }
                Output::Credits { link: Link::QueuePair(qp), held, granted, starved } => {
                    if let Some(end) = process.queue_pairs.get(qp.0) {
                        self.queue_pairs[end].credits = Some((held, granted, starved));
                    }
                }
                _ => {}
            }
        }
    }
}
