//! One rank's life: finding the coordinator, or being it, and then playing its part.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};
use wireup_protocol::pairing::Allowed;
use wireup_protocol::text::duration;
use wireup_protocol::{Boot, JobKey, Node, Nonce, Port, Rank, Shared};

use super::folder::Folder;
use super::gate::{self, Barred, Gate, Welcome};
use super::invitation::Invitation;
use super::place::Launcher;
use super::{Describe, Launch, Meeting, Place, descriptors, interrupt, pmi, random};
use crate::clock::Clock;
use crate::control::Up;
use crate::driver::{self, Surroundings};
use crate::error::cannot;
use crate::host::{ThisHost, furnish};
use crate::net::{Reservation, System, listen_on};
use crate::record::{self, Log};
use crate::{Error, RealResult, control};

const TRY_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// So that the last try can tell a refusal from silence.
const SHORTEST_TRY: Duration = Duration::from_millis(500);
/// On top of the deadline, so that the coordinator gives up on a rank before the rank gives up on it.
const GRACE: Duration = Duration::from_secs(10);
const MISMATCH: &str = "it has another key, or another number of ranks";

pub(super) struct Seat {
    pub(super) rank: Rank,
    pub(super) size: u32,
    pub(super) loopback_only: bool,
    pub(super) record: Option<PathBuf>,
    pub(super) interrupted: Arc<AtomicBool>,
}

/// Where an invitation comes from.
enum Source<'a> {
    Known(Invitation),
    Folder(Folder<'a>),
}

pub(super) async fn launched<N: Node>(
    launch: &Launch<'_, N>,
    place: Place,
    meeting: &Meeting,
) -> Result<Option<RealResult>, Error> {
    let Place { rank, size, launcher } = place;
    let job = (launch.describe)(launch.description, size, false)?;
    let rules = job.rules().behind_a_network();
    let patience = rules.join_within;
    let interrupted = launch.interrupted.clone();
    let seat =
        Seat { rank, size, loopback_only: false, record: launch.record.clone(), interrupted };
    let given = match meeting {
        Meeting::Address { address, key_file } => {
            Some(Invitation::at(address, key_file.as_deref(), job.ports)?)
        }
        _ => None,
    };
    if rank != Rank(0) {
        let source = match given {
            Some(given) => Source::Known(given),
            None => pass_invitation(None, meeting, launcher, &seat, patience).await?,
        };
        return play(launch.describe, seat, source, patience).await.map(|()| None);
    }

    descriptors::ensure(u64::from(size) + descriptors::peers(&job.workload, rank), "rank 0")?;
    launch
        .record
        .as_deref()
        .map_or(Ok(()), |folder| record::begin(folder, size, false, launch.description))?;
    // A host's own name often stands for loopback there, so only a literal address is taken at its word.
    let literal = match meeting {
        Meeting::Address { address, .. } => address.parse::<SocketAddr>().ok().map(|it| it.ip()),
        _ => None,
    };
    let listen = |port| listen_on(literal, port, size + 128);
    let listener = match given.as_ref().and_then(|given| given.addresses.first()) {
        Some(address) => {
            listen(address.port()).map_err(cannot(format!("listen on port {}", address.port())))
        }
        None => job
            .ports
            .open(Port::Any, listen)
            .map_err(job.ports.cannot("listen for the other ranks")),
    }?;
    let port = listener.local_addr().map_err(cannot("listen for the other ranks"))?.port();
    let mut _posted = None;
    let invitation = match given {
        Some(given) => given,
        None => {
            let own = Invitation::to(&ThisHost::read()?.host, port);
            let source = pass_invitation(Some(own.clone()), meeting, launcher, &seat, patience);
            if let Source::Folder(folder) = source.await? {
                _posted = Some(folder.post(&own)?);
            }
            own
        }
    };
    let gate = Gate {
        listener,
        secret: invitation.secret,
        description: launch.description.to_owned(),
        rules,
        interrupted: launch.interrupted.clone(),
    };
    // The gate watches for this process's signals.
    let seat = Seat { interrupted: Arc::default(), ..seat };
    let own_part = async {
        match play(launch.describe, seat, Source::Known(invitation), patience + GRACE).await {
            // The coordinator says so itself, with the port.
            Ok(()) | Err(Error::NoCoordinator(_)) => std::future::pending().await,
            Err(error) => Err(error),
        }
    };
    tokio::select! {
        result = gate.coordinate(|| None) => Ok(Some(result)),
        failure = own_part => failure,
    }
}

/// Through PMI where that is asked for and open, and otherwise by naming the folder.
async fn pass_invitation<'a>(
    own: Option<Invitation>,
    meeting: &'a Meeting,
    launcher: Launcher,
    seat: &Seat,
    patience: Duration,
) -> Result<Source<'a>, Error> {
    if let (Meeting::Automatic, Launcher::Pmi(channel)) = (meeting, launcher) {
        let exchange =
            interrupt::unless_set(&seat.interrupted, pmi::exchange(channel, own, patience));
        let stopped = || {
            Error::Interrupted(format!(
                "rank {} was waiting for the others at the launcher's barrier",
                seat.rank
            ))
        };
        if let Some(invitation) = exchange.await.ok_or_else(stopped)?? {
            return Ok(Source::Known(invitation));
        }
    }
    let path = if let Meeting::Folder(path) = meeting { path } else { Path::new(".") };
    Ok(Source::Folder(Folder::new(path, launcher)))
}

