//! The control connection: each end proves that it holds the key, and then messages flow.
//!
//! ```text
//! coordinator: magic, nonce ──►    ◄── rank, size, nonce, MAC    MAC, then the welcome ──►
//! ```
//!
//! A rank that is refused gets zeros for a MAC, so that it can tell refusal from a coordinator's death.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use wireup_protocol::text::some_of;
use wireup_protocol::{JobKey, Mac, Nonce, Rank};

use super::invitation::Invitation;
use super::{interrupt, random};
use crate::RealResult;
use crate::clock::{Clock, Stamp};
use crate::control::{self, Downlink, Event, Up};
use crate::coordinator::Coordinator;
use crate::job::Rules;

/// It ends with the version of everything on this connection, which is the release's own.
const MAGIC: &[u8; 8] = b"WIREUPC2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_FRAME: u32 = 1 << 30;
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// `srun` has the ranks killed a moment after it has passed on a second Ctrl-C.
const LOOK_FOR_SIGNAL_EVERY: Duration = Duration::from_millis(2);

/// What an admitted rank is told.
#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    /// With it the job key is new for each job, even if the key that admits ranks is not.
    pub(super) salt: [u8; 32],
    pub(super) description: String,
    pub(super) now: Stamp,
}

/// The coordinator's side.
pub(super) struct Gate {
    pub(super) listener: TcpListener,
    pub(super) secret: [u8; 32],
    pub(super) description: String,
    pub(super) rules: Rules,
    pub(super) interrupted: Arc<AtomicBool>,
}

struct Door {
    key: JobKey,
    salt: [u8; 32],
    description: String,
    size: u32,
    clock: Clock,
    events: UnboundedSender<Event>,
}

impl Gate {
    /// Runs the job. `watch` is called now and then, to report ranks that have died unseen.
    pub(super) async fn coordinate(
        self,
        mut watch: impl FnMut() -> Option<(Rank, String)>,
    ) -> RealResult {
        let (events, inbox) = unbounded_channel();
        let (key, size) = (JobKey::new(&self.secret), self.rules.workload.size());
        let door = Rc::new(Door {
            key,
            salt: random(),
            description: self.description,
            size,
            clock: Clock::system(),
            events,
        });
        let mut guests = FuturesUnordered::new();
        let port = self.listener.local_addr().ok().map(|address| address.port());
        let coordinator = Coordinator::new(self.rules, u32::from_be_bytes(random()), port);
        let mut job = std::pin::pin!(coordinator.run(inbox));
        let mut signal =
            std::pin::pin!(interrupt::until_set(&self.interrupted, LOOK_FOR_SIGNAL_EVERY).fuse());
        let mut looks = tokio::time::interval(LOOK_EVERY);
        loop {
            tokio::select! {
                result = &mut job => return result,
                () = &mut signal => drop(door.events.send(Event::Interrupted)),
                Some(()) = guests.next() => {}
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => guests.push(Rc::clone(&door).serve(stream)),
                    Err(_) => sleep(LOOK_EVERY).await,
                },
                _ = looks.tick() => {
                    let gone = std::iter::from_fn(&mut watch).map(|(rank, why)| Event::Gone(rank, why));
                    gone.for_each(|event| _ = door.events.send(event));
                }
            }
        }
    }
}

impl Door {
    async fn serve(self: Rc<Self>, mut stream: TcpStream) {
        // A rank may reach several of this host's addresses, and joins through only one.
        let Ok(Ok((rank, join))) = timeout(HANDSHAKE_TIMEOUT, self.admit(&mut stream)).await else {
            return;
        };
        let (uplink, downlink) = control::link();
        let _ = (uplink.up.send(join), self.events.send(Event::Admitted(rank, downlink)));
        let _ = pump(stream, uplink.down, uplink.up, None).await;
        let _ = self.events.send(Event::Gone(
            rank,
            "its process ended, or lost its connection to rank 0".to_owned(),
        ));
    }

