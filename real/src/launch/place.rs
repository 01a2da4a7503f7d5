//! What the environment says of this process's place in a job, and where the ranks are to meet.

use std::path::PathBuf;

use wireup_protocol::Rank;

use crate::Error;

/// The variables that hold a rank and the job's size, in the order in which they are believed. An
/// inner launcher comes before the one that it runs under.
const VARIABLES: [(&str, &str); 4] = [
    ("WIREUP_RANK", "WIREUP_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];
/// Every rank is sent every card.
pub(crate) const MAX_RANKS: u32 = 8192;

/// A rank of a job that a launcher has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// This process's rank.
    pub rank: Rank,
    /// The number of ranks.
    pub size: u32,
    /// Whether it came from PMI's variables.
    pub(super) has_pmi: bool,
}

/// How the ranks find rank 0 and learn the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Meeting {
    /// Through PMI if the launcher offers it, and otherwise in the current directory.
    Automatic,
    /// In a file of this folder, which all ranks can see.
    Folder(PathBuf),
    /// At `host:port`, where rank 0 listens. The key is in `key_file`, or else in the environment.
    Address {
        /// Such as `node0:7010`.
        address: String,
        /// It must be readable by its owner alone.
        key_file: Option<PathBuf>,
    },
}

impl Place {
    /// None if no launcher started this process.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(environment: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        let found = VARIABLES
            .iter()
            .find_map(|&(rank, size)| Some((rank, size, environment(rank)?, environment(size)?)));
        let Some((rank_name, size_name, rank, size)) = found else { return Ok(None) };
        match (rank.trim().parse(), size.trim().parse()) {
            (Ok(rank), Ok(size)) if rank < size => {
                check_size(size)?;
                Ok(Some(Self {
                    rank: Rank(rank),
                    size,
                    has_pmi: rank_name == "PMI_RANK" && environment("PMI_FD").is_some(),
                }))
            }
            _ => Err(Error::BadInput(format!(
                "{rank_name}={rank} and {size_name}={size} name no rank; ranks count from 0"
            ))),
        }
    }
}

pub(super) fn check_size(size: u32) -> Result<(), Error> {
    if size > MAX_RANKS {
        Err(Error::BadInput(format!(
            "too many ranks for a real run: {size}; the limit is {MAX_RANKS}"
        )))
    } else {
        Ok(())
    }
}

/// Tells this job from others that use the same folder, as far as the launcher allows.
pub(super) fn job_name() -> String {
    let parts = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "WIREUP_JOB"]
        .map(|name| std::env::var(name).unwrap_or_default());
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(parts.join("\n").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(variables: &str) -> Result<Option<(u32, u32, bool)>, Error> {
        let value = |name: &str| {
            variables
                .split(' ')
                .find_map(|set| set.strip_prefix(&format!("{name}=")).map(str::to_owned))
        };
        Place::read(value).map(|place| place.map(|place| (place.rank.0, place.size, place.has_pmi)))
    }

    #[test]
    fn the_innermost_launcher_is_believed() {
        let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(place("SLURM_PROCID=0 SLURM_NTASKS=8"), Ok(None));
        assert_eq!(place(slurm), Ok(Some((1, 2, false))));
        assert_eq!(
            place(&format!("{slurm} PMI_RANK=5 PMI_SIZE=8 PMI_FD=6")),
            Ok(Some((5, 8, true)))
        );
        assert_eq!(
            place(&format!("{slurm} OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4")),
            Ok(Some((3, 4, false)))
        );
        assert!(place("WIREUP_RANK=4 WIREUP_SIZE=4").is_err());
    }
}
