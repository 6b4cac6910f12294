//! The optional fields at the end of any message.
//!
//! Each is a tag and a value: an integer if the tag is even, bytes if it is odd. A reader skips
//! the tags that it does not know, so a hint may change a call's cost but never its meaning.

use crate::{Malformed, Put, Reader, Take};

const ABORTS: u64 = 2;
const COMPUTE_NS: u64 = 4;
const NOW_US: u64 = 6;
const SLOWNESS_PERCENT: u64 = 8;
const EXPLAIN: u64 = 10;
const ADVICE: u64 = 11;
const AGE_NS: u64 = 12;
const HAS_FAILED: u64 = 14;
const TRACE: u64 = 16;
const TIMEOUT_NS: u64 = 18;
const WAS_WOKEN: u64 = 20;
const HAS_STANDBYS: u64 = 22;

/// The hints that this release knows. Zero stands for one that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// How many attempts of this call have ended in a conflict.
    pub aborts: u64,
    /// On a pushback, the compute that the call is expected to take; from a client, what it took.
    pub compute_ns: u64,
    /// From a client: how long ago the call was submitted.
    pub age_ns: u64,
    /// On a call: its timeout, if that is not the default.
    pub timeout_ns: u64,
    /// The server's time, in microseconds since the Unix epoch.
    pub now_us: u64,
    /// On a backlog: how long a call takes the client, in percent of its compute.
    pub slowness_percent: u32,
    /// On a call: its caller wants to be told why it runs where it does.
    pub explain: bool,
    /// The same, as a [`Decision`](crate::control::Decision) in JSON.
    pub trace: bool,
    /// From a client that has run a call: it has ended in an error.
    pub has_failed: bool,
    /// From a client that has run a call: it did so because a `Wait` was answered.
    pub was_woken: bool,
    /// On a map: another server can take over from this one.
    pub has_standbys: bool,
    /// On the reply to a call: about starting further calls of its function.
    pub advice: Option<Advice>,
}

/// Says that a function's calls are usually cheaper for the server if the client runs them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// What one costs the server if it runs there. With 0, earlier advice no longer holds.
    pub server_ns: u32,
    /// Its compute on this client.
    pub client_ns: u32,
    /// The requests that it makes from there, one after another.
    pub requests: u32,
    /// How long each of those may wait at the server, behind a call that does not yield.
    pub delay_ns: u32,
    /// The work that waits for the worker.
    pub queue_ns: u32,
    /// The workers that can share this client's calls.
    pub workers: u32,
    /// k/2 in percent while the worker has no time to spare, falling to 0 as it idles.
    pub pressure_percent: u32,
}

impl Advice {
    /// Takes earlier advice back.
    pub const WITHDRAWN: Self = Self::of([0; 7]);

    const fn of(numbers: [u32; 7]) -> Self {
        let [server_ns, client_ns, requests, delay_ns, queue_ns, workers, pressure_percent] =
            numbers;
        Self { server_ns, client_ns, requests, delay_ns, queue_ns, workers, pressure_percent }
    }

    #[inline(never)]
    fn put(self, out: &mut Vec<u8>) {
        let Self { server_ns, client_ns, requests, delay_ns, queue_ns, workers, .. } = self;
        let numbers =
            [server_ns, client_ns, requests, delay_ns, queue_ns, workers, self.pressure_percent];
        ADVICE.put(out);
        numbers.map(u32::to_le_bytes).as_flattened().put(out);
    }

    /// What follows the numbers is for later releases.
    fn take(bytes: &[u8]) -> Option<Self> {
        Some(Self::of(bytes.as_chunks().0.first_chunk()?.map(u32::from_le_bytes)))
    }
}

impl Hints {
    /// No hints.
    pub const NONE: Self = Self {
        aborts: 0,
        compute_ns: 0,
        age_ns: 0,
        timeout_ns: 0,
        now_us: 0,
        slowness_percent: 0,
        explain: false,
        trace: false,
        has_failed: false,
        was_woken: false,
        has_standbys: false,
        advice: None,
    };
}

impl Put for Hints {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        // Unlike a derived comparison this is always inlined, so for `NONE` nothing is left of it.
        let mut bits = u64::from(self.advice.is_some());
        for (_, value) in self.numbers() {
            bits |= value;
        }
        if bits != 0 {
            self.put_some(out);
        }
    }
}

impl Take<'_> for Hints {
    #[inline(always)]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match std::mem::take(&mut reader.0) {
            [] => Ok(Self::NONE),
            rest => Self::take_some(Reader(rest)),
        }
    }
}

impl Hints {
    /// Those that are numbers, with their tags.
    #[inline(always)]
    fn numbers(&self) -> [(u64, u64); 11] {
        [
            (ABORTS, self.aborts),
            (COMPUTE_NS, self.compute_ns),
            (NOW_US, self.now_us),
            (SLOWNESS_PERCENT, self.slowness_percent.into()),
            (EXPLAIN, self.explain.into()),
            (AGE_NS, self.age_ns),
            (HAS_FAILED, self.has_failed.into()),
            (TRACE, self.trace.into()),
            (TIMEOUT_NS, self.timeout_ns),
            (WAS_WOKEN, self.was_woken.into()),
            (HAS_STANDBYS, self.has_standbys.into()),
        ]
    }

    /// Most messages have no hints, so this and the next are kept off their path.
    #[inline(never)]
    fn put_some(self, out: &mut Vec<u8>) {
        for (tag, value) in self.numbers() {
            if value != 0 {
                tag.put(out);
                value.put(out);
            }
        }
        if let Some(advice) = self.advice {
            advice.put(out);
        }
    }

    #[inline(never)]
    fn take_some(mut reader: Reader<'_>) -> Result<Self, Malformed> {
        let mut hints = Self::NONE;
        while !reader.0.is_empty() {
            match reader.field()? {
                ABORTS => hints.aborts = reader.field()?,
                COMPUTE_NS => hints.compute_ns = reader.field()?,
                AGE_NS => hints.age_ns = reader.field()?,
                NOW_US => hints.now_us = reader.field()?,
                SLOWNESS_PERCENT => {
                    hints.slowness_percent = reader.field::<u64>()?.try_into().unwrap_or(u32::MAX)
                }
                EXPLAIN => hints.explain = reader.field::<u64>()? != 0,
                HAS_FAILED => hints.has_failed = reader.field::<u64>()? != 0,
                TRACE => hints.trace = reader.field::<u64>()? != 0,
                TIMEOUT_NS => hints.timeout_ns = reader.field()?,
                WAS_WOKEN => hints.was_woken = reader.field::<u64>()? != 0,
                HAS_STANDBYS => hints.has_standbys = reader.field::<u64>()? != 0,
                ADVICE => hints.advice = Advice::take(reader.field()?),
                tag if tag % 2 == 0 => _ = reader.field::<u64>()?,
                _ => _ = reader.field::<&[u8]>()?,
            }
        }
        Ok(hints)
    }
}
