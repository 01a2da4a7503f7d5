//! What is said of a program that misbehaves.

use std::time::Duration;

use wireup_protocol::job::Violation;
use wireup_protocol::text::duration;
use wireup_protocol::{Out, Reason};

use super::child::{Child, Silence};

/// How the names of these violations begin.
pub(crate) const PREFIX: &str = "program-";
const CRASHED: &str = "program-crashed";
pub(super) const JUNK: &str = "program-junk";
pub(super) const NONDETERMINISTIC: &str = "program-nondeterministic";
pub(super) const WRONG_STATE: &str = "program-wrong-state";

#[derive(Clone, Debug)]
pub(super) struct Finding {
    name: &'static str,
    /// The same for every run that fails in this way, since a sweep groups by it.
    headline: String,
    evidence: Vec<String>,
}

impl Finding {
    pub(super) fn new(name: &'static str, what: impl std::fmt::Display) -> Self {
        Self { name, headline: format!("the program {what}"), evidence: Vec::new() }
    }

    pub(super) fn of_silence(silence: Silence, patience: Duration) -> Self {
        match silence {
            Silence::Ended(status) => Self::new(CRASHED, format!("ended ({status})")),
            Silence::Closed => Self::new(CRASHED, "closed its output"),
            // It may only be slow, so nothing is known of the job.
            Silence::Stalled => Self::new(
                Violation::UNFINISHED,
                format!("gave no answer within {}", duration(patience)),
            )
            .with("help", "end each line with a newline and flush it, or raise `patience`"),
            Silence::Flood => Self::new(JUNK, "flooded its output"),
        }
    }

    /// Says what the program was doing, as in `at start`.
    pub(super) fn when(mut self, when: &str) -> Self {
        self.headline = format!("{} {when}", self.headline);
        self
    }

    pub(super) fn with(mut self, label: &str, text: impl AsRef<[u8]>) -> Self {
        const SHOWN: usize = 300;
        let text = text.as_ref().trim_ascii_end();
        let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
        self.evidence
            .push(format!("{label}: {start}{}", if text.len() > SHOWN { "..." } else { "" }));
        self
    }

    /// Kills the child that is to blame.
    pub(super) fn with_last_words(self, child: Child) -> Self {
        child.kill().iter().fold(self, |finding, line| finding.with("stderr", line))
    }

    pub(super) fn to_violation(&self) -> Violation {
        let evidence: String = self.evidence.iter().map(|line| format!("\n    {line}")).collect();
        Violation::new(self.name, format!("{}{evidence}", self.headline))
    }

    pub(super) fn report<T>(&self, out: &mut Out<T>) {
        out.cause(self.headline.clone()).violation(self.name, self.to_violation().detail);
        out.fail(None, Reason::Crashed, self.headline.clone());
    }
}
