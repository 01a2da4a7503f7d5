//! What is wrong with a job that connects: luck, an idle rail, an upgrade that would break it.

use std::collections::BTreeSet;

use wireup_protocol::advisor::{Finding, Item, Values};
use wireup_protocol::job::{Outcome, RunResult};
use wireup_protocol::text::some_of;

use super::bench::{Bench, Meeting, Opening, Setup, connected};
use super::cluster::has_address;
use super::fix::{Wish, wish};
use super::ground::Kernels;
use super::notes::Notes;
use super::picks::Picks;
use super::survey::Survey;
use super::verdict::kind;
use super::{FailureKind, Verdict};
use crate::format::error::Result;
use crate::model::fabric::Nic;

/// How many hashes are tried for kernels that pick a next hop by a hash alone.
const SALTS: u16 = 6;

/// One meeting at which the job connects.
struct Working<'a> {
    picks: Picks<'a>,
    /// With the first host sending first.
    result: &'a RunResult,
}

pub(super) fn review(
    bench: &Bench,
    setup: &Setup,
    survey: &Survey,
    verdict: &Verdict,
    notes: &mut Notes,
) -> Result<()> {
    let mut sentences = misspelt_names(bench, setup);
    let connects = [verdict.outcome, verdict.reverse_outcome].map(|it| it == Outcome::Connected);
    if connects[0] != connects[1] {
        let lucky = &verdict.between[usize::from(connects[1])];
        sentences
            .push(format!("the job works by luck if {lucky} sends first, and fails otherwise"));
    }
    let cases = survey.cases.iter().filter(|_| verdict.connects());
    let working: Vec<Working> = cases
        .map(|case| Working {
            picks: Picks::new(bench, setup, case.trial.meeting),
            result: &case.results[0],
        })
        .collect();
    let checks = [
        Working::filter_ignored,
        Working::race,
        Working::unused_trap,
        Working::detour,
        Working::multipath,
        Working::idle_rail,
    ];
    // One example of each is enough.
    sentences.extend(checks.into_iter().filter_map(|check| working.iter().find_map(check)));
    sentences.extend(match &verdict.fix {
        _ if verdict.remedy.as_ref().is_some_and(|remedy| remedy.open.is_some()) => None,
        Some(fix) => upgrade(bench, setup, fix, "the job in spite of the fix")?,
        None if verdict.connects() => upgrade(bench, setup, &setup.values, "the job")?,
        None => None,
    });
    sentences.into_iter().for_each(|sentence| notes.warn_under(setup.version, sentence));
    Ok(())
}

fn misspelt_names(bench: &Bench, setup: &Setup) -> Vec<String> {
    let names = || bench.cluster.interfaces().map(|interface| &interface.name);
    let misspelt = |item: &Item| {
        let Item::Name(item) = item else { return None };
        let meant = names().find(|name| name.eq_ignore_ascii_case(item))?;
        let sentence = format!(
            "no interface is named {item}, but one is named {meant}, and letter case matters"
        );
        names().all(|name| name != item).then_some(sentence)
    };
    setup.plan.included().iter().chain(setup.plan.excluded()).filter_map(misspelt).collect()
}

/// The first later version under which the ranks would fail with `values`.
fn upgrade(bench: &Bench, setup: &Setup, values: &Values, what: &str) -> Result<Option<String>> {
    let versions = bench.advisor.versions().iter();
    for &later in versions.filter(|it| setup.version.upgrades.contains(&it.profile)) {
        let setup = bench.setup(later, values)?;
        let refusal = setup.plan.findings().iter().find_map(|finding| match finding {
            Finding::Failure { cause, .. } => Some(("abort", cause.clone())),
            _ => None,
        });
        let failure = refusal.or_else(|| {
            let survey = bench.survey(&setup);
            let case = survey.failures().next()?;
            let (opening, result) = case.failure()?;
            let how = if kind(result) == FailureKind::Hang { "hang" } else { "abort" };
            Some((how, Picks::new(bench, &setup, case.trial.meeting).blame(opening, result).cause))
        });
        if let Some((how, why)) = failure {
            let (later, why) = (later.label, why.trim_end_matches('.'));
            return Ok(Some(format!(
                "an upgrade to {later} would break {what}, which would {how}. {why}"
            )));
        }
    }
    Ok(None)
}

/// Whether two hosts that connect would not if their kernels were otherwise.
fn fails_with(picks: &Picks, kernels: Kernels) -> bool {
    let other = Picks::new(picks.bench, picks.setup, Meeting { kernels, ..picks.meeting });
    other.likeness() != picks.likeness() && !picks.bench.connects(picks.setup, other.trial(), 0)
}

/// Whether two hosts that connect would not with strict reverse-path filtering.
pub(super) fn needs_lax_filter(picks: &Picks) -> bool {
    fails_with(picks, Kernels { are_strict: true, ..picks.meeting.kernels })
}

