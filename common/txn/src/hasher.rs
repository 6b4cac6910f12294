//! Hashing keys.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

/// The seeded hash of keys. A key is hashed once, for both the access set and the store.
#[derive(Clone, Debug)]
pub struct KeyHasher {
    seed: u64,
    shared: SharedSeed,
}

impl KeyHasher {
    /// A hasher for two random numbers.
    pub fn new(seeds: [u64; 2]) -> Self {
        Self { seed: seeds[0], shared: SharedSeed::from_u64(seeds[1]) }
    }

    /// Hashes a key.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared);
        hasher.write(key);
        hasher.finish()
    }
}
