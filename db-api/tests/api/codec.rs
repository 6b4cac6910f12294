//! The encoding of arguments and results: round trips, another implementation, and bad input.

use std::collections::BTreeMap;
use std::fmt::Debug;

use ciborium::Value;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use splinter_api::codec::{decode, encode};

const SEEDS: u64 = 2000;

/// Every kind of value in serde's data model. Floats are compared elsewhere, by their bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Any {
    Nothing,
    Small(bool, u8, i8, u16, i16, char),
    Large { a: u32, b: i32, c: u64, d: i64, e: u128, f: i128 },
    Text(String),
    Bytes(Vec<u8>),
    Mixed((u8, u8, u64), [u8; 2]),
    Record(Record),
    List(Vec<Any>),
    Map(BTreeMap<i64, Any>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    id: Id,
    marker: Marker,
    unit: (),
    next: Option<Box<Any>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Id(u8);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

/// A number of any length and either sign, so that every width of head comes up.
fn number(random: &mut StdRng, bits: u32) -> i128 {
    random.random::<i128>() >> random.random_range(128 - bits..128)
}

fn any(random: &mut StdRng, depth: u32) -> Any {
    let len = [0, 1, 23, 24, 255, 256][random.random_range(0..6)];
    match random.random_range(0..if depth == 0 { 6 } else { 9 }) {
        0 => Any::Nothing,
        1 => {
            let [a, b, c, d] = [8, 8, 16, 16].map(|bits| number(random, bits));
            Any::Small(random.random(), a as u8, b as i8, c as u16, d as i16, random.random())
        }
        2 => {
            let [a, b, c, d, e, f] = [32, 32, 64, 64, 128, 128].map(|bits| number(random, bits));
            Any::Large { a: a as u32, b: b as i32, c: c as u64, d: d as i64, e: e as u128, f }
        }
        3 => Any::Text((0..len).map(|_| random.random::<char>()).collect()),
        4 => Any::Bytes((0..len).map(|_| random.random()).collect()),
        5 => Any::Mixed(random.random(), random.random()),
        6 => {
            let next = random.random::<bool>().then(|| any(random, depth - 1).into());
            Any::Record(Record { id: Id(random.random()), marker: Marker, unit: (), next })
        }
        7 => Any::List((0..len % 25).map(|_| any(random, depth - 1)).collect()),
        _ => Any::Map((0..len % 5).map(|_| (random.random(), any(random, depth - 1))).collect()),
    }
}

fn samples() -> impl Iterator<Item = (u64, Any)> {
    (0..SEEDS).map(|seed| (seed, any(&mut StdRng::seed_from_u64(seed), 3)))
}

fn by_ciborium(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// Encodes a value as one type and decodes it as another.
fn convert<T: DeserializeOwned>(value: impl Serialize) -> Result<T, String> {
    decode(&encode(&value).unwrap()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(convert::<T>(&value), Ok(value));
}

#[test]
fn every_value_comes_back_as_it_was() {
    for (seed, value) in samples() {
        assert_eq!(convert(&value), Ok(value), "seed {seed}");
    }
}

#[test]
fn ciborium_reads_what_is_written_and_the_other_way_round() {
    for (seed, value) in samples() {
        let read: Any = ciborium::from_reader(&encode(&value).unwrap()[..]).unwrap();
        assert_eq!(read, value, "seed {seed}");
        assert_eq!(decode(&by_ciborium(&value)), Ok(value), "seed {seed}");
    }
}

#[test]
fn integers_are_written_as_ciborium_writes_them_on_both_sides_of_every_power_of_two() {
    for power in (0..127).map(|bit| 1_i128 << bit).chain([24]) {
        for value in [power - 1, power, -power, -power - 1] {
            assert_eq!(encode(&value).unwrap(), by_ciborium(&value), "{value}");
            assert_round_trips(value);
        }
    }
    assert_round_trips((i128::MIN, i128::MAX, u128::MAX, i64::MIN, u64::MAX));
}

#[test]
fn an_integer_converts_to_exactly_the_types_that_hold_it() {
    fn check<T: DeserializeOwned + TryFrom<i128> + PartialEq + Debug>(value: i128) {
        assert_eq!(convert::<T>(value).ok(), T::try_from(value).ok(), "{value}");
    }
    let checks = [check::<u8>, check::<i8>, check::<u32>, check::<i32>, check::<u64>, check::<i64>];
    for power in (0..127).map(|bit| 1_i128 << bit) {
        for value in [power - 1, power, -power, -power - 1] {
            checks.iter().chain(&[check::<u128> as fn(i128)]).for_each(|check| check(value));
        }
    }
    assert!(convert::<i128>(u128::MAX).is_err());
    assert!(convert::<u64>(1.0).is_err() && convert::<u64>("1").is_err());
    assert_eq!(convert(3_u8), Ok(3.0));
}

#[test]
fn floats_keep_every_bit() {
    let mut random = StdRng::seed_from_u64(0);
    let special = [0x7ff8 << 48, 0x7ff0 << 48 | 1, 0xfff8 << 48 | 0xbeef, 0x7ff0 << 48, 1 << 63, 1];
    for bits in special.into_iter().chain((0..SEEDS).map(|_| random.random())) {
        assert_eq!(convert(f64::from_bits(bits)).map(f64::to_bits), Ok(bits));
    }
    let special = [0x7fc0_0000, 0x7f80_0001, 0xffc0_beef, 0xff80_0000, 1 << 31, 1];
    for bits in special.into_iter().chain((0..SEEDS).map(|_| random.random())) {
        assert_eq!(convert(f32::from_bits(bits)).map(f32::to_bits), Ok(bits));
    }
}

#[test]
fn floats_agree_with_ciborium_which_writes_the_shortest_form() {
    // Every half float, which includes subnormals, infinities and both zeros.
    for bits in 0..=u16::MAX {
        let bytes = [&[0xf9], &bits.to_be_bytes()[..]].concat();
        let theirs: f64 = ciborium::from_reader(&bytes[..]).unwrap();
        let ours: f64 = decode(&bytes).unwrap();
        assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{bits:x}");
    }
    for value in [0.0, 1.5, 100_000.0, 0.1, f64::MAX, f64::NEG_INFINITY] {
        assert_eq!(decode(&by_ciborium(&value)), Ok(value));
        assert_eq!(ciborium::from_reader::<f64, _>(&encode(&value).unwrap()[..]).unwrap(), value);
    }
}

#[test]
fn fields_match_by_name() {
    #[derive(Serialize)]
    struct Sent {
        extra: Vec<Any>,
        b: u8,
        a: i32,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Wanted {
        a: u64,
        b: u64,
        c: Option<u64>,
    }
    let extra = samples().take(50).map(|(_, value)| value).collect();
    assert_eq!(convert(Sent { extra, b: 2, a: 1 }), Ok(Wanted { a: 1, b: 2, c: None }));
    assert_eq!(convert::<Wanted>(BTreeMap::from([("a", 1)])), Err("missing field `b`".into()));
}

#[test]
fn byte_slices_are_byte_strings_and_are_borrowed_in_place() {
    let bytes = encode(&[0xff_u8, 0, 24][..]).unwrap();
    assert_eq!(bytes, [0x43, 0xff, 0, 24]);
    assert!(std::ptr::eq(decode::<&[u8]>(&bytes).unwrap(), &bytes[1..]));
    assert_eq!(decode(&bytes), Ok(vec![255_u64, 0, 24]));
    assert_eq!(decode(&bytes), Ok([255_u8, 0, 24]));
    assert!(decode::<[u8; 2]>(&bytes).is_err() && decode::<[u8; 4]>(&bytes).is_err());
}

#[test]
fn a_byte_converts_like_any_other_integer() {
    assert_eq!(convert(vec![1_u8, 200]), Ok(vec![Id(1), Id(200)]));
    assert_eq!(convert((1_u8, 200_u8)), Ok((Some(1_u64), 200_i128)));
    assert!(convert::<Vec<i8>>(vec![200_u8]).is_err());
}

#[test]
fn bytes_that_serde_buffers_can_be_borrowed_but_not_owned() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged<B> {
        Blob { bytes: B },
    }
    let encoded = encode(&Tagged::Blob { bytes: vec![1_u8, 2] }).unwrap();
    assert_eq!(decode(&encoded), Ok(Tagged::Blob { bytes: &[1_u8, 2][..] }));
    assert!(decode::<Tagged<Vec<u8>>>(&encoded).is_err());
}

#[test]
fn empty_bytes_are_neither_lost_nor_absent() {
    for bytes in [encode(&Some(&[0_u8; 0][..])).unwrap(), by_ciborium(&Value::Bytes(vec![]))] {
        assert_eq!(decode(&bytes), Ok(Some(&[0_u8; 0][..])));
        assert_eq!(decode(&bytes), Ok(Vec::<u8>::new()));
    }
}

#[test]
fn a_length_that_is_not_known_in_advance_is_filled_in() {
    struct Evens(u8);
    impl Serialize for Evens {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq((0..self.0).filter(|n| n.is_multiple_of(2)))
        }
    }
    for end in [0, 1, 46, 48, 255] {
        let evens: Vec<u8> = (0..end).step_by(2).collect();
        assert_eq!(encode(&(Evens(end), "after")), encode(&(evens, "after")));
    }
}

#[test]
fn a_cut_or_lengthened_encoding_is_refused() {
    for (seed, value) in samples().take(300) {
        let bytes = encode(&value).unwrap();
        for len in (0..bytes.len()).step_by(bytes.len().div_ceil(100)) {
            assert!(decode::<Any>(&bytes[..len]).is_err(), "seed {seed}, cut at {len}");
        }
        assert!(decode::<Any>(&[&bytes[..], &[0]].concat()).is_err(), "seed {seed}");
    }
}

#[test]
fn damaged_or_random_bytes_are_refused_or_mean_what_they_mean_to_ciborium() {
    let mut accepted = 0;
    for (seed, value) in samples() {
        let mut random = StdRng::seed_from_u64(seed);
        let mut damaged = encode(&value).unwrap();
        let place = random.random_range(0..damaged.len());
        damaged[place] = random.random();
        let noise = (0..random.random_range(0..12)).map(|_| random.random()).collect();
        for bytes in [damaged, noise] {
            let well_formed = decode::<IgnoredAny>(&bytes).is_ok();
            if let Ok(ours) = decode::<Any>(&bytes) {
                assert!(well_formed, "seed {seed}");
                // Ciborium is the stricter about which forms a type accepts.
                if let Ok(theirs) = ciborium::from_reader::<Any, _>(&bytes[..]) {
                    assert_eq!(ours, theirs, "seed {seed}");
                    accepted += 1;
                }
            }
        }
    }
    assert!(accepted > 100, "only {accepted} inputs were compared");
}

#[test]
fn a_huge_announced_length_is_refused_before_anything_is_allocated() {
    for first in [0x5b, 0x7b, 0x9b, 0xbb] {
        let error = decode::<Value>(&[&[first][..], &[0xff; 8]].concat()).unwrap_err();
        assert_eq!(error.to_string(), "the encoded value is cut short");
    }
}

#[test]
fn nesting_stops_at_128_levels() {
    for level in [&[0x81][..], &[0xa1, 0]] {
        let nested = |depth| [level.repeat(depth), vec![0]].concat();
        assert!(decode::<IgnoredAny>(&nested(128)).is_ok());
        for depth in [129, 1_000_000] {
            let error = decode::<IgnoredAny>(&nested(depth)).unwrap_err();
            assert!(error.to_string().contains("more than 128 deep"), "{error}");
        }
    }
    // Depth is not breadth.
    assert_round_trips(vec![vec![1000]; 1000]);
}
