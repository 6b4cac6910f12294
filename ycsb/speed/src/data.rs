//! The records that every server is given, the operations on them, and their right answers.

use std::num::Wrapping;

use rand::RngExt;
use splinter_client::{Completion, Polled};
use splinter_workloads::{Error, Random, Result};

use crate::board;
use crate::jobs::{self, Step};

/// The size of a value that is not a balance.
pub const VALUE_BYTES: usize = 100;

/// The most keys that a data set can have. It is a prime, so its multiples visit every key.
pub const KEYS_MAX: u64 = 2_654_435_761;

/// So large that no transfer is refused.
const OPENING_BALANCE: i64 = 1_000_000_000;

/// What the records hold. Each has a number, which is 0 when it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Under a key of 8 bytes, a value that begins with another key and is filled with its number.
    Links,
    /// The same values under keys of 16 characters, as `redis-benchmark` makes them.
    Named,
    /// Under a key of 8 bytes, a decimal balance to which its number has been added.
    Accounts,
    /// The same as `Links`, in an ordered table.
    OrderedLinks,
    /// A score and a player's name as the key in an ordered table, with no value.
    Sorted,
    /// The same as the extension `leaderboard` keeps them, with a table of scores by name.
    Board,
    /// Jobs that stand in a queue.
    Jobs,
}

/// One data set.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    /// What its records hold.
    pub shape: Shape,
    /// How many there are: at least 2, and below [`KEYS_MAX`].
    pub keys: u64,
}

/// A kind of operation, on uniformly random keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A plain get.
    Get,
    /// A plain put, which gives the record this number.
    Put(i64),
    /// A function with this many dependent gets. A peer runs it in Lua.
    Chase(u32),
    /// The same, which a peer runs in a native module.
    NativeChase(u32),
    /// A function that moves 1 to the second key from the first.
    Transfer,
    /// Makes the table ordered. Only Splinter is given this.
    Order,
    /// Puts a player on a board, with the first score.
    Enter,
    /// A function that changes a player's score, and returns the rank.
    Score,
    /// A function that returns a player's rank.
    Rank,
    /// A plain read of the players with this many highest scores.
    Top(u16),
    /// A plain read of this many players from some score up.
    Page(u16),
    /// One of the calls that take a job through a queue.
    Job(Step),
    /// A function with one get and then, every other time, a loop.
    Burn {
        /// The length of the loop.
        rounds: u64,
        /// Whether it offers to yield, which Lua cannot.
        yielding: bool,
    },
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// What it does.
    pub work: Work,
    /// To which key.
    pub key: u64,
    /// The payee of a transfer, or what decides the points that are scored.
    pub other: u64,
    /// The number that a get must find. No data set is both written and read in timed runs.
    pub number: i64,
}

/// What a request that succeeded gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// Nothing but that.
    Done,
    /// A stored value.
    Value(&'a [u8]),
    /// The key that a function reached, or the rank that it found.
    Key(u64),
    /// The digest of a page of players.
    Page(u64),
    /// The low bits of the state in which a loop ended. Lua's numbers cannot hold all 64.
    State(u16),
}

/// Room for a key or a value.
pub type Scratch = [u8; VALUE_BYTES];

impl Data {
    /// The next operation of a kind.
    #[inline]
    pub fn draw(self, work: Work, random: &mut Random) -> Operation {
        let key = random.random_range(0..self.keys);
        match work {
            Work::Transfer | Work::Score => {
                let other = random.random_range(0..self.keys - 1);
                Operation { work, key, other: other + u64::from(other >= key), number: 0 }
            }
            Work::Burn { yielding, .. } if random.random() => {
                Operation { work: Work::Burn { rounds: 0, yielding }, key, other: key, number: 0 }
            }
            _ => Operation { work, key, other: key, number: 0 },
        }
    }

    /// One operation of a kind for each key.
    pub fn each(self, work: Work) -> impl Iterator<Item = Operation> {
        (0..self.keys).map(move |key| Operation { work, key, other: key, number: 0 })
    }

    /// What loads a key, and what reads it back.
    pub fn load_and_audit(self) -> (Work, Work) {
        match self.shape {
            Shape::Sorted => (Work::Enter, Work::Page(1)),
            Shape::Board => (Work::Enter, Work::Rank),
            Shape::Jobs => (Work::Job(Step::Load), Work::Job(Step::Drain)),
            _ => (Work::Put(0), Work::Get),
        }
    }

