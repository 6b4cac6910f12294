//! A function whose reads and computation are set separately, to measure where calls should run.
//!
//! The table `chase` has `u64` keys, and each value begins with the next key; both are big-endian.
//!
//! The computation steps a linear congruential generator, `x ← MULTIPLIER · x + INCREMENT` modulo
//! 2⁶⁴. Any number of steps make one affine map, so a checker can verify an answer cheaply.

#![no_std]

use splinter_api::prelude::*;

/// The generator's multiplier, which is that of Knuth's MMIX.
pub const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
/// The generator's increment, from the same source.
pub const INCREMENT: u64 = 1_442_695_040_888_963_407;

/// The error code for a key on the way that has no record.
pub const NO_SUCH_KEY: u32 = 1;

const CHASE: Table = Table::new("chase");

/// About 600 cycles, at four cycles a round. The ASFP paper pushes back calls of that length, so its
/// function must have offered to yield as often.
const ROUNDS_PER_YIELD: u64 = 150;

/// Follows `reads` links from `start`, steps a generator `rounds` times from the key reached, and
/// returns its state.
///
/// If `yielding`, it offers to yield `every` so many rounds, by default about every quarter of a
/// microsecond.
#[read_only]
pub async fn run(
    db: &Db,
    start: u64,
    reads: u32,
    rounds: u64,
    yielding: bool,
    every: Option<u64>,
) -> Result<u64> {
    let mut state = start;
    for _ in 0..reads {
        state = next_key(db, state).await?;
    }
    let (mut left, every) = (rounds, every.unwrap_or(ROUNDS_PER_YIELD).max(1));
    while left > 0 {
        let batch = left.min(every);
        state = advance(state, batch);
        left -= batch;
        if yielding && left > 0 {
            db.yield_now().await;
        }
    }
    Ok(state)
}

/// Follows `before` links, steps the generator as `run` does, and follows `after` links more.
///
/// It returns the generator's state plus the last key, and offers to yield while it computes.
#[read_only]
pub async fn run_between(db: &Db, start: u64, before: u32, rounds: u64, after: u32) -> Result<u64> {
    let middle = run(db, start, before, 0, true, None).await?;
    let state = run(db, middle, 0, rounds, true, None).await?;
    Ok(state.wrapping_add(run(db, middle, after, 0, true, None).await?))
}

async fn next_key(db: &Db, key: u64) -> Result<u64> {
    let absent = || Error::with_code(NO_SUCH_KEY, format_args!("there is no key {key} to follow"));
    match db.get(CHASE, key).await?.ok_or_else(absent)?.first_chunk() {
        Some(next) => Ok(u64::from_be_bytes(*next)),
        None => Err(format!("the value of key {key} is shorter than 8 bytes").into()),
    }
}

fn advance(state: u64, rounds: u64) -> u64 {
    // If the optimiser knew the constants, it would fold several rounds into one.
    let (multiplier, increment) = core::hint::black_box((MULTIPLIER, INCREMENT));
    (0..rounds).fold(state, |state, _| state.wrapping_mul(multiplier).wrapping_add(increment))
}

#[cfg(test)]
mod tests {
    use core::num::Wrapping;

    use splinter_api::testing::TestDb;

    use super::*;

    /// The keys 0 to 4 in a ring, and a broken link at 5.
    fn ring() -> TestDb {
        let store = TestDb::new();
        let link = |key: u64| [&((key + 1) % 5).to_be_bytes()[..], b"padding"].concat();
        store.call(async |db| (0..5).try_for_each(|key| db.put(CHASE, key, link(key)))).unwrap();
        store.call(async |db| db.put(CHASE, 5_u64, b"short")).unwrap();
        store
    }

    /// The state after `rounds`, by repeated squaring of the step.
    fn jump(state: u64, rounds: u64) -> u64 {
        let (mut state, mut scale, mut shift) =
            (Wrapping(state), Wrapping(MULTIPLIER), Wrapping(INCREMENT));
        for bit in 0..u64::BITS {
            if rounds >> bit & 1 == 1 {
                state = scale * state + shift;
            }
            (scale, shift) = (scale * scale, scale * shift + shift);
        }
        state.0
    }

    #[test]
    fn the_answer_is_the_generator_run_from_the_last_key() {
        let store = ring();
        for rounds in [0, 1, ROUNDS_PER_YIELD, ROUNDS_PER_YIELD + 1, 100_000] {
            for (reads, yielding) in [(0, false), (1, true), (7, false), (7, true)] {
                let answer = store.call(async |db| run(db, 2, reads, rounds, yielding, None).await);
                assert_eq!(answer, Ok(jump((2 + u64::from(reads)) % 5, rounds)));
            }
        }
    }

    #[test]
    fn a_broken_chain_names_the_key() {
        let error =
            |start| ring().call(async |db| run(db, start, 1, 0, false, None).await).unwrap_err();
        assert_eq!(error(9), Error::with_code(NO_SUCH_KEY, "there is no key 9 to follow"));
        assert!(error(5).message().contains("key 5 is shorter"));
    }
}
