//! Reads the tail of the latency distribution from a run's histogram.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::ZlibDecoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use serde_json::Value;

/// The shares of calls, in ten-millionths, at which each tenfold step of the tail is sampled.
const DECADE: [u64; 7] =
    [9_000_000, 7_000_000, 5_000_000, 3_000_000, 2_000_000, 1_500_000, 1_000_000];
const DECADES: u32 = 5;
pub(super) const WHOLE: u64 = 10_000_000;

const COMPRESSED_HEADER_LEN: usize = 8;
const HEADER_LEN: usize = 40;
const HISTOGRAM_BYTES_MAX: u64 = 4 << 20;

/// The latency in microseconds that each of [`shares`] exceeded, while that is one call at least.
#[derive(Default)]
pub(super) struct Tail(pub(super) Vec<f64>);

pub(super) fn shares() -> impl Iterator<Item = u64> {
    let decades = (0..DECADES).flat_map(|power| DECADE.map(|share| share / 10u64.pow(power)));
    [WHOLE / 100 * 99].into_iter().chain(decades)
}

impl Tail {
    pub(super) fn read(json: &Value) -> Result<Self, String> {
        if json.is_null() {
            return Ok(Self::default());
        }
        if json["format"] != "hdr-v2-deflate" || json["unit"] != "ns" {
            return Err("its `format` must be hdr-v2-deflate, and its `unit` ns".into());
        }
        let histogram =
            json["base64"].as_str().and_then(decode).ok_or("its `base64` is damaged")?;
        let calls = u128::from(histogram.len());
        let beyond = shares().map(|share| calls * u128::from(share) / u128::from(WHOLE));
        let mut ranks = beyond.take_while(|beyond| *beyond > 0).map(|it| calls - it).peekable();
        let (mut latencies_us, mut seen) = (Vec::new(), 0);
        for step in histogram.iter_recorded() {
            seen += u128::from(step.count_at_value());
            while ranks.next_if(|rank| *rank <= seen).is_some() {
                latencies_us.push(step.value_iterated_to() as f64 / 1e3);
            }
        }
        Ok(Self(latencies_us))
    }
}

/// Unpacks it first, because the library would check no checksum, and trust a damaged length.
fn decode(base64: &str) -> Option<Histogram<u64>> {
    let (packed, mut bytes) = (BASE64_STANDARD.decode(base64).ok()?, Vec::new());
    let source = ZlibDecoder::new(packed.get(COMPRESSED_HEADER_LEN..)?);
    source.take(HISTOGRAM_BYTES_MAX).read_to_end(&mut bytes).ok()?;
    let stated_len = u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?);
    // No count needs nine bytes, and the library's arithmetic overflows on some that have them.
    let mut eights = bytes.get(HEADER_LEN..)?.windows(8);
    let has_huge_count = eights.any(|eight| eight.iter().all(|byte| *byte >= 0x80));
    (stated_len as usize <= bytes.len() && !has_huge_count)
        .then(|| Deserializer::new().deserialize(&mut &*bytes).ok())?
}
