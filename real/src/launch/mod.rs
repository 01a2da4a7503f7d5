//! Starting ranks, and how they find their coordinator.
//!
//! With [`Launch::local`] this process is the coordinator and starts the ranks itself. With
//! [`Launch::as_rank`] something else has started them, and rank 0 is the coordinator too.

mod descriptors;
mod folder;
mod gate;
mod interrupt;
mod invitation;
mod local;
mod place;
mod pmi;
mod rank;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wireup_protocol::Node;

pub(crate) use self::place::MAX_RANKS;
pub use self::place::{Meeting, Place};
use crate::error::cannot;
use crate::{Error, Job, RealResult};

/// Makes a job from its description and its size, and whether it is to use loopback only. Every rank
/// calls it with what the coordinator was given, so all run the same job.
pub type Describe<'a, N> = &'a dyn Fn(&str, u32, bool) -> Result<Job<N>, Error>;

/// A job that is about to be run.
#[non_exhaustive]
pub struct Launch<'a, N: Node> {
    /// What the job is made from. It goes to every rank, and into a recording.
    pub description: &'a str,
    /// How it is made from that.
    pub describe: Describe<'a, N>,
    /// Where to record it.
    pub record: Option<PathBuf>,
    /// Setting this at any rank ends the job as a hang, with an account of what was pending.
    pub interrupted: Arc<AtomicBool>,
}

impl<'a, N: Node> Launch<'a, N> {
    /// A launch that records nothing.
    pub fn new(description: &'a str, describe: Describe<'a, N>) -> Self {
        Self { description, describe, record: None, interrupted: Arc::default() }
    }

    /// Runs `size` ranks on loopback. Each is this program started again with `arguments`, and must
    /// call [`Launch::as_child`]. None is left running when this returns.
    pub fn local(&self, size: u32, arguments: &[OsString]) -> Result<RealResult, Error> {
        runtime()?.block_on(local::coordinate(self, size, arguments))
    }

    /// Plays a rank if [`Launch::local`] started this process, and otherwise returns `None`.
    pub fn as_child(
        describe: Describe<'_, N>,
        record: Option<PathBuf>,
    ) -> Option<Result<(), Error>> {
        let (rank, size, invitation) = local::inherited()?;
        let seat =
            rank::Seat { rank, size, loopback_only: true, record, interrupted: Arc::default() };
        Some(
            runtime().and_then(|runtime| {
                runtime.block_on(rank::play_invited(describe, seat, invitation))
            }),
        )
    }

    /// Plays the rank that a launcher has given this process. Rank 0 returns the job's result.
    pub fn as_rank(&self, place: Place, meeting: &Meeting) -> Result<Option<RealResult>, Error> {
        runtime()?.block_on(rank::launched(self, place, meeting))
    }
}

fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(cannot("start the event loop"))
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}
