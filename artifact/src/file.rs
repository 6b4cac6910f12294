//! Writing and checking the bytes of an artifact.

use std::fmt;
use std::ops::Range;

use crate::{Manifest, Source};

/// The version of the file format.
pub const FORMAT: u32 = 1;

const MAGIC: &[u8; 4] = b"SPLX";
const HASH: Range<usize> = 20..52;

/// The hash of an artifact's contents, which is its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The first eight bytes: enough to tell the versions of one extension apart.
    pub fn short(&self) -> u64 {
        u64::from_be_bytes(*self.0.first_chunk().expect("a hash is longer than eight bytes"))
    }

    fn of(file: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        Self(hasher.update(&file[..HASH.start]).update(&file[HASH.end..]).finalize().into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(formatter)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Why bytes are not an artifact.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are some other kind of file.
    #[error("this is not a compiled Splinter extension")]
    NotAnArtifact,
    /// A later release wrote it.
    #[error("the compiled extension has format {0}, and this release reads format {FORMAT}")]
    UnknownFormat(u32),
    /// It was changed or cut after it was written.
    #[error("the compiled extension is damaged: {0}")]
    Damaged(String),
}

/// A compiled extension whose hash has been checked.
#[derive(Clone)]
pub struct Artifact {
    bytes: Vec<u8>,
    hash: Hash,
    manifest: Manifest,
    library: Range<usize>,
}

impl Artifact {
    /// Packs a library with its description and its source.
    pub fn new(manifest: Manifest, library: &[u8], source: &Source) -> Self {
        let described = serde_json::to_vec(&manifest).expect("a manifest is plain data");
        let source = serde_json::to_vec(source).expect("source is plain data");
        let sections = [&described, library, &source];
        let mut bytes = [*MAGIC, FORMAT.to_le_bytes()].concat();
        for section in sections {
            let len = u32::try_from(section.len()).expect("the compiler's limits are below 4 GiB");
            bytes.extend(len.to_le_bytes());
        }
        bytes.resize(HASH.end, 0);
        bytes.extend(sections.concat());
        let hash = Hash::of(&bytes);
        bytes[HASH].copy_from_slice(&hash.0);
        let library_start = HASH.end + described.len();
        Self { bytes, hash, manifest, library: library_start..library_start + library.len() }
    }

    /// Checks and opens the bytes of an artifact.
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        let cut_short = || Error::Damaged("it is cut short".into());
        let words = bytes.strip_prefix(MAGIC).ok_or(Error::NotAnArtifact)?.as_chunks().0;
        let word = |index: usize| words.get(index).map(|word| u32::from_le_bytes(*word));
        match word(0).ok_or_else(cut_short)? {
            FORMAT => {}
            other => return Err(Error::UnknownFormat(other)),
        }
        let len = |index| word(index).map(|len| len as usize).ok_or_else(cut_short);
        let library_start = HASH.end + len(1)?;
        let library = library_start..library_start + len(2)?;
        if bytes.len() < library.end + len(3)? {
            return Err(cut_short());
        }
        let hash = Hash::of(&bytes);
        if hash.0 != bytes[HASH] {
            return Err(Error::Damaged("its contents do not match its hash".into()));
        }
        let manifest = serde_json::from_slice(&bytes[HASH.end..library.start])
            .map_err(|error| Error::Damaged(format!("its manifest is unreadable: {error}")))?;
        Ok(Self { bytes, hash, manifest, library })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The hash that names it.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// What it is and which functions it has.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The shared object.
    pub fn library(&self) -> &[u8] {
        &self.bytes[self.library.clone()]
    }

    /// What it was compiled from.
    pub fn source(&self) -> Result<Source, Error> {
        serde_json::from_slice(&self.bytes[self.library.end..])
            .map_err(|error| Error::Damaged(format!("its source is unreadable: {error}")))
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Artifact({} {})", self.manifest.name, self.hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Artifact {
        let source = Source {
            name: "sample".into(),
            files: [("src/lib.rs".into(), "#![no_std]".into())].into(),
        };
        let manifest = Manifest {
            name: "sample".into(),
            abi: 1,
            target: "x86_64-unknown-linux-gnu".into(),
            rustc: "1.95.0".into(),
            functions: Vec::new(),
        };
        Artifact::new(manifest, b"library", &source)
    }

    #[test]
    fn what_is_written_is_read_back() {
        let written = sample();
        let read = Artifact::parse(written.bytes().to_vec()).unwrap();
        assert_eq!((read.hash(), read.manifest()), (written.hash(), written.manifest()));
        assert_eq!(read.library(), b"library");
        assert_eq!(read.source().unwrap().files["src/lib.rs"], "#![no_std]");
    }

    #[test]
    fn any_changed_missing_or_extra_byte_is_noticed() {
        let bytes = sample().bytes().to_vec();
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 0x40;
            assert!(Artifact::parse(changed).is_err(), "a change at {index}");
            assert!(Artifact::parse(bytes[..index].to_vec()).is_err(), "a cut at {index}");
        }
        assert!(Artifact::parse([&bytes[..], b" "].concat()).is_err());
    }

    #[test]
    fn a_later_format_is_refused_by_number() {
        let mut bytes = sample().bytes().to_vec();
        bytes[4] = 2;
        assert!(matches!(Artifact::parse(bytes), Err(Error::UnknownFormat(2))));
    }
}
