//! The messages of a job's log, for an administrator at a terminal.

use std::collections::BTreeMap;
use std::net::IpAddr;

use wireup_protocol::text::{count, list, some_of};
use wireup_sim::explain::{Agreement, Logged, LogsAlone, Severity, Verdict};

use super::summary::{section, wrapped};

/// Messages of one kind that name other hosts or addresses are cut after so many.
const SHOWN: usize = 4;

pub(super) fn summary(alone: &LogsAlone) -> String {
    let software = alone.software;
    let mut lines = vec![if alone.shows_failure() {
        format!("{software}: the log shows that the job FAILED to connect.")
    } else if alone.passed {
        return format!(
            "{software}: the log shows that all ranks CONNECTED as they started, and no failure to connect later.\n"
        );
    } else {
        format!("{software}: CANNOT TELL from the log alone whether the job connects.")
    }];
    section(&mut lines, "The log", told(&alone.logs, &BTreeMap::new()));
    section(&mut lines, "Warnings", alone.warnings.iter().map(|it| wrapped("  - ", it)));
    let next = "  srun -N 2 wireup collect --out hosts && wireup explain hosts LOG".to_owned();
    section(&mut lines, "For the cause and a fix, add captures of the job's hosts", [next]);
    lines.join("\n") + "\n"
}

/// Each kind of message is told once.
pub(super) fn told(all: &[Logged], verdicts: &BTreeMap<String, Verdict>) -> Vec<String> {
    let mut kinds: Vec<Vec<&Logged>> = Vec::new();
    for logged in all {
        match kinds.iter_mut().find(|kind| {
            (kind[0].name, kind[0].severity, &kind[0].agreement)
                == (logged.name, logged.severity, &logged.agreement)
        }) {
            Some(kind) => kind.push(logged),
            None => kinds.push(vec![logged]),
        }
    }
    // What only follows from a failure would bury it.
    let has_cause = all.iter().any(|it| it.severity == Severity::Failure);
    let follows =
        |it: &Logged| has_cause && matches!(it.severity, Severity::Echo | Severity::Aftermath);
    kinds.retain(|kind| !follows(kind[0]) && kind[0].severity != Severity::Success);
    kinds.sort_by_key(|kind| kind[0].severity);
    let (mut lines, mut has_hinted) = (Vec::new(), false);
    for kind in &kinds[..kinds.len().min(2 * SHOWN)] {
        let first = kind[0];
        let times: usize = kind.iter().map(|it| it.count).sum();
        let times = if times > 1 { format!(", {}", count(times, "time")) } else { String::new() };
        lines.push(wrapped(
            "  - ",
            &format!("{}:{}{times}: {}", first.file, first.line, first.meaning),
        ));
        let facts = kind.iter().take(SHOWN).map(|it| facts(it)).filter(|it| !it.is_empty());
        lines.extend(facts.map(|it| wrapped("      ", &it)));
        lines
            .extend((kind.len() > SHOWN).then(|| format!("      and {} more", kind.len() - SHOWN)));
        let hint = kind.iter().find_map(|it| it.hint.as_ref()).filter(|_| !has_hinted);
        has_hinted |= hint.is_some();
        lines.extend(hint.map(|hint| wrapped("    ", hint)));
        if first.severity != Severity::Notice {
            lines.extend(agreement(first, verdicts).iter().map(|it| wrapped("    ", it)));
        }
    }
    let left = kinds.len().saturating_sub(2 * SHOWN);
    lines.extend((left > 0).then(|| format!("  and {left} more")));
    let echoes = all
        .iter()
        .filter(|it| it.severity == Severity::Echo)
        .map(|it| format!("{}:{}", it.file, it.line));
    let echoes = Some(some_of(echoes)).filter(|echoes| !echoes.is_empty());
    lines.extend(
        echoes.map(|echoes| wrapped("  ", &format!("These only echo that failure: {echoes}."))),
    );
    lines
}

fn facts(logged: &Logged) -> String {
    let address = |address: &IpAddr| match logged.holders.get(address).map(Vec::as_slice) {
        None => address.to_string(),
        Some([]) => format!("{address} (on no captured host)"),
        Some(holders) => format!("{address} ({})", some_of(holders)),
    };
    let named = &logged.named;
    let known = Some(&named.known).filter(|known| !known.is_empty());
    let facts = [
        named.host.as_ref().map(|host| format!("on {host}")),
        named.peer.as_ref().map(|peer| format!("peer {peer}")),
        named.dialled.as_ref().map(|it| format!("dialled {}", address(it))),
        named.port.map(|port| format!("port {port}")),
        named.source.as_ref().map(|it| {
            format!(
                "{} {}",
                if logged.severity == Severity::Notice { "chose" } else { "came from" },
                address(it)
            )
        }),
        known.map(|known| format!("expected {}", some_of(known.iter().map(address)))),
        named.error.as_ref().map(|error| format!("\"{error}\"")),
        named.subject.as_ref().map(|subject| format!("about `{subject}`")),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn agreement(logged: &Logged, verdicts: &BTreeMap<String, Verdict>) -> Vec<String> {
    let sentence = |(how, lead): (Agreement, &str)| {
        let profiles = logged.agreement.iter().filter(|(_, own)| **own == how);
        let versions = list(profiles.map(|(name, _)| match &verdicts[name] {
            own if own.software == logged.software && verdicts.len() > 1 => own.version.clone(),
            other => format!("{} {}", other.software, other.version),
        }));
        (!versions.is_empty()).then(|| format!("{lead} {versions}."))
    };
    [
        (Agreement::Agrees, "This agrees with the prediction for"),
        (Agreement::FailsOtherwise, "This is another failure than the one predicted for"),
        (Agreement::Disagrees, "This does not agree with the prediction for"),
        (Agreement::Open, "This neither confirms nor contradicts the prediction for"),
    ]
    .into_iter()
    .filter_map(sentence)
    .collect()
}
