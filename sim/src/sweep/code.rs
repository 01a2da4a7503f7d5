//! Noticing that a user's protocol has changed since a sweep was saved.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3Default;

use crate::Scenario;

/// The digest of each file that has been read. Many scenarios share one large binary.
#[derive(Default)]
pub(super) struct Digests(BTreeMap<PathBuf, u64>);

impl Digests {
    /// None for a built-in protocol.
    pub(super) fn of_code(&mut self, scenario: &Scenario) -> Option<u64> {
        let digest = |path| *self.0.entry(path).or_insert_with_key(|path| digest(path));
        scenario.nodes.code().into_iter().map(digest).reduce(|all, next| all.rotate_left(1) ^ next)
    }
}

/// Covers as much of the file as can be read.
fn digest(path: &Path) -> u64 {
    let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; 64 << 10]);
    let mut file = File::open(path);
    while let Ok(Ok(len @ 1..)) = file.as_mut().map(|file| file.read(&mut buffer)) {
        hasher.update(&buffer[..len]);
    }
    hasher.digest()
}