impl Working<'_> {
    fn names(&self, nics: impl IntoIterator<Item = Nic>) -> String {
        some_of(nics.into_iter().map(|nic| self.picks.topology().name(nic)))
    }

    fn hosts(&self) -> String {
        format!("{} and {}", self.picks.host(0).name, self.picks.host(1).name)
    }

    fn filter_ignored(&self) -> Option<String> {
        (0..2).find_map(|end| {
            let why = self.picks.ends[end].as_ref().as_ref().ok()?.why_filter_is_ignored()?;
            Some(format!("the job works by luck: on {}, {why}", self.picks.host(end).name))
        })
    }

    fn race(&self) -> Option<String> {
        let Picks { bench, setup, .. } = self.picks;
        let fails = !connected(&bench.run(setup, self.picks.trial(), Opening::Together, 0));
        fails.then(|| {
            format!("the job works by luck: it can fail if {} send at the same time", self.hosts())
        })
    }

    /// A broken pair that is never dialled, or a bridge that happens to find no partner.
    fn unused_trap(&self) -> Option<String> {
        if let Some((_, blame)) = self.picks.blames().first() {
            let cause = blame.cause.trim_end_matches('.');
            return Some(format!(
                "the job works by luck, since a broken pair is never dialled. {cause}"
            ));
        }
        let is_bridge = |&nic: &Nic| {
            self.picks.cable(nic).host_only && !self.picks.topology().interface(nic).is_loopback()
        };
        let bridges: BTreeSet<Nic> =
            (0..2).flat_map(|end| self.picks.in_use(end)).filter(is_bridge).collect();
        (!bridges.is_empty() && self.picks.bench.cluster.job.spans_hosts).then(|| {
            format!(
                "the job works by luck: no filter leaves out {}, which other hosts cannot reach; the same address on a second host would hang it",
                self.names(bridges)
            )
        })
    }

    fn detour(&self) -> Option<String> {
        let rails = self.picks.rails(self.result);
        let mut ends = rails.iter().flat_map(|rail| rail.holders.into_iter().zip(rail.carriers));
        let detour = ends.find(|(holder, carrier)| holder != carrier).map(|(holder, carrier)| {
            format!(
                "between {}, packets from the address of {} really leave by {}",
                self.hosts(),
                self.names([holder]),
                self.names([carrier])
            )
        });
        if !needs_lax_filter(&self.picks) {
            return detour;
        }
        let why = detour.unwrap_or_else(|| {
            format!("packets between {} go one way and come back another", self.hosts())
        });
        Some(format!("the job works by luck: {why}, and with rp_filter = 1 it would fail"))
    }

    fn multipath(&self) -> Option<String> {
        let bench = self.picks.bench;
        let salts = 0..if bench.next_hops > 1 { SALTS } else { 0 };
        let seeds = salts.flat_map(|salt| (0..bench.next_hops).map(move |turn| salt << 8 | turn));
        let mut old = seeds.map(|multipath_seed| Kernels {
            multipath_seed,
            are_old: true,
            are_strict: false,
        });
        old.any(|kernels| fails_with(&self.picks, kernels)).then(|| {
            format!(
                "the job works by luck before Linux 6.16, which picks one of a route's next hops by a hash alone; with some it fails between {}",
                self.hosts()
            )
        })
    }

    /// A live interface that could reach the peer and carries nothing, though it is wanted or is
    /// faster than all that do.
    fn idle_rail(&self) -> Option<String> {
        let picks = &self.picks;
        let topology = picks.topology();
        let busy: BTreeSet<Nic> =
            picks.rails(self.result).iter().flat_map(|rail| rail.carriers).collect();
        let fastest = busy.iter().map(|&nic| topology.interface(nic).speed).max()?;
        let is_spare = |nic: &Nic| {
            let it = topology.interface(*nic);
            let is_live = it.up && it.carrier && has_address(it);
            is_live
                && !busy.contains(nic)
                && (wish(picks.setup, it) == Wish::Wanted || it.speed > fastest)
        };
        let spare = |end: usize| {
            let host = picks.meeting.hosts[end];
            (0..picks.host(end).interfaces.len() as u32)
                .map(move |index| Nic { host, index })
                .filter(is_spare)
        };
        let segment = |nic| picks.cable(nic).segment;
        let idle = spare(0).filter(|_| !picks.meeting.is_local()).filter_map(|own| {
            let peer =
                spare(1).find(|&peer| segment(own).is_some() && segment(own) == segment(peer))?;
            Some(format!("{} - {}", topology.name(own), topology.name(peer)))
        });
        let idle = some_of(idle);
        (!idle.is_empty()).then(|| format!("an idle rail is up and carries nothing: {idle}"))
    }
}
