//! What the load generator needs of a client, which may be Splinter's or another store's.

use std::time::Duration;

use splinter_client::{Completion, Placement, Polled};

/// A pipelined connection. Each request has a tag, which its completion carries back.
pub trait Connection {
    /// How a request ended.
    type Completion;

    /// Sends what has been submitted, without waiting.
    fn flush(&mut self);

    /// Sends and receives. If nothing has ended, it waits this long, or with `None` until something has.
    fn poll(&mut self, wait: Option<Duration>);

    /// The next request that has ended, with its tag.
    fn next_completion(&mut self) -> Option<(u64, Self::Completion)>;

    /// Chooses where later calls run, if the store has a choice.
    fn set_placement(&mut self, _placement: Placement) {}

    /// How many attempts of a request ended in a conflict.
    fn aborts_of(_completion: &Self::Completion) -> u64 {
        0
    }
}

impl Connection for Polled {
    type Completion = Completion;

    #[inline]
    fn flush(&mut self) {
        self.flush();
    }

    #[inline]
    fn poll(&mut self, wait: Option<Duration>) {
        self.poll(wait);
    }

    #[inline]
    fn next_completion(&mut self) -> Option<(u64, Completion)> {
        self.next_completion().map(|completion| (completion.tag, completion))
    }

    #[inline]
    fn set_placement(&mut self, placement: Placement) {
        self.set_placement(placement);
    }

    #[inline]
    fn aborts_of(completion: &Completion) -> u64 {
        completion.report.aborts
    }
}
