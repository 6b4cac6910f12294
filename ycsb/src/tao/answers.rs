//! Compares the extension's answers with what is expected, without allocating.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use smallvec::SmallVec;
use splinter_client::Completion;

use super::model::Entry;
use crate::error::expect;
use crate::{Error, Result};

/// How many associations a query asks for.
pub(super) const PAGE_LEN: usize = 10;

pub(super) const OBJECT_TYPE: u32 = 1;
const OBJECT_BYTES: usize = 64;

/// The content of an object, which differs for every `stamp`.
pub(super) fn object_data(stamp: u64) -> [u8; OBJECT_BYTES] {
    std::array::from_fn(|index| stamp.to_le_bytes()[index % 8])
}

#[derive(Debug, PartialEq, Deserialize)]
struct Object<'a> {
    otype: u32,
    data: &'a [u8],
}

/// Passes if the answer is the object with this stamp, or no object if there is no stamp.
pub(super) fn expect_object(
    what: impl Display,
    completion: &Completion,
    stamp: Option<u64>,
) -> Result<()> {
    let data = stamp.map(object_data);
    expect(what, completion.result(), data.as_ref().map(|data| Object { otype: OBJECT_TYPE, data }))
}

/// Passes if a plain get gave the record of the object that set-up stored under this id.
pub(super) fn expect_stored_object(id: u64, completion: &Completion) -> Result<()> {
    let found = completion.value()?.and_then(<[u8]>::split_first_chunk);
    let (otype, data) = (OBJECT_TYPE.to_le_bytes(), object_data(id));
    expect(format_args!("a get of object {id}"), Ok(found), Some((&otype, &data[..])))
}

/// Passes if the answer is these associations, in this order and without data.
pub(super) fn expect_page(
    what: impl Display,
    completion: &Completion,
    expected: &[Entry],
) -> Result<()> {
    let expected = expected.iter().map(|&(id2, time)| (id2, time, &[0_u8; 0][..]));
    expect_list(what, completion, expected)
}

/// Passes if the answer is this list, and otherwise names the first place where it is not.
pub(super) fn expect_list<'a, T: Deserialize<'a> + PartialEq + fmt::Debug>(
    what: impl Display,
    completion: &'a Completion,
    expected: impl ExactSizeIterator<Item = T>,
) -> Result<()> {
    let List::<T>(found) = completion.result().map_err(|error| Error::of_call(&what, error))?;
    let lengths = (found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        if *found != expected {
            return Err(Error::differs(format_args!("{what}, at {index},"), found, expected));
        }
    }
    expect(format_args!("counting the results of {what}"), Ok(lengths.0), lengths.1)
}

/// A list that stays on the stack if it is no longer than a page.
struct List<T>(SmallVec<[T; PAGE_LEN]>);

impl<'a, T: Deserialize<'a>> Deserialize<'a> for List<T> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'a, T: Deserialize<'a>> Visitor<'a> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<List<T>, A::Error> {
        let mut list = SmallVec::new();
        while let Some(item) = items.next_element()? {
            list.push(item);
        }
        Ok(List(list))
    }
}
