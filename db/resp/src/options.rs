//! Reading the commands that have options. The errors are worded as clients expect them from Redis.

use crate::arguments::{Arguments, is, number, wrong_arity};
use crate::call::Notation;
use crate::command::{Call, Command, Operation, Parsed, Scan};
use crate::expiry::{Expiry, Guards, Unit};
use crate::keys::KeyCommand;
use crate::local::Local;
use crate::parser::integer;
use crate::writer::excerpt;

/// How many keys a `SCAN` looks at by default, and at most.
const SCAN_COUNT: usize = 100;
pub(crate) const SCAN_COUNT_MAX: usize = 1000;

/// Matching costs up to the product of the pattern's length and the key's.
const PATTERN_BYTES_MAX: usize = 256;

const SYNTAX: &str = "ERR syntax error";

/// The option of `SET` or `GETEX` that gives an expiry. It may be repeated, and then the last counts.
#[derive(Clone, Copy)]
enum ExpiryOption<'a> {
    None,
    /// `KEEPTTL` or `PERSIST`.
    Keyword,
    Time(Unit, &'a [u8]),
}

impl<'a> ExpiryOption<'a> {
    fn take(
        &mut self,
        option: &[u8],
        keyword: &str,
        rest: &mut Arguments<'a>,
    ) -> Result<(), String> {
        *self = match (*self, Unit::named(option)) {
            (Self::None | Self::Keyword, None) if is(option, keyword) => Self::Keyword,
            (Self::Time(earlier, _), Some(unit)) if earlier != unit => Err(SYNTAX)?,
            (Self::None | Self::Time(..), Some(unit)) => {
                Self::Time(unit, rest.split_off_first().ok_or(SYNTAX)?)
            }
            _ => Err(SYNTAX)?,
        };
        Ok(())
    }
}

#[inline]
pub(crate) fn set(arguments: Arguments<'_>) -> Parsed<'_> {
    let (mut if_present, mut gets, mut expiry) = (None, false, ExpiryOption::None);
    let mut options = &arguments[2..];
    while let Some(option) = options.split_off_first() {
        if is(option, "get") {
            gets = true;
        } else if is(option, "nx") && if_present != Some(true) {
            if_present = Some(false);
        } else if is(option, "xx") && if_present != Some(false) {
            if_present = Some(true);
        } else {
            expiry.take(option, "keepttl", &mut options)?;
        }
    }
    let expiry = match expiry {
        ExpiryOption::None => Expiry::Never,
        ExpiryOption::Keyword => Expiry::Kept,
        ExpiryOption::Time(unit, word) => unit.read(word, 1, "set")?,
    };
    Ok(KeyCommand::Set { key: arguments[0], value: arguments[1], expiry, if_present, gets }.into())
}

pub(crate) fn setex<'a>(arguments: Arguments<'a>, unit: Unit, name: &str) -> Parsed<'a> {
    let (key, expiry, value) = (arguments[0], unit.read(arguments[1], 1, name)?, arguments[2]);
    Ok(KeyCommand::Set { key, value, expiry, if_present: None, gets: false }.into())
}

pub(crate) fn getset(arguments: Arguments<'_>) -> Parsed<'_> {
    let (key, value, expiry) = (arguments[0], arguments[1], Expiry::Never);
    Ok(KeyCommand::Set { key, value, expiry, if_present: None, gets: true }.into())
}

pub(crate) fn getex(arguments: Arguments<'_>) -> Parsed<'_> {
    let (mut expiry, mut options) = (ExpiryOption::None, &arguments[1..]);
    while let Some(option) = options.split_off_first() {
        expiry.take(option, "persist", &mut options)?;
    }
    let expiry = match expiry {
        ExpiryOption::None => Expiry::Kept,
        ExpiryOption::Keyword => Expiry::Never,
        ExpiryOption::Time(unit, word) => unit.read(word, 1, "getex")?,
    };
    Ok(KeyCommand::GetAndExpire(arguments[0], expiry).into())
}

pub(crate) fn pairs<'a>(arguments: Arguments<'a>, name: &str) -> Result<Arguments<'a>, String> {
    if arguments.len().is_multiple_of(2) { Ok(arguments) } else { Err(wrong_arity(name)) }
}

