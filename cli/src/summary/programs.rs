//! The result of a run of unmodified programs, for a person.

use std::time::Duration;

use wireup_protocol::job::hosted::{Frame, Hosted, LiveProcess, program_name};
use wireup_protocol::job::{Outcome, RunResult, Stuck};
use wireup_protocol::text::{count, duration, some_of};

use super::{Item, Line, Subject, Summary, alike, ending};

/// Of a deeper stack, the innermost calls are shown; `--json` has all.
const FRAMES_SHOWN: usize = 12;
const PROCESSES_SHOWN: usize = 12;

pub(super) fn summary(description: Option<&str>, result: &RunResult) -> Summary {
    let mut summary = Summary {
        description: description.map(str::to_owned),
        setting: format!("programs, seed {}", result.seed),
        headline: "the run could not be finished".to_owned(),
        sections: Vec::new(),
        ending: ending(result),
    };
    let Some(hosted) = &result.hosted else { return summary };
    let names = some_of(
        hosted.programs.iter().map(|it| format!("{} on {}", program_name(&it.command), it.host)),
    );
    summary.setting = format!("{names}, seed {}, scheduler {}", result.seed, hosted.scheduler);
    if result.unfinished().is_none() {
        summary.headline = headline(result, hosted);
    }

    let failures = result.failures.iter().map(|failure| {
        let crashed = hosted.processes.iter().filter(|process| !process.stack.is_empty());
        let crash = crashed.min_by_key(|process| process.ended_at_ns).map(|it| stack(&it.stack));
        let causes = crash.map(Line::from).into_iter().chain(failure.causes.iter().map(Line::from));
        Item { text: failure.detail.clone(), causes: causes.collect(), pairs: Vec::new() }
    });
    summary.add("Failed", result.failures.len(), failures);
    summary.add_stuck_processes(&result.stuck);
    let violations = result.violations.iter().filter(|_| result.unfinished().is_none());
    summary.add_whole(
        "Violations",
        violations.map(|it| format!("{}: {}", it.name, it.detail)).collect(),
    );
    summary.sections.iter_mut().for_each(|section| section.subject = Subject::Trouble);
    summary.add("Denied", hosted.denied.len(), hosted.denied.iter().cloned());

    let mut output = Vec::new();
    for program in &hosted.programs {
        for (text, stream) in [(&program.stdout, ""), (&program.stderr, " stderr")] {
            output.extend(text.lines().map(|line| format!("[{}{stream}] {line}", program.host)));
        }
    }
    // It may be long, and what went wrong should stay in sight at the end.
    let has_output = !output.is_empty();
    summary.add_whole("Output", output);
    summary.sections.rotate_right(has_output.into());
    summary
}

impl Summary {
    /// The last to start are first, since they are the ranks and the others their launcher.
    fn add_stuck_processes(&mut self, stuck: &[Stuck]) {
        let live = stuck.iter().rev().filter_map(|stuck| Some((stuck, stuck.process.as_ref()?)));
        let live: Vec<(&Stuck, &LiveProcess)> = live.collect();
        let groups = alike(&live, |(a, first), (b, second)| {
            let place = |it: &LiveProcess| it.threads.first().map(|main| main.stack.clone());
            a.detail == b.detail && a.causes == b.causes && place(first) == place(second)
        });
        let who = |it: &LiveProcess| {
            format!("{} on {} (pid {})", program_name(&it.command), it.host, it.pid)
        };
        let item = |group: &Vec<&(&Stuck, &LiveProcess)>| {
            let (stuck, process) = group[0];
            let main = process.threads.iter().take(1).filter(|main| !main.stack.is_empty());
            let mut causes: Vec<Line> = main.map(|main| stack(&main.stack).into()).collect();
            let others = process.threads.iter().skip(1);
            causes.extend(
                others
                    .take(PROCESSES_SHOWN)
                    .map(|it| format!("thread {} {}", it.tid, it.state).into()),
            );
            causes.extend(stuck.causes.iter().map(Line::from));
            let likewise = some_of(group[1..].iter().map(|(_, other)| who(other)));
            causes.extend((group.len() > 1).then(|| format!("likewise {likewise}").into()));
            Item { text: format!("{} {}", who(process), stuck.detail), causes, pairs: Vec::new() }
        };
        self.push("Stuck", groups.len(), groups.iter().take(PROCESSES_SHOWN).map(item).collect());
    }
}

/// Frames without a name are told only by their binary. What is below `main` is always the same.
fn stack(frames: &[Frame]) -> String {
    let main = frames.iter().position(|frame| frame.function.as_deref() == Some("main"));
    let name =
        |frame: &Frame| frame.function.clone().unwrap_or_else(|| format!("({})", frame.binary));
    let mut names: Vec<String> =
        frames[..main.map_or(frames.len(), |at| at + 1)].iter().map(name).collect();
    names.dedup();
    if names.len() > FRAMES_SHOWN {
        names.splice(FRAMES_SHOWN - 4..names.len() - 3, ["...".to_owned()]);
    }
    format!("in {}", names.join(" < "))
}

fn headline(result: &RunResult, hosted: &Hosted) -> String {
    let time = duration(Duration::from_nanos(result.elapsed_ns));
    let processes = match hosted.processes.len() {
        1 => "1 process".to_owned(),
        many => format!("{many} processes"),
    };
    let opened = count(hosted.connections.iter().filter(|dial| dial.opened).count(), "connection");
    match result.outcome {
        Outcome::Connected => {
            format!("connected: every program ended well in {time}, after {processes} and {opened}")
        }
        Outcome::Hang => format!("hang: a program has not ended after {time}"),
        outcome => format!("{outcome}: a program failed, and the run ended after {time}"),
    }
}
