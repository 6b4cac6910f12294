//! An address that is a list, whose servers are tried in turn until one opens a session.

use std::sync::Arc;

use splinter_wire::ErrorKind;

use crate::{Error, Result};

/// A list of addresses, and the place in it of the one to connect to.
#[derive(Clone)]
pub(crate) struct Addresses {
    all: Arc<[Box<str>]>,
    place: usize,
    /// Why those before it did not answer.
    failure: Option<Error>,
}

impl Addresses {
    /// Reads `HOST:PORT`, or several with commas.
    pub(crate) fn parse(list: &str) -> Result<Self> {
        let all: Arc<[Box<str>]> = list.split(',').map(|address| address.trim().into()).collect();
        if all.len() > 1 && all.iter().any(|address| address.is_empty()) {
            let message =
                format!("the list {list:?} has an empty address; write HOST:PORT,HOST:PORT");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self { all, place: 0, failure: None })
    }

    pub(crate) fn current(&self) -> &str {
        &self.all[self.place]
    }

    pub(crate) fn is_at_last(&self) -> bool {
        self.place + 1 == self.all.len()
    }

    /// All but the current one, beginning with the next.
    pub(crate) fn others(&self) -> Vec<Box<str>> {
        [&self.all[self.place + 1..], &self.all[..self.place]].concat()
    }

    /// The same list, with `address` before the rest.
    pub(crate) fn beginning_with(&self, address: &str) -> Self {
        let rest = self.all.iter().filter(|other| ***other != *address).cloned();
        Self { all: [address.into()].into_iter().chain(rest).collect(), place: 0, failure: None }
    }

    /// Goes on to the next after `error`. Fails if there is none, or if a server has refused the
    /// session, as the others would.
    pub(crate) fn advance(&mut self, error: Error) -> Result<()> {
        use ErrorKind::{Disconnected, Timeout, Unreachable};
        if !matches!(error.kind(), Unreachable | Disconnected | Timeout) {
            return Err(error);
        }
        let failure = match self.failure.take() {
            Some(earlier) => earlier.followed_by(&error),
            None => error,
        };
        if self.is_at_last() {
            return Err(failure);
        }
        (self.place, self.failure) = (self.place + 1, Some(failure));
        Ok(())
    }
}
