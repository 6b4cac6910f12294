//! The way in: a request for each command.

use splinter_wire::Items;
use splinter_wire::request::{Address, Change, DropTable, Get, MultiGet, Open, Ping, Write};

use super::dialogue::Dialogue;
use super::multi::Multi;
use super::{Adapter, ReplySlot, State, Words};
use crate::arguments::Arguments;
use crate::command::{Command, Operation, Parsed, Scan};
use crate::local::{Credentials, Hello, Local};
use crate::parser::WORDS_MAX;
use crate::table::CommandSpec;
use crate::{Expiry, KeyCommand, TABLE, Unreadable, Writer};

/// What a client may send before it has authenticated.
const STRANGER_COMMAND_BYTES_MAX: usize = 4096;
const STRANGER_COMMANDS_MAX: usize = 32;

/// The most that a word, and that a request as a whole, adds to a frame beside the words' bytes.
const WORD_OVERHEAD: usize = 16;
const REQUEST_OVERHEAD: usize = 32 << 10;

const TOO_LONG: &str = "ERR the command is longer than the server's limits (max-transaction-bytes)";
const TRANSACTION_TOO_LONG: &str =
    "ERR the transaction is longer than the server's limits (max-transaction-bytes)";
const NOT_IN_MULTI: &str = "ERR Command not allowed inside a transaction, which can hold calls and \
                            the commands that name their keys";

impl Adapter {
    /// Makes requests of the commands that are whole.
    pub(super) fn read_commands(&mut self) {
        while self.is_listening() {
            let Self { parser, state } = self;
            let bytes_max = match state.session {
                Some(_) => state.server.frame_bytes,
                None => STRANGER_COMMAND_BYTES_MAX,
            };
            match parser.advance(bytes_max) {
                Ok(true) => {}
                Ok(false) => return,
                Err(unreadable) => return state.give_up(unreadable),
            }
            let (mut few, words) = ([&[][..]; 8], parser.words());
            match few.get_mut(..words.len()) {
                Some(few) => {
                    few.iter_mut().zip(words).for_each(|(place, word)| *place = word);
                    state.take(few);
                }
                None => state.take(&words.collect::<Vec<_>>()),
            }
            parser.consume();
        }
    }
}

impl State {
    #[inline]
    fn take(&mut self, words: Arguments<'_>) {
        match CommandSpec::of(words).map(|known| (known.parse)(&words[1..])) {
            Err(error) => self.refuse(&error),
            Ok(Ok(Command::Local(Local::Quit))) => {
                self.execute(Local::Quit, ReplySlot::Fixed);
                self.has_ended = true;
            }
            Ok(Ok(Command::Local(Local::Reset))) => self.reset(),
            Ok(parsed) if self.multi.is_open() => self.take_in_multi(parsed, words),
            Ok(Ok(Command::Local(Local::Auth(credentials)))) => self.log_in(credentials, None),
            Ok(Ok(Command::Local(Local::Hello(hello, Some(credentials))))) => {
                self.log_in(credentials, Some(hello));
            }
            Ok(Err(error)) => self.refuse(&error),
            Ok(_) if self.session.is_none() => self.refuse(&self.no_session.clone()),
            Ok(_) if !self.fits_a_frame(words, 0) => self.refuse(TOO_LONG),
            Ok(Ok(Command::Operation(Operation::Keys(command)))) => self.forward(command, words),
            Ok(Ok(Command::Operation(Operation::Call(_)))) => self.forward_words(words),
            Ok(Ok(command)) => self.take_other(command, words),
        }
        if self.session.is_none() {
            self.commands_without_session += 1;
            self.has_ended |= self.commands_without_session == STRANGER_COMMANDS_MAX;
        }
    }

    /// Whether there is room for these words after this many bytes.
    #[inline]
    fn fits_a_frame(&self, words: Arguments<'_>, after_bytes: usize) -> bool {
        let bytes: usize = words.iter().map(|word| word.len() + WORD_OVERHEAD).sum();
        after_bytes + bytes + REQUEST_OVERHEAD <= self.server.frame_bytes
    }

