//! Runs unmodified programs on wireup's simulated network, the same way for the same seed.
//!
//! ```no_run
//! use wireup_sim::Protocols;
//!
//! let mpirun = ["mpirun", "-H", "node0,node1", "./a.out"];
//! let protocols = wireup_hosted::hosting(Protocols::new()).with_command(mpirun);
//! let result = protocols.load("cluster.toml")?.run(7);
//! assert!(result.passed, "{}", result.outline());
//! # Ok::<(), wireup_sim::ScenarioError>(())
//! ```
//!
//! It needs Linux on x86-64, user namespaces and `ptrace`. Elsewhere a run is
//! [unfinished](wireup_sim::Scenario::run), and says why. It is no sandbox for hostile code.

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod linux;

use std::sync::Arc;

use wireup_sim::Protocols;
use wireup_sim::hosting::{Cluster, Finished, Job, Supervisor, Watch};

/// Lets `protocols` read scenarios with `[[programs]]`, and take a
/// [command](Protocols::with_command).
pub fn hosting(protocols: Protocols) -> Protocols {
    protocols.with_supervisor(Arc::new(Ptrace))
}

#[derive(Debug)]
struct Ptrace;

impl Supervisor for Ptrace {
    #[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
    fn run(&self, job: &Job, cluster: Cluster, watch: &mut dyn Watch) -> Result<Finished, String> {
        linux::run(job, cluster, watch)
    }

    #[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
    fn run(&self, _: &Job, _: Cluster, _: &mut dyn Watch) -> Result<Finished, String> {
        Err("only a wireup that is built for Linux on x86-64, with glibc, runs programs".to_owned())
    }
}
