//! The end of a run of programs: what the supervisor saw, joined with what the network did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wireup_protocol::Rank;
use wireup_protocol::job::hosted::{Connection, Hosted, LiveProcess, program_name};
use wireup_protocol::job::{Cause, CauseKind, Failure, Outcome, RunResult, Stuck, Violation};
use wireup_protocol::text::duration;

use super::Due;
use super::hosts::Hosts;
use crate::engine::causes::of_finding;
use crate::engine::faults::Stage;
use crate::engine::notes::Notes;
use crate::engine::site::Site;
use crate::kernel::{FastPipe, Flow};
use crate::model::fabric::HostId;
use crate::model::faults::{Effect, Milestone};
use crate::model::time::Micros;

/// How many causes one process or failure is given.
const MOST_TOLD: usize = 4;

/// What the supervisor saw.
pub struct Ending {
    /// All but the connections.
    pub hosted: Hosted,
    /// The program that failed first, by its place, and its host's.
    pub failed: Option<(usize, usize)>,
    /// Whether a fault killed that one.
    pub was_killed: bool,
    /// Whether it could not be started at all.
    pub was_missing: bool,
    /// Why the run could not be brought to its end, if so.
    pub unfinished: Option<String>,
    /// The processes that are alive, if a program is, each with its host's place.
    pub live: Vec<(usize, LiveProcess)>,
    /// How long the run took, in microseconds.
    pub elapsed: Micros,
    /// A digest of every call and its answer.
    pub digest: u64,
}

impl Ending {
    pub(super) fn is_hang(&self) -> bool {
        self.failed.is_none() && self.hosted.programs.iter().any(|it| it.status.is_none())
    }
}

/// A run that has yet to be judged.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub(crate) result: RunResult,
    pub(crate) milestones: BTreeMap<Milestone, (u64, Micros)>,
}

pub(super) struct Evidence<'c, 'a> {
    pub(super) site: &'c Site<'a, 'static, Due, FastPipe>,
    pub(super) hosts: &'c Hosts<'a>,
    pub(super) notes: &'c Notes,
    pub(super) holding: &'c [usize],
}

/// A cause, and the processes whose traffic it met.
type Placed = (Cause, Vec<i32>);

impl Evidence<'_, '_> {
    pub(super) fn conclude(&self, ending: Ending, connections: Vec<Connection>) -> RunResult {
        let is_hang = ending.is_hang();
        let Ending {
            mut hosted,
            failed,
            was_killed,
            was_missing,
            unfinished,
            live,
            elapsed,
            digest,
        } = ending;
        hosted.connections = connections;
        let mut result = RunResult::default();
        result.faults = self.site.faults.reports();
        result.doubt = self.site.kernel.cx.fabric.doubt();
        result.set_elapsed(elapsed * 1000);
        result.trace_hash = format!("{digest:016x}");
        let mut causes = [self.of_processes(&result, is_hang), self.of_network(&hosted)].concat();
        // The job has outlived the earlier faults.
        let struck_at = |cause: &Cause| result.faults[cause.fault?].struck_at_ns;
        causes.sort_by_key(|(cause, _)| Reverse(struck_at(cause)));
        result.stuck = self.stuck(live, &causes);
        result.stuck_count = result.stuck.len();
        if let Some(why) = unfinished {
            result.outcome = Outcome::Error;
            result.violations.push(Violation::new(Violation::UNFINISHED, why));
        } else if let Some((program, host)) = failed {
            let (name, detail) = failure(&hosted, program);
            result.outcome = Outcome::Error;
            // Neither may pass for the clean failure that a scenario expects.
            if was_missing {
                result
                    .violations
                    .push(Violation::new("program-missing", format!("{detail}, and never ran")));
            } else if was_killed
                && result.stuck_count > 0
                && !self.site.model.expect.outcomes.contains(&Outcome::Hang)
            {
                let detail = format!("{detail}, by a fault, and another program then never ended");
                result.violations.push(Violation::new("program-hangs", detail));
            }
            result.failures.push(Failure::of_program(
                self.rank(host),
                name,
                detail,
                distinct(causes.iter()),
            ));
        } else if is_hang {
            result.outcome = Outcome::Hang;
        }
        result.hosted = Some(hosted);
        result
    }

    fn rank(&self, host: usize) -> Rank {
        self.hosts.first_rank(HostId(host as u32))
    }

    fn stuck(&self, live: Vec<(usize, LiveProcess)>, causes: &[Placed]) -> Vec<Stuck> {
        let pids: BTreeSet<i32> = live.iter().map(|(_, process)| process.pid).collect();
        // What met no live process is told with the last, which is the likeliest to be a rank.
        let concerns = |met: &[i32], pid| {
            met.contains(&pid)
                || (pids.last() == Some(&pid) && !met.iter().any(|it| pids.contains(it)))
        };
        let stuck = |(host, process): (usize, LiveProcess)| {
            let own = distinct(causes.iter().filter(|(_, met)| concerns(met, process.pid)));
            Stuck::of_process(self.rank(host), process, own)
        };
        live.into_iter().map(stuck).collect()
    }

