//! A folder of modules' machine code. Each file is named for its input, and begins with a hash of the rest.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use blake3::Hash;

/// Beyond this, the files that were used longest ago are removed.
const BYTES_MAX: u64 = 2 << 30;

/// The code, unless it is missing or damaged.
pub(super) fn read(dir: &Path, key: Hash) -> Option<Vec<u8>> {
    let (mut file, mut hash, mut code) =
        (File::open(dir.join(key.to_string())).ok()?, [0; 32], Vec::new());
    file.read_exact(&mut hash).and_then(|()| file.read_to_end(&mut code)).ok()?;
    // Without this it would only be removed sooner.
    drop(file.set_modified(SystemTime::now()));
    (blake3::keyed_hash(key.as_bytes(), &code) == hash).then_some(code)
}

pub(super) fn write(dir: &Path, key: Hash, code: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(blake3::keyed_hash(key.as_bytes(), code).as_bytes())?;
    file.write_all(code)?;
    file.persist(dir.join(key.to_string()))?;
    trim(dir, BYTES_MAX)
}

fn trim(dir: &Path, bytes_max: u64) -> io::Result<()> {
    // Another server may be removing files too.
    let describe = |entry: io::Result<fs::DirEntry>| {
        let path = entry.ok()?.path();
        let metadata = path.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let (mut files, mut bytes) = (Vec::from_iter(fs::read_dir(dir)?.filter_map(describe)), 0);
    files.sort_unstable();
    for (_, len, path) in files.into_iter().rev() {
        bytes += len;
        if bytes > bytes_max {
            drop(fs::remove_file(path));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_that_were_used_last_are_kept() {
        let (dir, keys) = (tempfile::tempdir().unwrap(), [1, 2, 3].map(|it| blake3::hash(&[it])));
        for key in keys {
            write(dir.path(), key, &[7; 68]).unwrap();
            File::open(dir.path().join(key.to_string()))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
        }
        let kept = |key| read(dir.path(), key).is_some();
        assert!(kept(keys[0]) && kept(keys[2]));
        trim(dir.path(), 200).unwrap();
        assert_eq!(keys.map(kept), [true, false, true]);
    }
}
