//! Saves a long list of numbers as one string, deflated and in base64.
//!
//! A tracker has a number for every field of every record, and a JSON value takes 32 bytes for each.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Deserializer, Serializer, de, ser};

const NUMBERS_PER_WRITE: usize = 4096;

pub(super) fn serialize<S: Serializer>(numbers: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    for chunk in numbers.chunks(NUMBERS_PER_WRITE) {
        let bytes: Vec<_> = chunk.iter().flat_map(|number| number.to_le_bytes()).collect();
        encoder.write_all(&bytes).map_err(ser::Error::custom)?;
    }
    serializer.serialize_str(&BASE64_STANDARD.encode(encoder.finish().map_err(ser::Error::custom)?))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<u64>, D::Error> {
    let packed = BASE64_STANDARD.decode(String::deserialize(source)?).map_err(de::Error::custom)?;
    let mut bytes = Vec::new();
    ZlibDecoder::new(&packed[..]).read_to_end(&mut bytes).map_err(de::Error::custom)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}
