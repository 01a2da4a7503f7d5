//! What the job's logs say, and whether that agrees with the verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Serialize;
use wireup_protocol::advisor::{LogPattern, LogPatterns, Severity};
use wireup_protocol::builtin::{advisors, stacks};

use super::cluster::Cluster;
use super::notes::Notes;
use super::{FailureKind, Stage, Verdict};
use crate::format::logs::{Log, Message, Named};

/// A message in a job's log, with those that repeat it word for word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Logged {
    /// The log.
    pub file: String,
    /// Where it first stands, from 1.
    pub line: usize,
    /// How often it stands there.
    pub count: usize,
    /// Whose message it is.
    pub software: &'static str,
    /// Which message it is.
    pub name: &'static str,
    /// What it says of the job's fate.
    pub severity: Severity,
    /// When a job may print it.
    pub stages: &'static [Stage],
    /// What happened, and the usual reasons.
    pub meaning: &'static str,
    /// What its address says of the cause, and what to set.
    pub hint: Option<String>,
    /// Its hosts and addresses.
    #[serde(flatten)]
    pub named: Named,
    /// The captured interfaces that hold each of its addresses, as `host/interface`.
    pub holders: BTreeMap<IpAddr, Vec<String>>,
    /// By profile. A version that cannot have printed this log is left out.
    pub agreement: BTreeMap<String, Agreement>,
}

/// How a message stands to a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Agreement {
    /// The job is predicted to fail in a way that prints it.
    Agrees,
    /// The job is predicted to fail, but at another stage or address.
    FailsOtherwise,
    /// The job connects in the simulation, and the message says that it did not.
    Disagrees,
    /// Neither rules the other out.
    Open,
}

/// One piece of software's messages in one file.
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) patterns: LogPatterns,
    pub(super) log: Log,
}

/// The patterns of all software that prints any.
pub(super) fn all_patterns() -> Vec<LogPatterns> {
    let own = advisors().map(|it| it.log_patterns()).chain(stacks().map(|it| it.log_patterns()));
    let mut all: Vec<LogPatterns> = own.collect();
    for framework in stacks().map(|stack| stack.framework()) {
        all.extend(all.iter().all(|it| it.software != framework.software).then_some(framework));
    }
    all
}

/// Every message with its log, the first failures before their echoes.
fn sifted(logs: &[Found]) -> Vec<(&Found, Logged)> {
    let all = logs
        .iter()
        .flat_map(|found| found.log.messages.iter().map(move |it| (found, logged(found, it))));
    let mut all: Vec<_> = all.collect();
    // A rank that has ended refuses its peers, though its address is good.
    let may_be_echo = |it: &Logged| {
        let is_refusal = it
            .named
            .error
            .as_ref()
            .is_some_and(|error| error.contains("refused") || error.contains("reset"));
        it.severity == Severity::Echo
            || (it.severity == Severity::Failure
                && is_refusal
                && it.hint.is_none()
                && it.named.dialled.is_some())
    };
    let any = |test: &dyn Fn(&Logged) -> bool| all.iter().any(|(_, it)| test(it));
    let has_failure = any(&|it| it.severity == Severity::Failure);
    let has_plain_failure = any(&|it| it.severity == Severity::Failure && !may_be_echo(it));
    for (_, logged) in all.iter_mut().filter(|(_, it)| may_be_echo(it)) {
        let is_echo =
            if logged.severity == Severity::Echo { has_failure } else { has_plain_failure };
        logged.severity = if is_echo { Severity::Echo } else { Severity::Failure };
    }
    all.sort_by(|(a, one), (b, other)| {
        (one.severity == Severity::Echo, &a.path, one.line).cmp(&(
            other.severity == Severity::Echo,
            &b.path,
            other.line,
        ))
    });
    all
}

/// The messages of logs that come without captures.
pub(super) fn alone(logs: &[Found]) -> Vec<Logged> {
    sifted(logs).into_iter().map(|(_, logged)| logged).collect()
}

/// Whether every rank says that it has finished its wire-up, and nothing speaks against that.
pub(super) fn shows_success(all: &[Logged]) -> bool {
    let places = all.iter().filter(|it| it.severity == Severity::Success).map(|it| it.named.place);
    let mut ranks: BTreeMap<Option<u32>, BTreeSet<Option<u32>>> = BTreeMap::new();
    places.for_each(|[rank, size]| _ = ranks.entry(size).or_default().insert(rank));
    let is_whole = ranks
        .last_key_value()
        .is_some_and(|(size, ranks)| *size == Some(ranks.len() as u32) && ranks.len() > 1);
    is_whole && all.iter().all(|it| matches!(it.severity, Severity::Notice | Severity::Success))
}

fn logged(found: &Found, message: &Message) -> Logged {
    let &LogPattern { name, severity, stages, meaning, .. } = message.pattern;
    let named = message.named.clone();
    Logged {
        file: found.path.display().to_string(),
        line: message.line,
        count: message.count,
        software: found.patterns.software,
        name,
        severity,
        stages,
        meaning,
        hint: named.dialled.or(named.source).and_then(found.patterns.hint),
        named,
        holders: BTreeMap::new(),
        agreement: BTreeMap::new(),
    }
}

