//! What the commands on strings and keys do, alone or as steps of a transaction.

use splinter_txn::{NEVER, Record};
use splinter_wire::{Failure, Limit, Limits, Rights, Version};

use crate::arguments::{Arguments, number};
use crate::expiry::{Expiry, Guards, Unit};
use crate::{Writer, decimal};

/// The table that is database 0, as one attempt at a transaction sees it, with its own writes.
pub trait Keyspace {
    /// Why the attempt cannot go on. It then has no effect.
    type Error: From<Failure>;

    /// The time, in microseconds since the Unix epoch.
    fn now_us(&self) -> u64;

    /// The server's limits.
    fn limits(&self) -> &Limits;

    /// A key's record. A command gets a key at most once, and before it does anything else with it.
    fn get(&mut self, key: &[u8]) -> Result<Option<Record>, Self::Error>;

    /// Whether a key has a record.
    fn contains(&mut self, key: &[u8]) -> Result<bool, Self::Error>;

    /// A key's version in the store, and whether it is there.
    fn stamp(&mut self, key: &[u8]) -> Result<(Version, bool), Self::Error>;

    /// Gives a key a value and an expiry, or removes it.
    fn write(&mut self, key: &[u8], record: Option<(&[u8], u64)>) -> Result<(), Self::Error>;
}

