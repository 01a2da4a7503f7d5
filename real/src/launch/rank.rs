//! One rank's life: finding the coordinator, or being it, and then playing its part.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use wireup_protocol::pairing::Allowed;
use wireup_protocol::text::duration;
use wireup_protocol::{Boot, JobKey, Node, Nonce, Rank, Shared};

use super::gate::{self, Barred, Gate, Welcome};
use super::invitation::Invitation;
use super::{Describe, Launch, Meeting, Place, descriptors, folder, pmi, random};
use crate::clock::Clock;
use crate::driver::{self, Surroundings};
use crate::error::cannot;
use crate::host::ThisHost;
use crate::net::{System, listen_on, reserve_port};
use crate::record::{self, Log};
use crate::{Error, RealResult, control};

const TRY_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// On top of the deadline, so that the coordinator gives up on a rank before the rank gives up on it.
const GRACE: Duration = Duration::from_secs(10);
const MISMATCH: &str = "it has another key, or another number of ranks";

pub(super) struct Seat {
    pub(super) rank: Rank,
    pub(super) size: u32,
    pub(super) loopback_only: bool,
    pub(super) record: Option<PathBuf>,
}

/// Where an invitation comes from.
enum Source<'a> {
    Known(Invitation),
    Folder(&'a Path),
}

pub(super) async fn launched<N: Node>(
    launch: &Launch<'_, N>,
    place: Place,
    meeting: &Meeting,
) -> Result<Option<RealResult>, Error> {
    let Place { rank, size, has_pmi } = place;
    let job = (launch.describe)(launch.description, size, false)?;
    let deadline = job.rules().deadline;
    let (given, folder) = match meeting {
        Meeting::Address { address, key_file } => {
            (Some(Invitation::at(address, key_file.as_deref())?), None)
        }
        Meeting::Folder(folder) => (None, Some(&**folder)),
        Meeting::Automatic => (None, (!has_pmi).then_some(Path::new("."))),
    };
    let seat = Seat { rank, size, loopback_only: false, record: launch.record.clone() };
    if rank != Rank(0) {
        let source = match (given, folder) {
            (Some(given), _) => Source::Known(given),
            (None, Some(folder)) => Source::Folder(folder),
            (None, None) => Source::Known(pmi::exchange(None, deadline).await?),
        };
        return play(launch.describe, seat, source, deadline).await.map(|()| None);
    }

    descriptors::ensure(u64::from(size) + descriptors::peers(&job.workload, rank), "rank 0")?;
    launch
        .record
        .as_deref()
        .map_or(Ok(()), |folder| record::begin(folder, size, false, launch.description))?;
    // A host's own name often stands for loopback there, so only a literal address is taken at its word.
    let literal = if let Meeting::Address { address, .. } = meeting {
        address.parse::<SocketAddr>().ok()
    } else {
        None
    };
    let port = given.as_ref().and_then(|given| given.addresses.first()).map_or(0, SocketAddr::port);
    let listener = listen_on(literal.map(|address| address.ip()), port, size + 128)
        .map_err(cannot("listen for the other ranks"))?;
    let port = listener.local_addr().map_err(cannot("listen for the other ranks"))?.port();
    let (mut invitation, needs_passing) =
        (Invitation::to(&ThisHost::read()?.host, port), given.is_none());
    invitation = given.unwrap_or(invitation);
    let _posted = folder.map(|folder| folder::post(folder, &invitation)).transpose()?;
    if needs_passing && folder.is_none() {
        pmi::exchange(Some(invitation.clone()), deadline).await?;
    }
    let (description, interrupted) = (launch.description.to_owned(), launch.interrupted.clone());
    let gate =
        Gate { listener, secret: invitation.secret, description, rules: job.rules(), interrupted };
    let own_part = async {
        play(launch.describe, seat, Source::Known(invitation), deadline).await?;
        std::future::pending().await
    };
    tokio::select! {
        result = gate.coordinate(|| None) => Ok(Some(result)),
        failure = own_part => failure,
    }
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
    let ThisHost { host, scopes } =
        if seat.loopback_only { ThisHost::loopback_only() } else { ThisHost::read()? };
    let (stream, welcome, clock, secret) = find_coordinator(&source, &seat, patience).await?;
    let job = describe(&welcome.description, seat.size, seat.loopback_only)?;
    let only = seat.loopback_only.then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
    let (_reservation, port) = reserve_port(only).map_err(cannot("reserve a port"))?;
    let first_allowed =
        Allowed::on(&host, &job.mca).iter().map(|allowed| allowed.net.addr()).find(IpAddr::is_ipv4);

    let mut boot = Boot::new(seat.rank, seat.size, Shared::new(host));
    boot.seed = u64::from_be_bytes(random());
    boot.open_files = descriptors::ensure(
        descriptors::peers(&job.workload, seat.rank),
        &format!("rank {}", seat.rank),
    )?;
    let (uplink, downlink) = control::link();
    let surroundings = Surroundings {
        net: System { only, scopes },
        boot,
        fixed_address: first_allowed.map(|ip| SocketAddr::new(ip, port)),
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
    match tokio::join!(
        gate::carry(stream, downlink, job.rules().deadline + GRACE),
        driver::run(&job, surroundings)
    ) {
        (_, true) => Ok(()),
        (_, false) => Err(Error::NoCoordinator(
            "its process ended, or stopped answering, before the job did".to_owned(),
        )),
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
            Source::Folder(path) => (
                folder::read(path)?,
                format!("it left no invitation in {}, which all ranks must share", path.display()),
            ),
        };
        if let Some(invitation) = invitation {
            match gate::enter(&invitation, seat.rank, seat.size).await {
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
                Err(Barred::Unreached(error)) => why = error.to_string(),
            }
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
