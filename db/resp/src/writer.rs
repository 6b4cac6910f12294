//! Writing replies, in either version of the protocol.

use std::fmt::Debug;

use splinter_wire::{ErrorKind, Failure};

/// A version of the Redis protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RESP2, in which every connection begins.
    Two = 2,
    /// RESP3, which adds nulls, booleans, floats and maps.
    Three = 3,
}

impl Protocol {
    /// The one that an adapter's request is to be answered in, which is the low byte of its step.
    pub fn of_step(step: u16) -> Self {
        if step as u8 == Self::Three as u8 { Self::Three } else { Self::Two }
    }
}

/// Appends replies to a buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    pub(crate) out: &'a mut Vec<u8>,
    pub(crate) protocol: Protocol,
}

/// The start of a client's word, to be quoted in an error.
pub(crate) fn excerpt(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).into()
}

impl<'a> Writer<'a> {
    /// A writer that appends to `out`.
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Self { out, protocol }
    }

    #[inline(always)]
    pub(crate) fn line(&mut self, mark: u8, text: &[u8]) {
        self.out.push(mark);
        self.out.extend_from_slice(text);
        self.out.extend_from_slice(b"\r\n");
    }

    #[inline(always)]
    fn count(&mut self, mark: u8, count: usize) {
        self.line(mark, itoa::Buffer::new().format(count).as_bytes());
    }

    #[inline]
    pub(crate) fn status(&mut self, text: &'static str) {
        self.line(b'+', text.as_bytes());
    }

    /// An error, whose text begins with its code. Clients print it as it is.
    pub fn error(&mut self, text: &str) {
        self.line(b'-', text.replace(char::is_control, " ").as_bytes());
    }

    pub(crate) fn failure(&mut self, failure: &Failure) {
        self.failure_after("", failure);
    }

    /// The same, with some text before its code.
    pub(crate) fn failure_after(&mut self, text: &str, Failure { kind, code, message }: &Failure) {
        let prefix = match kind {
            ErrorKind::Unauthenticated => "NOAUTH",
            ErrorKind::Denied => "NOPERM",
            ErrorKind::Quota => "OOM",
            ErrorKind::Overloaded => "TRYAGAIN",
            ErrorKind::Storage => "MISCONF",
            ErrorKind::OutcomeUnknown => "UNKNOWN",
            ErrorKind::Moved => prefix_of_moved(message),
            _ => "ERR",
        };
        let code = code.map(|code| format!(" (code {code})")).unwrap_or_default();
        self.error(&format!("{text}{prefix} {message}{code}"));
    }

    /// An integer.
    #[inline]
    pub fn integer(&mut self, number: i64) {
        self.line(b':', itoa::Buffer::new().format(number).as_bytes());
    }

    /// An integer in decimal, of any size.
    pub(crate) fn big_integer(&mut self, digits: &str) {
        self.typed(b'(', digits);
    }

    pub(crate) fn float(&mut self, number: impl Debug) {
        self.typed(b',', &format!("{number:?}").to_ascii_lowercase());
    }

    /// A number for which RESP2 has only strings.
    fn typed(&mut self, mark: u8, text: &str) {
        match self.protocol {
            Protocol::Two => self.bulk(text),
            Protocol::Three => self.line(mark, text.as_bytes()),
        }
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Two => self.integer(value.into()),
            Protocol::Three => self.line(b'#', if value { b"t" } else { b"f" }),
        }
    }

    /// A string of any bytes.
    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.count(b'$', bytes.len());
        // Otherwise the line's end could double the buffer of a long value.
        self.out.reserve(bytes.len() + 2);
        self.out.extend_from_slice(bytes);
        self.out.extend_from_slice(b"\r\n");
    }

    /// Text that a client shows with its line ends.
    pub(crate) fn verbatim(&mut self, text: &str) {
        if self.protocol == Protocol::Two {
            return self.bulk(text);
        }
        self.count(b'=', "txt:".len() + text.len());
        self.out.extend_from_slice(format!("txt:{text}\r\n").as_bytes());
    }

    /// A string, or null.
    #[inline]
    pub(crate) fn value(&mut self, value: Option<&[u8]>) {
        match (value, self.protocol) {
            (Some(bytes), _) => self.bulk(bytes),
            (None, Protocol::Two) => self.line(b'$', b"-1"),
            (None, Protocol::Three) => self.line(b'_', b""),
        }
    }

    /// Begins an array of this many items.
    pub fn array(&mut self, len: usize) {
        self.count(b'*', len);
    }

    /// What stands for no array.
    pub(crate) fn no_array(&mut self) {
        match self.protocol {
            Protocol::Two => self.line(b'*', b"-1"),
            Protocol::Three => self.line(b'_', b""),
        }
    }

    /// Begins a set of this many items.
    pub(crate) fn set(&mut self, len: usize) {
        self.count(if self.protocol == Protocol::Two { b'*' } else { b'~' }, len);
    }

    /// Begins a map of this many keys, each followed by its value.
    pub(crate) fn map(&mut self, len: usize) {
        match self.protocol {
            Protocol::Two => self.array(2 * len),
            Protocol::Three => self.count(b'%', len),
        }
    }
}

/// Libraries and proxies look for another primary when they are told `READONLY`.
pub(crate) fn prefix_of_moved(message: &str) -> &'static str {
    if message.starts_with(splinter_wire::STANDBY) { "READONLY" } else { "ERR" }
}
