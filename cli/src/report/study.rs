//! Goes over a run twice: to learn which pairs matter, and then to follow only those.
//!
//! A seed or a recording gives the same events each time, so none need be stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::subscriber::{NoSubscriber, with_default};
use wireup_protocol::Rank;
use wireup_protocol::job::RunResult;
use wireup_protocol::observe::Observer;

use super::cluster::Cluster;
use super::pair::Pair;
use super::picker::{Picker, between};
use super::sequence::{Act, Note, Sequence, Step, Tone, Topic};
use super::survey::Survey;
use crate::exit::Failure;

/// A run that can be played again.
pub(super) struct Run<'a> {
    pub(super) cluster: Cluster<'a>,
    /// In the order of their indices.
    pub(super) faults: Vec<String>,
    /// A recording plays rank by rank, and not in order of time.
    pub(super) recorded: bool,
    pub(super) play: Box<Play<'a>>,
}

type Play<'a> = dyn Fn(&mut Observer<'_>) -> Result<RunResult, Failure> + 'a;

pub(super) struct Study<'a> {
    run: &'a Run<'a>,
    pub(super) result: RunResult,
    pub(super) survey: Survey<'a>,
    origins: Vec<Option<(u32, Pair)>>,
}

impl<'a> Study<'a> {
    pub(super) fn new(run: &'a Run<'a>) -> Result<Self, Failure> {
        let mut survey = Survey::new(&run.cluster);
        let result = (run.play)(&mut |at, event| survey.observe(nanos(at), event))?;
        // A simulation's clock starts at 0 even if its first rank starts later, as the faults' does.
        if !run.recorded {
            survey.began = 0;
        }
        Ok(Self { run, result, origins: survey.take_origins(), survey })
    }

    /// The steps of some pairs, of their ranks and `more_ranks`, and of the faults.
    pub(super) fn follow(
        &self,
        pairs: &BTreeSet<Pair>,
        more_ranks: &[Rank],
        room: &dyn Fn(Topic) -> usize,
    ) -> Result<BTreeMap<Topic, Vec<Step>>, Failure> {
        let ranks =
            pairs.iter().flat_map(|pair| [pair.0, pair.1]).chain(more_ranks.to_vec()).collect();
        let (mut sequence, mut unsorted, mut last) = (Sequence::new(room), Vec::new(), 0);
        let mut tell = |note: Note| {
            last = note.at.max(last);
            if self.run.recorded { unsorted.push(note) } else { sequence.add(note) }
        };
        let faults = self.run.faults.iter().zip(&self.result.faults);
        let faults: Vec<_> = faults.map(|(text, it)| it.has_struck().then_some(&**text)).collect();
        let mut picker =
            Picker::new(&self.survey, &self.origins, &faults, pairs, &ranks, &mut tell);
        let again =
            unlogged(|| (self.run.play)(&mut |at, event| picker.observe(nanos(at), event)))?;
        if again.trace_hash != self.result.trace_hash {
            return Err(Failure::bad_input(
                "the run went differently the second time, so it cannot be drawn. A node must act on its inputs alone, and a recording must be finished",
            ));
        }
        unsorted.sort_by_key(|note| note.at);
        unsorted.into_iter().for_each(|note| sequence.add(note));

        // What a hung rank waits for is known only once nothing more happens.
        let diagnoses = self.result.warnings.iter().filter(|warning| warning.diagnosis);
        let diagnoses = diagnoses.map(|w| (w.rank, w.peer, Tone::Warning, w.detail.clone()));
        let stuck = self.result.stuck.iter();
        let stuck = stuck.map(|s| (s.rank, s.peer, Tone::Bad, format!("stuck: {}", s.detail)));
        for (rank, peer, tone, text) in diagnoses.chain(stuck) {
            let topic = between(rank, peer.unwrap_or(rank));
            let followed = match topic {
                Topic::Pair(pair) => pairs.contains(&pair),
                _ => ranks.contains(&rank),
            };
            if followed {
                let at = last.max(self.result.elapsed_ns);
                sequence.add(Note {
                    at,
                    rank: Some(rank),
                    topic,
                    end: None,
                    act: Act::Local,
                    tone,
                    text,
                });
            }
        }
        Ok(sequence.finish())
    }
}

/// `-v` should show a run once, however often it is played.
pub(super) fn unlogged<T>(play: impl FnOnce() -> T) -> T {
    with_default(NoSubscriber::default(), play)
}

fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use wireup_sim::Scenario;

    use super::*;

    #[test]
    fn a_run_that_does_not_repeat_itself_is_refused() {
        let scenario = Scenario::load("../scenarios/workloads/mesh.toml").unwrap();
        for (stride, is_drawn) in [(0, true), (1, false)] {
            let seed = Cell::new(0);
            let mut run = super::super::simulated(&scenario, 0);
            run.play = Box::new(|observer| {
                Ok(scenario.run_observed(seed.replace(seed.get() + stride), observer))
            });
            let study = Study::new(&run).ok().unwrap();
            assert_eq!(study.follow(&BTreeSet::new(), &[], &|_| 2).is_ok(), is_drawn);
        }
    }
}
