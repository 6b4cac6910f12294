//! How an operation ended.

use serde::Deserialize;
use smallvec::SmallVec;
use splinter_api::codec;
use splinter_wire::control::Answer;
use splinter_wire::request::{Digest, digest};
use splinter_wire::{ErrorKind, SessionId};

use crate::{Error, Result};

/// Bytes that need no allocation when they are few.
pub(crate) type Bytes = SmallVec<[u8; 48]>;

/// A key and its value.
pub(crate) type Pair = (Vec<u8>, Vec<u8>);

/// Where a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// On the server.
    #[default]
    Server,
    /// On the client, where it also began.
    Client,
    /// On the client, after it began on the server.
    PushedBack,
}

/// How a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Where it ended.
    pub place: Place,
    /// How many of its attempts ended in a conflict.
    pub aborts: u64,
}

/// What a successful operation gave.
#[derive(Debug)]
pub(crate) enum Output {
    Opened(SessionId),
    Done {
        removed: u64,
    },
    Value(Option<Vec<u8>>),
    Values(Vec<Option<Vec<u8>>>),
    Page {
        next: Option<(u64, u64)>,
        pairs: Vec<Pair>,
    },
    /// An encoded page of a range.
    Rows(Vec<u8>),
    Returned(Bytes),
    Answer(Box<Answer>, Vec<u8>),
}

impl Output {
    pub(crate) fn into_session(self) -> Result<SessionId> {
        match self {
            Self::Opened(session) => Ok(session),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// What tells a call's result from others.
    pub(crate) fn digest(&self) -> Option<Digest> {
        if let Self::Returned(result) = self { Some(digest(result)) } else { None }
    }

    pub(crate) fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let Self::Returned(result) = self else { return Err(Error::unexpected_reply()) };
        codec::decode(result).map_err(|error| {
            let message = format!("the call took effect, but its result has another type: {error}");
            Error::new(ErrorKind::BadResult, message)
        })
    }
}

/// An operation of a [`Polled`](crate::Polled) client that has ended.
#[derive(Debug)]
pub struct Completion<T = u64> {
    /// What the operation was submitted with.
    pub tag: T,
    /// How it went, if it was a call.
    pub report: Report,
    pub(crate) output: Result<Output>,
}

impl<T> Completion<T> {
    /// Whether the operation succeeded.
    pub fn status(&self) -> Result<()> {
        self.output().map(drop)
    }

    /// The result of a call, which may borrow from this completion.
    pub fn result<'a, R: Deserialize<'a>>(&'a self) -> Result<R> {
        match self.output()? {
            output @ Output::Returned(_) => output.decode(),
            _ => Err(Error::new(ErrorKind::BadResult, "the operation was not a call")),
        }
    }

    /// The value that a get found.
    pub fn value(&self) -> Result<Option<&[u8]>> {
        match self.output()? {
            Output::Value(value) => Ok(value.as_deref()),
            _ => Err(Error::new(ErrorKind::BadResult, "the operation was not a get")),
        }
    }

    /// The keys and values that a range had.
    pub fn rows(&self) -> Result<impl ExactSizeIterator<Item = (&[u8], &[u8])>> {
        match self.output()? {
            Output::Rows(page) => Ok(crate::range::decode(page)?.rows),
            _ => Err(Error::new(ErrorKind::BadResult, "the operation was not a range")),
        }
    }

    fn output(&self) -> Result<&Output> {
        self.output.as_ref().map_err(Error::clone)
    }
}
