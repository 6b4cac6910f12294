//! Every command that the port has, and how its words are read.

use std::ops::RangeInclusive;

use crate::arguments::{Arguments, is, number, wrong_arity};
use crate::call::Notation;
use crate::command::{Call, Command, Operation, Parsed, Scan};
use crate::expiry::{EX, EXAT, Expiry, Guards, PX, PXAT};
use crate::keys::KeyCommand::*;
use crate::local::Local;
use crate::options::{
    copy, decrby, expire, fcall, flush, function, getex, getrange, getset, pairs, pattern, scan,
    set, setex, setrange,
};
use crate::unknown::unknown;

const ANY: usize = usize::MAX;

/// A command's entry in [`COMMANDS`].
pub(crate) struct CommandSpec {
    pub(crate) name: &'static str,
    /// How many words follow its name.
    arguments: RangeInclusive<usize>,
    pub(crate) summary: &'static str,
    pub(crate) parse: for<'a> fn(Arguments<'a>) -> Parsed<'a>,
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
#[rustfmt::skip]
pub(crate) static COMMANDS: &[CommandSpec] = &[
    known("get", 1..=1, "Reads a key", |it| ok(Get(it[0]))),
    known("set", 2..=ANY, "Writes a key", set),
    known("fcall", 2..=ANY, "Calls EXTENSION.FUNCTION on the server", |it| fcall(it, false)),
    known("incr", 1..=1, "Adds 1 to a number", |it| ok(Add(it[0], 1))),
    known("fcall_ro", 2..=ANY, "Calls a function that is read-only", |it| fcall(it, true)),
    known("fcall_json", 2..=2, "Calls a function with a JSON array, and answers JSON", fcall_json),
    known("mget", 1..=ANY, "Reads keys at one instant", |it| ok(GetMany(it))),
    known("mset", 2..=ANY, "Writes keys at one instant", |it| ok(SetMany(pairs(it, "mset")?))),
    known("del", 1..=ANY, "Removes keys at one instant", |it| ok(Delete(it))),
    known("unlink", 1..=ANY, "Removes keys at one instant", |it| ok(Delete(it))),
    known("exists", 1..=ANY, "Counts the keys that exist", |it| ok(Count(it))),
    known("incrby", 2..=2, "Adds to a number", |it| ok(Add(it[0], number(it[1])?))),
    known("setex", 3..=3, "Writes a key for some seconds", |it| setex(it, EX, "setex")),
    known("expire", 2..=ANY, "Sets a time to live in seconds", |it| expire(it, EX, "expire")),
    known("multi", 0..=0, "Begins a transaction", |_| Ok(Command::Multi)),
    known("exec", 0..=0, "Runs the transaction", |_| Ok(Command::Exec)),
    known("discard", 0..=0, "Drops the transaction", |_| Ok(Command::Discard)),
    known("watch", 1..=ANY, "Has EXEC fail if these keys change", |it| ok(Operation::Watch(it))),
    known("unwatch", 0..=0, "Forgets the watched keys", |_| Ok(Command::Unwatch)),

    known("psetex", 3..=3, "Writes a key for some milliseconds", |it| setex(it, PX, "psetex")),
    known("setnx", 2..=2, "Writes a key that does not exist", |it| ok(SetAllNew(it))),
    known("msetnx", 2..=ANY, "Writes keys if none exists", |it| ok(SetAllNew(pairs(it, "msetnx")?))),
    known("getset", 2..=2, "Writes a key, and answers its old value", getset),
    known("getex", 1..=ANY, "Reads a key, and sets its expiry", getex),
    known("getdel", 1..=1, "Reads and removes a key", |it| ok(GetAndExpire(it[0], Expiry::At(0)))),
    known("decr", 1..=1, "Takes 1 from a number", |it| ok(Add(it[0], -1))),
    known("decrby", 2..=2, "Takes from a number", decrby),
    known("incrbyfloat", 2..=2, "Adds to a decimal number", |it| ok(AddDecimal(it[0], it[1]))),
    known("append", 2..=2, "Appends to a value", append),
    known("strlen", 1..=1, "Gives a value's length", |it| ok(Length(it[0]))),
    known("getrange", 3..=3, "Reads part of a value", getrange),
    known("setrange", 3..=3, "Overwrites part of a value", setrange),

    known("pexpire", 2..=ANY, "Sets a time to live in milliseconds", |it| expire(it, PX, "pexpire")),
    known("expireat", 2..=ANY, "Sets an expiry in seconds", |it| expire(it, EXAT, "expireat")),
    known("pexpireat", 2..=ANY, "Sets an expiry in milliseconds", |it| expire(it, PXAT, "pexpireat")),
    known("persist", 1..=1, "Clears an expiry", |it| ok(Expire(it[0], Expiry::Never, Guards::IF_ANY))),
    known("ttl", 1..=1, "Reads a time to live in seconds", |it| ok(GetExpiry(it[0], EX))),
    known("pttl", 1..=1, "Reads a time to live in milliseconds", |it| ok(GetExpiry(it[0], PX))),
    known("expiretime", 1..=1, "Reads an expiry in seconds", |it| ok(GetExpiry(it[0], EXAT))),
    known("pexpiretime", 1..=1, "Reads an expiry in milliseconds", |it| ok(GetExpiry(it[0], PXAT))),
    known("type", 1..=1, "Answers string or none", |it| ok(Type(it[0]))),
    known("touch", 1..=ANY, "Counts the keys that exist", |it| ok(Count(it))),
    known("rename", 2..=2, "Renames a key", |it| rename(it, true)),
    known("renamenx", 2..=2, "Renames a key, unless the new name exists", |it| rename(it, false)),
    known("copy", 2..=ANY, "Copies a key", copy),

    known("scan", 1..=ANY, "Lists keys, a page at a time", scan),
    known("keys", 1..=1, "Lists all keys that match", |it| pattern(it[0]).map(Command::ListKeys)),
    known("randomkey", 0..=0, "Gives some key", |_| ok(Operation::Scan(Scan::ANY_KEY))),
    known("dbsize", 0..=0, "Counts all keys", |_| ok(Operation::Size)),
    known("flushdb", 0..=ANY, "Removes all keys", flush),
    known("flushall", 0..=ANY, "Removes all keys", flush),
    known("function", 1..=ANY, "Lists or removes extensions", function),

    known("ping", 0..=ANY, "Answers PONG, or its argument", ping),
    known("echo", 1..=1, "Answers its argument", |it| ok(Echo(it[0]))),
    known("time", 0..=0, "Gives the server's time", |_| ok(Time)),
    known("info", 0..=ANY, "Describes the server", |it| ok(Operation::Info(it))),
    known("auth", 1..=ANY, "Presents [TENANT] TOKEN", |it| Local::auth(it).map(Command::Local)),
    known("hello", 0..=ANY, "Picks the protocol", |it| Local::hello(it).map(Command::Local)),
    known("select", 1..=1, "Picks database 0", |it| Local::select(it[0]).map(Command::Local)),
    known("client", 1..=ANY, "Names the connection", |it| Local::client(it).map(Command::Local)),
    known("config", 1..=ANY, "Tells how data is kept", |it| Local::config(it).map(Command::Local)),
    known("command", 0..=ANY, "Lists the commands", |it| Local::command(it).map(Command::Local)),
    known("reset", 0..=0, "Makes the connection as new", |_| Ok(Command::Local(Local::Reset))),
    known("quit", 0..=ANY, "Closes the connection", |_| Ok(Command::Local(Local::Quit))),
];

