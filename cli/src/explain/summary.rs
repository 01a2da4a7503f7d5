//! An explanation, for an administrator at a terminal: the verdict and the line to paste come first.

use std::collections::{BTreeMap, BTreeSet};

use wireup_protocol::job::Outcome;
use wireup_protocol::text::{count, list, some_of};
use wireup_sim::explain::{
    Class, Environment, Explanation, FailureKind, Onset, Pick, Remedy, Stage, Traffic, Verdict,
};

/// Longer lists are cut; `--json` has more.
const SHOWN: usize = 8;
const WIDTH: usize = 100;

/// The first lines of a summary, for a report.
pub(crate) struct Advice {
    pub(crate) verdict: String,
    pub(crate) why: Option<String>,
    /// Laid out as for a terminal.
    pub(crate) fix: String,
}

impl Advice {
    pub(super) fn new(explanation: &Explanation, verdict: &Verdict) -> Self {
        Self {
            verdict: format!("{} {}: {}", verdict.software, verdict.version, headline(verdict)),
            why: verdict.cause.clone(),
            fix: textwrap::dedent(&advice(explanation, verdict).join("\n")),
        }
    }
}

pub(super) fn summary(explanation: &Explanation, confirm: &str, saved: bool) -> String {
    let mut verdicts: Vec<&Verdict> = explanation.profiles.values().collect();
    verdicts.sort_by_key(|verdict| (verdict.connects(), verdict.software, &verdict.version));
    verdicts.dedup();
    let advice = |verdict: &Verdict| advice(explanation, verdict);
    let mut lines = Vec::new();
    // Versions that fail in different ways often share their fix.
    for (_, shared) in grouped(&verdicts, advice) {
        let advised: Vec<&Verdict> =
            verdicts.iter().copied().filter(|it| advice(it) == shared).collect();
        let headlines =
            grouped(&advised, |verdict| (verdict.software, headline(verdict))).into_iter();
        lines.extend(
            headlines.map(|(versions, (software, text))| format!("{software} {versions}: {text}")),
        );
        lines.extend(shared);
    }
    if let Some(confirmation) = &explanation.confirmation {
        lines.push(String::new());
        lines.extend(super::confirmation::told(confirmation));
    }
    section(&mut lines, "But", explanation.caveats.iter().map(|it| wrapped("  - ", it)));
    let causes = grouped(&verdicts, |verdict| (verdict.software, verdict.cause.clone()));
    let is_mixed = verdicts.iter().any(|verdict| verdict.software != explanation.software);
    let label = |software: &str, versions: &str, of: usize| match of {
        _ if is_mixed => format!(" ({software} {versions})"),
        2.. => format!(" ({versions})"),
        _ => String::new(),
    };
    for (versions, (software, cause)) in &causes {
        section(
            &mut lines,
            &format!("Why{}", label(software, versions, causes.len())),
            cause.iter().map(|cause| wrapped("  ", cause)),
        );
    }
    section(&mut lines, "The log", super::logs::told(&explanation.logs, &explanation.profiles));
    let pairs = grouped(&verdicts, |verdict| (verdict.software, verdict.pairs.clone()));
    for (versions, (software, picks)) in &pairs {
        section(
            &mut lines,
            &format!("Pairs picked{}", label(software, versions, pairs.len())),
            cut(picked(picks)),
        );
    }
    section(
        &mut lines,
        "Warnings",
        explanation.warnings.iter().map(|warning| wrapped("  - ", warning)),
    );
    section(&mut lines, "Hosts", cut(hosts(&explanation.classes)));
    let settings = explanation
        .settings
        .iter()
        .map(|it| format!("  {} = {} (from {})", it.key, it.value, it.source));
    section(&mut lines, "Settings", settings);
    section(&mut lines, "Assumed", explanation.assumptions.iter().map(|it| wrapped("  - ", it)));
    let title = if saved {
        "To confirm on the cluster"
    } else {
        "To confirm on the cluster, add `--out cluster.toml` and then run"
    };
    section(&mut lines, title, [format!("  {confirm}")]);
    lines.join("\n") + "\n"
}

/// The distinct values of `key`, each with the versions that have it.
fn grouped<K: PartialEq>(verdicts: &[&Verdict], key: impl Fn(&Verdict) -> K) -> Vec<(String, K)> {
    let mut groups: Vec<(String, K)> = Vec::new();
    for &verdict in verdicts {
        let own = key(verdict);
        match groups.iter_mut().find(|group| group.1 == own) {
            Some(group) => group.0 += &format!(", {}", verdict.version),
            None => groups.push((verdict.version.clone(), own)),
        }
    }
    groups
}

