//! Everything that a run leaves open: the order of events, the sizes of reads, the numbers of
//! handles, start times and secrets. No other part knows how they are decided.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::net::IpAddr;

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;
use wireup_protocol::{JobKey, Mac, Nonce};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Fd, ProcessId, Timeline};
use crate::dice::{self, Dice, Keys, Purpose};
use crate::digest::Digest;
use crate::model::fabric::{Fabric, Topology};
use crate::model::time::Micros;

/// A process mostly looks at once when it is woken, and now and then up to this late.
const LONGEST_LAG: Micros = 3;
/// One wake in this many is late, and one read in this many is short.
const ODDS: u64 = 4;
/// What Linux's receive buffer grows to for a process that has hardly read.
const RECEIVE_WINDOW: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Choices {
    seed: u64,
    keys: Keys,
    chooser: Chooser,
}

#[derive(Clone)]
enum Chooser {
    /// Dice decide.
    Seed {
        /// How often each flow has been dialled, by its name.
        dials: FxHashMap<u64, u32>,
        secrets: Secrets,
    },
    /// The steps of a search or a schedule decide. What they leave open is the same in every order
    /// of events, so that equal states stay equal.
    Steps { read_at_most: usize },
}

/// Most protocols never ask for a secret, so both are made on first use.
#[derive(Default)]
struct Secrets {
    /// By a host's `job_key`.
    keys: BTreeMap<u32, JobKey>,
    nonces: Option<Box<ChaCha8Rng>>,
}

impl Clone for Secrets {
    fn clone(&self) -> Self {
        assert!(self.nonces.is_none(), "only a run that goes by steps is copied");
        Self::default()
    }
}

impl Choices {
    /// `dials` is about how many flows there will be.
    pub(crate) fn by_seed(seed: u64, dials: usize) -> Self {
        let dials = FxHashMap::with_capacity_and_hasher(dials, Default::default());
        let chooser = Chooser::Seed { dials, secrets: Secrets::default() };
        Self { seed, keys: Keys::new(seed), chooser }
    }

    pub(crate) fn by_steps(seed: u64) -> Self {
        Self { seed, keys: Keys::new(seed), chooser: Chooser::Steps { read_at_most: usize::MAX } }
    }

    /// Lets a step cut the reads that follow.
    pub(crate) fn cut_reads_at(&mut self, most: usize) {
        self.chooser = Chooser::Steps { read_at_most: most };
    }

    pub(crate) fn by_chance(&self) -> bool {
        matches!(self.chooser, Chooser::Seed { .. })
    }

    pub(super) fn timeline(&self) -> Timeline {
        if self.by_chance() { Timeline::by_time() } else { Timeline::by_steps() }
    }

