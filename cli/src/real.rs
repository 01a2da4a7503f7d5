//! `wireup real` and `wireup replay`.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::atomic::Ordering;

use serde::Serialize;
use wireup_protocol::job::{Ending, Report, Verdict};
use wireup_protocol::observe::Observer;
use wireup_protocol::{Rank, Reason, Shared};
use wireup_real::launch::{Launch, Meeting, Place};
use wireup_real::{Error, Job, RealResult, Recording, Replay};
use wireup_sim::{AnyNode, JobFile, ScenarioError};

use crate::args::{RealArgs, ReplayArgs};
use crate::exit::Failure;
use crate::output::{print, print_json};
use crate::protocols;
use crate::signals::on_interrupt;
use crate::summary::real_summary;

/// What `--json` prints.
#[derive(Serialize)]
pub(crate) struct Printed<'a> {
    #[serde(flatten)]
    pub(crate) result: &'a RealResult,
    pub(crate) not_applied: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replay: Option<Replay>,
}

pub(crate) fn real(args: &RealArgs) -> Result<bool, Failure> {
    let describe = |description: &str, size: u32, loopback_only: bool| {
        let mut job = describe(description, size, loopback_only)?;
        (job.drop_datagrams, job.slow_accept) =
            (f64::from(args.drop_datagrams) / 100.0, args.slow_accept);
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
    check_devices(&file)?;
    let description = file.to_toml();
    let mut launch = Launch::new(&description, &describe);
    launch.record.clone_from(&args.record);
    if place.is_none_or(|place| place.rank == Rank(0)) {
        launch.interrupted = on_interrupt();
    }
    let size = place.map_or(file.size(), |place| place.size);
    let Some(size) = NonZeroU32::new(size).filter(|_| args.local || place.is_some()) else {
        return Err(nothing_to_run(args));
    };
    // Checked here, where an error can name its line.
    file.workload(size).map_err(|error| once(error.into()))?;
    let meeting = meeting(args).map_err(once)?;

    let mut result = match place.map(|place| (place.rank, launch.as_rank(place, &meeting))) {
        None => launch.local(size.get(), &std::env::args_os().skip(1).collect::<Vec<_>>())?,
        Some((_, Ok(Some(result)))) => result,
        Some((_, Ok(None))) => return Ok(true),
        Some((Rank(1), Err(Error::NoCoordinator(why)))) => {
            without_rank_0(&describe(&description, size.get(), false)?, why)
        }
        Some((_, Err(error))) => return Err(error.into()),
    };
    show(&file, &mut result, None, args.json)?;
    if launch.interrupted.load(Ordering::Relaxed) {
        return Err(Failure::interrupted("the job was stopped, and no rank is left running"));
    }
    if result.run.failures.iter().any(|failure| failure.reason == Reason::LockedMemory) {
        return Err(Failure::environment(
            "RDMA buffers need locked memory: raise `ulimit -l` (for Slurm, also slurmd's LimitMEMLOCK), or ask for fewer buffers in btl_openib_receive_queues",
        ));
    }
    Ok(result.run.passed)
}

pub(crate) fn replay(args: &ReplayArgs) -> Result<bool, Failure> {
    let (file, mut result, replay) = rerun(&args.dir, args.profile.as_deref(), &mut |_, _| {})?;
    show(&file, &mut result, Some(replay), args.json)?;
    Ok(result.run.passed)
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
    let mut file = protocols::known().parse_job(description).map_err(bad)?;
    if loopback_only {
        file = file.on_loopback().map_err(bad)?;
    }
    let size = NonZeroU32::new(size).ok_or(Error::BadInput("the job has no ranks".to_owned()))?;
    let mut job = Job::new(file.config(), Shared::new(file.workload(size).map_err(bad)?));
    (job.expect, job.time_limit, job.deadline, job.mca) =
        (file.expect(), file.time_limit(), file.deadline(), file.mca().clone());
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
    result
}

fn label(file: &JobFile, result: &mut RealResult) {
    let profile = file.profile();
    (result.run.protocol, result.run.profile) =
        (profile.protocol.to_owned(), profile.name.to_owned());
}

fn show(
    file: &JobFile,
    result: &mut RealResult,
    replay: Option<Replay>,
    json: bool,
) -> Result<(), Failure> {
    label(file, result);
    let printed = Printed { result, not_applied: file.simulated_only(), replay };
    if json {
        print_json(&printed)
    } else {
        print(&real_summary(file.description(), &printed).text())
    }
}