    /// Its table, for plain operations.
    #[inline]
    pub fn table(self) -> &'static str {
        match self.shape {
            Shape::Accounts => "accounts",
            Shape::Sorted => board::TABLE,
            _ => "chase",
        }
    }

    /// Whether that must be ordered before it is loaded.
    pub fn needs_order(self) -> bool {
        matches!(self.shape, Shape::OrderedLinks | Shape::Sorted)
    }

    #[inline]
    pub(crate) fn link(self, key: u64) -> u64 {
        (key * KEYS_MAX + 1) % self.keys
    }

    /// The bytes of a key.
    #[inline]
    pub fn key(self, key: u64, room: &mut [u8; 16]) -> &[u8] {
        if self.shape == Shape::Named {
            room.copy_from_slice(format!("key:{key:012}").as_bytes());
            return room;
        }
        room[..8].copy_from_slice(&key.to_be_bytes());
        &room[..8]
    }

    /// The value of a record that has this number.
    #[inline]
    pub fn value(self, key: u64, number: i64, room: &mut Scratch) -> &[u8] {
        if self.shape == Shape::Accounts {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(OPENING_BALANCE + number).as_bytes();
            room[..digits.len()].copy_from_slice(digits);
            return &room[..digits.len()];
        }
        room.fill(number as u8);
        room[..8].copy_from_slice(&self.link(key).to_be_bytes());
        room
    }

    /// Checks an answer.
    #[inline]
    pub fn check(self, operation: Operation, answer: Answer<'_>) -> Result<()> {
        let mut room = [0; VALUE_BYTES];
        let expected = match operation.work {
            Work::Get => Answer::Value(self.value(operation.key, operation.number, &mut room)),
            Work::Chase(reads) | Work::NativeChase(reads) => {
                Answer::Key((0..reads).fold(operation.key, |key, _| self.link(key)))
            }
            Work::Burn { rounds, .. } => {
                Answer::State(state_after(self.link(operation.key) as u16, rounds))
            }
            Work::Rank => Answer::Key((self.first_rank(operation.key) + operation.number) as u64),
            Work::Top(rows) => Answer::Page(self.page((0..self.keys).rev().take(rows.into()))),
            Work::Page(rows) => {
                Answer::Page(self.page((operation.key..self.keys).take(rows.into())))
            }
            // The rank depends on the order of the calls in flight.
            Work::Score if matches!(answer, Answer::Key(rank) if (1..=self.keys).contains(&rank)) => {
                answer
            }
            Work::Score => Answer::Key(1),
            Work::Job(step) => step.expected(),
            // Their effects are checked when the records are read back.
            Work::Put(_) | Work::Transfer | Work::Order | Work::Enter => Answer::Done,
        };
        if answer != expected {
            return Err(Error::Mismatch(format!(
                "{operation:?} gave {answer:?}, and not {expected:?}"
            )));
        }
        Ok(())
    }

    /// Gives Splinter an operation, for its bundled functions.
    #[inline]
    pub fn submit(
        self,
        operation @ Operation { work, key, other, .. }: Operation,
        tag: u64,
        client: &mut Polled,
    ) {
        let table = self.table();
        match work {
            Work::Get => client.get(tag, table, self.key(key, &mut [0; _])),
            Work::Put(number) => {
                client.put(
                    tag,
                    table,
                    self.key(key, &mut [0; _]),
                    self.value(key, number, &mut [0; _]),
                );
            }
            Work::Chase(reads) | Work::NativeChase(reads) => {
                client.invoke(tag, "chase.run", (key, reads, 0, false));
            }
            Work::Transfer => client.invoke(tag, "bank.transfer", (key, other, 1)),
            Work::Burn { rounds, yielding } => {
                client.invoke(tag, "chase.run", (key, 1, rounds, yielding));
            }
            Work::Job(step) => jobs::submit(step, tag, client),
            Work::Order => client.order_table(tag, table),
            Work::Enter | Work::Score | Work::Rank | Work::Top(_) | Work::Page(_) => {
                self.submit_to_board(operation, tag, client);
            }
        }
    }
}

impl Operation {
    /// Enters its effect in the numbers of all records.
    pub fn apply(self, data: Data, numbers: &mut [i64]) {
        match self.work {
            Work::Put(number) => numbers[self.key as usize] = number,
            Work::Score => numbers[self.key as usize] += data.entry(self).0,
            Work::Transfer => {
                numbers[self.key as usize] -= 1;
                numbers[self.other as usize] += 1;
            }
            _ => {}
        }
    }

    /// What Splinter answered.
    #[inline]
    pub fn answer_in(self, completion: &Completion) -> Result<Answer<'_>> {
        Ok(match self.work {
            Work::Get => Answer::Value(completion.value()?.unwrap_or_default()),
            Work::Chase(_) | Work::NativeChase(_) | Work::Score | Work::Rank => {
                Answer::Key(completion.result()?)
            }
            Work::Top(_) | Work::Page(_) => {
                // A byte ends the name in a tuple.
                let names = completion.rows()?.map(|(key, _)| &key[..key.len().saturating_sub(1)]);
                Answer::Page(names.fold(0, board::digest))
            }
            Work::Job(step) => jobs::answer_in(step, completion)?,
            Work::Burn { .. } => Answer::State(completion.result::<u64>()? as u16),
            Work::Put(_) | Work::Transfer | Work::Order | Work::Enter => {
                completion.status().map(|()| Answer::Done)?
            }
        })
    }
}

/// The low bits of the generator of `chase.run`, which depend only on the low bits of its start and
/// its constants. The step is squared repeatedly, so that a check does not hold up the load.
fn state_after(start: u16, mut rounds: u64) -> u16 {
    let (mut state, mut scale, mut shift) = (Wrapping(start), Wrapping(32_557), Wrapping(33_103));
    while rounds > 0 {
        if rounds % 2 == 1 {
            state = scale * state + shift;
        }
        (scale, shift, rounds) = (scale * scale, scale * shift + shift, rounds / 2);
    }
    state.0
}
