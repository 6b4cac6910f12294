//! What the clients asked and were told, which is all that the checks go by.

use std::fmt;
use std::ops::Range;

use splinter_client::ErrorKind;

/// These keys are in an ordered table, and all others in an unordered one.
pub const ORDERED_KEYS: Range<u32> = 1_000_000..2_000_000;

/// Some rows of the ordered table: the least key, the key that they end before, 1 if they are
/// reversed, how many to skip, and their limit.
pub type Span = [u32; 5];

/// What a client asks. Keys are numbers and values are lists of words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Calls a function of the extension.
    Call(&'static str, Vec<u32>),
    /// Reads a record, which has no words if it is absent.
    Get(u32),
    /// Writes a record of one word.
    Put(u32, u32),
    /// Deletes a record.
    Delete(u32),
    /// Reads rows, each as its key and then its words.
    Range(Span),
    /// Makes the ordered table so.
    Order,
    /// Asks for the jobs' progress, once that is other than these words.
    Watch(Vec<u32>),
}

impl Request {
    /// Whether it may stay unanswered with nothing wrong.
    pub(crate) fn may_wait(&self) -> bool {
        matches!(self, Self::Call("take", _) | Self::Watch(_))
    }
}

/// What it is told.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// Nothing yet.
    Pending,
    /// It succeeded, with these words.
    Answered(Vec<u32>),
    /// It failed, with this message.
    Failed(ErrorKind, String),
}

/// A point in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Moment {
    /// Its place among all beginnings and ends, from 1.
    pub order: usize,
    /// The virtual time.
    pub time_ns: u64,
    /// How often the server had stopped.
    pub stops: usize,
}

/// What a check may assume of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect<'a> {
    /// It took effect between its beginning and its end, and gave these words.
    Done(&'a [u32]),
    /// It had no effect.
    Refused,
    /// It took effect at some time after its beginning, or never.
    Open,
}

/// One request and its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    /// Who asked.
    pub client: usize,
    /// What.
    pub request: Request,
    /// The answer.
    pub outcome: Outcome,
    /// When it was submitted.
    pub began: Moment,
    /// When its client had the outcome.
    pub ended: Moment,
    /// Whether the sync window allows a crash to have undone it.
    pub is_revocable: bool,
}

impl Operation {
    /// Its words, whether or not a crash may have undone it.
    pub(crate) fn answer(&self) -> Option<&[u32]> {
        match &self.outcome {
            Outcome::Answered(words) => Some(words),
            Outcome::Pending | Outcome::Failed(..) => None,
        }
    }

    pub(crate) fn effect(&self) -> Effect<'_> {
        match &self.outcome {
            Outcome::Answered(_) if self.is_revocable => Effect::Open,
            Outcome::Answered(words) => Effect::Done(words),
            Outcome::Pending | Outcome::Failed(ErrorKind::OutcomeUnknown, _) => Effect::Open,
            Outcome::Failed(..) => Effect::Refused,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { client, request, outcome, began, ended, .. } = self;
        let (from_us, to_us) = (began.time_ns / 1000, ended.time_ns / 1000);
        write!(formatter, "client {client}, {from_us} to {to_us} us: {request:?} -> {outcome:?}")
    }
}

/// Marks the answers that a crash may have undone, given a sync window.
///
/// The answers that one crash undoes were all given within a window. So an answer is safe once
/// a write that began a window later has been answered too, or the server has stopped cleanly.
/// `is_lossy` says of each stop whether it was a crash.
pub fn mark_revocable(
    history: &mut [Operation],
    window_ns: u64,
    is_lossy: &[bool],
    always_writes: impl Fn(&Request) -> bool,
) {
    let mut last_write_ns = vec![0; is_lossy.len() + 1];
    for write in history.iter().filter(|it| it.answer().is_some() && always_writes(&it.request)) {
        if write.began.stops == write.ended.stops {
            let last_ns = &mut last_write_ns[write.ended.stops];
            *last_ns = write.began.time_ns.max(*last_ns);
        }
    }
    for operation in history.iter_mut().filter(|it| it.answer().is_some()) {
        let Operation { began, ended, .. } = *operation;
        let spans_crash = is_lossy[began.stops..ended.stops].contains(&true);
        let is_last_before_crash = is_lossy.get(ended.stops) == Some(&true)
            && last_write_ns[ended.stops] < ended.time_ns + window_ns;
        operation.is_revocable = spans_crash || is_last_before_crash;
    }
}
