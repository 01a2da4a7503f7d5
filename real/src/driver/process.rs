//! A node with its worker and its ledger: everything about a rank that does no I/O. A live run and
//! a replay both go through it.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use wireup_protocol::job::{Report, Turn, Worker, Workload};
use wireup_protocol::{Boot, Input, Node, Out, Output, Shared};
use xxhash_rust::xxh3::Xxh3Default;

use super::ledger::Ledger;
use crate::clock::Stamp;
use crate::control::{Account, Ending};

pub(crate) struct Process<N: Node> {
    node: N,
    out: Out<N::Timer>,
    boot: Boot,
    worker: Worker,
    ledger: Ledger,
    digest: Xxh3Default,
    /// What the worker wants the node to be told.
    pub(crate) inputs: VecDeque<Input<N::Timer>>,
    /// What the coordinator must hear now, and what can wait for the account.
    pub(crate) reports: Vec<Report>,
    marks: Vec<Report>,
}

impl<N: Node> Process<N> {
    pub(crate) fn start(config: &N::Config, workload: &Shared<Workload>, boot: Boot) -> Self {
        let mut out = Out::default();
        Self {
            node: N::start(config, &boot, &mut out),
            out,
            worker: Worker::new(workload, boot.rank, boot.incarnation),
            boot,
            ledger: Ledger::default(),
            digest: Xxh3Default::new(),
            inputs: VecDeque::new(),
            reports: Vec::new(),
            marks: Vec::new(),
        }
    }

    pub(crate) fn handle(&mut self, now: Stamp, input: Input<N::Timer>) {
        self.ledger.input(now, &input);
        self.node.handle(input, &mut self.out);
    }

    pub(crate) fn take_turn(&mut self, now: Stamp, turn: Turn) {
        self.worker.take_turn(turn, &mut self.inputs, &mut self.reports);
        self.sort_reports(now, 0);
    }

    /// What the node has asked since it was last drained.
    pub(crate) fn outputs(&mut self) -> &[Output<N::Timer>] {
        self.out.outputs()
    }

    /// Gives the application its share of the outputs, and leaves the rest in `to_perform`.
    pub(crate) fn drain(&mut self, now: Stamp, to_perform: &mut Vec<Output<N::Timer>>) {
        let before = self.reports.len();
        for output in self.out.outputs().drain(..) {
            self.ledger.output(now, &output);
            // A message's bytes were covered when they were written or read.
            match &output {
                Output::Deliver { peer, message } => (peer, message.tag).hash(&mut self.digest),
                output => output.hash(&mut self.digest),
            }
            match output {
                Output::Ready
                | Output::LinkUp { .. }
                | Output::LinkDown { .. }
                | Output::PeerRestarted { .. }
                | Output::Failed { .. }
                | Output::Deliver { .. }
                | Output::Warn { .. }
                | Output::Violation { .. }
                | Output::Mark { .. } => {
                    self.worker.observe(output, &mut self.inputs, &mut self.reports)
                }
                output => to_perform.push(output),
            }
        }
        self.sort_reports(now, before);
    }

    /// Asks the node for its last words, and closes the books.
    pub(crate) fn end(mut self, ending: Ending) -> Account {
        self.node.handle(Input::Audit { hung: ending.hung }, &mut self.out);
        let mut account = self.ledger.close(&self.boot, ending);
        account.reports.append(&mut self.marks);
        for output in self.out.outputs().drain(..) {
            account.reports.extend(match output {
                Output::Warn { peer, detail } => Some(Report::Diagnosis { peer, detail }),
                Output::Violation { name, detail } => Some(Report::Violation { name, detail }),
                _ => None,
            });
        }
        account.awaited = self.worker.awaited().collect();
        account.digest = self.digest.finish();
        account
    }

    fn sort_reports(&mut self, now: Stamp, from: usize) {
        const MOST_MARKS: usize = 1 << 20;
        if self.reports[from..].contains(&Report::Done) {
            self.ledger.done(now);
        }
        self.marks.extend(
            self.reports.extract_if(from.., |report| matches!(report, Report::Mark { .. })),
        );
        self.marks.truncate(MOST_MARKS);
    }
}
