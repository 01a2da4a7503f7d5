//! What is said besides the verdicts. The sentences are only ever shown.

use std::collections::BTreeMap;
use std::net::IpAddr;

use wireup_protocol::advisor::{Doubt, Finding, Version};

#[derive(Clone, Default)]
pub(super) struct Notes {
    pub(super) assumptions: Vec<String>,
    pub(super) caveats: Vec<String>,
    /// Those that no setting can remove.
    pub(super) doubts: Vec<Doubt>,
    /// The addresses that may be behind a NAT of their own, each with why, and how to check.
    pub(super) guests: BTreeMap<IpAddr, (String, String)>,
    /// Each with the versions that it holds for, or with none if it holds for the cluster.
    warnings: Vec<(String, Vec<&'static str>)>,
}

fn add(list: &mut Vec<String>, sentence: String) {
    if !list.contains(&sentence) {
        list.push(sentence);
    }
}

impl Notes {
    pub(super) fn assume(&mut self, sentence: impl Into<String>) {
        add(&mut self.assumptions, sentence.into());
    }

    pub(super) fn caveat(&mut self, sentence: impl Into<String>) {
        add(&mut self.caveats, sentence.into());
    }

    pub(super) fn warn(&mut self, sentence: String) {
        self.warnings.push((sentence, Vec::new()));
    }

    pub(super) fn warn_under(&mut self, version: Version, sentence: String) {
        match self.warnings.iter_mut().find(|(known, _)| *known == sentence) {
            Some((_, versions)) if versions.contains(&version.label) => {}
            Some((_, versions)) => versions.push(version.label),
            None => self.warnings.push((sentence, vec![version.label])),
        }
    }

    /// A doubt that a job which connects in the simulation does so in fact.
    pub(super) fn doubt(&mut self, reason: String, command: String) {
        self.doubts.push(Doubt { reason, command, cuts_both_ways: false });
    }

    /// A doubt that either verdict could be wrong.
    pub(super) fn doubt_both_ways(&mut self, reason: String, command: String) {
        self.doubts.push(Doubt { reason, command, cuts_both_ways: true });
    }

    /// Takes what is only to be said. Failures and doubts are for the verdict.
    pub(super) fn take(&mut self, version: Version, finding: &Finding) {
        match finding {
            Finding::Caveat(sentence) => self.caveat(sentence),
            Finding::Assumption(sentence) => self.assume(sentence),
            Finding::Warning(sentence) => self.warn_under(version, sentence.clone()),
            Finding::Failure { .. } | Finding::Doubt(_) => {}
        }
    }

    /// A warning names its versions unless it holds for all that were asked about.
    pub(super) fn warnings(self, asked: usize) -> Vec<String> {
        let told = |(sentence, versions): (String, Vec<&str>)| match versions.len() {
            count if count == 0 || count == asked => sentence,
            _ => format!("under {}, {sentence}", versions.join(" and ")),
        };
        self.warnings.into_iter().map(told).collect()
    }
}

/// A word as a shell needs it. Commas need no quotes outside braces, and people would wonder at them.
pub(super) fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ",./:_-=@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    shlex::Quoter::new().allow_nul(true).quote(word).expect("any text can be quoted").into_owned()
}