impl CommandSpec {
    /// The entry for some words. It fails only for their name or their number.
    #[inline(always)]
    pub(crate) fn of(words: Arguments<'_>) -> Result<&'static Self, String> {
        match COMMANDS.iter().find(|known| is(words[0], known.name)) {
            Some(known) if known.arguments.contains(&(words.len() - 1)) => Ok(known),
            Some(known) => Err(wrong_arity(known.name)),
            None => Err(unknown(words[0])),
        }
    }
}

impl<'a> Operation<'a> {
    /// What the words of an adapter's request ask for.
    #[inline(always)]
    pub fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        let arguments = words.get(1..)?;
        match (CommandSpec::of(words).ok()?.parse)(arguments) {
            Ok(Command::Operation(operation)) => Some(operation),
            _ => None,
        }
    }
}

#[inline]
fn ok<'a>(command: impl Into<Command<'a>>) -> Parsed<'a> {
    Ok(command.into())
}

fn fcall_json(arguments: Arguments<'_>) -> Parsed<'_> {
    let (function, words, notation) = (arguments[0], &arguments[1..], Notation::Json);
    ok(Operation::Call(Call { function, words, notation, is_read_only: false }))
}

fn append(arguments: Arguments<'_>) -> Parsed<'_> {
    ok(Overwrite { key: arguments[0], offset: None, bytes: arguments[1] })
}

fn rename(arguments: Arguments<'_>, replaces: bool) -> Parsed<'_> {
    ok(Rename { from: arguments[0], to: arguments[1], replaces })
}

fn ping(arguments: Arguments<'_>) -> Parsed<'_> {
    match arguments {
        [] => Ok(Command::Local(Local::Pong)),
        [word] => ok(Echo(word)),
        _ => Err(wrong_arity("ping")),
    }
}
