//! Which thread runs next. It follows from the seed and the run so far.

use std::collections::{BTreeMap, VecDeque};

use nix::unistd::Pid;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use wireup_sim::hosting::Scheduler as Kind;

use crate::linux::Micros;

/// No real system keeps a thread that can run waiting much longer.
const LONGEST_WAIT: Micros = 20_000;

pub(crate) struct Scheduler {
    kind: Kind,
    random: ChaCha8Rng,
    /// One step in this many may change threads, or lowers the running one's priority.
    odds: u32,
    /// Each with the time since which it could run, and the oldest first.
    ready: VecDeque<(Pid, Micros)>,
    /// These go before all others.
    urgent: VecDeque<Pid>,
    last: Option<Pid>,
    priorities: BTreeMap<Pid, i64>,
    lowest: i64,
}

impl Scheduler {
    pub(crate) fn new(kind: Option<Kind>, mut random: ChaCha8Rng) -> Self {
        let drawn = if random.random() { Kind::Pct } else { Kind::Random };
        let kind = kind.unwrap_or(drawn);
        // PCT spreads a few change points over a run's steps. Their number is not known beforehand,
        // so each seed assumes another.
        let odds = match kind {
            Kind::Random => 1 << random.random_range(0..6),
            Kind::Pct => 1 << random.random_range(3..14),
        };
        let (ready, urgent) = Default::default();
        Self {
            kind,
            random,
            odds,
            ready,
            urgent,
            last: None,
            priorities: BTreeMap::new(),
            lowest: 0,
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self.kind {
            Kind::Random => "random",
            Kind::Pct => "pct",
        }
    }

    pub(super) fn add(&mut self, tid: Pid, now: Micros) {
        self.priorities.entry(tid).or_insert_with(|| self.random.random::<u32>().into());
        self.ready.push_back((tid, now));
    }

    /// For one that has been added.
    pub(super) fn hurry(&mut self, tid: Pid) {
        if let Some(place) = self.place(tid) {
            self.ready.remove(place);
            self.urgent.push_back(tid);
        }
    }

    pub(super) fn forget(&mut self, tid: Pid) {
        self.ready.retain(|&(ready, _)| ready != tid);
        self.urgent.retain(|&urgent| urgent != tid);
        self.priorities.remove(&tid);
    }

    /// Takes a thread out.
    pub(super) fn pick(&mut self, now: Micros) -> Option<Pid> {
        let tid = self.urgent.pop_front().or_else(|| {
            let place = match *self.ready.front()? {
                (_, since) if self.ready.len() == 1 || now - since > LONGEST_WAIT => 0,
                _ => self.choose(),
            };
            self.ready.remove(place).map(|(tid, _)| tid)
        });
        self.last = tid;
        tid
    }

    fn choose(&mut self) -> usize {
        let is_change_point = self.random.random_ratio(1, self.odds);
        if self.kind == Kind::Random {
            let kept = self.last.filter(|_| !is_change_point).and_then(|last| self.place(last));
            return kept
                .unwrap_or_else(|| self.random.random_range(0..self.ready.len() as u32) as usize);
        }
        let last = self.last.and_then(|last| self.priorities.get_mut(&last));
        if let Some(priority) = last.filter(|_| is_change_point) {
            self.lowest -= 1;
            *priority = self.lowest;
        }
        let places = 0..self.ready.len();
        places
            .max_by_key(|&place| self.priorities[&self.ready[place].0])
            .expect("several are ready")
    }

    fn place(&self, tid: Pid) -> Option<usize> {
        self.ready.iter().rposition(|&(ready, _)| ready == tid)
    }
}
