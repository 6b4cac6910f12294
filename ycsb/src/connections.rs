//! The connections of one generator thread, each of which is a whole client.

use std::time::Duration;

use splinter_client::{Completion, Polled};

/// A thread with one waits in it. A thread with several polls them in turn, and never waits.
pub(crate) struct Connections {
    all: Vec<Polled>,
    /// The one that was polled last.
    current: usize,
}

impl Connections {
    pub(crate) fn new(all: Vec<Polled>) -> Self {
        assert!(!all.is_empty(), "a generator needs a connection");
        Self { all, current: 0 }
    }

    /// The connection of an operation. Tags are dealt out evenly, so calls in flight are too.
    #[inline]
    pub(crate) fn of(&mut self, tag: usize) -> &mut Polled {
        match &mut self.all[..] {
            [only] => only,
            all => &mut all[tag % all.len()],
        }
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.all.iter().all(|client| client.in_flight() == 0)
    }

    pub(crate) fn flush(&mut self) {
        self.all[self.current].flush();
    }

    #[inline]
    pub(crate) fn poll(&mut self, wait: Option<Duration>) {
        if let [only] = &mut self.all[..] {
            return only.poll(wait);
        }
        // What has just been submitted in answer to its completions must not wait a whole turn.
        self.all[self.current].flush();
        self.current = (self.current + 1) % self.all.len();
        self.all[self.current].poll(Some(Duration::ZERO));
    }

    #[inline]
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        self.all[self.current].next_completion()
    }
}