    pub(super) fn fabric<'a>(&self, topology: &'a Topology) -> Fabric<'a> {
        let mut fabric = Fabric::new(topology);
        if !self.by_chance() {
            fabric.leave_nothing_to_chance();
        }
        fabric
    }

    /// How much may wait unread. Where sending takes no time, a limit would only tell equal states apart.
    pub(super) fn receive_window(&self) -> Option<usize> {
        self.by_chance().then_some(RECEIVE_WINDOW)
    }

    /// By steps, processes start in every order anyway.
    pub(crate) fn start_delay(&self, process: ProcessId, skew: Micros) -> Micros {
        let skew = if self.by_chance() { skew } else { 0 };
        self.keys.ranks.split(process.0.into()).up_to(skew)
    }

    /// How late a process leaves a fence that ends now.
    pub(crate) fn fence_delay(&self, process: ProcessId, now: Micros, skew: Micros) -> Micros {
        self.keys.ranks.split(process.0.into()).split(!now).up_to(skew)
    }

    pub(crate) fn job_number(&self) -> u32 {
        self.keys.job
    }

    /// For a process's own random choices.
    pub(crate) fn seed_of(&self, process: ProcessId, incarnation: u32) -> u64 {
        self.keys.ranks.split(process.0.into()).split(incarnation.into()).roll()
    }

    /// Into how many lanes to deal the numbers of accepted handles. With a lane for each dialler,
    /// accepting from two of them leads to one state in either order.
    pub(crate) fn handle_lanes(&self, diallers: u32) -> u32 {
        if self.by_chance() { 1 } else { diallers }
    }

    /// For whatever belongs to one descriptor and to no flow.
    pub(crate) fn dice_of(&self, process: ProcessId, fd: Fd) -> Dice {
        self.keys.flows.split(process.0.into()).split(fd.0.into())
    }

    /// A new connection's dice. Ports are no part of its name, since they change with a restart and
    /// with the order in which processes start.
    #[inline]
    pub(super) fn dice_of_dial(
        &mut self,
        parties: [Option<ProcessId>; 2],
        ips: [IpAddr; 2],
    ) -> Dice {
        let mut name = Digest::default();
        parties.into_iter().for_each(|process| write_process(&mut name, process));
        ips.into_iter().for_each(|ip| write_ip(&mut name, ip));
        let nth = match &mut self.chooser {
            Chooser::Seed { dials, .. } => {
                let count = dials.entry(name.finish()).or_default();
                *count += 1;
                *count
            }
            Chooser::Steps { .. } => 1,
        };
        self.keys.flows.split(name.finish()).split(nth.into())
    }

    pub(super) fn dice_of_datagrams(
        &self,
        from: ProcessId,
        to: IpAddr,
        peer: Option<ProcessId>,
    ) -> Dice {
        let mut name = Digest::default();
        name.write_u32(from.0);
        write_ip(&mut name, to);
        write_process(&mut name, peer);
        self.keys.flows.split(name.finish())
    }

    #[inline]
    pub(super) fn wake_lag(&self, dice: &mut Dice) -> Micros {
        let lag = dice.up_to(ODDS * LONGEST_LAG - 1);
        if lag < LONGEST_LAG { lag + 1 } else { 0 }
    }

    /// How many of the bytes that wait one read returns.
    #[inline]
    pub(super) fn read_size(&self, dice: &mut Dice, available: usize) -> usize {
        match self.chooser {
            Chooser::Steps { read_at_most } => available.min(read_at_most),
            Chooser::Seed { .. } if dice.up_to(ODDS - 1) > 0 => available,
            Chooser::Seed { .. } => 1 + dice.up_to(available as u64 - 1) as usize,
        }
    }

    pub(crate) fn nonce(&mut self, process: ProcessId, incarnation: u32, token: u64) -> Nonce {
        let Chooser::Seed { secrets, .. } = &mut self.chooser else {
            let name =
                u128::from(token) << 64 | u128::from(process.0) << 32 | u128::from(incarnation);
            return xxh3_128_with_seed(&name.to_le_bytes(), self.seed).to_le_bytes();
        };
        let mut nonce = Nonce::default();
        let start = || dice::stream(self.seed, Purpose::Nonces).into();
        secrets.nonces.get_or_insert_with(start).fill_bytes(&mut nonce);
        nonce
    }

    /// By steps, a quick hash stands for the MAC.
    pub(crate) fn sign(&mut self, job_key: u32, data: &[u8]) -> Mac {
        let mut bytes = [0; 32];
        let Chooser::Seed { secrets, .. } = &mut self.chooser else {
            bytes[..16].copy_from_slice(&xxh3_128_with_seed(data, job_key.into()).to_le_bytes());
            return bytes;
        };
        let key = secrets.keys.entry(job_key).or_insert_with(|| {
            let mut rng = dice::stream(self.seed, Purpose::JobKeys);
            rng.set_word_pos(u128::from(job_key) * 8);
            rng.fill_bytes(&mut bytes);
            JobKey::new(&bytes)
        });
        key.sign(data)
    }
}

// These two are spelt out, since Rust does not promise that `Hash` writes the same in every release.

#[inline]
fn write_process(name: &mut Digest, process: Option<ProcessId>) {
    name.write_u64(process.is_some().into());
    if let Some(process) = process {
        name.write_u32(process.0);
    }
}

#[inline]
fn write_ip(name: &mut Digest, ip: IpAddr) {
    name.write_u64(ip.is_ipv6().into());
    match ip {
        IpAddr::V4(ip) => name.write_u32(u32::from_le_bytes(ip.octets())),
        IpAddr::V6(ip) => name.write(&ip.octets()),
    }
}