    /// Sends a plain request if one says the same.
    #[inline]
    fn forward(&mut self, command: KeyCommand<'_>, words: Arguments<'_>) {
        let awaited = ReplySlot::Awaited(self.client.protocol);
        let change =
            |key, value, time_ms| Change { address: Address::new(TABLE, key), value, time_ms };
        match command {
            KeyCommand::Get(key) => self.ask(&Get { table: TABLE, key }, awaited),
            KeyCommand::GetMany(keys) => {
                self.ask(&MultiGet { table: TABLE, keys: Items(keys.iter().copied()) }, awaited);
            }
            KeyCommand::Set { key, value, expiry, if_present: None, gets: false } => {
                let ttl_ms = match expiry {
                    Expiry::Never => None,
                    Expiry::In(ms) => Some(ms.cast_unsigned()),
                    Expiry::Kept | Expiry::At(_) => return self.forward_words(words),
                };
                let put = [change(key, Some(value), ttl_ms)];
                self.ask(&Write { changes: Items(put.into_iter()) }, awaited);
            }
            KeyCommand::SetMany(pairs) => {
                let puts = pairs.chunks(2).map(|pair| change(pair[0], Some(pair[1]), None));
                self.ask(&Write { changes: Items(puts) }, awaited);
            }
            KeyCommand::Delete(keys) => {
                let deletes = keys.iter().map(|key| change(key, None, None));
                self.ask(&Write { changes: Items(deletes) }, ReplySlot::Removal);
            }
            _ => self.forward_words(words),
        }
    }

    #[inline]
    fn forward_words(&mut self, words: Arguments<'_>) {
        self.ask(&Words(Items(words.iter().copied())), ReplySlot::Awaited(self.client.protocol));
    }

    #[inline(never)]
    fn take_other(&mut self, command: Command<'_>, words: Arguments<'_>) {
        match command {
            // A key's version takes less than its word is allowed.
            Command::Operation(Operation::Watch(_))
                if !self.fits_a_frame(words, self.multi.bytes()) =>
            {
                self.multi.add_watched(None);
                self.refuse(TOO_LONG);
            }
            Command::Operation(Operation::Watch(_)) => self.begin_dialogue(Dialogue::Watch, words),
            Command::Operation(Operation::Scan(Scan { cursor: None, .. })) => {
                self.begin_dialogue(Dialogue::AnyKey { has_wrapped: false }, words);
            }
            Command::Operation(_) => self.forward_words(words),
            Command::Local(command) => self.execute(command, ReplySlot::Prepared),
            Command::Multi => {
                self.multi.open();
                self.execute(Local::Ok, ReplySlot::Prepared);
            }
            Command::Exec => self.refuse("ERR EXEC without MULTI"),
            Command::Discard => self.refuse("ERR DISCARD without MULTI"),
            Command::Unwatch => {
                self.multi = Multi::default();
                self.execute(Local::Ok, ReplySlot::Prepared);
            }
            Command::Flush => self.ask(&DropTable { table: TABLE, force: true }, ReplySlot::Flush),
            Command::ListKeys(pattern) => self.list_keys(pattern),
            Command::ListExtensions(_)
            | Command::RemoveExtension(_)
            | Command::RemoveAllExtensions => {
                self.begin_on_extensions(&command).unwrap_or_else(|error| self.refuse(error));
            }
        }
    }

