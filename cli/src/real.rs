//! `wireup real` and `wireup replay`.

use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use wireup_protocol::job::{Ending, Report, Verdict};
use wireup_protocol::observe::Observer;
use wireup_protocol::{Rank, Reason, Shared};
use wireup_real::launch::{Launch, Meeting, Place};
use wireup_real::{Error, Job, Ports, RealResult, Recording, Replay};
use wireup_sim::{AnyNode, JobFile, ScenarioError};

use crate::exit::{Failure, verdict};
use crate::output::{harmless, harmless_json, print};
use crate::signals::on_interrupt;
use crate::summary::{Printed, real_summary};
use crate::{mpirun, protocols};

#[derive(Args)]
pub(crate) struct RealArgs {
    /// The scenario. Under a launcher it needs no hosts
    file: PathBuf,
    /// Start the scenario's ranks on this machine, and use only loopback and its own RDMA devices
    #[arg(long, conflicts_with = "rendezvous")]
    local: bool,
    /// Log each rank's inputs in this folder, for `wireup replay`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Where the ranks meet: a shared folder, or an address of rank 0 [default: PMI, else the current folder]
    #[arg(long, value_name = "DIR|HOST:PORT")]
    rendezvous: Option<String>,
    /// The key for a rendezvous address, in a file that only you can read [default: $WIREUP_JOB_KEY]
    #[arg(long, value_name = "FILE", requires = "rendezvous")]
    key_file: Option<PathBuf>,
    /// Listen only on these ports, such as those that a firewall leaves open
    #[arg(long, value_name = "FIRST-LAST")]
    ports: Option<Ports>,
    /// Run a file that lists faults, and leave them out
    #[arg(long)]
    without_faults: bool,
    /// Drop this share of datagrams instead of sending them
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    drop_datagrams: u8,
    /// Make the end that accepts a queue pair this late in posting its receives
    #[arg(long, value_name = "TIME", value_parser = wireup_sim::parse_duration)]
    slow_accept: Option<Duration>,
    /// Call it a hang after this long, instead of the file's time limit
    #[arg(long, value_name = "TIME", value_parser = wireup_sim::parse_duration)]
    time_limit: Option<Duration>,
    /// Use this profile instead of the file's
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// The folder that `real --record` wrote
    dir: PathBuf,
    /// Give the recorded inputs to this profile instead, to see where it would have acted otherwise
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

pub(crate) fn real(args: &RealArgs) -> Result<bool, Failure> {
    let describe = |description: &str, size: u32, loopback_only: bool| {
        let mut job = describe(description, size, loopback_only)?;
        job.drop_datagrams = f64::from(args.drop_datagrams) / 100.0;
        job.slow_accept = args.slow_accept;
        job.ports = args.ports.unwrap_or(Ports::ANY);
        Ok(job)
    };
    if let Some(played) = Launch::as_child(&describe, args.record.clone()) {
        // Only the parent has anything to say about its own end.
        return played.map(|()| true).map_err(|error| {
            matches!(error, Error::NoCoordinator(_)).then(Failure::silent).unwrap_or(error.into())
        });
    }
    let place = if args.local { None } else { Place::from_environment()? };
    // Every rank reads the same file, and one complaint about it is enough.
    let once = |failure: Failure| {
        if place.is_some_and(|place| place.rank != Rank(0)) { failure.silenced() } else { failure }
    };
    let file = load(args).map_err(once)?;
    check_faults(args, &file).map_err(once)?;
    check_devices(&file)?;
    let description = file.to_toml();
    let mut launch = Launch::new(&description, &describe);
    launch.record.clone_from(&args.record);
    launch.interrupted = on_interrupt();
    let size = place.map_or(file.size(), |place| place.size);
    let Some(size) = NonZeroU32::new(size).filter(|_| args.local || place.is_some()) else {
        return Err(nothing_to_run(args));
    };
    // Checked here, where an error can name its line.
    file.workload(size).map_err(|error| once(error.into()))?;
    let meeting = meeting(args).map_err(once)?;

    let played = place.map(|place| (place.rank, launch.as_rank(place, &meeting)));
    let is_interrupted = || launch.interrupted.load(Ordering::Relaxed);
    if is_interrupted() && matches!(played, Some((_, Ok(None)))) {
        mpirun::linger();
    }
    let mut result = match played {
        None => launch.local(size.get(), &std::env::args_os().skip(1).collect::<Vec<_>>())?,
        Some((_, Ok(Some(result)))) => result,
        Some((_, Ok(None))) => return Ok(true),
        Some((Rank(1), Err(Error::NoCoordinator(why)))) => {
            without_rank_0(&describe(&description, size.get(), false)?, why)
        }
        Some((_, Err(error))) => return Err(error.into()),
    };
    let text = shown(&file, &mut result, None, args.json);
    let past_mpirun = is_interrupted().then(mpirun::own_output).flatten();
    if past_mpirun.is_none_or(|mut output| output.write_all(text.as_bytes()).is_err()) {
        print(&text)?;
    }
    if is_interrupted() {
        return Err(Failure::interrupted("the job was stopped, and no rank is left running"));
    }
    if let Some(rank) = result.signalled {
        return Err(Failure::interrupted(format!("a signal to rank {rank} stopped the job")));
    }
    if result.run.failures.iter().any(|failure| failure.reason == Reason::LockedMemory) {
        return Err(Failure::environment(
            "RDMA buffers need locked memory: raise `ulimit -l` (for Slurm, also slurmd's LimitMEMLOCK), or ask for fewer buffers in btl_openib_receive_queues",
        ));
    }
    verdict(&result.run)
}

pub(crate) fn replay(args: &ReplayArgs) -> Result<bool, Failure> {
    let (file, mut result, replay) = rerun(&args.dir, args.profile.as_deref(), &mut |_, _| {})?;
    print(&shown(&file, &mut result, Some(replay), args.json))?;
    verdict(&result.run)
}

/// Replays the recording in `dir` and judges it.
pub(crate) fn rerun(
    dir: &Path,
    profile: Option<&str>,
    observer: &mut Observer<'_>,
) -> Result<(JobFile, RealResult, Replay), Failure> {
    let recording = Recording::open(dir)?;
    let mut file = protocols::known().parse_job(recording.description()).map_err(|error| {
        Failure::bad_input(format!("cannot use the job recorded in {}: {error}", dir.display()))
    })?;
    if let Some(profile) = profile {
        file = file.with_profile(profile)?;
    }
    let on_loopback = recording.is_local();
    let (mut result, replay) = recording
        .replay_observed(&describe(&file.to_toml(), recording.size(), on_loopback)?, observer)?;
    if let Some(divergence) = &replay.divergence {
        result.run.passed = false;
        result.run.unmet = vec![format!(
            "rank {} diverges at line {} of its log",
            divergence.rank, divergence.line
        )];
    }
    label(&file, &mut result);
    Ok((file, result, replay))
}

fn load(args: &RealArgs) -> Result<JobFile, Failure> {
    let mut file = protocols::known().load_job(&args.file)?;
    if let Some(profile) = &args.profile {
        file = file.with_profile(profile)?;
    }

    Ok(args.time_limit.into_iter().fold(file, JobFile::with_time_limit))
}

/// A run must not pass for a test of a fault that could never have struck.
fn check_faults(args: &RealArgs, file: &JobFile) -> Result<(), Failure> {
    let protocol = file.profile().protocol;
    let problem = if args.drop_datagrams > 0 && matches!(protocol, "tcp" | "cts") {
        format!("--drop-datagrams cannot act on {protocol}, which sends no datagrams; psm does")
    } else if args.slow_accept.is_some() && matches!(protocol, "tcp" | "psm") {
        format!("--slow-accept cannot act on {protocol}, which accepts no queue pairs; cts does")
    } else if file.requires_faults() && !args.without_faults {
        format!(
            "{} lists faults, which only a simulation can apply. Give --without-faults to run it on the network as it is",
            args.file.display()
        )
    } else {
        return Ok(());
    };
    Err(Failure::bad_input(problem))
}

/// The other protocols do without.
fn check_devices(file: &JobFile) -> Result<(), Failure> {
    let lack = if file.profile().protocol != "cts" {
        return Ok(());
    } else if !cfg!(feature = "verbs") {
        "this wireup was built without them. Install libibverbs-dev, librdmacm-dev and libclang-dev, and build with `--features verbs`"
    } else if wireup_real::rdma_devices().is_empty() {
        "this host has none with an IP address. Check `rdma link`, and that the rdma_ucm module and the device's provider library are installed"
    } else {
        return Ok(());
    };
    Err(Failure::environment(format!(
        "the cts protocol needs RDMA devices, and {lack}. `wireup run` simulates it"
    )))
}

fn describe(description: &str, size: u32, loopback_only: bool) -> Result<Job<AnyNode>, Error> {
    let bad = |error: ScenarioError| Error::BadInput(error.to_string());
    let mut file = protocols::known().without_changes().parse_job(description).map_err(bad)?;
    if loopback_only {
        file = file.on_loopback().map_err(bad)?;
    }
    let size = NonZeroU32::new(size).ok_or(Error::BadInput("the job has no ranks".to_owned()))?;
    let mut job = Job::new(file.config(), Shared::new(file.workload(size).map_err(bad)?));
    job.expect = file.expect();
    job.time_limit = file.time_limit();
    job.deadline = file.deadline();
    job.interfaces = file.common().interfaces.clone();
    job.links_per_rail = file.common().links_per_rail;
    job.env = file.env().map_err(bad)?;
    job.env_by_host = file.env_by_host().map_err(bad)?;
    Ok(job)
}

/// `host:port` is an address, and anything else a folder.
fn meeting(args: &RealArgs) -> Result<Meeting, Failure> {
    let is_address = |text: &str| {
        !text.contains('/')
            && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    Ok(match &args.rendezvous {
        Some(address) if is_address(address) => {
            Meeting::Address { address: address.clone(), key_file: args.key_file.clone() }
        }
        Some(folder) if args.key_file.is_some() => {
            return Err(Failure::bad_input(format!(
                "--key-file is for a rendezvous at host:port, and `{folder}` is a folder"
            )));
        }
        Some(folder) => Meeting::Folder(Path::new(folder).to_owned()),
        None => Meeting::Automatic,
    })
}

fn nothing_to_run(args: &RealArgs) -> Failure {
    if args.local {
        Failure::bad_input(format!(
            "{}: --local needs a [[hosts]] table to give the number of ranks",
            args.file.display()
        ))
    } else {
        Failure::environment(
            "no launcher started this process. Run it under srun, mpirun or mpiexec, set WIREUP_RANK and WIREUP_SIZE, or give --local",
        )
    }
}

/// Rank 0 holds the verdict, so when it is the one that is missing, rank 1 speaks for the job.
fn without_rank_0(job: &Job<AnyNode>, detail: String) -> RealResult {
    let mut verdict = Verdict::new(&job.workload);
    verdict.report(Rank(0), Report::Failed { peer: None, reason: Reason::Crashed, detail });
    let mut result = RealResult::default();
    result.run = verdict.conclude(Ending::default(), |_, _| Vec::new());
    result.hosts = vec![None; job.workload.size() as usize];
    "real".clone_into(&mut result.run.engine);
    job.expect.judge(&mut result.run);
    if std::mem::take(&mut result.run.passed) {
        result.run.unmet.push("the job cannot be judged without rank 0".to_owned());
    }
    result
}

fn label(file: &JobFile, result: &mut RealResult) {
    let profile = file.profile();
    (result.run.protocol, result.run.profile) =
        (profile.protocol.to_owned(), profile.name.to_owned());
}

fn shown(file: &JobFile, result: &mut RealResult, replay: Option<Replay>, json: bool) -> String {
    label(file, result);
    let printed = Printed::new(file, result, replay);
    if json {
        harmless_json(&printed, &[]) + "\n"
    } else {
        harmless(&real_summary(file.description(), &printed).text())
    }
}