fn headline(verdict: &Verdict) -> String {
    let stall = match verdict.stall_seconds.map(|seconds| (seconds + 30) / 60) {
        None | Some(2) => "two minutes".to_owned(),
        Some(minutes) => count(minutes, "minute"),
    };
    let what = match verdict.kind {
        None => return "the job CONNECTS.".to_owned(),
        Some(FailureKind::Unknown) => return "CANNOT TELL whether the job connects.".to_owned(),
        Some(FailureKind::Stall) if verdict.recovers => &format!("STALLS for {stall}"),
        Some(FailureKind::Stall) if verdict.after_stall.is_some() => &format!("STALLS for {stall}"),
        Some(FailureKind::Hang) => "HANGS",
        Some(FailureKind::Stall) => &format!("STALLS for {stall} and then aborts"),
        Some(_) => "ABORTS",
    };
    let when = match verdict.when {
        _ if verdict.after_stall.is_some() => " at launch, and its ranks then fail",
        _ if verdict.stage == Some(Stage::Launch) => " at launch",
        _ if verdict.stage == Some(Stage::Rendezvous) => " before its ranks have met",
        _ if verdict.stage == Some(Stage::Init) => " as its ranks start",
        Some(Onset::LargeMessages) => ", only on large messages",
        Some(Onset::LaterMessages) => " on a large message or after a few small ones",
        Some(Onset::Scenario) => " under the scenario's own workload and faults",
        _ => "",
    };
    let order = match [verdict.outcome, verdict.reverse_outcome]
        .iter()
        .position(|&it| it == Outcome::Connected)
    {
        Some(lucky) => format!(" if {} sends first", verdict.between[1 - lucky]),
        None if verdict.by_chance => " on some runs".to_owned(),
        None => String::new(),
    };
    // A name stands alone where several hosts share the blame.
    let names: BTreeSet<&str> =
        verdict.guilty.iter().filter_map(|nic| nic.rsplit('/').next()).collect();
    let guilty = match &*verdict.guilty {
        [] => String::new(),
        all if names.len() < all.len() => format!(", because of {}", some_of(names)),
        all => format!(", because of {}", some_of(all)),
    };
    format!("the job {what}{when}{order}{guilty}.")
}

fn advice(explanation: &Explanation, verdict: &Verdict) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(command) = &verdict.settled_by {
        lines.push(format!("  The output of this would settle it:\n\n    {command}\n"));
    }
    match &verdict.remedy {
        Some(remedy) => lines.extend(fix(explanation.launcher, remedy)),
        None if verdict.connects() || verdict.settled_by.is_some() => {}
        None => lines.push("  No setting helps on the network as it was captured.".to_owned()),
    }
    lines.extend(
        verdict
            .odd_host
            .iter()
            .map(|odd| format!("  The odd host is {odd}: without it, the job connects as it is.")),
    );
    lines
}

fn fix(
    launcher: &str,
    Remedy { flags, command, remove, rails, adds, open, admit, environment, .. }: &Remedy,
) -> Vec<String> {
    let over = some_of(rails.iter().map(|ends| {
        let [own, peer] = ends.each_ref().map(|nic| nic.rsplit('/').next().unwrap_or(nic));
        if own == peer { own.to_owned() } else { format!("{own} - {peer}") }
    }));
    let over = if over.is_empty() { over } else { format!(" over {over}") };
    let lead = format!("  Fix, simulated to connect{over}");
    let mut lines = vec![match (environment, command) {
        (Some(environment), _) => variables(&lead, environment),
        (_, Some(command)) => format!("{lead}:\n\n    {command}\n"),
        _ if flags.is_empty() => format!("{lead}: run it with no --mca flag."),
        _ => {
            format!("{lead}. Use instead of your own --mca flags:\n\n    {launcher} {flags} ...\n")
        }
    }];
    lines.extend(open.iter().map(|open| {
        let (first, last) = (open.first, open.last);
        let text = format!(
            "First let the job's hosts in on TCP ports {first} to {last} of {}, with a rule such as `tcp dport {first}-{last} accept` at the top of each input chain.",
            some_of(&open.hosts)
        );
        wrapped("  ", &text)
    }));
    lines.extend(admit.iter().flat_map(|admit| {
        admit.traffic.iter().map(|traffic| {
            let (what, rule) = match traffic {
                Traffic::Loopback => ("loopback", "iif lo accept"),
                Traffic::Replies => ("replies", "ct state established,related accept"),
            };
            let hosts = some_of(&admit.hosts);
            wrapped("  ", &format!("First let {what} in on {hosts}, with a rule such as `{rule}` at the top of each input chain."))
        })
    }));
    lines.extend(remove.iter().map(|it| format!("  Also remove {} from {}.", it.key, it.source)));
    lines.extend((!adds.is_empty()).then(|| {
        format!(
            "  This uses {}, which your settings leave out; the others do not suffice.",
            list(adds)
        )
    }));
    lines
}

