//! Running a scenario that has a `[schedule]`.

use std::io;

use wireup_protocol::Node;
use wireup_protocol::job::RunResult;

use super::{Allowance, Step, Stepped};
use crate::engine::Run;
use crate::model::{Schedule, Stop};

/// So many rounds of `repeat` in one instant are a livelock.
const ENDLESS: u32 = 1000;

const ANYTHING: Allowance = Allowance {
    faults: u32::MAX,
    faults_lose: true,
    faults_duplicate: true,
    losses: 0,
    duplicates: 0,
    splits: u32::MAX,
    joins: 0,
    timeouts: u32::MAX,
};

/// Steps that cannot happen are skipped, and listed in the result, which then does not pass.
pub(crate) fn replay<N: Node>(
    config: &N::Config,
    run: Run,
    schedule: &Schedule,
) -> io::Result<RunResult> {
    let stop = run.model.stop;
    let mut stepped = Stepped::<N>::new(config, run, ANYTHING);
    let Schedule { steps, repeat } = schedule;
    if let Some(Stop::Step(last)) = stop {
        let names = steps.iter().chain(repeat).take(last as usize);
        let taken = names.take_while(|name| take(&mut stepped, name, |_| true)).count();
        stepped.world.record_standing(Some(taken as u64));
        return stepped.end();
    }
    let mut skipped: Vec<_> =
        steps.iter().filter(|name| !take(&mut stepped, name, |_| true)).collect();
    let misfit = repeat.iter().find(|name| !take(&mut stepped, name, Step::must_come));
    skipped.extend(misfit);
    let mut instant = stepped.world.site.now();
    let mut rounds = 0;
    while misfit.is_none()
        && !repeat.is_empty()
        && repeat.iter().all(|name| take(&mut stepped, name, Step::must_come))
    {
        rounds = if stepped.world.site.now() == instant { rounds + 1 } else { 0 };
        instant = stepped.world.site.now();
        if rounds == ENDLESS {
            stepped.call_it_endless();
        }
    }
    stepped.play_out();
    let mut result = stepped.end()?;
    result.skipped_steps = skipped.into_iter().take(RunResult::LISTED).cloned().collect();
    Ok(result)
}

/// Says whether a step of that name was possible.
fn take<N: Node>(stepped: &mut Stepped<N>, name: &str, is_allowed: fn(Step) -> bool) -> bool {
    let step =
        stepped.steps().into_iter().find(|&step| is_allowed(step) && stepped.name(step) == name);
    step.inspect(|&step| stepped.take(step)).is_some()
}
