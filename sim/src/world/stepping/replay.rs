//! Running a scenario that has a `[schedule]`.

use std::io;

use wireup_protocol::job::{Report, RunResult};
use wireup_protocol::{Node, Rank};

use super::{Allowance, Step, Stepped};
use crate::scenario::spec::ScheduleSpec;
use crate::world::Run;

/// So many rounds of `repeat` in one instant are a livelock.
const ENDLESS: u32 = 1000;

const ANYTHING: Allowance = Allowance {
    faults: u32::MAX,
    faults_lose: true,
    faults_duplicate: true,
    losses: 0,
    duplicates: 0,
    splits: u32::MAX,
    timeouts: u32::MAX,
};

impl<'a, 't, N: Node> Stepped<'a, 't, N> {
    /// Steps that cannot happen are skipped, so that the file still runs once its bug is mended.
    pub(crate) fn replay(
        config: &'a N::Config,
        run: Run<'a, 't>,
        schedule: &ScheduleSpec,
    ) -> io::Result<RunResult> {
        let mut world = Self::stepped(config, run, ANYTHING);
        let skipped: Vec<_> =
            schedule.steps.iter().filter(|name| !world.take_named(name, |_| true)).collect();
        if let Some(first) = skipped.first() {
            let (skipped, all) = (skipped.len(), schedule.steps.len());
            let detail = format!(
                "{skipped} of the schedule's {all} steps could not happen, the first being \"{first}\""
            );
            world.verdict.report(Rank(0), Report::Warning { peer: None, detail });
        }
        let (mut instant, mut rounds) = (world.clock.now(), 0);
        while !schedule.repeat.is_empty()
            && schedule.repeat.iter().all(|name| world.take_named(name, Step::must_come))
        {
            (instant, rounds) =
                (world.clock.now(), if world.clock.now() == instant { rounds + 1 } else { 0 });
            if rounds == ENDLESS {
                world.call_it_endless();
            }
        }
        world.play_out();
        world.end()
    }

    fn take_named(&mut self, name: &str, is_allowed: fn(Step) -> bool) -> bool {
        let step =
            self.steps().into_iter().find(|&step| is_allowed(step) && self.name(step) == name);
        step.inspect(|&step| self.take(step)).is_some()
    }
}
