//! Which keys a function is likely to use, as learnt from its earlier calls.
//!
//! Most functions are given their first keys as arguments. Those records can be prefetched while the
//! request is still in its batch, and the function then need not wait for them. A wrong guess costs
//! only time, since a call gets what it asks for and nothing else.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use arrayvec::ArrayVec;
use smallvec::SmallVec;
use splinter_api::codec::{Leaf, next_leaf};
use splinter_txn::AccessSet;
use splinter_wire::request::Address;

/// How many of a call's first keys are guessed.
const KEYS_MAX: usize = 4;

/// How many of its first arguments are looked at. Each item of a list counts as one.
const ARGUMENTS_MAX: usize = 8;

/// The key that an argument makes. An integer is stored at the `width` of its type.
#[inline(always)]
fn key_of<'a>(argument: &'a Leaf<'_>, width: usize) -> Option<&'a [u8]> {
    match argument {
        Leaf::Bytes(bytes) => Some(bytes),
        Leaf::Integer(bytes) => bytes.get(bytes.len().checked_sub(width)?..),
        Leaf::Other => None,
    }
}

type Arguments<'a> = ArrayVec<Leaf<'a>, ARGUMENTS_MAX>;

/// Reads on in an encoded argument list until argument number `last`, or as far as it makes sense.
#[inline(always)]
fn read_up_to<'a>(last: usize, arguments: &mut Arguments<'a>, rest: &mut &'a [u8]) -> Option<()> {
    while arguments.len() <= last {
        arguments.push(next_leaf(rest)?);
    }
    Some(())
}

/// Where a key comes from. It is all zeroes if that is not known.
#[derive(Clone, Copy, Default)]
struct Source {
    is_known: bool,
    /// The number of the argument that names its table, or from [`ARGUMENTS_MAX`] on, of a fixed name.
    table: u8,
    argument: u8,
    width: u8,
}

impl Source {
    fn pack(self) -> u32 {
        u32::from_le_bytes([self.is_known.into(), self.table, self.argument, self.width])
    }

    #[inline(always)]
    fn unpack(packed: &AtomicU32) -> Self {
        let [is_known, table, argument, width] = packed.load(Relaxed).to_le_bytes();
        Self { is_known: is_known != 0, table, argument, width }
    }
}

/// What one session's calls of one function have shown.
#[derive(Default)]
pub(crate) struct LikelyKeys {
    /// Those that are known come first.
    sources: [AtomicU32; KEYS_MAX],
    have_been_learnt: AtomicBool,
    /// The first tables that it was seen to name by itself.
    tables: [OnceLock<SmallVec<[u8; 16]>>; KEYS_MAX],
}

impl LikelyKeys {
    /// Shows `visit` the keys that a call with these encoded arguments is likely to use.
    #[inline(always)]
    pub(crate) fn each(
        &self,
        mut encoded: &[u8],
        mut visit: impl FnMut(Address<'_>),
    ) -> Option<()> {
        let mut arguments = Arguments::new();
        for Source { is_known, table, argument, width } in self.sources.iter().map(Source::unpack) {
            is_known.then_some(())?;
            let (table, argument) = (usize::from(table), usize::from(argument));
            let fixed = table.checked_sub(ARGUMENTS_MAX);
            let last = if fixed.is_some() { argument } else { argument.max(table) };
            read_up_to(last, &mut arguments, &mut encoded)?;
            let table = match fixed {
                Some(fixed) => &self.tables[fixed].get()?[..],
                None => key_of(&arguments[table], 0)?,
            };
            visit(Address::new(table, key_of(&arguments[argument], width.into())?));
        }
        Some(())
    }

    #[inline(always)]
    pub(crate) fn have_been_learnt(&self) -> bool {
        self.have_been_learnt.load(Relaxed)
    }

    /// Learns from a call that has ended, and forgets what earlier ones showed.
    #[cold]
    pub(crate) fn learn(&self, mut encoded: &[u8], accesses: &AccessSet) {
        let mut arguments = Arguments::new();
        read_up_to(ARGUMENTS_MAX - 1, &mut arguments, &mut encoded);
        let find =
            |bytes: &[u8], width| arguments.iter().position(|it| key_of(it, width) == Some(bytes));
        let source = |Address { table, key, .. }| {
            let argument = find(key, key.len())? as u8;
            let is_it =
                |name: &OnceLock<SmallVec<_>>| name.get_or_init(|| table.into())[..] == *table;
            let fixed = || Some(ARGUMENTS_MAX + self.tables.iter().position(is_it)?);
            let table = find(table, 0).or_else(fixed)? as u8;
            Some(Source { is_known: true, table, argument, width: key.len().min(8) as u8 })
        };
        self.have_been_learnt.store(true, Relaxed);
        let entries = accesses.entries().iter().take(KEYS_MAX);
        let mut sources = entries.filter_map(|entry| source(accesses.address(entry)));
        for packed in &self.sources {
            packed.store(sources.next().unwrap_or_default().pack(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use serde::Serialize;
    use splinter_txn::KeyHasher;

    use super::*;

    fn encoded(arguments: impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        splinter_api::codec::encode_arguments(&arguments, &mut bytes).unwrap();
        bytes
    }

    fn learn(keys: &LikelyKeys, arguments: impl Serialize, touched: &[(&str, &[u8])]) {
        let mut accesses = AccessSet::new(KeyHasher::new([1, 2]));
        touched.iter().for_each(|(table, key)| _ = accesses.touch(table.as_bytes(), key));
        keys.learn(&encoded(arguments), &accesses);
    }

    fn guess(keys: &LikelyKeys, arguments: &[u8]) -> Vec<String> {
        let mut guesses = Vec::new();
        keys.each(arguments, |it| {
            guesses.push(format!("{}/{}", it.table.escape_ascii(), it.key.escape_ascii()))
        });
        guesses
    }

    #[test]
    fn keys_and_tables_are_traced_to_the_arguments_that_gave_them() {
        let keys = LikelyKeys::default();
        learn(
            &keys,
            ("t", 1.5, "a", -2_i16),
            &[("t", b"a"), ("t", b"made up"), ("fixed", b"\xff\xfe")],
        );
        assert_eq!(guess(&keys, &encoded(("u", 0.5, "b", 0x4142))), ["u/b", "fixed/AB"]);
        learn(&keys, (true, vec!["a", "b"]), &[("fixed", b"b"), ("other", b"a")]);
        assert_eq!(guess(&keys, &encoded((false, vec!["c", "d", "e"]))), ["fixed/d", "other/c"]);
        assert!(guess(&keys, &encoded((false, vec!["c"]))).is_empty());
        learn(&keys, (), &[]);
        assert!(guess(&keys, &encoded((false, vec!["c", "d"]))).is_empty());
    }

    #[test]
    fn any_bytes_can_be_given_as_arguments() {
        let (keys, mut random) = (LikelyKeys::default(), SmallRng::seed_from_u64(1));
        learn(&keys, ("t", 1, 2, 3, 4, 5, "a", 7_u8), &[("t", b"a"), ("t", &[7])]);
        let whole = encoded(("u", 1, 2, 3, 4, 5, "b", 67));
        assert_eq!(guess(&keys, &whole), ["u/b", "u/C"]);
        for _ in 0..10_000 {
            let mut bytes = whole.clone();
            (0..2).for_each(|_| bytes[random.random_range(..whole.len())] = random.random());
            assert!(guess(&keys, &bytes[..random.random_range(..=whole.len())]).len() <= 2);
        }
    }
}