/// Hosts that get the same are told together.
fn variables(
    lead: &str,
    Environment { all, by_host, replaces, or_in_etc_hosts, .. }: &Environment,
) -> String {
    let mut groups: BTreeMap<&Vec<String>, Vec<&String>> = BTreeMap::new();
    by_host.iter().for_each(|(host, words)| groups.entry(words).or_default().push(host));
    let own = groups
        .into_iter()
        .map(|(words, hosts)| format!("    export {}   # on {}", words.join(" "), some_of(hosts)));
    let common = (!all.is_empty()).then(|| format!("    export {}", all.join(" ")));
    let exports: Vec<String> = common.into_iter().chain(cut(own.collect())).collect();
    if exports.is_empty() {
        return format!("{lead}:");
    }
    let mut text =
        format!("{lead}. Set in the environment of the ranks:\n\n{}\n", exports.join("\n"));
    let commands = replaces.iter().filter(|it| it.source == "the command").map(|it| &it.key);
    let names = list(commands);
    if !names.is_empty() {
        text += &format!("\n  The command sets {names}, so make the change there.");
    }
    if !or_in_etc_hosts.is_empty() {
        let lines = or_in_etc_hosts.iter().map(|(host, line)| format!("    {line}   # on {host}"));
        let lead = "  Or leave the interface unnamed, and make this the only line of /etc/hosts with the name";
        text += &format!("\n{lead}:\n\n{}\n", cut(lines.collect()).join("\n"));
    }
    text
}

/// Broken pairs first. A pair that both sides pick is told once.
fn picked(picks: &[Pick]) -> Vec<String> {
    let is_plain = |pick: &Pick| {
        pick.problem.is_none() && pick.carried_by == Some([pick.from.clone(), pick.to.clone()])
    };
    let mirror = |pick: &Pick| {
        picks.iter().position(|other| {
            is_plain(pick)
                && is_plain(other)
                && other.from == pick.to
                && other.from_addr == Some(pick.to_addr)
                && Some(other.to_addr) == pick.from_addr
        })
    };
    let mut rows = Vec::new();
    for (at, pick) in picks.iter().enumerate() {
        let arrow = match mirror(pick) {
            Some(other) if other < at => continue,
            Some(_) => "<->",
            None => " ->",
        };
        let fate = match (&pick.problem_in_brief, &pick.carried_by) {
            (Some(problem), _) => format!("FAILS: {problem}"),
            (None, Some([leaves, arrives])) if !is_plain(pick) => {
                format!("works, but is carried by {leaves} -> {arrives}")
            }
            (None, _) => "works".to_owned(),
        };
        let source = pick.from_addr.map(|ip| format!(" {ip}")).unwrap_or_default();
        rows.push((
            pick.problem.is_none(),
            format!("{}{source}", pick.from),
            format!("{arrow} {} {}", pick.to, pick.to_addr),
            fate,
        ));
    }
    rows.sort_by_key(|row| row.0);
    rows.dedup();
    let (first, second) = rows
        .iter()
        .fold((0, 0), |(a, b), row| (a.max(row.1.chars().count()), b.max(row.2.chars().count())));
    rows.into_iter()
        .map(|(_, from, to, fate)| format!("  {from:first$} {to:second$}  {fate}"))
        .collect()
}

/// The largest class, and then the oddest.
fn hosts(classes: &[Class]) -> Vec<String> {
    let Some((usual, others)) = classes.split_first() else { return Vec::new() };
    let alike = if usual.hosts.len() > 1 {
        format!("{} alike: ", count(usual.hosts.len(), "host"))
    } else {
        String::new()
    };
    let mut others: Vec<&Class> = others.iter().collect();
    others.sort_by_key(|class| class.hosts.len());
    let odd = others.into_iter().map(|class| {
        let verb = if class.hosts.len() > 1 { "differ: each" } else { "differs: it" };
        wrapped("  ", &format!("{} {verb} {}", some_of(&class.hosts), some_of(&class.differences)))
    });
    [format!("  {alike}{}", some_of(&usual.hosts))].into_iter().chain(odd).collect()
}

fn cut(mut items: Vec<String>) -> Vec<String> {
    if items.len() > SHOWN + 1 {
        let more = items.split_off(SHOWN).len();
        items.push(format!("  and {more} more"));
    }
    items
}

pub(super) fn section(
    lines: &mut Vec<String>,
    title: &str,
    items: impl IntoIterator<Item = String>,
) {
    let mut items = items.into_iter().peekable();
    if items.peek().is_some() {
        let gap = if lines.last().is_some_and(|line| line.ends_with('\n')) { "" } else { "\n" };
        lines.push(format!("{gap}{title}"));
        lines.extend(items);
    }
}

pub(super) fn wrapped(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    textwrap::fill(
        text,
        options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}
