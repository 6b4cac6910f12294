//! From text to numbered lines, with any of the three line endings.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use crate::{Error, LINE_BYTES_MAX, decode, excerpt};

/// A line, without its ending.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Its number, from 1.
    pub number: u64,
    /// Its text. Bytes that are not UTF-8 are replaced with U+FFFD.
    pub text: Cow<'a, str>,
}

impl Line<'_> {
    /// The text without blanks around it, or the marks that joining files leaves at a seam.
    pub fn content(&self) -> &str {
        self.text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\x1a')
    }

    /// A copy that outlives the reading of the next line.
    pub fn to_static(&self) -> Line<'static> {
        Line { number: self.number, text: Cow::Owned(self.text.to_string()) }
    }
}

/// The lines of a file, one at a time.
pub struct Lines<'a> {
    text: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    number: u64,
    after_carriage_return: bool,
}

impl<'a> Lines<'a> {
    /// Starts on the text that [`decode`] finds in `source`.
    pub fn open(source: impl Read + 'a) -> Result<Self, Error> {
        let text = BufReader::new(decode(source)?);
        Ok(Self { text, line: Vec::new(), number: 0, after_carriage_return: false })
    }

    /// The next line, or `None` at the end.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, Error> {
        self.number += 1;
        let found = self.fill_line().map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| Error::Io { line: self.number, cause })
        })?;
        let text = String::from_utf8_lossy(&self.line);
        if self.line.len() > LINE_BYTES_MAX {
            return Err(Error::LineTooLong { line: self.number, text: excerpt(&text) });
        }
        Ok(found.then_some(Line { number: self.number, text }))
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
