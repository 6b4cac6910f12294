//! What a command's words ask for. The errors are worded as clients expect them from Redis.

use std::ops::RangeInclusive;

use splinter_wire::Rights;

use crate::arguments::{Arguments, is, number, wrong_arity};
use crate::call::Notation;
use crate::edit::{Edit, Guards};
use crate::local::Local;
use crate::parser::integer;
use crate::writer::excerpt;

/// How many keys a `SCAN` looks at by default, and at most.
const SCAN_COUNT: usize = 100;
const SCAN_COUNT_MAX: usize = 1000;

/// Matching costs up to the product of the pattern's length and the key's.
const PATTERN_BYTES_MAX: usize = 256;

const SYNTAX: &str = "ERR syntax error";
const ANY: usize = usize::MAX;

/// A command, or the error to answer with.
pub(crate) type Parsed<'a> = Result<Command<'a>, String>;

/// A command's entry in [`COMMANDS`].
pub(crate) struct CommandSpec {
    pub(crate) name: &'static str,
    /// How many words follow its name.
    pub(crate) arguments: RangeInclusive<usize>,
    pub(crate) summary: &'static str,
    parse: for<'a> fn(Arguments<'a>) -> Parsed<'a>,
}

const fn known(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    summary: &'static str,
    parse: for<'a> fn(Arguments<'a>) -> Parsed<'a>,
) -> CommandSpec {
    CommandSpec { name, arguments, summary, parse }
}

/// Every command, the most frequent first.
pub(crate) static COMMANDS: [CommandSpec; 25] = [
    known("get", 1..=1, "Reads a key", |it| Ok(Command::Get(it[0]))),
    known("set", 2..=ANY, "Writes a key", set),
    known("fcall", 2..=ANY, "Calls EXTENSION.FUNCTION on the server", fcall),
    known("fcall_json", 2..=2, "The same with a JSON array, and answers JSON", |it| {
        Ok(Operation::Call(it[0], &it[1..], Notation::Json).into())
    }),
    known("incr", 1..=1, "Adds 1 to a number", |it| edit(it[0], Edit::Add(1))),
    known("mget", 1..=ANY, "Reads keys at one instant", |it| Ok(Command::GetMany(it))),
    known("mset", 2..=ANY, "Writes keys at one instant", mset),
    known("del", 1..=ANY, "Removes keys at one instant", |it| Ok(Command::Delete(it))),
    known("exists", 1..=ANY, "Counts the keys that exist", |it| Ok(Operation::Exists(it).into())),
    known("incrby", 2..=2, "Adds to a number", |it| edit(it[0], Edit::Add(number(it[1])?))),
    known("decr", 1..=1, "Takes 1 from a number", |it| edit(it[0], Edit::Add(-1))),
    known("decrby", 2..=2, "Takes from a number", decrby),
    known("expire", 2..=ANY, "Sets a key's time to live in seconds", expire),
    known("ttl", 1..=1, "Reads a key's time to live in seconds", |it| edit(it[0], Edit::Ttl)),
    known("scan", 1..=ANY, "Lists keys, a page at a time", scan),
    known("dbsize", 0..=0, "Counts all keys", |_| Ok(Operation::Size.into())),
    known("ping", 0..=1, "Answers PONG, or its argument", ping),
    known("echo", 1..=1, "Answers its argument", ping),
    known("info", 0..=ANY, "Describes the server", |it| Ok(Operation::Info(it).into())),
    known("auth", 1..=ANY, "Presents [TENANT] TOKEN", |it| Local::auth(it).map(Command::Local)),
    known("hello", 0..=ANY, "Picks the protocol", |it| Local::hello(it).map(Command::Local)),
    known("select", 1..=1, "Picks database 0", |it| Local::select(it[0]).map(Command::Local)),
    known("client", 1..=ANY, "Names the connection", |it| Local::client(it).map(Command::Local)),
    known("config", 1..=ANY, "Tells how data is kept", |it| Local::config(it).map(Command::Local)),
    known("command", 0..=ANY, "Lists the commands", |it| Local::command(it).map(Command::Local)),
];

