//! The commands that read one key and may write it, as functions of what was read.

use crate::Writer;
use crate::arguments::number;

/// A record as an edit sees it.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    /// Its value.
    pub value: &'a [u8],
    /// When it expires, in milliseconds since the Unix epoch.
    pub expiry_ms: Option<u64>,
}

/// What an edit does to its key.
#[derive(Debug)]
pub enum Effect<'a> {
    /// Nothing.
    Keep,
    /// Writes this value, to expire then.
    Put(&'a [u8], Option<u64>),
    /// The same for a number, in decimal.
    PutNumber(i64, Option<u64>),
    /// Removes it.
    Delete,
}

/// The options NX, XX, GT and LT of `EXPIRE`, which compare with the key's present expiry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guards {
    pub(crate) if_none: bool,
    pub(crate) if_any: bool,
    pub(crate) if_later: bool,
    pub(crate) if_sooner: bool,
}

impl Guards {
    fn allow(self, old_ms: Option<u64>, new_ms: u64) -> bool {
        let Some(old_ms) = old_ms else { return !self.if_any && !self.if_later };
        !self.if_none && (!self.if_later || new_ms > old_ms) && (!self.if_sooner || new_ms < old_ms)
    }
}

/// One such command.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's line covers its fields")]
pub enum Edit<'a> {
    /// `SET` with NX, XX or GET.
    Set { value: &'a [u8], ttl_ms: Option<u64>, if_present: Option<bool>, answers_old: bool },
    /// `INCR`, `INCRBY`, `DECR` and `DECRBY`.
    Add(i64),
    /// `EXPIRE`.
    Expire { ttl_ms: i64, guards: Guards },
    /// `TTL`.
    Ttl,
}

impl<'a> Edit<'a> {
    /// Writes the reply, and returns what must be committed for it to be true.
    pub fn apply(self, old: Option<Stored<'a>>, now_ms: u64, reply: &mut Writer<'_>) -> Effect<'a> {
        match self {
            Self::Set { value, ttl_ms, if_present, answers_old } => {
                let applies = if_present.is_none_or(|wanted| wanted == old.is_some());
                match (answers_old, applies) {
                    (true, _) => reply.value(old.map(|old| old.value)),
                    (false, true) => reply.status("OK"),
                    (false, false) => reply.value(None),
                }
                let put = Effect::Put(value, ttl_ms.map(|ttl_ms| now_ms + ttl_ms));
                if applies { put } else { Effect::Keep }
            }
            Self::Add(amount) => add(old, amount, reply).unwrap_or_else(|error| {
                reply.error(error);
                Effect::Keep
            }),
            Self::Expire { ttl_ms, guards } => {
                let new_ms = now_ms.saturating_add_signed(ttl_ms);
                let old = old.filter(|old| guards.allow(old.expiry_ms, new_ms));
                reply.integer(old.is_some().into());
                match old {
                    Some(old) if ttl_ms > 0 => Effect::Put(old.value, Some(new_ms)),
                    Some(_) => Effect::Delete,
                    None => Effect::Keep,
                }
            }
            Self::Ttl => {
                let seconds = |expiry_ms: u64| (expiry_ms.saturating_sub(now_ms) + 500) / 1000;
                let left = |old: Stored<'_>| old.expiry_ms.map_or(-1, |it| seconds(it) as i64);
                reply.integer(old.map_or(-2, left));
                Effect::Keep
            }
        }
    }
}

fn add(
    old: Option<Stored<'_>>,
    amount: i64,
    reply: &mut Writer<'_>,
) -> Result<Effect<'static>, &'static str> {
    let sum = old.map_or(Ok(0), |old| number(old.value))?.checked_add(amount);
    let sum = sum.ok_or("ERR increment or decrement would overflow")?;
    reply.integer(sum);
    Ok(Effect::PutNumber(sum, old.and_then(|old| old.expiry_ms)))
}
