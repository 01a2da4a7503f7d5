//! What fuzzing has found.

use crate::folder::{Folder, JOB};

/// A sweep and a real run write the scenario out, which TOML cannot do for these.
#[test]
fn a_number_too_large_to_write_is_refused() {
    for key in ["[expect]\nlinks", "[workload]\nbatch"] {
        let folder = Folder::with_job(format!("{JOB}{key} = {}", u64::MAX));
        for command in ["sweep", "real --local"] {
            folder.wireup(&format!("{command} job.toml")).refused(2, "job.toml:9: too many");
        }
    }
    let folder = Folder::with_job(format!("seed = {}\n{JOB}", u64::MAX));
    folder.wireup("sweep job.toml --seeds 0..1").passed();
}
