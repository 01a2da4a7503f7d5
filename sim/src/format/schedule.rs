//! `[schedule]`: the steps that `check` writes, and their spelling.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::error::{Result, Under, fail};
use super::spec::ScheduleSpec;
use crate::model::Schedule;

/// What can happen. The words in capitals are the keys of [`PARTS`].
const EVENTS: &[&str] = &[
    "rank NUMBER (starts|leaves the fence|takes its turn|begins a phase|accepts on listener NUMBER)",
    "rank NUMBER looks up rank NUMBER's key .*",
    "rank NUMBER's timer .* fires",
    r"fault NUMBER \([a-z-]+\) (starts|ends)",
    "dial WAY (arrives|fails)",
    "HOLDER (accepts|reads from|looks at|sees the end of|sees the reset of) WAY",
    "HOLDER sees WAY connect",
    "a segment of WAY reaches HOLDER",
    "a packet of queue pair WAY reaches HOLDER",
    "HOLDER takes a (completion|connection event) of queue pair WAY",
    "datagram WAY arrives",
    "rank NUMBER reads datagram WAY",
    "a packet is sent again",
    "time passes",
];
const BEFORE: &str = "lost before: |duplicated before: ";
const AFTER: &str = " early|, but only NUMBERB|, with all that follows|, but a reset overtakes it\
    |, but no completion is taken yet";
/// Each may use those below it.
const PARTS: [(&str, &str); 3] = [
    ("HOLDER", "(rank NUMBER( as acceptor)?|the other end)"),
    ("WAY", "((NUMBER|stranger)>(NUMBER|stranger)|stranger)(#NUMBER)?"),
    ("NUMBER", "[0-9]+"),
];

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let outline = format!("^({BEFORE})?({})({AFTER})?$", EVENTS.join("|"));
    let pattern = PARTS.iter().fold(outline, |text, (name, part)| text.replace(name, part));
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Whether some run could have a step of this name.
pub(crate) fn is_step(name: &str) -> bool {
    STEP.is_match(name)
}

pub(super) fn compile(spec: &ScheduleSpec) -> Result<Schedule> {
    for (key, steps) in [("steps", &spec.steps), ("repeat", &spec.repeat)] {
        if let Some(index) = steps.iter().position(|step| !is_step(step)) {
            let help = "write it as `wireup check` does, such as \"dial 1>0 arrives\"";
            return fail(format!("`{}` is not a step", steps[index]), help).under(index).under(key);
        }
    }
    Ok(Schedule { steps: spec.steps.clone(), repeat: spec.repeat.clone() })
}

/// How often a schedule's steps do what a search does only when it is allowed to.
pub(crate) struct Mishaps {
    pub(crate) losses: u32,
    pub(crate) duplicates: u32,
    pub(crate) splits: u32,
    pub(crate) timeouts: u32,
}

pub(crate) fn mishaps(schedule: &Schedule) -> Mishaps {
    let count = |words: &[&str]| {
        let has_one = |step: &&String| words.iter().any(|word| step.contains(word));
        schedule.steps.iter().filter(has_one).count() as u32
    };
    Mishaps {
        losses: count(&["lost before: "]),
        duplicates: count(&["duplicated before: "]),
        splits: count(&[", but only ", ", with all that follows", ", but no completion"]),
        timeouts: count(&[" fires early"]),
    }
}
