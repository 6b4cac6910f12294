//! Jobs, which Splinter keeps with its bundled queue and a peer with the same queue in Lua.

use serde::Deserialize;
use splinter_client::{Completion, Polled};
use splinter_workloads::Result;

use crate::board;
use crate::data::Answer;

/// The queue that jobs pass through.
pub const QUEUE: &str = "jobs";

/// The extension `list`, which pops as `BLPOP` does.
pub const LIST_EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/list.splinter"));

/// The ordered table, or the list, that is empty while a worker waits. Its name is as long as a payload.
pub const LIST: &str = "jobs-for-waking";

/// What every job holds.
pub const PAYLOAD: &board::Name = b"resize image 42";

/// No lease runs out during a run.
pub const LEASE_MS: u64 = 86_400_000;

/// How long a worker would wait.
pub const WAIT_S: u64 = 20;

/// One request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Adds a job that stays.
    Load,
    /// Adds a job, and goes on to `Take`.
    Push,
    /// Leases the next job, and goes on to `Finish`.
    Take,
    /// Removes that job.
    Finish,
    /// Leases the next job, which must be there.
    Drain,
    /// Waits for a job of the list. A peer uses `BLPOP`.
    Await,
    /// Gives it one. A peer uses `RPUSH`.
    Offer,
}

impl Step {
    pub(crate) fn expected(self) -> Answer<'static> {
        match self {
            Self::Load | Self::Push | Self::Offer => Answer::Done,
            Self::Take | Self::Drain | Self::Await => Answer::Value(PAYLOAD),
            Self::Finish => Answer::Key(1),
        }
    }
}

/// What `queue.take` gives.
#[derive(Deserialize)]
pub struct Job<'a> {
    payload: &'a [u8],
    /// What finishes it.
    pub receipt: &'a str,
}

/// Submits any step but `Finish`, which needs a receipt.
pub(crate) fn submit(step: Step, tag: u64, client: &mut Polled) {
    match step {
        Step::Load | Step::Push => client.invoke(tag, "queue.push", (QUEUE, &PAYLOAD[..])),
        Step::Take | Step::Drain => client.invoke(tag, "queue.take", (QUEUE, 0, LEASE_MS)),
        Step::Await => client.invoke(tag, "list.pop", (LIST, WAIT_S)),
        Step::Offer => client.put(tag, LIST, "job", PAYLOAD),
        Step::Finish => unreachable!("it follows a take"),
    }
}

pub(crate) fn answer_in(step: Step, completion: &Completion) -> Result<Answer<'_>> {
    Ok(match step.expected() {
        Answer::Done => completion.status().map(|()| Answer::Done)?,
        Answer::Value(_) if step == Step::Await => Answer::Value(completion.result()?),
        Answer::Value(_) => Answer::Value(completion.result::<Job<'_>>()?.payload),
        _ => Answer::Key(completion.result::<bool>()?.into()),
    })
}
