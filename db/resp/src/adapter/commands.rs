//! The way in: a request for each command.

use splinter_wire::Items;
use splinter_wire::request::{Address, Change, Get, MultiGet, Open, Ping, Write};

use super::{Adapter, ReplySlot, State, Words};
use crate::arguments::Arguments;
use crate::command::Command;
use crate::local::{Credentials, Hello, Local};
use crate::{TABLE, Unreadable, Writer};

/// What a client may send before it has authenticated.
const STRANGER_COMMAND_BYTES_MAX: usize = 4096;
const STRANGER_COMMANDS_MAX: usize = 32;

/// The most that a word, and that a request as a whole, adds to a frame beside the words' bytes.
const WORD_OVERHEAD: usize = 16;
const REQUEST_OVERHEAD: usize = 32 << 10;

const TOO_LONG: &str = "ERR the command is longer than the server's limits (max-transaction-bytes)";
const IN_MULTI: &str = "ERR this was not run: it follows MULTI, which Splinter does not have. \
                        Writes are refused until EXEC or DISCARD";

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
        match Command::parse(words[0], &words[1..]) {
            Ok(Command::Local(Local::Auth(credentials))) => self.log_in(credentials, None),
            Ok(Command::Local(Local::Hello(hello, Some(credentials)))) => {
                self.log_in(credentials, Some(hello));
            }
            Ok(Command::Local(Local::Quit)) => {
                let reply = self.client.execute(Local::Quit, &self.server);
                self.reply_with(reply, ReplySlot::Fixed);
                self.has_ended = true;
            }
            Err(error) => self.refuse(&error),
            Ok(_) if self.session.is_none() => self.refuse(&self.no_session.clone()),
            Ok(command) if self.is_in_multi && command.may_write() => self.refuse(IN_MULTI),
            Ok(_) if !self.fits_a_frame(words) => self.refuse(TOO_LONG),
            Ok(command) => self.forward(command, words),
        }
        if self.session.is_none() {
            self.commands_without_session += 1;
            self.has_ended |= self.commands_without_session == STRANGER_COMMANDS_MAX;
        }
    }

    #[inline]
    fn fits_a_frame(&self, words: Arguments<'_>) -> bool {
        let bytes: usize = words.iter().map(|word| word.len() + WORD_OVERHEAD).sum();
        bytes + REQUEST_OVERHEAD <= self.server.frame_bytes
    }

    #[inline]
    fn forward(&mut self, command: Command<'_>, words: Arguments<'_>) {
        let awaited = ReplySlot::Awaited(self.client.protocol);
        let change =
            |key, value, time_ms| Change { address: Address::new(TABLE, key), value, time_ms };
        match command {
            Command::Get(key) => self.ask(&Get { table: TABLE, key }, awaited),
            Command::GetMany(keys) => {
                self.ask(&MultiGet { table: TABLE, keys: Items(keys.iter().copied()) }, awaited);
            }
            Command::Put(pairs, ttl_ms) => {
                let puts = pairs.chunks(2).map(|pair| change(pair[0], Some(pair[1]), ttl_ms));
                self.ask(&Write { changes: Items(puts) }, awaited);
            }
            Command::Delete(keys) => {
                let deletes = keys.iter().map(|key| change(key, None, None));
                self.ask(&Write { changes: Items(deletes) }, ReplySlot::Removal);
            }
            Command::Operation(_) => self.ask(&Words(Items(words.iter().copied())), awaited),
            Command::Local(command) => {
                match command {
                    Local::Multi => self.is_in_multi = true,
                    Local::EndOfMulti => self.is_in_multi = false,
                    _ => {}
                }
                let reply = self.client.execute(command, &self.server);
                self.reply_with(reply, ReplySlot::Prepared);
            }
        }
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

    #[cold]
    fn refuse(&mut self, error: &str) {
        let mut reply = Vec::new();
        Writer::new(&mut reply, self.client.protocol).error(error);
        self.reply_with(reply, ReplySlot::Fixed);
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
