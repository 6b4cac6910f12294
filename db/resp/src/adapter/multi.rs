//! A connection's next transaction: the keys that it watches, and the commands that it has queued.

use splinter_wire::{Items, Put};

use crate::arguments::Arguments;
use crate::parser::WORDS_MAX;
use crate::transaction::{Exec, PREPARED};
use crate::{Protocol, Writer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    BeforeMulti,
    Queueing,
    /// One of its commands has been refused, so none will run.
    Aborted,
}

#[derive(Debug, Default)]
pub(super) struct Multi {
    stage: Stage,
    /// These two are encoded as in [`Exec`].
    watched: Vec<u8>,
    commands: Vec<u8>,
    /// Those of its commands.
    words: usize,
    /// Nothing can show that some watched key is unchanged.
    has_lost_watch: bool,
}

impl Multi {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.stage != Stage::BeforeMulti
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.watched.len() + self.commands.len()
    }

    /// Whether it is longer than a lone command may be, and so would hold its worker for longer.
    pub(super) fn has_too_many_words(&self) -> bool {
        self.words > WORDS_MAX as usize
    }

    /// Takes the worker's answer to a `WATCH`, or none if that failed.
    pub(super) fn add_watched(&mut self, watched: Option<&[u8]>) {
        self.watched.extend_from_slice(watched.unwrap_or_default());
        self.has_lost_watch |= watched.is_none();
    }

    /// The next session may be another tenant's, whose versions mean something else.
    pub(super) fn end_session(&mut self) {
        self.has_lost_watch |= !std::mem::take(&mut self.watched).is_empty();
    }

    pub(super) fn open(&mut self) {
        self.stage = Stage::Queueing;
    }

    pub(super) fn abort(&mut self) {
        if self.is_open() {
            *self = Self { stage: Stage::Aborted, ..Self::default() };
        }
    }

    pub(super) fn queue(&mut self, words: Arguments<'_>) {
        if self.stage == Stage::Queueing {
            Items(words.iter().copied()).put(&mut self.commands);
            self.words += words.len();
        }
    }

    /// Queues a command whose reply is known already.
    pub(super) fn queue_reply(&mut self, reply: &[u8]) {
        self.queue(&[PREPARED, reply]);
    }

    /// The request for `EXEC`, or its reply if there is nothing to run.
    pub(super) fn request(&self, protocol: Protocol) -> Result<Exec<'_>, Vec<u8>> {
        let mut out = Vec::new();
        let mut reply = Writer::new(&mut out, protocol);
        match self.stage {
            Stage::Aborted => {
                reply.error("EXECABORT Transaction discarded because of previous errors.")
            }
            _ if self.has_lost_watch => reply.no_array(),
            _ => return Ok(Exec { watched: &self.watched, commands: &self.commands }),
        }
        Err(out)
    }
}
