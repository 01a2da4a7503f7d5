//! Holding a verdict and its fix to the installed software, which runs unmodified on the captured
//! network.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use wireup_protocol::Shared;
use wireup_protocol::advisor::{Software, Trial, Values, Version};
use wireup_protocol::host::Names;
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};

use super::bench::Bench;
use super::{Answers, FailureKind, Verdict, fix, stack};
use crate::model::fabric::{HostId, Topology};
use crate::model::programs::{Job, Start};
use crate::model::time::micros;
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
    /// Such as `Open MPI`.
    pub software: &'static str,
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

/// Confirms the first piece of software that can be run, of those that fail if there are any.
pub(super) fn first(
    bench: &Bench,
    protocols: &Protocols,
    jobs: &[stack::Job],
    all: &Answers,
) -> Tried<Confirmation> {
    let hosting = protocols.hosting().map_err(|error| error.to_string())?;
    let runner = Runner { bench, hosting };
    let verdicts_of = |software| all.profiles.values().filter(move |it| it.software == software);
    let software =
        |job: Option<&stack::Job>| job.map_or(bench.advisor.software(), |job| job.stack.software());
    let mut order: Vec<_> = [None].into_iter().chain(jobs.iter().map(Some)).collect();
    order.retain(|&job| verdicts_of(software(job)).next().is_some());
    order.sort_by_key(|&job| verdicts_of(software(job)).all(Verdict::connects));
    let mut reasons = Vec::new();
    for job in order {
        match job.map_or_else(|| of_advisor(&runner, all), |job| of_stack(&runner, job, all)) {
            Ok(confirmation) => return Ok(confirmation),
            Err(why) => reasons.push(why),
        }
    }
    Err(reasons.join("; "))
}

fn of_advisor(runner: &Runner, all: &Answers) -> Tried<Confirmation> {
    let bench = runner.bench;
    let (release, version, verdict) = runner.installed(bench.advisor, all)?;
    let (_, given) = all.given.iter().find(|(own, _)| *own == version).expect("it has a verdict");
    let as_given = runner.observe(&bench.topology, &given.values, verdict)?;
    let fixed = verdict.fix.as_ref().zip(verdict.remedy.as_ref());
    let with_fix =
        fixed.map(|(values, remedy)| runner.observe(&fix::network(bench, remedy), values, verdict));
    Ok(compared(release, version, verdict, as_given, with_fix.transpose()?))
}

fn of_stack(runner: &Runner, job: &stack::Job, all: &Answers) -> Tried<Confirmation> {
    job.stack.trial(0, 2)?;
    let (release, version, verdict) = runner.installed(job.stack, all)?;
    let observe = |topology: Arc<Topology>| {
        let hosts = &topology.rank_hosts;
        let start = |(&host, rank)| Ok((host, job.stack.trial(rank, hosts.len() as u32)?));
        let starts = hosts.iter().zip(0..).map(start).collect::<Tried<_>>()?;
        let result = runner.run(&topology, starts, Some(stack::TIME_LIMIT))?;
        let (outcome, stalls, stderr) = looked_at(result)?;
        Tried::Ok(Observed {
            outcome,
            reverse_outcome: outcome,
            stalls,
            stderr: stderr.unwrap_or_default(),
        })
    };
    let (as_given, with_fix) = job.networks_of(version);
    Ok(compared(release, version, verdict, observe(as_given)?, with_fix.map(observe).transpose()?))
}

/// A run's outcome, whether it stalled first, and what it wrote if it failed.
fn looked_at(result: RunResult) -> Tried<(Outcome, bool, Option<String>)> {
    let programs = result.hosted.map_or(Vec::new(), |hosted| hosted.programs);
    if let Some(program) = programs.iter().find(|it| it.status == Some(Trial::CANNOT_BUILD)) {
        let said = program.stderr.lines().next().unwrap_or_default();
        return Err(format!(
            "cannot build a program, which takes a C compiler and the headers: {said}"
        ));
    }
    let connects = result.outcome == Outcome::Connected;
    let stderr = (!connects).then(|| programs.into_iter().map(|it| it.stderr).collect());
    Ok((result.outcome, connects && Duration::from_nanos(result.elapsed_ns) >= STALL, stderr))
}

