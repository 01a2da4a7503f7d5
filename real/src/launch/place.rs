//! What the environment says of this process's place in a job, and where the ranks are to meet.

use std::path::PathBuf;

use wireup_protocol::Rank;

use super::pmi::{self, Channel};
use crate::Error;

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
    pub(super) launcher: Launcher,
}

/// What gave this process its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launcher {
    ByHand,
    OpenMpi,
    Pmi(Channel),
    Slurm,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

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
        Self::read(&variable, pmi::ask_place)
    }

    fn read(
        environment: Environment,
        ask_pmi: impl FnOnce() -> Result<[String; 2], Error>,
    ) -> Result<Option<Self>, Error> {
        let Some(launcher) = Launcher::innermost(environment) else { return Ok(None) };
        let ([rank_name, size_name], [rank, size]) = match launcher {
            Launcher::Pmi(Channel::Port) => (["rank", "size"], ask_pmi()?),
            _ => {
                let names = launcher.variables();
                (names, names.map(|name| environment(name).unwrap_or_default()))
            }
        };
        match (rank.trim().parse(), size.trim().parse()) {
            (Ok(rank), Ok(size)) if rank < size => {
                check_size(size)?;
                Ok(Some(Self { rank: Rank(rank), size, launcher }))
            }
            _ => Err(Error::BadInput(format!(
                "{rank_name}={rank} and {size_name}={size} name no rank; ranks count from 0"
            ))),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Launcher {
    /// A process also inherits the variables of the launchers that its own runs under.
    fn innermost(environment: Environment) -> Option<Self> {
        let is_set =
            |launcher: &Self| launcher.variables().iter().all(|it| environment(it).is_some());
        let pmi = Self::Pmi(Channel::Descriptor);
        [Self::ByHand, Self::OpenMpi, Self::Pmi(Channel::Port), pmi, Self::Slurm]
            .into_iter()
            .filter(is_set)
            .find(|&launcher| launcher != pmi || !pmi_is_of_an_outer_step(environment))
    }

    /// Those that hold the rank and the job's size, or say where to ask for them.
    fn variables(self) -> [&'static str; 2] {
        match self {
            Self::ByHand => ["WIREUP_RANK", "WIREUP_SIZE"],
            Self::OpenMpi => ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
            Self::Pmi(Channel::Port) => ["PMI_ID", "PMI_PORT"],
            Self::Pmi(Channel::Descriptor) => ["PMI_RANK", "PMI_SIZE"],
            Self::Slurm => ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
        }
    }

    /// Tells this job from others that use the same folder, as far as the launcher allows.
    pub(super) fn job_name(self) -> String {
        self.job_name_in(&variable)
    }

    /// Only what the launcher gives to every rank counts. `mpirun` starts the ranks of its own node
    /// itself and the others through `srun` or ssh, so they differ in Slurm's variables.
    fn job_name_in(self, environment: Environment) -> String {
        let names: &[&str] = match self {
            Self::ByHand => &[],
            Self::OpenMpi => &["PMIX_NAMESPACE"],
            Self::Pmi(_) | Self::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        };
        let parts =
            names.iter().chain(&["WIREUP_JOB"]).map(|name| environment(name).unwrap_or_default());
        let parts: Vec<_> = parts.collect();
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(parts.join("\n").as_bytes()))
    }
}

/// `srun --mpi=pmi2` sets `PMI_JOBID` to JOB.STEP, and an `srun` inside that step passes it on.
/// Hydra leaves it alone, and is known by `MPI_LOCALRANKID`.
fn pmi_is_of_an_outer_step(environment: Environment) -> bool {
    let (Some(id), Some(step)) = (environment("PMI_JOBID"), environment("SLURM_STEP_ID")) else {
        return false;
    };
    environment("MPI_LOCALRANKID").is_none() && id.split_once('.').is_some_and(|(_, of)| of != step)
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

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
    const PMI: &str = "PMI_RANK=5 PMI_SIZE=8 PMI_FD=6";

    fn among(variables: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let mut sets = variables.split(' ');
            sets.find_map(|set| set.strip_prefix(&format!("{name}=")).map(str::to_owned))
        }
    }

    fn place(variables: &str) -> Result<Option<(u32, u32, Launcher)>, Error> {
        let place = Place::read(&among(variables), || Ok(["6".into(), "9".into()]))?;
        Ok(place.map(|place| (place.rank.0, place.size, place.launcher)))
    }

    #[test]
    fn the_innermost_launcher_is_believed() {
        assert_eq!(place("SLURM_PROCID=0 SLURM_NTASKS=8"), Ok(None));
        assert!(place("WIREUP_RANK=4 WIREUP_SIZE=4").is_err());
        let pmi = (5, 8, Launcher::Pmi(Channel::Descriptor));
        for (more, expected) in [
            (String::new(), (1, 2, Launcher::Slurm)),
            (format!("{PMI} PMI_JOBID=7.1"), pmi),
            (format!("{PMI} PMI_JOBID=7.0"), (1, 2, Launcher::Slurm)),
            (format!("{PMI} PMI_JOBID=7.0 MPI_LOCALRANKID=0"), pmi),
            (format!("{PMI} PMI_ID=6 PMI_PORT=node0:9"), (6, 9, Launcher::Pmi(Channel::Port))),
            ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4".into(), (3, 4, Launcher::OpenMpi)),
        ] {
            assert_eq!(place(&format!("{STEP} {more}")), Ok(Some(expected)), "{more}");
        }
    }

    #[test]
    fn a_job_is_named_by_what_all_its_ranks_share() {
        let name = |launcher: Launcher, variables: &str| launcher.job_name_in(&among(variables));
        let remote = format!("{STEP} PMIX_NAMESPACE=41");
        let local = name(Launcher::OpenMpi, "SLURM_JOB_ID=7 PMIX_NAMESPACE=41");
        assert_eq!(local, name(Launcher::OpenMpi, &remote));
        assert_ne!(local, name(Launcher::OpenMpi, "SLURM_JOB_ID=7 PMIX_NAMESPACE=42"));
        assert_eq!(name(Launcher::ByHand, STEP), name(Launcher::ByHand, ""));
        assert_ne!(
            name(Launcher::Slurm, STEP),
            name(Launcher::Slurm, "SLURM_JOB_ID=7 SLURM_STEP_ID=2")
        );
    }
}