/// A command that a transaction can hold, other than a call.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's line covers its fields")]
pub enum KeyCommand<'a> {
    /// `GET`.
    Get(&'a [u8]),
    /// `MGET`.
    GetMany(Arguments<'a>),
    /// `GETRANGE`.
    GetRange { key: &'a [u8], first: i64, last: i64 },
    /// `GETEX`, and `GETDEL`, whose expiry is in the past.
    GetAndExpire(&'a [u8], Expiry),
    /// `SET`, `SETEX`, `PSETEX` and `GETSET`.
    Set { key: &'a [u8], value: &'a [u8], expiry: Expiry, if_present: Option<bool>, gets: bool },
    /// `MSET`, with keys and values in turn.
    SetMany(Arguments<'a>),
    /// `MSETNX` and `SETNX`.
    SetAllNew(Arguments<'a>),
    /// `SETRANGE`, or `APPEND` if it has no offset.
    Overwrite { key: &'a [u8], offset: Option<usize>, bytes: &'a [u8] },
    /// `INCR`, `INCRBY`, `DECR` and `DECRBY`.
    Add(&'a [u8], i64),
    /// `INCRBYFLOAT`.
    AddDecimal(&'a [u8], &'a [u8]),
    /// `STRLEN`.
    Length(&'a [u8]),
    /// `DEL` and `UNLINK`.
    Delete(Arguments<'a>),
    /// `EXISTS` and `TOUCH`.
    Count(Arguments<'a>),
    /// `TYPE`.
    Type(&'a [u8]),
    /// `EXPIRE` in any unit, and `PERSIST`.
    Expire(&'a [u8], Expiry, Guards),
    /// `TTL`, `PTTL`, `EXPIRETIME` and `PEXPIRETIME`.
    GetExpiry(&'a [u8], Unit),
    /// `RENAME` and `RENAMENX`.
    Rename { from: &'a [u8], to: &'a [u8], replaces: bool },
    /// `COPY`.
    Copy { from: &'a [u8], to: &'a [u8], replaces: bool },
    /// `TIME`.
    Time,
    /// `ECHO`.
    Echo(&'a [u8]),
}

impl KeyCommand<'_> {
    /// The rights that it takes.
    #[inline]
    pub fn rights(&self) -> Rights {
        match self {
            Self::Time | Self::Echo(_) => Rights::NONE,
            Self::Get(_) | Self::GetMany(_) | Self::GetRange { .. } | Self::Length(_) => {
                Rights::READ
            }
            Self::Count(_) | Self::Type(_) | Self::GetExpiry(..) => Rights::READ,
            Self::GetAndExpire(_, Expiry::Kept) => Rights::READ,
            Self::Set { if_present: None, gets: false, .. } => Rights::WRITE,
            Self::SetMany(_) | Self::Delete(_) => Rights::WRITE,
            _ => Rights::READ.and(Rights::WRITE),
        }
    }

    /// Writes the reply, which is true once the transaction has committed.
    #[inline(always)]
    pub fn run<K: Keyspace>(self, keys: &mut K, reply: &mut Writer<'_>) -> Result<(), K::Error> {
        match self {
            // It is by far the most frequent that comes this way, and is inlined alone.
            Self::Add(key, amount) => add(keys, key, amount, reply),
            _ => self.run_any(keys, reply),
        }
    }

    #[inline(never)]
    fn run_any<K: Keyspace>(self, keys: &mut K, reply: &mut Writer<'_>) -> Result<(), K::Error> {
        let now_ms = keys.now_us().div_ceil(1000);
        match self {
            Self::Get(key) => reply.value(value_of(&keys.get(key)?)),
            Self::GetMany(all) => {
                reply.array(all.len());
                for key in all {
                    reply.value(value_of(&keys.get(key)?));
                    keys.limits().require(Limit::TransactionBytes, reply.out.len())?;
                }
            }
            Self::GetRange { key, first, last } => {
                reply.bulk(part(value_of(&keys.get(key)?).unwrap_or_default(), first, last));
            }
            Self::GetAndExpire(key, expiry) => {
                let old = keys.get(key)?;
                reply.value(value_of(&old));
                let new_ms = expiry.resolve(expiry_of(&old), now_ms);
                if let Some(value) = value_of(&old).filter(|_| new_ms != expiry_of(&old)) {
                    put_or_expire(keys, key, value, new_ms)?;
                }
            }
            Self::Set { key, value, expiry, if_present, gets } => {
                let reads = gets || if_present.is_some() || expiry == Expiry::Kept;
                let old = if reads { keys.get(key)? } else { None };
                let applies = if_present.is_none_or(|wanted| wanted == old.is_some());
                match (gets, applies) {
                    (true, _) => reply.value(value_of(&old)),
                    (false, true) => reply.status("OK"),
                    (false, false) => reply.value(None),
                }
                if applies {
                    put_or_expire(keys, key, value, expiry.resolve(expiry_of(&old), now_ms))?;
                }
            }
            Self::SetMany(pairs) => put_all(keys, pairs).map(|()| reply.status("OK"))?,
            Self::SetAllNew(pairs) => {
                let are_new = count(keys, pairs.iter().step_by(2))? == 0;
                put_all(keys, if are_new { pairs } else { &[] })?;
                reply.integer(are_new.into());
            }
            Self::Overwrite { key, offset, bytes } => {
                reply.integer(overwrite(keys, key, offset, bytes)? as i64);
            }
            Self::Add(key, amount) => add(keys, key, amount, reply)?,
            Self::AddDecimal(key, amount) => {
                let old = keys.get(key)?;
                let sum = decimal::sum(value_of(&old).unwrap_or(b"0"), amount);
                let Ok(sum) = sum.map_err(|error| reply.error(error)) else { return Ok(()) };
                reply.bulk(&sum);
                keys.write(key, Some((sum.as_bytes(), expiry_of(&old))))?;
            }
            Self::Length(key) => {
                reply.integer(value_of(&keys.get(key)?).map_or(0, <[u8]>::len) as i64);
            }
            Self::Delete(all) => {
                let mut removed = 0;
                for key in all {
                    if keys.contains(key)? {
                        keys.write(key, None)?;
                        removed += 1;
                    }
                }
                reply.integer(removed);
            }
            Self::Count(all) => reply.integer(count(keys, all.iter())?),
            Self::Type(key) => reply.status(if keys.contains(key)? { "string" } else { "none" }),
            Self::Expire(key, expiry, guards) => {
                let old = keys.get(key)?;
                let new_ms = expiry.resolve(expiry_of(&old), now_ms);
                let value = value_of(&old).filter(|_| guards.allow(expiry_of(&old), new_ms));
                reply.integer(value.is_some().into());
                if let Some(value) = value {
                    put_or_expire(keys, key, value, new_ms)?;
                }
            }
            Self::GetExpiry(key, unit) => {
                let old = keys.get(key)?;
                reply.integer(old.map_or(-2, |old| unit.express(old.get().expiry_ms(), now_ms)));
            }
            Self::Rename { from, to, replaces } => {
                let has_moved = copy(keys, from, to, replaces)?;
                if has_moved == Some(true) {
                    keys.write(from, None)?;
                }
                match has_moved {
                    None => reply.error("ERR no such key"),
                    Some(_) if replaces => reply.status("OK"),
                    Some(has_moved) => reply.integer(has_moved.into()),
                }
            }
            Self::Copy { from, to, replaces } => {
                reply.integer((copy(keys, from, to, replaces)? == Some(true)).into());
            }
            Self::Time => {
                reply.array(2);
                reply.bulk((keys.now_us() / 1_000_000).to_string());
                reply.bulk((keys.now_us() % 1_000_000).to_string());
            }
            Self::Echo(bytes) => reply.bulk(bytes),
        }
        Ok(())
    }
}

#[inline]
fn value_of(record: &Option<Record>) -> Option<&[u8]> {
    record.as_ref().map(|record| record.get().value())
}

#[inline]
fn expiry_of(record: &Option<Record>) -> u64 {
    record.as_ref().map_or(NEVER, |record| record.get().expiry_ms())
}

#[inline(always)]
fn add<K: Keyspace>(
    keys: &mut K,
    key: &[u8],
    amount: i64,
    reply: &mut Writer<'_>,
) -> Result<(), K::Error> {
    let old = keys.get(key)?;
    let sum = value_of(&old)
        .map_or(Ok(0), number)
        .and_then(|old| old.checked_add(amount).ok_or("ERR increment or decrement would overflow"));
    let Ok(sum) = sum.map_err(|error| reply.error(error)) else { return Ok(()) };
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(sum).as_bytes();
    reply.line(b':', digits);
    keys.write(key, Some((digits, expiry_of(&old))))
}

/// An expiry that has passed removes the key.
fn put_or_expire<K: Keyspace>(
    keys: &mut K,
    key: &[u8],
    value: &[u8],
    expiry_ms: u64,
) -> Result<(), K::Error> {
    let is_live = expiry_ms > keys.now_us().div_ceil(1000);
    keys.write(key, is_live.then_some((value, expiry_ms)))
}

fn put_all<K: Keyspace>(keys: &mut K, pairs: Arguments<'_>) -> Result<(), K::Error> {
    pairs.chunks(2).try_for_each(|pair| keys.write(pair[0], Some((pair[1], NEVER))))
}

/// A key counts as often as it is named.
fn count<'a, K: Keyspace>(
    keys: &mut K,
    mut named: impl Iterator<Item = &'a &'a [u8]>,
) -> Result<i64, K::Error> {
    named.try_fold(0, |count, key| Ok(count + i64::from(keys.contains(key)?)))
}

/// The bytes from `first` through `last`. A negative place counts from the end.
fn part(value: &[u8], first: i64, last: i64) -> &[u8] {
    let place = |at: i64| if at < 0 { (value.len() as i64 + at).max(0) } else { at } as usize;
    let is_reversed = last < first && first < 0;
    let end = if is_reversed { 0 } else { value.len().min(place(last) + 1) };
    value.get(place(first)..end).unwrap_or_default()
}

/// Returns the value's new length.
fn overwrite<K: Keyspace>(
    keys: &mut K,
    key: &[u8],
    offset: Option<usize>,
    bytes: &[u8],
) -> Result<usize, K::Error> {
    let old = keys.get(key)?;
    let value = value_of(&old).unwrap_or_default();
    if offset.is_some() && bytes.is_empty() {
        return Ok(value.len());
    }
    let start = offset.unwrap_or(value.len());
    keys.limits().require(Limit::ValueBytes, start + bytes.len())?;
    let mut new = vec![0; value.len().max(start + bytes.len())];
    new[..value.len()].copy_from_slice(value);
    new[start..][..bytes.len()].copy_from_slice(bytes);
    keys.write(key, Some((&new, expiry_of(&old)))).map(|()| new.len())
}

/// Tells whether it has written `to`, unless `from` is absent.
fn copy<K: Keyspace>(
    keys: &mut K,
    from: &[u8],
    to: &[u8],
    replaces: bool,
) -> Result<Option<bool>, K::Error> {
    let Some(record) = keys.get(from)? else { return Ok(None) };
    let writes = from != to && (replaces || !keys.contains(to)?);
    if writes {
        keys.write(to, Some((record.get().value(), record.get().expiry_ms())))?;
    }
    Ok(Some(writes))
}
