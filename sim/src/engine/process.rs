//! One rank's process, through its starts, pauses and crashes.

use std::collections::{BTreeMap, VecDeque};

use wireup_protocol::job::RankHost;
use wireup_protocol::{Input, Node, Rank};

use super::client::Client;
use crate::held::Held;
use crate::kernel::{AlarmId, Event};
use crate::model::time::Micros;

#[derive(Clone)]
pub(super) enum Life<N: Node> {
    /// Its first start is due at this time.
    Due(Micros),
    Running(Held<RankHost<N>>),
    Crashed {
        at: Micros,
    },
    /// Its node has panicked, which ends the job.
    Panicked,
}

#[derive(Clone)]
pub(super) struct Process<N: Node> {
    pub(super) life: Life<N>,
    pub(super) client: Client,
    pub(super) incarnation: u32,
    /// The fault that last killed it.
    pub(super) killed_by: Option<usize>,
    /// How many pauses hold it.
    pub(super) pauses: u32,
    /// While lookups block it, their answers and the inputs behind them.
    pub(super) blocked: Option<VecDeque<Input<N::Timer>>>,
    /// What has come for it while it was paused or blocked.
    pub(super) deferred: VecDeque<Event>,
    pub(super) timers: Held<BTreeMap<N::Timer, AlarmId>>,
    pub(super) inputs_handled: u64,
}

impl<N: Node> Process<N> {
    pub(super) fn due(rank: Rank, at: Micros) -> Self {
        Self {
            life: Life::Due(at),
            client: Client::new(rank),
            incarnation: 0,
            killed_by: None,
            pauses: 0,
            blocked: None,
            deferred: VecDeque::new(),
            timers: Held::default(),
            inputs_handled: 0,
        }
    }

    #[inline]
    pub(super) fn host(&self) -> Option<&RankHost<N>> {
        if let Life::Running(host) = &self.life { Some(host) } else { None }
    }
}
