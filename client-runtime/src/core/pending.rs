//! An operation that has not ended, with all that is needed to send it again.

use std::time::Duration;

use splinter_placement::policy;
use splinter_txn::extend;
use splinter_wire::request::{DEFAULT_TIMEOUT_NS, Digest};
use splinter_wire::{Message, Placement, Route, SessionId};

use super::job::Job;
use crate::Report;
use crate::outcome::Bytes;
use crate::requests::Effect;

/// The session, placement and timeout with which an operation is submitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SubmitOptions {
    pub(crate) session: SessionId,
    pub(crate) placement: Placement,
    pub(crate) timeout: Option<Duration>,
}

impl SubmitOptions {
    #[inline]
    pub(super) fn timeout_ns(&self) -> u64 {
        self.timeout.map_or(DEFAULT_TIMEOUT_NS, |it| it.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

pub(super) struct Pending<T> {
    /// The core's own requests have no tag.
    pub(super) tag: Option<T>,
    pub(super) route: Route,
    /// How often the request that it waits on has been handed to a link.
    pub(super) sends: u8,
    pub(super) sent_ns: u64,
    pub(super) deadline_ns: u64,
    pub(super) work: Work,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        let route = Route::default();
        Self { tag: None, route, sends: 0, sent_ns: 0, deadline_ns: 0, work: Work::Open }
    }
}

pub(super) enum Work {
    Open,
    Plain(Encoded, Effect),
    /// Finding or fetching the code of the extension with this name.
    Code(Box<(Box<str>, Encoded)>),
    Call(Invocation),
}

/// A request's kind and fields.
pub(super) struct Encoded {
    pub(super) kind: u8,
    pub(super) body: Bytes,
}

impl Encoded {
    pub(super) fn of<M: Message>(message: &M, scratch: &mut Vec<u8>) -> Self {
        let mut encoded = Self { kind: M::KIND, body: Bytes::new() };
        encoded.encode(message, scratch);
        encoded
    }

    /// Fills an empty body in place.
    #[inline(always)]
    pub(super) fn encode(&mut self, message: &impl Message, scratch: &mut Vec<u8>) {
        /// A longer request takes the buffer with it.
        const COPIED_BYTES_MAX: usize = 16 << 10;

        scratch.clear();
        message.put(scratch);
        match scratch.len() {
            ..=COPIED_BYTES_MAX => extend(&mut self.body, scratch),
            _ => self.body = Bytes::from_vec(std::mem::take(scratch)),
        }
    }
}

pub(super) enum CallStage {
    Queued,
    AtServer,
    /// It is there, and waits for a change, so it takes no room among the calls in flight.
    WaitingAtServer,
    AwaitingCode,
    /// Its job is in the ready queue, or with a driver.
    Running,
    Fetching(Box<Job>),
    Committing(Box<Job>),
    /// It has called `wait` here, and the server watches its reads.
    Watching(Box<Job>),
    BackingOff,
}

/// What is asked of a function, if that is not a plain call.
#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// A result other than the one with this digest.
    Subscription(Option<Digest>),
    Trace {
        is_dry_run: bool,
    },
}

pub(super) struct Invocation {
    pub(super) purpose: Option<Box<Purpose>>,
    /// It runs here because the server has woken it.
    pub(super) was_woken: bool,
    /// The function's name, then the encoded arguments.
    pub(super) request: Bytes,
    pub(super) name_len: usize,
    pub(super) placement: Placement,
    /// The time that it is expected to take at the server, if there is advice on that.
    pub(super) server_ns: u32,
    pub(super) submitted_ns: u64,
    pub(super) timeout_ns: u64,
    pub(super) report: Report,
    pub(super) stage: CallStage,
}

impl Invocation {
    /// Whether its policy would have advice if its function were habitually heavy, and has none.
    #[inline]
    pub(super) fn is_unadvised(&self) -> bool {
        self.server_ns == 0 && policy(self.placement).is_some_and(|policy| policy.uses_habits())
    }

    /// Whether it is a dry run, if it is traced.
    #[inline]
    pub(super) fn trace(&self) -> Option<bool> {
        match self.purpose.as_deref() {
            Some(&Purpose::Trace { is_dry_run }) => Some(is_dry_run),
            _ => None,
        }
    }

    /// Whether the server would change nothing for it.
    fn is_harmless(&self) -> bool {
        self.purpose.is_some() && self.trace() != Some(false)
    }

    pub(super) fn function(&self) -> &[u8] {
        &self.request[..self.name_len]
    }

    pub(super) fn arguments(&self) -> &[u8] {
        &self.request[self.name_len..]
    }

    /// The names of the extension and of the function within it.
    pub(super) fn names(&self) -> (&str, &str) {
        let name = std::str::from_utf8(self.function()).expect("it was submitted as text");
        name.split_once('.').unwrap_or((name, ""))
    }
}

impl<T> Pending<T> {
    pub(super) fn call(&mut self) -> &mut Invocation {
        match &mut self.work {
            Work::Call(call) => call,
            _ => unreachable!("only calls are placed"),
        }
    }

    #[inline]
    pub(super) fn note_sent(&mut self, now_ns: u64) {
        (self.sends, self.sent_ns) = (self.sends.saturating_add(1), now_ns);
    }

    pub(super) fn may_have_taken_effect(&self) -> bool {
        self.sends > 0
            && match &self.work {
                Work::Plain(_, effect) => *effect != Effect::None,
                Work::Call(call) => match &call.stage {
                    CallStage::AtServer | CallStage::WaitingAtServer => !call.is_harmless(),
                    CallStage::Committing(job) => job.call.accesses().write_count() > 0,
                    _ => false,
                },
                Work::Open | Work::Code(_) => false,
            }
    }

    /// Whether it has been sent, and the server would not recognise it again.
    pub(super) fn is_unrepeatable(&self) -> bool {
        self.sends > 0 && matches!(self.work, Work::Plain(_, Effect::Unrepeatable))
    }
}
