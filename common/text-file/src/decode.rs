//! From bytes to text: UTF-8, or UTF-16 that has a byte-order mark.

use std::io::{self, Cursor, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

use crate::Error;

const GZIP_MARK: &[u8] = b"\x1f\x8b";

/// The text of a file of settings, in which every byte must be valid.
pub fn decode_exactly(bytes: &[u8]) -> Result<String, Error> {
    let (text, _, has_errors) = UTF_8.decode(bytes);
    if has_errors || text.contains('\0') { Err(Error::NotText) } else { Ok(text.into_owned()) }
}

/// The text of a file of data, which may be gzipped. Reading fails at a NUL, which no text has.
///
/// Line endings stay as they are. So do bytes that are not UTF-8, since published data has them in
/// comments and columns that nobody reads.
pub fn decode<'a>(mut source: impl Read + 'a) -> Result<Box<dyn Read + 'a>, Error> {
    let mut start = Vec::new();
    source.by_ref().take(GZIP_MARK.len() as u64).read_to_end(&mut start).map_err(Error::Open)?;
    let is_gzip = start == GZIP_MARK;
    let source = Cursor::new(start).chain(source);
    let source: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    Ok(Box::new(WithoutNul(DecodeReaderBytes::new(source))))
}

struct WithoutNul<R>(R);

impl<R: Read> Read for WithoutNul<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        if buffer[..len].contains(&0) { Err(io::Error::other(Error::NotText)) } else { Ok(len) }
    }
}
