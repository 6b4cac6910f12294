//! The bcrypt algorithm of Provos and Mazières, with a yield after each expansion of the key.

use core::hint::black_box;

use blowfish::Blowfish;
use splinter_api::prelude::*;

use super::hash::DIGEST_BYTES;
use super::types::{PASSWORD_BYTES_MAX, SALT_BYTES};

const PLAINTEXT: &[u8; 24] = b"OrpheanBeholderScryDoubt";
const ENCRYPTIONS: usize = 64;

/// A hash in the making.
pub(crate) struct Bcrypt {
    state: Blowfish,
    /// The password and its closing NUL, repeated. Every password fills it, so the time that a
    /// round takes does not depend on the password's length.
    key: [u8; PASSWORD_BYTES_MAX],
    salt: [u8; SALT_BYTES],
    rounds: u32,
}

impl Bcrypt {
    /// Starts on the first 72 bytes of `password`.
    pub(crate) fn new(password: &[u8], salt: [u8; SALT_BYTES]) -> Self {
        let mut key = [0; PASSWORD_BYTES_MAX];
        for (slot, byte) in key.iter_mut().zip(password.iter().chain(&[0]).cycle()) {
            *slot = *byte;
        }
        let mut state = Blowfish::bc_init_state();
        state.salted_expand_key(&salt, &key);
        Self { state, key, salt, rounds: 0 }
    }

    /// Goes on until 2^`cost` rounds are behind.
    pub(crate) async fn run_to(&mut self, db: &Db, cost: u32) {
        while self.rounds < 1 << cost {
            self.state.bc_expand_key(&self.key);
            db.yield_now().await;
            self.state.bc_expand_key(&self.salt);
            db.yield_now().await;
            self.rounds += 1;
        }
        // Rounds that only fill time have no reader, and the optimiser must not drop them.
        black_box(&self.state);
    }

    /// The digest after the rounds so far.
    pub(crate) fn digest(&self) -> [u8; DIGEST_BYTES] {
        let mut text = *PLAINTEXT;
        for block in text.as_chunks_mut::<8>().0 {
            let whole = u64::from_be_bytes(*block);
            let halves = [(whole >> 32) as u32, whole as u32];
            let [high, low] = (0..ENCRYPTIONS).fold(halves, |x, _| self.state.bc_encrypt(x));
            *block = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
        }
        let [digest @ .., _] = text;
        digest
    }
}
