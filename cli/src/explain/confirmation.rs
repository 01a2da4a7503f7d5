//! What the installed software did, under `explain --confirm`.

use wireup_protocol::job::Outcome;
use wireup_sim::explain::{Confirmation, Observed};

/// Of what a job that was to connect has printed.
const LINES_SHOWN: usize = 12;

pub(super) fn told(confirmation: &Confirmation) -> Vec<String> {
    let Confirmation { software, release, as_given, with_fix, agrees, .. } = confirmation;
    let verdict = match agrees {
        Some(true) => "AGREES",
        Some(false) => "DISAGREES",
        None => "did this",
    };
    let mut lines = vec![
        format!("The installed {software} {release}, run on the captured network, {verdict}"),
        format!("  as given, it {}", words(as_given)),
    ];
    lines.extend(with_fix.iter().map(|fixed| format!("  with the fix, it {}", words(fixed))));
    if *agrees != Some(true) {
        let failed = with_fix.as_ref().filter(|fixed| !fixed.connects()).unwrap_or(as_given);
        lines.extend(failed.stderr.lines().take(LINES_SHOWN).map(|line| format!("    | {line}")));
    }
    lines
}

fn words(observed: &Observed) -> String {
    let [forward, reverse] =
        [observed.outcome, observed.reverse_outcome].map(|outcome| match outcome {
            Outcome::Connected if observed.stalls => "stalls and then connects",
            Outcome::Connected => "connects",
            Outcome::Hang => "hangs",
            _ => "aborts",
        });
    if forward == reverse {
        forward.to_owned()
    } else {
        format!("{forward}, or {reverse} if the other host sends first")
    }
}