/// The coordinator listens before it starts a child, so there is nothing to wait for.
pub(super) async fn play_invited<N: Node>(
    describe: Describe<'_, N>,
    seat: Seat,
    invitation: Invitation,
) -> Result<(), Error> {
    play(describe, seat, Source::Known(invitation), Duration::ZERO).await
}

async fn play<N: Node>(
    describe: Describe<'_, N>,
    seat: Seat,
    source: Source<'_>,
    patience: Duration,
) -> Result<(), Error> {
    let ThisHost { mut host, scopes } =
        if seat.loopback_only { ThisHost::loopback_only() } else { ThisHost::read()? };
    let (stream, welcome, clock, secret) = find_coordinator(&source, &seat, patience).await?;
    let coordinator = stream.peer_addr().map_or("its port".to_owned(), |it| it.to_string());
    let job = describe(&welcome.description, seat.size, seat.loopback_only)?;
    let own =
        host.name.split('.').take(1).chain([&*host.name]).filter_map(|it| job.env_by_host.get(it));
    let given: Vec<_> = [&job.env].into_iter().chain(own).cloned().collect();
    furnish(&mut host, given.into_iter(), |host| N::names(&job.config, host));
    let only = seat.loopback_only.then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
    let reservation =
        Reservation::new(only, job.ports).map_err(job.ports.cannot("reserve a port"))?;
    let first_allowed = Allowed::on(&host, &job.interfaces)
        .iter()
        .map(|allowed| allowed.net.addr())
        .find(IpAddr::is_ipv4);

    let mut boot = Boot::new(seat.rank, seat.size, Shared::new(host));
    boot.seed = u64::from_be_bytes(random());
    boot.open_files = descriptors::ensure(
        descriptors::peers(&job.workload, seat.rank),
        &format!("rank {}", seat.rank),
    )?;
    let (uplink, downlink) = control::link();
    // A launcher signals every rank, and the verdict needs each one's account.
    let up = uplink.up.downgrade();
    let pass_on_signal = async {
        interrupt::until_set(&seat.interrupted, interrupt::LOOK_EVERY).await;
        up.upgrade().map(|up| up.send(Up::Interrupted));
        std::future::pending().await
    };
    let surroundings = Surroundings {
        net: System { only, scopes },
        boot,
        fixed_address: first_allowed.map(|ip| SocketAddr::new(ip, reservation.port)),
        key: JobKey::new(&JobKey::new(&secret).sign(&[&b"job key"[..], &welcome.salt].concat())),
        nonces: nonces(),
        clock,
        log: seat
            .record
            .as_deref()
            .map(|folder| Log::create(folder, seat.rank))
            .unwrap_or_default(),
        uplink,
    };
    let patience = job.rules().behind_a_network().join_within + GRACE;
    let control = gate::carry(stream, downlink, patience);
    let part = async { tokio::join!(control, driver::run(&job, surroundings)).1 };
    let has_ended = tokio::select! {
        has_ended = part => has_ended,
        never = pass_on_signal => never,
    };
    if has_ended {
        Ok(())
    } else {
        Err(Error::NoCoordinator(format!(
            "its process ended, or stopped answering at {coordinator}, before the job did"
        )))
    }
}

async fn find_coordinator(
    source: &Source<'_>,
    seat: &Seat,
    patience: Duration,
) -> Result<(TcpStream, Welcome, Clock, [u8; 32]), Error> {
    let give_up_at = Instant::now() + patience;
    loop {
        // A file may be left from an earlier job, so it is read again for each try.
        let (invitation, mut why) = match source {
            Source::Known(invitation) => (Some(invitation.clone()), String::new()),
            Source::Folder(folder) => (
                folder.read()?,
                format!(
                    "it left no invitation in {}, which all ranks must share (or give --rendezvous)",
                    folder.path.display()
                ),
            ),
        };
        if let Some(invitation) = invitation {
            let give_up = async {
                let time_up = sleep_until(give_up_at.max(Instant::now() + SHORTEST_TRY));
                interrupt::unless_set(&seat.interrupted, time_up).await;
                // A child of `--local` has one try, for as long as that takes.
                if patience.is_zero() {
                    std::future::pending().await
                }
            };
            match gate::enter(&invitation, seat.rank, seat.size, give_up).await {
                Ok((stream, welcome, clock)) => {
                    return Ok((stream, welcome, clock, invitation.secret));
                }
                Err(Barred::Refused) if matches!(source, Source::Known(_)) => {
                    return Err(Error::BadInput(format!(
                        "rank 0 refused rank {}: {MISMATCH}",
                        seat.rank
                    )));
                }
                Err(Barred::Refused) => why = MISMATCH.to_owned(),
                Err(Barred::Unreached(fates)) => why = fates,
            }
        }
        if seat.interrupted.load(Ordering::Relaxed) {
            return Err(Error::Interrupted(format!(
                "rank {} had not reached rank 0: {why}",
                seat.rank
            )));
        }
        if Instant::now() >= give_up_at {
            return Err(Error::NoCoordinator(format!(
                "it did not start, or could not be reached, within {}: {why}",
                duration(patience)
            )));
        }
        sleep(TRY_AGAIN_AFTER).await;
    }
}

/// Fetches many at a time, since a system call for each would show in the time to connect.
fn nonces() -> Box<dyn FnMut() -> Nonce> {
    let mut stock: Vec<Nonce> = Vec::new();
    Box::new(move || {
        if stock.is_empty() {
            stock.extend(random::<1024>().as_chunks::<16>().0);
        }
        stock.pop().expect("it has just been filled")
    })
}