impl Named {
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.dialled.iter().chain(&self.source).chain(&self.known).copied()
    }
}

/// Sets each message beside the verdicts. A job is not said to connect against its own log.
pub(super) fn compare(
    logs: &[Found],
    cluster: &Cluster,
    verdicts: &mut BTreeMap<String, Verdict>,
    notes: &mut Notes,
) -> Vec<Logged> {
    let holders = if logs.is_empty() { BTreeMap::new() } else { holders(cluster) };
    let mut all = Vec::new();
    for (Found { log, .. }, mut logged) in sifted(logs) {
        let held = |address: IpAddr| match holders.get(&address) {
            _ if address.is_loopback() => (address, vec!["lo".to_owned()]),
            holders => (address, holders.cloned().unwrap_or_default()),
        };
        logged.holders = logged.named.addresses().map(held).collect();
        let is_its_own = |verdict: &Verdict| {
            let mut frameworks =
                stacks().filter(|it| it.software() == verdict.software).map(|it| it.framework());
            verdict.software == logged.software
                || frameworks.any(|it| it.software == logged.software)
        };
        // A failure of other software than was asked about is a failure all the same.
        let is_foreign = !verdicts.values().any(is_its_own);
        let is_about = |(profile, verdict): &(&String, &Verdict)| {
            is_foreign
                || (is_its_own(verdict)
                    && (log.profiles.is_empty() || log.profiles.contains(&***profile)))
        };
        let about = verdicts.iter().filter(is_about);
        logged.agreement =
            about.map(|(profile, it)| (profile.clone(), agreement(&logged, it))).collect();
        all.push(logged);
    }
    // A log that does not show its version is accounted for if any version would print it.
    let is_unexplained = |it: &&Logged, how| it.agreement.values().min() == Some(&how);
    for logged in all.iter().filter(|it| is_unexplained(it, Agreement::Disagrees)) {
        for profile in logged.agreement.keys() {
            let verdict = verdicts.get_mut(profile).filter(|verdict| verdict.connects());
            verdict.into_iter().for_each(|verdict| overturn(verdict, logged));
        }
    }
    let is_failure = |it: &&Logged| it.severity == Severity::Failure;
    let mut failures = all.iter().filter(is_failure);
    if failures.clone().all(|it| !is_unexplained(&it, Agreement::Agrees))
        && let Some(other) = failures.find(|it| is_unexplained(it, Agreement::FailsOtherwise))
    {
        notes.caveat(format!(
            "Line {} of {} shows another failure than the one predicted, so a fix may not be enough.",
            other.line, other.file
        ));
    }
    all
}

fn holders(cluster: &Cluster) -> BTreeMap<IpAddr, Vec<String>> {
    let mut holders: BTreeMap<IpAddr, Vec<String>> = BTreeMap::new();
    let hosts = cluster.topology.machines.iter().map(|machine| &machine.host);
    let gateway = cluster.gateway.map(|it| cluster.name(it));
    for host in hosts.filter(|it| Some(&*it.name) != gateway && !cluster.made_up.contains(&it.name))
    {
        for interface in &host.interfaces {
            for net in interface.nets() {
                let listed = holders.entry(net.addr()).or_default();
                if listed.len() < MOST_HOLDERS {
                    listed.push(format!("{}/{}", host.name, interface.name));
                }
            }
        }
    }
    holders
}

/// Enough to show that an address is on every host.
const MOST_HOLDERS: usize = 8;

fn agreement(logged: &Logged, verdict: &Verdict) -> Agreement {
    let is_failure = logged.severity == Severity::Failure;
    let Some(stage) = verdict.stage else {
        return if verdict.connects() && is_failure {
            Agreement::Disagrees
        } else {
            Agreement::Open
        };
    };
    // The verdict shows two hosts. Others that are like them fail on interfaces of the same names.
    let interface = |nic: &'_ String| nic.rsplit('/').next().map(str::to_owned);
    let broken = verdict.pairs.iter().filter(|pick| pick.problem.is_some());
    let blamed: Vec<_> =
        broken.flat_map(|it| [&it.from, &it.to]).chain(&verdict.guilty).map(interface).collect();
    let is_blamed = logged.named.dialled.or(logged.named.source).is_none_or(|address| {
        // No host need hold the address of a server, and every host holds loopback's.
        stage == Stage::Rendezvous
            || verdict.pairs.iter().any(|it| it.problem.is_some() && it.to_addr == address)
            || logged.holders[&address].iter().any(|holder| blamed.contains(&interface(holder)))
    });
    match (logged.stages.contains(&stage) && is_blamed, is_failure) {
        (true, _) => Agreement::Agrees,
        (false, true) => Agreement::FailsOtherwise,
        (false, false) => Agreement::Open,
    }
}

fn overturn(verdict: &mut Verdict, logged: &Logged) {
    verdict.kind = Some(FailureKind::Unknown);
    verdict.cause = Some(format!(
        "As simulated, the job connects, but line {} of {} shows that it did not. Something is in the way that the captures do not show, such as a switch or a firewall between the hosts. If the log is of a run with other settings, move it away.",
        logged.line, logged.file
    ));
    verdict.settled_by = Some("wireup real cluster.toml".to_owned());
}