/// What a client asks for.
pub(crate) enum Command<'a> {
    Get(&'a [u8]),
    GetMany(Arguments<'a>),
    /// Keys and values in turn, and their time to live.
    Put(Arguments<'a>, Option<u64>),
    Delete(Arguments<'a>),
    Operation(Operation<'a>),
    Local(Local<'a>),
}

/// A command that no plain request can express.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Reads a key, and may write it, in one transaction.
    Edit(&'a [u8], Edit<'a>),
    /// Counts the keys that are present, each as often as it is named.
    Exists(&'a [&'a [u8]]),
    /// Lists keys.
    Scan(Scan<'a>),
    /// Counts the table's records.
    Size,
    /// Calls a function with these words.
    Call(&'a [u8], &'a [&'a [u8]], Notation),
    /// Describes the server, in these sections or all.
    Info(&'a [&'a [u8]]),
    /// Answers these bytes.
    Echo(&'a [u8]),
}

/// The options of a `SCAN`.
#[derive(Clone, Copy, Debug)]
pub struct Scan<'a> {
    /// 0 at first, then what the last page gave.
    pub cursor: u64,
    /// About how many keys to look at.
    pub count: usize,
    /// What they must match.
    pub pattern: Option<&'a [u8]>,
    /// Whether strings are wanted, which all values are.
    pub wants_strings: bool,
}

impl<'a> From<Operation<'a>> for Command<'a> {
    fn from(operation: Operation<'a>) -> Self {
        Self::Operation(operation)
    }
}

impl<'a> Command<'a> {
    #[inline]
    pub(crate) fn parse(name: &[u8], arguments: Arguments<'a>) -> Parsed<'a> {
        match COMMANDS.iter().find(|known| is(name, known.name)) {
            Some(known) if known.arguments.contains(&arguments.len()) => (known.parse)(arguments),
            Some(known) => Err(wrong_arity(known.name)),
            None => Local::other(name).map(Self::Local).ok_or_else(|| unknown(name)),
        }
    }

    pub(crate) fn may_write(&self) -> bool {
        match self {
            Self::Put(..) | Self::Delete(_) | Self::Operation(Operation::Call(..)) => true,
            Self::Operation(operation) => operation.rights().allow(Rights::WRITE),
            _ => false,
        }
    }
}

impl<'a> Operation<'a> {
    /// What the words of an adapter's request ask for.
    pub fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        match Command::parse(words.first()?, &words[1..]) {
            Ok(Command::Operation(operation)) => Some(operation),
            _ => None,
        }
    }

    /// The rights that it takes.
    pub fn rights(&self) -> Rights {
        match self {
            Self::Edit(_, Edit::Ttl) | Self::Exists(_) | Self::Scan(_) => Rights::READ,
            Self::Edit(..) => Rights::READ.and(Rights::WRITE),
            Self::Call(..) => Rights::INVOKE,
            // Every session sees the counts of its own tenant.
            Self::Size | Self::Info(_) | Self::Echo(_) => Rights::NONE,
        }
    }
}

/// It does not quote the arguments, which may be secret.
fn unknown(name: &[u8]) -> String {
    format!("ERR unknown command '{}'; COMMAND LIST shows those that Splinter has", excerpt(name))
}

fn edit<'a>(key: &'a [u8], edit: Edit<'a>) -> Parsed<'a> {
    Ok(Operation::Edit(key, edit).into())
}

fn ping(arguments: Arguments<'_>) -> Parsed<'_> {
    Ok(arguments.first().map_or(Command::Local(Local::Pong), |word| Operation::Echo(word).into()))
}

fn mset(arguments: Arguments<'_>) -> Parsed<'_> {
    let is_paired = arguments.len().is_multiple_of(2);
    if is_paired { Ok(Command::Put(arguments, None)) } else { Err(wrong_arity("mset")) }
}

fn decrby(arguments: Arguments<'_>) -> Parsed<'_> {
    let amount = number(arguments[1])?.checked_neg().ok_or("ERR decrement would overflow")?;
    edit(arguments[0], Edit::Add(amount))
}

/// A time to live in milliseconds. The bound leaves room to add any date that a record can have.
fn milliseconds(word: &[u8], unit_ms: i64) -> Result<Option<i64>, &'static str> {
    Ok(number(word)?.checked_mul(unit_ms).filter(|&ms| ms < i64::MAX - (1 << 48)))
}

fn set(arguments: Arguments<'_>) -> Parsed<'_> {
    let (mut if_present, mut answers_old, mut time) = (None, false, None);
    let mut options = arguments[2..].iter();
    while let Some(option) = options.next() {
        let unit_ms = if is(option, "ex") { 1000 } else { 1 };
        if is(option, "get") {
            answers_old = true;
        } else if is(option, "nx") && if_present != Some(true) {
            if_present = Some(false);
        } else if is(option, "xx") && if_present != Some(false) {
            if_present = Some(true);
        } else if (is(option, "ex") || is(option, "px"))
            && time.is_none_or(|(_, earlier_ms)| earlier_ms == unit_ms)
        {
            time = Some((options.next().ok_or(SYNTAX)?, unit_ms));
        } else if ["keepttl", "exat", "pxat"].iter().any(|name| is(option, name)) {
            return Err(format!("{SYNTAX}: Splinter's SET takes NX, XX, GET, EX and PX"));
        } else {
            return Err(SYNTAX.into());
        }
    }
    let ttl_ms = time.map(|(word, unit_ms)| {
        let ms = milliseconds(word, unit_ms)?.filter(|&ms| ms > 0);
        ms.map(i64::cast_unsigned).ok_or("ERR invalid expire time in 'set' command")
    });
    let (value, ttl_ms) = (arguments[1], ttl_ms.transpose()?);
    if if_present.is_none() && !answers_old {
        return Ok(Command::Put(&arguments[..2], ttl_ms));
    }
    edit(arguments[0], Edit::Set { value, ttl_ms, if_present, answers_old })
}

fn expire(arguments: Arguments<'_>) -> Parsed<'_> {
    let mut guards = Guards::default();
    for option in &arguments[2..] {
        let Guards { if_none, if_any, if_later, if_sooner } = &mut guards;
        let all = [("nx", if_none), ("xx", if_any), ("gt", if_later), ("lt", if_sooner)];
        let guard = all.into_iter().find(|(name, _)| is(option, name));
        *guard.ok_or_else(|| format!("ERR Unsupported option {}", excerpt(option)))?.1 = true;
    }
    if guards.if_none && (guards.if_any || guards.if_later || guards.if_sooner) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if guards.if_later && guards.if_sooner {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let ttl_ms =
        milliseconds(arguments[1], 1000)?.ok_or("ERR invalid expire time in 'expire' command")?;
    edit(arguments[0], Edit::Expire { ttl_ms, guards })
}

fn scan(arguments: Arguments<'_>) -> Parsed<'_> {
    let cursor = str::from_utf8(arguments[0]).ok().and_then(|text| text.parse().ok());
    let cursor = cursor.ok_or("ERR invalid cursor")?;
    let mut scan = Scan { cursor, count: SCAN_COUNT, pattern: None, wants_strings: true };
    for option in arguments[1..].chunks(2) {
        match *option {
            [name, count] if is(name, "count") => {
                let count = usize::try_from(number(count)?).ok().filter(|&count| count > 0);
                scan.count = count.ok_or(SYNTAX)?.min(SCAN_COUNT_MAX);
            }
            [name, pattern] if is(name, "match") && pattern.len() > PATTERN_BYTES_MAX => {
                return Err(format!("ERR a pattern has at most {PATTERN_BYTES_MAX} bytes"));
            }
            [name, pattern] if is(name, "match") => scan.pattern = Some(pattern),
            [name, kind] if is(name, "type") => scan.wants_strings = is(kind, "string"),
            _ => return Err(SYNTAX.into()),
        }
    }
    Ok(Operation::Scan(scan).into())
}

fn fcall(arguments: Arguments<'_>) -> Parsed<'_> {
    let words = &arguments[2..];
    match integer(arguments[1]).ok_or("ERR Bad number of keys provided")? {
        ..0 => Err("ERR Number of keys can't be negative".into()),
        keys if keys as usize > words.len() => {
            Err("ERR Number of keys can't be greater than number of args".into())
        }
        _ => Ok(Operation::Call(arguments[0], words, Notation::Words).into()),
    }
}
