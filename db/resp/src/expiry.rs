//! The times that commands give for a key to expire.

use splinter_txn::NEVER;

use crate::arguments::{Arguments, is, number};
use crate::writer::excerpt;

/// How a command writes a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    ms: i64,
    /// It counts from the Unix epoch, and not from now.
    is_absolute: bool,
}

pub(crate) const EX: Unit = Unit { ms: 1000, is_absolute: false };
pub(crate) const PX: Unit = Unit { ms: 1, is_absolute: false };
pub(crate) const EXAT: Unit = Unit { ms: 1000, is_absolute: true };
pub(crate) const PXAT: Unit = Unit { ms: 1, is_absolute: true };

impl Unit {
    /// The one that an option of `SET` or `GETEX` names.
    #[inline]
    pub(crate) fn named(option: &[u8]) -> Option<Self> {
        let all = [("ex", EX), ("px", PX), ("exat", EXAT), ("pxat", PXAT)];
        all.into_iter().find_map(|(name, unit)| is(option, name).then_some(unit))
    }

    /// Reads a time of at least `least`, for the command of this name.
    pub(crate) fn read(self, word: &[u8], least: i64, command: &str) -> Result<Expiry, String> {
        let ms =
            Some(number(word)?).filter(|&it| it >= least).and_then(|it| it.checked_mul(self.ms));
        match ms {
            Some(ms) if self.is_absolute => Ok(Expiry::At(ms)),
            // The bound leaves room to add any date that a record can have.
            Some(ms) if ms < i64::MAX - NEVER as i64 => Ok(Expiry::In(ms)),
            _ => Err(format!("ERR invalid expire time in '{command}' command")),
        }
    }

    /// Writes a record's expiry, to the nearest unit. It is -1 if there is none.
    pub(crate) fn express(self, expiry_ms: u64, now_ms: u64) -> i64 {
        let ms = if self.is_absolute { expiry_ms } else { expiry_ms.saturating_sub(now_ms) };
        if expiry_ms == NEVER { -1 } else { (ms as i64 + self.ms / 2) / self.ms }
    }
}

/// When a key is to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Not at all.
    Never,
    /// When it would have.
    Kept,
    /// After this many milliseconds.
    In(i64),
    /// At this many since the Unix epoch.
    At(i64),
}

impl Expiry {
    /// In milliseconds since the Unix epoch.
    pub(crate) fn resolve(self, old_ms: u64, now_ms: u64) -> u64 {
        match self {
            Self::Never => NEVER,
            Self::Kept => old_ms,
            Self::In(ms) => now_ms.saturating_add_signed(ms),
            Self::At(ms) => ms.try_into().unwrap_or(0),
        }
    }
}

/// The options NX, XX, GT and LT of `EXPIRE`, which compare with the key's present expiry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guards {
    if_none: bool,
    if_any: bool,
    if_later: bool,
    if_sooner: bool,
}

impl Guards {
    pub(crate) const IF_ANY: Self =
        Self { if_none: false, if_any: true, if_later: false, if_sooner: false };

    pub(crate) fn read(options: Arguments<'_>) -> Result<Self, String> {
        let mut guards = Self::default();
        for option in options {
            let Self { if_none, if_any, if_later, if_sooner } = &mut guards;
            let all = [("nx", if_none), ("xx", if_any), ("gt", if_later), ("lt", if_sooner)];
            let guard = all.into_iter().find(|(name, _)| is(option, name));
            *guard.ok_or_else(|| format!("ERR Unsupported option {}", excerpt(option)))?.1 = true;
        }
        if guards.if_none && (guards.if_any || guards.if_later || guards.if_sooner) {
            Err("ERR NX and XX, GT or LT options at the same time are not compatible")?;
        }
        if guards.if_later && guards.if_sooner {
            Err("ERR GT and LT options at the same time are not compatible")?;
        }
        Ok(guards)
    }

    pub(crate) fn allow(self, old_ms: u64, new_ms: u64) -> bool {
        if old_ms == NEVER {
            return !self.if_any && !self.if_later;
        }
        !self.if_none && (!self.if_later || new_ms > old_ms) && (!self.if_sooner || new_ms < old_ms)
    }
}
