//! The job key, which drivers hold and nodes never see.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac as _};
use sha2::Sha256;

/// A number used once.
pub type Nonce = [u8; 16];

/// An HMAC-SHA-256 tag.
pub type Mac = [u8; 32];

/// The secret that the ranks of one job share.
#[derive(Clone)]
pub struct JobKey(Hmac<Sha256>);

impl JobKey {
    /// A key made of the given random bytes.
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// Answers [`Output::Sign`](crate::Output::Sign).
    pub fn sign(&self, data: &[u8]) -> Mac {
        self.0.clone().chain_update(data).finalize().into_bytes().into()
    }

    /// Answers [`Output::Verify`](crate::Output::Verify), in constant time.
    pub fn verify(&self, data: &[u8], mac: &Mac) -> bool {
        self.0.clone().chain_update(data).verify_slice(mac).is_ok()
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_holds_only_for_its_key_and_data() {
        let key = JobKey::new(&[1; 32]);
        let mac = key.sign(b"hello");
        assert!(key.verify(b"hello", &mac));
        assert!(!key.verify(b"hullo", &mac));
        assert!(!JobKey::new(&[2; 32]).verify(b"hello", &mac));
    }
}