    /// The latest dial's is first, since a launcher may well have tried a bad address and gone on.
    fn of_network(&self, Hosted { connections, processes: started, .. }: &Hosted) -> Vec<Placed> {
        let mut dials: BTreeMap<_, (usize, Vec<i32>)> = BTreeMap::new();
        for (place, dial) in connections.iter().enumerate() {
            let (last, pids) = dials.entry((&*dial.from_host, dial.to_addr)).or_default();
            // A connection that is still open may be what the cause is about, too.
            if connections[*last].ended_at_ns.is_some() {
                pids.clear();
            }
            *last = place;
            pids.extend([Some(dial.from_pid), dial.to_pid].into_iter().flatten());
        }
        let processes = &self.site.kernel.cx.processes;
        let host_name = |process| &*self.hosts.host(processes.host(process)).name;
        let dial = |flow: &Flow| dials.get(&(host_name(flow.dialler), flow.to));
        let mut found = self.notes.all();
        // Libraries try local ports for services that may be there, as hwloc does for X servers.
        // Such a refusal matters only if the job got no further, and wanted that very port.
        let is_last = |&(last, _): &(usize, _)| {
            let began = started.last().map_or(0, |process| process.started_at_ns);
            let (latest, earlier) = (&connections[last], connections[..last].iter().rev().take(3));
            let is_a_scan = earlier
                .filter(|it| !it.opened && it.to_addr.is_loopback())
                .any(|it| it.port != latest.port);
            last + 1 == connections.len() && latest.dialled_at_ns >= began && !is_a_scan
        };
        found.retain(|(flow, _)| !flow.to.is_loopback() || dial(flow).is_some_and(is_last));
        found.sort_by_key(|(flow, _)| Reverse(dial(flow).map(|(last, _)| *last)));
        let who = |process| host_name(process).to_owned();
        let placed = found.into_iter().map(|(flow, finding)| {
            let cause = of_finding(flow, finding, &self.site.model.topology, &who);
            (cause, dial(&flow).map(|(_, pids)| pids.clone()).unwrap_or_default())
        });
        placed.collect()
    }

    /// What faults have done to processes.
    fn of_processes(&self, result: &RunResult, is_hang: bool) -> Vec<Placed> {
        let struck = self.site.model.faults.iter().zip(&result.faults);
        let causes = struck.filter_map(|(fault, report)| {
            let at = duration(Duration::from_nanos(report.struck_at_ns?));
            let (kind, rank, what) = match fault.effect {
                Effect::Crash { rank, .. } => {
                    (CauseKind::Crashed, rank, format!("had crashed by {at}"))
                }
                Effect::Pause(rank) if is_hang && self.holding.contains(&report.index) => {
                    (CauseKind::Paused, rank, "is paused".to_owned())
                }
                Effect::Stranger { rank, .. }
                    if !is_hang || self.site.faults.stage(report.index) == Stage::Active =>
                {
                    (CauseKind::Stranger, rank, format!("was dialled by a stranger at {at}"))
                }
                _ => return None,
            };
            let host = &self.hosts.host(self.hosts.of_rank(rank)).name;
            let who =
                fault.process.as_ref().map_or(host.clone(), |name| format!("{name} on {host}"));
            let cause =
                Cause::new(kind, format!("{who} {what}")).with_ranks([rank]).with_host(host);
            Some((cause.with_fault(Some(report.index)), Vec::new()))
        });
        causes.collect()
    }
}

fn distinct<'a>(causes: impl Iterator<Item = &'a Placed>) -> Vec<Cause> {
    let mut told: Vec<Cause> = Vec::new();
    for (cause, _) in causes {
        if told.len() < MOST_TOLD && !told.iter().any(|earlier| earlier.is_like(cause)) {
            told.push(cause.clone());
        }
    }
    told
}

/// The name and the words of a program's failure. A process that crashed by itself says more than
/// the status of its launcher.
fn failure(hosted: &Hosted, program: usize) -> (String, String) {
    let program = &hosted.programs[program];
    let status = program.status.expect("a program that has failed has ended");
    let mut name = format!("status-{status}");
    let mut detail = format!(
        "{} on {} ended with status {status}",
        program_name(&program.command),
        program.host
    );
    let crashed = hosted.processes.iter().filter(|process| !process.stack.is_empty());
    if let Some(first) = crashed.min_by_key(|process| process.ended_at_ns)
        && let Some(signal) = &first.signal
    {
        name = format!("{}-{signal}", first.name());
        detail += &format!("; {} on {} died of {signal}", first.name(), first.host);
    }
    (name, detail)
}
