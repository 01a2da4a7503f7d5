//! What Slurm's environment says about this process's share of a sweep.

use std::num::NonZeroUsize;

use wireup_sim::sweep::Shard;

use crate::exit::Failure;

/// Each task of a step, in each element of a job array, is a shard.
///
/// A batch script is one process whatever `SLURM_NTASKS` says, so only a step's own count is used.
pub(super) fn shard(environment: impl Fn(&str) -> Option<String>) -> Result<Shard, Failure> {
    let number = |name| environment(name).and_then(|value| value.trim().parse::<u32>().ok());
    let (task, tasks) =
        number("SLURM_PROCID").zip(number("SLURM_STEP_NUM_TASKS")).unwrap_or((0, 1));
    let element = || {
        let Some(id) = number("SLURM_ARRAY_TASK_ID") else { return Some((0, 1)) };
        let (first, count) = (number("SLURM_ARRAY_TASK_MIN")?, number("SLURM_ARRAY_TASK_COUNT")?);
        let step = number("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);
        let is_regular = number("SLURM_ARRAY_TASK_MAX")?.checked_sub(first)? / step + 1 == count;
        is_regular.then_some((id.checked_sub(first)? / step, count))
    };
    let shard = element().and_then(|(element, elements)| {
        Shard::new(element.checked_mul(tasks)?.checked_add(task)?, elements.checked_mul(tasks)?)
    });
    shard.ok_or_else(|| {
        Failure::bad_input("cannot tell this task's shard from Slurm's environment: use an array without gaps, such as --array=0-7, or give --shard I/N".to_owned())
    })
}

/// Tasks that are not bound to their cores would otherwise each take the whole node.
pub(super) fn jobs(environment: impl Fn(&str) -> Option<String>) -> Option<NonZeroUsize> {
    let number = |name| environment(name)?.trim().parse::<NonZeroUsize>().ok();
    number("SLURM_CPUS_PER_TASK").or_else(|| {
        number("SLURM_STEP_NUM_TASKS").filter(|tasks| tasks.get() > 1).map(|_| NonZeroUsize::MIN)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard_of(variables: &str) -> Option<String> {
        let value = |name: &str| {
            variables.split(' ').find_map(|set| {
                set.strip_prefix(&format!("{}=", &name["SLURM_".len()..])).map(str::to_owned)
            })
        };
        shard(value).ok().map(|shard| shard.to_string())
    }

    #[test]
    fn steps_and_arrays_become_shards() {
        let array = "ARRAY_TASK_ID=5 ARRAY_TASK_MIN=1 ARRAY_TASK_MAX=7 ARRAY_TASK_STEP=2 ARRAY_TASK_COUNT=4";
        assert_eq!(shard_of("").unwrap(), "0/1");
        assert_eq!(shard_of("PROCID=0 NTASKS=4").unwrap(), "0/1");
        assert_eq!(shard_of("PROCID=2 STEP_NUM_TASKS=4").unwrap(), "2/4");
        assert_eq!(shard_of(array).unwrap(), "2/4");
        assert_eq!(shard_of(&format!("{array} PROCID=1 STEP_NUM_TASKS=3")).unwrap(), "7/12");
        assert_eq!(shard_of(&array.replace("COUNT=4", "COUNT=3")), None);
    }
}
