//! Plain gets and puts of 100-byte values under uniformly random keys.
//!
//! A value names the put that wrote it: the writer, and its number among that writer's puts. The
//! key follows from those two, so the final state can be checked from a few counters a client.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

use crate::aggregate::scatter;
use crate::{Benchmark, Error, Process, Random, Result, Target, Workload};

const TABLE: &str = "kv";
const VALUE_BYTES: usize = 100;

/// Gets and puts in a chosen proportion.
#[derive(Debug)]
pub struct KeyValue {
    keys: u64,
    write_percent: f64,
    process: Process,
    writers: AtomicU64,
    /// What each key held at the last check, unless that was the load.
    checked: Vec<Put>,
}

/// One put. Writer 0 is the load, whose put of a key has that key's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Put {
    writer: u64,
    number: u64,
}

/// A get of a key, or a put.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Reads this key.
    Get(u64),
    /// Writes.
    Put(Put),
}

/// What one client has written.
#[derive(Debug, Serialize, Deserialize)]
pub struct Writer {
    id: u64,
    puts: u64,
    /// Each put had ended before the one this many later was sent.
    lag: u64,
    /// The puts that ended in an error, and so need not have replaced anything.
    failed: Vec<u64>,
}

impl Put {
    #[inline]
    fn value(self) -> [u8; VALUE_BYTES] {
        let mut value = [scatter(self.writer ^ self.number) as u8; VALUE_BYTES];
        value[..8].copy_from_slice(&self.writer.to_le_bytes());
        value[8..16].copy_from_slice(&self.number.to_le_bytes());
        value
    }
}

impl KeyValue {
    /// `keys` records, which is not 0.
    pub fn new(keys: u64, write_percent: f64) -> Self {
        let (process, writers) = (Process::ONLY, AtomicU64::new(0));
        Self { keys, write_percent, process, writers, checked: Vec::new() }
    }

    #[inline]
    fn key_of(&self, Put { writer, number }: Put) -> u64 {
        let spread = u128::from(scatter(scatter(writer).wrapping_add(number)));
        if writer == 0 { number } else { ((spread * u128::from(self.keys)) >> 64) as u64 }
    }

    /// The put that wrote a value, if any could have written it under this key.
    #[inline]
    fn author(&self, key: u64, value: &[u8]) -> Result<Put> {
        let word = |at: usize| value.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
        let put = word(0).zip(word(8)).map(|(writer, number)| Put { writer, number });
        put.filter(|put| self.key_of(*put) == key && put.value() == value).ok_or_else(|| {
            Error::Mismatch(format!("key {key} holds a value that nobody put there"))
        })
    }

    /// For each key, the number of a writer's last put that is known to have taken effect.
    fn last_puts(&self, writer: &mut Writer) -> HashMap<u64, u64> {
        writer.failed.sort_unstable();
        let done = (0..writer.puts).filter(|number| writer.failed.binary_search(number).is_err());
        done.map(|number| (self.key_of(Put { writer: writer.id, number }), number)).collect()
    }
}

impl Workload for KeyValue {
    type Operation = Access;
    type Tracker = Writer;

    #[inline]
    fn next(&self, writer: &mut Writer, random: &mut Random) -> Access {
        if random.random::<f64>() * 100.0 >= self.write_percent {
            return Access::Get(random.random_range(0..self.keys));
        }
        writer.puts += 1;
        Access::Put(Put { writer: writer.id, number: writer.puts - 1 })
    }

    #[inline]
    fn submit(&self, access: &Access, tag: u64, client: &mut Polled) {
        match *access {
            Access::Get(key) => client.get(tag, TABLE, key),
            Access::Put(put) => client.put(tag, TABLE, self.key_of(put), put.value()),
        }
    }

    #[inline]
    fn check_answer(&self, writer: &mut Writer, access: &Access, done: &Completion) -> Result<()> {
        match *access {
            Access::Get(key) => self.author(key, done.value()?.unwrap_or_default()).map(drop),
            Access::Put(put) => {
                writer.lag = writer.lag.max(writer.puts - put.number);
                Ok(done.status().inspect_err(|_| writer.failed.push(put.number))?)
            }
        }
    }
}

impl Benchmark for KeyValue {
    fn name(&self) -> &'static str {
        "kv"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({
            "keys": self.keys, "write_percent": self.write_percent, "value_bytes": VALUE_BYTES,
        })
    }

    fn functions(&self) -> &[&'static str] {
        &["get", "put"]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[TABLE])?;
        target.fill(TABLE, 0..self.keys, |number| Put { writer: 0, number }.value())
    }

    fn attach(&mut self, _: &serde_json::Value, process: Process, _: &Target) -> Result<()> {
        self.process = process;
        Ok(())
    }

    fn new_tracker(&self) -> Writer {
        let id = 1 + self.process.unique(self.writers.fetch_add(1, Relaxed));
        Writer { id, puts: 0, lag: 1, failed: Vec::new() }
    }

    fn function_of(&self, access: &Access) -> usize {
        usize::from(matches!(access, Access::Put(_)))
    }

    fn check_state(&mut self, target: &Target, mut writers: Vec<Writer>) -> Result<()> {
        let lasts: Vec<_> = writers.iter_mut().map(|writer| self.last_puts(writer)).collect();
        let mut found = Vec::with_capacity(self.keys as usize);
        target.read_back(TABLE, 0..self.keys, |key, value| {
            let put = self.author(key, value)?;
            let before =
                self.checked.get(key as usize).copied().unwrap_or(Put { writer: 0, number: key });
            let is_right = match writers.iter().position(|writer| writer.id == put.writer) {
                Some(at) => {
                    let is_replaced = |last: &u64| put.number + writers[at].lag <= *last;
                    put.number < writers[at].puts && !lasts[at].get(&key).is_some_and(is_replaced)
                }
                None => put == before && lasts.iter().all(|last| !last.contains_key(&key)),
            };
            found.push(put);
            let lost =
                || Error::Mismatch(format!("key {key} holds {put:?}, and has lost a later one"));
            is_right.then_some(()).ok_or_else(lost)
        })?;
        self.checked = found;
        Ok(())
    }
}
