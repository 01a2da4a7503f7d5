//! How the ranks stand when a run is stopped part of the way.

use serde::Serialize;
use wireup_protocol::job::Awaited;
use wireup_protocol::{Node, Rank};

use super::World;
use super::process::{Life, Process};
use crate::kernel::Pipe;

/// A run at its [`Stop`](crate::Stop). It is the JSON that `wireup run --stop-at` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The version of this layout.
    pub format: u32,
    /// The time of the last event.
    pub at_ns: u64,
    /// How many steps have been taken.
    pub step: u64,
    /// How the run had ended before its stop, if it had: `done` or `failed`.
    pub ended: Option<&'static str>,
    /// What has failed or been violated so far, for a person.
    pub trouble: Vec<String>,
    /// Every rank, in order.
    pub ranks: Vec<RankState>,
}

/// One rank's part of a [`Standing`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankState {
    /// The rank.
    pub rank: Rank,
    /// `not started`, `running`, `paused` or `crashed`.
    pub life: &'static str,
    /// The peer of each stream and queue pair that it counts as a link.
    pub links: Vec<Rank>,
    /// What its application waits for, by peer.
    pub awaited: Vec<(Rank, Awaited)>,
    /// The names of its running timers.
    pub timers: Vec<String>,
    /// See [`Node::state`].
    pub state: Option<String>,
}

impl<N: Node, P: Pipe> World<'_, '_, N, P> {
    /// `step` is given by a run that goes by a schedule.
    pub(super) fn record_standing(&self, step: Option<u64>) {
        let (processes, verdict) = (self.ranks.processes(), self.ranks.verdict());
        let standing = Standing {
            format: 1,
            at_ns: self.last_activity * 1000,
            step: step.unwrap_or(processes.iter().map(|it| it.inputs_handled).sum()),
            ended: verdict.has_failed().then_some("failed").or(verdict.is_done().then_some("done")),
            trouble: Vec::new(),
            ranks: (0..).map(Rank).zip(processes).map(state_of).collect(),
        };
        self.site.faults.census().expect("a stopped run has one").counts().standing =
            Some(standing);
    }
}

fn state_of<N: Node>((rank, process): (Rank, &Process<N>)) -> RankState {
    let host = process.host();
    RankState {
        rank,
        life: match process.life {
            Life::Due(_) => "not started",
            Life::Running(_) if process.pauses > 0 => "paused",
            Life::Running(_) => "running",
            Life::Crashed { .. } | Life::Panicked => "crashed",
        },
        links: host.iter().flat_map(|host| host.links()).map(|(_, peer, _)| peer).collect(),
        awaited: host.iter().flat_map(|host| host.awaited()).collect(),
        timers: process.timers.keys().map(|timer| format!("{timer:?}")).collect(),
        state: host.and_then(|host| host.node().state()),
    }
}