    /// Takes a command that follows `MULTI`, whose name and number of arguments are right.
    #[inline(never)]
    fn take_in_multi(&mut self, parsed: Parsed<'_>, words: Arguments<'_>) {
        match parsed {
            Ok(Command::Exec) => return self.exec(),
            Ok(Command::Discard) => {
                self.multi = Multi::default();
                return self.execute(Local::Ok, ReplySlot::Prepared);
            }
            Ok(Command::Multi) => return self.reply_error("ERR MULTI calls can not be nested"),
            Ok(Command::Operation(Operation::Watch(_))) => {
                return self.reply_error("ERR WATCH inside MULTI is not allowed");
            }
            Ok(Command::Operation(Operation::Keys(_) | Operation::Call(_))) => {
                self.multi.queue(words)
            }
            Ok(Command::Unwatch) => self.multi.queue_reply(b"+OK\r\n"),
            Ok(Command::Local(command)) if command.is_constant() => {
                self.multi.queue_reply(&self.client.execute(command, &self.server));
            }
            Ok(_) => return self.refuse(NOT_IN_MULTI),
            // As in Redis, a wrong option fails only its own command.
            Err(error) => self.multi.queue_reply(&self.error(&error)),
        }
        match self.fits_a_frame(&[], self.multi.bytes()) {
            true if self.multi.has_too_many_words() => {
                self.refuse(&format!("ERR a transaction has at most {WORDS_MAX} words"));
            }
            true => self.reply_with(b"+QUEUED\r\n".into(), ReplySlot::Prepared),
            false => self.refuse(TRANSACTION_TOO_LONG),
        }
    }

    fn exec(&mut self) {
        let multi = std::mem::take(&mut self.multi);
        match multi.request(self.client.protocol) {
            Ok(request) => self.ask(&request, ReplySlot::Exec),
            Err(reply) => self.reply_with(reply, ReplySlot::Prepared),
        }
    }

    /// Leaves the session, and tries for the one that a new connection has.
    fn reset(&mut self) {
        self.multi = Multi::default();
        self.execute(Local::Reset, ReplySlot::Fixed);
        self.left_session = self.session.take().or(self.left_session);
        self.open(Open { tenant: "", token: "" }, ReplySlot::Probe);
    }

    fn execute(&mut self, command: Local<'_>, slot: fn(Box<[u8]>) -> ReplySlot) {
        let reply = self.client.execute(command, &self.server);
        self.reply_with(reply, slot);
    }

    fn log_in(&mut self, (tenant, token): Credentials<'_>, hello: Option<Hello>) {
        // Clients send this name when they were given only a password.
        let tenant = if tenant == b"default" { b"" } else { tenant };
        match (str::from_utf8(tenant), str::from_utf8(token)) {
            (Ok(tenant), Ok(token)) if tenant.len() + token.len() <= STRANGER_COMMAND_BYTES_MAX => {
                self.open(Open { tenant, token }, ReplySlot::Login(hello.map(Box::new)));
            }
            _ => self.refuse("WRONGPASS no tenant or token looks like this"),
        }
    }

    /// Refuses a command, and with it the transaction that it was meant for.
    #[cold]
    fn refuse(&mut self, error: &str) {
        self.multi.abort();
        self.reply_error(error);
    }

    fn reply_error(&mut self, error: &str) {
        self.reply_with(self.error(error), ReplySlot::Fixed);
    }

    fn error(&self, error: &str) -> Vec<u8> {
        let mut reply = Vec::new();
        Writer::new(&mut reply, self.client.protocol).error(error);
        reply
    }

    fn reply_with(&mut self, reply: Vec<u8>, slot: fn(Box<[u8]>) -> ReplySlot) {
        self.prepared_bytes += reply.len();
        self.ask(&Ping {}, slot(reply.into()));
    }

    #[cold]
    fn give_up(&mut self, unreadable: Unreadable) {
        self.has_ended = true;
        match unreadable {
            Unreadable::Malformed(how) => self.refuse(&format!("ERR Protocol error: {how}")),
            Unreadable::TooLong if self.session.is_none() => {
                self.refuse(&self.no_session.clone());
            }
            Unreadable::TooLong => self.refuse(TOO_LONG),
            Unreadable::Http => {}
        }
    }
}