fn compared(
    release: String,
    version: Version,
    verdict: &Verdict,
    as_given: Observed,
    with_fix: Option<Observed>,
) -> Confirmation {
    let seen = |outcome| match outcome {
        _ if verdict.recovers => Outcome::Connected,
        // A program's status does not tell the two apart.
        Outcome::Unreachable => Outcome::Error,
        _ => outcome,
    };
    let predicted =
        verdict.after_stall.unwrap_or([verdict.outcome, verdict.reverse_outcome]).map(seen);
    let stalls =
        verdict.recovers || verdict.after_stall.is_some_and(|it| it.contains(&Outcome::Connected));
    let is_as_predicted =
        as_given.stalls == stalls && predicted == [as_given.outcome, as_given.reverse_outcome];
    let is_as_predicted = is_as_predicted || (verdict.by_chance && as_given.connects());
    let agrees = is_as_predicted && with_fix.as_ref().is_none_or(Observed::connects);
    let agrees = (verdict.kind != Some(FailureKind::Unknown)).then_some(agrees);
    let (software, profile) = (verdict.software, version.profile.to_owned());
    Confirmation { software, release, profile, as_given, with_fix, agrees }
}

struct Runner<'a> {
    bench: &'a Bench<'a>,
    hosting: Choice,
}

impl Runner<'_> {
    /// The installed release, and the version and verdict that stand for it.
    fn installed<'a>(
        &self,
        advisor: &dyn Software,
        all: &'a Answers,
    ) -> Tried<(String, Version, &'a Verdict)> {
        let trouble = std::cell::OnceCell::new();
        let run = |words: &[&str]| {
            let command = words.iter().map(|&word| word.to_owned()).collect();
            let result =
                self.run(&self.bench.topology, vec![(self.bench.cluster.hosts[0], command)], None);
            let result = result.map_err(|why| trouble.set(why)).ok().filter(RunResult::is_clean)?;
            Some(result.hosted?.programs.pop()?.stdout)
        };
        let release = advisor.installed(&run);
        let missing = || format!("{} is not installed, or not on PATH", advisor.software());
        let release = release.ok_or_else(|| trouble.into_inner().unwrap_or_else(missing))?;
        let installed = format!("{} {release} is installed", advisor.software());
        let &version = advisor
            .version_of(&release)
            .ok_or(format!("{installed}, and no profile stands for it"))?;
        let verdict = all
            .profiles
            .get(version.profile)
            .ok_or(format!("{installed}, so give --profile {}", version.profile))?;
        Ok((release, version, verdict))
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
            let command = self.bench.advisor.trial(values, &trial);
            let (outcome, stalled, said) =
                looked_at(self.run(topology, vec![(head, command)], None)?)?;
            (stderr, stalls) = (stderr.take().or(said), stalls || stalled);
            Tried::Ok(outcome)
        };
        let (outcome, reverse_outcome) = (run(false)?, run(true)?);
        Ok(Observed { outcome, reverse_outcome, stalls, stderr: stderr.unwrap_or_default() })
    }

    fn run(
        &self,
        topology: &Arc<Topology>,
        commands: Vec<(HostId, Vec<String>)>,
        time_limit: Option<Duration>,
    ) -> Tried<RunResult> {
        let start = |(host, command): (HostId, Vec<String>)| Start {
            host: host.index(),
            command: command.into(),
            env: Arc::default(),
            at: 0,
        };
        let starts = commands.into_iter().map(start).collect();
        let topology = &with_names(topology);
        let size = topology.rank_hosts.len() as u32;
        let idle = Workload::new(size, Pattern::Pairs(Vec::new()), Order::AtOnce, Vec::new());
        let model = Model {
            engine: Engine::Fast,
            given_time_limit: time_limit.map(micros),
            faults: Arc::clone(&self.bench.faults),
            programs: Some(Arc::new(Job::new(starts, DIRECTORY.into()))),
            ..Model::new(self.hosting.protocol.clone(), topology.clone(), Shared::new(idle))
        };
        let result = runner::run(&model, &self.hosting.nodes, 0);
        result.unfinished().map(str::to_owned).map_or(Ok(result), Err)
    }
}

/// Captured hosts know only the names that were looked into, and a launcher needs those of all.
fn with_names(topology: &Arc<Topology>) -> Arc<Topology> {
    let mut machines = topology.machines.clone();
    let all = Shared::new(Names::of_hosts(topology.machines.iter().map(|machine| &*machine.host)));
    for machine in machines.iter_mut().filter(|machine| machine.host.names.network.is_empty()) {
        machine.host.make_mut().names.network = all.clone();
    }
    Arc::new(Topology::new(machines, topology.network))
}
