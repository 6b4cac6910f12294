//! An export is read back whole, or refused.

use splinter_log::entry::Row;
use splinter_log::export::{Encoder, Export, Part};
use splinter_log::memory::MemoryDisk;
use splinter_log::{Disk, Error, FORMAT};

const ROWS: [Row<'_>; 2] = [
    Row { key: b"k", value: Some(b"v"), expiry_ms: Some(300) },
    Row { key: b"", value: Some(b""), expiry_ms: None },
];

/// The header and the blocks of an export.
fn pieces(salt: u64, rows: &[Row<'_>]) -> [Vec<u8>; 4] {
    let (mut encoder, header) = Encoder::begin(salt);
    encoder.put_extension(b"x");
    encoder.put_ordered(b"t");
    let first = encoder.take_block().unwrap();
    encoder.put_records(b"t", rows);
    let second = encoder.take_block().unwrap();
    encoder.put_end();
    [header, first, second, encoder.take_block().unwrap()]
}

fn read(bytes: &[u8]) -> Result<Vec<String>, Error> {
    let (disk, mut parts) =
        (MemoryDisk::with_files([("saved".into(), bytes.to_vec())]), Vec::new());
    Export::open(disk.open("saved").unwrap(), "saved")?.read(|part, _| {
        parts.push(format!("{part:?}"));
        Ok::<_, Error>(())
    })?;
    Ok(parts)
}

#[test]
fn what_is_encoded_is_read_back() {
    let parts = [Part::Extension(b"x"), Part::Ordered(b"t"), Part::Records(b"t", ROWS.into())];
    assert_eq!(read(&pieces(1, &ROWS).concat()).unwrap(), parts.map(|part| format!("{part:?}")));
}

#[test]
fn any_changed_missing_or_extra_byte_is_refused() {
    let bytes = pieces(1, &ROWS).concat();
    for (place, bit) in (0..bytes.len() * 8).map(|bit| (bit / 8, 1 << (bit % 8))) {
        let mut flipped = bytes.clone();
        flipped[place] ^= bit;
        assert!(matches!(read(&flipped), Err(Error::Damaged { .. })), "a change at {place}");
        assert!(matches!(read(&bytes[..place]), Err(Error::Damaged { .. })), "a cut at {place}");
    }
    assert!(read(&[&bytes[..], &[0]].concat()).is_err());
}

#[test]
fn a_block_that_is_missing_or_from_another_export_is_refused_and_so_is_a_delete() {
    let ([header, first, _, last], [_, _, foreign, _]) = (pieces(1, &ROWS), pieces(2, &ROWS));
    assert!(read(&[&header[..], &first, &last].concat()).is_err());
    assert!(read(&[header, first, foreign, last].concat()).is_err());
    assert!(read(&pieces(1, &[Row { value: None, ..ROWS[0] }]).concat()).is_err());
}

#[test]
fn a_later_format_is_refused_by_its_number() {
    let mut bytes = pieces(1, &ROWS).concat();
    bytes[12] += 1;
    let checksum = crc32fast::hash(&bytes[..40]);
    bytes[40..44].copy_from_slice(&checksum.to_le_bytes());
    assert!(matches!(read(&bytes), Err(Error::Newer { format, .. }) if format == FORMAT + 1));
}