    async fn admit(&self, stream: &mut TcpStream) -> io::Result<(Rank, Up)> {
        let nonce: Nonce = random();
        stream.write_all(&[&MAGIC[..], &nonce].concat()).await?;
        let (claim, mac): ([u8; 24], Mac) = (read_array(stream).await?, read_array(stream).await?);
        let transcript = [&nonce[..], &claim].concat();
        let [rank, size] = [0, 4]
            .map(|at| u32::from_be_bytes([claim[at], claim[at + 1], claim[at + 2], claim[at + 3]]));
        if !self.key.verify(&signed_by(b'R', &transcript), &mac)
            || size != self.size
            || rank >= size
        {
            stream.write_all(&Mac::default()).await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let welcome = Welcome {
            salt: self.salt,
            description: self.description.clone(),
            now: self.clock.now(),
        };
        stream
            .write_all(
                &[&self.key.sign(&signed_by(b'C', &transcript))[..], &frame(&welcome)].concat(),
            )
            .await?;
        Ok((Rank(rank), read_frame(stream).await?))
    }
}

/// Why a rank did not get in.
pub(super) enum Barred {
    /// A coordinator answered, but is not this job's.
    Refused,
    /// What became of the tries.
    Unreached(String),
}

impl From<io::Error> for Barred {
    fn from(error: io::Error) -> Self {
        Self::Unreached(error.to_string())
    }
}

/// A rank's side. It tries all of the coordinator's addresses at once, and keeps the first that admits it.
pub(super) async fn enter(
    invitation: &Invitation,
    rank: Rank,
    size: u32,
    give_up: impl Future<Output = ()>,
) -> Result<(TcpStream, Welcome, Clock), Barred> {
    let key = JobKey::new(&invitation.secret);
    let attempt = async |address: SocketAddr| {
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (magic, nonce): ([u8; 8], Nonce) =
            (read_array(&mut stream).await?, read_array(&mut stream).await?);
        if magic != *MAGIC {
            let other = "something else, or another release of wireup, listens there";
            return Err(io::Error::other(other).into());
        }
        let transcript =
            [&nonce[..], &rank.0.to_be_bytes(), &size.to_be_bytes(), &random::<16>()].concat();
        let clock = Clock::system();
        let asked = clock.now();
        stream
            .write_all(
                &[&transcript[nonce.len()..], &key.sign(&signed_by(b'R', &transcript))].concat(),
            )
            .await?;
        if !key.verify(&signed_by(b'C', &transcript), &read_array(&mut stream).await?) {
            return Err(Barred::Refused);
        }
        let welcome: Welcome = read_frame(&mut stream).await?;
        let clock = clock.set_by(asked, welcome.now);
        Ok((stream, welcome, clock))
    };
    let attempts: FuturesUnordered<_> = invitation
        .addresses
        .iter()
        .map(async |&address| (address, timeout(HANDSHAKE_TIMEOUT, attempt(address)).await))
        .collect();
    let mut attempts = std::pin::pin!(attempts.take_until(give_up));
    let mut errors = BTreeMap::new();
    let mut refused = false;
    while let Some((address, result)) = attempts.next().await {
        match result {
            Ok(Ok(entered)) => return Ok(entered),
            Ok(Err(Barred::Refused)) => refused = true,
            Ok(Err(Barred::Unreached(error))) => _ = errors.insert(address, error),
            Err(_) => {}
        }
    }
    Err(if refused {
        Barred::Refused
    } else {
        Barred::Unreached(fates(&invitation.addresses, &errors))
    })
}

/// An address without an error gave no answer.
fn fates(addresses: &[SocketAddr], errors: &BTreeMap<SocketAddr, String>) -> String {
    // On another host, loopback says nothing of rank 0.
    let is_outer = |address: &SocketAddr| !address.ip().is_loopback();
    let any_outer = addresses.iter().any(is_outer);
    some_of(addresses.iter().filter(|address| is_outer(address) || !any_outer).map(|address| {
        match errors.get(address) {
            Some(error) => format!("{address}: {error}"),
            None => format!(
                "{address}: no answer, as when a firewall blocks TCP port {}",
                address.port()
            ),
        }
    }))
}

/// Carries a rank's messages until the coordinator closes, or has been silent for `patience`.
pub(super) async fn carry(
    stream: TcpStream,
    Downlink { up, down }: Downlink,
    patience: Duration,
) -> io::Result<()> {
    pump(stream, up, down, Some(patience)).await
}

async fn pump<O: Serialize, I: DeserializeOwned>(
    mut stream: TcpStream,
    mut outgoing: UnboundedReceiver<O>,
    incoming: UnboundedSender<I>,
    patience: Option<Duration>,
) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader);
    let reading = async {
        loop {
            let message = match patience {
                Some(patience) => timeout(patience, read_frame(&mut reader)).await??,
                None => read_frame(&mut reader).await?,
            };
            let _ = incoming.send(message);
        }
    };
    tokio::select! {
        result = reading => result,
        result = write_all_of(&mut writer, &mut outgoing) => result,
    }
}

async fn write_all_of<O: Serialize>(
    writer: &mut (impl AsyncWrite + Unpin),
    outgoing: &mut UnboundedReceiver<O>,
) -> io::Result<()> {
    let mut messages = Vec::new();
    while outgoing.recv_many(&mut messages, 1024).await > 0 {
        writer
            .write_all(&messages.drain(..).flat_map(|message| frame(&message)).collect::<Vec<u8>>())
            .await?;
    }
    Ok(())
}

fn signed_by(role: u8, transcript: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &[role], transcript].concat()
}

fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(message).expect("a message is plain data");
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

async fn read_frame<T: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let (len, mut body) = (reader.read_u32().await?.min(LARGEST_FRAME), Vec::new());
    reader.take(len.into()).read_to_end(&mut body).await?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

async fn read_array<const N: usize>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).await.map(|_| bytes)
}
