//! One pair's sequence diagram, for the terminal.

use std::collections::BTreeMap;

use wireup_protocol::Rank;

use super::cluster::Cluster;
use super::pair::Pair;
use super::sequence::{Flight, Step, Tone, Topic, moment};
use crate::output::one_line;
use crate::summary::name;

/// The width of each rank's column.
const COLUMN: usize = 40;
const TIME: usize = 12;
const BETWEEN: usize = 9;

pub(super) fn draw(cluster: &Cluster, pair: Pair, threads: &BTreeMap<Topic, Vec<Step>>) -> String {
    let mut steps: Vec<&Step> = threads.values().flatten().collect();
    steps.sort_by_key(|step| step.id);
    let title = |rank| one_line(&name(rank, cluster.host_of(rank)));
    let mut lines = vec![row("time", &title(pair.0), "+---------+", &title(pair.1))];
    let mut last_time = None;
    for step in steps {
        if let Some(skipped) = step.skipped {
            lines.push(format!("{:TIME$}  ... {skipped} steps left out; --trace has them all", ""));
        }
        let time = if last_time.replace(step.at) == Some(step.at) {
            String::new()
        } else {
            moment(step.at)
        };
        let number = step.connection.map(|number| format!("#{number} ")).unwrap_or_default();
        let text = one_line(&step.text);
        let Some(rank) = step.rank else {
            lines.push(format!("{time:>TIME$}  === {text} ==="));
            continue;
        };
        let who =
            if [pair.0, pair.1].contains(&rank) { String::new() } else { format!("rank {rank}: ") };
        let sign =
            if matches!(step.tone, Tone::Bad | Tone::Warning | Tone::Down) { "! " } else { "" };
        let text = format!("{sign}{number}{who}{text}");
        let (on_left, arrow) = (rank == pair.0, arrow(step, rank));
        for (nth, part) in textwrap::wrap(&text, COLUMN).iter().enumerate() {
            let (time, arrow) = if nth == 0 { (&*time, arrow) } else { ("", "") };
            lines.push(if on_left {
                row(time, part, &format!("|{arrow:<BETWEEN$}|"), "")
            } else {
                row(time, "", &format!("|{:>BETWEEN$}|", mirrored(arrow)), part)
            });
        }
    }
    lines.push(format!(
        "\n{:TIME$}  --> leaves   <-- arrives   --x is never read   #n connection",
        ""
    ));
    lines.join("\n") + "\n"
}

fn row(time: &str, left: &str, middle: &str, right: &str) -> String {
    format!("{time:>TIME$}  {left:>COLUMN$} {middle} {right}").trim_end().to_owned()
}

/// As it is drawn beside the left rank.
fn arrow(step: &Step, rank: Rank) -> &'static str {
    match (step.flight, step.from) {
        (Some(Flight { arrival: None, .. }), _) => "--x",
        (Some(Flight { to, .. }), _) if to == rank => "--.",
        (Some(_), _) => "-->",
        (None, Some(from)) if from == rank => "<-'",
        (None, Some(_)) => "<--",
        (None, None) => "",
    }
}

fn mirrored(arrow: &str) -> String {
    let flipped = |c| match c {
        '<' => '>',
        '>' => '<',
        c => c,
    };
    arrow.chars().rev().map(flipped).collect()
}
