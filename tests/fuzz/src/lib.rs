//! What the fuzz targets share: they put right checksums on whatever the fuzzer makes up.

use splinter_log::mark::{Mark, MarkFile};
use splinter_log::memory::MemoryDisk;
use splinter_log::{BLOCK_HEADER_BYTES, Contents, Disk, Error, Name, Writer, replay};

/// Divides an input into pieces, such as the blocks of a file.
const DIVIDER: &[u8] = b"\n--\n";

/// The pieces of an input. There is at least one.
pub fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(end) = input.windows(DIVIDER.len()).position(|window| window == DIVIDER) {
        pieces.push(&input[..end]);
        input = &input[end + DIVIDER.len()..];
    }
    pieces.push(input);
    pieces
}

/// The name and bytes of a file with these blocks, each of which was synced before the next.
pub fn file(name: Name, blocks: &[&[u8]]) -> (String, Vec<u8>) {
    let disk = MemoryDisk::default();
    let mut writer = Writer::create(&disk, name, 0, 0).unwrap();
    writer.publish(&disk).unwrap();
    for entries in blocks {
        writer.append(&mut [&[0; BLOCK_HEADER_BYTES], *entries].concat()).unwrap();
        writer.sync().unwrap();
    }
    disk.files().pop_first().unwrap()
}

/// A data directory with these files, and a mark that demands nothing of them.
pub fn directory(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> MemoryDisk {
    let disk = MemoryDisk::with_files(files);
    MarkFile::create(&disk, Mark::NEW).unwrap();
    disk
}

/// What to do to a file once it has its checksums. An input's first four bytes say.
pub struct Damage([u8; 4]);

impl Damage {
    /// The harm, and the rest of the input.
    pub fn take(input: &[u8]) -> Option<(Self, &[u8])> {
        input.split_first_chunk().map(|(harm, rest)| (Self(*harm), rest))
    }

    /// Flips bits of one byte, and cuts the end off. Either may come to nothing.
    pub fn done_to(&self, bytes: &[u8]) -> Vec<u8> {
        let ([low, high, bits, cut], mut harmed) = (self.0, bytes.to_vec());
        harmed[usize::from(u16::from_le_bytes([low, high])) % bytes.len()] ^= bits;
        harmed.truncate(bytes.len().saturating_sub(cut.into()));
        harmed
    }
}

/// Replays a directory, and describes each entry, which decodes its list.
pub fn read(disk: &dyn Disk) -> Result<(Vec<String>, Contents), Error> {
    let mut entries = Vec::new();
    let contents = replay(disk, |version, entry| {
        entries.push(format!("{version:?} {entry:?}"));
        Ok(())
    })?;
    Ok((entries, contents))
}
