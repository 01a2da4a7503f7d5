//! A rank's host with its ledger: everything about a rank that does no I/O. A live run and a replay
//! both go through it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use wireup_protocol::job::{Mailbox, RankHost, Report, Request, Turn, Workload};
use wireup_protocol::{Boot, Input, Node, Output, Shared};
use xxhash_rust::xxh3::Xxh3Default;

use super::ledger::Ledger;
use crate::clock::Stamp;
use crate::control::{Account, Ending};

pub(crate) struct Process<N: Node> {
    host: RankHost<N>,
    /// Its reports are those that the coordinator must hear now.
    pub(crate) mail: Mailbox<N::Timer>,
    boot: Boot,
    ledger: Ledger,
    digest: Xxh3Default,
    /// They can wait for the account.
    marks: Vec<Report>,
    counts: BTreeMap<Cow<'static, str>, u64>,
}

impl<N: Node> Process<N> {
    pub(crate) fn start(config: &N::Config, workload: &Shared<Workload>, boot: Boot) -> Self {
        let mut mail = Mailbox::default();
        let _span = tracing::info_span!("at", rank = boot.rank.0).entered();
        Self {
            host: RankHost::start(config, &boot, workload, &mut mail),
            mail,
            boot,
            ledger: Ledger::default(),
            digest: Xxh3Default::new(),
            marks: Vec::new(),
            counts: BTreeMap::new(),
        }
    }

    pub(crate) fn handle(&mut self, now: Stamp, input: Input<N::Timer>) {
        self.ledger.input(now, &input);
        // What a program prints on stderr is logged within it.
        let _span = tracing::info_span!("at", rank = self.boot.rank.0).entered();
        self.host.handle(input, &mut self.mail);
    }

    pub(crate) fn take_turn(&mut self, now: Stamp, turn: Turn) {
        self.host.take_turn(turn, &mut self.mail);
        self.sort_reports(now, 0);
    }

    pub(crate) fn end_idling(&mut self, now: Stamp) {
        let before = self.mail.reports.len();
        self.host.end_idling(&mut self.mail);
        self.sort_reports(now, before);
    }

    /// What the driver must do about one of the outputs in the mailbox, if anything.
    pub(crate) fn admit(
        &mut self,
        now: Stamp,
        mut output: Output<N::Timer>,
    ) -> Option<Request<N::Timer>> {
        self.ledger.output(now, &output);
        // A message's bytes were covered when they were written or read.
        match &output {
            Output::Deliver { peer, message } => (peer, message.tag).hash(&mut self.digest),
            output => output.hash(&mut self.digest),
        }
        let before = self.mail.reports.len();
        let request = self.host.admit(&mut output, &mut self.mail);
        self.sort_reports(now, before);
        request
    }

    /// Admits the outputs in the mailbox and carries none of them out, as a replay does.
    pub(crate) fn pass_over_outputs(&mut self, now: Stamp) {
        for output in std::mem::take(&mut self.mail.outputs) {
            self.admit(now, output);
        }
    }

    /// Asks the node for its last words, and closes the books.
    pub(crate) fn end(mut self, ending: Ending) -> Account {
        if ending.settled {
            self.host.report_leaks(&mut self.mail);
        }
        let credits = self.host.audit(ending.hung, &mut self.mail);
        let mut account = self.ledger.close(&self.boot, ending, &credits.into_iter().collect());
        account.reports.append(&mut self.marks);
        account.reports.append(&mut self.mail.reports);
        let counts = self.counts.into_iter().map(|(name, by)| Report::Count { name, by });
        account.reports.extend(counts);
        account.reached = self.host.reached().collect();
        account.spent = self.host.spent();
        account.awaited = self.host.awaited().collect();
        account.digest = self.digest.finish();
        account
    }

    fn sort_reports(&mut self, now: Stamp, from: usize) {
        const MOST_MARKS: usize = 1 << 20;
        let reports = &mut self.mail.reports;
        if reports[from..].contains(&Report::Done) {
            self.ledger.done(now);
        }
        let can_wait = |it: &mut Report| matches!(it, Report::Mark { .. } | Report::Count { .. });
        for report in reports.extract_if(from.., can_wait) {
            if let Report::Count { name, by } = report {
                let sum = self.counts.entry(name).or_default();
                *sum = sum.saturating_add(by);
            } else {
                self.marks.push(report);
            }
        }
        self.marks.truncate(MOST_MARKS);
    }
}
