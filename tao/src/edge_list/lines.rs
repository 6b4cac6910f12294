//! From bytes to numbered lines: gzip, UTF-16, byte-order marks and all three line endings.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::error::{ReadError, excerpt};

const LINE_BYTES_MAX: usize = 64 * 1024;

const GZIP_MARK: &[u8] = b"\x1f\x8b";

/// Formats that are not read: the name, and the mark by which each is known with its offset.
const PACKED: [(&str, usize, &[u8]); 5] = [
    ("zip or xlsx", 0, b"PK\x03\x04"),
    ("bzip2", 4, b"1AY&SY"),
    ("xz", 0, b"\xfd7zXZ\0"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("tar", 257, b"ustar"),
];

/// Enough to hold any of those marks.
const PEEK_BYTES: u64 = 512;

/// A source that counts the bytes taken from it.
pub(super) struct Counted<'a, R> {
    pub(super) source: R,
    pub(super) bytes: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        self.bytes.set(self.bytes.get() + len as u64);
        Ok(len)
    }
}

pub(super) struct Line<'a> {
    pub(super) number: u64,
    /// Bytes that are not UTF-8 are replaced: harmless in a comment, and an error in a number.
    pub(super) text: Cow<'a, str>,
}

impl Line<'_> {
    pub(super) fn refuse(&self, expected: impl Into<String>) -> ReadError {
        ReadError::Line { line: self.number, text: excerpt(&self.text), expected: expected.into() }
    }

    /// The text without blanks around it, or the marks that joining files leaves at a seam.
    pub(super) fn content(&self) -> &str {
        self.text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\x1a')
    }

    pub(super) fn to_owned(&self) -> Line<'static> {
        Line { number: self.number, text: Cow::Owned(self.text.to_string()) }
    }
}

pub(super) struct Lines<'a> {
    text: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    number: u64,
    after_carriage_return: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn open(source: impl Read + 'a) -> Result<Self, ReadError> {
        let (mut start, mut source) = peek(source).map_err(ReadError::Open)?;
        if start.starts_with(GZIP_MARK) {
            (start, source) = peek(MultiGzDecoder::new(source)).map_err(ReadError::Open)?;
        }
        for (format, offset, mark) in PACKED {
            if start.get(offset..).is_some_and(|rest| rest.starts_with(mark)) {
                return Err(ReadError::Packed { format });
            }
        }
        // The decoder finds a byte-order mark itself. Without one, UTF-16 shows by its zeros.
        let encoding = match start[..] {
            [1..0x80, 0, 1..0x80, 0, ..] => Some(UTF_16LE),
            [0, 1..0x80, 0, 1..0x80, ..] => Some(UTF_16BE),
            _ => None,
        };
        let text = Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(source));
        let text = BufReader::new(text as Box<dyn Read>);
        Ok(Self { text, line: Vec::new(), number: 0, after_carriage_return: false })
    }

    pub(super) fn next(&mut self) -> Result<Option<Line<'_>>, ReadError> {
        self.number += 1;
        let found = self.fill_line().map_err(|cause| ReadError::Io { line: self.number, cause })?;
        let line = Line { number: self.number, text: String::from_utf8_lossy(&self.line) };
        if self.line.len() > LINE_BYTES_MAX {
            return Err(line.refuse(format!("a line of at most {LINE_BYTES_MAX} bytes")));
        }
        Ok(found.then_some(line))
    }

    /// Reads to the end of a line or just past the limit. Returns whether there was a line.
    fn fill_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        while self.line.len() <= LINE_BYTES_MAX {
            let buffer = match self.text.fill_buf() {
                Ok([]) => break,
                Ok(buffer) => buffer,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            if std::mem::take(&mut self.after_carriage_return) && buffer[0] == b'\n' {
                self.text.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let len = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..len]);
            if end.is_some() {
                self.after_carriage_return = buffer[len] == b'\r';
                self.text.consume(len + 1);
                return Ok(true);
            }
            self.text.consume(len);
        }
        Ok(!self.line.is_empty())
    }
}

/// The first bytes of `source`, and a source that still has them.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    source.by_ref().take(PEEK_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}
