//! Finding commands in a stream of bytes: arrays of bulk strings, and inline commands.
//!
//! It goes on where it stopped, so a command costs the same however it is split. Its buffer grows
//! with what arrives, and never with what a header announces.

use std::ops::Range;

/// The longest inline command.
const LINE_BYTES_MAX: usize = 64 << 10;

/// The longest `*COUNT` or `$LENGTH`, with its line end.
const HEADER_BYTES_MAX: usize = 24;

pub(crate) const WORDS_MAX: i64 = 1 << 20;

/// A buffer starts small, grows to the steady size under load, and shrinks back to that.
const BUFFER_MIN: usize = 4 << 10;
const BUFFER_STEADY: usize = 64 << 10;

const HTTP_METHODS: [&[u8]; 10] = [
    b"GET", b"HEAD", b"POST", b"PUT", b"DELETE", b"CONNECT", b"OPTIONS", b"TRACE", b"PATCH", b"PRI",
];

/// Why nothing more can be read from a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It breaks the protocol, in this way.
    Malformed(&'static str),
    /// A command is longer than was allowed.
    TooLong,
    /// It is HTTP, by which a web page could otherwise send commands from its visitor's browser.
    Http,
}

/// The bytes that have arrived on a connection.
#[derive(Debug, Default)]
pub struct Parser {
    buffer: Vec<u8>,
    filled: usize,
    /// Where the current command starts. The places below are counted from there.
    start: usize,
    /// How much of it has been understood, and how many words its array still lacks.
    parsed: usize,
    missing: usize,
    words: Vec<Range<usize>>,
}

/// A decimal integer in the one form that Redis takes: no plus, no space and no leading zero.
#[inline]
pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if !matches!(digits, [b'1'..=b'9', ..]) {
        return (text == b"0").then_some(0);
    }
    digits.iter().try_fold(0_i64, |number, digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        number.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// The number after the first byte of a header, and the header's length, once it is whole.
#[inline(always)]
fn header(bytes: &[u8], misfit: &'static str) -> Result<Option<(i64, usize)>, Unreadable> {
    match *bytes {
        [_, digit @ b'0'..=b'9', b'\r', b'\n', ..] => return Ok(Some(((digit - b'0').into(), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            return Ok(Some(((10 * (tens - b'0') + (ones - b'0')).into(), 5)));
        }
        [] => return Ok(None),
        _ => {}
    }
    let misfit = Unreadable::Malformed(misfit);
    match bytes.iter().take(HEADER_BYTES_MAX).position(|&byte| byte == b'\n') {
        Some(end) => {
            let number = bytes[1..end].strip_suffix(b"\r").and_then(integer);
            Ok(Some((number.ok_or(misfit)?, end + 1)))
        }
        None if bytes.len() >= HEADER_BYTES_MAX => Err(misfit),
        None => Ok(None),
    }
}

impl Parser {
    /// Room for more bytes. Call it only when [`Parser::advance`] finds no command, which bounds
    /// the buffer by the longest one.
    pub fn spare(&mut self) -> &mut [u8] {
        let (was_full, len) = (self.filled == self.buffer.len(), self.buffer.len());
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            (self.filled, self.start) = (self.filled - self.start, 0);
        }
        if self.filled == len || (was_full && len < BUFFER_STEADY) {
            self.buffer.resize((2 * len).max(BUFFER_MIN), 0);
        }
        // What follows a long command must fit once the buffer has shrunk.
        let end = self.buffer.len().min(self.filled + BUFFER_STEADY);
        &mut self.buffer[self.filled..end]
    }

    /// Records that `len` bytes were put into [`Parser::spare`].
    pub fn filled(&mut self, len: usize) {
        self.filled += len;
        assert!(self.filled <= self.buffer.len());
    }

    /// The bytes that have arrived, from the current command on.
    pub fn unread(&self) -> usize {
        self.filled - self.start
    }

    /// The memory that an unfinished command takes.
    pub(crate) fn footprint(&self) -> usize {
        self.unread() + size_of_val(&*self.words)
    }

    /// Reads on, and tells whether a command is whole. It must then be consumed.
    #[inline]
    pub fn advance(&mut self, bytes_max: usize) -> Result<bool, Unreadable> {
        loop {
            let is_whole = match self.buffer[self.start..self.filled].first() {
                None => false,
                Some(b'*') => self.advance_array(bytes_max)?,
                Some(_) => self.advance_line(bytes_max)?,
            };
            if !is_whole || !self.words.is_empty() {
                return Ok(is_whole);
            }
            self.consume();
        }
    }

    /// The words of the command that is whole. There is at least one.
    #[inline]
    pub fn words(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.words.iter().map(|word| &self.buffer[self.start..][word.clone()])
    }

    /// Goes on to the next command.
    #[inline]
    pub fn consume(&mut self) {
        self.start += std::mem::take(&mut self.parsed);
        self.words.clear();
        if self.buffer.len() > 2 * BUFFER_STEADY {
            self.buffer = self.buffer[self.start..self.filled].to_vec();
            (self.start, self.filled, self.words) = (0, self.buffer.len(), Vec::new());
        }
    }

    #[inline]
    fn advance_array(&mut self, bytes_max: usize) -> Result<bool, Unreadable> {
        let bytes = &self.buffer[self.start..self.filled];
        if self.parsed == 0 {
            let misfit = "invalid multibulk length";
            let Some((count, len)) = header(bytes, misfit)? else { return Ok(false) };
            if count > WORDS_MAX {
                return Err(Unreadable::Malformed(misfit));
            }
            (self.missing, self.parsed) = (count.max(0) as usize, len);
        }
        while self.missing > 0 {
            let (rest, misfit) = (&bytes[self.parsed..], "invalid bulk length");
            if rest.first().is_some_and(|&mark| mark != b'$') {
                return Err(Unreadable::Malformed("expected '$' before each word"));
            }
            let Some((len, header_len)) = header(rest, misfit)? else { return Ok(false) };
            let len = usize::try_from(len).map_err(|_| Unreadable::Malformed(misfit))?;
            let start = self.parsed + header_len;
            if len.saturating_add(start) > bytes_max {
                return Err(Unreadable::TooLong);
            }
            match bytes.get(start + len..start + len + 2) {
                None => return Ok(false),
                Some(b"\r\n") => self.words.push(start..start + len),
                Some(_) => return Err(Unreadable::Malformed("a word does not end at its length")),
            }
            (self.missing, self.parsed) = (self.missing - 1, start + len + 2);
        }
        Ok(true)
    }

    #[cold]
    fn advance_line(&mut self, bytes_max: usize) -> Result<bool, Unreadable> {
        let bytes = &mut self.buffer[self.start..self.filled];
        let end = memchr::memchr(b'\n', &bytes[self.parsed..]).map(|found| self.parsed + found);
        self.parsed = end.map_or(bytes.len(), |end| end + 1);
        if end.unwrap_or(bytes.len()) > LINE_BYTES_MAX.min(bytes_max) {
            return Err(Unreadable::Malformed("too big inline request"));
        }
        let Some(end) = end else { return Ok(false) };
        if is_http(bytes[..end].trim_ascii()) {
            return Err(Unreadable::Http);
        }
        split_line(&mut bytes[..end], &mut self.words)
            .ok_or(Unreadable::Malformed("unbalanced quotes in request"))?;
        Ok(true)
    }
}

fn is_http(line: &[u8]) -> bool {
    let mut words = line.split(|&byte| byte == b' ');
    let (first, third) = (words.next().unwrap_or_default(), words.nth(1).unwrap_or_default());
    (HTTP_METHODS.contains(&first) && third.starts_with(b"HTTP/"))
        || first.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"host:"))
}

