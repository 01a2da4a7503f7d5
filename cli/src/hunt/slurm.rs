//! What Slurm says about this process's share of a sweep.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;

use wireup_sim::sweep::Shard;

use crate::exit::Failure;

pub(super) struct Slurm {
    /// Its variables that hold a number, without `SLURM_`.
    numbers: BTreeMap<String, u32>,
    /// None if nothing is known of it.
    task: Option<Task>,
}

/// The process that Slurm started, which is this one or an ancestor.
#[derive(Clone, Copy, Default)]
struct Task {
    is_this_process: bool,
    is_batch_script: bool,
    has_terminal: bool,
}

impl Task {
    fn read(pid: u32) -> Option<Self> {
        let command = |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let mentions = |pid: &str, word| String::from_utf8_lossy(&command(pid)).contains(word);
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim();
        let input = fs::read_link(format!("/proc/{pid}/fd/0"));
        Some(Self {
            is_this_process: pid == std::process::id(),
            // The parent is `slurmstepd: [7.batch]`. It belongs to root, and so may be hidden.
            is_batch_script: mentions(parent, ".batch]")
                || mentions(&pid.to_string(), "/slurm_script"),
            has_terminal: input.is_ok_and(|input| input.starts_with("/dev/pts")),
        })
    }
}

impl Slurm {
    pub(super) fn of_this_process() -> Self {
        let numbers: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| {
                let name = name.to_str()?.strip_prefix("SLURM_")?.to_owned();
                Some((name, value.to_str()?.trim().parse().ok()?))
            })
            .collect();
        let task = numbers.get("TASK_PID").copied().and_then(Task::read);
        Self { numbers, task }
    }

    /// Each task of a step, in each element of a job array, is a shard.
    pub(super) fn shard(&self) -> Result<Shard, Failure> {
        let (task, tasks) = self.place_in_step().unwrap_or((0, 1));
        let shard = self.place_in_array().and_then(|(element, elements)| {
            Shard::new(element.checked_mul(tasks)?.checked_add(task)?, elements.checked_mul(tasks)?)
        });
        shard.ok_or_else(|| {
            Failure::bad_input("cannot tell this task's shard from Slurm's environment: use an array without gaps, such as --array=0-7, or give --shard I/N")
        })
    }

    /// Tasks that are not bound to their cores would otherwise each take the whole node.
    pub(super) fn jobs(&self) -> Option<NonZeroUsize> {
        let shares_the_node = self.place_in_step().is_some_and(|(_, tasks)| tasks > 1);
        let given = self.number("CPUS_PER_TASK").and_then(|cpus| NonZeroUsize::new(cpus as usize));
        given.or(shares_the_node.then_some(NonZeroUsize::MIN))
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    /// None unless the step's other tasks run this command too. The variables alone cannot tell,
    /// since a job or a step inherits those of the step that started it.
    fn place_in_step(&self) -> Option<(u32, u32)> {
        let is_batch_script = self.task.is_some_and(|task| task.is_batch_script);
        let is_typed_in_a_shell = self.number("PTY_PORT").is_some()
            && self.task.is_none_or(|task| task.has_terminal && !task.is_this_process);
        let place = self.number("PROCID").zip(self.number("STEP_NUM_TASKS"));
        place.filter(|_| !is_batch_script && !is_typed_in_a_shell)
    }

    /// None for an array with gaps.
    fn place_in_array(&self) -> Option<(u32, u32)> {
        let Some(id) = self.number("ARRAY_TASK_ID") else { return Some((0, 1)) };
        let first = self.number("ARRAY_TASK_MIN")?;
        let count = self.number("ARRAY_TASK_COUNT")?;
        let step = self.number("ARRAY_TASK_STEP").unwrap_or(1).max(1);
        let is_regular = self.number("ARRAY_TASK_MAX")?.checked_sub(first)? / step + 1 == count;
        is_regular.then_some((id.checked_sub(first)? / step, count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARRAY: &str =
        "ARRAY_TASK_ID=5 ARRAY_TASK_MIN=1 ARRAY_TASK_MAX=7 ARRAY_TASK_STEP=2 ARRAY_TASK_COUNT=4";

    fn shard_of(variables: &str, task: Option<Task>) -> Option<String> {
        let pairs = variables.split(' ').filter_map(|set| set.split_once('='));
        let numbers = pairs.map(|(name, value)| (name.into(), value.parse().unwrap())).collect();
        Slurm { numbers, task }.shard().ok().map(|shard| shard.to_string())
    }

    #[test]
    fn steps_and_arrays_become_shards() {
        let shard_of = |variables: &str| shard_of(variables, None);
        assert_eq!(shard_of("").unwrap(), "0/1");
        assert_eq!(shard_of("PROCID=0 NTASKS=4").unwrap(), "0/1");
        assert_eq!(shard_of("PROCID=2 STEP_NUM_TASKS=4").unwrap(), "2/4");
        assert_eq!(shard_of(ARRAY).unwrap(), "2/4");
        assert_eq!(shard_of(&format!("{ARRAY} PROCID=1 STEP_NUM_TASKS=3")).unwrap(), "7/12");
        assert_eq!(shard_of(&ARRAY.replace("COUNT=4", "COUNT=3")), None);
    }

    #[test]
    fn a_batch_script_is_one_task_whatever_it_inherits() {
        let script = Some(Task { is_batch_script: true, ..Task::default() });
        assert_eq!(shard_of(&format!("{ARRAY} PROCID=0 STEP_NUM_TASKS=4"), script).unwrap(), "2/4");
    }

    #[test]
    fn a_shell_runs_all_seeds_and_a_step_started_from_it_does_not() {
        let shard_of = |task| shard_of("PROCID=0 STEP_NUM_TASKS=4 PTY_PORT=40000", task).unwrap();
        let shell = Task { has_terminal: true, ..Task::default() };
        assert_eq!(shard_of(Some(shell)), "0/1");
        assert_eq!(shard_of(None), "0/1");
        assert_eq!(shard_of(Some(Task::default())), "0/4");
        assert_eq!(shard_of(Some(Task { is_this_process: true, ..shell })), "0/4");
    }
}
