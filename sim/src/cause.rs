//! A failure's cause in words that do not depend on ranks, addresses or times, so that runs which
//! fail in the same way can be told from those which do not.

use wireup_protocol::job::{Outcome, RunResult, Stuck};

pub(crate) fn cause(result: &RunResult) -> String {
    if let Some(violation) = result.violations.first() {
        let detail = violation
            .detail
            .split_once(": ")
            .filter(|(who, _)| who.starts_with("rank "))
            .map_or(&*violation.detail, |(_, what)| what);
        // A panic's place in the source tells it from others, so its numbers stay.
        let words = if violation.name.ends_with("panic") {
            detail.split(": ").next().unwrap_or(detail).to_owned()
        } else if violation.name.starts_with(crate::external::PREFIX) {
            detail.lines().next().unwrap_or(detail).to_owned()
        } else {
            general(detail)
        };
        return format!("{}: {words}", violation.name);
    }
    let why = match (result.failures.first(), result.stuck.first()) {
        (Some(failure), _) => format!(
            "{}: {}",
            failure.reason,
            general(failure.detail.split(". ").next().unwrap_or_default())
        ),
        (None, Some(first)) => general(why_stuck(result, first)),
        (None, None) => result.unmet.join("; "),
    };
    if result.outcome == Outcome::Connected { why } else { format!("{}: {why}", result.outcome) }
}

/// A rank that is stuck as a whole holds up its pairs, so it comes first. Then the last thing that
/// the protocol said about a stuck pair, and failing that what the network did.
fn why_stuck<'a>(result: &'a RunResult, first: &'a Stuck) -> &'a str {
    let about = |stuck: &Stuck| {
        let pair = [Some(stuck.rank), stuck.peer];
        let theirs =
            || result.warnings.iter().rev().filter(|warning| pair.contains(&Some(warning.rank)));
        let about_the_pair =
            || theirs().find(|warning| warning.peer.is_some() && pair.contains(&warning.peer));
        theirs().find(|warning| warning.peer.is_none() && warning.diagnosis).or_else(about_the_pair)
    };
    let by_network = || first.cause.as_deref()?.split("; ").next();
    result
        .stuck
        .iter()
        .find_map(about)
        .map(|warning| &*warning.detail)
        .or_else(by_network)
        .unwrap_or(&first.detail)
}

/// Replaces each word that has a digit in it.
fn general(text: &str) -> String {
    let word = |word: &str| {
        let core = word.trim_matches(|c: char| "(),;\"".contains(c)).trim_end_matches("'s");
        if core.contains(|c: char| c.is_ascii_digit()) {
            word.replace(core, "_")
        } else {
            word.to_owned()
        }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_addresses_and_times_are_left_out() {
        assert_eq!(
            general("rank 12's dial to fe80::2 (node1/eth0), after 3 s"),
            "rank _'s dial to _ (_), after _ s"
        );
    }
}
