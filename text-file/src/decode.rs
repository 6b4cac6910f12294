//! From bytes to text: gzip, UTF-16 and byte-order marks.

use std::io::{self, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::Error;

const GZIP_MARK: &[u8] = b"\x1f\x8b";

/// Formats that are not read: the name, and the mark by which each is known with its offset.
const PACKED: [(&str, usize, &[u8]); 7] = [
    ("zip or xlsx", 0, b"PK\x03\x04"),
    ("Microsoft Office", 0, b"\xd0\xcf\x11\xe0"),
    ("Parquet", 0, b"PAR1\x15"),
    ("bzip2", 4, b"1AY&SY"),
    ("xz", 0, b"\xfd7zXZ\0"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("tar", 257, b"ustar"),
];

/// Enough to hold any of those marks.
const PEEK_BYTES: u64 = 512;

/// The text in `source`: unpacked, turned from UTF-16 into UTF-8, and without a byte-order mark.
///
/// Line endings stay as they are, and so do the bytes of a file in any other encoding.
pub fn decode<'a>(source: impl Read + 'a) -> Result<Box<dyn Read + 'a>, Error> {
    let (mut start, mut source) = peek(source).map_err(Error::Open)?;
    if start.starts_with(GZIP_MARK) {
        (start, source) = peek(MultiGzDecoder::new(source)).map_err(Error::Open)?;
    }
    for (format, offset, mark) in PACKED {
        if start.get(offset..).is_some_and(|rest| rest.starts_with(mark)) {
            return Err(Error::Packed { format });
        }
    }
    // The decoder finds a byte-order mark itself. Without one, UTF-16 shows by its zeros.
    let encoding = match start[..] {
        [1..0x80, 0, 1..0x80, 0, ..] => Some(UTF_16LE),
        [0, 1..0x80, 0, 1..0x80, ..] => Some(UTF_16BE),
        _ => None,
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(source)))
}

/// The first bytes of `source`, and a source that still has them.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    source.by_ref().take(PEEK_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}
