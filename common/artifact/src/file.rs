//! Writing and checking the bytes of an artifact.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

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
    /// It is what [`Artifact::for_clients`] gives.
    #[error(
        "this is a client's copy of an extension, with no source; use the file from `ext build`"
    )]
    NoSource,
}

/// The first section.
#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    manifest: Manifest,
    /// How much of the end of the second section is the library for clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client_library_bytes: Option<usize>,
}

/// A compiled extension whose hash has been checked.
#[derive(Clone)]
pub struct Artifact {
    bytes: Vec<u8>,
    hash: Hash,
    manifest: Manifest,
    library: Range<usize>,
    /// Empty if it has none.
    client_library: Range<usize>,
    client_hash: OnceLock<Option<Hash>>,
}

impl Artifact {
    /// Packs a library with its description and its source.
    pub fn new(manifest: Manifest, library: &[u8], source: &Source) -> Self {
        Self::with_client_library(manifest, library, None, source)
    }

    /// The same, with a second library that lacks the server-only functions.
    pub fn with_client_library(
        manifest: Manifest,
        library: &[u8],
        client_library: Option<&[u8]>,
        source: &Source,
    ) -> Self {
        let source = serde_json::to_vec(source).expect("source is plain data");
        Self::pack(manifest, library, client_library, &source)
    }

    fn pack(
        manifest: Manifest,
        library: &[u8],
        client_library: Option<&[u8]>,
        source: &[u8],
    ) -> Self {
        let description =
            Description { manifest, client_library_bytes: client_library.map(<[u8]>::len) };
        let described = serde_json::to_vec(&description).expect("a manifest is plain data");
        let libraries = [library, client_library.unwrap_or_default()].concat();
        let sections = [&described, &libraries, source];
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
        let library = library_start..library_start + library.len();
        let client_library = library.end..library_start + libraries.len();
        let manifest = description.manifest;
        Self { bytes, hash, manifest, library, client_library, client_hash: OnceLock::new() }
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
        let source_start = library_start + len(2)?;
        if bytes.len() < source_start + len(3)? {
            return Err(cut_short());
        }
        let hash = Hash::of(&bytes);
        if hash.0 != bytes[HASH] {
            return Err(Error::Damaged("its contents do not match its hash".into()));
        }
        let Description { manifest, client_library_bytes } =
            serde_json::from_slice(&bytes[HASH.end..library_start])
                .map_err(|error| Error::Damaged(format!("its manifest is unreadable: {error}")))?;
        let library_len = len(2)?.checked_sub(client_library_bytes.unwrap_or(0));
        let library = library_start..library_start + library_len.ok_or_else(cut_short)?;
        let client_library = library.end..source_start;
        Ok(Self { bytes, hash, manifest, library, client_library, client_hash: OnceLock::new() })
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

    /// The shared object, or the module.
    pub fn library(&self) -> &[u8] {
        &self.bytes[self.library.clone()]
    }

    /// What it was compiled from.
    pub fn source(&self) -> Result<Source, Error> {
        if self.is_for_clients() {
            return Err(Error::NoSource);
        }
        serde_json::from_slice(&self.bytes[self.client_library.end..])
            .map_err(|error| Error::Damaged(format!("its source is unreadable: {error}")))
    }

    fn is_for_clients(&self) -> bool {
        self.client_library.end == self.bytes.len()
    }

    /// Its library with no server-only code, if it has one.
    fn client_library(&self) -> Option<&[u8]> {
        if !self.client_library.is_empty() {
            return Some(&self.bytes[self.client_library.clone()]);
        }
        let has_server_only = self.manifest.functions.iter().any(|function| function.server_only);
        (self.is_for_clients() || !has_server_only).then(|| self.library())
    }

    /// The copy that clients run: it has neither source nor server-only code, and its own hash.
    pub fn for_clients(&self) -> Option<Self> {
        let (library, mut manifest) = (self.client_library()?, self.manifest.clone());
        manifest.functions.iter_mut().for_each(|function| function.doc.clear());
        Some(Self::pack(manifest, library, None, &[]))
    }

    /// The hash of [`Artifact::for_clients`]. Without one, its functions run only on servers.
    #[inline]
    pub fn client_hash(&self) -> Option<Hash> {
        *self.client_hash.get_or_init(|| self.for_clients().map(|copy| copy.hash))
    }

    /// The hashes by which a client may name its code: that of the copy for clients, and its own.
    #[inline]
    pub fn hashes_for_clients(&self) -> impl Iterator<Item = Hash> {
        self.client_hash().into_iter().flat_map(|client_hash| [client_hash, self.hash])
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
