//! What is searched: a scenario and its bounds, as places and the moves between them.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use wireup_protocol::job::RunResult;

use super::graph::Edge;
use super::reduction::{self, Aim, Move, Moves, Reduction};
use crate::Scenario;
use crate::digest::Digest;
use crate::engine::{Allowance, Census, Extent, Run, Step};
use crate::runner::AnyPosition;
use crate::trace::Sink;
use crate::watchdog::Heartbeat;

/// A state of the search.
pub(super) struct Place<'a> {
    pub(super) position: AnyPosition<'a>,
    aim: Option<Aim>,
}

impl Place<'_> {
    pub(super) fn fork(&self) -> Self {
        Self { position: self.position.fork(), aim: self.aim }
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let mut of_aim = Digest::default();
        self.aim.inspect(|aim| aim.hash(&mut of_aim));
        self.position.fingerprint() ^ of_aim.finish()
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.position.steps().first().is_some_and(|step| step.must_come())
    }
}

pub(super) struct Space<'a> {
    /// With the faults that the search may add.
    pub(super) scenario: &'a Scenario,
    allowance: Allowance,
    pub(super) reduction: Reduction,
    /// Those of the reductions that nothing has yet shown to be unsound for this job.
    sound: Cell<Reduction>,
    heartbeat: &'a Heartbeat,
    pub(super) census: Census,
}

impl<'s> Space<'s> {
    pub(super) fn new(
        scenario: &'s Scenario,
        allowance: Allowance,
        reduction: Reduction,
        heartbeat: &'s Heartbeat,
    ) -> Self {
        let (sound, census) = (Cell::new(reduction), Census::default());
        Self { scenario, allowance, reduction, sound, heartbeat, census }
    }

    /// The reductions to start again with, if these have turned out to be unsound.
    pub(super) fn fallback(&self) -> Option<Reduction> {
        Some(self.sound.get()).filter(|&sound| sound != self.reduction)
    }

    pub(super) fn give_up_on_pairs(&self) {
        self.sound.set(Reduction { pairs: false, ..self.sound.get() });
    }

    pub(super) fn start(&self) -> Place<'_> {
        self.start_traced(None)
    }

    pub(super) fn start_traced<'a>(&'a self, trace: Option<Sink<'a>>) -> Place<'a> {
        let Self { scenario, heartbeat, .. } = self;
        let run = Run {
            model: &scenario.model,
            seed: scenario.seed(),
            trace,
            heartbeat,
            census: Some(&self.census),
        };
        let position = scenario.nodes.stepped(run, self.allowance);
        Place { position: position.expect("the search has made sure that they can be"), aim: None }
    }

    pub(super) fn moves(&self, place: &Place) -> Moves {
        if !self.reduction.pairs {
            return place.position.steps().into_iter().map(Move::Step).collect();
        } else if !place.position.has_room() {
            self.give_up_on_pairs();
        }
        reduction::by_pairs(&place.position, place.aim, &self.scenario.model)
    }

    /// Makes a move and the harmless steps that follow, and shows each step beforehand.
    pub(super) fn advance<'a>(
        &self,
        place: &mut Place<'a>,
        next: Move,
        mut show: impl FnMut(&AnyPosition<'a>, Step),
    ) {
        let step = match next {
            Move::Aim(aim) => return place.aim = Some(aim),
            Move::Step(step) => step,
        };
        let position = &mut place.position;
        let before =
            self.reduction.pairs.then(|| (position.extent(step), reduction::due(position)));
        let mut next = Some(step);
        while let Some(step) = next {
            show(position, step);
            position.take(step);
            next = self.reduction.arrivals.then(|| position.harmless_step()).flatten();
        }
        if position.has_closed_a_listener() {
            self.sound.set(Reduction::default());
        }
        let Some((own, due_before)) = before else { return };
        let due = reduction::due(position);
        let is_its_doing = |extent: &Extent| *extent != own && !due_before.contains(extent);
        if matches!(own, Extent::Pair(..)) && due.iter().any(is_its_doing) {
            self.give_up_on_pairs();
        }
        place.aim.take_if(|aim| match *aim {
            Aim::Mishap(_) => reduction::mishaps_left(position) == 0,
            Aim::First(rank) => own == Extent::Rank(rank) || !due.contains(&Extent::Rank(rank)),
        });
    }

    /// The place at the end of a path from the start.
    pub(super) fn reach<'a>(&'a self, path: &[Edge]) -> Place<'a> {
        self.walk(self.start(), path, |_, _| {})
    }

    pub(super) fn walk<'a>(
        &self,
        mut place: Place<'a>,
        path: &[Edge],
        mut show: impl FnMut(&AnyPosition<'a>, Step),
    ) -> Place<'a> {
        for &(_, nth) in path {
            // Only a node that is not deterministic has lost the move.
            let Some(&next) = self.moves(&place).get(nth as usize) else { break };
            self.advance(&mut place, next, &mut show);
        }
        place
    }

    /// How the job ends from here, if the oldest step always goes first.
    pub(super) fn judge(&self, mut position: AnyPosition) -> RunResult {
        position.play_out();
        self.scenario.model.judge(position.end(), self.scenario.seed())
    }
}
