//! An operation that has not ended, with all that is needed to send it again.

use splinter_txn::extend;
use splinter_wire::{Message, Route};

use super::calls::{CallStage, Invocation};
use crate::outcome::Bytes;
use crate::requests::Effect;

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

impl<T> Pending<T> {
    pub(super) fn may_have_taken_effect(&self) -> bool {
        self.sends > 0
            && match &self.work {
                Work::Plain(_, effect) => *effect != Effect::None,
                Work::Call(call) => match &call.stage {
                    CallStage::AtServer => true,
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