pub(crate) fn getrange(arguments: Arguments<'_>) -> Parsed<'_> {
    let (key, first, last) = (arguments[0], number(arguments[1])?, number(arguments[2])?);
    Ok(KeyCommand::GetRange { key, first, last }.into())
}

pub(crate) fn setrange(arguments: Arguments<'_>) -> Parsed<'_> {
    let offset = number(arguments[1])?.try_into().map_err(|_| "ERR offset is out of range")?;
    Ok(KeyCommand::Overwrite { key: arguments[0], offset: Some(offset), bytes: arguments[2] }
        .into())
}

pub(crate) fn decrby(arguments: Arguments<'_>) -> Parsed<'_> {
    let amount = number(arguments[1])?.checked_neg().ok_or("ERR decrement would overflow")?;
    Ok(KeyCommand::Add(arguments[0], amount).into())
}

pub(crate) fn expire<'a>(arguments: Arguments<'a>, unit: Unit, name: &str) -> Parsed<'a> {
    let guards = Guards::read(&arguments[2..])?;
    Ok(KeyCommand::Expire(arguments[0], unit.read(arguments[1], i64::MIN, name)?, guards).into())
}

pub(crate) fn copy(arguments: Arguments<'_>) -> Parsed<'_> {
    let (from, to, mut replaces, mut options) =
        (arguments[0], arguments[1], false, &arguments[2..]);
    while let Some(option) = options.split_off_first() {
        if is(option, "replace") {
            replaces = true;
        } else {
            Local::select(options.split_off_first().filter(|_| is(option, "db")).ok_or(SYNTAX)?)?;
        }
    }
    if from == to {
        return Err("ERR source and destination objects are the same".into());
    }
    Ok(KeyCommand::Copy { from, to, replaces }.into())
}

pub(crate) fn pattern(word: &[u8]) -> Result<&[u8], String> {
    let too_long = || format!("ERR a pattern has at most {PATTERN_BYTES_MAX} bytes");
    Some(word).filter(|word| word.len() <= PATTERN_BYTES_MAX).ok_or_else(too_long)
}

pub(crate) fn scan(arguments: Arguments<'_>) -> Parsed<'_> {
    let cursor = str::from_utf8(arguments[0]).ok().and_then(|text| text.parse().ok());
    let cursor = Some(cursor.ok_or("ERR invalid cursor")?);
    let mut scan = Scan { cursor, count: SCAN_COUNT, pattern: None, wants_strings: true };
    for option in arguments[1..].chunks(2) {
        match *option {
            [name, count] if is(name, "count") => {
                let count = usize::try_from(number(count)?).ok().filter(|&count| count > 0);
                scan.count = count.ok_or(SYNTAX)?.min(SCAN_COUNT_MAX);
            }
            [name, word] if is(name, "match") => scan.pattern = Some(pattern(word)?),
            [name, kind] if is(name, "type") => scan.wants_strings = is(kind, "string"),
            _ => return Err(SYNTAX.into()),
        }
    }
    Ok(Operation::Scan(scan).into())
}

/// Passes if a flush has no option but how to free the memory, which makes no difference here.
fn flush_mode(options: Arguments<'_>) -> Result<(), &'static str> {
    match options {
        [] => Ok(()),
        [mode] if is(mode, "sync") || is(mode, "async") => Ok(()),
        _ => Err(SYNTAX),
    }
}

pub(crate) fn flush(arguments: Arguments<'_>) -> Parsed<'_> {
    Ok(flush_mode(arguments).map(|()| Command::Flush)?)
}

#[inline]
pub(crate) fn fcall(arguments: Arguments<'_>, is_read_only: bool) -> Parsed<'_> {
    let (function, words, notation) = (arguments[0], &arguments[2..], Notation::Words);
    match integer(arguments[1]).ok_or("ERR Bad number of keys provided")? {
        ..0 => Err("ERR Number of keys can't be negative".into()),
        keys if keys as usize > words.len() => {
            Err("ERR Number of keys can't be greater than number of args".into())
        }
        _ => Ok(Operation::Call(Call { function, words, notation, is_read_only }).into()),
    }
}

pub(crate) fn function(arguments: Arguments<'_>) -> Parsed<'_> {
    match *arguments {
        [what] if is(what, "list") => Ok(Command::ListExtensions(b"*")),
        [what, option, word] if is(what, "list") && is(option, "libraryname") => {
            Ok(Command::ListExtensions(pattern(word)?))
        }
        [what, name] if is(what, "delete") => Ok(Command::RemoveExtension(name)),
        [what, ref options @ ..] if is(what, "flush") => {
            Ok(flush_mode(options).map(|()| Command::RemoveAllExtensions)?)
        }
        _ => Err(format!(
            "ERR unknown subcommand '{}' or wrong number of arguments; FUNCTION has LIST \
             [LIBRARYNAME pattern], DELETE and FLUSH. Functions are written in Rust, and installed \
             with `splinter ext install`",
            excerpt(arguments[0])
        )),
    }
}
