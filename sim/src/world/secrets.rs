//! Nonces and MACs, which a node asks its driver for.

use std::collections::BTreeMap;

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use wireup_protocol::{JobKey, Mac, Node, Nonce, Rank};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::World;
use crate::dice::{self, Purpose};
use crate::sockets::Sockets;

/// Most protocols never ask, so both are made late.
#[derive(Default)]
pub(super) struct Secrets {
    /// By host's `job_key`.
    keys: BTreeMap<u32, JobKey>,
    nonces: Option<Box<ChaCha8Rng>>,
}

/// A world that goes step by step has symbolic secrets: they are cheap, and the same in every order
/// of events, so that equal states stay equal.
impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    pub(super) fn nonce(&mut self, rank: Rank, token: u64) -> Nonce {
        if self.agenda.is_some() {
            let incarnation = self.processes[rank.index()].incarnation;
            let name = u128::from(token) << 64 | u128::from(rank.0) << 32 | u128::from(incarnation);
            return xxh3_128_with_seed(&name.to_le_bytes(), self.seed).to_le_bytes();
        }
        let mut nonce = Nonce::default();
        let start = || dice::stream(self.seed, Purpose::Nonces).into();
        self.secrets.nonces.get_or_insert_with(start).fill_bytes(&mut nonce);
        nonce
    }

    pub(super) fn sign(&mut self, rank: Rank, data: &[u8]) -> Mac {
        let which = self.fabric.topology.machine(self.processes[rank.index()].host).job_key;
        let mut bytes = [0; 32];
        if self.agenda.is_some() {
            bytes[..16].copy_from_slice(&xxh3_128_with_seed(data, which.into()).to_le_bytes());
            return bytes;
        }
        let key = self.secrets.keys.entry(which).or_insert_with(|| {
            let mut rng = dice::stream(self.seed, Purpose::JobKeys);
            rng.set_word_pos(u128::from(which) * 8);
            rng.fill_bytes(&mut bytes);
            JobKey::new(&bytes)
        });
        key.sign(data)
    }
}