/// Splits a line at its spaces and removes its quotes, in place. Fails if they do not balance.
fn split_line(line: &mut [u8], words: &mut Vec<Range<usize>>) -> Option<()> {
    let mut at = 0;
    while at < line.len() {
        if line[at].is_ascii_whitespace() {
            at += 1;
            continue;
        }
        let (start, mut end, mut quote) = (at, at, None);
        loop {
            let (byte, len) = match (quote, &line[at..]) {
                (None, []) => break,
                (None, [space, ..]) if space.is_ascii_whitespace() => break,
                (None, &[mark @ (b'"' | b'\''), ..]) => {
                    (quote, at) = (Some(mark), at + 1);
                    continue;
                }
                (Some(mark), [first, rest @ ..]) if *first == mark => {
                    at += rest.first().is_none_or(u8::is_ascii_whitespace).then_some(1)?;
                    break;
                }
                (Some(b'"'), [b'\\', rest @ ..]) => unescape(rest)?,
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, rest) => (*rest.first()?, 1),
            };
            line[end] = byte;
            (end, at) = (end + 1, at + len);
        }
        words.push(start..end);
    }
    Some(())
}

/// The byte that a backslash and what follows it stand for, and their length.
fn unescape(after: &[u8]) -> Option<(u8, usize)> {
    let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
    Some(match (after.first()?, digit(1).zip(digit(2))) {
        (b'x', Some((high, low))) => ((16 * high + low) as u8, 4),
        (b'n', _) => (b'\n', 2),
        (b'r', _) => (b'\r', 2),
        (b't', _) => (b'\t', 2),
        (b'b', _) => (8, 2),
        (b'a', _) => (7, 2),
        (&other, _) => (other, 2),
    })
}
