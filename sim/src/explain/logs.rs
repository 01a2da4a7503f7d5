//! What the job's logs say, and whether that agrees with the verdicts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::Serialize;
use wireup_protocol::advisor::{LogPattern, Severity};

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
    /// Which message it is.
    pub name: &'static str,
    /// What it says of the job's fate.
    pub severity: Severity,
    /// When a job may print it.
    pub stages: &'static [Stage],
    /// What happened, and the usual reasons.
    pub meaning: &'static str,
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

/// The messages of logs that come without captures.
pub(super) fn alone(logs: &[(PathBuf, Log)]) -> Vec<Logged> {
    let all =
        logs.iter().flat_map(|(path, log)| log.messages.iter().map(move |it| logged(path, it)));
    all.collect()
}

fn logged(path: &Path, message: &Message) -> Logged {
    let &LogPattern { name, severity, stages, meaning, .. } = message.pattern;
    Logged {
        file: path.display().to_string(),
        line: message.line,
        count: message.count,
        name,
        severity,
        stages,
        meaning,
        named: message.named.clone(),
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
    logs: &[(PathBuf, Log)],
    cluster: &Cluster,
    verdicts: &mut BTreeMap<String, Verdict>,
    notes: &mut Notes,
) -> Vec<Logged> {
    let holders = if logs.is_empty() { BTreeMap::new() } else { holders(cluster) };
    let mut all = Vec::new();
    for (path, log) in logs {
        let may_be_of = |profile: &str| log.profiles.is_empty() || log.profiles.contains(profile);
        for message in &log.messages {
            let mut logged = logged(path, message);
            let held = |address| (address, holders.get(&address).cloned().unwrap_or_default());
            logged.holders = logged.named.addresses().map(held).collect();
            let of_profiles = verdicts.iter().filter(|(profile, _)| may_be_of(profile));
            let of_profiles =
                of_profiles.map(|(profile, it)| (profile.clone(), agreement(&logged, it)));
            logged.agreement = of_profiles.collect();
            all.push(logged);
        }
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
        logged.holders[&address].iter().any(|holder| blamed.contains(&interface(holder)))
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
