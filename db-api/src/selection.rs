//! Building a range read from keys, for functions and for clients.

use alloc::vec::Vec;

use crate::key::{Form, check_sorts};
use crate::query::{Query, successor};
use crate::{Key, Result};

/// A query that is being built. Each bound can only narrow it.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The query so far.
    pub query: Query<'static>,
    /// That of a bound which sorts wrongly, if it has had one.
    form: Form,
}

/// Which side of the keys that a bound stands for.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Just before them.
    Start,
    /// Just after them.
    End,
}

/// The least key above all that begin with `prefix`, if there is one.
fn end_of_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

impl Selection {
    /// Every key, in rising order.
    pub const ALL: Self = Self { query: Query::ALL, form: Form::Lone };

    /// Keeps the keys that begin with `prefix`.
    pub fn keep_prefix<K: Key>(&mut self, prefix: K) {
        self.note(K::FORM);
        let prefix = prefix.key_bytes();
        self.raise_low(prefix.as_ref().into());
        end_of_prefix(prefix.as_ref()).into_iter().for_each(|end| self.lower_high(end));
    }

    /// Keeps the keys above one side of `bound`.
    pub fn keep_above<K: Key>(&mut self, side: Side, bound: K) {
        let edge = self.edge(side, K::FORM, bound.key_bytes().as_ref());
        self.raise_low(edge);
    }

    /// Keeps the keys below one side of `bound`.
    pub fn keep_below<K: Key>(&mut self, side: Side, bound: K) {
        let edge = self.edge(side, K::FORM, bound.key_bytes().as_ref());
        self.lower_high(edge);
    }

    fn edge(&mut self, side: Side, form: Form, bound: &[u8]) -> Vec<u8> {
        self.note(form);
        match (side, form) {
            (Side::Start, _) => bound.into(),
            (Side::End, Form::Tuple) => end_of_prefix(bound).expect("no tag is the greatest byte"),
            (Side::End, Form::Lone | Form::LoneSigned) => successor(bound),
        }
    }

    fn note(&mut self, form: Form) {
        if form == Form::LoneSigned {
            self.form = form;
        }
    }

    fn raise_low(&mut self, low: Vec<u8>) {
        if self.query.low.is_empty() || *low > *self.query.low {
            self.query.low = low.into();
        }
    }

    fn lower_high(&mut self, high: Vec<u8>) {
        if self.query.high.as_deref().is_none_or(|old| *high < *old) {
            self.query.high = Some(high.into());
        }
    }

    /// Passes unless one of its bounds would sort wrongly.
    pub fn check(&self) -> Result<()> {
        check_sorts(self.form)
    }

    /// The query that counts its keys, and what turns that number into the number of its rows.
    pub fn counting(&self) -> (Query<'_>, impl Fn(u64) -> u64 + use<>) {
        let Query { skip, limit, .. } = self.query;
        (self.query.borrowed().counting(), move |count| count.saturating_sub(skip).min(limit))
    }
}

/// Defines the methods that build a range, for a type with a field `selection`.
#[doc(hidden)]
#[macro_export]
macro_rules! range_methods {
    () => {
        /// Keeps the keys that begin with these parts or, for a lone key, with these bytes.
        pub fn prefix(mut self, prefix: impl $crate::Key) -> Self {
            self.selection.keep_prefix(prefix);
            self
        }

        /// Keeps this key and all greater ones. Here and in the other bounds, a tuple with fewer
        /// parts than the keys stands for all the keys that begin with it.
        pub fn from(mut self, key: impl $crate::Key) -> Self {
            self.selection.keep_above($crate::selection::Side::Start, key);
            self
        }

        /// Keeps the keys that are greater than this one.
        pub fn after(mut self, key: impl $crate::Key) -> Self {
            self.selection.keep_above($crate::selection::Side::End, key);
            self
        }

        /// Keeps this key and all lesser ones.
        pub fn through(mut self, key: impl $crate::Key) -> Self {
            self.selection.keep_below($crate::selection::Side::End, key);
            self
        }

        /// Keeps the keys that are less than this one.
        pub fn before(mut self, key: impl $crate::Key) -> Self {
            self.selection.keep_below($crate::selection::Side::Start, key);
            self
        }

        /// Begins at the other end. The bounds keep their meaning.
        pub fn rev(mut self) -> Self {
            self.selection.query.is_reversed ^= true;
            self
        }

        /// Passes over this many rows first, in logarithmic time.
        pub fn skip(mut self, rows: usize) -> Self {
            self.selection.query.skip = self.selection.query.skip.saturating_add(rows as u64);
            self
        }

        /// Gives at most this many rows, after the skipped ones.
        pub fn limit(mut self, rows: usize) -> Self {
            self.selection.query.limit = self.selection.query.limit.min(rows as u64);
            self
        }
    };
}
