//! What is wrong with a job that connects: luck, an idle rail, an upgrade that would break it.

use std::collections::BTreeSet;

use wireup_protocol::host::Interface;
use wireup_protocol::job::{Outcome, RunResult};

use super::blame::Blame;
use super::cluster::is_global;
use super::picks::{Picks, rails};
use super::settings::{Given, INCLUDE, Values, Wish};
use super::trial::{Bench, OPENINGS, Setup, Trial, connected};
use super::verdict::{Survey, kind};
use super::version::Version;
use super::{FailureKind, Verdict, some_of};
use crate::fabric::Nic;
use crate::scenario::error::Result;

/// Each sentence with the versions that it holds for, in the order found.
#[derive(Default)]
pub(super) struct Warnings(Vec<(String, Vec<&'static str>)>);

/// One trial in which the job connects.
struct Working<'a> {
    bench: &'a Bench<'a>,
    trial: &'a Trial,
    setup: &'a Setup,
    given: &'a Given,
    picks: Picks<'a>,
    /// With the first host sending first.
    result: &'a RunResult,
}

impl Warnings {
    pub(super) fn review(
        &mut self,
        bench: &Bench,
        version: Version,
        given: &Given,
        verdict: &Verdict,
        survey: &Survey,
    ) -> Result<()> {
        let [first, second] = &verdict.between;
        if (verdict.outcome == Outcome::Connected)
            != (verdict.reverse_outcome == Outcome::Connected)
        {
            let lucky = if verdict.outcome == Outcome::Connected { first } else { second };
            self.add(
                version,
                format!("the job works by luck if {lucky} sends first, and fails otherwise"),
            );
        }
        let setup = &survey.setup;
        let trials = bench.trials.iter().zip(&survey.results).filter(|_| verdict.connects());
        let working: Vec<Working> = trials
            .map(|(trial, [result, _])| Working {
                bench,
                trial,
                setup,
                given,
                picks: Picks::new(bench.cluster, trial, setup),
                result,
            })
            .collect();
        // One example of each is enough.
        for check in [
            Working::filter_ignored,
            Working::race,
            Working::unused_trap,
            Working::detour,
            Working::idle_rail,
        ] {
            if let Some(sentence) = working.iter().find_map(check) {
                self.add(version, sentence);
            }
        }
        match &verdict.fix {
            Some(fix) => self.upgrades(bench, version, fix, "the job in spite of the fix"),
            None if verdict.connects() => self.upgrades(bench, version, &given.values, "the job"),
            None => Ok(()),
        }
    }

    fn upgrades(
        &mut self,
        bench: &Bench,
        version: Version,
        values: &Values,
        what: &str,
    ) -> Result<()> {
        for later in version.upgrades() {
            let setup = bench.setup(later, values)?;
            let mut runs =
                bench.trials.iter().flat_map(|trial| OPENINGS.map(|opening| (trial, opening)));
            let failure = runs.find_map(|(trial, opening)| {
                Some(bench.run(trial, &setup, opening, 0))
                    .filter(|result| !connected(result))
                    .map(|result| (trial, opening, result))
            });
            if let Some((trial, opening, result)) = failure {
                let how = if kind(&result) == FailureKind::Hang { "hang" } else { "abort" };
                let why =
                    Picks::new(bench.cluster, trial, &setup).blame(&setup, opening, &result).cause;
                let why = why.trim_end_matches('.');
                self.add(
                    version,
                    format!(
                        "an upgrade to {} would break {what}, which would {how}. {why}",
                        later.label
                    ),
                );
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, version: Version, sentence: String) {
        match self.0.iter_mut().find(|(known, _)| *known == sentence) {
            Some((_, versions)) => versions.push(version.label),
            None => self.0.push((sentence, vec![version.label])),
        }
    }

    /// A sentence names its versions unless it holds for all that were asked about.
    pub(super) fn into_sentences(self, asked: usize) -> impl Iterator<Item = String> {
        self.0.into_iter().map(move |(sentence, versions)| {
            if versions.len() == asked {
                sentence
            } else {
                format!("under {}, {sentence}", versions.join(" and "))
            }
        })
    }
}

impl Working<'_> {
    fn names(&self, nics: impl IntoIterator<Item = Nic>) -> String {
        some_of(nics.into_iter().map(|nic| self.trial.topology().name(nic)))
    }

    fn filter_ignored(&self) -> Option<String> {
        (0..2).find_map(|end| {
            // An item that one host lacks is harmless while another matches.
            let is_included = |it: &Interface| it.up && self.given.wish(it) == Wish::Wanted;
            let list_holds = self.trial.host(end).interfaces.iter().any(is_included);
            let warnings = self.picks.modules[end].as_ref().ok()?.warnings();
            let warning = warnings.iter().find(|it| !(list_holds && it.contains(INCLUDE)))?;
            Some(format!("the job works by luck: on {}, {warning}", self.trial.host(end).name))
        })
    }

    fn race(&self) -> Option<String> {
        let [first, second] = self.trial.names();
        let fails = !self.bench.survives_crossing(self.trial, self.setup, 0);
        fails.then(|| {
            format!(
                "the job works by luck: it can fail if {first} and {second} send at the same time"
            )
        })
    }

    /// A broken pair that is never dialled, or a bridge that happens to find no partner.
    fn unused_trap(&self) -> Option<String> {
        if let Some((_, Blame { cause, .. })) = self.picks.blames().first() {
            return Some(format!(
                "the job works by luck, since a broken pair is never dialled. {}",
                cause.trim_end_matches('.')
            ));
        }
        let is_bridge = |&nic: &Nic| {
            self.picks.is_host_only(nic) && !self.trial.topology().interface(nic).is_loopback()
        };
        let bridges: BTreeSet<Nic> =
            (0..2).flat_map(|end| self.picks.in_use(end)).filter(is_bridge).collect();
        (!bridges.is_empty()).then(|| {
            format!(
                "the job works by luck: no filter leaves out {}, which other hosts cannot reach; the same address on a second host would hang it",
                self.names(bridges)
            )
        })
    }

    fn detour(&self) -> Option<String> {
        let rails = rails(self.trial, self.result);
        let mut ends = rails.iter().flat_map(|rail| rail.holders.into_iter().zip(rail.carriers));
        let [first, second] = self.trial.names();
        let detour = ends.find(|(holder, carrier)| holder != carrier).map(|(holder, carrier)| {
            format!(
                "between {first} and {second}, packets from the address of {} really leave by {}",
                self.names([holder]),
                self.names([carrier])
            )
        });
        if !self.bench.needs_lax_filter(self.trial, self.setup) {
            return detour;
        }
        let why = detour.unwrap_or_else(|| {
            format!("packets between {first} and {second} go one way and come back another")
        });
        Some(format!("the job works by luck: {why}, and with rp_filter = 1 it would fail"))
    }

    /// A live interface that could reach the peer and carries nothing, though it is wanted or is
    /// faster than all that do.
    fn idle_rail(&self) -> Option<String> {
        let (topology, hosts) = (self.trial.topology(), self.trial.hosts);
        let busy: BTreeSet<Nic> =
            rails(self.trial, self.result).iter().flat_map(|rail| rail.carriers).collect();
        let fastest = busy.iter().map(|&nic| topology.interface(nic).speed).max()?;
        let spare = |end: usize| {
            let nics = (0..self.trial.host(end).interfaces.len() as u32)
                .map(move |index| Nic { host: hosts[end], index });
            nics.filter(|nic| {
                let it = topology.interface(*nic);
                let is_live = it.up && it.carrier && it.nets().any(|net| is_global(net.addr()));
                is_live
                    && !busy.contains(nic)
                    && (self.given.wish(it) == Wish::Wanted || it.speed > fastest)
            })
        };
        let is_shared = |&own: &Nic, &peer: &Nic| {
            self.picks.segment(own).is_some_and(|it| Some(it) == self.picks.segment(peer))
        };
        let idle = spare(0).filter(|_| hosts[0] != hosts[1]).filter_map(|own| {
            let peer = spare(1).find(|peer| is_shared(&own, peer))?;
            Some(format!("{} - {}", topology.name(own), topology.name(peer)))
        });
        let idle = some_of(idle);
        (!idle.is_empty()).then(|| format!("an idle rail is up and carries nothing: {idle}"))
    }
}
