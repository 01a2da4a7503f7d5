//! Holding a verdict and its fix to the installed software, which runs unmodified on the captured
//! network.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use wireup_protocol::Shared;
use wireup_protocol::advisor::{Advisor, Trial, Values, Version};
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};

use super::bench::Bench;
use super::{FailureKind, Verdict, fix};
use crate::model::fabric::{HostId, Topology};
use crate::model::programs::{Job, Start};
use crate::model::{Engine, Model};
use crate::protocols::{Choice, Protocols};
use crate::runner;

/// More would only take longer, unless the job is short of ports.
const MOST_RANKS_PER_HOST: u32 = 32;
/// A sound job takes under a second, and one that waits for a SYN to time out takes two minutes.
const STALL: Duration = Duration::from_secs(60);
/// Every host sees this folder, and what is written in it is gone after a run.
const DIRECTORY: &str = "/usr";

/// What the installed software did in the simulator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Confirmation {
    /// Such as `4.1.4`.
    pub release: String,
    /// The profile whose verdict it is held to.
    pub profile: String,
    /// With the given settings.
    pub as_given: Observed,
    /// With the proposed fix, if there is one.
    pub with_fix: Option<Observed>,
    /// Whether it did as predicted, and connected with the fix. None if nothing was predicted.
    pub agrees: Option<bool>,
}

/// Two runs between the hosts that a verdict is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Observed {
    /// When the host whose name sorts first sends first.
    pub outcome: Outcome,
    /// When the other does.
    pub reverse_outcome: Outcome,
    /// Whether a run connected only after a minute or more.
    pub stalls: bool,
    /// What the first run that failed wrote to standard error.
    pub stderr: String,
}

impl Observed {
    /// Whether both connected without a stall.
    pub fn connects(&self) -> bool {
        [self.outcome, self.reverse_outcome] == [Outcome::Connected; 2] && !self.stalls
    }
}

/// Why the software could not be run.
type Tried<T> = Result<T, String>;

pub(super) fn confirm(
    bench: &Bench,
    protocols: &Protocols,
    asked: &[(Version, &Values, &Verdict)],
) -> Tried<Confirmation> {
    let hosting = protocols.hosting().map_err(|error| error.to_string())?;
    let runner = Runner { bench, hosting };
    let release = runner.installed(bench.advisor)?;
    let software = bench.advisor.software();
    let version = bench.advisor.version_of(&release);
    let found = asked.iter().find(|(asked, ..)| Some(asked) == version);
    let &(version, values, verdict) = found.ok_or_else(|| match version {
        Some(version) => {
            format!("{software} {release} is installed, so give --profile {}", version.profile)
        }
        None => format!("{software} {release} is installed, and no profile stands for it"),
    })?;
    let as_given = runner.observe(&bench.topology, values, verdict)?;
    let fixed = verdict.fix.as_ref().zip(verdict.remedy.as_ref());
    let with_fix =
        fixed.map(|(values, remedy)| runner.observe(&fix::network(bench, remedy), values, verdict));
    let with_fix = with_fix.transpose()?;
    let seen = |outcome| match outcome {
        _ if verdict.recovers => Outcome::Connected,
        // A program's status does not tell the two apart.
        Outcome::Unreachable => Outcome::Error,
        _ => outcome,
    };
    let is_as_predicted = as_given.stalls == verdict.recovers
        && [verdict.outcome, verdict.reverse_outcome].map(seen)
            == [as_given.outcome, as_given.reverse_outcome];
    let agrees = is_as_predicted && with_fix.as_ref().is_none_or(Observed::connects);
    let agrees = (verdict.kind != Some(FailureKind::Unknown)).then_some(agrees);
    Ok(Confirmation { release, profile: version.profile.to_owned(), as_given, with_fix, agrees })
}

struct Runner<'a> {
    bench: &'a Bench<'a>,
    hosting: Choice,
}

impl Runner<'_> {
    fn installed(&self, advisor: &dyn Advisor) -> Tried<String> {
        let trouble = std::cell::OnceCell::new();
        let run = |words: &[&str]| {
            let command = words.iter().map(|&word| word.to_owned()).collect();
            let result = self.run(&self.bench.topology, self.bench.cluster.hosts[0], command);
            let result = result.map_err(|why| trouble.set(why)).ok().filter(RunResult::is_clean)?;
            Some(result.hosted?.programs.pop()?.stdout)
        };
        let release = advisor.installed(&run);
        let missing = || format!("{} is not installed, or not on PATH", advisor.software());
        release.ok_or_else(|| trouble.into_inner().unwrap_or_else(missing))
    }

    fn observe(
        &self,
        topology: &Arc<Topology>,
        values: &Values,
        verdict: &Verdict,
    ) -> Tried<Observed> {
        let cluster = self.bench.cluster;
        let each = cluster.job.ranks_per_host.clamp(1, MOST_RANKS_PER_HOST);
        let hosts = match &verdict.between {
            [one, other] if one == other => vec![(one.clone(), each.max(2))],
            both => both.clone().map(|host| (host, each)).into(),
        };
        let is_first = |host: &&HostId| topology.machine(**host).host.name == verdict.between[0];
        let head = cluster
            .head
            .or(cluster.hosts.iter().find(is_first).copied())
            .unwrap_or(cluster.hosts[0]);
        let (mut stderr, mut stalls) = (None, false);
        let mut run = |last_sends_first| {
            let trial = Trial { hosts: hosts.clone(), last_sends_first };
            let result = self.run(topology, head, self.bench.advisor.trial(values, &trial))?;
            let program =
                result.hosted.and_then(|mut hosted| hosted.programs.pop()).unwrap_or_default();
            if program.status == Some(Trial::CANNOT_BUILD) {
                let said = program.stderr.lines().next().unwrap_or_default();
                return Err(format!(
                    "cannot build a program, which takes a C compiler and the headers: {said}"
                ));
            } else if result.outcome != Outcome::Connected {
                stderr.get_or_insert(program.stderr);
            } else {
                stalls |= Duration::from_nanos(result.elapsed_ns) >= STALL;
            }
            Ok(result.outcome)
        };
        let (outcome, reverse_outcome) = (run(false)?, run(true)?);
        Ok(Observed { outcome, reverse_outcome, stalls, stderr: stderr.unwrap_or_default() })
    }

    fn run(
        &self,
        topology: &Arc<Topology>,
        host: HostId,
        command: Vec<String>,
    ) -> Tried<RunResult> {
        let start =
            Start { host: host.index(), command: command.into(), env: Arc::default(), at: 0 };
        let size = topology.rank_hosts.len() as u32;
        let idle = Workload::new(size, Pattern::Pairs(Vec::new()), Order::AtOnce, Vec::new());
        let model = Model {
            engine: Engine::Fast,
            faults: Arc::clone(&self.bench.faults),
            programs: Some(Arc::new(Job::new(vec![start], DIRECTORY.into()))),
            ..Model::new(self.hosting.protocol.clone(), topology.clone(), Shared::new(idle))
        };
        let result = runner::run(&model, &self.hosting.nodes, 0);
        result.unfinished().map(str::to_owned).map_or(Ok(result), Err)
    }
}
