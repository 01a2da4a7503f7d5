//! How much more memory this process can have.

use std::fs::read_to_string;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// What the system allows, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimits {
    /// Past this the kernel kills the process: the machine's memory, or its control group's.
    pub resident: u64,
    /// Past this an allocation fails: `ulimit -v` or `ulimit -d`.
    pub mapped: u64,
}

impl MemoryLimits {
    /// A limit that is not set or not known is `u64::MAX`.
    pub fn of_this_process() -> Self {
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let resident = group_limit(&groups, Path::new("/sys/fs/cgroup")).into_iter();
        let mapped = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
        Self {
            resident: resident.chain(installed()).min().unwrap_or(u64::MAX),
            mapped: mapped.into_iter().flatten().min().unwrap_or(u64::MAX),
        }
    }

    /// What is left under the nearer of the two.
    pub fn room(&self) -> u64 {
        let Some(used) = memory_stats::memory_stats() else { return u64::MAX };
        let resident = self.resident.saturating_sub(used.physical_mem as u64);
        resident.min(self.mapped.saturating_sub(used.virtual_mem as u64))
    }
}

fn installed() -> Option<u64> {
    let table = read_to_string("/proc/meminfo").ok()?;
    let kib = table.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    kib.parse::<u64>().ok().map(|kib| kib << 10)
}

/// `groups` has a line `id:controllers:path` for each hierarchy. Slurm sets a job's limit on a group
/// above the task's own.
fn group_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "4096\n"),
            ("memory/job/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(group_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(group_limit("5:cpu:/job\n4:memory:/job/step\n", root.path()), Some(8192));
        assert_eq!(group_limit("0::/other\n", root.path()), None);
    }
}
